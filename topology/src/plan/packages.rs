//! Reads the `[[packages]]` of a plan, and refuses unknown names and cyclic dependencies.

use std::collections::HashSet;

use indexmap::IndexMap;
use toml::Spanned;

use super::dependencies::stated_needs;
use super::layers::SettingsLayer;
use super::toml_file::{PackageTable, Text};
use super::{Assignee, Check, Package, Plan, SettingsError, SettingsFile};
use crate::graph::Graph;
use crate::{CheckId, PackageId, text};

const MAX_CANDIDATES: i64 = 64;
const MAX_REVIEW_ROUNDS: i64 = 64;
const MAX_MESSAGE_BYTES: usize = 10_000;
const MAX_PACKAGES: usize = 20_000;

impl SettingsLayer {
    /// Returns the packages of `plan`, followed by this file's. `plan` must have its agents and
    /// checks already.
    pub(super) fn packages(
        &self,
        plan: &Plan,
    ) -> Result<IndexMap<PackageId, Package>, SettingsError> {
        let source = &self.source;
        let tables = &self.file.packages;
        if let Some(excess) = tables.get(MAX_PACKAGES) {
            let cause = "the plan has more than 20,000 packages";
            return Err(source.refuse(excess.id.span(), cause, "split it into several plans"));
        }
        let mut ids: HashSet<PackageId> = plan.packages.keys().cloned().collect();
        for PackageTable { id, .. } in tables {
            if !ids.insert(source.id(id)?.into()) {
                let cause = format!("two packages have the id {:?}", id.get_ref());
                return Err(source.refuse(id.span(), cause, "give each its own"));
            }
        }
        let read = |table| Ok((id_of(table).into(), self.package(table, plan, &ids)?));
        let mut packages = plan.packages.clone();
        packages.extend(tables.iter().map(read).collect::<Result<Vec<_>, _>>()?);
        self.refuse_cycle(&packages)?;
        Ok(packages)
    }

    fn package(
        &self,
        table: &PackageTable,
        plan: &Plan,
        ids: &HashSet<PackageId>,
    ) -> Result<Package, SettingsError> {
        let source = &self.source;
        let id = id_of(table);
        let refuse = |problem: &str, fix: &str| {
            Err(source.refuse(table.id.span(), format!("package {id:?} {problem}"), fix))
        };
        let unknown = |verb: &str, name: &Text, known: Vec<&str>| {
            let unknown = name.get_ref();
            let cause = format!("package {id:?} {verb} {unknown:?}, which is not in the plan");
            Err(source.refuse_unknown(name, cause, known))
        };
        let agent_names = || plan.agents.keys().map(String::as_str).collect();
        if let Some(need) = table
            .needs
            .iter()
            .find(|need| !ids.contains(need.get_ref().as_str()))
        {
            let existing = plan.packages.keys().map(PackageId::as_str);
            let all = existing.chain(self.file.packages.iter().map(id_of));
            return unknown("needs", need, all.filter(|other| *other != id).collect());
        }
        let can_be_listed = |name: &Text| {
            let check = plan.checks.get(name.get_ref().as_str());
            check.is_some_and(|check| check.owner.is_none())
        };
        if let Some(check) = table.checks.iter().find(|check| !can_be_listed(check)) {
            return unknown(
                "lists the check",
                check,
                plan.checks.keys().map(CheckId::as_str).collect(),
            );
        }
        source.check_each(table)?;
        let writes = source.writes(table)?;
        if writes.is_empty() && table.shares.is_empty() {
            return refuse("may write nothing", "list its files or folders in `writes`");
        }
        let names = source.agent_names(table.agent.as_ref())?;
        let (agent, fallback_agents) = match (names.split_first(), &table.command, &plan.agent) {
            (Some(_), Some(_), _) => {
                return refuse("has both an agent and a command", "keep one of them");
            }
            (Some((first, others)), None, _) => {
                let is_unknown = |name: &&Text| !plan.agents.contains_key(name.get_ref());
                if let Some(name) = names.iter().find(is_unknown) {
                    return unknown("names the agent", name, agent_names());
                }
                let others = others.iter().map(|name| name.get_ref().clone());
                (Assignee::Named(first.get_ref().clone()), others.collect())
            }
            (None, Some(command), _) => (Assignee::Command(source.command(command)?), Vec::new()),
            (None, None, Some(name)) => {
                (Assignee::Named(name.clone()), plan.fallback_agents.clone())
            }
            (None, None, None) => {
                return refuse(
                    "has no agent",
                    "give it an `agent` or a `command`, or set `agent` at the top of the plan",
                );
            }
        };
        if let Some(name) = table
            .reviewer
            .as_ref()
            .filter(|name| !plan.agents.contains_key(name.get_ref()))
        {
            return unknown("names the reviewer", name, agent_names());
        }
        let candidates = table
            .candidates
            .as_ref()
            .map(|count| source.candidates(count))
            .transpose()?;
        let review_rounds = table
            .review_rounds
            .as_ref()
            .map(|count| source.review_rounds(count))
            .transpose()?;
        let package = Package {
            review_rounds: review_rounds.or(plan.review_rounds),
            candidates: candidates.or(plan.candidates).unwrap_or(1),
            reviewer: table
                .reviewer
                .as_ref()
                .map(Text::get_ref)
                .or(plan.reviewer.as_ref())
                .cloned(),
            task: table.task.clone(),
            writes,
            shares: source.paths(&table.shares)?,
            needs: table
                .needs
                .iter()
                .filter_map(|need| ids.get(need.get_ref().as_str()))
                .cloned()
                .collect(),
            checks: table
                .checks
                .iter()
                .map(|check| check.get_ref().as_str().into())
                .collect(),
            agent,
            fallback_agents,
            optional: table.optional,
            message: table
                .message
                .as_ref()
                .map(|message| source.commit_message(message))
                .transpose()?,
            item: None,
        };
        let needs_task = || {
            plan.agents_of(&package)
                .any(|agent| agent.is_model_driven())
        };
        if package.task.trim().is_empty() && needs_task() {
            return refuse("has no task", "say in `task` what its agent should do");
        }
        Ok(package)
    }

