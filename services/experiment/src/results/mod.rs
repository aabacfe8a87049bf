//! The results of an experiment, computed from the logs of its trials.

mod candidates;
mod comparison;
mod contention;
mod metrics;
mod summary;
mod work_time;

use ropewalk_topology::{Cost, ExperimentId, Usd, Versions};
use serde::Serialize;

pub use self::candidates::CandidateCounts;
pub use self::comparison::{ArmComparison, Difference};
pub(crate) use self::comparison::{TrialPair, pair_trials};
pub use self::metrics::{TrialMetrics, TrialState};
pub use self::summary::TrialSummary;
use crate::design::{ExperimentDesign, ResamplingUnit};
use crate::statistics::{mean, pass_hat_k};

/// Everything that an experiment has found so far. `ropewalk experiment --json` prints this.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct ExperimentResults {
    /// The experiment's id, which stays the same when it is resumed.
    pub experiment: ExperimentId,
    /// Whether every trial has finished.
    pub complete: bool,
    /// Which arms run which plans, and how often.
    #[serde(flatten)]
    pub design: ExperimentDesign,
    /// What all trials may spend together.
    pub budget_usd_micros: Usd,
    /// What all trials have spent together.
    pub cost: Cost,
    /// The results of each arm, in the order of the experiment file.
    pub arms: Vec<ArmResult>,
    /// What counts as one sample in the intervals of `comparisons`.
    pub resampled_by: ResamplingUnit,
    /// The confidence level of each interval in `comparisons`. It is chosen so that all of the
    /// intervals hold together at 95%.
    pub confidence: f64,
    /// The comparisons of every two arms.
    pub comparisons: Vec<ArmComparison>,
    /// Warnings about things that the numbers do not show.
    pub notices: Vec<String>,
    /// Every trial that has started, in the order in which the trials run.
    pub runs: Vec<TrialMetrics>,
}

/// The results of one arm.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct ArmResult {
    /// The arm's name in the experiment file.
    pub name: String,
    /// The summary of the arm's trials on all plans.
    #[serde(flatten)]
    pub summary: TrialSummary,
    /// The probability that k trials of one plan are all verified, averaged over the plans. The
    /// first element is for k = 1.
    pub pass_k: Vec<f64>,
    /// `None` until there is a plan that every arm has run.
    pub equal_spend: Option<EqualBudgetEstimate>,
    /// Whether the arm is on the Pareto frontier: it has a verified trial, and no other arm is as
    /// good in pass rate, cost and time while being better in one of them.
    pub on_frontier: bool,
    /// Every version that any of the arm's trials ran with.
    pub versions: Versions,
    /// The arm's results on each plan, in the order of the experiment file.
    pub plans: Vec<PlanResult>,
}

/// The results of one arm on one plan.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct PlanResult {
    /// The plan's path, relative to the experiment file.
    pub plan: String,
    /// The summary of the arm's trials on this plan.
    #[serde(flatten)]
    pub summary: TrialSummary,
}

/// What an arm would achieve if it could retry each plan until it had spent as much as one trial of
/// the most expensive arm costs.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct EqualBudgetEstimate {
    /// The number of tries that the arm could afford, averaged over the plans. It never exceeds the
    /// number of trials that were run.
    pub tries: f64,
    /// The probability that at least one of the tries is verified.
    pub pass_rate: f64,
}

impl ExperimentResults {
    pub(crate) fn new(
        id: ExperimentId,
        design: ExperimentDesign,
        budget: Usd,
        mut trials: Vec<TrialMetrics>,
        notices: Vec<String>,
    ) -> Self {
        contention::mark_overlapping(&mut trials);
        let mut arms: Vec<ArmResult> = design
            .arms
            .iter()
            .map(|arm| ArmResult::of(arm, &design, &trials))
            .collect();
        for index in 0..arms.len() {
            arms[index].equal_spend = arms[index].estimate_equal_spend(&arms);
            arms[index].on_frontier = arms[index].is_on_frontier(&arms);
        }
        let finished = trials.iter().filter(|trial| trial.is_finished()).count();
        Self {
            experiment: id,
            complete: finished == design.run_count(),
            budget_usd_micros: budget,
            cost: trials.iter().map(|trial| trial.cost).sum(),
            arms,
            resampled_by: design.resampling_unit(),
            confidence: 1.0 - design.error_rate(),
            comparisons: ArmComparison::all(&design, &trials),
            design,
            notices,
            runs: trials,
        }
    }

