//! The [`Sandbox`], which builds the helper's request for a command and collects the result.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use ropewalk_types::{Digest, Exit, Isolation};
use tokio_util::sync::CancellationToken;

use crate::command::{
    CommandInput, CommandResult, Network, OutputStream, SandboxCommand, SandboxDir, Shell,
    ToolchainWrites,
};
use crate::disk_monitor::{DiskMonitor, mentions_full_disk};
use crate::environment::{CERTIFICATES, Environment, PROXIES, PROXY_EXCEPTIONS, Variables};
use crate::error::{IoContext, SandboxError};
use crate::helper_client::run_in_helper;
use crate::helper_protocol::{
    Confinement, HelperReport, HelperRequest, OsText, RawTrace, ShellProgram,
};
use crate::network::Listeners;
use crate::shared_loopback::SharedLoopback;
use crate::trace::FileTrace;
use crate::visible_paths::{MountKind, VisiblePaths};
use crate::{confinement, os, toolchain_digests, toolchain_discovery, trace_filter};

/// Where the private home is mounted if the user has no home, or if it is inside the worktree.
const FALLBACK_HOME_AT: &str = "/run/ropewalk/home";

/// Runs commands in one isolation tier. It is cheap to clone.
#[derive(Debug, Clone)]
pub struct Sandbox {
    helper: Arc<Path>,
    isolation: Isolation,
    environment: Arc<Environment>,
    visible: Arc<VisiblePaths>,
    shared_loopback: Option<SharedLoopback>,
    /// Whether the user is root, and commands are to run as `nobody` instead.
    leaves_root: bool,
}

impl Sandbox {
    /// Creates a sandbox, and blocks while it finds the installed toolchains. `helper` is a program
    /// that calls [`crate::run_helper_if_asked`].
    pub fn new(helper: PathBuf, isolation: Isolation) -> Self {
        Self::with_environment(helper, isolation, std::env::vars_os())
    }

    /// Like [`Self::new`], but takes the user's variables from `environment` instead of this
    /// process.
    pub fn with_environment(
        helper: PathBuf,
        isolation: Isolation,
        environment: impl IntoIterator<Item = (OsString, OsString)>,
    ) -> Self {
        let environment = Environment::new(environment.into_iter().collect());
        let mut visible = VisiblePaths::of_system();
        toolchain_discovery::expose_all(&mut visible, &environment);
        Self {
            helper: helper.into(),
            isolation,
            environment: environment.into(),
            visible: visible.into(),
            shared_loopback: None,
            leaves_root: false,
        }
    }

    /// Creates a loopback for several commands to share, and blocks while it does so. `dir` is a
    /// path that does not exist yet, and that no command can write. The caller removes it later.
    pub fn create_loopback(&self, dir: &Path) -> Result<SharedLoopback, SandboxError> {
        Ok(SharedLoopback::create(&self.helper, self.isolation, dir)?)
    }

    /// Returns a sandbox whose commands use `loopback` instead of a loopback of their own.
    #[must_use]
    pub fn sharing(mut self, loopback: &SharedLoopback) -> Self {
        self.shared_loopback = Some(loopback.clone());
        self
    }

    /// Returns a sandbox whose commands run as `nobody` if the user is root.
    #[must_use]
    pub fn avoiding_root(mut self) -> Self {
        self.leaves_root = rustix::process::geteuid().is_root();
        self
    }

    /// Returns the tier in which commands run.
    pub fn isolation(&self) -> Isolation {
        self.isolation
    }

    /// Returns the value that a command would get if it were granted this variable.
    pub fn variable(&self, name: &str) -> Option<&OsStr> {
        self.environment.get(name)
    }

    /// Returns a digest that changes when `PATH`, or a variable that selects a toolchain, points
    /// somewhere else.
    pub fn toolchain_selection(&self) -> Digest {
        toolchain_digests::selection(&self.visible, &self.environment)
    }

    /// Returns a digest that changes with [`Self::toolchain_selection`], and also when a program on
    /// `PATH` or an installed toolchain changes. This blocks while it reads their metadata.
    pub fn installed_toolchains(&self) -> Digest {
        toolchain_digests::installed(&self.visible, &self.environment)
    }

    /// Returns the path at which a command sees its [`SandboxCommand::exchange`] directory.
    pub fn exchange_path(&self, exchange: &Path) -> PathBuf {
        self.path_inside(exchange, confinement::EXCHANGE_AT.as_ref())
    }

