//! One package's progress, and the events that advance it.

use std::sync::Arc;

use indexmap::IndexSet;

use super::agent_list::AgentTotals;
use super::dropping::DroppedChecks;
use super::error::TransitionError;
use super::reviews::ReviewProgress;
use super::steering::Steering;
use crate::merge::PackageConflict;
use crate::{
    AgentOutcome, CandidateComparison, CaptureResult, Change, CommitId, Digest, Event, Failure,
    FailureReason, HandoffState, Package, PathChange, RepoPath, ReviewOpinion, Role,
};

/// How often the supervisor's death or a worker's panic may interrupt a package's attempts before an
/// interruption counts toward `limits.attempts`. An orderly stop starts the count again.
pub(super) const FREE_INTERRUPTIONS: u32 = 3;

/// The progress of a package, or of one of its candidates or its revision.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct PackageState {
    /// What has to happen next.
    pub phase: PackagePhase,
    /// How often an agent or a round of candidates was launched.
    pub launches: u32,
    /// How many of the launches were interrupted and do not count.
    pub voided: u32,
    /// How many of the voided launches were due to the supervisor's stop or death.
    pub interruptions: u32,
    /// How many failed attempts count toward `limits.attempts`.
    pub attempts_used: u32,
    /// How many failures were the agent's own. Each moves the package on in a list of agents.
    pub(super) agent_failures: usize,
    /// What each agent of a list has done, in the order of their first launches.
    pub(crate) agent_totals: Vec<AgentTotals>,
    /// The last change that was captured.
    pub change: Option<Arc<Change>>,
    /// In a revision, all of the package's work in the earlier runs. `change` goes on top of it.
    pub inherited: Option<Arc<Change>>,
    /// Whether the agent that made `change` had finished.
    pub is_change_complete: bool,
    /// The last attempt's output.
    pub output: Option<Digest>,
    /// Why the package last had to be retried.
    pub failure: Option<Failure>,
    /// The paths that the package wrote, or tried to write, without permission.
    pub violations: IndexSet<RepoPath>,
    /// The paths that the user added to the package's allowlist.
    pub approved: Vec<RepoPath>,
    /// The questions that the package's agent asked, each with the user's answer.
    pub answers: Vec<(String, String)>,
    /// A conflict that the merge gate has to resolve before the package can continue.
    pub blocked: Option<PackageConflict>,
    /// The final message of the agent that made `change`.
    pub summary: Option<String>,
    /// What the package received from its predecessor, under the `handoff` topology.
    pub handover: Option<HandoffState>,
    /// Whether a manager has asked for an attempt that has not failed yet.
    pub is_called: bool,
    /// The current round of candidates.
    pub candidates: Vec<PackageState>,
    /// What the judge's agent made of the round's equally good candidates, if it was asked.
    pub comparison: Option<CandidateComparison>,
    /// The number of the candidate that was chosen.
    pub choice: Option<u32>,
    /// The reviewer's opinion of `change`.
    pub review: Option<ReviewOpinion>,
    /// The reviser's progress, if the reviewer asked for a revision.
    pub revision: Option<Box<PackageState>>,
    /// How many revisions have been asked for, in the reviews of all of the package's changes.
    pub revisions: u32,
    /// How far the review of `change` has come.
    pub review_progress: ReviewProgress,
    /// Once a round of the review is over, whether any revision has replaced the original.
    pub revised: Option<bool>,
    /// What the user has asked of the package.
    pub steering: Steering,
    /// How many of the user's messages were in the last attempt's prompt.
    pub messages_read: usize,
    /// `Some` if the run goes on without the package.
    pub dropped: Option<DroppedChecks>,
}

/// Where a package is in the cycle of attempts and checks. Users are shown the coarser
/// [`PackageStatus`](crate::PackageStatus).
#[derive(Debug, Clone, Default, PartialEq)]
pub enum PackagePhase {
    /// No attempt is in progress. The package may be waiting for its turn, or may have failed.
    #[default]
    Waiting,
    /// An agent has been launched.
    Running(Attempt),
    /// The agent has ended, and its result has not been accepted or rejected yet.
    Ended {
        /// How the agent ended.
        outcome: AgentOutcome,
        /// What was found in the worktree.
        capture: CaptureResult,
        /// The artifact with what the agent printed.
        output: Digest,
    },
    /// The change is within the allowlist, and has yet to pass its checks on top of its ancestors'
    /// current work.
    Proposed,
    /// A round of candidates is in progress.
    Choosing,
    /// The change has passed its checks, and a revision may still replace it.
    Reviewing,
    /// The change is ready for the merge gate.
    Passed,
}

