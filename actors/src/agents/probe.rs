//! Makes one small real call with an agent's settings, to find out before a run whether they work.

use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use parking_lot::Mutex;
use ropewalk_gateway::{
    Gateway, GatewaySession, ProviderAccess, RecordError, Recorder, SessionStatus,
    price_table_from_env,
};
use ropewalk_llm::{LlmClient, LlmError, Protocol};
use ropewalk_topology::agent::{Message, ModelRequest};
use ropewalk_topology::{
    Agent, Budget, CallEnded, CallOutcome, CallStarted, Cost, Plan, Provider, Usd,
};

use super::invocation::USAGE_GRACE;
use super::{driver_for, provider_access};
use crate::error::Error;
use crate::scratch_worktrees::ScratchWorktrees;

pub(super) const PROMPT: &str = "Reply with the word OK, and use no tool.";
pub(super) const BUDGET: Usd = Usd::from_micros(500_000);
/// This is the smallest output limit that OpenAI accepts.
const REPLY_TOKENS: u32 = 16;
const TIMEOUT: Duration = Duration::from_secs(30);

/// The model that `init` proposes for the built-in agent. It is also the model that is probed for
/// an agent that names none.
pub fn default_model(provider: Provider) -> &'static str {
    match provider {
        Provider::Anthropic => "claude-sonnet-5-5",
        Provider::OpenAi => "gpt-5.5",
        Provider::Gemini => "gemini-3.1-pro-preview",
    }
}

/// The result of probing an agent that works.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ProbeResult {
    /// A model answered through the gateway.
    Answered {
        /// The model's name, as it was sent to the provider.
        model: String,
        /// What the probe cost.
        cost: Cost,
        /// This is false if the model's price is not known, so that a high price was assumed.
        has_price: bool,
    },
    /// The agent got an answer with its own credentials, such as the user's sign-in.
    SignedIn,
    /// The agent is a command with no `provider`, so there is nothing to call.
    NoModel,
}

impl ScratchWorktrees<'_> {
    /// Calls the agent's model once. An error says what is wrong and how to fix it.
    pub async fn probe(&self, plan: &Plan, agent: &Agent) -> Result<ProbeResult, Error> {
        driver_for(agent).probe(plan, self).await
    }
}

/// Calls the agent's model as the built-in agent would, if the agent has a provider.
pub(super) async fn call_agents_model(agent: &Agent) -> Result<ProbeResult, Error> {
    let Some(access) = provider_access::resolve(agent)? else {
        return Ok(ProbeResult::NoModel);
    };
    let provider = access.provider;
    let model = agent.model.as_deref().unwrap_or(default_model(provider));
    let protocol = Protocol::choose(provider, access.base_url.as_deref(), model);
    call_model(access, protocol, model).await
}

/// Calls the model once, through a gateway that belongs to no run.
pub(super) async fn call_model(
    access: ProviderAccess,
    protocol: Protocol,
    model: &str,
) -> Result<ProbeResult, Error> {
    let gateway = ProbeGateway::open(access).await?;
    let session = &gateway.session;
    let port = provider_access::listen_on_loopback(session).await?;
    let client =
        LlmClient::new(protocol, model, REPLY_TOKENS, port, session.token()).map_err(Error::bug)?;
    let prompt = ModelRequest {
        instructions: "Answer briefly.".into(),
        tools: Vec::new(),
        messages: vec![Message::User(PROMPT.into())],
    };

    let reply = tokio::time::timeout(TIMEOUT, client.send(&prompt)).await;
    let (status, calls) = gateway.close().await?;
    let (cause, hint) = match reply {
        // A model that declines to answer has still been reached.
        Ok(Ok(_) | Err(LlmError::Refused(_))) => return Ok(calls.to_result(model)),
        Ok(Err(LlmError::Rejected(cause))) => {
            (cause, "check the agent's `model`, `base_url` and `headers`")
        }
        Ok(Err(LlmError::Transient(cause))) => (
            cause,
            "try again later, and check that `base_url` leads to a server of this `provider`",
        ),
        Err(_) if status.throttled => (
            "the provider is rate-limited or overloaded".to_owned(),
            "try again later",
        ),
        Err(_) => (
            format!("no answer came in {} s", TIMEOUT.as_secs()),
            "check the network, `base_url` and the proxy variables",
        ),
    };
    let cause = format!("the call to {model} failed: {cause}");
    Err(Error::refused(cause, hint))
}

/// A gateway that belongs to no run, with a small budget and one session.
pub(super) struct ProbeGateway {
    gateway: Gateway,
    pub session: GatewaySession,
    calls: Arc<EndedCalls>,
}

impl ProbeGateway {
    pub async fn open(access: ProviderAccess) -> Result<Self, Error> {
        let budget = Budget {
            limit: BUDGET,
            spent: Usd::ZERO,
        };
        let gateway = Gateway::new(budget, price_table_from_env());
        let calls = Arc::new(EndedCalls::default());
        let session = gateway.open(access, calls.clone()).await;
        let session = session.map_err(|error| Error::refused(&error, error.hint()))?;
        Ok(Self {
            gateway,
            session,
            calls,
        })
    }

    /// Ends the session. It fails if the provider has refused a call for a reason that only the
    /// user can remove, such as a wrong key.
    pub async fn close(self) -> Result<(SessionStatus, Arc<EndedCalls>), Error> {
        let status = self.session.close(USAGE_GRACE).await;
        match self.gateway.halt() {
            Some(halt) => Err(Error::refused(&halt, halt.hint())),
            None => Ok((status, self.calls)),
        }
    }
}

/// Keeps a probe's calls in memory, because there is no run to record them in.
#[derive(Default)]
pub(super) struct EndedCalls(Mutex<Vec<CallEnded>>);

impl EndedCalls {
    /// Returns the model of the last call that was answered.
    pub fn last_answering_model(&self) -> Option<String> {
        let calls = self.0.lock();
        let mut calls = calls.iter();
        let answered = calls.rfind(|call| call.outcome == CallOutcome::Answered);
        answered.map(|call| call.model.to_string())
    }

    pub fn to_result(&self, model: &str) -> ProbeResult {
        let calls = self.0.lock();
        let mut answered = calls
            .iter()
            .filter(|call| call.outcome == CallOutcome::Answered);
        ProbeResult::Answered {
            model: model.to_owned(),
            cost: calls.iter().map(|call| call.cost).sum(),
            has_price: answered.all(|call| call.cost.exact),
        }
    }
}

impl Recorder for EndedCalls {
    fn started(&self, _: CallStarted) -> BoxFuture<'_, Result<(), RecordError>> {
        Box::pin(ready(Ok(())))
    }

    fn ended(&self, call: CallEnded) -> BoxFuture<'_, ()> {
        self.0.lock().push(call);
        Box::pin(ready(()))
    }
}
