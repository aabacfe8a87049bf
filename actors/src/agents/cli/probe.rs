//! Probes an agent CLI, to find out before a run whether it can reach its model.

use std::time::Duration;

use ropewalk_agent_clis::{AccountProblem, CliResult, InstalledCli, LaunchOptions, OutputUpdate};
use ropewalk_gateway::ProviderAccess;
use ropewalk_llm::Protocol;
use ropewalk_topology::{Exit, Plan, Secrets, WorktreeSpec, text};
use ropewalk_worktrees::{CommandInput, OutputStream, Shell, WorktreeCommand};

use super::output::MAX_ERROR_CHARS;
use super::sign_in::SignIn;
use super::{CliAgent, account_problems};
use crate::agents::probe::{self, BUDGET, PROMPT, ProbeResult, default_model};
use crate::agents::process::Program;
use crate::error::{Abort, Error};
use crate::scratch_worktrees::{ScratchError, ScratchWorktrees};

const TIMEOUT: Duration = Duration::from_secs(90);

impl CliAgent<'_> {
    /// The CLI's own first request holds thousands of tokens. To save that cost, its model is
    /// called directly, in the protocol that the CLI would use.
    pub(super) async fn probe_behind_gateway(
        &self,
        access: ProviderAccess,
    ) -> Result<ProbeResult, Error> {
        let provider = access.provider;
        let model = self.agent.model.as_deref().or(self.cli.default_model());
        let model = model.unwrap_or(default_model(provider));
        let protocol = Protocol::choose(provider, None, model);
        probe::call_model(
            access,
            protocol,
            self.cli.model_at_provider(provider, model),
        )
        .await
    }

    /// Only the CLI itself may use its sign-in, so the CLI is run, in the same kind of sandbox that
    /// a worker gets.
    pub(super) async fn probe_signed_in(
        &self,
        plan: &Plan,
        scratch: &ScratchWorktrees<'_>,
        installed: &InstalledCli,
        sign_in: SignIn,
    ) -> Result<ProbeResult, Error> {
        let options = LaunchOptions {
            args: &self.agent.args,
            ..LaunchOptions::default()
        };
        let auth = sign_in.auth_mode(BUDGET);
        let launch = installed.launch(self.agent.model.as_deref(), auth, options);
        let program = self.program(plan, installed, launch, Some(&sign_in));
        let (exit, result) = self.run_in_scratch_worktree(scratch, program).await?;

        let name = self.cli.program();
        let try_by_hand = format!("check that `{name}` works when you run it yourself");
        let headline = |message: &str| {
            let redacted = Secrets::new(crate::agents::credentials(plan)).redact_text(message);
            text::first_line(&redacted, MAX_ERROR_CHARS)
        };
        match result {
            Some(CliResult::Success(_)) => Ok(ProbeResult::SignedIn),
            Some(CliResult::Blocked(problem, message)) => {
                let cause = account_problems::describe(self.cli, problem, &headline(&message));
                let hint = match problem {
                    AccountProblem::SignedOut => self.cli.sign_in_hint(),
                    _ => "try again later",
                };
                Err(Error::refused(cause, hint))
            }
            Some(CliResult::Error(message)) => Err(Error::refused(headline(&message), try_by_hand)),
            None => {
                let cause = format!("{name} {exit} and gave no result");
                Err(Error::refused(cause, try_by_hand))
            }
        }
    }

    /// Returns how the CLI exited, and the last result that it gave.
    async fn run_in_scratch_worktree(
        &self,
        scratch: &ScratchWorktrees<'_>,
        program: Program,
    ) -> Result<(Exit, Option<CliResult>), Error> {
        let mut parser = self.cli.output_parser();
        let mut updates = Vec::new();
        let spec = WorktreeSpec::default();
        let running = scratch.with_worktree(&spec, async |_, worktree| {
            let command = WorktreeCommand {
                script: &program.command,
                shell: Shell::Posix,
                stdin: CommandInput::Bytes(PROMPT.into()),
                env: program.env,
                grants: &program.grants,
                timeout: TIMEOUT,
                stop: scratch.stop,
                output: &mut |stream, bytes| match stream {
                    OutputStream::Stdout => updates.extend(parser.push_stdout(bytes)),
                    OutputStream::Stderr => parser.push_stderr(bytes),
                },
                home_files: program.home_files,
                service: None,
            };
            Ok(worktree.run(command).await?)
        });
        let exit = running.await.map_err(|error| match error {
            // The default worktree has no setup command that could fail.
            ScratchError::Setup(failure) => Error::bug(failure.cause),
            ScratchError::Aborted(Abort::Stopped) => {
                Error::fault("it was interrupted", "try again")
            }
            ScratchError::Aborted(Abort::Error(error)) => error,
        })?;
        updates.extend(parser.finish());
        let result = updates.into_iter().rev().find_map(|update| match update {
            OutputUpdate::Finished(result) => Some(result),
            _ => None,
        });
        Ok((exit, result))
    }
}
