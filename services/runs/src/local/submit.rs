//! Validates a plan or a goal, checks it against the policy, pins its base commit and queues it.

use std::path::PathBuf;
use std::sync::Arc;

use ropewalk_actors::{Error, PROJECT_FILE, PlanLoader, RunInput, pin_images};
use ropewalk_git::Repository;
use ropewalk_release::Bundle;
use ropewalk_store::{
    EnqueueOutcome, PullRequestTarget, QueuePolicy, QueuedJob, Submission, now_ms,
};
use ropewalk_topology::{
    CommitId, Digest, EventRecord, RepoPath, Run, RunId, SettingsFile, SettingsLayer,
    SettingsOrigin, ValidatedRun, text,
};
use tokio::runtime::Handle;
use tokio::task::block_in_place;

use super::{LocalRunService, agent_restrictions};
use crate::delivery::unverified_commits;
use crate::error::ServiceError;
use crate::policy;
use crate::remotes::{self, MAX_NAME_BYTES, OpenedRepository};
use crate::requests::{SubmitRequest, SubmitResponse};

const MAX_KEY_BYTES: usize = 200;

/// What a plan or a goal is validated for.
#[derive(Clone, Copy)]
pub(super) enum Purpose {
    /// A new run, which may be given a canary bundle and then counts as one of its runs.
    NewRun,
    /// A look at what a run would be under the active bundle.
    Preview,
}

impl LocalRunService {
    /// Validates a plan or a goal and checks it against the policy, without starting a run.
    pub async fn preview(&self, request: &SubmitRequest) -> Result<ValidatedRun, ServiceError> {
        let policy = policy::current(&self.store).await?;
        self.enforce(policy.check_repository(&self.caller, &request.repository))
            .await?;
        let opened = self.open_repository(request)?;
        let mut validated = self.validate(&opened, request, Purpose::Preview).await?;
        // A run that this service's driver would start is not subject to the queue's policy.
        if self.driver.is_none() {
            let job = self.job_for(request, &opened);
            self.apply_policy(&policy, &job, &opened.repository, &mut validated)
                .await?;
        }
        Ok(validated)
    }

    pub(super) async fn validate_and_enqueue(
        &self,
        request: SubmitRequest,
    ) -> Result<SubmitResponse, ServiceError> {
        let options = &request.options;
        if let Some(key) = &options.key {
            remotes::validate_line("key", key, MAX_KEY_BYTES)?;
        }
        if let Some(branch) = &options.into {
            remotes::validate_line("branch", branch, MAX_NAME_BYTES)?;
        }
        let policy = policy::current(&self.store).await?;
        self.enforce(policy.check_repository(&self.caller, &request.repository))
            .await?;

        let id = RunId::random();
        if let Some(key) = &options.key {
            let content = content_digest(&request);
            if let Some(earlier) = self
                .store
                .find_submission(&self.caller, key, content)
                .await?
            {
                return to_response(earlier, id);
            }
        }

        let opened = self.open_repository(&request)?;
        let mut validated = self.validate(&opened, &request, Purpose::NewRun).await?;
        let pull_request = if options.pull_request {
            let base = &validated.base.commit;
            let into = options.into.as_deref();
            Some(PullRequestTarget {
                issue: options.issue,
                ..block_in_place(|| pull_request_target(&opened, into, base))?
            })
        } else {
            None
        };
        let job = QueuedJob {
            pull_request,
            ..self.job_for(&request, &opened)
        };
        self.apply_policy(&policy, &job, &opened.repository, &mut validated)
            .await?;

        if options.issue.is_some()
            && let Some(tenant) = policy.tenant_policy(&self.caller)
            && let Some(intake) = &tenant.intake
        {
            intake.add_forbidden_paths(Arc::make_mut(&mut validated.plan));
        }
        pin_images(&mut validated, &self.store).await?;
        let first_record = EventRecord::first(id.clone(), validated, now_ms());
        let enqueued = self
            .enqueue(&request, &opened.repository, &first_record, &job, &policy)
            .await?;
        to_response(enqueued, id)
    }

    /// Adds the policy's restrictions to a run that is about to be queued, and checks the run.
    pub(super) async fn apply_policy(
        &self,
        policy: &QueuePolicy,
        job: &QueuedJob,
        repository: &Repository,
        validated: &mut ValidatedRun,
    ) -> Result<(), ServiceError> {
        // A revision keeps its parent's base, whose branch may have been deleted since.
        let is_revision =
            (validated.derivation.as_ref()).is_some_and(|from| from.revision.is_some());
        let was_base_checked = is_revision && validated.plan.risk_class.is_some();
        policy.restrict_plan(job, Arc::make_mut(&mut validated.plan));
        self.enforce(policy.check_run(job, &validated.plan, validated.plan.limits))
            .await?;
        if let Some(url) = &job.remote {
            block_in_place(|| remotes::check_lfs_server(repository, url, &validated.base.commit))?;
        }
        if !was_base_checked {
            block_in_place(|| check_base(repository, validated))?;
        }
        Ok(())
    }

