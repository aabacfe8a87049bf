//! Starts, resumes and measures single trials.

use std::collections::HashMap;
use std::sync::Arc;

use ropewalk_actors::{Assignment, Error, RunWatcher, StartMode, Supervisor};
use ropewalk_git::Repository;
use ropewalk_runs::{StoredRun, pending_requests};
use ropewalk_store::{QueueState, Store};
use ropewalk_topology::{
    Event, ExperimentId, Isolation, Limits, ResolvedBases, Run, StopReason, Trial, TrialSlot, Usd,
    ValidatedRun,
};
use tokio_util::sync::CancellationToken;

use super::plan_matrix::PlanMatrix;
use super::{SubmitTarget, load_trial};
use crate::results::TrialMetrics;

/// What an experiment needs from its caller in order to run trials.
pub struct TrialRunner<'a> {
    /// Drives each trial as an ordinary run.
    pub supervisor: &'a Supervisor,
    /// Cancelling this token stops the experiment so that it can be resumed.
    pub interrupt: &'a CancellationToken,
    /// Receives the live updates of every trial.
    pub watcher: RunWatcher,
}

/// Everything about an experiment that does not change while it runs. Its running trials share it.
pub(super) struct Trials {
    pub id: ExperimentId,
    pub bases: ResolvedBases,
    pub plans: PlanMatrix,
    /// The answer that an agent gets if it asks a question, by the name of its plan.
    pub answers: HashMap<String, String>,
    /// `None` if new trials run in this process. A trial always goes on where it has started.
    pub submit_to: Option<SubmitTarget>,
    pub repository: Repository,
    pub store: Store,
}

/// A trial that is about to start or to resume.
#[derive(Clone)]
pub(super) struct TrialStart {
    pub slot: TrialSlot,
    /// The budget of the trial's run: the arm's, or the trial's part of the shared one.
    pub limit: Usd,
    pub kind: StartKind,
    /// Whether a new trial records the base commits, which a resumed experiment reads.
    pub records_bases: bool,
}

/// What state a trial starts from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum StartKind {
    /// The trial is not in the store yet.
    New,
    /// The trial has stopped without finishing.
    Stopped,
    /// An earlier process has submitted the trial, and the daemons still have it.
    InQueue,
}

/// What the store says about a trial that has started.
pub(super) struct Observation {
    pub metrics: TrialMetrics,
    /// Why the trial halted, if it did.
    pub halt_cause: Option<String>,
    pub had_no_sandbox: bool,
    /// The budget of the trial's run, if the trial is waiting for a daemon or running on one.
    pub budget_in_queue: Option<Usd>,
}

impl Trials {
    /// Runs one trial until it stops, and measures it. If its agent asks a question that the
    /// experiment file has an answer for, the trial gets the answer and continues.
    ///
    /// [`Self::submit_new`] has to be called first.
    pub async fn run(
        &self,
        runner: &TrialRunner<'_>,
        start: &TrialStart,
    ) -> Result<Option<Observation>, Error> {
        let slot = &start.slot;
        let run_id = self.id.run(slot);
        match start.kind {
            StartKind::New if self.submit_to.is_none() => {
                let new_run = StartMode::New(self.new_run(start));
                self.drive(runner, slot, new_run, None).await?;
            }
            StartKind::New | StartKind::InQueue => {
                self.wait_for_daemons(&run_id, runner.interrupt).await?;
            }
            StartKind::Stopped => {
                let stored = StoredRun::load(&self.store, &run_id).await?;
                let amendment = self.budget_amendment(start, &stored.run).await?;
                self.resume(runner, slot, &stored, amendment).await?;
            }
        }
        if !runner.interrupt.is_cancelled()
            && self.answers.contains_key(&slot.plan)
            && let Some(stored) = load_trial(&self.store, &run_id).await?
            && let Some(answer) = self.pending_answer(slot, &stored.run)
        {
            self.resume(runner, slot, &stored, Some(answer)).await?;
        }
        self.observe(slot).await
    }

