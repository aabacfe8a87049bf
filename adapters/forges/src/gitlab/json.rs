//! The responses of GitLab's API.

use serde::Deserialize;

use crate::json::{LabelJson, Timestamp, UserJson, user};
use crate::model::{Comment, Issue, Mergeability, PullRequest, PullRequestState};

#[derive(Deserialize)]
pub(super) struct ProjectJson {
    pub id: u64,
}

#[derive(Deserialize)]
pub(super) struct MemberJson {
    pub access_level: u32,
    pub state: String,
}

#[derive(Deserialize)]
pub(super) struct IssueJson {
    iid: u64,
    author: Option<UserJson>,
    title: String,
    description: Option<String>,
    state: String,
    labels: Vec<String>,
}

impl From<IssueJson> for Issue {
    fn from(json: IssueJson) -> Self {
        Self {
            number: json.iid,
            author: user(json.author),
            title: json.title,
            body: json.description.unwrap_or_default(),
            is_open: json.state == "opened",
            labels: json.labels,
        }
    }
}

#[derive(Deserialize)]
pub(super) struct LabelEventJson {
    pub id: u64,
    pub action: String,
    pub user: Option<UserJson>,
    pub label: Option<LabelJson>,
    pub created_at: Timestamp,
}

#[derive(Deserialize)]
pub(super) struct DiscussionJson {
    pub notes: Vec<NoteJson>,
}

/// A comment, or a notice that GitLab itself has written.
#[derive(Deserialize)]
pub(super) struct NoteJson {
    pub id: u64,
    pub author: Option<UserJson>,
    pub body: String,
    pub created_at: Timestamp,
    pub system: bool,
    pub internal: Option<bool>,
    pub resolved: Option<bool>,
    pub position: Option<PositionJson>,
}

#[derive(Deserialize)]
pub(super) struct PositionJson {
    pub new_path: Option<String>,
    pub new_line: Option<u64>,
}

impl NoteJson {
    /// Whether a user wrote this for everyone who can see the issue or the merge request.
    pub fn is_public_comment(&self) -> bool {
        !self.system && self.internal != Some(true)
    }

    /// Whether this is GitLab's notice of an edit to the title or the description.
    pub fn is_notice_of_edit(&self) -> bool {
        // An edit that also ticks a checkbox may get only the notice about the checkbox.
        let phrases = [
            "changed title from",
            "changed the description",
            "marked the checklist item",
            "marked the task",
        ];
        self.system && phrases.iter().any(|phrase| self.body.contains(phrase))
    }
}

impl From<NoteJson> for Comment {
    fn from(json: NoteJson) -> Self {
        Self {
            id: json.id,
            author: user(json.author),
            body: json.body,
        }
    }
}

#[derive(Deserialize)]
pub(super) struct MergeRequestJson {
    iid: u64,
    web_url: String,
    state: String,
    description: Option<String>,
    sha: Option<String>,
    target_branch: String,
    pub source_project_id: Option<u64>,
    pub target_project_id: u64,
    merge_status: Option<String>,
    detailed_merge_status: Option<String>,
    has_conflicts: Option<bool>,
}

impl From<MergeRequestJson> for PullRequest {
    fn from(json: MergeRequestJson) -> Self {
        // `has_conflicts` is false until GitLab has looked. The detailed status names only the
        // first obstacle, so it may not mention a conflict.
        let statuses = [&json.merge_status, &json.detailed_merge_status].map(Option::as_deref);
        let mergeability = match statuses {
            [_, Some("checking" | "unchecked" | "preparing")] => Mergeability::Unknown,
            _ if json.has_conflicts == Some(true) => Mergeability::Conflicting,
            [Some("can_be_merged"), _] | [_, Some("mergeable")] => Mergeability::Mergeable,
            _ => Mergeability::Unknown,
        };
        Self {
            url: json.web_url,
            number: json.iid,
            state: match json.state.as_str() {
                "merged" => PullRequestState::Merged,
                "closed" => PullRequestState::Closed,
                _ => PullRequestState::Open,
            },
            body: json.description.unwrap_or_default(),
            head_commit: json.sha.unwrap_or_default(),
            base: json.target_branch,
            mergeability,
        }
    }
}

#[derive(Deserialize)]
pub(super) struct ReviewerJson {
    pub user: UserJson,
    pub state: String,
}

/// A job of GitLab's CI, or a status that another service has set.
#[derive(Deserialize)]
pub(super) struct StatusJson {
    pub id: u64,
    pub name: String,
    pub status: String,
    pub description: Option<String>,
    pub allow_failure: Option<bool>,
}
