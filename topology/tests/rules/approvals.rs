//! What the user's amendments can and cannot do.

use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use ropewalk_simulator::plans::{check, new_test, package, package_writing, path};
use ropewalk_simulator::seeded;
use ropewalk_simulator::simulator::{Simulator, simulate};
use ropewalk_topology::{AgentOutcome, Event, PackageId, Role, Usd, Verdict};

/// Returns whether the run accepts the approval, regardless of what the command line would have
/// offered.
fn approve(simulator: &mut Simulator, id: &str, files: &[&str]) -> bool {
    let event = Event::AllowlistAmended {
        package: id.into(),
        paths: files.iter().copied().map(path).collect(),
        reviewed: None,
    };
    let is_accepted = simulator
        .run()
        .clone()
        .apply_new(&simulator.next_record(Role::Lead, event.clone()))
        .is_ok();
    if is_accepted {
        simulator.append(Role::Lead, event);
    }
    is_accepted
}

#[test]
fn an_approval_continues_from_the_kept_change() {
    let mut simulator = simulate(&(check("unit", "bad") + &package("a", "a=good extra=good", "")));
    assert!(approve(&mut simulator, "a", &["extra"]));
    let simulator = simulator.finish();
    assert_eq!(
        (simulator.launches(), simulator.run().verdict()),
        (vec![2], Some(Verdict::Verified))
    );
}

#[test]
fn an_approval_never_accepts_the_change_of_an_interrupted_attempt() {
    let mut simulator =
        simulate(&(check("unit", "bad") + &package("a", "a=good extra=good | a=half", "")));
    simulator.rewind_to(|event| matches!(event, Event::AttemptEnded { .. }));
    let mut last = simulator.log.pop().unwrap();
    simulator.states.pop();
    let Event::AttemptEnded { outcome, .. } = &mut last.event else {
        unreachable!()
    };
    *outcome = AgentOutcome::Interrupted;
    simulator.append(last.session.role.clone(), last.event);
    simulator.append(last.session.role, Event::AttemptVoided);
    assert!(!approve(&mut simulator, "a", &["extra"]));
}

#[test]
fn an_approval_of_one_attempt_does_not_accept_the_next_attempt() {
    let script = "a=good extra=first | a=good extra=second";
    let mut simulator = simulate(&(check("unit", "bad") + &package("a", script, "")));
    let request = |simulator: &Simulator| {
        let requests = simulator.run().approval_requests(None, None, true);
        requests.unwrap().remove(0).1
    };
    let is_accepted = |simulator: &Simulator, event: &Event| {
        let record = simulator.next_record(Role::Lead, event.clone());
        simulator.run().clone().apply_new(&record).is_ok()
    };
    let of_second = request(&simulator);
    assert!(is_accepted(&simulator, &of_second));

    // This goes back to the start of the second attempt, and from there to the end of the first.
    simulator.rewind_to(|event| matches!(event, Event::AttemptStarted { .. }));
    simulator.rewind_to(|event| matches!(event, Event::AttemptFailed { .. }));
    let of_first = request(&simulator);
    assert!(is_accepted(&simulator, &of_first));
    assert!(!is_accepted(&simulator.finish(), &of_first));
}

#[test]
fn no_approval_lets_a_fixer_write_the_test() {
    let tests = package("tests", "tests=good helper=test", "");
    let source = package(
        "source",
        "source=wrong helper=weak",
        "checks = ['new']\nneeds = ['tests']",
    );
    let mut simulator = simulate(&(new_test("test !fix") + &tests + &source));
    assert!(approve(&mut simulator, "tests", &["helper"]));
    assert!(!approve(&mut simulator.finish(), "source", &["helper"]));

    let source = package("source", "source=fix tests=weak", "checks = ['new']");
    let mut simulator =
        simulate(&(new_test("test !fix") + &package("tests", "tests=test", "") + &source));
    assert!(!approve(&mut simulator, "source", &["tests"]));
}

#[test]
fn no_approval_puts_a_test_where_its_fixer_may_write() {
    let script = "source=wrong helper=weak";
    let source = package_writing(
        "source",
        &["source", "helper"],
        script,
        "checks = ['new']\nneeds = ['tests']",
    );
    let mut simulator =
        simulate(&(new_test("test !fix") + &package("tests", "helper=test", "") + &source));
    assert!(!approve(&mut simulator, "tests", &["helper"]));
}

#[test]
fn raising_a_limit_lets_a_run_that_reached_it_continue() {
    let packages = package("a", "fail | a=good", "") + &package("b", "b=good", "needs = ['a']");
    for limit in ["attempts = 1", "usd = 0.001"] {
        let mut simulator = simulate(&format!(
            "limits.{limit}\n{}{packages}",
            check("unit", "bad")
        ));
        assert_eq!(
            (simulator.launches(), simulator.run().verdict()),
            (vec![1, 0], Some(Verdict::Failed))
        );
        simulator.append(
            Role::Lead,
            Event::LimitsAmended {
                usd_micros: Usd::from_micros(9_000),
                attempts: 2,
            },
        );
        let simulator = simulator.finish();
        assert_eq!(
            (simulator.launches(), simulator.run().verdict()),
            (vec![2, 1], Some(Verdict::Verified))
        );
    }
}

const FILES: [&str; 6] = ["a", "b", "c", "d", "free", "ci/run"];

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn approvals_never_lift_protection_or_leave_two_owners_unordered(
        strays in prop::array::uniform4(subsequence(&FILES[..], 0..3)),
        approved in prop::collection::vec((select(&FILES[..4]), any::<bool>()), 1..6),
        seed: u64,
    ) {
        let mut plan = format!("forbid = ['ci']\n{}", check("unit", "bad"));
        for (id, strays) in FILES.iter().zip(&strays) {
            let script: String = strays
                .iter()
                .chain([id])
                .map(|file| format!("{file}#{id}=good "))
                .collect();
            plan += &package(id, &script, "");
        }
        let mut simulator = Simulator::new(&plan, seed, 0).finish();
        for (id, resumes) in approved {
            if approve(&mut simulator, id, &FILES) && resumes {
                simulator = simulator.finish();
            }
            let run = simulator.run();
            for file in FILES {
                let owns = |id: &&PackageId| run.allowlist(id).allows(&path(file));
                let owners: Vec<_> = run.plan().packages.keys().filter(owns).collect();
                prop_assert!(file != "ci/run" || owners.is_empty());
                for (index, a) in owners.iter().enumerate() {
                    for b in &owners[..index] {
                        prop_assert!(run.ancestors(a).contains(b) || run.ancestors(b).contains(a));
                    }
                }
            }
        }
    }
}
