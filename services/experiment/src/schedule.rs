//! Decides which trials start next, and how much of the shared budget each of them gets.
//!
//! A trial's own run enforces its part of the budget. That part is reserved for as long as the
//! trial runs, so the trials that run side by side can never spend the same dollar twice.

use std::collections::VecDeque;

use ropewalk_topology::{TrialSlot, Usd};

/// A trial starts beside others only if it can have this many times the highest cost that a trial
/// has had so far, or else all of its arm's budget. A trial that gets too little has to stop and
/// resume, which adds to its time and its cost.
const COST_HEADROOM: u64 = 2;

/// A trial that still has to run, or that is running.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct PendingTrial {
    pub slot: TrialSlot,
    /// What the trial's arm lets it spend.
    pub arm_budget: Usd,
    /// What the trial had spent when it was last measured.
    pub spent: Usd,
}

/// A running trial, and the budget that its run has been given.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct FundedTrial {
    pub trial: PendingTrial,
    /// This includes what the trial has spent before.
    pub limit: Usd,
}

/// The trials that are waiting or running, and the state of the shared budget.
pub(crate) struct Schedule {
    jobs: usize,
    budget: Usd,
    /// What all trials had spent when each was last measured.
    spent: Usd,
    highest_cost: Usd,
    /// The trials in each group start at the same moment.
    waiting: VecDeque<Vec<PendingTrial>>,
    running: Vec<FundedTrial>,
}

impl Schedule {
    /// Makes a schedule for `jobs` trials at once. `costs` has what each earlier trial has spent.
    pub fn new(jobs: usize, budget: Usd, costs: impl IntoIterator<Item = Usd>) -> Self {
        let costs = Vec::from_iter(costs);
        Self {
            jobs,
            budget,
            spent: costs.iter().fold(Usd::ZERO, |sum, cost| sum + *cost),
            highest_cost: costs.into_iter().max().unwrap_or_default(),
            waiting: VecDeque::new(),
            running: Vec::new(),
        }
    }

    /// Adds a trial after all others. With several jobs, the arms of one round on one plan start
    /// together, so that the trials which are compared with each other meet the same load.
    pub fn add_waiting(&mut self, trial: PendingTrial) {
        let is_partner = |other: &PendingTrial| {
            other.slot.number == trial.slot.number && other.slot.plan == trial.slot.plan
        };
        match self.waiting.back_mut() {
            Some(group) if self.jobs > 1 && group.iter().all(is_partner) => group.push(trial),
            _ => self.waiting.push_back(vec![trial]),
        }
    }

    /// Adds a trial that is running already, and reserves its budget.
    pub fn add_running(&mut self, trial: FundedTrial) {
        self.running.push(trial);
    }

    /// Returns the trials that are running.
    pub fn running(&self) -> &[FundedTrial] {
        &self.running
    }

    /// Returns the trials that should start now, or `None` if a running trial has to end first or
    /// nothing more can start.
    pub fn start_next(&mut self) -> Option<Vec<FundedTrial>> {
        let group = self.waiting.front()?;
        let free_jobs = self.jobs.saturating_sub(self.running.len());
        if group.len() > free_jobs {
            return None;
        }
        let unreserved = self.unreserved().micros();
        let sizes = self.waiting.iter().take(free_jobs).map(Vec::len);
        let startable = free_jobs.min(sizes.sum());
        let enough = self.highest_cost.micros().saturating_mul(COST_HEADROOM);
        let even_share = unreserved / startable as u64;
        let largest_share = unreserved / group.len() as u64;
        let share = Usd::from_micros(enough.clamp(even_share, largest_share));

        let gets_enough = |trial: &PendingTrial| {
            share.micros() >= enough || trial.spent + share >= trial.arm_budget
        };
        let should_wait = !self.running.is_empty() && !group.iter().all(gets_enough);
        if share == Usd::ZERO || should_wait {
            return None;
        }
        let fund = |trial: PendingTrial| FundedTrial {
            limit: trial.arm_budget.min(trial.spent + share),
            trial,
        };
        let started = Vec::from_iter(self.waiting.pop_front()?.into_iter().map(fund));
        self.running.extend(started.iter().cloned());
        Some(started)
    }

