//! Reads an experiment's plans, validates every arm on every plan, and finds earlier progress.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ropewalk_actors::{Error, PlanLoader, default_layers, pin_images, read_up_to};
use ropewalk_release::Bundle;
use ropewalk_store::Store;
use ropewalk_topology::{
    Digest, ExperimentId, LayeredPlan, ResolvedBases, SettingsFile, SettingsLayer, Snapshot, Usd,
};
use toml::Spanned;

use super::plan_matrix::PlanMatrix;
use super::trials::Trials;
use super::{Experiment, SubmitTarget, load_trial};
use crate::design::{ExperimentDesign, MAX_JOBS};
use crate::file::{Arm, BadPatch, ExperimentFile, MAX_PATCH_BYTES};

/// The name of the single arm that runs a suite.
const PLAIN_ARM: &str = "plain";
/// How many trials are submitted at once if no daemon is running yet. That fills one daemon with
/// the default settings.
const JOBS_WITHOUT_DAEMONS: usize = 8;

/// An experiment that has been read from its files but not validated yet.
#[derive(Debug, Clone)]
pub struct ExperimentDraft {
    pub(crate) file: ExperimentFile,
    /// The directory that the paths in `file` are relative to.
    directory: PathBuf,
    plans: Vec<NamedPlan>,
    trials: u32,
    /// There is always at least one arm.
    pub(crate) arms: Vec<Arm>,
    /// The budget of all trials together. If it is set, it overrides the budget in the file.
    pub budget: Option<Usd>,
    /// A budget that replaces the own budget of every trial. It does not lower the budget of all
    /// trials together.
    pub equal_budget: Option<Usd>,
    /// How many trials run at once, up to [`MAX_JOBS`]. The default is one, or for a submitted
    /// experiment as many as the daemons have slots.
    pub jobs: Option<u16>,
    /// If this is set, the daemons run the trials that have not started yet.
    pub submit_to: Option<SubmitTarget>,
}

/// A plan that every arm runs.
#[derive(Debug, Clone)]
struct NamedPlan {
    name: String,
    settings: SettingsLayer,
    /// The command that applies a bad patch. It runs in place of the plan's agent.
    patch_command: Option<String>,
}

/// One arm's version of one plan, before validation.
struct ArmPlan<'a> {
    arm: &'a Arm,
    plan_name: &'a str,
    draft: LayeredPlan,
}

/// What to do if an experiment with the same arms and plans has already started in this repository.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ExistingExperimentAction {
    /// Run only the missing trials, from the same base commits as before.
    Resume,
    /// Start a new experiment, and leave the earlier one as it is.
    Restart,
}

impl ExperimentDraft {
    /// Reads the experiment file at `path` and the plans that it names. Every arm gets the active
    /// release bundle.
    pub async fn read(loader: PlanLoader<'_>, path: &Path) -> Result<Self, Error> {
        let file = ExperimentFile::parse(loader.read_file(path).await?)?;
        let mut draft = Self {
            directory: path.with_file_name(""),
            plans: Vec::new(),
            trials: file.trials,
            arms: file.arms.clone(),
            budget: None,
            equal_budget: None,
            jobs: None,
            submit_to: None,
            file,
        };
        draft.plans = draft.read_plans(loader).await?;
        if draft.arms.is_empty() {
            draft.arms.push(Arm::plain(PLAIN_ARM));
        }
        let active_bundle = loader.releases().active().await?;
        for arm in &mut draft.arms {
            arm.bundle.clone_from(&active_bundle);
        }
        Ok(draft)
    }

    async fn read_plans(&self, loader: PlanLoader<'_>) -> Result<Vec<NamedPlan>, Error> {
        let mut plans = Vec::new();
        let mut seen = HashSet::new();
        for path in &self.file.plans {
            let source = self.read_plan_file(loader, path).await?;
            // One plan under two names would be counted as two independent samples.
            if let Ok(real_path) = Path::new(&*source.name).canonicalize()
                && !seen.insert(real_path)
            {
                let cause = "this plan comes twice, under two paths";
                return Err(self.file.path_error(path, cause).into());
            }
            plans.push(NamedPlan {
                name: path.get_ref().clone(),
                settings: SettingsLayer::parse(source)?,
                patch_command: None,
            });
        }
        Ok(plans)
    }

    /// If the plan cannot be read, the error points to its path in the experiment file.
    async fn read_plan_file(
        &self,
        loader: PlanLoader<'_>,
        path: &Spanned<String>,
    ) -> Result<SettingsFile, Error> {
        match loader.read_file(&self.directory.join(path.get_ref())).await {
            Err(Error::Refused { cause, .. }) => Err(self.file.path_error(path, cause).into()),
            result => result,
        }
    }

