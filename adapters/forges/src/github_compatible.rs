//! The endpoints that Gitea has taken over from GitHub, and that work the same way on both.

use reqwest::{Method, Url};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::error::{ForgeError, if_found};
use crate::http::{Api, path_segment};
use crate::json::{LabelJson, Timestamp, UserJson, user};
use crate::model::{
    Comment, FailedCheck, Issue, Mergeability, NewPullRequest, PullRequest, PullRequestState,
    PullRequestUpdate, Review, User,
};
use crate::repository_path::RepositoryPath;

/// The endpoints of one repository on GitHub or Gitea.
pub(crate) struct RepositoryApi {
    pub api: Api,
    pub path: RepositoryPath,
    /// The repository that has the branches, which is a fork unless it is `path`.
    pub head_path: RepositoryPath,
}

impl RepositoryApi {
    /// Returns the URL of one of the repository's endpoints.
    pub fn url(&self, path: &str, query: &[(&str, &str)]) -> Url {
        self.api
            .url(&format!("/repos/{}/{path}", self.path.as_str()), query)
    }

    pub async fn current_user(&self) -> Result<User, ForgeError> {
        Ok(user(Some(self.api.get(self.api.url("/user", &[])).await?)))
    }

    pub async fn has_write_access(&self, user: &User) -> Result<bool, ForgeError> {
        if user.id <= 0 {
            return Ok(false);
        }
        let path = format!("collaborators/{}/permission", path_segment(&user.login));
        let answer: Option<Value> = if_found(self.api.get(self.url(&path, &[])).await)?;
        // GitHub reports the role `maintain` as `write`, and `triage` as `read`.
        Ok(answer.is_some_and(|answer| {
            matches!(
                answer["permission"].as_str(),
                Some("write" | "admin" | "owner")
            )
        }))
    }

    /// Reads a list of issues, without the pull requests that GitHub includes in it.
    pub async fn issues(&self, query: &[(&str, &str)]) -> Result<Vec<Issue>, ForgeError> {
        let listed: Vec<IssueJson> = self.api.list(self.url("issues", query)).await?;
        let issues = listed
            .into_iter()
            .filter(|issue| issue.pull_request.is_none());
        Ok(issues.map(Issue::from).collect())
    }

    pub async fn issue(&self, number: u64) -> Result<IssueJson, ForgeError> {
        let url = self.url(&format!("issues/{number}"), &[]);
        self.api.get(url).await
    }

    pub fn comments_url(&self, issue: u64) -> Url {
        self.url(&format!("issues/{issue}/comments"), &[])
    }

    pub async fn create_comment(&self, issue: u64, body: &str) -> Result<Comment, ForgeError> {
        let url = self.comments_url(issue);
        let created: CommentJson = self
            .api
            .write(Method::POST, url, &json!({ "body": body }))
            .await?;
        Ok(created.into())
    }

    pub async fn edit_comment(&self, id: u64, body: &str) -> Result<(), ForgeError> {
        let url = self.url(&format!("issues/comments/{id}"), &[]);
        let _: IgnoredAny = self
            .api
            .write(Method::PATCH, url, &json!({ "body": body }))
            .await?;
        Ok(())
    }

    pub async fn pull_request(&self, number: u64) -> Result<PullRequestJson, ForgeError> {
        self.api
            .get(self.url(&format!("pulls/{number}"), &[]))
            .await
    }

    /// Returns the fields that both forges take for a new pull request.
    pub fn new_pull_request_fields(&self, new: &NewPullRequest<'_>) -> Value {
        let head = if self.head_path == self.path {
            new.head.to_owned()
        } else {
            format!("{}:{}", self.head_path.owner(), new.head)
        };
        json!({ "title": new.title, "body": new.body, "head": head, "base": new.base })
    }

    pub async fn open_pull_request(&self, fields: &Value) -> Result<PullRequestJson, ForgeError> {
        self.api
            .write(Method::POST, self.url("pulls", &[]), fields)
            .await
    }

    pub async fn update_pull_request(
        &self,
        number: u64,
        update: &PullRequestUpdate<'_>,
    ) -> Result<(), ForgeError> {
        let mut fields = json!({ "body": update.body });
        if let Some(base) = update.base {
            fields["base"] = base.into();
        }
        let url = self.url(&format!("pulls/{number}"), &[]);
        let _: IgnoredAny = self.api.write(Method::PATCH, url, &fields).await?;
        Ok(())
    }

    /// Returns the reviews that still request changes, without their comments on lines.
    pub async fn reviews_requesting_changes(&self, number: u64) -> Result<Vec<Review>, ForgeError> {
        let url = self.url(&format!("pulls/{number}/reviews"), &[]);
        let mut requests: Vec<Review> = Vec::new();
        for review in self.api.list::<ReviewJson>(url).await? {
            let author = user(review.user);
            match review.state.as_str() {
                "APPROVED" => requests.retain(|request| request.author.id != author.id),
                // The first name is GitHub's and the second is Gitea's.
                "CHANGES_REQUESTED" | "REQUEST_CHANGES" if !review.dismissed => {
                    requests.push(Review {
                        id: review.id,
                        author,
                        body: review.body.unwrap_or_default(),
                        comments: Vec::new(),
                    })
                }
                _ => {}
            }
        }
        Ok(requests)
    }

