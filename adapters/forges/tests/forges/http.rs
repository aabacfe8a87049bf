//! Paging, conditional requests, rate limits, redirects and faults, against the mocks.

use std::time::Duration;

use ropewalk_forges::{ForgeError, MAX_LOG_TAIL_BYTES, Retry};
use ropewalk_test_forges::{Fault, MAINTAINER, TestForge};

use crate::helpers::{Checkout, connect, connect_with, mocks, new_pull_request};

#[tokio::test]
async fn a_page_that_is_added_after_a_full_one_is_read() {
    for (mock, _root) in mocks() {
        let forge = connect(&mock);
        let number = mock.open_issue(MAINTAINER, "Title", "");
        let mut total = 0;
        for added in [100, 1, 0, 150] {
            for _ in 0..added {
                mock.comment(MAINTAINER, number, "Text");
            }
            total += added;
            assert_eq!(forge.comments(number).await.unwrap().len(), total);
        }
    }
}

#[tokio::test]
async fn an_error_says_when_to_retry_and_whether_something_may_have_been_written() {
    for (mock, _root) in mocks() {
        let forge = connect(&mock);
        let issue = mock.open_issue(MAINTAINER, "Title", "");
        for (fault, retry, may_have_written) in [
            (Fault::Fail, Retry::Soon, true),
            (Fault::HangUp, Retry::Soon, true),
            (
                Fault::RateLimit,
                Retry::After(Duration::from_secs(1)),
                false,
            ),
        ] {
            mock.state().faults.extend([fault, fault]);
            let read = forge.comments(issue).await.unwrap_err();
            assert_eq!((read.retry(), read.may_have_written()), (retry, false));
            let write = forge.create_comment(issue, "Text").await.unwrap_err();
            assert_eq!(
                (write.retry(), write.may_have_written()),
                (retry, may_have_written)
            );
        }
        assert_eq!(forge.comments(issue).await.unwrap().len(), 1);

        mock.state().faults.push_back(Fault::Oversized);
        assert!(matches!(
            forge.comments(issue).await,
            Err(ForgeError::TooLarge { .. })
        ));
        // The mock's limit is reset after ten minutes.
        mock.state().rate_limit = 0;
        let limited = forge.comments(issue).await.unwrap_err();
        assert!(
            matches!(limited.retry(), Retry::After(pause) if pause.as_secs() > 300),
            "{limited}"
        );
    }
}

#[tokio::test]
async fn neither_a_redirect_nor_a_paging_link_leads_to_another_server() {
    let [(other, _other_root), _] = mocks();
    for (mock, _root) in mocks() {
        let forge = connect(&mock);
        mock.state().faults.push_back(Fault::Redirect);
        forge.current_user().await.unwrap();

        mock.state().link_origin = other.url.clone();
        mock.state().faults.push_back(Fault::Redirect);
        let refusal = forge.current_user().await.unwrap_err();
        assert!(refusal.to_string().contains("another server"), "{refusal}");
        for _ in 0..101 {
            mock.add_label(MAINTAINER, mock.open_issue(MAINTAINER, "Title", ""), "go");
        }
        assert_eq!(forge.open_issues_with_label("go").await.unwrap().len(), 101);
    }
    assert!(other.state().methods.is_empty());
}

#[tokio::test]
async fn a_failed_job_has_the_end_of_its_log_and_the_log_server_gets_no_token() {
    let mocks = mocks();
    for (mock, _root) in &mocks {
        let forge = connect(mock);
        let commit = Checkout::new(mock).push("checked", "text");
        mock.fail_job(&commit, "test", &format!("{}FAILED.", "é".repeat(500_000)));
        let failed = forge.failed_checks(&commit).await.unwrap();
        let tail = forge
            .job_log_tail(failed[0].job_id.unwrap())
            .await
            .unwrap()
            .unwrap();
        assert!(tail.starts_with('é') && tail.ends_with("éFAILED."));
        assert_eq!(tail.len(), MAX_LOG_TAIL_BYTES - 1);
        assert_eq!(forge.job_log_tail(9999).await.unwrap(), None);
    }
    assert_eq!(mocks[0].0.state().log_server_authorizations, [None]);
}

#[tokio::test]
async fn a_token_that_cannot_read_check_runs_finds_the_same_failed_jobs_on_github() {
    let [(github, _root), _] = mocks();
    let forge = connect(&github);
    let commit = Checkout::new(&github).push("checked", "text");
    github.fail_job(&commit, "test", "FAILED.");
    github.set_status(&commit, "lint", false, "Two warnings");
    let failed = forge.failed_checks(&commit).await.unwrap();
    assert_eq!(failed.len(), 2);
    github.state().has_fine_grained_token = true;
    assert_eq!(forge.failed_checks(&commit).await.unwrap(), failed);
}

#[tokio::test]
async fn a_pull_request_from_a_fork_is_told_apart_from_one_with_the_same_branch_name() {
    for (mock, root) in mocks() {
        let checkout = Checkout::new(&mock);
        checkout.push("change", "text");
        checkout.sh(&format!(
            "git clone -q --bare . {}/me/shop.git",
            root.path().display()
        ));
        let remote = mock.remote_url();
        let remotes = [remote.as_str(), &remote.replace("acme", "me")];
        let from_fork = connect_with(remotes, &[], &mock.environment()).unwrap();
        let opened = from_fork
            .open_pull_request(&new_pull_request("change"))
            .await
            .unwrap();
        assert_eq!(
            from_fork.find_pull_request("change").await.unwrap(),
            Some(opened)
        );
        assert_eq!(
            connect(&mock).find_pull_request("change").await.unwrap(),
            None
        );
    }
}
