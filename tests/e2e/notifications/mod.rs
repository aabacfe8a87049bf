//! The command in `$ROPEWALK_NOTIFY`, the terminal's bell and the tenants' webhooks.

mod mock_slack;
mod webhooks;

use serde_json::Value;

use crate::daemon::{QUICK, plan};
use crate::harness::{Daemon, Project, can_run, wait_until};
use crate::viewer::Ui;

/// The agent writes a file that it may not write, so its change needs an approval.
const STRAY: &str = "echo 1 | tee a.txt stray.txt";

/// Returns a project whose notifications run `before` and are then appended to a file.
fn project_that_records(before: &str) -> Project {
    let command = format!("{before}\ncat >> ../told");
    Project::new(&[("README", "")]).with_env("ROPEWALK_NOTIFY", &command)
}

/// Waits for as many notifications as there are `events`, and asserts that they are those events.
#[track_caller]
pub fn expect_events(project: &Project, events: &[&str]) -> Vec<Value> {
    let read = || std::fs::read_to_string(project.sibling_path("told")).unwrap_or_default();
    wait_until("the notifications", || {
        read().matches('\n').count() >= events.len()
    });
    let parse = |line| serde_json::from_str(line).unwrap();
    let text = read();
    let told: Vec<Value> = text.lines().map(parse).collect();
    let told_events: Vec<_> = told.iter().map(|told| &told["event"]).collect();
    assert_eq!(told_events, events, "{text}");
    told
}

#[test]
fn a_run_says_once_that_it_needs_an_approval_and_says_each_time_that_it_has_finished() {
    let project = project_that_records("");
    project.run(&plan(STRAY)).exits(1);
    let told = expect_events(&project, &["needs_you", "finished"]);
    assert_eq!([&told[0]["package"], &told[1]["verdict"]], ["p", "failed"]);

    let report = project.ropewalk(&["approve", "--json"]).exits(0).json();
    project.assert_nothing_is_left();
    let told = expect_events(&project, &["needs_you", "finished", "finished"]);
    for field in ["run", "verdict", "branch"] {
        assert_eq!(told[2][field], report[field]);
    }
}

#[test]
fn a_halt_is_told_with_its_cause() {
    let project = project_that_records("");
    let halting = format!("worktree.setup = 'exit 7'\n{}", plan(QUICK));
    project.run(&halting).exits(3);
    project.assert_nothing_is_left();
    let told = expect_events(&project, &["halted"]);
    assert!(told[0]["message"].as_str().unwrap().contains("setup"));
}

#[test]
fn a_fault_is_told_as_a_halt() {
    let project = project_that_records("");
    project.sh("git config commit.gpgSign true && git config gpg.program false");
    project.run(&plan(QUICK)).exits(4);
    project.assert_nothing_is_left();
    expect_events(&project, &["halted"]);
}

#[test]
fn a_background_run_sends_notifications() {
    let project = project_that_records("");
    let report = project.run(&plan(QUICK)).exits(0).json();
    let run = report["run"].as_str().unwrap();
    expect_events(&project, &["finished"]);
    project.commit(&[("later.txt", "")]);
    let ui = Ui::start(&project);
    let rebase = format!(r#"{{"commit": {}, "action": "rebase"}}"#, report["commit"]);
    let request = format!("POST /ui/runs/{run}/review/actions");
    let (status, body) = ui.call_as_operator(&request, &rebase);
    assert!(status < 300, "{body}");
    drop(ui);
    let told = expect_events(&project, &["finished", "finished"]);
    assert_ne!(told[1]["run"], run);
}

#[test]
fn a_slow_command_delays_neither_a_run_nor_the_end_of_a_pipeline() {
    let project = project_that_records("until [ -s ../flag ]; do sleep 0.05; done");
    let plan = project.write_plan(&plan(QUICK));
    let printed = project.sh(&format!("$ROPEWALK run {plan} 2>&1 | cat"));
    assert!(printed.contains("verified") && !project.sibling_path("told").exists());
    project.write_flag();
    expect_events(&project, &["finished"]);
    project.assert_nothing_is_left();
}

#[test]
fn one_of_two_daemons_says_that_a_run_was_set_aside() {
    let project = project_that_records("");
    let run = project.submit(&plan(QUICK), &[]);
    project.sh("mv .git ../away && mkdir .git");
    let daemons = [(); 2].map(|()| Daemon::start(&project, &[]));
    let told = expect_events(&project, &["halted"]);
    assert_eq!(told[0]["run"], run);
    assert!(told[0]["message"].as_str().unwrap().contains("set aside"));
    drop(daemons);
    project.assert_nothing_is_left();
    expect_events(&project, &["halted"]);
}

#[test]
fn a_command_that_fails_is_reported_and_changes_no_verdict() {
    let project = project_that_records("echo broken >&2; exit 9");
    let daemon = Daemon::start(&project, &[]);
    project.submit(&plan(QUICK), &[]);
    project.ropewalk(&["wait"]).exits(0);
    daemon.wait_for_stderr("it ended with exit status: 9: broken");
    project.ropewalk(&["notify"]).exits(1).prints("broken");
}

#[test]
fn the_bell_rings_only_on_a_terminal_and_only_after_a_long_wait() {
    if !can_run("script -qec true /dev/null") {
        return;
    }
    let project = Project::new(&[("README", "")]);
    let plan = project.write_plan(&plan(QUICK));
    let bells = |script: &str| project.sh(script).matches('\x07').count();
    for (delay, expected) in [("0s", 1), ("1h", 0), ("off", 0)] {
        let run = format!("ROPEWALK_BELL={delay} $ROPEWALK run {plan}");
        assert_eq!(bells(&format!("script -qec '{run}' /dev/null")), expected);
    }
    let wait = "ROPEWALK_BELL=0s $ROPEWALK wait";
    assert_eq!(bells(&format!("script -qec '{wait}' /dev/null")), 1);
    assert_eq!(bells(&format!("{wait} 2>&1")), 0);
}
