//! Talking to a package's agent, cancelling one package, and fixing a package by hand.

use serde_json::json;

use crate::harness::{CommandOutput, Project, can_run, wait_until};

const CHECK: &str = "goal = 'Steer'\nlimits.attempts = 1\nsandbox.reads = ['{flag}']\n\
                     checks.sound.run = '! grep -qs bad *.txt'\n";
/// Writes the last message in its prompt to `a.txt`, and waits forever if there is none.
const LISTENER: &str = "grep ^Message | tail -1 | grep . > a.txt || sleep 1000";
const WAIT_FOR_FLAG: &str = "until [ -s {flag} ]; do sleep 0.05; done";

fn package(id: &str, command: &str, more: &str) -> String {
    format!("[[packages]]\nid = '{id}'\nwrites = ['{id}.txt']\ncommand = '''{command}'''\n{more}\n")
}

fn project() -> Project {
    Project::new(&[(".gitignore", "deps\n")])
}

#[test]
fn a_message_stops_a_running_command_and_uses_no_attempt() {
    let project = project();
    let run = project.start(&format!("{CHECK}{}", package("a", LISTENER, "")));
    project.wait_for_events(1, "attempt_started");
    let id = project.run_ids().remove(0);
    let words = "Use `tabs`, $(not) \"spaces\"";
    project
        .ropewalk(&["tell", &id, "--package", "a", words])
        .exits(0);

    let report = run.wait().exits(0).json();
    assert_eq!(
        project.file_at(&report["commit"], "a.txt"),
        format!("Message 1: {words}")
    );
    project
        .ropewalk(&["log"])
        .prints("the user told a: Use `tabs`");
    project.assert_nothing_is_left();
}

#[test]
fn a_message_to_a_stopped_run_is_kept_and_gives_a_failed_package_an_attempt() {
    let project = project();
    let hidden =
        "[checks.secret]\nrun = 'echo the-hidden-answer; grep -q Message a.txt'\nhidden = true\n";
    let agent = package("a", "grep -v bad > a.txt", "checks = ['secret']");
    project
        .run(&format!("{CHECK}{hidden}{agent}"))
        .exits(1)
        .prints("\"check_failed\"");

    let told = project.ropewalk(&["tell", "--package", "a", "Try this"]);
    told.exits(0).prints("`ropewalk resume");
    assert_eq!(project.events_of_kind("message_sent").len(), 1);
    assert_eq!(project.events_of_kind("attempt_started").len(), 1);

    let report = project.ropewalk(&["resume", "--json"]).exits(0).json();
    let prompt = project.file_at(&report["commit"], "a.txt");
    assert!(prompt.contains("Message 1: Try this"), "{prompt}");
    assert!(
        !prompt.contains("hidden-answer") && !prompt.contains("secret"),
        "{prompt}"
    );
}

#[test]
fn a_package_that_has_passed_takes_a_message_and_its_dependent_is_checked_again() {
    let project = project();
    let first = package("a", "grep ^Message > a.txt || echo first > a.txt", "");
    let second = package(
        "b",
        &format!("{WAIT_FOR_FLAG}; echo 1 > b.txt"),
        "needs = ['a']",
    );
    let run = project.start(&format!("{CHECK}{first}{second}"));
    project.wait_for_events(2, "attempt_started");
    project
        .ropewalk(&["tell", "--package", "a", "Again"])
        .exits(0);
    project.write_flag();

    let run = run.wait().exits(0);
    assert_eq!(
        project.file_at(&run.json()["commit"], "a.txt"),
        "Message 1: Again"
    );
    assert_eq!(run.package_fields("attempts"), [2, 1]);
}

#[test]
fn a_message_that_arrives_while_the_gate_runs_is_not_lost() {
    let project = project();
    let check = format!("checks.slow.run = '{WAIT_FOR_FLAG}'\n");
    let agent = package("a", "grep ^Message > a.txt || echo first > a.txt", "");
    let run = project.start(&format!("{CHECK}{check}{agent}"));
    project.wait_for_events(1, "check_started");
    project
        .ropewalk(&["tell", "--package", "a", "Late"])
        .exits(0);
    project.write_flag();
    let report = run.wait().exits(0).json();
    assert_eq!(
        project.file_at(&report["commit"], "a.txt"),
        "Message 1: Late"
    );
}

