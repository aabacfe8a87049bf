//! Runs a check, or only the tests that have failed, on the merge of some of the packages.

use fixedbitset::FixedBitSet;

use crate::gate::{GateEffects, GateResult, Interruption, MergeGate};
use crate::{CheckId, Evidence, Sample};

/// What the search runs to find out whether some packages break a check.
pub(super) struct Probe {
    pub check: CheckId,
    /// The tests to run with the check's `only` command. If this is empty, the whole check runs.
    pub only: Vec<String>,
}

impl<B: GateEffects> MergeGate<'_, B> {
    /// Chooses to run just the failing tests, if the check can do that and if they then behave as
    /// they do in the whole suite: they fail with the suspects, and pass without them.
    pub(super) async fn choose_probe(
        &self,
        check: CheckId,
        suspects: &FixedBitSet,
    ) -> GateResult<Probe, B> {
        let mut probe = Probe {
            check,
            only: Vec::new(),
        };
        if self.run.plan().checks[&probe.check].only.is_none() {
            return Ok(probe);
        }
        let whole = self.probe(&probe, suspects, Sample::First).await?;
        probe.only = whole.tests_to_repeat();
        let nobody = FixedBitSet::new();
        let (with, without) = futures::try_join!(
            self.probe(&probe, suspects, Sample::First),
            self.probe(&probe, &nobody, Sample::First),
        )?;
        if with.only.is_empty() || !with.is_worse() || without.is_worse() {
            probe.only.clear();
        }
        Ok(probe)
    }

    /// Runs the probe on the merge of `packages`. If the `only` command writes no report there,
    /// the whole check runs instead.
    pub(super) async fn probe(
        &self,
        Probe { check, only }: &Probe,
        packages: &FixedBitSet,
        sample: Sample,
    ) -> GateResult<Evidence, B> {
        let tree = self.merge(packages).await?;
        if !only.is_empty() {
            let evidence = self.effects.evidence_for(check, only, &tree, sample);
            let evidence = evidence.await.map_err(Interruption::Error)?;
            if evidence.comparison.is_some() {
                return Ok(evidence);
            }
        }
        let evidence = self.effects.evidence(check, &tree, sample);
        evidence.await.map_err(Interruption::Error)
    }
}
