//! What an attempt produced, and the rule that decides whether it fails before any check runs.

use std::fmt;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::agent::{Question, Termination};
use crate::{
    CheckId, CommitId, ConflictMarker, Digest, Exit, PathChange, RepoPath, Snapshot, Violation,
    WriteDenial, text,
};

/// How an agent's work ended.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AgentOutcome {
    /// The agent says that it is done. That proves nothing, and only sends the change on to its
    /// checks.
    Done,
    /// The agent's process failed or timed out.
    Failed(Exit),
    /// The agent ended without a result, for the given reason.
    NoResult(String),
    /// The agent gave up, or a termination rule stopped the agent.
    Stopped(Termination),
    /// The agent stopped to ask the user a question.
    Asked(Question),
    /// The supervisor stopped or died, or the worker panicked.
    Interrupted,
    /// The run's budget could not pay for the agent's next call.
    OutOfBudget,
    /// The run was cancelled or halted, or the user stopped the package.
    Withdrawn,
    /// The user sent a message, with which the agent is launched again.
    Steered,
    /// The agent gave up while its provider was rate-limited or overloaded.
    Throttled,
}

impl AgentOutcome {
    /// Returns the outcome of a command that ended by itself.
    pub fn of(exit: Exit) -> Self {
        if exit == Exit::SUCCESS {
            Self::Done
        } else {
            Self::Failed(exit)
        }
    }
}

/// What was found in the worktree after an attempt.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CaptureResult {
    /// No file changed.
    Nothing,
    /// The change was stored as a commit.
    Change(Arc<Change>),
    /// The change contained a secret, so none of it was kept.
    Secret {
        /// The name of the secret, never its value.
        name: String,
        /// The file that contained the secret.
        path: RepoPath,
    },
    /// Files inside a submodule changed, which a commit of this repository cannot hold.
    Submodule {
        /// The changed paths that belong to submodules.
        paths: Vec<RepoPath>,
        /// The artifact that holds the submodules' changes as a patch.
        patch: Digest,
        /// The changes outside submodules, if there are any.
        rest: Option<Arc<Change>>,
    },
    /// Git cannot store what the agent left.
    Refused {
        /// Why the files cannot be stored.
        cause: String,
    },
}

/// A package's work, as a commit whose parent is `start`. If the work had been done already, the
/// commit is `start` itself.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    /// The commit that the attempt started from.
    pub start: CommitId,
    /// The commit that holds the change, and its tree.
    #[serde(flatten)]
    pub snapshot: Snapshot,
    /// The paths that differ from `start`.
    pub paths: Vec<PathChange>,
    /// The first conflict marker that the change adds to each file.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conflict_markers: Vec<ConflictMarker>,
}

/// Why an attempt failed, and what that means for the next attempt.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    /// The kind of failure.
    pub reason: FailureReason,
    /// An explanation for the user and for the next attempt's prompt.
    pub detail: String,
    /// The artifact with the output that explains the failure.
    pub output: Option<Digest>,
    /// Whether a hidden check failed. Such a failure gets no retry, so no worker ever sees it.
    pub hidden: bool,
    /// A check that the next attempt must pass, in addition to the checks that the package lists.
    pub must_pass: Option<CheckId>,
    /// The check that the change failed, if there was one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub check: Option<CheckId>,
    /// A question that the user has to answer before another attempt starts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub question: Option<Question>,
}

/// Why a package did not pass.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "Reason")]
pub enum FailureReason {
    /// The agent failed, or ended without a result.
    AgentFailed,
    /// The agent gave up the task. The package gets no retry.
    Abstained,
    /// The agent asked a question, and is waiting for `approve`.
    Unanswered,
    /// The agent changed no file.
    NoChange,
    /// The change touches a path that the package may not write.
    OwnershipViolation,
    /// The change adds conflict markers.
    ConflictMarkers,
    /// The change failed a check.
    CheckFailed,
    /// The judge objects to the change.
    JudgeRejected,
    /// The attempt reached its time limit.
    Timeout,
    /// The run's budget was spent.
    Budget,
    /// The change contained a secret.
    Secret,
    /// A package that this package needs did not pass.
    DependencyFailed,
    /// The change touches files inside a submodule.
    SubmoduleChanged,
    /// Git cannot store the files that the agent left.
    CaptureRefused,
    /// Setup fails on the manifests that the package changed.
    SetupFailed,
    /// The package's test passes without the fix.
    ProvesNothing,
    /// The change conflicts with another package's change.
    Conflict,
    /// The manager gave the package a new task after it had passed.
    Redirected,
    /// The manager never called the package.
    NotCalled,
    /// The package's attempts were interrupted too often.
    Interrupted,
    /// The run or the package was cancelled.
    Cancelled,
    /// The run goes on without the package, although the package itself has not failed.
    Dropped,
    /// The run was halted.
    Halted,
}

impl Change {
    /// Creates the change of a package that had nothing to do on top of `start`.
    pub fn empty(start: Snapshot) -> Self {
        Self {
            start: start.commit.clone(),
            snapshot: start,
            paths: Vec::new(),
            conflict_markers: Vec::new(),
        }
    }
}

