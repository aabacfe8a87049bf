//! The interface for everything that a user can do with a stored run.

use async_trait::async_trait;
use ropewalk_actors::RunWatcher;
use ropewalk_store::{RunEntry, Store};
use ropewalk_topology::{EventRecord, Run, RunId};

use crate::approval::PreparedApproval;
use crate::diff::RunDiff;
use crate::error::ServiceError;
use crate::export::ExportedFiles;
use crate::queue_status::QueueStatus;
use crate::report::{ReportOptions, RunReport};
use crate::requests::{
    ApproveRequest, PauseRequest, PullRequestOptions, RebaseRequest, ResumeRequest, ReviseRequest,
    SubmitRequest, SubmitResponse, TellRequest,
};
use crate::watch::{WatchCallback, WatchOptions};

/// Finds, reads and controls the runs that one caller may see.
#[async_trait]
pub trait RunService: Send + Sync {
    /// Validates a plan or a goal and queues it for a daemon. The run is durable when this returns.
    async fn submit(&self, request: SubmitRequest) -> Result<SubmitResponse, ServiceError>;

    /// Lists up to `limit` runs, newest first.
    async fn list(&self, scope: ListScope, limit: u32) -> Result<Vec<RunEntry>, ServiceError>;

    /// Finds the run whose id starts with `prefix`. Without a prefix, it finds the latest run of
    /// the current repository or, on a daemon, of the caller.
    async fn find(&self, prefix: Option<&str>) -> Result<RunId, ServiceError>;

    /// Reads the events that a run has recorded so far.
    async fn log(&self, run: &RunId) -> Result<RunLog, ServiceError>;

    /// Passes a run's events to `on_update`, together with the output and the edits of the agents
    /// and checks that are running.
    async fn watch(
        &self,
        run: &RunId,
        options: WatchOptions,
        on_update: WatchCallback<'_>,
    ) -> Result<(), ServiceError>;

    /// Returns the edits of a package's running attempt, or else the package's last change. Without
    /// a package, it returns the run's merged result.
    async fn diff(&self, run: &RunId, package: Option<&str>) -> Result<RunDiff, ServiceError>;

    /// Renders a run's report.
    async fn report(&self, run: &RunId, options: ReportOptions) -> Result<RunReport, ServiceError>;

    /// Collects a run's patches and evidence as files.
    async fn export(&self, run: &RunId) -> Result<ExportedFiles, ServiceError>;

    /// Passes a run's events to `watcher` until the run has stopped and no daemon has work left to
    /// do for it.
    async fn follow(&self, run: &RunId, watcher: RunWatcher) -> Result<(), ServiceError>;

    /// Stops a run for good. For a verified run, this cancels whatever has not been delivered yet.
    /// Cancelling a cancelled run does nothing.
    async fn cancel(&self, run: &RunId) -> Result<RequestOutcome, ServiceError>;

    /// Stops one package, while the others go on. This does not start a run that has stopped.
    async fn cancel_package(
        &self,
        run: &RunId,
        package: &str,
    ) -> Result<RequestOutcome, ServiceError>;

    /// Gives the user's words to a package's agent, now or with its next attempt. This does not
    /// start a run that has stopped, unless the run was submitted.
    async fn tell(&self, run: &RunId, request: TellRequest)
    -> Result<RequestOutcome, ServiceError>;

    /// Starts a run that adds commits on top of a verified run's result.
    async fn revise(&self, run: &RunId, request: ReviseRequest)
    -> Result<DerivedRun, ServiceError>;

    /// Starts a run that has a verified run's changes on another base.
    async fn rebase(&self, run: &RunId, request: RebaseRequest)
    -> Result<DerivedRun, ServiceError>;

    /// Lets a run continue. Its unreliable checks run again, and it gets the requested limits.
    async fn resume(
        &self,
        run: &RunId,
        request: ResumeRequest,
    ) -> Result<RequestOutcome, ServiceError>;

    /// Works out what an approval would grant, so that the user can review it. Nothing changes.
    async fn preview_approval(
        &self,
        run: &RunId,
        request: ApproveRequest,
    ) -> Result<PreparedApproval, ServiceError>;

    /// Answers an agent's question, or lets packages keep conflict markers or files outside their
    /// allowlists, and lets the run continue.
    async fn approve(&self, approval: PreparedApproval) -> Result<RequestOutcome, ServiceError>;

    /// Pushes a verified run's branch and opens its pull request. For a revision or a rebase, this
    /// updates the open pull request of an earlier run. The run's report then has the address.
    async fn open_pull_request(
        &self,
        run: &RunId,
        options: PullRequestOptions,
    ) -> Result<RequestOutcome, ServiceError>;

    /// Returns the state of the queue, with up to `limit` of the caller's runs that are in it.
    async fn queue_status(&self, limit: u32) -> Result<QueueStatus, ServiceError>;

    /// Stops every daemon from starting runs. Only the operator may do this.
    async fn pause_queue(&self, request: PauseRequest) -> Result<(), ServiceError>;

    /// Lets the daemons start runs again. Only the operator may do this.
    async fn resume_queue(&self) -> Result<(), ServiceError>;

    /// Returns the store, for reading what the HTTP API does not offer, such as any artifact.
    /// It fails with [`ServiceError::LocalOnly`] if the runs are on a remote daemon.
    fn local_store(&self) -> Result<&Store, ServiceError>;
}

/// Which of the caller's runs to list.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ListScope {
    /// The runs of the repository in the current directory. Outside a repository, and on a remote
    /// daemon, this is the same as `All`.
    CurrentRepository,
    /// The runs of every repository.
    All,
}

/// A run's events, and the state that they lead to.
#[derive(Debug)]
pub struct RunLog {
    /// The state after the last event.
    pub run: Run,
    /// Every event, oldest first.
    pub records: Vec<EventRecord>,
}

/// The run that a request has started, such as a revision or a rebase.
#[derive(Debug)]
pub struct DerivedRun {
    /// The run's id.
    pub run: RunId,
    /// How far the run had got when the call returned.
    pub outcome: RequestOutcome,
}

/// How far a request to cancel, resume or approve had got when the call returned.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RequestOutcome {
    /// The request is stored for another process. [`RunService::follow`] waits for the result.
    Pending,
    /// Another process that was already driving the run has recorded the request and continues.
    Recorded,
    /// The run has stopped, so its report is final until the user makes another request.
    Stopped,
    /// A planner has drafted the run's plan, which the user may now review. Resuming the run again
    /// starts that plan.
    PlanDrafted,
}
