//! Serves the tools on standard input and output, and over streamable HTTP.

use axum::body::Body;
use axum::http::Request;
use axum::http::request::Parts;
use axum::response::Response;
use rmcp::ServiceExt;
use rmcp::service::ServerInitializeError;
use rmcp::transport::{StreamableHttpServerConfig, stdio};
use ropewalk_actors::Error;
use ropewalk_mcp::answer_http_request;
use ropewalk_runs::LocalRunService;
use serde_json::value::RawValue;

use super::tools::{Scope, Tools};

/// Only a web page sends an `Origin`, and only a page on the caller's own machine is answered.
const ALLOWED_ORIGINS: [&str; 3] = ["http://localhost:*", "http://127.0.0.1:*", "http://[::1]:*"];

/// Serves the runs of the repository in the current directory, until standard input is closed.
pub async fn serve_stdio(service: LocalRunService) -> Result<(), Error> {
    let tools = Tools::new(service, Scope::CurrentRepository);
    match tools.serve(stdio()).await {
        Ok(server) => _ = server.waiting().await?,
        Err(ServerInitializeError::ConnectionClosed(_)) => {}
        Err(error) => {
            let cause = format!("the client did not begin an MCP session: {error}");
            return Err(Error::refused(
                cause,
                "have an MCP client start `ropewalk mcp`",
            ));
        }
    }
    Ok(())
}

/// Answers one message from the tenant whose service this is.
///
/// The server keeps no sessions. So each request is judged by its own token, and any daemon that
/// shares the store can answer the next one.
pub(crate) async fn serve_http(
    service: LocalRunService,
    head: Parts,
    message: Box<RawValue>,
) -> Response {
    let config = StreamableHttpServerConfig::default()
        .with_json_response(true)
        // A daemon behind a proxy does not know its own host name. A page that reaches the daemon
        // under another name has no token, and is also refused for its origin.
        .disable_allowed_hosts()
        .with_allowed_origins(ALLOWED_ORIGINS);
    let tools = Tools::new(service, Scope::Daemon);
    let request = Request::from_parts(head, Body::from(message.get().to_owned()));
    answer_http_request(tools, config, request)
        .await
        .map(Body::new)
}
