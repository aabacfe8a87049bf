//! `ropewalk merge`.

use super::{APPEND, HEAD, launches, package, project, verified};
use crate::harness::wait_until;

#[test]
fn the_verified_commit_itself_lands_and_uncommitted_work_stays() {
    let (project, report) = verified();
    project.sh("echo mine > staged; git add staged; echo mine > untracked");
    project.ropewalk(&["merge"]).exits(0).prints("Merged run");
    assert_eq!(project.head(), report["commit"]);
    assert_eq!(
        project.sh("git status --porcelain"),
        "A  staged\n?? untracked"
    );
    project.ropewalk(&["merge"]).exits(0).prints("already has");
    project.ropewalk(&["show"]).prints("merged into main");
}

#[test]
fn nothing_moves_if_a_file_of_the_users_is_in_the_way() {
    let (project, report) = verified();
    project.sh("git config merge.autoStash true");
    for (file, prepare) in [
        ("a.txt", "true"),
        ("b.txt", "true"),
        ("b.txt", "echo b.txt > .git/info/exclude"),
    ] {
        project.sh(&format!("{prepare}; echo mine > {file}"));
        project.ropewalk(&["merge"]).exits(2).prints(file);
        assert_eq!(project.sh(&format!("cat {file}")), "mine");
        assert_eq!(project.head(), report["base"]);
        project.sh("git checkout -q .; rm -f b.txt");
    }
}

#[test]
fn a_branch_that_has_moved_gets_a_tree_that_was_verified_again_or_nothing() {
    let (project, first) = verified();
    project.commit(&[("other.txt", "bad\n")]);
    let red = project.head();
    project
        .ropewalk(&["merge"])
        .exits(1)
        .prints("nothing was merged");
    assert_eq!(project.head(), red);

    project.commit(&[("other.txt", "fine\n")]);
    let merged = project.verifies(&["merge", first["run"].as_str().unwrap()]);
    assert_eq!(merged["merge"]["result"], "merged");
    assert_eq!(project.head(), merged["commit"]);
    assert_eq!(project.sh("git ls-files"), "a.txt\nb.txt\nother.txt");
}

#[test]
fn a_branch_that_moves_during_the_rebase_is_rebased_on_again() {
    let project = project();
    let slow = "sandbox.reads = ['{flag}']\n\
                checks.slow.run = 'test ! -e moved || until [ -s {flag} ]; do sleep 0.05; done'\n";
    project
        .run(&format!("{slow}{HEAD}{}", package("a", APPEND, "")))
        .exits(0);
    project.commit(&[("moved", "")]);
    let merge = project.spawn(&["merge", "--json"]);
    wait_until("the rebase", || project.run_ids().len() == 2);
    project.commit(&[("moved-again", "")]);
    project.write_flag();
    let merged = merge.wait().exits(0).json();
    assert_eq!(merged["earlier_runs"].as_array().unwrap().len(), 2);
    assert_eq!(project.head(), merged["commit"]);
    assert_eq!(project.sh("git ls-files"), "a.txt\nmoved\nmoved-again");
}

#[test]
fn merges_that_start_together_take_turns_and_each_step_is_green() {
    let project = project();
    let check = "checks.room.run = 'test $(ls ?.txt | wc -l) -le 3'\n";
    for id in ["b", "c", "d"] {
        project
            .run(&format!("{check}{HEAD}{}", package(id, APPEND, "")))
            .exits(0);
    }
    let merges: Vec<_> = project
        .run_ids()
        .iter()
        .map(|run| project.spawn(&["merge", run]))
        .collect();
    let mut codes: Vec<_> = merges.into_iter().map(|merge| merge.wait().code).collect();
    codes.sort();
    assert_eq!(codes, [0, 0, 1]);
    assert_eq!(
        project.sh("git ls-files | wc -l; git status --porcelain"),
        "3"
    );
}

#[test]
fn a_squash_is_one_commit_with_the_verified_tree_and_a_later_revision_merges_on_top() {
    let (project, report) = verified();
    project.ropewalk(&["merge", "--squash"]).exits(0);
    assert_eq!(project.sh("git rev-parse HEAD^"), report["base"]);
    assert_eq!(
        project.sh(&format!("git diff HEAD {}", report["commit"])),
        ""
    );
    assert_eq!(project.sh("git log -1 --format=%s"), "Follow up");
    project.ropewalk(&["show"]).prints("merged into main");

    project.verifies(&["revise", "--package", "b", "Later"]);
    assert_eq!(launches(&project.verifies(&["merge"])), [0, 0]);
    assert_eq!(
        project.sh("cat b.txt; git log -1 --format=%s"),
        "first\nLater\nLater"
    );
}

#[test]
fn a_branch_behind_the_base_gets_only_the_runs_own_commits() {
    let project = project();
    project.commit(&[("regretted", "")]);
    project
        .run(&format!("{HEAD}{}", package("b", APPEND, "")))
        .exits(0);
    project.sh("git reset -q --hard HEAD^");
    project.ropewalk(&["merge"]).exits(0);
    assert_eq!(project.sh("git ls-files"), "a.txt\nb.txt");
}

#[test]
fn a_run_that_is_not_verified_or_a_detached_head_is_refused() {
    let (project, _) = verified();
    project.sh("git switch -q --detach");
    project
        .ropewalk(&["merge"])
        .exits(2)
        .prints("no branch is checked out");
    project
        .run(&format!("{HEAD}{}", package("a", "false", "")))
        .exits(1);
    project
        .ropewalk(&["merge"])
        .exits(2)
        .prints("is not verified");
}

#[test]
fn a_revision_that_undoes_merged_work_is_not_lost_in_a_rebase() {
    for first_merge in [&["merge"][..], &["merge", "--squash"]] {
        let project = project();
        let undoes = package("c", "grep -q ^Message && rm c.txt || touch c.txt", "");
        project
            .run(&format!("{HEAD}{undoes}{}", package("b", APPEND, "")))
            .exits(0);
        project.verifies(first_merge);
        project.verifies(&["revise", "--package", "c", "Delete it"]);
        project.verifies(&["revise", "--package", "b", "More"]);
        project.commit(&[("other", "")]);
        assert_eq!(launches(&project.verifies(&["merge"])), [0, 0]);
        assert_eq!(
            project.sh("git ls-files; cat b.txt"),
            "a.txt\nb.txt\nother\nfirst\nMore"
        );
    }
}

#[test]
fn a_run_that_is_merged_already_is_not_made_again() {
    let (project, _) = verified();
    project.ropewalk(&["merge"]).exits(0);
    project.commit(&[("b.txt", "the user's later words\n")]);
    let rebased = project.verifies(&["rebase"]);
    assert_eq!(launches(&rebased), [0, 0]);
    assert_eq!(rebased["commit"], project.head());
}
