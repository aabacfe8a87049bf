//! A run as the lists of runs show it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{QueueState, QueuedJob};
use crate::summary::RunSummary;

/// A run's summary, together with what the queue knows about the run.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RunEntry {
    /// The summary as of the run's last commit.
    #[serde(flatten)]
    pub summary: RunSummary,
    /// `None` for a run that was never submitted, because a command drove it directly.
    pub job: Option<QueuedJob>,
    /// `None` if no daemon has anything left to do for the run.
    #[serde(rename = "queue")]
    pub queue_state: Option<QueueState>,
}
