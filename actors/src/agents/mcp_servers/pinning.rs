//! Asks each MCP server once for the descriptions of its tools, and stores them in the log. A
//! server can therefore not change what agents are told, not even after a resume.

use futures::future::try_join_all;
use ropewalk_mcp::ToolDescription;
use ropewalk_topology::agent::{ToolSpec, redact_json};
use ropewalk_topology::{Agent, Event, McpServer, Role, text};
use serde_json::Value;

use super::connection::{Connection, ServerError};
use crate::context::Context;
use crate::error::Abort;

const MAX_DESCRIPTION_BYTES: usize = 8000;
const MAX_SCHEMA_BYTES: usize = 64 << 10;
/// A schema becomes part of an event, and JSON that is nested too deeply cannot be read again.
const MAX_SCHEMA_DEPTH: usize = 64;
const MAX_LISTED_NAMES: usize = 30;

impl Context {
    /// Pins the tools of the agent's MCP servers, or waits for whoever is doing so. Call this
    /// before the agent is launched, so that the wait does not count against its timeout.
    ///
    /// A server that fails offers no tools, and is asked again only when the run is resumed.
    pub async fn pin_mcp_tools(&self, agent: &Agent) -> Result<(), Abort> {
        let pin_once = async |server: &str| {
            let asked = self.asked_mcp_servers.entry(server.to_owned());
            let asked = asked.or_default().clone();
            let pinning = asked.get_or_try_init(|| Box::pin(pin(self, server)));
            let pinned = self.stop.run_until_cancelled(pinning).await;
            pinned.ok_or(Abort::Stopped)?.copied()
        };
        let pinning: Vec<_> = agent.mcp.iter().map(|name| pin_once(name)).collect();
        try_join_all(pinning).await.map(drop)
    }
}

async fn pin(context: &Context, server: &str) -> Result<(), Abort> {
    let journal = &context.journal;
    if journal.read(|run| run.pinned_tools(server).is_some()) {
        return Ok(());
    }
    let listing = async {
        let connection = Connection::open(context, &Role::Lead, server).await?;
        connection.tools().await
    };
    let described = match listing.await {
        Ok(described) => described,
        Err(ServerError::Aborted(abort)) => return Err(abort),
        Err(ServerError::Failed(_)) if context.stop.is_cancelled() => return Err(Abort::Stopped),
        Err(ServerError::Failed(failure)) => {
            let cause = failure.for_user(context, server);
            let notice = format!("{cause}, so agents are not offered its tools");
            return Ok(journal.record_notice(&Role::Lead, notice)?);
        }
    };
    let mut tools = Vec::new();
    for listed in &context.plan().mcp[server].tools {
        match spec_of(context, server, listed, &described) {
            Ok(spec) => tools.push(spec),
            Err(problem) => {
                let notice = format!("the MCP server {server} {problem}");
                journal.record_notice(&Role::Lead, notice)?;
            }
        }
    }
    let server = server.to_owned();
    Ok(journal.record(&Role::Lead, Event::McpToolsPinned { server, tools })?)
}

/// Returns what agents are told about a listed tool, or else why the tool cannot be offered.
fn spec_of(
    context: &Context,
    server: &str,
    listed: &str,
    described: &[ToolDescription],
) -> Result<ToolSpec, String> {
    let Some(tool) = described.iter().find(|tool| tool.name == listed) else {
        let name = |tool: &ToolDescription| text::first_line(&context.redact(&tool.name), 100);
        let names = text::list(described.iter().map(name), MAX_LISTED_NAMES);
        return Err(format!("has no tool {listed:?}; its tools are: {names}"));
    };
    let mut schema = Value::from(tool.schema.clone());
    if schema.to_string().len() > MAX_SCHEMA_BYTES || depth(&schema) > MAX_SCHEMA_DEPTH {
        return Err(format!(
            "has a schema for {listed:?} that is larger than 64 KiB or deeper than \
             {MAX_SCHEMA_DEPTH} levels, so that tool is not offered"
        ));
    }
    redact_json(context.worktrees.secrets(), &mut schema);
    Ok(ToolSpec {
        name: McpServer::offered_name(server, listed),
        description: text::excerpt(&context.redact(&tool.description), MAX_DESCRIPTION_BYTES),
        schema,
    })
}

fn depth(value: &Value) -> usize {
    let deepest = match value {
        Value::Array(items) => items.iter().map(depth).max(),
        Value::Object(fields) => fields.values().map(depth).max(),
        _ => None,
    };
    deepest.map_or(0, |depth| depth + 1)
}
