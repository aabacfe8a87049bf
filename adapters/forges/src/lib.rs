//! Reads issues, reviews and checks, and writes comments and pull requests, on forges: the services
//! that host git repositories. Nothing in this crate can merge a pull request.
//!
//! [`connect`] chooses the forge by a remote's host, and returns a [`Forge`] for that repository.

mod connect;
mod error;
mod forge;
mod gitea;
mod github;
mod github_compatible;
mod gitlab;
mod host;
mod http;
mod json;
mod kind;
mod model;
mod options;
mod repository_path;
mod webhook;

pub use connect::{connect, validate_remote};
pub use error::{ForgeError, Retry};
pub use forge::Forge;
pub use host::RemoteUrl;
pub use http::MAX_LOG_TAIL_BYTES;
pub use kind::ForgeKind;
pub use model::{
    Comment, FailedCheck, Issue, LabelledIssue, LineComment, Mergeability, NewPullRequest,
    PullRequest, PullRequestState, PullRequestUpdate, Review, TextSinceLabel, User,
};
pub use options::{ConnectOptions, ServerConfig, Variable};
pub use webhook::{MAX_WEBHOOK_BYTES, Webhook, WebhookError, verify_webhook};