    /// Returns an experiment that tries each of the file's bad patches once, under the first arm,
    /// or `None` if the file has no bad patches.
    pub(crate) async fn for_bad_patches(
        &self,
        loader: PlanLoader<'_>,
    ) -> Result<Option<Self>, Error> {
        if self.file.bad_patches.is_empty() {
            return Ok(None);
        }
        let mut plans = Vec::new();
        for BadPatch { plan, patch } in &self.file.bad_patches {
            let patch_error = |cause: &str| self.file.path_error(patch, cause);
            let content = read_up_to(&self.directory.join(patch.get_ref()), MAX_PATCH_BYTES)
                .map_err(|error| patch_error(&format!("the patch cannot be read: {error}")))?;
            let command = BadPatch::apply_command(&content)
                .ok_or_else(|| patch_error("the patch is not a text of up to 32 KiB"))?;
            plans.push(NamedPlan {
                name: patch.get_ref().clone(),
                settings: SettingsLayer::parse(self.read_plan_file(loader, plan).await?)?,
                patch_command: Some(command),
            });
        }
        Ok(Some(Self {
            plans,
            trials: 1,
            arms: self.arms[..1].to_vec(),
            ..self.clone()
        }))
    }

    /// Validates every arm on every plan, and locks the experiment for this process. It loads the
    /// trials that have already run, but it runs and stores nothing.
    pub async fn validate(
        self,
        loader: PlanLoader<'_>,
        repeat: ExistingExperimentAction,
    ) -> Result<Experiment, Error> {
        let PlanLoader { repository, store } = loader;
        let design = ExperimentDesign {
            arms: self.arms.iter().map(|arm| arm.name.clone()).collect(),
            plans: self.plans.iter().map(|plan| plan.name.clone()).collect(),
            trials: self.trials,
        };
        let jobs = self.job_count(store).await?;
        let arm_plans = self.arm_plans(loader).await?;
        let fingerprint = self.fingerprint(&arm_plans, repository.root());
        let lock_name = format!("{fingerprint:.32}");
        let Some(claim) = store.claim(&lock_name.as_str().into()).await? else {
            return Err(Error::refused(
                "another process is running this experiment",
                "wait for it, or stop it",
            ));
        };

        let (id, earlier_bases) = choose_id(store, fingerprint, &design, repeat).await?;
        let mut bases = BaseResolver {
            loader,
            earlier: earlier_bases,
            resolved: ResolvedBases::new(),
            notices: Vec::new(),
        };
        let mut plans = PlanMatrix::default();
        for ArmPlan {
            arm,
            plan_name,
            draft,
        } in arm_plans
        {
            let base = bases.resolve(&draft)?;
            let mut run = loader.validate_at(draft, base, arm.bundle.as_ref())?;
            pin_images(&mut run, store).await?;
            plans.insert(&arm.name, plan_name, run);
        }

        // The total budget comes from the plans' own budgets, so it is computed before they change.
        let budget = self.total_budget(&plans)?;
        if let Some(equal_budget) = self.equal_budget {
            plans.set_budgets(equal_budget);
        }

        let mut notices = bases.notices;
        if bases.resolved.contains_key("HEAD")
            && repository.has_uncommitted_edits().unwrap_or(false)
        {
            notices.push("your checkout has uncommitted edits, which are not in the base".into());
        }
        notices.extend(plans.warnings());

        let trials = Trials {
            id,
            bases: bases.resolved,
            plans,
            answers: self.file.answers,
            submit_to: self.submit_to,
            repository: repository.clone(),
            store: store.clone(),
        };
        let mut started = HashMap::new();
        for slot in design.slots() {
            if let Some(observation) = trials.observe(&slot).await? {
                started.insert(observation.metrics.run.clone(), observation);
            }
        }
        Ok(Experiment {
            trials: Arc::new(trials),
            design,
            budget,
            jobs,
            started,
            notices,
            claim,
        })
    }

    async fn job_count(&self, store: &Store) -> Result<usize, Error> {
        let arms = self.arms.len();
        let jobs = match self.jobs {
            Some(jobs) => jobs.into(),
            None if self.submit_to.is_none() => 1,
            None => match store.active_daemons().await?.slots {
                0 => JOBS_WITHOUT_DAEMONS.max(arms),
                slots => arms.max(slots as usize),
            },
        };
        let jobs = jobs.clamp(1, MAX_JOBS.into());
        if jobs > 1 && jobs < arms {
            return Err(Error::refused(
                format!("{jobs} jobs are too few for {arms} arms, whose trials start together"),
                format!("ask for at least {arms} jobs, or for 1"),
            ));
        }
        Ok(jobs)
    }

