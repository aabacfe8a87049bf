//! The gate's parallel search for culprits, compared with a simple search that takes one probe at a
//! time.

use std::collections::{BTreeSet, HashMap};
use std::fmt::Write;

use proptest::prelude::*;
use proptest::sample::Index;
use ropewalk_simulator::plans::{check, package};
use ropewalk_simulator::seeded;
use ropewalk_simulator::simulator::simulate;
use ropewalk_simulator::timed_gate::{GateOutcome, Suite, run_gate};
use ropewalk_topology::{Digest, Event, Isolation, Role, Run};

/// The ticks that the whole suite takes, unless its durations vary.
const SUITE_TICKS: u64 = 1000;

/// A test that fails if a tree has all the packages in `with`, and lacks the one in `unless`.
#[derive(Debug, Clone, Default)]
struct Fault {
    with: BTreeSet<usize>,
    unless: Option<usize>,
    /// Whether the test fails only when the whole suite runs.
    passes_alone: bool,
}

#[derive(Debug, Clone, Default)]
struct Case {
    /// For each package, the earlier package that it needs.
    needs: Vec<Option<usize>>,
    faults: Vec<Fault>,
    has_only: bool,
    /// Makes each execution take its own time.
    timing_seed: Option<u64>,
}

impl Suite for Case {
    fn failures(&self, packages: &BTreeSet<usize>, only: &[String]) -> Vec<String> {
        let tests = self.faults.iter().zip((0..).map(|n| format!("t{n}")));
        let failing = tests.filter(|(fault, name)| {
            fault.with.is_subset(packages)
                && !fault.unless.is_some_and(|cure| packages.contains(&cure))
                && (only.is_empty() || only.contains(name) && !fault.passes_alone)
        });
        failing.map(|(_, name)| name).collect()
    }

    fn duration(&self, input_hash: Digest, only: &[String]) -> u64 {
        match self.timing_seed {
            Some(seed) => 1 + u64::from(Digest::of(format!("{input_hash}{seed}")).as_ref()[0]),
            None if only.is_empty() => SUITE_TICKS,
            None => only.len() as u64 * SUITE_TICKS / 32,
        }
    }
}

impl Case {
    /// Returns 32 independent packages, with one failing test for each list of packages.
    fn of_32(faults: &[&[usize]]) -> Self {
        let fault = |with: &&[usize]| Fault {
            with: with.iter().copied().collect(),
            ..Fault::default()
        };
        Self {
            needs: vec![None; 32],
            faults: faults.iter().map(fault).collect(),
            ..Self::default()
        }
    }

    /// Returns the run at the moment when every package has passed and the gate starts.
    fn run_before_gate(&self, jobs: u32) -> Run {
        let mut plan = format!("limits.jobs = {jobs}\n{}", check("unit", "unused"));
        if self.has_only {
            plan += "junit = 'report.xml'\nonly = 'unused'\n";
        }
        for (index, need) in self.needs.iter().enumerate() {
            let needs = Vec::from_iter(need.map(|need| format!("p{need}")));
            let id = format!("p{index}");
            let keys = format!("needs = {needs:?}");
            _ = write!(plan, "{}", package(&id, &format!("{id}=edit"), &keys));
        }
        let mut simulator = simulate(&plan);
        simulator.rewind_to(|event| *event == Event::PackagePassed);
        simulator.run().clone()
    }

    fn gate(&self, jobs: u32) -> GateOutcome {
        run_gate(&self.run_before_gate(jobs), self)
    }

    /// The reference: bisect for the first package that turns the suite red, take it out with the
    /// packages that build on it, and start again until the rest is green.
    fn simple_search(&self) -> BTreeSet<usize> {
        let is_red = |tree: &[usize]| {
            let failures = self.failures(&tree.iter().copied().collect(), &[]);
            !failures.is_empty()
        };
        let mut suspects = Vec::from_iter(0..self.needs.len());
        let mut culprits = BTreeSet::new();
        while is_red(&suspects) {
            let mut green = 0;
            let mut red = suspects.len();
            while red - green > 1 {
                let middle = green.midpoint(red);
                if is_red(&suspects[..middle]) {
                    red = middle;
                } else {
                    green = middle;
                }
            }
            let mut removed = BTreeSet::from([suspects[green]]);
            culprits.insert(suspects[green]);
            for &package in &suspects {
                if self.needs[package].is_some_and(|need| removed.contains(&need)) {
                    removed.insert(package);
                }
            }
            suspects.retain(|package| !removed.contains(package));
        }
        culprits
    }
}

fn blamed(outcome: &GateOutcome) -> BTreeSet<usize> {
    let Event::PackagesSentBack { blamed } = &outcome.decision else {
        return BTreeSet::new();
    };
    let ids = blamed.iter().map(|blame| blame.package.as_str());
    ids.map(|id| id[1..].parse().unwrap()).collect()
}

