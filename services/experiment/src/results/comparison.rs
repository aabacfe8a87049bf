//! Compares two arms on the trials that they ran in the same round of the same plan.

use std::collections::{BTreeMap, HashMap};

use serde::Serialize;

use super::TrialMetrics;
use crate::design::{ExperimentDesign, ResamplingUnit};
use crate::statistics::{ConfidenceInterval, mean, permutation_interval, wilson_interval};

/// How two arms differ. Each difference is the value of `arm` minus that of `against`, per trial.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct ArmComparison {
    /// The arm that comes later in the experiment file.
    pub arm: String,
    /// The arm that comes earlier in the experiment file.
    pub against: String,
    /// The plan that the arms are compared on, or `None` for all plans together.
    pub plan: Option<String>,
    /// The number of pairs of trials that the comparison is based on.
    pub pairs: usize,
    /// The difference in pass rate, from -1 to 1.
    pub pass_rate: Difference,
    /// The difference in cost, in millionths of a dollar.
    pub usd_micros: Difference,
    /// The difference in wall time.
    pub wall_ms: Difference,
    /// The arm that passes significantly more often. Failing that, the arm that passed at least as
    /// often and is significantly faster, or else significantly cheaper.
    pub winner: Option<String>,
}

/// The estimated difference between two arms in one metric.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Difference {
    /// The mean of the paired differences.
    pub mean: f64,
    /// The confidence interval of the difference, or `None` if there are too few trials.
    pub interval: Option<ConfidenceInterval>,
    /// The name of the better arm, if the interval excludes zero.
    pub favours: Option<String>,
}

/// The trials that two arms ran in the same round of the same plan.
#[derive(Clone, Copy)]
pub(crate) struct TrialPair<'a> {
    pub arm: &'a TrialMetrics,
    pub against: &'a TrialMetrics,
}

impl ArmComparison {
    /// Compares every arm with every earlier arm, wherever the two have a pair of trials.
    pub(super) fn all(design: &ExperimentDesign, trials: &[TrialMetrics]) -> Vec<Self> {
        let mut comparisons = Vec::new();
        for (index, arm) in design.arms.iter().enumerate() {
            for against in &design.arms[..index] {
                let pairs = pair_trials(trials, arm, against);
                comparisons.extend(Self::of(design, None, &pairs));
                if !design.compares_by_plan() {
                    continue;
                }
                for plan in &design.plans {
                    let mut on_plan = pairs.clone();
                    on_plan.retain(|pair| pair.arm.slot.plan == *plan);
                    comparisons.extend(Self::of(design, Some(plan.clone()), &on_plan));
                }
            }
        }
        comparisons
    }

    /// Returns `None` if there are no pairs.
    fn of(design: &ExperimentDesign, plan: Option<String>, pairs: &[TrialPair]) -> Option<Self> {
        let first = pairs.first()?;
        let arm = &first.arm.slot.arm;
        let against = &first.against.slot.arm;

        let mut pass_rate = Difference::of(design, pairs, |trial| f64::from(trial.is_verified()));
        pass_rate.widen_for_unseen_outcomes(pairs.len());
        pass_rate.set_favoured(arm, against);
        // For cost and time, a positive difference means that `arm` is the worse one.
        let mut usd_micros = Difference::of(design, pairs, |trial| trial.cost.usd.micros() as f64);
        usd_micros.set_favoured(against, arm);
        let mut wall_ms = Difference::of(design, pairs, |trial| trial.wall_ms as f64);
        wall_ms.set_favoured(against, arm);

        let mut comparison = Self {
            arm: arm.clone(),
            against: against.clone(),
            plan,
            pairs: pairs.len(),
            pass_rate,
            usd_micros,
            wall_ms,
            winner: None,
        };
        comparison.winner = comparison.find_winner().cloned();
        Some(comparison)
    }

