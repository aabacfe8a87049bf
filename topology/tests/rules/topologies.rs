//! Properties of every topology, with candidates, reviews, the gateway's budget, crashes and the
//! user's requests.

use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::TestRunner;

use ropewalk_simulator::fake_environment::{holds, run_check};
use ropewalk_simulator::model_calls::{CALL_COST, CALLS_PER_ATTEMPT};
use ropewalk_simulator::plans::{check, package};
use ropewalk_simulator::random_plans::plans;
use ropewalk_simulator::seeded;
use ropewalk_simulator::simulator::{Request, Simulator};
use ropewalk_topology::{
    AgentOutcome, Assessment, Event, Exit, LimitsChange, PackageStatus, Role, Run, Usd, Verdict,
};

const TOPOLOGIES: [&str; 5] = ["dag", "single", "pipeline", "handoff", "manager"];
const CRASHES: u32 = 3;

#[derive(Debug, Clone)]
struct Scenario {
    plan: String,
    requests: Vec<Request>,
    seed: u64,
}

fn cents(cents: u64) -> Usd {
    Usd::from_micros(cents * 10_000)
}

fn requests() -> impl Strategy<Value = Vec<Request>> {
    let change =
        (prop::option::of(1..80_u64), prop::option::of(1..4_u32)).prop_map(|(usd, attempts)| {
            Request::Limits(LimitsChange {
                usd: usd.map(cents),
                attempts,
            })
        });
    prop::collection::vec(prop_oneof![8 => change, 1 => Just(Request::Cancel)], 0..4)
}

fn scenarios() -> impl Strategy<Value = Scenario> {
    let settings = (
        select(&TOPOLOGIES[..]),
        1..4_u32,
        any::<bool>(),
        select(&[0.03, 0.1, 0.3, 20.0][..]),
    );
    (plans(), settings, requests(), any::<u64>()).prop_map(|(plan, settings, requests, seed)| {
        let (topology, candidates, has_reviewer, usd) = settings;
        let mut keys = format!("topology = '{topology}'\nagents.reader.command = 'true'\n");
        if topology == "manager" {
            keys += "manager = 'reader'\n";
        }
        keys += &format!("candidates = {candidates}\n");
        if has_reviewer {
            keys += "reviewer = 'reader'\n";
        }
        let plan = plan.replacen("[limits]\n", &format!("{keys}[limits]\nusd = {usd}\n"), 1);
        Scenario {
            plan,
            requests,
            seed,
        }
    })
}

impl Scenario {
    fn run(&self) -> Simulator {
        Simulator::new(&self.plan, self.seed, CRASHES)
            .with_gateway()
            .with_requests(&self.requests)
            .finish()
    }
}

fn assert_verdict_is_correct(simulator: &Simulator) {
    let run = simulator.run();
    let is_settled =
        |status: &PackageStatus| *status == PackageStatus::Passed || status.reason().is_some();
    assert!(
        run.package_statuses().iter().all(is_settled),
        "{:?}",
        run.package_statuses()
    );
    assert_eq!(Run::replay(&simulator.log).unwrap().report(), run.report());
    if run.verdict() == Some(Verdict::Verified) {
        let tree = simulator.objects.tree(&run.merged().unwrap().result.commit);
        assert!(
            run.plan()
                .checks
                .values()
                .all(|check| run_check(&check.run, tree, true) == Exit::SUCCESS)
        );
        assert!(!tree.contains_key("stray"));
        assert!(run.plan().judge().is_none() || !holds(tree, "rough"));
        assert_eq!(run.report().criteria[0].status, Assessment::Pass);
    }
}

/// Asserts that the judge is asked only about green trees, and about each only once. Also asserts
/// that an objection goes back only to packages that can act on it.
fn assert_judge_keeps_to_its_rules(simulator: &Simulator) {
    let mut judged = BTreeSet::new();
    for (record, run) in simulator.log.iter().zip(&simulator.states) {
        match &record.event {
            Event::JudgeRuled(_) => {
                let tree = simulator.objects.tree(&run.merged().unwrap().result.commit);
                let mut checks = run.plan().checks.values();
                assert!(checks.all(|check| run_check(&check.run, tree, true) == Exit::SUCCESS));
                assert!(judged.insert(tree));
            }
            Event::PackagesSentBack { blamed } if record.role() == Role::Lead => {
                assert!(!run.budget().is_spent());
                let mut states = blamed.iter().map(|each| run.package_state(&each.package));
                assert!(states.all(|state| state.attempts_used < run.limits().attempts));
            }
            _ => {}
        }
    }
}