impl Failure {
    /// Creates a failure that is not about a check or a question.
    pub fn new(reason: FailureReason, detail: impl Into<String>, output: Option<Digest>) -> Self {
        Self {
            reason,
            detail: detail.into(),
            output,
            hidden: false,
            must_pass: None,
            check: None,
            question: None,
        }
    }
}

impl CaptureResult {
    /// Returns the part of the work that was stored as a commit, if any.
    pub fn change(&self) -> Option<&Arc<Change>> {
        match self {
            Self::Change(change) => Some(change),
            Self::Submodule { rest, .. } => rest.as_ref(),
            Self::Nothing | Self::Secret { .. } | Self::Refused { .. } => None,
        }
    }

    /// Returns the changed paths that `denial` forbids.
    pub(crate) fn violations(
        &self,
        denial: impl Fn(&RepoPath) -> Option<WriteDenial>,
    ) -> Vec<Violation> {
        let mut violations = Vec::new();
        for changed in self.change().into_iter().flat_map(|change| &change.paths) {
            if let Some(denial) = denial(&changed.path) {
                violations.push(Violation {
                    path: changed.path.clone(),
                    denial,
                });
            }
        }
        violations
    }
}

/// Returns the reason why an attempt fails before any check runs, if there is one.
pub(crate) fn failure_before_checks(
    outcome: &AgentOutcome,
    capture: &CaptureResult,
    violations: &[Violation],
    output: Digest,
) -> Option<Failure> {
    if let CaptureResult::Secret { name, path } = capture {
        let detail = format!("{path} holds the secret {name}, so the change was not kept");
        return Some(Failure::new(FailureReason::Secret, detail, None));
    }
    let failure = |reason, output| Failure::new(reason, outcome.to_string(), output);
    Some(match outcome {
        AgentOutcome::Done => return capture_failure(capture, violations, output),
        AgentOutcome::Failed(Exit::TimedOut) => failure(FailureReason::Timeout, Some(output)),
        AgentOutcome::Failed(_) | AgentOutcome::NoResult(_) => {
            failure(FailureReason::AgentFailed, Some(output))
        }
        AgentOutcome::Stopped(Termination::Abstained { .. }) => {
            failure(FailureReason::Abstained, None)
        }
        AgentOutcome::Stopped(_) => failure(FailureReason::AgentFailed, None),
        AgentOutcome::Asked(question) => Failure {
            question: Some(question.clone()),
            ..failure(FailureReason::Unanswered, None)
        },
        AgentOutcome::Interrupted
        | AgentOutcome::OutOfBudget
        | AgentOutcome::Withdrawn
        | AgentOutcome::Steered
        | AgentOutcome::Throttled => {
            let detail = "the attempt was cut short once too often";
            Failure::new(FailureReason::Interrupted, detail, None)
        }
    })
}

/// Returns what is wrong with the files that a finished agent left, apart from secrets.
fn capture_failure(
    capture: &CaptureResult,
    violations: &[Violation],
    output: Digest,
) -> Option<Failure> {
    let failure = |reason, detail: String| Some(Failure::new(reason, detail, None));
    match capture {
        CaptureResult::Nothing => {
            let detail = "the agent changed no file";
            Some(Failure::new(FailureReason::NoChange, detail, Some(output)))
        }
        CaptureResult::Refused { cause } => failure(FailureReason::CaptureRefused, cause.clone()),
        CaptureResult::Submodule { paths, .. } => {
            let paths = text::list(paths, 5);
            let detail = format!("a commit here cannot hold a change inside a submodule: {paths}");
            failure(FailureReason::SubmoduleChanged, detail)
        }
        CaptureResult::Change(_) if !violations.is_empty() => {
            failure(FailureReason::OwnershipViolation, text::list(violations, 5))
        }
        CaptureResult::Change(change) if !change.conflict_markers.is_empty() => {
            let markers = text::list(&change.conflict_markers, 5);
            let detail = format!(
                "the change adds conflict markers at {markers}. Resolve the conflict, or if the \
                 line underlines a heading, make it longer"
            );
            failure(FailureReason::ConflictMarkers, detail)
        }
        CaptureResult::Change(_) | CaptureResult::Secret { .. } => None,
    }
}

impl fmt::Display for AgentOutcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Done => f.write_str("the agent says it is done"),
            Self::Failed(exit) => write!(f, "the agent {exit}"),
            Self::NoResult(why) => write!(f, "the agent gave no result: {why}"),
            Self::Stopped(stop) => stop.fmt(f),
            Self::Asked(question) => write!(f, "the agent asks: {}", question.text),
            Self::Interrupted => f.write_str("the agent was interrupted"),
            Self::OutOfBudget => f.write_str("the budget stopped the agent"),
            Self::Withdrawn => f.write_str("the agent was stopped with its package or the run"),
            Self::Steered => f.write_str("the agent was stopped to give it the user's message"),
            Self::Throttled => f.write_str("the agent gave up on a rate limit"),
        }
    }
}