/// The commits that a running attempt started from.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Attempt {
    /// The base, with the changes of the package's ancestors merged onto it.
    pub start: CommitId,
    /// The same as `start`, plus any earlier edits that the agent continues from.
    pub worktree: CommitId,
}

/// Converts a candidate's number, which counts from 1, to an index. Number 0 is out of any range.
pub(super) fn candidate_index(number: u32) -> usize {
    (number as usize).wrapping_sub(1)
}

impl PackageState {
    /// The limit on interruptions is for an agent that keeps killing its supervisor. An orderly stop
    /// shows that this agent did not, and must cost no attempt however often it happens.
    pub(super) fn forget_interruptions(&mut self) {
        self.interruptions = 0;
        let revision = self.revision.as_deref_mut();
        for work in self.candidates.iter_mut().chain(revision) {
            work.forget_interruptions();
        }
    }

    /// Returns the attempt number that the agent is told. An interruption does not change the
    /// number, so a script behaves the same when it is launched again.
    pub fn attempt_number(&self) -> u32 {
        self.launches - self.voided
    }

    /// Returns the paths of the last change, after those of the work that it revises.
    pub fn changed_paths(&self) -> impl Iterator<Item = &PathChange> {
        let changes = self.inherited.iter().chain(&self.change);
        changes.flat_map(|change| &change.paths)
    }

    /// Returns whether the change is ready for the merge gate.
    pub fn has_passed(&self) -> bool {
        self.phase == PackagePhase::Passed
    }

    /// Applies an event to the state that `role` owns, which is this one or that of a candidate or
    /// a revision. A rejected event leaves the state unchanged.
    pub(super) fn apply_from(
        &mut self,
        role: &Role,
        event: &Event,
        package: &Package,
    ) -> Result<(), TransitionError> {
        match (role, &self.phase, event) {
            (Role::Worker(_), PackagePhase::Waiting, Event::CandidatesOpened) => {
                self.open_candidates(package.candidates);
                Ok(())
            }
            (Role::Worker(_), PackagePhase::Proposed, Event::PackagePassed)
                if package.reviewer.is_some() && self.awaits_review() =>
            {
                self.phase = PackagePhase::Reviewing;
                Ok(())
            }
            (Role::Comparer(_), PackagePhase::Choosing, Event::CandidatesCompared(comparison))
                if self.comparison.is_none() =>
            {
                self.add_comparison(comparison)
            }
            (Role::Worker(_), _, Event::ReviewGiven(_)) => Err(TransitionError::WrongRole),
            (Role::Worker(_), ..) | (Role::Reviewer(_), _, Event::ReviewGiven(_)) => {
                self.apply(event)
            }
            (Role::Candidate(_, number), PackagePhase::Choosing, _) => {
                let candidate = self.candidates.get_mut(candidate_index(*number));
                candidate
                    .ok_or(TransitionError::UnknownCandidate)?
                    .apply(event)
            }
            (Role::Reviser(_), PackagePhase::Reviewing, _) => {
                let revision = self.revision.as_mut().ok_or(TransitionError::NoRevision)?;
                revision.apply(event)
            }
            _ => Err(TransitionError::WrongPhase),
        }
    }

