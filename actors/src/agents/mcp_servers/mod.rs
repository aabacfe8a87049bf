//! Calls the tools of the plan's MCP servers on behalf of an agent of any kind.
//!
//! Each launch of an agent has connections of its own, which are opened by its first call. So a
//! server carries no state from one agent to another, and its failure affects only one agent.

mod connection;
mod credentials;
mod pinning;
mod process;

use std::collections::HashMap;

use ropewalk_topology::agent::{AgentMode, ToolCall, ToolError, ToolErrorCode};
use ropewalk_topology::{Agent, Role, text};
use serde_json::{Map, Value};
use tokio::sync::Mutex;

use self::connection::{Connection, ServerError};
pub(super) use self::credentials::{check_headers, server_secrets};
use super::shared_tools::ToolFailure;
use crate::context::Context;

/// A longer result loses its middle. Claude Code accepts about twice as much.
pub(super) const MAX_RESULT_BYTES: usize = 48_000;
/// A server that has failed this often in a row is not started again for the same launch.
const MAX_FAILURES: u32 = 3;

/// The MCP servers of one launch of an agent. Dropping this ends them.
pub(super) struct McpServers<'a> {
    context: &'a Context,
    role: &'a Role,
    agent: &'a Agent,
    mode: AgentMode,
    /// A server gets one call at a time, so that one call's wait never counts against another.
    servers: HashMap<&'a str, Mutex<ServerState>>,
}

#[derive(Default)]
struct ServerState {
    connection: Option<Connection>,
    failures: u32,
}

/// A call that the plan allows.
pub(super) struct AuthorizedCall {
    pub server: String,
    pub is_read_only: bool,
    tool: String,
    offered_name: String,
    arguments: Map<String, Value>,
}

impl<'a> McpServers<'a> {
    pub fn new(context: &'a Context, role: &'a Role, agent: &'a Agent, mode: AgentMode) -> Self {
        let servers = agent.mcp.iter().map(|name| (&**name, Mutex::default()));
        Self {
            context,
            role,
            agent,
            mode,
            servers: servers.collect(),
        }
    }

    /// Decides about a call for which [`ToolCall::is_for_mcp_server`] holds.
    pub fn authorize(&self, call: &ToolCall) -> Result<AuthorizedCall, ToolError> {
        let plan = self.context.plan();
        let (tool, arguments) = plan.authorize_mcp_call(self.agent, self.mode, call)?;
        let journal = &self.context.journal;
        if journal.read(|run| run.pinned_tool(tool).is_none()) {
            let message = format!(
                "the MCP server {} did not offer this tool when the run started. Go on without it.",
                tool.server
            );
            return Err(ToolErrorCode::ServerFailed.with_message(message));
        }
        Ok(AuthorizedCall {
            server: tool.server.to_owned(),
            is_read_only: tool.is_read_only,
            tool: tool.name.to_owned(),
            offered_name: call.tool.clone(),
            arguments: arguments.clone(),
        })
    }

    /// Makes the call, and returns its result, which is redacted and marked as data. The caller has
    /// recorded the call, and this makes that record durable first.
    pub async fn call(&self, call: AuthorizedCall) -> Result<String, ToolFailure> {
        let context = self.context;
        context.journal.sync().await?;
        let name = call.server;
        let mut state = self.servers[&*name].lock().await;
        if state.failures == MAX_FAILURES {
            let message = format!(
                "the MCP server {name} has failed {MAX_FAILURES} times in a row, and is not \
                 started again. Go on without it."
            );
            return Err(ToolErrorCode::ServerFailed.with_message(message).into());
        }
        // The connection is put back only if the server answers. Otherwise the server is ended.
        let open = state.connection.take().filter(|open| !open.is_closed());
        let calling = async {
            let connection = match open {
                Some(connection) => connection,
                None => Connection::open(context, self.role, &name).await?,
            };
            let reply = connection.call(&call.tool, call.arguments).await?;
            Ok((connection, reply))
        };
        let reply = match calling.await {
            Ok((connection, reply)) => {
                state.connection = Some(connection);
                state.failures = 0;
                reply
            }
            Err(ServerError::Aborted(abort)) => return Err(abort.into()),
            Err(ServerError::Failed(failure)) => {
                state.failures += 1;
                let notice = failure.for_user(context, &name);
                context.journal.record_notice(self.role, notice)?;
                let cause = failure.for_agent(context, &name);
                return Err(ToolErrorCode::ServerFailed.with_message(cause).into());
            }
        };
        // Redaction comes first, because a cut could split a secret.
        let result = text::excerpt(&context.redact(&reply.text), MAX_RESULT_BYTES);
        let result = text::fenced(&format!("What {} returned", call.offered_name), &result);
        if reply.is_error {
            let message = format!("the call failed. {result}");
            return Err(ToolErrorCode::ToolFailed.with_message(message).into());
        }
        Ok(result)
    }
}