    /// Returns the failures in a commit's combined status, which has the latest of each context.
    pub async fn failed_statuses(&self, commit: &str) -> Result<Vec<StatusJson>, ForgeError> {
        let url = self.url(&format!("commits/{}/status", path_segment(commit)), &[]);
        let mut statuses: Vec<StatusJson> = self.api.list_at(url, "/statuses").await?;
        statuses.retain(|status| matches!(status.state.as_str(), "failure" | "error"));
        Ok(statuses)
    }

    /// Returns the jobs that the forge's own CI has run for a commit.
    pub async fn jobs(&self, commit: &str) -> Result<Vec<JobJson>, ForgeError> {
        let url = self.url("actions/runs", &[("head_sha", commit)]);
        let mut jobs = Vec::new();
        for run in self.api.list_at::<RunJson>(url, "/workflow_runs").await? {
            let url = self.url(&format!("actions/runs/{}/jobs", run.id), &[]);
            jobs.extend(self.api.list_at::<JobJson>(url, "/jobs").await?);
        }
        Ok(jobs)
    }

    pub async fn job_log_tail(&self, job_id: u64) -> Result<Option<String>, ForgeError> {
        self.api
            .log_tail(self.url(&format!("actions/jobs/{job_id}/logs"), &[]))
            .await
    }
}

#[derive(Deserialize)]
pub(crate) struct IssueJson {
    number: u64,
    user: Option<UserJson>,
    title: String,
    body: Option<String>,
    state: String,
    labels: Option<Vec<LabelJson>>,
    pub updated_at: Timestamp,
    pull_request: Option<IgnoredAny>,
}

impl From<IssueJson> for Issue {
    fn from(json: IssueJson) -> Self {
        Self {
            number: json.number,
            author: user(json.user),
            title: json.title,
            body: json.body.unwrap_or_default(),
            is_open: json.state == "open",
            labels: json
                .labels
                .into_iter()
                .flatten()
                .map(|label| label.name)
                .collect(),
        }
    }
}

#[derive(Deserialize)]
pub(crate) struct CommentJson {
    id: u64,
    user: Option<UserJson>,
    body: Option<String>,
}

impl From<CommentJson> for Comment {
    fn from(json: CommentJson) -> Self {
        Self {
            id: json.id,
            author: user(json.user),
            body: json.body.unwrap_or_default(),
        }
    }
}

/// A pull request. Only its address is needed in every case.
#[derive(Deserialize)]
pub(crate) struct PullRequestJson {
    html_url: String,
    #[serde(default)]
    number: u64,
    #[serde(default)]
    state: String,
    merged_at: Option<IgnoredAny>,
    body: Option<String>,
    #[serde(default)]
    pub head: BranchJson,
    #[serde(default)]
    pub base: BranchJson,
    pub mergeable: Option<bool>,
    pub draft: Option<bool>,
    /// Only Gitea has this field.
    pub merge_base: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct BranchJson {
    #[serde(rename = "ref")]
    pub name: String,
    pub label: Option<String>,
    pub sha: String,
    pub repo: Option<RepositoryJson>,
}

#[derive(Deserialize)]
pub(crate) struct RepositoryJson {
    pub id: i64,
    pub full_name: String,
}

impl PullRequestJson {
    pub fn into_pull_request(self, mergeability: Mergeability) -> PullRequest {
        PullRequest {
            url: self.html_url,
            number: self.number,
            state: match (self.state.as_str(), self.merged_at) {
                (_, Some(_)) => PullRequestState::Merged,
                ("closed", None) => PullRequestState::Closed,
                _ => PullRequestState::Open,
            },
            body: self.body.unwrap_or_default(),
            head_commit: self.head.sha,
            base: self.base.name,
            mergeability,
        }
    }
}

#[derive(Deserialize)]
struct ReviewJson {
    id: u64,
    user: Option<UserJson>,
    body: Option<String>,
    state: String,
    /// Only Gitea has this field. GitHub changes the state instead.
    #[serde(default)]
    dismissed: bool,
}

#[derive(Deserialize)]
pub(crate) struct StatusJson {
    #[serde(alias = "status")]
    state: String,
    context: String,
    description: Option<String>,
    pub target_url: Option<String>,
}

impl StatusJson {
    pub fn into_failure(self, job_id: Option<u64>) -> FailedCheck {
        FailedCheck {
            name: self.context,
            description: self.description.unwrap_or_default(),
            job_id,
        }
    }
}

#[derive(Deserialize)]
struct RunJson {
    id: u64,
}

#[derive(Deserialize)]
pub(crate) struct JobJson {
    pub id: u64,
    pub name: String,
    pub conclusion: Option<String>,
    pub html_url: Option<String>,
}
