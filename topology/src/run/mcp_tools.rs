//! The descriptions of MCP servers' tools, which are pinned once for a whole run.

use super::Run;
use super::error::{TransitionError, require};
use crate::Agent;
use crate::agent::{AgentMode, McpTool, ToolSpec};

impl Run {
    /// Returns the tools of an MCP server as they were pinned, or `None` if they have not been.
    pub fn pinned_tools(&self, server: &str) -> Option<&[ToolSpec]> {
        self.pinned_tools.get(server).map(Vec::as_slice)
    }

    /// Returns the pinned description of a tool. A tool without one is not offered.
    pub fn pinned_tool(&self, tool: McpTool) -> Option<&ToolSpec> {
        let name = tool.offered_name();
        let mut pinned = self.pinned_tools(tool.server)?.iter();
        pinned.find(|spec| spec.name == name)
    }

    /// Returns the tools of MCP servers that `agent` is offered in a session of this mode.
    pub fn offered_mcp_tools(&self, agent: &Agent, mode: AgentMode) -> Vec<ToolSpec> {
        let allowed = self.plan().mcp_tools(agent, mode).into_iter();
        let pinned = allowed.filter_map(|tool| self.pinned_tool(tool));
        pinned.cloned().collect()
    }

    pub(super) fn pin_tools(
        &mut self,
        server: &str,
        tools: &[ToolSpec],
    ) -> Result<(), TransitionError> {
        let is_new = self.plan().mcp.contains_key(server) && self.pinned_tools(server).is_none();
        require(is_new, TransitionError::CannotPinTools)?;
        self.pinned_tools.insert(server.to_owned(), tools.to_vec());
        Ok(())
    }
}
