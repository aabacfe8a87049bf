//! Sends requests to a forge's API. This is the only code that uses a token, and it sends the token
//! only to the origin of that API.

mod cache;
mod logs;
mod paging;
mod refusal;

use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, PercentEncode, utf8_percent_encode};
use reqwest::header::{
    ACCEPT, CONTENT_TYPE, ETAG, HeaderValue, IF_NONE_MATCH, LOCATION, USER_AGENT,
};
use reqwest::{Method, RequestBuilder, Response, StatusCode, Url};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use self::cache::{Page, ResponseCache};
pub use self::logs::MAX_LOG_TAIL_BYTES;
use crate::error::ForgeError;
use crate::kind::ForgeKind;

/// GitHub itself gives up on a request after ten seconds.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);
const MAX_REDIRECTS: usize = 3;
/// The most that is read of one response, and of all the pages of one list.
const MAX_RESPONSE_BYTES: usize = 32 << 20;

/// Escapes text so that it is one segment of a URL's path.
pub(crate) fn path_segment(text: &str) -> PercentEncode<'_> {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    utf8_percent_encode(text, ESCAPED)
}

/// The API of one server, with its token.
pub(crate) struct Api {
    http: reqwest::Client,
    kind: ForgeKind,
    base_url: Url,
    token: String,
    cache: Mutex<ResponseCache>,
}

/// A request, in a form that can be sent again after a redirect.
struct Request<'a> {
    method: Method,
    body: Option<&'a Value>,
    etag: Option<&'a HeaderValue>,
    /// Whether the request changes something on the forge.
    is_write: bool,
    timeout: Duration,
}

impl Request<'_> {
    const GET: Self = Self {
        method: Method::GET,
        body: None,
        etag: None,
        is_write: false,
        timeout: REQUEST_TIMEOUT,
    };
}

impl Api {
    /// The API is at `path` below `server`.
    pub fn new(
        http: reqwest::Client,
        kind: ForgeKind,
        server: &Url,
        path: &str,
        token: String,
    ) -> Self {
        let base_url = append_path(server, path);
        Self {
            http,
            kind,
            base_url,
            token,
            cache: Mutex::default(),
        }
    }

    pub fn base_url(&self) -> &Url {
        &self.base_url
    }

    /// Returns the URL of an endpoint. `path` starts with a slash.
    pub fn url(&self, path: &str, query: &[(&str, &str)]) -> Url {
        let mut url = append_path(&self.base_url, path);
        if !query.is_empty() {
            url.query_pairs_mut().extend_pairs(query);
        }
        url
    }

    /// Reads one object.
    pub async fn get<T: DeserializeOwned>(&self, url: Url) -> Result<T, ForgeError> {
        self.parse(&self.get_page(&url).await?.body, false)
    }

    /// Sends a request that changes something.
    pub async fn write<T: DeserializeOwned>(
        &self,
        method: Method,
        url: Url,
        body: &Value,
    ) -> Result<T, ForgeError> {
        let request = Request {
            method,
            body: Some(body),
            is_write: true,
            ..Request::GET
        };
        let response = self.send(url, &request).await?;
        self.parse(&self.read_success(response, true).await?, true)
    }

    /// Sends a GraphQL query, which changes nothing, and returns its `data`.
    pub async fn query<T: DeserializeOwned>(
        &self,
        url: Url,
        query: &str,
        variables: Value,
    ) -> Result<T, ForgeError> {
        let body = json!({ "query": query, "variables": variables });
        let request = Request {
            method: Method::POST,
            body: Some(&body),
            ..Request::GET
        };
        let response = self.send(url, &request).await?;
        let pause = refusal::rate_limit_pause(response.headers(), SystemTime::now());
        let body = self.read_success(response, false).await?;
        let answer: Value = self.parse(&body, false)?;
        // GraphQL reports errors, including its rate limit, with the status 200.
        if answer["errors"].is_null() {
            return T::deserialize(&answer["data"]).map_err(|error| self.no_answer(error, false));
        }
        let (forge, message) = (self.kind.name(), refusal::error_message(&body));
        let status = match answer["errors"][0]["type"].as_str() {
            Some("RATE_LIMITED" | "RATE_LIMIT") => {
                return Err(ForgeError::RateLimited {
                    forge,
                    pause,
                    message,
                });
            }
            Some("NOT_FOUND") => StatusCode::NOT_FOUND,
            Some("FORBIDDEN" | "INSUFFICIENT_SCOPES") => StatusCode::FORBIDDEN,
            _ => return Err(self.no_answer(message, false)),
        };
        Err(ForgeError::Refused {
            forge,
            status,
            message,
            may_be_duplicate: false,
        })
    }

