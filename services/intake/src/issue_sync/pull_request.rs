//! Reads the reviews, the checks and the conflicts of an issue's pull request, and makes the task
//! for the next revision or rebase.

use ropewalk_actors::Error;
use ropewalk_forges::{
    FailedCheck, ForgeError, Mergeability, PullRequest, PullRequestState, Retry, Review,
};
use ropewalk_git::RemoteAccess;
use ropewalk_runs::{FollowUpOptions, StoredRun, remotes};
use ropewalk_store::PullRequestBranch;
use ropewalk_topology::RunId;
use tokio::task::block_in_place;

use super::{IssueSync, Step};
use crate::error::PollError;
use crate::record::{End, Feedback, FollowedPullRequest, Purpose, RunRequest, Task};
use crate::rules::follow_up::{
    BranchAuthors, NextStep, Obstacle, PullRequestFacts, Round, next_step,
};
use crate::rules::prompts::{self, MAX_LOGS};
use crate::rules::run_state::RunState;
use crate::rules::status::Status;

/// An open pull request, and what has been said about it.
struct OpenPullRequest {
    pull: PullRequest,
    branch: PullRequestBranch,
    /// The run that a revision or a rebase builds on.
    parent: RunId,
    authors: BranchAuthors,
    reviews: Vec<Review>,
    checks: Vec<FailedCheck>,
}

impl OpenPullRequest {
    fn check_feedback(&self, check: &FailedCheck) -> Feedback {
        Feedback::FailedCheck {
            commit: self.pull.head_commit.clone(),
            name: check.name.clone(),
        }
    }

    fn facts(&self) -> PullRequestFacts {
        let reviews = self
            .reviews
            .iter()
            .map(|review| Feedback::Review(review.id));
        let checks = self.checks.iter().map(|check| self.check_feedback(check));
        PullRequestFacts {
            head_commit: self.pull.head_commit.clone(),
            authors: self.authors,
            has_conflict: self.pull.mergeability == Mergeability::Conflicting,
            requests: reviews.chain(checks).collect(),
        }
    }
}

