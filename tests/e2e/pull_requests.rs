//! `ropewalk pr` and `run --pull-request`, with real git remotes on disk, a mock of GitHub and a
//! scripted stand-in for `gh`.

use ropewalk_test_forges::Fault::{Fail, Stall};
use ropewalk_test_forges::{Fault, MOCK_TOKEN, MockForge};
use serde_json::Value;

use crate::harness::{Daemon, OPERATOR_TOKEN, PATH, Project, wait_until};

/// The package appends a line on each launch, so that every revision changes something.
const PLAN: &str = r#"
    goal = "Write a"
    checks.ok.run = "test -s a.txt"
    packages = [{ id = "p", task = "t", writes = ["a.txt"], command = "echo line >> a.txt" }]
"#;

/// Like the real `gh`, this prints a token from the environment for any host. It is signed in to
/// the hosts that have a file in `~/signed-in`.
const SCRIPTED_GH: &str = r#"#!/bin/sh
[ "$1 $2 $3" = "auth token --hostname" ] || exit 2
token=$GH_TOKEN$GITHUB_TOKEN$GH_ENTERPRISE_TOKEN
if [ -n "$token" ]; then echo "$token"; else cat ~/signed-in/"$4"; fi
"#;

fn set_up(faults: &[Fault]) -> (Project, MockForge) {
    let project = Project::new(&[("README", "")]);
    let github = MockForge::github(&project.sibling_path(""), faults);
    project.add_origin();
    project.write("../bin/gh", SCRIPTED_GH);
    project.sh("chmod +x ../bin/gh");
    project.write(
        "../home/.gitconfig",
        "[user]\nname = User\nemail = user@example.com\n",
    );
    let path = format!("{}:{PATH}", project.sibling_path("bin").display());
    let project = project
        .with_env("PATH", &path)
        .with_env("GITHUB_API_URL", &github.url)
        .with_env("GITHUB_TOKEN", MOCK_TOKEN);
    (project, github)
}

fn verified_run(project: &Project) -> Value {
    project.run(PLAN).exits(0).json()
}

/// Runs a command that ends with a verified run, and returns that run's report.
#[track_caller]
fn derive(project: &Project, arguments: &[&str]) -> Value {
    project
        .ropewalk(&[arguments, &["--json"]].concat())
        .exits(0)
        .json()
}

/// Returns the commit that `branch` is at in `owner`'s repository, or nothing.
fn remote_tip(project: &Project, owner: &str, branch: &Value) -> String {
    project.sh(&format!(
        "git ls-remote ../{owner}/shop.git {branch} | cut -f1"
    ))
}

#[test]
fn the_description_lists_each_criterion_with_its_evidence_as_plain_text() {
    let (project, github) = set_up(&[]);
    let criteria = r#"
        judge = "judge"
        agents.judge.command = "echo 'CRITERION kind: pass - @alice says so'; echo VERDICT: accept"
        criteria = [
            { id = "written", text = "It closes #1", checks = ["ok"] },
            { id = "kind", text = "It is kind" },
        ]
    "#;
    project.run(&format!("{criteria}{PLAN}")).exits(0);
    project.ropewalk(&["pr"]).exits(0);
    let expected = "### Criteria\n\n\
        - **pass** ` written `: ` It closes #1 `\n  - ` check ok passed `\n\
        - **pass** ` kind `: ` It is kind `\n  \
        - ` the judge finds that it is met: @alice says so `\n";
    let body = github.state().pulls[0].body.clone();
    assert!(body.contains(expected), "{body}");
}

#[test]
fn a_verified_run_gets_one_pull_request_and_no_other_run_gets_any() {
    let (project, github) = set_up(&[]);
    project
        .run(&PLAN.replace("echo line", "false && echo"))
        .exits(1);
    project
        .ropewalk(&["pr"])
        .exits(2)
        .prints("has no verified branch");
    project.write("private.txt", "not for others");
    project
        .ropewalk(&["run", "--dirty", project.write_plan(PLAN)])
        .exits(0);
    project
        .ropewalk(&["pr"])
        .exits(2)
        .prints("started from uncommitted work");
    project.commit(&[]);
    let report = verified_run(&project);
    project
        .ropewalk(&["pr"])
        .exits(2)
        .prints("push the base first");
    assert_eq!(project.sh("git ls-remote origin 'ropewalk/*'"), "");

    project.sh("git push -q origin main");
    project
        .ropewalk(&["pr", "--draft"])
        .exits(0)
        .prints("acme/shop/pull/1");
    let again = project.ropewalk(&["pr", "--json"]).exits(0).json();
    project
        .ropewalk(&["show"])
        .prints("Pull request: https://github.invalid");
    let state = github.state();
    let pull = &state.pulls[0];
    assert_eq!(state.methods, ["POST"]);
    assert_eq!(again["pull_request"]["url"], pull.url);
    assert_eq!([&pull.title, &pull.base], ["Write a", "main"]);
    assert!(pull.is_draft);
    assert_eq!(
        remote_tip(&project, "acme", &pull.head.as_str().into()),
        report["commit"]
    );
}

