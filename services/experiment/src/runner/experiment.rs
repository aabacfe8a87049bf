//! Runs the trials of a validated experiment, one at a time and within a shared budget.

use std::collections::HashMap;
use std::fs;
use std::sync::Arc;

use ropewalk_actors::{
    Assignment, Error, RunWatcher, StartMode, Supervisor, check_agents, trial_isolation,
};
use ropewalk_git::Repository;
use ropewalk_store::{RunClaim, Store};
use ropewalk_topology::{
    Cost, Event, ExperimentId, Isolation, Limits, Plan, ResolvedBases, Run, RunId, StopReason,
    Trial, TrialSlot, Usd, text,
};
use tokio_util::sync::CancellationToken;

use super::load_trial;
use super::plan_matrix::PlanMatrix;
use crate::design::ExperimentDesign;
use crate::results::{ExperimentResults, TrialMetrics};

const NO_SANDBOX_NOTICE: &str =
    "trials ran with no sandbox, so their workers could read answers and hidden tests";

/// A validated experiment. No other process can run it while this value exists.
pub struct Experiment {
    pub(super) id: ExperimentId,
    pub(super) design: ExperimentDesign,
    pub(super) bases: ResolvedBases,
    pub(super) plans: PlanMatrix,
    /// The answer that an agent gets if it asks a question, by the name of its plan.
    pub(super) answers: HashMap<String, String>,
    /// What all trials may spend together. It may differ each time that the experiment is resumed.
    pub(super) budget: Usd,
    /// The latest metrics of each trial that has started.
    pub(super) started: HashMap<RunId, TrialMetrics>,
    /// Why each halted trial halted.
    pub(super) halt_causes: HashMap<RunId, String>,
    pub(super) notices: Vec<String>,
    pub(super) repository: Repository,
    pub(super) store: Store,
    /// The lock that keeps other processes from running this experiment.
    pub(super) claim: RunClaim,
}

/// What an experiment needs from its caller in order to run trials.
pub struct TrialRunner<'a> {
    /// Drives each trial as an ordinary run.
    pub supervisor: &'a Supervisor,
    /// Cancelling this token stops the experiment so that it can be resumed.
    pub interrupt: &'a CancellationToken,
    /// Receives the live updates of every trial.
    pub watcher: RunWatcher,
}