    /// Returns the arm that beats every other arm on all plans together, if there is one.
    pub fn winner(&self) -> Option<&str> {
        let other_arms = self.arms.len().saturating_sub(1);
        let wins = |arm: &String| {
            let overall = self.comparisons.iter().filter(|it| it.plan.is_none());
            overall.filter(|it| it.winner.as_ref() == Some(arm)).count()
        };
        let mut arms = self.design.arms.iter();
        let winner = arms.find(|arm| other_arms > 0 && wins(arm) == other_arms)?;
        Some(winner)
    }

    /// Returns how the arms of a two-arm experiment compare on all plans together, or `None` if
    /// they have no pair of trials.
    pub(crate) fn overall_comparison(&self) -> Option<&ArmComparison> {
        self.comparisons
            .iter()
            .find(|comparison| comparison.plan.is_none())
    }
}

impl ArmResult {
    /// Summarizes one arm. The caller fills in the fields that depend on the other arms.
    fn of(name: &str, design: &ExperimentDesign, all_trials: &[TrialMetrics]) -> Self {
        let trials: Vec<&TrialMetrics> = all_trials
            .iter()
            .filter(|trial| trial.slot.arm == name)
            .collect();
        let mut plans = Vec::new();
        for plan in &design.plans {
            let mut on_plan = trials.clone();
            on_plan.retain(|trial| trial.slot.plan == *plan);
            plans.push(PlanResult {
                plan: plan.clone(),
                summary: TrialSummary::of(&on_plan),
            });
        }
        let mut versions = Versions::default();
        for trial in &trials {
            versions.merge(&trial.versions);
        }
        Self {
            name: name.to_owned(),
            versions,
            summary: TrialSummary::of(&trials),
            pass_k: mean_pass_k(&plans),
            equal_spend: None,
            on_frontier: false,
            plans,
        }
    }

    /// Averages over the plans that every arm has run.
    fn estimate_equal_spend(&self, arms: &[Self]) -> Option<EqualBudgetEstimate> {
        let by_plan: Vec<EqualBudgetEstimate> = (0..self.plans.len())
            .filter_map(|plan_index| self.equal_spend_on_plan(plan_index, arms))
            .collect();
        Some(EqualBudgetEstimate {
            tries: mean(by_plan.iter().map(|plan| plan.tries))?,
            pass_rate: mean(by_plan.iter().map(|plan| plan.pass_rate))?,
        })
    }

    fn equal_spend_on_plan(&self, plan_index: usize, arms: &[Self]) -> Option<EqualBudgetEstimate> {
        let cost_per_trial = |arm: &Self| arm.plans[plan_index].summary.usd_micros_per_trial;
        let mut budget = 0;
        for arm in arms {
            budget = budget.max(cost_per_trial(arm)?.micros());
        }
        let summary = &self.plans[plan_index].summary;
        let tries = match budget.checked_div(cost_per_trial(self)?.micros()) {
            Some(affordable) => affordable.min(summary.trials as u64) as usize,
            // Every arm is free, so none gets an extra try.
            None if budget == 0 => 1,
            None => summary.trials,
        };
        let all_tries_fail = pass_hat_k(tries, summary.failed(), summary.trials);
        Some(EqualBudgetEstimate {
            tries: tries as f64,
            pass_rate: 1.0 - all_tries_fail,
        })
    }

