//! Takes a package's change through the rounds of its review.
//!
//! In each round the package's agent makes one revision, which replaces the change only if its
//! evidence is no worse. The review ends when the reviewer accepts the change, when the agent
//! leaves the change as it is, or when no round is left. Some harm shows only on the merged work,
//! so the original is kept, and comes back if the merge gate blames the revision.

use std::sync::Arc;

use super::error::{TransitionError, require};
use super::{PackagePhase, PackageState, Run, WorkerAction};
use crate::{Change, CheckId, Event, Failure, FailureReason, PackageId, ReviewOpinion, Role};

/// How far the review of a package's change has come.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct ReviewProgress {
    /// How many revisions of the current change have been asked for.
    pub round: u32,
    /// What the reviewer objected to in the earlier rounds, oldest first.
    pub earlier_reasons: Vec<String>,
    /// Why the previous revision was discarded, if the current one takes its place.
    pub discarded: Option<Failure>,
    /// Whether an adopted revision has yet to be reviewed in its turn.
    pub(super) awaits_next_round: bool,
    /// What the reviewer objects to in the current change, until a revision replaces that change.
    pub(super) open_objection: Option<String>,
    /// The work from before the review, for as long as a revision stands in its place.
    original: Option<OriginalWork>,
    /// Whether the merge gate has blamed the revision, so that the original is back.
    pub is_undone: bool,
}

/// A change that a revision has replaced, with its agent's final message and its review.
#[derive(Debug, Clone, PartialEq)]
struct OriginalWork {
    change: Option<Arc<Change>>,
    summary: Option<String>,
    objection: Option<String>,
}

impl Run {
    /// Returns the worker's next action during a review.
    pub(super) fn next_review_action(&self, package: &PackageId) -> Option<WorkerAction> {
        let state = self.package_state(package);
        let reviser = Role::Reviser(package.clone());
        let event = match state.revision.as_deref() {
            Some(_) if self.next_worker_action(&reviser).is_some() => {
                return Some(WorkerAction::Delegate(vec![reviser]));
            }
            _ if self.is_stopped(state) => return None,
            None if state.review.is_none() && !state.has_only_earlier_work() => {
                return Some(WorkerAction::Review);
            }
            Some(revision) if revision.has_passed() && revision.differs_from(state) => {
                let checks = self.revision_checks(package);
                if let Some(action) = self.measure(&checks, [state, revision].into_iter()) {
                    return Some(action);
                }
                match self.regression(package, revision, &checks) {
                    Some(failure) => self.discard_revision(package, Some(failure)),
                    None => Event::ReviewSettled {
                        adopted: true,
                        continues: self.has_review_round_left(package),
                        failure: None,
                    },
                }
            }
            revision => self.discard_revision(package, revision.and_then(|it| it.failure.clone())),
        };
        Some(WorkerAction::Record(event.into()))
    }

    /// Returns whether a package that the merge gate blames should return to the change that it had
    /// before its review. It should not if a hidden check has failed, because that would be a retry
    /// on that check. If other packages build on the revision, a retry is better while one is left.
    pub(crate) fn should_undo_revision(&self, package: &PackageId, failure: &Failure) -> bool {
        let state = self.package_state(package);
        let has_retry = state.attempts_used + 1 < self.limits.attempts;
        state.can_undo_revision() && !failure.hidden && !(has_retry && self.has_dependents(package))
    }

    /// Returns the checks on which a revision is compared with its original. The original has
    /// already passed its hidden checks, so running them on a revision is not a retry. They come
    /// first, because failing one of them ends the review.
    fn revision_checks(&self, package: &PackageId) -> Vec<CheckId> {
        let mut checks = self.checks_for(package);
        checks.retain(|check| self.plan().checks[check].hidden);
        checks.extend(self.comparison_checks(package));
        checks
    }

    /// Describes the first check on which the revision does worse than the package's change.
    fn regression(
        &self,
        package: &PackageId,
        revision: &PackageState,
        checks: &[CheckId],
    ) -> Option<Failure> {
        let original = self.package_state(package);
        let check = checks.iter().find(|check| {
            let result = |alternative| {
                let tests = self.test_score(package, alternative, check);
                (self.meets(package, alternative, check), tests)
            };
            result(revision) < result(original)
        })?;
        let evidence = self.evidence_on(revision, check)?;
        let detail = if self.must_fail(check, package) {
            format!("the test of check {check} no longer fails without its fix")
        } else {
            format!("it does worse than the change that it revises: {evidence}")
        };
        Some(Failure {
            hidden: self.plan().checks[check].hidden,
            check: Some(check.clone()),
            ..Failure::new(FailureReason::CheckFailed, detail, Some(evidence.output))
        })
    }

