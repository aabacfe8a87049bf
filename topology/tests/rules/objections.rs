//! The judge's objection, which goes back to the packages that it is about.

use ropewalk_simulator::plans::{
    check, criterion, judge, package, package_writing, scripted_judge,
};
use ropewalk_simulator::simulator::{Request, Simulator, simulate};
use ropewalk_topology::gate::RejectedPackage;
use ropewalk_topology::{
    Event, Failure, FailureReason, LastAttempt, LimitsChange, Role, TransitionError, Verdict,
};

fn plan(top: &str, attempts: u32, packages: &[String]) -> String {
    let suite = check("suite", "bad");
    format!(
        "{top}limits.attempts = {attempts}\n{suite}{}",
        packages.concat()
    )
}

fn judgements(simulator: &Simulator) -> usize {
    let events = simulator.log.iter().map(|record| &record.event);
    events
        .filter(|event| matches!(event, Event::JudgeRuled(_)))
        .count()
}

#[test]
fn an_objection_goes_to_the_packages_that_it_names_most_clearly() {
    let packages = [
        package_writing("a", &["src/first.py"], "src/first.py=good", ""),
        package_writing(
            "api",
            &["src/second.py"],
            "src/second.py=rough|src/second.py=good",
            "",
        ),
        package_writing("docs", &["notes"], "notes=good", ""),
    ];
    for (objection, launches) in [
        ("PACKAGES: api", [1, 2, 1]),
        ("**Packages:** `docs`, api.", [1, 2, 2]),
        (
            "PACKAGES: api\nrough => Unlike src/first.py, it is a stub.",
            [1, 2, 1],
        ),
        (
            "PACKAGES: nobody\nrough => src/second.py is a stub.",
            [1, 2, 1],
        ),
        ("There is a stub (./src/second.py:12).", [1, 2, 1]),
        (
            "second.py has a stub, as the notes and the docs say.",
            [1, 2, 1],
        ),
        ("Package api is a stub.", [1, 2, 1]),
        ("`api` is a stub, and so is `notes`.", [1, 2, 2]),
        ("The api lacks polish.", [1, 2, 1]),
        ("It lacks polish.", [2, 2, 2]),
        ("", [2, 2, 2]),
    ] {
        let simulator = simulate(&plan(&judge(objection), 2, &packages));
        assert_eq!(simulator.launches(), launches, "{objection}");
        assert_eq!(simulator.run().verdict(), Some(Verdict::Verified));
        assert_eq!(judgements(&simulator), 2);
    }
}

#[test]
fn a_failed_criterion_is_an_objection_and_a_met_one_names_no_package() {
    let judge = scripted_judge(
        "=> CRITERION tidy: pass - `a` is tidy\n\
         rough => CRITERION smooth: fail - `b` is rough\n\
         !rough => CRITERION smooth: pass\n\
         => VERDICT: accept",
    );
    let tables = [
        criterion("tidy", &[]),
        criterion("smooth", &[]),
        package("a", "a=good", ""),
        package("b", "b=rough|b=good", ""),
    ];
    let simulator = simulate(&plan(&judge, 2, &tables));
    assert_eq!(simulator.launches(), [1, 2]);
    assert_eq!(simulator.run().verdict(), Some(Verdict::Verified));
}

#[test]
fn in_every_topology_a_dependent_is_checked_again_on_the_corrected_work() {
    for topology in ["dag", "single", "pipeline", "handoff", "manager"] {
        let top = format!(
            "{}topology = '{topology}'\nmanager = 'j'\n",
            judge("PACKAGES: a")
        );
        let packages = [
            package("a", "a=rough|a=good", ""),
            package("b", "b=good", "needs = ['a']\ncheck = 'bad'"),
        ];
        let simulator = simulate(&plan(&top, 2, &packages));
        // The simulated manager calls every package that is not passed, and so the dependent too.
        let dependent = if topology == "manager" { 2 } else { 1 };
        assert_eq!(simulator.launches(), [2, dependent], "{topology}");
        assert_eq!(simulator.merged(), "a=good b=good");
        assert_eq!(simulator.run().verdict(), Some(Verdict::Verified));
        let passes = simulator.log.iter().filter(|record| {
            record.role() == Role::Worker("b".into()) && record.event == Event::PackagePassed
        });
        assert_eq!(passes.count(), 2, "{topology}");
    }
}

#[test]
fn an_agent_that_changes_nothing_uses_its_attempts_and_gets_no_new_opinion() {
    let simulator = simulate(&plan(&judge("No"), 3, &[package("a", "a=rough", "")]));
    assert_eq!(simulator.launches(), [3]);
    assert_eq!(judgements(&simulator), 1);
    assert_eq!(simulator.run().verdict(), Some(Verdict::Failed));
    assert_eq!(simulator.merged(), "a=rough");
}

