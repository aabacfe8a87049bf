//! What a run's screen shows for each way in which a run can go. The scenes are in
//! `page/tests/scenes/outcomes.js`.

use ropewalk_scripted_provider::{ScriptStep, ScriptedProvider};
use serde_json::json;

use super::browser::{MARKUP, TWO_STEPS, has_browser, run_scenario, run_scenario_on_both_pages};
use super::{Ui, VIOLATING_PLAN, built_in_plan};
use crate::harness::{Project, can_run};

#[test]
fn a_verified_run_shows_its_evidence_its_calls_and_what_the_model_only_claims() {
    if !has_browser() {
        return;
    }
    let model = ScriptedProvider::start([
        ScriptStep::tool("inspect", json!({"path": "value"})),
        ScriptStep::tool("delete", json!({"path": "theirs"})),
        ScriptStep::tool("edit", json!({"path": "value", "old": "one", "new": "two"})),
        ScriptStep::tool("run_check", json!({"id": "two"})),
        ScriptStep::tool("finish", json!({"summary": "It is set."})),
    ]);
    let project = Project::new(&[("value", "one\n"), ("theirs", "")])
        .with_env("TEST_KEY", "dummy-provider-key");
    let plan = format!(
        r#"
        goal = "Set the value"
        contract = "Nothing else changes"
        checks.two = {{ run = "grep -q two value", expect = "fail-to-pass" }}
        packages = [
          {{ id = "set", task = "Make it two", agent = "small",
             writes = ["value"], checks = ["two"] }},
          {{ id = "more", writes = ["value"], command = "echo more >> value" }},
        ]
        [agents.small]
        provider = "anthropic"
        model = "scripted-model"
        base_url = "{}"
        api_key_env = "TEST_KEY"
        price = {{ input = 10.0, output = 200.0 }}
        "#,
        model.url()
    );
    project.run(&plan).exits(0);
    run_scenario_on_both_pages(&project, "verified");
}

#[test]
fn a_bisected_failure_opens_on_its_culprit() {
    if !has_browser() {
        return;
    }
    let package =
        |n| format!("{{ id = 'p{n}', writes = ['p{n}'], command = 'echo word{n} > p{n}' }},");
    let project = Project::new(&[]);
    let packages = (1..=4).map(package).collect::<String>();
    let check =
        "checks.sound.run = 'if grep -qs word3 p3; then echo something is rotten; false; fi'";
    project
        .run(&format!(
            "goal = 'Find it'\nlimits.attempts = 1\n{check}\npackages = [{packages}]"
        ))
        .exits(1);
    run_scenario_on_both_pages(&project, "bisected");
}

#[test]
fn a_resumed_run_shows_the_crash_and_the_recovery() {
    if !has_browser() {
        return;
    }
    let project = Project::new(&[]);
    let run = project.start(TWO_STEPS);
    project.wait_for_events(2, "attempt_started");
    run.signal("KILL");
    run.wait();
    project.assert_nothing_is_left();
    project.write_flag();
    project.ropewalk(&["resume"]).exits(0);
    run_scenario_on_both_pages(&project, "resumed");
}

#[test]
fn markup_stays_text_and_a_secret_stays_redacted() {
    if !has_browser() {
        return;
    }
    let project = Project::new(&[]).with_env("SOME_TOKEN", "dummy-secret-value");
    let plan = format!(
        "goal = '{MARKUP}'\ncontract = '{MARKUP}'\nsandbox.env = ['SOME_TOKEN']\n\
         checks.ok.run = 'true'\n\
         [[packages]]\nid = 'p'\ntask = '{MARKUP}'\nwrites = ['a']\n\
         command = \"echo $SOME_TOKEN; echo '{MARKUP}' | tee a\""
    );
    project.run(&plan).exits(0);
    run_scenario_on_both_pages(&project, "markup");
    assert!(!project.sh("cat ../run.html").contains("dummy-secret-value"));
}

#[test]
fn the_live_page_follows_a_run_to_its_end() {
    if !has_browser() {
        return;
    }
    let project = Project::new(&[]);
    let run = project.start(TWO_STEPS);
    project.wait_for_events(2, "attempt_started");
    run_scenario(&project, "follow", &[&Ui::start(&project).url]);
    run.wait().exits(0);
}

#[test]
fn an_approval_from_the_page_takes_a_failed_run_to_its_branch() {
    if !has_browser() {
        return;
    }
    let project = Project::new(&[]);
    project.run(VIOLATING_PLAN).exits(1);
    let ui = Ui::start(&project);
    run_scenario(&project, "approve", &[&ui.url]);
    assert_eq!(
        project.files_at(&project.ropewalk(&["show", "--json"]).json()["commit"]),
        ["mine", "stray"]
    );
    ui.process.press_ctrl_c();
    ui.process.wait().exits(0);
}

