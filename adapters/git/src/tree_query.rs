//! Reads and searches the files of a commit without checking it out.

use std::ops::ControlFlow;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use aho_corasick::AhoCorasick;
use bstr::ByteSlice;
use git2::Oid;
use ropewalk_types::{CommitId, PathChange, PathContent, PathSet, RepoPath};

use crate::Repository;
use crate::error::Result;
use crate::objects::{Mode, TreeEntry, blob_ids};
use crate::parallel::in_batches;
use crate::path::{MAX_SYMLINKS, RepoPathExt, root};

/// The type of an entry in a commit's tree.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum EntryKind {
    /// A regular file, executable or not.
    File,
    /// A symbolic link, whose blob is its target.
    Symlink,
    /// A directory, which git stores as a tree.
    Directory,
    /// A commit of another repository.
    Submodule,
}

impl From<Mode> for EntryKind {
    fn from(mode: Mode) -> Self {
        match mode {
            Mode::File | Mode::Executable => Self::File,
            Mode::Symlink => Self::Symlink,
            Mode::Directory => Self::Directory,
            Mode::Submodule => Self::Submodule,
        }
    }
}

/// How [`Repository::resolve_symlinks`] treats a symlink that is the last component of a path.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FinalSymlink {
    /// The path resolves to the symlink's target, as when a file is opened.
    Follow,
    /// The path resolves to the symlink itself, as when a file is deleted.
    NoFollow,
}

impl Repository {
    /// Returns the files that differ between two commits, in path order. Directories that are equal
    /// are not read.
    pub fn changes(&self, from: &CommitId, to: &CommitId) -> Result<Vec<PathChange>> {
        let changes = self
            .objects
            .diff_trees(self.tree_of(from)?, self.tree_of(to)?)?;
        Ok(changes.into_iter().map(Into::into).collect())
    }

    /// Returns a file's content or a symlink's target as it is stored, without filters or line
    /// ending conversion. Returns `None` if there is neither at `path`.
    pub fn read_file(&self, commit: &CommitId, path: &RepoPath) -> Result<Option<Vec<u8>>> {
        match self.objects.entry(self.tree_of(commit)?, path)? {
            Some(entry) if entry.mode.is_blob() => self.objects.read(entry.id).map(Some),
            _ => Ok(None),
        }
    }

    /// Returns the files of `commit` that are in `paths`. It reads only the directories under which
    /// the set may match.
    pub fn matching_files(&self, commit: &CommitId, paths: &PathSet) -> Result<Vec<RepoPath>> {
        let leaves = self.objects.leaves_in(self.tree_of(commit)?, paths)?;
        leaves.map(|leaf| leaf.map(|(path, _)| path)).collect()
    }

    /// Like [`Self::matching_files`], but leaves out symlinks and submodules.
    pub fn regular_files(&self, commit: &CommitId, paths: &PathSet) -> Result<Vec<RepoPath>> {
        let mut files = Vec::new();
        for leaf in self.objects.leaves_in(self.tree_of(commit)?, paths)? {
            let (path, entry) = leaf?;
            if entry.mode.is_file() {
                files.push(path);
            }
        }
        Ok(files)
    }

    /// Like [`Self::matching_files`], but also returns the object id of each file.
    pub fn blob_ids(&self, commit: &CommitId, paths: &PathSet) -> Result<Vec<(RepoPath, String)>> {
        let leaves = self.objects.leaves_in(self.tree_of(commit)?, paths)?;
        leaves
            .map(|leaf| leaf.map(|(path, entry)| (path, entry.id.to_string())))
            .collect()
    }

    /// Whether any file of `commit` is in `paths`. The search stops at the first match.
    pub fn has_matching_file(&self, commit: &CommitId, paths: &PathSet) -> Result<bool> {
        let mut leaves = self.objects.leaves_in(self.tree_of(commit)?, paths)?;
        Ok(leaves.next().transpose()?.is_some())
    }

    /// Returns the type of the entry at `path`, if there is one. Any path inside a submodule gives
    /// [`EntryKind::Submodule`].
    pub fn kind_at(&self, commit: &CommitId, path: &RepoPath) -> Result<Option<EntryKind>> {
        let reached = self.objects.deepest_entry(self.tree_of(commit)?, path)?;
        let found = reached.filter(|(at, entry)| at == path || entry.mode == Mode::Submodule);
        Ok(found.map(|(_, entry)| entry.mode.into()))
    }

    /// Identifies what `commit` contains at `path`, without reading any file.
    pub fn path_content(&self, commit: &CommitId, path: &RepoPath) -> Result<Option<PathContent>> {
        let entry = self.objects.entry(self.tree_of(commit)?, path)?;
        Ok(entry.map(|entry| match entry.mode {
            Mode::Directory => PathContent::Directory,
            _ => PathContent::File(entry.id.to_string()),
        }))
    }

