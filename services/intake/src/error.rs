//! The error of a poll.

use std::time::Duration;

use ropewalk_actors::Error;
use ropewalk_forges::{ForgeError, Retry};
use ropewalk_runs::ServiceError;
use ropewalk_store::StoreError;

/// Why a repository or an issue could not be brought up to date. The next poll tries again.
#[derive(Debug, thiserror::Error)]
pub(crate) enum PollError {
    #[error(transparent)]
    Forge(#[from] ForgeError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Service(#[from] ServiceError),
    #[error(transparent)]
    Other(#[from] Error),
    #[error(
        "the token may not ask who has write access; on Gitea it has to be an administrator's: {0}"
    )]
    WriteAccessHidden(ForgeError),
    #[error("another daemon has taken over the polling")]
    TakenOver,
}

impl PollError {
    /// Returns the pause that the forge has asked for, if its rate limit is the cause.
    pub fn rate_limit_pause(&self) -> Option<Duration> {
        match self {
            Self::Forge(error) if let Retry::After(pause) = error.retry() => Some(pause),
            _ => None,
        }
    }
}
