//! What a reader is told while it watches a run: the events, and between them the output and the
//! edits of the agents and checks that are running.

use std::ops::ControlFlow;

use ropewalk_topology::{CheckId, Edits, EventRecord, SessionId};
use serde::{Deserialize, Serialize};

/// Receives each [`WatchUpdate`], and says whether to go on.
pub type WatchCallback<'a> = &'a mut (dyn FnMut(WatchUpdate) -> ControlFlow<()> + Send);

/// Which updates to read.
#[derive(Debug, Clone, Default)]
pub struct WatchOptions {
    /// Leave out whatever does not belong to this package.
    pub package: Option<String>,
    /// Give each event the prompt or the output that it refers to.
    pub full: bool,
    /// Go on until the run stops, instead of ending at the present.
    pub follow: bool,
    /// The number of events to skip. The later events count as new, and so come with their output.
    pub after: Option<u64>,
}

/// One thing that a watcher is told. Its JSON is a line of `ropewalk log --json`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum WatchUpdate {
    /// All events that were stored when the reader began to follow have been given. From here on,
    /// output is given as it is printed.
    CaughtUp,
    /// An agent or a check has printed more.
    Output(OutputUpdate),
    /// The files of a running agent have changed.
    Edits(EditsUpdate),
    /// An event of the log, which has a `kind` of its own.
    #[serde(untagged)]
    Event(Box<EventUpdate>),
}

/// An event, with the text that it refers to.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct EventUpdate {
    /// The event's position in the log, which counts from 1.
    #[serde(skip)]
    pub position: u64,
    /// The event.
    #[serde(flatten)]
    pub record: EventRecord,
    /// With [`WatchOptions::full`], the prompt or the output that the event refers to. An output
    /// that has been given in [`OutputUpdate`]s is not repeated here.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub artifact: Option<String>,
}

/// The next part of the output of an agent or a check. Secrets are redacted in it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct OutputUpdate {
    /// The run, and the role that runs the agent or the check.
    pub session: SessionId,
    /// The position in the log of the event that started the agent or the check.
    pub started_by: u64,
    /// The check, or `None` for an agent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub check: Option<CheckId>,
    /// How many bytes of the output there are up to the end of `text`.
    pub end: u64,
    /// The text, which need not end with a line break. A line in it marks any bytes left out.
    pub text: String,
    /// One line about what the agent or the check is doing, or `None` if it has ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub action: Option<String>,
}

/// All edits that a running agent has made so far. They replace those of any earlier update.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct EditsUpdate {
    /// The run, and the role whose agent has made the edits.
    pub session: SessionId,
    /// The position in the log of the event that started the attempt.
    pub started_by: u64,
    /// The changed files.
    #[serde(flatten)]
    pub edits: Edits,
}
