//! Lets the user grant hosts to a run whose checks were refused them.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Run;
use super::amendments::ApprovalError;
use super::error::TransitionError;
use crate::{CheckId, CheckStatus, Event, Host, Plan};

impl Run {
    /// Returns the hosts without which a check gave no answer on the result of a finished run.
    pub fn hosts_awaiting_approval(&self) -> Vec<Host> {
        if self.verdict().is_none() || !self.is_amendable() {
            return Vec::new();
        }
        let checks = self.plan().checks.keys();
        let names: BTreeSet<&String> = checks
            .filter_map(|check| self.evidence_on_result(check))
            .filter(|evidence| evidence.status() == CheckStatus::Unknown)
            .flat_map(|evidence| evidence.missing_hosts())
            .collect();
        names.into_iter().flat_map(|name| name.parse()).collect()
    }

    /// Returns the request that grants `hosts` to every command of the run.
    pub fn host_grant_request(&self, hosts: Vec<Host>) -> Result<Event, ApprovalError> {
        if !self.is_amendable() {
            return Err(ApprovalError::NothingWaits);
        }
        if self.verdict().is_none() {
            return Err(ApprovalError::NotFinished);
        }
        let checks: BTreeSet<&CheckId> = (self.evidence.all())
            .filter(|evidence| !evidence.missing_hosts().is_empty())
            .map(|evidence| &evidence.check)
            .filter(|check| self.plan().checks.contains_key(*check))
            .collect();
        let checks = checks.into_iter().cloned().collect();
        Ok(Event::HostsGranted { hosts, checks })
    }

    pub(super) fn grant_hosts(
        &mut self,
        hosts: &[Host],
        checks: &[CheckId],
    ) -> Result<(), TransitionError> {
        self.reopen_checks(checks)?;
        add_hosts(&mut self.validated.plan, hosts);
        Ok(())
    }

    /// Returns the plan with the hosts that the run will have once these requests are in its log.
    pub fn plan_after(&self, requests: &[Event]) -> Arc<Plan> {
        let mut plan = self.plan().clone();
        for request in requests {
            if let Event::HostsGranted { hosts, .. } = request {
                add_hosts(&mut plan, hosts);
            }
        }
        plan
    }
}

fn add_hosts(plan: &mut Arc<Plan>, hosts: &[Host]) {
    let granted = &mut Arc::make_mut(plan).sandbox.network;
    for host in hosts {
        if !granted.contains(host) {
            granted.push(host.clone());
        }
    }
}
