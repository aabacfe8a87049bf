//! Keeps track of the agent's session during one launch: whether to save it, and what it has cost.

use std::time::{Duration, Instant};

use ropewalk_topology::{Cost, Event, Usd};
use ropewalk_worktrees::Worktree;

use crate::agents::invocation::AgentInvocation;
use crate::error::Error;

/// The cost that the agent reports becomes an event at most this often.
const COST_INTERVAL: Duration = Duration::from_millis(500);

pub(super) struct SessionState<'a> {
    invocation: &'a AgentInvocation<'a>,
    worktree: &'a Worktree,
    /// What the saved session has been charged, if the agent is asked to continue one.
    earlier_charge: Option<Usd>,
    /// The session's id, if a later launch can continue the session.
    id: Option<String>,
    has_replied: bool,
    /// Some agents remove a turn that did not finish from their session, together with its prompt.
    has_finished_turn: bool,
    /// The latest total that the agent has reported for the session.
    reported: Option<Usd>,
    /// The part of that total that has been charged, in this launch or an earlier one.
    charged: Usd,
    next_cost_event: Instant,
}

impl<'a> SessionState<'a> {
    pub fn new(
        invocation: &'a AgentInvocation<'a>,
        worktree: &'a Worktree,
        earlier_charge: Option<Usd>,
    ) -> Self {
        Self {
            invocation,
            worktree,
            earlier_charge,
            id: None,
            has_replied: false,
            has_finished_turn: false,
            reported: None,
            charged: Usd::ZERO,
            next_cost_event: Instant::now(),
        }
    }

    pub fn on_opened(&mut self, id: String, is_resumed: bool, can_be_resumed: bool) {
        self.id = can_be_resumed.then_some(id);
        match self.earlier_charge {
            Some(charged) if is_resumed => self.charged = charged,
            // This fails only if the run has finished, and then nobody would read the notice.
            Some(_) => _ = self.invocation.report_fresh_start("the agent refused it"),
            None => {}
        }
    }

    /// Notes that the model has replied, which makes the session worth saving.
    pub fn on_reply(&mut self) {
        if !self.has_replied {
            self.has_replied = true;
            self.mark_for_saving();
        }
    }

    pub fn on_finished_turn(&mut self) {
        (self.has_replied, self.has_finished_turn) = (true, true);
        self.mark_for_saving();
    }

    pub fn has_replied(&self) -> bool {
        self.has_replied
    }

    /// Takes the agent's running total for the session.
    pub fn on_cost(&mut self, total: Usd) {
        // A total that starts below what was charged earlier counts only this launch.
        if self.reported.is_none() && total < self.charged {
            self.charged = Usd::ZERO;
        }
        self.reported = self.reported.max(Some(total));
    }

    /// When [`Self::record_cost`] is next due, if there is anything to record.
    pub fn cost_deadline(&self) -> Option<Instant> {
        (self.reported > Some(self.charged)).then_some(self.next_cost_event)
    }

    /// Adds the cost that has not been charged yet to the log.
    pub fn record_cost(&mut self) -> Result<(), Error> {
        let Some(total) = self.reported.filter(|total| *total > self.charged) else {
            return Ok(());
        };
        // The protocol reports no token counts.
        let cost = Cost {
            usd: total.saturating_sub(self.charged),
            ..Cost::ZERO
        };
        let AgentInvocation { context, role, .. } = self.invocation;
        context.journal.record(role, Event::CostReported { cost })?;
        self.charged = total;
        self.next_cost_event = Instant::now() + COST_INTERVAL;
        self.mark_for_saving();
        Ok(())
    }

    fn mark_for_saving(&self) {
        if let Some(id) = self.id.as_ref().filter(|_| self.has_replied) {
            self.invocation.note_conversation_with(
                self.worktree,
                id,
                self.charged,
                self.has_finished_turn,
            );
        }
    }
}
