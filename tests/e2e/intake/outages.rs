//! A forge that is down, that loses answers, or that limits the rate of requests.

use ropewalk_test_forges::{Fault, MockForge, TestForge};

use super::{READY, Team, new_project};
use crate::harness::{Daemon, wait_until};

fn take_down(forge: &MockForge) {
    forge.state().faults.extend([Fault::Fail; 100_000]);
}

#[test]
fn an_outage_before_the_run_and_another_at_its_delivery_lose_and_double_nothing() {
    let team = Team::on_github("");
    take_down(&team.forge);
    let issue = team.open_labelled_issue("write:issue hold:it");
    team.daemons[0].wait_for_stderr("repository acme/shop cannot be polled");
    {
        let mut state = team.forge.state();
        state.faults = [Fault::RateLimit, Fault::HangUp].into();
        // The first comment is created, and the answer is lost.
        state.comment_faults = [Fault::RateLimit, Fault::HangUp].into();
    }
    team.wait_for_status(issue, "Running");

    take_down(&team.forge);
    team.project.write("../flag", "hold:it");
    team.daemons[0].wait_for_stderr("set aside");
    team.forge.state().faults.clear();
    team.wait_for_status(issue, READY);
    assert_eq!(team.file_in_pull_request("words"), "first\nwrite:issue");
    assert_eq!(team.run_count(), 1);
}

#[test]
fn an_idle_daemon_that_watches_100_repositories_uses_githubs_rate_limit_once_for_each() {
    let mut project = new_project();
    let github = MockForge::github(&project.sibling_path(""), &[]);
    for (name, value) in github.environment() {
        project = project.with_env(name, &value);
    }
    let urls = (0..100).map(|index| github.add_repository(&format!("r{index}")).remote_url());
    project.set_policy(&format!(
        "[tenants.web]\nrepositories = {:?}\npull_requests = true\nintake.poll = '100ms'",
        urls.collect::<Vec<_>>()
    ));
    let _daemons = [(); 2].map(|()| Daemon::start(&project, &["--lease", "1h"]));
    wait_until("1,000 polls", || github.state().methods.len() >= 1000);
    wait_until("every repository", || {
        github.state().counted_requests >= 100
    });
    assert_eq!(github.state().counted_requests, 100);
}

#[test]
fn a_pull_request_that_waits_for_its_review_uses_none_of_githubs_rate_limit() {
    let team = Team::on_github("");
    let issue = team.open_labelled_issue("write:issue");
    team.wait_for_status(issue, READY);
    let counted_after_more_requests = || {
        let start = team.forge.state().methods.len();
        wait_until("more polls", || {
            team.forge.state().methods.len() > start + 30
        });
        team.forge.state().counted_requests
    };
    assert_eq!(counted_after_more_requests(), counted_after_more_requests());
}
