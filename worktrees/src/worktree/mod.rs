//! One private worktree, in which commands run and whose changes are captured as a commit.

mod changes;
mod notes;

use std::collections::BTreeMap;
use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use ropewalk_sandbox::{
    CommandInput, CommandResult, LoopbackService, Mount, OutputStream, Sandbox, SandboxCommand,
    SandboxDir, Shell, boot_id, file_tree,
};
use ropewalk_types::{CommitId, Exit, Grants, PathSet, RepoPath};
use tokio_util::sync::CancellationToken;

use crate::blocking::run_blocking;
use crate::error::{IoContext, Result, WorktreeError};
use crate::fs_util::prepare_destination;
use crate::full_disk::{remove_bulky_output, remove_temporary_files};
use crate::layers::layer::LayerPart;
use crate::layers::stack::LayerStack;
use crate::run_context::RunContext;
use crate::storage::run_dir::{EXIT, WorktreeRecord};
use crate::work_dirs::WorkDirs;

const USAGE: &str = "usage";
/// The directory that a command shares with the host. It contains a hard link to the usage file.
const EXCHANGE: &str = "exchange";

/// A command to run in a worktree.
pub struct WorktreeCommand<'a> {
    /// The shell script. Masked secrets in it are restored before it runs.
    pub script: &'a str,
    /// The shell that interprets the script.
    pub shell: Shell,
    /// Where the standard input comes from.
    pub stdin: CommandInput,
    /// Environment variables to set, by name and value.
    pub env: Vec<(String, String)>,
    /// Everything that the command is granted, including the plan's grants.
    pub grants: &'a Grants,
    /// How long the command may run.
    pub timeout: Duration,
    /// Cancelling this token stops the command.
    pub stop: &'a CancellationToken,
    /// Receives the output as it arrives. The output has not been redacted.
    pub output: &'a mut (dyn FnMut(OutputStream, &[u8]) + Send),
    /// Files to create in the private home before the command starts. The paths are relative to the
    /// home.
    pub home_files: Vec<(PathBuf, Vec<u8>)>,
    /// A loopback port that the caller serves for the command.
    pub service: Option<LoopbackService>,
}

/// A private, writable copy of one commit, with setup's output.
///
/// Dropping it leaves its files on disk for [`crate::Worktrees::reopen`]. Call [`Self::discard`] to
/// remove them.
pub struct Worktree(Arc<WorktreeInner>);

struct WorktreeInner {
    work_dirs: WorkDirs,
    writes: PathSet,
    /// The trees that setup produced, topmost first.
    setups: Vec<PathBuf>,
    usage: File,
    exit: Mutex<Option<Exit>>,
    /// The run's sandbox, with whatever only this worktree's commands get, such as services.
    sandbox: Mutex<Sandbox>,
    last_result: Mutex<Option<CommandResult>>,
    allows_debuggers: AtomicBool,
    /// See [`Worktree::replace_granted_paths`].
    replaced_grants: Mutex<BTreeMap<PathBuf, PathBuf>>,
}

impl Worktree {
    /// Turns populated directories into a worktree. From this point on, it can be reopened.
    pub(crate) fn new(work_dirs: WorkDirs, writes: PathSet) -> Result<Self> {
        let dir = &work_dirs.own_dir;
        let run_dir = &work_dirs.context.run_dir;
        let record = WorktreeRecord {
            commit: work_dirs.commit.clone(),
            slot: work_dirs
                .slot
                .as_ref()
                .map(|slot| run_dir.relative(slot.dir())),
            setups: work_dirs
                .stack
                .setups()
                .map(|(layer, _)| run_dir.relative(layer))
                .collect(),
        };
        let make = || {
            let usage = OpenOptions::new()
                .read(true)
                .write(true)
                .create_new(true)
                .open(dir.join(USAGE))?;
            fs::create_dir(dir.join(EXCHANGE))?;
            fs::hard_link(dir.join(USAGE), dir.join(EXCHANGE).join(USAGE))?;
            record.write(dir)?;
            Ok(usage)
        };
        let usage = make().with_path(dir)?;
        Ok(Self::assemble(work_dirs, writes, &record, usage, None))
    }

