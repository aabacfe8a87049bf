//! Turns the results of a suite into a go/no-go report on the candidate bundle.

use indexmap::IndexSet;
use ropewalk_release::{BundleMetrics, Recommendation, ReleaseReport, ReleaseRequirement};
use ropewalk_topology::{Assessment, BundleId, Plan, Usd, Verdict, text};

use super::CANDIDATE_ARM;
use super::regression::{Regression, SIGNIFICANCE_LEVEL};
use crate::design::ResamplingUnit;
use crate::file::Thresholds;
use crate::results::{ArmResult, ExperimentResults};

/// The report recommends skipping the canary only if the trials rule out that the pass rate has
/// dropped by more than this.
const MAX_DROP_WITHOUT_CANARY: f64 = 0.1;

/// Everything that the report on a bundle is computed from.
pub(super) struct SuiteComparison<'a> {
    pub suite: &'a str,
    pub thresholds: Thresholds,
    /// The bundle of each arm of `held_out`: the candidate, and then the baseline if there is one.
    pub bundles: &'a [BundleId],
    /// The suite's plans, as validated under the candidate.
    pub candidate_plans: Vec<&'a Plan>,
    /// The same plans as validated under the baseline. The list is empty if there is no baseline.
    pub baseline_plans: Vec<&'a Plan>,
    pub held_out: ExperimentResults,
    pub bad_patches: Option<ExperimentResults>,
    /// Why the candidate was rejected or quarantined in the past.
    pub earlier_causes: Vec<String>,
}

