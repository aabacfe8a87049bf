//! Copies a stack's files into a real directory, reusing what is already there, and finds out what
//! a command has changed in that directory since.

use std::collections::{BTreeMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Metadata};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{io, iter, thread};

use ropewalk_sandbox::{file_tree, whiteout};
use ropewalk_types::RepoPath;
use rustix::fs::{AtFlags, Mode, OFlags};
use serde::{Deserialize, Serialize};

use super::merged_dir::{MergedDir, MergedEntry};
use crate::fs_util::{make_accessible, to_repo_path};

/// How much of a directory is copied.
pub enum CopyScope {
    Whole,
    /// Only these entries are copied. The directory is an overlay's upper layer, so the other
    /// entries show through from below.
    Only(BTreeMap<OsString, CopyScope>),
}

impl CopyScope {
    pub const NOTHING: Self = Self::Only(BTreeMap::new());

    pub fn is_nothing(&self) -> bool {
        matches!(self, Self::Only(names) if names.is_empty())
    }

    /// Lists the entries of `merged` that are in scope, each with its own scope.
    fn select(&self, merged: &MergedDir) -> io::Result<BTreeMap<OsString, (MergedEntry, &Self)>> {
        if self.is_nothing() {
            return Ok(BTreeMap::new());
        }
        let scope_of = |name: &OsString| match self {
            Self::Whole => Some(self),
            Self::Only(names) => names.get(name),
        };
        let listed = merged.list()?.into_iter();
        Ok(listed
            .filter_map(|(name, merged_entry)| {
                scope_of(&name).map(|scope| (name, (merged_entry, scope)))
            })
            .collect())
    }

    /// Subtracts the cost of a copy from `budget_bytes`, and returns what is left. Returns `None`
    /// as soon as the budget runs out.
    pub fn remaining_budget(
        &self,
        merged: &MergedDir,
        mut budget_bytes: u64,
    ) -> io::Result<Option<u64>> {
        /// Creating a file takes about as long as copying this many bytes.
        const BYTES_PER_FILE: u64 = 32 << 10;
        for (merged_entry, scope) in self.select(merged)?.into_values() {
            let left = match merged_entry {
                MergedEntry::File(source) => {
                    budget_bytes.checked_sub(source.path.symlink_metadata()?.len())
                }
                MergedEntry::Dir(merged) => scope.remaining_budget(&merged, budget_bytes)?,
            };
            match left.and_then(|left| left.checked_sub(BYTES_PER_FILE)) {
                Some(left) => budget_bytes = left,
                None => return Ok(None),
            }
        }
        Ok(Some(budget_bytes))
    }
}

/// A record of what was copied into a directory. The default value describes an overlay's empty
/// upper layer.
#[derive(Default, Serialize, Deserialize)]
pub struct DirCopy {
    /// Whether all of the directory was copied, rather than selected entries.
    whole: bool,
    copies: BTreeMap<OsString, CopiedEntry>,
    /// `None` if anything in or below the directory may differ from what was copied. It is stored
    /// by [`Self::checkpoints`], so that the format of the other fields stays as it was released.
    #[serde(skip)]
    checkpoint: Option<Checkpoint>,
}

/// The state of a directory just after all of it was copied.
#[derive(Clone, Serialize, Deserialize)]
pub struct Checkpoint {
    /// The layers that it was copied from. The same layers always have the same content.
    layers: Vec<u64>,
    /// The directory's own stamp, which changes when an entry is added, removed or renamed.
    stamp: FileStamp,
}

#[derive(Serialize, Deserialize)]
enum CopiedEntry {
    File { layer: u64, state: FileStamp },
    Dir(DirCopy),
}

/// File metadata that differs after any change to the file, because no command can set a ctime.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct FileStamp {
    inode: u64,
    bytes: u64,
    changed: (i64, i64),
}

impl FileStamp {
    pub fn of(file: &Metadata) -> Self {
        Self {
            inode: file.ino(),
            bytes: file.len(),
            changed: (file.ctime(), file.ctime_nsec()),
        }
    }

    /// Reads the stamp of an entry of `dir`, which saves the kernel from resolving a whole path.
    fn at(dir: &File, name: &OsStr) -> Option<Self> {
        let file = rustix::fs::statat(dir, name, AtFlags::SYMLINK_NOFOLLOW).ok()?;
        Some(Self {
            inode: file.st_ino,
            bytes: file.st_size as u64,
            changed: (file.st_ctime, file.st_ctime_nsec as i64),
        })
    }
}

