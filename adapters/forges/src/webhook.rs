//! Checks that a webhook comes from a forge, and reads which repository it is about.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use hmac::{Hmac, KeyInit, Mac};
use reqwest::header::HeaderMap;
use serde::Deserialize;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

/// The largest body that is accepted. It has to be read before its signature can be checked, and
/// polling finds whatever a larger one is about.
pub const MAX_WEBHOOK_BYTES: usize = 1 << 20;
/// How far the time in a signature of GitLab's may be from this machine's clock.
const MAX_CLOCK_DIFFERENCE: Duration = Duration::from_mins(5);

/// A webhook whose sender knows the secret.
///
/// GitHub and Gitea sign only the body, so someone who has seen a webhook can send it again with a
/// new id. Treat a webhook as a reason to poll the repository, and take no facts from it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Webhook {
    /// The repository's path, like [`crate::Forge::repository`]. It is `None` for an event that is
    /// about no repository, such as the test of an organization's webhook.
    pub repository: Option<String>,
}

/// Why a webhook was refused.
#[derive(Debug, thiserror::Error)]
pub enum WebhookError {
    /// The body is longer than [`MAX_WEBHOOK_BYTES`].
    #[error("the webhook is larger than {} MiB", MAX_WEBHOOK_BYTES >> 20)]
    TooLarge,
    /// Nothing shows that the sender knows the secret.
    #[error("the webhook's signature is missing, wrong or too old")]
    BadSignature,
    /// The body is not JSON of the expected form.
    #[error("the webhook's body cannot be read; set its content type to application/json")]
    BadBody(#[source] serde_json::Error),
}

/// Verifies a webhook in constant time, and only then parses its body. An empty secret matches
/// nothing. For GitLab, a secret that starts with `whsec_` is a signing token, and any other is a
/// secret token.
pub fn verify_webhook(
    secret: &str,
    headers: &HeaderMap,
    body: &[u8],
) -> Result<Webhook, WebhookError> {
    if body.len() > MAX_WEBHOOK_BYTES {
        return Err(WebhookError::TooLarge);
    }
    let is_hex_signature = |signature: &str| {
        hex::decode(signature)
            .is_ok_and(|signature| is_signature(secret.as_bytes(), &[body], &signature))
    };
    // Gitea and Forgejo send GitHub's header beside their own.
    let is_authentic = match header(headers, "x-hub-signature-256") {
        Some(value) => value.strip_prefix("sha256=").is_some_and(is_hex_signature),
        None => is_from_gitlab(secret, headers, body).unwrap_or(false),
    };
    if secret.is_empty() || !is_authentic {
        return Err(WebhookError::BadSignature);
    }
    let payload: PayloadJson = serde_json::from_slice(body).map_err(WebhookError::BadBody)?;
    let on_gitlab = payload.project.and_then(|name| name.path_with_namespace);
    Ok(Webhook {
        repository: on_gitlab.or(payload.repository.and_then(|name| name.full_name)),
    })
}

/// Returns `None` if a header is missing or malformed.
fn is_from_gitlab(secret: &str, headers: &HeaderMap, body: &[u8]) -> Option<bool> {
    let Some(key) = secret.strip_prefix("whsec_") else {
        // Digests are compared so that the time does not depend on the secret's length.
        let sent = Sha256::digest(header(headers, "x-gitlab-token")?);
        return Some(
            sent.as_slice()
                .ct_eq(Sha256::digest(secret).as_slice())
                .into(),
        );
    };
    // This is the format of the Standard Webhooks specification.
    let key = BASE64.decode(key).ok().filter(|key| !key.is_empty())?;
    let timestamp = header(headers, "webhook-timestamp")?;
    let now = SystemTime::now().duration_since(UNIX_EPOCH).ok()?;
    let is_recent =
        now.abs_diff(Duration::from_secs(timestamp.parse().ok()?)) <= MAX_CLOCK_DIFFERENCE;
    let prefix = format!("{}.{timestamp}.", header(headers, "webhook-id")?);
    let expected = hmac(&key, &[prefix.as_bytes(), body])?;
    let mut signatures = header(headers, "webhook-signature")?
        .split(' ')
        .filter_map(|signature| BASE64.decode(signature.strip_prefix("v1,")?).ok());
    Some(is_recent && signatures.any(|signature| expected.clone().verify_slice(&signature).is_ok()))
}

fn is_signature(key: &[u8], parts: &[&[u8]], signature: &[u8]) -> bool {
    hmac(key, parts).is_some_and(|expected| expected.verify_slice(signature).is_ok())
}

fn hmac(key: &[u8], parts: &[&[u8]]) -> Option<Hmac<Sha256>> {
    let empty = Hmac::<Sha256>::new_from_slice(key).ok()?;
    Some(parts.iter().fold(empty, Mac::chain_update))
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

#[derive(Deserialize)]
struct PayloadJson {
    repository: Option<NameJson>,
    project: Option<NameJson>,
}

#[derive(Deserialize)]
struct NameJson {
    full_name: Option<String>,
    path_with_namespace: Option<String>,
}
