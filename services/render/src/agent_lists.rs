//! Says what each agent of a list of agents did and cost.

use std::fmt::Write;

use indexmap::IndexMap;
use ropewalk_topology::{Cost, PackageId, Run, text};

/// One agent's work on all packages that list it.
struct Totals {
    attempted: usize,
    succeeded: usize,
    cost: Cost,
}

/// Describes each agent of a package's list that has worked on it, one on each line.
pub fn package_agent_lines(run: &Run, id: &PackageId) -> Vec<String> {
    let mut agents = run.agent_reports(id);
    agents.retain(|agent| agent.attempts > 0);
    let lines = agents.iter().map(|agent| {
        let attempts = text::count(agent.attempts as usize, "attempt");
        let result = if agent.succeeded { ", succeeded" } else { "" };
        format!("{}: {attempts}, {}{result}", agent.name, agent.cost)
    });
    lines.collect()
}

/// Sums up each agent's work over all packages that have a list of agents. It is empty unless
/// some agent has worked on more than one of them.
pub fn agent_totals(run: &Run) -> String {
    let mut by_agent: IndexMap<String, Totals> = IndexMap::new();
    let ids = run.plan().packages.keys();
    for agent in ids.flat_map(|id| run.agent_reports(id)) {
        if agent.attempts > 0 {
            let totals = by_agent.entry(agent.name).or_insert(Totals {
                attempted: 0,
                succeeded: 0,
                cost: Cost::ZERO,
            });
            totals.attempted += 1;
            totals.succeeded += usize::from(agent.succeeded);
            totals.cost += agent.cost;
        }
    }
    let mut lines = String::new();
    if by_agent.values().any(|totals| totals.attempted > 1) {
        for (name, totals) in by_agent {
            let attempted = text::count(totals.attempted, "package");
            let Totals {
                succeeded, cost, ..
            } = totals;
            _ = writeln!(
                lines,
                "Agent {name} succeeded at {succeeded} of {attempted}, for {cost}."
            );
        }
    }
    lines
}
