//! The plan's `format` command, which runs on each attempt's change.

use ropewalk_scripted_provider::{ScriptStep, ScriptedProvider};
use serde_json::json;

use crate::harness::{Project, wait_until};

const TIDY: &str = "sed -i s/untidy/tidy/ *.txt";

fn project() -> Project {
    Project::new(&[("theirs.txt", "untidy\n"), ("protected.txt", "untidy\n")])
}

fn plan(format: &str, command: &str) -> String {
    format!(
        r#"
        goal = "Write a"
        format = '''{format}'''
        protect = ["protected.txt"]
        limits.attempts = 1
        sandbox.reads = ["{{flag}}"]
        checks.any.run = "true"
        packages = [{{ id = "p", writes = ["a.txt"], command = '''{command}''' }}]
        "#
    )
}

/// Waits until a formatter is running whose command sleeps for 0.051 seconds.
fn wait_for_formatter(project: &Project) {
    wait_until("the formatter", || {
        let processes = project.processes();
        processes.iter().any(|command| command.contains("0.051"))
    });
}

#[test]
fn only_the_formatters_edits_within_the_allowlist_are_kept() {
    let project = project();
    let format = format!("{TIDY}; touch cache");
    let run = project.run(&plan(&format, "echo untidy > a.txt")).exits(0);
    let commit = &run.json()["commit"];
    assert_eq!(
        project.sh(&format!("git diff --name-only main {commit}")),
        "a.txt"
    );
    assert_eq!(project.file_at(commit, "a.txt"), "tidy");
    assert_eq!(run.json()["notices"], json!([]));
}

#[test]
fn the_formatter_hides_neither_a_violation_nor_a_missing_change() {
    let project = project();
    let strays = plan(
        "git checkout -q HEAD -- . ; echo untidy > theirs.txt",
        "touch a.txt; echo x > theirs.txt",
    );
    let run = project.run(&strays).exits(1);
    assert_eq!(run.package("p")["violations"], json!(["theirs.txt"]));

    let run = project.run(&plan("touch a.txt", "true")).exits(1);
    assert_eq!(run.package("p")["reason"], "no_change");
}

#[test]
fn a_formatter_that_fails_leaves_the_change_as_the_agent_wrote_it() {
    let project = project();
    let format = "echo half > a.txt; (echo cannot parse >&2; exit 2) | cat; echo never";
    let run = project
        .run(&plan(format, "echo untidy > a.txt"))
        .exits(0)
        .prints(
            "`format` failed for p, so its change is not formatted: it exited with 2: cannot parse",
        );
    assert_eq!(project.file_at(&run.json()["commit"], "a.txt"), "untidy");
}

#[test]
fn a_formatter_may_exit_with_1_to_say_that_it_corrected_a_file() {
    let project = project();
    let format = format!("if grep -q untidy a.txt; then {TIDY}; exit 1; fi");
    let run = project.run(&plan(&format, "echo untidy > a.txt")).exits(0);
    assert_eq!(project.file_at(&run.json()["commit"], "a.txt"), "tidy");
}

#[test]
fn a_stop_while_the_formatter_runs_repeats_only_the_formatter() {
    for (signal, code) in [("KILL", 137), ("INT", 130)] {
        let project = project();
        let format = format!("until [ -s {{flag}} ]; do sleep 0.051; done; {TIDY}");
        let run = project.start(&plan(&format, "echo untidy > a.txt"));
        wait_for_formatter(&project);
        run.signal(signal);
        run.wait().exits(code);
        project.write_flag();

        let resumed = project.ropewalk(&["resume", "--json"]).exits(0);
        assert_eq!(resumed.package("p")["attempts"], 1);
        assert_eq!(project.file_at(&resumed.json()["commit"], "a.txt"), "tidy");
    }
}

#[test]
fn a_run_can_be_cancelled_while_the_formatter_runs() {
    let project = project();
    let format = "until [ -s {flag} ]; do sleep 0.051; done";
    let run = project.start(&plan(format, "echo untidy > a.txt"));
    wait_for_formatter(&project);
    project.ropewalk(&["cancel"]);
    assert_eq!(run.wait().exits(1).json()["verdict"], "cancelled");
}

#[test]
fn the_built_in_agents_change_is_formatted_and_gets_its_proposed_subject() {
    let project = project().with_env("TEST_KEY", "dummy-provider-key");
    let model = ScriptedProvider::start([
        ScriptStep::tool("create", json!({"path": "a.txt", "content": "untidy\n"})),
        ScriptStep::tool("finish", json!({"summary": "Done.\nCOMMIT: feat: add a"})),
    ]);
    let run = project.run(&format!(
        r#"
        goal = "Write a"
        format = "{TIDY}"
        checks.tidy.run = "grep -qx tidy a.txt"
        packages = [{{ id = "p", task = "Write a.txt", writes = ["a.txt"], agent = "scripted" }}]

        [agents.scripted]
        provider = "anthropic"
        model = "m"
        base_url = "{}"
        api_key_env = "TEST_KEY"
        price = {{ input = 1.0, output = 1.0 }}
        "#,
        model.url()
    ));
    let commit = &run.exits(0).json()["commit"];
    assert_eq!(
        project.sh(&format!("git log -1 --format=%s {commit}")),
        "feat: add a"
    );
}
