//! Guesses which steps break a check on their own, by probing groups of steps side by side.
//!
//! A guess can be wrong, and a culprit can be missed. That only costs time, because the search
//! confirms each guess and goes on until the check is green.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Mutex;

use fixedbitset::FixedBitSet;
use futures::FutureExt;
use futures::future::{BoxFuture, try_join_all};

use super::probe::Probe;
use super::steps::Steps;
use crate::Sample;
use crate::gate::{GateEffects, GateResult, Interruption, MergeGate};

/// A large group is split into this many parts. It is a constant, and not the number of slots, so
/// that the guesses are the same on every machine.
const PARTS: usize = 4;
/// A group of up to this many steps is not split, because three probes can tell them apart.
const SMALL_GROUP: usize = 8;

#[derive(Default)]
pub(super) struct Guesses {
    /// The steps that seem to be culprits, in order.
    pub steps: Vec<usize>,
    /// The sets of packages on which the search's own probe was run to make the guesses.
    pub probed: HashSet<FixedBitSet>,
}

/// Guesses at the culprits among steps whose merge is red. There are no guesses where bisection is
/// as quick: for a few steps, for steps that mostly build on each other, and for a check whose
/// executions have to take turns.
pub(super) async fn guess<B: GateEffects>(
    gate: &MergeGate<'_, B>,
    probe: &Probe,
    steps: &Steps<'_>,
) -> GateResult<Guesses, B> {
    let plan = gate.run.plan();
    let count = steps.len();
    if count <= PARTS
        || steps.with_ancestors([count / 2]).count_ones(..) > count.div_ceil(PARTS)
        || plan.is_exclusive(&plan.checks[&probe.check])
    {
        return Ok(Guesses::default());
    }
    let guesser = Guesser {
        gate,
        probe,
        steps,
        probed: Mutex::new(HashSet::from([steps.first(0), steps.all()])),
    };
    let steps = guesser.guess_in(0..count, probe).await?;
    let probed = guesser.probed.into_inner().expect("no holder panics");
    Ok(Guesses { steps, probed })
}

struct Guesser<'a, B> {
    gate: &'a MergeGate<'a, B>,
    probe: &'a Probe,
    steps: &'a Steps<'a>,
    probed: Mutex<HashSet<FixedBitSet>>,
}

impl<B: GateEffects> Guesser<'_, B> {
    /// Guesses at the culprits in a group that `probe` is taken to be red on.
    fn guess_in<'s>(
        &'s self,
        group: Range<usize>,
        probe: &'s Probe,
    ) -> BoxFuture<'s, GateResult<Vec<usize>, B>> {
        if group.len() <= SMALL_GROUP {
            self.guess_by_position(group, probe).boxed()
        } else {
            self.guess_in_parts(group, probe).boxed()
        }
    }

    /// Probes the parts of a group, and looks into all the red ones at once. The last part waits
    /// for the next round, because it is very likely red if the others are not.
    async fn guess_in_parts(
        &self,
        group: Range<usize>,
        probe: &Probe,
    ) -> GateResult<Vec<usize>, B> {
        let boundary = |part| group.start + group.len() * part / PARTS;
        let part = |number| boundary(number)..boundary(number + 1);
        let last = part(PARTS - 1);
        let probes: Vec<_> = (0..PARTS - 1)
            .map(|number| self.failure(part(number).collect(), probe))
            .collect();
        let failures = try_join_all(probes).await?;
        if failures.iter().all(Option::is_none) {
            let (failure, guesses) = futures::try_join!(
                self.failure(last.clone().collect(), probe),
                self.guess_in(last, probe),
            )?;
            return Ok(failure.map_or_else(Vec::new, |_| guesses));
        }

        // A part that builds on a red part would be red anyway, and so would all of its steps.
        let mut red = self.steps.first(0);
        let mut searches = Vec::new();
        for (number, failure) in failures.iter().enumerate() {
            let Some(failure) = failure else { continue };
            if self.steps.with_ancestors(part(number)).is_disjoint(&red) {
                searches.push(self.guess_in(part(number), failure));
            }
            red.union_with(&self.steps.packages(part(number)));
        }
        if self.steps.with_ancestors(last.clone()).is_disjoint(&red) {
            searches.push(self.guess_if_red(last, probe).boxed());
        }
        Ok(try_join_all(searches).await?.concat())
    }

    async fn guess_if_red(&self, group: Range<usize>, probe: &Probe) -> GateResult<Vec<usize>, B> {
        match self.failure(group.clone().collect(), probe).await? {
            Some(failure) => self.guess_in(group, &failure).await,
            None => Ok(Vec::new()),
        }
    }

    /// Finds the position of a group's only culprit in one round. For each binary digit, one probe
    /// has the steps whose position has that digit set, so the red probes spell out the position.
    async fn guess_by_position(
        &self,
        group: Range<usize>,
        probe: &Probe,
    ) -> GateResult<Vec<usize>, B> {
        let start = group.start;
        let digits: Vec<usize> = (0..)
            .map(|exponent| 1 << exponent)
            .take_while(|&digit| digit < group.len())
            .collect();
        let having = |digit: usize| {
            group
                .clone()
                .filter(move |step| (step - start) & digit != 0)
        };
        let probes: Vec<_> = digits
            .iter()
            .map(|&digit| self.failure(having(digit).collect(), probe))
            .collect();
        let failures = try_join_all(probes).await?;
        let red_digits = digits.iter().zip(failures).filter(|(_, red)| red.is_some());
        let step = start + red_digits.map(|(digit, _)| digit).sum::<usize>();
        Ok(Vec::from_iter(group.contains(&step).then_some(step)))
    }

    /// Probes these steps with the steps that they need. If that is red, returns the probe for
    /// looking closer, which leaves out any single tests that have passed. Changes that cannot be
    /// merged without the other packages give no hint.
    async fn failure(&self, steps: Vec<usize>, probe: &Probe) -> GateResult<Option<Probe>, B> {
        let packages = self.steps.with_ancestors(steps);
        let evidence = match self.gate.probe(probe, &packages, Sample::First).await {
            Err(Interruption::Conflict(_)) => return Ok(None),
            evidence => evidence?,
        };
        if probe.only == self.probe.only || evidence.only.is_empty() {
            let mut probed = self.probed.lock().expect("no holder panics");
            probed.insert(packages);
        }
        Ok(evidence.is_worse().then(|| Probe {
            check: probe.check.clone(),
            only: match evidence.only[..] {
                [] => probe.only.clone(),
                _ => evidence.tests_to_repeat(),
            },
        }))
    }
}