/// Asserts that a call starts only if the calls before it leave some budget, and is refused only if
/// none is left.
fn assert_keeps_to_the_budget(simulator: &Simulator) {
    let mut calls_in_flight = 0;
    for (record, run) in simulator.log.iter().zip(&simulator.states) {
        let budget = run.budget();
        match &record.event {
            Event::RunStarted { .. } => calls_in_flight = 0,
            Event::CallStarted(_) => {
                assert!(
                    calls_in_flight * CALL_COST.usd.micros() < budget.remaining().micros(),
                    "{budget:?}"
                );
                calls_in_flight += 1;
            }
            Event::CallEnded(_) => calls_in_flight -= 1,
            Event::AttemptStarted { .. } => assert!(!budget.is_spent(), "{budget:?}"),
            Event::AttemptEnded {
                outcome: AgentOutcome::OutOfBudget,
                ..
            } => {
                assert!(budget.is_spent(), "{budget:?}")
            }
            _ => {}
        }
    }
}

/// Asserts that a session which the budget or a cancellation stopped is launched again only after
/// the user has changed a limit.
fn assert_nothing_is_relaunched_for_no_reason(simulator: &Simulator) {
    let mut stopped: Vec<Role> = Vec::new();
    for record in &simulator.log {
        match &record.event {
            Event::LimitsAmended { .. } => stopped.clear(),
            Event::AttemptEnded {
                outcome: AgentOutcome::OutOfBudget | AgentOutcome::Withdrawn,
                ..
            } => stopped.push(record.role()),
            Event::AttemptStarted { .. } => assert!(!stopped.contains(&record.role())),
            _ => {}
        }
    }
}

#[test]
fn every_kind_of_run_ends_with_a_correct_verdict_and_within_its_budget() {
    let seen = std::cell::RefCell::new(BTreeSet::new());
    let outcome = TestRunner::new(seeded(150)).run(&scenarios(), |scenario| {
        let simulator = scenario.run();
        assert_verdict_is_correct(&simulator);
        assert_keeps_to_the_budget(&simulator);
        assert_judge_keeps_to_its_rules(&simulator);
        assert_nothing_is_relaunched_for_no_reason(&simulator);

        let run = simulator.run();
        let mut seen = seen.borrow_mut();
        seen.insert(format!("{:?} {}", run.plan().topology, run.verdict().unwrap()).to_lowercase());
        seen.extend(
            simulator
                .log
                .iter()
                .filter_map(|record| match record.event {
                    Event::CandidateChosen { number: 2.., .. } => {
                        Some("a later candidate wins".to_owned())
                    }
                    Event::ReviewSettled { adopted: true, .. } => {
                        Some("a revision is adopted".to_owned())
                    }
                    Event::AttemptEnded {
                        outcome: AgentOutcome::OutOfBudget,
                        ..
                    } => Some("a call is refused".to_owned()),
                    Event::PackagesSentBack { .. }
                        if record.role() == Role::Lead
                            && run.verdict() == Some(Verdict::Verified) =>
                    {
                        Some("an objection is put right".to_owned())
                    }
                    Event::RunCancelled => Some("a run is cancelled".to_owned()),
                    _ => None,
                }),
        );
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));

    // The properties would hold trivially if the scenarios never got this far.
    let verdicts = TOPOLOGIES
        .iter()
        .flat_map(|topology| ["verified", "failed"].map(|end| format!("{topology} {end}")));
    let events = [
        "a later candidate wins",
        "a revision is adopted",
        "a call is refused",
        "a run is cancelled",
        "an objection is put right",
    ];
    for expected in verdicts.chain(events.map(str::to_owned)) {
        assert!(
            seen.borrow().contains(&expected),
            "no scenario has: {expected}"
        );
    }
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn more_money_is_all_that_a_run_stopped_by_its_budget_needs(
        topology in select(&TOPOLOGIES[..]),
        seed: u64,
    ) {
        let manager = if topology == "manager" {
            "manager = 'reader'"
        } else {
            ""
        };
        let packages: String = ["a", "b", "c"]
            .map(|id| package(id, &format!("{id}=good"), ""))
            .concat();
        let plan = format!(
            "topology = '{topology}'\n{manager}\nagents.reader.command = 'true'\n\
             [limits]\nusd = 0.01\nattempts = 1\n{}{packages}",
            check("suite", "bad"),
        );
        let raise = Request::Limits(LimitsChange {
            usd: Some(cents(100)),
            attempts: None,
        });
        let simulator = Simulator::new(&plan, seed, 0)
            .with_gateway()
            .with_requests(&[raise])
            .finish();
        prop_assert_eq!(simulator.run().verdict(), Some(Verdict::Verified));
        prop_assert!(simulator.launches().iter().all(|launches| *launches <= 2));
        // Only the one call that the first budget paid for can have been wasted.
        prop_assert!(simulator.run().cost().usd <= cents(u64::from(3 * CALLS_PER_ATTEMPT + 1)));
    }
}
