//! Orders the packages whose allowlists could match the same path.

use std::collections::BTreeMap;
use std::ops::Range;

use fixedbitset::FixedBitSet;

use super::allowlist::{RUNNER_SETTINGS, WrittenCheck, reserved, written_checks};
use super::dependencies::stated_needs;
use super::{Overlap, Package, Plan};
use crate::graph::Graph;
use crate::paths::{Glob, SearchResult, find_path};
use crate::{PackageId, PathSet, RepoPath};

/// The most searches for one pair of packages. Two short patterns with many choices can require a
/// million.
const MAX_SEARCHES: usize = 2000;

/// What one package could write.
struct WriteSet<'a> {
    id: &'a PackageId,
    writable: Vec<&'a Glob>,
    shared: Vec<&'a Glob>,
    /// The globs of test writers, which this package may not write.
    closed: Vec<&'a Glob>,
}

impl<'a> WriteSet<'a> {
    fn of(plan: &'a Plan, id: &'a PackageId, written: &[WrittenCheck<'a>]) -> Self {
        let package = &plan.packages[id];
        Self {
            id,
            writable: package
                .writes
                .globs()
                .chain(package.shares.globs())
                .collect(),
            shared: package.shares.globs().collect(),
            closed: reserved(plan, id, written)
                .into_iter()
                .flat_map(|(_, paths)| paths.globs())
                .collect(),
        }
    }

    fn names(&self, path: &RepoPath) -> bool {
        self.writable
            .iter()
            .any(|glob| glob.literal().map(str::as_bytes) == Some(path.as_bytes()))
    }

    /// Returns each writable glob, paired with itself if it is shared.
    fn entries(&self) -> impl Iterator<Item = (&'a Glob, Option<&'a Glob>)> {
        let unshared = self.writable.len() - self.shared.len();
        self.writable
            .iter()
            .enumerate()
            .map(move |(index, &glob)| (glob, (index >= unshared).then_some(glob)))
    }

    /// Returns the writable globs, except those that both packages share.
    fn not_shared_with(&self, other: &Self) -> impl Iterator<Item = &'a Glob> {
        let is_common =
            |shared: &Option<&Glob>| shared.is_some_and(|glob| other.shared.contains(&glob));
        self.entries()
            .filter(move |(_, shared)| !is_common(shared))
            .map(|(glob, _)| glob)
    }

    /// Searches for a path that both packages could write, and that they do not both share.
    fn find_common_path(&self, other: &Self, protection: &[&Glob]) -> SearchResult {
        let pairs = self.not_shared_with(other).flat_map(|ours| {
            other
                .not_shared_with(self)
                .map(move |theirs| [ours, theirs])
        });
        let search_outside = |pair: [&Glob; 2], barred: &[&Glob]| {
            let relevant = |globs| relevant(globs, &pair);
            let closed = [
                relevant(barred),
                relevant(&self.closed),
                relevant(&other.closed),
            ]
            .concat();
            find_path(
                &pair,
                &[
                    &[closed],
                    &[relevant(&self.shared), relevant(&other.shared)],
                ],
            )
        };
        // There are many patterns for test-runner settings, so a search excludes them only after it
        // has hit one.
        let search = |pair| match search_outside(pair, protection) {
            SearchResult::Path(path)
                if RUNNER_SETTINGS.contains(&path)
                    && !(self.names(&path) && other.names(&path)) =>
            {
                let barred: Vec<&Glob> = protection
                    .iter()
                    .copied()
                    .chain(RUNNER_SETTINGS.globs())
                    .collect();
                search_outside(pair, &barred)
            }
            found => found,
        };
        let bounded = |(done, pair)| {
            if done < MAX_SEARCHES {
                search(pair)
            } else {
                SearchResult::TooComplex
            }
        };
        let mut found = pairs
            .filter(|[ours, theirs]| ours.may_overlap(theirs))
            .enumerate()
            .map(bounded);
        found
            .find(|found| *found != SearchResult::Nothing)
            .unwrap_or(SearchResult::Nothing)
    }
}

/// Leaves out the globs that cannot matter to a search inside all of `others`.
fn relevant<'a>(globs: &[&'a Glob], others: &[&Glob]) -> Vec<&'a Glob> {
    globs
        .iter()
        .copied()
        .filter(|glob| others.iter().all(|other| glob.may_overlap(other)))
        .collect()
}

impl Plan {
    /// Works out the plan's `overlaps`. A topology that takes one package at a time needs none.
    pub(super) fn order_overlapping_packages(&mut self) {
        self.overlaps = if self.topology.rules().is_serial {
            Vec::new()
        } else {
            find(self)
        };
    }
}

