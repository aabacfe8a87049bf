//! An event as it is stored, with its session and its position in the log.

use serde::{Deserialize, Serialize};

use super::{Event, ValidatedRun};
use crate::{PackageId, Role, RunId, SessionId};

/// An event, with its session and its position in the log.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct EventRecord {
    /// The session that recorded the event.
    pub session: SessionId,
    /// The event's number, which counts from 1 in each session.
    pub seq: u64,
    /// The package that the event is about, in a session that works on several.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub for_package: Option<PackageId>,
    /// When the event was recorded, in milliseconds since the Unix epoch.
    pub at_ms: u64,
    /// What happened.
    #[serde(flatten)]
    pub event: Event,
}

impl EventRecord {
    /// Creates the first record of a log.
    pub fn first(run: RunId, validated: ValidatedRun, at_ms: u64) -> Self {
        Self {
            session: SessionId {
                run,
                role: Role::Lead,
            },
            seq: 1,
            for_package: None,
            at_ms,
            event: Event::RunCreated(validated),
        }
    }

    /// Returns the latest time at which this record shows that a supervisor was running. A user's
    /// request shows no such time, because it can be recorded while no supervisor drives the run.
    pub fn supervisor_seen_at_ms(&self) -> Option<u64> {
        match self.event {
            Event::SupervisorLost { last_seen_at_ms } => Some(last_seen_at_ms),
            _ if self.event.is_user_request() => None,
            _ => Some(self.at_ms),
        }
    }

    /// Returns the role that acted. In a shared session, this is the worker of `for_package`.
    pub fn role(&self) -> Role {
        match &self.for_package {
            Some(package) => Role::Worker(package.clone()),
            None => self.session.role.clone(),
        }
    }
}
