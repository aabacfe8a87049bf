//! Why a notification did not reach its receiver.

use std::io;
use std::process::ExitStatus;
use std::time::Duration;

use reqwest::StatusCode;

/// Why a notification did not reach its receiver. No message has a webhook's URL or its secret.
#[derive(Debug, thiserror::Error)]
pub enum SendError {
    /// The shell could not be started.
    #[error("it cannot be started: {0}")]
    CannotStart(#[from] io::Error),
    /// The command exited with an error.
    #[error("it ended with {status}{}{stderr}", if stderr.is_empty() { "" } else { ": " })]
    CommandFailed {
        /// How the command ended.
        status: ExitStatus,
        /// The first line that the command printed on standard error.
        stderr: String,
    },
    /// The command took too long, and was killed.
    #[error("it was killed after {} seconds", .0.as_secs())]
    CommandTimedOut(Duration),
    /// A variable that the policy names is missing or has an unusable value.
    #[error("the variable {name} {problem}")]
    BadVariable {
        /// The variable's name.
        name: String,
        /// What is wrong with the variable.
        problem: &'static str,
    },
    /// The webhook's server gave no answer.
    #[error("its server cannot be reached: {0}")]
    Unreachable(String),
    /// The webhook's server answered with an error.
    #[error("its server answered {status}")]
    Rejected {
        /// The status of the answer.
        status: StatusCode,
        /// How long the server asked Ropewalk to wait, if it did.
        retry_after: Option<Duration>,
    },
}

impl SendError {
    /// Returns the least time to wait before another try, or `None` if that would fail too.
    pub(crate) fn retry_delay(&self) -> Option<Duration> {
        match self {
            Self::Unreachable(_) => Some(Duration::ZERO),
            Self::Rejected {
                status,
                retry_after,
            } if status.is_server_error()
                || [StatusCode::REQUEST_TIMEOUT, StatusCode::TOO_MANY_REQUESTS]
                    .contains(status) =>
            {
                Some(retry_after.unwrap_or_default())
            }
            _ => None,
        }
    }
}
