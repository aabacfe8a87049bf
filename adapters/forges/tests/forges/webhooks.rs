//! The signatures of webhooks.

use std::io::{BufRead, BufReader, Read};
use std::net::TcpListener;
use std::time::{SystemTime, UNIX_EPOCH};

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use hmac::{Hmac, KeyInit, Mac};
use reqwest::header::{HeaderMap, HeaderName};
use ropewalk_forges::{MAX_WEBHOOK_BYTES, WebhookError, verify_webhook};
use ropewalk_test_forges::{BOT, Gitea, OUTSIDER, REPOSITORY, TestForge};
use serde_json::json;

use crate::helpers::eventually;

const GITLAB_BODY: &[u8] =
    br#"{"project": {"path_with_namespace": "acme/web/shop"}, "repository": {"name": "shop"}}"#;

fn headers(pairs: &[(&str, &str)]) -> HeaderMap {
    pairs
        .iter()
        .map(|(name, value)| (name.parse::<HeaderName>().unwrap(), value.parse().unwrap()))
        .collect()
}

#[track_caller]
fn assert_refused(secret: &str, headers: &HeaderMap, body: &[u8]) {
    let result = verify_webhook(secret, headers, body);
    assert!(
        matches!(result, Err(WebhookError::BadSignature)),
        "{result:?}"
    );
}

#[tokio::test]
async fn a_webhook_from_a_real_gitea_is_accepted_only_whole_and_with_its_secret() {
    let Some(gitea) = Gitea::start() else { return };
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let config = json!({ "url": url, "content_type": "json", "secret": "secret" });
    gitea.call_repository(
        BOT,
        "POST hooks",
        json!({ "type": "gitea", "active": true, "events": ["issues"], "config": config }),
    );
    gitea.open_issue(OUTSIDER, "Title", "Body");

    let accepted = std::thread::spawn(move || listener.accept().unwrap().0);
    eventually("the webhook", async || accepted.is_finished()).await;
    let mut reader = BufReader::new(accepted.join().unwrap());
    let lines: Vec<String> = reader
        .by_ref()
        .lines()
        .map(Result::unwrap)
        .take_while(|line| !line.is_empty())
        .collect();
    let sent = headers(
        &lines
            .iter()
            .filter_map(|line| line.split_once(": "))
            .collect::<Vec<_>>(),
    );
    let mut body = vec![0; sent["content-length"].to_str().unwrap().parse().unwrap()];
    reader.read_exact(&mut body).unwrap();

    let webhook = verify_webhook("secret", &sent, &body).unwrap();
    assert_eq!(webhook.repository.as_deref(), Some(REPOSITORY));
    assert_refused("other", &sent, &body);
    assert_refused("secret", &sent, &[&body[..], b" "].concat());
    assert_refused("secret", &HeaderMap::new(), &body);
}

#[test]
fn the_example_signature_in_githubs_documents_is_accepted() {
    let signature = "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17";
    let secret = "It's a Secret to Everybody";
    let sent = headers(&[("x-hub-signature-256", signature)]);
    // The example's body is not JSON, which is noticed only after the signature has passed.
    let result = verify_webhook(secret, &sent, b"Hello, World!");
    assert!(
        matches!(result, Err(WebhookError::BadBody(_))),
        "{result:?}"
    );
    let result = verify_webhook(secret, &sent, &vec![0; MAX_WEBHOOK_BYTES + 1]);
    assert!(matches!(result, Err(WebhookError::TooLarge)), "{result:?}");
}

#[test]
fn gitlabs_secret_token_must_match_and_must_not_be_empty() {
    let sent = |token| headers(&[("x-gitlab-token", token)]);
    let webhook = verify_webhook("secret", &sent("secret"), GITLAB_BODY).unwrap();
    assert_eq!(webhook.repository.unwrap(), "acme/web/shop");
    assert_refused("secret", &sent("secre"), GITLAB_BODY);
    assert_refused("", &sent(""), GITLAB_BODY);
}

#[test]
fn gitlabs_signature_covers_the_id_and_expires() {
    let secret = format!("whsec_{}", BASE64.encode("key"));
    let now = SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap()
        .as_secs();
    let sent = |id, time: u64| {
        let hmac = Hmac::<sha2::Sha256>::new_from_slice(b"key").unwrap();
        let signature = hmac
            .chain_update(format!("7.{time}."))
            .chain_update(GITLAB_BODY)
            .finalize();
        let signature = format!("v1,{}", BASE64.encode(signature.into_bytes()));
        headers(&[
            ("webhook-id", id),
            ("webhook-timestamp", &time.to_string()),
            ("webhook-signature", &signature),
        ])
    };
    verify_webhook(&secret, &sent("7", now), GITLAB_BODY).unwrap();
    assert_refused(&secret, &sent("8", now), GITLAB_BODY);
    assert_refused(&secret, &sent("7", now - 3600), GITLAB_BODY);
}