/// The paths that a command has changed in a directory.
#[derive(Clone, Default)]
pub struct ChangedPaths {
    /// Files, whiteouts, and directories that are entirely new.
    pub written: Vec<RepoPath>,
    /// Everything that was at or under these paths is gone, unless `written` has it again.
    pub removed: Vec<RepoPath>,
    /// The copied directories whose own entries, mode or time may have changed.
    pub touched_dirs: Vec<PathBuf>,
}

/// Whether the command whose changes are looked for is still at work.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CommandState {
    Running,
    Ended,
}

impl CommandState {
    /// Restores the permissions that a command took from a directory, unless it could still notice.
    fn prepare_to_list(self, dir: &Path) -> io::Result<()> {
        match self {
            Self::Running => Ok(()),
            Self::Ended => make_accessible(dir),
        }
    }
}

impl DirCopy {
    /// Makes `dir` contain exactly the part of `merged` that is in `scope`. `self` describes the
    /// previous copy into `dir`, whose unchanged files are left in place.
    pub fn update(mut self, dir: &Path, merged: &MergedDir, scope: &CopyScope) -> io::Result<Self> {
        let whole = matches!(scope, CopyScope::Whole);
        let layers: Vec<u64> = merged.0.iter().map(|source| source.layer).collect();
        let is_current = |checkpoint: &Checkpoint| checkpoint.layers == layers;
        if whole && self.checkpoint.as_ref().is_some_and(is_current) {
            return Ok(self);
        }
        let wanted = scope.select(merged)?;
        let mut reusable = BTreeMap::new();
        make_accessible(dir)?;
        for entry in fs::read_dir(dir)? {
            let entry = entry?;
            let name = entry.file_name();
            let reuse = match (wanted.get(&name), self.copies.remove(&name)) {
                (
                    Some((MergedEntry::File(source), _)),
                    Some(CopiedEntry::File { layer, state }),
                ) => {
                    let same = layer == source.layer && state == FileStamp::of(&entry.metadata()?);
                    same.then_some(CopiedEntry::File { layer, state })
                }
                (Some((MergedEntry::Dir(_), _)), Some(CopiedEntry::Dir(copied))) => copied
                    .still_describes(&entry, CommandState::Ended)?
                    .then_some(CopiedEntry::Dir(copied)),
                _ => None,
            };
            match reuse {
                Some(copy) => {
                    reusable.insert(name, copy);
                }
                None => file_tree::remove(&entry.path())?,
            }
        }

        let mut copies = BTreeMap::new();
        for (name, (merged_entry, scope)) in wanted {
            let location = || dir.join(&name);
            let copy = match (merged_entry, reusable.remove(&name)) {
                (MergedEntry::File(_), Some(copy)) => copy,
                (MergedEntry::File(source), None) => {
                    file_tree::copy(&source.path, &location())?;
                    CopiedEntry::File {
                        layer: source.layer,
                        state: FileStamp::of(&location().symlink_metadata()?),
                    }
                }
                (MergedEntry::Dir(merged), reused) => {
                    let copied = match reused {
                        Some(CopiedEntry::Dir(copied)) => copied,
                        _ => {
                            fs::create_dir(location())?;
                            Self::default()
                        }
                    };
                    let mut copied = copied.update(&location(), &merged, scope)?;
                    if copied.whole && !whole {
                        whiteout::mark_opaque(&location())?;
                        // The mark has changed the directory's stamp.
                        copied.checkpoint = None;
                    }
                    CopiedEntry::Dir(copied)
                }
            };
            copies.insert(name, copy);
        }
        if let Some(source) = merged.0.first() {
            match_dir_metadata(dir, &source.path.metadata()?)?;
        }
        let stamp = FileStamp::of(&dir.symlink_metadata()?);
        Ok(Self {
            whole,
            copies,
            checkpoint: whole.then_some(Checkpoint { layers, stamp }),
        })
    }

