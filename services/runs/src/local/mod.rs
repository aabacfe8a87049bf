//! Implements [`RunService`] directly on a store.

mod agent_restrictions;
mod background;
mod control;
mod derive;
mod driver;
mod pull_request;
mod queue;
mod start;
mod steering;
mod submit;

use std::sync::Arc;

use async_trait::async_trait;
use ropewalk_actors::{Error, RunUpdate, RunWatcher, redact_answer};
use ropewalk_render::{HiddenOutput, RunView, escape_line, json_document, report_text};
use ropewalk_store::{PolicyViolation, RunEntry, RunFilter, Store};
use ropewalk_topology::{Run, RunId, Tenant};
use tokio::task::block_in_place;

pub use self::background::{BackgroundProcess, BackgroundTask};
pub use self::driver::{DEFAULT_LEASE, Driver, RunDriver, claim_run};
use crate::approval::PreparedApproval;
use crate::diff::{self, RunDiff};
use crate::environment::current_repository;
use crate::error::ServiceError;
use crate::export::{self, ExportedFiles};
use crate::log_reader::{self, LogReader};
use crate::merge::describe_branch;
use crate::package_ids::find_package;
use crate::queue_status::QueueStatus;
use crate::report::{ReportOptions, RunReport, RunStatus};
use crate::requests::{
    ApproveRequest, FollowUpOptions, PauseRequest, PullRequestOptions, RebaseRequest,
    ResumeRequest, ReviseRequest, SubmitRequest, SubmitResponse, TellRequest,
};
use crate::service::{DerivedRun, ListScope, RequestOutcome, RunLog, RunService};
use crate::stored_run::StoredRun;
use crate::watch::{WatchCallback, WatchOptions};
use crate::watch_reader::WatchReader;

/// The runs in a store, as one caller sees them. The operator sees every run, and any other tenant
/// sees only its own.
#[derive(Clone)]
pub struct LocalRunService {
    store: Store,
    caller: Tenant,
    driver: Option<Driver>,
    /// Whether the requests come from the caller's interactive agent, and not from a person.
    is_for_agent: bool,
    /// The idempotency key and the options of the revision or the rebase that is to be queued.
    follow_up: Option<(String, FollowUpOptions)>,
}

impl LocalRunService {
    /// Makes a service that only stores requests, for a daemon or another process to carry out.
    pub fn new(store: Store, caller: Tenant) -> Self {
        Self {
            store,
            caller,
            driver: None,
            is_for_agent: false,
            follow_up: None,
        }
    }

    /// Makes the service wait until each request has been carried out. If no other process takes
    /// the request, `driver` drives the run in this process.
    pub fn with_driver(mut self, driver: Arc<dyn RunDriver>) -> Self {
        self.driver = Some(Driver::ThisProcess(driver));
        self
    }

    /// Makes the service start a process for each run that no other process is driving. A request
    /// then returns as soon as the run has started, and the run outlives this process.
    pub fn in_background(mut self, process: BackgroundProcess) -> Self {
        self.driver = Some(Driver::Background(process));
        self
    }

    /// Makes the service take plans and messages from the caller's interactive agent. It then
    /// refuses those that would grant, trust or approve something for the caller.
    pub fn for_agent(mut self) -> Self {
        self.is_for_agent = true;
        self
    }

    /// Makes the service queue a revision or a rebase with these options, and refuse to if `key`
    /// has made a run before.
    pub fn for_follow_up(mut self, key: String, options: FollowUpOptions) -> Self {
        self.follow_up = Some((key, options));
        self
    }

    /// The whole store, including the runs that the caller may not see.
    pub fn store(&self) -> &Store {
        &self.store
    }

    /// The tenant on whose behalf the service acts.
    pub fn caller(&self) -> &Tenant {
        &self.caller
    }

