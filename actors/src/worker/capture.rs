//! Turns an agent's edits into a commit, and carries such edits over to the next attempt.

use std::sync::Arc;

use ropewalk_git::CapturedChange;
use ropewalk_topology::{Attempt, CaptureResult, Change, CommitId, RepoPath, Run, Snapshot};
use ropewalk_worktrees::Worktree;

use super::action_executor::PackageSession;
use super::attempt::Launch;
use crate::changes::ChangeBuilder;
use crate::error::Error;

impl PackageSession {
    /// Captures what the agent has left in its worktree.
    pub async fn capture_worktree(
        &self,
        attempt: &Attempt,
        worktree: &Worktree,
    ) -> Result<CaptureResult, Error> {
        let message = self.commit_message();
        Ok(
            match worktree.capture(&message, self.context.commit_time).await? {
                CapturedChange::Unchanged => self.capture_snapshot(attempt, None).await?,
                CapturedChange::Changed { snapshot, .. } => {
                    self.capture_snapshot(attempt, Some(snapshot)).await?
                }
                CapturedChange::InSubmodule { paths, patch, rest } => CaptureResult::Submodule {
                    paths,
                    patch: self.context.journal.add_artifact(patch),
                    rest: self.commit_change(attempt, rest).await?,
                },
                CapturedChange::Secret { name, path } => CaptureResult::Secret { name, path },
                CapturedChange::Refused { cause, .. } => CaptureResult::Refused { cause },
            },
        )
    }

    /// Captures the files that the agent ended with. `files` is `None` if it changed nothing.
    pub async fn capture_snapshot(
        &self,
        attempt: &Attempt,
        files: Option<Snapshot>,
    ) -> Result<CaptureResult, Error> {
        let change = self.commit_change(attempt, files).await?;
        Ok(change.map_or(CaptureResult::Nothing, CaptureResult::Change))
    }

    /// Applies the previous attempt's edits to `start`, except those that the package may not make
    /// and those that conflict. Returns `None` if no edit is left.
    pub async fn reapply_earlier_edits(&self, start: &CommitId) -> Result<Option<CommitId>, Error> {
        let Some((change, paths)) = self.read(|run| self.earlier_edits(run)) else {
            return Ok(None);
        };
        let start = start.clone();
        let message = self.commit_message();
        let time = self.context.commit_time;
        let reapplied = self.context.git(move |git| {
            let message = &message;
            ChangeBuilder { git, message, time }.reapply(&change, paths, &start)
        });
        Ok(reapplied.await?.map(|files| files.commit))
    }

    /// The last change of this session, or else of its package, and the allowed paths in it.
    fn earlier_edits(&self, run: &Run) -> Option<(Arc<Change>, Vec<RepoPath>)> {
        let own_change = run.role_state(&self.role)?.change.as_ref();
        let change = own_change.or(run.package_state(&self.package).change.as_ref())?;
        let allowlist = run.allowlist(&self.package);
        let paths = change.paths.iter().map(|changed| changed.path.clone());
        let allowed = paths.filter(|path| allowlist.allows(path)).collect();
        Some((change.clone(), allowed))
    }

    /// Makes one commit of everything that differs from the attempt's start, including the earlier
    /// edits that the attempt continued from.
    ///
    /// Returns `None` if nothing differs, unless the package may change nothing. Such a
    /// package gets an empty change.
    async fn commit_change(
        &self,
        attempt: &Attempt,
        files: Option<Snapshot>,
    ) -> Result<Option<Arc<Change>>, Error> {
        let Attempt {
            start,
            worktree: initial_files,
        } = attempt.clone();
        let message = self.commit_message();
        let time = self.context.commit_time;
        let change = self.context.git(move |git| {
            let final_files = files.map_or(initial_files, |files| files.commit);
            let message = &message;
            ChangeBuilder { git, message, time }.change_between(&start, &final_files)
        });
        let change = change.await?;
        let counts =
            !change.paths.is_empty() || self.read(|run| run.may_change_nothing(&self.package));
        let change = counts.then(|| Arc::new(change));
        if let Some(change) = &change {
            let name = self.launch_name(Launch::Current);
            let journal = &self.context.journal;
            journal.share_commit(&name, &change.snapshot.commit);
        }
        Ok(change)
    }

    fn commit_message(&self) -> String {
        self.read(|run| run.commit_message(&self.package))
    }
}
