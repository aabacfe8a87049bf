//! Properties of every run, tested on random plans with random finishing orders and crashes.

use std::collections::HashSet;
use std::fmt::Debug;

use proptest::prelude::*;
use ropewalk_simulator::fake_environment::{holds, run_check};
use ropewalk_simulator::random_plans::plans;
use ropewalk_simulator::seeded;
use ropewalk_simulator::simulator::{ATTEMPT_COST, Simulator, simulate};
use ropewalk_topology::{Cost, Event, EventRecord, Exit, PackageStatus, Role, Run, Verdict};

/// This must not exceed the number of interruptions that do not count as attempts.
const CRASHES: u32 = 3;

fn run_with_crashes(plan: &str, seed: u64) -> Simulator {
    Simulator::new(plan, seed, CRASHES).finish()
}

/// Returns everything that can be seen of a run from outside.
fn visible_state(run: &Run) -> impl PartialEq + Debug + use<> {
    let package = |id| {
        let role = Role::Worker(Clone::clone(id));
        (
            run.package_state(id).clone(),
            run.ancestors(id),
            run.next_worker_action(&role),
            run.next_seq(&role),
        )
    };
    let packages: Vec<_> = run.plan().packages.keys().map(package).collect();
    let steps = run.next_lead_actions(&HashSet::new(), &HashSet::new());
    (
        run.plan().clone(),
        run.report(),
        packages,
        steps,
        run.next_seq(&Role::Lead),
        run.next_seq(&Role::MergeGate),
    )
}

proptest! {
    #![proptest_config(seeded(80))]

    #[test]
    fn every_run_ends_with_final_statuses_and_a_correct_verdict(plan in plans(), seed: u64) {
        let simulator = run_with_crashes(&plan, seed);
        let run = simulator.run();
        let is_settled =
            |status: &PackageStatus| *status == PackageStatus::Passed || status.reason().is_some();
        prop_assert!(
            run.package_statuses().iter().all(is_settled),
            "{:?}",
            run.package_statuses()
        );
        prop_assert!(
            run.plan()
                .packages
                .keys()
                .all(|id| run.package_state(id).attempts_used <= run.limits().attempts)
        );
        if run.verdict().unwrap() == Verdict::Verified {
            let tree = simulator.objects.tree(&run.merged().unwrap().result.commit);
            prop_assert!(
                run.plan()
                    .checks
                    .values()
                    .all(|check| run_check(&check.run, tree, true) == Exit::SUCCESS)
            );
            prop_assert!(
                run.plan()
                    .packages
                    .keys()
                    .all(|id| tree.contains_key(id.as_str()))
            );
            prop_assert_eq!(
                run.report().proved,
                holds(tree, "test") && holds(tree, "fix")
            );
            prop_assert!(!tree.contains_key("stray"));
        }
    }

    #[test]
    fn the_result_depends_neither_on_who_finishes_first_nor_on_crashes(plan in plans(), seed: u64) {
        let outcome = |simulator: Simulator| {
            let run = simulator.run();
            let attempts: Vec<_> = run
                .plan()
                .packages
                .keys()
                .map(|id| run.package_state(id).attempt_number())
                .collect();
            (
                run.verdict(),
                run.merged().cloned(),
                run.package_statuses(),
                attempts,
                run.check_runs(),
            )
        };
        prop_assert_eq!(
            outcome(simulate(&plan)),
            outcome(run_with_crashes(&plan, seed))
        );
    }

    #[test]
    fn a_writer_is_never_retried_on_a_tree_that_holds_the_fix(plan in plans(), seed: u64) {
        let simulator = run_with_crashes(&plan, seed);
        prop_assert!(
            !simulator
                .retry_trees("tests")
                .iter()
                .any(|tree| holds(tree, "fix"))
        );
    }
}

proptest! {
    #![proptest_config(seeded(24))]

    #[test]
    fn a_run_costs_the_sum_of_all_its_attempts(plan in plans(), seed: u64) {
        let report = run_with_crashes(&plan, seed).run().report();
        for package in &report.packages {
            prop_assert_eq!(
                package.cost,
                (0..package.attempts).map(|_| ATTEMPT_COST).sum::<Cost>()
            );
        }
        prop_assert_eq!(
            report.cost,
            report
                .packages
                .iter()
                .map(|package| package.cost)
                .sum::<Cost>()
        );
    }

    #[test]
    fn every_prefix_of_a_stored_log_replays_to_the_live_state(plan in plans(), seed: u64) {
        let Simulator { log, states, .. } = run_with_crashes(&plan, seed);
        let stored =
            |record| serde_json::from_str(&serde_json::to_string(record).unwrap()).unwrap();
        let stored: Vec<EventRecord> = log.iter().map(stored).collect();
        for (last, live) in states.iter().enumerate() {
            prop_assert_eq!(
                visible_state(&Run::replay(&stored[..=last]).unwrap()),
                visible_state(live)
            );
        }
    }

    #[test]
    fn an_event_that_is_repeated_or_comes_early_is_rejected_and_changes_nothing(
        plan in plans(),
        seed: u64,
    ) {
        let Simulator {
            log, mut states, ..
        } = run_with_crashes(&plan, seed);
        for (last, run) in states.iter_mut().enumerate() {
            let before = visible_state(run);
            // Take each session's next event but one, as if the next had been dropped or the two
            // had been swapped.
            let early = log
                .iter()
                .filter(|record| record.seq == run.next_seq(&record.session.role) + 1);
            for record in early.chain([&log[last]]).collect::<Vec<_>>() {
                prop_assert!(run.apply(record).is_err());
            }
            prop_assert_eq!(visible_state(run), before);
        }
    }

    #[test]
    fn renumbering_does_not_hide_a_step_that_is_dropped_or_repeated(plan in plans(), seed: u64) {
        let Simulator {
            log, mut states, ..
        } = run_with_crashes(&plan, seed);
        let steps: Vec<_> = log
            .iter()
            .enumerate()
            .filter(|(_, record)| is_step(&record.event))
            .collect();
        for (position, &(index, step)) in steps.iter().enumerate() {
            let mut following = steps[position + 1..].iter().map(|(_, record)| *record);
            let next = following.find(|next| next.session == step.session);
            // A package can be retried more than once, so only these events have a single possible
            // successor.
            let has_one_successor = matches!(
                step.event,
                Event::AttemptStarted { .. } | Event::AttemptEnded { .. }
            );
            let dropped = next
                .filter(|_| has_one_successor)
                .map(|next| (index - 1, next));
            for (last, record) in dropped.into_iter().chain([(index, step)]) {
                let run = &mut states[last];
                let before = visible_state(run);
                let record = EventRecord {
                    seq: run.next_seq(&record.session.role),
                    ..record.clone()
                };
                prop_assert!(run.apply(&record).is_err(), "{record:?}");
                prop_assert_eq!(visible_state(run), before);
            }
        }
    }
}

/// Returns whether an event advances a package or the run, as opposed to only noting something.
fn is_step(event: &Event) -> bool {
    !matches!(
        event,
        Event::RunCreated(_)
            | Event::RunStarted { .. }
            | Event::CheckStarted { .. }
            | Event::CheckFinished(_)
            | Event::BisectionStepped { .. }
            | Event::NoticeGiven { .. }
            | Event::PackageBlocked { .. }
            | Event::ConflictOrdered { .. }
    )
}