    /// Frees the job and the budget of a trial that has stopped, having spent `cost` in all.
    ///
    /// A trial that only needs more of the shared budget goes first in line again, unless it has
    /// made no use of what it was given.
    pub fn end(&mut self, slot: &TrialSlot, cost: Usd, needs_more_budget: bool) {
        let mut slots = self.running.iter().map(|funded| &funded.trial.slot);
        let Some(index) = slots.position(|running| running == slot) else {
            return;
        };
        let trial = self.running.swap_remove(index).trial;
        self.spent += cost.saturating_sub(trial.spent);
        self.highest_cost = self.highest_cost.max(cost);
        if needs_more_budget && cost > trial.spent {
            self.waiting.push_front(vec![PendingTrial {
                spent: cost,
                ..trial
            }]);
        }
    }

    /// Returns what would be left if every running trial spent all that it may.
    fn unreserved(&self) -> Usd {
        let left = self.budget.saturating_sub(self.spent);
        self.running.iter().fold(left, |left, funded| {
            left.saturating_sub(funded.limit.saturating_sub(funded.trial.spent))
        })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use fastrand::Rng;

    use super::*;
    use crate::design::ExperimentDesign;

    fn usd(micros: u64) -> Usd {
        Usd::from_micros(micros)
    }

    fn schedule(design: &ExperimentDesign, jobs: usize, budget: u64, arm_budget: u64) -> Schedule {
        let mut schedule = Schedule::new(jobs, usd(budget), []);
        for slot in design.slots() {
            schedule.add_waiting(PendingTrial {
                slot,
                arm_budget: usd(arm_budget),
                spent: Usd::ZERO,
            });
        }
        schedule
    }

    fn start_all(schedule: &mut Schedule) -> Vec<FundedTrial> {
        let groups = std::iter::from_fn(|| schedule.start_next());
        groups.flatten().collect()
    }

    fn limits(trials: &[FundedTrial]) -> Vec<u64> {
        trials.iter().map(|trial| trial.limit.micros()).collect()
    }

    #[test]
    fn one_job_gives_each_trial_all_that_is_left() {
        let mut schedule = schedule(&ExperimentDesign::numbered(2, 1, 2), 1, 100, 70);
        let first = start_all(&mut schedule);
        assert_eq!(limits(&first), [70]);
        schedule.end(&first[0].trial.slot, usd(60), false);
        assert_eq!(limits(&start_all(&mut schedule)), [40]);
    }

    #[test]
    fn a_pair_waits_until_there_is_a_job_for_each_of_its_trials() {
        let mut schedule = schedule(&ExperimentDesign::numbered(2, 1, 3), 4, 100, 100);
        let first = start_all(&mut schedule);
        assert_eq!(limits(&first), [25; 4]);
        schedule.end(&first[0].trial.slot, usd(5), false);
        assert_eq!(start_all(&mut schedule), []);
        schedule.end(&first[3].trial.slot, usd(5), false);
        assert_eq!(limits(&start_all(&mut schedule)), [20; 2]);
    }

    #[test]
    fn fewer_trials_run_at_once_when_the_budget_gets_tight() {
        let mut schedule = schedule(&ExperimentDesign::numbered(1, 1, 9), 4, 100, 100);
        for funded in start_all(&mut schedule) {
            schedule.end(&funded.trial.slot, usd(12), false);
        }
        assert_eq!(limits(&start_all(&mut schedule)), [24; 2]);
    }

    #[test]
    fn trials_never_overspend_and_all_finish_if_the_budget_covers_them() {
        let mut rng = Rng::with_seed(25);
        for _ in 0..500 {
            let design = ExperimentDesign::numbered(rng.usize(1..4), rng.usize(1..4), 4);
            let jobs = rng.usize(design.arms.len()..12);
            let key = |slot: &TrialSlot| (slot.arm.clone(), slot.plan.clone(), slot.number);
            let mut needs = HashMap::new();
            for slot in design.slots() {
                needs.insert(key(&slot), rng.u64(1..1000));
            }
            let total_need: u64 = needs.values().sum();
            let budget = rng.u64(1..2 * total_need);

            let mut schedule = schedule(&design, jobs, budget, 1000);
            let mut spent = 0;
            let mut running = start_all(&mut schedule);
            while !running.is_empty() {
                assert!(running.len() <= jobs);
                let FundedTrial { trial, limit } = running.swap_remove(rng.usize(..running.len()));
                let need = usd(needs[&key(&trial.slot)]);
                let cost = need.min(limit);
                spent += cost.micros() - trial.spent.micros();
                if cost == need {
                    needs.remove(&key(&trial.slot));
                }
                schedule.end(&trial.slot, cost, cost < need);
                running.extend(start_all(&mut schedule));
            }
            assert!(spent <= budget);
            assert!(needs.is_empty() || budget < total_need + design.arms.len() as u64);
        }
    }
}
