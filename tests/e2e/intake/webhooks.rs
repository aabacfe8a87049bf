//! Webhooks make a poll come at once. In these tests, no second poll comes without one.

use ropewalk_test_forges::{BOT, Gitea, MockForge};
use serde_json::json;

use super::{READY, Team, new_project};
use crate::harness::{Daemon, wait_until};

const SECRET: &str = "dummy-webhook-secret";
const KEYS: &str = "intake.poll = '24h'\nintake.webhook_secret_env = 'WEBHOOK_SECRET'";

#[test]
fn a_real_giteas_webhook_to_one_daemon_makes_another_poll() {
    let Some(gitea) = Gitea::start() else { return };
    let project = new_project().with_env("WEBHOOK_SECRET", SECRET);
    let mut team = Team::new(project, gitea, KEYS);
    let first = team.open_labelled_issue("fail:");
    team.daemons
        .push(Daemon::start(&team.project, &["--lease", "1h"]));
    team.wait_for_status(first, "Failed");

    team.daemons
        .push(Daemon::start(&team.project, &["--lease", "1h"]));
    let url = format!("http://{}/v1/webhooks/web", team.daemons[1].address);
    let config = json!({ "url": url, "content_type": "json", "secret": SECRET });
    let hook = json!({ "type": "gitea", "active": true, "events": ["issues"], "config": config });
    team.forge.call_repository(BOT, "POST hooks", hook);
    let second = team.open_labelled_issue("write:issue");
    team.wait_for_status(second, READY);
}

#[test]
fn a_forged_repeated_or_oversized_webhook_is_refused() {
    let project = new_project().with_env("WEBHOOK_SECRET", SECRET);
    let gitlab = MockForge::gitlab(&project.sibling_path(""), &[]).with_empty_repository();
    let mut team = Team::new(project, gitlab, KEYS);
    team.daemons.push(Daemon::start(&team.project, &[]));
    wait_until("the first poll", || !team.forge.state().methods.is_empty());
    let issue = team.open_labelled_issue("write:issue");

    let body = r#"{"project": {"path_with_namespace": "Acme/Shop"}}"#;
    let send = |tenant: &str, header: &str, body: &str| {
        let rest = format!("{header}\r\ncontent-length: {}\r\n\r\n{body}", body.len());
        team.daemons[0].send("", &format!("POST /v1/webhooks/{tenant}"), &rest)
    };
    let genuine = format!("x-gitlab-token: {SECRET}");
    let forged = format!("x-hub-signature-256: sha256={}", "0".repeat(64));
    for (tenant, header) in [
        ("web", forged.as_str()),
        ("web", "x-gitlab-token: wrong"),
        ("nobody", "x-gitlab-token: "),
        ("operator", &genuine),
    ] {
        send(tenant, header, body).assert_is(401, "signature");
    }
    let oversized = format!("{genuine}\r\ncontent-length: 2000000\r\n\r\n");
    let response = team.daemons[0].send("", "POST /v1/webhooks/web", &oversized);
    response.assert_is(413, "larger than 1 MiB");
    send("web", &genuine, "payload=x").assert_is(400, "application/json");
    assert_eq!(team.forge.state().methods.len(), 1);

    send("web", &genuine, body).assert_is(202, "");
    send("web", &genuine, body).assert_is(409, "received before");
    team.wait_for_status(issue, READY);
    assert_eq!(team.run_count(), 1);
}
