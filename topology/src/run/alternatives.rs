//! Collects and reads the evidence on alternative changes for one package: several candidates, or
//! a revision and its original.
//!
//! Each alternative is made by a session that gets one attempt, under the same rules as any other
//! attempt. Evidence decides between them, never speed and never what their authors say.

use super::{PackageState, Run, WorkerAction};
use crate::{CheckId, CheckStatus, Evidence, Expect, PackageId, Sample, TestSummary};

impl Run {
    /// Returns every visible check that says something about the package's tree. Choosing by a
    /// hidden check would amount to a retry on that check.
    pub(super) fn comparison_checks(&self, package: &PackageId) -> Vec<CheckId> {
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
    pub(super) fn must_fail(&self, check: &CheckId, package: &PackageId) -> bool {
        let plan = self.plan();
        let check = &plan.checks[check];
        check.expect == Expect::FailToPass
            && check.written_by.as_ref() == Some(package)
            && !self.contains_fix_for(package, self.graph.ancestors(plan.index_of(package)))
    }

    /// Returns whether the check gave the expected result on an alternative's tree.
    pub(super) fn meets(
        &self,
        package: &PackageId,
        alternative: &PackageState,
        check: &CheckId,
    ) -> bool {
        self.evidence_on(alternative, check)
            .is_some_and(|evidence| {
                if self.must_fail(check, package) {
                    evidence.ran_and_failed()
                } else {
                    evidence.status() == CheckStatus::Green
                }
            })
    }

    /// Tells apart two alternatives on which a check has the same status. For a red check, this is
    /// how many of its tests pass. For a green check, it is how many tests were fixed, which a
    /// `no-worse` check leaves open.
    pub(super) fn test_score(
        &self,
        package: &PackageId,
        alternative: &PackageState,
        check: &CheckId,
    ) -> usize {
        let counts = |evidence: Option<&Evidence>| match evidence?.tests {
            TestSummary::Counted { passed, failed, .. } => Some((passed, failed)),
            TestSummary::NotAsked | TestSummary::Unreadable(_) => None,
        };
        let Some((passed, failed)) = counts(self.evidence_on(alternative, check)) else {
            return 0;
        };
        if self.must_fail(check, package) {
            return 0;
        }
        if !self.meets(package, alternative, check) {
            return passed;
        }
        let at_base = self.evidence(check, &self.base().tree, Sample::First);
        let at_base = at_base.filter(|_| self.plan().checks[check].expect == Expect::NoWorse);
        // Deleting a failing test changes only one of the two counts, and so does adding a test.
        counts(at_base).map_or(0, |(passed_at_base, failed_at_base)| {
            let more_passing = passed.saturating_sub(passed_at_base);
            more_passing.min(failed_at_base.saturating_sub(failed))
        })
    }

    /// Returns the result of a check on an alternative's tree, if the check has run there.
    pub(super) fn evidence_on(
        &self,
        alternative: &PackageState,
        check: &CheckId,
    ) -> Option<&Evidence> {
        self.evidence(
            check,
            &alternative.change.as_ref()?.snapshot.tree,
            Sample::First,
        )
    }

    /// Returns the action that runs `checks` on the first alternative that lacks some of their
    /// evidence.
    pub(super) fn measure<'a>(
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
    /// Takes an alternative's change as the package's own.
    pub(super) fn adopt(&mut self, alternative: &Self) {
        if alternative.change.is_some() {
            self.change = alternative.change.clone();
            self.is_change_complete = alternative.is_change_complete;
        }
        self.messages_read = self.messages_read.max(alternative.messages_read);
        self.output = alternative.output;
        self.summary = alternative.summary.clone();
    }
}
