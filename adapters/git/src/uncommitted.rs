//! Takes a snapshot of the user's uncommitted work, and applies a change on top of that work.
//!
//! Both use a private copy of the index, so what the user has staged stays as it is.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use ropewalk_types::{ChangeKind, CommitId, RepoPath, Snapshot};
use tempfile::TempDir;

use crate::command::GitCommand;
use crate::error::{GitError, IoResultExt, Result, if_present};
use crate::fs_util::scratch_dir;
use crate::path::RepoPathExt;
use crate::{CommitTime, Repository};

const MESSAGE: &str = "Uncommitted work";

/// The files of the user's checkout at one moment, apart from those that git ignores.
pub struct UncommittedWork {
    /// A child of `HEAD` with those files, or `HEAD` itself if nothing differs from it.
    pub snapshot: Snapshot,
    /// Whether any file differs from `HEAD`.
    pub differs_from_head: bool,
    /// Holds the index from which `snapshot` was made.
    index_dir: TempDir,
}

impl Repository {
    /// Stores the checkout's edits and untracked files as a commit that is on no branch.
    ///
    /// `ropewalk.toml` stays as it is in `HEAD`, because it may define hidden checks.
    pub fn snapshot_uncommitted_work(&self, time: CommitTime) -> Result<UncommittedWork> {
        let head = self.resolve("HEAD")?;
        let index_dir = scratch_dir()?;
        self.copy_index(&index_dir)?;
        let git = || self.git_with_index(&index_dir);
        git().run(&["add", "--all"])?;
        git().run(&[
            "reset",
            "--quiet",
            head.commit.as_str(),
            "--",
            "ropewalk.toml",
        ])?;
        let tree = git().text(&["write-tree"])?;

        let differs_from_head = tree != head.tree.as_str();
        let mut snapshot = head;
        if differs_from_head {
            let tree = self.objects.parse_id(&tree)?;
            snapshot = self.add_commit(tree, &snapshot.commit, MESSAGE, time)?;
            self.flush()?;
        }
        Ok(UncommittedWork {
            snapshot,
            differs_from_head,
            index_dir,
        })
    }

    /// Changes the checkout's files from `work` to `result`, without staging or committing any.
    ///
    /// It changes nothing if one of the files that differ has been edited since the snapshot, or if
    /// an ignored file is in the way.
    pub fn apply_to_checkout(&self, work: &UncommittedWork, result: &CommitId) -> Result<()> {
        let from = &work.snapshot.commit;
        if let Some(path) = self.ignored_file_in_the_way(work, result)? {
            return Err(GitError::refused(
                format!("the change would overwrite the ignored file {path}"),
                "move that file away, and merge again",
            ));
        }
        let git = self.git_with_index(&work.index_dir).in_own_process_group();
        let applied = git.run(&["read-tree", "-m", "-u", from.as_str(), result.as_str()]);
        applied.map(drop).map_err(|error| {
            let hint = "merge again; an edit that `git status` does not show has to be moved first";
            error.into_refusal("the change was not applied to your checkout", hint)
        })
    }

    /// `git read-tree` deletes an ignored file without a word if `result` adds a file at its path,
    /// at a folder above it, or below it.
    fn ignored_file_in_the_way(
        &self,
        work: &UncommittedWork,
        result: &CommitId,
    ) -> Result<Option<RepoPath>> {
        let in_checkout = |path: &RepoPath| path.to_host_path(self.root()).symlink_metadata();
        let changes = self.changes(&work.snapshot.commit, result)?.into_iter();
        let replaced: BTreeSet<RepoPath> = changes
            .filter(|change| change.kind == ChangeKind::Added)
            .map(|change| {
                let is_file = |path: &RepoPath| in_checkout(path).is_ok_and(|file| !file.is_dir());
                let file_above = change.path.parent_dirs().find(is_file);
                file_above.unwrap_or(change.path)
            })
            .filter(|path| in_checkout(path).is_ok())
            .collect();
        if replaced.is_empty() {
            return Ok(None);
        }
        let command = ["--literal-pathspecs", "ls-files", "--others", "-z", "--"];
        let mut arguments = Vec::from(command.map(OsStr::new));
        arguments.extend(
            replaced
                .iter()
                .map(|path| OsStr::from_bytes(path.as_bytes())),
        );
        let listed = self.git_with_index(&work.index_dir).run(&arguments)?;
        let first = listed
            .split(|&byte| byte == 0)
            .find(|path| !path.is_empty());
        Ok(first.map(|path| RepoPath::from_bytes(path.to_vec())))
    }

    /// Starting from the real index lets git skip the files that have not changed. Git trusts an
    /// entry only if it is older than the index, so the copy has to keep the index's time.
    fn copy_index(&self, dir: &TempDir) -> Result<()> {
        let index = self.dirs.git_dir.join("index");
        let copy = || {
            let modified = fs::metadata(&index)?.modified()?;
            fs::copy(&index, index_in(dir))?;
            File::open(index_in(dir))?.set_modified(modified)
        };
        if_present(copy()).with_path(&index).map(drop)
    }

    fn git_with_index(&self, dir: &TempDir) -> GitCommand {
        self.git()
            .env("GIT_INDEX_FILE", index_in(dir))
            .setting("core.splitIndex=false")
            .setting("core.fsync=loose-object")
    }
}

fn index_in(dir: &TempDir) -> PathBuf {
    dir.path().join("index")
}
