//! Builds a plan's dependency graph.

use indexmap::IndexMap;

use super::{Package, Plan};
use crate::PackageId;
use crate::graph::{Edge, EdgeKind, Graph};

/// Returns an edge for each entry of each package's `needs`.
pub(super) fn stated_needs(packages: &IndexMap<PackageId, Package>) -> impl Iterator<Item = Edge> {
    packages.values().enumerate().flat_map(|(later, package)| {
        let needs = package
            .needs
            .iter()
            .filter_map(|need| packages.get_index_of(need));
        needs.map(move |earlier| Edge {
            earlier,
            later,
            kind: EdgeKind::Stated,
        })
    })
}

impl Plan {
    /// Builds the graph from the stated needs, the overlaps and the topology. Returns `None` for a
    /// plan that validation would have refused.
    pub(crate) fn graph(&self) -> Option<Graph> {
        let mut overlaps = Vec::new();
        for overlap in &self.overlaps {
            overlaps.push(Edge {
                earlier: self.packages.get_index_of(&overlap.earlier)?,
                later: self.packages.get_index_of(&overlap.later)?,
                kind: EdgeKind::Overlap,
            });
        }
        let edges = stated_needs(&self.packages).chain(overlaps);
        let graph = Graph::new(self.packages.len(), edges).ok()?;
        if !self.topology.rules().is_serial {
            return Some(graph);
        }
        let chain = graph.order().windows(2).map(|pair| Edge {
            earlier: pair[0],
            later: pair[1],
            kind: EdgeKind::Topology,
        });
        graph.edited(|_| true, chain)
    }
}
