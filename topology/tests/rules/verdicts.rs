//! A verdict rests on evidence about the exact tree, and on nothing else.

use std::collections::HashMap;

use ropewalk_simulator::plans::{check, new_test, package, path};
use ropewalk_simulator::simulator::{Simulator, simulate};
use ropewalk_topology::{
    Assessment, ChangeKind, CheckOutcome, Digest, EvaluatorGate, Event, EventRecord, Evidence,
    Exit, Isolation, PathChange, Role, Run, SessionOutcome, TestResults, TestSummary,
    TransitionError, TreeId, Verdict,
};

fn with_proof(red_if: &str) -> Simulator {
    let packages =
        package("tests", "tests=test", "") + &package("source", "source=fix", "checks = ['new']");
    simulate(&format!(
        "forbid = ['ci']\n{}{}{packages}",
        check("suite", "bad"),
        new_test(red_if)
    ))
}

fn renumbered(mut log: Vec<EventRecord>) -> Vec<EventRecord> {
    let mut counts = HashMap::new();
    for record in &mut log {
        record.seq = *counts
            .entry(record.session.role.clone())
            .and_modify(|seq| *seq += 1)
            .or_insert(1);
    }
    log
}

/// Returns a copy of the log for each piece of evidence, with `alter` applied to that piece. If
/// `alter` returns `None`, the piece is removed.
fn each_altered(
    log: &[EventRecord],
    alter: impl Fn(Evidence) -> Option<Evidence>,
) -> Vec<Vec<EventRecord>> {
    let altered = |(index, record): (usize, &EventRecord)| {
        let Event::CheckFinished(evidence) = record.event.clone() else {
            return None;
        };
        let events = alter(evidence).into_iter().flat_map(|evidence| {
            let started = Event::CheckStarted {
                check: evidence.check.clone(),
                tree: evidence.tree.clone(),
            };
            [started, Event::CheckFinished(evidence)]
        });
        let records: Vec<_> = events
            .map(|event| EventRecord {
                event,
                ..record.clone()
            })
            .collect();
        Some(renumbered(
            [&log[..index], &records, &log[index + 1..]].concat(),
        ))
    };
    log.iter().enumerate().filter_map(altered).collect()
}

/// Asserts that the log's recorded verdict is rejected, and that a fresh evaluation is
/// inconclusive.
fn assert_inconclusive(simulator: &Simulator, log: &[EventRecord]) {
    for role in [Role::Lead, Role::Worker("source".into())] {
        assert_eq!(
            Run::replay(&simulator.log).unwrap().session_outcome(&role),
            SessionOutcome::VerifiedSuccess
        );
    }
    assert!(Run::replay(log).is_err());
    let closed = Run::replay(
        log.iter()
            .take_while(|record| record.session.role != Role::Evaluator),
    )
    .unwrap();
    let (evaluation, verified) = closed
        .evaluation_input()
        .unwrap()
        .evaluate(&simulator.observe());
    assert_eq!(
        (evaluation.verdict, verified.is_some()),
        (Verdict::Inconclusive, false)
    );
}

#[test]
fn removing_any_evidence_from_a_verified_log_makes_it_inconclusive() {
    let simulator = with_proof("test !fix");
    let logs = each_altered(&simulator.log, |_| None);
    assert_eq!(logs.len(), 3);
    logs.iter()
        .for_each(|log| assert_inconclusive(&simulator, log));
}

#[test]
fn a_check_that_never_started_gives_no_evidence() {
    let log = with_proof("test !fix").log;
    let starts =
        (0..log.len()).filter(|&index| matches!(log[index].event, Event::CheckStarted { .. }));
    let replay =
        |index: usize| Run::replay(&renumbered([&log[..index], &log[index + 1..]].concat()));
    let errors: Vec<_> = starts.map(|index| replay(index).unwrap_err().why).collect();
    assert_eq!(errors, vec![TransitionError::CheckNotStarted; 3]);
}

#[test]
fn evidence_from_another_tree_does_not_count() {
    let simulator = with_proof("test !fix");
    let other = TreeId::from_hex("0ddba11");
    let moved = |evidence: Evidence| {
        Some(Evidence {
            input_hash: simulator.run().input_hash(&evidence.check, &other)?,
            tree: other.clone(),
            ..evidence
        })
    };
    each_altered(&simulator.log, moved)
        .iter()
        .for_each(|log| assert_inconclusive(&simulator, log));

    let mislabelled = each_altered(&simulator.log, |evidence| {
        Some(Evidence {
            tree: other.clone(),
            ..evidence
        })
    });
    assert!(mislabelled.iter().all(|log| Run::replay(log).is_err()));
}

