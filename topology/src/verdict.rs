//! The evaluator's conclusions, as they are recorded and reported.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Criterion, Digest, PathChange};

/// How a run ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// Every gate passed.
    Verified,
    /// The evidence goes against the change.
    Failed,
    /// Evidence is missing.
    Inconclusive,
    /// The user cancelled the run.
    Cancelled,
}

/// The evaluator's gates, in order. The first one that does not pass decides the verdict.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "Gate")]
pub enum EvaluatorGate {
    /// Nothing protected changed.
    Integrity,
    /// Every package passed, and every new test went from red to green.
    Target,
    /// Every other check is green, and no test was lost.
    Regression,
    /// Every changed path is the work of a package that may write it.
    Collateral,
    /// The plan has a check, and the run reached its end.
    Completeness,
    /// A model finds that the change does what was asked. The model is asked only if every
    /// earlier gate passes.
    Judge,
    /// Each of the plan's criteria has evidence that it is met. A plan without criteria does not
    /// have this gate.
    Criteria,
    /// The result is within its risk class, or the operator has approved it. A run without a risk
    /// class does not have this gate.
    Risk,
}

/// A conclusion that is drawn from evidence. The values are ordered from best to worst.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "Status")]
pub enum Assessment {
    /// The evidence shows what was expected.
    Pass,
    /// The evidence is missing, or cannot be trusted.
    Unknown,
    /// The evidence contradicts what was expected.
    Fail,
}

/// How the run did on one gate.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "GateResult")]
pub struct EvaluatorGateResult {
    /// The gate that was assessed.
    pub gate: EvaluatorGate,
    /// The worst status among the findings.
    pub status: Assessment,
    /// What the evaluator observed.
    pub findings: Vec<Finding>,
}

/// What the evidence says about one of the plan's criteria.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct CriterionResult {
    /// The criterion's id in the plan.
    pub id: String,
    /// The statement that has to be true of the result.
    pub text: String,
    /// The worst status in the evidence, or unknown if there is no evidence.
    pub status: Assessment,
    /// What the criterion's checks and the judge say about the final tree.
    pub evidence: Vec<Finding>,
}

impl CriterionResult {
    pub(crate) fn new(criterion: &Criterion, evidence: Vec<Finding>) -> Self {
        let worst = evidence.iter().map(|finding| finding.status).max();
        Self {
            id: criterion.id.clone(),
            text: criterion.text.clone(),
            status: worst.unwrap_or(Assessment::Unknown),
            evidence,
        }
    }
}

/// One observation of the evaluator.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    /// Whether the observation counts for or against the run.
    pub status: Assessment,
    /// The observation, as a sentence for the user.
    pub text: String,
    /// The input hashes of the evidence that the finding rests on.
    pub evidence: Vec<Digest>,
    /// The output of the check that the finding is about.
    pub output: Option<Digest>,
    /// Set for a `fail-to-pass` check that passes, but whose test could not be seen to fail without
    /// the fix.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub unproved: bool,
}

/// A verdict, with the reasons for it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Evaluation {
    /// How the run ended.
    pub verdict: Verdict,
    /// The result of each gate, in order.
    pub gates: Vec<EvaluatorGateResult>,
    /// The result of each of the plan's criteria, in plan order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub criteria: Vec<CriterionResult>,
    /// Whether a `fail-to-pass` check proved the change. Without that, a verified run shows only
    /// that nothing broke.
    pub proved: bool,
    /// Test files of the base that were edited or deleted.
    pub tests_changed: Vec<PathChange>,
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

impl fmt::Display for Assessment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

impl fmt::Display for EvaluatorGate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}
