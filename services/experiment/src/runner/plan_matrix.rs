//! The validated plan of every combination of an arm and a plan file.

use std::sync::Arc;

use indexmap::IndexMap;
use ropewalk_topology::{Plan, TrialSlot, Usd, ValidatedRun};

/// Each arm's version of each plan, ready to run.
#[derive(Default)]
pub(super) struct PlanMatrix {
    /// The keys are the arm's name and then the plan's, both in the order of the experiment file.
    arms: IndexMap<String, IndexMap<String, ValidatedRun>>,
}

impl PlanMatrix {
    pub fn insert(&mut self, arm: &str, plan: &str, run: ValidatedRun) {
        let runs = self.arms.entry(arm.to_owned()).or_default();
        runs.insert(plan.to_owned(), run);
    }

    /// Returns what the trial in `slot` runs.
    pub fn get(&self, slot: &TrialSlot) -> &ValidatedRun {
        &self.arms[&slot.arm][&slot.plan]
    }

    pub fn all_plans(&self) -> impl Iterator<Item = &Plan> {
        let runs = self.arms.values().flat_map(IndexMap::values);
        runs.map(|run| &*run.plan)
    }

    /// Returns the plans of the arm at `index`, or none if there is no such arm.
    pub fn plans_of_arm(&self, index: usize) -> Vec<&Plan> {
        match self.arms.get_index(index) {
            Some((_, runs)) => runs.values().map(|run| &*run.plan).collect(),
            None => Vec::new(),
        }
    }

    /// Replaces the budget of every plan.
    pub fn set_budgets(&mut self, budget: Usd) {
        for run in self.arms.values_mut().flat_map(IndexMap::values_mut) {
            Arc::make_mut(&mut run.plan).limits.usd = budget;
        }
    }

    /// Warns of arms that are allowed, but that make a comparison mean something unexpected.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        let Some((first_arm, first_runs)) = self.arms.first() else {
            return warnings;
        };
        for (index, (arm, runs)) in self.arms.iter().enumerate() {
            let duplicate = self.arms[..index].iter().find(|(_, earlier_runs)| {
                let mut pairs = runs.values().zip(earlier_runs.values());
                pairs.all(|(run, earlier)| is_same_work(run, earlier))
            });
            if let Some((duplicate, _)) = duplicate {
                warnings.push(format!(
                    "arms {duplicate} and {arm} come to the same settings on every plan"
                ));
            }
            let mut pairs = runs.values().zip(first_runs.values());
            if pairs.any(|(run, first)| run.plan.checks != first.plan.checks) {
                warnings.push(format!(
                    "arms {first_arm} and {arm} are judged by different checks"
                ));
            }
            let mut pairs = runs.values().zip(first_runs.values());
            if pairs.any(|(run, first)| run.plan.criteria != first.plan.criteria) {
                warnings.push(format!(
                    "arms {first_arm} and {arm} are judged by different criteria"
                ));
            }
        }
        warnings
    }
}

/// Whether two runs have the same base and settings, ignoring agents that they do not use.
fn is_same_work(one: &ValidatedRun, other: &ValidatedRun) -> bool {
    let without_unused_agents = |plan: &Plan| Plan {
        agents: plan
            .agents_in_use()
            .map(|(name, agent)| (name.clone(), agent.clone()))
            .collect(),
        agent: None,
        ..plan.clone()
    };
    one.base == other.base && without_unused_agents(&one.plan) == without_unused_agents(&other.plan)
}
