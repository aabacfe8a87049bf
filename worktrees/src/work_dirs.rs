//! The writable tree and home that a command runs in. They are either the upper layers of overlays
//! on a stack, or copies of the stack.

use std::fs;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use ropewalk_git::{CaptureRequest, CapturedChange, CommitTime, EditPreview, EntryKind};
use ropewalk_sandbox::{SandboxCommand, SandboxDir, file_tree};
use ropewalk_types::{CommitId, Edits, PathSet, RepoPath};

use crate::error::{IoContext, Result};
use crate::fs_util::{as_fs_path, join_without_symlinks, remove_or_warn, unique_name};
use crate::layers::copy_index::CopyIndex;
use crate::layers::dir_copy::{ChangedPaths, CommandState, CopyScope, DirCopy};
use crate::layers::layer::LayerPart;
use crate::layers::stack::LayerStack;
use crate::run_context::RunContext;
use crate::storage::layer_cache::CacheGuard;
use crate::storage::run_dir::TEMPORARY;

/// The directories in which commands run, for a worktree or for one run of setup.
pub struct WorkDirs {
    pub context: Arc<RunContext>,
    pub commit: CommitId,
    pub stack: LayerStack,
    /// A directory for temporary files and records, which is removed by [`Self::clear`].
    pub own_dir: PathBuf,
    /// The directory that contains the tree, the home and their copy index. It is either `own_dir`
    /// or the slot's directory.
    pub files: PathBuf,
    pub slot: Option<Arc<CacheGuard>>,
    /// The copy index, if this process has made the copies.
    index: Mutex<Option<Arc<CopyIndex>>>,
    commands: Mutex<CommandHistory>,
}

/// What is known about the commands that have run in the directories.
#[derive(Default)]
struct CommandHistory {
    started: usize,
    /// How many of the commands are known to have no process left.
    ended: usize,
    /// The changes in the tree, if they have been looked for since the last command ended. Looking
    /// takes most of the time that a large worktree costs, so a reset does not do it again.
    tree_changes: Option<ChangedPaths>,
}

impl WorkDirs {
    pub fn new(
        context: &Arc<RunContext>,
        commit: &CommitId,
        stack: LayerStack,
        own_dir: PathBuf,
        slot: Option<Arc<CacheGuard>>,
    ) -> Self {
        let files = slot
            .as_ref()
            .map_or_else(|| own_dir.clone(), |slot| slot.dir().to_owned());
        Self {
            context: context.clone(),
            commit: commit.clone(),
            stack,
            own_dir,
            files,
            slot,
            index: Mutex::default(),
            commands: Mutex::default(),
        }
    }

    /// Creates and fills the directories. With overlays, only the `owned` directories are copied.
    pub fn populate(&self, owned: &CopyScope) -> Result<()> {
        // If this process dies, the invalidated slot is never handed out again.
        if let Some(slot) = &self.slot {
            slot.invalidate()?;
        }
        let (tree, home) = if self.context.has_overlays() {
            (owned, &CopyScope::NOTHING)
        } else {
            (&CopyScope::Whole, &CopyScope::Whole)
        };
        let fill = || -> io::Result<()> {
            fs::create_dir(&self.own_dir)?;
            for part in LayerPart::BOTH {
                fs::create_dir_all(self.dir(part))?;
            }
            if tree.is_nothing() {
                return Ok(());
            }
            let old = self.context.copy_indexes.take_or_load(&self.files)?;
            let update = |old: DirCopy, part, scope| {
                old.update(&self.dir(part), &self.stack.merged(part), scope)
            };
            let tree = update(old.tree, LayerPart::Tree, tree)?;
            let home = update(old.home, LayerPart::Home, home)?;
            let new = CopyIndex::create(&self.files, tree, home)?;
            *self.index.lock() = Some(Arc::new(new));
            Ok(())
        };
        fill().with_path(&self.files)?;
        // Tests often create repositories of their own, which need the user's git identity. If
        // setup has run, the home already has this file as setup left it.
        if self.stack.setup_output().is_none() {
            let settings = self.dir(LayerPart::Home).join(".gitconfig");
            fs::write(&settings, self.context.config.repository.identity_config())
                .with_path(&settings)?;
        }
        Ok(())
    }

    fn index(&self) -> io::Result<Arc<CopyIndex>> {
        match self.index.lock().clone() {
            Some(index) => Ok(index),
            None => CopyIndex::load(&self.files).map(Arc::new),
        }
    }

    /// Returns the approximate disk space that the copied files take.
    pub fn copied_bytes(&self) -> u64 {
        self.index().map_or(0, |index| index.bytes())
    }

