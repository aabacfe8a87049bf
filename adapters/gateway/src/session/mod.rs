//! One agent's use of the gateway: its token and its calls.

mod activity;
mod call;
mod request_handler;

use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use futures::future::BoxFuture;
use hyper::StatusCode;
use ropewalk_types::{CallEnded, CallStarted, Provider};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::activity::Activity;
pub use self::activity::SessionStatus;
pub(crate) use self::request_handler::handle_request;
use crate::base_url::url_variables;
use crate::budget_limiter::BudgetLimiter;
use crate::key::key_variable;
use crate::prices::Prices;
use crate::token::Token;
use crate::upstream::Upstream;

/// This bounds the memory that one worker can use up.
const MAX_BUFFERED_REQUEST_BYTES: usize = 4 * request_handler::MAX_REQUEST_BYTES;

/// Why a [`Recorder`] could not record the start of a call.
pub type RecordError = Box<dyn Error + Send + Sync>;

/// Is told about the start and the end of each metered call of a session.
pub trait Recorder: Send + Sync {
    /// Records that a call is about to be made. The call is made only after this succeeds, so a
    /// record that survives a crash misses no spending.
    fn started(&self, call: CallStarted) -> BoxFuture<'_, Result<(), RecordError>>;

    /// Records the end of a call. This follows every `started` that succeeded.
    ///
    /// The call's reservation is released when this returns, so its cost must have reached
    /// [`Gateway::set_budget`](crate::Gateway::set_budget) by then.
    fn ended(&self, call: CallEnded) -> BoxFuture<'_, ()>;
}

/// Lets one agent call its model. Dropping the session cancels its calls without waiting for them.
pub struct GatewaySession(Arc<SessionState>);

/// What the connections and the calls of a session share.
pub(crate) struct SessionState {
    token: Token,
    limiter: Arc<BudgetLimiter>,
    upstream: Upstream,
    prices: Prices,
    recorder: Arc<dyn Recorder>,
    refusal_status: StatusCode,
    activity: Activity,
    /// One permit is taken for each byte of a request that is held in memory.
    request_memory: Arc<Semaphore>,
    calls: TaskTracker,
    /// The input tokens of the last call that used the provider's prompt cache. The next call will
    /// probably find that many tokens in the cache.
    cached_tokens: AtomicU64,
    /// Is cancelled when the worker is gone. The connections then end, and no new call starts.
    pub closed: CancellationToken,
    /// Is cancelled when the calls in flight have to stop waiting for their usage.
    aborted: CancellationToken,
}

impl GatewaySession {
    pub(crate) fn new(
        limiter: Arc<BudgetLimiter>,
        upstream: Upstream,
        prices: Prices,
        recorder: Arc<dyn Recorder>,
        refusal_status: StatusCode,
    ) -> Self {
        let aborted = CancellationToken::new();
        Self(Arc::new(SessionState {
            token: Token::random(),
            limiter,
            upstream,
            prices,
            recorder,
            refusal_status,
            activity: Activity::new(),
            request_memory: Arc::new(Semaphore::new(MAX_BUFFERED_REQUEST_BYTES)),
            calls: TaskTracker::new(),
            cached_tokens: AtomicU64::new(0),
            closed: aborted.child_token(),
            aborted,
        }))
    }

    pub(crate) fn state(&self) -> Arc<SessionState> {
        self.0.clone()
    }

    /// What the worker presents in place of a key. It works only for this session.
    pub fn token(&self) -> &str {
        self.0.token.as_str()
    }

    /// The URL of the loopback `port` on which the session is served, in the form that the
    /// provider's SDK takes.
    pub fn base_url(&self, port: u16) -> String {
        match self.0.upstream.provider {
            Provider::OpenAi => format!("http://127.0.0.1:{port}/v1"),
            Provider::Anthropic | Provider::Gemini => format!("http://127.0.0.1:{port}"),
        }
    }

    /// The environment variables that point the provider's SDK at this session.
    pub fn variables(&self, port: u16) -> Vec<(String, String)> {
        let provider = self.0.upstream.provider;
        vec![
            (url_variables(provider)[0].into(), self.base_url(port)),
            (key_variable(provider).into(), self.token().to_owned()),
        ]
    }

    /// What has happened to the session's calls so far.
    pub fn status(&self) -> SessionStatus {
        self.0.activity.status()
    }

    /// Revokes the token and ends the connections, so that no new call starts.
    pub fn revoke(&self) {
        self.0.closed.cancel();
    }

    /// Revokes the session and ends it. Calls in flight get `grace` to report their usage, after
    /// which their cost is estimated. When this returns, the recorder has seen the end of every
    /// call.
    pub async fn close(self, grace: Duration) -> SessionStatus {
        self.revoke();
        let session = &self.0;
        session.calls.close();
        if tokio::time::timeout(grace, session.calls.wait())
            .await
            .is_err()
        {
            session.aborted.cancel();
            session.calls.wait().await;
        }
        self.status()
    }
}

impl Drop for GatewaySession {
    fn drop(&mut self) {
        // This also cancels `closed`, which is a child token.
        self.0.aborted.cancel();
    }
}

impl SessionState {
    fn accepts_token(&self, token: &str) -> bool {
        self.token.matches(token) && !self.closed.is_cancelled()
    }
}
