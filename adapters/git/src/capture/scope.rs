//! The part of a worktree that belongs to one repository, which is the top-level repository or a
//! submodule.

use std::collections::BTreeSet;
use std::fs::{self, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use git2::Oid;
use ropewalk_types::RepoPath;

use super::{CaptureAbort, CaptureRequest, CaptureResult};
use crate::Repository;
use crate::error::{GitError, IoResultExt, Result, if_present};
use crate::objects::{Mode, TreeEntry};
use crate::path::{RepoPathExt, root};
use crate::read_beneath::read_beneath;

/// Git also ignores a `.gitignore` or `.gitattributes` that is larger than this.
const MAX_RULE_FILE_BYTES: u64 = 100 << 20;

/// Why the capture of a running worker's file is refused.
pub(super) const CHANGED_WHILE_READ: &str = "changed while it was being read";

/// One repository's part of a capture. Paths are relative to that repository's root, unless stated
/// otherwise.
pub(super) struct Scope<'a> {
    pub request: &'a CaptureRequest<'a>,
    pub repository: Repository,
    /// The tree that the worker started from.
    pub tree: Oid,
    /// The path of this repository's root in the worktree.
    pub prefix: RepoPath,
    pub written: BTreeSet<RepoPath>,
    pub removed: BTreeSet<RepoPath>,
    /// Whether the files may change at any moment, and must be left exactly as they are.
    pub is_worker_running: bool,
}

impl<'a> Scope<'a> {
    pub fn top_level(repository: &Repository, request: &'a CaptureRequest<'a>) -> Result<Self> {
        Ok(Self {
            request,
            repository: repository.clone(),
            tree: repository.tree_of(request.start)?,
            prefix: root(),
            written: request.written.iter().cloned().collect(),
            removed: request.removed.iter().cloned().collect(),
            is_worker_running: false,
        })
    }

    /// Returns the scope of the submodule at `path`, with nothing written or removed yet.
    pub fn submodule(&self, path: &RepoPath, commit: Oid) -> Result<Self> {
        let (repository, tree) = match self.repository.submodule(self.tree, path, commit)? {
            Some(clone) => clone,
            // A submodule that the user has not cloned was checked out as an empty directory.
            None => (
                self.repository.clone(),
                self.repository.objects.add_tree(Vec::new())?,
            ),
        };
        Ok(Self {
            request: self.request,
            repository,
            tree,
            prefix: self.full_path(path),
            written: BTreeSet::new(),
            removed: BTreeSet::new(),
            is_worker_running: self.is_worker_running,
        })
    }

    /// Converts `path` to a path from the root of the worktree.
    pub fn full_path(&self, path: &RepoPath) -> RepoPath {
        self.prefix.child(path.as_bytes())
    }

    /// Where `path` is on disk.
    pub fn host_path(&self, path: &RepoPath) -> PathBuf {
        self.full_path(path).to_host_path(self.request.dir)
    }

    /// Returns the metadata of `path`, or `None` if nothing is there. Once the worker has ended,
    /// this also makes the path readable.
    pub fn metadata(&self, path: &RepoPath) -> io::Result<Option<Metadata>> {
        let host_path = self.host_path(path);
        if self.is_worker_running {
            return if_present(fs::symlink_metadata(host_path));
        }
        make_readable(&host_path)
    }

    /// What the worker started with at `path`.
    pub fn tracked(&self, path: &RepoPath) -> Result<Option<TreeEntry>> {
        self.repository.objects.entry(self.tree, path)
    }

    /// Whether `path` or a directory above it was removed.
    pub fn is_removed(&self, path: &RepoPath) -> bool {
        path.self_and_ancestors()
            .any(|above| self.removed.contains(&above))
    }

    /// Refuses the capture. `reason` continues a sentence that starts with the path.
    pub fn refuse(&self, path: &RepoPath, reason: impl Into<String>) -> CaptureAbort {
        CaptureAbort::Refused {
            path: self.full_path(path),
            reason: reason.into(),
        }
    }

    /// Converts the result of reading `path`.
    ///
    /// A path that is too long or unreadable is the worker's fault, so it refuses the capture. In
    /// any other error the path is redacted, because it might contain a secret.
    pub fn check_read<T>(&self, path: &RepoPath, result: io::Result<T>) -> CaptureResult<T> {
        result.map_err(|source| match source.kind() {
            io::ErrorKind::InvalidFilename | io::ErrorKind::PermissionDenied => {
                self.refuse(path, format!("cannot be read: {source}"))
            }
            _ if self.is_worker_running => self.refuse(path, CHANGED_WHILE_READ),
            _ => {
                let redacted = self.request.secrets.redact(self.full_path(path).as_bytes());
                let path = RepoPath::from_bytes(redacted).to_host_path(self.request.dir);
                CaptureAbort::Failed(GitError::Io { path, source })
            }
        })
    }

    /// Reads a `.gitignore` or `.gitattributes` as the worker last saw it. The caller must know
    /// that no directory above the file is a symlink.
    pub fn rule_file(&self, file: &RepoPath) -> Result<Option<Vec<u8>>> {
        let read = |host_path: &Path, metadata: Metadata| {
            if !metadata.is_file() || metadata.len() > MAX_RULE_FILE_BYTES {
                return Ok(None);
            }
            fs::read(host_path).with_path(host_path).map(Some)
        };
        let host_path = self.host_path(file);
        if let Ok(Some(metadata)) = self.metadata(file) {
            if self.is_worker_running {
                let top = self.request.dir;
                let path = self.full_path(file);
                return Ok(read_beneath(top, &path, Mode::File, MAX_RULE_FILE_BYTES).ok());
            }
            return read(&host_path, metadata);
        }
        if self.is_removed(file) || self.written.contains(file) {
            return Ok(None);
        }
        if let Some(tracked) = self.repository.objects.file(self.tree, file)? {
            return Ok(Some(tracked));
        }
        for layer in self.request.lower {
            let host_path = self.full_path(file).to_host_path(layer);
            if let Ok(metadata) = fs::symlink_metadata(&host_path) {
                return read(&host_path, metadata);
            }
        }
        Ok(None)
    }
}

/// Restores the owner's permission to read `path` if the worker removed it, and returns the
/// metadata, or `None` if nothing is there. A symlink is not followed.
fn make_readable(path: &Path) -> io::Result<Option<Metadata>> {
    let Some(metadata) = if_present(fs::symlink_metadata(path))? else {
        return Ok(None);
    };
    let needed = if metadata.is_dir() { 0o500 } else { 0o400 };
    if (metadata.is_dir() || metadata.is_file()) && metadata.mode() & needed != needed {
        fs::set_permissions(path, Permissions::from_mode(metadata.mode() | needed))?;
    }
    Ok(Some(metadata))
}
