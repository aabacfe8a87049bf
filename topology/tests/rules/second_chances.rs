//! Properties of lists of agents, rounds of review and the choice among candidates. The expected
//! results are worked out from the log and the scripted trees, and not with the rules under test.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::TestRunner;
use ropewalk_simulator::fake_environment::run_check;
use ropewalk_simulator::plans::{check, judge};
use ropewalk_simulator::seeded;
use ropewalk_simulator::simulator::{Request, Simulator};
use ropewalk_topology::{
    Cost, Event, EventRecord, Exit, FailureReason, PackageId, PackageState, Role, Run,
};

/// What an attempt may do. The package lists the check `own`, and no package lists the others.
const ATTEMPTS: [&str; 10] = [
    "%=one",
    "%=two",
    "%=three",
    "%=rough",
    "%=bad",
    "%=bad %#2=slow",
    "%=slow",
    "%=one %#2=ugly",
    "%=one fail",
    "%=one stray=%",
];

#[derive(Debug, Clone)]
struct Scenario {
    plan: String,
    requests: Vec<Request>,
    seed: u64,
}

fn scenarios() -> impl Strategy<Value = Scenario> {
    let script = prop::collection::vec(select(&ATTEMPTS[..]), 6);
    let packages = prop::collection::vec(prop::collection::vec(script, 1..4), 1..3);
    let settings = (
        select(&["dag", "single", "handoff"][..]),
        1..4_u32,
        select(
            &[
                "",
                "reviewer = 'reader'",
                "reviewer = 'reader'\nreview_rounds = 2",
            ][..],
        ),
        1..6_u32,
        select(&[0.004, 20.0, 20.0, 20.0][..]),
    );
    let requests = prop::collection::vec((0..4_usize).prop_map(Request::Tell), 0..3);
    (packages, settings, requests, any::<u64>()).prop_map(|(packages, settings, requests, seed)| {
        let (topology, candidates, review, attempts, usd) = settings;
        let judge = judge("It is rough.");
        let mut plan = format!(
            "topology = '{topology}'\ncandidates = {candidates}\n{review}\n{judge}\
             limits = {{ attempts = {attempts}, usd = {usd} }}\n\
             [agents.reader]\ncommand = 'true'\n"
        );
        for (id, red_if) in [("own", "bad"), ("fast", "slow"), ("tidy", "ugly")] {
            plan += &check(id, red_if);
        }
        for (id, scripts) in ["a", "b"].iter().zip(packages) {
            let names: Vec<String> = (0..scripts.len()).map(|n| format!("{id}{n}")).collect();
            for (name, script) in names.iter().zip(scripts) {
                let script = script.join("|").replace('%', id);
                plan += &format!("[agents.{name}]\ncommand = '{script}'\n");
            }
            plan += &format!(
                "[[packages]]\nid = '{id}'\nwrites = ['{id}']\nchecks = ['own']\n\
                 agent = {names:?}\n"
            );
        }
        Scenario {
            plan,
            requests,
            seed,
        }
    })
}

