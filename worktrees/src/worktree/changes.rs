//! Reads and captures what commands have changed in a worktree.

use std::time::{Duration, Instant};

use ropewalk_git::{CapturedChange, CommitTime, EditPreview};
use ropewalk_types::{CommitId, Edits, PathSet, RepoPath};
use tracing::Instrument;

use super::{Worktree, WorktreeInner};
use crate::error::{IoContext, Result};
use crate::fs_util::as_fs_path;
use crate::layers::layer::LayerPart;
use crate::work_dirs::{CaptureOptions, WorkDirs};
use crate::written_files::{WrittenFile, read_written_files};

impl Worktree {
    /// Commits what commands have changed. Carried files and setup's output are never included.
    /// No command may be running, because it could replace a file with a symlink meanwhile.
    pub async fn capture(&self, message: &str, stamp: CommitTime) -> Result<CapturedChange> {
        self.capture_with(WorkDirs::capture, message, stamp).await
    }

    /// Like [`Self::capture`], for the files as they are at this moment of a running command.
    pub async fn capture_while_running(
        &self,
        message: &str,
        stamp: CommitTime,
    ) -> Result<CapturedChange> {
        self.capture_with(WorkDirs::capture_while_running, message, stamp)
            .await
    }

    async fn capture_with(
        &self,
        commit: fn(&WorkDirs, CaptureOptions<'_>) -> Result<CapturedChange>,
        message: &str,
        stamp: CommitTime,
    ) -> Result<CapturedChange> {
        let message = message.to_owned();
        let capture = self.run_blocking(move |inner| {
            let started = Instant::now();
            let excluded = &|path: &RepoPath| inner.is_carried_or_from_setup(path);
            let options = CaptureOptions {
                writes: &inner.writes,
                lower: &inner.setups,
                excluded,
                message: &message,
                stamp,
            };
            let captured = commit(&inner.work_dirs, options)?;
            log_capture(&captured, started.elapsed());
            Ok(captured)
        });
        let span = tracing::debug_span!("capture", start = %self.0.work_dirs.commit);
        capture.instrument(span).await
    }

    /// Returns a function that describes how the files differ from the commit `since`, and that may
    /// be called while a command runs. It blocks, and returns `None` if the files cannot be listed,
    /// as happens when the command removes a directory at that moment.
    pub fn edit_reader(&self, since: CommitId) -> impl FnMut() -> Option<Edits> + Send + use<> {
        let mut read = self.preview_reader(since);
        move || read().map(|(edits, _)| edits)
    }

    /// Like [`Self::edit_reader`], but the function returns the [`EditPreview::fingerprint`] of
    /// what commands have changed.
    pub fn fingerprint_reader(&self) -> impl FnMut() -> Option<u64> + Send + use<> {
        let mut read = self.preview_reader(self.0.work_dirs.commit.clone());
        move || read().map(|(_, fingerprint)| fingerprint)
    }

    fn preview_reader(
        &self,
        since: CommitId,
    ) -> impl FnMut() -> Option<(Edits, u64)> + Send + use<> {
        let inner = self.0.clone();
        let context = &inner.work_dirs.context;
        let repository = context.config.repository.clone();
        let mut preview = EditPreview::new(repository, context.secrets.clone(), since);
        move || {
            let options = CaptureOptions {
                writes: &inner.writes,
                lower: &inner.setups,
                excluded: &|path| inner.is_carried_or_from_setup(path),
                message: "",
                stamp: CommitTime { seconds: 0 },
            };
            let edits = inner.work_dirs.preview(options, &mut preview).ok()??;
            Some((edits, preview.fingerprint()))
        }
    }

    /// Returns the regular files in `paths` that a command wrote, sorted by path. Symlinks are not
    /// followed. Returns `None` if the files total more than `limit_bytes`.
    pub async fn written_files(
        &self,
        paths: &PathSet,
        limit_bytes: u64,
    ) -> Result<Option<Vec<WrittenFile>>> {
        let paths = paths.clone();
        self.run_blocking(move |inner| {
            read_written_files(
                &inner.work_dirs,
                LayerPart::Tree,
                &paths,
                |_| false,
                limit_bytes,
            )
            .with_path(&inner.work_dirs.files)
        })
        .await
    }

    /// Like [`Self::written_files`], for the private home. The directories that `is_skipped`
    /// selects are not searched.
    pub async fn written_home_files(
        &self,
        paths: &PathSet,
        is_skipped: fn(&RepoPath) -> bool,
        limit_bytes: u64,
    ) -> Result<Option<Vec<WrittenFile>>> {
        let paths = paths.clone();
        self.run_blocking(move |inner| {
            read_written_files(
                &inner.work_dirs,
                LayerPart::Home,
                &paths,
                is_skipped,
                limit_bytes,
            )
            .with_path(&inner.work_dirs.files)
        })
        .await
    }

    /// Returns the tracked files that commands have edited or deleted.
    pub async fn changed_tracked_files(&self) -> Result<Vec<RepoPath>> {
        self.run_blocking(|inner| inner.work_dirs.changed_tracked_files())
            .await
    }
}

impl WorktreeInner {
    /// Whether an untracked path was carried or written by setup, and so is left out of a capture.
    ///
    /// A new file in a directory that setup created also counts as setup's, unless the package may
    /// write it. In that case it is the worker's work, and must not be lost. The same goes for an
    /// edit to a file of setup's that `writes` names literally.
    fn is_carried_or_from_setup(&self, path: &RepoPath) -> bool {
        let config = &self.work_dirs.context.config;
        let left = |path: &RepoPath| {
            self.setups
                .iter()
                .find_map(|tree| tree.join(as_fs_path(path)).symlink_metadata().ok())
        };
        let untracked =
            |commit, path: &RepoPath| matches!(config.repository.kind_at(commit, path), Ok(None));
        let made_by_setup = |dir: RepoPath| {
            left(&dir).is_some_and(|left| left.is_dir()) && untracked(&self.work_dirs.commit, &dir)
        };
        // Setup's layer also contains the tracked files that it merely touched.
        let left_by_setup = || {
            left(path).is_some_and(|left| left.is_file() || left.is_symlink())
                && untracked(&config.base, path)
                && !self.writes.has_literal(path)
        };
        config
            .spec
            .carry
            .iter()
            .any(|carried| path.is_within(carried))
            || left_by_setup()
            || (path.ancestors().any(made_by_setup)
                && !self.writes.contains(path)
                && !self.writes.may_match_under(path))
    }
}

/// Logs the outcome of a capture without any of the content, which may be a secret.
fn log_capture(captured: &CapturedChange, elapsed: Duration) {
    match captured {
        CapturedChange::Unchanged => tracing::debug!(?elapsed, "nothing has changed"),
        CapturedChange::Changed { snapshot, changes } => {
            let files = changes.len();
            tracing::debug!(commit = %snapshot.commit, files, ?elapsed, "captured a change");
        }
        _ => tracing::debug!(?elapsed, "the change cannot be committed"),
    }
}
