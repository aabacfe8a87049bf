//! An HTTP proxy that connects to granted hosts and refuses all others.
//!
//! Each client connection carries one request: either a `CONNECT` tunnel or one plain HTTP
//! exchange.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use http_body_util::Either;
use hyper::body::Incoming;
use hyper::ext::ReasonPhrase;
use hyper::header::{CONNECTION, HeaderValue};
use hyper::http::uri::{PathAndQuery, Scheme};
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper::{Method, Request, Response, StatusCode, Uri};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use ropewalk_types::Host;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, lookup_host};
use tokio::task::JoinSet;

use super::upstream::UpstreamSettings;
use crate::helper_protocol::grant_for;

/// The limit on a request's line and headers together.
const MAX_HEAD_BYTES: usize = 64 << 10;
/// The limit on the number of headers. Hyper's default of 100 is too low for some servers.
const MAX_HEADERS: usize = 1024;
/// How many refused hosts are remembered for the command's result.
const MAX_REFUSED: usize = 32;
/// How many allowed hosts are remembered for the command's result.
const MAX_REACHED: usize = 1024;
/// The longest name that DNS allows.
const MAX_NAME_BYTES: usize = 253;

/// A server's response body, or the proxy's own message.
type ResponseBody = Either<Incoming, String>;

/// A connection to a server, either direct or through the user's own proxy.
trait ServerStream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> ServerStream for T {}

/// The proxy of one command.
pub struct Proxy {
    granted: Vec<Host>,
    upstream: UpstreamSettings,
    refused: Mutex<BTreeSet<String>>,
    reached: Mutex<Vec<Host>>,
}

/// The server that a request is for.
struct Target {
    name: String,
    port: u16,
    is_tunnel: bool,
}

/// What a request leaves behind for the task that serves its connection. That task owns all of it,
/// so a tunnel counts toward the limit on connections and ends when the task is aborted.
#[derive(Default)]
struct ConnectionState {
    /// An accepted tunnel, which starts once the response has been sent.
    tunnel: Option<(OnUpgrade, Box<dyn ServerStream>)>,
    /// The task that drives the connection to the server of a plain HTTP request.
    server_task: JoinSet<hyper::Result<()>>,
}

impl Proxy {
    pub fn new(granted: Vec<Host>, upstream: UpstreamSettings) -> Self {
        Self {
            granted,
            upstream,
            refused: Mutex::default(),
            reached: Mutex::default(),
        }
    }

    pub fn refused(&self) -> Vec<String> {
        self.refused.lock().iter().cloned().collect()
    }

    pub fn reached(&self) -> Vec<Host> {
        self.reached.lock().clone()
    }

    /// Serves one client connection until it closes.
    pub async fn serve(self: Arc<Self>, client: TcpStream) -> io::Result<()> {
        let state = Arc::new(Mutex::new(ConnectionState::default()));
        let service_state = state.clone();
        let service = service_fn(move |request| {
            let proxy = self.clone();
            let state = service_state.clone();
            async move { Ok::<_, Infallible>(proxy.respond(request, &state).await) }
        });
        hyper::server::conn::http1::Builder::new()
            .max_header_size(MAX_HEAD_BYTES)
            .max_headers(MAX_HEADERS)
            .half_close(true)
            .preserve_header_case(true)
            .title_case_headers(true)
            .auto_date_header(false)
            .serve_connection(TokioIo::new(client), service)
            .with_upgrades()
            .await
            .map_err(io::Error::other)?;

        let tunnel = state.lock().tunnel.take();
        if let Some((upgrade, mut server)) = tunnel {
            let mut client = TokioIo::new(upgrade.await.map_err(io::Error::other)?);
            tokio::io::copy_bidirectional(&mut client, &mut server).await?;
        }
        Ok(())
    }

