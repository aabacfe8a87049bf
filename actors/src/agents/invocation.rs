//! What all kinds of agent share during one launch: access to the gateway, and when to stop.

use std::sync::Arc;
use std::time::Duration;

use ropewalk_gateway::{GatewaySession, ProviderAccess, Recorder, SessionStatus};
use ropewalk_topology::prompts::ConversationPlan;
use ropewalk_topology::{Agent, AgentOutcome, Exit, PackageId, Role, Run};
use ropewalk_worktrees::ActiveInstant;
use tracing::Instrument;

use super::call_recorder::CallRecorder;
use super::driver::{AgentResult, Workspace};
use super::transcript::Transcript;
use super::{driver_for, saved_conversation};
use crate::context::Context;
use crate::error::{Abort, Error};

/// How long an agent behind the gateway may keep working after its last call, once the budget is
/// spent. This costs nothing, because the gateway refuses every further call.
const OUT_OF_BUDGET_GRACE: Duration = Duration::from_secs(5);
/// How long a call that has outlived its agent gets to report what it cost.
pub(super) const USAGE_GRACE: Duration = Duration::from_secs(3);
/// An agent's timeout does not come closer while the gateway delays its call. This minimum keeps a
/// timeout that has almost expired from causing a busy loop during such a delay.
const MIN_SLEEP: Duration = Duration::from_millis(20);

/// One launch of an agent.
#[derive(Clone)]
pub(crate) struct AgentInvocation<'a> {
    pub context: &'a Context,
    /// The session that the launch's events belong to.
    pub role: &'a Role,
    pub agent: &'a Agent,
    /// The whole prompt, already redacted.
    pub prompt: &'a str,
    /// Which saved conversation a worker's program continues. With `None`, none is loaded or saved.
    pub conversation: Option<&'a ConversationPlan>,
    /// Extra environment variables for an agent that is a program.
    pub env: Vec<(String, String)>,
    /// The time from which the agent's timeout is measured.
    pub started: ActiveInstant,
    /// Where the driver reports what the agent says and does.
    pub transcript: Transcript,
}