#[test]
fn a_message_that_can_have_no_effect_is_refused() {
    let project = project();
    project
        .run(&format!("{CHECK}{}", package("a", "echo 1 > a.txt", "")))
        .exits(0);
    let id = project.run_ids().remove(0);
    for (arguments, cause) in [
        (["--package", "a", "More"], "`ropewalk revise TEXT`"),
        (["--package", "b", "More"], "no package \"b\""),
        (["--package", "a", " "], "the text is empty"),
        (["--package", "a", &id[..8]], "the text is missing"),
    ] {
        project
            .ropewalk(&[&["tell"], &arguments[..]].concat())
            .exits(2)
            .prints(cause);
    }
}

#[test]
fn a_secret_in_a_message_is_never_stored() {
    let secret = "a-value-that-must-stay-secret";
    let project = project().with_env("DEPLOY_TOKEN", secret);
    let plan = format!(
        "sandbox.env = ['DEPLOY_TOKEN']\n{CHECK}{}",
        package("a", "false", "")
    );
    project.run(&plan).exits(1);
    project
        .ropewalk(&["tell", "--package", "a", &format!("Use {secret}")])
        .exits(0);
    assert_eq!(
        project.sh(&format!("grep -rl {secret} ../state || true")),
        ""
    );
}

#[test]
fn cancelling_a_package_stops_it_alone_and_a_message_brings_it_back() {
    let project = project();
    let stuck = package("a", LISTENER, "");
    let other = package("b", &format!("{WAIT_FOR_FLAG}; echo 1 > b.txt"), "");
    let dependent = package("c", "echo 1 > c.txt", "needs = ['a']");
    let run = project.start(&format!("{CHECK}{stuck}{other}{dependent}"));
    project.wait_for_events(2, "attempt_started");
    project.ropewalk(&["cancel", "--package", "a"]).exits(0);
    project.wait_for_events(1, "attempt_voided");
    project.write_flag();

    let run = run.wait().exits(1);
    let reasons = [json!("cancelled"), json!(null), json!("dependency_failed")];
    assert_eq!(run.package_fields("reason"), reasons);
    project.assert_nothing_is_left();
    project
        .ropewalk(&["cancel", "--package", "b"])
        .exits(2)
        .prints("already passed");
    project.ropewalk(&["resume", "--attempts", "5"]).exits(1);

    project
        .ropewalk(&["tell", "--package", "a", "Go on"])
        .exits(0);
    project.ropewalk(&["resume"]).exits(0);
}

#[test]
fn cancelling_a_package_stops_its_check() {
    let project = project();
    let agent = package("a", "echo 1 > a.txt", "check = 'sleep 1000'");
    let run = project.start(&format!("{CHECK}{agent}"));
    project.wait_for_events(1, "check_started");
    project.ropewalk(&["cancel", "--package", "a"]).exits(0);
    assert_eq!(run.wait().exits(1).package("a")["reason"], "cancelled");
    project.assert_nothing_is_left();
}

/// Runs a plan whose package `a` fails its check, and whose package `b` passes.
fn failed_run() -> Project {
    let project = project();
    let wrong = package("a", "echo bad > a.txt", "checks = ['sound']");
    let right = package("b", "echo 1 > b.txt", "");
    let setup = "worktree.setup = 'echo installed > deps'\n";
    project
        .run(&format!("{setup}{CHECK}{wrong}{right}"))
        .exits(1);
    project
}

fn shell(project: &Project, script: &str) -> CommandOutput {
    project.ropewalk(&[
        "shell",
        "--package",
        "a",
        "--json",
        "--",
        "sh",
        "-c",
        script,
    ])
}

