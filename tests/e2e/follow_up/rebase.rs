//! `ropewalk rebase`.

use super::{APPEND, HEAD, launches, package, project, verified};
use crate::harness::Project;

#[test]
fn a_clean_rebase_launches_nothing_and_checks_the_new_tree_once() {
    let project = project();
    let judge = "judge = 'j'\nagents.j.command = 'echo VERDICT: accept'\n";
    let reviewed = package("a", APPEND, "reviewer = 'j'\nchecks = ['sound']");
    project.run(&format!("{judge}{HEAD}{reviewed}")).exits(0);
    project.commit(&[("other.txt", "fine\n")]);
    project
        .ropewalk(&["show"])
        .prints("main has moved by 1 commit")
        .prints("ropewalk merge");

    let rebased = project.verifies(&["rebase"]);
    assert_eq!(rebased["base"], project.head());
    assert_eq!(
        (launches(&rebased), rebased["check_runs"].as_u64()),
        (vec![0], Some(1))
    );
    assert!(project.events_of_kind("consultation_started").is_empty());
    assert_eq!(project.files_at(&rebased["commit"]), ["a.txt", "other.txt"]);
}

#[test]
fn a_conflict_goes_to_its_own_package_with_its_patch_and_the_other_side() {
    let project = project();
    let redo = "cat > ../prompt; if grep -q '^+agent' ../prompt && grep -q '^+user' ../prompt; \
                then echo redone >> a.txt; else echo agent >> a.txt; fi";
    let redo = redo.replace("../", "$TMPDIR/");
    let dependent = package("c", "cp a.txt c.txt", "needs = ['a']");
    let packages = package("a", &redo, "") + &package("b", APPEND, "") + &dependent;
    project.run(&format!("{HEAD}{packages}")).exits(0);
    project.commit(&[("a.txt", "top\nuser\n")]);

    let rebased = project.verifies(&["rebase"]);
    assert_eq!(launches(&rebased), [1, 0, 0]);
    assert_eq!(
        project.file_at(&rebased["commit"], "a.txt"),
        "top\nuser\nredone"
    );
}

#[test]
fn a_check_that_turns_red_goes_to_the_package_that_broke_it() {
    let project = Project::new(&[("check.sh", "true\n")]);
    let adapts = "grep -q lower check.sh && echo lower > b.txt || echo UPPER > b.txt";
    let packages = package("a", APPEND, "") + &package("b", adapts, "");
    project
        .run(&format!("checks.own.run = 'sh check.sh'\n{HEAD}{packages}"))
        .exits(0);
    project.commit(&[("check.sh", "! grep -qs UPPER b.txt # only lower case\n")]);
    assert_eq!(launches(&project.verifies(&["rebase"])), [0, 1]);
}

#[test]
fn a_change_that_the_new_base_has_is_dropped_with_a_note() {
    let project = Project::new(&[("a.txt", "version 1\n\n\n\nend\n")]);
    let proof = "[checks.bumped]\nrun = 'grep -q 2 a.txt'\nexpect = 'fail-to-pass'\n";
    let bump = package("a", "sed -i s/1/2/ a.txt", "checks = ['bumped']");
    project
        .run(&format!("{HEAD}{proof}{bump}{}", package("b", APPEND, "")))
        .exits(0);
    project.commit(&[("a.txt", "version 2\n\n\n\nthe end\n")]);

    let rebased = project.verifies(&["rebase"]);
    assert_eq!(launches(&rebased), [0, 0]);
    assert_eq!(
        rebased["notices"][0],
        "the new base already has these changes, so they are dropped: a"
    );
    assert_eq!(
        project.sh(&format!("git rev-list --count HEAD..{}", rebased["commit"])),
        "1"
    );
}

#[test]
fn revisions_of_a_shared_file_rebase_without_an_agent() {
    let project = Project::new(&[("notes", "1\n\n\n\n2\n")]);
    let first = "grep -q ^Message && sed -i s/two/zwei/ notes || sed -i s/1/one/ notes";
    let shares = "shares = ['notes']";
    let packages = package("a", first, shares) + &package("b", "sed -i s/2/two/ notes", shares);
    project.run(&format!("{HEAD}{packages}")).exits(0);
    project.verifies(&[
        "revise",
        "--package",
        "a",
        "Translate the line that b wrote",
    ]);
    project.commit(&[("other", "")]);
    let rebased = project.verifies(&["rebase"]);
    assert_eq!(launches(&rebased), [0, 0]);
    assert_eq!(
        project.file_at(&rebased["commit"], "notes"),
        "one\n\n\n\nzwei"
    );
}

#[test]
fn a_rebase_takes_any_revision_and_refuses_an_unknown_one() {
    let (project, first) = verified();
    project.sh("git switch -qc release");
    project.commit(&[("release", "")]);
    let release = project.head();
    project.sh("git switch -q main");
    project
        .ropewalk(&["rebase", "--onto", "nowhere"])
        .exits(2)
        .prints("names no commit");
    assert_eq!(project.sh("git for-each-ref refs/ropewalk | wc -l"), "1");
    let rebased = project.verifies(&["rebase", "--onto", "release"]);
    assert_eq!(rebased["base"], release);
    assert_eq!(rebased["parent"], first["run"]);
}

#[test]
fn a_check_that_the_new_base_adds_or_edits_is_run() {
    let project = Project::new(&[("ropewalk.toml", "checks.style.run = 'true'\n")]);
    let agent = package(
        "a",
        "grep -q 'grep -qs rough' && echo tidy > a.txt || echo rough > a.txt",
        "",
    );
    project.run(&format!("{HEAD}{agent}")).exits(0);
    let settings = "checks.style.run = '! grep -qs rough a.txt'\nchecks.extra.run = 'true'\n";
    project.commit(&[("ropewalk.toml", settings)]);
    let rebased = project.verifies(&["rebase"]);
    assert_eq!(project.file_at(&rebased["commit"], "a.txt"), "tidy");
    assert_eq!(rebased["checks"].as_array().unwrap().len(), 3);
}

#[test]
fn a_package_that_is_redone_is_given_the_feedback_of_earlier_revisions() {
    let project = project();
    let agent = "grep -q POLITE && echo polite >> a.txt || echo first >> a.txt";
    let packages = package("a", agent, "") + &package("b", APPEND, "");
    project.run(&format!("{HEAD}{packages}")).exits(0);
    // The feedback must not become the subject, which a prompt may quote.
    let feedback = format!("Be POLITE{}", " and kind".repeat(10));
    project.verifies(&["revise", "--package", "a", &feedback]);
    project.verifies(&["revise", "--package", "b", "More"]);
    project.commit(&[("a.txt", "top\nuser\n")]);
    let rebased = project.verifies(&["rebase"]);
    assert_eq!(
        project.file_at(&rebased["commit"], "a.txt"),
        "top\nuser\npolite"
    );
}
