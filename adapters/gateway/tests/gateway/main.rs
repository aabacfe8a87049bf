//! Tests the gateway between a plain HTTP client and the scripted provider.

mod budget;
mod metering;
mod provider_error;
mod secrecy;

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::future::{BoxFuture, join_all};
use reqwest::{Client, RequestBuilder, Response};
use ropewalk_gateway::{
    Gateway, GatewaySession, HaltCause, Key, OpenError, ProviderAccess, ProviderHalt,
    REFUSAL_STATUS, RecordError, Recorder,
};
use ropewalk_scripted_provider::{BilledTokens, ScriptStep, ScriptedProvider, StreamLatch};
use ropewalk_types::{
    Budget, CallEnded, CallOutcome, CallStarted, Cost, Price, Provider, TokenCounts, Usd,
};
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpSocket};

const KEY: &str = "dummy-provider-key";
/// What one call of the scripted provider costs at the price that [`access`] sets.
const CALL_MICROS: u64 = 20_000;
const PLENTY_MICROS: u64 = 1_000_000_000;
const GRACE: Duration = Duration::from_secs(60);

/// A gateway, together with the budget that a real run's log would own.
#[derive(Clone)]
struct TestRun {
    gateway: Gateway,
    budget: Arc<Mutex<Budget>>,
}

impl TestRun {
    fn new(limit_micros: u64, price_table: Option<PathBuf>) -> Self {
        let budget = Budget {
            limit: Usd::from_micros(limit_micros),
            spent: Usd::ZERO,
        };
        Self {
            gateway: Gateway::new(budget, price_table),
            budget: Arc::new(Mutex::new(budget)),
        }
    }

    fn change_budget(&self, change: impl FnOnce(&mut Budget)) {
        let mut budget = self.budget.lock().unwrap();
        change(&mut budget);
        self.gateway.set_budget(*budget);
    }

    fn remaining(&self) -> Usd {
        self.budget.lock().unwrap().remaining()
    }

    fn halt(&self) -> Option<ProviderHalt> {
        self.gateway.halt()
    }
}

/// Keeps the calls in memory, and adds their cost to the budget.
#[derive(Default)]
struct CallLog {
    run: Option<TestRun>,
    started: Mutex<Vec<CallStarted>>,
    ended: Mutex<Vec<CallEnded>>,
    is_broken: AtomicBool,
}

impl Recorder for CallLog {
    fn started(&self, call: CallStarted) -> BoxFuture<'_, Result<(), RecordError>> {
        Box::pin(async move {
            if self.is_broken.load(Ordering::SeqCst) {
                return Err("the disk is full".into());
            }
            self.started.lock().unwrap().push(call);
            Ok(())
        })
    }

    fn ended(&self, call: CallEnded) -> BoxFuture<'_, ()> {
        Box::pin(async move {
            if let Some(run) = &self.run {
                run.change_budget(|budget| budget.spent += call.cost.usd);
            }
            self.ended.lock().unwrap().push(call);
        })
    }
}

fn run_with_budget(limit_micros: u64) -> TestRun {
    TestRun::new(limit_micros, None)
}

fn access(provider: Provider, base_url: String) -> ProviderAccess {
    let dollars = |count: u64| Usd::from_micros(count * 1_000_000);
    let price = Price {
        input: dollars(10),
        output: dollars(200),
        cache_read: Some(dollars(1)),
        cache_write: None,
    };
    let key = Key::new(KEY);
    ProviderAccess {
        provider,
        base_url: Some(base_url),
        key,
        is_bearer: false,
        headers: Vec::new(),
        header_secrets: Vec::new(),
        price: Some(price),
        refusal_status: REFUSAL_STATUS,
    }
}

fn prompt(model: &str, stream: bool) -> Value {
    json!({"model": model, "max_tokens": 50, "stream": stream, "messages": ["word ".repeat(1000)]})
}

/// An HTTP client with a session of its own.
struct Worker {
    session: GatewaySession,
    log: Arc<CallLog>,
    port: u16,
    client: Client,
}

impl Worker {
    async fn new(run: &TestRun, access: ProviderAccess) -> Self {
        let log = Arc::new(CallLog {
            run: Some(run.clone()),
            ..CallLog::default()
        });
        let session = run.gateway.open(access, log.clone()).await.unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        session.listen(listener);
        Self {
            session,
            log,
            port,
            client: Client::builder()
                .no_proxy()
                .tls_certs_only([])
                .build()
                .unwrap(),
        }
    }

    async fn anthropic(run: &TestRun, provider: &ScriptedProvider) -> Self {
        Self::new(run, access(Provider::Anthropic, provider.url())).await
    }

    fn request(&self, path: &str, token: &str, body: &Value) -> RequestBuilder {
        self.client
            .post(format!("http://127.0.0.1:{}{path}", self.port))
            .bearer_auth(token)
            .body(body.to_string())
    }

    /// Returns the status, and the headers and the body as one text.
    async fn post(&self, path: &str, body: &Value) -> (u16, String) {
        let reply = self
            .request(path, self.session.token(), body)
            .send()
            .await
            .unwrap();
        (
            reply.status().as_u16(),
            format!(
                "{:?}\n{}",
                reply.headers().clone(),
                reply.text().await.unwrap()
            ),
        )
    }

    async fn call(&self) -> (u16, String) {
        self.post("/v1/messages", &prompt("m", true)).await
    }

    /// Returns once the first event of the stream has come.
    async fn start_stream(&self) -> Response {
        let mut reply = self
            .request("/v1/messages", self.session.token(), &prompt("m", true))
            .send()
            .await
            .unwrap();
        assert!(
            reply
                .chunk()
                .await
                .unwrap()
                .unwrap()
                .starts_with(b"event: message_start")
        );
        reply
    }

    /// Closes the session, and checks that every call which started has also ended.
    async fn close(self, grace: Duration) -> Vec<CallEnded> {
        self.session.close(grace).await;
        let ended = self.log.ended.lock().unwrap().clone();
        assert_eq!(self.log.started.lock().unwrap().len(), ended.len());
        ended
    }
}

fn outcomes(calls: &[CallEnded]) -> Vec<CallOutcome> {
    calls.iter().map(|call| call.outcome).collect()
}

fn total_micros(calls: &[CallEnded]) -> u64 {
    calls
        .iter()
        .map(|call| call.cost)
        .sum::<Cost>()
        .usd
        .micros()
}

async fn wait_until(condition: impl Fn() -> bool) {
    while !condition() {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}
