//! Opens a run's log, repository and worktrees, hands the run to a lead, and waits for its end.

use std::sync::Arc;

use ropewalk_git::Repository;
use ropewalk_store::RunClaim;
use ropewalk_topology::{Event, Role, Run};
use ropewalk_worktrees::{ImageCache, Worktrees, remove_dead_runs};
use tokio::sync::oneshot;
use tracing::Instrument;

use super::prune_protection::ensure_run_ref;
use super::{Assignment, Message, StartMode, Supervisor};
use crate::agents::check_agents;
use crate::context::{Context, LessonProvider, Slots};
use crate::error::Error;
use crate::hidden_files::HiddenFiles;
use crate::journal::{Journal, LoadedLog};
use crate::lead::{LeadArgs, end_cancelled_run, record_all_requests};
use crate::observers::RunUpdate;
use crate::worktree_config::worktree_config;
use crate::{images, preflight, trial_isolation, versions};

/// Reading a plan with more packages than this can leave tens of megabytes of freed memory behind.
const LARGE_PLAN_PACKAGES: usize = 200;

impl Supervisor {
    /// Drives a run until it has a verdict or is interrupted, and returns its state.
    ///
    /// A run whose work fails is not an error. Its verdict says what happened.
    pub async fn drive(&self, assignment: Assignment) -> Result<Run, Error> {
        let run = assignment.claim.run().clone();
        let is_leased = assignment.claim.is_lease();
        let span = tracing::debug_span!("run", id = %run.short());
        // Boxing keeps this large future out of the caller's own.
        let outcome = Box::pin(self.open_and_drive(assignment))
            .instrument(span)
            .await;
        if let Err(fault @ Error::Fault { .. }) = &outcome
            && !is_leased
            && !self.observers.is_empty()
            && let Ok(entry) = self.store.entry(&run).await
        {
            self.report_fault(&entry.summary, &fault.to_string());
        }
        outcome
    }

    /// Ends a run that has a cancellation in its log or its mailbox, and whose repository cannot be
    /// opened because of `cause`. The work that has passed is not merged.
    pub async fn cancel_without_repository(
        &self,
        claim: RunClaim,
        cause: &Error,
    ) -> Result<Run, Error> {
        let log = self.load_log(&claim, StartMode::Stored).await?;
        let journal = Journal::new(log, claim, self.store.clone(), None, Arc::new(|_| {}));
        record_all_requests(&journal, &self.store).await?;
        if journal.read(Run::verdict).is_some() {
            return Ok(journal.read(Run::clone));
        }
        if !journal.read(Run::is_cancelled) {
            // The cancellation came after the evaluation, so the run needs its repository to end.
            return Err(cause.clone());
        }
        let run = end_cancelled_run(&journal, self.sandbox.isolation(), cause).await?;
        // The run's worktrees are removed because they may contain carried files, such as `.env`.
        let state_dir = self.store.state_dir().to_owned();
        let id = run.id().to_string();
        let remove_worktrees =
            move || remove_dead_runs(&state_dir, |other| !other.starts_with(&id));
        tokio::task::spawn_blocking(remove_worktrees).await?;
        Ok(run)
    }

