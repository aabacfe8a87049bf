//! Runs checks again when a run has ended on a check that may have failed through no fault of the
//! change.

use super::error::{TransitionError, require};
use super::{PackagePhase, PackageState, Run};
use crate::{CheckId, CheckStatus, Event, FailureReason, Sample};

impl Run {
    /// Returns the request with which `resume` has checks run again. Returns `None` unless the run
    /// ended on a check that is flaky, or that does not pass at base either.
    pub fn recheck_request(&self) -> Option<Event> {
        if self.verdict().is_none() || !self.is_amendable() {
            return None;
        }
        let checks = self
            .plan()
            .checks
            .keys()
            .filter(|check| self.ended_on(check) && self.is_unreliable(check));
        let checks: Vec<CheckId> = checks.cloned().collect();
        (!checks.is_empty()).then_some(Event::ChecksReopened { checks })
    }

    /// Returns whether this check is among the reasons why the run is not verified.
    fn ended_on(&self, check: &CheckId) -> bool {
        self.evidence_on_result(check)
            .is_some_and(|evidence| evidence.status() != CheckStatus::Green)
            || self.evidence.is_flaky(check)
            || self
                .packages
                .iter()
                .any(|state| state.failed_check() == Some(check))
    }

    fn is_unreliable(&self, id: &CheckId) -> bool {
        let check = &self.plan().checks[id];
        // A new test fails at base by design, and a package's check is not always run there. In
        // both cases the base cannot tell an outage from a bad change, and a check that uses the
        // network can have one.
        let is_doubtful = match self.evidence(id, &self.base().tree, Sample::First) {
            Some(at_base) if !check.is_new_test() || at_base.did_not_start() => {
                at_base.status() != CheckStatus::Green
            }
            _ => self.plan().uses_network(check),
        };
        is_doubtful || self.evidence.is_flaky(id)
    }

    /// Discards the checks' evidence. A change that failed one of them is checked again as it is.
    pub(super) fn reopen_checks(&mut self, checks: &[CheckId]) -> Result<(), TransitionError> {
        require(self.verdict().is_some(), TransitionError::RunNotFinished)?;
        require(
            checks
                .iter()
                .all(|check| self.plan().checks.contains_key(check)),
            TransitionError::UnknownCheck,
        )?;
        self.reopen()?;
        for check in checks {
            self.evidence.forget(check);
            self.advisory_evidence.forget(check);
        }
        for state in &mut self.packages {
            if state
                .failed_check()
                .is_some_and(|check| checks.contains(check))
            {
                state.undo_failure();
            }
        }
        Ok(())
    }
}

impl PackageState {
    /// Returns the check that the package's current change failed, if that is why the package has
    /// not passed.
    fn failed_check(&self) -> Option<&CheckId> {
        let failure = self
            .failure
            .as_ref()
            .filter(|failure| failure.reason == FailureReason::CheckFailed)?;
        let check = failure.check.as_ref().or(failure.must_pass.as_ref());
        check.filter(|_| self.phase == PackagePhase::Waiting && self.is_change_complete)
    }
}
