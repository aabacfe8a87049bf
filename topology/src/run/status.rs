//! Derives each package's status and each session's outcome. Neither is stored, so raising a limit
//! is enough to revive a failed package.

use schemars::JsonSchema;
use serde::Serialize;

use super::{PackagePhase, PackageState, Run, StopReason};
use crate::{FailureReason, Role, Verdict};

/// A package's status, as users are shown it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PackageStatus {
    /// The package has not started, or is between attempts.
    Waiting,
    /// An agent is working on the package, or its candidates or its review are in progress.
    Running,
    /// The package's change is being checked.
    Checking,
    /// The change has passed its checks.
    Passed,
    /// The package was attempted, and cannot continue.
    Failed(FailureReason),
    /// The package was never attempted, or a package that it needs has failed.
    Skipped(FailureReason),
}

/// What a session achieved, according to its events.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "Class")]
pub enum SessionOutcome {
    /// The session's work is part of a verified run.
    VerifiedSuccess,
    /// A change was made, and the evidence went against it.
    FailedFix,
    /// A change was made, but it is not part of a verified run.
    UnverifiedProposal,
    /// The session tried something that it may not do, and none of its work was accepted.
    DeniedNoEffect,
    /// The events show neither success nor failure.
    Inconclusive,
}

impl PackageStatus {
    /// Returns the status as the report spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Waiting => "waiting",
            Self::Running => "running",
            Self::Checking => "checking",
            Self::Passed => "passed",
            Self::Failed(_) => "failed",
            Self::Skipped(_) => "skipped",
        }
    }

    /// Returns why the package failed or was skipped.
    pub fn reason(self) -> Option<FailureReason> {
        match self {
            Self::Failed(reason) | Self::Skipped(reason) => Some(reason),
            _ => None,
        }
    }
}

impl Run {
    /// Returns the status of each package, in plan order.
    pub fn package_statuses(&self) -> Vec<PackageStatus> {
        // A question fails its package only once the run has ended without an answer.
        let awaits_answer =
            |index| self.closing.is_none() && self.question(self.plan().id_at(index)).is_some();
        let has_failed = |index: usize| {
            self.packages[index].steering.is_cancelled
                || (self.is_exhausted(index) && !awaits_answer(index))
        };
        let exhausted = (0..self.packages.len())
            .filter(|&index| has_failed(index))
            .collect();
        let status = |(index, state): (usize, &PackageState)| {
            let ended = if state.launches == 0 {
                PackageStatus::Skipped
            } else {
                PackageStatus::Failed
            };
            match (&state.phase, &state.failure, &self.stop_reason) {
                (PackagePhase::Passed, ..) => PackageStatus::Passed,
                _ if state.is_active() => PackageStatus::Running,
                (PackagePhase::Choosing | PackagePhase::Reviewing, ..)
                    if self.is_runnable(index) =>
                {
                    PackageStatus::Running
                }
                _ if state.steering.is_cancelled => PackageStatus::Failed(FailureReason::Cancelled),
                (_, Some(failure), _) if has_failed(index) => PackageStatus::Failed(failure.reason),
                _ if state.is_dropped() => PackageStatus::Skipped(FailureReason::Dropped),
                _ if !self.graph.ancestors(index).is_disjoint(&exhausted) => {
                    PackageStatus::Skipped(FailureReason::DependencyFailed)
                }
                (.., Some(StopReason::Cancelled)) => ended(FailureReason::Cancelled),
                (.., Some(StopReason::Halted { .. })) => ended(FailureReason::Halted),
                (PackagePhase::Proposed, ..) if self.dependencies_passed(index) => {
                    PackageStatus::Checking
                }
                _ if self.is_out_of_budget() => ended(FailureReason::Budget),
                (_, Some(failure), _) if self.awaits_call(state) && self.closing.is_some() => {
                    ended(failure.reason)
                }
                _ if self.awaits_call(state) && self.closing.is_some() => {
                    ended(FailureReason::NotCalled)
                }
                _ if self.closing.is_some() => {
                    PackageStatus::Skipped(FailureReason::DependencyFailed)
                }
                _ => PackageStatus::Waiting,
            }
        };
        self.packages.iter().enumerate().map(status).collect()
    }

    /// Returns what a role's session achieved. A role without a package gets the outcome of the
    /// whole run.
    pub fn session_outcome(&self, role: &Role) -> SessionOutcome {
        let (Some(package), Some(state)) = (role.package(), self.role_state(role)) else {
            return match self.verdict() {
                Some(Verdict::Verified) => SessionOutcome::VerifiedSuccess,
                Some(Verdict::Failed)
                    if self.packages.iter().any(|state| state.change.is_some()) =>
                {
                    SessionOutcome::FailedFix
                }
                _ => SessionOutcome::Inconclusive,
            };
        };
        let is_in_result = self.verdict() == Some(Verdict::Verified)
            && state.change == self.package_state(package).change;
        match (
            &state.phase,
            state.failure.as_ref().map(|failure| failure.reason),
        ) {
            (PackagePhase::Passed, _) if is_in_result => SessionOutcome::VerifiedSuccess,
            (PackagePhase::Passed | PackagePhase::Proposed | PackagePhase::Reviewing, _) => {
                SessionOutcome::UnverifiedProposal
            }
            (
                PackagePhase::Waiting,
                Some(
                    FailureReason::CheckFailed
                    | FailureReason::ProvesNothing
                    | FailureReason::JudgeRejected,
                ),
            ) => SessionOutcome::FailedFix,
            (
                PackagePhase::Waiting,
                Some(FailureReason::OwnershipViolation | FailureReason::Secret),
            ) => SessionOutcome::DeniedNoEffect,
            (PackagePhase::Waiting, _) if state.change.is_some() => {
                SessionOutcome::UnverifiedProposal
            }
            (PackagePhase::Waiting, _) if !state.violations.is_empty() => {
                SessionOutcome::DeniedNoEffect
            }
            _ => SessionOutcome::Inconclusive,
        }
    }
}