/// Tests a property on random runs. The property returns the cases that a run came to, and some run
/// has to come to each of the `expected` cases, because the property could otherwise hold trivially.
fn assert_holds(expected: &[&str], property: impl Fn(&Simulator) -> Vec<&'static str>) {
    let seen = RefCell::new(BTreeSet::new());
    let outcome = TestRunner::new(seeded(200)).run(&scenarios(), |scenario| {
        let simulator = Simulator::new(&scenario.plan, scenario.seed, 3)
            .with_requests(&scenario.requests)
            .finish();
        seen.borrow_mut().extend(property(&simulator));
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
    assert_eq!(seen.into_inner(), expected.iter().copied().collect());
}

/// Returns each record that is about a package, with that package and the run before the record.
fn package_records(simulator: &Simulator) -> impl Iterator<Item = (&EventRecord, PackageId, &Run)> {
    let records = simulator.log[1..].iter().zip(&simulator.states);
    records.filter_map(|(record, before)| Some((record, record.role().package()?.clone(), before)))
}

fn green_checks(simulator: &Simulator, state: &PackageState) -> BTreeSet<String> {
    let change = state.change.as_ref().unwrap();
    let tree = simulator.objects.tree(&change.snapshot.commit);
    let checks = simulator.run().plan().checks.iter();
    checks
        .filter(|(_, check)| run_check(&check.run, tree, true) == Exit::SUCCESS)
        .map(|(id, _)| id.to_string())
        .collect()
}

#[test]
fn a_package_moves_to_its_next_agent_after_each_failure_and_at_no_other_time() {
    let expected = ["moved", "stayed with the last", "sent back", "voided"];
    assert_holds(&expected, |simulator| {
        let mut seen = Vec::new();
        let mut failures: HashMap<PackageId, usize> = HashMap::new();
        for (record, after) in simulator.log.iter().zip(&simulator.states) {
            let mut count = |id: &PackageId| *failures.entry(id.clone()).or_default() += 1;
            match (&record.event, record.role()) {
                (Event::AttemptFailed { .. }, Role::Worker(id)) => count(&id),
                (Event::CandidateChosen { number, .. }, Role::Worker(id)) => {
                    let chosen = after.role_state(&Role::Candidate(id.clone(), *number));
                    if !chosen.unwrap().has_passed() {
                        count(&id);
                    }
                }
                (Event::PackagesSentBack { blamed }, _) => {
                    let retried = blamed.iter().filter(|blame| !blame.undoes_revision);
                    retried.for_each(|blame| count(&blame.package));
                    seen.push("sent back");
                }
                (Event::AttemptVoided, _) => seen.push("voided"),
                (Event::AttemptStarted { agent, .. }, role) => {
                    let id = role.package().unwrap();
                    let last = after.plan().packages[id].fallback_agents.len();
                    let failures = failures.get(id).copied().unwrap_or(0);
                    let name = format!("{id}{}", failures.min(last));
                    assert_eq!(*agent, (last > 0).then_some(name));
                    seen.extend((last > 0 && failures > 0).then_some("moved"));
                    seen.extend((last > 0 && failures > last).then_some("stayed with the last"));
                }
                _ => {}
            }
        }
        seen
    });
}

#[test]
fn the_agents_of_a_list_add_up_to_their_package_also_after_a_replay() {
    assert_holds(&["passed", "not passed"], |simulator| {
        let stored = serde_json::to_string(&simulator.log).unwrap();
        let stored: Vec<EventRecord> = serde_json::from_str(&stored).unwrap();
        let report = Run::replay(&stored).unwrap().report();
        assert_eq!(report, simulator.run().report());
        let mut seen = Vec::new();
        for package in report.packages.iter().filter(|it| !it.agents.is_empty()) {
            let agents = || package.agents.iter();
            assert_eq!(agents().map(|it| it.cost).sum::<Cost>(), package.cost);
            assert_eq!(
                agents().map(|it| it.attempts).sum::<u32>(),
                package.attempts
            );
            let has_passed = package.state == "passed";
            let last_used = agents().rposition(|it| it.attempts > 0);
            let succeeded = agents().position(|it| it.succeeded);
            assert_eq!(succeeded, last_used.filter(|_| has_passed));
            seen.push(if has_passed { "passed" } else { "not passed" });
        }
        seen
    });
}

#[test]
fn a_review_never_loses_a_green_check_and_keeps_within_its_limits() {
    let expected = ["adopted", "made again", "later review", "accepted later"];
    assert_holds(&expected, |simulator| {
        let mut seen = Vec::new();
        for (record, id, before) in package_records(simulator) {
            let state = before.package_state(&id);
            let round = state.review_progress.round;
            match &record.event {
                Event::ReviewGiven(opinion) if round > 0 => {
                    seen.push("later review");
                    seen.extend(opinion.accepts.then_some("accepted later"));
                }
                Event::ReviewSettled {
                    adopted, continues, ..
                } => {
                    if *adopted {
                        let revision = green_checks(simulator, state.revision.as_ref().unwrap());
                        assert!(revision.is_superset(&green_checks(simulator, state)));
                        seen.push("adopted");
                    }
                    if *continues {
                        assert!(!state.review.as_ref().unwrap().accepts);
                        assert!(!before.is_out_of_budget());
                        let with_next_revision = state.attempts_used + state.revisions + 2;
                        assert!(with_next_revision <= before.limits().attempts);
                        assert!(round < before.plan().review_rounds.unwrap_or(u32::MAX));
                        seen.extend((!adopted).then_some("made again"));
                    }
                }
                _ => {}
            }
        }
        seen
    });
}

#[test]
fn no_candidate_has_better_evidence_than_the_chosen_one_whatever_the_judge_says() {
    let expected = ["a later failure", "by the judge", "overruled", "no answer"];
    assert_holds(&expected, |simulator| {
        let mut seen = Vec::new();
        for (record, id, before) in package_records(simulator) {
            let Event::CandidateChosen { number, .. } = record.event else {
                continue;
            };
            let state = before.package_state(&id);
            let rank = |candidate: &PackageState| {
                let reason = candidate.failure.as_ref().map(|failure| failure.reason);
                let was_checked =
                    candidate.has_passed() || reason == Some(FailureReason::CheckFailed);
                let green = was_checked.then(|| green_checks(simulator, candidate).len());
                (candidate.has_passed(), green)
            };
            let ranks: Vec<_> = state.candidates.iter().map(rank).collect();
            let chosen = ranks[number as usize - 1];
            assert_eq!(Some(&chosen), ranks.iter().max());

            let first_best = ranks.iter().position(|rank| *rank == chosen).unwrap() as u32 + 1;
            match &state.comparison {
                Some(comparison) if comparison.preferred == Some(number) => {
                    seen.push("by the judge")
                }
                Some(comparison) => {
                    assert_eq!(number, first_best);
                    seen.push(comparison.preferred.map_or("no answer", |_| "overruled"));
                }
                None if chosen.1.is_some() => assert_eq!(number, first_best),
                None => {}
            }
            for shown in state.comparison.iter().flat_map(|it| &it.shown) {
                assert!(chosen.0 && ranks[*shown as usize - 1] == chosen);
            }
            let first_checked = ranks.iter().position(|rank| rank.1.is_some());
            if !chosen.0 && first_checked.is_some_and(|index| index + 1 < number as usize) {
                seen.push("a later failure");
            }
        }
        seen
    });
}
