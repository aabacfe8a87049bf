//! From a labelled issue through a question, a pull request, a review, a failed status and a moved
//! target to a branch that can be merged.

use std::time::Duration;

use ropewalk_test_forges::{Gitea, MAINTAINER, MockForge, OUTSIDER, TestForge};
use serde_json::{Value, json};
use uuid::Uuid;

use super::{READY, Team, new_project};
use crate::harness::{Daemon, Postgres, wait_until};

const LEASE: [&str; 2] = ["--lease", "4s"];
/// A run is set aside after four deaths in a row.
const KILLS_PER_STEP: usize = 2;

/// Takes an issue through the whole flow, and calls `after_step` whenever a person has acted.
fn go_through<F: TestForge>(team: &mut Team<F>, after_step: impl Fn(&mut Team<F>)) -> u64 {
    let issue = team.open_labelled_issue("Please write:issue, and ask: before you do.");
    team.forge
        .comment(MAINTAINER, issue, "Unrelated, write:early");
    after_step(team);
    let status = team.wait_for_status(issue, "Waiting for an answer");
    assert!(
        status.contains("```\nWhich word, @everyone?\n```"),
        "{status}"
    );

    team.forge
        .comment(OUTSIDER, issue, "My answer: write:outsider");
    team.forge
        .comment(MAINTAINER, issue, "My answer: write:reply");
    after_step(team);
    team.wait_for_status(issue, READY);
    let (pull, _) = team.pull_request();
    assert_eq!(
        team.file_in_pull_request("words"),
        "first\nwrite:issue\nwrite:reply"
    );

    let lines = [("words", 2, "And here, write:line")];
    team.forge
        .request_changes(OUTSIDER, pull, "write:outsider", &[]);
    team.forge
        .request_changes(MAINTAINER, pull, "Also write:review", &lines);
    after_step(team);
    team.wait_for_rounds(issue, 1);

    team.forge
        .set_status(&team.head(), "lint", false, "Expected write:status");
    after_step(team);
    team.wait_for_rounds(issue, 2);

    let target = team.push("main", "words", "first\nsecond\n");
    after_step(team);
    team.wait_for_rounds(issue, 3);
    let head = team.head();
    team.project
        .sh(&format!("git merge-base --is-ancestor {target} {head}"));
    assert_eq!(
        team.file_in_pull_request("words"),
        "first\nsecond\nwrite:issue\nwrite:line\nwrite:reply\nwrite:review\nwrite:status"
    );
    assert_eq!(team.run_count(), 4);
    assert_eq!(
        team.project.sh("git ls-remote origin main | cut -f1"),
        target
    );
    issue
}

/// Merges the pull request as a maintainer, which closes the issue.
fn merge_on_gitea(team: &Team<Gitea>, issue: u64) {
    let (pull, _) = team.pull_request();
    let call = |request: String, body| team.forge.call_repository(MAINTAINER, &request, body);
    team.wait_until(issue, "Gitea to find no conflict", || {
        call(format!("GET pulls/{pull}"), Value::Null)["mergeable"] == true
    });
    call(format!("POST pulls/{pull}/merge"), json!({ "Do": "merge" }));
    team.wait_for_status(issue, "The pull request was merged");
    team.wait_until(issue, "the issue to be closed", || {
        call(format!("GET issues/{issue}"), Value::Null)["state"] == "closed"
    });
}

/// Kills every daemon at random moments, and starts as many again.
fn kill_at_random(team: &mut Team<Gitea>, states: &[&str]) {
    for _ in 0..KILLS_PER_STEP {
        wait_until("a daemon to poll", || {
            let mut logs = team.daemons.iter().map(|daemon| daemon.process.stderr());
            logs.any(|log| log.contains("watches acme/shop"))
        });
        let delay = Duration::from_millis(Uuid::new_v4().as_u64_pair().1 % 1500);
        std::thread::sleep(delay);
        team.daemons.clear();
        start_daemons(team, states);
    }
}

fn start_daemons(team: &mut Team<Gitea>, states: &[&str]) {
    for state in states {
        let daemon = Daemon::with_state(&team.project, state, &LEASE);
        team.daemons.push(daemon);
    }
}

#[test]
fn an_issue_on_a_real_gitea_becomes_a_pull_request_that_stays_mergeable() {
    let Some(gitea) = Gitea::start() else { return };
    let mut team = Team::new(new_project(), gitea, "");
    team.daemons.push(Daemon::start(&team.project, &[]));
    let issue = go_through(&mut team, |_| {});
    merge_on_gitea(&team, issue);
}

#[test]
fn the_flow_is_the_same_on_the_mocks_of_github_and_gitlab() {
    for start in [MockForge::github, MockForge::gitlab] {
        let project = new_project();
        let mock = start(&project.sibling_path(""), &[]).with_empty_repository();
        let mut team = Team::new(project, mock, "");
        team.daemons.push(Daemon::start(&team.project, &[]));
        go_through(&mut team, |_| {});
    }
}

#[test]
fn daemons_on_sqlite_that_are_killed_at_random_make_one_pull_request_and_one_comment() {
    let Some(gitea) = Gitea::start() else { return };
    let mut team = Team::new(new_project(), gitea, "");
    let states = ["state", "state"];
    start_daemons(&mut team, &states);
    let issue = go_through(&mut team, |team| kill_at_random(team, &states));
    merge_on_gitea(&team, issue);
}

#[test]
fn daemons_on_postgresql_that_are_killed_at_random_make_one_pull_request_and_one_comment() {
    let (Some(gitea), Some(postgres)) = (Gitea::start(), Postgres::start()) else {
        return;
    };
    let project = new_project().with_env("ROPEWALK_DATABASE_URL", &postgres.url);
    let mut team = Team::new(project, gitea, "");
    let states = ["machine-1", "machine-2", "machine-3"];
    start_daemons(&mut team, &states);
    let issue = go_through(&mut team, |team| kill_at_random(team, &states));
    merge_on_gitea(&team, issue);
}
