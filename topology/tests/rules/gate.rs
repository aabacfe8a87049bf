//! Which packages the merge gate blames, and which work it keeps.

use std::collections::BTreeSet;

use proptest::prelude::*;
use ropewalk_simulator::fake_environment::holds;
use ropewalk_simulator::plans::{check, new_test, package};
use ropewalk_simulator::seeded;
use ropewalk_simulator::simulator::{Simulator, simulate};
use ropewalk_topology::{FailureReason, PackageStatus, Verdict};

/// Returns independent packages, of which the culprits follow `script`.
fn batch(count: usize, culprits: &BTreeSet<usize>, script: &str) -> String {
    let one = |index| {
        let id = format!("p{index}");
        let script = if culprits.contains(&index) {
            script
        } else {
            "%=good"
        };
        package(&id, &script.replace('%', &id), "")
    };
    (0..count).map(one).collect()
}

fn assert_blames_nobody(simulator: &Simulator, verdict: Verdict) {
    assert_eq!(
        (simulator.run().verdict(), simulator.blamed()),
        (Some(verdict), BTreeSet::new())
    );
    assert!(simulator.launches().iter().all(|launches| *launches == 1));
    assert!(
        simulator
            .run()
            .package_statuses()
            .iter()
            .all(|status| *status == PackageStatus::Passed)
    );
}

#[test]
fn a_green_batch_costs_one_run_of_each_check() {
    let simulator =
        simulate(&(check("unit", "bad") + &check("lint", "ugly") + &batch(32, &[].into(), "")));
    assert_blames_nobody(&simulator, Verdict::Verified);
    assert_eq!(simulator.run().check_runs(), 2);
}

#[test]
fn one_culprit_among_32_is_repaired_within_13_check_runs_wherever_it_is() {
    for culprit in 0..32 {
        let simulator =
            simulate(&(check("unit", "bad") + &batch(32, &[culprit].into(), "%=bad | %=good")));
        let id = format!("p{culprit}");
        assert_eq!(simulator.blamed(), [id.as_str()].into());
        assert_eq!(simulator.run().verdict(), Some(Verdict::Verified));
        assert!(
            simulator.run().check_runs() <= 13,
            "{id} took {}",
            simulator.run().check_runs()
        );
        assert_eq!(
            simulator.retry_trees(&id)[0].len(),
            31,
            "the retry starts from the others' work"
        );
    }
}

proptest! {
    #![proptest_config(seeded(32))]

    #[test]
    fn several_culprits_are_each_found_and_the_innocent_work_is_kept(
        culprits in prop::collection::btree_set(0..12_usize, 1..6),
        seed: u64,
    ) {
        let simulator = Simulator::new(
            &(check("unit", "bad") + &batch(12, &culprits, "%=bad")),
            seed,
            3,
        )
        .finish();
        let culprit_ids: Vec<String> = culprits.iter().map(|index| format!("p{index}")).collect();
        prop_assert_eq!(
            simulator.blamed(),
            culprit_ids.iter().map(String::as_str).collect()
        );
        prop_assert_eq!(simulator.run().verdict(), Some(Verdict::Failed));
        prop_assert_eq!(
            simulator.merged().matches("=good").count(),
            12 - culprits.len()
        );
        prop_assert!(!simulator.merged().contains("bad"));
    }
}

#[test]
fn of_two_changes_that_break_only_together_the_later_is_redone_on_the_earlier() {
    let packages = package("a", "a=left", "") + &package("b", "b=right | b=good", "");
    let simulator = simulate(&(check("unit", "left right") + &packages));
    assert_eq!(
        (simulator.launches(), simulator.merged()),
        (vec![1, 2], "a=left b=good".to_owned())
    );
    assert!(holds(simulator.retry_trees("b")[0], "left"));
}

#[test]
fn a_culprits_dependents_are_checked_again_and_not_redone() {
    let packages = package("a", "a=bad | a=good", "") + &package("b", "b=good", "needs = ['a']");
    let simulator = simulate(&(check("unit", "bad") + &packages));
    assert_eq!(
        (simulator.launches(), simulator.run().verdict()),
        (vec![2, 1], Some(Verdict::Verified))
    );
    assert!(simulator.retry_trees("a")[0].is_empty());
}

#[test]
fn a_flaky_check_blames_nobody() {
    for culprit in 0..4 {
        let plan = check("unit", "odd @first") + &batch(4, &[culprit].into(), "%=odd");
        assert_blames_nobody(&simulate(&plan), Verdict::Inconclusive);
    }
}

