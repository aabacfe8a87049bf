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

impl QueueStatus {
    /// What a user is told whose run is waiting in a paused queue.
    pub const PAUSED: &str =
        "the queue is paused, so the run waits until the operator runs `ropewalk queue resume`";
    const NO_DAEMON: &str =
        "no daemon is running, so the run waits until `ropewalk serve` starts one";

    /// Describes each thing that keeps every queued run from starting.
    pub fn reasons_for_waiting(&self) -> Vec<&'static str> {
        let paused = self.pause.map(|_| Self::PAUSED);
        let no_daemon = (self.daemons == 0).then_some(Self::NO_DAEMON);
        paused.into_iter().chain(no_daemon).collect()
    }
}