impl AgentInvocation<'_> {
    /// Runs the agent until it ends or has to be stopped. The caller holds a job slot throughout,
    /// so that no wait for a slot counts against the timeout.
    pub async fn run(self, workspace: Workspace<'_>) -> Result<AgentResult, Abort> {
        let driver = driver_for(self.agent);
        let span = tracing::info_span!("agent", role = %self.role, model = self.agent.model);
        tracing::debug!(parent: &span, prompt_bytes = self.prompt.len(), "launching the agent");
        let context = self.context;
        let role = self.role;
        let agent = self.agent;
        let worktree = match workspace {
            Workspace::Worktree(worktree) => self.conversation.and(Some(worktree)),
            Workspace::Commit(_) => None,
        };
        let result = driver.run(self, workspace).instrument(span.clone()).await?;
        if let Some(worktree) = worktree {
            saved_conversation::save(context, role, agent, worktree).await?;
        }
        tracing::debug!(
            parent: &span,
            is_done = result.outcome == AgentOutcome::Done,
            output_bytes = result.output.len(),
            "the agent has ended"
        );
        Ok(result)
    }

    /// The package whose files the agent may change, or `None` in a read-only role.
    pub(super) fn package_to_write(&self) -> Option<PackageId> {
        let journal = &self.context.journal;
        let is_worker = journal.read(|run| run.role_state(self.role).is_some());
        self.role.package().filter(|_| is_worker).cloned()
    }

    /// Returns a recorder that logs each model call as an event of this session.
    pub(super) fn call_recorder(&self) -> CallRecorder {
        CallRecorder {
            journal: self.context.journal.clone(),
            role: self.role.clone(),
        }
    }

    pub(super) async fn open_gateway_session(
        &self,
        access: ProviderAccess,
        recorder: Arc<dyn Recorder>,
    ) -> Result<GatewaySession, Error> {
        let opened = self.context.gateway.open(access, recorder).await;
        opened.map_err(|error| Error::fault(&error, error.hint()))
    }

    /// Returns the agent's outcome if it has to stop now. `gateway` is its session, if it has one.
    pub(super) fn stop_reason(&self, gateway: Option<&GatewaySession>) -> Option<AgentOutcome> {
        let context = self.context;
        let status = gateway.map(GatewaySession::status);
        let has_provider_failed = gateway.is_some() && context.gateway.halt().is_some();
        if has_provider_failed || context.journal.read(Run::is_cancelled) {
            Some(AgentOutcome::Withdrawn)
        } else if context.stop.is_cancelled() {
            Some(AgentOutcome::Interrupted)
        } else if let Some(outcome) = context.journal.read(|run| run.steering_outcome(self.role)) {
            Some(outcome)
        } else if self.budget_grace_left(status) == Some(Duration::ZERO) {
            Some(AgentOutcome::OutOfBudget)
        } else if self.time_left(status).is_zero() {
            Some(AgentOutcome::Failed(Exit::TimedOut))
        } else {
            None
        }
    }

    /// Waits until [`Self::stop_reason`] gives an outcome that `must_stop` accepts, and returns it.
    pub(super) async fn wait_for_stop(
        &self,
        gateway: Option<&GatewaySession>,
        must_stop: impl Fn(&AgentOutcome) -> bool,
    ) -> AgentOutcome {
        let context = self.context;
        let mut events = context.journal.subscribe();
        loop {
            // The deadlines are read first, so that one which passes in between is not missed.
            let status = gateway.map(GatewaySession::status);
            let next_deadline = [Some(self.time_left(status)), self.budget_grace_left(status)]
                .into_iter()
                .flatten()
                .filter(|left| !left.is_zero())
                .min()
                .unwrap_or(Duration::MAX);
            if let Some(outcome) = self.stop_reason(gateway).filter(&must_stop) {
                return outcome;
            }
            tokio::select! {
                _ = events.changed() => {}
                () = context.stop.cancelled() => {}
                () = context.gateway.halted(), if gateway.is_some() => {}
                () = tokio::time::sleep(next_deadline.max(MIN_SLEEP)) => {}
            }
        }
    }

    /// The time until the agent's timeout. Time for which the gateway delayed calls does not count.
    fn time_left(&self, status: Option<SessionStatus>) -> Duration {
        let timeout = self.context.journal.read(|run| run.limits().timeout());
        let delayed = status.map_or(Duration::ZERO, |status| status.delayed);
        (timeout + delayed).saturating_sub(self.started.elapsed())
    }

    /// How much longer the agent may run on a spent budget, or `None` if the budget is not spent.
    fn budget_grace_left(&self, status: Option<SessionStatus>) -> Option<Duration> {
        self.context.journal.read(|run| {
            if !run.is_out_of_budget() {
                return None;
            }
            // An agent that writes to its usage file spends money that the gateway cannot limit.
            let spends_elsewhere = run.usage_read_bytes(self.role).unwrap_or(0) > 0;
            Some(match status {
                Some(status) if !spends_elsewhere => {
                    OUT_OF_BUDGET_GRACE.saturating_sub(status.last_active.elapsed())
                }
                _ => Duration::ZERO,
            })
        })
    }

    /// Replaces the agent's own `outcome` if the budget or the provider is what really ended it.
    pub(super) fn outcome_behind_gateway(
        &self,
        status: SessionStatus,
        outcome: AgentOutcome,
    ) -> AgentOutcome {
        let context = self.context;
        if status.over_budget {
            return AgentOutcome::OutOfBudget;
        }
        // A CLI exits with 0 even if its calls failed, but then its result is not `Done`.
        if outcome == AgentOutcome::Done {
            return outcome;
        }
        if let Some(halt) = context.gateway.halt() {
            let cause = format!("{halt}; {}, then resume", halt.hint());
            context.halt(self.role, cause, None);
            return AgentOutcome::Withdrawn;
        }
        if status.throttled && !context.journal.read(Run::is_cancelled) {
            return context.count_throttled(self.role);
        }
        outcome
    }
}
