//! Runs the trials of a validated experiment within a shared budget, and collects their results.

use std::collections::HashMap;
use std::fs;
use std::sync::Arc;

use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use ropewalk_actors::{Error, check_agents, trial_isolation};
use ropewalk_store::RunClaim;
use ropewalk_topology::{Cost, ExperimentId, Plan, RunId, TrialSlot, Usd, text};

use super::trials::{Observation, StartKind, TrialRunner, TrialStart, Trials};
use crate::design::ExperimentDesign;
use crate::results::{ExperimentResults, TrialMetrics};
use crate::schedule::{FundedTrial, PendingTrial, Schedule};

const NO_SANDBOX_NOTICE: &str =
    "trials ran with no sandbox, so their workers could read answers and hidden tests";

/// A validated experiment. No other process can run it while this value exists.
pub struct Experiment {
    pub(super) trials: Arc<Trials>,
    pub(super) design: ExperimentDesign,
    /// What all trials may spend together. It may differ each time that the experiment is resumed.
    pub(super) budget: Usd,
    /// How many trials run at once. This too may differ each time.
    pub(super) jobs: usize,
    /// The latest observation of each trial that has started.
    pub(super) started: HashMap<RunId, Observation>,
    pub(super) notices: Vec<String>,
    /// The lock that keeps other processes from running this experiment.
    pub(super) claim: RunClaim,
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
        &self.trials.id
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

    /// Returns how many trials run at once.
    pub fn jobs(&self) -> usize {
        self.jobs
    }

    /// Whether the daemons run the trials that have not started yet.
    pub fn is_submitted(&self) -> bool {
        self.trials.submit_to.is_some()
    }

    /// Returns what the trials have spent so far, including before the experiment was resumed.
    pub fn spent(&self) -> Cost {
        self.metrics().map(|trial| trial.cost).sum()
    }

    /// Returns the number of trials that have finished.
    pub fn finished_count(&self) -> usize {
        self.metrics().filter(|trial| trial.is_finished()).count()
    }

    /// Returns what the experiment would cost if every trial used up its own budget.
    pub fn worst_case_cost(&self) -> Usd {
        let slots = self.design.slots();
        let budgets = slots.iter().map(|slot| self.trials.arm_limits(slot).usd);
        budgets.fold(Usd::ZERO, |total, budget| total + budget)
    }

    /// Returns what the next trial would be given of the shared budget, if that is less than it
    /// could have by running alone.
    pub fn reduced_trial_budget(&self) -> Option<Usd> {
        let FundedTrial { trial, limit } = self.schedule().start_next()?.pop()?;
        let alone = trial.spent + self.budget.saturating_sub(self.spent().usd);
        (limit < trial.arm_budget.min(alone)).then_some(limit)
    }

    /// Returns warnings about the experiment's setup.
    pub fn notices(&self) -> &[String] {
        &self.notices
    }

    /// Runs the remaining trials until all have run, the budget is spent or the runner is
    /// interrupted. If any arm lacks an API key or an agent CLI, it fails before the first trial.
    /// For a submitted experiment, that is left to the daemons, which have their own.
    pub async fn run(
        &mut self,
        runner: &TrialRunner<'_>,
        mut on_event: impl FnMut(&Self, TrialEvent),
    ) -> Result<(), Error> {
        match &self.trials.submit_to {
            Some(target) => self.trials.prepare_submission(target).await?,
            None => self.trials.plans.all_plans().try_for_each(check_agents)?,
        }
        let result = self.run_remaining_trials(runner, &mut on_event).await;
        // The isolated copies of the repository can go, because a resumed trial makes them again.
        // A daemon with the same state directory may still be using them, though.
        if self.queued_count() == 0 {
            _ = fs::remove_dir_all(trial_isolation::base_copies_dir(
                &self.trials.store,
                self.id(),
            ));
        }
        result
    }

