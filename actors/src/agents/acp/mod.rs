//! The driver for an agent that speaks the Agent Client Protocol, which a plan selects with `acp`.
//!
//! The protocol itself is in `ropewalk-acp`.

mod connection;
mod output;
mod probe;
mod session;

use futures::future::BoxFuture;
use ropewalk_acp::{EarlierSession, McpServerOffer, TurnRequest};
use ropewalk_agent_clis::{installation_of, locate};
use ropewalk_gateway::ToolAccess;
use ropewalk_topology::{Agent, AgentOutcome, PathSet, Plan, Provider};
use ropewalk_worktrees::Worktree;

use self::connection::AgentConnection;
use self::output::AcpOutput;
use self::session::SessionState;
use super::driver::{AgentDriver, AgentResult, Workspace};
use super::gateway_port::{GatewayPort, MCP_NAME, MCP_TOKEN_VARIABLE};
use super::invocation::AgentInvocation;
use super::probe::ProbeResult;
use super::process::{self, Program};
use super::provider_access;
use super::saved_conversation::RestoredConversation;
use crate::error::{Abort, Error};
use crate::scratch_worktrees::ScratchWorktrees;

/// The variable that gives the command the agent's `model`.
const MODEL_VARIABLE: &str = "ROPEWALK_MODEL";
const MAX_ERROR_CHARS: usize = 400;

/// A command that speaks the protocol on its standard input and output.
pub(super) struct AcpAgent<'a> {
    pub agent: &'a Agent,
    pub command: &'a str,
}

impl AgentDriver for AcpAgent<'_> {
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
            if let Some(restored) = invocation.restore_conversation(worktree).await? {
                let (result, has_replied) =
                    self.run_once(&invocation, worktree, Some(restored)).await?;
                let has_failed = matches!(result.outcome, AgentOutcome::NoResult(_));
                if has_replied || !has_failed || invocation.stop_reason(None).is_some() {
                    return Ok(result);
                }
                // The saved session may be what the agent failed on.
                invocation.report_fresh_start(result.outcome)?;
            }
            Ok(self.run_once(&invocation, worktree, None).await?.0)
        })
    }

    fn probe<'a>(
        &'a self,
        plan: &'a Plan,
        scratch: &'a ScratchWorktrees<'a>,
    ) -> BoxFuture<'a, Result<ProbeResult, Error>> {
        Box::pin(self.probe_one_turn(plan, scratch))
    }

    /// The protocol does not say where an agent keeps its sessions.
    fn conversation_files(&self, _id: &str) -> Option<PathSet> {
        PathSet::parse(["**"]).ok()
    }
}

impl AcpAgent<'_> {
    /// Runs the program for one turn. Also returns whether the model replied in that turn.
    async fn run_once(
        &self,
        invocation: &AgentInvocation<'_>,
        worktree: &Worktree,
        restored: Option<RestoredConversation>,
    ) -> Result<(AgentResult, bool), Error> {
        let mut program = self.program(&invocation.context.plan());
        if let Some(command) = command_in_image(&program.command, worktree).await {
            program.command = command;
        }
        let mut request = self.turn_request(worktree, invocation.prompt);
        let charged = restored.as_ref().map(|restored| restored.charged);
        if let Some(RestoredConversation {
            id, prompt, files, ..
        }) = restored
        {
            request.earlier = Some(EarlierSession { id, prompt });
            program.home_files = files;
        }
        let port = GatewayPort::open(invocation, provider_access::resolve(self.agent)?).await?;
        program.env.extend(port.model_variables());
        request.mcp_server = port.mcp.as_ref().map(|mcp| McpServerOffer {
            name: MCP_NAME.to_owned(),
            url: mcp.url.clone(),
            token: mcp.token.clone(),
            script: ToolAccess::stdio_script(port.number, MCP_TOKEN_VARIABLE),
            token_variable: MCP_TOKEN_VARIABLE.to_owned(),
        });
        let (connection, stdin) = AgentConnection::open(request)?;
        program.stdin = Some(stdin);
        let mut session = SessionState::new(invocation, worktree, charged);
        let output = AcpOutput::new(self, invocation, connection, &mut session);
        let result = process::run(invocation, worktree, program, port, output).await?;
        Ok((result, session.has_replied()))
    }

    fn program(&self, plan: &Plan) -> Program {
        let model = self.agent.model.clone();
        Program {
            command: self.command.to_owned(),
            env: Vec::from_iter(model.map(|model| (MODEL_VARIABLE.to_owned(), model))),
            grants: plan.sandbox.merged_with(&self.agent.sandbox),
            ..Program::default()
        }
    }

    fn turn_request(&self, worktree: &Worktree, prompt: &str) -> TurnRequest {
        // These are the names under which agents that support several providers list models.
        let provider = self.agent.route.as_ref().map(|route| match route.provider {
            Provider::Anthropic => "anthropic",
            Provider::OpenAi => "openai",
            Provider::Gemini => "google",
        });
        TurnRequest {
            working_dir: worktree.working_dir().to_string_lossy().into_owned(),
            prompt: prompt.to_owned(),
            earlier: None,
            model: self.agent.model.clone(),
            provider: provider.map(str::to_owned),
            mcp_server: None,
        }
    }

    /// Returns a warning for an agent that does not offer its `model` through the protocol, unless
    /// the command passes the model on by itself.
    fn unused_model_warning(&self) -> Option<String> {
        let model = self.agent.model.as_deref()?;
        let is_passed = self.command.contains(MODEL_VARIABLE) || self.command.contains(model);
        (!is_passed).then(|| {
            format!(
                "an `acp` agent does not offer the model {model}, so it chooses its own; pass \
                 ${MODEL_VARIABLE} to it in its command"
            )
        })
    }
}

/// If the worktree's image lacks the program that `command` starts with, this adds the host's to
/// the image, and returns a command that starts it there.
async fn command_in_image(command: &str, worktree: &Worktree) -> Option<String> {
    let command = command.trim_start().trim_start_matches("exec ");
    let name = command
        .split_whitespace()
        .next()
        .filter(|name| !name.contains('/') && worktree.image_lacks_program(name))?;
    let program = locate(name, &std::env::var_os("PATH")?)?;
    let mut reads = vec![installation_of(&program).to_owned()];
    // The program may itself be an interpreter, which finds its standard library from its own path.
    reads.extend(program.ancestors().nth(2).map(|prefix| prefix.join("lib")));
    let words = worktree.add_host_program(vec![program], reads).await?;
    let quoted = shlex::try_join(words.iter().filter_map(|word| word.to_str())).ok()?;
    Some(command.replacen(name, &quoted, 1))
}