    /// Sends a conditional request if there is an earlier response, and returns that response if
    /// nothing has changed.
    async fn get_page(&self, url: &Url) -> Result<Page, ForgeError> {
        let cached = self.cache.lock().get(url);
        let request = Request {
            etag: cached.as_ref().map(|(etag, _)| etag),
            ..Request::GET
        };
        let response = self.send(url.clone(), &request).await?;
        if let (StatusCode::NOT_MODIFIED, Some((_, page))) = (response.status(), cached) {
            return Ok(page);
        }
        let etag = response.headers().get(ETAG).cloned();
        let page = Page {
            next_query: paging::next_query(&response),
            body: self.read_success(response, false).await?.into(),
        };
        if let Some(etag) = etag {
            self.cache.lock().insert(url, etag, page.clone());
        }
        Ok(page)
    }

    /// Sends a request with the token. It follows redirects within the API's origin, such as that
    /// of a renamed repository, and returns any other redirect as the response.
    async fn send(&self, url: Url, request: &Request<'_>) -> Result<Response, ForgeError> {
        let mut response = self.send_once(url, request).await?;
        for _ in 0..MAX_REDIRECTS {
            match redirect_target(&response) {
                Some(url) if self.is_own(&url) => response = self.send_once(url, request).await?,
                _ => break,
            }
        }
        Ok(response)
    }

    fn is_own(&self, url: &Url) -> bool {
        url.origin() == self.base_url.origin()
    }

    /// Sends one request, which has the token only if `url` has the API's origin.
    async fn send_once(&self, url: Url, request: &Request<'_>) -> Result<Response, ForgeError> {
        let is_own = self.is_own(&url);
        let mut builder = (self.http.request(request.method.clone(), url))
            .header(USER_AGENT, concat!("ropewalk/", env!("CARGO_PKG_VERSION")))
            .timeout(request.timeout);
        if is_own {
            builder = self.with_api_headers(builder);
        }
        if let Some(etag) = request.etag {
            builder = builder.header(IF_NONE_MATCH, etag);
        }
        if let Some(body) = request.body {
            builder = builder
                .header(CONTENT_TYPE, "application/json")
                .body(body.to_string());
        }
        builder.send().await.map_err(|error| {
            let may_have_written = request.is_write && !error.is_connect() && !error.is_builder();
            // The address of a log on another server has a signature in it that grants access.
            let error = if is_own { error } else { error.without_url() };
            self.no_answer(error, may_have_written)
        })
    }

    fn with_api_headers(&self, builder: RequestBuilder) -> RequestBuilder {
        let builder = builder.bearer_auth(&self.token);
        match self.kind {
            ForgeKind::GitHub => builder
                .header(ACCEPT, "application/vnd.github+json")
                .header("X-GitHub-Api-Version", "2022-11-28"),
            ForgeKind::GitLab | ForgeKind::Gitea => builder,
        }
    }

    /// Returns the body of a successful response, or else the error that the response stands for.
    async fn read_success(
        &self,
        response: Response,
        is_write: bool,
    ) -> Result<Vec<u8>, ForgeError> {
        let response = self.require_success(response, is_write).await?;
        self.read_body(response, is_write).await
    }

    async fn require_success(
        &self,
        response: Response,
        is_write: bool,
    ) -> Result<Response, ForgeError> {
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        if status.is_server_error() || status == StatusCode::REQUEST_TIMEOUT {
            return Err(self.no_answer(status.to_string(), is_write));
        }
        let headers = response.headers().clone();
        // The status is a refusal even if its explanation cannot be read.
        let body = self.read_body(response, false).await.unwrap_or_default();
        Err(refusal::error(self.kind.name(), status, &headers, &body))
    }

    async fn read_body(
        &self,
        mut response: Response,
        is_write: bool,
    ) -> Result<Vec<u8>, ForgeError> {
        let mut body = Vec::new();
        while let Some(chunk) = response
            .chunk()
            .await
            .map_err(|error| self.no_answer(error, is_write))?
        {
            if body.len() + chunk.len() > MAX_RESPONSE_BYTES {
                let error = self.too_many_bytes(MAX_RESPONSE_BYTES);
                return Err(if is_write {
                    self.no_answer(error, true)
                } else {
                    error
                });
            }
            body.extend_from_slice(&chunk);
        }
        Ok(body)
    }

    fn parse<T: DeserializeOwned>(&self, body: &[u8], is_write: bool) -> Result<T, ForgeError> {
        serde_json::from_slice(body).map_err(|error| self.no_answer(error, is_write))
    }

    fn no_answer(
        &self,
        source: impl Into<Box<dyn std::error::Error + Send + Sync>>,
        may_have_written: bool,
    ) -> ForgeError {
        ForgeError::NoAnswer {
            forge: self.kind.name(),
            source: source.into(),
            may_have_written,
        }
    }

    fn too_many_bytes(&self, limit: usize) -> ForgeError {
        ForgeError::TooLarge {
            forge: self.kind.name(),
            limit: format!("{} MiB", limit >> 20),
        }
    }
}

fn append_path(base: &Url, path: &str) -> Url {
    let mut url = base.clone();
    url.set_path(&format!("{}{path}", base.path().trim_end_matches('/')));
    url
}

fn redirect_target(response: &Response) -> Option<Url> {
    if !response.status().is_redirection() {
        return None;
    }
    let location = response.headers().get(LOCATION)?.to_str().ok()?;
    response.url().join(location).ok()
}
