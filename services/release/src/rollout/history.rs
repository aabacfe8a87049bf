//! The states of a bundle, and the recorded steps that move it between them.

use std::fmt;

use ropewalk_topology::BundleId;
use serde::{Deserialize, Serialize};

/// Where a bundle is in its release.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BundleState {
    /// The bundle is stored, but no suite has decided on it.
    Added,
    /// The bundle failed its latest suite.
    Rejected,
    /// The bundle passed its latest suite, so it may be released. Users see this as "admitted".
    #[serde(rename = "admitted")]
    Qualified,
    /// The bundle gets a share of the new runs.
    Canary,
    /// The bundle gets all new runs, apart from a canary's share.
    Active,
    /// The bundle was withdrawn automatically because of how its runs went as a canary.
    Quarantined,
}

/// One entry in the history of a rollout.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RolloutChange {
    /// When the change happened, in milliseconds since the Unix epoch.
    pub at_ms: u64,
    /// The bundle that the change is about.
    pub bundle: BundleId,
    /// What happened to the bundle.
    #[serde(flatten)]
    pub step: RolloutStep,
}

/// How often a released bundle has been withdrawn.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct RollbackCounts {
    /// The rollbacks that a user asked for.
    pub manual: u64,
    /// The quarantines.
    pub automatic: u64,
}

/// Something that happened to a bundle.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum RolloutStep {
    /// The bundle was added to the repository.
    Added,
    /// The bundle passed a suite, and so qualified for release.
    #[serde(rename = "admitted")]
    Qualified,
    /// The bundle failed a suite.
    Rejected {
        /// The conditions that the bundle did not meet.
        cause: String,
    },
    /// The bundle became the canary, or its limits as the canary were changed.
    CanaryStarted {
        /// The fraction of new runs that get the bundle.
        share: f64,
        /// The number of runs after which the canary gets no more.
        max_runs: u32,
    },
    /// The canary ended, because it was rejected or because a bundle was activated.
    CanaryEnded,
    /// The bundle became the active one.
    Activated,
    /// The bundle was withdrawn automatically.
    Quarantined {
        /// The incident or the failure rate that led to the quarantine.
        cause: String,
    },
    /// The user withdrew the bundle, or confirmed its quarantine.
    RolledBack,
}

impl RolloutStep {
    /// Returns the reason for a rejection or a quarantine, and `None` for any other step.
    pub fn cause(&self) -> Option<&str> {
        match self {
            Self::Rejected { cause } | Self::Quarantined { cause } => Some(cause),
            _ => None,
        }
    }

    /// Whether this step blocks the bundle from being released.
    pub(super) fn blocks_release(&self) -> bool {
        self.cause().is_some()
    }
}

impl fmt::Display for BundleState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
