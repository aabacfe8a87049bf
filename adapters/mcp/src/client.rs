//! Calls the tools of one MCP server.

use std::error::Error;

use reqwest::header::HeaderMap;
use rmcp::model::{CallToolRequestParams, ClientCapabilities, ClientConfig, ProtocolVersion};
use rmcp::service::{ClientInitializeError, RunningService, ServiceError};
use rmcp::transport::streamable_http_client::{
    StreamableHttpClientTransportConfig, StreamableHttpError,
};
use rmcp::transport::{IntoTransport, StreamableHttpClientTransport};
use rmcp::{RoleClient, ServiceExt};
use serde_json::{Map, Value};
use tokio::io::{AsyncRead, AsyncWrite};

use crate::tool::{ToolDescription, ToolReply, own_identity};

/// The most pages that a server's list of tools may have.
const MAX_PAGES: usize = 50;

/// A connection to a server. The server is offered nothing in return, such as sampling or roots.
///
/// No method has a timeout of its own. Dropping the client ends the connection.
pub struct McpClient(RunningService<RoleClient, ClientConfig>);

/// Why a server gave no answer. The text can quote the server's URL, and whatever the server sent.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct McpError(String);

impl McpError {
    /// Keeps only the innermost cause. The layers above it name Rust types.
    fn of(mut error: &(dyn Error + 'static)) -> Self {
        while let Some(source) = source_of(error) {
            error = source;
        }
        Self(error.to_string())
    }
}

/// Like [`Error::source`], but also for the library's errors that do not report their source.
fn source_of<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a (dyn Error + 'static)> {
    if let Some(ClientInitializeError::TransportError { error, .. }) = error.downcast_ref() {
        return Some(error);
    }
    if let Some(StreamableHttpError::<reqwest::Error>::Client(error)) = error.downcast_ref() {
        return Some(error);
    }
    error.source()
}

impl McpClient {
    /// The most that a server may send in answer to one request.
    pub const MAX_ANSWER_BYTES: usize = 4 << 20;

    /// Connects to a server through its standard output and input. The caller has to limit how much
    /// `output` yields.
    pub async fn over_pipes(
        output: impl AsyncRead + Send + Unpin + 'static,
        input: impl AsyncWrite + Send + Unpin + 'static,
    ) -> Result<Self, McpError> {
        Self::connect((output, input)).await
    }

    /// Connects to a server over Streamable HTTP, with `headers` on every request.
    pub async fn over_http(
        client: reqwest::Client,
        url: &str,
        headers: HeaderMap,
    ) -> Result<Self, McpError> {
        let mut config = StreamableHttpClientTransportConfig::with_uri(url);
        let headers = headers.iter();
        let headers = headers.map(|(name, value)| (name.clone(), value.clone()));
        config.custom_headers = headers.collect();
        config.max_json_response_size = Self::MAX_ANSWER_BYTES;
        config.max_sse_event_size = Self::MAX_ANSWER_BYTES;
        Self::connect(StreamableHttpClientTransport::with_client(client, config)).await
    }

    async fn connect<E: Error + Send + Sync + 'static, A>(
        transport: impl IntoTransport<RoleClient, E, A>,
    ) -> Result<Self, McpError> {
        let mut config = ClientConfig::new(ClientCapabilities::default(), own_identity());
        config.protocol_version = ProtocolVersion::LATEST_WITH_INITIALIZE;
        let connected = config.serve(transport).await;
        connected.map(Self).map_err(|error| McpError::of(&error))
    }

    /// Whether the connection has ended.
    pub fn is_closed(&self) -> bool {
        self.0.is_transport_closed()
    }

    /// Returns all the tools that the server has.
    pub async fn tools(&self) -> Result<Vec<ToolDescription>, McpError> {
        let listed = self.0.list_all_tools_with_max_pages(MAX_PAGES).await;
        let tools = listed.map_err(|error| McpError::of(&error))?.items;
        Ok(tools.into_iter().map(Into::into).collect())
    }

    /// Calls a tool. If the server refuses the call, that is a reply and not an error.
    pub async fn call(
        &self,
        tool: &str,
        arguments: Map<String, Value>,
    ) -> Result<ToolReply, McpError> {
        let request = CallToolRequestParams::new(tool.to_owned()).with_arguments(arguments);
        match self.0.call_tool(request).await {
            Ok(result) => Ok(result.into()),
            Err(ServiceError::McpError(refusal)) => Ok(ToolReply {
                text: refusal.message.into_owned(),
                is_error: true,
            }),
            Err(error) => Err(McpError::of(&error)),
        }
    }
}
