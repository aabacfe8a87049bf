//! Supervises an agent that is a program in a sandbox: a shell command or an agent CLI.

use std::io;
use std::path::PathBuf;
use std::pin::pin;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use ropewalk_gateway::GatewaySession;
use ropewalk_mcp::ToolRequest;
use ropewalk_topology::{AgentOutcome, Exit, Grants};
use ropewalk_worktrees::{CommandInput, OutputStream, Shell, Worktree, WorktreeCommand};
use tokio::net::unix::pipe;
use tokio::sync::{Notify, mpsc};
use tokio_util::sync::CancellationToken;

use super::checkpoint::OutputCheckpoint;
use super::driver::AgentResult;
use super::endpoint_tools::EndpointTools;
use super::gateway_port::GatewayPort;
use super::invocation::{AgentInvocation, USAGE_GRACE};
use super::usage_file::{UsageFile, UsageWatch};
use crate::error::Error;

/// The longest that output stays unsaved, and so the most that the supervisor's death can lose.
const CHECKPOINT_DELAY: Duration = Duration::from_millis(100);
/// The sandbox is given no real timeout. The invocation enforces the timeout itself, because time
/// for which the gateway delays a call extends it.
pub(super) const NO_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 3600);

/// What is run in the sandbox.
#[derive(Default)]
pub(super) struct Program {
    /// A command for `sh -c`.
    pub command: String,
    pub env: Vec<(String, String)>,
    /// The standard input, if it is not to be the prompt.
    pub stdin: Option<CommandInput>,
    /// The files to write first, by their paths under the private home directory.
    pub home_files: Vec<(PathBuf, Vec<u8>)>,
    /// Everything that the program is granted, including the plan's own grants.
    pub grants: Grants,
}

/// Returns a pipe through which a running program's standard input can be written.
pub(super) fn input_pipe() -> Result<(CommandInput, pipe::Sender), Error> {
    let no_pipe = |error: io::Error| {
        let cause = format!("cannot make a pipe for a program's input: {error}");
        Error::fault(cause, "raise the limit on open files").with_source(error)
    };
    let (reader, writer) = io::pipe().map_err(no_pipe)?;
    let writer = pipe::Sender::from_owned_fd(writer.into()).map_err(no_pipe)?;
    Ok((CommandInput::Descriptor(reader.into()), writer))
}

/// Interprets the output of one kind of program.
pub(super) trait OutputHandler: Send {
    /// A program that prints more than this is stopped, and its attempt fails. The default is for
    /// a program whose output has to be parsed.
    const MAX_OUTPUT_MIB: u64 = 128;

    /// Takes the next bytes, which are not redacted. Only what the handler passes on to the
    /// invocation's transcript is shown and stored.
    fn on_output(&mut self, stream: OutputStream, bytes: &[u8]);

    /// Does whatever has become due. It is called after output, and at the time that it last asked
    /// for. `last_call` is when the program last used the gateway, if that is known.
    fn run_timers(&mut self, _last_call: Option<Instant>) -> Result<NextStep, Error> {
        Ok(NextStep::WaitForOutput)
    }

    /// Is told that the program has to stop. A handler that returns true asks the program to stop
    /// by its own means, and must return [`NextStep::StopProgram`] if that takes too long.
    fn stop_gracefully(&mut self, _reason: &AgentOutcome) -> bool {
        false
    }

    /// Saves what a later supervisor needs besides the output, in case this supervisor dies.
    fn save_checkpoint(&self) {}

    /// Returns the outcome and the redacted answer, once the program has ended. `stop_reason` is
    /// set if the program was stopped from outside, and is then the outcome.
    fn finish(
        self,
        exit: Exit,
        stop_reason: Option<AgentOutcome>,
    ) -> Result<(AgentOutcome, String), Error>;
}

/// What an [`OutputHandler`] wants to happen next.
pub(super) enum NextStep {
    WaitForOutput,
    /// Run the timers again at this time, or after earlier output.
    WaitUntil(Instant),
    /// The program has nothing more to do, and is to be stopped.
    StopProgram,
}

/// Runs the program until it ends or has to be stopped.
pub(super) async fn run(
    invocation: &AgentInvocation<'_>,
    worktree: &Worktree,
    program: Program,
    mut port: GatewayPort,
    handler: impl OutputHandler,
) -> Result<AgentResult, Error> {
    let session = port.session.take();
    let mut usage = UsageFile::start(invocation.context, invocation.role, worktree)?;
    let monitor = Monitor {
        invocation,
        worktree,
        session: session.as_ref(),
        tools: EndpointTools::new(invocation, worktree),
        output: Mutex::new(Output {
            handler,
            printed_bytes: 0,
            checkpoint: OutputCheckpoint::new(worktree),
            save_at: None,
        }),
        has_new_output: Notify::new(),
        stop: CancellationToken::new(),
    };
    let prompt_as_input = || CommandInput::Bytes(invocation.prompt.into());
    let command = WorktreeCommand {
        script: &program.command,
        shell: Shell::Posix,
        stdin: program.stdin.unwrap_or_else(prompt_as_input),
        env: [invocation.env.clone(), port.mcp_variables(), program.env].concat(),
        grants: &program.grants,
        timeout: NO_TIMEOUT,
        stop: &monitor.stop,
        output: &mut |stream, bytes| monitor.on_output(stream, bytes),
        home_files: program.home_files,
        service: port.service.take(),
    };
    let running = monitor.run_to_exit(command, &mut usage, port.tool_requests.take());
    let (exit, stop_reason) = running.await?;
    tracing::debug!(%exit, "the agent's program has ended");
    usage.finish()?;

    let conclusion = monitor.tools.conclusion();
    drop(monitor.tools);
    let mut output = monitor.output.into_inner();
    let stop_reason = output.flood_outcome().or(stop_reason);
    let (mut outcome, answer) = output.handler.finish(exit, stop_reason)?;
    let transcript = &invocation.transcript;
    let whole_output = transcript.finish();
    transcript.read_output(|printed| output.checkpoint.save(printed));
    if let Some(session) = session {
        let status = session.close(USAGE_GRACE).await;
        outcome = invocation.outcome_behind_gateway(status, outcome);
    }
    Ok(AgentResult {
        outcome: conclusion.unwrap_or(outcome),
        answer,
        output: whole_output,
        files: None,
    })
}

