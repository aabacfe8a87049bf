//! What each of the evaluator's gates looks at.

use std::collections::HashSet;

use super::{EvaluationInput, EvaluatorObservations};
use crate::{
    Allowlist, Assessment, ChangeKind, CheckId, CheckStatus, Evidence, Expect, FailureReason,
    Finding, PackageStatus, PathChange, RepoPath, RiskClass, StopReason, TestBaseline, text,
};

impl Finding {
    pub(super) fn new(status: Assessment, text: String) -> Self {
        Self {
            status,
            text,
            evidence: Vec::new(),
            output: None,
            unproved: false,
        }
    }

    /// Creates a finding that rests on evidence. It shows the output of the first piece of
    /// evidence.
    pub(super) fn on(status: Assessment, text: String, evidence: &[&Evidence]) -> Self {
        let output = evidence.first().map(|evidence| evidence.output);
        let evidence = evidence
            .iter()
            .map(|evidence| evidence.input_hash)
            .collect();
        Self {
            evidence,
            output,
            ..Self::new(status, text)
        }
    }

    /// Creates a finding that passes if there is no offending path.
    fn of_paths<'a>(
        offending: impl Iterator<Item = &'a RepoPath>,
        problem: &str,
        otherwise: &str,
    ) -> Self {
        match text::list(offending, 20) {
            paths if paths.is_empty() => Self::new(Assessment::Pass, otherwise.to_owned()),
            paths => Self::new(Assessment::Fail, format!("{problem}: {paths}")),
        }
    }
}

impl EvaluationInput {
    pub(super) fn integrity(&self, observations: &EvaluatorObservations) -> Vec<Finding> {
        let protection = self.plan.protection();
        let changed_protected = observations
            .changes
            .iter()
            .map(|change| &change.path)
            .filter(|path| protection.contains(path));
        vec![Finding::of_paths(
            changed_protected,
            "protected paths changed",
            "no protected path changed",
        )]
    }

    pub(super) fn packages_passed(&self) -> Finding {
        let packages = |wanted: &dyn Fn(PackageStatus) -> bool| {
            let entries = self.plan.packages.keys().zip(&self.packages);
            text::list(
                entries
                    .filter(|(_, entry)| !entry.is_dropped && wanted(entry.status))
                    .map(|(id, _)| id),
                20,
            )
        };
        let failed = packages(&|status| match status.reason() {
            None | Some(FailureReason::Halted) => false,
            Some(FailureReason::Cancelled) => !self.is_cancelled(),
            Some(_) => true,
        });
        let unfinished = packages(&|status| status != PackageStatus::Passed);
        let dropped = self
            .packages
            .iter()
            .filter(|entry| entry.is_dropped)
            .count();
        if !failed.is_empty() {
            let text = format!("these packages did not pass: {failed}");
            Finding::new(Assessment::Fail, text)
        } else if !unfinished.is_empty() {
            let text = format!("these packages did not finish: {unfinished}");
            Finding::new(Assessment::Unknown, text)
        } else if dropped > 0 && dropped == self.packages.len() {
            Finding::new(Assessment::Fail, "every package was dropped".to_owned())
        } else if dropped > 0 {
            let text = "every package passed, apart from those that were dropped";
            Finding::new(Assessment::Pass, text.to_owned())
        } else {
            Finding::new(Assessment::Pass, "every package passed".to_owned())
        }
    }

    pub(super) fn regression(&self, observations: &EvaluatorObservations) -> Vec<Finding> {
        let plain = self
            .plan
            .checks
            .iter()
            .filter(|(_, check)| check.expect != Expect::FailToPass);
        let with_report = self
            .plan
            .checks
            .iter()
            .filter(|(_, check)| check.junit.is_some());
        let lost = with_report.filter_map(|(check, _)| self.lost_tests(check, observations));
        plain
            .map(|(check, _)| self.result_of(check))
            .chain(lost)
            .collect()
    }

    /// Assesses whether a check is green on the result.
    pub(super) fn result_of(&self, check: &CheckId) -> Finding {
        let Some(after) = self.on_result(check) else {
            return Finding::new(
                Assessment::Unknown,
                format!("check {check} did not run on the result"),
            );
        };
        let at_base = self.at_base(check);
        let is_undecided = self.disagrees_on_result(check)
            || self.evidence.is_flaky(check) && after.status() != CheckStatus::Green;
        let (status, text) = match after.status() {
            _ if is_undecided => (
                Assessment::Unknown,
                format!("check {check} is flaky: it both passed and failed on one tree"),
            ),
            _ if after.did_not_start() && at_base.is_some_and(Evidence::did_not_start) => (
                Assessment::Unknown,
                format!("{after}, at base too, so it could not start"),
            ),
            CheckStatus::Red
                if at_base.is_some_and(|at_base| at_base.status() == CheckStatus::Red) =>
            {
                (Assessment::Fail, format!("{after}, and fails at base too"))
            }
            CheckStatus::Red => (Assessment::Fail, after.to_string()),
            CheckStatus::Unknown => (Assessment::Unknown, after.to_string()),
            CheckStatus::Green => (Assessment::Pass, after.to_string()),
        };
        Finding::on(status, text, &[after])
    }

