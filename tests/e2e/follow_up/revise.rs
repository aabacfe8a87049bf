//! `ropewalk revise`.

use serde_json::json;

use super::{APPEND, HEAD, launches, package, project, two_packages, verified};
use crate::harness::Project;

#[test]
fn feedback_becomes_one_commit_on_top_and_launches_only_its_package() {
    let (project, first) = verified();
    let second = project.verifies(&["revise", "--package", "a", "Say more"]);
    let commit = &second["commit"];
    assert_eq!(project.file_at(commit, "a.txt"), "top\nfirst\nSay more");
    assert_eq!(launches(&second), [1, 0]);
    assert_eq!(
        project.sh(&format!("git rev-parse {commit}^")),
        first["commit"]
    );
    assert_eq!(
        project.sh(&format!("git log -1 --format=%s {commit}")),
        "Say more"
    );
    assert_eq!(
        project.sh(&format!("git rev-parse {}", first["branch"])),
        first["commit"]
    );
    assert_eq!(
        [&second["parent"], &second["base"]],
        [&first["run"], &first["base"]]
    );
}

#[test]
fn a_chain_of_revisions_adds_up_its_cost_and_outlives_its_first_run() {
    let project = project();
    let paid = format!("echo '{{\"usd\": 0.25}}' >> $ROPEWALK_USAGE; {APPEND}");
    let plan = format!(
        "{HEAD}{}{}",
        package("a", &paid, ""),
        package("b", &paid, "")
    );
    project.run(&plan).exits(0);
    project.verifies(&["revise", "--package", "b", "two"]);
    let third = project.verifies(&["revise", "--package", "a", "three"]);
    assert_eq!(third["total_cost"]["usd_micros"], 1_000_000);
    assert_eq!(third["earlier_runs"].as_array().unwrap().len(), 2);
    project.ropewalk(&["show"]).prints("has cost $1.00");
    project.ropewalk(&["list"]).prints("$1.00 in all");

    for run in &project.run_ids()[..2] {
        project.sql(&format!(
            "DELETE FROM events WHERE run = '{run}'; DELETE FROM runs WHERE id = '{run}'"
        ));
        project.sh(&format!("git update-ref -d refs/ropewalk/{run}/kept"));
    }
    project.sh("git gc -q --prune=now");
    project.commit(&[("other", "")]);
    let rebased = project.verifies(&["rebase"]);
    assert_eq!(launches(&rebased), [0, 0]);
    assert_eq!(
        project.file_at(&rebased["commit"], "a.txt"),
        "top\nfirst\nthree"
    );
    assert_eq!(project.file_at(&rebased["commit"], "b.txt"), "first\ntwo");
}

#[test]
fn without_a_planner_each_package_is_offered_the_feedback_and_may_change_nothing() {
    let project = project();
    let choosy = "grep -q 'Message.*for b' && echo more >> b.txt || touch b.txt";
    let plan = format!(
        "{HEAD}{}{}",
        package("a", "echo once > a.txt", ""),
        package("b", choosy, "")
    );
    project.run(&plan).exits(0);
    let revised = project.verifies(&["revise", "This is for b"]);
    assert_eq!(launches(&revised), [1, 1]);
    assert_eq!(project.file_at(&revised["commit"], "b.txt"), "more");
    project
        .ropewalk(&["revise", "For nobody"])
        .exits(0)
        .prints("the revision changed nothing");
    let named = project
        .ropewalk(&["revise", "--package", "a", "For a", "--json"])
        .exits(1);
    assert_eq!(named.package("a")["reason"], "no_change");
}

