//! Turns settings files into a validated plan, or refuses them before anything runs.

use toml::Spanned;

use super::layers::SettingsLayer;
use super::toml_file::{File, JudgeKey, Text};
use super::{
    Assignee, BaseCommit, JudgeSetting, Plan, SettingsError, SettingsFile, Topology, overlap,
};
use crate::{Digest, PackageId, PathSet, Pattern};

/// A plan that is consistent in itself, and has yet to be validated against its base.
#[derive(Debug, Clone)]
pub struct LayeredPlan {
    /// The layers, from the lowest priority to the highest.
    layers: Vec<SettingsLayer>,
    plan: Plan,
}

impl LayeredPlan {
    /// Applies `defaults`, then `plan`, then `overrides`, with each layer overriding those before
    /// it. An override may replace the plan's goal, packages and checks. Nothing replaces a check
    /// of the defaults.
    pub fn stacked(
        defaults: &[SettingsLayer],
        plan: &SettingsLayer,
        overrides: &[SettingsLayer],
    ) -> Result<Self, SettingsError> {
        let mut draft = Self::without_packages(defaults, plan, overrides)?;
        let top = overrides
            .iter()
            .rfind(|layer| !layer.file.packages.is_empty())
            .unwrap_or(plan);
        add_packages(&mut draft.plan, &draft.layers, top)?;
        Ok(draft)
    }

    /// Like [`Self::stacked`], but leaves out the packages. A planner will draft others.
    pub fn stacked_for_planner(
        defaults: &[SettingsLayer],
        plan: &SettingsLayer,
        overrides: &[SettingsLayer],
    ) -> Result<Self, SettingsError> {
        let draft = Self::without_packages(defaults, plan, overrides)?;
        for layer in &draft.layers {
            layer.refuse_unknown_writers(&draft.plan)?;
            layer.refuse_unknown_criterion_checks(&draft.plan)?;
        }
        if draft.plan.planner().is_none() {
            let cause = "there is no agent to draft the packages";
            let fix = "name an agent in `planner` or in `agent`";
            return Err(plan.source.refuse(0..0, cause, fix));
        }
        draft.check_draftable()
    }

    fn without_packages(
        defaults: &[SettingsLayer],
        plan: &SettingsLayer,
        overrides: &[SettingsLayer],
    ) -> Result<Self, SettingsError> {
        let upper: Vec<SettingsLayer> = [plan].into_iter().chain(overrides).cloned().collect();
        let goal = upper
            .iter()
            .rev()
            .find_map(|layer| layer.file.goal.as_ref())
            .map(Text::get_ref);
        let Some(goal) = goal.filter(|goal| !goal.trim().is_empty()) else {
            let fix = "add `goal = \"...\"` above the first table";
            return Err(plan.source.refuse(0..0, "the plan has no goal", fix));
        };
        Self::of(goal, defaults, &upper)
    }

    /// Creates a plan from the defaults and a goal alone. A planner will add the packages.
    pub fn for_goal(defaults: &[SettingsLayer], goal: &str) -> Result<Self, SettingsError> {
        let draft = Self::of(goal, defaults, &[])?;
        for layer in defaults {
            layer.refuse_unknown_criterion_checks(&draft.plan)?;
        }
        Ok(draft)
    }

    /// Refuses a plan for a goal if no draft could be verified, because a criterion has no check
    /// and the judge is turned off.
    pub fn check_draftable(self) -> Result<Self, SettingsError> {
        if self.plan.judge == JudgeSetting::Off {
            self.refuse_criteria_without_evidence()?;
        }
        Ok(self)
    }

    fn of(
        goal: &str,
        defaults: &[SettingsLayer],
        upper: &[SettingsLayer],
    ) -> Result<Self, SettingsError> {
        let mut plan = Plan {
            goal: goal.trim().to_owned(),
            ..Plan::default()
        };
        for layer in defaults {
            layer.refuse_goal_and_packages()?;
            layer.apply_to(&mut plan, usize::MAX)?;
        }
        let fixed_checks = plan.checks.len();
        for layer in upper {
            layer.apply_to(&mut plan, fixed_checks)?;
        }

        let mut draft = Self {
            layers: [defaults, upper].concat(),
            plan,
        };
        let mut agents = draft.default_agents()?.into_iter();
        draft.plan.agent = agents.next();
        draft.plan.fallback_agents = agents.collect();
        draft.plan.planner = draft.agent_named(|file| file.planner.as_ref())?;
        draft.plan.manager = draft.agent_named(|file| file.manager.as_ref())?;
        draft.plan.judge = draft.judge()?;
        draft.plan.reviewer = draft.agent_named(|file| file.reviewer.as_ref())?;
        let review_rounds = draft.topmost(|file| file.review_rounds.as_ref());
        draft.plan.review_rounds = review_rounds
            .map(|(source, count)| source.review_rounds(count))
            .transpose()?;
        let candidates = draft.topmost(|file| file.candidates.as_ref());
        draft.plan.candidates = candidates
            .map(|(source, count)| source.candidates(count))
            .transpose()?;
        match draft.topmost(|file| file.topology.as_ref()) {
            Some((source, key))
                if key.get_ref().rules().has_manager && draft.plan.manager().is_none() =>
            {
                Err(source.refuse(
                    key.span(),
                    "this topology needs a manager",
                    "name an agent in `manager` or in `agent`",
                ))
            }
            _ => Ok(draft),
        }
    }

