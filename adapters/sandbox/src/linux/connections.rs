//! Handles the TCP connections of a command that may reach only granted hosts.
//!
//! Many programs, among them Java and Node, ignore the proxy variables and connect directly. The
//! broker sends such a connection through the proxy for them. It also records what it refuses, so
//! that a report can name the missing grant.

use std::collections::BTreeSet;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::OwnedFd;

use parking_lot::Mutex;
use ropewalk_types::Host;
use rustix::event::{PollFd, PollFlags};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{AddressFamily, SendFlags, SocketType, sockopt};

use super::name_server::{NAME_SERVER, NameServer};
use super::private_ports::PrivatePorts;
use super::shared_ports::SharedPorts;
use super::sockets;
use super::suspended_call::{Reply, SuspendedCall};
use crate::helper_protocol::{Confinement, HelperRequest, RefusedConnections, grant_for};

/// How many refused hosts, and how many closed ports, are remembered.
const MAX_REFUSED: usize = 32;

/// The policy for one command's connections to IP addresses.
pub struct ConnectionPolicy {
    /// Whether the command shares the host's network. If it does not, the kernel already keeps it
    /// from everything that is not granted.
    shares_network: bool,
    granted: Vec<Host>,
    proxy: Option<SocketAddr>,
    /// The loopback addresses that the command has been granted.
    listen_addresses: Vec<SocketAddr>,
    pub ports: PrivatePorts,
    names: NameServer,
    refused_hosts: Mutex<BTreeSet<String>>,
    /// The loopback ports that the command has tried, and on which it has not had a server.
    closed_ports: Mutex<BTreeSet<u16>>,
    /// The loopback ports on which the command has reached a server of its own.
    own_ports: Mutex<BTreeSet<u16>>,
}

impl ConnectionPolicy {
    pub fn new(request: &HelperRequest) -> Self {
        Self {
            shares_network: !matches!(request.confinement, Confinement::Namespaces(_)),
            granted: request
                .granted_hosts
                .iter()
                .map(|(name, port)| Host {
                    name: name.clone(),
                    port: *port,
                })
                .collect(),
            proxy: request.proxy,
            listen_addresses: request.listen_addresses.clone(),
            ports: PrivatePorts::new(request.shared_ports.as_deref().map(SharedPorts::new)),
            names: NameServer::default(),
            refused_hosts: Mutex::default(),
            closed_ports: Mutex::default(),
            own_ports: Mutex::default(),
        }
    }

    pub fn refused(&self) -> RefusedConnections {
        let closed_ports = self.closed_ports.lock();
        let own_ports = self.own_ports.lock();
        let never_bound = |port: &u16| self.ports.real_port(*port).is_none();
        RefusedConnections {
            hosts: self.refused_hosts.lock().iter().cloned().collect(),
            local_ports: closed_ports.iter().copied().filter(never_bound).collect(),
            own_ports: own_ports.iter().copied().take(MAX_REFUSED).collect(),
        }
    }

    /// Whether `address` is a granted port of this machine, or stands for a granted host.
    pub fn leads_outside(&self, address: SocketAddr) -> bool {
        let address = SocketAddr::new(address.ip().to_canonical(), address.port());
        self.listen_addresses.contains(&address) || self.is_granted(&self.host_at(address))
    }

    fn host_at(&self, address: SocketAddr) -> Host {
        let ip = address.ip().to_canonical();
        Host {
            name: self.names.name_of(ip).unwrap_or_else(|| ip.to_string()),
            port: Some(address.port()),
        }
    }

    fn is_granted(&self, host: &Host) -> bool {
        let port = host.port.unwrap_or_default();
        self.granted
            .iter()
            .any(|granted| granted.allows(&host.name, port))
    }

    /// Handles a call that connects a socket to `address`. This may block for a long time.
    pub fn connect(&self, call: &SuspendedCall, address: SocketAddr) -> Result<Reply, Errno> {
        let ip = address.ip().to_canonical();
        if ip.is_loopback() || ip.is_unspecified() {
            return self.connect_locally(call, address);
        }
        let socket = call.socket_to_connect(address)?;
        if sockopt::socket_type(&socket)? != SocketType::STREAM {
            return Err(Errno::NETUNREACH);
        }
        if SocketAddr::new(ip, address.port()) == NAME_SERVER.into() {
            let client = connect_to_helper(&socket).map_err(errno_of)?;
            drop(socket);
            call.reply(Ok(Reply::DONE));
            self.serve_names(client);
            return Ok(Reply::AlreadySent);
        }
        let host = self.host_at(address);
        match self.proxy {
            Some(proxy) if self.is_granted(&host) => {
                open_tunnel(&socket, proxy, &host).map_err(errno_of)?;
                Ok(Reply::DONE)
            }
            _ => {
                self.record_refused(host);
                Err(Errno::NETUNREACH)
            }
        }
    }