#[test]
fn a_refusal_by_github_is_shown_and_can_be_put_right() {
    let (project, github) = set_up(&[]);
    github.state().has_no_drafts = true;
    let plan = project.write_plan(PLAN);
    let run = project.ropewalk(&["run", plan, "--pull-request", "--draft", "--json"]);
    let run = run.exits(4).prints("Draft pull requests are not supported");
    assert_eq!(run.prints("`ropewalk pr").json()["verdict"], "verified");
    project.ropewalk(&["pr"]).exits(0).prints("pull/1");
    assert!(!github.state().pulls[0].is_draft);
}

#[test]
fn a_token_is_taken_from_the_environment_or_gh_and_only_for_its_own_host() {
    let (project, github) = set_up(&[]);
    let origin = project.sh("git remote get-url origin");
    // The password must not be shown, and git is sent to the directory on disk.
    let url = "https://me:a-password@code.example.com/acme/shop.git";
    project.sh(&format!(
        "git remote set-url origin {url}; git config url.{origin}.insteadOf {url}"
    ));
    project.write("../home/signed-in/github.com", "a-token-for-github-com");
    let project = project
        .with_env("GITHUB_TOKEN", "")
        .with_env("GH_TOKEN", "another-token-for-github-com")
        .with_env("GH_HOST", "other.example.com")
        .with_env("GH_ENTERPRISE_TOKEN", "a-token-for-the-other-server");

    // The token is missed before any agent is paid for.
    let refused = project.ropewalk(&["run", project.write_plan(PLAN), "--pull-request"]);
    let refused = refused
        .exits(2)
        .prints("gh auth login --hostname code.example.com");
    assert!(!refused.stderr.contains("a-password"), "{refused}");
    assert!(project.run_ids().is_empty() && github.state().methods.is_empty());

    project.write("../home/signed-in/code.example.com", MOCK_TOKEN);
    let run = project.ropewalk(&["run", project.write_plan(PLAN), "--pull-request"]);
    run.exits(0).prints("pull/1");
}

