//! The rules of the merge gate: merge the packages that passed, run every check on the result, and
//! if a check is red, find out which packages must try again.
//!
//! The rules get merges and evidence from [`GateEffects`]. Both are cached, so after a crash the
//! gate starts over and gets back to where it was without running a check twice.

mod conflict;
mod culprits;
mod fail_to_pass;
mod package_checks;

use std::collections::BTreeMap;

use fixedbitset::FixedBitSet;
use futures::future::try_join_all;

pub use conflict::{MergeConflict, MergeError};

pub use crate::merge::{MergedResult, PackageConflict, RejectedPackage};
pub use crate::run::PackageChecks;
use crate::{
    CheckId, CheckStatus, Event, Evidence, Expect, PackageId, PackageState, RepoPath, Run, Sample,
    Snapshot, text,
};

/// What the merge gate needs from the outside: merging changes, and running checks on the result.
pub trait GateEffects: Sync {
    /// The error of an effect that could not be carried out. The gate stops and returns it.
    type Error: Send;

    /// Merges the packages' changes onto the run's starting point in the given order, with one
    /// commit for each.
    fn merge(
        &self,
        packages: &[PackageId],
    ) -> impl Future<Output = Result<Snapshot, MergeError<Self::Error>>> + Send;

    /// Returns the base with the work of these packages alone. This differs from [`Self::merge`]
    /// only in a revision, whose starting point has every package's earlier work.
    fn merge_onto_base(
        &self,
        packages: &[PackageId],
    ) -> impl Future<Output = Result<Snapshot, MergeError<Self::Error>>> + Send {
        self.merge(packages)
    }

    /// Returns the base, with these paths taken from `source`.
    fn base_with(
        &self,
        source: &Snapshot,
        paths: Vec<RepoPath>,
    ) -> impl Future<Output = Result<Snapshot, Self::Error>> + Send;

    /// Runs the check on clean copies of the tree until the run has this sample, which it may have
    /// already.
    fn evidence(
        &self,
        check: &CheckId,
        tree: &Snapshot,
        sample: Sample,
    ) -> impl Future<Output = Result<Evidence, Self::Error>> + Send {
        self.evidence_for(check, &[], tree, sample)
    }

    /// Like [`Self::evidence`], but if `only` names any tests, runs the check's `only` command on
    /// them instead. Dropping the future stops the check.
    fn evidence_for(
        &self,
        check: &CheckId,
        only: &[String],
        tree: &Snapshot,
        sample: Sample,
    ) -> impl Future<Output = Result<Evidence, Self::Error>> + Send;

    /// Adds an event to the log.
    fn record(&self, event: Event) -> Result<(), Self::Error>;
}

/// Runs the gate until it reaches one decision: two packages are put in order, some packages are
/// sent back, or the gate closes. The caller records the returned event.
pub async fn decide<B: GateEffects>(run: &Run, effects: &B) -> Result<Event, B::Error> {
    match (MergeGate { run, effects }).decide().await {
        Ok(event) => Ok(event),
        Err(Interruption::Conflict(conflict)) => Ok(Event::ConflictOrdered {
            conflict: run.protect_test_writer(conflict),
        }),
        Err(Interruption::Error(error)) => Err(error),
    }
}

struct MergeGate<'a, B> {
    run: &'a Run,
    effects: &'a B,
}

/// Why the gate stopped before it had run all of its checks.
enum Interruption<E> {
    Conflict(PackageConflict),
    Error(E),
}

type GateResult<T, B> = Result<T, Interruption<<B as GateEffects>::Error>>;

