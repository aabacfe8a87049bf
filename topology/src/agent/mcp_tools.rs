//! Decides which tools of the plan's MCP servers a session may call. The rules are the same for
//! every kind of agent.

use serde_json::{Map, Value};

use super::{AgentMode, ToolCall, ToolError, ToolErrorCode};
use crate::plan::TOOL_SEPARATOR;
use crate::{Agent, McpServer, Plan, text};

/// The most that the arguments of one call may take as JSON.
const MAX_ARGUMENT_BYTES: usize = 256 << 10;

/// One listed tool of one of an agent's MCP servers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct McpTool<'a> {
    /// The server's name in the plan.
    pub server: &'a str,
    /// The server's own name for the tool.
    pub name: &'a str,
    /// Whether the plan says that the tool changes nothing.
    pub is_read_only: bool,
}

impl McpTool<'_> {
    /// Returns the name under which agents know the tool.
    pub fn offered_name(&self) -> String {
        McpServer::offered_name(self.server, self.name)
    }
}

impl Plan {
    /// Returns the tools of MCP servers that the plan allows `agent` in a session of this mode.
    pub fn mcp_tools<'a>(&'a self, agent: &'a Agent, mode: AgentMode) -> Vec<McpTool<'a>> {
        let mut tools = Vec::new();
        for name in &agent.mcp {
            let server = &self.mcp[name];
            tools.extend(server.tools.iter().map(|tool| McpTool {
                server: name,
                name: tool,
                is_read_only: server.read_only.contains(tool),
            }));
        }
        tools.retain(|tool| tool.is_read_only || mode == AgentMode::Write);
        tools
    }

    /// Decides whether a session may make a call for which [`ToolCall::is_for_mcp_server`] holds.
    /// Returns the tool and the call's arguments.
    pub fn authorize_mcp_call<'a>(
        &'a self,
        agent: &'a Agent,
        mode: AgentMode,
        call: &'a ToolCall,
    ) -> Result<(McpTool<'a>, &'a Map<String, Value>), ToolError> {
        let allowed = self.mcp_tools(agent, mode);
        let Some(tool) = allowed.iter().find(|tool| tool.offered_name() == call.tool) else {
            let name = text::first_line(&call.tool, 100);
            let names = text::list(allowed.iter().map(McpTool::offered_name), 50);
            let advice = if names.is_empty() {
                "You have no tools of MCP servers.".to_owned()
            } else {
                format!("Your tools of MCP servers are {names}.")
            };
            let message = format!("you may not call {name:?}. {advice}");
            return Err(ToolErrorCode::NotAllowed.with_message(message));
        };
        let problem = match call.arguments.as_object() {
            None => "the arguments are not a whole JSON object.",
            Some(_) if call.arguments.to_string().len() > MAX_ARGUMENT_BYTES => {
                "the arguments are larger than 256 KiB. Send less."
            }
            Some(arguments) => return Ok((*tool, arguments)),
        };
        Err(ToolErrorCode::BadArguments.with_message(problem))
    }
}

impl ToolCall {
    /// Whether the tool's name has the form of a server's tool, such as `docs__lookup`.
    pub fn is_for_mcp_server(&self) -> bool {
        self.tool.contains(TOOL_SEPARATOR)
    }
}
