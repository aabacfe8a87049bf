//! The ports through which a confined command reaches the outside: a proxy to granted hosts,
//! forwarded ports of this machine, and the caller's service.

mod proxy;
mod upstream;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use ropewalk_types::{Host, Isolation};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc::UnboundedSender;
use tokio::task::JoinSet;

use self::proxy::Proxy;
use self::upstream::UpstreamSettings;
use crate::command::{LoopbackService, Network, SandboxCommand, ToolchainWrites};
use crate::environment::{Environment, PROXIES, PROXY_EXCEPTIONS};
use crate::helper_protocol::RefusedConnections;
use crate::os;
use crate::shared_loopback::SharedLoopback;

/// In a private network namespace, ports are assigned downward from this one. It is above the range
/// from which the kernel assigns ports.
const HIGHEST_PRIVATE_PORT: u16 = 65_432;

/// The limit for each listener, so that one command cannot use up the supervisor's descriptors.
const MAX_CONNECTIONS: usize = 128;

/// What happens to the connections to one port.
#[derive(Clone)]
enum Handler {
    Proxy(Arc<Proxy>),
    /// Connections are relayed to this port of the host.
    Forward(Host),
    /// Connections are passed to the caller.
    Service(UnboundedSender<TcpStream>),
}

/// The ports that are served for one command. Dropping this closes them, and also every connection
/// except those that were passed to the caller.
#[derive(Default)]
pub struct Listeners {
    /// The loopback addresses that the command may connect to.
    pub addresses: Vec<SocketAddr>,
    /// The one of `addresses` at which the proxy listens, if there is a proxy.
    pub proxy_address: Option<SocketAddr>,
    /// The environment variables that point the command to the proxy.
    pub variables: Vec<(OsString, OsString)>,
    /// The handlers whose sockets the helper has yet to bind, in the order of `addresses`.
    unbound: Vec<Handler>,
    proxy: Option<Arc<Proxy>>,
    shared_loopback: Option<SharedLoopback>,
    tasks: JoinSet<()>,
}

impl Listeners {
    /// Sets up the ports that `command` needs, and takes its service.
    pub fn open(
        command: &mut SandboxCommand,
        isolation: Isolation,
        environment: &Environment,
        shared_loopback: Option<SharedLoopback>,
    ) -> io::Result<Self> {
        let mut listeners = Self {
            shared_loopback,
            ..Self::default()
        };
        let is_restricted = command.network == Network::Granted && isolation != Isolation::None;
        let has_own_loopback = is_restricted && isolation == Isolation::Namespaces;
        let hosts = if is_restricted {
            command.grants.network.as_slice()
        } else {
            &[]
        };
        for host in hosts {
            if let Some(address) = loopback_address(host)
                && !listeners.addresses.contains(&address)
                && !listeners.is_served_by_another_command(address.port())
            {
                listeners.addresses.push(address);
                if has_own_loopback {
                    listeners.unbound.push(Handler::Forward(host.clone()));
                }
            }
        }
        let reports_refusals = is_restricted && command.toolchain_writes == ToolchainWrites::Kept;
        if !hosts.is_empty() || reports_refusals {
            let proxy = Proxy::new(hosts.to_vec(), UpstreamSettings::new(environment));
            listeners.add_proxy(Arc::new(proxy), has_own_loopback)?;
        }
        if let Some(LoopbackService {
            listener,
            port,
            connections,
        }) = command.service.take()
        {
            listeners.addresses.push((Ipv4Addr::LOCALHOST, port).into());
            let handler = Handler::Service(connections);
            if has_own_loopback {
                listeners.unbound.push(handler);
            } else {
                listeners.listen(handler, listener)?;
            }
        }
        Ok(listeners)
    }

    fn add_proxy(&mut self, proxy: Arc<Proxy>, has_own_loopback: bool) -> io::Result<()> {
        self.proxy = Some(proxy.clone());
        let address = if has_own_loopback {
            let is_free = |port: &u16| {
                self.addresses.iter().all(|taken| taken.port() != *port)
                    && !self.is_served_by_another_command(*port)
            };
            let port = (1..=HIGHEST_PRIVATE_PORT)
                .rev()
                .find(is_free)
                .ok_or(io::ErrorKind::AddrInUse)?;
            self.unbound.push(Handler::Proxy(proxy));
            (Ipv4Addr::LOCALHOST, port).into()
        } else {
            let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
            let address = listener.local_addr()?;
            self.listen(Handler::Proxy(proxy), listener)?;
            address
        };
        self.addresses.push(address);
        self.proxy_address = Some(address);
        self.set_variables(PROXIES, &format!("http://{address}"));
        self.set_variables(PROXY_EXCEPTIONS, "localhost,127.0.0.1,::1");
        self.set_variables(&["NODE_USE_ENV_PROXY"], "1");
        Ok(())
    }

