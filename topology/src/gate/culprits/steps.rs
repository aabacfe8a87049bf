//! The suspects in merge order, and the sets of them that can be merged for a probe.

use fixedbitset::FixedBitSet;

use crate::Run;
use crate::graph::Graph;

/// The suspects, split into steps. A step is one package, or several that must not be separated.
/// Each step comes after the steps that it needs, and is identified by its position.
#[derive(Clone)]
pub(super) struct Steps<'a> {
    graph: &'a Graph,
    steps: Vec<Vec<usize>>,
}

impl<'a> Steps<'a> {
    /// Keeps each pair in `together` in one step, and leaves out steps that change nothing.
    pub fn new(run: &'a Run, suspects: &FixedBitSet, together: &[(usize, usize)]) -> Self {
        let graph = &run.graph;
        let has_change = |&package: &usize| run.packages[package].changed_paths().next().is_some();
        let mut steps = graph.steps(suspects, together);
        steps.retain(|step| step.iter().any(has_change));
        Self { graph, steps }
    }

    pub fn len(&self) -> usize {
        self.steps.len()
    }

    /// Returns the packages of these steps.
    pub fn packages(&self, steps: impl IntoIterator<Item = usize>) -> FixedBitSet {
        // Sets are equal only if their capacities are, so every set gets the same.
        let mut packages = FixedBitSet::with_capacity(self.graph.order().len());
        for step in steps {
            packages.extend(self.steps[step].iter().copied());
        }
        packages
    }

    /// Returns the packages of the first `count` steps.
    pub fn first(&self, count: usize) -> FixedBitSet {
        self.packages(0..count)
    }

    /// Returns the packages of all steps.
    pub fn all(&self) -> FixedBitSet {
        self.first(self.len())
    }

    /// Returns the packages of these steps, and of every step that they need.
    pub fn with_ancestors(&self, steps: impl IntoIterator<Item = usize>) -> FixedBitSet {
        let mut needed = self.packages(steps);
        let mut taken = Vec::new();
        for (position, step) in self.steps.iter().enumerate().rev() {
            if step.iter().any(|&package| needed.contains(package)) {
                for &package in step {
                    needed.union_with(self.graph.ancestors(package));
                }
                taken.push(position);
            }
        }
        self.packages(taken)
    }

    /// Takes out a step's packages and their descendants. The steps keep their positions, so some
    /// become empty.
    pub fn remove(&mut self, step: usize) {
        let gone = self.graph.with_descendants(&self.packages([step]));
        for step in &mut self.steps {
            step.retain(|&package| !gone.contains(package));
        }
    }

    /// Returns whether all the packages of a step have been taken out.
    pub fn is_removed(&self, step: usize) -> bool {
        self.steps[step].is_empty()
    }
}
