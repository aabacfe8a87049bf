//! Applies one settings file on top of the plan so far.

use std::sync::Arc;

use serde::Deserialize;
use toml::Spanned;
use toml::de::{DeTable, Deserializer};

use super::large_file::parse_file;
use super::toml_file::{File, LimitsTable, WorktreeTable};
use super::{Limits, Plan, SettingsError, SettingsFile};
use crate::paths::ExpansionBudget;
use crate::{Pattern, Usd, WorktreeSpec};

const MAX_COUNT: i64 = 1024;
const MAX_TIMEOUT_MS: u128 = 30 * 24 * 3600 * 1000;

/// Settings with the keys of a plan: a whole file, or one table of it.
#[derive(Debug, Clone)]
pub struct SettingsLayer {
    pub(super) source: SettingsFile,
    pub(super) file: Arc<File>,
}

impl SettingsLayer {
    /// Parses a whole file. Its values are validated when the layer is applied to a plan.
    pub fn parse(source: SettingsFile) -> Result<Self, SettingsError> {
        let file = parse_file(&source)?;
        Self::new(source, file)
    }

    /// Reads the settings from one table of a larger file, such as an arm of an experiment.
    pub fn of_table(source: SettingsFile, table: Spanned<DeTable>) -> Result<Self, SettingsError> {
        let file =
            File::deserialize(Deserializer::from(table)).map_err(|error| source.explain(&error))?;
        Self::new(source, file)
    }

    /// Creates a layer, unless the braces in its patterns would expand to too much text.
    pub(super) fn new(source: SettingsFile, file: File) -> Result<Self, SettingsError> {
        let allowlists = file.packages.iter().flat_map(|package| {
            [
                package.writes.as_slice(),
                &package.shares,
                package.each_patterns(),
            ]
        });
        let lists = [&file.protect, &file.forbid]
            .into_iter()
            .chain(&file.worktree.inputs)
            .map(Vec::as_slice)
            .chain(allowlists);
        let mut budget = ExpansionBudget::default();
        for pattern in lists.flatten() {
            budget
                .add(pattern.get_ref())
                .map_err(|error| source.refuse(pattern.span(), &error, error.hint))?;
        }
        Ok(Self {
            source,
            file: Arc::new(file),
        })
    }

    /// Lists the layer's grants as `key: value`, for the user to read before trusting the file.
    pub fn grants(&self) -> Vec<String> {
        let grants = self.file.grants().into_iter();
        grants
            .map(|(key, span)| format!("{key}: {}", &self.source.text[span]))
            .collect()
    }

    /// Overrides the plan's settings key by key. Protected paths and criteria only ever
    /// accumulate, and the first `fixed_checks` checks cannot be redefined.
    pub(super) fn apply_to(
        &self,
        plan: &mut Plan,
        fixed_checks: usize,
    ) -> Result<(), SettingsError> {
        let Self { source, file } = self;
        if let Some((key, span)) = file.grants().into_iter().next() {
            source.require_trusted(&format!("`{key}`"), span)?;
        }
        if let Some(contract) = &file.contract {
            plan.contract.clone_from(contract);
        }
        if let Some(topology) = &file.topology {
            plan.topology = *topology.get_ref();
        }
        self.add_criteria(plan)?;
        plan.protect
            .extend(source.paths::<Pattern, Vec<_>>(&file.protect)?);
        plan.forbid
            .extend(source.paths::<Pattern, Vec<_>>(&file.forbid)?);
        plan.retire
            .extend(file.retire.iter().map(|test| test.get_ref().clone()));
        if let Some(format) = &file.format {
            let is_off = format.get_ref().is_empty();
            plan.format = (!is_off).then(|| source.command(format)).transpose()?;
        }
        plan.prompts = file.prompts.clone().over(plan.prompts.clone());
        plan.limits = self.limits(plan.limits)?;
        plan.sandbox = source.sandbox(&file.sandbox, plan.sandbox.clone())?;
        self.apply_worktree(&mut plan.worktree)?;
        source.add_services(&file.services, &mut plan.services)?;
        for (name, table) in &file.mcp {
            let server = source.mcp_server(name, table)?;
            plan.mcp.insert(name.get_ref().clone(), server);
        }
        for (name, table) in &file.agents {
            let id = source.id(name)?.to_owned();
            let agent = source.agent(name, table, plan)?;
            plan.agents.insert(id, agent);
        }
        for (name, table) in &file.checks {
            let check = source.check(table, &plan.services)?;
            let (index, lower) = plan
                .checks
                .insert_full(source.id(name)?.into(), check.clone());
            if index < fixed_checks && lower.is_some_and(|lower| lower != check) {
                let cause = format!(
                    "the check {:?} is already defined in ropewalk.toml or the bundle",
                    name.get_ref()
                );
                return Err(source.refuse(
                    name.span(),
                    cause,
                    "it cannot be redefined; give this one another name",
                ));
            }
        }
        Ok(())
    }