impl<B: GateEffects> MergeGate<'_, B> {
    async fn decide(&self) -> GateResult<Event, B> {
        let run = self.run;
        let checks = &run.plan().checks;
        if let Some(conflict) = run
            .graph
            .order()
            .iter()
            .find_map(|&index| run.packages[index].blocked.clone())
        {
            return Err(Interruption::Conflict(conflict));
        }
        if let Some(halt) = run.halt_after_sample() {
            return Ok(halt);
        }
        let passed = run.packages_where(PackageState::has_passed);
        if passed.is_clear() {
            return Ok(Event::GateClosed { merged: None });
        }
        let result = self.merge(&passed).await?;
        let mut merged = MergedResult {
            packages: run.ids(&passed),
            result: result.clone(),
            before: BTreeMap::new(),
        };
        if run.stop_reason().is_some() {
            return Ok(Event::GateClosed {
                merged: Some(merged),
            });
        }

        // A package's own check says nothing about a result that lacks the package's change.
        let is_merged = |owner: &PackageId| run.package_state(owner).has_passed();
        let due = checks
            .iter()
            .filter(|(_, check)| check.owner.as_ref().is_none_or(is_merged))
            .map(|(id, _)| id);
        // The evaluator compares a JUnit report with the one at base.
        let with_report = checks
            .iter()
            .filter(|(_, check)| check.junit.is_some())
            .map(|(id, _)| id);
        let (after, before, _) = futures::try_join!(
            self.evidence(due, &result),
            self.evidence_before_fixes(&passed, &result),
            self.evidence(with_report, run.base()),
        )?;
        let mut blamed = self
            .blame_for_new_tests(&before, &after, &passed, &result)
            .await?;
        if blamed.is_empty() {
            blamed = self.blame_for_regressions(&after, &passed, &result).await?;
        }
        merged.before = before
            .into_iter()
            .map(|evidence| (evidence.check, evidence.tree))
            .collect();
        blamed.sort_by(|a, b| (&a.package, a.failure.hidden).cmp(&(&b.package, b.failure.hidden)));
        blamed.dedup_by(|a, b| a.package == b.package);
        for blame in &mut blamed {
            blame.undoes_revision = run.should_undo_revision(&blame.package, &blame.failure);
        }
        if !blamed.is_empty() {
            return Ok(Event::PackagesSentBack { blamed });
        }
        self.repeat_reused_checks(&after, &result).await?;
        self.report_rewritten_files(&after)?;
        Ok(Event::GateClosed {
            merged: Some(merged),
        })
    }

    /// If the changes leave the tree as it is at base, a result on it may come from an earlier run.
    /// The verdict has to rest on an execution in this run, so such a check is repeated.
    async fn repeat_reused_checks(
        &self,
        after: &[Evidence],
        result: &Snapshot,
    ) -> GateResult<(), B> {
        let repeats: Vec<_> = after
            .iter()
            .filter(|evidence| evidence.reused_from.is_some())
            .map(|evidence| {
                self.effects
                    .evidence(&evidence.check, result, Sample::Second)
            })
            .collect();
        try_join_all(repeats).await.map_err(Interruption::Error)?;
        Ok(())
    }

    /// Warns about checks that edit tracked files, as a formatter does. Such a check has not tested
    /// what is committed.
    fn report_rewritten_files(&self, after: &[Evidence]) -> GateResult<(), B> {
        for evidence in after
            .iter()
            .filter(|evidence| !evidence.rewritten.is_empty())
        {
            let text = format!(
                "check {} rewrote tracked files while it ran, and those edits are not in the \
                 result: {}",
                evidence.check,
                text::list(&evidence.rewritten, 20)
            );
            self.effects
                .record(Event::NoticeGiven { text })
                .map_err(Interruption::Error)?;
        }
        Ok(())
    }

    /// Finds the culprits of each check that is worse than at base. A check that is just as red at
    /// base counts against the packages that list it, if any do.
    async fn blame_for_regressions(
        &self,
        after: &[Evidence],
        passed: &FixedBitSet,
        result: &Snapshot,
    ) -> GateResult<Vec<RejectedPackage>, B> {
        let is_new_test =
            |evidence: &Evidence| self.run.plan().checks[&evidence.check].is_new_test();
        let new_tests: Vec<&Evidence> = after
            .iter()
            .filter(|evidence| is_new_test(evidence))
            .collect();
        // A new test that fails has been dealt with already, but its report may also show that
        // other tests are lost.
        let is_unexplained = |evidence: &&Evidence| {
            evidence.status() == CheckStatus::Red
                && !(is_new_test(evidence) && evidence.has_failure())
        };
        let red: Vec<&Evidence> = after.iter().filter(is_unexplained).collect();
        // A test that is still without its fix turns a whole suite red, and its writer is not to
        // blame. If no package lists the test, any step of a bisection may be without that fix.
        let plan = self.run.plan();
        let is_unlisted = |id: &CheckId| {
            plan.checks[id].expect == Expect::FailToPass && plan.fixers(id).next().is_none()
        };
        let unfixed = new_tests
            .iter()
            .filter(|test| test.own_status() != CheckStatus::Green || is_unlisted(&test.check));
        let writers = unfixed.filter_map(|test| plan.checks[&test.check].written_by.as_ref());
        let suspects = passed
            .difference(
                &self
                    .run
                    .graph
                    .with_descendants(&self.run.index_set(writers)),
            )
            .collect();

        let checks: Vec<&CheckId> = red.iter().map(|evidence| &evidence.check).collect();
        // An outage shows at the base only while it lasts, so such a check goes there first.
        let networked = checks
            .iter()
            .filter(|id| plan.uses_network(&plan.checks[**id]));
        self.evidence(networked.copied(), self.run.base()).await?;
        let worse = red.iter().filter(|evidence| evidence.is_worse());
        let worse = worse.map(|evidence| evidence.check.clone()).collect();
        let (at_base, culprits) = futures::try_join!(
            self.evidence(checks, self.run.base()),
            self.find_culprits(worse, suspects),
        )?;
        let mut blamed = Vec::new();
        for (evidence, at_base) in red.into_iter().zip(at_base) {
            if !evidence.is_worse() || at_base.status_against_base() != CheckStatus::Green {
                blamed.extend(self.blame_fixers(evidence, passed, result).await?);
            }
        }
        blamed.extend(culprits);
        Ok(blamed)
    }

    /// Blames the packages that list a check, if its failure on `result` counts against them.
    /// Nobody is blamed unless that tree contains the test's writer and every package that lists
    /// the check.
    async fn blame_fixers(
        &self,
        evidence: &Evidence,
        passed: &FixedBitSet,
        result: &Snapshot,
    ) -> GateResult<Vec<RejectedPackage>, B> {
        let plan = self.run.plan();
        let check = &evidence.check;
        let is_whole = self
            .run
            .index_set(plan.fixers(check).chain(&plan.checks[check].written_by))
            .is_subset(passed);
        let fixers: Vec<PackageId> = plan.fixers(check).cloned().collect();
        if !is_whole || fixers.is_empty() {
            return Ok(Vec::new());
        }
        let is_blameworthy =
            package_checks::is_blameworthy(self.effects, self.run.base(), result, evidence)
                .await
                .map_err(Interruption::Error)?;
        if !is_blameworthy {
            return Ok(Vec::new());
        }
        Ok(self.blame(fixers, evidence))
    }

    fn blame(&self, packages: Vec<PackageId>, evidence: &Evidence) -> Vec<RejectedPackage> {
        let is_alone = self.run.plan().packages.len() == 1;
        let suffix = if is_alone {
            ""
        } else {
            " once this change was joined with the others'"
        };
        let mut failure = evidence.failure(self.run.plan(), suffix);
        // Packages that share the blame are retried separately, so none of them can be required to
        // pass the check alone.
        failure.must_pass = (packages.len() == 1).then(|| evidence.check.clone());
        packages
            .into_iter()
            .map(|package| RejectedPackage::new(package, failure.clone()))
            .collect()
    }

    async fn merge(&self, packages: &FixedBitSet) -> GateResult<Snapshot, B> {
        let packages = self.run.ids(packages);
        self.effects
            .merge(&packages)
            .await
            .map_err(|error| match error {
                MergeError::Conflict(conflict) => {
                    Interruption::Conflict(self.run.conflict(&packages, conflict))
                }
                MergeError::Other(error) => Interruption::Error(error),
            })
    }

    async fn evidence<'c>(
        &self,
        checks: impl IntoIterator<Item = &'c CheckId>,
        tree: &Snapshot,
    ) -> GateResult<Vec<Evidence>, B> {
        let runs: Vec<_> = checks
            .into_iter()
            .map(|check| self.effects.evidence(check, tree, Sample::First))
            .collect();
        try_join_all(runs).await.map_err(Interruption::Error)
    }
}
