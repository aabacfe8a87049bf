//! Follows one turn of a running agent: its transcript, its deadlines and its outcome.

use std::time::{Duration, Instant};

use ropewalk_acp::{AcpError, AcpUpdate};
use ropewalk_topology::{AgentOutcome, Exit, TranscriptEntry, Usd, text};
use ropewalk_worktrees::OutputStream;

use super::connection::AgentConnection;
use super::session::SessionState;
use super::{AcpAgent, MAX_ERROR_CHARS};
use crate::agents::invocation::AgentInvocation;
use crate::agents::process::{NextStep, OutputHandler};
use crate::agents::transcript::StreamedText;
use crate::error::Error;

/// How long the agent may take to open a session. A program that does not speak the protocol would
/// otherwise wait for input until the attempt's timeout.
const SETUP_TIMEOUT: Duration = Duration::from_secs(120);
/// How long the agent may take to end its turn after `session/cancel`.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(5);
/// How long the program may take to save its session and exit, once its turn has ended.
const EXIT_GRACE: Duration = Duration::from_secs(2);

pub(super) struct AcpOutput<'a, 's> {
    driver: &'a AcpAgent<'a>,
    invocation: &'a AgentInvocation<'a>,
    connection: AgentConnection,
    /// When the program is stopped, unless the turn has moved on by then.
    deadline: Option<Instant>,
    /// How the turn ended.
    result: Option<Result<String, AcpError>>,
    /// Why `session/cancel` was sent.
    cancelled_for: Option<AgentOutcome>,
    /// Which deadline the agent has missed, as the cause of a failure.
    missed_deadline: Option<String>,
    session: &'a mut SessionState<'s>,
}

impl<'a, 's> AcpOutput<'a, 's> {
    pub fn new(
        driver: &'a AcpAgent<'a>,
        invocation: &'a AgentInvocation<'a>,
        connection: AgentConnection,
        session: &'a mut SessionState<'s>,
    ) -> Self {
        Self {
            driver,
            invocation,
            connection,
            deadline: Some(Instant::now() + SETUP_TIMEOUT),
            result: None,
            cancelled_for: None,
            missed_deadline: None,
            session,
        }
    }

    fn apply(&mut self, updates: Vec<AcpUpdate>) {
        let transcript = &self.invocation.transcript;
        for update in updates {
            if matches!(
                update,
                AcpUpdate::MessageChunk(_) | AcpUpdate::ThoughtChunk(_) | AcpUpdate::Entry(_)
            ) {
                self.session.on_reply();
            }
            match update {
                AcpUpdate::SessionOpened {
                    id,
                    is_resumed,
                    can_be_resumed,
                } => self.session.on_opened(id, is_resumed, can_be_resumed),
                AcpUpdate::PromptSent => self.deadline = None,
                AcpUpdate::ModelNotOffered => {
                    if let Some(warning) = self.driver.unused_model_warning() {
                        self.give_notice_once(warning);
                    }
                }
                AcpUpdate::MessageChunk(text) => {
                    transcript.report_piece(StreamedText::Message, &text);
                }
                AcpUpdate::ThoughtChunk(text) => {
                    transcript.report_piece(StreamedText::Reasoning, &text);
                }
                AcpUpdate::Entry(entry) => transcript.report(entry),
                // Behind the gateway, each call has been metered already.
                AcpUpdate::SessionCost(_) if self.driver.agent.route.is_some() => {}
                AcpUpdate::SessionCost(dollars) => {
                    let cost = Usd::from_dollars(dollars).unwrap_or_default();
                    self.session.on_cost(cost);
                }
                AcpUpdate::Ended(result) => {
                    if result.is_ok() && self.cancelled_for.is_none() {
                        self.session.on_finished_turn();
                    }
                    let grace = match result {
                        Err(AcpError::Malformed { .. } | AcpError::Flooded(_)) => Duration::ZERO,
                        _ => EXIT_GRACE,
                    };
                    self.deadline = Some(Instant::now() + grace);
                    self.result = Some(result);
                }
            }
        }
    }

    fn give_notice_once(&self, text: String) {
        let AgentInvocation { context, role, .. } = self.invocation;
        if !context.journal.read(|run| run.notices().contains(&text)) {
            // This fails only if the run has finished, and then nobody would read the notice.
            _ = context.journal.record_notice(role, text);
        }
    }