    /// Applies each arm's settings to each plan.
    async fn arm_plans(&self, loader: PlanLoader<'_>) -> Result<Vec<ArmPlan<'_>>, Error> {
        let project = loader.read_project_file().await?;
        let mut arm_plans = Vec::new();
        for arm in &self.arms {
            let defaults = default_layers(project.clone(), arm.bundle.as_ref())?;
            for plan in &self.plans {
                arm_plans.push(ArmPlan {
                    arm,
                    plan_name: &plan.name,
                    draft: plan.draft_for(arm, &defaults)?,
                });
            }
        }
        Ok(arm_plans)
    }

    /// Returns the digest that identifies this experiment across invocations. The total budget and
    /// the number of trials are left out, so that raising either continues the same experiment.
    fn fingerprint(&self, arm_plans: &[ArmPlan], checkout: &Path) -> Digest {
        let mut parts = Vec::new();
        for ArmPlan {
            arm,
            plan_name,
            draft,
        } in arm_plans
        {
            let inputs = (
                &arm.name,
                arm.bundle.as_ref().map(Bundle::id),
                plan_name,
                self.file.answers.get(*plan_name),
                draft.digest(),
            );
            let json = serde_json::to_vec(&inputs).expect("strings and digests serialize to JSON");
            parts.push(Digest::of(json));
        }
        if let Some(equal_budget) = self.equal_budget {
            parts.push(Digest::of(equal_budget.micros().to_be_bytes()));
        }
        parts.push(Digest::of(checkout.as_os_str().as_encoded_bytes()));
        Digest::of_parts(parts)
    }

    fn total_budget(&self, plans: &PlanMatrix) -> Result<Usd, Error> {
        if let Some(budget) = self.budget {
            return Ok(budget);
        }
        let trial_budgets = plans.all_plans().map(|plan| plan.limits.usd);
        let largest = trial_budgets.chain(self.equal_budget).max();
        Ok(self.file.total_budget(largest.unwrap_or_default())?)
    }
}

impl NamedPlan {
    fn draft_for(&self, arm: &Arm, defaults: &[SettingsLayer]) -> Result<LayeredPlan, Error> {
        let name = &self.name;
        let stack = if arm.uses_planner {
            LayeredPlan::stacked_for_planner
        } else {
            LayeredPlan::stacked
        };
        let draft = stack(defaults, &self.settings, &arm.overrides).map_err(|mut error| {
            error.cause += &format!(" (arm {} on {name})", arm.name);
            error
        })?;
        let Some(command) = &self.patch_command else {
            return Ok(draft);
        };
        draft.with_command(command.clone()).ok_or_else(|| {
            Error::refused(
                format!("the plan of the bad patch {name} has several packages"),
                "give it a plan with one, whose change the patch is",
            )
        })
    }
}

/// Resolves each base revision to a commit once, so that all trials start from the same commit.
struct BaseResolver<'a> {
    loader: PlanLoader<'a>,
    /// The commits that a resumed experiment started from. They win over the current ones.
    earlier: ResolvedBases,
    resolved: ResolvedBases,
    /// Tells the user about each revision that has moved since the experiment started.
    notices: Vec<String>,
}

impl BaseResolver<'_> {
    fn resolve(&mut self, draft: &LayeredPlan) -> Result<Snapshot, Error> {
        let revision = draft.base();
        if let Some(base) = self.resolved.get(revision) {
            return Ok(base.clone());
        }
        let current = self.loader.resolve_base(draft);
        let base = match self.earlier.get(revision) {
            Some(earlier) if current.as_ref().ok() != Some(earlier) => {
                self.notices.push(format!(
                    "{revision} has moved; this experiment keeps to {:.10}, where it began",
                    earlier.commit
                ));
                earlier.clone()
            }
            _ => current?,
        };
        self.resolved.insert(revision.to_owned(), base.clone());
        Ok(base)
    }
}

/// Returns the id of the experiment to run, and its base commits if it has already started.
///
/// Experiments with the same fingerprint are numbered from zero.
async fn choose_id(
    store: &Store,
    fingerprint: Digest,
    design: &ExperimentDesign,
    repeat: ExistingExperimentAction,
) -> Result<(ExperimentId, ResolvedBases), Error> {
    let mut number = 0;
    let mut latest = None;
    loop {
        let id = ExperimentId::new(fingerprint, number);
        let Some(bases) = recorded_bases(store, &id, design).await? else {
            return Ok(match latest {
                Some(latest) if repeat == ExistingExperimentAction::Resume => latest,
                _ => (id, ResolvedBases::new()),
            });
        };
        latest = Some((id, bases));
        number += 1;
    }
}

/// Returns an experiment's base commits, or `None` if it has not started. Each of the trials that
/// start first records them.
async fn recorded_bases(
    store: &Store,
    id: &ExperimentId,
    design: &ExperimentDesign,
) -> Result<Option<ResolvedBases>, Error> {
    for slot in design.slots().iter().take(MAX_JOBS.into()) {
        if let Some(stored) = load_trial(store, &id.run(slot)).await?
            && let Some(trial) = stored.run.trial().filter(|trial| !trial.bases.is_empty())
        {
            return Ok(Some(trial.bases.clone()));
        }
    }
    Ok(None)
}
