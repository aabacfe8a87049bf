//! Criteria, and the judge's objection. Every agent and every judge here is a script.

use serde_json::Value;

use crate::harness::{CAN_USE_STRACE, Project, at_each, can_run};

/// The worker of `b` does a rough job until it is told the objection. The judge fails the criterion
/// `polished` while `b.txt` is rough.
const PLAN: &str = r#"
    goal = "Write two files"
    judge = "judge"
    checks.written.run = "test -s a.txt -a -s b.txt"
    agents.judge.command = """
    if grep -q rough b.txt
    then echo 'CRITERION polished: fail - b.txt lacks polish'
    else echo 'CRITERION polished: pass - b.txt is smooth'
    fi
    echo 'VERDICT: accept'"""

    [[criteria]]
    id = "exist"
    text = "Both files exist"
    checks = ["written"]

    [[criteria]]
    id = "polished"
    text = "The wording is polished"

    [[packages]]
    id = "a"
    writes = ["a.txt"]
    command = "grep -q 'wording is polished' && echo smooth >> a.txt"

    [[packages]]
    id = "b"
    writes = ["b.txt"]
    command = "if grep -q 'lacks polish'; then echo smooth; else echo rough; fi > b.txt"
"#;

fn project() -> Project {
    Project::new(&[("README", "")])
}

fn statuses(report: &Value) -> Vec<&Value> {
    let criteria = report["criteria"].as_array().unwrap();
    criteria.iter().map(|each| &each["status"]).collect()
}

#[test]
fn a_failed_criterion_goes_back_to_its_package_and_the_report_shows_the_evidence() {
    let project = project();
    project
        .ropewalk(&["check", project.write_plan(PLAN)])
        .exits(0)
        .prints("criterion polished (decided by the judge): The wording is polished");
    let run = project.run(PLAN).exits(0);
    assert_eq!(run.package_fields("attempts"), [1, 2]);
    let report = run.json();
    assert_eq!(project.file_at(&report["commit"], "b.txt"), "smooth");
    assert_eq!(statuses(&report), ["pass", "pass"]);
    assert_eq!(report["criteria"][0]["text"], "Both files exist");
    assert_eq!(
        report["criteria"][0]["evidence"][0]["evidence"],
        report["gates"][2]["findings"][0]["evidence"]
    );
    project
        .ropewalk(&["show"])
        .prints("pass     exist: Both files exist")
        .prints("the judge finds that it is met: b.txt is smooth");
    project
        .ropewalk(&["log"])
        .prints("sent b back: the judge objects: Criterion polished is not met: b.txt lacks");
}

#[test]
fn an_objection_without_attempts_fails_the_run_until_they_are_raised() {
    let project = project();
    let failed = project
        .run(&format!("limits.attempts = 1\n{PLAN}"))
        .exits(1);
    assert_eq!(statuses(&failed.json()), ["pass", "fail"]);
    assert_eq!(failed.package_fields("state"), ["passed", "passed"]);
    assert_eq!(project.branches().len(), 0);
    project.ropewalk(&["show"]).prints("--attempts 2");
    project.ropewalk(&["resume", "--attempts", "2"]).exits(0);
    assert_eq!(project.events_of_kind("judge_ruled").len(), 2);
}

#[test]
fn an_objection_waits_for_a_larger_budget() {
    let project = project();
    let costly = r#"echo '{"usd": 0.5}' >> $ROPEWALK_USAGE; echo 'VERDICT: accept'"#;
    let plan = PLAN.replace("echo 'VERDICT: accept'", costly);
    let stopped = project.run(&format!("limits.usd = 0.5\n{plan}"));
    assert_ne!(stopped.code, 0);
    assert_eq!(stopped.package_fields("attempts"), [1, 1]);
    project.ropewalk(&["show"]).prints("--usd");
    let resumed = project.ropewalk(&["resume", "--usd", "5", "--json"]);
    assert_eq!(resumed.exits(0).package_fields("attempts"), [1, 2]);
}

#[test]
fn a_judge_that_accepts_without_answering_for_a_criterion_does_not_pass_it() {
    let project = project();
    let run = project.run(&PLAN.replace("CRITERION", "As for")).exits(3);
    assert_eq!(statuses(&run.json()), ["pass", "unknown"]);
    assert_eq!(project.events_of_kind("answer_refused").len(), 3);
    project
        .ropewalk(&["show"])
        .prints("for these criteria: polished");
}

