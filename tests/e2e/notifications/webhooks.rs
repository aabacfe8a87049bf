//! The tenants' webhooks, against a mock of Slack.

use serde_json::json;

use super::mock_slack::{MockSlack, Post, SECRET_PATH};
use crate::daemon::{QUICK, plan};
use crate::harness::{Daemon, Project, can_run};

const SECRET: &str = "whsec_bWFkZSB1cCBmb3IgdGhlc2UgdGVzdHMgYWxvbmUh";
const POLICY: &str = "
    [tenants.web]
    repositories = ['{root}']
    agents = ['command']

    [webhooks]
    web = { url_env = 'WEB_URL', secret_env = 'WEBHOOK_SECRET' }
    operator = { url_env = 'OPERATOR_URL', secret_env = 'WEBHOOK_SECRET' }";

fn project_with(url_variable: &str, slack: &MockSlack) -> Project {
    let project = Project::new(&[("README", "")])
        .with_env(url_variable, &slack.url)
        .with_env("WEBHOOK_SECRET", SECRET);
    project.set_policy(POLICY);
    project
}

/// Computes the signature with Python, and so without any of Ropewalk's code.
#[track_caller]
fn assert_is_signed(project: &Project, post: &Post) {
    let script = "import base64, hmac, sys; \
        key = base64.b64decode(sys.argv[1].removeprefix('whsec_')); \
        digest = hmac.digest(key, '.'.join(sys.argv[2:]).encode(), 'sha256'); \
        print('v1,' + base64.b64encode(digest).decode(), end='')";
    let signed = [post.header("webhook-id"), post.header("webhook-timestamp")];
    let mut python = project.command("python3");
    python.args(["-c", script, SECRET]).args(signed);
    let expected = python.arg(&post.body).output().unwrap().stdout;
    assert_eq!(post.header("webhook-signature").as_bytes(), expected);
}

#[test]
fn a_tenants_webhook_is_signed_and_retried_and_holds_up_no_run_or_other_tenant() {
    if !can_run("python3 --version") {
        return;
    }
    let [web, operator] = [(); 2].map(|()| MockSlack::start());
    let project = project_with("WEB_URL", &web).with_env("OPERATOR_URL", &operator.url);
    let daemon = Daemon::start(&project, &["--runs", "1"]);
    let token = project.sh("$ROPEWALK token create web");
    let goal = "Fix <!channel> & <https://example.com|this>";
    let body =
        json!({ "repository": project.root(), "plan": plan(QUICK).replace("Write a", goal) });
    let submitted = daemon.call(&token, "POST /v1/runs", &body.to_string());
    let run = submitted.assert_is(201, "").json()["run"].clone();

    let mut first_try = web.next_post();
    let operators_run = project.submit(&plan(QUICK), &[]);
    project.ropewalk(&["wait", &operators_run]).exits(0);
    let mut post = operator.next_post();
    post.answer(200);
    let payload = &post.json()["metadata"]["event_payload"];
    assert_eq!(payload["run"], operators_run);

    first_try.answer(429);
    let mut post = web.next_post();
    post.answer(200);
    assert_eq!(post.header("webhook-id"), first_try.header("webhook-id"));
    assert_is_signed(&project, &post);
    let message = post.json();
    let text = message["text"].as_str().unwrap();
    assert!(text.contains("Fix &lt;!channel&gt; &amp; &lt;https://example.com|this&gt;"));
    assert_eq!(message["mrkdwn"], false);
    let payload = &message["metadata"]["event_payload"];
    assert_eq!(payload["run"], run);
    assert_eq!([&payload["tenant"], &payload["goal"]], ["web", goal]);

    daemon.wait_for_stderr("the webhook of web failed, and is tried again");
    let log = daemon.process.stderr();
    assert!(!log.contains(SECRET_PATH) && !log.contains(SECRET), "{log}");
    drop(daemon);
    project.assert_nothing_is_left();
    assert!(!web.has_unread_post() && !operator.has_unread_post());
}

#[test]
fn a_refused_post_is_not_repeated() {
    let slack = MockSlack::start();
    let project = project_with("OPERATOR_URL", &slack);
    project.run(&plan(QUICK)).exits(0);
    slack.next_post().answer(404);
    project.assert_nothing_is_left();
    assert!(!slack.has_unread_post());
}

#[test]
fn a_test_notification_names_what_is_wrong_and_shows_no_secret() {
    let slack = MockSlack::start();
    let project = project_with("WEB_URL", &slack);
    for (status, code, text) in [
        (Some(200), 0, "Notified the webhook of web."),
        (Some(410), 1, "its server answered 410"),
        (None, 1, "its server cannot be reached"),
    ] {
        let notify = project.spawn(&["notify", "--tenant", "web"]);
        let mut post = slack.next_post();
        if let Some(status) = status {
            post.answer(status);
        }
        drop(post);
        let output = notify.wait().exits(code).prints(text);
        assert!(!output.to_string().contains(SECRET_PATH), "{output}");
    }
    let notify = project.ropewalk(&["notify"]).exits(1);
    notify.prints("the variable OPERATOR_URL is not set");
}

#[test]
fn a_policy_with_a_url_or_an_unknown_tenant_in_its_webhooks_is_refused() {
    let project = Project::new(&[]);
    for (tenant, url_env, cause) in [
        ("operator", "https://example.com/x", "and not its value"),
        ("wbe", "URL", "a tenant that the policy does not have"),
    ] {
        let policy = format!("webhooks.{tenant} = {{ url_env = '{url_env}', secret_env = 'S' }}");
        project.write("../policy.toml", policy);
        let set = project.ropewalk(&["policy", "set", "../policy.toml"]);
        set.exits(2).prints(cause);
    }
    let notify = project.ropewalk(&["notify"]).exits(2);
    notify.prints("nothing receives the notifications of operator");
}
