//! The review screen. These tests create runs of scripted agents, and `page/tests/scenes/review.js`
//! uses their pages in a browser.

use ropewalk_test_forges::{MOCK_TOKEN, MockForge};
use serde_json::{Value, json};

use super::Ui;
use super::browser::{has_browser, run_scenario, run_scenario_on_both_pages};
use crate::harness::{Daemon, Project};

/// Each package appends a line whenever it is launched. `api` also keeps the prompt of a revision.
const PLAN: &str = r#"
goal = "Add two lines"
checks.ok.run = "test -s api.txt"
packages = [
  { id = "api", task = "t", writes = ["api.txt", "prompt"], command = """
    if grep -q more api.txt; then cat > prompt; fi
    sed -i /old/d api.txt; echo more >> api.txt""" },
  { id = "web", task = "t", writes = ["web.txt"], command = "echo more >> web.txt" },
  { id = "docs", task = "t", writes = ["docs.txt"], command = "echo more >> docs.txt" },
]
"#;

/// Makes the files that [`CHANGE`] changes. The image is a GIF of one pixel.
const BASE: &str = r#"
mkdir src
{ echo 'fn main() {'; seq -f '    let a%g = 1;' 120; echo '}'; } > src/main.rs
{ echo '"""'; seq -f 'if text %g' 20; echo '"""'; } > src/doc.py
seq -f 'moved %g' 50 > old-name.txt
echo bye > gone.txt
echo 'echo hi' > tool.sh
printf 'one\r\ntwo\r\n' > windows.txt
echo 'version = 1' > Cargo.lock
"#;

const CHANGE: &str = r#"
sed -i 's/a60 = 1/a60 = 2/' src/main.rs
sed -i 's/text 10/words 10/' src/doc.py
mv old-name.txt 'new name.txt'; echo 'moved 51' >> 'new name.txt'
rm gone.txt
chmod +x tool.sh
printf 'one\r\nthree\r\n' > windows.txt
echo 'version = 2' > Cargo.lock
echo R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7 | base64 -d > logo.gif
seq -f 'a long line of a file that is larger than half a megabyte: %g' 12000 > a-large.txt
printf '</script><img src=x onerror=alert(1)>\033[31m\342\200\256' > markup
mv markup '<img src=x onerror=alert(2)>.html'
"#;

fn new_project() -> Project {
    let project = Project::new(&[("api.txt", "first\nold\n")]);
    let user = "[user]\nname = User\nemail = user@example.com\n";
    project.write("../home/.gitconfig", user);
    project
}

fn with_github(project: Project) -> (Project, MockForge) {
    let github = MockForge::github(&project.sibling_path(""), &[]);
    project.add_origin();
    let project = project
        .with_env("GITHUB_API_URL", &github.url)
        .with_env("GITHUB_TOKEN", MOCK_TOKEN);
    (project, github)
}

fn latest_report(project: &Project) -> Value {
    project.ropewalk(&["show", "--json"]).json()
}

#[test]
fn every_kind_of_file_is_readable_in_the_live_page_and_in_the_saved_one() {
    if !has_browser() {
        return;
    }
    let project = Project::new(&[]);
    project.sh(BASE);
    project.commit(&[]);
    let plan = format!(
        r#"
        goal = "Change everything"
        contract = "Nothing breaks"
        checks.two = {{ run = "grep -q 'a60 = 2' src/main.rs", expect = "fail-to-pass" }}
        [[packages]]
        id = "core"
        writes = ["**"]
        command = '''{CHANGE}'''
        [[packages]]
        id = "polish"
        needs = ["core"]
        writes = ["src/main.rs"]
        command = "sed -i 's/a62 = 1/a62 = 3/' src/main.rs"
        "#
    );
    project.run(&plan).exits(0);
    run_scenario_on_both_pages(&project, "reviewFiles");
    run_scenario_on_both_pages(&project, "attemptDiff");
}