/// The progress of an experiment, as it is reported to the caller.
#[derive(Debug, Clone, Copy)]
pub enum TrialEvent<'a> {
    /// A trial is about to start or to resume.
    Starting(&'a TrialSlot),
    /// A trial has stopped, whether or not it finished.
    Ended(&'a TrialMetrics),
}

impl Experiment {
    /// Returns the id, which stays the same when the experiment is resumed.
    pub fn id(&self) -> &ExperimentId {
        &self.id
    }

    /// Returns the name of the claim that is held in the store for as long as this value exists.
    pub fn claim_name(&self) -> &RunId {
        self.claim.run()
    }

    /// Returns which arms run which plans, and how often.
    pub fn design(&self) -> &ExperimentDesign {
        &self.design
    }

    /// Returns what all trials may spend together.
    pub fn budget(&self) -> Usd {
        self.budget
    }

    /// Returns what the trials have spent so far, including before the experiment was resumed.
    pub fn spent(&self) -> Cost {
        self.started.values().map(|trial| trial.cost).sum()
    }

    /// Returns the number of trials that have finished.
    pub fn finished_count(&self) -> usize {
        let trials = self.started.values();
        trials.filter(|trial| trial.is_finished()).count()
    }

    /// Returns what the experiment would cost if every trial used up its own budget.
    pub fn worst_case_cost(&self) -> Usd {
        let slots = self.design.slots();
        let budgets = slots.iter().map(|slot| self.arm_limits(slot).usd);
        budgets.fold(Usd::ZERO, |total, budget| total + budget)
    }

    /// Returns warnings about the experiment's setup.
    pub fn notices(&self) -> &[String] {
        &self.notices
    }

    /// Runs the remaining trials until all have run, the budget is spent or the runner is
    /// interrupted. If any arm lacks an API key or an agent CLI, it fails before the first trial.
    pub async fn run(
        &mut self,
        runner: &TrialRunner<'_>,
        mut on_event: impl FnMut(&Self, TrialEvent),
    ) -> Result<(), Error> {
        for plan in self.plans.all_plans() {
            check_agents(plan)?;
        }
        let result = self.run_remaining_trials(runner, &mut on_event).await;
        // The isolated copies of the repository can go, because a resumed trial makes them again.
        _ = fs::remove_dir_all(trial_isolation::base_copies_dir(&self.store, &self.id));
        result
    }

    /// Computes the results of the trials that have started so far.
    pub fn results(&self) -> ExperimentResults {
        let trials: Vec<TrialMetrics> = self
            .design
            .slots()
            .iter()
            .filter_map(|slot| self.started.get(&self.id.run(slot)).cloned())
            .collect();

        let mut notices = self.notices.clone();
        let first_halt = trials
            .iter()
            .find_map(|trial| self.halt_causes.get_key_value(&trial.run));
        if let Some((run, cause)) = first_halt {
            notices.push(format!(
                "{} halted without being verified; the first is {}: {cause}",
                text::count(self.halt_causes.len(), "trial"),
                run.short()
            ));
        }
        let resumed = trials
            .iter()
            .filter(|trial| trial.is_counted() && trial.resumptions > 0)
            .count();
        if resumed > 0 {
            notices.push(format!(
                "{} went on after a stop, which may have added time and cost",
                text::count(resumed, "trial")
            ));
        }
        ExperimentResults::new(
            self.id.clone(),
            self.design.clone(),
            self.budget,
            trials,
            notices,
        )
    }

    /// Lowers the budget by an amount that was spent outside this experiment.
    pub(crate) fn reduce_budget(&mut self, amount: Usd) {
        self.budget = self.budget.saturating_sub(amount);
    }

    /// Returns the validated plans of the arm at `index`, or none if there is no such arm.
    pub(crate) fn plans_of_arm(&self, index: usize) -> Vec<&Plan> {
        self.plans.plans_of_arm(index)
    }

    pub(crate) fn has_started(&self) -> bool {
        !self.started.is_empty()
    }

    async fn run_remaining_trials(
        &mut self,
        runner: &TrialRunner<'_>,
        on_event: &mut impl FnMut(&Self, TrialEvent),
    ) -> Result<(), Error> {
        for (index, slot) in self.design.slots().into_iter().enumerate() {
            let run_id = self.id.run(&slot);
            if self
                .started
                .get(&run_id)
                .is_some_and(TrialMetrics::is_finished)
            {
                continue;
            }
            if runner.interrupt.is_cancelled() || self.spent().usd >= self.budget {
                break;
            }
            on_event(self, TrialEvent::Starting(&slot));
            // Only the first trial records the base commits, which a resumed experiment reads.
            let bases = if index == 0 {
                self.bases.clone()
            } else {
                ResolvedBases::new()
            };
            let trial = Trial {
                experiment: self.id.clone(),
                slot,
                bases,
            };
            self.run_trial(runner, &trial).await?;
            if let Some(metrics) = self.started.get(&run_id) {
                on_event(self, TrialEvent::Ended(metrics));
            }
        }
        Ok(())
    }

    /// Drives one trial and measures it. If its agent asks a question that the experiment file has
    /// an answer for, the trial gets the answer and continues.
    async fn run_trial(&mut self, runner: &TrialRunner<'_>, trial: &Trial) -> Result<(), Error> {
        let run = self.drive(runner, trial).await?;
        if let Some(answer) = self.pending_answer(&trial.slot, &run)
            && !runner.interrupt.is_cancelled()
        {
            self.store.post_request(run.id(), &answer).await?;
            self.measure(&trial.slot).await?;
            self.drive(runner, trial).await?;
        }
        self.measure(&trial.slot).await
    }

    /// Starts or resumes the trial's run, and waits until it stops.
    async fn drive(&self, runner: &TrialRunner<'_>, trial: &Trial) -> Result<Run, Error> {
        let run_id = self.id.run(&trial.slot);
        let Some(claim) = self.store.claim(&run_id).await? else {
            let cause = format!("another process is driving trial {}", run_id.short());
            return Err(Error::refused(cause, "wait for it to end"));
        };
        let assignment = Assignment {
            claim,
            start: self.prepare_start(&run_id, trial).await?,
            repository: self.repository.clone(),
            watcher: runner.watcher.clone(),
            interrupt: runner.interrupt.clone(),
        };
        runner.supervisor.drive(assignment).await
    }

    /// Decides how the trial starts, and sets its budget.
    ///
    /// The run's own budget is what enforces the experiment's. It is the arm's budget, or what the
    /// experiment has left if that is less.
    async fn prepare_start(&self, run_id: &RunId, trial: &Trial) -> Result<StartMode, Error> {
        let arm_budget = self.arm_limits(&trial.slot).usd;
        let remaining = self.budget.saturating_sub(self.spent().usd);
        let Some((run, _)) = load_trial(&self.store, run_id).await? else {
            let mut new_run = self.plans.get(&trial.slot).clone();
            new_run.trial = Some(Arc::new(trial.clone()));
            Arc::make_mut(&mut new_run.plan).limits.usd = arm_budget.min(remaining);
            return Ok(StartMode::New(new_run));
        };

        let limits = run.limits();
        let budget = arm_budget.min(run.cost().usd + remaining);
        let is_raised_by_user = limits.usd > arm_budget;
        if limits.usd != budget && !is_raised_by_user && run.is_amendable() {
            let amendment = Event::LimitsAmended {
                usd_micros: budget,
                attempts: limits.attempts,
            };
            self.store.post_request(run_id, &amendment).await?;
        }
        Ok(StartMode::Stored)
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

    /// Updates the trial's metrics from its stored log, if the trial has started.
    pub(super) async fn measure(&mut self, slot: &TrialSlot) -> Result<(), Error> {
        let run_id = self.id.run(slot);
        let Some((run, records)) = load_trial(&self.store, &run_id).await? else {
            return Ok(());
        };
        if let Some(StopReason::Halted { cause, .. }) = run.stop_reason() {
            self.halt_causes.insert(run_id.clone(), cause.clone());
        } else {
            self.halt_causes.remove(&run_id);
        }
        if run.isolation() == Some(Isolation::None)
            && !self
                .notices
                .iter()
                .any(|notice| notice == NO_SANDBOX_NOTICE)
        {
            self.notices.push(NO_SANDBOX_NOTICE.to_owned());
        }
        let mut metrics = TrialMetrics::of(slot.clone(), self.arm_limits(slot), &run, &records);
        if self.pending_answer(slot, &run).is_some() {
            metrics.mark_unfinished();
        }
        self.started.insert(run_id, metrics);
        Ok(())
    }

    /// Returns the limits that the trial's arm gives it, regardless of the shared budget.
    fn arm_limits(&self, slot: &TrialSlot) -> Limits {
        self.plans.get(slot).plan.limits
    }
}