    /// Describes a request for the queue, apart from its pull request.
    fn job_for(&self, request: &SubmitRequest, opened: &OpenedRepository) -> QueuedJob {
        QueuedJob {
            tenant: self.caller.clone(),
            repository: request.repository.clone(),
            priority: request.options.priority,
            remote: opened.remote.clone(),
            pull_request: None,
        }
    }

    pub(super) fn open_repository(
        &self,
        request: &SubmitRequest,
    ) -> Result<OpenedRepository, Error> {
        if let Some(checkout) = &request.checkout
            && checkout.root().to_string_lossy() == request.repository
        {
            return Ok(OpenedRepository {
                repository: checkout.clone(),
                remote: None,
            });
        }
        block_in_place(|| remotes::open(&self.store, &request.repository))
    }

    /// Validates the plan or the goal on top of the repository's `ropewalk.toml`.
    pub(super) async fn validate(
        &self,
        opened: &OpenedRepository,
        request: &SubmitRequest,
        purpose: Purpose,
    ) -> Result<ValidatedRun, Error> {
        let loader = PlanLoader {
            repository: &opened.repository,
            store: &self.store,
        };
        let project = self
            .read_project_file(opened, &request.repository, request.options.trust)
            .await?;
        // Validation runs git, which must not hold up the server's other tasks.
        let load = self.apply_bundle(loader, project, &request.input, purpose);
        block_in_place(|| Handle::current().block_on(load))
    }

    async fn apply_bundle(
        &self,
        loader: PlanLoader<'_>,
        project: Option<SettingsFile>,
        input: &RunInput,
        purpose: Purpose,
    ) -> Result<ValidatedRun, Error> {
        let validate = |bundle: Option<&Bundle>| {
            if self.is_for_agent {
                agent_restrictions::validate_input(loader, project.clone(), bundle, input)
            } else {
                loader.validate_with_bundle(project.clone(), bundle, input, None)
            }
        };
        match purpose {
            Purpose::NewRun => loader.releases().assign_bundle(validate).await,
            Purpose::Preview => validate(loader.releases().active().await?.as_ref()),
        }
    }

    /// Reads `ropewalk.toml` of the repository that was submitted as `name`, and decides whether
    /// the caller trusts it. With `trusts_now`, the caller trusts this content from now on.
    pub(super) async fn read_project_file(
        &self,
        opened: &OpenedRepository,
        name: &str,
        trusts_now: bool,
    ) -> Result<Option<SettingsFile>, Error> {
        let loader = PlanLoader {
            repository: &opened.repository,
            store: &self.store,
        };
        let is_remote = opened.remote.is_some();
        let project = if is_remote {
            block_in_place(|| committed_project_file(&opened.repository))?
        } else {
            loader.read_project_file().await?
        };
        let Some(mut project) = project else {
            return Ok(None);
        };
        if self.is_for_agent {
            agent_restrictions::require_explicit_trust(loader, &mut project).await?;
        }
        // Each tenant has its own trust. It is stored under the submitted name of the repository,
        // because a remote has that name on every machine.
        let scope = PathBuf::from(format!("{} {name}", self.caller));
        if trusts_now {
            self.store.trust(&scope, project.digest()).await?;
        }
        if project.origin == SettingsOrigin::Repository {
            if self.store.is_trusted(&scope, project.digest()).await? {
                project.origin = SettingsOrigin::User;
            } else if is_remote || !self.caller.is_operator() {
                require_no_grants(&project)?;
            }
        }
        Ok(Some(project))
    }

    /// Pins the base commit under the run's ref, so that git keeps it, and stores the run.
    async fn enqueue(
        &self,
        request: &SubmitRequest,
        repository: &Repository,
        first_record: &EventRecord,
        job: &QueuedJob,
        policy: &QueuePolicy,
    ) -> Result<EnqueueOutcome, Error> {
        let run = Run::from_first_event(first_record)?;
        let run_repository = repository.for_run(run.id())?;
        block_in_place(|| {
            run_repository.keep_commit(&run.base().commit)?;
            run_repository.flush()
        })?;
        let submission = Submission {
            first_record,
            run: &run,
            job,
            repository: request.checkout.as_ref().unwrap_or(repository).common_dir(),
            key: request.options.key.as_deref(),
            content: content_digest(request),
        };
        let enqueued = self.store.enqueue(submission, policy).await?;
        if enqueued != EnqueueOutcome::New {
            block_in_place(|| repository.delete_run_refs(std::slice::from_ref(run.id())))?;
        }
        Ok(enqueued)
    }
}

