//! Runs that start from another revision or from uncommitted work.

use super::{HEAD, launches, package, project};
use crate::harness::Project;

const CHECKOUT_STATE: &str = "git rev-parse HEAD; git ls-files --stage; git status --porcelain";

/// Returns a checkout with staged, unstaged, untracked and ignored work, and a plan that reads it.
fn dirty_project() -> (Project, &'static str) {
    let project = Project::new(&[("edited", "1\n"), ("gone", ""), (".gitignore", "ignored\n")]);
    project.sh(
        "echo 2 > edited; git add edited; echo 3 > edited; rm gone; echo 4 > new; touch ignored",
    );
    let agent = package(
        "a",
        "test ! -e gone -a ! -e ignored && cat edited new > a.txt",
        "",
    );
    let plan = project.write_plan(&format!("{HEAD}{agent}"));
    (project, plan)
}

#[test]
fn a_run_from_uncommitted_work_is_applied_to_the_checkout_and_commits_nothing() {
    let (project, plan) = dirty_project();
    let before = project.sh(CHECKOUT_STATE);
    project
        .ropewalk(&["check", plan])
        .exits(0)
        .prints("uncommitted edits");
    let report = project.verifies(&["run", plan, "--dirty"]);
    assert_eq!(project.file_at(&report["commit"], "a.txt"), "3\n4");
    assert_eq!(report["notices"].as_array().unwrap().len(), 0);
    assert_eq!(project.sh(CHECKOUT_STATE), before);

    project
        .ropewalk(&["merge"])
        .exits(0)
        .prints("Nothing is committed");
    project.ropewalk(&["merge"]).exits(0).prints("already has");
    assert_eq!(
        project.sh(&format!("cat a.txt; rm a.txt; {CHECKOUT_STATE}")),
        format!("3\n4\n{before}")
    );
}

#[test]
fn work_that_has_gone_on_since_is_verified_with_the_change_before_it_is_applied() {
    let (project, plan) = dirty_project();
    let first = project.verifies(&["run", plan, "--dirty"]);
    let first = first["run"].as_str().unwrap();
    project.write("later.txt", "bad\n");
    project.ropewalk(&["merge", first]).exits(1);
    assert!(!project.root().join("a.txt").exists());

    project.write("later.txt", "fine\n");
    let head = project.head();
    assert_eq!(launches(&project.verifies(&["merge", first])), [0]);
    assert_eq!(
        project.sh("cat a.txt later.txt; git rev-parse HEAD"),
        format!("3\n4\nfine\n{head}")
    );
}

#[test]
fn a_run_starts_from_the_revision_that_the_user_names() {
    let project = project();
    let first = project.head();
    project.commit(&[("later", "")]);
    let plan = project.write_plan(&format!(
        "{HEAD}{}",
        package("b", "test ! -e later && touch b.txt", "")
    ));
    assert_eq!(
        project.verifies(&["run", plan, "--base", "HEAD^"])["base"],
        first
    );
    project
        .ropewalk(&["run", plan, "--base", "nowhere"])
        .exits(2)
        .prints("names no commit");
}

#[test]
fn an_ignored_file_survives_a_change_that_needs_its_place() {
    for (ignored, agent) in [
        ("a.txt", "echo agent > a.txt"),
        ("a.txt/notes", "echo agent > a.txt"),
        ("a.txt", "mkdir a.txt; echo agent > a.txt/new"),
    ] {
        let project = Project::new(&[("tracked", "")]);
        project.sh("touch untracked");
        let plan = project.write_plan(&format!("{HEAD}{}", package("a", agent, "")));
        project.verifies(&["run", plan, "--dirty"]);
        project.sh(&format!(
            "echo /{ignored} > .git/info/exclude; \
             mkdir -p $(dirname {ignored}); echo mine > {ignored}"
        ));
        project
            .ropewalk(&["merge"])
            .exits(2)
            .prints(&format!("would overwrite the ignored file {ignored}"));
        assert_eq!(project.sh(&format!("cat {ignored}")), "mine");
    }
}

#[test]
fn a_change_may_replace_the_users_folder_with_a_file_and_a_file_with_a_folder() {
    let project = project();
    project.sh("mkdir b.txt; touch b.txt/old");
    let packages = package("a", "rm a.txt; mkdir a.txt; echo a > a.txt/new", "")
        + &package("b", "rm -r b.txt; echo b > b.txt", "");
    let plan = project.write_plan(&format!("{HEAD}{packages}"));
    project.verifies(&["run", plan, "--dirty"]);
    project.ropewalk(&["merge"]).exits(0);
    assert_eq!(project.sh("cat a.txt/new b.txt"), "a\nb");
}
