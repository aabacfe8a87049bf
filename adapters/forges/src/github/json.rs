//! The responses that only GitHub has.

use std::time::SystemTime;

use serde::Deserialize;

use crate::github_compatible::JobJson;
use crate::json::{LabelJson, Timestamp, UserJson};
use crate::model::{FailedCheck, LineComment};

#[derive(Deserialize)]
pub(super) struct EventJson {
    pub id: u64,
    pub event: String,
    pub actor: Option<UserJson>,
    pub label: Option<LabelJson>,
    pub created_at: Timestamp,
}

pub(super) const EDITS_QUERY: &str = "\
query($owner: String!, $name: String!, $number: Int!) {
  repository(owner: $owner, name: $name) {
    issue(number: $number) {
      lastEditedAt
      timelineItems(last: 1, itemTypes: [RENAMED_TITLE_EVENT]) {
        nodes { ... on RenamedTitleEvent { createdAt } }
      }
    }
  }
}";

/// The answer to [`EDITS_QUERY`].
#[derive(Deserialize)]
pub(super) struct EditsJson {
    repository: RepositoryJson,
}

#[derive(Deserialize)]
struct RepositoryJson {
    issue: IssueEditsJson,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct IssueEditsJson {
    last_edited_at: Option<Timestamp>,
    timeline_items: RenamesJson,
}

#[derive(Deserialize)]
struct RenamesJson {
    nodes: Vec<RenameJson>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct RenameJson {
    created_at: Timestamp,
}

impl EditsJson {
    /// The times of the last edit of the title and of the last edit of the body.
    pub fn times(self) -> impl Iterator<Item = SystemTime> {
        let issue = self.repository.issue;
        let renames = issue
            .timeline_items
            .nodes
            .into_iter()
            .map(|rename| rename.created_at);
        renames.chain(issue.last_edited_at).map(|time| time.0)
    }
}

#[derive(Deserialize)]
pub(super) struct ReviewCommentJson {
    pub pull_request_review_id: Option<u64>,
    path: String,
    body: String,
    original_line: Option<u64>,
    side: Option<String>,
    subject_type: Option<String>,
}

impl From<ReviewCommentJson> for LineComment {
    fn from(json: ReviewCommentJson) -> Self {
        let is_on_new_line =
            json.side.as_deref() != Some("LEFT") && json.subject_type.as_deref() != Some("file");
        Self {
            path: json.path,
            line: json.original_line.filter(|_| is_on_new_line),
            body: json.body,
        }
    }
}

#[derive(Deserialize)]
pub(super) struct CheckRunJson {
    id: u64,
    name: String,
    conclusion: Option<String>,
    output: OutputJson,
    app: Option<AppJson>,
}

#[derive(Deserialize)]
struct OutputJson {
    title: Option<String>,
    summary: Option<String>,
}

#[derive(Deserialize)]
struct AppJson {
    slug: Option<String>,
}

impl CheckRunJson {
    /// Returns `None` unless the check run has failed.
    pub fn into_failure(self) -> Option<FailedCheck> {
        if !is_failure(self.conclusion.as_deref()) {
            return None;
        }
        let texts: Vec<String> = self
            .output
            .title
            .into_iter()
            .chain(self.output.summary)
            .collect();
        // A job of GitHub Actions has the same id as its check run.
        let is_job = self.app.and_then(|app| app.slug).as_deref() == Some("github-actions");
        Some(FailedCheck {
            name: self.name,
            description: texts.join("\n"),
            job_id: is_job.then_some(self.id),
        })
    }
}

/// Returns `None` unless the job has failed.
pub(super) fn job_failure(job: JobJson) -> Option<FailedCheck> {
    is_failure(job.conclusion.as_deref()).then_some(FailedCheck {
        name: job.name,
        description: String::new(),
        job_id: Some(job.id),
    })
}

fn is_failure(conclusion: Option<&str>) -> bool {
    matches!(conclusion, Some("failure" | "timed_out"))
}
