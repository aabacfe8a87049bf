//! Pull requests on every kind of forge: a real Gitea, and mocks of GitHub and GitLab.

use ropewalk_test_forges::{Gitea, MOCK_TOKEN, MockForge, TestForge};
use serde_json::json;

use crate::harness::{Daemon, Project};

const PLAN: &str = r#"
    goal = "Write a"
    checks.ok.run = "test -s a.txt"
    packages = [{ id = "p", task = "t", writes = ["a.txt"], command = "echo line >> a.txt" }]
"#;

fn new_project() -> Project {
    Project::new(&[("README", "")])
}

/// Makes the forge's repository the project's `origin`, and pushes `main` to it.
fn add_remote(project: &Project, forge: &dyn TestForge) {
    let (remote, git_url) = (forge.remote_url(), forge.git_url());
    project.sh(&format!(
        "git config --global url.{git_url}.insteadOf {remote}
         git remote add origin {remote}; git push -q origin main"
    ));
}

fn assert_a_user_and_a_daemon_open_pull_requests(mut project: Project, forge: &dyn TestForge) {
    add_remote(&project, forge);
    for (name, value) in forge.environment() {
        project = project.with_env(name, &value);
    }
    let first = project.run(PLAN).exits(0).json();
    let branch = first["branch"].as_str().unwrap();
    let opened = project
        .ropewalk(&["pr", "--draft", "--json"])
        .exits(0)
        .json();
    let revision = project
        .ropewalk(&["revise", "More", "--json"])
        .exits(0)
        .json();
    let updated = project.ropewalk(&["pr", "--json"]).exits(0).json();
    assert_eq!(updated["pull_request"], opened["pull_request"]);
    assert_eq!(forge.pull_requests(), [(1, branch.to_owned())]);
    assert_eq!(
        project.sh(&format!("git ls-remote origin {branch} | cut -f1")),
        revision["commit"]
    );

    let _daemon = Daemon::start(&project, &[]);
    let run = project.submit(PLAN, &["--pull-request"]);
    let report = project.ropewalk(&["wait", &run, "--json"]).exits(0).json();
    assert_eq!(report["branch"], forge.pull_requests()[1].1);
}

#[test]
fn a_user_and_a_daemon_open_pull_requests_on_a_real_gitea() {
    let Some(gitea) = Gitea::start() else { return };
    assert_a_user_and_a_daemon_open_pull_requests(new_project(), &gitea);
}

#[test]
fn a_user_and_a_daemon_open_merge_requests_on_the_mock_of_gitlab() {
    let project = new_project();
    let gitlab = MockForge::gitlab(&project.sibling_path(""), &[]).with_empty_repository();
    assert_a_user_and_a_daemon_open_pull_requests(project, &gitlab);
}

#[test]
fn a_tenants_policy_names_the_kind_of_a_server_and_its_token() {
    let project = new_project().with_env("WEB_TOKEN", MOCK_TOKEN);
    let gitlab = MockForge::gitlab(&project.sibling_path(""), &[]).with_empty_repository();
    add_remote(&project, &gitlab);
    let (remote, url) = (gitlab.remote_url(), &gitlab.url);
    project.set_policy(&format!(
        r#"[tenants.web]
        repositories = ["{remote}"]
        agents = ["command"]
        pull_requests = true
        forges = [{{ kind = "gitlab", url = "{url}", token_env = "WEB_TOKEN" }}]"#
    ));
    let token = project
        .ropewalk(&["token", "create", "web"])
        .exits(0)
        .stdout;
    let daemon = Daemon::start(&project, &[]);
    let request = json!({ "repository": remote, "plan": PLAN, "pull_request": true });
    daemon
        .call(token.trim(), "POST /v1/runs", &request.to_string())
        .assert_is(201, "");
    project
        .ropewalk(&["wait", &project.run_ids()[0]])
        .exits(0)
        .prints("merge_requests/1");
}
