//! A review with several rounds.

use super::{NO_WORSE_SUITE, dollars, plan, project, result};

/// The reviewer asks for the first of two words that the file lacks. The worker writes every word
/// that its prompt asks for.
const TWO_FINDINGS: &str = r#"
    reviewer = "critic"
    agents.critic.command = '''
    {spend}
    for word in one two; do grep -qw $word a || { echo "Add $word"; exit; }; done
    echo VERDICT: accept'''
    checks.made.run = "cat a"
    [[packages]]
    id = "a"
    writes = ["a"]
    command = '''{spend}; echo draft $(sed -n 's/^Add //p') > a'''"#;

#[test]
fn a_review_goes_on_until_the_reviewer_accepts_or_a_limit_is_reached() {
    for (limits, content, revisions, cost) in [
        ("limits.attempts = 9", "draft one two", 2, 6),
        ("limits.attempts = 3", "draft one two", 2, 5),
        ("limits.attempts = 2", "draft one", 1, 3),
        ("limits.attempts = 9\nreview_rounds = 1", "draft one", 1, 3),
    ] {
        let project = project();
        let run = project
            .run(&plan(&format!("{limits}{TWO_FINDINGS}")))
            .exits(0);
        assert_eq!(result(&project, &run), content, "{limits}");
        let package = run.package("a");
        assert_eq!(package["revised"], true);
        assert_eq!(package["revisions"], revisions, "{limits}");
        assert_eq!(dollars(&package), cost, "{limits}");
    }
}

#[test]
fn a_worse_revision_is_made_again_unless_it_failed_a_hidden_check_or_changed_nothing() {
    for (first_revision, content, revisions) in [
        ("unlisted hidden", "listed unlisted hidden better", 2),
        ("listed hidden", "listed unlisted hidden better", 2),
        ("listed unlisted", "listed unlisted hidden", 1),
        ("listed", "listed unlisted hidden", 1),
        ("listed unlisted hidden", "listed unlisted hidden", 1),
    ] {
        let project = project();
        let run = project.run(&plan(&format!(
            r#"reviewer = "critic"
            limits.attempts = 5
            agents.critic.command = "grep -qw better a || echo Improve it"
            checks.listed.run = "grep -qw listed a || {{ echo A word is missing; false; }}"
            checks.unlisted.run = "grep -qw unlisted a || {{ echo A word is missing; false; }}"
            checks.unseen = {{ run = "grep -qw hidden a", hidden = true }}
            [[packages]]
            id = "a"
            writes = ["a"]
            checks = ["listed", "unseen"]
            command = '''
            case $ROPEWALK_ATTEMPT$(cat) in
              1*) echo listed unlisted hidden ;;
              2*) echo {first_revision} ;;
              3*"Improve it"*discarded*"A word is missing"*) echo listed unlisted hidden better ;;
            esac > a'''"#
        )));
        let run = run.exits(0);
        assert_eq!(result(&project, &run), content, "{first_revision}");
        assert_eq!(run.package("a")["revisions"], revisions, "{first_revision}");
    }
}

/// The check `new` needs both packages, so it cannot run on a revision of `a` alone. `attempts` has
/// what the first attempt, its revision and the second attempt write.
pub fn fix_with_separate_test(attempts: [&str; 3], settings: &str) -> String {
    let [first, revision, second] = attempts;
    plan(&format!(
        r#"{settings}
        agents.critic.command = "grep -q second a || echo Shorten it"
        checks.new = {{ run = "sh test", expect = "fail-to-pass", written_by = "tests" }}
        [[packages]]
        id = "tests"
        writes = ["test"]
        command = "echo 'grep -qs fix a' > test"
        [[packages]]
        id = "a"
        writes = ["a"]
        checks = ["new"]
        reviewer = "critic"
        command = """
        case $(cat) in
          *"was undone"*) echo {second} ;; *"Shorten it"*) echo {revision} ;; *) echo {first} ;;
        esac > a""""#
    ))
}

#[test]
fn a_revision_that_breaks_the_merged_work_gives_way_to_the_original() {
    let project = project();
    let plan = fix_with_separate_test(["long fix", "short", "unused"], "limits.attempts = 1");
    let run = project.run(&plan).exits(0);
    assert_eq!(result(&project, &run), "long fix");
    assert_eq!(run.package("a")["attempts"], 1);
    assert_eq!(run.package("a")["revised"], false);
    assert_eq!(run.json()["proved"], true);
    assert_eq!(project.events_of_kind("review_given").len(), 1);
    project
        .ropewalk(&["log"])
        .prints("undid the revision of a: check new");
    project
        .ropewalk(&["show"])
        .prints("revision of package a, and none could be kept: Shorten it");
}

#[test]
fn if_the_original_fails_on_the_merged_work_too_only_one_attempt_is_used() {
    let project = project();
    let plan = fix_with_separate_test(["long", "short", "second fix"], "limits.attempts = 2");
    let run = project.run(&plan).exits(0);
    assert_eq!(result(&project, &run), "second fix");
    assert_eq!(run.package("a")["attempts"], 2);
    assert!(!run.stdout.contains("none could be kept"));
}

#[test]
fn a_revision_that_fails_a_hidden_check_on_the_merged_work_is_not_undone() {
    let project = project();
    let hidden = "checks.unseen = { run = '! grep -qs short a', hidden = true }";
    let plan = fix_with_separate_test(["long fix", "short fix", "unused"], hidden);
    assert_eq!(project.run(&plan).exits(1).package("a")["attempts"], 1);
}

#[test]
fn a_revision_cannot_unfix_a_test_that_may_go_on_failing() {
    for (revision, content) in [("one", "one two"), ("two one", "two one")] {
        let project = project();
        let run = project.run(&plan(&format!(
            r#"reviewer = "critic"
            agents.critic.command = "echo Improve it"
            {NO_WORSE_SUITE}
            [[packages]]
            id = "a"
            writes = ["a"]
            command = "[ $ROPEWALK_ATTEMPT = 1 ] && echo one two > a || echo {revision} > a""#
        )));
        let run = run.exits(0);
        assert_eq!(result(&project, &run), content);
        let has_note = run.stdout.contains("none could be kept: Improve it");
        assert_eq!(has_note, content != revision);
    }
}

#[test]
fn a_command_is_shown_the_change_that_it_has_to_revise() {
    let project = project();
    let run = project.run(&plan(
        r#"reviewer = "critic"
        agents.critic.command = "echo Improve it"
        checks.made.run = "cat a"
        [[packages]]
        id = "a"
        writes = ["a"]
        command = '''echo $(sed -n 's/^+draft$/draft/p') draft > a'''"#,
    ));
    assert_eq!(result(&project, &run.exits(0)), "draft draft");
}

#[test]
fn the_report_says_that_the_budget_left_a_change_unreviewed() {
    let project = project();
    project
        .run(&plan(&format!("limits.usd = 1{TWO_FINDINGS}")))
        .exits(0)
        .prints("package a was not reviewed: the budget is spent");
}

#[test]
fn a_package_that_a_users_revision_leaves_unchanged_is_not_reviewed_again() {
    let project = project();
    let plan = plan(
        r#"reviewer = "critic"
        agents.critic.command = "true"
        checks.made.run = "true"
        packages = [
            { id = "a", writes = ["a"], command = "echo line >> a" },
            { id = "b", writes = ["b"], command = "echo line > b" },
        ]"#,
    );
    project.run(&plan).exits(0);
    project.ropewalk(&["revise", "More"]).exits(0);
    assert_eq!(project.events_of_kind("review_given").len(), 1);
}