#[test]
fn evidence_from_another_setup_does_not_count() {
    let simulator = with_proof("test !fix");
    let mut log = simulator.log.clone();
    let closing = log
        .iter()
        .position(|record| matches!(record.event, Event::GateClosed { .. }))
        .unwrap();
    let event = Event::RunStarted {
        environment: Digest::of("another"),
        isolation: Isolation::None,
        versions: Default::default(),
    };
    log.insert(
        closing,
        EventRecord {
            event,
            ..log[0].clone()
        },
    );
    assert_inconclusive(&simulator, &renumbered(log));
}

#[test]
fn a_recorded_decision_replays_even_if_the_current_policy_would_refuse_it() {
    let mut simulator = simulate(&(check("unit", "bad") + &package("a", "a=good stray=good", "")));
    simulator.rewind_to(|event| matches!(event, Event::AttemptEnded { .. }));
    let accepted = simulator.next_record(Role::Worker("a".into()), Event::ChangeAccepted);
    let mut run = simulator.run().clone();
    assert_eq!(
        run.apply_new(&accepted).unwrap_err().why,
        TransitionError::WriteNotAllowed
    );
    assert_eq!(run.apply(&accepted), Ok(()));
}

#[test]
fn a_timeout_is_not_the_red_that_proves_a_test() {
    assert_eq!(
        with_proof("test !fix @timeout").run().verdict(),
        Some(Verdict::Inconclusive)
    );
}

#[test]
fn a_plan_without_a_check_is_inconclusive() {
    assert_eq!(
        simulate(&package("a", "a=good", "")).run().verdict(),
        Some(Verdict::Inconclusive)
    );
}

#[test]
fn the_evaluator_finds_a_change_that_no_event_records() {
    let simulator = with_proof("test !fix");
    for (file, expected) in [
        ("ci/run", EvaluatorGate::Integrity),
        ("beside", EvaluatorGate::Collateral),
    ] {
        let mut observations = simulator.observe();
        observations.changes.push(PathChange {
            path: path(file),
            kind: ChangeKind::Deleted,
        });
        let (evaluation, _) = simulator
            .run()
            .evaluation_input()
            .unwrap()
            .evaluate(&observations);
        let first = evaluation
            .gates
            .iter()
            .find(|result| result.status != Assessment::Pass)
            .unwrap();
        assert_eq!(
            (evaluation.verdict, first.gate),
            (Verdict::Failed, expected)
        );
    }
}

/// Returns the verdict on a green result that reports the test `kept`, given how the check ended at
/// base.
fn verdict_after(settings: &str, exit_at_base: Exit, tests_at_base: Option<&[&str]>) -> Verdict {
    let plan = format!(
        "{settings}\n{}junit = 'out.xml'\n{}",
        check("unit", "bad"),
        package("a", "a=good", "")
    );
    let mut simulator = simulate(&plan);
    simulator.rewind_to(|event| matches!(event, Event::GateClosed { .. }));
    let mut observations = simulator.observe();
    let base = simulator.run().base().tree.clone();
    for record in &mut simulator.log {
        let Event::CheckFinished(evidence) = &mut record.event else {
            continue;
        };
        let (exit, names) = if evidence.tree == base {
            (exit_at_base, tests_at_base)
        } else {
            (Exit::SUCCESS, Some(&["kept"][..]))
        };
        evidence.outcome = CheckOutcome::Ran(exit);
        evidence.tests = names.map_or(
            TestSummary::Unreadable("it wrote no report".to_owned()),
            |names| {
                let xml: String = names
                    .iter()
                    .map(|name| format!("<testcase name='{name}'/>"))
                    .collect();
                observations.test_reports.insert(
                    Digest::of(&xml),
                    TestResults::parse(xml.as_bytes()).unwrap(),
                );
                TestSummary::Counted {
                    passed: names.len(),
                    failed: 0,
                    skipped: 0,
                    flaky: 0,
                    results: Digest::of(&xml),
                }
            },
        );
    }
    Run::replay(&simulator.log)
        .unwrap()
        .evaluation_input()
        .unwrap()
        .evaluate(&observations)
        .0
        .verdict
}

#[test]
fn a_test_that_went_missing_fails_the_run_unless_the_plan_retires_it() {
    assert_eq!(
        verdict_after("", Exit::SUCCESS, Some(&["kept", "gone"])),
        Verdict::Failed
    );
    assert_eq!(
        verdict_after("retire = ['go*']", Exit::SUCCESS, Some(&["kept", "gone"])),
        Verdict::Verified
    );
}

#[test]
fn a_base_that_was_stopped_before_its_report_may_have_had_tests_to_lose() {
    assert_eq!(
        verdict_after("", Exit::TimedOut, None),
        Verdict::Inconclusive
    );
    assert_eq!(verdict_after("", Exit::Code(1), None), Verdict::Verified);
}
