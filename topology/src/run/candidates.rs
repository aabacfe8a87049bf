//! Chooses between alternative changes for one package: several candidates, or a revision and its
//! original.
//!
//! Each alternative is made by a session that gets one attempt, under the same rules as any other
//! attempt. Only evidence decides between them, never speed and never what an agent says.

use std::cmp::Reverse;

use super::error::{TransitionError, require};
use super::package_state::candidate_index;
use super::{PackagePhase, PackageState, Run, WorkerAction};
use crate::{
    Assessment, CheckId, CheckStatus, Event, Evidence, Expect, FailureReason, PackageId, Role,
    Sample,
};

impl Run {
    /// Returns the worker's next action during a round of candidates.
    pub(super) fn next_candidates_action(&self, package: &PackageId) -> Option<WorkerAction> {
        let candidates = &self.package_state(package).candidates;
        let roles =
            (1..=candidates.len() as u32).map(|number| Role::Candidate(package.clone(), number));
        let unfinished: Vec<Role> = roles
            .filter(|role| self.next_worker_action(role).is_some())
            .collect();
        if !unfinished.is_empty() {
            return Some(WorkerAction::Delegate(unfinished));
        }
        if self.is_stopped(self.package_state(package)) {
            return None;
        }
        let passed = candidates.iter().filter(|candidate| candidate.has_passed());
        // If the budget stopped some candidates, the round stays open, so that raising the budget
        // is enough to continue.
        if passed.clone().next().is_none()
            && candidates
                .iter()
                .any(|candidate| candidate.failure.is_none())
        {
            return None;
        }
        let checks = self.comparison_checks(package);
        self.measure(&checks, passed)
            .or_else(|| Some(WorkerAction::Record(self.choose(package, &checks)?.into())))
    }

    /// Picks the best candidate. A test that fails without its fix counts first, then the number of
    /// green checks, and then the lowest number. If no candidate passed, the package takes the
    /// failure of the candidate that came closest.
    fn choose(&self, package: &PackageId, checks: &[CheckId]) -> Option<Event> {
        let candidates = &self.package_state(package).candidates;
        let score = |candidate: &PackageState| {
            let closeness = match candidate.failure.as_ref().map(|failure| failure.reason) {
                _ if candidate.has_passed() => 3,
                Some(FailureReason::CheckFailed) => 2,
                Some(FailureReason::OwnershipViolation | FailureReason::ConflictMarkers) => 1,
                _ => 0,
            };
            let met = checks
                .iter()
                .filter(|check| candidate.has_passed() && self.meets(package, candidate, check));
            let proofs = met.clone().filter(|check| self.must_fail(check, package));
            (closeness, proofs.count(), met.count())
        };
        let (number, _) = (1..)
            .zip(candidates)
            .min_by_key(|(_, candidate)| Reverse(score(candidate)))?;
        Some(Event::CandidateChosen {
            number,
            results: self.results(package, &self.visible(self.required_checks(package))),
        })
    }

    /// Returns the result of each candidate of the last round. Only the chosen candidate is run
    /// against the hidden checks.
    pub(crate) fn candidate_results(&self, package: &PackageId) -> Vec<Assessment> {
        self.results(package, &self.required_checks(package))
    }

    /// Assesses each candidate on `checks`. A check that has not run on a candidate makes it
    /// unknown, not failed.
    fn results(&self, package: &PackageId, checks: &[CheckId]) -> Vec<Assessment> {
        let result = |candidate: &PackageState| {
            let status = |check| match self.evidence_on(candidate, check).map(Evidence::status) {
                _ if self.meets(package, candidate, check) => Assessment::Pass,
                Some(CheckStatus::Red | CheckStatus::Green) => Assessment::Fail,
                Some(CheckStatus::Unknown) | None => Assessment::Unknown,
            };
            match candidate.failure {
                _ if candidate.has_passed() => checks
                    .iter()
                    .map(status)
                    .max()
                    .unwrap_or(Assessment::Unknown),
                Some(_) => Assessment::Fail,
                None => Assessment::Unknown,
            }
        };
        self.package_state(package)
            .candidates
            .iter()
            .map(result)
            .collect()
    }

    /// Returns the checks that a package's own tree has to satisfy. Any other check may be red
    /// because another package's work is missing.
    fn required_checks(&self, package: &PackageId) -> Vec<CheckId> {
        let plan = self.plan();
        let listed = self.checks_for(package);
        let is_whole = self.ancestors(package).len() + 1 == plan.packages.len();
        let binds = |check: &&CheckId| {
            listed.contains(check)
                || self.must_fail(check, package)
                || is_whole && self.applies_to(check, package)
        };
        plan.checks.keys().filter(binds).cloned().collect()
    }

    /// Returns the worker's next action during a review.
    pub(super) fn next_review_action(&self, package: &PackageId) -> Option<WorkerAction> {
        let state = self.package_state(package);
        let reviser = Role::Reviser(package.clone());
        let settle = |adopted| {
            Some(WorkerAction::Record(
                Event::ReviewSettled { adopted }.into(),
            ))
        };
        match state.revision.as_deref() {
            Some(_) if self.next_worker_action(&reviser).is_some() => {
                Some(WorkerAction::Delegate(vec![reviser]))
            }
            _ if self.is_stopped(state) => None,
            None if state.review.is_none() && !self.is_out_of_budget() => {
                Some(WorkerAction::Review)
            }
            Some(revision) if revision.has_passed() && revision.differs_from(state) => {
                // The original has already passed its hidden checks, so running them on a revision
                // is not a retry.
                let mut checks = self.comparison_checks(package);
                let listed = self.checks_for(package);
                checks.extend(
                    listed
                        .into_iter()
                        .filter(|check| self.plan().checks[check].hidden),
                );
                let is_lost = |check| {
                    self.meets(package, state, check) && !self.meets(package, revision, check)
                };
                self.measure(&checks, [state, revision].into_iter())
                    .or_else(|| settle(!checks.iter().any(is_lost)))
            }
            _ => settle(false),
        }
    }

