//! The ways in which the user can step into one package: a message, a change made by hand, and a
//! cancellation.
//!
//! Each request is recorded at once, and only marks its package. A running agent sees the mark and
//! stops. If the package has already passed or failed, the lead reopens it as soon as no worker
//! builds on it.

use std::collections::HashSet;
use std::sync::Arc;

use super::error::{TransitionError, require};
use super::package_state::candidate_index;
use super::{PackagePhase, PackageState, Run};
use crate::{AgentOutcome, CaptureResult, Change, Digest, PackageId, Role, UserMessage};

/// What the user has asked of one package.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Steering {
    /// Every message to the package's agent, oldest first.
    pub messages: Vec<UserMessage>,
    /// A change that the user made by hand, and that has yet to replace the package's own.
    pub submitted: Option<Arc<Change>>,
    /// Whether the package's current change is one that the user made by hand.
    pub is_user_change: bool,
    /// Whether the user has cancelled the package.
    pub is_cancelled: bool,
}

/// Why the user cannot step into a package.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum SteeringError {
    /// A verified run can only be revised.
    #[error("the run is verified, so its packages have finished")]
    RunVerified,
    /// A cancelled run cannot continue.
    #[error("the run is cancelled")]
    RunCancelled,
    /// The run goes on without this package.
    #[error("package {0} was dropped from the run")]
    Dropped(PackageId),
    /// The package has nothing left to stop.
    #[error("package {0} has already passed")]
    AlreadyPassed(PackageId),
    /// The package's work is in the result that the run revises, and so cannot be left out.
    #[error("the work of package {0} is in the result that this run revises")]
    InEarlierResult(PackageId),
}

impl Run {
    /// Checks that a message or a change for this package could still have an effect.
    pub fn check_steerable(&self, package: &PackageId) -> Result<(), SteeringError> {
        if self.is_verified() {
            Err(SteeringError::RunVerified)
        } else if self.is_cancelled() {
            Err(SteeringError::RunCancelled)
        } else if self.package_state(package).is_dropped() {
            Err(SteeringError::Dropped(package.clone()))
        } else {
            Ok(())
        }
    }

    /// Checks that the package can be cancelled.
    pub fn check_cancellable(&self, package: &PackageId) -> Result<(), SteeringError> {
        self.check_steerable(package)?;
        if self.package_state(package).has_passed() {
            return Err(SteeringError::AlreadyPassed(package.clone()));
        }
        Ok(())
    }

    /// Returns the messages for the next prompt of a worker, a candidate or a reviser.
    ///
    /// A review is not interrupted, so a reviser gets none. They wait until the package has passed.
    pub fn messages_for(&self, role: &Role) -> &[UserMessage] {
        let Some(state) = role.package().map(|package| self.package_state(package)) else {
            return &[];
        };
        match role {
            Role::Worker(_) | Role::Candidate(..) => &state.steering.messages,
            _ => &[],
        }
    }

    /// Returns whether the role's next attempt starts without the edits made so far.
    pub fn discards_edits(&self, role: &Role) -> bool {
        self.restarts_within(role, self.messages_for(role).len())
    }

    /// Returns the outcome with which the role's agent has to stop now because of the user.
    pub fn steering_outcome(&self, role: &Role) -> Option<AgentOutcome> {
        let state = self.package_state(role.package()?);
        if state.is_on_hold() {
            Some(AgentOutcome::Withdrawn)
        } else if self.role_state(role)?.messages_read < self.messages_for(role).len() {
            Some(AgentOutcome::Steered)
        } else {
            None
        }
    }

    /// Returns the packages that must be reopened for the user's message or change to take effect.
    /// A package waits while it, or a package that builds on it, is among the `busy` ones.
    pub(super) fn packages_to_reopen(&self, busy: &HashSet<PackageId>) -> Vec<PackageId> {
        if self.stop_reason.is_some() || self.evaluation().is_some() {
            return Vec::new();
        }
        let is_due = |index: usize| {
            let state = &self.packages[index];
            let has_unread = state.messages_read < state.steering.messages.len();
            let has_ended = || state.has_passed() || self.has_failed(index);
            (state.steering.submitted.is_some() || (has_unread && has_ended()))
                && !state.is_active()
                && !state.is_dropped()
        };
        let is_in_use = |index: usize| {
            let mut busy = busy.iter().map(|id| self.plan().index_of(id));
            busy.any(|other| other == index || self.graph.ancestors(other).contains(index))
        };
        let due = (0..self.packages.len()).filter(|&index| is_due(index) && !is_in_use(index));
        self.ids(&due.collect())
    }