    async fn respond(
        &self,
        request: Request<Incoming>,
        state: &Mutex<ConnectionState>,
    ) -> Response<ResponseBody> {
        let Some(target) = Target::parse(request.method(), request.uri()) else {
            return error_response(StatusCode::BAD_REQUEST, "this is not a request for a proxy");
        };
        if !self
            .granted
            .iter()
            .any(|host| host.allows(&target.name, target.port))
        {
            self.record_refused(&target);
            let reason = format!(
                "{} is not among the hosts that the sandbox grants",
                target.name
            );
            return error_response(StatusCode::FORBIDDEN, &reason);
        }
        self.record_reached(&target);
        let response = match self.connect(&target).await {
            Ok(server) if target.is_tunnel => Ok(accept_tunnel(request, server, state)),
            Ok(server) => forward(request, server, state)
                .await
                .map_err(io::Error::other),
            Err(error) => Err(error),
        };
        response.unwrap_or_else(|error| error_response(StatusCode::BAD_GATEWAY, &error.to_string()))
    }

    /// Connects through the user's own proxy if their settings say so. A server on this machine is
    /// always reached directly.
    async fn connect(&self, target: &Target) -> io::Result<Box<dyn ServerStream>> {
        let authority = target.host().to_string();
        let scheme = if target.is_tunnel { "https" } else { "http" };
        let is_this_machine = target.name == "localhost" || target.name.parse().is_ok_and(is_local);
        if !is_this_machine
            && let Some(upstream) = self.upstream.proxy_for(&format!("{scheme}://{authority}"))
        {
            return Ok(Box::new(upstream.open_tunnel(&authority).await?));
        }
        let server = connect_directly(&target.name, target.port).await?;
        server.set_nodelay(true)?;
        Ok(Box::new(server))
    }

    fn record_reached(&self, target: &Target) {
        let host = target.host();
        let mut reached = self.reached.lock();
        if reached.len() < MAX_REACHED && !reached.contains(&host) {
            reached.push(host);
        }
    }

    fn record_refused(&self, target: &Target) {
        let mut refused = self.refused.lock();
        if refused.len() < MAX_REFUSED {
            refused.insert(grant_for(target.host()));
        }
    }
}

impl Target {
    /// Accepts `CONNECT host:port` and absolute `http://` URLs. Returns `None` for anything else,
    /// and for a host with a user name or a wildcard.
    fn parse(method: &Method, uri: &Uri) -> Option<Self> {
        let is_tunnel = method == Method::CONNECT;
        let default_port = match uri.scheme() {
            None if is_tunnel => 443,
            Some(scheme) if !is_tunnel && *scheme == Scheme::HTTP => 80,
            _ => return None,
        };
        let Host { name, port } = uri.authority()?.as_str().parse().ok()?;
        if name.len() > MAX_NAME_BYTES || name.starts_with('*') {
            return None;
        }
        Some(Self {
            name,
            port: port.unwrap_or(default_port),
            is_tunnel,
        })
    }

    fn host(&self) -> Host {
        Host {
            name: self.name.clone(),
            port: Some(self.port),
        }
    }
}

fn accept_tunnel(
    request: Request<Incoming>,
    server: Box<dyn ServerStream>,
    state: &Mutex<ConnectionState>,
) -> Response<ResponseBody> {
    state.lock().tunnel = Some((hyper::upgrade::on(request), server));
    let mut response = Response::new(Either::Right(String::new()));
    let reason = ReasonPhrase::from_static(b"Connection established");
    response.extensions_mut().insert(reason);
    response
}

