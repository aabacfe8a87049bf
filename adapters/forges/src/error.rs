//! The errors that every forge reports.

use std::time::Duration;

use reqwest::StatusCode;

/// Why a forge could not be used. The variant tells the caller whether a request may have had an
/// effect and whether to repeat it. Each `forge` field holds the forge's name.
#[derive(Debug, thiserror::Error)]
pub enum ForgeError {
    /// The remote is on a forge that Ropewalk does not support.
    #[error(
        "{host} is not a {supported} host, and pull requests can be opened only on {supported}"
    )]
    UnsupportedHost {
        /// The remote's host name.
        host: String,
        /// The names of the supported forges.
        supported: String,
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
    /// The user has no token that belongs to the remote's server.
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
        variable: &'static str,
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
        /// Whether the reason may be that the pull request exists already.
        may_be_duplicate: bool,
    },
    /// The request had no effect, and no other request may be sent until the pause is over.
    #[error("{forge}'s rate limit is reached for {} s: {message}", pause.as_secs())]
    RateLimited {
        /// The forge's name.
        forge: &'static str,
        /// How long to wait.
        pause: Duration,
        /// The forge's own explanation.
        message: String,
    },
    /// The response was missing or unreadable, so the request may or may not have had its effect.
    #[error("{forge} gave no usable answer: {source}")]
    NoAnswer {
        /// The forge's name.
        forge: &'static str,
        /// What went wrong with the connection or the response.
        source: Box<dyn std::error::Error + Send + Sync>,
    },
}
