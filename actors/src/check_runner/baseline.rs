//! Compares a check's test results with the results of the same check at the base.

use ropewalk_topology::{
    CheckId, CheckOutcome, CheckOverlap, CheckStatus, Evidence, Exit, Sample, TestBaseline,
    TestComparison, TestResults, TestRun,
};

use super::CheckRunner;
use crate::error::{Abort, Error};

/// The outcome of one execution of a check at the base.
struct BaseResults {
    exit: Exit,
    results: TestResults,
}

impl BaseResults {
    fn as_test_run(&self) -> TestRun<'_> {
        TestRun {
            exit: self.exit,
            results: &self.results,
        }
    }
}

impl CheckRunner<'_> {
    /// Runs the check at the base first, if that has not been done. Returns `None` if the base has
    /// no report that can be trusted.
    pub(super) async fn compare_with_base(
        &self,
        evidence: &Evidence,
        results: &TestResults,
        sample: Sample,
    ) -> Result<Option<TestComparison>, Abort> {
        let CheckOutcome::Ran(exit) = evidence.outcome else {
            return Ok(None);
        };
        let current = TestRun { exit, results };
        let plan = self.context.plan();
        let retired = &plan.retire;
        let is_at_base = evidence.tree == self.context.base.tree;
        if is_at_base && sample == Sample::First {
            // Tests that failed because another check was running must not count as old failures.
            let was_disturbed = evidence.concurrency == CheckOverlap::Overlapped
                && evidence.own_status() == CheckStatus::Red;
            if was_disturbed {
                return Ok(None);
            }
            let baseline = TestBaseline {
                first: current,
                second: None,
                retired,
            };
            return Ok(Some(baseline.compare(current)));
        }

        let Some(first) = self.results_at_base(&evidence.check, Sample::First).await? else {
            return Ok(None);
        };
        let baseline = TestBaseline {
            first: first.as_test_run(),
            second: is_at_base.then_some(current),
            retired,
        };
        let comparison = baseline.compare(current);
        // In a suite that is known to be flaky, one failure at the base does not prove that a test
        // was broken there.
        let may_excuse_flaky_test = evidence.allows_old_failures
            && plan.checks[&evidence.check].retries > 0
            && !comparison.old_failures.is_empty();
        let needs_second_sample = comparison.may_be_renamed || may_excuse_flaky_test;
        if is_at_base || !needs_second_sample {
            return Ok(Some(comparison));
        }
        let second = self
            .results_at_base(&evidence.check, Sample::Second)
            .await?;
        let baseline = TestBaseline {
            second: second.as_ref().map(BaseResults::as_test_run),
            ..baseline
        };
        Ok(Some(baseline.compare(current)))
    }

    /// Returns whether a check is red because of something that the sandbox refused it. This may
    /// run the check at the base. A failure there stays red, because it blames nobody.
    ///
    /// This removes from `evidence` the refused ports that the check serves itself at the base.
    pub(super) async fn has_failed_on_refusal(
        &self,
        evidence: &mut Evidence,
    ) -> Result<bool, Abort> {
        let base = &self.context.base;
        if evidence.refused.is_empty()
            || evidence.status() != CheckStatus::Red
            || evidence.tree == base.tree
            || !evidence.only.is_empty()
        {
            return Ok(false);
        }
        let output = self.context.journal.artifact(evidence.output).await?;
        if !evidence.refused.is_reported_in(&output) {
            return Ok(false);
        }
        let check = evidence.check.clone();
        let at_base = Box::pin(self.evidence_in_slot(&check, &[], base, Sample::First)).await?;
        evidence.refused.remove_ports_served_in(&at_base.refused);
        Ok(evidence.refused.is_reported_in(&output) && evidence.is_explained_by_refusals(&at_base))
    }

    /// Returns `None` if the check could not run at the base, or wrote no readable report there.
    async fn results_at_base(
        &self,
        check: &CheckId,
        sample: Sample,
    ) -> Result<Option<BaseResults>, Abort> {
        let evidence =
            Box::pin(self.evidence_in_slot(check, &[], &self.context.base, sample)).await?;
        let CheckOutcome::Ran(exit) = evidence.outcome else {
            return Ok(None);
        };
        let Some(digest) = evidence.tests.artifact() else {
            return Ok(None);
        };
        let json = self.context.journal.artifact(digest).await?;
        let results = serde_json::from_slice(&json).map_err(Error::unexpected)?;
        Ok(Some(BaseResults { exit, results }))
    }
}