    async fn open_and_drive(&self, assignment: Assignment) -> Result<Run, Error> {
        let Assignment {
            claim,
            mut start,
            repository,
            watcher,
            interrupt,
            notices,
        } = assignment;
        let is_new = start.is_new();
        let stop_after_draft = start.stops_after_draft();
        tracing::debug!(is_new, "opening the run");
        let image_cache = ImageCache {
            stop: interrupt.clone(),
            on_progress: {
                let watcher = watcher.clone();
                Arc::new(move |line| watcher(RunUpdate::Image(line)))
            },
            ..ImageCache::new(self.store.state_dir(), repository.root())
        };
        if let StartMode::New(validated) | StartMode::Draft(validated) = &mut start {
            images::require_image_support(&validated.plan, &self.sandbox)?;
            images::pin_images_with(validated, &image_cache).await?;
        }
        let log = self.load_log(&claim, start).await?;
        if log.run.plan().packages.len() > LARGE_PLAN_PACKAGES {
            ropewalk_worktrees::trim_heap();
        }
        let repository = repository.for_run(log.run.id())?;
        let (repository, _isolation_lock) =
            trial_isolation::isolate_if_trial(repository, &log.run, &self.store).await?;
        let store = self.store.clone();
        let journal = Journal::new(log, claim, store, Some(repository.clone()), watcher);
        if !is_new {
            record_all_requests(&journal, &self.store).await?;
        }
        if !journal.read(Run::is_resumable) {
            return Ok(journal.read(Run::clone));
        }

        let is_cancelled = journal.read(Run::is_cancelled);
        // A rebase that needs no agent also works where no agent or key is set up.
        if !is_cancelled && !journal.read(Run::is_clean_rebase) {
            check_agents(&journal.read(|run| run.plan().clone()))?;
        }
        let isolation = self.sandbox.isolation();
        let hidden_files = if journal.is_leased() && !is_cancelled {
            HiddenFiles::unpack(&self.store, &journal.read(Run::clone), isolation).await?
        } else {
            HiddenFiles::default()
        };
        let opened = self.open_resources(&journal, &repository, &image_cache, is_new);
        let (lessons, worktrees) = match opened.await {
            Ok(resources) => resources,
            // A run whose base or carried files are gone can never continue, but it can be ended.
            Err(cause @ Error::Refused { .. }) if is_cancelled => {
                return end_cancelled_run(&journal, isolation, &cause).await;
            }
            // The user has interrupted the pull of an image. The run is stored, so that it can
            // resume.
            Err(_) if interrupt.is_cancelled() => {
                journal.sync().await?;
                return Ok(journal.read(Run::clone));
            }
            Err(error) => return Err(error),
        };
        trial_isolation::warm_up_if_trial(&worktrees, &journal, &interrupt).await;
        let versions = versions::current(&journal.read(|run| run.plan().clone()), &worktrees);
        let started = Event::RunStarted {
            environment: worktrees.environment_digest(),
            isolation,
            versions: versions.clone(),
        };
        journal.record(&Role::Lead, started)?;
        versions::compare_with_bundle(&journal, &versions).await?;
        for notice in notices {
            journal.record_notice(&Role::Lead, notice)?;
        }

        let slots = self.slots_for(&journal, is_new).await?;
        let context = Arc::new(Context::new(
            journal,
            repository,
            worktrees,
            hidden_files,
            lessons,
            slots,
            interrupt.child_token(),
        ));
        preflight::start(&context, is_new);
        let run = self.run_lead(context, stop_after_draft).await?;
        tracing::debug!(verdict = ?run.verdict(), "the lead has stopped");
        ropewalk_release::review_canary_after(&self.store, &run).await;
        Ok(run)
    }

    async fn slots_for(&self, journal: &Journal, is_new: bool) -> Result<Slots, Error> {
        // A tenant's run is never new here, because it was stored when it was submitted.
        let is_tenants_run = !is_new && {
            let job = self.store.entry(journal.claim().run()).await?.job;
            job.is_some_and(|job| !job.tenant.is_operator())
        };
        let limits = journal.read(Run::limits);
        Ok(Slots::new(
            limits,
            is_tenants_run,
            self.global_slots.clone(),
        ))
    }

    async fn load_log(&self, claim: &RunClaim, start: StartMode) -> Result<LoadedLog, Error> {
        match start {
            StartMode::New(validated) | StartMode::Draft(validated) => {
                LoadedLog::new(claim, validated, &self.observers)
            }
            StartMode::Stored | StartMode::StoredDraft => {
                LoadedLog::replay(claim, &self.store, &self.observers).await
            }
        }
    }

    async fn open_resources(
        &self,
        journal: &Journal,
        repository: &Repository,
        image_cache: &ImageCache,
        is_new: bool,
    ) -> Result<(LessonProvider, Worktrees), Error> {
        ensure_run_ref(repository, journal).await?;
        // Only a run that was stored before it started can have come through the queue.
        let job = if is_new {
            None
        } else {
            self.store.entry(journal.claim().run()).await?.job
        };
        let lessons = LessonProvider::open(&self.store, repository, journal, job).await?;
        let name = format!("{}{}", journal.claim().run(), self.store.directory_suffix());
        let run = journal.read(Run::clone);
        images::require_image_support(run.plan(), &self.sandbox)?;
        let _kept_in_cache = images::pull_images(run.plan(), image_cache).await?;
        let config = worktree_config(&self.store, &self.sandbox, repository, &run, name);
        Ok((lessons, Worktrees::open(config).await?))
    }

    /// Has the supervisor's actor start a lead, and waits for the lead's reply.
    async fn run_lead(&self, context: Arc<Context>, stop_after_draft: bool) -> Result<Run, Error> {
        let claim = context.journal.claim().clone();
        let (reply, outcome) = oneshot::channel();
        let message = Message::StartRun(LeadArgs {
            context,
            store: self.store.clone(),
            stop_after_draft,
            reply,
        });
        self.actor.cast(message).map_err(Error::bug)?;
        let Ok(outcome) = outcome.await else {
            return Err(Error::bug("the run's lead panicked"));
        };
        // The actors drop their clones of the claim a moment later, on other threads. Without this,
        // the caller could see its own run as one that another process is still driving.
        claim.release_lock();
        outcome.map_err(Error::into_fault)
    }
}
