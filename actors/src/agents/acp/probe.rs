//! Probes an agent with one short turn, to find out before a run whether its command works.

use std::time::Duration;

use ropewalk_acp::{AcpError, AcpUpdate};
use ropewalk_topology::{Exit, Plan, RedactedOutput, Secrets, text};
use ropewalk_worktrees::{LoopbackService, OutputStream, Shell, Worktree, WorktreeCommand};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::connection::AgentConnection;
use super::{AcpAgent, MAX_ERROR_CHARS};
use crate::agents::probe::{PROMPT, ProbeGateway, ProbeResult};
use crate::agents::process::Program;
use crate::agents::provider_access::{self, loopback_error};
use crate::error::{Abort, Error};
use crate::scratch_worktrees::{ScratchError, ScratchWorktrees};

const TIMEOUT: Duration = Duration::from_secs(90);
const COMMAND_HINT: &str =
    "check that the `acp` command starts an agent for the Agent Client Protocol";

impl AcpAgent<'_> {
    /// Only the agent knows how it reaches its model, so it is run, in the same kind of worktree
    /// that a worker gets.
    pub(super) async fn probe_one_turn(
        &self,
        plan: &Plan,
        scratch: &ScratchWorktrees<'_>,
    ) -> Result<ProbeResult, Error> {
        let mut program = self.program(plan);
        let mut gateway = None;
        let mut service = None;
        if let Some(access) = provider_access::resolve(self.agent)? {
            let opened = ProbeGateway::open(access).await?;
            let (sender, connections) = mpsc::unbounded_channel();
            let listener = LoopbackService::new(sender).map_err(loopback_error)?;
            opened.session.serve_all(connections);
            program
                .env
                .extend(opened.session.variables(listener.port()));
            (gateway, service) = (Some(opened), Some(listener));
        }

        let running = scratch.with_worktree(&plan.worktree, async |_, worktree| {
            let stop = scratch.stop.child_token();
            Ok(self.run_turn(worktree, program, service, stop).await?)
        });
        let turn = running.await.map_err(|error| match error {
            ScratchError::Setup(failure) => Error::refused(
                format!(
                    "setup failed, so the agent was not tried: {}",
                    failure.cause
                ),
                "correct `worktree.setup`",
            ),
            ScratchError::Aborted(Abort::Stopped) => {
                Error::fault("it was interrupted", "try again")
            }
            ScratchError::Aborted(Abort::Error(error)) => error,
        })?;

        // The provider's refusal says more than the agent's account of it.
        let calls = match gateway {
            Some(gateway) => Some(gateway.close().await?.1),
            None => None,
        };
        turn.map_err(|cause| Error::refused(cause, COMMAND_HINT))?;
        let Some(calls) = calls else {
            return Ok(ProbeResult::SignedIn);
        };
        let model = calls.last_answering_model().ok_or_else(|| {
            Error::refused(
                "it ended its turn without an answer from its `provider`",
                "check that the agent reads that provider's usual variables for the base URL and \
                 the key, and that the provider has its model",
            )
        })?;
        Ok(calls.to_result(&model))
    }

    /// The inner error is the redacted cause of a turn that did not finish.
    async fn run_turn(
        &self,
        worktree: &Worktree,
        program: Program,
        service: Option<LoopbackService>,
        stop: CancellationToken,
    ) -> Result<Result<(), String>, Error> {
        let passed = program.grants.env.iter();
        let passed = passed.filter_map(|name| Some((name, std::env::var(name).ok()?)));
        let secrets = passed.flat_map(|(name, value)| Secrets::in_variable(name, &value));
        let secrets = Secrets::new(secrets.collect::<Vec<_>>());

        let (mut connection, stdin) = AgentConnection::open(self.turn_request(worktree, PROMPT))?;
        let mut stderr = RedactedOutput::new(secrets.clone());
        let mut result: Option<Result<String, AcpError>> = None;
        let command = WorktreeCommand {
            script: &program.command,
            shell: Shell::Posix,
            stdin,
            env: program.env,
            grants: &program.grants,
            timeout: TIMEOUT,
            stop: &stop,
            output: &mut |stream, bytes| match stream {
                OutputStream::Stdout => {
                    if let Some(AcpUpdate::Ended(ended)) = connection.push_output(bytes).pop() {
                        result = Some(ended);
                        stop.cancel();
                    }
                }
                OutputStream::Stderr => stderr.push(bytes),
            },
            home_files: Vec::new(),
            service,
        };
        let exit: Exit = worktree.run(command).await?;
        let cause = match result {
            Some(Ok(_)) => return Ok(Ok(())),
            Some(Err(error)) => secrets.redact_text(&error.to_string()),
            None => {
                stderr.flush();
                let cause = format!("it {exit} {}", connection.unfinished_step());
                match stderr.last_line() {
                    line if line.is_empty() => cause,
                    line => format!("{cause}: {line}"),
                }
            }
        };
        Ok(Err(text::first_line(&cause, MAX_ERROR_CHARS)))
    }
}
