//! Starts a revision or a rebase of a verified run.
//!
//! The new run goes the way that its parent went. It is queued if the parent was submitted, or if
//! the service has no driver, and otherwise goes to that driver.

use std::sync::Arc;

use ropewalk_actors::{Assignment, Error, StartMode, redact_answer};
use ropewalk_git::Repository;
use ropewalk_store::{QueuedJob, Submission, now_ms};
use ropewalk_topology::{
    CommitId, Digest, EventRecord, RevisionRequest, Run, RunId, Snapshot, ValidatedRun,
};
use tokio::task::block_in_place;

use super::LocalRunService;
use super::driver::{WaitUntil, claim_run};
use super::submit::to_response;
use crate::environment::current_repository;
use crate::error::ServiceError;
use crate::inherited_changes;
use crate::package_ids::require_package;
use crate::requests::{RebaseRequest, ReviseRequest, validate_words};
use crate::service::{DerivedRun, RequestOutcome};
use crate::stored_run::StoredRun;
use crate::{policy, project_changes, remotes};

/// A derived run whose first event has not been stored yet.
struct NewRun {
    id: RunId,
    /// The parent's repository. Its new objects are kept by no ref.
    repository: Repository,
    /// The same repository, whose new objects are kept by the new run's ref.
    kept: Repository,
}

impl LocalRunService {
    pub(super) async fn revise_with_feedback(
        &self,
        parent: &StoredRun,
        request: ReviseRequest,
    ) -> Result<DerivedRun, ServiceError> {
        validate_words(&request.text)?;
        if self.is_for_agent {
            self.check_agent_may_revise(parent).await?;
        }
        let text = block_in_place(|| redact_answer(&parent.run, request.text.trim()));
        let packages = request.packages.iter();
        let packages = packages.map(|id| require_package(&parent.run, id));
        let feedback = RevisionRequest::Feedback {
            packages: packages.collect::<Result<_, _>>()?,
            text: self.with_sender(text),
        };
        self.revise_stored(parent, feedback).await
    }

    pub(super) async fn revise_stored(
        &self,
        parent: &StoredRun,
        request: RevisionRequest,
    ) -> Result<DerivedRun, ServiceError> {
        parent.run.check_revisable_in(request.packages())?;
        let result = parent.run.verified_result()?;
        let new = NewRun::in_repository(parent.repository()?)?;
        let changes =
            block_in_place(|| inherited_changes::collect(&new.kept, &parent.run, result))?;
        let validated = parent.run.revised(changes, request)?;
        self.start_derived(parent, new, validated).await
    }

    pub(super) async fn rebase_stored(
        &self,
        parent: &StoredRun,
        request: RebaseRequest,
    ) -> Result<DerivedRun, ServiceError> {
        let run = &parent.run;
        let result = run.verified_result()?;
        let new = NewRun::in_repository(parent.repository()?)?;
        let rebase = || {
            let base = self.resolve_new_base(parent, &new, request.onto)?;
            // A result lacks nothing of itself, so no change goes on top of a person's commit.
            let present = match &self.follow_up {
                Some((_, options)) if options.is_onto_pushed_commit => &result.commit,
                _ => &base.commit,
            };
            let missing = inherited_changes::collect_missing_from(&new.kept, run, result, present)?;
            let has_earlier_result = missing.is_some();
            let changes = match missing {
                Some(changes) => changes,
                None => inherited_changes::collect(&new.kept, run, result)?,
            };
            // The trial merges are thrown away, so they are made outside the run's ref.
            new.kept.flush()?;
            let git = &new.repository;
            let mut validated =
                inherited_changes::rebase(git, run, changes, base, has_earlier_result)?;
            let plan = Arc::make_mut(&mut validated.plan);
            project_changes::follow(git, plan, &run.base().commit, &validated.base.commit)?;
            Ok::<_, Error>(validated)
        };
        let validated = ValidatedRun {
            has_uncommitted_base: request.onto_uncommitted,
            ..block_in_place(rebase)?
        };
        self.start_derived(parent, new, validated).await
    }