    fn find_winner(&self) -> Option<&String> {
        if let Some(arm) = &self.pass_rate.favours {
            return Some(arm);
        }
        // Failing is often fast and cheap, so neither counts for an arm that passed less often.
        [&self.wall_ms, &self.usd_micros]
            .into_iter()
            .filter_map(|difference| difference.favours.as_ref())
            .find(|arm| self.difference_for(arm, &self.pass_rate) > -1e-9)
    }

    /// Returns the mean of `difference` as the value of `arm` minus that of the other arm. `arm`
    /// may be either of the two arms that are compared.
    pub fn difference_for(&self, arm: &str, difference: &Difference) -> f64 {
        if arm == self.arm {
            difference.mean
        } else {
            -difference.mean
        }
    }
}

impl Difference {
    /// Estimates the difference in `metric`, without deciding yet which arm it favours.
    fn of(
        design: &ExperimentDesign,
        pairs: &[TrialPair],
        metric: fn(&TrialMetrics) -> f64,
    ) -> Self {
        let unit = design.resampling_unit();
        let mut by_sample = BTreeMap::<_, Vec<f64>>::new();
        for pair in pairs {
            let slot = &pair.arm.slot;
            let sample = match unit {
                ResamplingUnit::Plan => (&slot.plan, None),
                ResamplingUnit::Trial => (&slot.plan, Some(slot.number)),
            };
            let difference = metric(pair.arm) - metric(pair.against);
            by_sample.entry(sample).or_default().push(difference);
        }
        let samples: Vec<f64> = by_sample.into_values().filter_map(mean).collect();
        Self {
            mean: mean(samples.iter().copied()).unwrap_or(0.0),
            interval: permutation_interval(&samples, design.error_rate()),
            favours: None,
        }
    }

    /// Widens an interval of pass rates. If all pairs agree, resampling gives a single point, but a
    /// few pairs cannot rule out that the arms disagree now and then.
    fn widen_for_unseen_outcomes(&mut self, pair_count: usize) {
        let margin = wilson_interval(0, pair_count).high;
        if let Some(interval) = &mut self.interval {
            interval.low = interval.low.min(self.mean - margin).max(-1.0);
            interval.high = interval.high.max(self.mean + margin).min(1.0);
        }
    }

    fn set_favoured(&mut self, if_positive: &str, if_negative: &str) {
        self.favours = match self.interval {
            Some(interval) if interval.low > 0.0 => Some(if_positive.to_owned()),
            Some(interval) if interval.high < 0.0 => Some(if_negative.to_owned()),
            _ => None,
        };
    }
}

