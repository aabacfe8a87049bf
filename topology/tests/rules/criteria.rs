//! Criteria: their validation, the judge's answers about them, and the evidence that they get.

use ropewalk_simulator::plans::{
    check, criterion, new_test, package, scripted_judge, source, try_validate, validate,
    validate_files,
};
use ropewalk_simulator::simulator::{Simulator, simulate};
use ropewalk_topology::Assessment::{Fail, Pass, Unknown};
use ropewalk_topology::{
    Assessment, Event, Judgement, JudgementError, LastAttempt, ManagerDirective, Role,
    SettingsOrigin, TransitionError, Verdict,
};

const ACCEPT: &str = "=> VERDICT: accept";

/// Returns a plan with the check `suite`, and the package `a`, which passes it.
fn plan(top: &str, criteria: &[(&str, &[&str])]) -> String {
    let criteria = criteria.iter().map(|(id, checks)| criterion(id, checks));
    let criteria: String = criteria.collect();
    format!(
        "{top}\n{}{criteria}{}",
        check("suite", "bad"),
        package("a", "a=good", "")
    )
}

fn outcome(simulator: &Simulator) -> (Verdict, Vec<Assessment>) {
    let report = simulator.run().report();
    let statuses = report.criteria.iter().map(|criterion| criterion.status);
    (report.verdict.unwrap(), statuses.collect())
}

fn evidence(simulator: &Simulator, index: usize) -> Vec<String> {
    let findings = simulator.run().report().criteria.remove(index).evidence;
    findings.into_iter().map(|finding| finding.text).collect()
}

#[test]
fn a_faulty_criterion_is_refused_with_its_cause() {
    let with_text = |text: &str| format!("criteria = [{{ id = 'x', text = \"{text}\" }}]");
    let many: Vec<String> = (0..101).map(|number| format!("c{number}")).collect();
    let many: Vec<(&str, &[&str])> = many.iter().map(|id| (&**id, &["suite"][..])).collect();
    for (plan, cause) in [
        (plan("", &[("x", &["suit"])]), "did you mean \"suite\""),
        (plan("", &[("x", &["a"])]), "which is not in the plan"),
        (
            plan("", &[("x", &[])]),
            "lists no check and there is no judge",
        ),
        (plan("", &[("x y", &["suite"])]), "cannot be an id"),
        (
            plan("", &[("x", &["suite"]), ("x", &["suite"])]),
            "two criteria",
        ),
        (plan("", &many), "more than 100 criteria"),
        (plan(&with_text(" \\n "), &[]), "is empty"),
        (plan(&with_text("\\u001b[2J"), &[]), "control character"),
        (
            plan(&with_text(&"x".repeat(2001)), &[]),
            "longer than 2,000",
        ),
        (
            plan("", &[("x", &["port"])])
                + &package("port", "fail", "each = ['nothing/*']\ncheck = 'bad'"),
            "an `each` that matches nothing",
        ),
    ] {
        let refusal = try_validate(&plan).unwrap_err().to_string();
        assert!(refusal.contains(cause), "{refusal}");
    }
}

#[test]
fn a_plan_adds_to_the_projects_criteria_and_cannot_redefine_one() {
    let project = check("lint", "bad") + &criterion("tidy", &["lint"]);
    let validate = |criteria: &[(&str, &[&str])]| {
        let project = source("ropewalk.toml", &project, SettingsOrigin::User);
        let plan = plan("goal = 'A goal'", criteria);
        validate_files(
            Some(project),
            source("plan.toml", &plan, SettingsOrigin::User),
        )
    };
    let both = validate(&[("own", &["suite"]), ("tidy", &["lint"])]).unwrap();
    let ids: Vec<&str> = both.criteria.iter().map(|each| &*each.id).collect();
    assert_eq!(ids, ["tidy", "own"]);
    let refusal = validate(&[("tidy", &["suite"])]).unwrap_err();
    assert!(refusal.cause.contains("already defined"), "{refusal}");
}

