//! Stopping a CLI that makes no progress, or that ignores the request to stop. The CLIs are fakes.

use serde_json::json;

use super::plan;
use crate::presets::{RESULT, with_fake_claude};

/// Returns a command that prints what Claude Code prints for one call of its shell tool.
fn tool_call() -> String {
    let call = json!({"type": "tool_use", "id": "t", "name": "Bash", "input": {"command": "fix"}});
    let result = json!({"type": "tool_result", "tool_use_id": "t", "content": "ok"});
    let call = json!({"type": "assistant", "message": {"content": [call]}});
    let result = json!({"type": "user", "message": {"content": [result]}});
    format!("echo '{call}'; echo '{result}'")
}

#[test]
fn a_cli_that_repeats_a_call_is_stopped_unless_its_files_change() {
    let plan = format!("limits.attempts = 1{}", plan("", "true"));
    let call = tool_call();

    let stuck = with_fake_claude(&format!("touch a; while sleep 0.05; do {call}; done"));
    let run = stuck.run(&plan).exits(1);
    let run = run.prints("no progress: 5 turns in a row tried nothing new");
    assert_eq!(run.package("only")["reason"], "agent_failed");
    stuck.assert_nothing_is_left();

    let text = json!({"type": "text", "text": "Done."});
    let message = json!({"type": "assistant", "message": {"content": [text]}});
    let script = format!(
        "for n in $(seq 20); do echo $n >> a; {call}; sleep 0.05; done; echo '{message}'; {RESULT}"
    );
    with_fake_claude(&script).run(&plan).exits(0);
}

#[test]
fn a_cli_that_ignores_the_request_to_stop_is_killed_and_the_cause_is_kept() {
    let project = with_fake_claude("trap '' TERM INT HUP; setsid sleep 1000 & sleep 1000");
    let limits = "limits = { attempts = 1, timeout = '1s' }";
    let run = project.run(&format!("{limits}{}", plan("", "true")));
    assert_eq!(run.exits(1).package("only")["reason"], "timeout");
    project.assert_nothing_is_left();
}
