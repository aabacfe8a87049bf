//! Moves a package through its list of agents, and tracks what each of those agents has done.

use super::{PackageState, Run};
use crate::{Agent, Cost, Event, Failure, FailureReason, PackageId, Role};

/// The share of one agent of a list in a package's work.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct AgentTotals {
    pub name: String,
    /// How many of the package's launches were this agent's.
    pub launches: u32,
    /// The cost of the agent's attempts, including its candidates and its revisions.
    pub cost: Cost,
}

impl Run {
    /// Returns the definition of the agent that makes the package's current or next attempt. Once
    /// the package has passed, this is the agent that succeeded.
    pub fn agent_for(&self, id: &PackageId) -> Agent {
        let plan = self.plan();
        plan.agent_after(&plan.packages[id], self.agent_position(id))
    }

    /// Returns the name of the agent that [`Self::agent_for`] returns. Returns `None` unless the
    /// package has a list of agents.
    pub fn listed_agent(&self, id: &PackageId) -> Option<&str> {
        self.plan().packages[id].listed_agent(self.agent_position(id))
    }

    /// Returns the name of the agent that works in this role, if it is one of a list of agents.
    pub fn listed_agent_in(&self, role: &Role) -> Option<&str> {
        self.role_state(role)?;
        self.listed_agent(role.package()?)
    }

    /// Returns the position of the package's current agent in its list, which counts from 0.
    pub(super) fn agent_position(&self, id: &PackageId) -> usize {
        let last = self.plan().packages[id].fallback_agents.len();
        self.package_state(id).agent_failures.min(last)
    }

    /// Returns whether the package's last failure has moved it to a later position in its list.
    pub(super) fn has_moved_to_next_agent(&self, id: &PackageId) -> bool {
        let state = self.package_state(id);
        let last = self.plan().packages[id].fallback_agents.len();
        (1..=last).contains(&state.agent_failures)
            && state.failure.iter().any(|it| state.is_agents_fault(it))
    }

    /// Returns whether the package's last failure was that of another agent than the current one.
    pub(crate) fn takes_over_from_other_agent(&self, id: &PackageId) -> bool {
        let package = &self.plan().packages[id];
        self.has_moved_to_next_agent(id)
            && package.listed_agent(self.agent_position(id) - 1) != self.listed_agent(id)
    }

    /// Notes which agent of a list a launch belongs to. The event has been applied already.
    pub(super) fn track_listed_agent(&mut self, role: &Role, id: &PackageId, event: &Event) {
        let launched = match event {
            Event::AttemptStarted { agent, .. } => {
                self.session_mut(role).listed_agent = agent.clone();
                // A whole round of candidates counts as one launch, and a revision as none.
                agent.clone().filter(|_| matches!(role, Role::Worker(_)))
            }
            Event::CandidatesOpened => self.listed_agent(id).map(str::to_owned),
            _ => None,
        };
        if let Some(name) = launched {
            self.agent_totals_mut(id, name).launches += 1;
        }
    }

    /// Charges a cost to the agent of a list that was last launched in this role, if there is one.
    pub(super) fn charge_listed_agent(&mut self, role: &Role, cost: Cost) {
        if let Some(name) = self.session_mut(role).listed_agent.clone()
            && let Some(id) = role.package()
        {
            self.agent_totals_mut(id, name).cost += cost;
        }
    }

    fn agent_totals_mut(&mut self, id: &PackageId, name: String) -> &mut AgentTotals {
        let index = self.plan().index_of(id);
        let totals = &mut self.packages[index].agent_totals;
        let position = totals.iter().position(|agent| agent.name == name);
        let position = position.unwrap_or_else(|| {
            totals.push(AgentTotals {
                name,
                launches: 0,
                cost: Cost::ZERO,
            });
            totals.len() - 1
        });
        &mut totals[position]
    }
}

impl PackageState {
    /// Returns whether a failure says something about the agent, and therefore moves the package
    /// to the next agent of a list.
    pub(super) fn is_agents_fault(&self, failure: &Failure) -> bool {
        let has_other_cause = matches!(
            failure.reason,
            FailureReason::Conflict
                | FailureReason::Unanswered
                | FailureReason::Interrupted
                | FailureReason::Redirected
        );
        !has_other_cause && !self.steering.is_user_change
    }
}
