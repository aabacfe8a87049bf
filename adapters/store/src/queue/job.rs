//! The options that are stored with a submitted run.

use ropewalk_topology::Tenant;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Who submitted a run, and where its result is to go.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct QueuedJob {
    /// The tenant whose policy and share apply to the run.
    pub tenant: Tenant,
    /// The repository as the submitter wrote it. The policy is checked against this text.
    pub repository: String,
    /// Among one tenant's runs, those with a higher priority start first.
    pub priority: i16,
    /// Daemons fetch the base from this URL and push the branch to it. If it is `None`, they use
    /// the run's checkout.
    pub remote: Option<String>,
    /// The pull request to open once the run is verified, if one was asked for.
    pub pull_request: Option<PullRequestTarget>,
}

impl QueuedJob {
    /// The remote that a verified branch is pushed to, if there is one.
    pub fn destination(&self) -> Option<&str> {
        match &self.remote {
            Some(remote) => Some(remote),
            None => Some(self.pull_request.as_ref()?.push_remote()),
        }
    }
}

/// Where to open a pull request.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PullRequestTarget {
    /// The URL of the repository on the forge, or the name of that remote in the run's checkout.
    pub remote: String,
    /// The branch that the pull request is to be merged into.
    pub into: String,
    /// The remote that the branch is pushed to, if that is a fork of `remote`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fork: Option<String>,
    /// Whether a new pull request is opened as a draft.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_draft: bool,
    /// The number of the issue that the run was started for. Merging the pull request closes it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub issue: Option<u64>,
}

impl PullRequestTarget {
    /// The remote that the branch is pushed to.
    pub fn push_remote(&self) -> &str {
        self.fork.as_ref().unwrap_or(&self.remote)
    }
}