    /// Returns the event that keeps the package's change. A revision that failed is made again,
    /// unless its agent declined to make it, or another one would be a retry on a hidden check.
    fn discard_revision(&self, package: &PackageId, failure: Option<Failure>) -> Event {
        let earns_retry = |failure: &Failure| {
            let has_declined = matches!(
                failure.reason,
                FailureReason::Abstained | FailureReason::NoChange | FailureReason::Unanswered
            );
            !has_declined && !failure.hidden
        };
        Event::ReviewSettled {
            adopted: false,
            continues: failure.iter().any(earns_retry) && self.has_review_round_left(package),
            failure,
        }
    }

    /// Returns whether another round may follow the current one. That round's revision has to fit
    /// within `limits.attempts`, together with all of the package's attempts and revisions so far.
    fn has_review_round_left(&self, package: &PackageId) -> bool {
        let state = self.package_state(package);
        let most_rounds = self.plan().packages[package].review_rounds;
        let passed_attempts = 1;
        // A message from the user waits for the end of the review, so it is not kept waiting.
        let has_unread_message = state.messages_read < state.steering.messages.len();
        state.attempts_used + passed_attempts + state.revisions < self.limits.attempts
            && most_rounds.is_none_or(|most| state.review_progress.round < most)
            && !has_unread_message
            && !self.is_out_of_budget()
    }
}

impl PackageState {
    /// Returns whether the package's reviewer, if it has one, should see the change that has just
    /// passed. The user's own change is not reviewed, because an agent could then replace it.
    pub(super) fn awaits_review(&self) -> bool {
        (self.revised.is_none() || self.review_progress.awaits_next_round)
            && !self.steering.is_user_change
    }

    /// Returns whether the package has changed nothing since the run that this one revises.
    fn has_only_earlier_work(&self) -> bool {
        self.inherited.is_some() && !self.has_own_change()
    }

    /// Returns whether the package's change is a revision that has replaced an original.
    pub(super) fn can_undo_revision(&self) -> bool {
        self.review_progress.original.is_some()
    }

    /// Brings back the change from before the review, which then has to pass the check that the
    /// revision has failed. This uses up no attempt, and the change is not reviewed again.
    pub(super) fn undo_revision(&mut self, failure: Failure) {
        if let Some(original) = self.review_progress.original.take() {
            self.change = original.change;
            self.summary = original.summary;
            self.review_progress.open_objection = original.objection;
        }
        self.review_progress.is_undone = true;
        self.revised = Some(false);
        self.failure = Some(failure);
        self.phase = PackagePhase::Proposed;
    }

    pub(super) fn add_review(&mut self, opinion: &ReviewOpinion) {
        self.review = Some(opinion.clone());
        if !opinion.accepts {
            self.review_progress.open_objection = Some(opinion.reasons.clone());
            self.open_revision(None);
        }
    }

    fn open_revision(&mut self, discarded: Option<Failure>) {
        self.revision = Some(Box::default());
        self.revisions += 1;
        self.review_progress.round += 1;
        self.review_progress.discarded = discarded;
    }

    pub(super) fn settle_review(
        &mut self,
        adopted: bool,
        continues: bool,
        failure: &Option<Failure>,
    ) -> Result<(), TransitionError> {
        require(
            !self.revision.as_deref().is_some_and(Self::is_active),
            TransitionError::WorkerRunning,
        )?;
        require(
            !continues || self.revision.is_some(),
            TransitionError::NoRevision,
        )?;
        if adopted {
            let revision = self
                .revision
                .clone()
                .filter(|revision| revision.has_passed());
            let revision = revision.ok_or(TransitionError::NoRevision)?;
            let replaced = OriginalWork {
                change: self.change.clone(),
                summary: self.summary.clone(),
                objection: self.review_progress.open_objection.take(),
            };
            self.review_progress.original.get_or_insert(replaced);
            self.adopt(&revision);
        }
        self.violations.extend(
            self.revision
                .iter()
                .flat_map(|revision| revision.violations.clone()),
        );
        if continues && !adopted {
            self.open_revision(failure.clone());
            return Ok(());
        }
        if continues {
            let reasons = self.review.take().map(|review| review.reasons);
            self.review_progress.earlier_reasons.extend(reasons);
            self.revision = None;
        }
        self.review_progress.awaits_next_round = continues;
        self.revised = Some(adopted || self.revised == Some(true));
        if adopted {
            self.phase = PackagePhase::Proposed;
        } else {
            self.pass();
        }
        Ok(())
    }

    /// Returns whether this change is neither empty nor the same as the other change.
    fn differs_from(&self, other: &Self) -> bool {
        let changes = self.change.as_ref().zip(other.change.as_ref());
        changes.is_some_and(|(ours, theirs)| {
            !ours.paths.is_empty() && ours.snapshot.tree != theirs.snapshot.tree
        })
    }
}