    /// Adds the `check` of each of this file's packages to `plan`, which must have the packages.
    pub(super) fn add_own_checks(&self, plan: &mut Plan) -> Result<(), SettingsError> {
        for table in &self.file.packages {
            let Some(command) = &table.check else {
                continue;
            };
            let check = Check {
                run: self.source.command(command)?,
                ..Check::default()
            };
            plan.add_own_check(&id_of(table).into(), check);
        }
        Ok(())
    }

    fn refuse_cycle(&self, packages: &IndexMap<PackageId, Package>) -> Result<(), SettingsError> {
        let Err(cycle) = Graph::new(packages.len(), stated_needs(packages)) else {
            return Ok(());
        };
        let earlier = packages.len() - self.file.packages.len();
        let tables: Vec<&PackageTable> = cycle
            .iter()
            .map(|&index| &self.file.packages[index - earlier])
            .collect();
        let path = tables
            .iter()
            .chain(&tables[..1])
            .map(|table| id_of(table))
            .collect::<Vec<_>>()
            .join(" -> ");
        let next = id_of(tables[1 % tables.len()]);
        let need = tables[0]
            .needs
            .iter()
            .find(|need| need.get_ref() == next)
            .unwrap_or(&tables[0].id);
        let cause = format!(
            "these packages need each other: {}",
            text::excerpt(&path, 2000)
        );
        Err(self
            .source
            .refuse(need.span(), cause, "remove one of these needs"))
    }
}

impl Plan {
    /// Adds a check that belongs to a package. It gets the package's id, unless that is taken.
    pub(super) fn add_own_check(&mut self, owner: &PackageId, check: Check) {
        let mut id = CheckId::from(owner.as_str());
        while self.checks.contains_key(&id) {
            id = format!("{id}:check").as_str().into();
        }
        self.packages[owner].checks.push(id.clone());
        let owner = Some(owner.clone());
        self.checks.insert(id, Check { owner, ..check });
    }
}

impl SettingsFile {
    fn commit_message(&self, typed: &Text) -> Result<String, SettingsError> {
        let is_refused = |c: char| c.is_control() && !matches!(c, '\n' | '\t');
        let problem = match typed.get_ref().trim() {
            "" => "is empty",
            text if text.contains(is_refused) => "holds a control character",
            text if text.len() > MAX_MESSAGE_BYTES => "is longer than 10,000 bytes",
            text => return Ok(text.to_owned()),
        };
        let fix = "write a subject line, and optionally an empty line and a body";
        Err(self.refuse(typed.span(), format!("the commit message {problem}"), fix))
    }

    pub(super) fn review_rounds(&self, count: &Spanned<i64>) -> Result<u32, SettingsError> {
        match *count.get_ref() {
            count @ 1..=MAX_REVIEW_ROUNDS => Ok(count as u32),
            _ => Err(self.refuse(
                count.span(),
                "`review_rounds` is out of range",
                "use 1 to 64",
            )),
        }
    }

    pub(super) fn candidates(&self, count: &Spanned<i64>) -> Result<u32, SettingsError> {
        match *count.get_ref() {
            count @ 1..=MAX_CANDIDATES => Ok(count as u32),
            _ => Err(self.refuse(count.span(), "`candidates` is out of range", "use 1 to 64")),
        }
    }
}

fn id_of(table: &PackageTable) -> &str {
    table.id.get_ref()
}
