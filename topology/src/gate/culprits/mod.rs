//! Finds the packages that make a check worse than it is at base.
//!
//! Go through the packages in merge order, and keep each one unless it turns the check red. The
//! packages that are not kept are the culprits. These modules find them with few rounds of checks:
//!
//! - `probe` runs a check, or only its failing tests, on the merge of some of the packages.
//! - `guess` probes groups of packages side by side, to guess at several culprits at once.
//! - `search` confirms each guess, and bisects to find the culprits that were not guessed.
//! - `lookahead` fills free slots with the probes that the search may need next.
//!
//! Only `lookahead` knows how many slots there are, and the search never sees a result that it did
//! not ask for. So blame depends neither on timing nor on the number of jobs.

mod guess;
mod lookahead;
mod probe;
mod search;
mod steps;

use std::pin::pin;

use fixedbitset::FixedBitSet;
use futures::future::{Either, select, try_join_all};

use self::probe::Probe;
use self::search::Culprit;
use super::{GateEffects, GateResult, Interruption, MergeGate, RejectedPackage};
use crate::{ChangeKind, CheckId, CheckStatus, Event, Evidence, PackageId, Sample, text};

impl<B: GateEffects> MergeGate<'_, B> {
    /// Removes the culprits of one check after another, until the remaining packages are green. A
    /// check that is flaky, or that is not green at base, blames nobody.
    pub(super) async fn find_culprits(
        &self,
        mut checks: Vec<CheckId>,
        mut suspects: FixedBitSet,
    ) -> GateResult<Vec<RejectedPackage>, B> {
        checks.retain(|check| !self.run.evidence.is_flaky(check));
        // A visible check goes first, because failing it gets the culprit a retry.
        checks.sort_by_key(|check| self.run.plan().checks[check].hidden);
        let choices: Vec<_> = checks
            .into_iter()
            .map(|check| self.choose_probe(check, &suspects))
            .collect();
        let mut probes = try_join_all(choices).await?;

        let mut blamed = Vec::new();
        while let Some(red) = self.first_red(&probes, &suspects).await? {
            match self
                .search_if_green_at_base(&probes[red], &suspects)
                .await?
            {
                Some(culprits) => {
                    for culprit in culprits {
                        suspects.difference_with(&self.run.graph.with_descendants(&culprit.step));
                        blamed.extend(self.blame_culprit(culprit).await?);
                    }
                }
                // Tests that give unsteady results on their own may be steady in the whole suite.
                None if !probes[red].only.is_empty() => probes[red].only.clear(),
                None => drop(probes.remove(red)),
            }
        }
        Ok(blamed)
    }

    /// Returns the position of the first probe that is red on the merge of `packages`.
    async fn first_red(
        &self,
        probes: &[Probe],
        packages: &FixedBitSet,
    ) -> GateResult<Option<usize>, B> {
        let runs: Vec<_> = probes
            .iter()
            .map(|probe| self.probe(probe, packages, Sample::First))
            .collect();
        Ok(try_join_all(runs)
            .await?
            .iter()
            .position(Evidence::is_worse))
    }

    /// Searches while the check runs at base, and gives up as soon as it is not green there.
    /// Otherwise returns at least one culprit, or `None` if the probe's results are not steady.
    async fn search_if_green_at_base(
        &self,
        probe: &Probe,
        suspects: &FixedBitSet,
    ) -> GateResult<Option<Vec<Culprit>>, B> {
        let at_base = pin!(self.evidence([&probe.check], self.run.base()));
        let search = pin!(search::find_all(self, probe, suspects));
        let is_green =
            |at_base: Vec<Evidence>| at_base[0].status_against_base() == CheckStatus::Green;
        let found = match select(at_base, search).await {
            Either::Left((at_base, search)) => {
                if !is_green(at_base?) {
                    return Ok(None);
                }
                search.await?
            }
            Either::Right((found, at_base)) => {
                if !is_green(at_base.await?) {
                    return Ok(None);
                }
                found?
            }
        };
        Ok(found.filter(|culprits| !culprits.is_empty()))
    }

    async fn blame_culprit(&self, culprit: Culprit) -> GateResult<Vec<RejectedPackage>, B> {
        let Culprit {
            step,
            evidence,
            partner,
            ..
        } = culprit;
        let check = &evidence.check;
        let mut blamed = self.blame(self.responsible_packages(&step, &evidence), &evidence);
        // The culprit's next attempt must not be failed for tests that were failing before it.
        let at_base = self.evidence([check], self.run.base()).await?;
        if at_base.iter().any(Evidence::has_failure) {
            for culprit in &mut blamed {
                culprit.failure.must_pass = None;
            }
        }
        if let Some(partner) = partner {
            let [earlier, later] = [partner, step].map(|step| text::list(self.run.ids(&step), 5));
            let text = format!(
                "the changes of {earlier} and {later} each pass check {check} alone, and fail it \
                 together"
            );
            for culprit in &mut blamed {
                culprit.failure.detail = format!("{text}: {evidence}");
            }
            self.effects
                .record(Event::NoticeGiven { text })
                .map_err(Interruption::Error)?;
        }
        Ok(blamed)
    }

    /// Pairs each test's writer with each of its fixers. A test without its fix is red by design,
    /// so bisection never separates the two.
    fn tests_with_fixes(&self) -> Vec<(usize, usize)> {
        let plan = self.run.plan();
        let written = plan
            .checks
            .iter()
            .filter_map(|(id, check)| Some((id, plan.index_of(check.written_by.as_ref()?))));
        written
            .flat_map(|(id, writer)| {
                plan.fixers(id)
                    .map(move |fixer| (writer, plan.index_of(fixer)))
            })
            .collect()
    }

    /// Narrows a step down to the packages that are responsible. If tests were only lost, those are
    /// the packages that changed existing tests. Otherwise a test's fixers are responsible, not its
    /// writer.
    fn responsible_packages(&self, step: &FixedBitSet, evidence: &Evidence) -> Vec<PackageId> {
        let ties = self.tests_with_fixes();
        let is_fixer = |index: &usize| {
            ties.iter()
                .any(|&(writer, fixer)| fixer == *index && step.contains(writer))
        };
        let changed_old_tests = |index: &usize| {
            let is_writer = ties.iter().any(|(writer, _)| writer == index);
            let mut changes = self.run.packages[*index].changed_paths();
            changes.any(|changed| {
                changed.kind != ChangeKind::Added && (is_writer || changed.path.is_test())
            })
        };
        let only_lost_tests = evidence.comparison.as_ref().is_some_and(|comparison| {
            comparison.new_failures.is_empty() && !comparison.has_unexplained_exit
        });
        let droppers: FixedBitSet = step
            .ones()
            .filter(|index| only_lost_tests && changed_old_tests(index))
            .collect();
        let fixers: FixedBitSet = step.ones().filter(is_fixer).collect();
        if !droppers.is_clear() {
            self.run.ids(&droppers)
        } else if !fixers.is_clear() {
            self.run.ids(&fixers)
        } else {
            self.run.ids(step)
        }
    }
}