    /// Assesses whether tests that passed at base are lost. This compares the reports themselves,
    /// and does not rely on the comparison that the evidence records.
    pub(super) fn lost_tests(
        &self,
        check: &CheckId,
        observations: &EvaluatorObservations,
    ) -> Option<Finding> {
        // A red check has its own finding.
        let after = self
            .on_result(check)
            .filter(|after| after.status() != CheckStatus::Red)?;
        let unknown = || {
            Some(Finding::new(
                Assessment::Unknown,
                format!("check {check} has no report at base to compare"),
            ))
        };
        let Some(at_base) = self.at_base(check) else {
            return unknown();
        };
        let Some(first) = observations.test_run(at_base) else {
            // A check that fails at base without a report had no passing test to lose. A check that
            // was stopped there may have had some.
            return if at_base.ran_and_failed() {
                None
            } else {
                unknown()
            };
        };
        let second = self
            .again_at_base(check)
            .and_then(|again| observations.test_run(again));
        let comparison = TestBaseline {
            first,
            second,
            retired: &self.plan.retire,
        }
        .compare(observations.test_run(after)?);
        let (status, words) = if comparison.lost.is_empty() {
            (
                Assessment::Pass,
                "lost no test that passed at base".to_owned(),
            )
        } else {
            (Assessment::Fail, comparison.describe_loss())
        };
        Some(Finding {
            output: None,
            ..Finding::on(status, format!("check {check} {words}"), &[after, at_base])
        })
    }

    pub(super) fn collateral(&self, observations: &EvaluatorObservations) -> Vec<Finding> {
        let mut owned = HashSet::new();
        for (id, entry) in self.plan.packages.keys().zip(&self.packages) {
            if entry.status != PackageStatus::Passed {
                continue;
            }
            let allowlist = Allowlist::new(&self.plan, id, &entry.approved);
            let paths = entry.paths.iter().map(|changed| &changed.path);
            owned.extend(paths.filter(|path| allowlist.allows(path)));
        }
        let stray = observations
            .changes
            .iter()
            .map(|change| &change.path)
            .filter(|path| !owned.contains(path));
        vec![Finding::of_paths(
            stray,
            "no package answers for",
            "every changed path is within its package's allowlist",
        )]
    }

    pub(super) fn judge(&self) -> Vec<Finding> {
        vec![match self.judgement.as_ref() {
            Some(judgement) if judgement.opinion.accepts => {
                Finding::new(Assessment::Pass, "the judge accepts the change".to_owned())
            }
            Some(judgement) => Finding::new(
                Assessment::Fail,
                format!("the judge rejects the change: {}", judgement.objection()),
            ),
            None => Finding::new(Assessment::Unknown, "the judge gave no verdict".to_owned()),
        }]
    }

    /// A result that exceeds its class is unknown, because the operator has yet to decide on it.
    pub(super) fn risk(
        &self,
        class: &RiskClass,
        observations: &EvaluatorObservations,
    ) -> Vec<Finding> {
        let Some(size) = &observations.size else {
            let text = "there is no result to measure".to_owned();
            return vec![Finding::new(Assessment::Unknown, text)];
        };
        let exceeded = class.exceeded_bounds(&observations.changes, size);
        if exceeded.is_empty() {
            let text = format!("the result is within the risk class {}", class.name);
            return vec![Finding::new(Assessment::Pass, text)];
        }
        let finding = |text| {
            if self.is_risk_approved {
                Finding::new(Assessment::Pass, format!("approved, although {text}"))
            } else {
                Finding::new(Assessment::Unknown, text)
            }
        };
        exceeded.into_iter().map(finding).collect()
    }

    pub(super) fn completeness(&self) -> Vec<Finding> {
        let missing = self
            .plan
            .checks
            .keys()
            .filter(|check| self.on_result(check).is_none());
        let gap = match (&self.stop_reason, text::list(missing, 20)) {
            (Some(StopReason::Halted { cause, .. }), _) => format!("the run was halted: {cause}"),
            (Some(StopReason::Cancelled), _) => "the run was cancelled".to_owned(),
            _ if self.plan.checks.is_empty() => {
                "the plan has no check, so nothing shows that the result works".to_owned()
            }
            (None, missing) if !missing.is_empty() => {
                format!("these checks have no evidence on the result: {missing}")
            }
            (None, _) => {
                return vec![Finding::new(
                    Assessment::Pass,
                    "every check ran on this exact tree".to_owned(),
                )];
            }
        };
        vec![Finding::new(Assessment::Unknown, gap)]
    }
}

/// Returns the test files of the base that were edited or deleted.
pub(super) fn tests_changed(observations: &EvaluatorObservations) -> Vec<PathChange> {
    let existing = observations
        .changes
        .iter()
        .filter(|change| change.kind != ChangeKind::Added);
    existing
        .filter(|change| change.path.is_test())
        .cloned()
        .collect()
}
