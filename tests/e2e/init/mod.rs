//! The `init` command, on projects that need no network. The package managers and agent CLIs in
//! `../bin` are scripts.

mod ecosystems;
mod findings;
mod services;
mod untested;

use std::fs;

use serde_json::json;

use crate::harness::{Project, can_run, wait_until};

const PLAN: &str = r#"
goal = "Change the value"
[[packages]]
id = "value"
writes = ["value"]
command = "echo 2 > value"
"#;

const NODE: (&str, &str) = ("package.json", r#"{"scripts": {"test": "node --test"}}"#);
const OFFLINE: (&str, &str) = (
    ".npmrc",
    "offline=true\naudit=false\nupdate-notifier=false\n",
);

/// Installs each script as a program, at the front of `PATH`.
fn with_programs(project: Project, programs: &[(&str, &str)]) -> Project {
    for (name, script) in programs {
        project.write(format!("../bin/{name}"), format!("#!/bin/sh\n{script}\n"));
    }
    project.sh("chmod +x ../bin/*");
    let path = format!(
        "{}:{}",
        project.sibling_path("bin").display(),
        project.sh("echo $PATH")
    );
    project.with_env("PATH", &path)
}

/// Makes a project whose `PATH` has only these programs, git and sh, so that no real agent CLI can
/// be found.
fn with_only_programs(programs: &[(&str, &str)]) -> Project {
    let project = with_programs(Project::new(&[("value", "1")]), programs);
    project.sh("ln -s $(command -v git) $(command -v sh) ../bin");
    let path = project.sibling_path("bin").display().to_string();
    project.with_env("PATH", &path)
}

/// Asserts that the generated file verifies a value of 2 and fails a value of 3.
#[track_caller]
fn assert_tells_good_from_bad(project: &Project) {
    project.run(PLAN).exits(0);
    let bad = PLAN.replace("echo 2", "echo 3");
    project.run(&bad).exits(1).prints("check_failed");
}

fn generated_config(project: &Project) -> String {
    fs::read_to_string(project.root().join("ropewalk.toml")).unwrap()
}

/// Returns the generated `ropewalk.toml` without its comments.
fn active_settings(project: &Project) -> String {
    generated_config(project)
        .lines()
        .filter(|line| !line.starts_with('#'))
        .collect::<Vec<_>>()
        .join("\n")
}

#[test]
fn a_node_project_gets_a_trusted_junit_check_that_tells_good_work_from_bad() {
    if !can_run("npm --version && node --test-reporter=junit -e 0") {
        return;
    }
    let test =
        "require('node:test')('small', () => require('assert')(fs.readFileSync('value') < 3))";
    let test = format!("const fs = require('fs'); {test}");
    let project = Project::new(&[NODE, OFFLINE, ("value", "1"), ("value.test.js", &test)]);
    let found = project.ropewalk(&["init", "--json"]).exits(0).json();
    assert_eq!(found["checks"][0]["tests_passed"], 1);
    assert_eq!(project.sh("git status --porcelain"), "?? ropewalk.toml");

    project.commit(&[]);
    project.run(PLAN).exits(0);
    project
        .run(&PLAN.replace("echo 2", "echo 3"))
        .exits(1)
        .prints("check_failed");
}

#[test]
fn a_suite_with_a_failing_test_stays_on_and_the_test_is_named() {
    if !can_run("npm --version && node --test-reporter=junit -e 0") {
        return;
    }
    let tests = "const test = require('node:test'), assert = require('assert'), fs = require('fs');
        test('small', () => assert(fs.readFileSync('value') < 3)); test('broken on main', \
        () => assert(false))";
    let project = Project::new(&[NODE, OFFLINE, ("value", "1"), ("value.test.js", tests)]);
    project
        .ropewalk(&["init"])
        .exits(0)
        .prints("may go on failing: broken on main");
    assert!(
        generated_config(&project).contains("#   broken on main\nexpect = \"no-worse\""),
        "{}",
        generated_config(&project)
    );
    assert!(!active_settings(&project).contains("retries"));
    project.run(PLAN).exits(0);
    project
        .run(&PLAN.replace("echo 2", "echo 3"))
        .exits(1)
        .prints("check_failed");
}

#[test]
fn a_workspace_that_builds_as_it_installs_is_built_by_its_checks_and_installed_once() {
    if !can_run("npm --version && node --test-reporter=junit -e 0") {
        return;
    }
    let project = Project::new(&[
        OFFLINE,
        (".gitignore", "node_modules\nbuilt\n"),
        ("package.json", r#"{"workspaces": ["lib"]}"#),
        (
            "lib/package.json",
            r#"{"name": "lib",
                "scripts": {"prepare": "cp ../value built", "test": "node --test"}}"#,
        ),
        (
            "lib/a.test.js",
            "require('node:test')('small', () => \
             require('assert')(require('fs').readFileSync('built') < 3))",
        ),
        ("value", "1"),
    ]);
    let found = project.ropewalk(&["init", "--json"]).exits(0).json();
    assert_eq!(found["checks"][0]["tests_passed"], 1);
    assert!(
        active_settings(&project).contains("--ignore-scripts"),
        "{}",
        generated_config(&project)
    );
    project.run(PLAN).exits(0);
    project
        .run(&PLAN.replace("echo 2", "echo 3"))
        .exits(1)
        .prints("check_failed");
    project.commit(&[("value", "0")]);
    project.run(PLAN).exits(0);
    assert_eq!(project.sh("find ../state -name inputs | wc -l"), "1");
}

#[test]
fn the_first_run_reuses_the_setup_that_init_tried() {
    let npm =
        "case $1 in install) cat /proc/sys/kernel/random/uuid > left ;; *) test -s left ;; esac";
    let project = with_programs(Project::new(&[NODE, ("value", "1")]), &[("npm", npm)]);
    let installs = || project.sh("find ../state -name left -exec cat {} + | sort -u");
    project.ropewalk(&["init"]).exits(0);
    let tried = installs();
    project.run(PLAN).exits(0);
    assert_eq!(installs(), tried);
    assert_eq!(tried.lines().count(), 1);
}

#[test]
fn a_check_that_writes_no_report_falls_back_to_the_plain_command() {
    let project = with_programs(Project::new(&[NODE]), &[("npm", "true")]);
    project.ropewalk(&["init"]).exits(0);
    assert!(active_settings(&project).contains("[checks.test]\nrun = \"CI=true npm test\""));
    assert!(
        !active_settings(&project).contains("junit")
            && generated_config(&project).contains("wrote no report")
    );
}

#[test]
fn commands_that_fail_when_tried_are_commented_out_and_the_rest_are_kept() {
    let files = [
        NODE,
        ("api/go.mod", ""),
        ("cli/Cargo.toml", ""),
        ("value", "1"),
    ];
    let programs = [
        (
            "npm",
            "test $1 = install || { echo two tests broke; exit 7; }",
        ),
        ("go", "true"),
        ("cargo", "echo edited > Cargo.toml"),
    ];
    let project = with_programs(Project::new(&files), &programs);
    project
        .ropewalk(&["init"])
        .exits(0)
        .prints("two tests broke");
    let all = generated_config(&project);
    let active_settings = active_settings(&project);
    assert!(
        all.contains("# Off, because it exited with 7.\n# [checks.npm-test]"),
        "{all}"
    );
    assert!(
        all.contains("changed tracked files: cli/Cargo.toml"),
        "{all}"
    );
    assert!(
        active_settings.contains("[checks.api-go-test]") && active_settings.contains("npm install"),
        "{all}"
    );
    assert!(
        !active_settings.contains("cargo") && !active_settings.contains("npm-test"),
        "{all}"
    );
    project.run(PLAN).exits(0);
}

#[test]
fn commands_are_tried_on_the_commit_and_not_on_the_checkout() {
    if !can_run("make --version") {
        return;
    }
    let project = Project::new(&[("Makefile", "test:\n\ttest -f extra\n")]);
    project.write("extra", "");
    project
        .ropewalk(&["init"])
        .exits(0)
        .prints("uncommitted edits")
        .prints("no run can be verified");
    project.commit(&[]);
    project.ropewalk(&["init", "--force"]).exits(0);
    assert!(active_settings(&project).contains("run = \"make test\""));
}

#[test]
fn setup_gets_the_users_registry_without_its_credential_and_the_repository_grants_nothing() {
    let project = Project::new(&[NODE, (".npmrc", "@a:registry=http://localhost:4873/")]);
    let project = with_programs(
        project,
        &[(
            "npm",
            "grep -x registry=https://mirror.example/npm/ ~/.npmrc",
        )],
    );
    project.write(
        "../home/.npmrc",
        "registry=https://me:hunter2@mirror.example/npm/\n_authToken=hunter2",
    );
    let finished = project.ropewalk(&["init", "--json"]).exits(0);
    let found = finished.json();
    assert_eq!(found["setup"][0]["failure"], json!(null));
    assert_eq!(found["network"], json!(["mirror.example"]));
    assert_eq!(found["suggested_network"], json!(["localhost:4873"]));
    assert!(!active_settings(&project).contains("localhost"));
    assert!(!format!("{finished}{}", generated_config(&project)).contains("hunter2"));
}

#[test]
fn an_existing_file_is_replaced_only_when_asked_and_never_through_a_link() {
    let project = Project::new(&[("value", "1")]);
    project.sh("echo mine > ../mine && ln -s ../mine ropewalk.toml");
    project.ropewalk(&["init"]).exits(2).prints("--force");
    assert_eq!(generated_config(&project), "mine\n");
    project
        .ropewalk(&["init", "--force"])
        .exits(0)
        .prints("No check is on");
    assert_eq!(project.sh("cat ../mine"), "mine");
    assert!(generated_config(&project).contains("# [checks.test]"));
}

#[test]
fn an_interrupt_writes_nothing_and_leaves_nothing_running() {
    let project = with_programs(Project::new(&[NODE]), &[("npm", "sleep 600")]);
    let init = project.spawn(&["init"]);
    wait_until("setup to start", || {
        project.processes().iter().any(|line| line == "sleep 600")
    });
    init.press_ctrl_c();
    init.wait().exits(130);
    project.assert_nothing_is_left();
    assert_eq!(project.sh("git status --porcelain"), "");
}

#[test]
fn an_installed_cli_is_found_without_being_run_and_its_sign_in_is_only_offered() {
    let project = with_only_programs(&[("claude", ": > $HOME/ran"), ("codex", ": > $HOME/ran")]);
    project
        .ropewalk(&["init"])
        .exits(0)
        .prints("set ANTHROPIC_API_KEY");
    assert!(
        active_settings(&project).contains("agent = \"claude\"")
            && !active_settings(&project).contains("login")
    );
    assert!(generated_config(&project).contains("# login = true"));
    project.ropewalk(&["init", "--force", "--login"]).exits(0);
    assert!(
        active_settings(&project).contains("[agents.claude]\npreset = \"claude\"\nlogin = true")
    );

    let project = project.with_env("OPENAI_API_KEY", "dummy-key");
    project.ropewalk(&["init", "--force"]).exits(0);
    assert!(
        active_settings(&project).contains("agent = \"codex\"")
            && !generated_config(&project).contains("dummy-key")
    );
    assert!(!project.sibling_path("home/ran").exists());
}

#[test]
fn without_a_cli_a_key_gives_the_built_in_agent() {
    let project = with_only_programs(&[("other", "true")]);
    project
        .ropewalk(&["init"])
        .exits(0)
        .prints("No agent was found");
    assert_eq!(active_settings(&project).trim(), "");
    let project = project.with_env("GEMINI_API_KEY", "dummy-key");
    project.ropewalk(&["init", "--force"]).exits(0);
    assert!(
        active_settings(&project).contains("[agents.builtin]\nprovider = \"gemini\"\nmodel = ")
    );
}
