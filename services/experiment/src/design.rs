//! The size of an experiment, the order of its trials, and the error rate of each comparison.

use ropewalk_topology::TrialSlot;
use serde::Serialize;

use crate::statistics::min_sample_size;

/// The most trials that may run at once.
pub const MAX_JOBS: u16 = 256;

/// The highest acceptable probability that an experiment reports any difference between arms that
/// are really equal.
const OVERALL_ERROR_RATE: f64 = 0.05;

/// Arms are compared in pass rate, cost and wall time.
const METRICS_COMPARED: usize = 3;

/// Which arms run which plans, and how often.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct ExperimentDesign {
    /// The names of the arms. They are not serialized, because the results describe each arm.
    #[serde(skip)]
    pub arms: Vec<String>,
    /// The paths of the plans, relative to the experiment file.
    pub plans: Vec<String>,
    /// How many times each arm runs each plan.
    pub trials: u32,
}

/// What counts as one sample in a confidence interval. This decides how far a result generalizes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ResamplingUnit {
    /// Each plan is a sample, so the result applies to other work like these plans.
    Plan,
    /// Each pair of trials is a sample, so the result applies only to these plans.
    Trial,
}

impl ExperimentDesign {
    /// Returns a design whose arms and plans are named "0", "1" and so on.
    #[cfg(test)]
    pub(crate) fn numbered(arms: usize, plans: usize, trials: u32) -> Self {
        let names = |count: usize| (0..count).map(|number| number.to_string()).collect();
        Self {
            arms: names(arms),
            plans: names(plans),
            trials,
        }
    }

    /// Returns the total number of trials, over all arms and plans.
    pub fn run_count(&self) -> usize {
        self.arms.len() * self.plans.len() * self.trials as usize
    }

    /// Returns the trials in the order in which they run.
    ///
    /// Each round runs every arm on every plan, so that a drift over time affects all arms equally.
    /// The order of the arms is reversed every other time, so that no arm gains from going first.
    pub(crate) fn slots(&self) -> Vec<TrialSlot> {
        let mut slots = Vec::with_capacity(self.run_count());
        for round in 0..self.trials {
            for (plan_index, plan) in self.plans.iter().enumerate() {
                let mut arms = self.arms.clone();
                if (round as usize + plan_index) % 2 == 1 {
                    arms.reverse();
                }
                slots.extend(arms.into_iter().map(|arm| TrialSlot {
                    arm,
                    plan: plan.clone(),
                    number: round + 1,
                }));
            }
        }
        slots
    }

    /// Returns what is resampled: whole plans if there are enough of them, and otherwise trials.
    pub fn resampling_unit(&self) -> ResamplingUnit {
        if self.plans.len() >= self.min_plans() {
            ResamplingUnit::Plan
        } else {
            ResamplingUnit::Trial
        }
    }

    /// Returns how many plans it takes to resample by plan.
    pub fn min_plans(&self) -> usize {
        min_sample_size(self.error_rate_for_scopes(1))
    }

    /// Returns how many pairs of trials it takes before a difference can be significant.
    pub fn min_pairs(&self) -> usize {
        min_sample_size(self.error_rate())
    }

    /// Returns the fewest trials of each arm on each plan with which a difference over all plans
    /// can be significant.
    pub fn min_trials(&self) -> usize {
        match self.resampling_unit() {
            ResamplingUnit::Plan => 1,
            ResamplingUnit::Trial => self.min_pairs().div_ceil(self.plans.len().max(1)),
        }
    }

    /// Whether the arms are also compared on each plan separately. That is done when the plans are
    /// too few to represent other work.
    pub fn compares_by_plan(&self) -> bool {
        self.resampling_unit() == ResamplingUnit::Trial && self.plans.len() > 1
    }

    /// Returns the error rate of a single confidence interval.
    pub(crate) fn error_rate(&self) -> f64 {
        if self.compares_by_plan() {
            self.error_rate_for_scopes(1 + self.plans.len())
        } else {
            self.error_rate_for_scopes(1)
        }
    }

    /// Divides the overall error rate among all intervals, which is the Bonferroni correction. A
    /// scope is either a single plan or all plans together.
    fn error_rate_for_scopes(&self, scopes: usize) -> f64 {
        let pairs_of_arms = self.arms.len() * self.arms.len().saturating_sub(1) / 2;
        OVERALL_ERROR_RATE / (METRICS_COMPARED * pairs_of_arms.max(1) * scopes) as f64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arms_take_turns_to_go_first_on_each_plan() {
        let design = ExperimentDesign {
            arms: ["a", "b", "c"].map(String::from).into(),
            plans: ["p", "q"].map(String::from).into(),
            trials: 2,
        };
        let order: String = design.slots().into_iter().map(|slot| slot.arm).collect();
        assert_eq!(order, "abccbacbaabc");
        assert_eq!(design.run_count(), 12);
    }
}
