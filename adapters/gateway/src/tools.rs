//! Lets one agent reach its MCP endpoint, with a token that works only for that agent.

use futures::FutureExt;
use futures::future::BoxFuture;
use http_body_util::Either;
use hyper::body::Incoming;
use hyper::header::{AUTHORIZATION, CONNECTION, HeaderValue, UPGRADE};
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use ropewalk_mcp::McpEndpoint;

use crate::reply::{self, PortResponse};
use crate::token::Token;

pub(crate) const PATH: &str = "/mcp";
/// After an upgrade to this protocol, a connection carries one JSON message a line.
const LINE_PROTOCOL: &str = "mcp-lines";

/// An agent's MCP endpoint, and the token that opens it.
#[derive(Clone)]
pub struct ToolAccess {
    endpoint: McpEndpoint,
    token: Token,
}

impl ToolAccess {
    /// Gives the endpoint a new token.
    pub fn new(endpoint: McpEndpoint) -> Self {
        Self {
            endpoint,
            token: Token::random(),
        }
    }

    /// What the agent presents as a bearer token.
    pub fn token(&self) -> &str {
        self.token.as_str()
    }

    /// The endpoint's URL, if it is served on this loopback port.
    pub fn url(port: u16) -> String {
        format!("http://127.0.0.1:{port}{PATH}")
    }

    /// Returns a bash script that connects its standard input and output to the endpoint. It is for
    /// a client that can only start a server as a command, and it reads the token from the
    /// environment variable `token_variable`.
    pub fn stdio_script(port: u16, token_variable: &str) -> String {
        format!(
            r#"exec 3<>/dev/tcp/127.0.0.1/{port} || exit
printf '%s\r\n' 'GET {PATH} HTTP/1.1' 'Host: 127.0.0.1' "Authorization: Bearer ${token_variable}" \
    'Connection: upgrade' 'Upgrade: {LINE_PROTOCOL}' '' >&3
while read -r line <&3 && [ "$line" != $'\r' ]; do :; done
cat <&3 &
cat >&3
kill $!"#
        )
    }

    /// Answers a request. If the request upgrades its connection, this also returns the future that
    /// serves the connection from then on.
    pub(crate) async fn handle(
        &self,
        request: Request<Incoming>,
    ) -> (PortResponse, Option<BoxFuture<'static, ()>>) {
        let header = |name| request.headers().get(name)?.to_str().ok();
        let presented = header(AUTHORIZATION).and_then(|value| value.rsplit(' ').next());
        if !presented.is_some_and(|token| self.token.matches(token)) {
            let message = "this is not the MCP token of this attempt";
            let refusal = reply::error(StatusCode::UNAUTHORIZED, message);
            return (reply::for_port(refusal), None);
        }
        if header(UPGRADE) != Some(LINE_PROTOCOL) {
            return (self.endpoint.handle(request).await.map(Either::Right), None);
        }
        let endpoint = self.endpoint.clone();
        let serving = async move {
            if let Ok(connection) = hyper::upgrade::on(request).await {
                endpoint.serve_lines(TokioIo::new(connection)).await;
            }
        };
        let mut response = Response::new(Either::Right(Default::default()));
        *response.status_mut() = StatusCode::SWITCHING_PROTOCOLS;
        response.headers_mut().extend([
            (CONNECTION, HeaderValue::from_static("upgrade")),
            (UPGRADE, HeaderValue::from_static(LINE_PROTOCOL)),
        ]);
        (response, Some(serving.boxed()))
    }
}
