//! Reads settings files from disk, and validates them against a repository.
//!
//! A run's settings have up to three layers. A release bundle overrides `ropewalk.toml`, and a plan
//! overrides the bundle.

use std::fs::File;
use std::io::{self, Read};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ropewalk_git::Repository;
use ropewalk_release::{Bundle, Releases, Rollout};
use ropewalk_store::Store;
use ropewalk_topology::{
    BaseCommit, BundleId, CommitId, ContentFilter, LayeredPlan, MAX_SOURCE_BYTES, PathSet,
    RepoPath, SettingsError, SettingsFile, SettingsLayer, SettingsOrigin, Snapshot, ValidatedRun,
};
use ropewalk_worktrees::ImageCache;

use crate::error::Error;
use crate::images::pin_images_in_file;
use crate::redact_input::redact_plan;

/// The name of the file in a repository's root that holds the project's default settings.
pub const PROJECT_FILE: &str = "ropewalk.toml";

/// Turns a plan file or a goal into a [`ValidatedRun`].
#[derive(Debug, Clone, Copy)]
pub struct PlanLoader<'a> {
    /// The repository that plans are validated against.
    pub repository: &'a Repository,
    /// The store that has the release bundles, and knows which files the user trusts.
    pub store: &'a Store,
}

/// What the user asks Ropewalk to do.
#[derive(Debug, Clone)]
pub enum RunInput {
    /// Run this plan file.
    Plan(SettingsFile),
    /// Reach this goal. The run's first step is to have a planner draft the packages.
    Goal(String),
}

/// A base that the user chose on the command line. It overrides the one that the settings name.
#[derive(Debug, Clone)]
pub struct ChosenBase {
    /// The commit to start from.
    pub snapshot: Snapshot,
    /// Whether that commit is a snapshot of the user's uncommitted work.
    pub is_uncommitted: bool,
}

