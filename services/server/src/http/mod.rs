//! The HTTP server, the extractors and the error type that the API and the web page share.

mod json_body;
mod problem;
mod rate_limit;
pub mod sse;

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use axum::http::HeaderMap;
use axum::http::header::AUTHORIZATION;
use axum::{Router, middleware};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use ropewalk_runs::LocalRunService;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

pub use self::json_body::{JsonBody, read_body};
pub use self::problem::{Problem, convert_plain_errors};
pub use self::rate_limit::DEFAULT_REQUESTS_PER_MINUTE;
use self::rate_limit::{RateLimiter, limit_rate};

/// This is well under the usual limit of 1,024 open files, so that callers cannot use up the files
/// that runs need.
const MAX_CONNECTIONS: usize = 512;
const MAX_HEADER_BYTES: usize = 32 << 10;
/// How long a caller may take to send its headers, and then its body.
const READ_TIMEOUT: Duration = Duration::from_secs(10);
const ACCEPT_RETRY_INTERVAL: Duration = Duration::from_millis(100);

/// Extracts the run service of the tenant that sent a request. The API and the web page each
/// implement the extractor, because they accept different tokens.
pub struct CallerRunService(pub LocalRunService);

/// Returns the secret in an `Authorization: Bearer` header.
pub fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, secret) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| secret.trim())
}

/// Serves a router forever. Unlike `axum::serve`, it limits how many connections are open, how
/// slowly a caller may send its headers, and how many requests each token may send.
pub async fn serve(listener: TcpListener, router: Router, requests_per_minute: NonZeroU32) {
    let limiter = RateLimiter::new(requests_per_minute);
    let router = router.layer(middleware::from_fn_with_state(limiter, limit_rate));
    let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(slot) = slots.clone().acquire_owned().await {
        let Ok((socket, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_RETRY_INTERVAL).await;
            continue;
        };
        _ = socket.set_nodelay(true);
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(READ_TIMEOUT)
            .max_buf_size(MAX_HEADER_BYTES)
            .serve_connection(
                TokioIo::new(socket),
                TowerToHyperService::new(router.clone()),
            );
        tokio::spawn(async move {
            _ = connection.await;
            drop(slot);
        });
    }
}