    /// Finds the run whose id starts with `prefix`. Another tenant's run gives the same error as a
    /// run that does not exist.
    pub async fn find_entry(&self, prefix: &str) -> Result<RunEntry, ServiceError> {
        let lowercase = prefix.to_lowercase();
        let mut found = self
            .store
            .entries_with_prefix(self.tenant_filter(), &lowercase)
            .await?;
        if found.len() > 1 {
            let runs = found.into_iter().map(|entry| entry.summary.run).collect();
            return Err(ServiceError::AmbiguousRun(runs));
        }
        found
            .pop()
            .ok_or_else(|| ServiceError::NoSuchRun(prefix.to_owned()))
    }

    /// Loads the run that [`Self::find_entry`] finds.
    pub async fn load(&self, prefix: &str) -> Result<StoredRun, ServiceError> {
        let entry = self.find_entry(prefix).await?;
        Ok(StoredRun::from_entry(&self.store, entry).await?)
    }

    /// Whether a process is driving the run, or a daemon is going to.
    pub async fn is_active(&self, run: &RunId) -> Result<bool, ServiceError> {
        let entry = self.find_entry(run.as_str()).await?;
        Ok(log_reader::is_active(&self.store, &entry).await?)
    }

    /// Lists up to `limit` runs, newest first, starting below the run `after`.
    pub async fn list_page(
        &self,
        after: Option<&str>,
        limit: u32,
    ) -> Result<Vec<RunEntry>, ServiceError> {
        let filter = self
            .tenant_filter()
            .map_or(RunFilter::All, RunFilter::Tenant);
        self.page(filter, after, limit).await
    }

    /// Starts to read the log of the run that [`Self::find_entry`] finds, skipping `skip` events.
    pub async fn read_log(&self, prefix: &str, skip: u64) -> Result<LogReader, ServiceError> {
        let run = self.find_entry(prefix).await?.summary.run;
        Ok(LogReader::new(self.store.clone(), run, skip))
    }

    /// Starts to read the updates of the run that [`Self::find_entry`] finds.
    pub async fn watch_reader(
        &self,
        prefix: &str,
        options: WatchOptions,
    ) -> Result<WatchReader, ServiceError> {
        let stored = self.load(prefix).await?;
        Ok(WatchReader::new(self.store.clone(), &stored, options)?)
    }

    /// Like [`RunService::report`], for a caller that already has the run's state.
    pub async fn report_of(&self, run: &Run, options: ReportOptions) -> Result<RunReport, Error> {
        let view = RunView::load(&self.store, run).await?;
        let content = if options.as_json {
            json_document(&view)
        } else if self.is_for_agent {
            report_text(&self.store, run, &view, HiddenOutput::Omit).await?
        } else {
            report_text(&self.store, run, &view, HiddenOutput::Show).await?
        };
        let quarantine = if options.check_quarantine {
            ropewalk_release::quarantine_cause(&self.store, run).await?
        } else {
            None
        };
        let pull_request = view.pull_request().cloned();
        let (job, queue) = match view.submitted {
            Some(submitted) => (Some(submitted.job), submitted.queue),
            None => (None, None),
        };
        let status = RunStatus {
            run: run.id().clone(),
            verdict: run.verdict(),
            job,
            queue,
            pull_request,
        };
        Ok(RunReport {
            content,
            status,
            quarantine,
        })
    }

    /// Like [`RunService::preview_approval`], for a caller that has loaded the run and needs no
    /// diffs. Secrets are redacted from the answer before it can reach the store.
    pub fn prepare_approval(
        stored: StoredRun,
        mut request: ApproveRequest,
    ) -> Result<PreparedApproval, ServiceError> {
        if let Some(answer) = &mut request.answer {
            *answer = block_in_place(|| redact_answer(&stored.run, answer));
        }
        PreparedApproval::new(stored.run, request, stored.records.len())
    }

    /// The tenant whose runs the caller may see, or `None` if it may see them all.
    pub fn tenant_filter(&self) -> Option<&Tenant> {
        (!self.caller.is_operator()).then_some(&self.caller)
    }

