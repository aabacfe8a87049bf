//! Commits the files that a worker left, as `git add -A` would, but looks only at the paths that
//! the worker touched.
//!
//! A capture has three steps. A status scan finds the files to include. All of those files are then
//! searched for secrets. Only after that is anything converted or stored.

mod content;
mod file_edit;
mod plaintexts;
mod preview;
mod scope;
mod status_scan;

use std::path::{Path, PathBuf};

use ropewalk_types::{CommitId, PathChange, PathSet, RepoPath, Secrets, Snapshot};

use self::content::ValidatedChange;
pub use self::file_edit::FileEdit;
pub use self::preview::EditPreview;
use self::scope::Scope;
use crate::error::{GitError, Result};
use crate::path::RepoPathExt;
use crate::{CommitTime, Repository};

/// Where a worker's edits are, and how [`Repository::capture`] commits them.
pub struct CaptureRequest<'a> {
    /// The commit that the worktree started from. It becomes the parent of the new commit.
    pub start: &'a CommitId,
    /// The directory with the written files, which is an overlay's upper directory or a plain
    /// worktree. A worker may still be running in it only for an [`EditPreview`] and for
    /// [`Repository::capture_while_running`].
    pub dir: &'a Path,
    /// The overlay's lower layers, topmost first. They are read only for untracked rule files, such
    /// as a `.gitignore` that setup created.
    pub lower: &'a [PathBuf],
    /// The paths to read. A directory is read recursively. A whiteout, socket, FIFO or missing file
    /// counts as a deletion.
    pub written: &'a [RepoPath],
    /// Everything that `start` has at or under these paths is deleted, unless `written` adds it
    /// again.
    pub removed: &'a [RepoPath],
    /// The package's allowlist. An ignored file is captured if this set names it without a
    /// wildcard.
    pub writes: &'a PathSet,
    /// Returns true for a file or directory that is left out unless `start` tracks it.
    pub excluded: &'a (dyn Fn(&RepoPath) -> bool + Sync),
    /// If a changed file or its path contains one of these, nothing is committed.
    pub secrets: &'a Secrets,
    /// The commit message. Secrets in it are redacted.
    pub message: &'a str,
    /// The time of the commit.
    pub time: CommitTime,
}

/// The outcome of [`Repository::capture`].
#[derive(Debug)]
pub enum CapturedChange {
    /// The files are the same as in the commit that the worker started from.
    Unchanged,
    /// The edits were committed. The commit is in memory until the next [`Repository::flush`].
    Changed {
        /// The new commit.
        snapshot: Snapshot,
        /// The files that differ from its parent, in path order.
        changes: Vec<PathChange>,
    },
    /// A file or its path contains a secret, so nothing was committed.
    Secret {
        /// The name of the secret.
        name: String,
        /// The file's path, with secrets redacted.
        path: RepoPath,
    },
    /// Files inside a submodule were edited, which a commit in this repository cannot record.
    InSubmodule {
        /// The edited files inside submodules, with paths from the root of the worktree.
        paths: Vec<RepoPath>,
        /// The edits to those files, as a patch that applies at the root of the worktree.
        patch: Vec<u8>,
        /// A commit with the edits outside submodules, if there are any.
        rest: Option<Snapshot>,
    },
    /// A file cannot be committed, for example because it is too large.
    Refused {
        /// The file's path, with secrets redacted.
        path: RepoPath,
        /// A sentence that names the path and says what is wrong.
        cause: String,
    },
}

/// Why a capture ends early. Its paths and text are not redacted yet.
enum CaptureAbort {
    Secret { name: String, path: RepoPath },
    Refused { path: RepoPath, reason: String },
    Failed(GitError),
}

impl From<GitError> for CaptureAbort {
    fn from(error: GitError) -> Self {
        Self::Failed(error)
    }
}

type CaptureResult<T> = std::result::Result<T, CaptureAbort>;

impl Repository {
    /// Commits a worker's edits on top of the commit that the worker started from.
    ///
    /// A problem with the worker's files is a [`CapturedChange`]. An error means that the
    /// repository or the machine failed.
    pub fn capture(&self, request: &CaptureRequest<'_>) -> Result<CapturedChange> {
        self.capture_scope(Scope::top_level(self, request)?)
    }

    /// Like [`Self::capture`], while the worker may still be changing the files. This follows no
    /// symlink and changes no permission. It is refused if a file changes while it is being read.
    pub fn capture_while_running(&self, request: &CaptureRequest<'_>) -> Result<CapturedChange> {
        self.capture_scope(Scope {
            is_worker_running: true,
            ..Scope::top_level(self, request)?
        })
    }

    fn capture_scope(&self, top_level: Scope<'_>) -> Result<CapturedChange> {
        let request = top_level.request;
        let secrets = request.secrets;
        let redact_path = |path: RepoPath| RepoPath::from_bytes(secrets.redact(path.as_bytes()));
        match self.try_capture(top_level, &secrets.redact_text(request.message)) {
            Ok(captured) => Ok(captured),
            Err(CaptureAbort::Secret { name, path }) => Ok(CapturedChange::Secret {
                name,
                path: redact_path(path),
            }),
            Err(CaptureAbort::Refused { path, reason }) => Ok(CapturedChange::Refused {
                cause: secrets.redact_text(&format!("{path} {reason}")),
                path: redact_path(path),
            }),
            Err(CaptureAbort::Failed(error)) => Err(error),
        }
    }

    fn try_capture(&self, top_level: Scope<'_>, message: &str) -> CaptureResult<CapturedChange> {
        let request = top_level.request;
        let mut pending = vec![top_level];
        let mut validated = Vec::new();
        while let Some(scope) = pending.pop() {
            let (status, submodules) = status_scan::scan(&scope)?;
            pending.extend(submodules);
            validated.push(ValidatedChange::new(scope, status)?);
        }

        let mut top_level = None;
        let mut submodule_paths = Vec::new();
        let mut submodule_patch = Vec::new();
        for change in validated {
            let (scope, tree) = change.store()?;
            let repository = &scope.repository;
            let changes = repository.objects.diff_trees(scope.tree, tree)?;
            if changes.is_empty() {
                continue;
            }
            if scope.prefix.is_root() {
                let snapshot = self.add_commit(tree, request.start, message, request.time)?;
                top_level = Some((snapshot, changes));
            } else {
                submodule_paths.extend(changes.iter().map(|change| scope.full_path(&change.path)));
                submodule_patch.extend(repository.diff_without_flush(
                    scope.tree,
                    tree,
                    &scope.prefix,
                )?);
            }
        }

        if !submodule_paths.is_empty() {
            submodule_paths.sort();
            return Ok(CapturedChange::InSubmodule {
                paths: submodule_paths,
                patch: submodule_patch,
                rest: top_level.map(|(snapshot, _)| snapshot),
            });
        }
        Ok(match top_level {
            Some((snapshot, changes)) => CapturedChange::Changed {
                snapshot,
                changes: changes.into_iter().map(Into::into).collect(),
            },
            None => CapturedChange::Unchanged,
        })
    }
}
