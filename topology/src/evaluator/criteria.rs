//! Gathers the evidence for each of the plan's criteria.

use std::cmp::Reverse;

use super::{EvaluationInput, EvaluatorObservations};
use crate::{Assessment, CheckId, Criterion, CriterionResult, Expect, Finding, text};

/// A criterion can rest on a check for each of thousands of items. Only the worst findings about
/// its checks are kept.
const MAX_CHECK_FINDINGS: usize = 20;

impl EvaluationInput {
    /// Assesses a criterion by its checks. If they cannot show that it is met, the judge has to.
    pub(super) fn assess_criterion(
        &self,
        criterion: &Criterion,
        observations: &EvaluatorObservations,
    ) -> CriterionResult {
        let sources = self.plan.evidence_sources(criterion);
        let mut evidence = self.findings_of_checks(&sources.checks, observations);
        let answer = self
            .judgement
            .as_ref()
            .and_then(|judgement| judgement.answer_for(criterion))
            // The judge can contradict green checks, but its doubt alone does not outweigh them.
            .filter(|answer| sources.needs_judge() || answer.status != Assessment::Unknown);
        if let Some(answer) = answer {
            let opinion = match answer.status {
                Assessment::Pass => "the judge finds that it is met",
                Assessment::Unknown => "the judge cannot tell whether it is met",
                Assessment::Fail => "the judge finds that it is not met",
            };
            let text = match answer.reason.as_str() {
                "" => opinion.to_owned(),
                reason => format!("{opinion}: {reason}"),
            };
            evidence.insert(0, Finding::new(answer.status, text));
        } else if sources.needs_judge() {
            let checks = match text::list(&sources.dropped, 5) {
                dropped if dropped.is_empty() => "it has no check".to_owned(),
                dropped => {
                    format!("a check that it needs was dropped with its package ({dropped})")
                }
            };
            let judge = match (self.plan.judge(), &self.judgement) {
                (None, _) => "the plan has no judge",
                (Some(_), None) => "the judge has given no answer about this tree",
                (Some(_), Some(_)) => "the judge did not answer for it",
            };
            let text = format!("{checks}, and {judge}");
            evidence.insert(0, Finding::new(Assessment::Unknown, text));
        }
        CriterionResult::new(criterion, evidence)
    }

    /// Holds each check to the same standard as the gate that it belongs to.
    fn findings_of_checks(
        &self,
        checks: &[&CheckId],
        observations: &EvaluatorObservations,
    ) -> Vec<Finding> {
        let mut findings = Vec::new();
        for &id in checks {
            let check = &self.plan.checks[id];
            findings.push(match check.expect {
                Expect::FailToPass => self.proof(id, observations),
                Expect::Pass | Expect::NoWorse => self.result_of(id),
            });
            if check.junit.is_some() {
                let lost = self.lost_tests(id, observations);
                findings.extend(lost.filter(|lost| lost.status != Assessment::Pass));
            }
        }
        findings.sort_by_key(|finding| Reverse(finding.status));
        if findings.len() > MAX_CHECK_FINDINGS {
            let rest = findings.split_off(MAX_CHECK_FINDINGS);
            let text = format!("{} did no worse", text::count(rest.len(), "more check"));
            findings.push(Finding::new(rest[0].status, text));
        }
        findings
    }
}

/// Sums up the criteria for their gate.
pub(super) fn summary(criteria: &[CriterionResult]) -> Vec<Finding> {
    let problems = [
        (Assessment::Fail, "these criteria are not met"),
        (Assessment::Unknown, "these criteria lack evidence"),
    ];
    let mut findings = Vec::new();
    for (status, problem) in problems {
        let affected = criteria.iter().filter(|result| result.status == status);
        let ids = text::list(affected.map(|result| &result.id), 20);
        if !ids.is_empty() {
            findings.push(Finding::new(status, format!("{problem}: {ids}")));
        }
    }
    if findings.is_empty() {
        let text = "every criterion is met".to_owned();
        findings.push(Finding::new(Assessment::Pass, text));
    }
    findings
}
