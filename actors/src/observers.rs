//! The callbacks through which other crates observe a run while it is being driven.

use std::sync::Arc;

use ropewalk_store::RunSummary;
use ropewalk_topology::{EventRecord, Role, Run};

/// Is called with each update as it happens, which may be before the update is durable. The actors
/// call it directly, so it must not block.
pub type RunWatcher = Arc<dyn Fn(RunUpdate<'_>) + Send + Sync>;

/// A service that plugs into a supervisor, such as the one that exports traces or the one that
/// sends notifications. The engine calls it directly, so no method may block.
pub trait RunObserver: Send + Sync {
    /// Is called when a run is about to be driven, with its state and the records that are already
    /// stored. Returns the listener for the run's new records, or `None` to ignore the run.
    fn run_opened(&self, run: &Run, stored: &[EventRecord]) -> Option<CommitListener>;

    /// Is called when a fault that is not in the run's log has stopped the run, and nothing will
    /// try again until a user resumes it.
    fn run_stopped_by_fault(&self, _summary: &RunSummary, _cause: &str) {}
}

/// Is called with each batch of a run's records once the batch is durable, and with the summary of
/// the run after that batch. It must not block.
pub type CommitListener = Box<dyn FnMut(&[EventRecord], &RunSummary) + Send>;

/// What a [`RunWatcher`] is told.
#[derive(Debug, Clone, Copy)]
pub enum RunUpdate<'a> {
    /// A line about the run's images, such as the progress of a pull. It is not stored.
    Image(&'a str),
    /// The state that the supervisor starts from. Only `Image` can come before it.
    Opened(&'a Run),
    /// An event was added to the run's log.
    Recorded(&'a EventRecord),
    /// What a session's agent is doing at the moment, in the agent's own words. It is not stored.
    Activity(&'a Role, &'a str),
}