    fn is_served_by_another_command(&self, port: u16) -> bool {
        let shared = self.shared_loopback.as_ref();
        shared.is_some_and(|loopback| loopback.is_listening(port))
    }

    /// Returns the namespaces that the helper has to join before it binds anything.
    pub fn shared_namespaces(&self) -> Vec<BorrowedFd<'_>> {
        let shared = self.shared_loopback.as_ref();
        shared.map(SharedLoopback::namespaces).unwrap_or_default()
    }

    fn set_variables(&mut self, names: &[&str], value: &str) {
        self.variables
            .extend(names.iter().map(|name| (name.into(), value.into())));
    }

    /// Starts accepting connections on sockets that the helper has bound, in the order of
    /// `addresses`.
    pub fn accept_from_helper(&mut self, sockets: Vec<OwnedFd>) -> io::Result<()> {
        let count = sockets.len().min(self.unbound.len());
        let handlers: Vec<Handler> = self.unbound.drain(..count).collect();
        for (handler, socket) in handlers.into_iter().zip(sockets) {
            self.listen(handler, socket.into())?;
        }
        Ok(())
    }

    fn listen(&mut self, handler: Handler, listener: std::net::TcpListener) -> io::Result<()> {
        listener.set_nonblocking(true)?;
        self.tasks
            .spawn(handler.accept_loop(TcpListener::from_std(listener)?));
        Ok(())
    }

    pub fn reached_hosts(&self) -> Vec<Host> {
        self.proxy
            .as_deref()
            .map(Proxy::reached)
            .unwrap_or_default()
    }

    /// Returns the hosts that the proxy or the helper has refused. A loopback port counts only if
    /// the host has a server on it, because otherwise a grant would not help.
    pub fn refused_hosts(&self, by_helper: RefusedConnections) -> Vec<String> {
        let by_proxy = self.proxy.iter().flat_map(|proxy| proxy.refused());
        let local_servers = (by_helper.local_ports.into_iter())
            .filter(|&port| os::has_listener(port))
            .map(|port| format!("localhost:{port}"));
        let all: BTreeSet<String> = by_proxy
            .chain(by_helper.hosts)
            .chain(local_servers)
            .collect();
        all.into_iter().collect()
    }
}

impl Handler {
    async fn accept_loop(self, listener: TcpListener) {
        let mut connections = JoinSet::new();
        loop {
            let has_capacity = connections.len() < MAX_CONNECTIONS;
            tokio::select! {
                accepted = listener.accept(), if has_capacity => match accepted {
                    Ok((client, _)) => {
                        connections.spawn(self.clone().serve(client));
                    }
                    // The process has probably run out of descriptors. Some are freed as
                    // connections close.
                    Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
                },
                Some(_) = connections.join_next() => {}
            }
        }
    }

    async fn serve(self, mut client: TcpStream) -> io::Result<()> {
        client.set_nodelay(true)?;
        match self {
            Self::Proxy(proxy) => proxy.serve(client).await,
            Self::Forward(host) => {
                let mut server =
                    TcpStream::connect((host.name, host.port.unwrap_or_default())).await?;
                server.set_nodelay(true)?;
                tokio::io::copy_bidirectional(&mut client, &mut server).await?;
                Ok(())
            }
            Self::Service(connections) => connections.send(client).map_err(io::Error::other),
        }
    }
}

/// Returns the address that a command uses for `host`, if `host` is a port on this machine.
fn loopback_address(host: &Host) -> Option<SocketAddr> {
    let ip: IpAddr = if host.name == "localhost" {
        Ipv4Addr::LOCALHOST.into()
    } else {
        host.name.parse().ok()?
    };
    ip.is_loopback().then_some(SocketAddr::new(ip, host.port?))
}
