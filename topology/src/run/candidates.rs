//! Runs a round of candidates for one package, and chooses among them.
//!
//! The evidence decides first. The judge's agent is asked only about candidates that the evidence
//! cannot tell apart, so it can never promote a worse one.

use std::collections::BTreeMap;

use super::error::{TransitionError, require};
use super::package_state::candidate_index;
use super::{PackagePhase, PackageState, Run, WorkerAction};
use crate::{
    Assessment, CandidateComparison, CheckId, CheckStatus, Event, Evidence, FailureReason,
    PackageId, Role,
};

/// The most diffs that one comparison shows. More would leave too little of the prompt for each.
const MAX_COMPARED: usize = 8;

/// How far a candidate got, from the worst result to the best.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Progress {
    NoValidChange,
    /// The user could still approve the change.
    NeedsApproval,
    FailedCheck,
    Passed,
}

/// What the evidence says about a candidate. The fields are compared in order, and more is better.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Score {
    progress: Progress,
    /// The tests that the package writes, and that fail without their fix as they should.
    proofs: usize,
    /// The checks that gave the expected result.
    checks: usize,
    /// The tests that pass within the red checks, and those that are fixed in `no-worse` checks.
    tests: usize,
}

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
        // If the budget stopped some candidates, the round stays open, so that raising the budget
        // is enough to continue.
        let furthest = candidates.iter().map(PackageState::progress).max()?;
        let is_unfinished = |candidate: &PackageState| candidate.failure.is_none();
        if furthest != Progress::Passed && candidates.iter().any(is_unfinished) {
            return None;
        }
        // Failed candidates are measured too, because the next round starts from the best of them.
        let contenders = candidates.iter().filter(|it| it.progress() == furthest);
        let needs_evidence = furthest == Progress::Passed
            || (furthest == Progress::FailedCheck && contenders.clone().count() > 1);
        let checks = self.comparison_checks(package);
        if needs_evidence && let Some(action) = self.measure(&checks, contenders) {
            return Some(action);
        }

        let best = self.best_candidates(package, &checks);
        let comparison = self.package_state(package).comparison.as_ref();
        if furthest == Progress::Passed
            && comparison.is_none()
            && self.plan().judge().is_some()
            && !self.is_out_of_budget()
            && let shown @ [_, _, ..] = &self.in_anonymous_order(package, &best)[..]
        {
            return Some(WorkerAction::Compare(shown.to_vec()));
        }
        let preferred = comparison.and_then(|comparison| comparison.preferred);
        let chosen = Event::CandidateChosen {
            number: preferred
                .filter(|number| best.contains(number))
                .unwrap_or(best[0]),
            results: self.results(package, &self.visible(self.required_checks(package))),
        };
        Some(WorkerAction::Record(chosen.into()))
    }

    /// Returns the numbers of the candidates that share the best score, lowest first.
    fn best_candidates(&self, package: &PackageId, checks: &[CheckId]) -> Vec<u32> {
        let score = |candidate: &PackageState| {
            let progress = candidate.progress();
            let checks = if progress >= Progress::FailedCheck {
                checks
            } else {
                &[]
            };
            let met = checks
                .iter()
                .filter(|check| self.meets(package, candidate, check));
            let proofs = met.clone().filter(|check| self.must_fail(check, package));
            let tests = checks
                .iter()
                .map(|check| self.test_score(package, candidate, check));
            Score {
                progress,
                proofs: proofs.count(),
                checks: met.count(),
                tests: tests.sum(),
            }
        };
        let candidates = &self.package_state(package).candidates;
        let scores: Vec<Score> = candidates.iter().map(score).collect();
        let best = scores.iter().max();
        (1..)
            .zip(&scores)
            .filter(|(_, score)| Some(*score) == best)
            .map(|(number, _)| number)
            .collect()
    }

    /// Returns one of these candidates for each distinct tree, sorted by the hash of that tree. The
    /// order therefore depends only on the files, and not on who made them or who finished first.
    fn in_anonymous_order(&self, package: &PackageId, numbers: &[u32]) -> Vec<u32> {
        let candidates = &self.package_state(package).candidates;
        let mut by_tree = BTreeMap::new();
        for &number in numbers {
            if let Some(change) = &candidates[candidate_index(number)].change
                && by_tree.len() < MAX_COMPARED
            {
                let tree = change.snapshot.tree.as_str();
                by_tree.entry(tree).or_insert(number);
            }
        }
        by_tree.into_values().collect()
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
}

impl PackageState {
    fn progress(&self) -> Progress {
        match self.failure.as_ref().map(|failure| failure.reason) {
            _ if self.has_passed() => Progress::Passed,
            Some(FailureReason::CheckFailed) => Progress::FailedCheck,
            Some(FailureReason::OwnershipViolation | FailureReason::ConflictMarkers) => {
                Progress::NeedsApproval
            }
            _ => Progress::NoValidChange,
        }
    }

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
        self.comparison = None;
    }

    pub(super) fn add_comparison(
        &mut self,
        comparison: &CandidateComparison,
    ) -> Result<(), TransitionError> {
        let is_known = |number: &u32| candidate_index(*number) < self.candidates.len();
        let mut numbers = comparison.shown.iter().chain(&comparison.preferred);
        require(numbers.all(is_known), TransitionError::UnknownCandidate)?;
        self.comparison = Some(comparison.clone());
        Ok(())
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
}
