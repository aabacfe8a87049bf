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
    /// The sets of packages whose results the guesses rest on.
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
    let steps = guesser.guess_in(0..count).await?;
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
    /// Guesses at the culprits in a group that is taken to be red.
    fn guess_in(&self, group: Range<usize>) -> BoxFuture<'_, GateResult<Vec<usize>, B>> {
        if group.len() <= SMALL_GROUP {
            self.guess_by_position(group).boxed()
        } else {
            self.guess_in_parts(group).boxed()
        }
    }

    /// Probes the parts of a group, and looks into all the red ones at once.
    async fn guess_in_parts(&self, group: Range<usize>) -> GateResult<Vec<usize>, B> {
        let boundary = |part| group.start + group.len() * part / PARTS;
        let part = |number| boundary(number)..boundary(number + 1);
        let last = part(PARTS - 1);
        let probes: Vec<_> = (0..PARTS - 1)
            .map(|number| self.is_red(part(number).collect()))
            .collect();
        let are_red = try_join_all(probes).await?;
        if !are_red.contains(&true) {
            return self.guess_in(last).await;
        }

        // A part that builds on a red part would be red anyway, and so would all of its steps.
        let builds_on = |part: Range<usize>, red_steps: &[usize]| {
            let red = self.steps.packages(red_steps.iter().copied());
            !self.steps.with_ancestors(part).is_disjoint(&red)
        };
        let mut red_steps = Vec::new();
        let mut searches = Vec::new();
        for number in (0..PARTS - 1).filter(|&number| are_red[number]) {
            if !builds_on(part(number), &red_steps) {
                searches.push(self.guess_in(part(number)));
            }
            red_steps.extend(part(number));
        }
        if !builds_on(last.clone(), &red_steps) {
            searches.push(self.guess_if_red(last).boxed());
        }
        Ok(try_join_all(searches).await?.concat())
    }

    async fn guess_if_red(&self, group: Range<usize>) -> GateResult<Vec<usize>, B> {
        if self.is_red(group.clone().collect()).await? {
            self.guess_in(group).await
        } else {
            Ok(Vec::new())
        }
    }

    /// Finds the position of a group's only culprit in one round. For each binary digit, one probe
    /// has the steps whose position has that digit set, so the red probes spell out the position.
    async fn guess_by_position(&self, group: Range<usize>) -> GateResult<Vec<usize>, B> {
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
            .map(|&digit| self.is_red(having(digit).collect()))
            .collect();
        // The group's own result is usually known. If it was only assumed, it is checked here.
        let (is_group_red, are_red) =
            futures::try_join!(self.is_red(group.clone().collect()), try_join_all(probes))?;
        let red_digits = digits.iter().zip(are_red).filter(|(_, is_red)| *is_red);
        let step = start + red_digits.map(|(digit, _)| digit).sum::<usize>();
        Ok(Vec::from_iter(
            (is_group_red && group.contains(&step)).then_some(step),
        ))
    }

    /// Probes these steps with the steps that they need. Changes that cannot be merged without the
    /// other packages give no hint.
    async fn is_red(&self, steps: Vec<usize>) -> GateResult<bool, B> {
        let packages = self.steps.with_ancestors(steps);
        let evidence = self.gate.probe(self.probe, &packages, Sample::First).await;
        self.probed
            .lock()
            .expect("no holder panics")
            .insert(packages);
        match evidence {
            Ok(evidence) => Ok(evidence.is_worse()),
            Err(Interruption::Conflict(_)) => Ok(false),
            Err(error) => Err(error),
        }
    }
}