/// Sends a plain HTTP request on to its server, without the headers that were meant for the proxy.
async fn forward(
    mut request: Request<Incoming>,
    server: Box<dyn ServerStream>,
    state: &Mutex<ConnectionState>,
) -> hyper::Result<Response<ResponseBody>> {
    let path = request.uri().path_and_query().cloned();
    *request.uri_mut() = path.unwrap_or(PathAndQuery::from_static("/")).into();
    let headers = request.headers_mut();
    let proxy_headers: Vec<_> = headers
        .keys()
        .filter(|name| name.as_str().starts_with("proxy-"))
        .cloned()
        .collect();
    for name in proxy_headers {
        headers.remove(name);
    }
    headers.insert(CONNECTION, HeaderValue::from_static("close"));

    let (mut sender, connection) = hyper::client::conn::http1::Builder::new()
        .max_headers(MAX_HEADERS)
        .preserve_header_case(true)
        .title_case_headers(true)
        .allow_spaces_after_header_name_in_responses(true)
        .allow_obsolete_multiline_headers_in_responses(true)
        .handshake(TokioIo::new(server))
        .await?;
    state.lock().server_task.spawn(connection);
    let response = sender.send_request(request).await?;
    Ok(close_after(response.map(Either::Left)))
}

fn error_response(status: StatusCode, reason: &str) -> Response<ResponseBody> {
    let mut response = Response::new(Either::Right(format!("{reason}\n")));
    *response.status_mut() = status;
    close_after(response)
}

/// Makes `response` the last one on its connection.
fn close_after(mut response: Response<ResponseBody>) -> Response<ResponseBody> {
    response
        .headers_mut()
        .insert(CONNECTION, HeaderValue::from_static("close"));
    response
}

async fn connect_directly(name: &str, port: u16) -> io::Result<TcpStream> {
    // The owner of a granted domain can point it at any address. A local address is therefore used
    // only if the grant names it literally.
    let is_literal = name == "localhost" || name.parse::<IpAddr>().is_ok();
    let addresses: Vec<SocketAddr> = lookup_host((name, port))
        .await?
        .filter(|address| is_literal || !is_local(address.ip()))
        .collect();
    if addresses.is_empty() {
        return Err(io::Error::other(format!(
            "{name} leads to a local address; grant that address instead"
        )));
    }
    TcpStream::connect(addresses.as_slice()).await
}