    /// Runs a command, and passes its output to `output` as it arrives. Cancelling `stop` sends the
    /// command SIGTERM, and SIGKILL after a grace period.
    ///
    /// When this returns, no descendant of the command is alive. Dropping the future kills them
    /// all.
    pub async fn run(
        &self,
        mut command: SandboxCommand,
        stop: &CancellationToken,
        mut output: impl FnMut(OutputStream, &[u8]) + Send,
    ) -> Result<CommandResult, SandboxError> {
        if stop.is_cancelled() {
            return Ok(CommandResult {
                exit: Exit::Stopped,
                refused_hosts: Vec::new(),
                reached_hosts: Vec::new(),
                trace: FileTrace::unknown(),
            });
        }
        if self.isolation != Isolation::Namespaces
            && command
                .dirs()
                .any(|dir| matches!(dir, SandboxDir::Overlay { .. }))
        {
            return Err(SandboxError::OverlayUnsupported(self.isolation));
        }
        let temporary = confinement::temporary_files(&command);
        fs::create_dir(&temporary).failed_to(format_args!("create {}", temporary.display()))?;
        let mut listeners = Listeners::open(
            &mut command,
            self.isolation,
            &self.environment,
            self.shared_loopback.clone(),
        )
        .failed_to("listen for the command")?;
        let disk = DiskMonitor::new(&command);
        let mut request = self.helper_request(&command, &listeners);
        request.limits.disk_bytes = disk.largest_file_bytes();
        let mut mentioned_full_disk = false;
        let output = |stream, bytes: &[u8]| {
            mentioned_full_disk |= mentions_full_disk(bytes);
            output(stream, bytes);
        };
        let HelperReport { exit, trace } = run_in_helper(
            &self.helper,
            &request,
            &mut command,
            &disk,
            &mut listeners,
            stop,
            output,
        )
        .await?;
        let exit = disk.adjust_exit(exit, mentioned_full_disk).await?;
        let trace = match trace {
            Some(raw) => {
                let sandbox = self.clone();
                tokio::task::spawn_blocking(move || sandbox.classify_trace(raw, &command))
                    .await
                    .map_err(io::Error::other)?
            }
            None => FileTrace::unknown(),
        };
        Ok(CommandResult {
            exit,
            refused_hosts: listeners.refused_hosts(),
            reached_hosts: listeners.reached_hosts(),
            trace,
        })
    }

    /// Converts a raw trace. Of the host's files it keeps those that the command can see, that are
    /// not its own, and that seldom change.
    fn classify_trace(&self, raw: RawTrace, command: &SandboxCommand) -> FileTrace {
        let hidden = self.hidden_paths(command);
        let visible = self.visible_paths_for(command, &hidden);
        let is_host_input = |path: &Path| {
            let is_visible = self.isolation == Isolation::None
                || visible.covers(path)
                || visible.links.contains_key(path);
            is_visible
                && !command
                    .writable_dirs()
                    .chain(hidden.iter().map(PathBuf::as_path))
                    .any(|own| path.starts_with(own))
                && !toolchain_digests::is_volatile(&visible, path)
        };
        let worktree = self.path_inside(command.worktree.host_path(), &command.worktree_at);
        let is_proxy_port = |port| self.environment.has_proxy_on(port);
        trace_filter::classify(raw, &worktree, is_host_input, is_proxy_port)
    }

    /// Returns the real paths that the command must not see. In the namespace tier they include the
    /// host directory that the worktree is mounted over.
    fn hidden_paths(&self, command: &SandboxCommand) -> Vec<PathBuf> {
        let mut hidden: Vec<&PathBuf> = command.hidden.iter().collect();
        if self.isolation == Isolation::Namespaces {
            hidden.push(&command.worktree_at);
        }
        hidden
            .into_iter()
            .filter_map(|path| path.canonicalize().ok())
            .collect()
    }

    /// Returns the path at which a command sees one of its directories in this tier.
    pub fn path_inside(&self, on_host: &Path, mount_point: &Path) -> PathBuf {
        if self.isolation == Isolation::Namespaces {
            mount_point.to_owned()
        } else {
            on_host.to_owned()
        }
    }