    fn apply(&mut self, event: &Event) -> Result<(), TransitionError> {
        match (&mut self.phase, event) {
            (
                PackagePhase::Waiting,
                Event::AttemptStarted {
                    start,
                    worktree,
                    messages,
                    ..
                },
            ) => {
                self.launches += 1;
                self.messages_read = self.messages_read.max(*messages);
                self.steering.is_user_change = false;
                self.phase = PackagePhase::Running(Attempt {
                    start: start.clone(),
                    worktree: worktree.clone(),
                });
            }
            (PackagePhase::Running(_), Event::WritesRefused { paths }) => {
                self.violations.extend(paths.iter().cloned())
            }
            (PackagePhase::Waiting, Event::HandedOver(handover)) => {
                self.handover = Some(handover.clone())
            }
            (PackagePhase::Choosing, Event::CandidateChosen { number, .. }) => {
                self.take_candidate(*number)?
            }
            (PackagePhase::Reviewing, Event::ReviewGiven(opinion)) if self.review.is_none() => {
                self.add_review(opinion)
            }
            (
                PackagePhase::Reviewing,
                Event::ReviewSettled {
                    adopted,
                    continues,
                    failure,
                },
            ) => self.settle_review(*adopted, *continues, failure)?,
            (
                PackagePhase::Running(attempt),
                Event::AttemptEnded {
                    outcome,
                    capture,
                    output,
                    summary,
                },
            ) => {
                if let Some(change) = capture.change() {
                    if change.start != attempt.start {
                        return Err(TransitionError::WrongStart);
                    }
                    self.change = Some(change.clone());
                    self.is_change_complete = *outcome == AgentOutcome::Done;
                }
                self.output = Some(*output);
                self.summary = summary.clone();
                self.phase = PackagePhase::Ended {
                    outcome: outcome.clone(),
                    capture: capture.clone(),
                    output: *output,
                };
            }
            (
                PackagePhase::Ended {
                    outcome: AgentOutcome::Done,
                    capture: CaptureResult::Change(_),
                    ..
                },
                Event::ChangeAccepted,
            ) => self.propose(),
            (PackagePhase::Ended { outcome, .. }, Event::AttemptVoided)
                if *outcome != AgentOutcome::Done =>
            {
                self.interruptions += u32::from(*outcome == AgentOutcome::Interrupted);
                self.voided += 1;
                self.phase = PackagePhase::Waiting;
            }
            (
                PackagePhase::Ended { .. } | PackagePhase::Proposed,
                Event::AttemptFailed {
                    failure,
                    violations,
                },
            ) => {
                self.violations
                    .extend(violations.iter().map(|violation| violation.path.clone()));
                self.requeue(failure.clone());
            }
            (
                PackagePhase::Waiting | PackagePhase::Proposed,
                Event::PackageBlocked { conflict },
            ) => {
                self.blocked = Some(conflict.clone());
            }
            (PackagePhase::Proposed, Event::PackagePassed) => self.pass(),
            _ => return Err(TransitionError::WrongPhase),
        }
        Ok(())
    }

    /// Returns whether an attempt of the package, of a candidate or of the reviser has started and
    /// has not been accepted or rejected.
    pub fn is_active(&self) -> bool {
        matches!(
            self.phase,
            PackagePhase::Running(_) | PackagePhase::Ended { .. }
        ) || self
            .candidates
            .iter()
            .chain(self.revision.as_deref())
            .any(Self::is_active)
    }

    /// Sends a new change on to its checks. Any earlier review was of another change, and is
    /// discarded.
    pub(super) fn propose(&mut self) {
        self.phase = PackagePhase::Proposed;
        self.review = None;
        self.revision = None;
        self.review_progress = ReviewProgress::default();
        self.revised = None;
    }

    /// Makes the change ready for the merge gate. The check that sent the package back no longer
    /// binds it, because that check may need work which the package has only borrowed.
    pub(super) fn pass(&mut self) {
        if let Some(failure) = &mut self.failure {
            failure.must_pass = None;
        }
        self.phase = PackagePhase::Passed;
    }

    /// Sends the last change on to its checks after all, and gives back the attempt that it used.
    pub(super) fn undo_failure(&mut self) {
        self.attempts_used = self.attempts_used.saturating_sub(1);
        if self
            .failure
            .take()
            .is_some_and(|it| self.is_agents_fault(&it))
        {
            self.agent_failures = self.agent_failures.saturating_sub(1);
        }
        self.propose();
    }

    /// Makes the package wait for another attempt. A conflict or a question does not use up an
    /// attempt.
    pub(super) fn requeue(&mut self, mut failure: Failure) {
        let is_free = matches!(
            failure.reason,
            FailureReason::Conflict | FailureReason::Unanswered
        );
        self.is_called &= is_free;
        self.attempts_used += u32::from(!is_free);
        self.agent_failures += usize::from(self.is_agents_fault(&failure));
        if failure.reason == FailureReason::Unanswered {
            failure.must_pass = self.failure.take().and_then(|earlier| earlier.must_pass);
        }
        self.failure = Some(failure);
        self.phase = PackagePhase::Waiting;
    }
}
