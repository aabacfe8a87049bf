//! Posts a notification to a webhook, signed as the Standard Webhooks specification describes.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use hmac::{Hmac, KeyInit, Mac};
use reqwest::Url;
use reqwest::header::CONTENT_TYPE;
use ropewalk_runs::environment::variable;
use ropewalk_runs::{http_client, innermost_cause, retry_after};
use ropewalk_store::{WebhookSettings, now_ms};
use sha2::Sha256;

use crate::error::SendError;
use crate::notification::Notification;
use crate::slack;

const TIMEOUT: Duration = Duration::from_secs(15);
/// The specification asks for a key of at least this size.
const MIN_KEY_BYTES: usize = 24;

/// Posts the notification once. No redirect is followed.
pub(crate) async fn post(
    settings: &WebhookSettings,
    notification: &Notification,
) -> Result<(), SendError> {
    let url = read_variable(&settings.url_env, "is not an HTTP or HTTPS URL", parse_url)?;
    let key = read_variable(
        &settings.secret_env,
        "is not 24 or more bytes in base64, such as `openssl rand -base64 32` prints",
        parse_key,
    )?;
    let body = slack::message(notification).to_string();
    let timestamp = now_ms() / 1000;
    let signature = sign(&key, &notification.id, timestamp, &body);
    let response = http_client()
        .map_err(|error| SendError::Unreachable(error.to_string()))?
        .post(url)
        .timeout(TIMEOUT)
        .header(CONTENT_TYPE, "application/json")
        .header("webhook-id", &notification.id)
        .header("webhook-timestamp", timestamp)
        .header("webhook-signature", signature)
        .body(body)
        .send()
        .await
        .map_err(|error| SendError::Unreachable(innermost_cause(&error.without_url())))?;
    if response.status().is_success() {
        return Ok(());
    }
    // The body is not shown, because a server may repeat the secret URL in it.
    Err(SendError::Rejected {
        status: response.status(),
        retry_after: retry_after(&response),
    })
}

/// Reads and parses a variable. The error never has the variable's value.
fn read_variable<T>(
    name: &str,
    problem_if_invalid: &'static str,
    parse: fn(&str) -> Option<T>,
) -> Result<T, SendError> {
    let error = |problem| SendError::BadVariable {
        name: name.to_owned(),
        problem,
    };
    let value = variable(name).ok_or_else(|| error("is not set"))?;
    parse(&value).ok_or_else(|| error(problem_if_invalid))
}

fn parse_url(text: &str) -> Option<Url> {
    let url = Url::parse(text).ok()?;
    matches!(url.scheme(), "http" | "https").then_some(url)
}

/// A secret is its key in base64, optionally after the prefix `whsec_`.
fn parse_key(secret: &str) -> Option<Vec<u8>> {
    let encoded = secret.strip_prefix("whsec_").unwrap_or(secret);
    let key = BASE64.decode(encoded).ok()?;
    (key.len() >= MIN_KEY_BYTES).then_some(key)
}

fn sign(key: &[u8], id: &str, timestamp: u64, body: &str) -> String {
    let mut mac = Hmac::<Sha256>::new_from_slice(key).expect("HMAC takes a key of any size");
    mac.update(format!("{id}.{timestamp}.{body}").as_bytes());
    format!("v1,{}", BASE64.encode(mac.finalize().into_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// These values are the test vector that implementations of Standard Webhooks share.
    #[test]
    fn the_signature_matches_the_published_example() {
        let key = parse_key("whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw").unwrap();
        let id = "msg_p5jXN8AQM9LWM0D4loKWxJek";
        assert_eq!(
            sign(&key, id, 1614265330, r#"{"test": 2432232314}"#),
            "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE="
        );
    }

    #[test]
    fn a_short_secret_or_one_that_is_not_base64_is_refused() {
        for secret in ["whsec_", "c2hvcnQ=", "a pass phrase that is long enough"] {
            assert_eq!(parse_key(secret), None, "{secret}");
        }
    }
}
