//! Offers a fixed list of tools to one agent.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use hyper::Request;
use hyper::body::Incoming;
use hyper::header::ACCEPT;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ListToolsResult,
    PaginatedRequestParams, ProgressNotificationParam, ServerConfig, Tool,
};
use rmcp::service::RequestContext;
use rmcp::transport::StreamableHttpServerConfig;
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{mpsc, oneshot};

use crate::server::{EndpointResponse, answer_http_request, server_info};
use crate::tool::{ToolDescription, ToolReply};

const MAX_REQUEST_BYTES: usize = 1 << 20;
/// Further calls are refused while this many wait for the endpoint's owner.
const MAX_QUEUED_CALLS: usize = 64;
/// Many clients give up on a call that has reported no progress for 30 or 60 seconds.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(10);
const EVENT_STREAM: &str = "text/event-stream";

/// An MCP server that keeps no session, and that leaves every call to its owner.
#[derive(Clone)]
pub struct McpEndpoint {
    tools: Arc<[Tool]>,
    requests: mpsc::Sender<ToolRequest>,
}

/// A call that an agent has made. Nothing about it has been validated.
#[derive(Debug)]
pub struct ToolRequest {
    /// The name of the tool, which may not be on the endpoint's list.
    pub tool: String,
    /// The arguments, as a JSON object.
    pub arguments: Value,
    /// Takes the reply. The agent may have stopped waiting for it.
    pub reply: oneshot::Sender<ToolReply>,
}

impl McpEndpoint {
    /// Creates an endpoint that lists `tools`, and the channel on which its calls arrive.
    pub fn new(tools: Vec<ToolDescription>) -> (Self, mpsc::Receiver<ToolRequest>) {
        let (requests, receiver) = mpsc::channel(MAX_QUEUED_CALLS);
        let tools = tools.into_iter().map(Into::into).collect();
        (Self { tools, requests }, receiver)
    }

    /// Answers one request of the Streamable HTTP transport. The caller has authenticated it.
    ///
    /// A client that accepts an event stream gets one, so that its connection is never silent for
    /// long. Any other client, such as `curl` with its default headers, gets plain JSON.
    pub async fn handle(&self, request: Request<Incoming>) -> EndpointResponse {
        let accepts_stream = request.headers().get(ACCEPT).is_some_and(|types| {
            types
                .to_str()
                .is_ok_and(|types| types.contains(EVENT_STREAM))
        });
        let config = StreamableHttpServerConfig::default()
            .with_json_response(!accepts_stream)
            .with_max_request_body_bytes(MAX_REQUEST_BYTES);
        answer_http_request(self.clone(), config, request).await
    }

    /// Serves a client that sends one JSON message a line, as on standard input, until it hangs up.
    pub async fn serve_lines(self, stream: impl AsyncRead + AsyncWrite + Send + 'static) {
        let (reader, writer) = tokio::io::split(stream);
        let transport = AsyncRwTransport::<RoleServer, _, _>::new(reader, writer)
            .with_max_line_length(MAX_REQUEST_BYTES);
        if let Ok(running) = self.serve(transport).await {
            _ = running.waiting().await;
        }
    }
}

impl ServerHandler for McpEndpoint {
    fn get_info(&self) -> ServerConfig {
        server_info()
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(self.tools.to_vec()))
    }

    async fn call_tool(
        &self,
        call: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let (reply, replied) = oneshot::channel();
        let request = ToolRequest {
            tool: call.name.into_owned(),
            arguments: call.arguments.unwrap_or_default().into(),
            reply,
        };
        if self.requests.try_send(request).is_err() {
            return Err(ErrorData::internal_error("too many calls at once", None));
        }
        let reply = tokio::select! {
            reply = replied => reply.ok(),
            () = context.ct.cancelled() => None,
            never = report_progress(&context) => match never {},
        };
        let reply = reply.ok_or_else(|| ErrorData::internal_error("the call was stopped", None))?;
        Ok(CallToolResult::from(reply).into())
    }
}

/// Keeps telling a client that has asked for progress how many seconds its call has taken.
async fn report_progress(context: &RequestContext<RoleServer>) -> Infallible {
    let Some(token) = context.meta.get_progress_token() else {
        return std::future::pending().await;
    };
    let mut waited = Duration::ZERO;
    loop {
        tokio::time::sleep(PROGRESS_INTERVAL).await;
        waited += PROGRESS_INTERVAL;
        let progress = ProgressNotificationParam::new(token.clone(), waited.as_secs_f64());
        // This fails only if the client has gone, and then the call is cancelled.
        _ = context.peer.notify_progress(progress).await;
    }
}
