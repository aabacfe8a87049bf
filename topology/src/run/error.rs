//! The errors with which the reducer rejects an event.

use super::{ApprovalError, SteeringError};
use crate::agent::ConversationError;
use crate::{EventRecord, Role};

/// An event that the reducer rejected, and its position in the log.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("event {seq} of session {role} cannot have happened: {why}")]
pub struct IllegalEvent {
    /// The session that recorded the event.
    pub role: Role,
    /// The event's number within that session.
    pub seq: u64,
    /// The rule that the event breaks.
    pub why: TransitionError,
}

impl IllegalEvent {
    pub(super) fn new(record: &EventRecord, why: TransitionError) -> Self {
        Self {
            role: record.session.role.clone(),
            seq: record.seq,
            why,
        }
    }
}

/// Why an event cannot follow from a run's state.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum TransitionError {
    /// The log has no events.
    #[error("the log is empty")]
    EmptyLog,
    /// The first event is not the lead's event 1, which creates the run.
    #[error("a log starts with the run's creation")]
    BadFirstEvent,
    /// The event that creates the run appears a second time.
    #[error("the run has been created already")]
    AlreadyCreated,
    /// Tools were pinned for an MCP server that the plan lacks, or for the second time.
    #[error("that MCP server is not in the plan, or its tools have been pinned already")]
    CannotPinTools,
    /// The plan names an unknown package, or its dependencies have a cycle.
    #[error("its plan is not valid")]
    InvalidPlan,
    /// The record's run or session does not match the role that acted.
    #[error("it belongs to another session")]
    WrongSession,
    /// The record's number does not follow the session's previous number.
    #[error("it is out of sequence")]
    OutOfSequence,
    /// The session's role cannot record this event at this point.
    #[error("this session cannot do that now")]
    WrongRole,
    /// No supervisor has started the run yet.
    #[error("the run has not started")]
    RunNotStarted,
    /// Only a user's request can follow the end of a run.
    #[error("the run has finished")]
    RunFinished,
    /// The request applies only to a finished run.
    #[error("the run has not finished")]
    RunNotFinished,
    /// A verified or cancelled run cannot be reopened.
    #[error("the run is verified or cancelled")]
    NotAmendable,
    /// The event had to come before the verdict.
    #[error("the verdict has been given")]
    VerdictGiven,
    /// The event had to come before the merge gate closed.
    #[error("the gate has closed")]
    GateClosed,
    /// The event has to come after the merge gate closes.
    #[error("the gate has not closed")]
    GateOpen,
    /// The plan has no package with this id.
    #[error("no such package")]
    UnknownPackage,
    /// The plan has no check with this id.
    #[error("no such check")]
    UnknownCheck,
    /// The package has no candidate with this number.
    #[error("no such candidate")]
    UnknownCandidate,
    /// A model call ended that had not started.
    #[error("no such call")]
    UnknownCall,
    /// The event does not follow from the package's current phase.
    #[error("its package is not in the phase for it")]
    WrongPhase,
    /// A package moved on before its dependencies had passed.
    #[error("what it needs has not passed")]
    DependenciesNotPassed,
    /// The captured change has another parent than the attempt's starting commit.
    #[error("the change was not made on the attempt's start")]
    WrongStart,
    /// The event needs a moment when no attempt is in progress.
    #[error("a worker is still running")]
    WorkerRunning,
    /// A candidate was chosen before it, or another candidate, had ended.
    #[error("a candidate has not ended")]
    CandidateUnfinished,
    /// No revision was asked for, or the adopted revision has not passed.
    #[error("the package has no such revision")]
    NoRevision,
    /// The merge gate sent back a package that had not passed.
    #[error("the package had not passed")]
    PackageNotPassed,
    /// The package has no change that is waiting for approval.
    #[error("there is nothing that it could approve")]
    NothingToApprove,
    /// The user's request has been recorded before.
    #[error("the request is in the log already")]
    DuplicateRequest,
    /// The user's request cannot apply to its package.
    #[error(transparent)]
    Steering(#[from] SteeringError),
    /// The package has no open question.
    #[error("the package has asked nothing")]
    NoQuestion,
    /// An answer grants a path that the question did not ask for.
    #[error("the package did not ask for that path")]
    PathNotRequested,
    /// The event needs a running agent in the session.
    #[error("its agent is not running")]
    AgentNotRunning,
    /// The built-in agent acted before it had a prompt.
    #[error("its agent has been given no prompt")]
    AgentNotPrompted,
    /// The built-in agent's prompt is for another package than the session's.
    #[error("it claims another session's permissions")]
    WrongPackage,
    /// Two calls in flight have the same id.
    #[error("the call has started already")]
    DuplicateCall,
    /// The usage report does not advance through the usage file.
    #[error("these usage lines were counted already")]
    DuplicateUsage,
    /// The session has had its lessons, or is of a kind that gets none.
    #[error("this session cannot be given lessons now")]
    LessonsNotAwaited,
    /// The run is restricted to a snapshot of memory that lacks this lesson.
    #[error("a lesson is not in the run's snapshot")]
    LessonNotInSnapshot,
    /// A check finished that had not started.
    #[error("the check was not started")]
    CheckNotStarted,
    /// The evidence's input hash does not match its check, its tree and the environment.
    #[error("the evidence is about other inputs")]
    WrongInputHash,
    /// A draft arrived for a plan that has packages, or the draft has none.
    #[error("the plan has its packages")]
    NoDraftAwaited,
    /// The new plan lacks a package of the old plan.
    #[error("it drops a package")]
    PackageDropped,
    /// The new plan lacks or changes a check of the old plan.
    #[error("it drops a check")]
    CheckDropped,
    /// The new plan lacks or changes a criterion, or adds one after the packages were drafted.
    #[error("it changes the plan's criteria")]
    CriteriaChanged,
    /// The new plan changes the sandbox, the worktree settings, the agents or the limits.
    #[error("it changes the plan's permissions")]
    PermissionsChanged,
    /// The new dependency would make the graph cyclic.
    #[error("it makes a cycle")]
    Cycle,
    /// The merge gate closed on other packages than those that passed.
    #[error("it did not merge exactly the packages that passed")]
    WrongMerge,
    /// Nothing was merged, or the judge has already given an opinion on the tree.
    #[error("there is no merged tree that awaits the judge")]
    NothingToJudge,
    /// Packages were sent back for an objection that the judge has not made.
    #[error("the judge has not rejected the merged tree")]
    NoObjection,
    /// The run is called verified without the evidence for it.
    #[error("the evidence does not support it")]
    UnsupportedVerdict,
    /// The run finished with a missing or an unexpected branch.
    #[error("a run has a branch exactly if it is verified and is not a trial")]
    BranchMismatch,
    /// The allowlist forbids the write. Only new events are checked for this.
    #[error("it may not write that")]
    WriteNotAllowed,
    /// The package may not be tried again. Only new events are checked for this.
    #[error("the package has no attempts left")]
    NoAttemptsLeft,
    /// The change has an unapproved path outside the allowlist. Only new events are checked for
    /// this.
    #[error("the approval leaves out a path")]
    ApprovalIncomplete,
    /// The paths cannot be approved. Only new events are checked for this.
    #[error(transparent)]
    Approval(Box<ApprovalError>),
    /// The built-in agent's events are in an impossible order.
    #[error(transparent)]
    Conversation(#[from] ConversationError),
}

impl From<ApprovalError> for TransitionError {
    fn from(error: ApprovalError) -> Self {
        Self::Approval(Box::new(error))
    }
}

/// Fails with `otherwise` unless the condition holds.
pub(super) fn require(condition: bool, otherwise: TransitionError) -> Result<(), TransitionError> {
    if condition { Ok(()) } else { Err(otherwise) }
}
