//! Shows a package that is redone after a conflict its own patch, and what that patch met.

use ropewalk_topology::gate::GateEffects as _;
use ropewalk_topology::{ConflictDiffs, FailureReason, Role};

use super::action_executor::PackageSession;
use crate::check_runner::CheckRunner;
use crate::error::Error;

impl PackageSession {
    /// Returns both sides of the conflict, or `None` unless that is why the package is redone.
    pub async fn conflict_diffs(&self) -> Result<Option<ConflictDiffs>, Error> {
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
