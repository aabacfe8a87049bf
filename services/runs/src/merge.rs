//! Brings a verified run's work into the user's checkout.
//!
//! The checkout only ever gets a tree that a run has verified. If the checkout has moved away from
//! that run's base, the run is rebased first, as often as it takes.

use std::sync::Arc;

use ropewalk_actors::{Error, commit_time};
use ropewalk_git::{CommitTime, MergeLock, Repository};
use ropewalk_topology::{CommitId, Run, RunId, Snapshot, Verdict, text};
use schemars::JsonSchema;
use serde::Serialize;
use tokio::task::block_in_place;

use crate::error::ServiceError;
use crate::report::ReportOptions;
use crate::requests::RebaseRequest;
use crate::service::{RequestOutcome, RunService};

/// A branch that moves more often than this during one merge is moving faster than its checks run.
const MAX_REBASES: usize = 10;

/// Merges runs into the current branch of one checkout.
pub struct Merger<'a> {
    /// Has the runs, and rebases them.
    pub service: &'a dyn RunService,
    /// The user's checkout.
    pub checkout: &'a Repository,
    /// Whether the branch gets one commit with the verified tree, in place of the run's commits.
    pub squash: bool,
    /// Is told about each step that can take a while.
    pub on_step: &'a (dyn Fn(&str) + Sync),
}

/// How a merge ended.
#[derive(Debug, Serialize)]
#[serde(tag = "result", rename_all = "snake_case")]
pub enum MergeResult {
    /// The branch has moved to a commit with the verified tree.
    Merged {
        /// The branch that was checked out.
        branch: String,
        /// The branch's new commit.
        commit: CommitId,
    },
    /// The agents' change is in the checkout's files, beside the user's uncommitted work.
    Applied,
    /// The checkout had the whole change already.
    AlreadyMerged,
    /// The rebase was not verified, so nothing has moved.
    NotVerified,
}

/// How the current branch of a checkout relates to a verified run.
#[derive(Debug, Serialize, JsonSchema)]
pub struct CheckoutState {
    /// The branch that is checked out.
    pub branch: String,
    /// Whether the branch has the run's result.
    pub is_merged: bool,
    /// Whether the branch has moved away from the run's base, so that a merge needs a rebase.
    pub has_moved: bool,
}

impl CheckoutState {
    /// Compares the branch with the run. For a run that started from uncommitted work, only a merge
    /// finds out how the checkout's files relate to it. This function blocks.
    pub fn of(checkout: &Repository, run: &Run) -> Result<Self, Error> {
        let mut state = Self {
            branch: current_branch(checkout)?,
            is_merged: false,
            has_moved: false,
        };
        if let Ok(result) = run.verified_result()
            && !run.has_uncommitted_base()
        {
            let head = checkout.resolve("HEAD")?;
            state.is_merged = is_merged(checkout, &head, result)?;
            state.has_moved = !state.is_merged && !is_on_the_way(checkout, &head, run, result)?;
        }
        Ok(state)
    }
}

/// Returns the rebase after which `run` can be merged into `checkout`. This function blocks.
pub fn rebase_onto_checkout(checkout: &Repository, run: &Run) -> Result<RebaseRequest, Error> {
    if run.has_uncommitted_base() {
        let work = checkout.snapshot_uncommitted_work(commit_time(run))?;
        return Ok(RebaseRequest::onto(
            &work.snapshot.commit,
            work.differs_from_head,
        ));
    }
    Ok(RebaseRequest::onto(
        &checkout.resolve("HEAD")?.commit,
        false,
    ))
}

/// The result of one try to bring a run's work into the checkout.
enum Step {
    Done(MergeResult),
    Rebase(RebaseRequest),
}

