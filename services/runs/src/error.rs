//! The errors of the run service.

use ropewalk_actors::Error;
use ropewalk_store::{PolicyViolation, StoreError};
use ropewalk_topology::{ApprovalError, DerivationError, RunId, SteeringError, Verdict, text};

/// Why the run service did not do what was asked. The HTTP API picks a status by the variant.
#[derive(Debug, thiserror::Error)]
pub enum ServiceError {
    /// None of the caller's runs has an id that starts with this prefix.
    #[error("no run starts with {0:?}")]
    NoSuchRun(String),
    /// All of these runs have an id that starts with the prefix.
    #[error("several runs start that way: {}", text::list(.0, 3))]
    AmbiguousRun(Vec<RunId>),
    /// The run cannot be cancelled, because it has this verdict.
    #[error("the run has finished already: it is {0}")]
    AlreadyFinished(Verdict),
    /// No process would ever read the request.
    #[error("the run was not submitted to the queue, and nothing is driving it")]
    NotDriven,
    /// The run is not waiting for that approval, or the approval is not allowed.
    #[error(transparent)]
    CannotApprove(ApprovalError),
    /// The package cannot be told, cancelled, edited or dropped in its present state.
    #[error(transparent)]
    CannotSteer(#[from] SteeringError),
    /// The run cannot be revised, rebased or merged.
    #[error(transparent)]
    CannotDerive(#[from] DerivationError),
    /// The request stopped making sense before the run could record it.
    #[error("the run moved on before the request arrived")]
    TooLate,
    /// The operator's policy does not allow the request.
    #[error("{0}")]
    Forbidden(PolicyViolation),
    /// A tenant has asked to do this, which only the operator may do.
    #[error("only the operator may {0}")]
    OperatorOnly(&'static str),
    /// The submission's key was used before, for this different run.
    #[error("this key made run {}, which has another plan, repository or delivery", .0.short())]
    KeyTaken(RunId),
    /// The queue already holds this many runs, which is the most that the policy allows.
    #[error("the queue is full: it takes {0} runs")]
    QueueFull(u32),
    /// The new budget of a running run would exceed a daily spending cap.
    #[error("today's spending cap has no room for that budget")]
    OverDailyCap,
    /// The request needs the store, and the runs are on a remote daemon.
    #[error("a remote daemon does not give that")]
    LocalOnly,
    /// Any other refusal or fault, including every error that a remote daemon reports.
    #[error(transparent)]
    Other(#[from] Error),
}

impl From<StoreError> for ServiceError {
    fn from(error: StoreError) -> Self {
        Self::Other(error.into())
    }
}

/// Adds the advice that is printed below the error.
impl From<ServiceError> for Error {
    fn from(error: ServiceError) -> Self {
        let hint = match &error {
            ServiceError::NoSuchRun(_) => "`ropewalk list --all` shows every run",
            ServiceError::AmbiguousRun(_) => "give more of the id",
            ServiceError::AlreadyFinished(_) => "there is nothing to cancel",
            ServiceError::NotDriven => "use the command line in its checkout",
            ServiceError::CannotApprove(cause) => approval_hint(cause),
            ServiceError::CannotSteer(cause) => steering_hint(cause),
            ServiceError::CannotDerive(cause) => derivation_hint(cause),
            ServiceError::TooLate => "`ropewalk show` has its state",
            ServiceError::Forbidden(violation) => &format!(
                "ask for less, or ask the operator to change `{}`",
                violation.key
            ),
            ServiceError::OperatorOnly(_) => "use the operator's token",
            ServiceError::KeyTaken(_) => "use a new key",
            ServiceError::QueueFull(_) => "try again later",
            ServiceError::OverDailyCap => {
                "ask for less, or ask again when the run has stopped; it then waits for room"
            }
            ServiceError::LocalOnly => "`ropewalk export` has the patches and the checks' output",
            ServiceError::Other(other) => return other.clone(),
        };
        Self::refused(&error, hint)
    }
}

fn approval_hint(cause: &ApprovalError) -> &'static str {
    match cause {
        ApprovalError::NothingWaits
        | ApprovalError::NothingAsked
        | ApprovalError::ResultReplaced => "`ropewalk show` has the run's state",
        ApprovalError::NotFinished => "wait for the run to finish, and then approve the host",
        ApprovalError::SeveralAsked => "name it with `--package ID`",
        ApprovalError::NotWaiting(_) => {
            "only a question, an ownership violation or conflict markers can be approved"
        }
        ApprovalError::Forbidden(_) | ApprovalError::ExposesTest { .. } => {
            "`ropewalk resume --attempts N` lets the package try again without that path, and \
             `--answer TEXT --no-writes` answers a question without granting it"
        }
        ApprovalError::Replaced(_) => "read the new one, and then approve again",
        ApprovalError::OwnerRunning(_) => "approve once that package has ended",
    }
}

fn steering_hint(cause: &SteeringError) -> &'static str {
    match cause {
        SteeringError::RunVerified => "`ropewalk revise TEXT` changes a verified result",
        SteeringError::RunCancelled => "start a new run",
        SteeringError::Dropped(_) => {
            "once the run is verified, `ropewalk revise --package ID TEXT` tries it again"
        }
        SteeringError::AlreadyPassed(_) => {
            "`ropewalk tell` has it change its work, and once the run has stopped, \
             `ropewalk resume --drop ID` leaves it out"
        }
        SteeringError::InEarlierResult(_) => {
            "revise the earlier run again, or use `ropewalk tell` or `ropewalk shell` on this one"
        }
    }
}

fn derivation_hint(cause: &DerivationError) -> &'static str {
    match cause {
        DerivationError::NotVerified(_) => {
            "`ropewalk show` says how that run can go on, and `ropewalk list` has the ids of the \
             verified runs"
        }
        DerivationError::Trial(_) => "run the plan by itself",
        DerivationError::NeedsDropped(_) => "name the packages that it needs too",
    }
}
