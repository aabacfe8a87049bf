//! The errors that every forge reports.

use std::time::Duration;

use reqwest::StatusCode;

/// Why a forge could not be used. Each `forge` field holds the forge's name.
#[derive(Debug, thiserror::Error)]
pub enum ForgeError {
    /// The remote is on a forge that Ropewalk does not support.
    #[error("{host} is not a GitHub, GitLab, Gitea or Forgejo host")]
    UnsupportedHost {
        /// The remote's host name.
        host: String,
    },
    /// The remote's URL does not identify a repository.
    #[error("{remote} does not end in OWNER/REPOSITORY, so it names no repository on {forge}")]
    NoRepository {
        /// The forge's name.
        forge: &'static str,
        /// The remote's URL.
        remote: String,
    },
    /// The configured address of the API is not an HTTP URL.
    #[error("{url:?} is not the URL of {forge}'s API")]
    InvalidApiUrl {
        /// The forge's name.
        forge: &'static str,
        /// The configured address.
        url: String,
    },
    /// The remote and the configured API are on different servers.
    #[error("the remote {remote} is not served by the API at {api}, so nothing was sent there")]
    OtherServer {
        /// The remote's URL.
        remote: String,
        /// The API's URL.
        api: String,
    },
    /// The branch would be pushed to another server than the one that gets the pull request.
    #[error("{fork} is not on the same server as {remote}, so it cannot be a fork of it")]
    ForkOnOtherServer {
        /// The URL that the branch would be pushed to.
        fork: String,
        /// The URL of the repository that would get the pull request.
        remote: String,
    },
    /// There is no token that belongs to the remote's server.
    #[error("no token was found for {host}")]
    NotSignedIn {
        /// The server's host name.
        host: String,
        /// How the user can provide a token.
        hint: String,
    },
    /// A daemon's environment has no token for the forge.
    #[error("{variable} is not set")]
    MissingToken {
        /// The environment variable that should hold the token.
        variable: String,
    },
    /// The forge refused the request, which had no effect.
    #[error("{forge} refused with {status}: {message}")]
    Refused {
        /// The forge's name.
        forge: &'static str,
        /// The response's status.
        status: StatusCode,
        /// The forge's own explanation.
        message: String,
        /// Whether the reason may be that the thing to be created exists already.
        may_be_duplicate: bool,
    },
    /// The request had no effect, and the token may send no other request, for any repository,
    /// until the pause is over.
    #[error("{forge}'s rate limit is reached for {} s: {message}", pause.as_secs())]
    RateLimited {
        /// The forge's name.
        forge: &'static str,
        /// How long to wait.
        pause: Duration,
        /// The forge's own explanation.
        message: String,
    },
    /// What was asked for is larger than Ropewalk will read.
    #[error("{forge}'s answer is larger than the limit of {limit}")]
    TooLarge {
        /// The forge's name.
        forge: &'static str,
        /// The limit, with its unit.
        limit: String,
    },
    /// The response was missing or unreadable, or it reported a fault of the server.
    #[error("{forge} gave no usable answer: {source}")]
    NoAnswer {
        /// The forge's name.
        forge: &'static str,
        /// What went wrong with the connection or the response.
        source: Box<dyn std::error::Error + Send + Sync>,
        /// Whether the request was one that changes something, and may have reached the forge.
        may_have_written: bool,
    },
}

/// Whether it can help to send a failed request again.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Retry {
    /// The request will fail again until a person changes something.
    Never,
    /// The failure may be brief.
    Soon,
    /// The forge has asked for this pause.
    After(Duration),
}

impl ForgeError {
    /// Whether it can help to send the request again.
    pub fn retry(&self) -> Retry {
        match self {
            Self::RateLimited { pause, .. } => Retry::After(*pause),
            Self::NoAnswer { .. } => Retry::Soon,
            _ => Retry::Never,
        }
    }

    /// Whether the request may have changed something although it failed.
    pub fn may_have_written(&self) -> bool {
        matches!(
            self,
            Self::NoAnswer {
                may_have_written: true,
                ..
            }
        )
    }

    /// Whether the thing that was asked for does not exist, or is hidden from the token.
    pub fn is_not_found(&self) -> bool {
        matches!(
            self,
            Self::Refused {
                status: StatusCode::NOT_FOUND | StatusCode::GONE,
                ..
            }
        )
    }
}

/// Turns the error for something that does not exist into `None`.
pub(crate) fn if_found<T>(result: Result<T, ForgeError>) -> Result<Option<T>, ForgeError> {
    match result {
        Err(error) if error.is_not_found() => Ok(None),
        other => other.map(Some),
    }
}