    /// A user at the command line means the checkout that the command was typed in, which can be
    /// another worktree of the run's repository.
    fn resolve_new_base(
        &self,
        parent: &StoredRun,
        new: &NewRun,
        onto: Option<String>,
    ) -> Result<Snapshot, Error> {
        let repository = &new.repository;
        let job = parent.entry.job.as_ref();
        if let Some(url) = parent.remote() {
            let target = job.and_then(|job| Some(job.pull_request.as_ref()?.into.clone()));
            let clone = remotes::open(&self.store, url)?.repository;
            // The clone lacks the commits that people have added to Ropewalk's own branches.
            let is_commit_id = |text: &&str| {
                text.len() == parent.run.base().commit.as_str().len()
                    && text.bytes().all(|byte| byte.is_ascii_hexdigit())
            };
            if let Some(id) = onto.as_deref().filter(is_commit_id) {
                new.kept.fetch_commit(url, &CommitId::from_hex(id))?;
            }
            return Ok(clone.resolve(onto.or(target).as_deref().unwrap_or("HEAD"))?);
        }
        let current = self.driver.as_ref().and_then(|_| current_repository().ok());
        let current = current.filter(|current| current.common_dir() == repository.common_dir());
        let checkout = current.as_ref().unwrap_or(repository);
        Ok(checkout.resolve(onto.as_deref().unwrap_or("HEAD"))?)
    }

    async fn start_derived(
        &self,
        parent: &StoredRun,
        new: NewRun,
        validated: ValidatedRun,
    ) -> Result<DerivedRun, ServiceError> {
        block_in_place(|| new.keep_commits(&validated))?;
        let run = new.id.clone();
        if let (Some(driver), None) = (&self.driver, &parent.entry.job) {
            let claim = claim_run(&self.store, &run).await?;
            let assignment = Assignment::new(claim, StartMode::New(validated), new.repository);
            let outcome = driver.drive(&self.store, assignment).await?;
            return Ok(DerivedRun { run, outcome });
        }
        if let Err(error) = self.enqueue_derived(parent, &new, validated).await {
            let refs = std::slice::from_ref(&run);
            block_in_place(|| new.repository.delete_run_refs(refs)).map_err(Error::from)?;
            return Err(error);
        }
        let stored = StoredRun::load(&self.store, &run).await?;
        let outcome = match self.runner(&stored) {
            Some(runner) => runner.wait_for_daemon(WaitUntil::Recorded).await?,
            None => RequestOutcome::Pending,
        };
        Ok(DerivedRun { run, outcome })
    }

    async fn enqueue_derived(
        &self,
        parent: &StoredRun,
        new: &NewRun,
        mut validated: ValidatedRun,
    ) -> Result<(), ServiceError> {
        let mut job = parent.entry.job.clone().unwrap_or_else(|| QueuedJob {
            tenant: self.caller.clone(),
            repository: parent.run.checkout().to_string_lossy().into_owned(),
            priority: 0,
            remote: None,
            pull_request: None,
        });
        if let Some((_, options)) = &self.follow_up {
            Arc::make_mut(&mut validated.plan).limits.usd = options.usd;
            if let Some(target) = &mut job.pull_request {
                target.into = options.into.clone();
            }
        }
        let policy = policy::current(&self.store).await?;
        self.apply_policy(&policy, &job, &new.repository, &mut validated)
            .await?;

        let first_record = EventRecord::first(new.id.clone(), validated, now_ms());
        let run = Run::from_first_event(&first_record).map_err(Error::from)?;
        let kept = block_in_place(|| new.repository.run_ref_tip(&new.id)).map_err(Error::from)?;
        self.share_commit(&new.repository, &run, "inherited", &kept)
            .await?;
        let submission = Submission {
            first_record: &first_record,
            run: &run,
            job: &job,
            repository: &self.store.repository_of(parent.run.id()).await?,
            key: self.follow_up.as_ref().map(|(key, _)| key.as_str()),
            content: Digest::of(new.id.as_str()),
        };
        to_response(
            self.store.enqueue(submission, &policy).await?,
            new.id.clone(),
        )
        .map(drop)
    }
}

impl NewRun {
    fn in_repository(repository: Repository) -> Result<Self, Error> {
        let id = RunId::random();
        Ok(Self {
            kept: repository.for_run(&id)?,
            id,
            repository,
        })
    }

    /// Puts every commit that the first event names under the new run's ref, so that the new run
    /// still works after its parent has been deleted.
    fn keep_commits(&self, validated: &ValidatedRun) -> Result<(), Error> {
        let git = &self.kept;
        git.keep_commit(&validated.base.commit)?;
        for commit in validated
            .derivation
            .iter()
            .flat_map(|derivation| derivation.commits())
        {
            git.keep_commit(commit)?;
        }
        Ok(git.flush()?)
    }
}
