//! The state of the queue as a whole, as one caller sees it.

use ropewalk_store::{QueuePause, RunEntry};
use serde::{Deserialize, Serialize};

/// Whether the queue is being worked on, and how many of the caller's runs are in it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct QueueStatus {
    /// `None` unless the queue is paused.
    pub pause: Option<QueuePause>,
    /// The number of daemons that are taking runs.
    pub daemons: u64,
    /// How many runs those daemons can drive at once.
    pub slots: u64,
    /// The number of runs that are waiting for a daemon.
    pub queued: u64,
    /// The number of runs that daemons are driving.
    pub running: u64,
    /// The number of runs that no daemon takes until a user resumes them.
    pub set_aside: u64,
    /// As many of those runs as the caller asked for, in the order of their turns.
    pub runs: Vec<RunEntry>,
}