    /// Records that `path` may have changed, so that the next update compares it with its source.
    pub fn mark_changed(&mut self, path: &Path) {
        self.checkpoint = None;
        let mut names = path.iter();
        if let Some(CopiedEntry::Dir(inner)) =
            names.next().and_then(|name| self.copies.get_mut(name))
        {
            inner.mark_changed(names.as_path());
        }
    }

    /// Appends the checkpoint of this directory to `all`, followed by those below it.
    pub fn checkpoints<'a>(&'a self, all: &mut Vec<&'a Option<Checkpoint>>) {
        all.push(&self.checkpoint);
        for copy in self.copies.values() {
            if let CopiedEntry::Dir(inner) = copy {
                inner.checkpoints(all);
            }
        }
    }

    /// Replaces the checkpoints with those from `all`, which is in the order of
    /// [`Self::checkpoints`]. Once `all` has ended, the other directories have none.
    pub fn set_checkpoints(&mut self, all: &mut impl Iterator<Item = Option<Checkpoint>>) {
        self.checkpoint = all.next().flatten();
        for copy in self.copies.values_mut() {
            if let CopiedEntry::Dir(inner) = copy {
                inner.set_checkpoints(all);
            }
        }
    }

    /// Whether `entry` is still the directory that was copied, and no command has replaced it.
    fn still_describes(&self, entry: &fs::DirEntry, command: CommandState) -> io::Result<bool> {
        if !entry.file_type()?.is_dir() {
            return Ok(false);
        }
        command.prepare_to_list(&entry.path())?;
        Ok(self.whole || !whiteout::is_opaque(&entry.path()))
    }

    /// Returns the approximate disk space that the copies take.
    pub fn bytes(&self) -> u64 {
        const BLOCK_BYTES: u64 = 4096;
        let bytes = |copy: &CopiedEntry| match copy {
            CopiedEntry::File { state, .. } => state.bytes.next_multiple_of(BLOCK_BYTES),
            CopiedEntry::Dir(copied) => copied.bytes() + BLOCK_BYTES,
        };
        self.copies.values().map(bytes).sum()
    }

    /// Compares `root` with what was copied there. In an overlay's upper layer, replaced
    /// directories are looked for only inside the directories that are `tracked`.
    pub fn changed_paths(
        &self,
        root: &Path,
        tracked: &dyn Fn(&RepoPath) -> bool,
        command: CommandState,
    ) -> io::Result<ChangedPaths> {
        let mut search = ChangeSearch {
            command,
            root,
            tracked,
            unchanged_dirs: self.unchanged_dirs(root),
            changed_paths: ChangedPaths::default(),
        };
        search.compare(self, Path::new(""))?;
        Ok(search.changed_paths)
    }

    /// Returns the directories under `root` for which [`Self::has_same_entries`] holds. This takes
    /// one system call for each file, so a large tree is divided among several threads.
    fn unchanged_dirs(&self, root: &Path) -> HashSet<PathBuf> {
        const MIN_DIRS_PER_THREAD: usize = 200;
        let mut dirs = vec![(PathBuf::new(), self)];
        let mut next = 0;
        while let Some((path, copied)) = dirs.get(next).cloned() {
            for (name, copy) in &copied.copies {
                if let CopiedEntry::Dir(inner) = copy {
                    dirs.push((path.join(name), inner));
                }
            }
            next += 1;
        }
        let next = AtomicUsize::new(0);
        let search = || {
            let claimed = iter::from_fn(|| dirs.get(next.fetch_add(1, Ordering::Relaxed)));
            let same = claimed.filter(|(path, copied)| copied.has_same_entries(&root.join(path)));
            Vec::from_iter(same.map(|(path, _)| path.clone()))
        };
        let extra_threads = match dirs.len() / MIN_DIRS_PER_THREAD {
            0 => 0,
            wanted => wanted.min(thread::available_parallelism().map_or(1, usize::from) - 1),
        };
        thread::scope(|scope| {
            let spawn = |_| thread::Builder::new().spawn_scoped(scope, search);
            let others: Vec<_> = (0..extra_threads).flat_map(spawn).collect();
            let own = search();
            let others = others.into_iter().flat_map(|other| other.join()).flatten();
            others.chain(own).collect()
        })
    }

    /// Whether `dir` and the files directly in it are unchanged. This does not list the directory,
    /// which would take about as long again.
    fn has_same_entries(&self, dir: &Path) -> bool {
        let Some(checkpoint) = &self.checkpoint else {
            return false;
        };
        // A command may have put anything at this path, so it is opened only as a handle.
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let Ok(handle) = rustix::fs::open(dir, flags, Mode::empty()).map(File::from) else {
            return false;
        };
        let is_same = |(name, copy): (&OsString, &CopiedEntry)| match copy {
            CopiedEntry::File { state, .. } => FileStamp::at(&handle, name).as_ref() == Some(state),
            CopiedEntry::Dir(_) => true,
        };
        let stamp = handle.metadata().map(|metadata| FileStamp::of(&metadata));
        stamp.is_ok_and(|stamp| stamp == checkpoint.stamp) && self.copies.iter().all(is_same)
    }
}