impl IssueSync<'_> {
    /// Returns `None` if the pull request has been deleted.
    pub(super) async fn read_pull_request(
        &self,
        number: u64,
    ) -> Result<Option<PullRequest>, ForgeError> {
        match self.repository.forge.pull_request(number).await {
            Err(error) if error.is_not_found() => Ok(None),
            read => read.map(Some),
        }
    }

    pub(super) async fn follow_pull_request(&mut self, number: u64) -> Result<Step, PollError> {
        let pull = match self.read_pull_request(number).await? {
            Some(pull) if pull.is_open() => pull,
            closed => {
                let is_merged = closed.is_some_and(|pull| pull.state == PullRequestState::Merged);
                let end = if is_merged {
                    End::Merged
                } else {
                    End::PullRequestClosed
                };
                self.end(end).await?;
                return Ok(Step::Again);
            }
        };
        if self.record.task.is_none() {
            return self.plan_round(pull, None).await;
        }
        match self.advance_task(Some(&pull)).await? {
            Step::Done(
                failure @ Status::Run {
                    state: RunState::Failed { .. } | RunState::Cancelled,
                    ..
                },
            ) => self.plan_round(pull, Some(failure)).await,
            step => Ok(step),
        }
    }

    /// Makes the next task, if one is due. `failure` is the status of the last task, if its run has
    /// ended without a result. That task stays until the next, because a person may resume its run.
    async fn plan_round(
        &mut self,
        pull: PullRequest,
        failure: Option<Status>,
    ) -> Result<Step, PollError> {
        let Some(open) = self.read_feedback(pull).await? else {
            self.end(End::RunPruned).await?;
            return Ok(Step::Again);
        };
        let mut followed = self.followed()?.clone();
        if let Some(Status::Run { run, .. }) = &failure {
            followed.spent += self.repository.store().entry(run).await?.summary.cost.usd;
            followed.failed.extend(self.task()?.feedback.clone());
        }

        let settings = &self.repository.settings;
        let mut facts = open.facts();
        let mut next = next_step(&followed, &facts, settings);
        if matches!(&next, NextStep::Start(round) if round.purpose == Purpose::ResolveConflict)
            && !self.has_conflict_by_git(&open).await?
        {
            facts.has_conflict = false;
            next = next_step(&followed, &facts, settings);
        }
        let round = match (next, failure) {
            (NextStep::Start(round), _) if self.is_head_up_to_date(&open)? => round,
            (NextStep::Wait(Some(Obstacle::Unresolved)), Some(failure)) => {
                return Ok(Step::Done(failure));
            }
            (NextStep::Wait(obstacle), _) => return Ok(Step::Done(Status::Waiting(obstacle))),
            (NextStep::Start(_), _) => return Ok(Step::Done(Status::Waiting(None))),
        };

        if round.purpose == Purpose::IncludePushedCommits && self.has_risk_class(&open).await? {
            let obstacle = Obstacle::PushedCommitsInRiskClass;
            return Ok(Step::Done(Status::Waiting(Some(obstacle))));
        }

        let request = self.request_for(&round, &open).await?;
        followed.rounds += u32::from(round.counts_against_cap());
        self.record.pull_request = Some(followed);
        self.record.task = Some(Task {
            feedback: round.feedback,
            head_commit: Some(open.pull.head_commit),
            ..Task::new(round.purpose, request)
        });
        self.save().await?;
        Ok(Step::Again)
    }

    fn followed(&mut self) -> Result<&mut FollowedPullRequest, Error> {
        let followed = self.record.pull_request.as_mut();
        followed.ok_or_else(|| Error::bug("the issue's record has no pull request"))
    }

    /// Returns `None` if the run that the pull request came from has been pruned.
    async fn read_feedback(
        &mut self,
        pull: PullRequest,
    ) -> Result<Option<OpenPullRequest>, PollError> {
        let repository = self.repository;
        let result = self.followed()?.result.clone();
        let Some(branch) = repository.store().pull_request_branch(&result).await? else {
            return Ok(None);
        };
        // The pushes include those of the revisions that people have started themselves.
        let mut pushes = branch.pushes.iter();
        let (parent, authors) = match pushes.rfind(|push| push.commit.as_str() == pull.head_commit)
        {
            Some(push) if push.unmerged_base.is_some() => {
                (push.run.clone(), BranchAuthors::RopewalkAfterPerson)
            }
            Some(push) => (push.run.clone(), BranchAuthors::Ropewalk),
            None => (result, BranchAuthors::Person),
        };
        Ok(Some(OpenPullRequest {
            reviews: self.reviews_by_maintainers(pull.number).await?,
            checks: repository.forge.failed_checks(&pull.head_commit).await?,
            pull,
            branch,
            parent,
            authors,
        }))
    }

    /// A review by someone without write access is recorded as handled, so that it is asked about
    /// only once.
    async fn reviews_by_maintainers(&mut self, number: u64) -> Result<Vec<Review>, PollError> {
        let repository = self.repository;
        let mut reviews = Vec::new();
        for review in repository.forge.reviews_requesting_changes(number).await? {
            let feedback = Feedback::Review(review.id);
            if self.followed()?.handled.contains(&feedback) {
                continue;
            }
            if repository.has_write_access(&review.author).await? {
                reviews.push(review);
            } else {
                let login = &review.author.login;
                self.log(&format!(
                    "ignored a review by {login:?}, who has no write access"
                ));
                self.followed()?.handled.insert(feedback);
                self.save().await?;
            }
        }
        Ok(reviews)
    }

    async fn has_risk_class(&self, open: &OpenPullRequest) -> Result<bool, Error> {
        let parent = StoredRun::load(self.repository.store(), &open.parent).await?;
        Ok(parent.run.plan().risk_class.is_some())
    }

    /// Gitea also reports a conflict while it is still looking for one.
    async fn has_conflict_by_git(&self, open: &OpenPullRequest) -> Result<bool, Error> {
        let store = self.repository.store();
        let parent = StoredRun::load(store, &open.parent).await?;
        let result = parent.run.verified_result().map_err(Error::bug)?;
        block_in_place(|| remotes::open(store, &self.repository.url))?;
        let clone = parent.repository()?;
        block_in_place(|| {
            let target = clone.resolve(&target_ref(&open.pull))?;
            Ok(clone.conflicts_with(&target.commit, &parent.run.base().commit, &result.commit)?)
        })
    }

    /// For a moment after a push, a forge still reports the commit before it, with that commit's
    /// failed checks and conflicts.
    fn is_head_up_to_date(&self, open: &OpenPullRequest) -> Result<bool, Error> {
        let url = &self.repository.url;
        block_in_place(|| {
            let clone = remotes::open(self.repository.store(), url)?.repository;
            let remote = clone.remote(url, RemoteAccess::Unattended);
            let tip = remote.pushed_tip(&open.branch.name)?;
            Ok(tip.is_some_and(|tip| tip.as_str() == open.pull.head_commit))
        })
    }

    async fn request_for(
        &self,
        round: &Round,
        open: &OpenPullRequest,
    ) -> Result<RunRequest, ForgeError> {
        let parent = open.parent.clone();
        let options = FollowUpOptions {
            usd: round.budget,
            into: open.pull.base.clone(),
            is_onto_pushed_commit: round.purpose == Purpose::IncludePushedCommits,
        };
        let onto = match round.purpose {
            Purpose::ResolveConflict => target_ref(&open.pull),
            Purpose::IncludePushedCommits => open.pull.head_commit.clone(),
            Purpose::Issue | Purpose::Revise => {
                return Ok(RunRequest::Revise {
                    parent,
                    text: self.revision_feedback(round, open).await?,
                    options,
                });
            }
        };
        Ok(RunRequest::Rebase {
            parent,
            onto,
            options,
        })
    }

    async fn revision_feedback(
        &self,
        round: &Round,
        open: &OpenPullRequest,
    ) -> Result<String, ForgeError> {
        let mut reviews = open.reviews.clone();
        reviews.retain(|review| round.feedback.contains(&Feedback::Review(review.id)));
        let mut checks = Vec::new();
        for check in &open.checks {
            if !round.feedback.contains(&open.check_feedback(check)) {
                continue;
            }
            let log = match check.job_id.filter(|_| checks.len() < MAX_LOGS) {
                None => None,
                Some(job) => match self.repository.forge.job_log_tail(job).await {
                    // A log that is too large, or hidden from the token, is left out.
                    Err(error) if error.retry() == Retry::Never => None,
                    read => read?,
                },
            };
            checks.push((check.clone(), log));
        }
        Ok(prompts::revision_feedback(&reviews, &checks))
    }
}

fn target_ref(pull: &PullRequest) -> String {
    format!("refs/heads/{}", pull.base)
}
