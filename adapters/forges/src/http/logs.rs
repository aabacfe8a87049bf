//! Downloads the log of a CI job, and keeps only its end.

use std::time::Duration;

use reqwest::Url;

use super::{Api, MAX_REDIRECTS, Request, redirect_target};
use crate::error::{ForgeError, if_found};

/// How much of the end of a job's log is returned.
pub const MAX_LOG_TAIL_BYTES: usize = 16 << 10;
const MAX_LOG_BYTES: usize = 256 << 20;
const LOG_TIMEOUT: Duration = Duration::from_secs(120);

impl Api {
    /// Returns the end of the log at `url`, or `None` if there is no such log.
    pub async fn log_tail(&self, url: Url) -> Result<Option<String>, ForgeError> {
        let request = Request {
            timeout: LOG_TIMEOUT,
            ..Request::GET
        };
        let mut response = self.send_once(url, &request).await?;
        // GitHub keeps logs on another server, which is asked without the token.
        for _ in 0..MAX_REDIRECTS {
            let is_secure =
                |url: &Url| url.scheme() == "https" || url.scheme() == self.base_url.scheme();
            let Some(url) = redirect_target(&response).filter(is_secure) else {
                break;
            };
            response = self.send_once(url, &request).await?;
        }
        let Some(mut response) = if_found(self.require_success(response, false).await)? else {
            return Ok(None);
        };
        let mut tail = Vec::new();
        let mut total = 0;
        while let Some(chunk) = response
            .chunk()
            .await
            .map_err(|error| self.no_answer(error.without_url(), false))?
        {
            total += chunk.len();
            if total > MAX_LOG_BYTES {
                return Err(self.too_many_bytes(MAX_LOG_BYTES));
            }
            tail.extend_from_slice(&chunk);
            tail.drain(..tail.len().saturating_sub(MAX_LOG_TAIL_BYTES));
        }
        // Replacing bytes that are not UTF-8 can make the text longer.
        let text = String::from_utf8_lossy(&tail);
        let start = text.ceil_char_boundary(text.len().saturating_sub(MAX_LOG_TAIL_BYTES));
        Ok(Some(text[start..].to_owned()))
    }
}
