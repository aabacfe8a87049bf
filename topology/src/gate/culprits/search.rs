//! Goes through the steps in merge order, and removes each one that turns the check red.
//!
//! A step is a culprit only if, after it has been singled out, new executions show that the check
//! is green with the steps before it, and red once it is added.

use std::collections::{HashSet, VecDeque};

use fixedbitset::FixedBitSet;

use super::guess::{Guesses, guess};
use super::lookahead::{Lookahead, Request};
use super::probe::Probe;
use super::steps::Steps;
use crate::gate::{GateEffects, GateResult, Interruption, MergeGate};
use crate::{CheckStatus, Event, Evidence, Sample};

/// A step that turns a check red.
pub(super) struct Culprit {
    pub step: FixedBitSet,
    /// The red result with this step, and with no other culprit.
    pub evidence: Evidence,
    /// If the step is green alone, an earlier step with which it is red.
    pub partner: Option<FixedBitSet>,
    position: usize,
    /// The step's packages, and those that they need.
    alone: FixedBitSet,
}

/// Finds the culprits among suspects whose merge is red. Returns `None` if a result changes when
/// its probe is repeated.
pub(super) async fn find_all<B: GateEffects>(
    gate: &MergeGate<'_, B>,
    probe: &Probe,
    suspects: &FixedBitSet,
) -> GateResult<Option<Vec<Culprit>>, B> {
    let steps = Steps::new(gate.run, suspects, &gate.tests_with_fixes());
    let Guesses {
        steps: guesses,
        probed,
    } = guess(gate, probe, &steps).await?;
    let search = Search {
        gate,
        lookahead: Lookahead::new(gate, probe),
        steps,
        cleared: 0,
        guesses: guesses.into(),
        probed,
    };
    search.run().await
}

struct Search<'a, B: GateEffects> {
    gate: &'a MergeGate<'a, B>,
    lookahead: Lookahead<'a, B>,
    /// The suspects, without the culprits that have been found.
    steps: Steps<'a>,
    /// The merge of this many steps is known to be green.
    cleared: usize,
    /// The guesses that have not been tested yet.
    guesses: VecDeque<usize>,
    /// The sets of packages that were probed to make the guesses.
    probed: HashSet<FixedBitSet>,
}

