//! Finds and moves the remote branch of a pull request.
//!
//! A run, its revisions and its rebases share one branch. It is moved only if no commit would be
//! lost other than those that Ropewalk itself has pushed.

use ropewalk_actors::Error;
use ropewalk_git::{RemoteAccess, Repository};
use ropewalk_store::{PullRequestBranch, PullRequestState, PushedResult, RunClaim, Store};
use ropewalk_topology::{CommitId, Run, RunId};
use tokio::task::block_in_place;

use super::error::DeliveryError;
use crate::stored_run::StoredRun;

/// The result of a verified run, which may be pushed.
pub(crate) struct VerifiedBranch {
    pub name: String,
    pub commit: CommitId,
    pub base: CommitId,
}

impl VerifiedBranch {
    /// Fails for a run that has no branch, or whose branch must stay on this machine.
    pub fn of(run: &Run) -> Result<Self, Error> {
        let id = run.id().short();
        let report = run.report();
        let (Some(name), Some(commit)) = (report.branch, report.commit) else {
            return Err(Error::refused(
                format!("run {id} has no verified branch"),
                format!("`ropewalk show {id}` says what is missing"),
            ));
        };
        if run.has_uncommitted_base() {
            return Err(Error::refused(
                format!("run {id} started from uncommitted work, which a push would publish"),
                format!("commit and push that work, and then `ropewalk rebase {id}`"),
            ));
        }
        let base = report.base;
        Ok(Self { name, commit, base })
    }
}

/// Returns the ids of the runs that led to this one, oldest first, and then its own.
pub(super) fn chain_of(run: &Run) -> Vec<RunId> {
    let earlier = run.earlier_runs().iter().map(|earlier| &earlier.run);
    earlier.chain([run.id()]).cloned().collect()
}

/// Returns the branch for which this run, or a run that it is related to, has asked for a pull
/// request.
pub(super) async fn find_proposed(
    store: &Store,
    run: &Run,
) -> Result<Option<PullRequestBranch>, Error> {
    // Each push is recorded for all earlier runs too, so the oldest run has the newest record.
    for id in chain_of(run) {
        let branch = match store.pull_request_branch(&id).await? {
            Some(branch) => Some(branch),
            None => branch_without_record(store, &id).await?,
        };
        let Some(branch) = branch else { continue };
        for pushed in &branch.pushes {
            if may_have_pull_request(store, &pushed.run).await? {
                return Ok(Some(branch));
            }
        }
    }
    Ok(None)
}

async fn may_have_pull_request(store: &Store, run: &RunId) -> Result<bool, Error> {
    let state = store.pull_request_state(run).await?;
    Ok(state.is_some_and(|state| state != PullRequestState::Cancelled { may_exist: false }))
}

/// Version 0.1 stored no record of the branch, and always pushed a run's own.
async fn branch_without_record(
    store: &Store,
    id: &RunId,
) -> Result<Option<PullRequestBranch>, Error> {
    if !may_have_pull_request(store, id).await? {
        return Ok(None);
    }
    let stored = StoredRun::load(store, id).await?;
    let VerifiedBranch { name, commit, .. } = VerifiedBranch::of(&stored.run)?;
    let pushed = PushedResult {
        run: id.clone(),
        commit,
        unmerged_base: None,
    };
    let target = stored.entry.job.and_then(|job| job.pull_request);
    Ok(target.map(|target| PullRequestBranch {
        target,
        name,
        pushes: vec![pushed],
    }))
}

/// Pushes one run's result to the branch of a pull request.
pub(super) struct BranchPusher<'a> {
    pub store: &'a Store,
    pub claim: &'a RunClaim,
    pub repository: &'a Repository,
    pub run: &'a Run,
    pub access: RemoteAccess,
}

impl BranchPusher<'_> {
    /// Moves `branch` to `result`, and records that it did. It is safe to call this again.
    pub async fn push(
        &self,
        branch: &mut PullRequestBranch,
        result: &VerifiedBranch,
    ) -> Result<(), DeliveryError> {
        let target = branch.target.clone();
        let remote = self.repository.remote(target.push_remote(), self.access);
        let tip = block_in_place(|| remote.pushed_tip(&branch.name))?;
        let is_base_in_target = block_in_place(|| {
            if let Some(tip) = &tip {
                self.require_nothing_is_lost(branch, tip, &result.commit)?;
            }
            let remote = self.repository.remote(&target.remote, self.access);
            let is_in_target = remote.branch_contains(&target.into, &result.base)?;
            // The base may also be a commit that a person has added to the pull request.
            let is_in_pull_request = match &tip {
                Some(tip) if !is_in_target => self.is_ancestor(&result.base, tip)?,
                _ => false,
            };
            if !is_in_target && !is_in_pull_request {
                let refusal = unverified_commits(&target.into, &result.base);
                return Err(DeliveryError::permanent(refusal));
            }
            Ok(is_in_target)
        })?;

        // The push is recorded first, so that a later run recognizes the commit after a crash.
        branch.pushes.retain(|pushed| pushed.run != *self.run.id());
        branch.pushes.push(PushedResult {
            run: self.run.id().clone(),
            commit: result.commit.clone(),
            unmerged_base: (!is_base_in_target).then(|| result.base.clone()),
        });
        self.store
            .set_pull_request_branch(self.claim, &chain_of(self.run), branch)
            .await?;
        if tip.as_ref() != Some(&result.commit) {
            self.claim.check()?;
            let VerifiedBranch { commit, base, .. } = result;
            block_in_place(|| remote.push(&branch.name, commit, base, tip.as_ref()))?;
        }
        Ok(())
    }

    /// Fails if moving the branch from `tip` to `commit` would remove a person's commit from it.
    fn require_nothing_is_lost(
        &self,
        branch: &PullRequestBranch,
        tip: &CommitId,
        commit: &CommitId,
    ) -> Result<(), DeliveryError> {
        let must_keep = match branch.pushes.iter().find(|pushed| pushed.commit == *tip) {
            Some(pushed) => pushed.unmerged_base.as_ref(),
            None => Some(tip),
        };
        match must_keep {
            Some(kept) if !self.is_ancestor(kept, commit)? => {
                let name = &branch.name;
                let remote = branch.target.push_remote();
                let run = self.run.id().short();
                Err(DeliveryError::permanent(Error::refused(
                    format!(
                        "someone has pushed {kept:.10} to {name}, and run {run} does not have that \
                         commit, so nothing was pushed"
                    ),
                    format!(
                        "build on it with `git fetch {remote} {name}` and `ropewalk rebase {run} \
                         --onto FETCH_HEAD`, or close the pull request to get a new one"
                    ),
                )))
            }
            _ => Ok(()),
        }
    }

    fn is_ancestor(&self, ancestor: &CommitId, commit: &CommitId) -> Result<bool, Error> {
        Ok(self.repository.ref_contains(commit.as_str(), ancestor)?)
    }
}

/// A pull request holds every commit that its branch has and its target lacks, but only a run's
/// own commits are verified. This is the refusal for a target that lacks the run's base.
pub(crate) fn unverified_commits(into: &str, base: &CommitId) -> Error {
    Error::refused(
        format!(
            "the remote's {into:?} does not hold the base ({base:.10}), so a pull request would \
             carry unverified commits"
        ),
        "push the base first, or name another branch with --into",
    )
}
