//! Collects what a prompt says about the last attempt: its output, its patch and what that patch
//! met in a conflict.

use ropewalk_topology::gate::GateEffects as _;
use ropewalk_topology::{ConflictDiffs, FailureReason, LastAttempt, Role};

use super::action_executor::PackageSession;
use crate::check_runner::CheckRunner;
use crate::error::Error;

impl PackageSession {
    /// `edits_kept` says whether the agent starts from the edits of an earlier attempt.
    pub async fn last_attempt(&self, edits_kept: bool) -> Result<LastAttempt, Error> {
        Ok(LastAttempt {
            output: self.last_failure_output().await?,
            patch: self.patch_to_improve().await?,
            conflict: self.conflict_diffs().await?,
            edits_kept,
        })
    }

    /// A reviser is told about its own discarded revision, and not about failures that the package
    /// has overcome.
    async fn last_failure_output(&self) -> Result<Option<String>, Error> {
        let digest = self.read(|run| {
            let state = run.package_state(&self.package);
            let failure = match self.role {
                Role::Reviser(_) => &state.review_progress.discarded,
                _ => &state.failure,
            };
            failure.as_ref()?.output
        });
        let Some(digest) = digest else {
            return Ok(None);
        };
        let output = self.context.journal.artifact(digest).await?;
        Ok(Some(String::from_utf8_lossy(&output).into_owned()))
    }

    /// Returns the patch that a command is asked to improve. Any other agent finds those edits in
    /// its worktree.
    async fn patch_to_improve(&self) -> Result<Option<String>, Error> {
        let change = self.read(|run| run.change_to_improve(&self.role, &self.package).cloned());
        let Some(change) = change.filter(|_| !self.agent().is_model_driven()) else {
            return Ok(None);
        };
        let patch = self
            .context
            .git(move |git| git.diff(&change.start, &change.snapshot.commit))
            .await?;
        Ok(Some(String::from_utf8_lossy(&patch).into_owned()))
    }

    /// Returns both sides of the conflict, or `None` unless that is why the package is redone.
    async fn conflict_diffs(&self) -> Result<Option<ConflictDiffs>, Error> {
        let conflicting = self.read(|run| {
            let state = run.package_state(&self.package);
            let is_conflict = state.failure.as_ref()?.reason == FailureReason::Conflict;
            let is_wanted =
                !matches!(self.role, Role::Reviser(_)) && !run.discards_edits(&self.role);
            let change = state.change.clone().filter(|_| is_conflict && is_wanted)?;
            Some((change, run.ancestors(&self.package)))
        });
        let Some((change, ancestors)) = conflicting else {
            return Ok(None);
        };
        let runner = CheckRunner {
            context: &self.context,
            role: &self.role,
        };
        // The attempt has made this merge already, so it is cached and cannot fail.
        let Ok(start) = runner.merge(&ancestors).await else {
            return Ok(None);
        };
        let time = self.context.commit_time;
        let diffs = self.context.git(move |git| {
            let paths: Vec<_> = change
                .paths
                .iter()
                .map(|changed| changed.path.clone())
                .collect();
            let others = git.pick_paths(&change.start, &start.commit, &paths, "", time)?;
            let patch = |commit| {
                let diff = git.diff(&change.start, commit);
                diff.map(|diff| String::from_utf8_lossy(&diff).into_owned())
            };
            Ok(ConflictDiffs {
                own: patch(&change.snapshot.commit)?,
                others: patch(&others.commit)?,
            })
        });
        diffs.await.map(Some)
    }
}