    /// Records that a command from [`Self::sandbox_command`] has no process left.
    pub fn record_end_of_command(&self) {
        self.commands.lock().ended += 1;
    }

    /// Whether everything that capturing needs is there. After a power cut it may not be.
    pub fn is_complete(&self) -> bool {
        CopyIndex::load(&self.files).is_ok() && self.dir(LayerPart::Tree).exists()
    }

    pub fn dir(&self, part: LayerPart) -> PathBuf {
        part.path_in(&self.files)
    }

    /// Returns a sandbox command that runs `script` in these directories, with no grants yet.
    pub fn sandbox_command(&self, script: &str) -> Result<SandboxCommand> {
        {
            let mut commands = self.commands.lock();
            commands.started += 1;
            commands.tree_changes = None;
        }
        let suffix = unique_name();
        let make = |name: &str| {
            let dir = self.own_dir.join(format!("{name}-{suffix}"));
            fs::create_dir(&dir).with_path(&self.own_dir).map(|()| dir)
        };
        let dir = |part, work| {
            let lower: Vec<_> = self
                .stack
                .merged(part)
                .0
                .into_iter()
                .map(|source| source.path)
                .collect();
            if self.context.has_overlays() && !lower.is_empty() {
                make(work).map(|work| SandboxDir::Overlay {
                    lower,
                    upper: self.dir(part),
                    work,
                })
            } else {
                Ok(SandboxDir::Writable(self.dir(part)))
            }
        };
        let config = &self.context.config;
        let tree = dir(LayerPart::Tree, "tree")?;
        let home = dir(LayerPart::Home, "home")?;
        let checkout = config.repository.root().to_owned();
        let mut command = SandboxCommand::new(
            self.context.secrets.restore_placeholders(script),
            tree,
            checkout.clone(),
            home,
            make(TEMPORARY)?,
        );
        command.mounts = self.context.objects.clone();
        command.hidden = vec![
            checkout,
            config.repository.common_dir().to_owned(),
            config.state_dir.clone(),
        ];
        Ok(command)
    }

    /// Returns the paths that commands have written or removed, except for those in `.git`.
    pub fn changed_paths(&self, part: LayerPart) -> Result<ChangedPaths> {
        self.find_changed_paths(part, CommandState::Ended)
    }

    fn find_changed_paths(&self, part: LayerPart, command: CommandState) -> Result<ChangedPaths> {
        let tracked = |path: &RepoPath| {
            let kind = self.context.config.repository.kind_at(&self.commit, path);
            // If git fails, the directory is treated as tracked. Searching it can only find more
            // changes.
            part == LayerPart::Tree
                && kind.map_or(true, |kind| {
                    matches!(kind, Some(EntryKind::Directory | EntryKind::Submodule))
                })
        };
        let find = || {
            self.index()?
                .part(part)
                .changed_paths(&self.dir(part), &tracked, command)
        };
        let ended_before = self.commands.lock().ended;
        let mut changed_paths = find().with_path(&self.files)?;
        if part == LayerPart::Tree {
            let mut commands = self.commands.lock();
            if commands.started == ended_before {
                commands.tree_changes = Some(changed_paths.clone());
            }
            for paths in [&mut changed_paths.written, &mut changed_paths.removed] {
                paths.retain(|path| !as_fs_path(path).starts_with(".git"));
            }
        }
        Ok(changed_paths)
    }

    /// Commits the changes in the tree.
    pub fn capture(&self, options: CaptureOptions<'_>) -> Result<CapturedChange> {
        let repository = &self.context.config.repository;
        self.with_capture_request(options, CommandState::Ended, |request| {
            repository.capture(request)
        })
    }

    /// Commits the changes in the tree while a command may still be making more.
    pub fn capture_while_running(&self, options: CaptureOptions<'_>) -> Result<CapturedChange> {
        let repository = &self.context.config.repository;
        self.with_capture_request(options, CommandState::Running, |request| {
            repository.capture_while_running(request)
        })
    }

    /// Describes the changes in the tree while a command may still be making more.
    pub fn preview(
        &self,
        options: CaptureOptions<'_>,
        preview: &mut EditPreview,
    ) -> Result<Option<Edits>> {
        self.with_capture_request(options, CommandState::Running, |request| {
            preview.of_worktree(request)
        })
    }