    fn is_on_frontier(&self, arms: &[Self]) -> bool {
        self.summary.verified > 0
            && !arms
                .iter()
                .any(|other| other.summary.dominates(&self.summary))
    }
}

/// Averages pass^k over the plans that have trials, for each k that all of those plans reach.
fn mean_pass_k(plans: &[PlanResult]) -> Vec<f64> {
    let summaries = || {
        plans
            .iter()
            .map(|plan| &plan.summary)
            .filter(|summary| summary.trials > 0)
    };
    let max_k = summaries().map(|summary| summary.trials).min().unwrap_or(0);
    (1..=max_k)
        .filter_map(|k| {
            mean(summaries().map(|summary| pass_hat_k(k, summary.verified, summary.trials)))
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use ropewalk_topology::Digest;

    use super::*;

    /// Returns the results of four arms with four trials each. `edit` is applied to every trial.
    fn results(edit: impl Fn(&mut TrialMetrics)) -> ExperimentResults {
        let design = ExperimentDesign {
            arms: ["expensive", "cheap", "slow", "idle"]
                .map(String::from)
                .into(),
            plans: vec!["plan".into()],
            trials: 4,
        };
        let mut trials = Vec::new();
        for slot in design.slots() {
            let (is_verified, usd_micros, wall_ms) = match slot.arm.as_str() {
                "expensive" => (slot.number < 4, 250, 10),
                "cheap" => (slot.number < 3, 100, 10),
                "slow" => (slot.number < 3, 100, 20),
                _ => (false, 0, 1),
            };
            trials.push(TrialMetrics::fake(slot, is_verified, usd_micros, wall_ms));
        }
        trials.iter_mut().for_each(edit);
        let id = ExperimentId::new(Digest::of(""), 0);
        ExperimentResults::new(id, design, Usd::ZERO, trials, Vec::new())
    }

    #[test]
    fn the_frontier_excludes_a_dominated_arm_and_an_arm_that_verifies_nothing() {
        let arms = results(|_| ()).arms;
        let on_frontier: Vec<bool> = arms.iter().map(|arm| arm.on_frontier).collect();
        assert_eq!(on_frontier, [true, true, false, false]);
    }

    #[test]
    fn the_winner_has_to_beat_every_other_arm() {
        let mut results = results(|_| ());
        for comparison in &mut results.comparisons {
            let involves_cheap = comparison.arm == "cheap" || comparison.against == "cheap";
            comparison.winner = involves_cheap.then(|| "cheap".to_owned());
        }
        assert_eq!(results.winner(), Some("cheap"));
        results.comparisons[0].winner = None;
        assert_eq!(results.winner(), None);
    }

    #[test]
    fn at_equal_spend_two_cheap_tries_beat_one_expensive_try() {
        let arms = results(|_| ()).arms;
        let expensive = &arms[0];
        let cheap = &arms[1];
        let equal_spend = |tries, pass_rate| Some(EqualBudgetEstimate { tries, pass_rate });
        assert_eq!(expensive.equal_spend, equal_spend(1.0, 0.75));
        assert_eq!(cheap.equal_spend, equal_spend(2.0, 1.0 - 1.0 / 6.0));
        assert_eq!(expensive.pass_k, [0.75, 0.5, 0.25, 0.0]);
        assert_eq!(
            cheap.summary.usd_micros_per_verified,
            Some(Usd::from_micros(200))
        );
    }

    #[test]
    fn an_unfinished_trial_is_not_a_failure_but_its_cost_and_violations_count() {
        let results = results(|trial| {
            if trial.slot.number == 4 {
                trial.mark_unfinished();
                trial.violations = vec!["a".into()];
            }
        });
        let expensive = &results.arms[0].summary;
        assert_eq!(expensive.trials, 3);
        assert_eq!(expensive.verified, 3);
        assert_eq!(expensive.cost.usd.micros(), 1000);
        assert_eq!(expensive.violations, 1);
        assert!(!results.complete);
        assert_eq!(results.comparisons[0].pairs, 3);
    }
}