    fn connect_locally(&self, call: &SuspendedCall, asked: SocketAddr) -> Result<Reply, Errno> {
        let port = asked.port();
        let shared_port = self.ports.shared_port(port);
        let real_port = shared_port.or_else(|| self.ports.real_port(port));
        let canonical = SocketAddr::new(asked.ip().to_canonical(), port);
        let is_granted = real_port.is_none() && self.listen_addresses.contains(&canonical);
        if !self.shares_network {
            if !is_granted && !self.own_ports.lock().contains(&port) {
                self.record_port(port, sockets::has_listener(port));
            }
            return Ok(Reply::Proceed);
        }
        if !is_granted {
            let is_own = shared_port.is_some() || sockets::is_own_port(real_port.unwrap_or(port));
            self.record_port(port, is_own);
            if !is_own {
                return Err(Errno::CONNREFUSED);
            }
        }
        match real_port.filter(|real_port| *real_port != port) {
            Some(real_port) => {
                let real = SocketAddr::new(asked.ip(), real_port);
                rustix::net::connect(call.socket_to_connect(asked)?, &real)?;
                Ok(Reply::DONE)
            }
            None => call.connect(&asked),
        }
    }

    fn record_port(&self, port: u16, is_own: bool) {
        let is_granted = |granted: &SocketAddr| granted.port() == port;
        let mut closed_ports = self.closed_ports.lock();
        if is_own {
            closed_ports.remove(&port);
            self.own_ports.lock().insert(port);
        } else if closed_ports.len() < MAX_REFUSED && !self.listen_addresses.iter().any(is_granted)
        {
            closed_ports.insert(port);
        }
    }

    fn record_refused(&self, host: Host) {
        let mut refused = self.refused_hosts.lock();
        if refused.len() < MAX_REFUSED {
            refused.insert(grant_for(host));
        }
    }

    /// Answers the command's DNS queries until it closes the connection.
    fn serve_names(&self, client: TcpStream) {
        let is_granted = |name: &str| {
            let allows = |granted: &Host| granted.allows(name, granted.port.unwrap_or_default());
            let is_granted = self.granted.iter().any(allows);
            // A name without a dot is usually the machine's own, and `.arpa` is for looking up the
            // name of an address. No grant would help with either.
            if !is_granted
                && name.contains('.')
                && !name.ends_with(".arpa")
                && !name.starts_with('*')
                && let Ok(host) = name.parse()
            {
                self.record_refused(host);
            }
            is_granted
        };
        // Every conversation ends with an error, because the client closes the connection.
        let _ = self.names.serve(client, is_granted);
    }
}

fn errno_of(error: io::Error) -> Errno {
    Errno::from_io_error(&error).unwrap_or(Errno::CONNREFUSED)
}

/// Connects `socket` to the helper, and returns the helper's end of the connection.
fn connect_to_helper(socket: &OwnedFd) -> io::Result<TcpStream> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    connect_and_wait(socket, listener.local_addr()?)?;
    let caller = SocketAddr::try_from(rustix::net::getsockname(socket)?)?;
    // In the Landlock tier, any program on the machine could have connected first.
    loop {
        let (client, peer) = listener.accept()?;
        if peer.port() == caller.port() {
            return Ok(client);
        }
    }
}

/// Connects `socket` to the proxy, and has the proxy connect it to `host`.
fn open_tunnel(socket: &OwnedFd, proxy: SocketAddr, host: &Host) -> io::Result<()> {
    connect_and_wait(socket, proxy)?;
    let request = format!("CONNECT {host} HTTP/1.1\r\nHost: {host}\r\n\r\n");
    rustix::net::send(socket, request.as_bytes(), SendFlags::NOSIGNAL)?;
    // The response is read byte by byte, because whatever follows it belongs to the command.
    let mut response = Vec::new();
    while !response.ends_with(b"\r\n\r\n") {
        wait_until(socket, PollFlags::IN)?;
        let mut byte = [0];
        if rustix::io::read(socket, &mut byte)? == 0 {
            break;
        }
        response.extend(byte);
    }
    if response.starts_with(b"HTTP/1.1 200 ") {
        Ok(())
    } else {
        Err(Errno::CONNREFUSED.into())
    }
}

/// Connects a socket that may be non-blocking, and may be for IPv6, to an IPv4 address.
fn connect_and_wait(socket: &OwnedFd, mut address: SocketAddr) -> Result<(), Errno> {
    if let IpAddr::V4(ip) = address.ip()
        && sockopt::socket_domain(socket)? == AddressFamily::INET6
    {
        address.set_ip(ip.to_ipv6_mapped().into());
    }
    if let Err(error) = rustix::net::connect(socket, &address) {
        if error != Errno::INPROGRESS {
            return Err(error);
        }
        wait_until(socket, PollFlags::OUT)?;
    }
    sockopt::socket_error(socket)?
}

fn wait_until(socket: &OwnedFd, event: PollFlags) -> Result<(), Errno> {
    retry_on_intr(|| rustix::event::poll(&mut [PollFd::new(socket, event)], None)).map(drop)
}