    /// Describes the deadline that has just passed, unless it was only the time to exit.
    fn describe_missed_deadline(&self) -> Option<String> {
        if self.result.is_some() {
            return None;
        }
        Some(match self.connection.pending_setup_request() {
            Some(method) => format!(
                "it did not answer `{method}` within {} s; check that its command starts it as an \
                 agent for the Agent Client Protocol",
                SETUP_TIMEOUT.as_secs()
            ),
            None => format!(
                "it ignored `session/cancel` for {} s, and was stopped",
                CANCEL_TIMEOUT.as_secs()
            ),
        })
    }

    fn failure(&self, cause: &str) -> AgentOutcome {
        let redacted = self.invocation.context.redact(cause);
        AgentOutcome::NoResult(text::first_line(&redacted, MAX_ERROR_CHARS))
    }

    /// An agent that ignored the cancellation fails its attempt. If its attempt, its package or the
    /// run was being stopped anyway, that stays the outcome and the cause is only reported.
    fn outcome_of_cancelled(&self, reason: AgentOutcome) -> AgentOutcome {
        let Some(cause) = &self.missed_deadline else {
            return reason;
        };
        let note = TranscriptEntry::Notice {
            text: cause.clone(),
        };
        self.invocation.transcript.report(note);
        match reason {
            AgentOutcome::Withdrawn
            | AgentOutcome::Interrupted
            | AgentOutcome::OutOfBudget
            | AgentOutcome::Stopped(_)
            | AgentOutcome::Failed(_) => {
                let role = self.invocation.role;
                self.give_notice_once(format!(
                    "the agent of {role} did not stop by itself: {cause}"
                ));
                reason
            }
            _ => self.failure(cause),
        }
    }
}

impl OutputHandler for AcpOutput<'_, '_> {
    fn on_output(&mut self, stream: OutputStream, bytes: &[u8]) {
        match stream {
            OutputStream::Stdout => {
                let updates = self.connection.push_output(bytes);
                self.apply(updates);
            }
            OutputStream::Stderr => self.invocation.transcript.add_output(bytes),
        }
    }

    fn run_timers(&mut self, _: Option<Instant>) -> Result<NextStep, Error> {
        let now = Instant::now();
        if self.session.cost_deadline().is_some_and(|due| due <= now) {
            self.session.record_cost()?;
        }
        if self.deadline.is_some_and(|deadline| deadline <= now) {
            self.deadline = None;
            if let Some(cause) = self.describe_missed_deadline() {
                self.missed_deadline = Some(cause);
            }
            return Ok(NextStep::StopProgram);
        }
        let cost_deadline = self.session.cost_deadline();
        let next = self.deadline.into_iter().chain(cost_deadline).min();
        Ok(next.map_or(NextStep::WaitForOutput, NextStep::WaitUntil))
    }

    fn stop_gracefully(&mut self, reason: &AgentOutcome) -> bool {
        // A turn that has ended keeps its result, and its program is about to exit.
        if self.result.is_some() {
            return true;
        }
        self.cancelled_for = Some(reason.clone());
        let is_working = self.connection.cancel();
        self.deadline = is_working.then(|| Instant::now() + CANCEL_TIMEOUT);
        is_working
    }

    fn finish(
        mut self,
        exit: Exit,
        stop_reason: Option<AgentOutcome>,
    ) -> Result<(AgentOutcome, String), Error> {
        let updates = self.connection.finish_output();
        self.apply(updates);
        self.session.record_cost()?;
        let stop_reason = stop_reason.filter(|_| self.result.is_none());
        if let Some(reason) = self.cancelled_for.take().or(stop_reason) {
            return Ok((self.outcome_of_cancelled(reason), String::new()));
        }
        let context = self.invocation.context;
        let has_provider_failed =
            self.driver.agent.route.is_some() && context.gateway.halt().is_some();
        let is_over_limit = !matches!(exit, Exit::Code(_) | Exit::Signal(_) | Exit::Stopped);
        let outcome = match (&self.missed_deadline, &self.result) {
            _ if is_over_limit => AgentOutcome::Failed(exit),
            (Some(cause), _) => self.failure(cause),
            // Some agents end their turn as usual after their provider has refused them.
            (_, Some(Ok(_))) if has_provider_failed => self.failure("its provider refused it"),
            (_, Some(Ok(answer))) => return Ok((AgentOutcome::Done, context.redact(answer))),
            (_, Some(Err(error))) => self.failure(&error.to_string()),
            (_, None) => self.failure(&format!("it {exit} {}", self.connection.unfinished_step())),
        };
        Ok((outcome, String::new()))
    }
}