    /// Makes a command do the work of the plan's only package, in one attempt. Returns `None` if
    /// the plan has several packages.
    pub fn with_command(mut self, command: String) -> Option<Self> {
        if self.plan.packages.len() != 1 {
            return None;
        }
        let package = &mut self.plan.packages[0];
        package.agent = Assignee::Command(command);
        package.fallback_agents.clear();
        package.candidates = 1;
        package.reviewer = None;
        self.plan.topology = Topology::Dag;
        self.plan.limits.attempts = 1;
        Some(self)
    }

    /// Hashes the plan and the revision that it starts from, however its files were worded.
    pub fn digest(&self) -> Digest {
        let mut json = serde_json::to_vec(&(&self.plan, self.base()))
            .expect("what came from TOML is valid JSON");
        let selectors = self.package_layer().map(SettingsLayer::item_selectors);
        for selector in selectors.unwrap_or_default() {
            json.extend(serde_json::to_vec(&selector).expect("strings are valid JSON"));
        }
        Digest::of(json)
    }

    /// Returns the revision to start from.
    pub fn base(&self) -> &str {
        self.topmost(|file| file.base.as_ref())
            .map_or("HEAD", |(_, base)| base.get_ref())
    }

    /// Creates an error that points at the `base` key, if a file has one.
    pub fn refuse_base(&self, cause: &str) -> Option<SettingsError> {
        let (source, base) = self.topmost(|file| file.base.as_ref())?;
        Some(source.refuse(
            base.span(),
            cause,
            "name a branch, tag or commit of this repository",
        ))
    }

    /// Finishes validation with the rules that depend on the base commit, and makes a package for
    /// each match of `each`.
    pub fn validate<B: BaseCommit>(mut self, base: &B) -> Result<Plan, B::Error> {
        for layer in &self.layers {
            layer.check_against_base(base)?;
        }
        if let Some(layer) = self.package_layer().cloned() {
            layer.expand_each(&mut self.plan, base)?;
            self.refuse_criteria_without_evidence()?;
        }
        Ok(self.plan)
    }

    fn refuse_criteria_without_evidence(&self) -> Result<(), SettingsError> {
        let mut layers = self.layers.iter();
        layers.try_for_each(|layer| layer.refuse_criteria_without_evidence(&self.plan))
    }

    /// Returns the layer that the plan's packages come from, if it has any.
    fn package_layer(&self) -> Option<&SettingsLayer> {
        let mut layers = self.layers.iter();
        layers.rfind(|layer| !layer.file.packages.is_empty())
    }

    /// Returns a key's value from the highest layer that sets it, along with that layer's file.
    fn topmost<'a, T>(
        &'a self,
        key: impl Fn(&'a File) -> Option<&'a T>,
    ) -> Option<(&'a SettingsFile, &'a T)> {
        self.layers
            .iter()
            .rev()
            .find_map(|layer| Some((&layer.source, key(&layer.file)?)))
    }

    fn default_agents(&self) -> Result<Vec<String>, SettingsError> {
        let Some((source, key)) = self.topmost(|file| file.agent.as_ref()) else {
            return Ok(Vec::new());
        };
        let names = source.agent_names(Some(key))?;
        names
            .iter()
            .map(|name| self.defined(source, name))
            .collect()
    }

    fn agent_named(
        &self,
        key: fn(&File) -> Option<&Text>,
    ) -> Result<Option<String>, SettingsError> {
        self.topmost(key)
            .map(|(source, name)| self.defined(source, name))
            .transpose()
    }

    fn judge(&self) -> Result<JudgeSetting, SettingsError> {
        let Some((source, key)) = self.topmost(|file| file.judge.as_ref()) else {
            return Ok(JudgeSetting::Unset);
        };
        match (key.get_ref(), self.plan.default_read_only_agent()) {
            (JudgeKey::Switch(false), _) => Ok(JudgeSetting::Off),
            (JudgeKey::Switch(true), Some(name)) => Ok(JudgeSetting::Agent(name.to_owned())),
            (JudgeKey::Switch(true), None) => {
                Err(source.refuse(key.span(), "no agent is there to judge", "name one here"))
            }
            (JudgeKey::Agent(name), _) => self
                .defined(source, &Spanned::new(key.span(), name.clone()))
                .map(JudgeSetting::Agent),
        }
    }

