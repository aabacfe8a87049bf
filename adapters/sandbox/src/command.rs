//! Describes a command to run in the sandbox, and its result.

use std::ffi::OsString;
use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ropewalk_types::{Exit, Grants, Host, RepoPath};
use serde::{Deserialize, Serialize};
use tokio::net::TcpStream;
use tokio::sync::mpsc::UnboundedSender;

use crate::trace::FileTrace;

/// A command, its directories and its permissions. All host paths must be absolute, and all of the
/// directories must exist.
pub struct SandboxCommand {
    /// The shell script, which starts in the worktree.
    pub script: String,
    /// The shell that interprets the script.
    pub shell: Shell,
    /// Where the standard input comes from.
    pub stdin: CommandInput,
    /// Environment variables, which override those from any other source.
    pub variables: Vec<(OsString, OsString)>,
    /// How long the command may run. Time in which the supervisor is suspended does not count.
    pub timeout: Duration,
    /// The directory that the command works in.
    pub worktree: SandboxDir,
    /// Where the worktree is mounted in the namespace tier. The path must not contain a symlink. In
    /// the other tiers, the command sees every directory at its host path.
    pub worktree_at: PathBuf,
    /// The command's private home. In the namespace tier it is mounted in place of the user's.
    pub home: SandboxDir,
    /// Whether writes to toolchain directories outlast the command.
    pub toolchain_writes: ToolchainWrites,
    /// An empty directory for this command alone, on the same file system as `home`. It holds
    /// `/tmp` and the sandbox's own temporary files.
    pub temporary: PathBuf,
    /// A writable directory that the host may read while the command runs. See
    /// [`crate::Sandbox::exchange_path`].
    pub exchange: Option<PathBuf>,
    /// Further directories that the command can use.
    pub mounts: Vec<Mount>,
    /// Paths in the worktree that are read-only in the namespace tier. Missing paths are skipped.
    pub protect: Vec<RepoPath>,
    /// Host paths that stay hidden even if a grant, a toolchain or a system directory contains
    /// them. The command's own directories may be inside them.
    pub hidden: Vec<PathBuf>,
    /// The host files, variables and network hosts that the command may use.
    pub grants: Grants,
    /// Whether the network is limited to the granted hosts.
    pub network: Network,
    /// A port that the caller serves for the command.
    pub service: Option<LoopbackService>,
    /// The limits on memory, processes and disk space.
    pub limits: Limits,
    /// Whether a command that nearly fills the disk ends with [`Exit::OverDisk`]. Otherwise the
    /// result is [`crate::SandboxError::DiskFull`], because the command might pass on a larger
    /// disk.
    pub is_blamed_for_full_disk: bool,
    /// Whether to record what the command uses. See [`CommandResult::trace`].
    pub is_traced: bool,
    /// Whether the Landlock tier traces the command to redirect paths such as `/tmp`, and ports
    /// that are in use. A debugger works only without that.
    pub has_redirects: bool,
}

impl SandboxCommand {
    /// Creates a command with no grants, the default limits and a timeout of 30 minutes.
    pub fn new(
        script: impl Into<String>,
        worktree: SandboxDir,
        worktree_at: PathBuf,
        home: SandboxDir,
        temporary: PathBuf,
    ) -> Self {
        Self {
            script: script.into(),
            shell: Shell::Posix,
            stdin: CommandInput::default(),
            variables: Vec::new(),
            timeout: Duration::from_secs(30 * 60),
            worktree,
            worktree_at,
            home,
            toolchain_writes: ToolchainWrites::default(),
            temporary,
            exchange: None,
            mounts: Vec::new(),
            protect: Vec::new(),
            hidden: Vec::new(),
            grants: Grants::default(),
            network: Network::default(),
            service: None,
            limits: Limits::default(),
            is_blamed_for_full_disk: false,
            is_traced: false,
            has_redirects: true,
        }
    }

    pub(crate) fn has_network(&self) -> bool {
        self.network == Network::Everything || !self.grants.network.is_empty()
    }

    pub(crate) fn dirs(&self) -> impl Iterator<Item = &SandboxDir> {
        [&self.worktree, &self.home]
            .into_iter()
            .chain(self.mounts.iter().map(|mount| &mount.dir))
    }

    /// Returns the host directories that receive the command's writes.
    pub(crate) fn writable_dirs(&self) -> impl Iterator<Item = &Path> {
        let dirs = self
            .dirs()
            .filter(|dir| !matches!(dir, SandboxDir::ReadOnly(_)));
        dirs.map(SandboxDir::host_path)
            .chain([self.temporary.as_path()])
            .chain(self.exchange.as_deref())
    }
}

