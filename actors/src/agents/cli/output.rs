//! Follows the output of a running CLI: its transcript, its cost and its final result.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use ropewalk_agent_clis::{CliResult, OutputParser, OutputUpdate};
use ropewalk_topology::{AgentOutcome, Event, Exit, text};
use ropewalk_worktrees::{OutputStream, Worktree};

use super::CliAgent;
use super::reported_cost::ReportedCost;
use crate::agents::checkpoint;
use crate::agents::invocation::AgentInvocation;
use crate::agents::process::{NextStep, OutputHandler};
use crate::agents::transcript::StreamedText;
use crate::error::Error;

/// How long a CLI may stay idle after its final result before it is stopped.
const EXIT_GRACE: Duration = Duration::from_secs(5);
/// How long a CLI may be idle before the user is told. A short timeout shortens this.
const MAX_SILENCE: Duration = Duration::from_secs(300);
pub(super) const MAX_ERROR_CHARS: usize = 300;

pub(super) struct CliOutput<'a> {
    parser: OutputParser,
    state: CliState<'a>,
}

/// What has been learned from the output so far.
struct CliState<'a> {
    driver: &'a CliAgent<'a>,
    invocation: &'a AgentInvocation<'a>,
    worktree: &'a Worktree,
    result: Option<CliResult>,
    /// The id of the CLI's session. It is set when the model first replies.
    session_id: &'a OnceLock<String>,
    /// This is `None` behind the gateway, because the gateway's own metering is more accurate.
    cost: Option<ReportedCost<'a>>,
    /// When the CLI last printed something, or when its silence was last reported.
    silent_since: Instant,
    max_silence: Duration,
}

impl<'a> CliOutput<'a> {
    pub fn new(
        driver: &'a CliAgent<'a>,
        invocation: &'a AgentInvocation<'a>,
        worktree: &'a Worktree,
        cost: Option<ReportedCost<'a>>,
        session_id: &'a OnceLock<String>,
    ) -> Self {
        let timeout = invocation.context.plan().limits.timeout();
        Self {
            parser: driver.cli.output_parser(),
            state: CliState {
                driver,
                invocation,
                worktree,
                result: None,
                session_id,
                cost,
                silent_since: Instant::now(),
                max_silence: MAX_SILENCE.min(timeout / 2),
            },
        }
    }
}

impl OutputHandler for CliOutput<'_> {
    fn on_output(&mut self, stream: OutputStream, bytes: &[u8]) {
        self.state.silent_since = Instant::now();
        match stream {
            OutputStream::Stdout => self.state.apply(self.parser.push_stdout(bytes)),
            OutputStream::Stderr => {
                self.parser.push_stderr(bytes);
                self.state.invocation.transcript.add_output(bytes);
            }
        }
    }

    fn run_timers(&mut self, last_call: Option<Instant>) -> Result<NextStep, Error> {
        let state = &mut self.state;
        let cost_deadline = match &mut state.cost {
            Some(cost) => cost.record_if_due()?,
            None => None,
        };
        let now = Instant::now();
        let idle_since = last_call.map_or(state.silent_since, |call| call.max(state.silent_since));
        let mut deadline;
        if state.result.is_some() {
            deadline = idle_since + EXIT_GRACE;
            if deadline <= now {
                return Ok(NextStep::StopProgram);
            }
        } else {
            deadline = idle_since + state.max_silence;
            if deadline <= now {
                state.report_silence()?;
                deadline = now + state.max_silence;
            }
        }
        Ok(NextStep::WaitUntil(
            cost_deadline.map_or(deadline, |time| time.min(deadline)),
        ))
    }

    fn save_checkpoint(&self) {
        let state = &self.state;
        if let Some(cost) = &state.cost {
            let estimate = cost.unreported_cost(state.result.is_some());
            checkpoint::save_estimate(state.worktree, estimate);
        }
    }

    fn finish(
        self,
        exit: Exit,
        stop_reason: Option<AgentOutcome>,
    ) -> Result<(AgentOutcome, String), Error> {
        let mut state = self.state;
        let has_malformed_event = self.parser.has_malformed_event();
        state.apply(self.parser.finish());
        let mut has_reached_cap = false;
        if let Some(cost) = state.cost.take() {
            has_reached_cap = cost.has_reached_cap();
            cost.settle(state.result.is_some())?;
            checkpoint::save_estimate(state.worktree, None);
        }
        if let Some(outcome) = stop_reason {
            return Ok((outcome, String::new()));
        }
        let context = state.invocation.context;
        let headline = |message: &str| text::first_line(&context.redact(message), MAX_ERROR_CHARS);
        let outcome = match state.result {
            // `Stopped` means here that the CLI did not exit by itself after its result.
            Some(CliResult::Success(answer)) if matches!(exit, Exit::SUCCESS | Exit::Stopped) => {
                return Ok((AgentOutcome::Done, context.redact(&answer)));
            }
            Some(CliResult::Blocked(problem, message)) => {
                let message = headline(&message);
                state
                    .driver
                    .handle_account_problem(state.invocation, problem, message)?
            }
            Some(CliResult::Error(_)) if has_reached_cap => AgentOutcome::OutOfBudget,
            Some(CliResult::Error(message)) => AgentOutcome::NoResult(headline(&message)),
            None if exit == Exit::SUCCESS && has_malformed_event => AgentOutcome::NoResult(
                "it exited without one, after an event that was malformed or too large".into(),
            ),
            None if exit == Exit::SUCCESS => AgentOutcome::NoResult("it exited without one".into()),
            Some(CliResult::Success(_)) | None => AgentOutcome::of(exit),
        };
        Ok((outcome, String::new()))
    }
}

impl CliState<'_> {
    fn apply(&mut self, updates: Vec<OutputUpdate>) {
        let transcript = &self.invocation.transcript;
        for update in updates {
            match (update, &mut self.cost) {
                (OutputUpdate::Entry(entry), _) => transcript.report(entry),
                (OutputUpdate::MessagePiece(piece), _) => {
                    transcript.report_piece(StreamedText::Message, &piece);
                }
                (OutputUpdate::PlainText(line), _) => transcript.add_output(&line),
                (OutputUpdate::SessionStarted(id), _) => {
                    let id = self.session_id.get_or_init(|| id);
                    self.invocation.note_conversation(self.worktree, id);
                }
                (OutputUpdate::Finished(result), _) => self.result = Some(result),
                (OutputUpdate::Cost(spent), Some(cost)) => cost.add_reported(spent),
                (OutputUpdate::RequestTokens { model, tokens }, Some(cost)) => {
                    cost.add_request_tokens(model, tokens);
                }
                (OutputUpdate::TotalTokens { model, tokens }, Some(cost)) => {
                    cost.add_total_tokens(model, tokens);
                }
                (_, None) => {}
            }
        }
    }

    fn report_silence(&mut self) -> Result<(), Error> {
        let AgentInvocation { context, role, .. } = self.invocation;
        self.silent_since = Instant::now();
        let seconds = self.max_silence.as_secs();
        let text = format!("{role} has printed nothing and called no model for {seconds} s");
        context.journal.record(role, Event::NoticeGiven { text })
    }
}
