//! The risk classes in a tenant's policy.

use std::collections::BTreeMap;

use ropewalk_topology::{RiskClass, SettingsError, SettingsFile};
use serde::Deserialize;
use toml::Spanned;

use super::violation::is_same_repository;

/// One `[tenants.TENANT.risk_classes.NAME]` table.
#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct RiskClassTable {
    /// The repositories whose runs are in this class. `None` stands for every repository of the
    /// tenant that no other class names.
    repositories: Option<Vec<Spanned<String>>>,
    max_paths: Option<usize>,
    max_lines: Option<usize>,
    binary_files: bool,
    dependency_changes: bool,
    checks: BTreeMap<Spanned<String>, Spanned<String>>,
}

/// A tenant's risk classes by name.
#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(transparent)]
pub(super) struct RiskClasses(BTreeMap<Spanned<String>, RiskClassTable>);

impl RiskClasses {
    /// Returns the class of the tenant's runs on a repository. A submitter has no say in this.
    pub fn for_repository(&self, repository: &str) -> Option<RiskClass> {
        let (name, table) = self.naming(repository).next().or(self.defaults().next())?;
        let checks = table.checks.iter();
        let checks = checks.map(|(id, run)| (id.get_ref().as_str().into(), run.get_ref().clone()));
        Some(RiskClass {
            name: name.get_ref().clone(),
            max_paths: table.max_paths,
            max_lines: table.max_lines,
            allows_binary_files: table.binary_files,
            allows_dependency_changes: table.dependency_changes,
            checks: checks.collect(),
        })
    }

    /// Refuses invalid names and commands, and any doubt about which class a repository has.
    pub fn validate(&self, file: &SettingsFile, allowed: &[String]) -> Result<(), SettingsError> {
        if let Some((name, _)) = self.defaults().nth(1) {
            return Err(file.refuse(
                name.span(),
                "two risk classes of one tenant have no `repositories`",
                "list the repositories of this one",
            ));
        }
        for (name, table) in &self.0 {
            file.id(name)?;
            for (id, command) in &table.checks {
                file.id(id)?;
                file.command(command)?;
            }
            for listed in table.repositories.iter().flatten() {
                let repository = listed.get_ref();
                if !allowed
                    .iter()
                    .any(|one| is_same_repository(one, repository))
                {
                    return Err(file.refuse(
                        listed.span(),
                        "this is not one of the tenant's `repositories`",
                        "write it exactly as it is there",
                    ));
                }
                if self.naming(repository).count() > 1 {
                    return Err(file.refuse(
                        listed.span(),
                        "two risk classes name this repository",
                        "remove it from one of them",
                    ));
                }
            }
        }
        Ok(())
    }

    fn naming(
        &self,
        repository: &str,
    ) -> impl Iterator<Item = (&Spanned<String>, &RiskClassTable)> {
        self.0.iter().filter(move |(_, table)| {
            let mut listed = table.repositories.iter().flatten();
            listed.any(|one| is_same_repository(one.get_ref(), repository))
        })
    }

    fn defaults(&self) -> impl Iterator<Item = (&Spanned<String>, &RiskClassTable)> {
        let classes = self.0.iter();
        classes.filter(|(_, table)| table.repositories.is_none())
    }
}
