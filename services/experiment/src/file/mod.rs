//! Parses the TOML file that describes an experiment or a suite.

mod bad_patch;
mod grants;
mod thresholds;

use std::collections::{HashMap, HashSet};
use std::path::{Component, Path, PathBuf};

use ropewalk_release::Bundle;
use ropewalk_topology::{SettingsError, SettingsFile, SettingsLayer, Usd};
use serde::Deserialize;
use toml::Spanned;
use toml::de::{DeTable, Deserializer};

pub(crate) use self::bad_patch::{BadPatch, MAX_PATCH_BYTES};
pub use self::grants::grants_in;
pub(crate) use self::thresholds::Thresholds;
use self::thresholds::ThresholdsTable;

const DEFAULT_TRIALS: i64 = 10;
const MAX_ARMS: usize = 10;
const MAX_RUNS: u64 = 10_000;

/// A parsed experiment file. The plans that it names have not been read yet.
#[derive(Debug, Clone)]
pub struct ExperimentFile {
    source: SettingsFile,
    /// The budget of all trials together, if the file sets one.
    budget: Option<Spanned<Usd>>,
    /// The paths of the plans, relative to the directory of this file.
    pub(crate) plans: Vec<Spanned<String>>,
    /// How many times each arm runs each plan.
    pub(crate) trials: u32,
    /// A suite has no arms.
    pub(crate) arms: Vec<Arm>,
    /// The answer that an agent gets if it asks a question, by the path of its plan.
    pub(crate) answers: HashMap<String, String>,
    /// These are only used to evaluate a bundle.
    pub(crate) thresholds: Thresholds,
    /// These are only used to evaluate a bundle.
    pub(crate) bad_patches: Vec<BadPatch>,
}

/// One way to run every plan of an experiment.
#[derive(Debug, Clone)]
pub(crate) struct Arm {
    pub name: String,
    /// The bundle overrides the project's defaults, and the plan overrides the bundle.
    pub bundle: Option<Bundle>,
    /// The arm's own settings, which override the plan. Later layers override earlier ones.
    pub overrides: Vec<SettingsLayer>,
    /// Whether the arm has `packages = []`, so that a planner drafts the packages of each trial.
    pub uses_planner: bool,
}

/// The file as serde reads it, before any validation.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ExperimentTable {
    plans: Spanned<Vec<Spanned<String>>>,
    trials: Option<Spanned<i64>>,
    usd: Option<Spanned<f64>>,
    #[serde(default)]
    arms: Vec<ArmTable>,
    #[serde(default)]
    answers: HashMap<Spanned<String>, String>,
    #[serde(default)]
    thresholds: ThresholdsTable,
    #[serde(default)]
    bad_patches: Vec<BadPatch>,
}

/// The other keys of an arm are read separately, as a settings layer.
#[derive(Deserialize)]
struct ArmTable {
    name: Spanned<String>,
}

impl Arm {
    /// Returns an arm that runs the plans as they are.
    pub fn plain(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            bundle: None,
            overrides: Vec::new(),
            uses_planner: false,
        }
    }
}

impl ExperimentFile {
    /// Parses the file and checks its limits. An error points to the offending place in `source`.
    pub fn parse(source: SettingsFile) -> Result<Self, SettingsError> {
        let explain = |error| source.explain(&error);
        let document = DeTable::parse(&source.text).map_err(explain)?;
        let mut table =
            ExperimentTable::deserialize(Deserializer::from(document.clone())).map_err(explain)?;
        table.normalize_paths();
        table.check_lists(&source)?;
        let trials = table.trial_count(&source)?;
        let arms = parse_arms(&source, document.get_ref(), &table.arms)?;
        let budget = match table.usd {
            Some(usd) => Some(Spanned::new(usd.span(), source.dollars(&usd)?)),
            None => None,
        };
        let answers = table
            .answers
            .into_iter()
            .map(|(plan, answer)| (plan.into_inner(), answer))
            .collect();
        Ok(Self {
            budget,
            plans: table.plans.into_inner(),
            trials,
            arms,
            answers,
            thresholds: table.thresholds.validate(&source)?,
            bad_patches: table.bad_patches,
            source,
        })
    }

    /// Describes each setting in the file that needs the user's trust.
    fn grants(&self) -> Vec<String> {
        let mut grants = Vec::new();
        if let Some(budget) = &self.budget {
            grants.push(format!("usd: {}", budget.get_ref()));
        }
        for layer in self.arms.iter().flat_map(|arm| &arm.overrides) {
            grants.extend(layer.grants());
        }
        grants
    }

    /// Returns an error that points to a path in this file.
    pub(crate) fn path_error(&self, path: &Spanned<String>, cause: impl ToString) -> SettingsError {
        self.source
            .refuse(path.span(), cause, "paths start at this file's folder")
    }

    /// Returns what all trials may spend together. The default is `one_run`, the budget of the most
    /// expensive trial. A file may ask for more only if the user trusts it.
    pub(crate) fn total_budget(&self, one_run: Usd) -> Result<Usd, SettingsError> {
        let Some(budget) = &self.budget else {
            return Ok(one_run);
        };
        if *budget.get_ref() > one_run {
            self.source
                .require_trusted("a raised budget", budget.span())?;
        }
        Ok(*budget.get_ref())
    }
}

