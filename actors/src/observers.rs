//! The callbacks through which other crates observe a run while it is being driven.

use std::sync::Arc;

use ropewalk_topology::{EventRecord, Role, Run};

/// Is called with each update as it happens, which may be before the update is durable. The actors
/// call it directly, so it must not block.
pub type RunWatcher = Arc<dyn Fn(RunUpdate<'_>) + Send + Sync>;

/// Is called with each batch of a run's records once the batch is durable. It must not block.
pub type CommitListener = Box<dyn FnMut(&[EventRecord]) + Send>;

/// Creates the [`CommitListener`] for a run that is about to be driven. It is given the records
/// that are already stored.
pub type CommitListenerFactory = dyn Fn(&[EventRecord]) -> CommitListener + Send + Sync;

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
