//! Limits how many requests each bearer token may send.

use std::collections::HashMap;
use std::num::NonZeroU32;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::extract::{Request, State};
use axum::http::HeaderValue;
use axum::http::header::RETRY_AFTER;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use futures::TryStreamExt;
use ropewalk_runs::RATE_LIMIT_HEADER;
use ropewalk_topology::{Digest, text};

use super::{Problem, READ_TIMEOUT, bearer_token};

/// How many requests a token may send in a minute, unless the operator chooses another limit.
pub const DEFAULT_REQUESTS_PER_MINUTE: NonZeroU32 = NonZeroU32::new(6000).unwrap();
const MINUTE: Duration = Duration::from_secs(60);

/// A token bucket for each bearer token. A bucket holds a minute's requests, and refills evenly.
pub struct RateLimiter {
    per_minute: NonZeroU32,
    /// When each token's bucket will be full again. A token that is missing has a full bucket.
    full_at: Mutex<HashMap<Digest, Instant>>,
}

impl RateLimiter {
    pub fn new(per_minute: NonZeroU32) -> Arc<Self> {
        Arc::new(Self {
            per_minute,
            full_at: Mutex::default(),
        })
    }

    /// Takes one request from the token's bucket, or returns how long it is until there is one.
    fn acquire(&self, token: Digest, now: Instant) -> Result<(), Duration> {
        let mut full_at = self.full_at.lock().expect("this method cannot panic");
        // Tokens are limited before they are checked, so made-up tokens must not pile up here.
        if full_at.len() == full_at.capacity() {
            full_at.retain(|_, time| *time > now);
        }
        let time = full_at.entry(token).or_insert(now);
        let after_request = now.max(*time) + MINUTE / self.per_minute.get();
        let wait = (after_request - now).saturating_sub(MINUTE);
        if !wait.is_zero() {
            return Err(wait);
        }
        *time = after_request;
        Ok(())
    }
}

/// The middleware that answers 429 to a token which is over its limit. It does not use the store. A
/// request without a token passes, because nothing that it may ask for is expensive.
pub async fn limit_rate(
    State(limiter): State<Arc<RateLimiter>>,
    request: Request,
    next: Next,
) -> Response {
    let token = bearer_token(request.headers()).map(Digest::of);
    let Some(Err(wait)) = token.map(|token| limiter.acquire(token, Instant::now())) else {
        return next.run(request).await;
    };
    // A caller that is still sending a large body would see a broken connection, and not the answer.
    let body = request.into_body().into_data_stream();
    _ = tokio::time::timeout(READ_TIMEOUT, body.try_for_each(async |_| Ok(()))).await;

    let requests = text::count(limiter.per_minute.get() as usize, "request");
    let cause = format!("this token has passed its limit of {requests} a minute");
    let mut response = Problem::new(429, cause, "wait for the time in Retry-After").into_response();
    let seconds = wait.as_secs_f64().ceil() as u64;
    let headers = response.headers_mut();
    headers.insert(RETRY_AFTER, HeaderValue::from(seconds));
    headers.insert(RATE_LIMIT_HEADER, HeaderValue::from(0));
    response
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_gets_a_minutes_requests_at_once_and_the_next_exactly_when_it_was_told() {
        for limit in [1, 7, 60, 6000] {
            let limiter = RateLimiter::new(NonZeroU32::new(limit).unwrap());
            let token = Digest::of("token");
            let mut now = Instant::now();
            // However long a token has been idle, it saves up no more than one minute.
            for _ in 0..2 {
                for _ in 0..limit {
                    assert_eq!(limiter.acquire(token, now), Ok(()));
                }
                let wait = limiter.acquire(token, now).unwrap_err();
                assert!(wait <= MINUTE / limit);
                assert_eq!(limiter.acquire(Digest::of("other"), now), Ok(()));
                assert!(limiter.acquire(token, now + wait / 2).is_err());
                assert_eq!(limiter.acquire(token, now + wait), Ok(()));
                assert!(limiter.acquire(token, now + wait).is_err());
                now += 60 * MINUTE;
            }
        }
    }

    #[test]
    fn tokens_whose_buckets_are_full_again_are_forgotten() {
        let limiter = RateLimiter::new(DEFAULT_REQUESTS_PER_MINUTE);
        let start = Instant::now();
        for number in 0..10_000 {
            let now = start + Duration::from_millis(number);
            limiter
                .acquire(Digest::of(number.to_string()), now)
                .unwrap();
        }
        assert!(limiter.full_at.lock().unwrap().len() < 100);
    }
}
