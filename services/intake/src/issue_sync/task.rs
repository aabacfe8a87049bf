//! Submits an issue's run, watches it, and cancels it.

use std::collections::BTreeSet;

use ropewalk_actors::{Error, RunInput};
use ropewalk_forges::PullRequest;
use ropewalk_runs::{
    RebaseRequest, ResumeRequest, ReviseRequest, RunService, ServiceError, StoredRun,
    SubmitOptions, SubmitRequest, pending_requests,
};
use ropewalk_store::{StoreError, now_ms};
use ropewalk_topology::{Run, RunId, Usd};
use uuid::Uuid;

use super::{IssueSync, Step};
use crate::error::PollError;
use crate::record::{End, FollowedPullRequest, Progress, Purpose, Retries, RunRequest, Task};
use crate::rules::run_state::RunState;
use crate::rules::status::Status;

/// How often a run that was set aside is resumed if only its delivery is left. That is what happens
/// to a verified run while its forge is down.
const MAX_DELIVERY_RESUMES: u32 = 8;
/// Any other run may be the reason that daemons died, so it is resumed only once.
const MAX_OTHER_RESUMES: u32 = 1;

impl Task {
    pub(super) fn new(purpose: Purpose, request: RunRequest) -> Self {
        Self {
            key: format!("issue-{}", Uuid::new_v4()),
            purpose,
            feedback: BTreeSet::new(),
            head_commit: None,
            progress: Progress::Requested {
                request,
                problem: None,
            },
            retries: Retries::default(),
            question: None,
        }
    }
}