impl ExperimentTable {
    fn normalize_paths(&mut self) {
        for plan in self.plans.get_mut() {
            *plan = normalize_path(plan);
        }
        for bad_patch in &mut self.bad_patches {
            bad_patch.plan = normalize_path(&bad_patch.plan);
            bad_patch.patch = normalize_path(&bad_patch.patch);
        }
        self.answers = self
            .answers
            .drain()
            .map(|(plan, answer)| (normalize_path(&plan), answer))
            .collect();
    }

    /// Checks the number of plans and arms, that nothing is listed twice, and that each answer
    /// belongs to a plan.
    fn check_lists(&self, source: &SettingsFile) -> Result<(), SettingsError> {
        let plans = self.plans.get_ref();
        if plans.is_empty() {
            return Err(source.refuse(
                self.plans.span(),
                "the experiment has no plans",
                "list plan files, with paths that start at this file's folder",
            ));
        }
        if let Some(excess) = self.arms.get(MAX_ARMS) {
            return Err(source.refuse(
                excess.name.span(),
                format!("the experiment has more than {MAX_ARMS} arms"),
                "split it; each further arm widens every interval",
            ));
        }
        let patches = self.bad_patches.iter().map(|bad_patch| &bad_patch.patch);
        check_unique(source, "plan", plans)?;
        check_unique(source, "arm", self.arms.iter().map(|arm| &arm.name))?;
        check_unique(source, "patch", patches)?;
        if let Some(unknown) = self.answers.keys().find(|plan| !plans.contains(plan)) {
            let cause = format!(
                "there is an answer for {:?}, which is not in `plans`",
                unknown.get_ref()
            );
            let known = plans.iter().map(|plan| plan.get_ref().as_str());
            return Err(source.refuse_unknown(unknown, cause, known));
        }
        Ok(())
    }

    /// Returns how many times each arm runs each plan, if the total number of runs is allowed.
    fn trial_count(&self, source: &SettingsFile) -> Result<u32, SettingsError> {
        let (trials, span) = match &self.trials {
            Some(trials) => (*trials.get_ref(), trials.span()),
            None => (DEFAULT_TRIALS, self.plans.span()),
        };
        let runs_per_round = (self.plans.get_ref().len() * self.arms.len().max(1)) as u64;
        if trials < 1 || runs_per_round.saturating_mul(trials.cast_unsigned()) > MAX_RUNS {
            return Err(source.refuse(
                span,
                format!("{trials} trials of each arm on each plan is out of range"),
                "ask for at least 1, and for 10,000 runs at most",
            ));
        }
        Ok(trials as u32)
    }
}

/// Reads the keys of each `[[arms]]` table, apart from its name, as a settings layer.
fn parse_arms(
    source: &SettingsFile,
    document: &DeTable,
    arm_tables: &[ArmTable],
) -> Result<Vec<Arm>, SettingsError> {
    let values = document
        .get("arms")
        .and_then(|arms| arms.get_ref().as_array());
    let mut arms = Vec::new();
    for (arm, value) in arm_tables.iter().zip(values.into_iter().flatten()) {
        let Some(mut table) = value.get_ref().as_table().cloned() else {
            let fix = "start each with [[arms]]";
            return Err(source.refuse(value.span(), "an arm is a table", fix));
        };
        table.remove("name");
        let packages = table.get("packages").and_then(|it| it.get_ref().as_array());
        let uses_planner = packages.is_some_and(|packages| packages.is_empty());
        let layer = SettingsLayer::of_table(source.clone(), Spanned::new(value.span(), table))?;
        arms.push(Arm {
            overrides: vec![layer],
            uses_planner,
            ..Arm::plain(source.id(&arm.name)?)
        });
    }
    Ok(arms)
}

/// Gives each path one spelling, so that `./a/b`, `a//b/` and `a\b` all become `a/b`.
fn normalize_path(path: &Spanned<String>) -> Spanned<String> {
    let with_slashes = path.get_ref().replace('\\', "/");
    let normalized: PathBuf = Path::new(&with_slashes)
        .components()
        .filter(|component| *component != Component::CurDir)
        .collect();
    Spanned::new(path.span(), normalized.display().to_string())
}

fn check_unique<'a>(
    source: &SettingsFile,
    kind: &str,
    names: impl IntoIterator<Item = &'a Spanned<String>>,
) -> Result<(), SettingsError> {
    let mut seen = HashSet::new();
    for name in names {
        if !seen.insert(name.get_ref()) {
            let cause = format!("the {kind} {:?} comes twice", name.get_ref());
            return Err(source.refuse(name.span(), cause, "keep one"));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use ropewalk_topology::SettingsOrigin;

    use super::*;

    #[test]
    fn plan_paths_may_use_backslashes() {
        let text = r"
            answers.'a\b.toml' = 'Yes.'
            plans = ['.\a\b.toml', '../c.toml']
        ";
        let source = SettingsFile::new("e.toml", text.as_bytes(), SettingsOrigin::User).unwrap();
        let file = ExperimentFile::parse(source).unwrap();
        let plans: Vec<_> = file.plans.iter().map(Spanned::get_ref).collect();
        assert_eq!(plans, ["a/b.toml", "../c.toml"]);
    }
}
