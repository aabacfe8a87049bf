//! Lets a run go on without some of its packages.
//!
//! A dropped package loses its place in the graph, and its own `check` leaves the plan. Every other
//! check stays, so the merge gate and the evaluator judge what is left by the usual rules.

use std::sync::Arc;

use fixedbitset::FixedBitSet;

use super::error::TransitionError;
use super::steering::SteeringError;
use super::{PackagePhase, PackageState, Run};
use crate::{Check, CheckId, PackageId, Plan};

/// What was taken out of the plan when a package was dropped.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct DroppedChecks {
    /// The checks that the package listed.
    listed: Vec<CheckId>,
    /// The checks that belonged to the package.
    own: Vec<(CheckId, Check)>,
}

impl Run {
    /// Returns the packages that the run goes on without, in plan order.
    pub fn dropped(&self) -> Vec<PackageId> {
        let dropped = self.packages_where(PackageState::is_dropped);
        let ids = dropped.ones().map(|index| self.plan().id_at(index).clone());
        ids.collect()
    }

    /// Returns the packages that have failed and can be dropped, in merge order.
    pub fn failed_packages(&self) -> Vec<PackageId> {
        let failed = (0..self.packages.len()).filter(|&index| {
            self.has_failed(index) && self.check_droppable(self.plan().id_at(index)).is_ok()
        });
        self.ids(&failed.collect())
    }

    /// Returns whether dropping these packages would leave a criterion with no way to get evidence,
    /// so that the run could never be verified.
    pub fn dropping_loses_evidence(&self, packages: &[PackageId]) -> bool {
        let plan = self.plan();
        let dropped = self.with_packages_that_need(self.index_set(packages));
        let mut owners = plan.criteria.iter().flat_map(|it| plan.check_owners(it));
        plan.judge().is_none() && owners.any(|owner| dropped.contains(plan.index_of(owner)))
    }

    /// Checks that the run can go on without this package.
    pub fn check_droppable(&self, package: &PackageId) -> Result<(), SteeringError> {
        self.check_steerable(package)?;
        match self.package_state(package).inherited {
            Some(_) => Err(SteeringError::InEarlierResult(package.clone())),
            None => Ok(()),
        }
    }

    /// Returns the `optional` packages that have failed.
    pub(super) fn failed_optional_packages(&self) -> Vec<PackageId> {
        let mut failed = self.failed_packages();
        failed.retain(|id| self.is_dropped_if_it_fails(id));
        failed
    }

    /// Returns whether a package is `optional` in this run. A package that a revision names is not,
    /// because the user has asked for its work.
    pub(super) fn is_dropped_if_it_fails(&self, id: &PackageId) -> bool {
        let named = self.revision().map(|revision| revision.request.packages());
        self.plan().packages[id].optional
            && !named.unwrap_or_default().contains(id)
            && self.check_droppable(id).is_ok()
    }

    /// Drops the packages, and every package that lists one of them in `needs`.
    pub(super) fn drop_packages(&mut self, packages: &[PackageId]) -> Result<(), TransitionError> {
        self.require_known(packages)?;
        self.reopen()?;
        let mut dropped = self.with_packages_that_need(self.index_set(packages));
        dropped.difference_with(&self.packages_where(PackageState::is_dropped));
        self.withdraw(&dropped);
        self.graph = self.graph.without(&dropped);

        let plan = Arc::make_mut(&mut self.validated.plan);
        for index in dropped.ones() {
            let state = &mut self.packages[index];
            if state.has_passed() {
                state.phase = PackagePhase::Proposed;
            }
            state.dropped = Some(DroppedChecks {
                listed: std::mem::take(&mut plan.packages[index].checks),
                own: Vec::new(),
            });
        }
        plan.checks.retain(|id, check| {
            let owner = check.owner.as_ref();
            let owner = owner.and_then(|owner| plan.packages.get_index_of(owner));
            match owner.and_then(|index| self.packages[index].dropped.as_mut()) {
                Some(removed) => {
                    removed.own.push((id.clone(), check.clone()));
                    false
                }
                None => true,
            }
        });
        Ok(())
    }

    /// Returns the plan as it would be if no package had been dropped.
    pub(super) fn plan_with_dropped_checks(&self) -> Plan {
        let mut plan = Plan::clone(self.plan());
        for (index, state) in self.packages.iter().enumerate() {
            if let Some(DroppedChecks { listed, own }) = state.dropped.clone() {
                plan.packages[index].checks = listed;
                plan.checks.extend(own);
            }
        }
        plan
    }

    /// Adds the packages that list one of `packages` in `needs`, directly or not. A package that is
    /// only ordered after one of them, as for overlapping allowlists, can do without it.
    pub(super) fn with_packages_that_need(&self, mut packages: FixedBitSet) -> FixedBitSet {
        let plan = self.plan();
        loop {
            let count_before = packages.count_ones(..);
            for &index in self.graph.order() {
                let mut needs = plan.packages[index].needs.iter();
                if needs.any(|need| packages.contains(plan.index_of(need))) {
                    packages.insert(index);
                }
            }
            // The merge order has each package after its needs, unless they are dropped already.
            if packages.count_ones(..) == count_before {
                return packages;
            }
        }
    }
}

impl PackageState {
    /// Returns whether the run goes on without this package.
    pub fn is_dropped(&self) -> bool {
        self.dropped.is_some()
    }
}