#[test]
fn a_fix_by_hand_starts_from_the_agents_edits_with_setup_and_is_credited_to_the_user() {
    let project = failed_run();
    project.ropewalk(&["show"]).prints("ropewalk shell");
    let run = shell(
        &project,
        "echo noise; echo $(sed s/bad/good/ a.txt) $(cat deps) > a.txt",
    )
    .exits(0);
    assert_eq!(
        project.file_at(&run.json()["commit"], "a.txt"),
        "good installed"
    );
    assert_eq!(run.package_fields("by_user"), [true, false]);
    assert_eq!(run.package_fields("attempts"), [1, 1]);
    assert_eq!(project.sh("git status --porcelain"), "");
    project.assert_nothing_is_left();
}

#[test]
fn a_fix_by_hand_meets_the_same_allowlist_and_checks_and_no_agent_replaces_it() {
    let project = failed_run();
    project.ropewalk(&["resume", "--attempts", "2"]).exits(1);
    let red = shell(&project, "echo still bad > a.txt").exits(1);
    assert_eq!(red.package("a")["reason"], "check_failed");
    let outside = shell(&project, "echo good > a.txt; touch c.txt").exits(1);
    assert_eq!(outside.package("a")["reason"], "ownership_violation");
    let resumed = project
        .ropewalk(&["resume", "--attempts", "9", "--json"])
        .exits(1);
    assert_eq!(resumed.package("a")["attempts"], 2);
    shell(&project, "rm c.txt").exits(0);
}

#[test]
fn a_command_that_fails_or_changes_nothing_leaves_the_run_as_it_is() {
    let project = failed_run();
    let events = project.events().len();
    shell(&project, "cat a.txt")
        .exits(0)
        .prints("bad")
        .prints("No file has changed");
    let failed = shell(&project, "echo mine > a.txt; exit 3").exits(1);
    assert_eq!(project.events().len(), events);
    let (_, rest) = failed.stderr.split_once("`git show ").unwrap();
    project.sh("git gc -q --prune=now");
    assert_eq!(project.file_at(&json!(rest[..10]), "a.txt"), "mine");
}

#[test]
fn an_edit_by_hand_on_a_verified_run_is_a_revision() {
    let project = failed_run();
    let first = shell(&project, "echo good > a.txt").exits(0).json();
    let second = shell(&project, "cat b.txt >> a.txt").exits(0);
    assert_eq!(second.json()["parent"], first["run"]);
    assert_eq!(second.package_fields("attempts"), [0, 0]);
    let commit = &second.json()["commit"];
    assert_eq!(project.file_at(commit, "a.txt"), "good\n1");
    assert_eq!(
        project.sh(&format!("git rev-parse {commit}^")),
        first["commit"]
    );
}

#[test]
fn an_interactive_shell_has_a_terminal_and_keeps_its_edits_when_that_is_closed() {
    if !can_run("script --version") {
        return;
    }
    let project = failed_run();
    let in_terminal = |keys: &str| {
        project.spawn_sh(&format!(
            "exec script -qec \"exec $ROPEWALK shell --package a\" /dev/null <<'KEYS'\n{keys}\nKEYS"
        ))
    };
    let closed = in_terminal("[ -t 0 ] && echo good > a.txt; echo edited-$?; sleep 1000");
    wait_until("the edit", || closed.stdout().contains("edited-0"));
    closed.signal("KILL");
    project.assert_nothing_is_left();
    assert!(project.events_of_kind("change_submitted").is_empty());

    in_terminal("exit")
        .wait()
        .exits(0)
        .prints("the edits of your last shell");
    let report = project.ropewalk(&["show", "--json"]).json();
    assert_eq!(project.file_at(&report["commit"], "a.txt"), "good");
}

#[test]
fn a_reviewer_cannot_have_the_users_change_replaced() {
    let project = project();
    let critic = "agents.critic.command = 'grep -q mine a.txt && echo VERDICT: reject || true'\n";
    let agent = package("a", "echo agent >> a.txt", "reviewer = 'critic'");
    project.run(&format!("{CHECK}{critic}{agent}")).exits(0);
    let edit = "echo mine > a.txt";
    let shell = project.ropewalk(&["shell", "--json", "--package", "a", "--", "sh", "-c", edit]);
    let report = shell.exits(0).json();
    assert_eq!(project.file_at(&report["commit"], "a.txt"), "mine");
    assert_eq!(report["packages"][0]["by_user"], true);
}
