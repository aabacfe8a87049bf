//! The interface that each forge implements.

use async_trait::async_trait;

use crate::error::ForgeError;
use crate::kind::ForgeKind;
use crate::model::{
    Comment, FailedCheck, Issue, LabelledIssue, NewPullRequest, PullRequest, PullRequestUpdate,
    Review, User,
};

/// A client for one repository on a forge. It has no way to merge.
///
/// Keep the client between polls. It remembers responses and asks only whether they have changed,
/// which GitHub does not count against its rate limit.
///
/// No method repeats a request that failed. See [`ForgeError::retry`], and check
/// [`ForgeError::may_have_written`] before creating anything a second time.
#[async_trait]
pub trait Forge: Send + Sync {
    /// The kind of forge that this client talks to.
    fn kind(&self) -> ForgeKind;

    /// The repository's path on the forge, such as `acme/shop`. Forges ignore its case.
    fn repository(&self) -> &str;

    /// Returns the account that the token belongs to.
    async fn current_user(&self) -> Result<User, ForgeError>;

    /// Whether a user may push to the repository. Gitea answers this only to an administrator of
    /// the repository, and shows access through a team only to an owner of the organization.
    async fn has_write_access(&self, user: &User) -> Result<bool, ForgeError>;

    /// Returns the open issues that have a label. It takes one request if there are none.
    async fn open_issues_with_label(&self, label: &str) -> Result<Vec<Issue>, ForgeError>;

    /// Returns an issue, whether it is open or closed.
    async fn issue(&self, number: u64) -> Result<Issue, ForgeError>;

    /// Returns an issue together with who added a label to it, and whether its text has changed
    /// since. It returns `None` if the issue does not have the label, if the forge has no record
    /// yet of who added it, or if the id of that event is not above `after_event`. In the last case
    /// it reads only the issue's events.
    async fn labelled_issue(
        &self,
        number: u64,
        label: &str,
        after_event: u64,
    ) -> Result<Option<LabelledIssue>, ForgeError>;

    /// Returns an issue's comments, oldest first. The forge's own notices and GitLab's internal
    /// notes are left out.
    async fn comments(&self, issue: u64) -> Result<Vec<Comment>, ForgeError>;

    /// Posts a comment. On GitLab, a line that could be a quick action gets a backslash in front.
    async fn create_comment(&self, issue: u64, body: &str) -> Result<Comment, ForgeError>;

    /// Replaces the text of a comment. It is safe to repeat this.
    async fn edit_comment(&self, issue: u64, id: u64, body: &str) -> Result<(), ForgeError>;

    /// Returns the pull request from `branch`: the open one, or else the latest that is closed or
    /// merged. Its mergeability may be unknown or out of date; [`Self::pull_request`] has it.
    async fn find_pull_request(&self, branch: &str) -> Result<Option<PullRequest>, ForgeError>;

    /// Returns the pull request with this number.
    async fn pull_request(&self, number: u64) -> Result<PullRequest, ForgeError>;

    /// Opens a pull request.
    async fn open_pull_request(&self, new: &NewPullRequest<'_>) -> Result<PullRequest, ForgeError>;

    /// Changes an open pull request. It is safe to repeat this.
    async fn update_pull_request(
        &self,
        number: u64,
        update: &PullRequestUpdate<'_>,
    ) -> Result<(), ForgeError>;

    /// Returns the reviews of a pull request that request changes, oldest first. A review that was
    /// dismissed, or whose author has approved since, is left out.
    async fn reviews_requesting_changes(&self, number: u64) -> Result<Vec<Review>, ForgeError>;

    /// Returns the statuses and CI jobs of a commit whose latest result is a failure.
    async fn failed_checks(&self, commit: &str) -> Result<Vec<FailedCheck>, ForgeError>;

    /// Returns the last [`crate::MAX_LOG_TAIL_BYTES`] of a job's log, or `None` if the forge has no
    /// log for it. The text may have terminal escape sequences and secrets in it.
    async fn job_log_tail(&self, job_id: u64) -> Result<Option<String>, ForgeError>;
}
