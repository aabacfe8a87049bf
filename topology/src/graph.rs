//! The dependency graph and its merge order. Here a package is identified by its index in the plan.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use fixedbitset::FixedBitSet;
use indexmap::IndexSet;
use petgraph::Direction::{Incoming, Outgoing};
use petgraph::algo::condensation;
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::{Dfs, EdgeFiltered, EdgeRef, Walker};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Why one package comes after another.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum EdgeKind {
    /// The later package lists the earlier one in `needs`.
    Stated,
    /// The allowlists of the two packages could match the same path.
    Overlap,
    /// The topology takes one package at a time.
    Topology,
    /// The user let one package write a path that the other may write too.
    Approval,
    /// The two packages changed the same lines.
    Conflict,
    /// The later package is being retried on top of the earlier one's work, but does not fail if
    /// the earlier one does.
    Repair,
}

/// A dependency between two packages.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Edge {
    /// The index of the package that is needed.
    pub earlier: usize,
    /// The index of the package that needs it.
    pub later: usize,
    /// The reason for the dependency.
    pub kind: EdgeKind,
}

/// An acyclic graph of packages, with its merge order and each package's ancestors.
#[derive(Debug, Clone)]
pub struct Graph {
    /// Clones share this field and the next, because both can have an entry for every pair of
    /// packages.
    dag: Arc<DiGraph<(), EdgeKind>>,
    ancestors: Arc<[FixedBitSet]>,
    order: Vec<usize>,
    rank: Vec<usize>,
    by_urgency: Vec<usize>,
}

impl Graph {
    /// Builds a graph of `count` packages. The error is a cycle, in which each package needs the
    /// next.
    pub fn new(count: usize, edges: impl IntoIterator<Item = Edge>) -> Result<Self, Vec<usize>> {
        let mut dag = DiGraph::new();
        for _ in 0..count {
            dag.add_node(());
        }
        dag.extend_with_edges(
            edges
                .into_iter()
                .map(|edge| (edge.earlier as u32, edge.later as u32, edge.kind)),
        );
        let order = sorted(&dag, |node| node);
        if order.len() < count {
            return Err(cycle(&dag, &order));
        }

        let mut rank = vec![0; count];
        let mut ancestors = vec![FixedBitSet::new(); count];
        for (position, &node) in order.iter().enumerate() {
            rank[node] = position;
            let mut inherited = FixedBitSet::with_capacity(count);
            for need in dag.neighbors_directed(NodeIndex::new(node), Incoming) {
                inherited.union_with(&ancestors[need.index()]);
                inherited.insert(need.index());
            }
            ancestors[node] = inherited;
        }

        let mut remaining = vec![0; count];
        for &node in order.iter().rev() {
            remaining[node] = dag
                .neighbors(NodeIndex::new(node))
                .map(|next| remaining[next.index()] + 1)
                .max()
                .unwrap_or(0);
        }
        let mut by_urgency = order.clone();
        by_urgency.sort_by_key(|&node| Reverse(remaining[node]));
        Ok(Self {
            dag: dag.into(),
            ancestors: ancestors.into(),
            order,
            rank,
            by_urgency,
        })
    }

    /// Returns a copy that has the edges which `keep` accepts, plus `more`. Returns `None` if the
    /// copy would have a cycle.
    pub fn edited(
        &self,
        keep: impl Fn(&Edge) -> bool,
        more: impl IntoIterator<Item = Edge>,
    ) -> Option<Self> {
        Self::new(self.order.len(), self.edges().filter(keep).chain(more)).ok()
    }

    /// Returns a copy in which `nodes` have no edges. The other packages stay in the same order.
    pub(crate) fn without(&self, nodes: &FixedBitSet) -> Self {
        if nodes.is_clear() {
            return self.clone();
        }
        // For each package, the nearest remaining packages that it follows by way of `nodes`.
        let mut bridged = vec![FixedBitSet::with_capacity(self.order.len()); self.order.len()];
        for &node in &self.order {
            let incoming = self.dag.edges_directed(NodeIndex::new(node), Incoming);
            for edge in incoming.filter(|edge| *edge.weight() != EdgeKind::Repair) {
                let need = edge.source().index();
                if nodes.contains(need) {
                    let through_need = bridged[need].clone();
                    bridged[node].union_with(&through_need);
                } else if nodes.contains(node) {
                    bridged[node].insert(need);
                }
            }
        }
        let remaining = self.order.iter().filter(|&&node| !nodes.contains(node));
        let bridges = remaining.flat_map(|&later| {
            bridged[later].ones().map(move |earlier| Edge {
                earlier,
                later,
                kind: EdgeKind::Overlap,
            })
        });
        let is_kept = |edge: &Edge| !nodes.contains(edge.earlier) && !nodes.contains(edge.later);
        self.edited(is_kept, bridges)
            .expect("each bridge replaces a path, and so makes no cycle")
    }

    /// Returns the edges that do not follow from the plan.
    pub(crate) fn edges_added_by_run(&self) -> impl Iterator<Item = Edge> {
        self.edges().filter(|edge| {
            matches!(
                edge.kind,
                EdgeKind::Conflict | EdgeKind::Repair | EdgeKind::Approval
            )
        })
    }

