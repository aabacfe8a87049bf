//! The interface that each forge implements.

use async_trait::async_trait;

use crate::error::ForgeError;
use crate::host::Host;

/// A client for the pull requests of one repository on a forge.
#[async_trait]
pub trait Forge: Send + Sync {
    /// Returns the pull request from `branch`: the open one, or else the latest that is closed or
    /// merged.
    async fn find_pull_request(&self, branch: &str) -> Result<Option<PullRequest>, ForgeError>;

    /// Opens a pull request and returns its web address. It must not repeat the request after a
    /// failure, because the caller first has to check whether the request had an effect.
    async fn open_pull_request(&self, new: &NewPullRequest<'_>) -> Result<String, ForgeError>;

    /// Changes an open pull request. It is safe to repeat this.
    async fn update_pull_request(
        &self,
        existing: &PullRequest,
        update: &PullRequestUpdate<'_>,
    ) -> Result<(), ForgeError>;
}

/// A pull request that exists.
#[derive(Debug, Clone)]
pub struct PullRequest {
    /// The address of its web page.
    pub url: String,
    /// Its number in the repository.
    pub number: u64,
    /// This is false once it is closed or merged.
    pub is_open: bool,
    /// The description, in Markdown.
    pub body: String,
    /// The last commit that it holds.
    pub head_commit: String,
    /// The branch that the change is to be merged into.
    pub base: String,
}

/// A change to an open pull request.
#[derive(Debug, Clone)]
pub struct PullRequestUpdate<'a> {
    /// The new description, in Markdown.
    pub body: &'a str,
    /// The new branch to merge into, if that is to change.
    pub base: Option<&'a str>,
}

/// The content of a pull request that is to be opened.
#[derive(Debug, Clone)]
pub struct NewPullRequest<'a> {
    /// One line of plain text.
    pub title: &'a str,
    /// The description, in Markdown.
    pub body: &'a str,
    /// The branch that holds the change.
    pub head: &'a str,
    /// The branch that the change is to be merged into.
    pub base: &'a str,
    /// Whether it is marked as not yet ready for review.
    pub is_draft: bool,
}

/// The URL of a git remote, without credentials.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RemoteUrl {
    /// The URL as the user wrote it.
    pub configured: String,
    /// The same URL after git has applied the user's `insteadOf` settings.
    pub expanded: String,
}

/// What a forge needs in order to make a client for a remote.
pub struct ConnectOptions {
    /// The repository that has the pull requests.
    pub remote: RemoteUrl,
    /// The repository that has their branches. It is `remote` itself, or a fork of it.
    pub push_remote: RemoteUrl,
    /// Whether a user's own command is asking, so that the user's sign-in may be used. A daemon
    /// uses only the one token and server that it was configured with.
    pub is_for_user: bool,
    /// An HTTP client that neither follows redirects nor repeats requests.
    pub http: reqwest::Client,
    /// Reads an environment variable, such as the one that holds the token.
    pub variable: fn(&str) -> Option<String>,
}

/// A supported forge: how to recognize its remotes, and how to make a [`Forge`] client for one.
#[derive(Debug)]
pub struct ForgeKind {
    /// The name that messages use.
    pub name: &'static str,
    /// What to tell the user when another server is configured.
    pub server_hint: &'static str,
    /// What to tell the user when the forge refuses a request.
    pub request_hint: &'static str,
    /// Whether a remote on this host may be on this forge. `None` is a remote on the local disk.
    pub(crate) recognizes: fn(Option<&Host>) -> bool,
    /// Checks that a remote's URL names a repository.
    pub(crate) validate_remote: fn(&str) -> Result<(), ForgeError>,
    pub(crate) new_client: fn(ConnectOptions) -> Result<Box<dyn Forge>, ForgeError>,
}

impl ForgeKind {
    /// Makes a client for a remote, and refuses a remote that the configured API does not serve. It
    /// sends no request, but it may block while it reads the user's SSH settings or sign-in.
    pub fn connect(&self, options: ConnectOptions) -> Result<Box<dyn Forge>, ForgeError> {
        (self.new_client)(options)
    }
}
