//! The MCP server that the agent is told to connect to.

use agent_client_protocol_schema::v1::{
    EnvVariable, HttpHeader, McpCapabilities, McpServer, McpServerHttp, McpServerStdio,
};

/// Two ways to reach the same MCP server. Every agent can start a command, but only some speak
/// HTTP.
#[derive(Debug, Clone)]
pub struct McpServerOffer {
    /// The name under which the agent knows the server.
    pub name: String,
    /// The server's Streamable HTTP endpoint.
    pub url: String,
    /// The bearer token for the server.
    pub token: String,
    /// A bash script that connects its standard input and output to the server.
    pub script: String,
    /// The environment variable from which `script` reads the token.
    pub token_variable: String,
}

impl McpServerOffer {
    /// Describes the server in the best way that the agent supports.
    pub(crate) fn for_agent(&self, capabilities: &McpCapabilities) -> McpServer {
        if capabilities.http {
            let header = HttpHeader::new("Authorization", format!("Bearer {}", self.token));
            return McpServer::Http(
                McpServerHttp::new(&self.name, &self.url).headers(vec![header]),
            );
        }
        // The protocol requires an absolute path.
        let command = McpServerStdio::new(&self.name, "/usr/bin/env")
            .args(vec!["bash".into(), "-c".into(), self.script.clone()])
            .env(vec![EnvVariable::new(&self.token_variable, &self.token)]);
        McpServer::Stdio(command)
    }
}
