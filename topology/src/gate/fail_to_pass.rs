//! Finds the tree on which a `fail-to-pass` check has to fail, and who has to try again if it does
//! not.

use fixedbitset::FixedBitSet;
use futures::future::try_join_all;

use super::{GateEffects, GateResult, Interruption, MergeError, MergeGate, RejectedPackage};
use crate::evidence::ChangedTests;
use crate::{CheckId, CheckStatus, Evidence, Expect, Failure, FailureReason, PackageId, Snapshot};

impl<B: GateEffects> MergeGate<'_, B> {
    /// Runs each `fail-to-pass` check on the tree where it has to be red.
    pub(super) async fn evidence_before_fixes(
        &self,
        passed: &FixedBitSet,
        result: &Snapshot,
    ) -> GateResult<Vec<Evidence>, B> {
        let proofs = self
            .run
            .plan()
            .checks
            .iter()
            .filter(|(_, check)| check.expect == Expect::FailToPass);
        let before_fix = async |id| match self.tree_without_fix(id, passed, result).await? {
            Some(tree) => self.evidence([id], &tree).await,
            None => Ok(Vec::new()),
        };
        let runs: Vec<_> = proofs.map(|(id, _)| before_fix(id)).collect();
        Ok(try_join_all(runs).await?.concat())
    }

    /// Returns the tree that has a check's test but not its fix, if there is one.
    async fn tree_without_fix(
        &self,
        check: &CheckId,
        passed: &FixedBitSet,
        result: &Snapshot,
    ) -> GateResult<Option<Snapshot>, B> {
        let run = self.run;
        let plan = run.plan();
        let Some(writer) = plan.checks[check]
            .written_by
            .as_ref()
            .map(|writer| plan.index_of(writer))
        else {
            let tests = Vec::from_iter(self.changed_tests(check, passed).paths);
            if tests.is_empty() {
                return Ok(Some(run.base().clone()));
            }
            return self
                .effects
                .base_with(result, tests)
                .await
                .map(Some)
                .map_err(Interruption::Error);
        };
        if !passed.contains(writer) {
            return Ok(None);
        }
        // A test that lacks its scaffolding is red for the wrong reason, so the writer keeps its
        // ancestors. But if no package lists the check, any of those ancestors might contain the
        // fix.
        let mut packages = FixedBitSet::with_capacity(run.packages.len());
        let fixers = run.index_set(plan.fixers(check));
        if !fixers.is_clear() {
            packages.extend(
                run.graph
                    .ancestors(writer)
                    .difference(&run.graph.with_descendants(&fixers)),
            );
        }
        packages.insert(writer);
        match self.effects.merge_onto_base(&run.ids(&packages)).await {
            Ok(tree) => Ok(Some(tree)),
            Err(MergeError::Conflict(_)) => Ok(None),
            Err(MergeError::Other(error)) => Err(Interruption::Error(error)),
        }
    }

    /// Sends a test that passes without its fix back to its writer. A test that fails with its fix
    /// goes back to the packages that list it.
    pub(super) async fn blame_for_new_tests(
        &self,
        before: &[Evidence],
        after: &[Evidence],
        passed: &FixedBitSet,
        result: &Snapshot,
    ) -> GateResult<Vec<RejectedPackage>, B> {
        let plan = self.run.plan();
        let mut blamed = Vec::new();
        for after in after
            .iter()
            .filter(|evidence| plan.checks[&evidence.check].is_new_test())
        {
            let check = &after.check;
            let before = before.iter().find(|before| before.check == *check);
            if let Some(before) = before.filter(|before| before.own_status() == CheckStatus::Green)
                && let Some(writers) = self.writers_of_vacuous_test(before, after, passed).await?
            {
                let detail =
                    format!("check {check} passes without the fix, so its test proves nothing");
                let failure = Failure {
                    reason: FailureReason::ProvesNothing,
                    detail,
                    ..before.failure(plan, "")
                };
                let reject = |package| RejectedPackage::new(package, failure.clone());
                blamed.extend(writers.into_iter().map(reject));
            } else {
                blamed.extend(self.blame_fixers(after, passed, result).await?);
            }
        }
        Ok(blamed)
    }

    /// Returns who wrote the test of a check that is green without the fix. Returns `None` if being
    /// green there says nothing against the test.
    async fn writers_of_vacuous_test(
        &self,
        before: &Evidence,
        after: &Evidence,
        passed: &FixedBitSet,
    ) -> GateResult<Option<Vec<PackageId>>, B> {
        let plan = self.run.plan();
        let check = &before.check;
        if let Some(writer) = &plan.checks[check].written_by {
            return Ok(Some(vec![writer.clone()]));
        }
        let tests = self.changed_tests(check, passed);
        let at_base = self.evidence([check], self.run.base()).await?;
        if !tests.is_vacuous(at_base.first(), before, after) {
            return Ok(None);
        }
        let mut writers = self.run.ids(passed);
        writers.retain(|id| {
            self.run
                .package_state(id)
                .changed_paths()
                .any(|changed| tests.paths.contains(&changed.path))
        });
        // Where several packages changed tests, only those that list the check are known to have
        // written its test.
        if writers.len() > 1 || passed.count_ones(..) < plan.packages.len() {
            writers.retain(|id| plan.packages[id].checks.contains(check));
        }
        Ok(Some(writers))
    }

    fn changed_tests(&self, check: &CheckId, passed: &FixedBitSet) -> ChangedTests {
        let changes = passed
            .ones()
            .flat_map(|index| self.run.packages[index].changed_paths());
        ChangedTests::of(&self.run.plan().checks[check], changes)
    }
}
