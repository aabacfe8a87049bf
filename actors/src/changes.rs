//! Makes a package's change from a set of files, and carries a change over to another commit.

use ropewalk_git::{CommitTime, GitError, MergeOutcome, Repository};
use ropewalk_topology::{Change, CommitId, RepoPath, Snapshot};

/// Creates the commits of one package. Every method blocks.
pub struct ChangeBuilder<'a> {
    /// The repository in which the commits are made.
    pub git: &'a Repository,
    /// The message of each commit.
    pub message: &'a str,
    /// The time of each commit.
    pub time: CommitTime,
}

impl ChangeBuilder<'_> {
    /// Makes one commit of everything in which `files` differs from `start`. If nothing differs,
    /// the change has no paths, and its commit is `start` itself.
    pub fn change_between(&self, start: &CommitId, files: &CommitId) -> Result<Change, GitError> {
        let Self { git, message, time } = *self;
        let paths = git.changes(start, files)?;
        let snapshot = if paths.is_empty() {
            git.snapshot(start)?
        } else {
            git.commit_files_of(files, start, message, time)?
        };
        Ok(Change {
            conflict_markers: git.conflict_markers(start, &snapshot.commit)?,
            start: start.clone(),
            snapshot,
            paths,
        })
    }

    /// Applies the edits that `change` makes at `paths` to `onto`, and leaves out the paths that
    /// conflict. Returns `None` if no edit is left.
    pub fn reapply(
        &self,
        change: &Change,
        mut paths: Vec<RepoPath>,
        onto: &CommitId,
    ) -> Result<Option<Snapshot>, GitError> {
        let Self { git, message, time } = *self;
        while !paths.is_empty() {
            let source = &change.snapshot.commit;
            let edits = git.pick_paths(&change.start, source, &paths, message, time)?;
            let conflict = match git.merge_changes(onto, &[edits.commit], time)? {
                MergeOutcome::Clean(merged) => return Ok(Some(merged)),
                MergeOutcome::Conflict { path, .. } => path,
            };
            let count_before = paths.len();
            paths.retain(|path| !path.is_within(&conflict) && !conflict.is_within(path));
            if paths.len() == count_before {
                break;
            }
        }
        Ok(None)
    }
}