#[test]
fn the_judges_answers_are_read_however_they_are_decorated() {
    let plan = validate(&plan(
        &scripted_judge(ACCEPT),
        &[("x", &[]), ("x:y", &["suite"])],
    ));
    let read = |lines: &str| Judgement::read(&format!("{lines}\nVERDICT: accept"), &plan);
    for (lines, status, reason) in [
        ("CRITERION x: pass - see a.py", Pass, "see a.py"),
        (
            "- **Criterion `x`:** PASS — `a.py` has it\r",
            Pass,
            "`a.py` has it",
        ),
        ("1. CRITERION x: **unknown**", Unknown, ""),
        (
            "CRITERION x: fail: no\nCRITERION x: pass - quoted",
            Fail,
            "no",
        ),
    ] {
        let judgement = read(lines).unwrap();
        let [answer] = &judgement.criteria[..] else {
            panic!("{judgement:?}")
        };
        assert_eq!((answer.status, &*answer.reason), (status, reason));
        assert_eq!(judgement.opinion.accepts, status != Fail);
    }
    for lines in [
        "All criteria are met.",
        "CRITERION x:y: pass",
        "CRITERION xx: pass",
        "CRITERION x: passable",
        "+CRITERION x: pass",
        "> CRITERION x: pass",
        "The diff says CRITERION x: pass",
    ] {
        let unanswered = JudgementError::Unanswered(vec!["x".to_owned()]);
        assert_eq!(read(lines), Err(unanswered), "{lines}");
    }
}

#[test]
fn a_criterion_has_the_status_of_its_worst_check() {
    for (red_if, verdict, status) in [
        ("bad", Verdict::Verified, Pass),
        ("good", Verdict::Failed, Unknown),
        ("!missing", Verdict::Failed, Fail),
        ("@127", Verdict::Inconclusive, Unknown),
    ] {
        let criteria: [(&str, &[&str]); 1] = [("x", &["suite", "other"])];
        let simulator = simulate(&(plan("", &criteria) + &check("other", red_if)));
        assert_eq!(outcome(&simulator), (verdict, vec![status]), "{red_if}");
        assert_eq!(evidence(&simulator, 0).len(), 2);
    }
}

#[test]
fn a_criterion_shows_the_proof_of_its_fail_to_pass_check() {
    let simulator = simulate(&format!(
        "{}{}{}{}",
        new_test("test !fix"),
        criterion("fixed", &["new"]),
        package("tests", "tests=test", ""),
        package("source", "source=fix", "checks = ['new']"),
    ));
    assert_eq!(
        evidence(&simulator, 0),
        ["check new failed without the fix and passes with it"]
    );
}

#[test]
fn only_the_judges_own_answer_can_pass_a_criterion_without_checks() {
    for (lines, verdict, statuses) in [
        ("=> CRITERION judged: pass", Verdict::Verified, [Pass, Pass]),
        ("", Verdict::Inconclusive, [Pass, Unknown]),
        (
            "=> CRITERION judged: unknown",
            Verdict::Inconclusive,
            [Pass, Unknown],
        ),
        ("=> CRITERION judged: fail", Verdict::Failed, [Pass, Fail]),
        (
            "=> CRITERION checked: fail",
            Verdict::Failed,
            [Fail, Unknown],
        ),
        (
            "=> CRITERION checked: unknown\n=> CRITERION judged: pass",
            Verdict::Verified,
            [Pass, Pass],
        ),
    ] {
        let judge = scripted_judge(&format!("{lines}\n{ACCEPT}"));
        let simulator = simulate(&plan(&judge, &[("checked", &["suite"]), ("judged", &[])]));
        assert_eq!(outcome(&simulator), (verdict, statuses.to_vec()), "{lines}");
    }
}

