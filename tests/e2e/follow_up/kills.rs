//! Kills each command just after each event that it stores, and then finishes its work.

use super::{APPEND, HEAD, package, project};
use crate::harness::{CAN_USE_STRACE, Project, at_each, can_run};

/// Runs `command` once to learn its events, and then once more for each of them from the same
/// state. After each kill it resumes and merges the run. `result` is a script and its output.
fn survives_every_kill(project: &Project, command: &str, result: (&str, &str)) {
    if !can_run(CAN_USE_STRACE) {
        return;
    }
    let (script, expected) = result;
    let before = project.events();
    project.sh("mkdir ../saved; cp -a . ../saved/repository; cp -a ../state ../saved");
    project.sh(&format!("$ROPEWALK {command}"));
    let mut events = project.events();
    events.retain(|event| !before.contains(event));
    at_each(&events, |event| {
        project.sh("chmod -R u+rwX ../state; rm -rf ../state .git *
             cp -a ../saved/repository/. .; cp -a ../saved/state ..");
        if project.kill_at(event, true, command).is_none() {
            return false;
        }
        project.sh("$ROPEWALK resume; $ROPEWALK merge");
        assert_eq!(
            project.sh(&format!("git fsck --no-dangling; {script}")),
            expected
        );
        project.assert_nothing_is_left();
        true
    });
}

/// Returns a project whose run has passed the package `a`, and has failed `b` if `is_failed`.
fn after_first_run(is_failed: bool) -> Project {
    let project = project();
    let second = if is_failed {
        "grep ^Message > b.txt"
    } else {
        APPEND
    };
    let plan = format!(
        "limits.jobs = 1\n{HEAD}{}{}",
        package("a", APPEND, ""),
        package("b", second, "")
    );
    project.run(&plan).exits(i32::from(is_failed));
    project
}

#[test]
fn a_revision_survives_a_kill_at_every_event() {
    let result = (
        "cat a.txt; git rev-list --count HEAD",
        "top\nfirst\nMore\n4",
    );
    survives_every_kill(&after_first_run(false), "revise --package a More", result);
}

#[test]
fn a_merge_with_a_conflicting_rebase_survives_a_kill_at_every_event() {
    let project = after_first_run(false);
    project.commit(&[("a.txt", "top\nuser\n")]);
    let result = (
        "cat a.txt b.txt; git status --porcelain",
        "top\nuser\nfirst\nfirst",
    );
    survives_every_kill(&project, "merge", result);
}

#[test]
fn a_message_is_recorded_once_despite_a_kill() {
    let result = ("cat b.txt", "Message 1: Hint");
    survives_every_kill(&after_first_run(true), "tell --package b Hint", result);
}

#[test]
fn a_fix_by_hand_survives_a_kill_at_every_event() {
    let command = "shell --package b -- sh -c 'echo mine > b.txt'";
    survives_every_kill(&after_first_run(true), command, ("cat b.txt", "mine"));
}

#[test]
fn a_drop_survives_a_kill_at_every_event() {
    let result = ("git ls-files; cat a.txt", "a.txt\ntop\nfirst");
    survives_every_kill(&after_first_run(true), "resume --drop b", result);
}
