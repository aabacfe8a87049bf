//! Compares two commits file by file, for a person to read.
//!
//! Unlike a patch for `git apply`, the comparison follows renames and leaves out binary content.
//! Only a file's content decides whether it is binary, so a change to `.gitattributes` cannot hide
//! any lines.

use std::collections::{BTreeMap, HashMap};

use bstr::ByteSlice;
use ropewalk_types::{ChangeKind, CommitId, RepoPath};

use crate::Repository;
use crate::convert::looks_binary;
use crate::error::Result;
use crate::objects::{EntryChange, Mode, TreeEntry};
use crate::parallel::in_batches;
use crate::patch::hunks_between;

/// How one file differs between two commits.
#[derive(Debug, Clone)]
pub struct FileDiff {
    /// The file's new path, or its old path if it was deleted.
    pub path: RepoPath,
    /// The file's old path, if it was renamed.
    pub renamed_from: Option<RepoPath>,
    /// The file before the change, unless it was added.
    pub old: Option<FileVersion>,
    /// The file after the change, unless it was deleted.
    pub new: Option<FileVersion>,
    /// Whether either version is binary. Such a file has no lines.
    pub is_binary: bool,
    /// Whether the older commit gives the file the attribute `linguist-generated` or `-diff`.
    pub is_generated: bool,
    /// The number of added lines.
    pub added: usize,
    /// The number of removed lines.
    pub removed: usize,
}

/// A file, symlink or submodule as one commit has it.
#[derive(Debug, Clone, Copy)]
pub struct FileVersion {
    entry: TreeEntry,
    /// The size of the content.
    pub bytes: usize,
}

impl FileVersion {
    /// The mode that git stores, such as `0o100755` for an executable file.
    pub fn mode(self) -> u32 {
        self.entry.mode as u32
    }
}

impl FileDiff {
    /// Whether the file was added, deleted or modified. A renamed file counts as modified.
    pub fn kind(&self) -> ChangeKind {
        match (self.old, self.new) {
            (None, _) => ChangeKind::Added,
            (_, None) => ChangeKind::Deleted,
            _ => ChangeKind::Modified,
        }
    }

    /// The lines that `git diff` prints before the hunks, without those that repeat the paths.
    fn header(&self) -> String {
        let name = |path: &RepoPath| path.to_string().replace('\n', "␊");
        let path = name(&self.path);
        let old_path = name(self.renamed_from.as_ref().unwrap_or(&self.path));
        let mut header = format!("diff --git a/{old_path} b/{path}\n");
        header += &match (
            self.old.map(FileVersion::mode),
            self.new.map(FileVersion::mode),
        ) {
            (None, Some(new)) => format!("new file mode {new:o}\n"),
            (Some(old), None) => format!("deleted file mode {old:o}\n"),
            (Some(old), Some(new)) if old != new => format!("old mode {old:o}\nnew mode {new:o}\n"),
            _ => String::new(),
        };
        if self.renamed_from.is_some() {
            header += &format!("rename from {old_path}\nrename to {path}\n");
        }
        if self.is_binary {
            header += &format!("Binary files a/{old_path} and b/{path} differ\n");
        }
        header
    }
}

impl Repository {
    /// Lists every file that differs between two commits, in path order.
    pub fn file_diffs(&self, from: &CommitId, to: &CommitId) -> Result<Vec<FileDiff>> {
        let old_tree = self.tree_of(from)?;
        let changes = self.objects.diff_trees(old_tree, self.tree_of(to)?)?;
        let entries = changes.iter().flat_map(|change| [change.old, change.new]);
        let blobs = entries.flatten().filter(|entry| entry.mode.is_blob());
        self.objects.fetch_missing(blobs.map(|entry| entry.id))?;

        let mut renames = self.renames(from, to, &changes)?;
        let mut changes: BTreeMap<_, _> = changes
            .into_iter()
            .map(|change| (change.path, (change.old, change.new)))
            .collect();
        for (new_path, old_path) in &renames {
            if let Some((old, _)) = changes.remove(old_path)
                && let Some(renamed) = changes.get_mut(new_path)
            {
                renamed.0 = old;
            }
        }

        let mut attributes = self.attributes_of(old_tree);
        let unmeasured = |entry| FileVersion { entry, bytes: 0 };
        let mut files = Vec::new();
        for (path, (old, new)) in changes {
            files.push(FileDiff {
                renamed_from: renames.remove(&path),
                old: old.map(unmeasured),
                new: new.map(unmeasured),
                is_binary: false,
                is_generated: attributes.is_generated(&path)?,
                added: 0,
                removed: 0,
                path,
            });
        }
        in_batches(&mut files, |batch| {
            batch.iter_mut().try_for_each(|file| self.measure(file))
        })?;
        Ok(files)
    }

