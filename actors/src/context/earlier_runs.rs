//! Reads what the built-in agent did in the runs that a revision or a rebase is derived from.

use std::collections::HashMap;

use ropewalk_store::StoreError;
use ropewalk_topology::agent::AgentEvent;
use ropewalk_topology::{Event, Role, RunId};
use tokio::sync::Mutex;

use super::Context;
use crate::error::Error;

/// The agent's steps in each earlier run, by session. Each log is read at most once.
#[derive(Default)]
pub(super) struct EarlierSteps(Mutex<HashMap<RunId, HashMap<Role, Vec<AgentEvent>>>>);

impl Context {
    /// Returns every step of a session's conversation in an earlier run, including those that the
    /// run inherited. There are none if that run has been deleted.
    pub async fn agent_steps_in(
        &self,
        run: &RunId,
        session: &Role,
    ) -> Result<Vec<AgentEvent>, Error> {
        let mut by_run = self.earlier_steps.0.lock().await;
        if !by_run.contains_key(run) {
            let records = match self.journal.store().log(run).await {
                Ok((records, _)) => records,
                Err(StoreError::NoSuchRun(_)) => Vec::new(),
                Err(error) => return Err(error.into()),
            };
            let by_session = by_run.entry(run.clone()).or_default();
            for record in records {
                let steps = by_session.entry(record.session.role).or_default();
                match record.event {
                    Event::Agent(step) => steps.push(step),
                    Event::ConversationInherited { steps: inherited } => steps.extend(inherited),
                    _ => {}
                }
            }
        }
        Ok(by_run[run].get(session).cloned().unwrap_or_default())
    }
}
