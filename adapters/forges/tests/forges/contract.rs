//! What every implementation of `Forge` must do. Each forge gets the same steps.

use ropewalk_forges::{
    Forge, ForgeError, ForgeKind, LineComment, Mergeability, NewPullRequest, PullRequestState,
    PullRequestUpdate, Retry, TextSinceLabel,
};
use ropewalk_test_forges::{BOT, Gitea, MAINTAINER, OUTSIDER, REPOSITORY, TestForge};

use crate::helpers::{Checkout, connect, connect_with, eventually, mocks, new_pull_request};

const LABEL: &str = "for ropewalk";

#[tokio::test]
async fn a_real_gitea_keeps_the_contract() {
    let Some(gitea) = Gitea::start() else { return };
    check_contract(&gitea, ForgeKind::Gitea).await;

    // Gitea refuses to tell a token without administrator's rights who else may write.
    let remote = gitea.remote_url();
    let variables = [
        ("GITEA_URL", gitea.url.clone()),
        ("GITEA_TOKEN", gitea.create_token(MAINTAINER)),
    ];
    let as_writer = connect_with([&remote, &remote], &[], &variables).unwrap();
    let bot = connect(&gitea).current_user().await.unwrap();
    assert_eq!(
        as_writer.has_write_access(&bot).await.unwrap_err().retry(),
        Retry::Never
    );
}

#[tokio::test]
async fn a_real_gitea_shows_an_owner_who_may_push_as_a_member_of_a_team() {
    let Some(gitea) = Gitea::start() else { return };
    let member = |login: &str, parts, is_old_team| ropewalk_forges::User {
        id: gitea.add_team_member(login, parts, is_old_team),
        login: login.to_owned(),
    };
    let developer = member("developer", &["repo.code", "repo.issues"], false);
    let triager = member("triager", &["repo.pulls", "repo.issues"], false);
    let old_triager = member("old-triager", &["repo.issues"], true);
    let request = "GET collaborators/old-triager/permission";
    let reported = gitea.call_repository(BOT, request, Default::default());
    assert_eq!(reported["permission"], "write");
    let forge = connect(&gitea);
    let issue = forge.issue(gitea.open_issue(MAINTAINER, "Title", ""));
    let collaborator = issue.await.unwrap().author;

    let who_may_push = async || {
        let mut logins = Vec::new();
        for user in [&collaborator, &developer, &triager, &old_triager] {
            if forge.has_write_access(user).await.unwrap() {
                logins.push(user.login.clone());
            }
        }
        logins
    };
    assert_eq!(who_may_push().await, [MAINTAINER]);
    gitea.make_owner(BOT);
    assert_eq!(who_may_push().await, [MAINTAINER, "developer"]);
}

#[tokio::test]
async fn a_real_gitea_gives_the_log_of_a_failed_job_to_an_owner() {
    let Some(gitea) = Gitea::start() else { return };
    let commit = Checkout::new(&gitea).sh(
        r#"mkdir -p .gitea/workflows
        echo '{on: push, jobs: {test: {runs-on: scripted, steps: [run: "false"]}}}' > .gitea/workflows/ci.yml
        git add .; git commit -qm Test; git push -q origin main; git rev-parse HEAD"#,
    );
    gitea.fail_next_job("Two tests failed");
    let forge = connect(&gitea);
    let read = async || forge.failed_checks(&commit).await.unwrap();
    eventually("the failure", async || read().await.len() == 1).await;
    assert_eq!(read().await[0].job_id, None);

    gitea.make_owner(BOT);
    let job_id = read().await[0].job_id.unwrap();
    let tail = forge.job_log_tail(job_id).await.unwrap().unwrap();
    assert!(tail.ends_with("Two tests failed\n"), "{tail}");
}

#[tokio::test]
async fn the_mock_of_github_keeps_the_contract() {
    let [(github, _root), _] = mocks();
    check_contract(&github, ForgeKind::GitHub).await;
}

#[tokio::test]
async fn the_mock_of_gitlab_keeps_the_contract() {
    let [_, (gitlab, _root)] = mocks();
    check_contract(&gitlab, ForgeKind::GitLab).await;
}

async fn check_contract(server: &dyn TestForge, kind: ForgeKind) {
    let checkout = Checkout::new(server);
    let client = connect(server);
    let forge = client.as_ref();
    assert_eq!((forge.kind(), forge.repository()), (kind, REPOSITORY));
    assert_eq!(forge.current_user().await.unwrap().login, BOT);
    check_issue_lists(server, forge).await;
    check_labelling(server, forge).await;
    check_comments_and_access(server, forge).await;
    check_pull_requests(server, forge, &checkout).await;
    check_reviews(server, forge, &checkout).await;
    check_statuses(server, forge, &checkout).await;
}

