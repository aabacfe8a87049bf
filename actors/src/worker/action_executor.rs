//! Carries out the actions that the log prescribes for a worker or a candidate.

use std::sync::Arc;

use futures::future::try_join_all;
use ropewalk_topology::gate::{GateEffects as _, MergeConflict, MergeError, PackageChecks};
use ropewalk_topology::{
    AgentOutcome, CheckId, CommitId, Event, Failure, FailureReason, PackageId, PathSet,
    ReviewOpinion, Role, Run, Sample, Snapshot, WorkerAction,
};
use ropewalk_worktrees::SetupCause;

use crate::check_runner::CheckRunner;
use crate::context::{Context, WorktreeOutcome};
use crate::error::{Abort, Error};
use crate::read_only_agents::{Answer, ReadOnlyAgent, compare_candidates};

/// The work on one package that is recorded under one role.
#[derive(Clone)]
pub(super) struct PackageSession {
    pub context: Arc<Context>,
    pub package: PackageId,
    /// The role of the package's worker, of one of its candidates, or of its reviser.
    pub role: Role,
}

/// Why [`PackageSession::advance`] returned.
pub(super) enum Progress {
    /// The log has no further action for this session.
    Done,
    /// The sessions of these roles have to finish before this session can continue.
    NeedsCandidates(Vec<Role>),
}

impl PackageSession {
    /// Carries out one action after another, for as long as this session can do so alone.
    pub async fn advance(&self) -> Result<Progress, Abort> {
        while let Some(action) = self.read(|run| run.next_worker_action(&self.role)) {
            match action {
                // These three only complete what has been started, so they also run after a stop.
                WorkerAction::Record(event) => self.record(*event)?,
                WorkerAction::Recover(attempt) => self.recover_attempt(attempt).await?,
                WorkerAction::Delegate(roles) => return Ok(Progress::NeedsCandidates(roles)),
                _ if self.context.stop.is_cancelled() => return Err(Abort::Stopped),
                WorkerAction::Launch => self.make_attempt().await?,
                WorkerAction::RunChecks(checks) => {
                    self.unless_withdrawn(self.check_change(checks)).await?
                }
                WorkerAction::OpenCandidates => self.open_candidates().await?,
                WorkerAction::CollectEvidence { tree, checks } => {
                    self.unless_withdrawn(self.run_checks(&tree, &checks))
                        .await?
                }
                WorkerAction::Compare(shown) => {
                    Box::pin(compare_candidates(&self.context, &self.package, shown)).await?
                }
                WorkerAction::Review => self.review_change().await?,
            }
        }
        Ok(Progress::Done)
    }

    /// Does `work`, but abandons it as soon as the user stops the package.
    pub async fn unless_withdrawn(
        &self,
        work: impl Future<Output = Result<(), Abort>>,
    ) -> Result<(), Abort> {
        let is_withdrawn =
            |run: &Run| run.steering_outcome(&self.role) == Some(AgentOutcome::Withdrawn);
        tokio::select! {
            result = Box::pin(work) => result,
            () = self.context.journal.wait_until(is_withdrawn) => Err(Abort::Stopped),
        }
    }

    pub fn read<T>(&self, read: impl FnOnce(&Run) -> T) -> T {
        self.context.journal.read(read)
    }

    pub fn record(&self, event: Event) -> Result<(), Abort> {
        Ok(self.context.journal.record(&self.role, event)?)
    }

    /// Merges the changes of the package's ancestors into the base, which gives the commit that an
    /// attempt starts from. If they conflict, it blocks the package and returns `None`.
    pub async fn merge_ancestors(&self) -> Result<Option<CommitId>, Abort> {
        let ancestors = self.read(|run| run.ancestors(&self.package));
        match self.check_runner().merge(&ancestors).await {
            Ok(merged) => Ok(Some(merged.commit)),
            Err(MergeError::Conflict(conflict)) => {
                self.block(&ancestors, conflict)?;
                Ok(None)
            }
            Err(MergeError::Other(abort)) => Err(abort),
        }
    }

