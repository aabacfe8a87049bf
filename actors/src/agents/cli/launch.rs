//! Starts a CLI in a worktree, continuing its saved conversation if it has one.

use std::sync::OnceLock;

use ropewalk_agent_clis::{
    AuthMode, InstalledCli, Launch, LaunchOptions, McpConfig, RepositorySetup, Session,
};
use ropewalk_topology::{AgentOutcome, Exit, Plan};
use ropewalk_worktrees::{ActiveInstant, Worktree};

use super::output::CliOutput;
use super::reported_cost::ReportedCost;
use super::sign_in::SignIn;
use super::{CliAgent, Credentials};
use crate::agents::driver::AgentResult;
use crate::agents::gateway_port::{GatewayPort, MCP_NAME, MCP_TOKEN_VARIABLE};
use crate::agents::invocation::AgentInvocation;
use crate::agents::process::{self, Program};
use crate::error::Error;

impl CliAgent<'_> {
    /// If the CLI fails on a saved conversation before its model has replied, it is started once
    /// more in the same attempt, with the whole prompt.
    pub(super) async fn resume_or_start(
        &self,
        mut invocation: AgentInvocation<'_>,
        worktree: &Worktree,
    ) -> Result<AgentResult, Error> {
        let setup = self.repository_setup(&invocation).await?;
        if let Some(restored) = invocation.restore_conversation(worktree).await? {
            let mut resumed = AgentInvocation {
                prompt: &restored.prompt,
                ..invocation.clone()
            };
            let session = Some(Session {
                id: restored.id,
                files: restored.files,
            });
            let launching = self.run_once(&mut resumed, worktree, setup.clone(), session);
            let (result, has_replied) = launching.await?;
            let has_failed = matches!(
                result.outcome,
                AgentOutcome::NoResult(_) | AgentOutcome::Failed(Exit::Code(_) | Exit::Signal(_))
            );
            if has_replied || !has_failed {
                return Ok(result);
            }
            invocation.report_fresh_start(result.outcome)?;
        }
        let (result, _) = self
            .run_once(&mut invocation, worktree, setup, None)
            .await?;
        Ok(result)
    }

    /// Runs the CLI's process to its end. Also returns whether the model replied to it.
    async fn run_once(
        &self,
        invocation: &mut AgentInvocation<'_>,
        worktree: &Worktree,
        setup: RepositorySetup,
        session: Option<Session>,
    ) -> Result<(AgentResult, bool), Error> {
        let (mut installed, credentials) = self.resolve()?;
        let in_image =
            worktree.add_host_program(installed.command.clone(), installed.reads.clone());
        if let Some(command) = in_image.await {
            installed.command = command;
            installed.reads.clear();
        }
        // Secrets are put back before the arguments are quoted for the shell.
        let secrets = invocation.context.worktrees.secrets();
        let args = self.agent.args.iter();
        let args: Vec<_> = args.map(|arg| secrets.restore_placeholders(arg)).collect();
        let access = match &credentials {
            Credentials::Gateway(access) => Some(access.clone()),
            Credentials::SignIn(_) => None,
        };
        let port = GatewayPort::open(invocation, access).await?;
        let options = LaunchOptions {
            args: &args,
            setup,
            session,
            mcp: port.mcp.as_ref().map(|mcp| McpConfig {
                name: MCP_NAME,
                url: &mcp.url,
                token_variable: MCP_TOKEN_VARIABLE,
                token: &mcp.token,
            }),
        };
        let model = self.agent.model.as_deref();
        let plan = invocation.context.plan();

        let (program, cost) = match credentials {
            Credentials::Gateway(access) => {
                let session = port.session.as_ref();
                let session = session.ok_or_else(|| Error::bug("the gateway has no session"))?;
                let auth = AuthMode::Gateway {
                    provider: access.provider,
                    base_url: &session.base_url(port.number),
                    token: session.token(),
                };
                let launch = installed.launch(model, auth, options);
                (self.program(&plan, &installed, launch, None), None)
            }
            Credentials::SignIn(sign_in) => {
                let mut cost = ReportedCost::open(invocation, self.cli, sign_in.provider).await?;
                // The wait for a share of the budget does not count against the agent's timeout.
                invocation.started = ActiveInstant::now();
                if let Some(outcome) = invocation.stop_reason(None) {
                    return Ok((AgentResult::without_answer(outcome, Vec::new()), false));
                }
                let auth = sign_in.auth_mode(cost.cap().unwrap_or_default());
                let launch = installed.launch(model, auth, options);
                cost.earlier_tokens = launch.earlier_tokens;
                let program = self.program(&plan, &installed, launch, Some(&sign_in));
                (program, Some(cost))
            }
        };
        let session_id = OnceLock::new();
        let output = CliOutput::new(self, invocation, worktree, cost, &session_id);
        let result = process::run(invocation, worktree, program, port, output).await?;
        Ok((result, session_id.get().is_some()))
    }

    pub(super) fn program(
        &self,
        plan: &Plan,
        installed: &InstalledCli,
        launch: Launch,
        sign_in: Option<&SignIn>,
    ) -> Program {
        let mut program = Program {
            command: launch.command,
            env: launch.variables,
            home_files: launch.files,
            grants: plan.sandbox.merged_with(&self.agent.sandbox),
            ..Program::default()
        };
        program.grants.reads.extend(installed.reads.iter().cloned());
        if let Some(sign_in) = sign_in {
            program.env.extend_from_slice(&sign_in.variables);
            program.home_files.extend_from_slice(&sign_in.files);
            program.grants.network.extend_from_slice(&sign_in.hosts);
        }
        program
    }
}