async fn check_issue_lists(server: &dyn TestForge, forge: &dyn Forge) {
    let unlabelled = server.open_issue(OUTSIDER, "Not this", "");
    assert_eq!(forge.open_issues_with_label(LABEL).await.unwrap(), []);
    assert_eq!(
        forge.labelled_issue(unlabelled, LABEL, 0).await.unwrap(),
        None
    );

    // These are more than the test's Gitea returns in one page.
    let numbers = [(); 7].map(|()| server.open_issue(OUTSIDER, "Title", "Body"));
    for number in numbers {
        server.add_label(MAINTAINER, number, LABEL);
    }
    server.close_issue(numbers[0]);
    let listed = forge.open_issues_with_label(LABEL).await.unwrap();
    let mut listed: Vec<_> = listed.iter().map(|issue| issue.number).collect();
    listed.sort();
    assert_eq!(listed, numbers[1..]);

    let closed = forge.issue(numbers[0]).await.unwrap();
    assert_eq!(
        [&closed.title, &closed.body, &closed.author.login],
        ["Title", "Body", OUTSIDER]
    );
    assert!(!closed.is_open && closed.has_label(LABEL));
    let missing = forge.issue(9999).await.unwrap_err();
    assert!(
        missing.is_not_found() && missing.retry() == Retry::Never,
        "{missing}"
    );
}

async fn check_labelling(server: &dyn TestForge, forge: &dyn Forge) {
    let number = server.open_issue(OUTSIDER, "Title", "Body");
    let read = async || forge.labelled_issue(number, LABEL, 0).await.unwrap();
    let is_gitea = forge.kind() == ForgeKind::Gitea;
    server.edit_issue(OUTSIDER, number, Some("Better title"), Some("Better body"));
    server.add_label(MAINTAINER, number, LABEL);
    let first = read().await.unwrap();
    assert_eq!(
        [&first.labelled_by.login, &first.issue.body],
        [MAINTAINER, "Better body"]
    );
    // Gitea writes the event and the issue's time separately, and a second may end between them.
    let is_split = is_gitea && first.text == TextSinceLabel::Unknown;
    assert!(first.text == TextSinceLabel::Unchanged || is_split);
    let again = forge.labelled_issue(number, LABEL, first.event_id).await;
    assert_eq!(again.unwrap(), None);

    server.edit_issue(OUTSIDER, number, None, Some("Something else"));
    server.comment(OUTSIDER, number, "A later comment must not hide the edit.");
    let expected = if is_gitea {
        TextSinceLabel::Unknown
    } else {
        TextSinceLabel::Edited
    };
    assert_eq!(read().await.unwrap().text, expected);

    server.remove_label(MAINTAINER, number, LABEL);
    assert_eq!(read().await, None);
    server.add_user("second-maintainer", true);
    server.add_label("second-maintainer", number, LABEL);
    let second = read().await.unwrap();
    assert_eq!(second.labelled_by.login, "second-maintainer");
    assert!(second.event_id > first.event_id);
    assert_ne!(second.text, TextSinceLabel::Edited);

    server.edit_issue(OUTSIDER, number, Some("Another title"), None);
    assert_eq!(read().await.unwrap().text, TextSinceLabel::Edited);
}

async fn check_comments_and_access(server: &dyn TestForge, forge: &dyn Forge) {
    let number = server.open_issue(OUTSIDER, "Title", "Body");

    // GitLab would take the second line for a command.
    let created = forge
        .create_comment(number, "Queued\n/close")
        .await
        .unwrap();
    for user in [MAINTAINER, OUTSIDER].repeat(3) {
        server.comment(user, number, "Thanks");
    }
    forge
        .edit_comment(number, created.id, "Running ✓")
        .await
        .unwrap();
    assert_eq!(
        server.comments(number)[0],
        (BOT.to_owned(), "Running ✓".to_owned())
    );
    let comments = forge.comments(number).await.unwrap();
    assert_eq!((comments.len(), comments[0].id), (7, created.id));
    assert_eq!(comments[0].author, forge.current_user().await.unwrap());
    assert!(forge.has_write_access(&comments[1].author).await.unwrap());
    assert!(!forge.has_write_access(&comments[2].author).await.unwrap());
    let stranger = ropewalk_forges::User {
        id: 9999,
        login: "nobody".to_owned(),
    };
    assert!(!forge.has_write_access(&stranger).await.unwrap());

    let refusal = forge.create_comment(number, "").await.unwrap_err();
    assert!(
        refusal.retry() == Retry::Never && !refusal.may_have_written(),
        "{refusal}"
    );
    assert!(
        forge
            .edit_comment(number, 9999, "Text")
            .await
            .unwrap_err()
            .is_not_found()
    );
}