    /// Computes the results of the trials that have started so far.
    pub fn results(&self) -> ExperimentResults {
        let slots = self.design.slots();
        let observations = Vec::from_iter(slots.iter().filter_map(|slot| self.observation(slot)));
        let trials = Vec::from_iter(observations.iter().map(|it| it.metrics.clone()));

        let mut notices = self.notices.clone();
        if observations.iter().any(|trial| trial.had_no_sandbox) {
            notices.push(NO_SANDBOX_NOTICE.to_owned());
        }
        let halts: Vec<_> = observations
            .iter()
            .filter_map(|trial| Some((&trial.metrics.run, trial.halt_cause.as_ref()?)))
            .collect();
        if let Some((run, cause)) = halts.first() {
            notices.push(format!(
                "{} halted without being verified; the first is {}: {cause}",
                text::count(halts.len(), "trial"),
                run.short()
            ));
        }
        let queued = self.queued_count();
        if queued > 0 {
            notices.push(format!(
                "the daemons still have {}, which will go on without this command",
                text::count(queued, "trial")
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
            self.id().clone(),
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
        self.trials.plans.plans_of_arm(index)
    }

    pub(crate) fn has_started(&self) -> bool {
        !self.started.is_empty()
    }

    /// After an error no further trial starts, but those that are under way run to their end.
    async fn run_remaining_trials(
        &mut self,
        runner: &TrialRunner<'_>,
        on_event: &mut impl FnMut(&Self, TrialEvent),
    ) -> Result<(), Error> {
        let trials = self.trials.clone();
        let trials = &*trials;
        let mut schedule = self.schedule();
        let mut in_queue = Some(schedule.running().to_vec());
        let mut running = FuturesUnordered::new();
        let mut first_error = None;
        // This loop must wait for nothing but `running`. While it waited for anything else, the
        // trials would stand still, and one of them could be holding a lock in the store.
        loop {
            let may_start = first_error.is_none() && !runner.interrupt.is_cancelled();
            while may_start && let Some(group) = in_queue.take().or_else(|| schedule.start_next()) {
                let starts = Vec::from_iter(group.into_iter().map(|trial| self.start_of(trial)));
                let submitted = trials.submit_new(starts.clone()).shared();
                for start in starts {
                    on_event(self, TrialEvent::Starting(&start.slot));
                    let submitted = submitted.clone();
                    running.push(async move {
                        let outcome = match submitted.await {
                            Ok(()) => trials.run(runner, &start).await,
                            Err(error) => Err(error),
                        };
                        (outcome, start.slot)
                    });
                }
            }
            match running.next().await {
                None => return first_error.map_or(Ok(()), Err),
                Some((Err(error), _)) => first_error = first_error.or(Some(error)),
                Some((Ok(None), slot)) => schedule.end(&slot, Usd::ZERO, false),
                Some((Ok(Some(observation)), slot)) => {
                    let metrics = observation.metrics.clone();
                    schedule.end(&slot, metrics.cost.usd, metrics.needs_more_budget);
                    self.started.insert(metrics.run.clone(), observation);
                    on_event(self, TrialEvent::Ended(&metrics));
                }
            }
        }
    }

    /// Returns a schedule of the trials that have not finished.
    fn schedule(&self) -> Schedule {
        let costs = self.metrics().map(|trial| trial.cost.usd);
        let mut schedule = Schedule::new(self.jobs, self.budget, costs);
        for slot in self.design.slots() {
            let observation = self.observation(&slot);
            if observation.is_some_and(|trial| trial.metrics.is_finished()) {
                continue;
            }
            let trial = PendingTrial {
                arm_budget: self.trials.arm_limits(&slot).usd,
                spent: observation.map_or(Usd::ZERO, |trial| trial.metrics.cost.usd),
                slot,
            };
            match observation.and_then(|trial| trial.budget_in_queue) {
                Some(limit) => schedule.add_running(FundedTrial { trial, limit }),
                None => schedule.add_waiting(trial),
            }
        }
        schedule
    }

    fn start_of(&self, FundedTrial { trial, limit }: FundedTrial) -> TrialStart {
        let kind = match self.observation(&trial.slot) {
            None => StartKind::New,
            Some(observation) if observation.budget_in_queue.is_some() => StartKind::InQueue,
            Some(_) => StartKind::Stopped,
        };
        TrialStart {
            kind,
            // Any of the trials that start first may be the only one that is stored before a kill.
            records_bases: !self.has_started(),
            slot: trial.slot,
            limit,
        }
    }

    /// Returns the number of unfinished trials that the daemons had when each was last measured.
    fn queued_count(&self) -> usize {
        let trials = self.started.values();
        trials
            .filter(|trial| trial.budget_in_queue.is_some() && !trial.metrics.is_finished())
            .count()
    }

    fn observation(&self, slot: &TrialSlot) -> Option<&Observation> {
        self.started.get(&self.id().run(slot))
    }

    fn metrics(&self) -> impl Iterator<Item = &TrialMetrics> {
        self.started.values().map(|trial| &trial.metrics)
    }
}
