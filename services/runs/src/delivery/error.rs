//! The error of a delivery, which also says whether trying again can help.

use std::time::Duration;

use ropewalk_actors::Error;
use ropewalk_git::GitError;
use ropewalk_store::StoreError;

/// Why a delivery has stopped.
pub(super) struct DeliveryError {
    pub error: Error,
    pub retry: Retry,
}

/// When a daemon should try the delivery again.
pub(super) enum Retry {
    Soon,
    /// The forge has asked for this pause.
    After(Duration),
    /// A person has to do something first.
    Never,
}

impl DeliveryError {
    pub fn permanent(error: Error) -> Self {
        Self {
            error,
            retry: Retry::Never,
        }
    }

    /// Tells the user that the failure came after the push.
    pub fn after_push(mut self) -> Self {
        let hint = self.error.hint().unwrap_or("try again");
        let hint = format!("the branch is pushed; {hint}");
        self.error = self.error.with_hint(hint);
        self
    }
}

impl From<Error> for DeliveryError {
    fn from(error: Error) -> Self {
        Self {
            error,
            retry: Retry::Soon,
        }
    }
}

impl From<StoreError> for DeliveryError {
    fn from(error: StoreError) -> Self {
        Error::from(error).into()
    }
}

impl From<GitError> for DeliveryError {
    fn from(error: GitError) -> Self {
        Error::from(error).into()
    }
}