/// Generates cases in which tests are broken by one, two or three packages together. With `cures`,
/// a package can also fix a test, so that adding a package can turn a red tree green.
fn cases(max_packages: usize, cures: bool) -> impl Strategy<Value = Case> {
    let needs = prop::sample::select(&[0, 0, 20, 90][..]).prop_flat_map(move |percent| {
        let need = (0..100, any::<Index>());
        let need = need.prop_map(move |(roll, need)| (roll < percent).then_some(need));
        prop::collection::vec(need, 1..=max_packages)
    });
    let size = prop::sample::select(&[1, 1, 1, 2, 2, 3][..]);
    let fault = (size, any::<[Index; 3]>(), any::<Option<Index>>());
    let faults = prop::collection::vec(fault, 1..7);
    (needs, faults, any::<(bool, u64)>()).prop_map(move |(needs, faults, (has_only, seed))| {
        let count = needs.len();
        let fault = |(size, with, unless): (usize, [Index; 3], Option<Index>)| Fault {
            with: with[..size].iter().map(|at| at.index(count)).collect(),
            unless: unless.filter(|_| cures).map(|at| at.index(count)),
            passes_alone: false,
        };
        let need = |(index, need): (usize, Option<Index>)| {
            need.filter(|_| index > 0).map(|need| need.index(index))
        };
        Case {
            needs: needs.into_iter().enumerate().map(need).collect(),
            faults: faults.into_iter().map(fault).collect(),
            has_only,
            timing_seed: Some(seed),
        }
    })
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn the_gate_blames_the_same_packages_as_the_simple_search(
        case in cases(48, false),
        jobs in 1..9_u32,
    ) {
        prop_assert_eq!(blamed(&case.gate(jobs)), case.simple_search());
    }
}

proptest! {
    #![proptest_config(seeded(50))]

    #[test]
    fn the_decision_depends_neither_on_timing_nor_on_the_number_of_jobs(case in cases(40, true)) {
        let expected = case.gate(1).decision;
        for jobs in [2, 4, 16] {
            let case = Case { timing_seed: Some(jobs.into()), ..case.clone() };
            prop_assert_eq!(&case.gate(jobs).decision, &expected);
        }
    }
}

proptest! {
    #![proptest_config(seeded(12))]

    #[test]
    fn after_a_kill_at_any_event_the_gate_decides_the_same_and_keeps_its_results(
        case in cases(20, true),
        jobs in 1..6_u32,
    ) {
        let mut run = case.run_before_gate(jobs);
        let whole = run_gate(&run, &case);
        for (kept, event) in whole.events.iter().enumerate() {
            run.apply_new(&run.next_record(&Role::MergeGate, event.clone(), 0)).unwrap();
            let mut resumed = run.clone();
            let started = Event::RunStarted {
                environment: Digest::of("setup"),
                isolation: Isolation::None,
                versions: Default::default(),
            };
            resumed.apply_new(&run.next_record(&Role::Lead, started, 0)).unwrap();
            let rest = run_gate(&resumed, &case);
            prop_assert_eq!(&rest.decision, &whole.decision);

            // A tree is checked once, and once more to confirm a result.
            let mut executions = HashMap::<Digest, u32>::new();
            for event in whole.events[..=kept].iter().chain(&rest.events) {
                if let Event::CheckFinished(evidence) = event {
                    *executions.entry(evidence.input_hash).or_default() += 1;
                }
            }
            prop_assert!(executions.values().all(|&count| count <= 2));
        }
    }
}

#[test]
fn one_culprit_among_32_is_found_in_four_rounds_wherever_it_is() {
    let run = Case::of_32(&[]).run_before_gate(4);
    for culprit in 0..32 {
        let outcome = run_gate(&run, &Case::of_32(&[&[culprit]]));
        assert_eq!(blamed(&outcome), [culprit].into());
        assert_eq!(outcome.ticks, 4 * SUITE_TICKS, "p{culprit}");
    }
}

#[test]
fn three_culprits_are_looked_for_side_by_side() {
    let outcome = Case::of_32(&[&[6], &[16], &[30]]).gate(4);
    assert_eq!(blamed(&outcome), [6, 16, 30].into());
    assert_eq!(outcome.ticks, 7 * SUITE_TICKS);
}

#[test]
fn with_an_only_command_the_search_takes_less_than_one_suite() {
    let case = Case {
        has_only: true,
        ..Case::of_32(&[&[6], &[16], &[30]])
    };
    let outcome = case.gate(4);
    assert_eq!(blamed(&outcome), [6, 16, 30].into());
    assert!(outcome.ticks < 2 * SUITE_TICKS, "{}", outcome.ticks);
}

#[test]
fn a_test_that_passes_alone_is_traced_with_the_whole_suite() {
    let mut case = Case::of_32(&[&[11]]);
    case.has_only = true;
    case.faults[0].passes_alone = true;
    assert_eq!(blamed(&case.gate(4)), [11].into());
}

#[test]
fn two_packages_that_are_green_alone_and_red_together_are_both_named() {
    let run = Case::of_32(&[]).run_before_gate(4);
    for (earlier, later) in [(0, 1), (1, 3), (3, 24), (9, 14), (30, 31)] {
        let outcome = run_gate(&run, &Case::of_32(&[&[earlier, later]]));
        let Event::PackagesSentBack { blamed } = outcome.decision else {
            panic!("nobody was blamed");
        };
        assert_eq!(blamed[0].package.as_str(), format!("p{later}"));
        let detail = &blamed[0].failure.detail;
        assert!(
            detail.contains(&format!("p{earlier} and p{later} each")),
            "{detail}"
        );
    }
}

#[test]
fn a_probe_whose_answer_is_not_needed_is_stopped() {
    let case = Case {
        timing_seed: Some(1),
        ..Case::of_32(&[&[3, 20]])
    };
    let events = case.gate(8).events;
    let count = |is_wanted: fn(&&Event) -> bool| events.iter().filter(is_wanted).count();
    let stopped = count(|event| matches!(event, Event::CheckStopped { .. }));
    let finished = count(|event| matches!(event, Event::CheckFinished(_)));
    assert!(stopped > 0);
    assert_eq!(
        count(|event| matches!(event, Event::CheckStarted { .. })),
        stopped + finished
    );
}
