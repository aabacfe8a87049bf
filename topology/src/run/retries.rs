//! Updates the graph and the dependent packages when a package has to be redone.

use fixedbitset::FixedBitSet;

use super::error::TransitionError;
use super::{PackagePhase, Run};
use crate::graph::{Edge, EdgeKind};
use crate::merge::{PackageConflict, RejectedPackage};
use crate::{Failure, FailureReason, PackageId, text};

impl Run {
    /// Retries each culprit on top of the other packages' work. A test's writer is retried on its
    /// own ancestors only, where it cannot see the fix.
    pub(super) fn send_back(&mut self, blamed: &[RejectedPackage]) {
        let culprits = self.index_set(blamed.iter().map(|blame| &blame.package));
        let mut others = self.packages_where(super::PackageState::has_passed);
        others.difference_with(&self.graph.with_dependents(&culprits));
        self.withdraw(&culprits);

        let mut repairs = Vec::new();
        for blame in blamed {
            let package = &blame.package;
            let later = self.plan().index_of(package);
            let state = &mut self.packages[later];
            if blame.undoes_revision {
                state.undo_revision(blame.failure.clone());
            } else {
                state.requeue(blame.failure.clone());
            }
            if self.plan().written_by(package).next().is_none() {
                let foundation = self.without_unfixed_tests(&others, package);
                repairs.extend(foundation.ones().map(|earlier| Edge {
                    earlier,
                    later,
                    kind: EdgeKind::Repair,
                }));
            }
        }
        let is_current =
            |edge: &Edge| edge.kind != EdgeKind::Repair || !culprits.contains(edge.later);
        self.graph = self
            .graph
            .edited(is_current, repairs)
            .expect("no package that a retry builds on depends on a culprit");
    }

    /// Removes the writers of tests whose fix is missing, because `package` would fail on those
    /// tests through no fault of its own.
    fn without_unfixed_tests(&self, packages: &FixedBitSet, package: &PackageId) -> FixedBitSet {
        let plan = self.plan();
        let foreign = plan
            .checks
            .iter()
            .filter(|(id, _)| !plan.fixers(id).any(|fixer| fixer == package));
        let unfixed =
            foreign.filter(|(id, _)| !self.index_set(plan.fixers(id)).is_subset(packages));
        let writers = self.index_set(unfixed.filter_map(|(_, check)| check.written_by.as_ref()));
        packages
            .difference(&self.graph.with_descendants(&writers))
            .collect()
    }

    /// Makes the later package depend on the earlier ones, and has it redone.
    pub(super) fn order_conflict(
        &mut self,
        conflict: &PackageConflict,
    ) -> Result<(), TransitionError> {
        let PackageConflict {
            earlier,
            later,
            path,
        } = conflict;
        let index = self.plan().index_of(later);
        let needs = self.index_set(earlier);
        let edges = needs.ones().map(|earlier| Edge {
            earlier,
            later: index,
            kind: EdgeKind::Conflict,
        });
        self.graph = self
            .graph
            .edited(|_| true, edges)
            .ok_or(TransitionError::Cycle)?;
        self.withdraw(&self.index_set([later]));

        let whose = if earlier.is_empty() && self.is_rebase() {
            "the new base".to_owned()
        } else if earlier.is_empty() {
            "an ancestor".to_owned()
        } else {
            text::list(earlier, 5)
        };
        let detail = format!(
            "the change to {path} met a change by {whose}, and must be made again on top of it"
        );
        self.packages[index].requeue(Failure::new(FailureReason::Conflict, detail, None));
        Ok(())
    }

    /// Takes back these packages' changes. Whatever was built on them must pass its checks again,
    /// and a retry that only borrowed them continues without them.
    pub(super) fn withdraw(&mut self, packages: &FixedBitSet) {
        for index in self.graph.with_descendants(packages).difference(packages) {
            let state = &mut self.packages[index];
            match state.phase {
                PackagePhase::Passed => state.phase = PackagePhase::Proposed,
                PackagePhase::Reviewing => state.propose(),
                PackagePhase::Choosing => {
                    state.phase = PackagePhase::Waiting;
                    state.voided += 1;
                }
                _ => {}
            }
        }
        self.manager.is_up_to_date = false;
        for state in &mut self.packages {
            state.blocked = None;
        }

        let gone = self.graph.with_dependents(packages);
        let is_kept = |edge: &Edge| edge.kind != EdgeKind::Repair || !gone.contains(edge.earlier);
        if !self.graph.edges().all(|edge| is_kept(&edge)) {
            self.graph = self
                .graph
                .edited(is_kept, [])
                .expect("dropping edges makes no cycle");
        }
    }

    /// Returns whether the packages in `tree` include a fixer of a test that `writer` writes.
    pub(crate) fn contains_fix_for(&self, writer: &PackageId, tree: &FixedBitSet) -> bool {
        let plan = self.plan();
        plan.written_by(writer)
            .flat_map(|check| plan.fixers(check))
            .any(|fixer| tree.contains(plan.index_of(fixer)))
    }
}
