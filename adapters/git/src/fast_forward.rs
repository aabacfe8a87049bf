//! Moves the user's current branch forward, together with the files in the checkout.

use std::fs::{File, TryLockError};

use ropewalk_types::CommitId;

use crate::Repository;
use crate::error::{IoResultExt, Result};

/// While this is held, no other Ropewalk process merges into a branch of the repository.
pub struct MergeLock(#[expect(dead_code, reason = "closing the file releases the lock")] File);

impl Repository {
    /// Waits until no other process is merging. `on_wait` is called first if there is one.
    pub fn lock_for_merging(&self, on_wait: impl FnOnce()) -> Result<MergeLock> {
        // Locking the directory itself leaves no file behind in the repository.
        let dir = self.common_dir().join("refs");
        let file = File::open(&dir).with_path(&dir)?;
        match file.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => {
                on_wait();
                file.lock().with_path(&dir)?;
            }
            Err(TryLockError::Error(error)) => return Err(error).with_path(&dir),
        }
        Ok(MergeLock(file))
    }

    /// Moves `branch`, which is checked out, to its descendant `commit`.
    ///
    /// Git refuses, and changes nothing, if that would overwrite a file that is edited, untracked
    /// or ignored, or if the branch has gained a commit that `commit` lacks.
    pub fn fast_forward(&self, branch: &str, commit: &CommitId) -> Result<()> {
        let git = self
            .git()
            .setting(format!("branch.{branch}.mergeOptions="))
            .env("GIT_REFLOG_ACTION", "ropewalk merge")
            .in_own_process_group();
        let merged = git.run(&[
            "merge",
            "--quiet",
            "--ff-only",
            "--no-autostash",
            "--no-overwrite-ignore",
            commit.as_str(),
        ]);
        merged.map(drop).map_err(|error| {
            let hint = "nothing has changed; commit or move those files, and merge again";
            error.into_refusal(&format!("{branch} was not moved"), hint)
        })
    }

    /// Counts the commits that `tip` has and `base` lacks.
    pub fn count_commits_since(&self, base: &CommitId, tip: &CommitId) -> Result<usize> {
        let listed = self.git().text(&["rev-list", &format!("{base}..{tip}")])?;
        Ok(listed.lines().count())
    }
}