impl Merger<'_> {
    /// Returns how the merge ended, and the last run that it involved.
    ///
    /// Merges into one repository take turns, so each is verified on top of the one before.
    pub async fn merge(&self, run: &RunId) -> Result<(MergeResult, RunId), ServiceError> {
        let mut run = self.service.log(run).await?.run;
        run.verified_result()?;
        let _lock = self.lock()?;
        let branch = current_branch(self.checkout)?;

        for _ in 0..=MAX_REBASES {
            let result = run.verified_result()?;
            self.fetch_if_missing(&run, result).await?;
            let request = match block_in_place(|| self.try_merging(&run, result, &branch))? {
                Step::Done(result) => return Ok((result, run.id().clone())),
                Step::Rebase(request) => request,
            };
            (self.on_step)(&format!(
                "Your checkout has moved since run {} started, so the run is rebased first.",
                run.id().short()
            ));
            let rebased = self.service.rebase(run.id(), request).await?;
            if rebased.outcome == RequestOutcome::Pending {
                self.service.follow(&rebased.run, Arc::new(|_| {})).await?;
            }
            run = self.service.log(&rebased.run).await?.run;
            if run.verdict() != Some(Verdict::Verified) {
                return Ok((MergeResult::NotVerified, rebased.run));
            }
        }
        let cause = format!("{branch} moved again after each of {MAX_REBASES} rebases");
        Err(Error::fault(cause, "merge again when it is quieter").into())
    }

    /// Merges this very run into `branch`, which must be checked out. Returns `None`, and changes
    /// nothing, if the run would have to be rebased first.
    pub fn merge_unless_moved(
        &self,
        run: &Run,
        branch: &str,
    ) -> Result<Option<MergeResult>, ServiceError> {
        let result = run.verified_result()?;
        let _lock = self.lock()?;
        match block_in_place(|| self.try_merging(run, result, branch))? {
            Step::Done(result) => Ok(Some(result)),
            Step::Rebase(_) => Ok(None),
        }
    }

    fn lock(&self) -> Result<MergeLock, Error> {
        let on_wait = || (self.on_step)("Waiting for another merge in this repository.");
        Ok(block_in_place(|| self.checkout.lock_for_merging(on_wait))?)
    }

    fn try_merging(&self, run: &Run, result: &Snapshot, branch: &str) -> Result<Step, Error> {
        let git = self.checkout;
        if current_branch(git)? != branch {
            let cause = format!("{branch} is no longer checked out");
            return Err(Error::refused(cause, "check it out, and merge again"));
        }
        if run.has_uncommitted_base() {
            return self.try_applying(run, result);
        }
        let head = git.resolve("HEAD")?;
        if is_merged(git, &head, result)? {
            return Ok(Step::Done(MergeResult::AlreadyMerged));
        }
        if !is_on_the_way(git, &head, run, result)? {
            return Ok(Step::Rebase(RebaseRequest::onto(&head.commit, false)));
        }

        let mut commit = result.commit.clone();
        if self.squash {
            let message = self.squash_message(run, &head.commit, result)?;
            let squashed =
                git.create_signed_commit(&result.commit, &head.commit, &message, CommitTime::now());
            commit = squashed?.commit;
            git.flush()?;
        }
        match git.fast_forward(branch, &commit) {
            Ok(()) => Ok(Step::Done(MergeResult::Merged {
                branch: branch.to_owned(),
                commit,
            })),
            Err(_) if git.resolve("HEAD")?.commit != head.commit => {
                self.try_merging(run, result, branch)
            }
            Err(error) => Err(error.into()),
        }
    }

    /// The base of such a run has the user's own work, which only the user may commit. So the
    /// agents' change goes into the checkout's files, provided that those are still the base's.
    fn try_applying(&self, run: &Run, result: &Snapshot) -> Result<Step, Error> {
        let work = self.checkout.snapshot_uncommitted_work(commit_time(run))?;
        if work.snapshot.tree == result.tree {
            return Ok(Step::Done(MergeResult::AlreadyMerged));
        }
        let has_earlier_result = work.snapshot.tree == run.starting_point().tree;
        if work.snapshot.tree == run.base().tree || has_earlier_result {
            self.checkout.apply_to_checkout(&work, &result.commit)?;
            return Ok(Step::Done(MergeResult::Applied));
        }
        let onto = &work.snapshot.commit;
        Ok(Step::Rebase(RebaseRequest::onto(
            onto,
            work.differs_from_head,
        )))
    }

    /// A single commit keeps its message. Several get the goal, with their subjects below it.
    fn squash_message(
        &self,
        run: &Run,
        head: &CommitId,
        result: &Snapshot,
    ) -> Result<String, Error> {
        let count = self.checkout.count_commits_since(head, &result.commit)?;
        let commits = self
            .checkout
            .non_merge_commits(&result.commit, count as u32)?;
        if let [only] = &commits[..] {
            return Ok(only.message.clone());
        }
        let subjects: String = commits
            .iter()
            .rev()
            .map(|commit| format!("* {}\n", text::first_line(&commit.message, 200)))
            .collect();
        let goal = text::first_line(&run.plan().goal, 100);
        Ok(format!(
            "{goal}\n\n{subjects}\nRopewalk-Run: {}\n",
            run.id()
        ))
    }

    /// A daemon that works on a remote pushes its result there.
    async fn fetch_if_missing(&self, run: &Run, result: &Snapshot) -> Result<(), ServiceError> {
        if self
            .checkout
            .has_commit(&result.commit)
            .map_err(Error::from)?
        {
            return Ok(());
        }
        let report = self
            .service
            .report(run.id(), ReportOptions::default())
            .await?;
        let Some(url) = report.status.job.and_then(|job| job.remote) else {
            return Err(Error::refused(
                format!(
                    "this repository does not have the commits of run {}",
                    run.id().short()
                ),
                format!(
                    "merge in the run's own checkout, {}",
                    run.checkout().display()
                ),
            )
            .into());
        };
        let fetched = block_in_place(|| self.checkout.fetch_commit(&url, &result.commit));
        Ok(fetched.map_err(Error::from)?)
    }
}