/// Pairs the trials of two arms by plan and round. Unfinished trials are left out.
pub(crate) fn pair_trials<'a>(
    trials: &'a [TrialMetrics],
    arm: &str,
    against: &str,
) -> Vec<TrialPair<'a>> {
    let key = |trial: &'a TrialMetrics| (&trial.slot.plan, trial.slot.number);
    let trials_of = |arm| {
        trials
            .iter()
            .filter(move |trial| trial.slot.arm == arm && trial.is_counted())
    };
    let partners: HashMap<_, _> = trials_of(against)
        .map(|trial| (key(trial), trial))
        .collect();
    trials_of(arm)
        .filter_map(|trial| {
            Some(TrialPair {
                arm: trial,
                against: partners.get(&key(trial))?,
            })
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;
    use ropewalk_topology::{TrialSlot, Usd};

    use super::*;
    use crate::schedule::{PendingTrial, Schedule};

    /// `outcome` gives whether a trial is verified, its cost and its wall time.
    fn compare(
        design: &ExperimentDesign,
        mut outcome: impl FnMut(&TrialSlot) -> (bool, u64, u64),
    ) -> Vec<ArmComparison> {
        let mut trials = Vec::new();
        for slot in design.slots() {
            let (is_verified, usd_micros, wall_ms) = outcome(&slot);
            trials.push(TrialMetrics::fake(slot, is_verified, usd_micros, wall_ms));
        }
        ArmComparison::all(design, &trials)
    }

    /// Draws from a distribution with a long tail, like those of real costs and times.
    fn skewed(rng: &mut Rng, scale: f64) -> u64 {
        (scale / (rng.f64() + 0.01)) as u64
    }

    fn has_clear_difference(comparisons: &[ArmComparison]) -> bool {
        comparisons
            .iter()
            .flat_map(|arms| [&arms.pass_rate, &arms.usd_micros, &arms.wall_ms])
            .any(|difference| difference.favours.is_some())
    }

    /// Runs identical arms through the real schedule, on a simulated machine with two cores. The
    /// running trials share the cores, the machine gets slower as time passes, and a trial is held
    /// up by each trial that started just before it. A trial that takes too long fails.
    fn run_on_a_busy_machine(
        design: &ExperimentDesign,
        jobs: usize,
        rng: &mut Rng,
    ) -> Vec<TrialMetrics> {
        let arm_budget = Usd::from_micros(1 << 30);
        let mut schedule = Schedule::new(jobs, Usd::from_micros(1 << 40), []);
        for slot in design.slots() {
            schedule.add_waiting(PendingTrial {
                slot,
                arm_budget,
                spent: Usd::ZERO,
            });
        }
        let mut now_ms = 0;
        // Each running trial has its slot, its start time and the work that it has left.
        let mut running: Vec<(TrialSlot, u64, u64)> = Vec::new();
        let mut finished = Vec::new();
        loop {
            let starting = std::iter::from_fn(|| schedule.start_next()).flatten();
            for (place, funded) in (0..).zip(starting) {
                let work = 1000 + skewed(rng, 100.0) + 50 * place;
                running.push((funded.trial.slot, now_ms, work));
            }
            running.sort_by_key(|(.., work)| std::cmp::Reverse(*work));
            let load = running.len().div_ceil(2) as u64;
            let Some((slot, start_ms, work)) = running.pop() else {
                return finished;
            };
            now_ms += work * load * (10_000 + now_ms.min(30_000)) / 10_000;
            for (.., work_left) in &mut running {
                *work_left -= work;
            }
            let wall_ms = now_ms - start_ms;
            let cost = skewed(rng, 1e4);
            schedule.end(&slot, Usd::from_micros(cost), false);
            let is_verified = rng.f64() < 0.7 && wall_ms < 15_000;
            finished.push(TrialMetrics::fake(slot, is_verified, cost, wall_ms));
        }
    }

    #[test]
    fn identical_arms_that_run_in_parallel_are_called_different_at_most_five_percent_of_the_time() {
        for (arms, plans, trials, jobs) in [(2, 1, 7, 2), (2, 1, 9, 8), (2, 8, 1, 8), (2, 7, 3, 5)]
        {
            let design = ExperimentDesign::numbered(arms, plans, trials);
            let mut rng = Rng::with_seed(7);
            let mut finds_a_difference = || {
                let trials = run_on_a_busy_machine(&design, jobs, &mut rng);
                assert_eq!(trials.len(), design.run_count());
                has_clear_difference(&ArmComparison::all(&design, &trials))
            };
            let detections = (0..1000).filter(|_| finds_a_difference()).count();
            assert!(
                detections <= 50,
                "{design:?}, {jobs} jobs: {detections} of 1000"
            );
        }
    }

    /// Returns the fraction of simulated experiments that report any significant difference.
    /// `draw_advantage` gives how much better the second arm is on one plan.
    fn detection_rate(
        design: &ExperimentDesign,
        experiments: u32,
        draw_advantage: fn(&mut Rng) -> f64,
    ) -> f64 {
        let mut rng = Rng::with_seed(7);
        let mut finds_a_difference = || {
            let plans: Vec<_> = design
                .plans
                .iter()
                .map(|_| (0.2 + 0.6 * rng.f64(), draw_advantage(&mut rng)))
                .collect();
            let comparisons = compare(design, |slot| {
                let (base_rate, advantage) = plans[slot.plan.parse::<usize>().unwrap()];
                let sign = if slot.arm == "1" { 1.0 } else { -1.0 };
                let pass_rate = base_rate * f64::exp(sign * advantage);
                (
                    rng.f64() < pass_rate,
                    skewed(&mut rng, 1e4 / pass_rate),
                    skewed(&mut rng, 1e3 / pass_rate),
                )
            });
            has_clear_difference(&comparisons)
        };
        let detections = (0..experiments).filter(|_| finds_a_difference()).count();
        detections as f64 / f64::from(experiments)
    }

    #[test]
    fn identical_arms_are_called_different_at_most_five_percent_of_the_time() {
        for (arms, plans, trials) in [
            (2, 1, 3),
            (2, 1, 7),
            (2, 1, 9),
            (2, 2, 5),
            (2, 8, 1),
            (2, 7, 3),
            (3, 1, 9),
        ] {
            let rate = detection_rate(
                &ExperimentDesign::numbered(arms, plans, trials),
                1000,
                |_| 0.0,
            );
            assert!(
                rate <= 0.05,
                "{arms} arms, {plans} plans, {trials} trials: {rate}"
            );
        }
    }

    #[test]
    fn arms_that_are_each_better_on_other_plans_do_not_differ_overall() {
        let rate = detection_rate(&ExperimentDesign::numbered(2, 8, 10), 400, |rng| {
            2.0 * rng.f64() - 1.0
        });
        assert!(rate <= 0.05, "{rate}");
    }

    #[test]
    fn a_large_difference_is_nearly_always_found() {
        let rate = detection_rate(&ExperimentDesign::numbered(2, 10, 5), 100, |_| 0.7);
        assert!(rate > 0.9, "{rate}");
    }

    #[test]
    fn the_stated_number_of_trials_is_the_fewest_that_can_show_a_difference() {
        for (arms, plans) in [(2, 1), (2, 2), (2, 6), (2, 7), (3, 1), (3, 4)] {
            let is_clear = |trials: usize| {
                let design = ExperimentDesign::numbered(arms, plans, trials as u32);
                has_clear_difference(&compare(&design, |slot| (slot.arm == "0", 1, 1)))
            };
            let needed = ExperimentDesign::numbered(arms, plans, 1).min_trials();
            assert!(is_clear(needed) && !is_clear(needed - 1), "{arms}, {plans}");
        }
    }

    #[test]
    fn a_few_pairs_that_agree_do_not_prove_equal_pass_rates() {
        let comparison = compare(&ExperimentDesign::numbered(2, 1, 8), |_| (true, 1, 1)).remove(0);
        let interval = comparison.pass_rate.interval.unwrap();
        assert!(interval.low < -0.3 && interval.high > 0.3, "{interval:?}");
        assert_eq!(comparison.winner, None);
    }

    #[test]
    fn passing_more_often_wins_over_failing_fast_and_cheaply() {
        let outcome = |slot: &TrialSlot| match slot.arm.as_str() {
            "0" => (true, 900, 900),
            _ => (false, 100, 100),
        };
        let comparison = compare(&ExperimentDesign::numbered(2, 1, 7), outcome).remove(0);
        assert_eq!(comparison.winner.as_deref(), Some("0"));
        assert_eq!(comparison.wall_ms.favours.as_deref(), Some("1"));
        assert_eq!(
            comparison.difference_for("0", &comparison.usd_micros),
            800.0
        );
    }

    #[test]
    fn a_faster_arm_that_passed_less_often_does_not_win() {
        let outcome = |slot: &TrialSlot| match slot.arm.as_str() {
            "0" => (true, 900, 900),
            _ => (slot.number > 1, 100, 100),
        };
        let comparison = compare(&ExperimentDesign::numbered(2, 1, 7), outcome).remove(0);
        assert_eq!(comparison.wall_ms.favours.as_deref(), Some("1"));
        assert_eq!(comparison.winner, None);
    }
}
