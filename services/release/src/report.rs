//! The go/no-go report on a bundle, which the command line calls a memo.

use ropewalk_topology::{Assessment, BundleId, Usd, Versions, text};
use serde::{Deserialize, Serialize};

use crate::statistics::OutcomeCounts;

/// The result of evaluating a bundle on a suite.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ReleaseReport {
    /// The bundle that was evaluated.
    pub bundle: BundleId,
    /// The worst status of any hard condition or threshold. `Pass` qualifies the bundle.
    pub decision: Assessment,
    /// What the user should do next.
    pub recommendation: Recommendation,
    /// The path of the suite, as the user gave it.
    pub suite: String,
    /// The paths of the suite's plans.
    pub plans: Vec<String>,
    /// How many times each bundle ran each plan.
    pub trials: u32,
    /// The metrics of the evaluated bundle, followed by those of the active bundle if the two were
    /// compared.
    #[serde(rename = "measured")]
    pub metrics: Vec<BundleMetrics>,
    /// The versions that the bundle's trials ran with. A later run with others says so.
    #[serde(default, skip_serializing_if = "Versions::is_empty")]
    pub versions: Versions,
    /// The conditions that the bundle must meet however good its averages are.
    pub hard_conditions: Vec<ReleaseRequirement>,
    /// The suite's limits on pass rate, cost and time.
    pub thresholds: Vec<ReleaseRequirement>,
    /// What counts against the bundle without rejecting it.
    pub doubts: Vec<String>,
    /// What the evaluation was unable to show.
    pub risks: Vec<String>,
    /// What all of the trials cost.
    #[serde(rename = "usd_micros")]
    pub cost: Usd,
}

/// What a report advises the user to do with a bundle.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Recommendation {
    /// Do not release the bundle, because it failed a condition.
    Reject,
    /// Run the rest of the suite, because nothing is decided yet.
    FinishTheSuite,
    /// Release the bundle as a canary, because it passed but the evidence is limited.
    Canary,
    /// Activate the bundle, because the evidence rules out a large drop in the pass rate.
    Activate,
}

/// How one bundle performed on a suite.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct BundleMetrics {
    /// The bundle that was measured.
    pub bundle: BundleId,
    /// The outcomes of the bundle's trials.
    pub trials: OutcomeCounts,
    /// The lower and upper bound of the 95% Wilson interval of the pass rate.
    pub pass_interval: [f64; 2],
    /// The mean cost of a trial, or `None` if no trial finished.
    pub usd_micros_per_trial: Option<Usd>,
    /// The median wall time of a trial, or `None` if no trial finished.
    pub median_wall_ms: Option<u64>,
}

/// One requirement on a bundle, and whether the bundle met it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReleaseRequirement {
    /// Whether the requirement was met.
    pub status: Assessment,
    /// What was found, as a clause without a capital letter or a full stop.
    pub text: String,
}

impl ReleaseReport {
    /// Lists the first few conditions that kept the bundle from qualifying. The result is only
    /// meaningful if the decision is not `Pass`.
    pub fn objections(&self) -> String {
        let deciding = self
            .hard_conditions
            .iter()
            .chain(&self.thresholds)
            .filter(|condition| condition.status == self.decision);
        text::list(deciding.map(|condition| &condition.text), 3)
    }
}

impl ReleaseRequirement {
    /// Creates a condition from its status and a description of what was found.
    pub fn new(status: Assessment, text: impl Into<String>) -> Self {
        Self {
            status,
            text: text.into(),
        }
    }
}