    fn check_runner(&self) -> CheckRunner<'_> {
        CheckRunner {
            context: &self.context,
            role: &self.role,
        }
    }

    /// Blocks the package until the merge gate has put the two conflicting packages in order.
    fn block(&self, packages: &[PackageId], conflict: MergeConflict) -> Result<(), Abort> {
        let conflict = self.read(|run| run.conflict(packages, conflict));
        self.record(Event::PackageBlocked { conflict })
    }

    async fn open_candidates(&self) -> Result<(), Abort> {
        if self.merge_ancestors().await?.is_some() {
            self.record(Event::CandidatesOpened)?;
        }
        Ok(())
    }

    /// Runs checks side by side, only so that their results are in the log.
    async fn run_checks(&self, tree: &Snapshot, checks: &[CheckId]) -> Result<(), Abort> {
        let runner = self.check_runner();
        let run_check = |check| runner.evidence(check, tree, Sample::First);
        try_join_all(checks.iter().map(run_check)).await?;
        Ok(())
    }

    /// Runs the package's checks on its change, and records whether the change passes.
    async fn check_change(&self, checks: PackageChecks) -> Result<(), Abort> {
        if let Some(failure) = self.find_setup_failure(&checks.packages).await? {
            return self.record(Event::AttemptFailed {
                failure,
                violations: Vec::new(),
            });
        }
        let plan = self.context.plan();
        let runner = self.check_runner();
        match checks.decide(&plan, &self.context.base, &runner).await {
            Ok(decision) => self.record(decision),
            Err(MergeError::Conflict(conflict)) => self.block(&checks.packages, conflict),
            Err(MergeError::Other(abort)) => Err(abort),
        }
    }

    /// Runs setup on the merge of `packages` if other packages will start from that merge. A
    /// manifest that breaks setup has to fail the package that changed it, and not its dependents.
    async fn find_setup_failure(&self, packages: &[PackageId]) -> Result<Option<Failure>, Abort> {
        let context = &self.context;
        let has_setup = context.plan().worktree.setup.is_some();
        if !has_setup || !self.read(|run| run.has_dependents(&self.package)) {
            return Ok(None);
        }
        let merged = match self.check_runner().merge(packages).await {
            Ok(merged) => merged,
            // The checks will meet the same conflict, and block the package.
            Err(MergeError::Conflict(_)) => return Ok(None),
            Err(MergeError::Other(abort)) => return Err(abort),
        };
        let name = format!("setup-{}", self.role);
        let created = context
            .create_worktree(&self.role, &name, &merged.commit, &PathSet::default())
            .await?;
        let failure = match created {
            WorktreeOutcome::Ready(worktree) => {
                worktree.discard();
                return Ok(None);
            }
            WorktreeOutcome::SetupFailed(failure) => failure,
        };
        // Only the user can grant a host. And if only sources changed, a later package may complete
        // the edit, for example by adding the code that a new test calls.
        if matches!(failure.cause, SetupCause::HostRefused(_)) || !failure.has_changed_manifest {
            return Ok(None);
        }
        Ok(Some(Failure::new(
            FailureReason::SetupFailed,
            failure.to_string(),
            Some(context.journal.add_artifact(failure.output)),
        )))
    }

    /// Asks the package's reviewer. If the reviewer gives no answer, the change stays as it is.
    async fn review_change(&self) -> Result<(), Abort> {
        let context = &*self.context;
        let plan = context.plan();
        let agent = plan.packages[&self.package].reviewer.as_deref();
        let change = self.read(|run| run.package_state(&self.package).change.clone());
        let Some((agent, change)) = agent.zip(change) else {
            return Err(Error::bug("nothing to review").into());
        };
        let reviewer = ReadOnlyAgent {
            context,
            role: Role::Reviewer(self.package.clone()),
            agent,
            commit: change.snapshot.commit.clone(),
        };
        let diff = context
            .git(move |git| git.diff(&change.start, &change.snapshot.commit))
            .await?;
        let prompt = self.read(|run| run.reviewer_prompt(&self.package, &diff));
        let parse = |answer: &str| Ok(Answer::Accepted(ReviewOpinion::read_review(answer)));
        match Box::pin(reviewer.consult(&prompt, parse)).await? {
            Answer::Accepted(opinion) => {
                let review = Event::ReviewGiven(opinion);
                Ok(context.journal.record(&reviewer.role, review)?)
            }
            Answer::Rejected(reason) => {
                let text = format!("package {} was not reviewed: {reason}", self.package);
                self.record(Event::NoticeGiven { text })?;
                self.record(Event::ReviewSettled {
                    adopted: false,
                    continues: false,
                    failure: None,
                })
            }
        }
    }
}
