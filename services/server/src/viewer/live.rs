//! Streams the output and the edits of a run's running agents and checks to the page.

use std::collections::HashMap;
use std::mem;

use axum::response::sse;
use ropewalk_actors::{Error, transcript_entry_text};
use ropewalk_render::escape_lines;
use ropewalk_runs::{
    EventUpdate, LocalRunService, ServiceError, WatchOptions, WatchReader, WatchUpdate,
};
use ropewalk_topology::{Event, Role, TranscriptEntry};
use serde::Serialize;

use super::document::EscapedJson;
use crate::http::sse::EventSource;

/// What is new about one running agent or check. Each event of the stream is a list of these.
#[derive(Default, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct LiveUpdate {
    /// The position of the event that started the agent or the check.
    started: usize,
    /// The text to append to its output.
    output: String,
    /// One line about what it is doing, if that has changed.
    action: Option<String>,
    /// All of the agent's edits so far as a unified diff, if they have changed.
    patch: Option<String>,
}

/// Turns a run's [`WatchUpdate`]s into [`LiveUpdate`]s.
pub struct LiveStream {
    reader: WatchReader,
    /// The running agent of each role.
    agents: HashMap<Role, RunningAgent>,
    /// The updates that have not been sent. They are held back while the reader reads the past,
    /// because only the agents that are still running are of interest.
    unsent: Vec<LiveUpdate>,
    has_caught_up: bool,
}

struct RunningAgent {
    started: usize,
    /// The built-in agent prints nothing, so its output is made from its events.
    is_built_in: bool,
}

impl LiveStream {
    pub async fn open(service: &LocalRunService, run: &str) -> Result<Self, ServiceError> {
        let options = WatchOptions {
            follow: true,
            ..WatchOptions::default()
        };
        Ok(Self {
            reader: service.watch_reader(run, options).await?,
            agents: HashMap::new(),
            unsent: Vec::new(),
            has_caught_up: false,
        })
    }

    fn add(&mut self, update: WatchUpdate) {
        match update {
            WatchUpdate::CaughtUp => self.has_caught_up = true,
            WatchUpdate::Event(event) => self.add_event(&event),
            WatchUpdate::Output(output) => self.unsent.push(LiveUpdate {
                started: page_position(output.started_by),
                output: escape_lines(&output.text),
                action: output.action.as_deref().map(escape_lines),
                patch: None,
            }),
            WatchUpdate::Edits(update) => self.unsent.push(LiveUpdate {
                started: page_position(update.started_by),
                patch: Some(update.edits.patch()),
                ..LiveUpdate::default()
            }),
        }
    }

    fn add_event(&mut self, update: &EventUpdate) {
        let role = update.record.role();
        match (&update.record.event, self.agents.get_mut(&role)) {
            (Event::AttemptStarted { .. } | Event::ConsultationStarted { .. }, _) => {
                let agent = RunningAgent {
                    started: page_position(update.position),
                    is_built_in: false,
                };
                self.agents.insert(role, agent);
            }
            (Event::AttemptEnded { .. } | Event::ConsultationEnded { .. }, Some(agent))
                if !self.has_caught_up =>
            {
                self.unsent.retain(|unsent| unsent.started != agent.started);
            }
            (Event::Agent(_), Some(agent)) => agent.is_built_in = true,
            (Event::Transcript(entry), Some(agent)) if agent.is_built_in => {
                let is_tool_call = matches!(entry, TranscriptEntry::ToolCall { .. });
                self.unsent.push(LiveUpdate {
                    started: agent.started,
                    output: escape_lines(&transcript_entry_text(entry)) + "\n",
                    action: is_tool_call.then(|| escape_lines(entry.text())),
                    patch: None,
                });
            }
            _ => {}
        }
    }
}

impl EventSource for LiveStream {
    async fn next_batch(&mut self) -> Result<Option<Vec<sse::Event>>, Error> {
        let Some(updates) = self.reader.next_batch().await? else {
            return Ok(None);
        };
        for update in updates {
            self.add(update);
        }
        if !self.has_caught_up || self.unsent.is_empty() {
            return Ok(Some(Vec::new()));
        }
        let json = EscapedJson::new(&mem::take(&mut self.unsent));
        Ok(Some(vec![sse::Event::default().data(json.0)]))
    }
}

/// A reader counts events from 1, and the page counts them from 0.
fn page_position(position: u64) -> usize {
    position as usize - 1
}