impl<B: GateEffects> Search<'_, B> {
    async fn run(mut self) -> GateResult<Option<Vec<Culprit>>, B> {
        if !self.probed.is_empty() {
            let repeat = (self.steps.all(), Sample::Second);
            if !self.get(repeat, self.upcoming()).await?.is_worse() {
                return Ok(None);
            }
        }
        let mut culprits = Vec::new();
        let mut has_bisected = false;
        while self.cleared < self.steps.len() {
            self.guesses.retain(|&guess| !self.steps.is_removed(guess));
            let end = self.guesses.front().copied().unwrap_or(self.steps.len());
            let before = self.request_before_guess(&self.steps, end);
            let before = self.get(before, self.upcoming()).await?;
            if before.is_worse() {
                let Some(culprit) = self.find_by_bisection(end).await? else {
                    return Ok(None);
                };
                culprits.push(culprit);
                has_bisected = true;
                continue;
            }
            if self.guesses.is_empty() {
                break;
            }
            let with = self.new_execution(self.steps.first(end + 1));
            let with = self.get(with, self.upcoming()).await?;
            self.guesses.pop_front();
            if !with.is_worse() {
                self.cleared = end + 1;
            } else if before.status_against_base() == CheckStatus::Green {
                culprits.push(self.remove_culprit(end, with));
            }
        }
        // The guesses assume that each culprit is red alone. If they have missed one, that is in
        // doubt for all of them.
        if has_bisected {
            self.find_partners(&mut culprits).await?;
        }
        Ok(Some(culprits))
    }

    /// Finds the next culprit among the first `red` steps, whose merge is red.
    async fn find_by_bisection(&mut self, red: usize) -> GateResult<Option<Culprit>, B> {
        if red <= self.cleared {
            return Ok(None);
        }
        let step = self.bisect(self.cleared, red, &self.steps.first(0)).await?;
        let mut rest = self.steps.clone();
        rest.remove(step);
        let with = (self.steps.first(step + 1), Sample::Second);
        let without = (self.steps.first(step), Sample::Second);
        let alone = (self.steps.with_ancestors([step]), Sample::First);
        let mut later = vec![without.clone(), alone];
        later.extend(self.upcoming_for(rest));

        let with = self.get(with, later.clone()).await?;
        if !with.is_worse() {
            return Ok(None);
        }
        if self.get(without, later).await?.status_against_base() != CheckStatus::Green {
            return Ok(None);
        }
        Ok(Some(self.remove_culprit(step, with)))
    }

    async fn find_partners(&mut self, culprits: &mut [Culprit]) -> GateResult<(), B> {
        let each_alone: Vec<Request> = culprits
            .iter()
            .map(|culprit| (culprit.alone.clone(), Sample::First))
            .collect();
        for (number, culprit) in culprits.iter_mut().enumerate() {
            culprit.partner = match self.find_partner(culprit, &each_alone[number..]).await {
                Err(Interruption::Conflict(_)) => None,
                partner => partner?,
            };
        }
        Ok(())
    }

    /// For a culprit that is green alone, finds the earlier step with which it is red. Returns
    /// `None` if it is red alone, or if it takes more than one other step to make it so.
    async fn find_partner(
        &mut self,
        culprit: &Culprit,
        later: &[Request],
    ) -> GateResult<Option<FixedBitSet>, B> {
        let alone = (culprit.alone.clone(), Sample::First);
        let status = self
            .lookahead
            .get(&alone, later)
            .await?
            .status_against_base();
        if status != CheckStatus::Green || culprit.position == 0 {
            return Ok(None);
        }
        let partner = self.bisect(0, culprit.position, &culprit.alone).await?;
        let pair = (
            &self.steps.with_ancestors([partner]) | &culprit.alone,
            Sample::First,
        );
        let is_red = self.lookahead.get(&pair, later).await?.is_worse();
        Ok(is_red.then(|| self.steps.packages([partner])))
    }

    /// Returns the step that turns the check red, given that it is green with the first `green`
    /// steps and red with the first `red`. Every probe also has the packages in `extra`.
    async fn bisect(
        &mut self,
        mut green: usize,
        mut red: usize,
        extra: &FixedBitSet,
    ) -> GateResult<usize, B> {
        while red - green > 1 {
            let mut requests: Vec<Request> = midpoints(green, red)
                .take(self.lookahead.slots)
                .map(|count| (&self.steps.first(count) | extra, Sample::First))
                .collect();
            let middle = requests.remove(0);
            if self.get(middle, requests).await?.is_worse() {
                red = green.midpoint(red);
            } else {
                green = green.midpoint(red);
            }
        }
        Ok(green)
    }

    fn remove_culprit(&mut self, position: usize, evidence: Evidence) -> Culprit {
        let culprit = Culprit {
            step: self.steps.packages([position]),
            evidence,
            partner: None,
            position,
            alone: self.steps.with_ancestors([position]),
        };
        self.steps.remove(position);
        self.cleared = position + 1;
        culprit
    }

    /// Asks for the steps before a guess. If `end` is past the last step, this asks for all the
    /// remaining packages, which the gate needs a result for in any case.
    fn request_before_guess(&self, steps: &Steps, end: usize) -> Request {
        if end == steps.len() {
            (steps.all(), Sample::First)
        } else {
            self.new_execution(steps.first(end))
        }
    }

    /// Asks for an execution that no guess was made from, so that one stray result cannot both
    /// suggest a culprit and confirm it.
    fn new_execution(&self, packages: FixedBitSet) -> Request {
        if self.probed.contains(&packages) {
            (packages, Sample::Second)
        } else {
            (packages, Sample::First)
        }
    }

    /// Returns the next probes that the search needs if all the guesses are right.
    fn upcoming(&self) -> Vec<Request> {
        self.upcoming_for(self.steps.clone())
    }

    fn upcoming_for(&self, mut steps: Steps) -> Vec<Request> {
        let mut requests = Vec::new();
        for &guess in self.guesses.iter().take(self.lookahead.slots) {
            if !steps.is_removed(guess) {
                requests.push(self.request_before_guess(&steps, guess));
                requests.push(self.new_execution(steps.first(guess + 1)));
                steps.remove(guess);
            }
        }
        if self.guesses.len() <= self.lookahead.slots {
            requests.push(self.request_before_guess(&steps, steps.len()));
        }
        requests
    }

    /// Waits for a probe, and records its result as a step of the search.
    async fn get(&mut self, needed: Request, later: Vec<Request>) -> GateResult<Evidence, B> {
        let evidence = self.lookahead.get(&needed, &later).await?;
        let mut packages = self.gate.run.ids(&needed.0);
        let step = Event::BisectionStepped {
            check: evidence.check.clone(),
            packages: packages.len(),
            last: packages.pop(),
            status: evidence.status_against_base(),
        };
        self.gate
            .effects
            .record(step)
            .map_err(Interruption::Error)?;
        Ok(evidence)
    }
}

/// Lists every point that a bisection between `green` and `red` can probe, level by level.
fn midpoints(green: usize, red: usize) -> impl Iterator<Item = usize> {
    let mut ranges = VecDeque::from([(green, red)]);
    std::iter::from_fn(move || {
        let (green, red) = ranges.pop_front()?;
        let middle = green.midpoint(red);
        let halves = [(green, middle), (middle, red)];
        ranges.extend(halves.into_iter().filter(|(green, red)| red - green > 1));
        Some(middle)
    })
}