fn current_branch(checkout: &Repository) -> Result<String, Error> {
    block_in_place(|| checkout.current_branch())?.ok_or_else(|| {
        Error::refused(
            "no branch is checked out",
            "check out the branch to merge into",
        )
    })
}

/// Returns whether `head` is the run's base or one of its commits. A branch that is behind the base
/// is not, because it would also get commits that are not the run's.
fn is_on_the_way(
    git: &Repository,
    head: &Snapshot,
    run: &Run,
    result: &Snapshot,
) -> Result<bool, Error> {
    let base = &run.base().commit;
    Ok(head.commit == *base
        || (git.ref_contains(head.commit.as_str(), base)?
            && git.ref_contains(result.commit.as_str(), &head.commit)?))
}

/// Returns whether `head` has `result` in its history or, as after a squash, has the same files.
fn is_merged(git: &Repository, head: &Snapshot, result: &Snapshot) -> Result<bool, Error> {
    Ok(head.tree == result.tree || git.ref_contains(head.commit.as_str(), &result.commit)?)
}

/// Says how the current branch of a verified run's checkout relates to the run, unless it is still
/// at the run's base. The text is not escaped.
pub(crate) fn describe_branch(run: &Run) -> Option<String> {
    let result = run
        .verified_result()
        .ok()
        .filter(|_| !run.has_uncommitted_base())?;
    let git = Repository::discover(run.checkout()).ok()?;
    let head = git.resolve("HEAD").ok()?;
    if head.commit == run.base().commit {
        return None;
    }
    let branch = git.current_branch().ok()??;
    if is_merged(&git, &head, result).ok()? {
        return Some(format!("This run is merged into {branch}."));
    }
    let new_commits = git.count_commits_since(&result.commit, &head.commit).ok()?;
    (new_commits > 0).then(|| {
        format!(
            "{branch} has moved by {} since this run's base. `ropewalk merge {}` rebases the run, \
             and verifies it again first.",
            text::count(new_commits, "commit"),
            run.id().short()
        )
    })
}
