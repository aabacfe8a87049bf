//! The driver for an agent that is a shell command.

use futures::future::BoxFuture;
use ropewalk_topology::{Agent, AgentOutcome, Exit, Plan, RedactedOutput, TranscriptEntry};
use ropewalk_worktrees::OutputStream;

use super::driver::{AgentDriver, AgentResult, Workspace};
use super::gateway_port::GatewayPort;
use super::invocation::AgentInvocation;
use super::probe::{self, ProbeResult};
use super::process::{self, OutputHandler, Program};
use super::provider_access;
use crate::error::{Abort, Error};
use crate::scratch_worktrees::ScratchWorktrees;

/// A command that gets the prompt on standard input. Its answer is its standard output.
pub(super) struct CommandAgent<'a> {
    pub agent: &'a Agent,
    pub command: &'a str,
}

impl AgentDriver for CommandAgent<'_> {
    fn needs_worktree(&self) -> bool {
        true
    }

    fn check(&self) -> Result<(), Error> {
        provider_access::resolve(self.agent).map(drop)
    }

    fn run<'a>(
        &'a self,
        invocation: AgentInvocation<'a>,
        workspace: Workspace<'a>,
    ) -> BoxFuture<'a, Result<AgentResult, Abort>> {
        Box::pin(async move {
            let worktree = workspace.into_worktree()?;
            let context = invocation.context;
            let port =
                GatewayPort::open(&invocation, provider_access::resolve(self.agent)?).await?;
            let program = Program {
                command: self.command.to_owned(),
                env: port.model_variables(),
                grants: context.plan().sandbox.merged_with(&self.agent.sandbox),
                ..Program::default()
            };
            let output = CommandOutput {
                invocation: &invocation,
                stdout: context.output_buffer(),
            };
            Ok(process::run(&invocation, worktree, program, port, output).await?)
        })
    }

    fn probe<'a>(
        &'a self,
        _: &'a Plan,
        _: &'a ScratchWorktrees<'a>,
    ) -> BoxFuture<'a, Result<ProbeResult, Error>> {
        Box::pin(probe::call_agents_model(self.agent))
    }

    fn outcome_after_crash(&self, exit: Exit) -> AgentOutcome {
        // The gateway died with the supervisor, so a command that used it may have failed for that
        // reason alone.
        let is_own_failure = exit != Exit::Stopped && self.agent.route.is_none();
        if exit == Exit::SUCCESS || is_own_failure {
            AgentOutcome::of(exit)
        } else {
            AgentOutcome::Interrupted
        }
    }
}

struct CommandOutput<'a> {
    invocation: &'a AgentInvocation<'a>,
    stdout: RedactedOutput,
}

impl OutputHandler for CommandOutput<'_> {
    const MAX_OUTPUT_MIB: u64 = 2048;

    fn on_output(&mut self, stream: OutputStream, bytes: &[u8]) {
        if stream == OutputStream::Stdout {
            self.stdout.push(bytes);
        }
        self.invocation.transcript.add_output(bytes);
    }

    fn finish(
        self,
        exit: Exit,
        stop_reason: Option<AgentOutcome>,
    ) -> Result<(AgentOutcome, String), Error> {
        if let Some(outcome) = stop_reason {
            return Ok((outcome, String::new()));
        }
        let answer = String::from_utf8_lossy(&self.stdout.finish()).into_owned();
        let message = TranscriptEntry::Message {
            text: answer.clone(),
        };
        self.invocation.transcript.record(message);
        Ok((AgentOutcome::of(exit), answer))
    }
}