impl<'a> PlanLoader<'a> {
    /// The repository's release bundles.
    pub fn releases(&self) -> Releases<'a> {
        Releases {
            store: self.store,
            repository: self.repository,
        }
    }

    /// Stores a settings file as a bundle, together with the lessons that are approved at the
    /// moment. It refuses a file that is not valid on top of the project's defaults. Each image
    /// that the file names is pinned to its digest.
    pub async fn add_bundle(&self, file: &Path) -> Result<BundleId, Error> {
        let names = self.releases().repository_keys()?;
        let is_this_repository =
            |location: &str| names.contains(&Rollout::repository_key(location));
        let lessons = ropewalk_memory::approved_lesson_ids(self.store, is_this_repository).await?;
        let source = self.read_file(file).await?;
        let (_, settings) = Bundle::parse(source.clone(), Vec::new())?;
        self.validate_settings(self.read_project_file().await?, settings.clone())?;
        let images = ImageCache::new(self.store.state_dir(), self.repository.root());
        let pinned = pin_images_in_file(&source, &settings, &images).await?;
        let (bundle, _) = Bundle::parse(pinned, lessons)?;
        let name = file.file_stem().unwrap_or_default().to_string_lossy();
        Ok(self.releases().add(&bundle, &name).await?)
    }

    /// Checks that a bundle's settings are valid on top of the project's defaults, for the current
    /// state of the repository.
    pub fn validate_settings(
        &self,
        project: Option<SettingsFile>,
        settings: SettingsLayer,
    ) -> Result<(), Error> {
        let mut layers = default_layers(project, None)?;
        layers.push(settings);
        self.validate_draft(LayeredPlan::for_goal(&layers, "")?)?;
        Ok(())
    }

    /// Reads and validates a plan file for a new run. See [`Self::load_input`].
    pub async fn load_plan(
        &self,
        plan: &Path,
        base: Option<&ChosenBase>,
    ) -> Result<ValidatedRun, Error> {
        let project = self.read_project_file().await?;
        let input = RunInput::Plan(self.read_file(plan).await?);
        self.load_input(project, &input, base).await
    }

    /// Validates a goal for a new run. See [`Self::load_input`].
    pub async fn load_goal(
        &self,
        goal: &str,
        base: Option<&ChosenBase>,
    ) -> Result<ValidatedRun, Error> {
        let input = RunInput::Goal(goal.to_owned());
        self.load_input(self.read_project_file().await?, &input, base)
            .await
    }

    /// Reads and validates a plan file under the active bundle, without starting a run. It does not
    /// count as one of a canary's runs.
    pub async fn preview(
        &self,
        plan: &Path,
        base: Option<&ChosenBase>,
    ) -> Result<ValidatedRun, Error> {
        let project = self.read_project_file().await?;
        let input = RunInput::Plan(self.read_file(plan).await?);
        let bundle = self.releases().active().await?;
        self.validate_with_bundle(project, bundle.as_ref(), &input, base)
    }

    /// Validates the input for a new run, on top of the project's defaults and of the bundle that
    /// the rollout assigns to the run. That may be a canary, which then counts the run.
    pub async fn load_input(
        &self,
        project: Option<SettingsFile>,
        input: &RunInput,
        base: Option<&ChosenBase>,
    ) -> Result<ValidatedRun, Error> {
        let validate = |bundle: Option<&Bundle>| {
            self.validate_with_bundle(project.clone(), bundle, input, base)
        };
        self.releases().assign_bundle(validate).await
    }

    /// Validates a draft at the base that it names, without any bundle.
    pub fn validate_draft(&self, draft: LayeredPlan) -> Result<ValidatedRun, Error> {
        let base = self.resolve_base(&draft)?;
        self.validate_at(draft, base, None)
    }

    /// Resolves the revision that a draft names as its base.
    pub fn resolve_base(&self, draft: &LayeredPlan) -> Result<Snapshot, Error> {
        self.repository.resolve(draft.base()).map_err(|error| {
            // If a file names the bad revision, the error should point to that place in the file.
            match draft.refuse_base(&error.to_string()) {
                Some(located) if error.is_refusal() => located.into(),
                _ => error.into(),
            }
        })
    }

    /// Validates a draft at `base`, and redacts the secrets in it. `bundle` is the bundle whose
    /// settings the draft already includes.
    pub fn validate_at(
        &self,
        draft: LayeredPlan,
        base: Snapshot,
        bundle: Option<&Bundle>,
    ) -> Result<ValidatedRun, Error> {
        let checkout = self.repository.root();
        if checkout.to_str().is_none() {
            return Err(Error::refused(
                format!("the checkout's path is not UTF-8: {}", checkout.display()),
                "rename its folder; names inside it may be any bytes",
            ));
        }
        let mut plan = draft.validate(&GitBaseCommit {
            repository: self.repository,
            commit: &base.commit,
        })?;
        redact_plan(&mut plan, self.repository, &base.commit);
        Ok(ValidatedRun {
            plan: Arc::new(plan),
            base,
            checkout: checkout.to_owned(),
            trial: None,
            bundle: bundle.map(Bundle::id),
            canary_assignment: None,
            sample: Vec::new(),
            memory: bundle.map(|bundle| bundle.lessons.clone()),
            derivation: None,
            has_uncommitted_base: false,
        })
    }

    /// The path of the project's `ropewalk.toml`, whether or not the file exists.
    pub fn project_path(&self) -> PathBuf {
        self.repository.root().join(PROJECT_FILE)
    }

    /// Reads the project's `ropewalk.toml`, or returns `None` if there is no such file.
    pub async fn read_project_file(&self) -> Result<Option<SettingsFile>, Error> {
        let path = self.project_path();
        match path.symlink_metadata() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            _ => self.read_file(&path).await.map(Some),
        }
    }

    /// Reads a settings file, and determines its origin. A file that came with the repository is
    /// not treated as the user's own until the user has trusted it.
    pub async fn read_file(&self, path: &Path) -> Result<SettingsFile, Error> {
        let mut file = read_settings_file(path)?;
        let head = self.repository.resolve("HEAD")?;
        if self.repository.is_from_repository(path, &head.commit)? {
            let git_dir = self.repository.common_dir();
            if !self.store.is_trusted(git_dir, file.digest()).await? {
                file.origin = SettingsOrigin::Repository;
            }
        }
        Ok(file)
    }

    /// Validates the input on top of the project's defaults and of this bundle.
    pub fn validate_with_bundle(
        &self,
        project: Option<SettingsFile>,
        bundle: Option<&Bundle>,
        input: &RunInput,
        base: Option<&ChosenBase>,
    ) -> Result<ValidatedRun, Error> {
        let validate = || self.validate_on(default_layers(project, bundle)?, bundle, input, base);
        validate().map_err(|error| with_bundle_hint(error, bundle))
    }

    fn validate_on(
        &self,
        defaults: Vec<SettingsLayer>,
        bundle: Option<&Bundle>,
        input: &RunInput,
        base: Option<&ChosenBase>,
    ) -> Result<ValidatedRun, Error> {
        let draft = match input {
            RunInput::Plan(plan) => {
                LayeredPlan::stacked(&defaults, &SettingsLayer::parse(plan.clone())?, &[])?
            }
            RunInput::Goal(goal) if goal.trim().is_empty() => {
                let hint = "say in a sentence what should change";
                return Err(Error::refused("the goal is empty", hint));
            }
            RunInput::Goal(goal) => LayeredPlan::for_goal(&defaults, goal)?.check_draftable()?,
        };
        let snapshot = match base {
            Some(base) => base.snapshot.clone(),
            None => self.resolve_base(&draft)?,
        };
        let mut validated = self.validate_at(draft, snapshot, bundle)?;
        validated.has_uncommitted_base = base.is_some_and(|base| base.is_uncommitted);
        if validated.plan.packages.is_empty() && validated.plan.planner().is_none() {
            let hint = format!("`ropewalk init` writes a {PROJECT_FILE} that names one in `agent`");
            return Err(Error::refused("no agent is set up to draft a plan", hint));
        }
        Ok(validated)
    }
}