#[test]
fn a_flaky_check_does_not_hide_the_culprit_of_a_steady_check() {
    let flaky = check("flaky", "odd @first");
    let steady = check("steady", "bad");
    for checks in [flaky.clone() + &steady, steady + &flaky] {
        let simulator =
            simulate(&(checks + &package("a", "a=odd", "") + &package("b", "b=bad", "")));
        assert_eq!(
            (simulator.blamed(), simulator.merged()),
            (["b"].into(), "a=odd".to_owned())
        );
    }
}

#[test]
fn a_check_that_is_red_at_base_and_that_no_package_lists_blames_nobody() {
    assert_blames_nobody(
        &simulate(&(check("unit", "!cure") + &batch(4, &[].into(), ""))),
        Verdict::Failed,
    );
}

#[test]
fn a_check_that_cannot_start_blames_nobody_even_if_it_is_listed() {
    let source =
        package("source", "source=fix", "checks = ['new']") + &package("tests", "tests=test", "");
    for check in [check("new", "@127"), new_test("@127")] {
        assert_blames_nobody(&simulate(&(check + &source)), Verdict::Inconclusive);
    }
}

#[test]
fn a_change_that_keeps_a_check_from_starting_is_blamed() {
    let simulator = simulate(&(check("unit", "bad @127") + &batch(3, &[1].into(), "%=bad")));
    assert_eq!(
        (simulator.blamed(), simulator.run().verdict()),
        (["p1"].into(), Some(Verdict::Failed))
    );
}

#[test]
fn failing_a_hidden_check_gets_no_retry() {
    let plan = check("unit", "bad") + "hidden = true\n" + &batch(2, &[0].into(), "%=bad | %=good");
    let simulator = simulate(&plan);
    assert_eq!(
        (simulator.launches(), simulator.merged()),
        (vec![1, 1], "p1=good".to_owned())
    );
}

#[test]
fn a_wrong_fix_goes_back_to_the_fixer_and_the_test_stays() {
    let source = package("source", "source=wrong | source=fix", "checks = ['new']");
    let plan = new_test("test !fix")
        + &check("suite", "test !fix")
        + &package("tests", "tests=test", "")
        + &source;
    let simulator = simulate(&plan);
    assert_eq!(simulator.launches(), [1, 2]);
    assert!(simulator.run().report().proved);
}

#[test]
fn a_test_that_proves_nothing_is_rewritten_on_a_tree_without_the_fix() {
    let source = package("source", "source=fix", "checks = ['new']");
    let simulator = simulate(
        &(new_test("test !fix") + &source + &package("tests", "tests=weak | tests=test", "")),
    );
    assert_eq!(simulator.launches(), [1, 2]);
    assert!(simulator.retry_trees("tests")[0].is_empty() && simulator.run().report().proved);
}

#[test]
fn a_writer_whose_fixer_failed_is_not_blamed_for_the_red_suite() {
    let packages =
        package("tests", "tests=test", "") + &package("source", "fail", "checks = ['new']");
    let simulator = simulate(&(new_test("test !fix") + &check("suite", "test !fix") + &packages));
    assert_eq!(
        simulator.run().package_statuses(),
        [
            PackageStatus::Passed,
            PackageStatus::Failed(FailureReason::AgentFailed)
        ]
    );
    assert!(simulator.blamed().is_empty());
}

#[test]
fn a_writer_is_not_blamed_for_a_suite_that_is_red_until_an_unlisted_fix_is_merged() {
    let packages = package("tests", "tests=test", "")
        + &package("a", "a=bad | a=good", "")
        + &package("b", "b=fix", "");
    let simulator =
        simulate(&(new_test("test !fix") + &check("suite", "bad; test !fix") + &packages));
    assert_eq!(
        (simulator.blamed(), simulator.run().verdict()),
        (["a"].into(), Some(Verdict::Verified))
    );
}

#[test]
fn a_conflict_is_redone_in_order_and_uses_up_no_attempt() {
    let sharing =
        |id: &str, line: u8| package(id, &format!("notes#{line}={id}"), "shares = ['notes']");
    let packages = sharing("a", 1) + &sharing("b", 1) + &sharing("c", 2);
    let simulator = simulate(&format!(
        "limits.attempts = 1\n{}{packages}",
        check("unit", "bad")
    ));
    assert_eq!(
        (simulator.launches(), simulator.run().verdict()),
        (vec![1, 2, 1], Some(Verdict::Verified))
    );
    assert!(holds(simulator.retry_trees("b")[0], "a"));
}

#[test]
fn in_a_conflict_between_a_fix_and_its_test_the_fix_is_redone() {
    let source = package(
        "source",
        "source=fix notes=a",
        "shares = ['notes']\nchecks = ['new']",
    );
    let tests = package("tests", "tests=test notes=b", "shares = ['notes']");
    let simulator = simulate(&(new_test("test !fix") + &source + &tests));
    assert_eq!(
        (simulator.launches(), simulator.run().report().proved),
        (vec![2, 1], true)
    );
}
