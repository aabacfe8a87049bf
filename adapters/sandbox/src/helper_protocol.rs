//! The messages between the supervisor and the helper process, which travel over a Unix socket that
//! is the helper's standard input.
//!
//! The supervisor sends the descriptor of the command's input, and then a [`HelperRequest`] as one
//! line of JSON. Any later byte asks the helper to stop the command gracefully, and closing the
//! socket makes the helper kill it. The helper sends the listening sockets that it has bound, if
//! any, and finally a [`HelperResponse`] as one line of JSON.

use std::ffi::{CString, OsStr, OsString};
use std::io;
use std::net::SocketAddr;
use std::ops::Deref;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use ropewalk_types::{Exit, Host};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::command::{Limits, Network};
use crate::trace::PathAccessKind;

/// The argument that makes the program act as a helper.
pub const HELPER_FLAG: &str = "--sandbox-helper";

/// A second argument, which makes the helper only create a network for several commands to share.
pub const CREATE_NETWORK_FLAG: &str = "--create-network";

/// How the command ended, or why the sandbox failed.
pub type HelperResponse = Result<HelperReport, HelperError>;

/// An I/O error in the helper, in a form that can be sent to the supervisor.
#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct HelperError {
    message: String,
    is_disk_full: bool,
}

impl From<io::Error> for HelperError {
    fn from(error: io::Error) -> Self {
        Self {
            message: error.to_string(),
            is_disk_full: error.kind() == io::ErrorKind::StorageFull,
        }
    }
}

impl From<HelperError> for io::Error {
    fn from(error: HelperError) -> Self {
        if error.is_disk_full {
            Self::new(io::ErrorKind::StorageFull, error)
        } else {
            Self::other(error)
        }
    }
}

/// What the helper knows about a command that has ended.
#[derive(Serialize, Deserialize)]
pub struct HelperReport {
    pub exit: Exit,
    /// `None` if no trace was asked for, or the system forbids tracing.
    pub trace: Option<RawTrace>,
    pub refused: RefusedConnections,
}

/// The connections that a command tried to make without the proxy, and that were not granted.
#[derive(Default, Serialize, Deserialize)]
pub struct RefusedConnections {
    /// Other machines, each written as a grant would name it.
    pub hosts: Vec<String>,
    /// The loopback ports on which the command had no server of its own.
    pub local_ports: Vec<u16>,
    /// The lowest loopback ports on which the command reached a server of its own.
    pub own_ports: Vec<u16>,
}

/// Returns the grant that a user would write for `host`. It leaves out the ports of HTTP and HTTPS.
pub fn grant_for(mut host: Host) -> String {
    host.port = host.port.filter(|port| !matches!(port, 80 | 443));
    host.to_string()
}

/// What the tracer saw, with paths as the command saw them.
#[derive(Serialize, Deserialize)]
pub struct RawTrace {
    /// `None` if some calls could not be read.
    pub paths: Option<Vec<(OsText, PathAccessKind)>>,
    /// Connections to the command's own servers are left out.
    pub connections: Vec<SocketAddr>,
    /// See [`crate::FileTrace::conflicted_with_tracer`].
    pub conflicted_with_tracer: bool,
}

/// All that the helper needs to confine and run one command.
#[derive(Serialize, Deserialize)]
pub struct HelperRequest {
    pub shell: ShellProgram,
    pub script: String,
    /// Whether the input is a [`crate::CommandInput::Terminal`].
    pub has_terminal: bool,
    pub variables: Vec<(OsText, OsText)>,
    /// The working directory, as the command sees it.
    pub directory: OsText,
    pub limits: Limits,
    pub network: Network,
    /// The loopback addresses at which the supervisor serves the command. In a private network
    /// namespace, the helper binds them.
    pub listen_addresses: Vec<SocketAddr>,
    /// In the Landlock tier, the directory with the ports of the commands that share a loopback. In
    /// the namespace tier, the shared namespaces come before the request as descriptors.
    pub shared_ports: Option<OsText>,
    /// Whether the command is to run as `nobody` instead of root.
    pub leaves_root: bool,
    /// The address of the proxy, which is one of `listen_addresses`.
    pub proxy: Option<SocketAddr>,
    /// The name and the port of each host that the proxy connects to.
    pub granted_hosts: Vec<(String, Option<u16>)>,
    /// The CPUs that the command is limited to, if it is.
    pub cpus: Option<Vec<usize>>,
    /// A directory that the helper removes if the supervisor has gone away and so cannot.
    pub remove_if_abandoned: Option<OsText>,
    pub confinement: Confinement,
    pub is_traced: bool,
}