#[test]
fn raising_the_attempts_sends_an_objection_back_that_had_failed_the_run() {
    let plan = plan(&judge("No"), 1, &[package("a", "a=rough|a=good", "")]);
    let failed = simulate(&plan);
    assert_eq!(failed.run().verdict(), Some(Verdict::Failed));
    assert!(failed.run().has_objection_to_send_back());
    let raise = Request::Limits(LimitsChange {
        usd: None,
        attempts: Some(2),
    });
    let resumed = Simulator::new(&plan, 0, 0).with_requests(&[raise]).finish();
    assert_eq!(resumed.run().verdict(), Some(Verdict::Verified));
    assert_eq!(judgements(&resumed), 2);
}

#[test]
fn the_objection_stays_in_the_prompt_after_a_retry_that_fails_a_check() {
    let packages = [package("a", "a=rough|a=bad", "checks = ['suite']")];
    let simulator = simulate(&plan(&judge("It lacks polish."), 3, &packages));
    let run = simulator.run();
    assert_eq!(run.verdict(), Some(Verdict::Failed));
    assert_eq!(judgements(&simulator), 1);
    let prompt = run.worker_prompt(
        &Role::Worker("a".into()),
        &"a".into(),
        &LastAttempt::default(),
    );
    assert!(
        prompt.contains("It lacks polish.") && prompt.contains("check suite"),
        "{prompt}"
    );
}

#[test]
fn an_optional_package_without_attempts_is_dropped_only_if_the_judge_names_it() {
    let packages = [
        package("a", "a=good", "optional = true"),
        package("b", "b=rough", "optional = true"),
    ];
    let named = simulate(&plan(&judge("PACKAGES: b"), 1, &packages));
    assert_eq!(named.run().verdict(), Some(Verdict::Verified));
    assert_eq!(named.merged(), "a=good");
    let unnamed = simulate(&plan(&judge("No"), 1, &packages));
    assert_eq!(unnamed.run().verdict(), Some(Verdict::Failed));
    assert_eq!(unnamed.run().dropped(), []);
}

#[test]
fn an_objection_that_names_none_of_many_packages_goes_to_none() {
    let rough = |number| package(&format!("p{number}"), &format!("p{number}=rough"), "");
    let packages: Vec<String> = (0..21).map(rough).collect();
    let simulator = simulate(&plan(&judge("No"), 2, &packages));
    assert_eq!(simulator.launches(), [1; 21]);
    assert!(!simulator.run().has_objection_to_send_back());
}

#[test]
fn nothing_is_sent_back_for_an_objection_that_the_judge_has_not_made() {
    let mut simulator = simulate(&plan(&judge("No"), 2, &[package("a", "a=good", "")]));
    simulator.rewind_to(|event| matches!(event, Event::JudgeRuled(_)));
    let failure = Failure::new(FailureReason::JudgeRejected, "No", None);
    let blamed = vec![RejectedPackage::new("a".into(), failure)];
    for (role, why) in [
        (Role::Lead, TransitionError::NoObjection),
        (Role::MergeGate, TransitionError::GateClosed),
        (Role::Judge, TransitionError::WrongRole),
    ] {
        let blamed = blamed.clone();
        let record = simulator.next_record(role, Event::PackagesSentBack { blamed });
        assert_eq!(simulator.run().clone().apply(&record).unwrap_err().why, why);
    }
}

#[test]
fn a_reviewer_and_a_comparer_are_told_the_objection_to_their_package() {
    let packages = [
        package("a", "a=rough|a=good", ""),
        package("b", "b=good", ""),
    ];
    let simulator = simulate(&plan(&judge("Package a lacks polish."), 2, &packages));
    let run = simulator.run();
    for (id, is_told) in [("a", true), ("b", false)] {
        let id = id.into();
        for prompt in [
            run.reviewer_prompt(&id, b""),
            run.comparer_prompt(&id, &[Vec::new()]),
        ] {
            assert_eq!(prompt.contains("lacks polish"), is_told, "{prompt}");
        }
    }
}

#[test]
fn a_rejection_passes_on_why_a_criterion_is_unknown() {
    let judge = scripted_judge(
        "rough => CRITERION smooth: unknown - nothing in `b` shows it\n\
         rough => VERDICT: reject\n\
         !rough => CRITERION smooth: passed\n\
         !rough => VERDICT: accept",
    );
    let tables = [
        criterion("smooth", &[]),
        package("a", "a=good", ""),
        package("b", "b=rough|b=good", ""),
    ];
    let simulator = simulate(&plan(&judge, 2, &tables));
    assert_eq!(simulator.launches(), [1, 2]);
    assert_eq!(simulator.run().verdict(), Some(Verdict::Verified));
}

#[test]
fn a_criterion_that_the_judge_calls_failed_rejects_the_work_despite_its_green_check() {
    let judge = scripted_judge("=> CRITERION sound: FAILED - it is a stub\n=> VERDICT: accept");
    let tables = [criterion("sound", &["suite"]), package("a", "a=good", "")];
    let simulator = simulate(&plan(&judge, 1, &tables));
    assert_eq!(simulator.run().verdict(), Some(Verdict::Failed));
}
