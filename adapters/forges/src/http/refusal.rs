//! Turns a response with a 3xx or 4xx status into an error.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use reqwest::StatusCode;
use reqwest::header::{HeaderMap, RETRY_AFTER};
use serde_json::Value;

use crate::error::ForgeError;

/// GitHub asks clients to wait this long when a rate limit's response names no time.
const DEFAULT_PAUSE: Duration = Duration::from_secs(60);
const MIN_PAUSE: Duration = Duration::from_secs(1);
/// GitHub counts its rate limits by the hour.
const MAX_PAUSE: Duration = Duration::from_hours(1);
const MAX_MESSAGE_CHARS: usize = 1000;

pub(super) fn error(
    forge: &'static str,
    status: StatusCode,
    headers: &HeaderMap,
    body: &[u8],
) -> ForgeError {
    let message = if status.is_redirection() {
        "its redirect was not followed, because it leads to another server or never ends".to_owned()
    } else {
        error_message(body)
    };
    let names_a_limit = message.contains("rate limit") || headers.contains_key(RETRY_AFTER);
    if status == StatusCode::TOO_MANY_REQUESTS || (status == StatusCode::FORBIDDEN && names_a_limit)
    {
        let pause = rate_limit_pause(headers, SystemTime::now());
        return ForgeError::RateLimited {
            forge,
            pause,
            message,
        };
    }
    ForgeError::Refused {
        forge,
        status,
        message,
        // GitLab and Gitea answer 409 for a duplicate. GitHub answers 422, for many reasons.
        may_be_duplicate: matches!(
            status,
            StatusCode::CONFLICT | StatusCode::UNPROCESSABLE_ENTITY
        ),
    }
}

/// Reads from a response's headers how long a rate limit lasts.
pub(super) fn rate_limit_pause(headers: &HeaderMap, now: SystemTime) -> Duration {
    let number = |name: &str| headers.get(name)?.to_str().ok()?.parse::<u64>().ok();
    let until_reset = |prefix: &str| {
        if number(&format!("{prefix}-remaining"))? > 0 {
            return None;
        }
        let reset = Duration::from_secs(number(&format!("{prefix}-reset"))?);
        reset.checked_sub(now.duration_since(UNIX_EPOCH).ok()?)
    };
    let retry_after = number("retry-after").map(Duration::from_secs);
    retry_after
        // The first prefix is GitHub's and the second is GitLab's.
        .or_else(|| until_reset("x-ratelimit"))
        .or_else(|| until_reset("ratelimit"))
        .unwrap_or(DEFAULT_PAUSE)
        .clamp(MIN_PAUSE, MAX_PAUSE)
}

/// Joins the explanations in an error response. Each may be a text, an object or a list of those.
pub(super) fn error_message(body: &[u8]) -> String {
    let body: Value = serde_json::from_slice(body).unwrap_or_default();
    let mut messages = Vec::new();
    for field in ["message", "error", "error_description", "errors"] {
        let items = match &body[field] {
            Value::Null => &[],
            Value::Array(items) => items.as_slice(),
            single => std::slice::from_ref(single),
        };
        messages.extend(items.iter().map(|item| {
            let text = item.as_str().or(item["message"].as_str());
            text.map_or_else(|| item.to_string(), str::to_owned)
        }));
    }
    messages
        .join("; ")
        .chars()
        .take(MAX_MESSAGE_CHARS)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_limit_lasts_as_long_as_the_forge_says_or_else_a_minute() {
        let now = UNIX_EPOCH + Duration::from_secs(1000);
        for (name, value, seconds) in [
            ("retry-after", "7", 7),
            ("ratelimit-remaining", "0", 20),
            ("x-ratelimit-remaining", "0", 300),
            ("x-ratelimit-remaining", "4999", 60),
            ("retry-after", "99999999999", 3600),
        ] {
            let mut headers = HeaderMap::new();
            headers.insert("x-ratelimit-reset", "1300".parse().unwrap());
            headers.insert("ratelimit-reset", "1020".parse().unwrap());
            headers.insert(name, value.parse().unwrap());
            assert_eq!(rate_limit_pause(&headers, now).as_secs(), seconds);
        }
    }
}