    /// Returns the content of a file or a symlink. For a submodule, it returns the line that
    /// `git diff` shows. A missing version is empty.
    pub fn read_version(&self, version: Option<FileVersion>) -> Result<Vec<u8>> {
        match version.map(|version| version.entry) {
            Some(TreeEntry {
                mode: Mode::Submodule,
                id,
            }) => Ok(format!("Subproject commit {id}\n").into_bytes()),
            entry => self.objects.read_or_empty(entry),
        }
    }

    /// Returns the hunks of a file's unified diff, each with its `@@` line. A binary file has none.
    pub fn hunks(&self, file: &FileDiff) -> Result<Vec<u8>> {
        if file.is_binary {
            return Ok(Vec::new());
        }
        hunks_between(&self.read_version(file.old)?, &self.read_version(file.new)?)
    }

    /// Returns a unified diff that names every file. Its hunks take at most `max_bytes`. They go to
    /// the files with the fewest changed lines first, and any other file gets only its counts.
    pub fn readable_diff(
        &self,
        from: &CommitId,
        to: &CommitId,
        max_bytes: usize,
    ) -> Result<String> {
        let files = self.file_diffs(from, to)?;
        let mut texts: Vec<String> = files.iter().map(FileDiff::header).collect();
        let mut by_size: Vec<_> = files.iter().zip(&mut texts).collect();
        by_size.sort_by_key(|(file, _)| file.added + file.removed);
        let mut room = max_bytes;
        for (file, text) in by_size {
            let hunks = self.hunks(file)?;
            if hunks.len() <= room {
                room -= hunks.len();
                *text += &hunks.to_str_lossy();
            } else {
                *text += &format!(
                    "This diff is too large to show here. Lines added: {}. Lines removed: {}.\n",
                    file.added, file.removed
                );
            }
        }
        Ok(texts.concat())
    }

    /// Fills in the sizes of a file's versions, and its counts of lines.
    fn measure(&self, file: &mut FileDiff) -> Result<()> {
        let old = self.read_version(file.old)?;
        let new = self.read_version(file.new)?;
        for (version, content) in [(&mut file.old, &old), (&mut file.new, &new)] {
            if let Some(version) = version {
                version.bytes = content.len();
            }
        }
        file.is_binary = looks_binary(&old) || looks_binary(&new);
        if !file.is_binary {
            let hunks = hunks_between(&old, &new)?;
            let count = |sign| hunks.lines().filter(|line| line.starts_with(sign)).count();
            file.added = count(b"+");
            file.removed = count(b"-");
        }
        Ok(())
    }

    /// Returns the old path of each renamed file, by its new path.
    fn renames(
        &self,
        from: &CommitId,
        to: &CommitId,
        changes: &[EntryChange],
    ) -> Result<HashMap<RepoPath, RepoPath>> {
        if changes.iter().all(|change| change.old.is_some())
            || changes.iter().all(|change| change.new.is_some())
        {
            return Ok(HashMap::new());
        }
        self.objects.write_pending()?;
        // The limit is git's default, and is given so that the user's settings cannot change it.
        let output = self.git().run(&[
            "diff-tree",
            "-r",
            "-z",
            "--find-renames",
            "-l1000",
            "--name-status",
            "--diff-filter=R",
            from.as_str(),
            to.as_str(),
            "--",
        ])?;
        let fields: Vec<&[u8]> = output.split_str("\0").collect();
        let path = |bytes: &[u8]| RepoPath::from_bytes(bytes.to_vec());
        let (renames, _) = fields.as_chunks();
        Ok(renames
            .iter()
            .map(|[_status, old, new]| (path(new), path(old)))
            .collect())
    }
}
