//! A run's rendered report, and the parts of it that decide a command's result.

use ropewalk_actors::Error;
use ropewalk_store::{PullRequestState, QueueState, QueuedJob};
use ropewalk_topology::{RunId, Verdict};
use serde::Deserialize;

use crate::error::ServiceError;

/// How to render a report.
#[derive(Debug, Clone, Copy, Default)]
pub struct ReportOptions {
    /// Renders JSON instead of text.
    pub as_json: bool,
    /// Fills in [`RunReport::quarantine`]. This reviews the run's canary, which writes to the
    /// store.
    pub check_quarantine: bool,
}

/// A run's report, ready to print.
#[derive(Debug)]
pub struct RunReport {
    /// The text or the JSON, with any characters that would control a terminal escaped.
    pub content: String,
    /// The state that `content` describes.
    pub status: RunStatus,
    /// Why the run's canary bundle is quarantined, if it is. A remote daemon does not report this.
    pub quarantine: Option<String>,
}

/// The fields of a JSON report that say how the run ended.
#[derive(Debug, Deserialize)]
pub struct RunStatus {
    /// The run's full id.
    pub run: RunId,
    /// `None` while the run is unfinished.
    pub verdict: Option<Verdict>,
    /// `None` if the run was not submitted.
    pub job: Option<QueuedJob>,
    /// `None` if the run is not in the queue.
    pub queue: Option<QueueState>,
    /// `None` if no delivery has been attempted or cancelled.
    pub pull_request: Option<PullRequestState>,
}

impl RunStatus {
    /// Fails if a daemon has set the run aside for a person to look at.
    pub fn require_not_set_aside(&self) -> Result<(), Error> {
        require_not_set_aside(&self.run, self.queue.as_ref())
    }

    /// Fails unless a cancellation took effect. A verified run stays verified, and counts as
    /// cancelled if its delivery was cancelled.
    pub fn require_cancelled(&self) -> Result<(), Error> {
        if matches!(self.pull_request, Some(PullRequestState::Cancelled { .. })) {
            return Ok(());
        }
        match self.verdict {
            Some(Verdict::Cancelled) => Ok(()),
            Some(verdict) => Err(ServiceError::AlreadyFinished(verdict).into()),
            None => Err(Error::fault(
                "the run was interrupted before it had ended",
                "cancel it again",
            )),
        }
    }
}

pub(crate) fn require_not_set_aside(run: &RunId, queue: Option<&QueueState>) -> Result<(), Error> {
    let Some(QueueState::SetAside { reason }) = queue else {
        return Ok(());
    };
    let run = run.short();
    Err(Error::fault(
        format!("run {run} is set aside: {reason}"),
        format!("`ropewalk resume {run}` puts it back in the queue"),
    ))
}
