//! The server, the key and the headers with which one agent's calls are sent.

use hyper::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue};
use ropewalk_types::{Price, Provider};

use crate::error::OpenError;
use crate::key::Key;

/// The default for [`ProviderAccess::refusal_status`], which is 402 Payment Required.
pub const REFUSAL_STATUS: u16 = 402;

/// How the gateway reaches an agent's model.
#[derive(Debug, Clone)]
pub struct ProviderAccess {
    /// The provider whose protocol the server speaks.
    pub provider: Provider,
    /// The server's address. `None` means the provider's own API.
    pub base_url: Option<String>,
    /// The real key, which the agent never sees.
    pub key: Key,
    /// Whether to send the key as a bearer token, even if the provider's API uses another header.
    pub is_bearer: bool,
    /// Headers to add to each request. A value may be as secret as the key.
    pub headers: Vec<(String, Key)>,
    /// The parts of `headers` that are credentials. They are redacted from replies, as the key is.
    pub header_secrets: Vec<Key>,
    /// A price that replaces the price tables, for every model that the agent calls.
    pub price: Option<Price>,
    /// The HTTP status with which the gateway refuses a call. The agent must not retry on it.
    pub refusal_status: u16,
}

impl ProviderAccess {
    /// Builds the headers that the gateway adds to each request. The user's own headers come after
    /// the key, and so can replace it.
    pub(crate) fn added_headers(&self) -> Result<HeaderMap, OpenError> {
        let mut headers = HeaderMap::new();
        let key = self.key.expose();
        if !key.is_empty() {
            let (name, value) = match self.provider {
                Provider::Anthropic if !self.is_bearer => {
                    (HeaderName::from_static("x-api-key"), key.to_owned())
                }
                Provider::Gemini if !self.is_bearer => {
                    (HeaderName::from_static("x-goog-api-key"), key.to_owned())
                }
                _ => (AUTHORIZATION, format!("Bearer {key}")),
            };
            let value = sensitive_value(&value).ok_or(OpenError::Key(self.provider))?;
            headers.insert(name, value);
        }
        for (name, value) in &self.headers {
            let invalid = || OpenError::Header(name.clone());
            let value = sensitive_value(value.expose()).ok_or_else(invalid)?;
            headers.insert(HeaderName::try_from(name).map_err(|_| invalid())?, value);
        }
        Ok(headers)
    }
}

/// A sensitive value is left out of `Debug` output.
pub(crate) fn sensitive_value(text: &str) -> Option<HeaderValue> {
    let mut value = HeaderValue::try_from(text).ok()?;
    value.set_sensitive(true);
    Some(value)
}
