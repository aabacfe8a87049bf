//! Runs the agents that a plan names: shell commands, agent CLIs, agents that speak the Agent
//! Client Protocol, and the built-in agent.
//!
//! Each of the four kinds implements [`AgentDriver`], and [`driver_for`] chooses between them. A
//! caller describes one launch with an [`AgentInvocation`], and gets back an [`AgentResult`].

mod acp;
mod built_in;
mod call_limiter;
mod call_recorder;
mod checkpoint;
mod cli;
mod command;
mod driver;
mod endpoint_tools;
mod file_watch;
mod gateway_port;
mod invocation;
mod mcp_servers;
mod probe;
mod process;
mod progress;
mod provider_access;
mod saved_conversation;
mod shared_tools;
mod transcript;
mod usage_file;
mod wall_clock;

use ropewalk_gateway::{check_price_table, price_table_from_env};
use ropewalk_topology::{Agent, AgentKind, Plan};

pub(crate) use self::checkpoint::recover;
pub(crate) use self::driver::{AgentDriver, AgentResult, AgentTask, Workspace};
pub(crate) use self::invocation::AgentInvocation;
pub use self::probe::{ProbeResult, default_model};
pub(crate) use self::transcript::Transcript;
pub use self::transcript::transcript_entry_text;
use crate::context::Context;
use crate::error::{Abort, Error};

/// Chooses the implementation for the kind of agent that the plan describes.
pub(crate) fn driver_for(agent: &Agent) -> Box<dyn AgentDriver + '_> {
    match &agent.driver {
        AgentKind::Command(command) => Box::new(command::CommandAgent { agent, command }),
        AgentKind::Acp(command) => Box::new(acp::AcpAgent { agent, command }),
        AgentKind::Preset(preset) => Box::new(cli::CliAgent::new(agent, *preset)),
        AgentKind::BuiltIn(settings) => Box::new(built_in::BuiltInAgent {
            agent,
            settings: *settings,
        }),
    }
}

/// Checks that this machine has what every agent of the plan needs: its program, a key or a
/// sign-in, and a readable price table. This lets a run be refused before any work starts.
pub fn check_agents(plan: &Plan) -> Result<(), Error> {
    let needs_price_table = plan
        .agents_in_use()
        .filter_map(|(_, agent)| agent.route.as_ref())
        .any(|route| route.price.is_none());
    if needs_price_table && let Some(table) = price_table_from_env() {
        check_price_table(&table).map_err(|error| Error::refused(&error, error.hint()))?;
    }
    for (name, agent) in plan.agents_in_use() {
        if let Err(mut error) = driver_for(agent).check() {
            if let Error::Refused { cause, .. } = &mut error {
                *cause = format!("agent {name}: {cause}");
            }
            return Err(error);
        }
    }
    mcp_servers::check_headers(plan)
}

/// Returns the names and values of the tokens in the sign-ins that the plan's agents use, and of
/// its MCP servers' credentials. A signed-in CLI can read its own tokens, and a server can repeat
/// its credentials, so they must be kept out of all output and changes.
pub(crate) fn credentials(plan: &Plan) -> Vec<(String, String)> {
    plan.agents
        .values()
        .flat_map(|agent| driver_for(agent).sign_in_secrets())
        .chain(mcp_servers::server_secrets(plan))
        .collect()
}

impl Context {
    /// Waits until the usage limit of the agent's sign-in has reset, if it has been reached. The
    /// caller must not hold a job slot yet, so that checks and other runs can use the slot.
    pub async fn wait_for_usage_limit(&self, agent: &Agent) -> Result<(), Abort> {
        while let Some(until) = driver_for(agent).blocked_until(&self.usage_limits) {
            tokio::select! {
                () = wall_clock::sleep_until(until) => {}
                () = self.stop.cancelled() => return Err(Abort::Stopped),
                () = self.journal.wait_until(|run| run.stop_reason().is_some()) => {
                    return Err(Abort::Stopped);
                }
            }
        }
        Ok(())
    }
}