    /// Returns every edge. Two packages can be connected by several edges of different kinds.
    pub fn edges(&self) -> impl Iterator<Item = Edge> {
        self.dag.edge_references().map(|edge| Edge {
            earlier: edge.source().index(),
            later: edge.target().index(),
            kind: *edge.weight(),
        })
    }

    /// Returns the merge order, which is topological with ties broken by plan order.
    pub fn order(&self) -> &[usize] {
        &self.order
    }

    /// Returns a package's position in the merge order.
    pub fn rank(&self, node: usize) -> usize {
        self.rank[node]
    }

    /// Returns the packages with the longest chain of dependents first.
    pub(crate) fn by_urgency(&self) -> &[usize] {
        &self.by_urgency
    }

    /// Returns a package's direct dependencies.
    pub fn needs(&self, node: usize) -> impl Iterator<Item = usize> {
        self.dag
            .neighbors_directed(NodeIndex::new(node), Incoming)
            .map(NodeIndex::index)
    }

    /// Returns a package's direct and indirect dependencies.
    pub fn ancestors(&self, node: usize) -> &FixedBitSet {
        &self.ancestors[node]
    }

    /// Returns the given packages in merge order.
    pub(crate) fn in_order(&self, nodes: &FixedBitSet) -> Vec<usize> {
        let mut nodes: Vec<usize> = nodes.ones().collect();
        nodes.sort_by_key(|&node| self.rank[node]);
        nodes
    }

    /// Returns `nodes`, plus every package whose tree contains the change of one of them.
    pub(crate) fn with_descendants(&self, nodes: &FixedBitSet) -> FixedBitSet {
        (0..self.order.len())
            .filter(|&node| nodes.contains(node) || !self.ancestors[node].is_disjoint(nodes))
            .collect()
    }

    /// Returns `nodes`, plus every package that cannot do without one of them. Unlike
    /// [`Self::with_descendants`], this does not follow [`EdgeKind::Repair`] edges.
    pub(crate) fn with_dependents(&self, nodes: &FixedBitSet) -> FixedBitSet {
        let required = EdgeFiltered::from_fn(&*self.dag, |edge| *edge.weight() != EdgeKind::Repair);
        let mut walk = Dfs::empty(&required);
        walk.stack.extend(nodes.ones().map(NodeIndex::new));
        walk.iter(&required).map(NodeIndex::index).collect()
    }

    /// Splits `nodes` into the steps of a bisection. Each pair in `together` ends up in one step,
    /// along with every package between the two, and each step comes after the steps that it needs.
    pub fn steps(&self, nodes: &FixedBitSet, together: &[(usize, usize)]) -> Vec<Vec<usize>> {
        let mut tied = self.dag.map(|node, _| node.index(), |_, _| ());
        tied.extend_with_edges(
            together
                .iter()
                .flat_map(|&(a, b)| [(a as u32, b as u32), (b as u32, a as u32)]),
        );
        let among = tied.filter_map(
            |_, &node| nodes.contains(node).then_some(node),
            |_, ()| Some(()),
        );
        let steps = condensation(among, true);
        let members = |step| &steps[NodeIndex::new(step)];
        let order = sorted(&steps, |step| {
            members(step).iter().map(|&node| self.rank[node]).min()
        });
        order
            .into_iter()
            .map(|step| members(step).clone())
            .collect()
    }
}

/// Sorts topologically, always taking the ready node with the smallest key. Nodes on or after a
/// cycle are left out.
fn sorted<N, E, K: Ord>(dag: &DiGraph<N, E>, key: impl Fn(usize) -> K) -> Vec<usize> {
    let mut unmet: Vec<usize> = dag
        .node_indices()
        .map(|node| dag.neighbors_directed(node, Incoming).count())
        .collect();
    let entry = |node| Reverse((key(node), node));
    let mut ready: BinaryHeap<_> = (0..unmet.len())
        .filter(|&node| unmet[node] == 0)
        .map(entry)
        .collect();
    let mut order = Vec::with_capacity(unmet.len());
    while let Some(Reverse((_, node))) = ready.pop() {
        order.push(node);
        for next in dag.neighbors_directed(NodeIndex::new(node), Outgoing) {
            unmet[next.index()] -= 1;
            if unmet[next.index()] == 0 {
                ready.push(entry(next.index()));
            }
        }
    }
    order
}

/// Finds a cycle. Every node that could not be sorted needs another such node, so following those
/// needs must lead to a loop.
fn cycle(dag: &DiGraph<(), EdgeKind>, sorted: &[usize]) -> Vec<usize> {
    let sorted: FixedBitSet = sorted.iter().copied().collect();
    let is_stuck = |node: &NodeIndex| !sorted.contains(node.index());
    let mut path = IndexSet::new();
    let mut next = dag.node_indices().find(is_stuck);
    while let Some(node) = next {
        if let (start, false) = path.insert_full(node.index()) {
            return path.into_iter().skip(start).collect();
        }
        next = dag.neighbors_directed(node, Incoming).find(is_stuck);
    }
    unreachable!("a graph that cannot be sorted has a cycle")
}