/// Reads a settings file, and treats it as the user's own.
pub fn read_settings_file(path: &Path) -> Result<SettingsFile, Error> {
    let bytes = read_up_to(path, MAX_SOURCE_BYTES).map_err(|error| {
        let cause = format!("cannot read {}: {error}", path.display());
        Error::refused(cause, "give the path of a TOML file").with_source(error)
    })?;
    let name = path.to_string_lossy();
    Ok(SettingsFile::new(&name, &bytes, SettingsOrigin::User)?)
}

/// Reads up to `limit` bytes of a file, and one byte more if the file has more. From that extra
/// byte the caller can tell that the file is too long.
pub fn read_up_to(path: &Path, limit: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut reader = File::open(path)?.take(limit as u64 + 1);
    reader.read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Returns the layers of settings that a plan overrides: first the project's, then the bundle's.
pub fn default_layers(
    project: Option<SettingsFile>,
    bundle: Option<&Bundle>,
) -> Result<Vec<SettingsLayer>, SettingsError> {
    let mut layers = Vec::new();
    if let Some(project) = project {
        layers.push(SettingsLayer::parse(project)?);
    }
    if let Some(bundle) = bundle {
        layers.push(bundle.settings_layer()?);
    }
    Ok(layers)
}

/// Answers the questions that validation asks about a plan's base, from a git repository.
pub struct GitBaseCommit<'a> {
    /// The repository that has the commit.
    pub repository: &'a Repository,
    /// The plan's base.
    pub commit: &'a CommitId,
}

impl BaseCommit for GitBaseCommit<'_> {
    type Error = Error;

    fn has_any(&self, paths: &PathSet) -> Result<bool, Error> {
        Ok(self.repository.has_matching_file(self.commit, paths)?)
    }

    fn files(
        &self,
        paths: &PathSet,
        filter: Option<ContentFilter>,
    ) -> Result<Vec<RepoPath>, Error> {
        let Some(filter) = filter else {
            return Ok(self.repository.regular_files(self.commit, paths)?);
        };
        let mut files = Vec::new();
        self.repository
            .visit_files(self.commit, paths, |path, content| {
                if filter(content) {
                    files.push(path.clone());
                }
                ControlFlow::Continue(())
            })?;
        Ok(files)
    }

    fn tracks(&self, file: &SettingsFile) -> Result<bool, Error> {
        let path = Path::new(&*file.name);
        Ok(self.repository.tracks(self.commit, path)?)
    }
}

/// The usual hint for invalid settings is to edit the file, but a stored bundle cannot be edited.
fn with_bundle_hint(error: Error, bundle: Option<&Bundle>) -> Error {
    if let Error::Plan(settings_error) = &error
        && bundle.is_some_and(|bundle| bundle.is_source_of(settings_error))
    {
        return error.with_hint(Bundle::RECOVERY_HINT);
    }
    error
}
