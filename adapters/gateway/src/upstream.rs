//! The connection to a provider. The real key is added here and nowhere else.

use std::error::Error;
use std::time::Duration;

use bytes::Bytes;
use hyper::header::{ACCEPT_ENCODING, HeaderMap, HeaderValue};
use reqwest::{Certificate, Client, ClientBuilder, Url, redirect, retry};
use ropewalk_types::Provider;
use tokio::sync::OnceCell;
use tokio::task::spawn_blocking;

use crate::access::ProviderAccess;
use crate::base_url::{self, is_loopback, vendor_url};
use crate::error::{OpenError, error_chain};
use crate::key::Redactor;
use crate::request::Route;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// A model that thinks before an unstreamed reply can be silent for minutes. The providers' own
/// SDKs wait this long.
const READ_TIMEOUT: Duration = Duration::from_secs(10 * 60);
/// A call on a connection that the provider has just closed has to be charged, because it may have
/// arrived. The gateway therefore closes idle connections before the provider does.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);

/// The prefixes of the headers that are forwarded from a worker. Other headers could select an
/// account or a project.
const FORWARDED_HEADER_PREFIXES: [&str; 14] = [
    "accept",
    "anthropic-beta",
    "anthropic-version",
    "content-type",
    "openai-beta",
    "originator",
    "session",
    "user-agent",
    "x-app",
    "x-claude-code-",
    "x-codex-",
    "x-goog-api-client",
    "x-openai-",
    "x-stainless-",
];

type Configure = fn(ClientBuilder) -> Result<ClientBuilder, OpenError>;

/// One connection pool for each kind of address. Each pool is created when it is first needed.
#[derive(Default)]
pub struct HttpClients {
    /// For plain HTTP to this machine, which needs no certificates.
    local: OnceCell<Client>,
    /// For TLS to this machine. Like `local`, it ignores the proxy variables.
    local_tls: OnceCell<Client>,
    remote: OnceCell<Client>,
}

impl HttpClients {
    pub async fn client_for(&self, url: &Url) -> Result<Client, OpenError> {
        let (cell, configure): (_, Configure) = match (is_loopback(url), url.scheme()) {
            (true, "http") => (&self.local, |builder| {
                Ok(builder.no_proxy().tls_certs_only([]))
            }),
            (true, _) => (&self.local_tls, |builder| {
                with_extra_roots(builder.no_proxy())
            }),
            (false, _) => (&self.remote, with_extra_roots),
        };
        let build = move || {
            configure(builder())?
                .build()
                .map_err(|error| OpenError::Tls(error_chain(&error)))
        };
        let built = || async {
            spawn_blocking(build)
                .await
                .expect("building a client does not panic")
        };
        cell.get_or_try_init(built).await.cloned()
    }
}

/// Returns the settings that all clients share. reqwest itself reads the proxy variables,
/// `SSL_CERT_FILE` and `SSL_CERT_DIR`.
#[allow(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but builds far faster than AWS-LC"
)]
fn builder() -> ClientBuilder {
    // This fails only if the process already has a crypto provider.
    _ = rustls::crypto::ring::default_provider().install_default();
    Client::builder()
        .redirect(redirect::Policy::none())
        .retry(retry::never())
        .connect_timeout(CONNECT_TIMEOUT)
        .read_timeout(READ_TIMEOUT)
        .pool_idle_timeout(IDLE_TIMEOUT)
}

/// Trusts the certificates in `NODE_EXTRA_CA_CERTS`. Users behind a proxy that intercepts TLS
/// already set that variable for the agents' own CLIs.
fn with_extra_roots(builder: ClientBuilder) -> Result<ClientBuilder, OpenError> {
    let Some(path) = std::env::var_os("NODE_EXTRA_CA_CERTS").filter(|path| !path.is_empty()) else {
        return Ok(builder);
    };
    let tls_error =
        |error: &dyn Error| OpenError::Tls(format!("{}: {}", path.display(), error_chain(error)));
    let pem = std::fs::read(&path).map_err(|error| tls_error(&error))?;
    Ok(builder
        .tls_certs_merge(Certificate::from_pem_bundle(&pem).map_err(|error| tls_error(&error))?))
}

/// The parts of a worker's request that are forwarded to the provider, except for the body.
pub struct UpstreamRequest {
    pub route: Route,
    headers: HeaderMap,
}

impl UpstreamRequest {
    pub fn new(route: Route, worker_headers: &HeaderMap) -> Self {
        let mut headers = HeaderMap::new();
        for (name, value) in worker_headers {
            let mut prefixes = FORWARDED_HEADER_PREFIXES.iter();
            if prefixes.any(|prefix| name.as_str().starts_with(prefix)) {
                headers.append(name, value.clone());
            }
        }
        // A compressed response could be neither metered nor redacted.
        headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        Self { route, headers }
    }
}

/// Why a request got no response. Each variant holds the host and the cause, but not the whole URL.
#[derive(Debug, thiserror::Error)]
pub enum SendError {
    /// No connection was made, so the provider has seen nothing.
    #[error("{0}")]
    Unreachable(String),
    /// The connection failed later, so the provider may have received the request.
    #[error("{0}")]
    Broken(String),
}

impl From<reqwest::Error> for SendError {
    fn from(error: reqwest::Error) -> Self {
        let host = error.url().map_or("", Url::authority).to_owned();
        let error = error.without_url();
        let cause = format!("{host}: {}", error_chain(&error));
        if error.is_connect() {
            Self::Unreachable(cause)
        } else {
            Self::Broken(cause)
        }
    }
}

/// The provider's server, as one session reaches it.
pub struct Upstream {
    pub provider: Provider,
    pub redactor: Redactor,
    client: Client,
    base_url: String,
    /// The key, and the headers that the user has asked for.
    added_headers: HeaderMap,
}

impl Upstream {
    pub async fn new(access: &ProviderAccess, clients: &HttpClients) -> Result<Self, OpenError> {
        let given = access
            .base_url
            .as_deref()
            .unwrap_or(vendor_url(access.provider));
        let url = base_url::parse(access.provider, given).ok_or(OpenError::BaseUrl)?;
        Ok(Self {
            provider: access.provider,
            redactor: Redactor::new(access.header_secrets.iter().chain([&access.key])),
            added_headers: access.added_headers()?,
            client: clients.client_for(&url).await?,
            base_url: url.as_str().trim_end_matches('/').to_owned(),
        })
    }

    pub fn base_url(&self) -> &str {
        &self.base_url
    }

    pub async fn send(
        &self,
        request: &UpstreamRequest,
        body: Bytes,
    ) -> Result<reqwest::Response, SendError> {
        let UpstreamRequest { route, headers } = request;
        let url = format!("{}{}", self.base_url, route.target);
        let request = self.client.request(route.method.clone(), url);
        let mut headers = headers.clone();
        for (name, value) in &self.added_headers {
            // An agent needs the beta features that it asks for, so the user's features are added
            // to those.
            if name == "anthropic-beta" {
                headers.append(name, value.clone());
            } else {
                headers.insert(name, value.clone());
            }
        }
        Ok(request.headers(headers).body(body).send().await?)
    }
}
