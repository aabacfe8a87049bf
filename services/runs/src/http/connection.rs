//! Sends authenticated requests to a daemon, and turns its error responses into errors.

use std::fmt::Display;
use std::time::{Duration, Instant};

use reqwest::header::{CONTENT_TYPE, RETRY_AFTER};
use reqwest::{Method, RequestBuilder, Response, StatusCode, Url};
use ropewalk_actors::Error;
use ropewalk_render::json_line;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const READ_TIMEOUT: Duration = Duration::from_secs(300);
/// For how long one request is repeated while its token is over the daemon's rate limit.
const RATE_LIMIT_TIMEOUT: Duration = Duration::from_mins(5);

/// A daemon adds this header to a 429 that is due to the token's rate limit. The request has then
/// had no effect, so it can be sent again. A 429 for a full queue does not have the header.
pub const RATE_LIMIT_HEADER: &str = "x-ratelimit-remaining";

/// Builds the HTTP client for daemons and forges. It follows no redirect, which could carry a token
/// to another server, and it never repeats a request by itself.
#[allow(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but builds far faster than AWS-LC"
)]
pub fn http_client() -> Result<reqwest::Client, Error> {
    // This fails only if the process has installed a provider already.
    _ = rustls::crypto::ring::default_provider().install_default();
    reqwest::Client::builder()
        .redirect(reqwest::redirect::Policy::none())
        .retry(reqwest::retry::never())
        .connect_timeout(CONNECT_TIMEOUT)
        .read_timeout(READ_TIMEOUT)
        .build()
        .map_err(|error| {
            Error::fault(&error, "install this machine's CA certificates").with_source(error)
        })
}

/// Returns the useful part of a failed request's error, such as "Connection refused".
pub fn innermost_cause(error: &reqwest::Error) -> String {
    let mut cause: &dyn std::error::Error = error;
    while let Some(source) = cause.source() {
        cause = source;
    }
    cause.to_string()
}

/// Returns the delay in a response's `Retry-After` header, if that is a number of seconds.
pub fn retry_after(response: &Response) -> Option<Duration> {
    let seconds = response.headers().get(RETRY_AFTER)?.to_str().ok()?;
    seconds.parse().ok().map(Duration::from_secs)
}

/// The address of a daemon, and the token to call it with. Every path is relative to `/v1/runs`,
/// or to `/v1/queue` after [`Self::for_queue`].
#[derive(Clone)]
pub(super) struct Connection {
    http: reqwest::Client,
    url: Url,
    token: String,
    resource: &'static str,
}

/// The body of the API's error responses.
#[derive(Deserialize)]
struct ErrorBody {
    status: u16,
    error: String,
    hint: Option<String>,
}

impl Connection {
    /// `url` must be an HTTP or HTTPS URL.
    pub fn new(url: Url, token: String) -> Result<Self, Error> {
        Ok(Self {
            http: http_client()?,
            url,
            token,
            resource: "runs",
        })
    }

    /// Returns a connection whose paths are relative to `/v1/queue`.
    pub fn for_queue(&self) -> Self {
        Self {
            resource: "queue",
            ..self.clone()
        }
    }

    pub async fn get(&self, path: &[&str], query: Option<&str>) -> Result<Response, Error> {
        self.send(self.request(Method::GET, path, query)).await
    }

    pub async fn post(&self, path: &[&str], body: &impl Serialize) -> Result<Response, Error> {
        let request = self.request(Method::POST, path, None);
        self.send(
            request
                .header(CONTENT_TYPE, "application/json")
                .body(json_line(body)),
        )
        .await
    }

    pub fn request(&self, method: Method, path: &[&str], query: Option<&str>) -> RequestBuilder {
        let mut url = self.url.clone();
        url.path_segments_mut()
            .expect("an HTTP URL has a path")
            .pop_if_empty()
            .extend(["v1", self.resource])
            .extend(path);
        url.set_query(query);
        self.http.request(method, url).bearer_auth(&self.token)
    }

    /// Returns a successful response. A client error becomes a refusal, and anything else a fault.
    pub async fn send(&self, request: RequestBuilder) -> Result<Response, Error> {
        let response = self.send_within_rate_limit(request).await?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        match read_json::<ErrorBody>(response).await {
            Ok(body) => Err(body.into_error()),
            Err(_) => Err(unreadable(status)),
        }
    }

    /// Sends a request again for as long as the daemon asks it to wait, up to a limit.
    async fn send_within_rate_limit(&self, mut request: RequestBuilder) -> Result<Response, Error> {
        let started = Instant::now();
        loop {
            let copy = request.try_clone();
            let response = request.send().await;
            let response = response.map_err(|error| self.unreachable(&error))?;
            let time_left = RATE_LIMIT_TIMEOUT.saturating_sub(started.elapsed());
            let wait = rate_limit_wait(&response).filter(|wait| *wait < time_left);
            let Some((copy, wait)) = copy.zip(wait) else {
                return Ok(response);
            };
            tracing::debug!(?wait, "the token is over the daemon's rate limit");
            tokio::time::sleep(wait).await;
            request = copy;
        }
    }

    fn unreachable(&self, error: &reqwest::Error) -> Error {
        let cause = innermost_cause(error);
        let daemon = self.url.origin().ascii_serialization();
        Error::fault(
            format!("cannot reach the daemon at {daemon}: {cause}"),
            "check ROPEWALK_URL",
        )
    }
}

/// Returns how long to wait, if the response says that the token is over its rate limit.
fn rate_limit_wait(response: &Response) -> Option<Duration> {
    let is_limited = response.status() == StatusCode::TOO_MANY_REQUESTS
        && response.headers().contains_key(RATE_LIMIT_HEADER);
    let wait = retry_after(response).filter(|_| is_limited)?;
    Some(wait.max(Duration::from_secs(1)))
}

impl ErrorBody {
    fn into_error(self) -> Error {
        let mut error = if self.status < 500 {
            Error::refused(self.error, "")
        } else {
            Error::fault(self.error, "")
        };
        // The constructors require a hint, and the daemon may have sent none.
        if let Error::Refused { hint, .. } | Error::Fault { hint, .. } = &mut error {
            *hint = self.hint;
        }
        error
    }
}

pub(super) async fn read_json<T: DeserializeOwned>(response: Response) -> Result<T, Error> {
    let body = response.bytes().await.map_err(unreadable)?;
    serde_json::from_slice(&body).map_err(unreadable)
}

/// The error for a response that is cut short or has an unexpected form.
pub(super) fn unreadable(cause: impl Display) -> Error {
    Error::fault(
        format!("the daemon's answer cannot be read: {cause}"),
        "check that ROPEWALK_URL names a daemon of this version",
    )
}
