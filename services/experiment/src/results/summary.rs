//! Sums up the metrics of a group of trials.

use std::collections::BTreeMap;

use ropewalk_release::OutcomeCounts;
use ropewalk_topology::{Cost, Usd};
use serde::Serialize;

use super::{CandidateCounts, TrialMetrics};
use crate::statistics::{ConfidenceInterval, quantile, wilson_interval};

/// The totals and averages of a group of trials.
///
/// `cost` and `violations` cover every trial. All other fields leave out unfinished trials, and the
/// optional ones are `None` if no trial is left.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct TrialSummary {
    /// The number of trials that finished or halted.
    pub trials: usize,
    /// The number of trials whose verdict is `Verified`.
    pub verified: usize,
    /// The fraction of the trials that were verified.
    pub pass_rate: Option<f64>,
    /// The 95% Wilson interval of the pass rate.
    pub pass_interval: ConfidenceInterval,
    /// What all trials cost together.
    #[serde(flatten)]
    pub cost: Cost,
    /// The mean cost of a trial.
    pub usd_micros_per_trial: Option<Usd>,
    /// The cost of all trials, including the failed ones, divided by the number of verified trials.
    pub usd_micros_per_verified: Option<Usd>,
    /// The median of [`TrialMetrics::wall_ms`].
    pub median_wall_ms: Option<u64>,
    /// The 95th percentile of [`TrialMetrics::wall_ms`].
    pub p95_wall_ms: Option<u64>,
    /// The median of [`TrialMetrics::critical_path_ms`].
    pub median_critical_path_ms: Option<u64>,
    /// The median of [`TrialMetrics::work_ms`].
    pub median_work_ms: Option<u64>,
    /// The number of trials that are [`TrialMetrics::contended`].
    pub contended: usize,
    /// The sum of [`TrialMetrics::attempts`].
    pub attempts: u64,
    /// The sum of [`TrialMetrics::turns`].
    pub turns: u64,
    /// The sum of [`TrialMetrics::tool_errors`].
    pub tool_errors: u64,
    /// The sum of [`TrialMetrics::candidates`].
    pub candidates: CandidateCounts,
    /// The sum of [`TrialMetrics::denials`].
    pub denials: u64,
    /// The sum of [`TrialMetrics::interventions`].
    pub interventions: u64,
    /// The total number of [`TrialMetrics::violations`].
    pub violations: usize,
    /// The number of trials for each value of [`TrialMetrics::failure`].
    pub failures: BTreeMap<String, usize>,
}

impl TrialSummary {
    pub(super) fn of(all_trials: &[&TrialMetrics]) -> Self {
        let counted = || {
            all_trials
                .iter()
                .copied()
                .filter(|trial| trial.is_counted())
        };
        let trials = counted().count();
        let verified = counted().filter(|trial| trial.is_verified()).count();
        let counted_cost: Cost = counted().map(|trial| trial.cost).sum();
        let cost_per = |count: usize| {
            let micros = counted_cost.usd.micros().checked_div(count as u64)?;
            Some(Usd::from_micros(micros))
        };
        let median = |metric: fn(&TrialMetrics) -> u64| quantile(counted().map(metric), 0.5);
        let total = |metric: fn(&TrialMetrics) -> u64| counted().map(metric).sum();
        let mut failures = BTreeMap::new();
        for failure in counted().filter_map(|trial| trial.failure.clone()) {
            *failures.entry(failure).or_default() += 1;
        }
        Self {
            trials,
            verified,
            pass_rate: (trials > 0).then(|| verified as f64 / trials as f64),
            pass_interval: wilson_interval(verified, trials),
            cost: all_trials.iter().map(|trial| trial.cost).sum(),
            usd_micros_per_trial: cost_per(trials),
            usd_micros_per_verified: cost_per(verified),
            median_wall_ms: median(|trial| trial.wall_ms),
            p95_wall_ms: quantile(counted().map(|trial| trial.wall_ms), 0.95),
            median_critical_path_ms: median(|trial| trial.critical_path_ms),
            median_work_ms: median(|trial| trial.work_ms),
            contended: counted().filter(|trial| trial.contended).count(),
            attempts: total(|trial| trial.attempts),
            turns: total(|trial| trial.turns),
            tool_errors: total(|trial| trial.tool_errors),
            candidates: counted().map(|trial| trial.candidates).sum(),
            denials: total(|trial| trial.denials),
            interventions: total(|trial| trial.interventions),
            violations: all_trials.iter().map(|trial| trial.violations.len()).sum(),
            failures,
        }
    }

    /// Returns the number of counted trials that were not verified.
    pub(crate) fn failed(&self) -> usize {
        self.trials - self.verified
    }

    /// Whether these trials are no worse than `other` in pass rate, cost and time, and better in at
    /// least one of the three.
    pub(super) fn dominates(&self, other: &Self) -> bool {
        let (Some(ours), Some(theirs)) = (self.objectives(), other.objectives()) else {
            return false;
        };
        ours != theirs
            && ours
                .iter()
                .zip(&theirs)
                .all(|(ours, theirs)| ours <= theirs)
    }

    /// Returns the negated pass rate, the cost and the time, so that lower is better for each.
    fn objectives(&self) -> Option<[f64; 3]> {
        Some([
            -self.pass_rate?,
            self.usd_micros_per_trial?.micros() as f64,
            self.median_wall_ms? as f64,
        ])
    }
}

impl From<&TrialSummary> for OutcomeCounts {
    fn from(summary: &TrialSummary) -> Self {
        Self {
            verified: summary.verified,
            failed: summary.failed(),
        }
    }
}