    /// Opens the worktree that an earlier process left in `dir`. Returns `None` if it is
    /// incomplete.
    pub(crate) fn reopen(
        context: &Arc<RunContext>,
        dir: PathBuf,
        record: &WorktreeRecord,
        writes: PathSet,
    ) -> Result<Option<Self>> {
        let mut work_dirs = WorkDirs::new(
            context,
            &record.commit,
            LayerStack::default(),
            dir.clone(),
            None,
        );
        if let Some(slot) = &record.slot {
            work_dirs.files = context.run_dir.root().join(slot);
        }
        let usage = dir.join(USAGE);
        if !work_dirs.is_complete() || !usage.exists() {
            return Ok(None);
        }
        fs::set_permissions(&usage, fs::Permissions::from_mode(0o600)).with_path(&usage)?;
        let usage = File::open(&usage).with_path(&usage)?;
        // An exit from before a reboot is ignored, because the files that the command wrote may not
        // all have reached the disk.
        let recorded = fs::read(dir.join(EXIT))
            .ok()
            .and_then(|bytes| serde_json::from_slice(&bytes).ok());
        let this_boot = boot_id().with_path(&dir)?;
        let exit =
            recorded.and_then(|(boot, exit): (String, Exit)| (boot == this_boot).then_some(exit));
        Ok(Some(Self::assemble(work_dirs, writes, record, usage, exit)))
    }

    fn assemble(
        work_dirs: WorkDirs,
        writes: PathSet,
        record: &WorktreeRecord,
        usage: File,
        exit: Option<Exit>,
    ) -> Self {
        let root = work_dirs.context.run_dir.root();
        let setups = record
            .setups
            .iter()
            .map(|layer| LayerPart::Tree.path_in(&root.join(layer)))
            .collect();
        Self(Arc::new(WorktreeInner {
            sandbox: Mutex::new(work_dirs.context.config.sandbox.clone()),
            work_dirs,
            writes,
            setups,
            usage,
            exit: Mutex::new(exit),
            last_result: Mutex::default(),
            allows_debuggers: AtomicBool::default(),
            replaced_grants: Mutex::default(),
        }))
    }

    /// Runs a command in the sandbox, and records how it ended for [`Self::last_exit`].
    pub async fn run(&self, request: WorktreeCommand<'_>) -> Result<Exit> {
        let protected = self.0.work_dirs.context.read_only.clone();
        self.run_with_read_only(request, protected).await
    }

    /// Like [`Self::run`], but the command can write to this worktree's copies of protected files.
    /// The caller must not keep such edits.
    pub async fn run_unprotected(&self, request: WorktreeCommand<'_>) -> Result<Exit> {
        self.run_with_read_only(request, Vec::new()).await
    }