async fn check_pull_requests(server: &dyn TestForge, forge: &dyn Forge, checkout: &Checkout) {
    let branch = "ropewalk/write-a";
    checkout.push(branch, "ours");
    assert_eq!(forge.find_pull_request(branch).await.unwrap(), None);
    let number = forge
        .open_pull_request(&new_pull_request(branch))
        .await
        .unwrap()
        .number;
    let duplicate = forge.open_pull_request(&new_pull_request(branch)).await;
    assert!(
        matches!(
            duplicate,
            Err(ForgeError::Refused {
                may_be_duplicate: true,
                ..
            })
        ),
        "{duplicate:?}"
    );
    assert!(
        forge
            .open_pull_request(&new_pull_request("missing"))
            .await
            .is_err()
    );

    let read = async || forge.pull_request(number).await.unwrap();
    eventually("no conflict", async || {
        read().await.mergeability == Mergeability::Mergeable
    })
    .await;
    checkout.push("main", "theirs");
    eventually("a conflict", async || {
        read().await.mergeability == Mergeability::Conflicting
    })
    .await;
    let rebased = checkout.push(branch, "both");
    eventually("the rebase", async || {
        let pull = read().await;
        pull.head_commit == rebased && pull.mergeability == Mergeability::Mergeable
    })
    .await;

    // GitLab would take the second line for a command.
    let body = "New text\n/merge";
    checkout.sh("git push -q origin main:refs/heads/release");
    forge
        .update_pull_request(
            number,
            &PullRequestUpdate {
                body,
                base: Some("release"),
            },
        )
        .await
        .unwrap();
    let found = forge.find_pull_request(branch).await.unwrap().unwrap();
    assert_eq!(
        (found.number, found.state),
        (number, PullRequestState::Open)
    );
    assert!(
        found.base == "release" && found.body.starts_with("New text"),
        "{found:?}"
    );

    server.close_pull_request(number);
    let found = forge.find_pull_request(branch).await.unwrap().unwrap();
    assert_eq!(
        (found.state, found.head_commit),
        (PullRequestState::Closed, rebased)
    );
    let draft = NewPullRequest {
        body,
        is_draft: true,
        ..new_pull_request(branch)
    };
    let second = forge.open_pull_request(&draft).await.unwrap();
    let found = forge.find_pull_request(branch).await.unwrap().unwrap();
    assert_eq!(
        (found.url, found.state),
        (second.url, PullRequestState::Open)
    );
    assert_eq!(server.pull_requests().len(), 2);
}

async fn check_reviews(server: &dyn TestForge, forge: &dyn Forge, checkout: &Checkout) {
    checkout.push("reviewed", "reviewed");
    let number = forge
        .open_pull_request(&new_pull_request("reviewed"))
        .await
        .unwrap()
        .number;
    let read = async || forge.reviews_requesting_changes(number).await.unwrap();
    assert_eq!(read().await, []);
    server.request_changes(MAINTAINER, number, "Not yet", &[("a.txt", 1, "Say more")]);
    server.request_changes(OUTSIDER, number, "I object", &[]);
    let reviews = read().await;
    let summaries: Vec<_> = reviews
        .iter()
        .map(|review| [&review.author.login, &review.body])
        .collect();
    assert_eq!(summaries, [[MAINTAINER, "Not yet"], [OUTSIDER, "I object"]]);
    let expected = LineComment {
        path: "a.txt".to_owned(),
        line: Some(1),
        body: "Say more".to_owned(),
    };
    assert_eq!(reviews[0].comments, [expected]);

    server.request_changes(MAINTAINER, number, "Still not", &[]);
    let latest = read().await.pop().unwrap();
    assert!(
        latest.id != reviews[0].id && latest.body == "Still not" && latest.comments.is_empty(),
        "{latest:?}"
    );
    server.approve(MAINTAINER, number);
    assert_eq!(read().await, reviews[1..]);
}

async fn check_statuses(server: &dyn TestForge, forge: &dyn Forge, checkout: &Checkout) {
    let commit = checkout.push("checked", "checked");
    assert_eq!(forge.failed_checks(&commit).await.unwrap(), []);
    for index in 0..6 {
        server.set_status(
            &commit,
            &format!("check {index}"),
            false,
            "Two tests failed",
        );
    }
    server.set_status(&commit, "lint", false, "");
    server.set_status(&commit, "lint", true, "");
    let failed = forge.failed_checks(&commit).await.unwrap();
    assert_eq!(failed.len(), 6, "{failed:?}");
    assert!(
        failed.iter().all(
            |check| check.name.starts_with("check ") && check.description == "Two tests failed"
        )
    );
}