/// Whether `ip` is an address of this machine, or a link-local address.
fn is_local(ip: IpAddr) -> bool {
    match ip.to_canonical() {
        IpAddr::V4(ip) => ip.is_loopback() || ip.is_unspecified() || ip.is_link_local(),
        IpAddr::V6(ip) => ip.is_loopback() || ip.is_unspecified() || ip.is_unicast_link_local(),
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpListener;

    use super::*;
    use crate::environment::{Environment, Variables};

    /// A proxy whose only grant is one listening socket of the test.
    struct Fixture {
        proxy: Arc<Proxy>,
        server: TcpListener,
        granted: SocketAddr,
    }

    impl Fixture {
        async fn new() -> Self {
            let server = TcpListener::bind("127.0.0.1:0").await.unwrap();
            let granted = server.local_addr().unwrap();
            let upstream = UpstreamSettings::new(&Environment::new(Variables::new()));
            let proxy = Proxy::new(vec![granted.to_string().parse().unwrap()], upstream);
            Self {
                proxy: Arc::new(proxy),
                server,
                granted,
            }
        }

        /// Opens a connection to the proxy, and sends `request` on it.
        async fn send(&self, request: &str) -> TcpStream {
            let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
            let mut client = TcpStream::connect(listener.local_addr().unwrap())
                .await
                .unwrap();
            let (accepted, _) = listener.accept().await.unwrap();
            tokio::spawn(self.proxy.clone().serve(accepted));
            client.write_all(request.as_bytes()).await.unwrap();
            client
        }
    }

    async fn read_until(stream: &mut TcpStream, end: &str) -> String {
        let mut text = String::new();
        while !text.ends_with(end) {
            text.push(stream.read_u8().await.unwrap().into());
        }
        text
    }

    async fn read_to_end(stream: &mut TcpStream) -> String {
        let mut text = String::new();
        stream.read_to_string(&mut text).await.unwrap();
        text
    }

    #[tokio::test]
    async fn a_plain_request_is_forwarded_without_proxy_headers_and_ends_the_connection() {
        let fixture = Fixture::new().await;
        let granted = fixture.granted;
        let mut client = fixture
            .send(&format!(
                "POST http://{granted}/a?b HTTP/1.1\r\nx-CASE: 1\r\nContent-Length: 4\r\n\
             Connection: keep-alive\r\nProxy-Authorization: dummy\r\n\r\nbody"
            ))
            .await;
        let (mut server, _) = fixture.server.accept().await.unwrap();
        assert_eq!(
            read_until(&mut server, "body").await,
            "POST /a?b HTTP/1.1\r\nx-CASE: 1\r\nContent-Length: 4\r\nConnection: close\r\n\r\nbody"
        );
        let response = "HTTP/1.1 201 Made\r\nContent-Length: 2\r\n\r\nok";
        server.write_all(response.as_bytes()).await.unwrap();
        assert_eq!(
            read_to_end(&mut client).await,
            "HTTP/1.1 201 Made\r\nContent-Length: 2\r\nConnection: close\r\n\r\nok"
        );
    }

    #[tokio::test]
    async fn a_second_request_on_the_same_connection_is_not_forwarded() {
        let fixture = Fixture::new().await;
        let other_server = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let other = other_server.local_addr().unwrap();
        let granted = fixture.granted;
        let requests = format!(
            "GET http://{granted}/first HTTP/1.1\r\n\r\nGET http://{other}/second HTTP/1.1\r\n\r\n"
        );
        let mut client = fixture.send(&requests).await;
        let (mut server, _) = fixture.server.accept().await.unwrap();
        read_until(&mut server, "\r\n\r\n").await;
        let response = "HTTP/1.1 200 OK\r\nConnection: keep-alive\r\nContent-Length: 2\r\n\r\nok";
        server.write_all(response.as_bytes()).await.unwrap();

        assert_eq!(
            read_to_end(&mut client).await,
            "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 2\r\n\r\nok"
        );
        assert_eq!(read_to_end(&mut server).await, "");
        assert_eq!(fixture.proxy.reached().len(), 1);
    }

    #[tokio::test]
    async fn chunked_bodies_are_streamed_in_both_directions() {
        let fixture = Fixture::new().await;
        let chunked = "Transfer-Encoding: chunked\r\n\r\n";
        let granted = fixture.granted;
        let request = format!("PUT http://{granted}/ HTTP/1.1\r\n{chunked}2\r\nup\r\n");
        let mut client = fixture.send(&request).await;
        let (mut server, _) = fixture.server.accept().await.unwrap();

        // Each side receives the first chunk before the other side has ended its body.
        read_until(&mut server, "2\r\nup\r\n").await;
        client.write_all(b"0\r\n\r\n").await.unwrap();
        read_until(&mut server, "0\r\n\r\n").await;
        let response = format!("HTTP/1.1 200 OK\r\n{chunked}4\r\ndown\r\n");
        server.write_all(response.as_bytes()).await.unwrap();
        read_until(&mut client, "4\r\ndown\r\n").await;
        server.write_all(b"0\r\n\r\n").await.unwrap();
        assert_eq!(read_to_end(&mut client).await, "0\r\n\r\n");
    }

    #[tokio::test]
    async fn a_url_without_a_path_asks_for_the_root() {
        let fixture = Fixture::new().await;
        for (suffix, path) in [("", "/"), ("?query", "/?query")] {
            let request = format!("GET http://{}{suffix} HTTP/1.1\r\n\r\n", fixture.granted);
            let _client = fixture.send(&request).await;
            let (mut server, _) = fixture.server.accept().await.unwrap();
            let line = read_until(&mut server, "\r\n").await;
            assert_eq!(line, format!("GET {path} HTTP/1.1\r\n"));
        }
    }

    #[tokio::test]
    async fn a_tunnel_relays_early_bytes_and_outlasts_a_half_close() {
        let fixture = Fixture::new().await;
        for (version, headers) in [
            ("HTTP/1.1", ""),
            ("HTTP/1.1", "Connection: close\r\n"),
            ("HTTP/1.0", ""),
        ] {
            let request = format!(
                "CONNECT {} {version}\r\n{headers}\r\nearly",
                fixture.granted
            );
            let mut client = fixture.send(&request).await;
            client.shutdown().await.unwrap();
            let (mut server, _) = fixture.server.accept().await.unwrap();
            assert_eq!(read_to_end(&mut server).await, "early");
            server.write_all(b"reply").await.unwrap();
            drop(server);
            let response = read_to_end(&mut client).await;
            let status = format!("{version} 200 Connection established\r\n");
            assert!(response.starts_with(&status), "{response}");
            assert!(response.ends_with("\r\n\r\nreply"), "{response}");
        }
    }

    #[tokio::test]
    async fn ungranted_malformed_and_oversized_requests_are_refused() {
        let fixture = Fixture::new().await;
        let other_server = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let other = other_server.local_addr().unwrap();
        let granted = fixture.granted;
        let padding = "x".repeat(MAX_HEAD_BYTES);
        for (head, status) in [
            (format!("CONNECT {other} HTTP/1.1"), "403"),
            (
                format!("GET http://{other}/ HTTP/1.1\r\nHost: {granted}"),
                "403",
            ),
            (format!("GET / HTTP/1.1\r\nHost: {granted}"), "400"),
            (format!("GET http://{granted}@{other}/ HTTP/1.1"), "400"),
            ("nonsense".to_owned(), "400"),
            (
                format!("GET http://{granted}/ HTTP/1.1\r\nX: {padding}"),
                "431",
            ),
        ] {
            let mut client = fixture.send(&format!("{head}\r\n\r\n")).await;
            let line = read_until(&mut client, "\r\n").await;
            assert_eq!(line.split(' ').nth(1), Some(status), "{head:.60}");
        }
        assert_eq!(fixture.proxy.refused(), [other.to_string()]);
        assert_eq!(fixture.proxy.reached(), []);
    }

    #[test]
    fn a_grant_covers_its_name_or_its_subdomains_and_nothing_that_only_resembles_them() {
        let allowed = |grant: &str, name, port| grant.parse::<Host>().unwrap().allows(name, port);
        assert!(allowed("a.test", "a.test", 8443));
        assert!(allowed("*.a.test", "x.y.a.test", 443));
        assert!(!allowed("a.test", "x.a.test", 443));
        assert!(!allowed("*.a.test", "a.test", 443));
        assert!(!allowed("*.a.test", "xa.test", 443));
        assert!(!allowed("a.test:443", "a.test", 80));
    }

    #[test]
    fn a_request_that_names_no_plain_host_has_no_target() {
        let long_name = format!("{}:1", "a".repeat(MAX_NAME_BYTES + 1));
        for (method, uri) in [
            (Method::GET, "/"),
            (Method::GET, "a.test:80"),
            (Method::GET, "https://a.test/"),
            (Method::GET, "http://a.test@b.test/"),
            (Method::CONNECT, "http://a.test/"),
            (Method::CONNECT, "*.a.test:1"),
            (Method::CONNECT, &long_name),
        ] {
            let target = Target::parse(&method, &uri.parse().unwrap());
            assert!(target.is_none(), "{method} {uri}");
        }
    }

    #[test]
    fn every_spelling_of_a_local_address_is_local() {
        for ip in [
            "127.0.0.2",
            "0.0.0.0",
            "169.254.1.1",
            "::1",
            "::ffff:127.0.0.1",
            "fe80::1",
        ] {
            assert!(is_local(ip.parse().unwrap()), "{ip}");
        }
        assert!(!is_local("192.0.2.1".parse().unwrap()));
    }
}