    async fn run_with_read_only(
        &self,
        request: WorktreeCommand<'_>,
        read_only: Vec<RepoPath>,
    ) -> Result<Exit> {
        let context = &self.0.work_dirs.context;
        let script = request.script.to_owned();
        let home_files = request.home_files;
        let mut command = self
            .run_blocking(move |inner| inner.prepare_command(&script, &home_files))
            .await?;
        let exchange = self.0.work_dirs.own_dir.join(EXCHANGE);
        let usage = context.config.sandbox.exchange_path(&exchange).join(USAGE);
        command.variables = request
            .env
            .into_iter()
            .map(|(name, value)| (name.into(), value.into()))
            .collect();
        command
            .variables
            .push(("ROPEWALK_USAGE".into(), usage.into()));
        command.shell = request.shell;
        command.exchange = Some(exchange);
        command.stdin = request.stdin;
        command.timeout = request.timeout;
        command.grants = request.grants.clone();
        for (granted, copy) in &*self.0.replaced_grants.lock() {
            if request.grants.reads.contains(granted) {
                command.grants.reads.retain(|path| path != granted);
                command.mounts.push(Mount {
                    dir: SandboxDir::ReadOnly(copy.clone()),
                    at: granted.clone(),
                });
            }
        }
        command.protect = read_only;
        command.service = request.service;
        command.has_redirects = !self.0.allows_debuggers.load(Ordering::Relaxed);
        command.is_blamed_for_full_disk = !self.0.writes.is_empty();

        let sandbox = self.0.sandbox.lock().clone();
        let result = sandbox.run(command, request.stop, request.output).await;
        if result.is_ok() {
            self.0.work_dirs.record_end_of_command();
        }
        *self.0.last_result.lock() = result.as_ref().ok().cloned();
        let exit = result
            .map(|result| result.exit)
            .map_err(WorktreeError::from);
        self.run_blocking(move |inner| inner.finish_command(exit))
            .await
    }

    /// Returns the details of the last command that this process ran here, such as what the sandbox
    /// refused it.
    pub fn last_result(&self) -> Option<CommandResult> {
        self.0.last_result.lock().clone()
    }

    /// Lets later commands use ptrace in the Landlock tier, as debuggers and leak checkers do. Such
    /// commands lose [`SandboxCommand::has_redirects`].
    pub fn allow_debuggers(&self) {
        self.0.allows_debuggers.store(true, Ordering::Relaxed);
    }

    /// A later command that is granted one of the keys of `copies` finds that key's value at the
    /// granted path, whatever the host has there.
    pub fn replace_granted_paths(&self, copies: BTreeMap<PathBuf, PathBuf>) {
        *self.0.replaced_grants.lock() = copies;
    }

    pub(crate) fn copied_bytes(&self) -> u64 {
        self.0.work_dirs.copied_bytes()
    }

    /// Returns the commit that the worktree started from.
    pub fn commit(&self) -> &CommitId {
        &self.0.work_dirs.commit
    }

    /// Returns the absolute path at which commands see this worktree.
    pub fn working_dir(&self) -> PathBuf {
        let work_dirs = &self.0.work_dirs;
        let config = &work_dirs.context.config;
        let on_host = work_dirs.dir(LayerPart::Tree);
        config
            .sandbox
            .path_inside(&on_host, config.repository.root())
    }

    /// Whether commands run in an image that does not have the program `name`.
    pub fn image_lacks_program(&self, name: &str) -> bool {
        let sandbox = self.0.sandbox.lock();
        sandbox
            .image()
            .is_some_and(|image| image.find_program(name.as_ref()).is_none())
    }

    /// If commands run in an image, this lets them run a program of the host, and returns the words
    /// that start it there. See [`Sandbox::add_host_program`].
    pub async fn add_host_program(
        &self,
        command: Vec<PathBuf>,
        reads: Vec<PathBuf>,
    ) -> Option<Vec<PathBuf>> {
        self.0.sandbox.lock().image()?;
        self.run_blocking(move |inner| {
            let config = &inner.work_dirs.context.config;
            let hidden = [
                config.repository.root(),
                config.repository.common_dir(),
                &config.state_dir,
            ];
            inner
                .sandbox
                .lock()
                .add_host_program(&command, &reads, &hidden.map(Path::to_owned))
        })
        .await
    }

    /// Replaces the sandbox in which later commands run.
    pub(crate) fn change_sandbox(&self, change: impl FnOnce(Sandbox) -> Sandbox) {
        let mut sandbox = self.0.sandbox.lock();
        *sandbox = change(sandbox.clone());
    }

    /// Marks the worktree as worthless to a resumed run, so that it is not kept if this process
    /// dies.
    pub fn never_reopen(&self) {
        WorktreeRecord::invalidate(&self.0.work_dirs.own_dir);
    }