/// The source of a command's standard input.
#[derive(Debug)]
pub enum CommandInput {
    /// The whole input, which is known before the command starts.
    Bytes(Vec<u8>),
    /// An open file. With the read end of a pipe, the caller can write to a running command.
    Descriptor(OwnedFd),
    /// The subordinate side of a [`crate::PseudoTerminal`]. It becomes the command's controlling
    /// terminal, and also receives all of the command's output.
    Terminal(OwnedFd),
}

impl Default for CommandInput {
    /// Returns an empty input.
    fn default() -> Self {
        Self::Bytes(Vec::new())
    }
}

/// The shell that runs a command.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Shell {
    /// `sh -c`. The exit code is that of the last command.
    Posix,
    /// `bash -eo pipefail -c`, as in CI systems. A failure on any line, or anywhere in a pipeline,
    /// fails the command.
    Strict,
}

/// A host directory, and the way in which a command gets access to it.
#[derive(Debug, Clone)]
pub enum SandboxDir {
    /// The command writes to the directory itself.
    Writable(PathBuf),
    /// The command can only read the directory.
    ReadOnly(PathBuf),
    /// A copy-on-write overlay, which only the namespace tier supports.
    Overlay {
        /// The read-only layers, topmost first.
        lower: Vec<PathBuf>,
        /// The directory that receives the writes. They are never synced to disk.
        upper: PathBuf,
        /// An empty directory on the same file system as `upper`. It can be used only once.
        work: PathBuf,
    },
}

impl SandboxDir {
    /// Returns the directory on the host. For an overlay, that is the upper layer.
    pub fn host_path(&self) -> &Path {
        match self {
            Self::Writable(path) | Self::ReadOnly(path) | Self::Overlay { upper: path, .. } => path,
        }
    }
}

/// A directory that a command gets in addition to its worktree and its home.
#[derive(Debug, Clone)]
pub struct Mount {
    /// What is mounted. A [`SandboxDir::ReadOnly`] may also name a single file.
    pub dir: SandboxDir,
    /// The mount point in the namespace tier, which is created if it is missing. In the Landlock
    /// tier, this path is redirected to `dir`.
    pub at: PathBuf,
}

/// What happens to a command's writes to toolchain directories such as `~/.cargo` and `~/.pyenv`.
/// The user's own copies never change.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum ToolchainWrites {
    /// The writes are lost when the command ends.
    #[default]
    Discarded,
    /// The writes go into the command's home, and every command that starts from that home sees
    /// them. The command gets the proxy even if no host is granted, so that the result can name the
    /// hosts that it was refused.
    Kept,
}

/// How much of the network a command can reach.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Network {
    /// Only the hosts in the command's grants.
    #[default]
    Granted,
    /// Any host that the user can reach.
    Everything,
}

/// A port on the command's loopback interface whose connections the caller serves.
pub struct LoopbackService {
    pub(crate) listener: TcpListener,
    pub(crate) port: u16,
    pub(crate) connections: UnboundedSender<TcpStream>,
}

impl LoopbackService {
    /// Binds a free port on the host. Each accepted connection is sent to `connections`.
    pub fn new(connections: UnboundedSender<TcpStream>) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        Ok(Self {
            port: listener.local_addr()?.port(),
            listener,
            connections,
        })
    }

    /// Returns the port, which is the same inside a private network namespace.
    pub fn port(&self) -> u16 {
        self.port
    }
}

/// Resource limits, each of which applies to the command and all of its descendants together.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Limits {
    /// The memory in use. Address space that is only reserved does not count.
    pub memory_bytes: u64,
    /// The number of processes and threads.
    pub processes: u64,
    /// The total size of the files that the command has written.
    pub disk_bytes: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            memory_bytes: 16 << 30,
            processes: 4096,
            disk_bytes: 64 << 30,
        }
    }
}

/// The output stream that some bytes came from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OutputStream {
    /// Standard output.
    Stdout,
    /// Standard error.
    Stderr,
}

/// How a command ended, and what it used.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CommandResult {
    /// The shell's exit status, or the reason why the sandbox stopped it.
    pub exit: Exit,
    /// The hosts that the command was refused, sorted, and each written as a grant would name it.
    pub refused_hosts: Vec<String>,
    /// Those of `refused_hosts` that the command asked the proxy for.
    pub refused_by_proxy: Vec<String>,
    /// The paths that a failed command complained about, and that exist on the host but are not
    /// granted. They are sorted, and each is written as a grant would name it.
    pub refused_paths: Vec<PathBuf>,
    /// The lowest loopback ports on which the command reached its own server or one of its
    /// services.
    pub own_ports: Vec<u16>,
    /// The hosts that the proxy allowed, each with its port.
    pub reached_hosts: Vec<Host>,
    /// What the command used. This is [`FileTrace::unknown`] unless the command was traced.
    pub trace: FileTrace,
}
