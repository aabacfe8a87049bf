//! A review with several rounds.

use super::{dollars, plan, project, result};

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
