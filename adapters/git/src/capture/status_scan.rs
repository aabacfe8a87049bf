//! Finds the files to capture and the tracked files that were deleted, much as `git status` does.
//! The only files that it reads are ignore files.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, SystemTime};

use git2::Oid;
use gix_ignore::glob::Pattern;
use ropewalk_types::RepoPath;

use super::CaptureResult;
use super::scope::Scope;
use crate::error::Result;
use crate::objects::{Mode, TreeEntry};
use crate::path::{RepoPathExt, is_unsafe_name, root, rule_matches};

/// Caches that tools leave next to the code. They are ignored, because no project means to commit
/// them.
const TOOL_CACHES: [&str; 17] = [
    "__pycache__",
    ".coverage",
    ".DS_Store",
    ".dmypy.json",
    ".eslintcache",
    ".hypothesis",
    ".ipynb_checkpoints",
    ".mypy_cache",
    ".nox",
    ".nyc_output",
    ".parcel-cache",
    ".pytest_cache",
    ".pytype",
    ".ruff_cache",
    ".sass-cache",
    ".stylelintcache",
    ".tox",
];

/// A regular file or symlink that the worker left.
pub(super) struct FoundFile {
    pub mode: Mode,
    pub bytes: u64,
    /// The file's ctime, which no command can set.
    pub changed_at: SystemTime,
    /// What the worker started with at this path, unless that was a directory.
    pub old: Option<TreeEntry>,
}

/// What a scan found in one scope.
#[derive(Default)]
pub(super) struct Status {
    pub files: BTreeMap<RepoPath, FoundFile>,
    /// Tracked paths that were deleted, unless they are also in `files`.
    pub deleted: BTreeSet<RepoPath>,
}

/// Whether an untracked path is captured. Everything in an ignored or excluded directory is ignored
/// or excluded too.
#[derive(Clone, Copy, PartialEq, Eq)]
enum IgnoreStatus {
    Included,
    /// The path is captured only if `writes` names it.
    Ignored,
    /// The path is never captured.
    Excluded,
}

/// What the scan found at one path on disk.
#[derive(Clone, Copy)]
enum DiskEntry {
    Directory(IgnoreStatus),
    /// A directory where the tree has a submodule at this commit.
    Submodule(Oid),
    /// A file, a symlink, or a directory in which nothing can be captured.
    Leaf,
    /// Nothing, or something that git cannot store, such as a socket.
    Missing,
}

struct StatusScan<'s, 'a> {
    scope: &'s Scope<'a>,
    status: Status,
    visited: HashMap<RepoPath, DiskEntry>,
    /// The directories whose entries have been listed.
    listed: BTreeSet<RepoPath>,
    /// Each directory's ignore rules, from the lowest precedence to the highest.
    ignore_rules: HashMap<RepoPath, Vec<Pattern>>,
    submodules: BTreeMap<RepoPath, Scope<'a>>,
    /// The paths that `writes` names without a wildcard, and the directories above them.
    named: BTreeSet<RepoPath>,
}

/// Scans one scope. Also returns the scopes of the submodules in it that the worker touched.
pub(super) fn scan<'a>(scope: &Scope<'a>) -> CaptureResult<(Status, Vec<Scope<'a>>)> {
    let mut named = BTreeSet::new();
    for path in scope.request.writes.literals() {
        named.extend(path.self_and_ancestors());
    }
    let mut scan = StatusScan {
        scope,
        status: Status::default(),
        visited: HashMap::new(),
        listed: BTreeSet::new(),
        ignore_rules: HashMap::new(),
        submodules: BTreeMap::new(),
        named,
    };
    scope.check_read(&root(), scope.metadata(&root()))?;
    scan.visited
        .insert(root(), DiskEntry::Directory(IgnoreStatus::Included));
    for path in &scope.removed {
        scan.remove(path)?;
    }
    for path in &scope.written {
        scan.walk(path)?;
    }
    Ok((scan.status, scan.submodules.into_values().collect()))
}