/// A shell's path, and the options that come before `-c`.
#[derive(Serialize, Deserialize)]
pub struct ShellProgram {
    pub program: OsText,
    pub options: Vec<String>,
}

/// How the command's access to files is restricted, in each isolation tier.
#[derive(Serialize, Deserialize)]
pub enum Confinement {
    Namespaces(MountTable),
    Landlock(LandlockRules),
    None,
}

/// The file system of one command in the namespace tier.
#[derive(Serialize, Deserialize)]
pub struct MountTable {
    /// What the root consists of. Without an image, it is empty except for the mounts.
    pub image: Option<ImageLayers>,
    /// The host directory that becomes `/tmp`.
    pub temporary: OsText,
    /// Each mount point and what is mounted on it. A directory comes before the paths inside it.
    pub mounts: Vec<(OsText, MountSource)>,
    /// The paths that are made read-only after everything has been mounted.
    pub protect: Vec<OsText>,
}

/// The layers of a root file system that comes from an image.
#[derive(Serialize, Deserialize)]
pub struct ImageLayers {
    /// The host directory with the image's files.
    pub dir: OsText,
    /// The layers that earlier commands wrote, topmost first. Some of them may not exist.
    pub earlier: Vec<ToolchainDir>,
    /// The directory that receives the writes, and the overlay's work directory.
    pub upper: (ToolchainDir, OsText),
}

/// What appears at a mount point.
#[derive(Serialize, Deserialize)]
pub enum MountSource {
    /// The host's directory at the same path, read-only.
    System,
    /// The host's file or directory at the same path, read-only and with its sockets disabled.
    ReadOnlyNoSockets,
    /// The host's directory at the same path, under a private layer for writes.
    Toolchain {
        /// The layers that earlier commands wrote, topmost first. Some of them may not exist.
        earlier: Vec<ToolchainDir>,
        /// If writes are kept, the directory that receives them and the overlay's work directory.
        kept: Option<(ToolchainDir, OsText)>,
    },
    /// A symlink with this target.
    Symlink(OsText),
    /// An empty file or directory, which hides what is there.
    Empty,
    /// This host directory, writable.
    Writable(OsText),
    /// This host file, read-only.
    File(OsText),
    /// This host directory, read-only.
    ReadOnly(OsText),
    /// See [`crate::SandboxDir::Overlay`].
    Overlay {
        lower: Vec<OsText>,
        upper: OsText,
        work: OsText,
    },
}

/// The directory `inner` inside a command's home. Commands write there, so symlinks in `inner` must
/// never be followed.
#[derive(Serialize, Deserialize)]
pub struct ToolchainDir {
    pub home: OsText,
    pub inner: OsText,
}

/// What a command in the Landlock tier may do in the host's file system. Each path also covers
/// everything under it.
#[derive(Serialize, Deserialize)]
pub struct LandlockRules {
    /// Directories whose entries may be listed.
    pub list: Vec<OsText>,
    /// Paths that may be read and executed.
    pub read: Vec<OsText>,
    /// Paths that may be changed in any way.
    pub write: Vec<OsText>,
    /// Paths that lead somewhere else, each with the path that it leads to.
    pub redirects: Vec<(OsText, OsText)>,
}

/// A path, or the name or value of a variable, which is serializable even if it is not UTF-8.
#[derive(Clone)]
pub struct OsText(PathBuf);

impl OsText {
    pub fn new(text: impl AsRef<OsStr>) -> Self {
        Self(text.as_ref().into())
    }
}

impl Deref for OsText {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.0
    }
}

impl Serialize for OsText {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.to_str() {
            Some(text) => serializer.serialize_str(text),
            None => serializer.serialize_bytes(self.as_os_str().as_bytes()),
        }
    }
}

impl<'de> Deserialize<'de> for OsText {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        CString::deserialize(deserializer)
            .map(|text| Self(OsString::from_vec(text.into_bytes()).into()))
    }
}
#[cfg(test)]
mod tests {
    use rustix::io::Errno;

    use super::*;
    use crate::error::{IoContext, SandboxError};

    #[test]
    fn a_full_disk_in_the_helper_is_recognized_by_the_supervisor() {
        for (errno, is_disk_full) in [(Errno::NOSPC, true), (Errno::ACCESS, false)] {
            let in_helper = Err::<(), _>(errno).failed_to("mount overlay").unwrap_err();
            let expected = format!("the sandbox failed: {in_helper}");
            let sent = serde_json::to_string(&HelperError::from(in_helper)).unwrap();
            let received: HelperError = serde_json::from_str(&sent).unwrap();
            let error = SandboxError::from(io::Error::from(received));
            assert_eq!(error.is_disk_full(), is_disk_full);
            assert_eq!(error.to_string(), expected);
        }
    }
}
