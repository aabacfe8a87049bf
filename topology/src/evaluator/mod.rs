//! The evaluator's rules, which assess the plan, the base, the result and the recorded evidence
//! at a series of gates.

mod criteria;
mod fail_to_pass;
mod gates;
mod input;

use std::collections::HashMap;

pub use input::EvaluationInput;

use crate::{
    Assessment, ChangeSize, CheckOutcome, Digest, Evaluation, EvaluatorGate, EvaluatorGateResult,
    Evidence, Finding, PathChange, Snapshot, TestResults, TestRun, Verdict,
};

/// The version of the evaluator's rules. Raise it when the same evidence could get another verdict.
/// Ropewalk 0.1 had version 1, and did not record it.
pub const EVALUATOR_VERSION: u32 = 2;

/// What the evaluator reads from the repository and the store for itself.
#[derive(Debug, Default)]
pub struct EvaluatorObservations {
    /// The difference between the base and the result.
    pub changes: Vec<PathChange>,
    /// The size of that difference. It is measured only if the plan has a risk class.
    pub size: Option<ChangeSize>,
    /// The artifacts that [`EvaluationInput::test_reports`] names.
    pub test_reports: HashMap<Digest, TestResults>,
}

impl EvaluatorObservations {
    fn test_run(&self, evidence: &Evidence) -> Option<TestRun<'_>> {
        let CheckOutcome::Ran(exit) = evidence.outcome else {
            return None;
        };
        Some(TestRun {
            exit,
            results: self.test_reports.get(&evidence.tests.artifact()?)?,
        })
    }
}

/// Permission to publish a result. Only [`EvaluationInput::evaluate`] can create one.
#[derive(Debug)]
pub struct Verified(Snapshot);

impl Verified {
    /// Returns the commit that may be published.
    pub fn result(&self) -> &Snapshot {
        &self.0
    }
}

impl EvaluationInput {
    /// Returns whether the evaluation lacks only the judge's opinion, and the judge has not been
    /// asked yet.
    pub fn awaits_judge(&self, evaluation: &Evaluation) -> bool {
        self.judgement.is_none()
            && evaluation
                .gates
                .iter()
                .any(|result| result.gate == EvaluatorGate::Judge)
    }

    /// Assesses every gate and reaches a verdict. A verified run also gets permission to
    /// publish.
    pub fn evaluate(&self, observations: &EvaluatorObservations) -> (Evaluation, Option<Verified>) {
        let proofs: Vec<Finding> = self
            .proofs()
            .map(|check| self.proof(check, observations))
            .collect();
        let has_proof = proofs.iter().any(|proof| !proof.unproved);
        let mut target = vec![self.packages_passed()];
        target.extend(proofs);

        let mut gates = vec![
            EvaluatorGateResult::new(EvaluatorGate::Integrity, self.integrity(observations)),
            EvaluatorGateResult::new(EvaluatorGate::Target, target),
            EvaluatorGateResult::new(EvaluatorGate::Regression, self.regression(observations)),
            EvaluatorGateResult::new(EvaluatorGate::Collateral, self.collateral(observations)),
            EvaluatorGateResult::new(EvaluatorGate::Completeness, self.completeness()),
        ];
        let all_pass = gates.iter().all(|result| result.status == Assessment::Pass);
        if all_pass && self.plan.judge().is_some() {
            gates.push(EvaluatorGateResult::new(EvaluatorGate::Judge, self.judge()));
        }
        let criteria: Vec<_> = self
            .plan
            .criteria
            .iter()
            .map(|criterion| self.assess_criterion(criterion, observations))
            .collect();
        if !criteria.is_empty() {
            let findings = criteria::summary(&criteria);
            gates.push(EvaluatorGateResult::new(EvaluatorGate::Criteria, findings));
        }
        if let Some(class) = &self.plan.risk_class {
            let findings = self.risk(class, observations);
            gates.push(EvaluatorGateResult::new(EvaluatorGate::Risk, findings));
        }

        let deciding = gates
            .iter()
            .find(|result| result.status != Assessment::Pass);
        let verdict = match deciding {
            _ if self.is_cancelled() => Verdict::Cancelled,
            Some(result) if result.status == Assessment::Fail => Verdict::Failed,
            Some(_) => Verdict::Inconclusive,
            None => Verdict::Verified,
        };
        let verified = match self.result() {
            Some(result) if verdict == Verdict::Verified => Some(Verified(result.clone())),
            _ => None,
        };
        let evaluation = Evaluation {
            verdict,
            gates,
            criteria,
            proved: verified.is_some() && has_proof,
            tests_changed: gates::tests_changed(observations),
        };
        (evaluation, verified)
    }
}

impl EvaluatorGateResult {
    fn new(gate: EvaluatorGate, findings: Vec<Finding>) -> Self {
        let worst = findings.iter().map(|finding| finding.status).max();
        Self {
            gate,
            status: worst.unwrap_or(Assessment::Pass),
            findings,
        }
    }
}