    /// Lists the entries of `dir`, or of the root for `None`, with their full paths. The list is
    /// empty if there is no such directory.
    pub fn children(
        &self,
        commit: &CommitId,
        dir: Option<&RepoPath>,
    ) -> Result<Vec<(RepoPath, EntryKind)>> {
        let dir = dir.cloned().unwrap_or_else(root);
        let entry = self.objects.entry(self.tree_of(commit)?, &dir)?;
        let tree = self.objects.tree(entry.and_then(TreeEntry::as_dir))?;
        Ok(tree
            .iter()
            .map(|(name, entry)| (dir.child(name), entry.mode.into()))
            .collect())
    }

    /// Resolves the symlinks in `path` within `commit`, whether or not anything exists at the
    /// result. The host's files are never consulted.
    ///
    /// Returns `None` if the path leads out of the tree, into `.git`, or into a loop.
    pub fn resolve_symlinks(
        &self,
        commit: &CommitId,
        path: &RepoPath,
        last: FinalSymlink,
    ) -> Result<Option<RepoPath>> {
        let reversed = |path: &[u8]| path.rsplit_str("/").map(<[u8]>::to_vec).collect::<Vec<_>>();
        let tree = self.tree_of(commit)?;
        // This is a stack, with the next component on top.
        let mut remaining = reversed(path.as_bytes());
        let mut resolved = root();
        let mut links = 0;
        while let Some(name) = remaining.pop() {
            match name.as_slice() {
                b"" | b"." => continue,
                b".." if resolved.is_root() => return Ok(None),
                name if name.eq_ignore_ascii_case(b".git") => return Ok(None),
                b".." => resolved = resolved.parent(),
                name => resolved = resolved.child(name),
            }
            if let Some(entry) = self.objects.entry(tree, &resolved)?
                && entry.mode == Mode::Symlink
                && (!remaining.is_empty() || last == FinalSymlink::Follow)
            {
                let target = self.objects.read(entry.id)?;
                links += 1;
                if target.starts_with(b"/") || links > MAX_SYMLINKS {
                    return Ok(None);
                }
                resolved = resolved.parent();
                remaining.extend(reversed(&target));
            }
        }
        Ok(Some(resolved))
    }

    /// Calls `visit` with the path and stored content of each regular file of `commit` that is in
    /// `paths`, until `visit` breaks.
    pub fn visit_files(
        &self,
        commit: &CommitId,
        paths: &PathSet,
        mut visit: impl FnMut(&RepoPath, &[u8]) -> ControlFlow<()>,
    ) -> Result<()> {
        let leaves = self.objects.leaves_in(self.tree_of(commit)?, paths)?;
        let mut files = leaves.collect::<Result<Vec<_>>>()?;
        files.retain(|(_, entry)| entry.mode.is_file());
        self.objects.fetch_missing(blob_ids(&files))?;
        for (path, entry) in files {
            let flow = self
                .objects
                .with_content(entry.id, |content| visit(&path, content))?;
            if flow.is_break() {
                break;
            }
        }
        Ok(())
    }

    /// Returns, for each of `values`, whether any file of `commit` contains it. Files are searched
    /// as they are stored, so a value that is only in an encrypted file is not found.
    pub fn contains_strings(&self, commit: &CommitId, values: &[&str]) -> Result<Vec<bool>> {
        self.tree_contains_strings(self.tree_of(commit)?, values)
    }

    pub(crate) fn tree_contains_strings(&self, tree: Oid, values: &[&str]) -> Result<Vec<bool>> {
        if values.is_empty() {
            return Ok(Vec::new());
        }
        let finder =
            AhoCorasick::new(values).expect("values are far smaller than the automaton's limit");
        let leaves = self.objects.leaves(tree, &root())?;
        let mut blobs: Vec<_> = blob_ids(&leaves).collect();
        self.objects.fetch_missing(blobs.iter().copied())?;
        let found: Vec<_> = values.iter().map(|_| AtomicBool::new(false)).collect();
        let search = |content: &[u8]| {
            // This test is much faster than the overlapping search, and nearly always fails.
            if finder.is_match(content) {
                for hit in finder.find_overlapping_iter(content) {
                    found[hit.pattern()].store(true, Relaxed);
                }
            }
        };
        in_batches(&mut blobs, |batch| {
            batch
                .iter()
                .try_for_each(|id| self.objects.with_content(*id, search))
        })?;
        Ok(found.into_iter().map(AtomicBool::into_inner).collect())
    }
}
