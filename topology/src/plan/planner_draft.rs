//! Validates a planner's draft, which cannot add to the permissions that the user gave.

use indexmap::{IndexMap, IndexSet};
use serde::de::IgnoredAny;

use super::layers::SettingsLayer;
use super::toml_file::{PackageTable, Text, parse};
use super::validation::add_packages;
use super::{
    BaseCommit, Expect, JudgeSetting, Package, Plan, SettingsError, SettingsFile, SettingsOrigin,
};

const DRAFT_KEYS: [&str; 7] = [
    "goal", "contract", "criteria", "protect", "forbid", "checks", "packages",
];

/// Treats the TOML in an agent's answer as a settings file that can grant nothing.
pub(crate) fn answer_as_file(answer: &str) -> Result<SettingsFile, SettingsError> {
    SettingsFile::new(
        "your answer",
        last_fenced_block(answer).as_bytes(),
        SettingsOrigin::Agent,
    )
}

impl Plan {
    /// Applies a planner's answer to this plan, which has no packages yet. Returns the resulting
    /// plan, and the draft as the text of a plan file.
    pub fn apply_draft<B: BaseCommit>(
        &self,
        answer: &str,
        base: &B,
    ) -> Result<(Self, String), B::Error> {
        let layer = SettingsLayer::parse(answer_as_file(answer)?)?;
        let SettingsLayer { source, file } = &layer;
        let keys: IndexMap<Text, IgnoredAny> = parse(source)?;
        if let Some(key) = keys
            .keys()
            .find(|key| !DRAFT_KEYS.contains(&key.get_ref().as_str()))
        {
            let cause = format!("a drafted plan cannot set `{}`", key.get_ref());
            return Err(source.refuse(key.span(), cause, "remove it").into());
        }
        if let Some(hidden) = file
            .checks
            .values()
            .filter_map(|check| check.hidden.as_ref())
            .find(|on| *on.get_ref())
        {
            return Err(source
                .refuse(
                    hidden.span(),
                    "a drafted check cannot be hidden",
                    "remove `hidden`",
                )
                .into());
        }
        for table in &file.packages {
            self.check_drafted_assignment(source, table)?;
        }
        let mut plan = self.clone();
        layer.apply_to(&mut plan, self.checks.len())?;
        plan.keep_contract(&self.contract);
        add_packages(&mut plan, std::slice::from_ref(&layer), &layer)?;
        layer.check_against_base(base)?;
        layer.expand_each(&mut plan, base)?;

        let mut table: toml::Table = parse(source)?;
        table.extend([
            ("goal".into(), plan.goal.clone().into()),
            ("contract".into(), plan.contract.clone().into()),
        ]);
        // Without a `fail-to-pass` check, only a judge can keep half-done work from being verified.
        let mut checks = plan.checks.values();
        let needs_judge = checks.all(|check| check.expect != Expect::FailToPass)
            || plan.criteria_for_judge().next().is_some();
        if plan.judge == JudgeSetting::Unset && needs_judge {
            plan.judge = plan.planner().map_or(JudgeSetting::Unset, |planner| {
                JudgeSetting::Agent(planner.to_owned())
            });
            if let Some(judge) = plan.judge() {
                table.insert("judge".into(), judge.into());
            }
        }
        layer.refuse_criteria_without_evidence(&plan)?;
        let mut ordered = toml::Table::from_iter(table.remove_entry("goal"));
        ordered.extend(table);
        Ok((plan, ordered.to_string()))
    }

    /// Puts the user's contract in front of one that an agent wrote, unless the agent has kept it.
    pub fn keep_contract(&mut self, of_user: &str) {
        if !self.contract.contains(of_user) {
            self.contract = format!("{of_user}\n{}", self.contract);
        }
    }

    /// Returns the agents that the user has assigned to packages. Any other agent may have grants
    /// that no worker has.
    pub(crate) fn workers(&self) -> IndexSet<&str> {
        let named = self.packages.values().flat_map(Package::agent_names);
        self.default_agents().chain(named).collect()
    }

    /// Refuses a drafted package that sets `candidates` or `review_rounds`, or that chooses an
    /// agent with grants of its own, other than a default agent.
    fn check_drafted_assignment(
        &self,
        source: &SettingsFile,
        table: &PackageTable,
    ) -> Result<(), SettingsError> {
        let has_grants = |name: &&Text| {
            let agent = self.agents.get(name.get_ref()).filter(|_| {
                !self
                    .default_agents()
                    .any(|default| default == name.get_ref())
            });
            agent.is_some_and(|agent| agent.has_grants())
        };
        let agents = source.agent_names(table.agent.as_ref())?;
        if let Some(name) = agents.iter().chain(&table.reviewer).find(has_grants) {
            let cause = format!(
                "the agent {:?} has grants of its own, which a drafted plan cannot give",
                name.get_ref()
            );
            return Err(source.refuse(name.span(), cause, "remove it"));
        }
        for (key, count) in [
            ("candidates", &table.candidates),
            ("review_rounds", &table.review_rounds),
        ] {
            if let Some(count) = count {
                let cause = format!("a drafted plan cannot set `{key}`");
                return Err(source.refuse(count.span(), cause, "remove it"));
            }
        }
        Ok(())
    }
}

/// Returns the last fenced block of an answer, or the whole answer if it has no block.
fn last_fenced_block(answer: &str) -> String {
    let mut last_block: Option<String> = None;
    let mut open_fence = None;
    for line in answer.lines() {
        let trimmed = line.trim();
        let ticks = trimmed.len() - trimmed.trim_start_matches('`').len();
        match open_fence {
            None if ticks >= 3 => {
                open_fence = Some(ticks);
                last_block = Some(String::new());
            }
            None => {}
            Some(opened) if ticks >= opened && ticks == trimmed.len() => open_fence = None,
            Some(_) => last_block.get_or_insert_default().extend([line, "\n"]),
        }
    }
    last_block.unwrap_or_else(|| answer.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plan_is_found_among_prose() {
        assert_eq!(
            last_fenced_block(
                "First:\n```\nls\n```\nSo:\n````toml\na = '''\n```\n'''\n````\nDone."
            ),
            "a = '''\n```\n'''\n"
        );
        assert_eq!(last_fenced_block("a = 1"), "a = 1");
    }
}
