//! The queue, which has a row for each submitted run that still needs a daemon.
//!
//! A daemon may lease a run once the row's `free_at_ms` has passed. That one column holds the end
//! of a lease, the end of the delay after a failure, or [`NEVER`] for a run that was set aside.

mod daemons;
mod dequeue;
mod enqueue;
mod entry;
mod fair_share;
mod histogram;
mod job;
mod listing;
mod metrics;
mod pause;
mod policy;
mod release;
mod set_aside;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::daemons::ActiveDaemons;
pub use self::dequeue::{DaemonCapacity, LeasedRun};
pub use self::enqueue::{EnqueueOutcome, RequeueOutcome, Submission};
pub use self::entry::RunEntry;
pub use self::histogram::Histogram;
pub use self::job::{PullRequestTarget, QueuedJob};
pub use self::listing::{QueueItem, QueuePlace};
pub use self::metrics::QueueMetrics;
pub(crate) use self::metrics::{account_for, count_uncertain_delivery};
pub use self::pause::QueuePause;
pub use self::policy::{
    IntakeSettings, PolicyViolation, QueuePolicy, TenantForge, TenantForgeKind, TenantPolicy,
    WebhookSettings,
};
pub use self::release::ReleaseReason;

/// The `free_at_ms` of a run that was set aside.
const NEVER: i64 = i64::MAX;

/// A run is set aside once this many daemons in a row have died or failed while driving it. The
/// count starts again whenever one of the run's packages passes.
const MAX_FAILURES: i64 = 4;

/// The values of the column `urgent`. More urgent runs are leased first.
mod urgency {
    /// The run has never been leased.
    pub const NEW: i64 = 0;
    /// The run has been leased before.
    pub const STARTED: i64 = 1;
    /// The run is to be cancelled.
    pub const CANCELLED: i64 = 2;
}

/// The state of a run that is in the queue.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "state", rename_all = "snake_case")]
pub enum QueueState {
    /// The run is waiting for a daemon.
    Queued,
    /// A daemon holds a lease on the run.
    Running,
    /// No daemon takes the run until a user resumes it.
    SetAside {
        /// The failure or the refusal that stopped the run.
        reason: String,
    },
}

impl QueueState {
    pub(crate) fn from_row(lease: &str, free_at_ms: i64, reason: String, now_ms: i64) -> Self {
        if free_at_ms == NEVER {
            Self::SetAside { reason }
        } else if free_at_ms > now_ms && !lease.is_empty() {
            Self::Running
        } else {
            Self::Queued
        }
    }

    /// The state in the words that users see.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Queued => "queued",
            Self::Running => "running",
            Self::SetAside { .. } => "set aside",
        }
    }
}
