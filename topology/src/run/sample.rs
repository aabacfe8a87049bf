//! Tries a few of a plan's items first, and estimates what the others will cost.
//!
//! A sample is the first part of an ordinary run. Only the sample's packages may start, and the run
//! halts when they have ended. Resuming it starts the others, so no work is paid for twice.

use std::collections::HashSet;
use std::fmt;

use fixedbitset::FixedBitSet;

use super::{PackageStatus, Run};
use crate::{Event, PackageId, Plan, Role, Usd, text};

/// Why a plan cannot be sampled.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum SampleError {
    /// No package came from a table with `each`.
    #[error("the plan has no package with `each`, so it has no items to take a sample of")]
    NoItems,
    /// A manager decides which packages start.
    #[error("a manager chooses the work of this plan, so it cannot be limited to a sample")]
    HasManager,
}

/// The packages that may start while a run is limited to its sample.
#[derive(Debug, Clone)]
pub(super) struct OpenSample {
    packages: FixedBitSet,
    /// Whether the run has halted because these packages have ended.
    has_ended: bool,
}

/// What the items of a sample suggest about the items that have not started.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct CostEstimate {
    /// How many items were tried.
    pub tried: usize,
    /// How many of those passed.
    pub passed: usize,
    /// How many items of the same tables have not started.
    pub remaining: usize,
    /// What the remaining items cost at the average of their table's sample.
    pub expected: Usd,
    /// What they cost if each is like the cheapest item of its table's sample.
    pub low: Usd,
    /// What they cost if each is like the most expensive one.
    pub high: Usd,
    /// How many other packages have not started. The sample says nothing about their cost.
    pub unestimated: usize,
}

impl Plan {
    /// Chooses up to `size` items of each table with `each`, and the packages that they need. The
    /// list is empty if that would be the whole plan.
    ///
    /// The items are spread evenly over the table, because neighbouring files tend to be alike.
    pub fn choose_sample(&self, size: usize) -> Result<Vec<PackageId>, SampleError> {
        if self.topology.rules().has_manager {
            return Err(SampleError::HasManager);
        }
        let groups = self.item_groups();
        if groups.is_empty() {
            return Err(SampleError::NoItems);
        }
        let graph = self.graph().expect("a validated plan has a graph");
        let mut unchosen_items = FixedBitSet::with_capacity(self.packages.len());
        unchosen_items.extend(groups.values().flatten().map(|id| self.index_of(id)));
        let mut groups: Vec<Vec<usize>> = groups
            .values()
            .map(|items| items.iter().map(|id| self.index_of(id)).collect())
            .collect();
        groups.sort_by_key(|items| graph.rank(items[0]));

        let mut chosen = FixedBitSet::with_capacity(self.packages.len());
        for items in groups {
            let size = size.min(items.len());
            let spread = (0..size).map(|part| items[(2 * part + 1) * items.len() / (2 * size)]);
            // An item cannot be tried before the items that it comes after. If the items have to
            // take turns, the first ones are used.
            let mut count = 0;
            for index in spread.chain(items.iter().copied()) {
                let ancestors = graph.ancestors(index);
                if count < size && !chosen[index] && ancestors.is_disjoint(&unchosen_items) {
                    chosen.union_with(ancestors);
                    chosen.insert(index);
                    unchosen_items.remove(index);
                    count += 1;
                }
            }
        }
        if chosen.is_full() {
            return Ok(Vec::new());
        }
        Ok(chosen
            .ones()
            .map(|index| self.id_at(index).clone())
            .collect())
    }
}

impl OpenSample {
    /// Returns `None` if the run is not limited to a sample.
    pub fn new(plan: &Plan, sample: &[PackageId]) -> Option<Self> {
        let indexes = sample
            .iter()
            .filter_map(|id| plan.packages.get_index_of(id));
        (!sample.is_empty()).then(|| Self {
            packages: indexes.collect(),
            has_ended: false,
        })
    }
}