    pub(super) fn add_message(&mut self, message: &UserMessage) -> Result<(), TransitionError> {
        self.require_known([&message.package])?;
        let messages = &self.package_state(&message.package).steering.messages;
        require(
            messages.iter().all(|earlier| earlier.id != message.id),
            TransitionError::DuplicateRequest,
        )?;
        let state = self.steered_package(&message.package)?;
        state.steering.messages.push(message.clone());
        Ok(())
    }

    pub(super) fn submit_change(
        &mut self,
        package: &PackageId,
        change: &Arc<Change>,
    ) -> Result<(), TransitionError> {
        self.require_known([package])?;
        require(
            self.package_state(package).change.as_ref() != Some(change),
            TransitionError::DuplicateRequest,
        )?;
        self.steered_package(package)?.steering.submitted = Some(change.clone());
        Ok(())
    }

    pub(super) fn cancel_package(&mut self, package: &PackageId) -> Result<(), TransitionError> {
        self.require_known([package])?;
        self.check_cancellable(package)?;
        let index = self.plan().index_of(package);
        let state = &mut self.packages[index];
        state.steering.is_cancelled = true;
        state.steering.submitted = None;
        // Only a later message brings the package back.
        state.messages_read = state.steering.messages.len();
        Ok(())
    }

    /// Has each package take up the user's change, or else gives it an attempt for its messages.
    pub(super) fn reopen_packages(
        &mut self,
        packages: &[PackageId],
    ) -> Result<(), TransitionError> {
        self.require_known(packages)?;
        require(
            !packages.iter().any(|id| self.package_state(id).is_active()),
            TransitionError::WorkerRunning,
        )?;
        self.reopen()?;
        let reopened = self.index_set(packages);
        self.withdraw(&reopened);
        for index in reopened.ones() {
            // The user's request overrides a failure that allows no retry. The next prompt must
            // not describe that failure, because it may be about a hidden check.
            let keeps_failure = self.is_exhausted(index) && self.earns_retry(index);
            let state = &mut self.packages[index];
            if !keeps_failure {
                state.failure = None;
            }
            state.attempts_used = state.attempts_used.min(self.limits.attempts - 1);
            state.is_called = true;
            state.steering.is_cancelled = false;
            match state.steering.submitted.take() {
                Some(change) => state.take_user_change(change),
                None => state.phase = PackagePhase::Waiting,
            }
        }
        Ok(())
    }

    /// Returns whether an attempt whose prompt has this many messages starts without earlier edits.
    pub(super) fn restarts_within(&self, role: &Role, messages: usize) -> bool {
        let read = self.role_state(role).map_or(0, |state| state.messages_read);
        let new_messages = self.messages_for(role).get(read..messages);
        new_messages.is_some_and(|new| new.iter().any(|message| message.restart))
    }

    /// Reopens the run for a request about a package, and returns that package's state.
    fn steered_package(&mut self, id: &PackageId) -> Result<&mut PackageState, TransitionError> {
        self.check_steerable(id)?;
        self.reopen()?;
        let index = self.plan().index_of(id);
        Ok(&mut self.packages[index])
    }
}

impl PackageState {
    /// Returns whether no more work on the package may start, because it is cancelled or dropped,
    /// or because the user's own change is about to replace it.
    pub(super) fn is_on_hold(&self) -> bool {
        self.steering.is_cancelled || self.steering.submitted.is_some() || self.is_dropped()
    }

    /// Discards the edits that the role's attempts would otherwise continue from.
    pub(super) fn forget_edits(&mut self, role: &Role) {
        self.change = None;
        if let Role::Candidate(_, number) = role {
            self.candidates[candidate_index(*number)].change = None;
        }
    }

    /// Treats the user's change as the result of an attempt, so that it meets the same allowlist
    /// and the same checks.
    fn take_user_change(&mut self, change: Arc<Change>) {
        self.phase = PackagePhase::Ended {
            outcome: AgentOutcome::Done,
            capture: CaptureResult::Change(change.clone()),
            output: Digest::of(""),
        };
        self.change = Some(change);
        self.is_change_complete = true;
        self.summary = None;
        self.messages_read = self.steering.messages.len();
        self.steering.is_user_change = true;
    }
}
