//! Lets several commands in the Landlock tier listen on the same TCP port.
//!
//! They share the host's network. When a command asks for a port that the host or another command
//! has, it gets a free port, and its own connections to the first port go to that one.

use std::collections::HashMap;
use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;

use super::shared_ports::SharedPorts;
use super::sockets;

/// The fixed ports that one command has asked for. Clones share their state.
#[derive(Clone)]
pub struct PrivatePorts {
    own: Arc<Mutex<HashMap<u16, ReservedPort>>>,
    /// The ports of the commands that share a loopback with this one, such as its services.
    shared: Option<SharedPorts>,
}

/// A port of the host that no other command is given.
struct ReservedPort {
    port: u16,
    /// The kernel releases this socket's name when the helper ends. Looking for a listener would
    /// not be enough, because two commands can bind one port before either listens.
    _lock: UnixDatagram,
}

impl ReservedPort {
    fn try_new(port: u16) -> io::Result<Self> {
        let name = SocketAddr::from_abstract_name(format!("ropewalk/port/{port}"))?;
        let _lock = UnixDatagram::bind_addr(&name)?;
        Ok(Self { port, _lock })
    }

    fn any_free() -> io::Result<Self> {
        // Each listener stays open, so that the kernel chooses another port the next time.
        let mut tried = Vec::new();
        loop {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
            match Self::try_new(listener.local_addr()?.port()) {
                Err(error) if error.kind() == io::ErrorKind::AddrInUse => tried.push(listener),
                reserved => return reserved,
            }
        }
    }
}

impl PrivatePorts {
    pub fn new(shared: Option<SharedPorts>) -> Self {
        Self {
            own: Arc::default(),
            shared,
        }
    }

    /// Returns the port to bind when the command asks for `asked`. It is the same every time.
    /// `socket` is the socket's link in `/proc`.
    pub fn port_to_bind(&self, asked: u16, socket: &Path) -> io::Result<u16> {
        if asked == 0 {
            return Ok(0);
        }
        let port = self.reserve(asked)?;
        if let Some(shared) = &self.shared {
            shared.record(asked, port, socket.metadata()?.ino())?;
        }
        Ok(port)
    }

    /// Returns the port on which a command that shares this one's loopback listens for `asked`.
    pub fn shared_port(&self, asked: u16) -> Option<u16> {
        self.shared.as_ref()?.actual_port(asked)
    }

    fn reserve(&self, asked: u16) -> io::Result<u16> {
        let mut ports = self.own.lock();
        if let Some(reserved) = ports.get(&asked) {
            return Ok(reserved.port);
        }
        let reserved = match ReservedPort::try_new(asked) {
            // Only a privileged process may bind a port below 1024.
            Ok(reserved) if asked >= 1024 && !sockets::is_host_port(asked) => reserved,
            _ => ReservedPort::any_free()?,
        };
        let port = reserved.port;
        ports.insert(asked, reserved);
        Ok(port)
    }

    /// Returns the port that the command was given for `asked`, if it has asked for that port.
    pub fn real_port(&self, asked: u16) -> Option<u16> {
        self.own.lock().get(&asked).map(|reserved| reserved.port)
    }

    /// Returns the port that the command believes `real` to be.
    pub fn asked_port(&self, real: u16) -> u16 {
        let ports = self.own.lock();
        let found = ports.iter().find(|(_, reserved)| reserved.port == real);
        found.map_or(real, |(asked, _)| *asked)
    }

    /// Whether the command was given any port other than the one that it asked for.
    pub fn has_moved_any(&self) -> bool {
        let ports = self.own.lock();
        ports.iter().any(|(asked, given)| *asked != given.port)
    }
}
