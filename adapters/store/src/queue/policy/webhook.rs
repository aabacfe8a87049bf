//! The policy's settings for one tenant's webhook.

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};

/// Where a tenant's notifications go. A webhook's URL is as secret as its key, so the policy only
/// names the environment variables that hold them, and neither reaches the store.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WebhookSettings {
    /// The variable that holds the URL.
    #[serde(deserialize_with = "variable_name")]
    pub url_env: String,
    /// The variable that holds the secret with which requests are signed.
    #[serde(deserialize_with = "variable_name")]
    pub secret_env: String,
}

/// Only upper case is accepted, so that a secret which was pasted by mistake is not stored.
pub(super) fn variable_name<'de, D: Deserializer<'de>>(from: D) -> Result<String, D::Error> {
    let name = String::deserialize(from)?;
    let is_allowed = |c: char| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_';
    if name.is_empty() || !name.chars().all(is_allowed) {
        return Err(D::Error::custom(
            "this must be the name of an environment variable, in upper case, and not its value",
        ));
    }
    Ok(name)
}
