//! Runs the checks that one package's change has to pass before it goes to the merge gate.

use futures::future::try_join_all;

use super::{GateEffects, MergeError, PackageChecks};
use crate::{
    CheckOutcome, CheckOverlap, Event, Evidence, Failure, FailureReason, Plan, Sample, Snapshot,
};

impl PackageChecks {
    /// Runs the checks, and returns the event that passes or fails the package. A check that gives
    /// no answer does not fail the package, and is left to the gate.
    pub async fn decide<B: GateEffects>(
        &self,
        plan: &Plan,
        base: &Snapshot,
        effects: &B,
    ) -> Result<Event, MergeError<B::Error>> {
        let tree = effects.merge(&self.packages).await?;
        let runs: Vec<_> = self
            .checks
            .iter()
            .map(|check| effects.evidence(check, &tree, Sample::First))
            .collect();
        let mut evidence = try_join_all(runs).await?;
        // A visible check goes first, because failing it gets the package a retry.
        evidence.sort_by_key(|evidence| plan.checks[&evidence.check].hidden);
        for evidence in evidence {
            if is_blameworthy(effects, base, &tree, &evidence).await? {
                let failure = Failure {
                    must_pass: Some(evidence.check.clone()),
                    ..evidence.failure(plan, "")
                };
                return Ok(Event::AttemptFailed {
                    failure,
                    violations: Vec::new(),
                });
            }
        }
        Ok(Event::PackagePassed)
    }
}

/// Returns whether a check's failure on `tree` counts against the change. It does not count if the
/// check cannot start at base either. If the check shares anything with other checks, the failure
/// has to repeat while the check runs alone.
pub(super) async fn is_blameworthy<B: GateEffects>(
    effects: &B,
    base: &Snapshot,
    tree: &Snapshot,
    evidence: &Evidence,
) -> Result<bool, B::Error> {
    if evidence.did_not_start()
        && effects
            .evidence(&evidence.check, base, Sample::First)
            .await?
            .did_not_start()
    {
        return Ok(false);
    }
    // Under `no-worse`, a failure may look new only because the result at base is out of date.
    if evidence.allows_old_failures && evidence.comparison.is_some() && evidence.has_failure() {
        let at_base = |sample| effects.evidence(&evidence.check, base, sample);
        if at_base(Sample::First).await?.reused_from.is_some()
            && at_base(Sample::Second).await?.has_failure()
        {
            return Ok(false);
        }
    }
    // A service may have been too slow only because the machine was busy.
    let needs_repeat = evidence.concurrency == CheckOverlap::Undisturbed
        || matches!(evidence.outcome, CheckOutcome::ServiceFailed(_));
    if evidence.has_failure() && needs_repeat {
        return Ok(effects
            .evidence(&evidence.check, tree, Sample::Second)
            .await?
            .has_failure());
    }
    Ok(evidence.has_failure())
}

impl Evidence {
    /// Describes this evidence as a package's failure, with `suffix` after the description.
    pub(super) fn failure(&self, plan: &Plan, suffix: &str) -> Failure {
        // A list of test names, or advice about them, reads badly with more words after it.
        let names_tests = self.comparison.is_some();
        let detail = format!("{self}{}", if names_tests { "" } else { suffix });
        let failure = Failure::new(FailureReason::CheckFailed, detail, Some(self.output));
        Failure {
            hidden: plan.checks[&self.check].hidden,
            check: Some(self.check.clone()),
            ..failure
        }
    }
}
