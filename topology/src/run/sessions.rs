//! Tracks each session's event numbers and spending.

use std::collections::HashMap;
use std::time::Duration;

use super::Run;
use super::error::{TransitionError, require};
use crate::{
    Budget, CallEnded, CallId, CallStarted, CheckId, Cost, Digest, Event, EventRecord, Role,
    SessionId, TreeId, Versions,
};

/// What the run tracks about one session.
#[derive(Debug, Clone, Default)]
pub(super) struct Session {
    pub last_seq: u64,
    /// The session's cost, including the cost of its child sessions.
    cost: Cost,
    /// The agent that was last launched in the session, if it is one of a list of agents.
    pub listed_agent: Option<String>,
    /// How much of the usage file has been counted. This is `None` unless the session's agent is
    /// running.
    usage_read_bytes: Option<u64>,
    /// The run's wall time when the session's latest attempt started.
    pub started_at_wall_ms: u64,
    /// The checks that the session has started and not finished.
    pub running_checks: Vec<(CheckId, TreeId)>,
    /// What each call in flight costs if its end is never recorded.
    open_calls: HashMap<CallId, Cost>,
    /// The last prompt of a read-only agent, unless its answer to that prompt was refused.
    pub last_prompt: Option<Digest>,
}

impl Run {
    /// Returns the current limit, and how much has been spent.
    pub fn budget(&self) -> Budget {
        Budget {
            limit: self.limits().usd,
            spent: self.cost().usd,
        }
    }

    /// Returns the session in which a role records its events. Under the `single` topology, all
    /// workers share one session.
    pub fn session(&self, role: Role) -> SessionId {
        let is_solo =
            matches!(role, Role::Worker(_)) && self.plan().topology.rules().shares_session;
        SessionId {
            run: self.id.clone(),
            role: if is_solo { Role::SharedWorker } else { role },
        }
    }

    /// Returns the record that `event` would have if it were the next event in the log.
    pub fn next_record(&self, role: &Role, event: Event, at_ms: u64) -> EventRecord {
        let session = self.session(role.clone());
        let for_package = role
            .package()
            .filter(|_| session.role == Role::SharedWorker)
            .cloned();
        EventRecord {
            seq: self.next_seq(role),
            session,
            for_package,
            at_ms,
            event,
        }
    }

    /// Returns the number of the next event in the role's session.
    pub fn next_seq(&self, role: &Role) -> u64 {
        self.sessions
            .get(&self.session(role.clone()).role)
            .map_or(0, |session| session.last_seq)
            + 1
    }

    /// Returns the cost of all sessions.
    pub fn cost(&self) -> Cost {
        self.cost
    }

    /// Returns a session's cost. A worker's cost includes that of its candidates, its comparer,
    /// its reviewer and its reviser.
    pub fn cost_of(&self, role: &Role) -> Cost {
        self.sessions
            .get(role)
            .map_or(Cost::ZERO, |session| session.cost)
    }

    /// Returns whether the run has spent its whole budget.
    pub fn is_out_of_budget(&self) -> bool {
        self.cost.usd >= self.limits.usd
    }

    /// Returns how much of the session's usage file has been counted, or `None` unless the log
    /// shows its agent as running.
    pub fn usage_read_bytes(&self, role: &Role) -> Option<u64> {
        self.sessions.get(role)?.usage_read_bytes
    }

    /// Returns how long the session's latest attempt has taken. Time without a supervisor does not
    /// count.
    pub fn running_time(&self, role: &Role) -> Duration {
        let started = self
            .sessions
            .get(role)
            .map_or(0, |session| session.started_at_wall_ms);
        Duration::from_millis(self.wall_ms().saturating_sub(started))
    }

    pub(super) fn session_mut(&mut self, role: &Role) -> &mut Session {
        self.sessions.entry(role.clone()).or_default()
    }

    pub(super) fn set_running(&mut self, role: &Role, is_running: bool) {
        self.session_mut(role).usage_read_bytes = is_running.then_some(0);
    }

    pub(super) fn require_running(&self, role: &Role) -> Result<(), TransitionError> {
        require(
            self.usage_read_bytes(role).is_some(),
            TransitionError::AgentNotRunning,
        )
    }

    /// Returns the last prompt of a read-only agent, unless its answer to that prompt was refused.
    pub fn last_prompt(&self, role: &Role) -> Option<Digest> {
        self.sessions.get(role)?.last_prompt
    }

    pub(super) fn start_call(
        &mut self,
        role: &Role,
        call: &CallStarted,
    ) -> Result<(), TransitionError> {
        self.require_running(role)?;
        let open_calls = &mut self.session_mut(role).open_calls;
        require(
            !open_calls.contains_key(&call.call),
            TransitionError::DuplicateCall,
        )?;
        open_calls.insert(call.call, call.cost_if_lost());
        // A run of Ropewalk 0.1 recorded no versions, and its report stays as it was.
        if !self.versions.is_empty() {
            self.versions.add(Versions::MODEL, &call.model);
        }
        Ok(())
    }

    /// The agent need not be running. A call can outlive an agent that disconnected or was killed.
    pub(super) fn end_call(
        &mut self,
        role: &Role,
        call: &CallEnded,
    ) -> Result<(), TransitionError> {
        self.sessions
            .get_mut(role)
            .and_then(|session| session.open_calls.remove(&call.call))
            .ok_or(TransitionError::UnknownCall)?;
        self.add_cost(role, call.cost);
        Ok(())
    }

    pub(super) fn add_usage(
        &mut self,
        role: &Role,
        cost: Cost,
        read_bytes: u64,
    ) -> Result<(), TransitionError> {
        let counted = self
            .usage_read_bytes(role)
            .ok_or(TransitionError::AgentNotRunning)?;
        require(
            read_bytes > counted || read_bytes == 0,
            TransitionError::DuplicateUsage,
        )?;
        self.session_mut(role).usage_read_bytes = Some(read_bytes);
        self.add_cost(role, cost);
        Ok(())
    }

    /// Adds the estimated cost of every call in flight, because the real cost will never be known.
    pub(super) fn settle_open_calls(&mut self) {
        let mut estimates = Vec::new();
        for (role, session) in &mut self.sessions {
            for (_, cost) in session.open_calls.drain() {
                estimates.push((role.clone(), cost));
            }
        }
        for (role, cost) in estimates {
            self.add_cost(&role, cost);
        }
    }

    /// Adds a cost to a session, to the worker that the session belongs to, and to the run.
    pub(super) fn add_cost(&mut self, role: &Role, cost: Cost) {
        self.session_mut(role).cost += cost;
        if let Some(package) = role.package()
            && !matches!(role, Role::Worker(_))
        {
            self.session_mut(&Role::Worker(package.clone())).cost += cost;
        }
        self.charge_listed_agent(role, cost);
        self.cost += cost;
    }
}
