//! Validates a manager's directive, which cannot add to the permissions that the user gave.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::layers::SettingsLayer;
use super::planner_draft::answer_as_file;
use super::toml_file::{File, PackageTable, Text, parse};
use super::validation::add_packages;
use super::{Plan, SettingsError, SettingsFile, overlap};
use crate::PackageId;

pub(crate) const MAX_ADDED_PACKAGES: usize = 8;

/// What a manager decided in one turn.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ManagerDirective {
    /// The plan with the added packages and the new tasks, or `None` if the plan is unchanged.
    pub plan: Option<Arc<Plan>>,
    /// The packages that get one attempt each, whether or not they have passed.
    pub called: Vec<PackageId>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct DirectiveFile {
    call: Vec<Text>,
    redirect: Vec<Redirect>,
    packages: Vec<PackageTable>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Redirect {
    id: Text,
    task: String,
}

/// How a directive asks for an attempt at a package.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum CallKind {
    /// The package keeps its task.
    Call,
    /// The package gets a new task.
    Redirect,
}

impl Plan {
    /// Parses and validates a manager's answer. `obstacle` says why the run's state forbids calling
    /// a package, in words that follow the package's name.
    pub(crate) fn parse_directive(
        &self,
        answer: &str,
        obstacle: impl Fn(&PackageId, CallKind) -> Option<&'static str>,
    ) -> Result<ManagerDirective, SettingsError> {
        let source = answer_as_file(answer)?;
        let directive: DirectiveFile = parse(&source)?;
        let callable = |name: &Text, kind| {
            let id = PackageId::from(name.get_ref().as_str());
            if !self.packages.contains_key(&id) {
                let known = self.packages.keys().map(PackageId::as_str);
                return Err(source.refuse_unknown(
                    name,
                    format!("there is no package {id}"),
                    known,
                ));
            }
            if let Some(reason) = obstacle(&id, kind) {
                let cause = format!("package {id} {reason}");
                return Err(source.refuse(name.span(), cause, "leave it out"));
            }
            Ok(id)
        };

        let mut plan = self.clone();
        let mut called = Vec::new();
        for name in &directive.call {
            called.push(callable(name, CallKind::Call)?);
        }
        for Redirect { id, task } in directive.redirect {
            if task.trim().is_empty() {
                let fix = "say what its agent should do";
                return Err(source.refuse(id.span(), "the new task is empty", fix));
            }
            let id = callable(&id, CallKind::Redirect)?;
            plan.packages[&id].task = task;
            called.push(id);
        }
        if !directive.packages.is_empty() {
            self.add_manager_packages(&mut plan, source, directive.packages)?;
            called.extend(plan.packages.keys().skip(self.packages.len()).cloned());
        }
        called.sort();
        called.dedup();
        Ok(ManagerDirective {
            plan: (plan != *self).then(|| Arc::new(plan)),
            called,
        })
    }

    /// Adds a manager's new packages to `amended`, provided that they may write no more than the
    /// packages of this plan.
    fn add_manager_packages(
        &self,
        amended: &mut Self,
        source: SettingsFile,
        tables: Vec<PackageTable>,
    ) -> Result<(), SettingsError> {
        if let Some(excess) = tables.get(MAX_ADDED_PACKAGES) {
            let cause = "this adds too many packages";
            return Err(source.refuse(excess.id.span(), cause, "add fewer at a time"));
        }
        for table in &tables {
            self.check_manager_assignment(&source, table)?;
        }
        let file = File {
            packages: tables,
            ..File::default()
        };
        let layer = SettingsLayer::new(source, file)?;
        add_packages(amended, &[], &layer)?;

        let added = &amended.packages[self.packages.len()..];
        for (table, (id, package)) in layer.file.packages.iter().zip(added) {
            let refuse = |cause: String, fix| Err(layer.source.refuse(table.id.span(), cause, fix));
            if let Some(excess) = overlap::path_outside_plan(self, package) {
                let cause = format!("no package of the plan may write {excess}");
                return refuse(cause, "narrow `writes` and `shares`");
            }
            let mut checks = package.checks.iter().map(|check| &amended.checks[check]);
            if checks.any(|check| check.hidden || check.written_by.is_some()) {
                let cause = format!("package {id} cannot take on that check");
                return refuse(cause, "list only plain checks");
            }
        }
        Ok(())
    }

    /// Refuses a package in which the manager chooses a command, a reviewer, a number of candidates
    /// or an unused agent. Only the user makes those choices.
    fn check_manager_assignment(
        &self,
        source: &SettingsFile,
        table: &PackageTable,
    ) -> Result<(), SettingsError> {
        let keys = [
            ("command", table.command.is_some()),
            ("candidates", table.candidates.is_some()),
            ("reviewer", table.reviewer.is_some()),
            ("review_rounds", table.review_rounds.is_some()),
            ("each", table.each.is_some()),
            ("check", table.check.is_some()),
            ("optional", table.optional),
        ];
        if let Some((key, _)) = keys.iter().find(|(_, is_set)| *is_set) {
            return Err(source.refuse(
                table.id.span(),
                format!("a manager cannot set `{key}`"),
                "remove it",
            ));
        }
        let workers = self.workers();
        match source
            .agent_names(table.agent.as_ref())?
            .iter()
            .find(|name| !workers.contains(name.get_ref().as_str()))
        {
            Some(name) => {
                let cause = format!(
                    "the plan gives no package to the agent {:?}",
                    name.get_ref()
                );
                Err(source.refuse_unknown(name, cause, workers))
            }
            None => Ok(()),
        }
    }
}
