//! Serves HTTP on the one port through which an agent reaches its model and its tools.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use hyper::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio_util::sync::{CancellationToken, DropGuard};
use tracing::{Instrument, Span};

use crate::reply::{self, PortResponse};
use crate::session::{GatewaySession, SessionState, handle_request};
use crate::tools::{self, ToolAccess};

// These two limits bound the memory and the file descriptors that one worker can use up.
const MAX_CONNECTIONS: usize = 128;
const CONNECTION_BUFFER_BYTES: usize = 128 * 1024;

const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(50);

/// Serves one agent's connections in the background. It stops when it is dropped, or when its
/// session is closed.
pub struct AgentPort {
    _close: DropGuard,
}

impl AgentPort {
    /// Serves every connection from the channel. An agent that calls its model by its own means has
    /// no `session`.
    pub fn serve(
        connections: mpsc::UnboundedReceiver<TcpStream>,
        session: Option<&GatewaySession>,
        tools: Option<ToolAccess>,
    ) -> Self {
        let server = HttpServer::new(session, tools);
        let close = server.closed.clone().drop_guard();
        server.serve_all(connections);
        Self { _close: close }
    }
}

struct HttpServer {
    session: Option<Arc<SessionState>>,
    tools: Option<ToolAccess>,
    connection_slots: Arc<Semaphore>,
    closed: CancellationToken,
    span: Span,
}

impl HttpServer {
    fn new(session: Option<&GatewaySession>, tools: Option<ToolAccess>) -> Arc<Self> {
        let session = session.map(GatewaySession::state);
        Arc::new(Self {
            closed: (session.as_ref()).map_or_else(CancellationToken::new, |session| {
                session.closed.child_token()
            }),
            session,
            tools,
            connection_slots: Arc::new(Semaphore::new(MAX_CONNECTIONS)),
            span: Span::current(),
        })
    }

    fn serve_all(self: Arc<Self>, mut connections: mpsc::UnboundedReceiver<TcpStream>) {
        self.clone().spawn_until_closed(async move {
            while let Some(connection) = connections.recv().await {
                self.serve_tcp(connection);
            }
        });
    }

    fn listen(self: Arc<Self>, listener: TcpListener) {
        self.clone().spawn_until_closed(async move {
            loop {
                match listener.accept().await {
                    Ok((connection, _)) => self.serve_tcp(connection),
                    // The usual cause is a temporary lack of file descriptors.
                    Err(_) => tokio::time::sleep(ACCEPT_RETRY_DELAY).await,
                }
            }
        });
    }

    fn serve_tcp(self: &Arc<Self>, connection: TcpStream) {
        // This fails only on a connection that is already dead, which serving it will discover.
        _ = connection.set_nodelay(true);
        self.serve(connection);
    }

    fn serve(self: &Arc<Self>, connection: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) {
        let Ok(slot) = self.connection_slots.clone().try_acquire_owned() else {
            tracing::warn!("a worker opened over {MAX_CONNECTIONS} connections to the gateway");
            return;
        };
        let slot = Arc::new(slot);
        let server = self.clone();
        let service = service_fn(move |request| {
            let response = server.clone().route(request, slot.clone());
            response.map(Ok::<_, Infallible>)
        });
        let serving = http1::Builder::new()
            .max_buf_size(CONNECTION_BUFFER_BYTES)
            .serve_connection(TokioIo::new(connection), service)
            .with_upgrades();
        self.spawn_until_closed(async move {
            if let Err(error) = serving.await {
                tracing::debug!(%error, "a connection to the gateway broke");
            }
        });
    }

    async fn route(
        self: Arc<Self>,
        request: Request<Incoming>,
        slot: Arc<OwnedSemaphorePermit>,
    ) -> PortResponse {
        match (&self.tools, &self.session) {
            (Some(tools), _) if request.uri().path() == tools::PATH => {
                let (response, after_upgrade) = tools.handle(request).await;
                if let Some(serving) = after_upgrade {
                    self.spawn_until_closed(serving.map(|()| drop(slot)));
                }
                response
            }
            (_, Some(session)) => reply::for_port(handle_request(session.clone(), request).await),
            (_, None) => {
                let message = format!("only {} is served here", tools::PATH);
                reply::for_port(reply::error(hyper::StatusCode::NOT_FOUND, &message))
            }
        }
    }

    fn spawn_until_closed(&self, task: impl Future<Output = ()> + Send + 'static) {
        let task = self.closed.clone().run_until_cancelled_owned(task);
        tokio::spawn(task.instrument(self.span.clone()));
    }
}

impl GatewaySession {
    /// Serves HTTP on one connection, in the background, until the session closes.
    pub fn serve(&self, connection: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) {
        HttpServer::new(Some(self), None).serve(connection);
    }

    /// Serves every connection from the channel, in the background, until the session closes.
    pub fn serve_all(&self, connections: mpsc::UnboundedReceiver<TcpStream>) {
        HttpServer::new(Some(self), None).serve_all(connections);
    }

    /// Serves every connection to `listener`, in the background, until the session closes.
    pub fn listen(&self, listener: TcpListener) {
        HttpServer::new(Some(self), None).listen(listener);
    }
}