impl IssueSync<'_> {
    /// Takes the next step of the record's task. `pull` is the issue's pull request, if it has one.
    pub(super) async fn advance_task(
        &mut self,
        pull: Option<&PullRequest>,
    ) -> Result<Step, PollError> {
        let task = self.task()?.clone();
        let run = match task.progress {
            Progress::Submitted(run) => run,
            // The branch has moved on while the run could not be submitted.
            Progress::Requested { .. }
                if pull
                    .is_some_and(|pull| task.head_commit.as_ref() != Some(&pull.head_commit))
                    && self.run_with_key(&task.key).await?.is_none() =>
            {
                self.record.task = None;
                self.save().await?;
                return Ok(Step::Again);
            }
            Progress::Requested { request, problem } => {
                return self.start_task(request, problem).await;
            }
        };
        let Some((stored, mut state)) = self.read_run(&run).await? else {
            self.record.task = None;
            self.end(End::RunPruned).await?;
            return Ok(Step::Again);
        };
        match &state {
            RunState::Delivered(url) => {
                self.record_delivery(&stored.run, url)?;
                self.save().await?;
                return Ok(Step::Again);
            }
            RunState::Asking {
                package, digest, ..
            } => {
                let is_answered = self.pass_on_answer(stored, package, *digest).await?;
                if is_answered {
                    state = RunState::Queued;
                }
            }
            RunState::SetAside => {
                let has_moved =
                    pull.is_some_and(|pull| has_other_push(&task.head_commit, pull, &stored.run));
                if self.deal_with_set_aside(&stored, has_moved).await? {
                    state = RunState::Queued;
                }
            }
            _ => {}
        }
        Ok(Step::Done(Status::Run {
            run,
            purpose: task.purpose,
            state,
        }))
    }

    pub(super) fn task(&mut self) -> Result<&mut Task, Error> {
        let task = self.record.task.as_mut();
        task.ok_or_else(|| Error::bug("the issue's record has no task"))
    }

    /// Returns `None` if the run has been pruned.
    async fn read_run(&mut self, run: &RunId) -> Result<Option<(StoredRun, RunState)>, PollError> {
        let store = self.repository.store();
        let requests = pending_requests(store, run).await?;
        let stored = match self.repository.service.load(run.as_str()).await {
            Err(ServiceError::NoSuchRun(_)) => return Ok(None),
            loaded => loaded?,
        };
        let queue = stored.entry.queue_state.as_ref();
        let delivery = store.pull_request_state(run).await?;
        let state = RunState::of(&stored.run, queue, delivery, &requests);
        self.active_run = queue.map(|_| stored.entry.clone());
        Ok(Some((stored, state)))
    }

    async fn start_task(
        &mut self,
        request: RunRequest,
        earlier_problem: Option<String>,
    ) -> Result<Step, PollError> {
        let key = self.task()?.key.clone();
        let submitted = match (self.run_with_key(&key).await?, earlier_problem) {
            (Some(run), _) => Ok(run),
            (None, Some(problem)) if now_ms() < self.task()?.retries.not_before_ms => {
                return Ok(Step::Done(Status::CannotStart(problem)));
            }
            (None, _) => {
                self.repository.check_lease()?;
                self.submit(key, request.clone()).await
            }
        };
        let poll_interval = self.repository.settings.poll_interval;
        let step = match submitted {
            Ok(run) => {
                self.log(&format!("run {} queued", run.short()));
                let task = self.task()?;
                task.progress = Progress::Submitted(run);
                task.retries = Retries::default();
                Step::Again
            }
            Err(error) => {
                let error = Error::from(error);
                self.log(&format!("cannot start a run: {error}"));
                let problem = public_description(&error);
                let task = self.task()?;
                task.retries.count_try(now_ms(), poll_interval);
                task.progress = Progress::Requested {
                    request,
                    problem: Some(problem.clone()),
                };
                Step::Done(Status::CannotStart(problem))
            }
        };
        self.save().await?;
        Ok(step)
    }

    async fn run_with_key(&self, key: &str) -> Result<Option<RunId>, StoreError> {
        let service = &self.repository.service;
        service.store().run_with_key(service.caller(), key).await
    }

    async fn submit(&self, key: String, request: RunRequest) -> Result<RunId, ServiceError> {
        let service = self.repository.service.clone();
        match request {
            RunRequest::Goal(goal) => {
                let request = SubmitRequest {
                    repository: self.repository.url.clone(),
                    checkout: None,
                    input: RunInput::Goal(goal),
                    options: SubmitOptions {
                        key: Some(key),
                        pull_request: true,
                        // Only maintainers can change `ropewalk.toml` on the default branch, and
                        // the tenant's policy bounds each of its grants.
                        trust: true,
                        issue: Some(self.number),
                        ..SubmitOptions::default()
                    },
                };
                Ok(service.submit(request).await?.run)
            }
            RunRequest::Revise {
                parent,
                text,
                options,
            } => {
                let request = ReviseRequest {
                    text,
                    packages: Vec::new(),
                };
                let service = service.for_follow_up(key, options);
                Ok(service.revise(&parent, request).await?.run)
            }
            RunRequest::Rebase {
                parent,
                onto,
                options,
            } => {
                let request = RebaseRequest {
                    onto: Some(onto),
                    onto_uncommitted: false,
                };
                let service = service.for_follow_up(key, options);
                Ok(service.rebase(&parent, request).await?.run)
            }
        }
    }

    /// Cancels or resumes a run that was set aside, and returns whether it did. `has_moved` says
    /// that someone else has pushed to the branch since the run was submitted.
    async fn deal_with_set_aside(
        &mut self,
        stored: &StoredRun,
        has_moved: bool,
    ) -> Result<bool, PollError> {
        let repository = self.repository;
        let run = stored.run.id();
        let task = self.task()?;
        if has_moved {
            // The result can never be pushed. Its feedback is left for a run that builds on the
            // new commits.
            task.feedback.clear();
            self.save().await?;
            repository.service.cancel(run).await?;
            return Ok(true);
        }
        let limit = if stored.run.verified_result().is_ok() {
            MAX_DELIVERY_RESUMES
        } else {
            MAX_OTHER_RESUMES
        };
        if task.retries.count >= limit || now_ms() < task.retries.not_before_ms {
            return Ok(false);
        }
        task.retries
            .count_try(now_ms(), repository.settings.poll_interval);
        self.save().await?;
        let request = ResumeRequest::default();
        repository.service.resume(run, request).await?;
        Ok(true)
    }

    /// Asks for the task's run to be cancelled, and removes the task once that run has stopped.
    pub(super) async fn cancel_task(&mut self) -> Result<(), PollError> {
        let Some(task) = &self.record.task else {
            return Ok(());
        };
        // The run may exist although a crash has kept it from being recorded.
        if let Some(run) = self.run_with_key(&task.key).await?
            && let Some((stored, state)) = self.read_run(&run).await?
        {
            if let RunState::Delivered(url) = state {
                self.record_delivery(&stored.run, &url)?;
            } else if stored.entry.queue_state.is_some() {
                self.repository.check_lease()?;
                return match self.repository.service.cancel(&run).await {
                    Ok(_) | Err(ServiceError::AlreadyFinished(_)) => Ok(()),
                    Err(error) => Err(error.into()),
                };
            } else {
                // A run that has ended with a question would stay among those that need a person.
                self.repository.store().dismiss_run(&run).await?;
            }
        }
        self.record.task = None;
        self.save().await
    }

    /// Ends the task whose result is now in the pull request at `url`.
    fn record_delivery(&mut self, run: &Run, url: &str) -> Result<(), Error> {
        let feedback = self.record.task.take().map(|task| task.feedback);
        if let Some(followed) = &mut self.record.pull_request {
            followed.result = run.id().clone();
            followed.spent += run.cost().usd;
            followed.handled.extend(feedback.into_iter().flatten());
            return Ok(());
        }
        let number = url.rsplit('/').next().and_then(|last| last.parse().ok());
        self.record.pull_request = Some(FollowedPullRequest {
            number: number.ok_or_else(|| Error::bug(format!("{url} does not end in a number")))?,
            url: url.to_owned(),
            result: run.id().clone(),
            run_budget: run.limits().usd,
            rounds: 0,
            spent: Usd::ZERO,
            handled: BTreeSet::new(),
            failed: BTreeSet::new(),
        });
        Ok(())
    }
}

/// Whether the pull request's last commit is neither `head_at_start` nor the run's own result.
fn has_other_push(head_at_start: &Option<String>, pull: &PullRequest, run: &Run) -> bool {
    let result = run.report().commit;
    head_at_start.as_ref() != Some(&pull.head_commit)
        && result.is_none_or(|commit| commit.as_str() != pull.head_commit)
}

/// A fault may describe the daemon's machine or its database, so only a refusal is published.
fn public_description(error: &Error) -> String {
    match (error, error.hint()) {
        (Error::Fault { .. }, _) => "The daemon has met a fault. Its log has the cause.".to_owned(),
        (Error::Refused { .. }, Some(hint)) => format!("{error}\n{hint}"),
        _ => error.to_string(),
    }
}