#[test]
fn a_criterion_that_can_get_no_evidence_is_refused_before_anything_runs() {
    let project = project();
    project
        .run(&PLAN.replace("judge = \"judge\"", ""))
        .exits(2)
        .prints("there is no judge");
    project.write(
        "ropewalk.toml",
        "agent = 'a'\nagents.a.command = 'true'\njudge = false\n\
         criteria = [{ id = 'fast', text = 'It is fast' }]",
    );
    project.ropewalk(&["trust"]).exits(0);
    project
        .ropewalk(&["run", "--goal", "Speed it up", "--yes"])
        .exits(2)
        .prints("there is no judge");
    assert_eq!(project.run_ids().len(), 0);
}

#[test]
fn a_revision_and_a_rebase_keep_the_criteria_and_have_their_own_tree_judged() {
    let project = project();
    project.run(PLAN).exits(0);
    project.write_plan("goal = 'The plan has changed'");
    let revised = project.ropewalk(&["revise", "--package", "a", "More", "--json"]);
    assert_eq!(statuses(&revised.exits(0).json()), ["pass", "pass"]);

    let settings = "criteria = [{ id = 'new', text = 'It is new' }]";
    project.commit(&[("ropewalk.toml", settings)]);
    let rebased = project.ropewalk(&["rebase", "--json"]).exits(0);
    assert_eq!(rebased.package_fields("attempts"), [0, 0]);
    assert_eq!(statuses(&rebased.json()), ["pass", "pass"]);
    assert_eq!(project.events_of_kind("judge_ruled").len(), 1);
}

#[test]
fn in_a_revision_an_objection_can_reach_a_package_that_the_user_did_not_name() {
    let project = project();
    let plan = r#"
        goal = "Write two files"
        judge = "judge"
        checks.ok.run = "true"
        agents.judge.command = """
        cmp -s a.txt b.txt && echo 'VERDICT: accept' ||
            printf 'They differ.\nPACKAGES: b, c\nVERDICT: reject\n'"""
        packages = [
            { id = "a", writes = ["a.txt"], command = "echo line >> a.txt" },
            { id = "b", writes = ["b.txt"], command = "echo line >> b.txt" },
            { id = "c", writes = ["c.txt"], command = "echo line > c.txt" },
        ]
    "#;
    project.run(plan).exits(0);
    let revised = project.ropewalk(&["revise", "--package", "a", "More", "--json"]);
    let revised = revised.exits(0);
    assert_eq!(revised.package_fields("attempts"), [1, 1, 1]);
    assert_eq!(
        project.file_at(&revised.json()["commit"], "b.txt"),
        "line\nline"
    );
}

#[test]
fn a_planner_adds_criteria_to_the_projects_and_becomes_their_judge() {
    let project = project();
    project.write(
        "ropewalk.toml",
        r#"
        agent = "scripted"
        checks.readme.run = "test -e README"
        criteria = [{ id = "kept", text = "The README stays", checks = ["readme"] }]
        agents.scripted.command = '''
        case $ROPEWALK_ROLE in
        planner)
            grep -q 'already defined' && id=short || id=kept
            echo "criteria = [{ id = '$id', text = 'It is short' }]
            checks.new = { run = 'test -s a.txt', expect = 'fail-to-pass' }
            packages = [{ id = 'a', task = 'Write', writes = ['a.txt'], checks = ['new'] }]";;
        judge) printf 'CRITERION short: pass\nVERDICT: accept\n';;
        *) echo a > a.txt;;
        esac
        '''
        "#,
    );
    project.ropewalk(&["trust"]).exits(0);
    let drafted = project.ropewalk(&["plan", "Write a"]).exits(0);
    assert_eq!(project.events_of_kind("answer_refused").len(), 1);
    let resumed = project.ropewalk(&["resume", "--json"]);
    for run in [resumed, project.run(&drafted.stdout)] {
        let report = run.exits(0).json();
        assert_eq!(statuses(&report), ["pass", "pass"]);
        assert_eq!(report["criteria"][1]["id"], "short");
    }
}

