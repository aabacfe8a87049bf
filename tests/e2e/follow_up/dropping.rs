//! Runs that go on without some packages.

use serde_json::json;

use super::{APPEND, HEAD, launches, package, project};

/// Fails until the user has said something.
const HARD: &str = "grep ^Message > hard.txt";

#[test]
fn a_dropped_package_takes_its_own_check_and_what_needs_it_and_nothing_else() {
    let project = project();
    let hard = package("hard", HARD, "check = 'test -s hard.txt'");
    let dependent = package("after", APPEND, "needs = ['hard']");
    let packages = package("a", APPEND, "") + &hard + &dependent + &package("b", APPEND, "");
    project
        .run(&format!("topology = 'pipeline'\n{HEAD}{packages}"))
        .exits(1);
    project.ropewalk(&["show"]).prints("--drop-failed");

    let report = project.verifies(&["resume", "--drop-failed"]);
    assert_eq!(report["dropped"], json!(["hard", "after"]));
    assert_eq!(launches(&report), [1, 2, 0, 1]);
    assert_eq!(project.files_at(&report["commit"]), ["a.txt", "b.txt"]);
    let shown = project.ropewalk(&["show"]).stdout;
    assert!(
        shown.starts_with("Dropped 2 of 4 packages: hard, after\n"),
        "{shown}"
    );
    project.ropewalk(&["log", "--full"]).exits(0);
    project
        .ropewalk(&["show", "--html", "../page.html"])
        .exits(0);
}

#[test]
fn dropping_a_package_does_not_remove_a_check_that_it_only_lists() {
    let project = project();
    let hard = package("hard", HARD, "checks = ['done']");
    let plan = format!(
        "checks.done.run = 'test -s hard.txt'\n{HEAD}{}{hard}",
        package("a", APPEND, "")
    );
    project.run(&plan).exits(1);
    project
        .ropewalk(&["resume", "--drop", "hard"])
        .exits(1)
        .prints("check done");
}

#[test]
fn a_package_that_passed_can_be_dropped_and_its_change_is_left_out() {
    let project = project();
    let packages =
        package("a", APPEND, "") + &package("b", APPEND, "") + &package("hard", HARD, "");
    project.run(&format!("{HEAD}{packages}")).exits(1);
    let report = project.verifies(&["resume", "--drop", "hard", "--drop", "b"]);
    assert_eq!(project.files_at(&report["commit"]), ["a.txt"]);
}

#[test]
fn a_run_that_dropped_everything_is_not_verified() {
    let project = project();
    let run = project.run(&format!(
        "{HEAD}{}",
        package("hard", HARD, "optional = true")
    ));
    run.exits(1).prints("every package was dropped");
    assert!(project.branches().is_empty());
}

#[test]
fn a_revision_tries_a_dropped_package_again_with_its_check() {
    let project = project();
    let hard = package(
        "hard",
        HARD,
        "optional = true\ncheck = 'grep -q hint hard.txt'",
    );
    let dependent = package("after", APPEND, "needs = ['hard']");
    project
        .run(&format!(
            "{HEAD}{}{hard}{dependent}",
            package("a", APPEND, "")
        ))
        .exits(0);
    project
        .ropewalk(&["revise", "--package", "after", "x"])
        .exits(2)
        .prints("stays dropped");

    project
        .ropewalk(&["revise", "--package", "hard", "Nothing useful"])
        .exits(1);
    project
        .ropewalk(&["tell", "--package", "hard", "A hint"])
        .exits(0);
    let helped = project.verifies(&["resume"]);
    assert_eq!(helped["dropped"], json!(["after"]));
    project.commit(&[("other", "")]);
    project
        .ropewalk(&["merge"])
        .exits(0)
        .prints("Dropped 1 of 3");
    assert_eq!(
        project.sh("cat hard.txt"),
        "Message 1: Nothing useful\nMessage 2: A hint"
    );
}