    /// Returns how the last command ended. `None` means that no command has ended since the machine
    /// started.
    pub fn last_exit(&self) -> Option<Exit> {
        *self.0.exit.lock()
    }

    /// Returns the file that commands know as `ROPEWALK_USAGE`. They can write to it, but cannot
    /// replace it with another file.
    pub fn usage_file(&self) -> &File {
        &self.0.usage
    }

    /// Writes a file that commands can read and that is not part of the tree. Returns the path at
    /// which they find it.
    pub async fn share_file(&self, name: &'static str, bytes: Vec<u8>) -> Result<PathBuf> {
        self.run_blocking(move |inner| {
            let exchange = inner.work_dirs.own_dir.join(EXCHANGE);
            write_private(&exchange, name.as_ref(), &bytes).with_path(&exchange)?;
            let sandbox = &inner.work_dirs.context.config.sandbox;
            Ok(sandbox.exchange_path(&exchange).join(name))
        })
        .await
    }

    /// Replaces this worktree's directory in a command's output with the path of the user's
    /// checkout. Only the namespace tier shows commands the checkout's path. The other tiers use a
    /// different path each time.
    pub fn with_checkout_path(&self, text: &str) -> String {
        let work_dirs = &self.0.work_dirs;
        let checkout = work_dirs.context.config.repository.root().to_string_lossy();
        text.replace(
            &*work_dirs.dir(LayerPart::Tree).to_string_lossy(),
            &checkout,
        )
    }

    /// Removes the worktree in the background. Its name can be used again at once.
    pub fn discard(self) {
        WorktreeRecord::invalidate(&self.0.work_dirs.own_dir);
        let cleanup = self.0.work_dirs.context.cleanup.clone();
        cleanup.enqueue(move || self.0.work_dirs.clear_worktree());
    }

    async fn run_blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&WorktreeInner) -> T + Send + 'static,
    ) -> T {
        let inner = self.0.clone();
        run_blocking(move || work(&inner)).await
    }
}

impl WorktreeInner {
    fn prepare_command(
        &self,
        script: &str,
        home_files: &[(PathBuf, Vec<u8>)],
    ) -> Result<SandboxCommand> {
        self.record_exit(None)?;
        let home = self.work_dirs.dir(LayerPart::Home);
        for (path, bytes) in home_files {
            write_private(&home, path, bytes).with_path(&home)?;
        }
        self.work_dirs.sandbox_command(script)
    }

    /// Records a command's exit. If the command may have filled the disk, this first frees space.
    fn finish_command(&self, exit: Result<Exit>) -> Result<Exit> {
        let WorkDirs {
            context,
            commit,
            own_dir,
            files,
            ..
        } = &self.work_dirs;
        if matches!(exit, Ok(Exit::OverDisk) | Err(_)) {
            remove_temporary_files(own_dir, files);
        }
        let exit = exit?;
        if exit == Exit::OverDisk {
            let is_tracked = |path: &RepoPath| {
                matches!(context.config.repository.kind_at(commit, path), Ok(Some(_)))
            };
            remove_bulky_output(own_dir, files, is_tracked).with_path(files)?;
        }
        self.record_exit(Some(exit))?;
        Ok(exit)
    }

    fn record_exit(&self, exit: Option<Exit>) -> Result<()> {
        let file = self.work_dirs.own_dir.join(EXIT);
        let write = || match exit {
            Some(exit) => fs::write(&file, serde_json::to_vec(&(boot_id()?, exit))?),
            None => file_tree::remove(&file),
        };
        write().with_path(&file)?;
        *self.exit.lock() = exit;
        Ok(())
    }
}

/// Writes a file in `home` that only its owner can read, without following any symlink.
fn write_private(home: &Path, path: &Path, bytes: &[u8]) -> io::Result<()> {
    OpenOptions::new()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(prepare_destination(home, path)?)?
        .write_all(bytes)
}