/// Reacts to what happens while a program runs.
struct Monitor<'a, H> {
    invocation: &'a AgentInvocation<'a>,
    worktree: &'a Worktree,
    session: Option<&'a GatewaySession>,
    tools: EndpointTools<'a>,
    output: Mutex<Output<'a, H>>,
    has_new_output: Notify,
    /// Stops the program.
    stop: CancellationToken,
}

struct Output<'a, H> {
    handler: H,
    /// The size of standard output and standard error together.
    printed_bytes: u64,
    checkpoint: OutputCheckpoint<'a>,
    /// When the next checkpoint is due. It is `None` while all of the output is saved.
    save_at: Option<Instant>,
}

impl<H: OutputHandler> Output<'_, H> {
    /// Returns the outcome of a program that has printed too much.
    fn flood_outcome(&self) -> Option<AgentOutcome> {
        let limit = H::MAX_OUTPUT_MIB;
        (self.printed_bytes > limit << 20)
            .then(|| AgentOutcome::NoResult(format!("its output passed the limit of {limit} MiB")))
    }
}

impl<H: OutputHandler> Monitor<'_, H> {
    /// Returns how the program exited, and the reason if it was stopped from outside.
    async fn run_to_exit(
        &self,
        command: WorktreeCommand<'_>,
        usage: &mut UsageFile<'_>,
        tool_requests: Option<mpsc::Receiver<ToolRequest>>,
    ) -> Result<(Exit, Option<AgentOutcome>), Error> {
        let mut usage_watch = UsageWatch::new(self.worktree);
        let mut running = Box::pin(self.worktree.run(command));
        let mut answering = Box::pin(self.tools.serve(tool_requests));
        let mut must_stop = pin!(async {
            tokio::select! {
                outcome = self.tools.wait_for_overdue_end() => outcome,
                outcome = self.invocation.wait_for_stop(self.session, |_| true) => outcome,
                outcome = self.invocation.transcript.wait_for_lack_of_progress(self.worktree) => {
                    outcome
                }
            }
        });
        let mut stop_reason = None;
        let mut is_revoked = false;
        loop {
            let deadline = self.run_timers()?;
            tokio::select! {
                exit = &mut running => {
                    let exit = exit?;
                    // A program that ended by itself before it could be stopped keeps its outcome,
                    // unless it may have ended because it lost its model.
                    return Ok((exit, stop_reason.filter(|_| exit == Exit::Stopped || is_revoked)));
                }
                outcome = &mut must_stop, if stop_reason.is_none() => {
                    tracing::debug!(reason = %outcome, "stopping the agent's program");
                    // The program gets some seconds to exit, in which it must not call its model.
                    if outcome == AgentOutcome::Interrupted && let Some(session) = self.session {
                        session.revoke();
                        is_revoked = true;
                    }
                    if !self.output.lock().handler.stop_gracefully(&outcome) {
                        self.stop.cancel();
                    }
                    stop_reason = Some(outcome);
                }
                never = &mut answering => match never {},
                () = usage_watch.changed() => {
                    if usage.count_next_chunk()? {
                        usage_watch.read_again();
                    }
                }
                () = self.has_new_output.notified() => {}
                () = sleep_until(deadline) => {}
            }
        }
    }

    fn on_output(&self, stream: OutputStream, bytes: &[u8]) {
        let output = &mut *self.output.lock();
        output.printed_bytes += bytes.len() as u64;
        if output.flood_outcome().is_some() {
            return self.stop.cancel();
        }
        output
            .save_at
            .get_or_insert_with(|| Instant::now() + CHECKPOINT_DELAY);
        output.handler.on_output(stream, bytes);
        self.has_new_output.notify_one();
    }

    /// Does whatever has become due, and returns when something is next due.
    fn run_timers(&self) -> Result<Option<Instant>, Error> {
        let mut output = self.output.lock();
        if output.save_at.is_some_and(|time| time <= Instant::now()) {
            output.save_at = None;
            let transcript = &self.invocation.transcript;
            transcript.read_output(|printed| output.checkpoint.save(printed));
            output.handler.save_checkpoint();
        }
        let last_model_call = self.session.map(|session| session.status().last_active);
        let last_call = self.tools.is_busy().then(Instant::now).or(last_model_call);
        let handler_deadline = match output.handler.run_timers(last_call)? {
            NextStep::WaitForOutput => None,
            NextStep::WaitUntil(time) => Some(time),
            NextStep::StopProgram => {
                self.stop.cancel();
                None
            }
        };
        Ok(output.save_at.into_iter().chain(handler_deadline).min())
    }
}

/// Without a deadline, this never returns.
async fn sleep_until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => tokio::time::sleep_until(deadline.into()).await,
        None => std::future::pending().await,
    }
}