#[test]
fn an_objection_survives_a_kill_at_every_event() {
    if !can_run(CAN_USE_STRACE) {
        return;
    }
    let plan = format!("limits.jobs = 1\n{PLAN}");
    let undisturbed = project();
    undisturbed.run(&plan).exits(0);
    // Other tests kill a run before its first merge.
    let mut events = undisturbed.events();
    let first_merge = events
        .iter()
        .position(|event| event["kind"] == "gate_closed");
    events.drain(..first_merge.unwrap());
    at_each(&events, |event| {
        let project = project();
        let command = format!("run {}", project.write_plan(&plan));
        if project.kill_at(event, true, &command).is_none() {
            return false;
        }
        let report = project.ropewalk(&["resume", "--json"]).exits(0).json();
        assert_eq!(project.file_at(&report["commit"], "b.txt"), "smooth");
        assert_eq!(statuses(&report), ["pass", "pass"]);
        assert_eq!(project.events_of_kind("judge_ruled").len(), 2);
        assert_eq!(project.events_of_kind("packages_sent_back").len(), 1);
        project.assert_nothing_is_left();
        true
    });
}

#[test]
fn a_failed_retry_leaves_the_objection_and_the_green_work_in_the_report() {
    let project = project();
    let run = project.run(&PLAN.replace("then echo smooth;", "then exit 1;"));
    let report = run.exits(1).json();
    let note = report["notices"][0].as_str().unwrap();
    assert!(note.contains("the judge sent b back: Criterion polished is not met"));
    let commit = note.split_once("commit ").unwrap().1[..10].into();
    assert_eq!(project.file_at(&commit, "b.txt"), "rough");
}

#[test]
fn a_command_is_shown_the_change_that_the_judge_objects_to() {
    let project = project();
    let plan = PLAN.replace("grep -q 'lacks polish'", "grep -qx +rough");
    assert_eq!(
        project.run(&plan).exits(0).package_fields("attempts"),
        [1, 2]
    );
}

#[test]
fn the_report_says_how_to_go_on_when_the_judge_cannot_tell() {
    let project = project();
    let run = project.run(&PLAN.replace("polished: fail", "polished: unknown"));
    assert_eq!(statuses(&run.exits(3).json()), ["pass", "unknown"]);
    project.ropewalk(&["show"]).prints("--package ID TEXT");
}

#[test]
fn the_judge_is_told_which_packages_were_dropped() {
    let project = project();
    let plan = r#"
        goal = "Write two files"
        judge = "judge"
        checks.ok.run = "true"
        agents.judge.command = "grep -qx 'b: Write b' && echo VERDICT: accept || echo VERDICT: reject"
        packages = [
            { id = "a", writes = ["a.txt"], command = "echo a > a.txt" },
            { id = "b", task = "Write b", writes = ["b.txt"], command = "false", optional = true },
        ]
    "#;
    assert_eq!(project.run(plan).exits(0).json()["dropped"][0], "b");
}

#[test]
fn a_rebase_from_which_a_package_is_dropped_is_judged_again() {
    let project = project();
    let plan = r#"
        goal = "Write two files"
        judge = "judge"
        limits.attempts = 1
        checks.ok.run = "test ! -e moved -o ! -e b.txt -a -e a.txt"
        agents.judge.command = "test -e b.txt && echo VERDICT: accept || echo VERDICT: reject"
        packages = [
            { id = "a", writes = ["a.txt"], command = "echo a > a.txt" },
            { id = "b", writes = ["b.txt"], command = "echo b > b.txt" },
        ]
    "#;
    project.run(plan).exits(0);
    // The check is red at the new base too, so no package is blamed and no agent is launched.
    project.commit(&[("moved", "")]);
    let rebased = project.ropewalk(&["rebase", "--json"]).exits(1);
    assert_eq!(rebased.package_fields("attempts"), [0, 0]);
    project
        .ropewalk(&["resume", "--drop", "b"])
        .exits(1)
        .prints("the judge rejects the change");
}

#[test]
fn the_report_suggests_no_drop_that_would_leave_a_criterion_without_evidence() {
    for (needed, is_suggested) in [("a", true), ("b", false)] {
        let project = project();
        let plan = format!(
            r#"goal = "Write two files"
            criteria = [{{ id = "works", text = "It works", checks = ["{needed}"] }}]
            packages = [
                {{ id = "a", writes = ["a.txt"], command = "echo a > a.txt", check = "true" }},
                {{ id = "b", writes = ["b.txt"], command = "echo b > b.txt", check = "false" }},
            ]"#
        );
        project.run(&plan).exits(1);
        let report = project.ropewalk(&["show"]).stdout;
        assert_eq!(report.contains("--drop-failed"), is_suggested, "{report}");
    }
}
