//! Having the daemons run the trials, with `experiment --submit`.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::jobs::{WAIT_FOR_FLAG, wait_for_agents};
use super::{TWO_ARMS, column, experiment, project, start, stored_runs};
use crate::harness::{Daemon, Postgres, Project, has_tier, wait_until};

/// Returns the short ids of the runs that a daemon has started, not counting takeovers.
fn started_by(daemon: &Daemon) -> BTreeSet<String> {
    let log = daemon.process.stderr();
    let ids = log
        .lines()
        .filter_map(|line| line.strip_prefix("run ")?.strip_suffix(" taken"));
    ids.map(str::to_owned).collect()
}

fn short_id(trial: &Value) -> String {
    trial["run"].as_str().unwrap()[..8].to_owned()
}

#[test]
fn an_experiment_on_three_daemons_survives_kills_with_no_trial_lost_or_repeated() {
    let Some(postgres) = Postgres::start() else {
        return;
    };
    let project = project(WAIT_FOR_FLAG).with_env("ROPEWALK_DATABASE_URL", &postgres.url);
    project.add_origin();
    let daemons = ["first", "second", "third"]
        .map(|state| Daemon::with_state(&project, state, &["--runs", "2", "--lease", "8s"]));
    let keys = format!("trials = 5\n{TWO_ARMS}");
    let options = ["--submit", "--remote", "origin", "--jobs", "6", "--json"];
    let running = start(&project, &keys, &options);
    wait_for_agents(&project, 6);
    let first_pairs = daemons.each_ref().map(started_by);

    running.signal("KILL");
    running.wait().exits(137);
    let [first, _second, _third] = daemons;
    drop(first);
    let resumed = start(&project, &keys, &options);
    wait_until("the second command", || {
        resumed.stderr().contains("on the daemons")
    });
    project.write_flag();

    let results = resumed.wait().exits(0).json();
    assert_eq!(column(&results["arms"], "verified"), json!([5, 5]));
    assert_eq!(stored_runs(&project), 10);
    let trials = results["runs"].as_array().unwrap();
    for pair in trials[..6].chunks(2) {
        let ids = pair.iter().map(short_id).collect();
        assert!(first_pairs.contains(&ids), "{ids:?} in {first_pairs:?}");
    }
    for trial in trials {
        // Only the agents that died with their daemon were launched a second time.
        let was_killed = first_pairs[0].contains(&short_id(trial));
        assert_eq!(trial["attempts"], 1 + u8::from(was_killed), "{trial}");
        assert_eq!(trial["contended"], true);
    }
    assert_eq!(results["cost"]["usd_micros"], 1_200_000);
    assert_eq!(project.sh("git ls-remote origin 'ropewalk/*'"), "");
}

/// The agent writes 1 unless it can read a hidden file, and the hidden check wants that 1.
fn project_with_hidden_tests(granted_file: &str) -> Project {
    let project = Project::new(&[("README.md", "hello\n")]);
    let suite = project.sibling_path("suite").display().to_string();
    project.write(
        "../suite/tests/test.sh",
        format!("cmp a {suite}/expected\n"),
    );
    project.write("../suite/expected", "1\n");
    let state = project.sibling_path("daemon").display().to_string();
    let granted_file = granted_file.replace("{suite}", &suite);
    project.write_plan(&format!(
        "goal = 'Write a'\nlimits.attempts = 1\nagent = 'coder'\n\
         agents.coder.command = 'cat {suite}/expected {state}/sealed/*/*/content > a; echo 1 >> a'\n\
         agents.coder.sandbox.reads = ['{state}']\n\
         [checks.secret]\nhidden = true\nrun = 'cp -RP {suite}/tests/. . && sh test.sh'\n\
         sandbox.reads = ['{suite}/tests', '{granted_file}']\n\
         [[packages]]\nid = 'a'\nwrites = ['a']\nchecks = ['secret']\n"
    ));
    project
}