impl Run {
    /// Returns whether a package may not start, because the run is limited to its sample.
    pub(super) fn is_outside_sample(&self, index: usize) -> bool {
        let sample = self.sample.as_ref();
        sample.is_some_and(|sample| !sample.packages.contains(index))
    }

    /// Returns the event that halts a run whose sample has ended. Call this when no package can
    /// start. It returns `None` if the sample is not what keeps the other packages from starting.
    pub(crate) fn halt_after_sample(&self) -> Option<Event> {
        self.sample.as_ref()?;
        let is_held_back = |(index, status): (usize, &PackageStatus)| {
            *status == PackageStatus::Waiting && self.is_outside_sample(index)
        };
        if !self.package_statuses().iter().enumerate().any(is_held_back) {
            return None;
        }
        Some(Event::RunHalted {
            cause: format!("the sample is done. {}", self.cost_estimate()?),
            output: None,
        })
    }

    /// Notes that the merge gate halts the run, which may be because the sample has ended.
    pub(super) fn note_halt_by_gate(&mut self) {
        if self.halt_after_sample().is_some()
            && let Some(sample) = &mut self.sample
        {
            sample.has_ended = true;
        }
    }

    /// Lets every package start once the run has finished with the sample's result. Until then the
    /// user has not seen the estimate, so resuming an interrupted run must not spend more.
    pub(super) fn close_ended_sample(&mut self) {
        self.sample.take_if(|sample| sample.has_ended);
    }

    /// Estimates the cost of the items that have not started. Returns `None` unless the run was
    /// started with a sample.
    pub fn cost_estimate(&self) -> Option<CostEstimate> {
        let sample: HashSet<&PackageId> = self.validated.sample.iter().collect();
        if sample.is_empty() {
            return None;
        }
        let is_remaining =
            |id: &&PackageId| !sample.contains(id) && self.package_state(id).launches == 0;
        let mut estimate = CostEstimate::default();
        for items in self.plan().item_groups().into_values() {
            let tried = items
                .iter()
                .filter(|id| self.package_state(id).launches > 0);
            let cost = |id: &&PackageId| self.cost_of(&Role::Worker((*id).clone())).usd.micros();
            let costs: Vec<u64> = tried.clone().map(cost).collect();
            let Some((&low, &high)) = costs.iter().min().zip(costs.iter().max()) else {
                continue;
            };
            let average = costs.iter().sum::<u64>() / costs.len() as u64;
            let remaining = items.iter().copied().filter(is_remaining).count();
            let for_remaining = |each: u64| Usd::from_micros(each.saturating_mul(remaining as u64));
            estimate = CostEstimate {
                tried: estimate.tried + costs.len(),
                passed: estimate.passed
                    + tried
                        .filter(|id| self.package_state(id).has_passed())
                        .count(),
                remaining: estimate.remaining + remaining,
                expected: estimate.expected + for_remaining(average),
                low: estimate.low + for_remaining(low),
                high: estimate.high + for_remaining(high),
                unestimated: 0,
            };
        }
        let not_started = self.plan().packages.keys().filter(is_remaining).count();
        estimate.unestimated = not_started - estimate.remaining;
        Some(estimate)
    }
}

impl fmt::Display for CostEstimate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} of {} passed.",
            self.passed,
            text::count(self.tried, "item")
        )?;
        if self.remaining > 0 {
            let remaining = text::count(self.remaining, "item");
            write!(
                f,
                " The remaining {remaining} would cost about {}",
                self.expected
            )?;
            if self.low != self.high {
                write!(f, " ({} to {})", self.low, self.high)?;
            }
            f.write_str(".")?;
        }
        if self.unestimated > 0 {
            let others = text::count(self.unestimated, "other package");
            write!(f, " The sample does not show the cost of {others}.")?;
        }
        Ok(())
    }
}
