//! Users, issues, comments, pull requests, reviews and checks, in the same form for every forge.
//!
//! All text in these types was written by other people, and none of it can be trusted.

/// An account on a forge.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct User {
    /// The forge's id, which stays the same after a rename. It is zero or less for an account that
    /// was deleted or that is built into the forge.
    pub id: i64,
    /// The name that follows `@` in a mention.
    pub login: String,
}

/// An issue. A pull request is never one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Issue {
    /// Its number in the repository.
    pub number: u64,
    /// The user who opened it.
    pub author: User,
    /// One line of text.
    pub title: String,
    /// The description, in Markdown.
    pub body: String,
    /// This is false once it is closed.
    pub is_open: bool,
    /// The names of its labels.
    pub labels: Vec<String>,
}

impl Issue {
    /// Whether it has this label, in upper or lower case.
    pub fn has_label(&self, label: &str) -> bool {
        self.labels.iter().any(|name| is_same_label(name, label))
    }
}

pub(crate) fn is_same_label(one: &str, other: &str) -> bool {
    one.to_lowercase() == other.to_lowercase()
}

/// An issue, with the most recent addition of a label to it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LabelledIssue {
    /// The issue as it is now. `text` is a statement about this copy of the title and the body, so
    /// use this copy and do not read the issue again.
    pub issue: Issue,
    /// The id of the event. It changes when the label is removed and added again.
    pub event_id: u64,
    /// The user who added the label.
    pub labelled_by: User,
    /// Whether the title and the body are still the ones that were labelled.
    pub text: TextSinceLabel,
}

/// What has happened to the title and the body of an issue since a label was added.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TextSinceLabel {
    /// Both are the ones that were labelled.
    Unchanged,
    /// At least one was edited.
    Edited,
    /// The body may have been edited. Gitea's API has no record of such edits, so this is its
    /// answer after any later change to the issue, even a comment. Only the issue's author and
    /// users with write access can edit it.
    Unknown,
}

/// A comment in the conversation of an issue.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Comment {
    /// The forge's id. A later comment has a higher one.
    pub id: u64,
    /// The user who wrote it.
    pub author: User,
    /// The text, in Markdown.
    pub body: String,
}

/// A pull request that exists. GitLab calls it a merge request.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PullRequest {
    /// The address of its web page.
    pub url: String,
    /// Its number in the repository.
    pub number: u64,
    /// Whether it is open, closed or merged.
    pub state: PullRequestState,
    /// The description, in Markdown.
    pub body: String,
    /// The last commit that it holds. A forge takes a moment to update this after a push.
    pub head_commit: String,
    /// The branch that the change is to be merged into.
    pub base: String,
    /// Whether it conflicts with `base`.
    pub mergeability: Mergeability,
}

impl PullRequest {
    /// This is false once it is closed or merged.
    pub fn is_open(&self) -> bool {
        self.state == PullRequestState::Open
    }
}

/// The state of a pull request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PullRequestState {
    /// It waits to be merged.
    Open,
    /// It was closed without being merged.
    Closed,
    /// It was merged.
    Merged,
}

/// Whether a pull request conflicts with its target branch. Approvals and checks play no part.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mergeability {
    /// There is no conflict.
    Mergeable,
    /// There is a conflict. Gitea also gives this answer while it examines a target branch that has
    /// just moved, so ask again or check with git before spending money on it.
    Conflicting,
    /// The forge has not worked it out yet. Gitea never tells for a draft whose target has moved.
    Unknown,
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

/// A review that requests changes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Review {
    /// An id that stays the same each time this review is read.
    pub id: u64,
    /// The reviewer, who need not have write access.
    pub author: User,
    /// The reviewer's summary, which may be empty.
    pub body: String,
    /// The reviewer's own comments on lines. Replies by other users are left out.
    pub comments: Vec<LineComment>,
}

/// A reviewer's comment on a line or on a file.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LineComment {
    /// The file's path in the repository.
    pub path: String,
    /// The line in the reviewed version of the file. It is `None` for a comment on the whole file
    /// or on a line that the change removes.
    pub line: Option<u64>,
    /// The text, in Markdown.
    pub body: String,
}

/// A commit status or a CI job that has failed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FailedCheck {
    /// The name of the job, or the context of the status.
    pub name: String,
    /// What the check says about its failure, which may be empty.
    pub description: String,
    /// The id of the job if the forge's own CI ran it, for [`crate::Forge::job_log_tail`]. Gitea
    /// tells it only to an owner of the repository.
    pub job_id: Option<u64>,
}