#[test]
fn each_of_a_thousand_files_can_be_found_and_opened() {
    if !has_browser() {
        return;
    }
    let project = Project::new(&[]);
    let plan = r#"
        goal = "Many files"
        checks.ok.run = "true"
        [[packages]]
        id = "many"
        writes = ["*"]
        command = "for n in $(seq -w 1000); do seq -f \"file $n line %g\" 40 > f$n.txt; done"
    "#;
    project.run(plan).exits(0);
    run_scenario_on_both_pages(&project, "reviewManyFiles");
}

#[test]
fn comments_survive_a_reload_and_become_one_revision_of_their_packages() {
    if !has_browser() {
        return;
    }
    let project = new_project().with_env("SOME_TOKEN", "dummy-secret-value");
    let plan = format!("sandbox.env = ['SOME_TOKEN']\n{PLAN}");
    let first = project.run(&plan).exits(0).json();
    run_scenario(&project, "reviewComments", &[&Ui::start(&project).url]);

    assert_eq!(project.run_ids().len(), 2);
    let revision = latest_report(&project);
    assert_eq!(revision["parent"], first["run"]);
    let file = |path| project.file_at(&revision["commit"], path);
    assert_eq!([file("web.txt"), file("docs.txt")], ["more\nmore", "more"]);
    let prompt = file("prompt");
    for expected in [
        "Keep it short",
        "api.txt, line 2 (package api):\n> more\nSay <b>why</b>,\nin two lines",
        "api.txt, removed line 2 (package api):\n> old\nThis was needed",
        "web.txt (package web):\nDo not use",
    ] {
        assert!(prompt.contains(expected), "{expected:?} is not in {prompt}");
    }
    assert!(!prompt.contains("Never mind"), "{prompt}");
    let log = project.ropewalk(&["log", "--json"]).stdout;
    assert!(log.contains("Do not use") && !log.contains("dummy-secret-value"));
}

#[test]
fn a_merge_takes_only_the_change_on_the_screen_and_a_moved_branch_needs_a_rebase() {
    if !has_browser() {
        return;
    }
    let project = new_project();
    let first = project.run(PLAN).exits(0).json();
    run_scenario(&project, "reviewMerge", &[&Ui::start(&project).url]);

    let rebase = latest_report(&project);
    assert_eq!(project.run_ids().len(), 2);
    assert_eq!(rebase["parent"], first["run"]);
    let tree = |commit: &str| project.sh(&format!("git rev-parse '{commit}^{{tree}}'"));
    assert_eq!(tree("main"), tree(rebase["commit"].as_str().unwrap()));
    assert_eq!(project.sh("git log -1 --format=%s main~"), "Meanwhile");
}

#[test]
fn a_run_on_uncommitted_work_is_applied_to_the_files_and_not_committed() {
    if !has_browser() {
        return;
    }
    let project = new_project();
    project.write("mine.txt", "unfinished");
    let head = project.sh("git rev-parse HEAD");
    project
        .ropewalk(&["run", "--dirty", project.write_plan(PLAN)])
        .exits(0);
    run_scenario(&project, "reviewUncommitted", &[&Ui::start(&project).url]);
    assert_eq!(project.sh("cat web.txt mine.txt"), "more\nchanged");
    assert_eq!(project.sh("git rev-parse HEAD"), head);
}

#[test]
fn a_pull_request_from_the_page_shows_its_error_and_then_its_address() {
    if !has_browser() {
        return;
    }
    let (project, github) = with_github(new_project());
    project.commit(&[("unpushed", "")]);
    let report = project.run(PLAN).exits(0).json();
    run_scenario(&project, "reviewPullRequest", &[&Ui::start(&project).url]);

    let state = github.state();
    assert_eq!(state.pulls.len(), 1);
    assert!(state.pulls[0].is_draft);
    let branch = &report["branch"];
    let pushed = project.sh(&format!("git ls-remote origin {branch} | cut -f1"));
    assert_eq!(pushed, report["commit"]);
}