/// Refuses to start a run that has a risk class from the work of another run. The class bounds only
/// the difference from the base, but the pushed branch would hold that other work too.
fn check_base(repository: &Repository, validated: &ValidatedRun) -> Result<(), Error> {
    let Some(class) = &validated.plan.risk_class else {
        return Ok(());
    };
    let base = &validated.base.commit;
    if repository.is_in_users_history(base)? {
        return Ok(());
    }
    Err(Error::refused(
        format!(
            "a run in the risk class {} cannot start from {base}, which is on no branch or tag \
             apart from Ropewalk's own",
            class.name
        ),
        "start from one of the repository's own branches, or revise the run that made the commit",
    ))
}

/// Identifies what was submitted under a key. It covers the request and not the validated plan, so
/// that a key still finds its run after a new bundle has changed the defaults.
fn content_digest(request: &SubmitRequest) -> Digest {
    let input = match &request.input {
        RunInput::Plan(plan) => plan.normalized_digest(),
        RunInput::Goal(goal) => Digest::of(goal.trim()),
    };
    let options = &request.options;
    let content = (
        input,
        &request.repository,
        options.pull_request,
        &options.into,
    );
    Digest::of(serde_json::to_vec(&content).expect("strings and booleans are valid JSON"))
}

pub(super) fn to_response(
    enqueued: EnqueueOutcome,
    new_run: RunId,
) -> Result<SubmitResponse, ServiceError> {
    match enqueued {
        EnqueueOutcome::New => Ok(SubmitResponse {
            run: new_run,
            is_new: true,
        }),
        EnqueueOutcome::Duplicate(run) => Ok(SubmitResponse { run, is_new: false }),
        EnqueueOutcome::KeyConflict(run) => Err(ServiceError::KeyTaken(run)),
        EnqueueOutcome::Full { limit: most } => Err(ServiceError::QueueFull(most)),
    }
}

/// Reads `ropewalk.toml` from the latest commit, since a clone of a remote has no working files.
fn committed_project_file(clone: &Repository) -> Result<Option<SettingsFile>, Error> {
    let head = clone.resolve("HEAD")?;
    let Some(content) = clone.read_file(&head.commit, &RepoPath::from_bytes(PROJECT_FILE))? else {
        return Ok(None);
    };
    let file = SettingsFile::new(PROJECT_FILE, &content, SettingsOrigin::Repository)?;
    SettingsLayer::parse(file.clone())?.refuse_hidden_checks()?;
    Ok(Some(file))
}

fn require_no_grants(untrusted_project: &SettingsFile) -> Result<(), Error> {
    let layer = SettingsLayer::parse(untrusted_project.clone())?;
    if layer.grants().is_empty() {
        return Ok(());
    }
    let grants = text::list(layer.grants(), 10);
    Err(Error::refused(
        format!("the repository's {PROJECT_FILE} has grants that you have not trusted: {grants}"),
        "read it, and then use `ropewalk submit --trust`",
    ))
}

/// Chooses the remote and the branch for the pull request that a daemon is to open. The branch
/// must contain the run's base.
pub(super) fn pull_request_target(
    opened: &OpenedRepository,
    into: Option<&str>,
    base: &CommitId,
) -> Result<PullRequestTarget, Error> {
    let repository = &opened.repository;
    let into = match into {
        Some(branch) => branch.to_owned(),
        None => repository.current_branch()?.ok_or_else(|| {
            Error::refused(
                "no branch is checked out",
                "name the pull request's with --into",
            )
        })?,
    };
    let (remote, target_ref) = match &opened.remote {
        Some(remote) => (remote.clone(), format!("refs/heads/{into}")),
        None => {
            let origin = repository.remote_url("origin")?.ok_or_else(|| {
                Error::refused(
                    "the checkout has no remote named origin",
                    "add it, or use --remote",
                )
            })?;
            (origin, format!("refs/remotes/origin/{into}"))
        }
    };
    remotes::validate_url(&remote)?;
    ropewalk_forges::validate_remote(&remote).map_err(|error| {
        Error::refused(&error, "submit without --pull-request").with_source(error)
    })?;
    if !repository.ref_contains(&target_ref, base)? {
        return Err(unverified_commits(&into, base));
    }
    Ok(PullRequestTarget {
        remote,
        into,
        fork: None,
        is_draft: false,
        issue: None,
    })
}
