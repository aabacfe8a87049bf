//! A loopback interface that several commands share, such as a check and its database.

use std::fs::File;
use std::io::{self, Seek};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;

use parking_lot::Mutex;
use ropewalk_types::Isolation;

use crate::error::IoContext;
use crate::helper_protocol::{CREATE_NETWORK_FLAG, HELPER_FLAG, HelperError};
use crate::os;

/// The commands that share this loopback can reach each other's TCP ports, and no other command
/// can reach them. It lasts as long as any clone of it, or any of those commands.
///
/// Without isolation, this is simply the host's loopback.
#[derive(Debug, Clone)]
pub struct SharedLoopback(Arc<Implementation>);

#[derive(Debug)]
enum Implementation {
    Namespace {
        /// The user namespace, and the network namespace that it owns.
        namespaces: Vec<OwnedFd>,
        /// The network namespace's `/proc/net/tcp` and `/proc/net/tcp6`.
        socket_tables: Mutex<Vec<File>>,
    },
    /// The directory in which the commands' helpers record the ports that they have bound.
    SharedPorts(PathBuf),
    Host,
}

impl SharedLoopback {
    /// Creates a loopback. `dir` is a path that does not exist yet, and that no command can write.
    pub(crate) fn create(helper: &Path, isolation: Isolation, dir: &Path) -> io::Result<Self> {
        let implementation = match isolation {
            Isolation::Namespaces => create_namespace(helper)?,
            Isolation::Landlock => {
                std::fs::create_dir(dir).failed_to(format_args!("create {}", dir.display()))?;
                Implementation::SharedPorts(dir.to_owned())
            }
            Isolation::None => Implementation::Host,
        };
        Ok(Self(Arc::new(implementation)))
    }

    /// Whether a server accepts connections on this TCP port. No connection is made to find out.
    pub fn is_listening(&self, port: u16) -> bool {
        match &*self.0 {
            Implementation::Namespace { socket_tables, .. } => {
                socket_tables.lock().iter_mut().any(|table| {
                    table.rewind().is_ok() && os::listeners_in(table, port).next().is_some()
                })
            }
            Implementation::SharedPorts(dir) => {
                os::SharedPorts::new(dir).actual_port(port).is_some()
            }
            Implementation::Host => os::listeners_on(port).next().is_some(),
        }
    }

    /// Returns the namespaces that a helper has to join, in order. Other tiers have none.
    pub(crate) fn namespaces(&self) -> Vec<BorrowedFd<'_>> {
        match &*self.0 {
            Implementation::Namespace { namespaces, .. } => {
                namespaces.iter().map(AsFd::as_fd).collect()
            }
            _ => Vec::new(),
        }
    }

    /// Returns the directory of shared ports, in the Landlock tier.
    pub(crate) fn shared_ports(&self) -> Option<&Path> {
        match &*self.0 {
            Implementation::SharedPorts(dir) => Some(dir),
            _ => None,
        }
    }
}

/// Has a helper create the namespaces, because a process with several threads cannot. The
/// descriptors that it sends keep them alive after it has exited.
fn create_namespace(helper: &Path) -> io::Result<Implementation> {
    let (ours, theirs) = UnixStream::pair()?;
    let mut child = Command::new(helper)
        .args([HELPER_FLAG, CREATE_NETWORK_FLAG])
        .env_clear()
        .stdin(OwnedFd::from(theirs))
        .stdout(Stdio::null())
        .spawn()
        .failed_to(format_args!("start {}", helper.display()))?;
    let mut response = Vec::new();
    let mut descriptors = Vec::new();
    let mut received = Ok(());
    while received.is_ok() && !response.ends_with(b"\n") {
        received = os::receive_with_descriptors(ours.as_fd(), &mut response)
            .map(|more| descriptors.extend(more));
    }
    child.wait()?;
    received.failed_to("read from the helper")?;
    serde_json::from_slice::<Result<(), HelperError>>(&response)??;
    let mut descriptors = descriptors.into_iter();
    Ok(Implementation::Namespace {
        namespaces: descriptors.by_ref().take(2).collect(),
        socket_tables: Mutex::new(descriptors.map(File::from).collect()),
    })
}
