//! The [`Sandbox`], which runs a command in the helper and collects the result.

mod read_grants;
mod request;

use std::ffi::{OsStr, OsString};
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use ropewalk_types::{Digest, Exit, Isolation};
use tokio_util::sync::CancellationToken;

use crate::command::{CommandResult, OutputStream, SandboxCommand, SandboxDir};
use crate::confinement::CommandFiles;
use crate::disk_monitor::{DiskMonitor, mentions_full_disk};
use crate::environment::Environment;
use crate::error::{IoContext, SandboxError};
use crate::etc_files::User;
use crate::helper_client::run_in_helper;
use crate::helper_protocol::{HelperReport, RawTrace};
use crate::image::Image;
use crate::network::Listeners;
use crate::path_redirects::shared_memory_dir;
use crate::refused_paths::OutputTail;
use crate::shared_loopback::SharedLoopback;
use crate::temporary_dir::TemporaryDir;
use crate::trace::FileTrace;
use crate::visible_paths::VisiblePaths;
use crate::{
    confinement, etc_files, host_program, os, toolchain_digests, toolchain_discovery, trace_filter,
};

/// Where the private home is mounted if the user has no home, or if it is inside the worktree.
const FALLBACK_HOME_AT: &str = "/run/ropewalk/home";

/// Runs commands in one isolation tier. It is cheap to clone.
#[derive(Debug, Clone)]
pub struct Sandbox {
    helper: Arc<Path>,
    isolation: Isolation,
    environment: Arc<Environment>,
    visible: Arc<VisiblePaths>,
    /// How many CPUs each command may use, if that is limited.
    cpus: Option<NonZeroU32>,
    /// The root file system of commands, if it is not made of the host's directories.
    image: Option<Arc<Image>>,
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
            cpus: None,
            image: None,
            shared_loopback: None,
            leaves_root: false,
        }
    }

    /// Fails unless this tier can run commands in an image.
    pub fn require_image_support(&self) -> Result<(), SandboxError> {
        match self.isolation {
            Isolation::Namespaces => Ok(()),
            other => Err(SandboxError::ImageUnsupported(other)),
        }
    }

    /// Returns a sandbox whose commands see the files and variables of `image`. Of the host's, they
    /// see only what they are granted.
    pub fn in_image(mut self, image: Image) -> Result<Self, SandboxError> {
        self.require_image_support()?;
        self.visible = Image::visible_paths(&self.environment).into();
        self.image = Some(image.into());
        Ok(self)
    }

    /// Returns the image that commands run in, if they run in one.
    pub fn image(&self) -> Option<&Image> {
        self.image.as_deref()
    }

    /// Lets commands in the image run a program of the host, and returns the words that start it
    /// there. Returns `None` if there is no image. This blocks while it looks for libraries.
    ///
    /// `command` is the program, which may come after its interpreter. `reads` has the other paths
    /// that it needs, of which none is shown that overlaps a path in `hidden`.
    pub fn add_host_program(
        &mut self,
        command: &[PathBuf],
        reads: &[PathBuf],
        hidden: &[PathBuf],
    ) -> Option<Vec<PathBuf>> {
        let image = Arc::make_mut(self.image.as_mut()?);
        Some(host_program::add_to_image(
            image,
            command,
            reads,
            hidden,
            &self.environment,
        ))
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

    /// Limits each command to `cpus` of the machine's CPUs. With `None`, it may use all of them.
    #[must_use]
    pub fn with_cpu_limit(self, cpus: Option<NonZeroU32>) -> Self {
        Self { cpus, ..self }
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
        match &self.image {
            Some(image) => image.digest,
            None => toolchain_digests::selection(&self.visible, &self.environment),
        }
    }

    /// Returns a digest that changes with [`Self::toolchain_selection`], and also when a program on
    /// `PATH` or an installed toolchain changes. This blocks while it reads their metadata.
    pub fn installed_toolchains(&self) -> Digest {
        match &self.image {
            Some(image) => image.digest,
            None => toolchain_digests::installed(&self.visible, &self.environment),
        }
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
                refused_by_proxy: Vec::new(),
                refused_paths: Vec::new(),
                own_ports: Vec::new(),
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
        let files = self.create_files(&command)?;
        let mut listeners = Listeners::open(
            &mut command,
            self.isolation,
            &self.environment,
            self.shared_loopback.clone(),
        )
        .failed_to("listen for the command")?;
        let disk = DiskMonitor::new(&command, &files.temporary.path);
        let mut request = self.helper_request(&command, &listeners, &files);
        request.cpus = self.cpus.map(os::choose_cpus).transpose()?;
        request.limits.disk_bytes = disk.largest_file_bytes();
        let mut mentioned_full_disk = false;
        let mut tail = OutputTail::default();
        let output = |stream, bytes: &[u8]| {
            mentioned_full_disk |= mentions_full_disk(bytes);
            tail.push(bytes);
            output(stream, bytes);
        };
        let HelperReport {
            exit,
            trace,
            refused,
        } = run_in_helper(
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
        let sandbox = self.clone();
        let finish = move || CommandResult {
            exit,
            own_ports: refused.own_ports.clone(),
            refused_by_proxy: listeners.refused_hosts(Default::default()),
            refused_hosts: listeners.refused_hosts(refused),
            refused_paths: match exit {
                Exit::SUCCESS => Vec::new(),
                _ => sandbox.missing_read_grants(tail.paths_in_complaints(), &command),
            },
            reached_hosts: listeners.reached_hosts(),
            trace: trace.map_or_else(FileTrace::unknown, |raw| {
                sandbox.classify_trace(raw, &command, &files.temporary.path)
            }),
        };
        let result = tokio::task::spawn_blocking(finish).await;
        Ok(result.map_err(io::Error::other)?)
    }

    fn create_files(&self, command: &SandboxCommand) -> io::Result<CommandFiles> {
        let temporary = TemporaryDir::create(&command.temporary, self.isolation)?;
        if self.isolation == Isolation::Landlock {
            fs::create_dir(shared_memory_dir(command)).failed_to("create /dev/shm")?;
        }
        let home = self.path_inside(command.home.host_path(), self.home_at(command));
        let password_file = match self.image() {
            Some(image) => image.on_host(etc_files::PASSWORD_FILE.as_ref()),
            None => Some(etc_files::PASSWORD_FILE.into()),
        };
        let replaced = match self.isolation {
            Isolation::None => Vec::new(),
            _ => etc_files::write(command, &self.user(), &home, password_file)
                .failed_to("write the command's files for /etc")?,
        };
        Ok(CommandFiles {
            temporary,
            replaced,
        })
    }

    fn user(&self) -> User<'_> {
        let name = self.environment.get("USER").unwrap_or("user".as_ref());
        let id_of = |own| if self.leaves_root { os::NOBODY } else { own };
        User {
            name: name.as_encoded_bytes(),
            id: id_of(rustix::process::geteuid().as_raw()),
            group: id_of(rustix::process::getegid().as_raw()),
        }
    }

    /// Returns where the private home is mounted in the namespace tier.
    fn home_at(&self, command: &SandboxCommand) -> &Path {
        let user_home = self.environment.home.as_deref();
        let home_at = user_home.filter(|home| !home.starts_with(&command.worktree_at));
        home_at.unwrap_or(FALLBACK_HOME_AT.as_ref())
    }

    /// Converts a raw trace. Of the host's files it keeps those that the command can see, that are
    /// not its own, and that seldom change.
    fn classify_trace(
        &self,
        raw: RawTrace,
        command: &SandboxCommand,
        temporary_files: &Path,
    ) -> FileTrace {
        let hidden = self.hidden_paths(command);
        let visible = self.visible_paths_for(command, &hidden);
        let is_host_input = |path: &Path| {
            let is_visible = self.isolation == Isolation::None
                || visible.covers(path)
                || visible.links.contains_key(path);
            is_visible
                && !command
                    .writable_dirs()
                    .chain([temporary_files])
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
}