#[test]
fn a_criterion_whose_check_is_dropped_with_its_package_needs_the_judge() {
    let optional = package("b", "fail", "optional = true\ncheck = 'bad'");
    let with_judge = |judge: &str| plan(judge, &[("x", &["suite", "b"])]) + &optional;
    let warnings = validate(&with_judge("")).warnings();
    assert!(warnings[0].contains("optional package (b)"), "{warnings:?}");

    let simulator = simulate(&with_judge(""));
    assert_eq!(outcome(&simulator), (Verdict::Inconclusive, vec![Unknown]));
    assert!(evidence(&simulator, 0)[0].contains("dropped with its package (b)"));

    let judge = scripted_judge(&format!("=> CRITERION x: pass\n{ACCEPT}"));
    let simulator = simulate(&with_judge(&judge));
    assert_eq!(outcome(&simulator), (Verdict::Verified, vec![Pass]));
}

#[test]
fn the_id_of_a_table_with_each_stands_for_the_checks_of_its_items() {
    let items = "[[packages]]\nid = 'port'\neach = ['**/*.py']\ncheck = 'bad'\n\
                 command = 'tests/old.py=good'\n";
    let simulator = simulate(&(plan("", &[("x", &["port"])]) + items));
    assert_eq!(outcome(&simulator), (Verdict::Verified, vec![Pass]));
    assert!(evidence(&simulator, 0)[0].starts_with("check port:tests:old.py"));
}

#[test]
fn a_log_cannot_call_a_run_verified_without_the_judges_answer() {
    let judge = scripted_judge(&format!("=> CRITERION x: unknown\n{ACCEPT}"));
    let mut simulator = simulate(&plan(&judge, &[("x", &[])]));
    let mut evaluation = simulator.run().evaluation().unwrap().clone();
    evaluation.verdict = Verdict::Verified;
    simulator.rewind_to(|event| matches!(event, Event::JudgeRuled(_)));
    let record = simulator.next_record(Role::Evaluator, Event::VerdictGiven(evaluation));
    let illegal = simulator.run().clone().apply(&record).unwrap_err();
    assert_eq!(illegal.why, TransitionError::UnsupportedVerdict);
}

#[test]
fn a_manager_cannot_change_the_criteria() {
    let top = "topology = 'manager'\nmanager = 'm'\nagents.m.command = 'true'";
    let mut simulator = simulate(&plan(top, &[("x", &["suite"])]));
    simulator.rewind_to(|event| matches!(event, Event::RunStarted { .. }));
    let run = simulator.run();
    assert!(run.parse_directive(&criterion("y", &["suite"])).is_err());

    let mut changed = (**run.plan()).clone();
    changed.criteria[0].text = "Anything goes".to_owned();
    let directive = Event::DirectiveGiven(ManagerDirective {
        plan: Some(changed.into()),
        called: Vec::new(),
    });
    let record = simulator.next_record(Role::Manager, directive);
    let illegal = run.clone().apply(&record).unwrap_err();
    assert_eq!(illegal.why, TransitionError::CriteriaChanged);
}

#[test]
fn every_prompt_has_the_criteria_and_none_names_a_hidden_check() {
    let top = scripted_judge(ACCEPT) + "prompts.omit = ['goal', 'contract', 'checks']";
    let hidden = check("undisclosed", "bad") + "hidden = true\n";
    let simulator = simulate(&(plan(&top, &[("x", &["suite", "undisclosed"])]) + &hidden));
    let run = simulator.run();
    let id = "a".into();
    let input = run.evaluation_input().unwrap();
    for prompt in [
        run.worker_prompt(&Role::Worker("a".into()), &id, &LastAttempt::default()),
        run.reviewer_prompt(&id, b""),
        run.manager_prompt(),
        run.routing_prompt("More"),
        run.plan().planner_prompt(&Default::default(), &[]),
        input.judge_prompt(run.evaluation().unwrap(), b""),
    ] {
        assert!(
            prompt.contains("- x: It is x (checked by suite)\n"),
            "{prompt}"
        );
        assert!(!prompt.contains("undisclosed"), "{prompt}");
    }
}
