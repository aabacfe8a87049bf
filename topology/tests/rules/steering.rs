//! Properties of runs in which the user sends messages and cancels packages at random moments, and
//! of runs whose packages are all optional.

use proptest::prelude::*;
use ropewalk_simulator::fake_environment::run_check;
use ropewalk_simulator::random_plans::plans;
use ropewalk_simulator::seeded;
use ropewalk_simulator::simulator::{Request, Simulator};
use ropewalk_topology::{Exit, PackageStatus, Run, Verdict};

fn requests() -> impl Strategy<Value = Vec<Request>> {
    let position = || 0..8_usize;
    let request = prop_oneof![
        3 => position().prop_map(Request::Tell),
        1 => position().prop_map(Request::CancelPackage),
    ];
    prop::collection::vec(request, 1..5)
}

/// Asserts that the run has settled, and that a verified result has exactly the packages that were
/// not dropped and passes every check.
fn assert_is_sound(simulator: &Simulator) {
    let run = simulator.run();
    assert_eq!(Run::replay(&simulator.log).unwrap().report(), run.report());
    for status in run.package_statuses() {
        assert!(status == PackageStatus::Passed || status.reason().is_some());
    }
    if run.verdict() != Some(Verdict::Verified) {
        return;
    }
    let tree = simulator.objects.tree(&run.merged().unwrap().result.commit);
    for check in run.plan().checks.values() {
        assert_eq!(run_check(&check.run, tree, true), Exit::SUCCESS);
    }
    for id in run.plan().packages.keys() {
        assert_eq!(
            tree.contains_key(id.as_str()),
            !run.package_state(id).is_dropped()
        );
    }
}

proptest! {
    #![proptest_config(seeded(120))]

    #[test]
    fn no_run_is_verified_with_an_unread_message_or_a_cancelled_package(
        plan in plans(),
        requests in requests(),
        seed: u64,
    ) {
        let simulator = Simulator::new(&plan, seed, 3).with_requests(&requests).finish();
        assert_is_sound(&simulator);
        let run = simulator.run();
        for id in run.passed() {
            let state = run.package_state(&id);
            prop_assert_eq!(state.messages_read, state.steering.messages.len());
            prop_assert!(!state.steering.is_cancelled);
        }
    }

    #[test]
    fn what_is_dropped_depends_neither_on_timing_nor_on_crashes(plan in plans(), seed: u64) {
        let plan = plan.replace("shares = ", "optional = true\nshares = ");
        let calm = Simulator::new(&plan, 0, 0).finish();
        let crashed = Simulator::new(&plan, seed, 3).finish();
        assert_is_sound(&crashed);
        prop_assert_eq!(calm.run().dropped(), crashed.run().dropped());
        prop_assert_eq!(calm.run().verdict(), crashed.run().verdict());
        prop_assert!(crashed.run().failed_packages().is_empty());
    }
}