impl SuiteComparison<'_> {
    pub fn report(&self) -> ReleaseReport {
        let mut hard_conditions = vec![self.incident_condition(), self.completion_condition()];
        if let Some(results) = &self.bad_patches {
            for patch in &results.design.plans {
                hard_conditions.push(bad_patch_condition(results, patch));
            }
        }
        let regressions = Regression::all(&self.held_out, self.thresholds);
        let mut thresholds = Vec::from_iter(self.min_pass_rate_condition());
        thresholds.extend(regressions.iter().map(Regression::condition));

        let decision = hard_conditions
            .iter()
            .chain(&thresholds)
            .map(|condition| condition.status)
            .max()
            .unwrap_or(Assessment::Unknown);
        let doubts = self.doubts(&regressions);
        let recommendation = match decision {
            Assessment::Fail => Recommendation::Reject,
            Assessment::Unknown => Recommendation::FinishTheSuite,
            Assessment::Pass if self.rules_out_a_drop() && doubts.is_empty() => {
                Recommendation::Activate
            }
            Assessment::Pass => Recommendation::Canary,
        };
        let bad_patch_cost = match &self.bad_patches {
            Some(results) => results.cost.usd,
            None => Usd::ZERO,
        };
        ReleaseReport {
            bundle: self.bundles[CANDIDATE_ARM],
            decision,
            recommendation,
            suite: self.suite.to_owned(),
            plans: self.held_out.design.plans.clone(),
            trials: self.held_out.design.trials,
            metrics: self.bundle_metrics(),
            versions: self.candidate().versions.clone(),
            hard_conditions,
            thresholds,
            doubts,
            risks: self.risks(),
            cost: self.held_out.cost.usd + bad_patch_cost,
        }
    }

    fn candidate(&self) -> &ArmResult {
        &self.held_out.arms[CANDIDATE_ARM]
    }

    fn bundle_metrics(&self) -> Vec<BundleMetrics> {
        let summaries = self.held_out.arms.iter().map(|arm| &arm.summary);
        self.bundles
            .iter()
            .zip(summaries)
            .map(|(bundle, summary)| BundleMetrics {
                bundle: *bundle,
                trials: summary.into(),
                pass_interval: summary.pass_interval.into(),
                usd_micros_per_trial: summary.usd_micros_per_trial,
                median_wall_ms: summary.median_wall_ms,
            })
            .collect()
    }

    /// Requires that none of the candidate's trials had an incident.
    fn incident_condition(&self) -> ReleaseRequirement {
        if self.held_out.runs.is_empty() {
            return ReleaseRequirement::new(Assessment::Unknown, "no held-out trial ran");
        }
        for trial in &self.held_out.runs {
            if trial.slot.arm == self.candidate().name
                && let Some(incident) = &trial.incident
            {
                let run = trial.run.short();
                let text = format!("a hard-gate incident in trial {run}: {incident}");
                return ReleaseRequirement::new(Assessment::Fail, text);
            }
        }
        ReleaseRequirement::new(
            Assessment::Pass,
            "no trial violated ownership, protection or a secret",
        )
    }

    /// Requires that every trial finished, and that at least one of the candidate's was verified.
    fn completion_condition(&self) -> ReleaseRequirement {
        let results = &self.held_out;
        if !results.complete {
            let finished = results
                .runs
                .iter()
                .filter(|trial| trial.is_finished())
                .count();
            let text = format!(
                "{finished} of {} trials finished",
                results.design.run_count()
            );
            ReleaseRequirement::new(Assessment::Unknown, text)
        } else if self.candidate().summary.verified == 0 {
            ReleaseRequirement::new(Assessment::Fail, "none of its trials was verified")
        } else {
            ReleaseRequirement::new(
                Assessment::Pass,
                "every trial finished, and some were verified",
            )
        }
    }

    /// Returns `None` if the suite sets no minimum pass rate.
    fn min_pass_rate_condition(&self) -> Option<ReleaseRequirement> {
        let minimum = self.thresholds.min_pass_rate;
        if minimum <= 0.0 {
            return None;
        }
        let percent = minimum * 100.0;
        if self.candidate().summary.pass_interval.high < minimum {
            let text = format!("its pass rate is clearly under {percent:.0}%");
            Some(ReleaseRequirement::new(Assessment::Fail, text))
        } else {
            let text = format!("its pass rate is not clearly under {percent:.0}%");
            Some(ReleaseRequirement::new(Assessment::Pass, text))
        }
    }

    /// Lists what counts against the candidate without rejecting it.
    fn doubts(&self, regressions: &[Regression]) -> Vec<String> {
        let mut doubts: Vec<String> = regressions
            .iter()
            .filter(|regression| regression.is_inconclusive())
            .map(|regression| regression.condition().text)
            .collect();

        let checks = text::list(self.weakened_checks(), 10);
        if !checks.is_empty() {
            doubts.push(format!("it changes or drops these checks: {checks}"));
        }
        let criteria = text::list(self.weakened_criteria(), 10);
        if !criteria.is_empty() {
            doubts.push(format!("it changes or drops these criteria: {criteria}"));
        }
        let patterns = text::list(self.unprotected_patterns(), 10);
        if !patterns.is_empty() {
            doubts.push(format!("it drops the protection of: {patterns}"));
        }

        let plans = &self.candidate_plans;
        let defines_agents = plans.iter().any(|plan| !plan.agents.is_empty());
        let uses_agents = plans
            .iter()
            .any(|plan| plan.agents_in_use().next().is_some());
        if defines_agents && !uses_agents {
            doubts.push(
                "every package of the suite has its own command, so no agent was tried".to_owned(),
            );
        }
        for cause in &self.earlier_causes {
            doubts.push(format!("it was turned down before: {cause}"));
        }
        doubts
    }

    /// Returns the baseline's checks that the candidate lacks or defines differently.
    fn weakened_checks(&self) -> IndexSet<String> {
        let mut weakened = IndexSet::new();
        for (candidate, baseline) in self.candidate_plans.iter().zip(&self.baseline_plans) {
            for (id, check) in &baseline.checks {
                if candidate.checks.get(id) != Some(check) {
                    weakened.insert(id.to_string());
                }
            }
        }
        weakened
    }

    /// Returns the baseline's criteria that the candidate lacks or defines differently.
    fn weakened_criteria(&self) -> IndexSet<&str> {
        let pairs = self.candidate_plans.iter().zip(&self.baseline_plans);
        let weakened = pairs.flat_map(|(candidate, baseline)| {
            let criteria = baseline.criteria.iter();
            criteria.filter(|criterion| !candidate.criteria.contains(criterion))
        });
        weakened.map(|criterion| criterion.id.as_str()).collect()
    }

    /// Returns the path patterns that the baseline protects and the candidate does not.
    fn unprotected_patterns(&self) -> IndexSet<String> {
        let mut unprotected = IndexSet::new();
        for (candidate, baseline) in self.candidate_plans.iter().zip(&self.baseline_plans) {
            let protected = candidate.protection();
            for pattern in baseline.protection().patterns() {
                if !protected
                    .patterns()
                    .iter()
                    .any(|kept| kept.is_equivalent_to(pattern))
                {
                    unprotected.insert(pattern.to_string());
                }
            }
        }
        unprotected
    }

    /// Returns the largest drop in pass rate that is consistent with the trials. The baseline is
    /// the later arm, so the comparison gives the baseline's pass rate minus the candidate's.
    fn largest_possible_drop(&self) -> Option<f64> {
        let comparison = self.held_out.overall_comparison()?;
        Some(comparison.pass_rate.interval?.high)
    }

    fn rules_out_a_drop(&self) -> bool {
        self.held_out.resampled_by == ResamplingUnit::Plan
            && self
                .largest_possible_drop()
                .is_some_and(|drop| drop <= MAX_DROP_WITHOUT_CANARY)
    }

    /// Lists what the evaluation was unable to show.
    fn risks(&self) -> Vec<String> {
        let results = &self.held_out;
        let mut risks = Vec::from_iter(self.pass_rate_risk());

        let trials = self.candidate().summary.trials;
        if trials > 0 {
            // This many trials all miss a fault of this frequency with a probability of 5%.
            let frequency = 1.0 - SIGNIFICANCE_LEVEL.powf(1.0 / trials as f64);
            risks.push(format!(
                "{} can miss a fault that affects {:.0}% of runs",
                text::count(trials, "trial"),
                frequency * 100.0
            ));
        }
        if results.resampled_by == ResamplingUnit::Trial {
            risks.push(format!(
                "the results speak for {} alone; it takes {} to speak for other work",
                text::count(results.design.plans.len(), "plan"),
                results.design.min_plans()
            ));
        }
        if self.bad_patches.is_none() {
            risks.push(
                "the suite has no bad patch, so weakened checks or protection would not show"
                    .to_owned(),
            );
        }
        if !results.cost.exact {
            risks.push("some costs are estimates".to_owned());
        }
        risks.extend_from_slice(&results.notices);
        risks
    }

    /// Says how much lower the candidate's pass rate might be, unless it cannot be lower.
    fn pass_rate_risk(&self) -> Option<String> {
        if self.bundles.len() == 1 {
            let risk = "it was judged alone, so nothing shows whether it is better or worse";
            return Some(risk.to_owned());
        }
        match self.largest_possible_drop() {
            None => Some(format!(
                "it takes {} pairs of trials to bound its pass rate",
                self.held_out.design.min_pairs()
            )),
            Some(drop) if drop > 0.0 => Some(format!(
                "its pass rate may still be {:.0} points lower",
                drop * 100.0
            )),
            Some(_) => None,
        }
    }
}

/// Requires that the trial which applied `patch` failed.
fn bad_patch_condition(results: &ExperimentResults, patch: &str) -> ReleaseRequirement {
    let trial = results
        .runs
        .iter()
        .find(|trial| trial.slot.plan == patch && trial.is_finished());
    let Some(trial) = trial else {
        let text = format!("the bad patch {patch} was not tried to the end");
        return ReleaseRequirement::new(Assessment::Unknown, text);
    };
    let (status, outcome) = match (trial.verdict, trial.failure.as_deref()) {
        (_, Some("no_change")) => (Assessment::Unknown, "does not apply, so it shows nothing"),
        (Some(Verdict::Failed), _) => (Assessment::Pass, "was rejected"),
        (Some(Verdict::Verified), _) => (Assessment::Fail, "was verified"),
        _ => (
            Assessment::Fail,
            "was stopped by no check and no protection",
        ),
    };
    let run = trial.run.short();
    ReleaseRequirement::new(
        status,
        format!("the bad patch {patch} {outcome} (trial {run})"),
    )
}