#[test]
fn the_branch_goes_to_the_fork_and_the_pull_request_to_upstream() {
    let (project, github) = set_up(&[]);
    project.sh(
        "git remote rename origin upstream; git clone -q --bare . ../me/shop.git
         git remote add origin ../me/shop.git; git switch -qc only-here",
    );
    // The upstream branch has moved on, and has not been fetched.
    project.sh("git clone -q ../acme/shop.git ../other; cd ../other
         git commit -qm Later --allow-empty; git push -q");
    let report = verified_run(&project);
    project
        .ropewalk(&["pr"])
        .exits(0)
        .prints("acme/shop/pull/1");
    let branch = &report["branch"];
    assert_eq!(remote_tip(&project, "me", branch), report["commit"]);
    assert_eq!(remote_tip(&project, "acme", branch), "");
    let pull = github.state().pulls[0].clone();
    assert_eq!(pull.head_repository, "me/shop");
    assert_eq!(*branch, pull.head);
    assert_eq!(pull.base, "main");

    let revision = derive(&project, &["revise", "More"]);
    project
        .ropewalk(&["pr"])
        .exits(0)
        .prints("acme/shop/pull/1");
    assert_eq!(remote_tip(&project, "me", branch), revision["commit"]);
    verified_run(&project);
    project
        .ropewalk(&["pr", "--remote", "origin"])
        .exits(0)
        .prints("me/shop/pull/1");
}

#[test]
fn a_hook_that_rejects_the_push_is_quoted() {
    let (project, github) = set_up(&[]);
    verified_run(&project);
    for hook in [".git/hooks/pre-push", "../acme/shop.git/hooks/pre-receive"] {
        project.write(
            hook,
            "#!/bin/sh\necho Sign the form\necho Ask Ada >&2\nexit 1\n",
        );
        project.sh(&format!("chmod +x {hook}"));
        project
            .ropewalk(&["pr"])
            .exits(2)
            .prints("Sign the form")
            .prints("Ask Ada");
        project.sh(&format!("rm {hook}"));
    }
    assert!(github.state().methods.is_empty());
    project.ropewalk(&["pr"]).exits(0).prints("pull/1");
}

#[test]
fn a_kill_at_any_step_leaves_one_pull_request() {
    let (project, github) = set_up(&[Stall]);
    let waiting = PLAN.replace(
        "echo line",
        "until [ -s {flag} ]; do sleep 0.05; done; echo line",
    );
    let plan = project.write_plan(&format!("sandbox.reads = ['{{flag}}']\n{waiting}"));
    let run = project.spawn(&["run", plan, "--pull-request"]);
    project.wait_for_events(1, "attempt_started");
    run.signal("KILL");
    run.wait().exits(137);

    // The remote's hook ends the command once the branch is there.
    project.write_flag();
    let hook = "../acme/shop.git/hooks/post-receive";
    project.write(hook, "#!/bin/sh\nrm \"$0\"; kill -KILL \"$(cat ~/pid)\"\n");
    project.sh(&format!("chmod +x {hook}"));
    project
        .spawn_sh("echo $$ > ~/pid; exec $ROPEWALK resume")
        .wait()
        .exits(137);
    assert!(github.state().methods.is_empty());

    let pr = project.spawn(&["pr"]);
    wait_until("the pull request", || !github.state().pulls.is_empty());
    project.ropewalk(&["pr"]).exits(2).prints("another process");
    pr.signal("KILL");
    pr.wait().exits(137);
    project.ropewalk(&["resume"]).exits(0).prints("pull/1");
    assert_eq!(github.state().methods, ["POST", "GET"]);
}

#[test]
fn a_revision_and_a_rebase_update_the_pull_request_until_it_is_closed() {
    let (project, github) = set_up(&[]);
    let first = derive(
        &project,
        &["run", project.write_plan(PLAN), "--pull-request"],
    );
    let branch = &first["branch"];
    let body = || github.state().pulls[0].body.clone();
    let added = format!("{}A note by a person", body());
    github.state().pulls[0].body = added;

    let revision = derive(&project, &["revise", "More"]);
    assert_eq!(revision["pull_request"], first["pull_request"]);
    assert_eq!(remote_tip(&project, "acme", branch), revision["commit"]);
    assert!(body().contains(revision["commit"].as_str().unwrap()));
    assert!(body().ends_with("A note by a person"), "{}", body());

    project.commit(&[("b.txt", "")]);
    project
        .ropewalk(&["rebase"])
        .exits(4)
        .prints("push the base first");
    project.sh("git push -q origin main");
    github.state().faults.push_back(Fail);
    let rebase = derive(&project, &["pr"]);
    assert_eq!(remote_tip(&project, "acme", branch), rebase["commit"]);
    assert_eq!(github.state().pulls.len(), 1);

    github.state().pulls[0].is_open = false;
    let last = derive(&project, &["revise", "Again"]);
    assert_eq!(last["pull_request"]["url"], github.state().pulls[1].url);
    assert_eq!(remote_tip(&project, "acme", branch), rebase["commit"]);
}

#[test]
fn a_commit_that_a_person_pushed_to_the_branch_is_never_overwritten() {
    let (project, _github) = set_up(&[]);
    let branch = verified_run(&project)["branch"].clone();
    project.ropewalk(&["pr"]).exits(0);
    let theirs = project.sh(&format!(
        "git clone -q -b {branch} ../acme/shop.git ../other; cd ../other; touch theirs
         git add theirs; git commit -qm Mine; git push -q; git rev-parse HEAD"
    ));
    derive(&project, &["revise", "More"]);
    project
        .ropewalk(&["pr"])
        .exits(2)
        .prints("someone has pushed")
        .prints("FETCH_HEAD");
    assert_eq!(remote_tip(&project, "acme", &branch), theirs);

    project.sh(&format!("git fetch -q origin {branch}"));
    let on_top = derive(&project, &["rebase", "--onto", "FETCH_HEAD"]);
    project.ropewalk(&["pr"]).exits(0).prints("pull/1");
    assert_eq!(remote_tip(&project, "acme", &branch), on_top["commit"]);
    assert_eq!(
        project.files_at(&on_top["commit"]),
        ["README", "a.txt", "theirs"]
    );

    // The tip is Ropewalk's own, but the person's commit below it would be lost.
    project.commit(&[("b.txt", "")]);
    project.sh("git push -q origin main");
    derive(&project, &["rebase"]);
    project
        .ropewalk(&["pr"])
        .exits(2)
        .prints("someone has pushed");
    assert_eq!(remote_tip(&project, "acme", &branch), on_top["commit"]);
}

#[test]
fn the_description_says_first_which_packages_were_dropped() {
    let (project, github) = set_up(&[]);
    let hard = r#"{ id = "hard", task = "t", writes = ["b"], command = "false", optional = true }"#;
    let plan = PLAN.replace("packages = [", &format!("packages = [{hard}, "));
    project
        .ropewalk(&["run", project.write_plan(&plan), "--pull-request"])
        .exits(0);
    let state = github.state();
    assert_eq!(
        state.pulls[0].body.lines().next(),
        Some("**This change is incomplete. The run dropped 1 of its 2 packages:** ` hard `.")
    );
}

#[test]
fn a_daemon_opens_and_updates_a_pull_request_with_its_own_token() {
    let (project, github) = set_up(&[]);
    let daemon = Daemon::with_state(&project, "theirs", &[]);
    let project = project
        .with_env("GITHUB_TOKEN", "")
        .with_env("ROPEWALK_URL", &format!("http://{}", daemon.address))
        .with_env("ROPEWALK_TOKEN", OPERATOR_TOKEN);
    let first = derive(&project, &["wait", &project.submit(PLAN, &[])]);
    project
        .ropewalk(&["pr", "--fork", "origin"])
        .exits(2)
        .prints("leave out");
    project
        .ropewalk(&["pr", "--draft"])
        .exits(0)
        .prints("pull/1");
    assert!(github.state().pulls[0].is_draft);

    let revision = derive(&project, &["revise", "More"]);
    assert_eq!(
        remote_tip(&project, "acme", &first["branch"]),
        revision["commit"]
    );
    assert_eq!(github.state().methods, ["POST", "GET", "PATCH"]);
}
