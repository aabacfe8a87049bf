//! Finds, submits and controls runs.
//!
//! [`RunService`] is the interface. [`LocalRunService`] implements it on a store, and is what the
//! command line, the HTTP API and the web page call. [`HttpRunService`] implements it by calling a
//! daemon's HTTP API.

mod approval;
pub mod delivery;
mod diff;
pub mod environment;
mod error;
pub mod export;
mod http;
mod inherited_changes;
mod local;
mod log_reader;
mod merge;
pub mod orphaned_worktrees;
mod package_ids;
pub mod policy;
mod project_changes;
mod queue_status;
pub mod remotes;
mod report;
mod requests;
pub mod retention;
mod service;
mod stored_run;
mod watch;
mod watch_reader;

pub use approval::{PackageApproval, PreparedApproval};
pub use diff::RunDiff;
pub use error::ServiceError;
pub use http::{HttpRunService, RATE_LIMIT_HEADER, http_client, innermost_cause, retry_after};
pub use local::{
    BackgroundProcess, BackgroundTask, DEFAULT_LEASE, Driver, LocalRunService, RunDriver, claim_run,
};
pub use log_reader::{LogPage, LogReader};
pub use merge::{CheckoutState, MergeResult, Merger, rebase_onto_checkout};
pub use package_ids::{find_package, require_package};
pub use queue_status::QueueStatus;
pub use report::{ReportOptions, RunReport, RunStatus};
pub use requests::{
    ApproveRequest, CancelPackageRequest, FollowUpOptions, ListResponse, PauseRequest,
    PullRequestOptions, RebaseRequest, ResumeRequest, ReviseRequest, StartRequest, SubmitBody,
    SubmitOptions, SubmitRequest, SubmitResponse, TellRequest,
};
pub use service::{DerivedRun, ListScope, RequestOutcome, RunLog, RunService};
pub use stored_run::{StoredRun, pending_requests};
pub use watch::{EditsUpdate, EventUpdate, OutputUpdate, WatchCallback, WatchOptions, WatchUpdate};
pub use watch_reader::WatchReader;
