//! Pushes a verified branch to a remote, and opens or updates one pull request for it.
//!
//! A daemon calls [`deliver`] for a run that it has leased. A command on the user's machine calls
//! [`crate::RunService::open_pull_request`]. Both take the steps in `pull_request.rs`.

mod branch;
mod description;
mod error;
mod for_daemon;
mod for_user;
mod forge;
mod publisher;
mod pull_request;

pub(crate) use self::branch::{VerifiedBranch, unverified_commits};
pub use self::for_daemon::{cancel, deliver};
pub(crate) use self::for_user::{deliver_for_user, requested_pull_request};
pub use self::for_user::{deliver_if_requested, request_pull_request, require_forge_access};
pub use self::forge::forge_servers;
