//! What Ropewalk's two MCP servers have in common: the endpoint for workers, and the server for a
//! user's interactive agent.

use std::convert::Infallible;
use std::fmt::Display;
use std::sync::Arc;

use http_body_util::combinators::BoxBody;
use hyper::body::{Body, Bytes};
use hyper::header::{ACCEPT, HeaderValue};
use hyper::{Request, Response};
use rmcp::ServerHandler;
use rmcp::model::{ServerCapabilities, ServerConfig};
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};

use crate::tool::own_identity;

/// A server's response to an HTTP request.
pub type EndpointResponse = Response<BoxBody<Bytes, Infallible>>;

/// Describes a server named `ropewalk` that offers only tools.
pub fn server_info() -> ServerConfig {
    let capabilities = ServerCapabilities::builder().enable_tools().build();
    ServerConfig::new(capabilities).with_server_info(own_identity())
}

/// Answers one request of the Streamable HTTP transport, and keeps no session. The caller has
/// authenticated the request, and `config` decides whether the answer is JSON or an event stream.
pub async fn answer_http_request(
    server: impl ServerHandler + Clone,
    config: StreamableHttpServerConfig,
    mut request: Request<impl Body<Error: Display> + Send + 'static>,
) -> EndpointResponse {
    // The library refuses a client that does not list both types, as `curl` does not by default.
    let both = HeaderValue::from_static("application/json, text/event-stream");
    request.headers_mut().insert(ACCEPT, both);
    let config = config.with_legacy_session_mode(false);
    let sessions = Arc::new(NeverSessionManager::default());
    StreamableHttpService::new(move || Ok(server.clone()), sessions, config)
        .handle(request)
        .await
}