impl<'a> StatusScan<'_, 'a> {
    /// Returns the scope of the submodule at `path`, creating it on first use.
    fn submodule(&mut self, path: &RepoPath, commit: Oid) -> Result<&mut Scope<'a>> {
        if !self.submodules.contains_key(path) {
            let mut inner = self.scope.submodule(path, commit)?;
            if self.scope.is_removed(path) {
                inner.removed.insert(root());
            }
            self.submodules.insert(path.clone(), inner);
        }
        Ok(self
            .submodules
            .get_mut(path)
            .expect("the scope was just inserted"))
    }

    /// Records that everything tracked at or under `path` was deleted.
    fn remove(&mut self, path: &RepoPath) -> CaptureResult<()> {
        let objects = &self.scope.repository.objects;
        match objects.deepest_entry(self.scope.tree, path)? {
            Some((at, entry)) if at != *path && entry.mode == Mode::Submodule => {
                if !self.status.deleted.contains(&at) {
                    let inner = self.submodule(&at, entry.id)?;
                    inner.removed.insert(path.relative_to(&at));
                }
            }
            _ => {
                let leaves = objects.leaves(self.scope.tree, path)?;
                self.status
                    .deleted
                    .extend(leaves.into_iter().map(|(path, _)| path));
            }
        }
        Ok(())
    }

    /// Visits the directories above a written path, the path itself, and everything under it.
    fn walk(&mut self, start: &RepoPath) -> CaptureResult<()> {
        let scope = self.scope;
        let mut inherited = IgnoreStatus::Included;
        for parent in start.parent_dirs() {
            match self.visit(&parent, inherited)? {
                DiskEntry::Directory(status) => inherited = status,
                DiskEntry::Submodule(commit) => {
                    let inner = self.submodule(&parent, commit)?;
                    inner.written.insert(start.relative_to(&parent));
                    return Ok(());
                }
                DiskEntry::Leaf | DiskEntry::Missing => return self.remove(start),
            }
        }
        let mut pending = vec![(start.clone(), inherited)];
        while let Some((path, inherited)) = pending.pop() {
            match self.visit(&path, inherited)? {
                DiskEntry::Directory(status) if self.listed.insert(path.clone()) => {
                    for entry in scope.check_read(&path, fs::read_dir(scope.host_path(&path)))? {
                        let name = scope.check_read(&path, entry)?.file_name();
                        pending.push((path.child(name.as_bytes()), status));
                    }
                }
                DiskEntry::Submodule(commit) => {
                    self.submodule(&path, commit)?.written.insert(root());
                }
                DiskEntry::Missing => self.remove(&path)?,
                DiskEntry::Directory(_) | DiskEntry::Leaf => {}
            }
        }
        Ok(())
    }

    /// Examines `path` unless it has been examined before. `inherited` is the ignore status of its
    /// directory.
    fn visit(&mut self, path: &RepoPath, inherited: IgnoreStatus) -> CaptureResult<DiskEntry> {
        if let Some(entry) = self.visited.get(path) {
            return Ok(*entry);
        }
        let entry = match path.file_name() {
            b".git" | b"" | b"." | b".." => DiskEntry::Leaf,
            _ => self.examine(path, inherited)?,
        };
        self.visited.insert(path.clone(), entry);
        Ok(entry)
    }

    /// Compares what is on disk at `path` with what is tracked there, and updates the status.
    fn examine(&mut self, path: &RepoPath, inherited: IgnoreStatus) -> CaptureResult<DiskEntry> {
        let scope = self.scope;
        let Some(metadata) = scope.check_read(path, scope.metadata(path))? else {
            return Ok(DiskEntry::Missing);
        };
        let Some(mode) = Mode::from_bits(metadata.mode()) else {
            return Ok(DiskEntry::Missing);
        };
        let is_dir = mode == Mode::Directory;
        let tracked = scope.tracked(path)?;
        if let Some(tracked) = tracked
            && tracked.mode == Mode::Submodule
            && is_dir
        {
            self.status.deleted.remove(path);
            return Ok(DiskEntry::Submodule(tracked.id));
        }
        let old = tracked.filter(|old| (old.mode == Mode::Directory) == is_dir);
        if old != tracked {
            // A file has replaced a directory, or a directory has replaced a file.
            self.remove(path)?;
        }

        let ignore_status = self.ignore_status(path, inherited, is_dir)?;
        let is_wanted = match ignore_status {
            IgnoreStatus::Included => true,
            IgnoreStatus::Ignored if is_dir => self.named.contains(&scope.full_path(path)),
            IgnoreStatus::Ignored => scope.request.writes.has_literal(&scope.full_path(path)),
            IgnoreStatus::Excluded => false,
        };
        if !is_wanted && old.is_none() {
            return Ok(DiskEntry::Leaf);
        }
        let is_gitmodules_symlink =
            mode == Mode::Symlink && path.file_name().eq_ignore_ascii_case(b".gitmodules");
        if is_unsafe_name(path.file_name()) || is_gitmodules_symlink {
            return Err(scope.refuse(path, "has a name that git does not allow"));
        }
        if is_dir {
            return Ok(DiskEntry::Directory(ignore_status));
        }
        let seconds = metadata.ctime().try_into().unwrap_or_default();
        let file = FoundFile {
            mode,
            bytes: metadata.len(),
            changed_at: SystemTime::UNIX_EPOCH
                + Duration::new(seconds, metadata.ctime_nsec() as u32),
            old,
        };
        self.status.files.insert(path.clone(), file);
        Ok(DiskEntry::Leaf)
    }

    fn ignore_status(
        &mut self,
        path: &RepoPath,
        inherited: IgnoreStatus,
        is_dir: bool,
    ) -> Result<IgnoreStatus> {
        let is_excluded = self.scope.request.excluded;
        if inherited == IgnoreStatus::Excluded || is_excluded(&self.scope.full_path(path)) {
            return Ok(IgnoreStatus::Excluded);
        }
        let is_cache = TOOL_CACHES
            .iter()
            .any(|name| name.as_bytes() == path.file_name());
        if inherited == IgnoreStatus::Ignored || is_cache || self.is_ignored(path, is_dir)? {
            return Ok(IgnoreStatus::Ignored);
        }
        Ok(IgnoreStatus::Included)
    }

    /// Applies git's ignore rules, of which the last matching rule in the nearest directory
    /// decides.
    fn is_ignored(&mut self, path: &RepoPath, is_dir: bool) -> Result<bool> {
        for dir in path.parent().self_and_ancestors() {
            if !self.ignore_rules.contains_key(&dir) {
                let rules = self.read_ignore_rules(&dir)?;
                self.ignore_rules.insert(dir.clone(), rules);
            }
            let mut rules = self.ignore_rules[&dir].iter();
            if let Some(rule) = rules.rfind(|rule| rule_matches(rule, &dir, path, is_dir)) {
                return Ok(!rule.is_negative());
            }
        }
        Ok(false)
    }

    /// Reads a directory's `.gitignore`. At the root, the user's own ignore files come before it.
    fn read_ignore_rules(&self, dir: &RepoPath) -> Result<Vec<Pattern>> {
        let gitignore = self.scope.rule_file(&dir.child(".gitignore"))?;
        let user_files: &[Vec<u8>] = if dir.is_root() {
            &self.scope.repository.config.excludes
        } else {
            &[]
        };
        let rules = user_files
            .iter()
            .chain(&gitignore)
            .flat_map(|text| gix_ignore::parse(text, false));
        Ok(rules.map(|(pattern, ..)| pattern).collect())
    }
}