/// Walks the merge order, and makes each package depend on the earlier packages that it could
/// collide with.
fn find(plan: &Plan) -> Vec<Overlap> {
    let graph =
        Graph::new(plan.packages.len(), stated_needs(&plan.packages)).expect("cycles were refused");
    let protection = plan.protection();
    let protection: Vec<&Glob> = protection.globs().collect();
    let written = written_checks(plan);
    let write_sets: Vec<WriteSet> = graph
        .order()
        .iter()
        .map(|&index| WriteSet::of(plan, plan.id_at(index), &written))
        .collect();

    // Here a package is identified by its rank in the merge order.
    let mut earlier = PrefixIndex::default();
    let mut ancestors: Vec<FixedBitSet> = Vec::new();
    let mut overlaps = Vec::new();
    for (rank, write_set) in write_sets.iter().enumerate() {
        let mut inherited = FixedBitSet::with_capacity(rank);
        let need = |inherited: &mut FixedBitSet, other: usize| {
            inherited.union_with(&ancestors[other]);
            inherited.insert(other);
        };
        for id in &plan.packages[write_set.id].needs {
            need(&mut inherited, graph.rank(plan.index_of(id)));
        }
        let contest =
            |other: usize| match write_set.find_common_path(&write_sets[other], &protection) {
                SearchResult::Nothing => None,
                SearchResult::Path(path) => Some((other, Some(path))),
                SearchResult::TooComplex => Some((other, None)),
            };
        let mut contenders = earlier.candidates(write_set, rank);
        contenders.difference_with(&inherited);
        // Taking the latest first gives packages that queue for one file only one dependency each.
        while let Some((other, path)) = contenders.ones().rev().find_map(contest) {
            overlaps.push(Overlap {
                earlier: write_sets[other].id.clone(),
                later: write_set.id.clone(),
                path,
            });
            need(&mut inherited, other);
            contenders.remove_range(other..);
            contenders.difference_with(&inherited);
        }
        ancestors.push(inherited);
        earlier.insert(write_set, rank);
    }
    overlaps
}

/// Describes a path that `package` could write and that no package of the plan may write.
pub(super) fn path_outside_plan(plan: &Plan, package: &Package) -> Option<String> {
    let sets = || {
        plan.packages
            .values()
            .flat_map(|package| [&package.writes, &package.shares])
    };
    let allowed: Vec<&Glob> = sets().flat_map(PathSet::globs).collect();
    let excess = |glob| match find_path(&[glob], &[&[relevant(&allowed, &[glob])]]) {
        SearchResult::Nothing => None,
        SearchResult::Path(path) => Some(path.to_string()),
        SearchResult::TooComplex => Some("all that so intricate a pattern may match".to_owned()),
    };
    let is_unnamed = |path: &RepoPath| {
        RUNNER_SETTINGS.contains(path) && !sets().any(|set| set.has_literal(path))
    };
    let settings = package
        .writes
        .literals()
        .chain(package.shares.literals())
        .find(is_unnamed);
    settings.map(|path| path.to_string()).or_else(|| {
        package
            .writes
            .globs()
            .chain(package.shares.globs())
            .find_map(excess)
    })
}

/// Returns whether every path that this package lists belongs to a test writer.
pub(super) fn is_crowded_out(plan: &Plan, id: &PackageId) -> bool {
    let WriteSet {
        writable, closed, ..
    } = WriteSet::of(plan, id, &written_checks(plan));
    let is_closed = |glob: &&Glob| {
        find_path(&[glob], &[&[relevant(&closed, &[glob])]]) == SearchResult::Nothing
    };
    !closed.is_empty() && writable.iter().all(is_closed)
}

/// Finds the packages whose globs are worth comparing. Two globs can match the same path only if
/// the plain text at the start of one is a prefix of the other's.
#[derive(Default)]
struct PrefixIndex<'a>(BTreeMap<&'a str, Vec<GlobOwners<'a>>>);

/// A group of packages with one prefix. Packages that share the same glob form their own group,
/// because sharing a glob is no reason to compare them.
struct GlobOwners<'a> {
    shared: Option<&'a Glob>,
    ranks: Vec<Range<usize>>,
}

impl GlobOwners<'_> {
    fn add(&mut self, rank: usize) {
        match self.ranks.last_mut() {
            Some(last) if last.end >= rank => last.end = rank + 1,
            _ => self.ranks.push(rank..rank + 1),
        }
    }
}

impl<'a> PrefixIndex<'a> {
    fn insert(&mut self, write_set: &WriteSet<'a>, rank: usize) {
        for (glob, shared) in write_set.entries() {
            let groups = self.0.entry(glob.prefix()).or_default();
            match groups.iter_mut().find(|group| group.shared == shared) {
                Some(group) => group.add(rank),
                None => groups
                    .push_mut(GlobOwners {
                        shared,
                        ranks: Vec::new(),
                    })
                    .add(rank),
            }
        }
    }

    fn candidates(&self, write_set: &WriteSet<'a>, count: usize) -> FixedBitSet {
        let mut found = FixedBitSet::with_capacity(count);
        for (glob, shared) in write_set.entries() {
            let prefix = glob.prefix();
            let shorter = prefix
                .char_indices()
                .filter_map(|(end, _)| self.0.get(&prefix[..end]));
            let longer = self
                .0
                .range(prefix..)
                .take_while(|(other, _)| other.starts_with(prefix));
            let groups = shorter.chain(longer.map(|(_, groups)| groups)).flatten();
            let mut contenders = FixedBitSet::with_capacity(count);
            for group in groups.filter(|group| {
                group
                    .shared
                    .is_none_or(|glob| !write_set.shared.contains(&glob))
            }) {
                for ranks in &group.ranks {
                    contenders.insert_range(ranks.clone());
                }
            }
            let own = self.0.get(prefix).into_iter().flatten();
            for sharers in own.filter(|group| shared.is_some() && group.shared == shared) {
                for ranks in &sharers.ranks {
                    contenders.remove_range(ranks.clone());
                }
            }
            found.union_with(&contenders);
        }
        found
    }
}