    fn limits(&self, lower: Limits) -> Result<Limits, SettingsError> {
        let source = &self.source;
        let count = |value: &Spanned<i64>| match *value.get_ref() {
            count @ 1..=MAX_COUNT => Ok(count as u32),
            count => Err(source.refuse(
                value.span(),
                format!("{count} is out of range"),
                "use 1 to 1024",
            )),
        };
        let duration = |value: &Spanned<String>| match humantime::parse_duration(value.get_ref()) {
            Ok(duration) if (1..=MAX_TIMEOUT_MS).contains(&duration.as_millis()) => {
                Ok(duration.as_millis() as u64)
            }
            _ => {
                let cause = format!("{:?} is not a time of up to 30 days", value.get_ref());
                Err(source.refuse(
                    value.span(),
                    cause,
                    "write it as in \"90s\", \"30m\" or \"2h\"",
                ))
            }
        };
        let budget = |value: &Spanned<f64>| match source.dollars(value)? {
            Usd::ZERO => Err(source.refuse(
                value.span(),
                "a budget of nothing starts no worker",
                "allow at least 0.01",
            )),
            usd => Ok(usd),
        };
        let LimitsTable {
            jobs,
            checks,
            cpus,
            attempts,
            timeout,
            usd,
            wait,
        } = &self.file.limits;
        Ok(Limits {
            jobs: self.limit(jobs, lower.jobs, count)?,
            checks: match checks {
                Some(_) => Some(self.limit(checks, lower.checks_at_once(), count)?),
                None => lower.checks,
            },
            cpus: match cpus {
                Some(_) => Some(self.limit(cpus, lower.cpus.unwrap_or(u32::MAX), count)?),
                None => lower.cpus,
            },
            attempts: self.limit(attempts, lower.attempts, count)?,
            timeout_ms: self.limit(timeout, lower.timeout_ms, duration)?,
            usd: self.limit(usd, lower.usd, budget)?,
            wait_ms: self.limit(wait, lower.wait_ms, duration)?,
        })
    }

    /// Reads one limit, or keeps the lower layer's. Raising a limit counts as a grant.
    fn limit<T, L: Ord>(
        &self,
        typed: &Option<Spanned<T>>,
        lower: L,
        read: impl Fn(&Spanned<T>) -> Result<L, SettingsError>,
    ) -> Result<L, SettingsError> {
        let Some(typed) = typed else { return Ok(lower) };
        let limit = read(typed)?;
        if limit > lower {
            self.source
                .require_trusted("a raised limit", typed.span())?;
        }
        Ok(limit)
    }

    fn apply_worktree(&self, spec: &mut WorktreeSpec) -> Result<(), SettingsError> {
        let source = &self.source;
        let WorktreeTable {
            image,
            setup,
            warmup,
            inputs,
            carry,
            network,
        } = &self.file.worktree;
        for (typed, command) in [(setup, &mut spec.setup), (warmup, &mut spec.warmup)] {
            if let Some(typed) = typed {
                *command = if typed.get_ref().is_empty() {
                    None
                } else {
                    Some(source.command(typed)?)
                };
            }
        }
        if let Some(typed) = image {
            let is_named = !typed.get_ref().is_empty();
            spec.image = is_named.then(|| source.image(typed)).transpose()?;
        }
        if let Some(inputs) = inputs {
            spec.inputs = Some(source.paths(inputs)?);
        }
        if let Some(carry) = carry {
            if let Some(wild) = carry
                .iter()
                .find(|path| path.get_ref().contains(['*', '?']))
            {
                return Err(source.refuse(
                    wild.span(),
                    "`carry` takes no wildcards",
                    "name each file or folder",
                ));
            }
            spec.carry = source.paths(carry)?;
        }
        if let Some(network) = network {
            spec.network = source.hosts(network)?;
        }
        Ok(())
    }
}