    fn defined(&self, source: &SettingsFile, name: &Text) -> Result<String, SettingsError> {
        if self.plan.agents.contains_key(name.get_ref()) {
            return Ok(name.get_ref().clone());
        }
        let cause = format!("the agent {:?} is not defined", name.get_ref());
        Err(source.refuse_unknown(name, cause, self.plan.agents.keys().map(String::as_str)))
    }
}

/// Adds the packages of `top` to a plan that has everything else, and puts them in order.
pub(super) fn add_packages(
    plan: &mut Plan,
    layers: &[SettingsLayer],
    top: &SettingsLayer,
) -> Result<(), SettingsError> {
    let SettingsLayer { source, file } = top;
    if file.packages.is_empty() {
        let fix = "add a [[packages]] table with `id`, `task` and `writes`";
        return Err(source.refuse(0..0, "the plan has no packages", fix));
    }
    plan.packages = top.packages(plan)?;
    top.add_own_checks(plan)?;
    for layer in layers {
        layer.refuse_unknown_writers(plan)?;
        layer.refuse_unknown_criterion_checks(plan)?;
    }
    let mut writers = plan
        .checks
        .values()
        .filter_map(|check| check.written_by.as_ref());
    if let Some(writer) = writers.find(|writer| !plan.packages.contains_key(*writer)) {
        return Err(source.refuse(
            0..0,
            format!("a project check is written by {writer}"),
            "add that package",
        ));
    }
    // Other packages may not write a test writer's paths, so a wide allowlist can leave one of them
    // nothing to write.
    let is_idle = |id: &&Text| overlap::is_crowded_out(plan, &id.get_ref().as_str().into());
    if let Some(id) = file
        .packages
        .iter()
        .map(|package| &package.id)
        .find(is_idle)
    {
        let cause = format!(
            "every path of package {:?} belongs to a package that writes a test",
            id.get_ref()
        );
        return Err(source.refuse(
            id.span(),
            cause,
            "narrow the `writes` of the package that `written_by` names",
        ));
    }
    plan.order_overlapping_packages();
    Ok(())
}

impl SettingsLayer {
    fn refuse_goal_and_packages(&self) -> Result<(), SettingsError> {
        let first_package = self.file.packages.first().map(|package| &package.id);
        if let Some(misplaced) = self.file.goal.as_ref().or(first_package) {
            let cause = "defaults cannot have a goal or packages";
            let fix = "move them to a plan file with another name";
            return Err(self.source.refuse(misplaced.span(), cause, fix));
        }
        Ok(())
    }

    fn refuse_unknown_writers(&self, plan: &Plan) -> Result<(), SettingsError> {
        for check in self.file.checks.values() {
            if let Some(writer) = &check.written_by
                && !plan.packages.contains_key(writer.get_ref().as_str())
            {
                let name = writer.get_ref();
                let cause = format!("`written_by` names {name:?}, which is not in the plan");
                let known = plan.packages.keys().map(PackageId::as_str);
                return Err(self.source.refuse_unknown(writer, cause, known));
            }
        }
        Ok(())
    }

    pub(super) fn check_against_base<B: BaseCommit>(&self, base: &B) -> Result<(), B::Error> {
        let Self { source, file } = self;
        for entry in &file.protect {
            let paths = PathSet::from_iter([source.path::<Pattern>(entry)?]).covering_dirs();
            if !base.has_any(&paths)? {
                let cause = format!(
                    "`protect` has {:?}, which matches nothing at the base",
                    entry.get_ref()
                );
                let fix =
                    "correct it or commit the file; for paths that need not exist, use `forbid`";
                return Err(source.refuse(entry.span(), cause, fix).into());
            }
        }
        match self.refuse_hidden_checks() {
            Err(refusal) if base.tracks(source)? => Err(refusal.into()),
            _ => Ok(()),
        }
    }

    /// Fails if the layer defines a hidden check. Call this for a file that workers can read.
    pub fn refuse_hidden_checks(&self) -> Result<(), SettingsError> {
        for (name, check) in &self.file.checks {
            if let Some(hidden) = check.hidden.as_ref().filter(|hidden| *hidden.get_ref()) {
                let cause = format!(
                    "the check {:?} is hidden, but every worker can read this file",
                    name.get_ref()
                );
                return Err(self.source.refuse(
                    hidden.span(),
                    cause,
                    "define it in a plan that the base does not track",
                ));
            }
        }
        Ok(())
    }
}