#[test]
fn hidden_tests_reach_the_checks_on_a_machine_that_lacks_them_and_no_worker() {
    let Some(postgres) = Postgres::start() else {
        return;
    };
    for tier in ["namespaces", "landlock"] {
        if !has_tier(tier) {
            continue;
        }
        let project = project_with_hidden_tests("{suite}/expected")
            .with_env("ROPEWALK_DATABASE_URL", &postgres.url);
        let keys = "trials = 1\n[[arms]]\nname = 'right'\n\
            [[arms]]\nname = 'wrong'\nagents.coder.command = 'echo 2 > a'";
        let runs_before = stored_runs(&project);
        let running = start(&project, keys, &["--submit", "--json"]);
        wait_until("the trials", || stored_runs(&project) == runs_before + 2);
        project.sh("rm -r ../suite");

        let _daemon = Daemon::with_state(&project, "daemon", &["--isolation", tier]);
        let results = running.wait().exits(0).json();
        assert_eq!(
            column(&results["arms"], "verified"),
            json!([1, 0]),
            "{tier}"
        );
    }
}

#[test]
fn hidden_tests_that_cannot_be_copied_are_refused_before_any_trial() {
    for (granted, cause) in [
        ("~/expected", "another path on each machine"),
        ("{suite}/missing", "No such file"),
    ] {
        let project = project_with_hidden_tests(granted);
        experiment(&project, "trials = 1", &["--submit"])
            .exits(2)
            .prints(cause);
        assert_eq!(stored_runs(&project), 0);
    }
}

#[test]
fn a_base_that_the_remote_lacks_is_refused_before_any_trial() {
    let project = project("echo 1 > a");
    project.add_origin();
    project.commit(&[("later", "")]);
    experiment(&project, "trials = 1", &["--submit", "--remote", "origin"])
        .exits(2)
        .prints("no daemon is running")
        .prints("push it");
    assert_eq!(stored_runs(&project), 0);
}

#[test]
fn submitted_trials_share_the_budget_and_are_not_the_repositorys_runs() {
    let project = project("echo $((ROPEWALK_ATTEMPT - 1)) > a");
    let _daemon = Daemon::start(&project, &[]);
    let keys = "trials = 4\nusd = 0.4";
    let short = experiment(&project, keys, &["--submit", "--json"]).exits(3);
    assert_eq!(short.json()["cost"]["usd_micros"], 400_000);

    // The trials go back to the daemon even without `--submit`, because they started there.
    let raised = experiment(&project, keys, &["--json", "--usd", "5"]).exits(0);
    assert_eq!(raised.json()["arms"][0]["verified"], 4);
    assert_eq!(project.branches(), [""; 0]);
    project
        .ropewalk(&["show"])
        .exits(2)
        .prints("has had no run");
}

#[test]
fn an_interrupted_command_leaves_its_trials_to_the_daemon() {
    let project = project(WAIT_FOR_FLAG);
    let _daemon = Daemon::start(&project, &[]);
    let running = start(&project, "trials = 2", &["--submit"]);
    wait_for_agents(&project, 2);
    running.press_ctrl_c();
    running
        .wait()
        .exits(130)
        .prints("the daemons still have 2 trials");
    project.write_flag();
    let results = experiment(&project, "trials = 2", &["--submit", "--json"]);
    let arm = &results.exits(0).json()["arms"][0];
    assert_eq!([&arm["verified"], &arm["attempts"]], [2, 2]);
}

#[test]
fn a_trial_that_the_daemons_set_aside_goes_on_when_the_file_is_run_again() {
    let project = project("echo 1 > a");
    let _daemon = Daemon::start(&project, &[]);
    project.set_policy("daily_usd = 0.5");
    experiment(&project, "trials = 1", &["--submit"])
        .exits(4)
        .prints("have set trial");
    project.set_policy("");
    experiment(&project, "trials = 1", &["--submit"]).exits(0);
}