    fn helper_request(&self, command: &SandboxCommand, listeners: &Listeners) -> HelperRequest {
        let user_home = self.environment.home.as_deref();
        let home_at = user_home.filter(|home| !home.starts_with(&command.worktree_at));
        let home_at = home_at.unwrap_or(FALLBACK_HOME_AT.as_ref());
        let hidden = self.hidden_paths(command);
        let visible = self.visible_paths_for(command, &hidden);
        let mut variables = self.variables(command, &visible, home_at);
        variables.extend(
            listeners
                .variables
                .iter()
                .chain(&command.variables)
                .cloned(),
        );
        HelperRequest {
            shell: self.shell(command.shell),
            script: command.script.clone(),
            has_terminal: matches!(command.stdin, CommandInput::Terminal(_)),
            variables: variables
                .iter()
                .map(|(name, value)| (OsText::new(name), OsText::new(value)))
                .collect(),
            directory: OsText::new(
                self.path_inside(command.worktree.host_path(), &command.worktree_at),
            ),
            limits: command.limits,
            network: command.network,
            listen_addresses: listeners.addresses.clone(),
            shared_ports: self
                .shared_loopback
                .as_ref()
                .and_then(SharedLoopback::shared_ports)
                .map(OsText::new),
            leaves_root: self.leaves_root,
            is_traced: command.is_traced,
            confinement: match self.isolation {
                Isolation::Namespaces => Confinement::Namespaces(confinement::mount_table(
                    command, &visible, &hidden, home_at,
                )),
                Isolation::Landlock => Confinement::Landlock(confinement::landlock_rules(
                    command, &visible, &hidden, user_home,
                )),
                Isolation::None => Confinement::None,
            },
        }
    }

    fn shell(&self, shell: Shell) -> ShellProgram {
        const POSIX_SHELL: &str = "/bin/sh";
        match shell {
            Shell::Posix => ShellProgram {
                program: OsText::new(POSIX_SHELL),
                options: Vec::new(),
            },
            Shell::Strict => {
                let dirs = [PathBuf::from("/bin")]
                    .into_iter()
                    .chain(self.environment.program_dirs());
                let bash = dirs.map(|dir| dir.join("bash")).find(|path| path.is_file());
                ShellProgram {
                    program: OsText::new(bash.unwrap_or(POSIX_SHELL.into())),
                    options: vec!["-eo".into(), "pipefail".into()],
                }
            }
        }
    }

    /// Returns the host paths that this command may read: the common ones and its own grants.
    fn visible_paths_for(&self, command: &SandboxCommand, hidden: &[PathBuf]) -> VisiblePaths {
        let mut visible = VisiblePaths::clone(&self.visible);
        visible.secrets.extend(toolchain_discovery::credentials(
            &self.visible,
            &self.environment,
        ));
        if command.has_network() {
            let certificates = CERTIFICATES
                .iter()
                .filter_map(|name| self.environment.path(name));
            for path in certificates.chain([Path::new(os::RESOLVER_SETTINGS)]) {
                visible.expose(path, MountKind::ReadOnlyNoSockets);
            }
        }
        let home = self.environment.home.as_ref();
        let private: Vec<PathBuf> = home.cloned().into_iter().chain(["/tmp".into()]).collect();
        for path in &command.grants.reads {
            match (path.strip_prefix("~"), home) {
                (Ok(rest), Some(home)) => visible.grant(&home.join(rest), &private),
                (Err(_), _) if path.is_absolute() => visible.grant(path, &private),
                _ => {}
            }
        }
        for path in hidden {
            visible.hide(path);
        }
        visible
    }

    fn variables(
        &self,
        command: &SandboxCommand,
        visible: &VisiblePaths,
        home_at: &Path,
    ) -> Variables {
        let mut variables = self.environment.base();
        if command.has_network() {
            variables.extend(self.environment.select(CERTIFICATES));
        }
        if command.network == Network::Everything {
            variables.extend(
                self.environment
                    .select(PROXIES)
                    .chain(self.environment.select(PROXY_EXCEPTIONS)),
            );
        }
        variables.extend(self.environment.select(&command.grants.env));
        for (root, mount_kind) in &visible.exposed {
            if let MountKind::Toolchain(variable) = mount_kind {
                variables.insert(
                    variable.into(),
                    self.toolchain_path(command, variable, root).into(),
                );
            }
        }
        variables.insert(
            "HOME".into(),
            self.path_inside(command.home.host_path(), home_at).into(),
        );
        variables.insert(
            "TMPDIR".into(),
            self.path_inside(&confinement::temporary_files(command), "/tmp".as_ref())
                .into(),
        );
        variables
    }

    /// Returns the value of a toolchain's variable. Without namespaces, a toolchain's directory
    /// cannot be overlaid for private writes, so download caches move into the command's home.
    fn toolchain_path(&self, command: &SandboxCommand, variable: &str, root: &Path) -> PathBuf {
        let store = command
            .home
            .host_path()
            .join(confinement::toolchain_store(variable));
        let is_private = self.isolation != Isolation::Namespaces
            && toolchain_discovery::CACHE_VARIABLES.contains(&variable)
            && (command.toolchain_writes == ToolchainWrites::Kept || store.is_dir());
        if is_private { store } else { root.to_owned() }
    }
}
