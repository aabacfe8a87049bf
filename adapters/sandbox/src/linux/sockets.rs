//! Distinguishes a command's own listening sockets from the host's, when both share one network.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::net::SocketAddr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;

use super::procfs::descendants;
use super::socket_tables::{listeners_on, rows};
use crate::file_tree::children;

/// For each file that the command had open at the last search, one of its links in `/proc`. A
/// search reads every process of the machine, which is too slow to do for each connection of a test
/// suite.
static LAST_SEEN_DESCRIPTORS: Mutex<BTreeMap<PathBuf, PathBuf>> = Mutex::new(BTreeMap::new());

/// The destination of a `connect` call.
pub enum SocketAddress {
    Ip(SocketAddr),
    Path(PathBuf),
    Abstract(Vec<u8>),
}

impl SocketAddress {
    /// Parses a `sockaddr`. Returns `None` if it is truncated or of another address family.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let (family, rest) = bytes.split_first_chunk()?;
        let port = || rest.first_chunk().map(|&port| u16::from_be_bytes(port));
        Some(match (u16::from_ne_bytes(*family).into(), rest) {
            (libc::AF_INET, _) => Self::Ip((*rest.get(2..)?.first_chunk::<4>()?, port()?).into()),
            (libc::AF_INET6, _) => Self::Ip((*rest.get(6..)?.first_chunk::<16>()?, port()?).into()),
            (libc::AF_UNIX, [0, name @ ..]) => Self::Abstract(name.to_vec()),
            (libc::AF_UNIX, path) => {
                Self::Path(OsStr::from_bytes(path.split(|&byte| byte == 0).next()?).into())
            }
            _ => return None,
        })
    }
}

/// Whether the command listens on this TCP port, and no other process does on any address.
pub fn is_own_port(port: u16) -> bool {
    are_own(listeners_on(port))
}

/// The addresses that a command has connected to, except for its own servers. Clones share one log.
#[derive(Clone, Default)]
pub struct ConnectionLog(Arc<Mutex<BTreeSet<SocketAddr>>>);

impl ConnectionLog {
    pub fn record(&self, address: SocketAddr) {
        let is_new = !self.0.lock().contains(&address);
        let is_remote = !address.ip().to_canonical().is_loopback();
        if is_new && (is_remote || is_host_port(address.port())) {
            self.0.lock().insert(address);
        }
    }

    pub fn to_vec(&self) -> Vec<SocketAddr> {
        self.0.lock().iter().copied().collect()
    }
}

/// Whether a process outside the command listens on this TCP port.
pub fn is_host_port(port: u16) -> bool {
    has_listener(port) && !is_own_port(port)
}

/// Whether any process in this network namespace listens on this TCP port.
pub fn has_listener(port: u16) -> bool {
    listeners_on(port).next().is_some()
}

/// Whether the command itself listens on the abstract Unix socket with this name.
pub fn is_own_abstract(name: &[u8]) -> bool {
    const LISTENING: &str = "00010000";
    let listed = format!("@{}", String::from_utf8_lossy(name).replace('\0', "@"));
    // Column 3 has the flags, column 6 the inode, and column 7 the name.
    let named = File::open("/proc/net/unix")
        .into_iter()
        .flat_map(rows)
        .filter(|row| row.get(7) == Some(&listed) && row[3] == LISTENING);
    are_own(named.filter_map(|row| row.into_iter().nth(6)))
}

/// Whether there is at least one socket, and the command's processes have all of them open.
fn are_own(inodes: impl Iterator<Item = String>) -> bool {
    let wanted: Vec<PathBuf> = inodes
        .map(|inode| format!("socket:[{inode}]").into())
        .collect();
    let mut descriptors = LAST_SEEN_DESCRIPTORS.lock();
    let is_still_open = |socket: &PathBuf| {
        let link = descriptors.get(socket).map(fs::read_link);
        link.is_some_and(|link| link.is_ok_and(|target| target == *socket))
    };
    if !wanted.iter().all(is_still_open) {
        *descriptors = descendants()
            .into_iter()
            .flat_map(|process| children(format!("/proc/{}/fd", process.id).as_ref()))
            .filter_map(|link| Some((fs::read_link(&link).ok()?, link)))
            .collect();
    }
    !wanted.is_empty() && wanted.iter().all(|socket| descriptors.contains_key(socket))
}

#[cfg(test)]
mod tests {
    use std::net::{Ipv4Addr, TcpListener};
    use std::os::fd::OwnedFd;
    use std::process::Command;

    use super::*;

    #[test]
    fn a_port_is_the_commands_own_only_while_one_of_its_processes_has_the_socket() {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let inode = rustix::fs::fstat(&listener).unwrap().st_ino;
        let is_own = || are_own([inode.to_string()].into_iter());
        let mut server = Command::new("sleep")
            .arg("600")
            .stdin(OwnedFd::from(listener.try_clone().unwrap()))
            .spawn()
            .unwrap();
        let while_running = [is_own(), is_own()];
        server.kill().unwrap();
        server.wait().unwrap();
        assert_eq!(while_running, [true, true]);
        // A child of another test has a copy of the socket until it starts its program.
        assert!((0..100).any(|_| !is_own()));
    }
}