#[test]
fn another_site_can_neither_read_nor_cancel_a_run_and_its_own_page_can() {
    if !has_browser() {
        return;
    }
    let project = Project::new(&[]);
    let run = project.start(TWO_STEPS);
    project.wait_for_events(2, "attempt_started");
    let ui = Ui::start(&project);
    run_scenario(&project, "stranger", &[&ui.url]);
    assert!(project.events_of_kind("run_cancelled").is_empty());
    run_scenario(&project, "cancel", &[&ui.url]);
    assert_eq!(run.wait().json()["verdict"], "cancelled");
}

#[test]
fn the_lists_have_runs_the_queue_and_experiments() {
    if !has_browser() {
        return;
    }
    let project = Project::new(&[]);
    project.write_flag();
    project.run(VIOLATING_PLAN).exits(1);
    project
        .ropewalk(&["submit", project.write_plan(TWO_STEPS)])
        .exits(0);
    project.write(
        "../trial.toml",
        "plans = ['plan.toml']\ntrials = 1\n[[arms]]\nname = 'only'",
    );
    project.ropewalk(&["experiment", "../trial.toml"]).exits(0);
    run_scenario(&project, "lists", &[&Ui::start(&project).url]);
}

#[test]
fn escape_sequences_hide_no_part_of_a_diff_in_the_page_or_on_a_terminal() {
    if !has_browser() || !can_run("script -qec true /dev/null") {
        return;
    }
    let script = "ok #\x1b]0;\nHIDDEN1\n#\x07\n#\x1bP\nHIDDEN2\n#\x1b\\\n\x1b[31mred\u{202e}\n";
    let project = Project::new(&[("script", script)]);
    let plan = VIOLATING_PLAN
        .replace("echo 2 >", "cat script >")
        .replace("'Stray'", r#""Stray\u202e""#);
    project.run(&plan).exits(1);
    run_scenario_on_both_pages(&project, "escapes");
    for command in ["diff --package p", "approve --yes"] {
        let shown = project
            .sh(&format!("script -qec '$ROPEWALK {command}' /dev/null"))
            .replace('\r', "");
        let whole = "+ok #␛]0;\n+HIDDEN1\n+#␇\n+#␛P\n+HIDDEN2\n+#␛\\\n+␛[31mred<U+202E>";
        assert!(shown.contains(whole), "{command}: {shown}");
    }
}

#[test]
fn the_shown_cause_names_what_a_kill_interrupted_and_prefers_a_cancellation() {
    if !has_browser() {
        return;
    }
    for (signal, scenario) in [("KILL", "killed"), ("INT", "abandoned")] {
        let project = Project::new(&[]);
        let run = project.start(TWO_STEPS);
        project.wait_for_events(2, "attempt_started");
        run.signal(signal);
        run.wait();
        project.assert_nothing_is_left();
        if signal == "INT" {
            project.ropewalk(&["cancel"]);
        }
        run_scenario(&project, scenario, &[&Ui::start(&project).url]);
    }
}

#[test]
fn a_halt_is_shown_once_with_a_link_to_the_rest_of_its_output() {
    if !has_browser() {
        return;
    }
    let project = Project::new(&[]);
    project.run(&format!(
        "worktree.setup = 'seq -f line%g 30; false'\n{VIOLATING_PLAN}"
    ));
    run_scenario_on_both_pages(&project, "halted");
}

#[test]
fn an_answer_from_the_page_reaches_the_agent_that_asked() {
    if !has_browser() {
        return;
    }
    let model = ScriptedProvider::start([
        ScriptStep::raw(429, &[("retry-after", "0")], "{}"),
        ScriptStep::tool(
            "ask",
            json!({"question": "Which spelling\u{202e} is meant?", "writes": []}),
        ),
        ScriptStep::tool("inspect", json!({"path": "value"})),
        ScriptStep::tool(
            "edit",
            json!({"path": "value", "old": "color", "new": "colour"}),
        ),
        ScriptStep::tool("run_check", json!({"id": "ok"})),
        ScriptStep::tool("finish", json!({"summary": "It is spelt."})),
    ]);
    let project = Project::new(&[("value", "color\n")]).with_env("TEST_KEY", "dummy-provider-key");
    project.run(&built_in_plan(&model)).exits(1);
    run_scenario(&project, "answer", &[&Ui::start(&project).url]);
    assert_eq!(
        project.events_of_kind("question_answered")[0]["answer"],
        "The British one."
    );
}