    /// Measures a trial from its stored log. Returns `None` if the trial has not started.
    pub async fn observe(&self, slot: &TrialSlot) -> Result<Option<Observation>, Error> {
        let Some(stored) = load_trial(&self.store, &self.id.run(slot)).await? else {
            return Ok(None);
        };
        let StoredRun {
            run,
            records,
            entry,
            ..
        } = stored;
        let budget_in_queue = match entry.queue_state {
            Some(QueueState::Queued | QueueState::Running) => {
                Some(self.latest_limits(&run).await?.usd)
            }
            Some(QueueState::SetAside { .. }) | None => None,
        };
        let mut metrics = TrialMetrics::of(slot.clone(), self.arm_limits(slot), &run, &records);
        metrics.contended = entry.job.is_some();
        if self.pending_answer(slot, &run).is_some() {
            metrics.mark_unfinished();
        }
        let halt_cause = match run.stop_reason() {
            Some(StopReason::Halted { cause, .. }) => Some(cause.clone()),
            _ => None,
        };
        Ok(Some(Observation {
            metrics,
            halt_cause,
            had_no_sandbox: run.isolation() == Some(Isolation::None),
            budget_in_queue,
        }))
    }

    /// Returns the limits that the trial's arm gives it, regardless of the shared budget.
    pub fn arm_limits(&self, slot: &TrialSlot) -> Limits {
        self.plans.get(slot).plan.limits
    }

    /// Returns what a new trial's run starts from.
    pub fn new_run(&self, start: &TrialStart) -> ValidatedRun {
        let mut run = self.plans.get(&start.slot).clone();
        let bases = if start.records_bases {
            self.bases.clone()
        } else {
            ResolvedBases::new()
        };
        run.trial = Some(Arc::new(Trial {
            experiment: self.id.clone(),
            slot: start.slot.clone(),
            bases,
        }));
        Arc::make_mut(&mut run.plan).limits.usd = start.limit;
        run
    }

    /// Gives a stored trial `request`, and lets it go on until it stops again.
    async fn resume(
        &self,
        runner: &TrialRunner<'_>,
        slot: &TrialSlot,
        stored: &StoredRun,
        request: Option<Event>,
    ) -> Result<(), Error> {
        let Some(job) = &stored.entry.job else {
            return self.drive(runner, slot, StartMode::Stored, request).await;
        };
        self.requeue(stored, job, request).await?;
        self.wait_for_daemons(stored.run.id(), runner.interrupt)
            .await
    }

    /// Drives the trial's run in this process until it stops.
    async fn drive(
        &self,
        runner: &TrialRunner<'_>,
        slot: &TrialSlot,
        start: StartMode,
        request: Option<Event>,
    ) -> Result<(), Error> {
        let run_id = self.id.run(slot);
        let Some(claim) = self.store.claim(&run_id).await? else {
            let cause = format!("another process is driving trial {}", run_id.short());
            return Err(Error::refused(cause, "wait for it to end"));
        };
        if let Some(request) = request {
            self.store.post_request(&run_id, &request).await?;
        }
        let assignment = Assignment {
            claim,
            start,
            repository: self.repository.clone(),
            watcher: runner.watcher.clone(),
            interrupt: runner.interrupt.clone(),
            notices: Vec::new(),
        };
        runner.supervisor.drive(assignment).await?;
        Ok(())
    }

    /// Returns the event that gives a stored trial its new budget, if it needs one.
    async fn budget_amendment(
        &self,
        start: &TrialStart,
        run: &Run,
    ) -> Result<Option<Event>, Error> {
        let limits = self.latest_limits(run).await?;
        let is_raised_by_user = limits.usd > self.arm_limits(&start.slot).usd;
        let needs_amendment = limits.usd != start.limit && !is_raised_by_user && run.is_amendable();
        Ok(needs_amendment.then_some(Event::LimitsAmended {
            usd_micros: start.limit,
            attempts: limits.attempts,
        }))
    }

    /// Returns the limits that the run will have once it has read its mailbox.
    async fn latest_limits(&self, run: &Run) -> Result<Limits, Error> {
        Ok(run.limits_after(&pending_requests(&self.store, run.id()).await?))
    }

    /// Returns the event that answers the trial's open question. A trial gets its plan's answer
    /// only once, and the answer never grants access to more paths.
    fn pending_answer(&self, slot: &TrialSlot, run: &Run) -> Option<Event> {
        let answer = self.answers.get(&slot.plan)?;
        let mut packages = run.plan().packages.keys();
        if packages.any(|package| !run.package_state(package).answers.is_empty()) {
            return None;
        }
        let (_, event) = run
            .approval_requests(None, Some(answer), false)
            .ok()?
            .pop()?;
        Some(event)
    }
}