#[test]
fn the_work_of_a_failed_run_can_be_read_but_not_merged() {
    if !has_browser() {
        return;
    }
    let project = new_project();
    let failing = PLAN.replace("echo more >> web.txt", "false");
    let plan = format!("limits.attempts = 1\n{failing}");
    project.run(&plan).exits(1);
    run_scenario_on_both_pages(&project, "reviewPartial");
}

#[test]
fn an_action_or_a_file_of_another_commit_is_refused() {
    let project = new_project();
    let report = project.run(PLAN).exits(0).json();
    let [run, base, commit] = ["run", "base", "commit"].map(|key| report[key].as_str().unwrap());
    let ui = Ui::start(&project);
    let get = |path: &str| ui.call(ui.token(), &format!("GET /ui/runs/{run}/review/{path}"));
    assert_eq!(get(&format!("{base}/{commit}/0")).0, 200);
    assert_eq!(get(&format!("{base}/{commit}/3")).0, 404);
    assert_eq!(get(&format!("{commit}/{base}/0")).0, 404);

    let act = |commit: &str, action: Value| {
        let body = json!({ "commit": commit, "action": action }).to_string();
        ui.call_as_operator(&format!("POST /ui/runs/{run}/review/actions"), &body)
    };
    let merge = |branch| json!({ "merge": { "branch": branch, "squash": false } });
    let (status, body) = act(base, merge("main"));
    assert!(status == 409 && body.contains("on your screen"), "{body}");
    let (status, body) = act(commit, merge("other"));
    assert!(
        status == 422 && body.contains("no longer checked out"),
        "{body}"
    );
    let (status, body) = act(commit, json!({ "revise": { "text": " " } }));
    assert!(
        status == 422 && body.contains("the text is empty"),
        "{body}"
    );
    assert_eq!(project.sh("git rev-parse main"), base);
    assert_eq!(project.run_ids(), [run]);
}

#[test]
fn a_tenant_acts_through_the_daemon_and_cannot_merge() {
    if !has_browser() {
        return;
    }
    let (project, github) = with_github(new_project());
    let policy = format!(
        "[tenants.web]\nrepositories = [{:?}]\nagents = ['command']\npull_requests = true\n\
         [tenants.data]",
        project.root()
    );
    project.write("../policy.toml", policy);
    project
        .ropewalk(&["policy", "set", "../policy.toml"])
        .exits(0);
    let [web, data] = ["web", "data"].map(|tenant| {
        let created = project.ropewalk(&["token", "create", tenant]).exits(0);
        created.stdout.trim().to_owned()
    });
    let daemon = Daemon::start(&project, &[]);
    let request = json!({ "repository": project.root(), "plan": PLAN }).to_string();
    let submitted = daemon.call(&web, "POST /v1/runs", &request);
    let run = submitted.assert_is(201, "").json()["run"].take();
    let run = run.as_str().unwrap();
    let report = project.ropewalk(&["wait", run, "--json"]).exits(0).json();
    let [base, commit] = ["base", "commit"].map(|key| report[key].as_str().unwrap());

    let ui = Ui::start(&project);
    for path in ["", "/actions", &format!("/{base}/{commit}/0")] {
        let request = format!("GET /ui/runs/{run}/review{path}");
        let statuses = [&web, &data, "unknown"].map(|token| ui.call(token, &request).0);
        assert_eq!(statuses, [200, 404, 401]);
    }
    let merge = json!({ "merge": { "branch": "main", "squash": false } });
    let body = json!({ "commit": commit, "action": merge }).to_string();
    let request = format!("POST /ui/runs/{run}/review/actions");
    let statuses = [&web, &data].map(|token| ui.call_with_body(token, &request, &body).0);
    assert_eq!(statuses, [403, 404]);

    let url = ui.url.replace(ui.token(), &web);
    run_scenario(&project, "reviewAsTenant", &[&url]);
    assert_eq!(project.run_ids().len(), 3);
    assert_eq!(github.state().pulls.len(), 1);
    assert_eq!(project.sh("git log -1 --format=%s main"), "Meanwhile");
}
