//! The loopback port in a program's sandbox, on which the gateway serves its model and its tools.

use std::sync::Arc;

use ropewalk_gateway::{AgentPort, GatewaySession, ProviderAccess, ToolAccess};
use ropewalk_mcp::{McpEndpoint, ToolRequest};
use ropewalk_worktrees::LoopbackService;
use tokio::sync::mpsc;

use super::endpoint_tools::offered_tools;
use super::invocation::AgentInvocation;
use super::provider_access::loopback_error;
use crate::error::Error;

/// The name under which agents know the MCP endpoint.
pub(super) const MCP_NAME: &str = "ropewalk";
pub(super) const MCP_TOKEN_VARIABLE: &str = "ROPEWALK_MCP_TOKEN";
const MCP_URL_VARIABLE: &str = "ROPEWALK_MCP_URL";

/// A program that has neither a session nor tools gets the default value, which serves nothing.
#[derive(Default)]
pub(super) struct GatewayPort {
    pub number: u16,
    /// This is `None` for a program that calls no model, or that calls it by its own means.
    pub session: Option<GatewaySession>,
    /// This is `None` for a program that is offered no tool.
    pub mcp: Option<McpAddress>,
    /// The calls that arrive at the MCP endpoint.
    pub tool_requests: Option<mpsc::Receiver<ToolRequest>>,
    pub service: Option<LoopbackService>,
    _server: Option<AgentPort>,
}

/// Where a program finds its MCP endpoint.
pub(super) struct McpAddress {
    pub url: String,
    pub token: String,
}

impl GatewayPort {
    /// Opens the port, with a session for `access` if there is one.
    pub async fn open(
        invocation: &AgentInvocation<'_>,
        access: Option<ProviderAccess>,
    ) -> Result<Self, Error> {
        let tools = offered_tools(invocation);
        if access.is_none() && tools.is_empty() {
            return Ok(Self::default());
        }
        let (sender, connections) = mpsc::unbounded_channel();
        let service = match LoopbackService::new(sender) {
            Ok(service) => service,
            // A command that needs no network at all also runs on a machine without loopback.
            Err(_) if access.is_none() && invocation.agent.mcp.is_empty() => {
                return Ok(Self::default());
            }
            Err(error) => return Err(loopback_error(error)),
        };
        let mut session = None;
        if let Some(access) = access {
            let recorder = Arc::new(invocation.call_recorder());
            session = Some(invocation.open_gateway_session(access, recorder).await?);
        }
        let (endpoint, tool_requests) =
            (!tools.is_empty()).then(|| McpEndpoint::new(tools)).unzip();
        let tools = endpoint.map(ToolAccess::new);
        Ok(Self {
            number: service.port(),
            mcp: tools.as_ref().map(|tools| McpAddress {
                url: ToolAccess::url(service.port()),
                token: tools.token().to_owned(),
            }),
            _server: Some(AgentPort::serve(connections, session.as_ref(), tools)),
            session,
            tool_requests,
            service: Some(service),
        })
    }

    /// The environment variables that point the provider's SDK at the session.
    pub fn model_variables(&self) -> Vec<(String, String)> {
        let session = self.session.as_ref();
        session.map_or_else(Vec::new, |session| session.variables(self.number))
    }

    /// The environment variables that name the MCP endpoint.
    pub fn mcp_variables(&self) -> Vec<(String, String)> {
        self.mcp.as_ref().map_or_else(Vec::new, |mcp| {
            vec![
                (MCP_URL_VARIABLE.to_owned(), mcp.url.clone()),
                (MCP_TOKEN_VARIABLE.to_owned(), mcp.token.clone()),
            ]
        })
    }
}
