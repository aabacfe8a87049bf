//! Runs one command in a fresh worktree, in the way that a run executes a check.

use ropewalk_actors::{Abort, CheckExecution, CheckExecutor, ScratchError, ScratchWorktrees};
use ropewalk_topology::{
    Check, CheckId, CheckOutcome, Digest, Evidence, Grants, Limits, RepoPath, WorktreeSpec,
};
use ropewalk_worktrees::{Worktree, WorktreeError, Worktrees};

use super::results::CommandFailure;

/// Runs commands, each in a fresh worktree with the same setup.
pub(super) struct CommandRunner<'a> {
    pub worktrees: &'a ScratchWorktrees<'a>,
    pub spec: &'a WorktreeSpec,
}

/// A command that has ended.
pub(super) struct FinishedCommand {
    pub execution: CheckExecution,
    /// What a run would record, and so how a run would judge the command.
    pub evidence: Evidence,
    /// The tracked files that the command changed.
    pub changed_files: Vec<RepoPath>,
}

/// Why a command has no result.
pub(super) enum NotRun {
    /// Its setup, its image or a service does not work, which is a finding like any other.
    Unusable(CommandFailure),
    /// The probe was stopped, or an error occurred.
    Aborted(Abort),
}

impl CommandRunner<'_> {
    /// Runs the check's `run`, or its `only` if `tests` is given.
    pub async fn run(
        &self,
        label: &str,
        check: &Check,
        tests: Option<&[String]>,
    ) -> Result<FinishedCommand, NotRun> {
        (self.worktrees.on_step)(label);
        let run_check = async |worktrees: &Worktrees, worktree: &Worktree| {
            let ScratchWorktrees { base, stop, .. } = self.worktrees;
            let start = worktrees.start_services(worktree, &base.commit, &check.services, stop);
            let services = match Box::pin(start).await {
                Ok(Ok(services)) => services,
                Ok(Err(failure)) => {
                    let reason = format!("did not run, because {failure}");
                    return Ok(Err(CommandFailure::new(reason, &failure.output)));
                }
                Err(WorktreeError::Stopped) => return Err(Abort::Stopped),
                Err(error) => return Err(error.into()),
            };
            let executor = CheckExecutor {
                grants: &Grants::default(),
                timeout: Limits::default().timeout(),
                secrets: worktrees.secrets(),
                stop,
                store_artifact: &|results| Digest::of(results),
            };
            let mut execution = match tests {
                Some(tests) => executor.run_only(check, tests, worktree).await?,
                None => executor.run(check, worktree).await?,
            };
            services.end(&mut execution.output);
            let id = CheckId::from("init");
            let tree = &base.tree;
            let input_hash =
                Evidence::hash_inputs(tree, worktrees.environment_digest(), &id, check);
            let evidence = Evidence::new(
                id,
                tree.clone(),
                input_hash,
                CheckOutcome::Ran(execution.exit),
                execution.tests.clone(),
                Digest::of(&execution.output),
            );
            Ok(Ok(FinishedCommand {
                execution,
                evidence,
                changed_files: worktree.changed_tracked_files().await?,
            }))
        };
        match self.worktrees.with_worktree(self.spec, run_check).await {
            Ok(finished) => finished.map_err(NotRun::Unusable),
            Err(ScratchError::Setup(failure)) => {
                let reason = format!("needs a setup that {}", failure.cause);
                Err(NotRun::Unusable(CommandFailure::new(
                    reason,
                    &failure.output,
                )))
            }
            Err(ScratchError::Aborted(abort)) => Err(NotRun::Aborted(abort)),
        }
    }
}

impl FinishedCommand {
    /// Describes a command that did not pass.
    pub fn failure(&self) -> CommandFailure {
        CommandFailure::new(self.evidence.summary(), &self.execution.output)
    }
}

impl NotRun {
    /// Returns the failure to report, or the reason to end the probe.
    pub fn into_failure(self) -> Result<CommandFailure, Abort> {
        match self {
            Self::Unusable(failure) => Ok(failure),
            Self::Aborted(abort) => Err(abort),
        }
    }
}
