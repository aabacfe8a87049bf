//! The JSON form of a run that the command line, the HTTP API and the viewer share.

use ropewalk_store::{PullRequestState, QueueState, QueuedJob, RunEntry, Store, StoreError};
use ropewalk_topology::{Report, Run};
use schemars::JsonSchema;
use serde::Serialize;

/// A run's report, together with what the queue knows about the run.
#[derive(Debug, Serialize, JsonSchema)]
pub struct RunView {
    /// What the run's log says.
    #[serde(flatten)]
    pub report: Report,
    /// `None` if the run was not submitted to the queue.
    #[serde(flatten)]
    pub submitted: Option<Submitted>,
    /// The pull request of a run that was not submitted. It has the same name in JSON as that of a
    /// submitted run.
    #[serde(rename = "pull_request", skip_serializing_if = "Option::is_none")]
    #[schemars(skip)]
    unsubmitted_pull_request: Option<PullRequestState>,
}

/// What the queue knows about a run that was submitted to it.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Submitted {
    /// The options that the run was submitted with.
    pub job: QueuedJob,
    /// `None` once the run has left the queue.
    pub queue: Option<QueueState>,
    /// `None` unless Ropewalk has started to open a pull request.
    pub pull_request: Option<PullRequestState>,
}

impl RunView {
    /// Builds the report, and reads the run's queue entry and pull request from the store.
    pub async fn load(store: &Store, run: &Run) -> Result<Self, StoreError> {
        let RunEntry {
            job,
            queue_state: place,
            summary,
            ..
        } = store.entry(run.id()).await?;
        let mut pull_request = store.pull_request_state(run.id()).await?;
        let submitted = job.map(|job| Submitted {
            job,
            queue: place,
            pull_request: pull_request.take(),
        });
        let mut report = run.report();
        if report.verdict.is_none() {
            // The summary also has the time that the supervisor has run since its last event.
            report.wall_ms = report.wall_ms.max(summary.wall_ms);
        }
        Ok(Self {
            report,
            submitted,
            unsubmitted_pull_request: pull_request,
        })
    }

    /// Returns the state of the run's pull request, or `None` if none has been asked for.
    pub fn pull_request(&self) -> Option<&PullRequestState> {
        match &self.submitted {
            Some(submitted) => submitted.pull_request.as_ref(),
            None => self.unsubmitted_pull_request.as_ref(),
        }
    }
}
