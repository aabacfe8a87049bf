//! Which execution of a check counts: retries, checks that disturb each other, and `resume`.

use proptest::prelude::*;
use ropewalk_simulator::plans::{check, package};
use ropewalk_simulator::seeded;
use ropewalk_simulator::simulator::{Simulator, simulate};
use ropewalk_topology::{
    CheckOutcome, CheckOverlap, CheckStatus, Digest, Event, Evidence, Exit, Isolation, Role,
    Sample, TestSummary, Verdict,
};

#[test]
fn a_green_retry_counts_and_is_reported_as_flaky() {
    for listed in ["", "checks = ['unit']"] {
        let simulator = simulate(
            &(check("unit", "@first") + "retries = 1\n" + &package("a", "a=good", listed)),
        );
        let report = simulator.run().report();
        assert_eq!(
            (report.verdict, simulator.launches()),
            (Some(Verdict::Verified), vec![1])
        );
        assert!(report.checks[0].flaky);
        assert_eq!(report.check_runs, 2);
    }
}

#[test]
fn retries_do_not_shield_a_culprit() {
    let packages = package("a", "a=good", "") + &package("b", "b=bad | b=good", "");
    let simulator = simulate(&(check("unit", "bad; @first") + "retries = 2\n" + &packages));
    assert_eq!(
        (simulator.blamed(), simulator.run().verdict()),
        (["b"].into(), Some(Verdict::Verified))
    );
}

#[test]
fn resume_runs_a_check_again_only_if_it_is_flaky_or_red_at_base() {
    let asks_again = |red_if, script| {
        simulate(&(check("unit", red_if) + &package("a", script, "")))
            .run()
            .recheck_request()
            .is_some()
    };
    assert!(asks_again("odd @first", "a=odd"));
    assert!(asks_again("!cure", "a=good"));
    assert!(!asks_again("bad", "a=bad"));
    assert!(!asks_again("bad", "a=good"));
    assert!(!asks_again("!cure", "fail"));
}

#[test]
fn running_checks_again_launches_no_agent_and_uses_no_attempt() {
    let plan = check("unit", "!cure") + "sandbox.network = ['example.com']\n";
    let mut simulator = simulate(&(plan + &package("a", "a=good", "checks = ['unit']")));
    for _ in 0..2 {
        let check_runs = simulator.run().check_runs();
        simulator.append(Role::Lead, simulator.run().recheck_request().unwrap());
        simulator = simulator.finish();
        assert_eq!(simulator.run().check_runs(), check_runs + 1);
        assert_eq!(
            (
                simulator.launches(),
                simulator.run().package_state(&"a".into()).attempts_used
            ),
            (vec![2], 2)
        );
        assert_eq!(simulator.run().verdict(), Some(Verdict::Failed));
    }
}

proptest! {
    #![proptest_config(seeded(100))]

    /// Each execution is a pair: whether it passed, and whether another check ran at the same time.
    #[test]
    fn a_check_is_red_only_after_every_try_has_failed_undisturbed(
        retries in 0..4_usize,
        executions in prop::collection::vec((prop::bool::weighted(0.2), any::<bool>()), 1..8),
    ) {
        let plan = format!(
            "{}retries = {retries}\n\
             {}",
            check("unit", "bad"),
            package("a", "a=good", "")
        );
        let mut simulator = Simulator::new(&plan, 0, 0);
        simulator.append(
            Role::Lead,
            Event::RunStarted {
                environment: Digest::of(""),
                isolation: Isolation::None,
                versions: Default::default(),
            },
        );
        let id = "unit".into();
        let tree = simulator.run().base().tree.clone();
        let input_hash = simulator.run().input_hash(&id, &tree).unwrap();
        let mut undisturbed_failures = 0;
        for (passes, is_overlapped) in executions {
            let outcome = CheckOutcome::Ran(Exit::Code(i32::from(!passes)));
            let evidence = Evidence {
                concurrency: if is_overlapped {
                    CheckOverlap::Overlapped
                } else {
                    CheckOverlap::Undisturbed
                },
                ..Evidence::new(
                    id.clone(),
                    tree.clone(),
                    input_hash,
                    outcome,
                    TestSummary::NotAsked,
                    Digest::of(""),
                )
            };
            simulator.append(
                Role::MergeGate,
                Event::CheckStarted {
                    check: id.clone(),
                    tree: tree.clone(),
                },
            );
            simulator.append(Role::MergeGate, Event::CheckFinished(evidence));
            undisturbed_failures += usize::from(!passes && !is_overlapped);
            let expected = if passes {
                Some(CheckStatus::Green)
            } else {
                (undisturbed_failures > retries).then_some(CheckStatus::Red)
            };
            prop_assert_eq!(
                simulator
                    .run()
                    .evidence(&id, &tree, Sample::First)
                    .map(Evidence::status),
                expected
            );
            if expected.is_some() {
                break;
            }
        }
    }
}