/// Gives `dir` the mode and time of its source. Build tools compare the times of directories too.
fn match_dir_metadata(dir: &Path, source: &Metadata) -> io::Result<()> {
    let found = dir.metadata()?;
    let mode = source.mode() | 0o700;
    if found.mode() != mode {
        fs::set_permissions(dir, fs::Permissions::from_mode(mode))?;
    }
    if found.modified()? != source.modified()? {
        File::open(dir)?.set_modified(source.modified()?)?;
    }
    Ok(())
}

/// The state of one walk by [`DirCopy::changed_paths`].
struct ChangeSearch<'a> {
    command: CommandState,
    root: &'a Path,
    tracked: &'a dyn Fn(&RepoPath) -> bool,
    /// The directories that have the same entries as before, and in which no file has changed.
    unchanged_dirs: HashSet<PathBuf>,
    changed_paths: ChangedPaths,
}

impl ChangeSearch<'_> {
    fn compare(&mut self, copied: &DirCopy, dir: &Path) -> io::Result<()> {
        // A preview leaves out the directories of setup's output, which can be huge.
        let is_below_root = dir.parent().is_some();
        if self.command == CommandState::Running
            && is_below_root
            && !(self.tracked)(&to_repo_path(dir))
        {
            return Ok(());
        }
        if !self.unchanged_dirs.contains(dir) {
            self.changed_paths.touched_dirs.push(dir.to_owned());
            return self.compare_entries(copied, dir);
        }
        for (name, copy) in &copied.copies {
            if let CopiedEntry::Dir(inner) = copy {
                self.compare(inner, &dir.join(name))?;
            }
        }
        Ok(())
    }

    fn compare_entries(&mut self, copied: &DirCopy, dir: &Path) -> io::Result<()> {
        self.command.prepare_to_list(&self.root.join(dir))?;
        let mut missing: BTreeMap<_, _> = copied.copies.iter().collect();
        for entry in fs::read_dir(self.root.join(dir))? {
            let entry = entry?;
            let name = entry.file_name();
            let is_dir = entry.file_type()?.is_dir();
            let path = || dir.join(&name);
            match missing.remove(&name) {
                Some(CopiedEntry::File { state, .. })
                    if *state == FileStamp::of(&entry.metadata()?) =>
                {
                    continue;
                }
                Some(CopiedEntry::File { .. }) if !is_dir => {}
                Some(CopiedEntry::Dir(inner)) if inner.still_describes(&entry, self.command)? => {
                    self.compare(inner, &path())?;
                    continue;
                }
                Some(_) => self.changed_paths.removed.push(to_repo_path(&path())),
                None if is_dir && !copied.whole => self.find_replaced(&path())?,
                None => {}
            }
            self.changed_paths.written.push(to_repo_path(&path()));
        }
        self.changed_paths
            .removed
            .extend(missing.keys().map(|name| to_repo_path(&dir.join(name))));
        Ok(())
    }

    /// Looks for opaque directories, which an overlay creates when a command deletes a directory
    /// and then creates it again.
    fn find_replaced(&mut self, dir: &Path) -> io::Result<()> {
        let location = self.root.join(dir);
        let path = to_repo_path(dir);
        self.command.prepare_to_list(&location)?;
        if whiteout::is_opaque(&location) {
            self.changed_paths.removed.push(path);
        } else if (self.tracked)(&path) {
            for entry in fs::read_dir(location)? {
                let entry = entry?;
                if entry.file_type()?.is_dir() {
                    self.find_replaced(&dir.join(entry.file_name()))?;
                }
            }
        }
        Ok(())
    }
}