#[test]
fn the_planner_routes_the_feedback_and_an_invalid_answer_offers_it_to_all() {
    let project = project();
    let planner = "planner = 'router'\n\
        agents.router.command = '''grep -q 'about b' && echo 'packages = [\"b\"]' || echo Pardon'''\n";
    project
        .run(&format!("{planner}{}", two_packages()))
        .exits(0);
    assert_eq!(
        launches(&project.verifies(&["revise", "It is about b"])),
        [0, 1]
    );
    let unrouted = project.verifies(&["revise", "Unclear"]);
    assert_eq!(launches(&unrouted), [1, 1]);
    assert!(
        unrouted["notices"]
            .to_string()
            .contains("the planner chose no package")
    );
}

#[test]
fn a_revision_that_breaks_a_check_is_retried_and_no_other_package_is_blamed() {
    let project = project();
    let fixer = package("b", "echo fixed > b.txt", "checks = ['fixed']");
    let check = "checks.fixed.run = 'test -s b.txt && ! grep -q breaks a.txt'\n";
    project
        .run(&format!("{HEAD}{check}{}{fixer}", package("a", APPEND, "")))
        .exits(0);
    let first = project.run_ids().remove(0);
    for feedback in ["breaks", "bad"] {
        let revision = project.ropewalk(&["revise", &first, "--package", "a", feedback, "--json"]);
        assert_eq!(launches(&revision.exits(1).json()), [2, 0]);
    }
    project
        .ropewalk(&["revise", "More"])
        .exits(2)
        .prints("is not verified");
    project
        .ropewalk(&["resume", "--drop", "a"])
        .exits(2)
        .prints("in the result that this run revises");
}

#[test]
fn what_the_first_run_proved_is_proved_again() {
    let project = Project::new(&[("source.txt", "broken\n")]);
    let check = "[checks.new]\nrun = 'sh test.txt'\nexpect = 'fail-to-pass'\nwritten_by = 'test'\n";
    let writer = "grep -q 'Message.*weaken' && echo true > test.txt || echo 'grep -q fixed source.txt' > test.txt";
    let fixer = format!("grep -q fixed source.txt && {APPEND} || echo fixed > source.txt");
    let packages = package("source", &fixer, "checks = ['new']") + &package("test", writer, "");
    assert_eq!(
        project
            .run(&format!("{HEAD}{check}{packages}"))
            .exits(0)
            .json()["proved"],
        true
    );

    let revised = project.verifies(&["revise", "--package", "source", "A comment"]);
    assert_eq!(
        (&revised["proved"], launches(&revised)),
        (&json!(true), vec![1, 0])
    );
    let weakened = project.ropewalk(&["revise", "--package", "test", "weaken it", "--json"]);
    assert_eq!(
        weakened.exits(1).package("test")["reason"],
        "proves_nothing"
    );
}

#[test]
fn the_reviewer_the_reviser_and_the_judge_are_given_the_feedback() {
    let project = project();
    // The words are in lower case in the file, so only the feedback itself has them in capitals.
    let knows = "grep -q POLITE || ! grep -q polite a.txt";
    let agents = format!(
        "judge = 'judge'\n\
         agents.judge.command = '({knows}) && echo VERDICT: accept || echo VERDICT: reject'\n\
         agents.critic.command = '! grep -q POLITE || echo VERDICT: reject'\n"
    );
    let agent = "grep -q POLITE && echo polite $ROPEWALK_ATTEMPT >> a.txt || echo first >> a.txt";
    let reviewed = package("a", agent, "reviewer = 'critic'");
    project.run(&format!("{agents}{HEAD}{reviewed}")).exits(0);
    let revised = project.verifies(&["revise", "--package", "a", "Be POLITE"]);
    assert_eq!(
        project.file_at(&revised["commit"], "a.txt"),
        "top\nfirst\npolite 2"
    );
}

#[test]
fn feedback_may_be_a_list_but_not_a_mistyped_option() {
    let (project, _) = verified();
    project
        .ropewalk(&["revise", "--jsno"])
        .exits(2)
        .prints("no such option");
    let revised = project.verifies(&["revise", "- Say more", "--package", "b"]);
    assert_eq!(
        project.file_at(&revised["commit"], "b.txt"),
        "first\n- Say more"
    );
}