    async fn page(
        &self,
        filter: RunFilter<'_>,
        after: Option<&str>,
        limit: u32,
    ) -> Result<Vec<RunEntry>, ServiceError> {
        let after = match after {
            Some(prefix) => Some(self.find_entry(prefix).await?.summary),
            None => None,
        };
        let position = after
            .as_ref()
            .map(|summary| (summary.created_at_ms, &summary.run));
        Ok(self.store.entries(filter, position, limit).await?)
    }

    /// Turns the policy's refusal into an error, and counts it for the metrics.
    async fn enforce(&self, decision: Result<(), PolicyViolation>) -> Result<(), ServiceError> {
        if let Err(violation) = decision {
            self.store.count_policy_violation(&self.caller).await?;
            return Err(ServiceError::Forbidden(violation));
        }
        Ok(())
    }
}

#[async_trait]
impl RunService for LocalRunService {
    #[tracing::instrument(level = "debug", skip_all, fields(tenant = %self.caller))]
    async fn submit(&self, request: SubmitRequest) -> Result<SubmitResponse, ServiceError> {
        self.validate_and_enqueue(request).await
    }

    async fn list(&self, scope: ListScope, limit: u32) -> Result<Vec<RunEntry>, ServiceError> {
        // A repository's runs can belong to several tenants, so only the operator lists by it.
        if scope == ListScope::CurrentRepository
            && self.caller.is_operator()
            && let Ok(repository) = current_repository()
        {
            return self
                .page(RunFilter::Repository(repository.common_dir()), None, limit)
                .await;
        }
        self.list_page(None, limit).await
    }

    async fn find(&self, prefix: Option<&str>) -> Result<RunId, ServiceError> {
        if let Some(prefix) = prefix {
            return Ok(self.find_entry(prefix).await?.summary.run);
        }
        let mut latest = if self.caller.is_operator() {
            let repository = current_repository()?;
            self.page(RunFilter::Repository(repository.common_dir()), None, 1)
                .await?
        } else {
            self.list_page(None, 1).await?
        };
        let latest = latest.pop().ok_or_else(|| {
            Error::refused(
                "this repository has had no run",
                "`ropewalk list --all` shows every run",
            )
        })?;
        Ok(latest.summary.run)
    }

    async fn log(&self, run: &RunId) -> Result<RunLog, ServiceError> {
        let StoredRun { run, records, .. } = self.load(run.as_str()).await?;
        Ok(RunLog { run, records })
    }

    async fn watch(
        &self,
        run: &RunId,
        options: WatchOptions,
        on_update: WatchCallback<'_>,
    ) -> Result<(), ServiceError> {
        let mut reader = self.watch_reader(run.as_str(), options).await?;
        while let Some(batch) = reader.next_batch().await? {
            if batch.into_iter().try_for_each(&mut *on_update).is_break() {
                break;
            }
        }
        Ok(())
    }

    async fn diff(&self, run: &RunId, package: Option<&str>) -> Result<RunDiff, ServiceError> {
        let stored = self.load(run.as_str()).await?;
        let package = find_package(&stored.run, package)?;
        if let Some(package) = &package
            && let Some(edits) = diff::of_running_attempt(&self.store, &stored, package).await?
        {
            return Ok(edits);
        }
        Ok(diff::of_stored_change(&self.store, &stored, package).await?)
    }

    async fn report(&self, run: &RunId, options: ReportOptions) -> Result<RunReport, ServiceError> {
        let stored = self.load(run.as_str()).await?;
        let mut report = self.report_of(&stored.run, options).await?;
        if !options.as_json
            && stored.remote().is_none()
            && let Some(line) = block_in_place(|| describe_branch(&stored.run))
        {
            report.content += &format!("\n{}\n", escape_line(line));
        }
        Ok(report)
    }

    async fn export(&self, run: &RunId) -> Result<ExportedFiles, ServiceError> {
        let stored = self.load(run.as_str()).await?;
        Ok(export::collect(&self.store, &stored).await?)
    }

