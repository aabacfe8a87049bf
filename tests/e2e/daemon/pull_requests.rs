//! Pull requests, against a mock of GitHub.

use ropewalk_test_forges::Fault::{Fail, HangUp, RateLimit, Redirect, Stall};
use ropewalk_test_forges::{Fault, MOCK_TOKEN, MockForge};

use super::{QUICK, TWO_STEPS, plan};
use crate::harness::{Daemon, Project, can_run, wait_until};

fn set_up(faults: &[Fault]) -> (Project, MockForge) {
    let project = Project::new(&[("README", "")]);
    let github = MockForge::github(&project.sibling_path(""), faults);
    let project = project
        .with_env("GITHUB_API_URL", &github.url)
        .with_env("GITHUB_TOKEN", MOCK_TOKEN);
    project.add_origin();
    (project, github)
}

#[test]
fn only_a_verified_branch_is_pushed_and_proposed_with_its_evidence_and_cost() {
    let (project, github) = set_up(&[]);
    let _daemon = Daemon::start(&project, &[]);
    project
        .ropewalk(&[
            "wait",
            &project.submit(&plan("exit 1"), &["--pull-request"]),
        ])
        .exits(1);
    let costly_plan = plan(r#"echo '{"usd": 0.25}' >> $ROPEWALK_USAGE; echo 1 > a.txt"#)
        .replace("Write a", "Fix #1 ` @all");
    project.submit(
        &format!(
            "checks.wrote = {{ run = 'test -s a.txt', expect = 'fail-to-pass' }}\n{costly_plan}"
        ),
        &["--pull-request"],
    );
    let report = project.ropewalk(&["wait", "--json"]).exits(0).json();

    let state = github.state();
    let branch = report["branch"].as_str().unwrap();
    let pull = &state.pulls[0];
    let body = state.pulls[0].body.as_str();
    assert_eq!(state.methods, ["POST"]);
    assert_eq!([&pull.head, &pull.base], [branch, "main"]);
    assert_eq!(report["pull_request"]["url"], pull.url);
    assert!(
        ["` Fix #1 ' @all `", "wrote", "$0.25", "fails without"]
            .iter()
            .all(|text| body.contains(text)),
        "{body}"
    );
    let remote = project.sh("git ls-remote --heads origin | cut -f1");
    assert_eq!(
        remote.lines().collect::<Vec<_>>(),
        [&report["base"], &report["commit"]]
    );
}

#[track_caller]
fn assert_opened_despite(faults: &[Fault], methods: &[&str]) {
    let (project, github) = set_up(faults);
    let _daemon = Daemon::start(&project, &[]);
    project
        .ropewalk(&["wait", &project.submit(&plan(QUICK), &["--pull-request"])])
        .exits(0)
        .prints("pull/1");
    assert_eq!(github.state().methods, methods);
}

#[test]
fn after_a_lost_response_the_daemon_looks_for_the_pull_request_before_retrying() {
    assert_opened_despite(&[HangUp], &["POST", "GET"]);
    assert_opened_despite(&[Fail], &["POST", "GET", "POST"]);
}

#[test]
fn the_daemon_waits_for_a_rate_limit_and_follows_a_redirect() {
    assert_opened_despite(&[HangUp, RateLimit], &["POST", "GET", "GET"]);
    assert_opened_despite(&[RateLimit, Redirect], &["POST"; 3]);
}

#[test]
fn after_a_crash_the_daemon_finds_its_pull_request_even_if_it_was_closed() {
    let (project, github) = set_up(&[Stall]);
    let daemon = Daemon::start(&project, &[]);
    project.submit(&plan(QUICK), &["--pull-request", "--remote", "origin"]);
    wait_until("the pull request", || !github.state().pulls.is_empty());
    drop(daemon);
    github.state().pulls[0].is_open = false;

    let _next = Daemon::start(&project, &[]);
    project.ropewalk(&["wait"]).exits(0).prints("pull/1");
    assert_eq!(github.state().methods, ["POST", "GET"]);
}

#[test]
fn the_user_is_asked_to_check_when_github_cannot_confirm_the_pull_request() {
    let (project, github) = set_up(&[HangUp, Fail, Fail, Fail]);
    let daemon = Daemon::start(&project, &[]);
    project.submit(&plan(QUICK), &["--pull-request"]);
    let waited = project
        .ropewalk(&["wait", "--json"])
        .exits(4)
        .prints("look on GitHub");
    assert_eq!(waited.json()["pull_request"]["state"], "uncertain");
    daemon.assert_has_metrics(&[r#"uncertain_deliveries_total{tenant="operator"} 1"#]);

    project.ropewalk(&["resume"]).exits(0).prints("pull/1");
    assert_eq!(
        github
            .state()
            .methods
            .iter()
            .filter(|method| *method == "POST")
            .count(),
        1
    );
}

#[test]
fn a_rejection_is_reported_with_githubs_message() {
    let (project, _github) = set_up(&[]);
    let project = project.with_env("GITHUB_TOKEN", "wrong");
    let _daemon = Daemon::start(&project, &[]);
    let waited = project.ropewalk(&[
        "wait",
        &project.submit(&plan(QUICK), &["--pull-request"]),
        "--json",
    ]);
    assert!(waited.exits(4).prints("Bad credentials").json()["pull_request"].is_null());
}

#[test]
fn a_pull_request_that_would_carry_unpushed_commits_is_refused() {
    let (project, _github) = set_up(&[]);
    project.commit(&[("private", "")]);
    project
        .ropewalk(&["submit", project.write_plan(&plan(QUICK)), "--pull-request"])
        .exits(2)
        .prints("push the base first");
}

#[test]
fn nothing_is_sent_for_a_remote_on_another_server() {
    let (project, github) = set_up(&[]);
    let origin = project.sh("git remote get-url origin");
    let move_origin = |url: &str| {
        project.sh(&format!(
            "git remote set-url origin {url}; git config url.{origin}.insteadOf {url}"
        ))
    };
    move_origin("git@bitbucket.example.com:acme/shop.git");
    project
        .ropewalk(&["submit", project.write_plan(&plan(QUICK)), "--pull-request"])
        .exits(2)
        .prints("is not a GitHub, GitLab, Gitea or Forgejo host");

    // Without GITHUB_API_URL, the API is that of github.com. The mock is set as the proxy, so it
    // would receive any request that was sent.
    move_origin("https://code.example.com/acme/shop.git");
    let project = project
        .with_env("GITHUB_API_URL", "")
        .with_env("HTTPS_PROXY", &github.url);
    let _daemon = Daemon::start(&project, &[]);
    project.submit(&plan(QUICK), &["--pull-request"]);
    project
        .ropewalk(&["wait"])
        .exits(4)
        .prints("is not served by the API at https://api.github.com");
    assert_eq!(github.state().methods, [""; 0]);
}

#[test]
fn a_branch_is_pushed_with_the_lfs_objects_of_each_of_its_commits() {
    if !can_run("git lfs version") {
        return;
    }
    for options in [&["--pull-request"][..], &["--remote", "origin"]] {
        let (project, _github) = set_up(&[]);
        project.sh("git lfs install --skip-repo");
        project.commit(&[(".gitattributes", "*.txt filter=lfs -text\n")]);
        project.sh("git push -q origin main");
        let _daemon = Daemon::start(&project, &[]);
        project.write_flag();
        let plan = TWO_STEPS.replace("cp first.txt second.txt", "echo 2 > second.txt");
        let report = project
            .ropewalk(&["wait", &project.submit(&plan, options), "--json"])
            .exits(0)
            .json();
        let clone = format!(
            "git clone -q -b {} file://$PWD/../acme/shop.git ../clone",
            report["branch"]
        );
        assert_eq!(project.sh(&format!("{clone}; cat ../clone/*.txt")), "1\n2");
    }
}

#[test]
fn a_run_that_waits_to_deliver_can_be_cancelled_and_is_then_never_delivered() {
    for has_daemon in [true, false] {
        let (project, github) = set_up(&[RateLimit; 4]);
        let daemon = Daemon::start(&project, &[]);
        let run = project.submit(&plan(QUICK), &["--pull-request"]);
        daemon.wait_for_stderr("postponed");
        if !has_daemon {
            drop(daemon);
        }

        let report = project.ropewalk(&["cancel", "--json"]).exits(0).json();
        assert_eq!(
            [&report["verdict"], &report["pull_request"]["state"]],
            ["verified", "cancelled"]
        );
        assert!(report["queue"].is_null(), "{report}");
        github.state().faults.clear();
        let _next = Daemon::start(&project, &[]);
        project
            .ropewalk(&["resume", &run])
            .exits(0)
            .prints("delivery was cancelled");
        project.ropewalk(&["cancel"]).exits(0);
        assert!(github.state().pulls.is_empty());
    }
}
