//! What the store keeps about each issue that has had the label.
//!
//! A record is never deleted, so an issue does not get a second run once its first is pruned.

use std::collections::BTreeSet;
use std::time::Duration;

use ropewalk_runs::FollowUpOptions;
use ropewalk_topology::{Digest, RunId, Usd};
use serde::{Deserialize, Serialize};

const MAX_RETRY_DELAY: Duration = Duration::from_mins(15);

/// The state of the work on one issue.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct IssueRecord {
    /// The forge's id of the latest addition of the label that has been acted on.
    pub label_event: u64,
    /// The login of the user who added the label then.
    pub labelled_by: String,
    /// Why the work has ended or never began. Only a new addition of the label clears this.
    pub end: Option<End>,
    /// The latest run, until its result is in the pull request.
    pub task: Option<Task>,
    pub pull_request: Option<FollowedPullRequest>,
    pub comment: StatusComment,
    /// Whether the work has ended, no run is left to cancel, and the comment says so.
    pub is_settled: bool,
}

/// Why Ropewalk does not work on an issue.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum End {
    LabelledWithoutWriteAccess,
    EditedAfterLabel,
    /// The forge cannot tell whether the text is still the one that was labelled.
    PossiblyEditedAfterLabel,
    TooLarge,
    /// The issue has a status comment for this addition of the label, and the store has no record.
    HandledElsewhere,
    LabelRemoved,
    IssueClosed,
    /// The issue was deleted, or moved to another repository.
    IssueGone,
    PullRequestClosed,
    Merged,
    /// The run that the next one would build on has been pruned.
    RunPruned,
}

/// A run for an issue. It is stored before the run is submitted, so that a daemon which takes over
/// finds the run by its key, or else submits exactly the same request.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Task {
    /// The run's idempotency key.
    pub key: String,
    pub purpose: Purpose,
    /// What the run is to deal with.
    pub feedback: BTreeSet<Feedback>,
    /// The last commit of the pull request when the task was made.
    pub head_commit: Option<String>,
    pub progress: Progress,
    /// The tries to submit the run, and later the tries to resume it after it was set aside.
    pub retries: Retries,
    /// The agent's question that the status comment shows.
    pub question: Option<ShownQuestion>,
}

/// What a run is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Purpose {
    /// The first run, which opens the pull request.
    Issue,
    /// A revision for reviews and failed checks.
    Revise,
    /// A rebase onto the target branch.
    ResolveConflict,
    /// A rebase onto the commits that a person has pushed, so that a revision can go on top of
    /// them.
    IncludePushedCommits,
}

/// Whether a task has its run yet.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Progress {
    Requested {
        request: RunRequest,
        /// Why the last try to submit it failed, in words that may be published.
        problem: Option<String>,
    },
    Submitted(RunId),
}

/// Everything that is needed to submit a run.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum RunRequest {
    Goal(String),
    Revise {
        parent: RunId,
        text: String,
        options: FollowUpOptions,
    },
    Rebase {
        parent: RunId,
        onto: String,
        options: FollowUpOptions,
    },
}

/// Something about a pull request that calls for a run.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Feedback {
    /// The review with this id requests changes.
    Review(u64),
    /// A check has failed. Running it again on the same commit makes no new feedback.
    FailedCheck { commit: String, name: String },
    /// This commit conflicts with the target branch.
    Conflict(String),
    /// A person has pushed this commit to the branch.
    PushedCommit(String),
}

/// Spaces out the tries of a step that may keep failing.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Retries {
    pub count: u32,
    /// The earliest time of the next try, in milliseconds since the Unix epoch.
    pub not_before_ms: u64,
}

impl Retries {
    /// Counts a try. The next may come at the next poll, and each further delay is twice as long.
    pub fn count_try(&mut self, now_ms: u64, poll_interval: Duration) {
        let delay = (poll_interval / 2).saturating_mul(2_u32.saturating_pow(self.count));
        self.not_before_ms = now_ms + delay.min(MAX_RETRY_DELAY).as_millis() as u64;
        self.count = self.count.saturating_add(1);
    }
}

/// Tells the replies to a question from the comments that came before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ShownQuestion {
    /// The run's digest of the question.
    pub digest: Digest,
    /// No comment up to this id is an answer.
    pub after_comment: u64,
}

/// The pull request of an issue.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct FollowedPullRequest {
    pub number: u64,
    pub url: String,
    /// The latest of the issue's runs whose result was pushed.
    pub result: RunId,
    /// The budget of the first run, which is also the most for each later one.
    pub run_budget: Usd,
    /// The rounds that count against the cap, since the label was last added.
    pub rounds: u32,
    /// What the finished follow-up runs have cost, since the label was last added.
    pub spent: Usd,
    /// The feedback that a pushed result has dealt with, and the reviews that do not count.
    pub handled: BTreeSet<Feedback>,
    /// The feedback whose run has failed. It is tried again only after the label is added again.
    pub failed: BTreeSet<Feedback>,
}

/// What is known of the one comment that Ropewalk keeps on an issue.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct StatusComment {
    pub id: Option<u64>,
    /// When a request to create it was last sent, if that request may have had an effect.
    pub requested_at_ms: Option<u64>,
    /// The digest of the text that it has, or `None` if that is not certain.
    pub text: Option<Digest>,
}