    async fn follow(&self, run: &RunId, watcher: RunWatcher) -> Result<(), ServiceError> {
        let stored = self.load(run.as_str()).await?;
        watcher(RunUpdate::Opened(&stored.run));
        let position = stored.records.len() as u64;
        let mut reader = LogReader::new(self.store.clone(), run.clone(), position);
        loop {
            let page = reader.next_page().await?;
            for record in &page.records {
                watcher(RunUpdate::Recorded(record));
            }
            if page.is_last {
                return Ok(());
            }
            if page.records.is_empty() {
                reader.wait_for_change().await;
            }
        }
    }

    #[tracing::instrument(level = "debug", skip_all, fields(run = run.short()))]
    async fn cancel(&self, run: &RunId) -> Result<RequestOutcome, ServiceError> {
        let stored = self.load(run.as_str()).await?;
        self.cancel_stored(&stored).await
    }

    async fn cancel_package(
        &self,
        run: &RunId,
        package: &str,
    ) -> Result<RequestOutcome, ServiceError> {
        let stored = self.load(run.as_str()).await?;
        self.cancel_stored_package(&stored, package).await
    }

    async fn tell(
        &self,
        run: &RunId,
        request: TellRequest,
    ) -> Result<RequestOutcome, ServiceError> {
        let stored = self.load(run.as_str()).await?;
        self.tell_stored(&stored, request).await
    }

    #[tracing::instrument(level = "debug", skip_all, fields(run = run.short()))]
    async fn revise(
        &self,
        run: &RunId,
        request: ReviseRequest,
    ) -> Result<DerivedRun, ServiceError> {
        let parent = self.load(run.as_str()).await?;
        self.revise_with_feedback(&parent, request).await
    }

    #[tracing::instrument(level = "debug", skip_all, fields(run = run.short()))]
    async fn rebase(
        &self,
        run: &RunId,
        request: RebaseRequest,
    ) -> Result<DerivedRun, ServiceError> {
        let parent = self.load(run.as_str()).await?;
        self.rebase_stored(&parent, request).await
    }

    #[tracing::instrument(level = "debug", skip_all, fields(run = run.short()))]
    async fn resume(
        &self,
        run: &RunId,
        request: ResumeRequest,
    ) -> Result<RequestOutcome, ServiceError> {
        let stored = self.load(run.as_str()).await?;
        self.resume_stored(&stored, request).await
    }

    async fn preview_approval(
        &self,
        run: &RunId,
        request: ApproveRequest,
    ) -> Result<PreparedApproval, ServiceError> {
        let stored = self.load(run.as_str()).await?;
        let repository = stored.repository()?;
        let mut approval = Self::prepare_approval(stored, request)?;
        for package in &mut approval.packages {
            package.diff = Some(package.read_diff(&approval.run, &repository)?);
        }
        Ok(approval)
    }

    #[tracing::instrument(level = "debug", skip_all, fields(run = approval.run.id().short()))]
    async fn approve(&self, approval: PreparedApproval) -> Result<RequestOutcome, ServiceError> {
        let stored = self.load(approval.run.id().as_str()).await?;
        self.approve_stored(&stored, &approval).await
    }

    async fn open_pull_request(
        &self,
        run: &RunId,
        options: PullRequestOptions,
    ) -> Result<RequestOutcome, ServiceError> {
        let stored = self.load(run.as_str()).await?;
        self.open_pull_request_of(stored, &options).await
    }

    async fn queue_status(&self, limit: u32) -> Result<QueueStatus, ServiceError> {
        self.read_queue_status(limit).await
    }

    async fn pause_queue(&self, request: PauseRequest) -> Result<(), ServiceError> {
        Ok(self.store_for_operator()?.pause_queue(request.now).await?)
    }

    async fn resume_queue(&self) -> Result<(), ServiceError> {
        Ok(self.store_for_operator()?.resume_queue().await?)
    }

    fn local_store(&self) -> Result<&Store, ServiceError> {
        Ok(&self.store)
    }
}