    /// Returns every visible check that says something about the package's tree. Choosing by a
    /// hidden check would amount to a retry on that check.
    fn comparison_checks(&self, package: &PackageId) -> Vec<CheckId> {
        let is_informative =
            |check: &&CheckId| self.applies_to(check, package) || self.must_fail(check, package);
        self.visible(
            self.plan()
                .checks
                .keys()
                .filter(is_informative)
                .cloned()
                .collect(),
        )
    }

    /// Removes the hidden checks.
    pub(super) fn visible(&self, mut checks: Vec<CheckId>) -> Vec<CheckId> {
        checks.retain(|check| !self.plan().checks[check].hidden);
        checks
    }

    /// Returns whether the package writes this check's test on a tree that lacks the fix.
    fn must_fail(&self, check: &CheckId, package: &PackageId) -> bool {
        let plan = self.plan();
        let check = &plan.checks[check];
        check.expect == Expect::FailToPass
            && check.written_by.as_ref() == Some(package)
            && !self.contains_fix_for(package, self.graph.ancestors(plan.index_of(package)))
    }

    /// Returns whether the check gave the expected result on an alternative's tree.
    fn meets(&self, package: &PackageId, alternative: &PackageState, check: &CheckId) -> bool {
        self.evidence_on(alternative, check)
            .is_some_and(|evidence| {
                if self.must_fail(check, package) {
                    evidence.ran_and_failed()
                } else {
                    evidence.status() == CheckStatus::Green
                }
            })
    }

    fn evidence_on(&self, alternative: &PackageState, check: &CheckId) -> Option<&Evidence> {
        self.evidence(
            check,
            &alternative.change.as_ref()?.snapshot.tree,
            Sample::First,
        )
    }

    /// Returns the action that runs `checks` on the first alternative that lacks some of their
    /// evidence.
    fn measure<'a>(
        &self,
        checks: &[CheckId],
        mut alternatives: impl Iterator<Item = &'a PackageState>,
    ) -> Option<WorkerAction> {
        let alternative = alternatives.find(|alternative| {
            checks
                .iter()
                .any(|check| self.evidence_on(alternative, check).is_none())
        })?;
        Some(WorkerAction::CollectEvidence {
            tree: alternative.change.as_ref()?.snapshot.clone(),
            checks: checks.to_vec(),
        })
    }
}

impl PackageState {
    pub(super) fn open_candidates(&mut self, count: u32) {
        self.launches += 1;
        let candidate = Self {
            messages_read: self.messages_read,
            ..Self::default()
        };
        self.candidates = vec![candidate; count as usize];
        self.steering.is_user_change = false;
        self.phase = PackagePhase::Choosing;
        self.choice = None;
    }

    pub(super) fn take_candidate(&mut self, number: u32) -> Result<(), TransitionError> {
        require(
            !self.candidates.iter().any(Self::is_active),
            TransitionError::CandidateUnfinished,
        )?;
        let chosen = self
            .candidates
            .get(candidate_index(number))
            .ok_or(TransitionError::UnknownCandidate)?
            .clone();
        require(
            chosen.has_passed() || chosen.failure.is_some(),
            TransitionError::CandidateUnfinished,
        )?;
        self.violations.extend(
            self.candidates
                .iter()
                .flat_map(|candidate| candidate.violations.clone()),
        );
        self.choice = Some(number);
        self.adopt(&chosen);
        match chosen.failure {
            Some(failure) => self.requeue(failure),
            None => self.propose(),
        }
        Ok(())
    }

    pub(super) fn settle_review(&mut self, adopted: bool) -> Result<(), TransitionError> {
        require(
            !self.revision.as_deref().is_some_and(Self::is_active),
            TransitionError::WorkerRunning,
        )?;
        if adopted {
            let revision = self
                .revision
                .clone()
                .filter(|revision| revision.has_passed());
            self.adopt(&*revision.ok_or(TransitionError::NoRevision)?);
        }
        self.violations.extend(
            self.revision
                .iter()
                .flat_map(|revision| revision.violations.clone()),
        );
        self.revised = Some(adopted);
        self.phase = if adopted {
            PackagePhase::Proposed
        } else {
            PackagePhase::Passed
        };
        Ok(())
    }

    /// Returns whether this change is neither empty nor the same as the other change.
    fn differs_from(&self, other: &Self) -> bool {
        let changes = self.change.as_ref().zip(other.change.as_ref());
        changes.is_some_and(|(ours, theirs)| {
            !ours.paths.is_empty() && ours.snapshot.tree != theirs.snapshot.tree
        })
    }

    fn adopt(&mut self, alternative: &Self) {
        if alternative.change.is_some() {
            self.change = alternative.change.clone();
            self.is_change_complete = alternative.is_change_complete;
        }
        self.messages_read = self.messages_read.max(alternative.messages_read);
        self.output = alternative.output;
        self.summary = alternative.summary.clone();
    }
}