    fn with_capture_request<T>(
        &self,
        options: CaptureOptions<'_>,
        command: CommandState,
        use_request: impl FnOnce(&CaptureRequest<'_>) -> ropewalk_git::Result<T>,
    ) -> Result<T> {
        let CaptureOptions {
            writes,
            lower,
            excluded,
            message,
            stamp,
        } = options;
        let ChangedPaths {
            written, removed, ..
        } = self.find_changed_paths(LayerPart::Tree, command)?;
        Ok(use_request(&CaptureRequest {
            start: &self.commit,
            dir: &self.dir(LayerPart::Tree),
            lower,
            written: &written,
            removed: &removed,
            writes,
            excluded,
            secrets: &self.context.secrets,
            message,
            time: stamp,
        })?)
    }

    /// Returns the tracked files that commands have edited or deleted.
    pub fn changed_tracked_files(&self) -> Result<Vec<RepoPath>> {
        let tracked_only = CaptureOptions {
            writes: &PathSet::default(),
            lower: &[],
            excluded: &|_| true,
            message: "Changes to tracked files",
            stamp: CommitTime { seconds: 0 },
        };
        Ok(match self.capture(tracked_only)? {
            CapturedChange::Unchanged => Vec::new(),
            CapturedChange::Changed { changes, .. } => {
                changes.into_iter().map(|change| change.path).collect()
            }
            CapturedChange::InSubmodule { paths, .. } => paths,
            CapturedChange::Secret { path, .. } | CapturedChange::Refused { path, .. } => {
                vec![path]
            }
        })
    }

    /// Removes the directories. A slot is returned to its pool instead, without any file that a
    /// command wrote, that was carried, or that contains a secret.
    pub fn clear(&self) {
        if let Some(slot) = &self.slot
            && let Err(error) = self
                .reset_slot()
                .with_path(&self.files)
                .and_then(|bytes| slot.commit(bytes, ()))
        {
            tracing::warn!(%error, "a pooled worktree could not be reset, and will be removed");
        }
        remove_or_warn(&self.own_dir);
    }

    /// Like [`Self::clear`], but removes the slot too if a command was abandoned. Its processes are
    /// killed a moment later, and could write to the slot after it has been reset.
    pub fn clear_worktree(&self) {
        let CommandHistory { started, ended, .. } = *self.commands.lock();
        if started == ended {
            return self.clear();
        }
        remove_or_warn(&self.files);
        remove_or_warn(&self.own_dir);
    }

    /// Removes the private files from a slot, and returns the size of what is left, in bytes.
    fn reset_slot(&self) -> io::Result<u64> {
        let mut index = match self.index.lock().take().and_then(Arc::into_inner) {
            Some(index) => index,
            None => CopyIndex::load(&self.files)?,
        };
        let mut commands = std::mem::take(&mut *self.commands.lock());
        for part in LayerPart::BOTH {
            let dir = self.dir(part);
            let changes = match commands.tree_changes.take_if(|_| part == LayerPart::Tree) {
                Some(changes) => changes,
                None => index
                    .part(part)
                    .changed_paths(&dir, &|_| false, CommandState::Ended)?,
            };
            for touched in &changes.touched_dirs {
                index.part_mut(part).mark_changed(touched);
            }
            let mut private: Vec<&RepoPath> = changes.written.iter().collect();
            if part == LayerPart::Tree {
                private.extend(&self.context.config.spec.carry);
                private.extend(self.context.decrypted_files.iter().map(|(path, _)| path));
            }
            for (_, outputs) in self.stack.setups() {
                let in_part = outputs
                    .secret_files
                    .iter()
                    .filter(|(holder, _)| *holder == part);
                private.extend(in_part.map(|(_, path)| path));
            }
            for path in private {
                index.part_mut(part).mark_changed(as_fs_path(path));
                if let Some(location) = join_without_symlinks(&dir, path) {
                    file_tree::remove(&location)?;
                }
            }
        }
        if commands.ended < commands.started {
            // A process that is still being killed could change a file after the search above.
            index.set_checkpoints(Vec::new());
        }
        index.save_checkpoints(&self.files)?;
        let bytes = index.bytes();
        self.context.copy_indexes.insert(&self.files, index);
        Ok(bytes)
    }
}

/// What to capture, and how to commit it.
pub struct CaptureOptions<'a> {
    /// The paths that the worktree's package may write.
    pub writes: &'a PathSet,
    /// The trees of lower layers that may contain untracked ignore files.
    pub lower: &'a [PathBuf],
    /// Selects the untracked paths that are left out of the commit.
    pub excluded: &'a (dyn Fn(&RepoPath) -> bool + Sync),
    pub message: &'a str,
    pub stamp: CommitTime,
}
