//! Implements [`Forge`] with GitHub's REST API, and one query of its GraphQL API.

mod credentials;
mod json;
mod server;

use async_trait::async_trait;
use reqwest::{StatusCode, Url};
use serde_json::json;

use self::json::{CheckRunJson, EDITS_QUERY, EditsJson, EventJson, ReviewCommentJson, job_failure};
use self::server::Server;
use crate::error::ForgeError;
use crate::forge::Forge;
use crate::github_compatible::{CommentJson, PullRequestJson, RepositoryApi};
use crate::http::{Api, path_segment};
use crate::json::user;
use crate::kind::ForgeKind;
use crate::model::{
    Comment, FailedCheck, Issue, LabelledIssue, Mergeability, NewPullRequest, PullRequest,
    PullRequestUpdate, Review, TextSinceLabel, User, is_same_label,
};
use crate::options::ConnectOptions;
use crate::repository_path::RepositoryPath;

const NAME: &str = ForgeKind::GitHub.name();

/// A client for one repository on github.com or on a GitHub Enterprise server.
pub(crate) struct GitHub {
    repository: RepositoryApi,
}

impl GitHub {
    /// Makes a client with the server and the token that GitHub's variables or `gh` supply.
    pub fn from_environment(options: &ConnectOptions<'_>) -> Result<Self, ForgeError> {
        let path_of = |remote: &str| RepositoryPath::of_remote(ForgeKind::GitHub, remote, "");
        let path = path_of(&options.remote.configured)?;
        let (server, token) = credentials::find(options)?;
        if options.push_remote != options.remote && !server.serves(&options.push_remote) {
            return Err(ForgeError::ForkOnOtherServer {
                fork: options.push_remote.configured.clone(),
                remote: options.remote.configured.clone(),
            });
        }
        let head_path = path_of(&options.push_remote.configured)?;
        Ok(Self::new(
            options.http.clone(),
            server,
            token,
            path,
            head_path,
        ))
    }

    /// Makes a client for the server whose web pages are at `url`.
    pub fn at(
        http: reqwest::Client,
        url: &Url,
        token: String,
        path: RepositoryPath,
        head_path: RepositoryPath,
    ) -> Result<Self, ForgeError> {
        let server = Server::at(url.as_str()).ok_or_else(|| ForgeError::InvalidApiUrl {
            forge: NAME,
            url: url.to_string(),
        })?;
        Ok(Self::new(http, server, token, path, head_path))
    }

    fn new(
        http: reqwest::Client,
        server: Server,
        token: String,
        path: RepositoryPath,
        head_path: RepositoryPath,
    ) -> Self {
        let api = Api::new(http, ForgeKind::GitHub, server.api_url(), "", token);
        Self {
            repository: RepositoryApi {
                api,
                path,
                head_path,
            },
        }
    }

    /// Asks when an issue's title and body were last edited. The REST API does not tell for the
    /// body.
    async fn edits(&self, number: u64) -> Result<EditsJson, ForgeError> {
        let RepositoryApi { api, path, .. } = &self.repository;
        // An Enterprise server has its REST API at `/api/v3`, and GraphQL at `/api/graphql`.
        let mut url = api.base_url().clone();
        let rest_path = api.base_url().path().trim_end_matches('/');
        url.set_path(&format!("{}/graphql", rest_path.trim_end_matches("/v3")));
        let variables = json!({ "owner": path.owner(), "name": path.name(), "number": number });
        api.query(url, EDITS_QUERY, variables).await
    }
}

#[async_trait]
impl Forge for GitHub {
    fn kind(&self) -> ForgeKind {
        ForgeKind::GitHub
    }

    fn repository(&self) -> &str {
        self.repository.path.as_str()
    }

    async fn current_user(&self) -> Result<User, ForgeError> {
        self.repository.current_user().await
    }

    async fn has_write_access(&self, user: &User) -> Result<bool, ForgeError> {
        self.repository.has_write_access(user).await
    }

    async fn issue(&self, number: u64) -> Result<Issue, ForgeError> {
        self.repository.issue(number).await.map(Issue::from)
    }

    async fn create_comment(&self, issue: u64, body: &str) -> Result<Comment, ForgeError> {
        self.repository.create_comment(issue, body).await
    }

    async fn edit_comment(&self, _: u64, id: u64, body: &str) -> Result<(), ForgeError> {
        self.repository.edit_comment(id, body).await
    }

    async fn pull_request(&self, number: u64) -> Result<PullRequest, ForgeError> {
        self.repository.pull_request(number).await.map(pull_request)
    }

    async fn update_pull_request(
        &self,
        number: u64,
        update: &PullRequestUpdate<'_>,
    ) -> Result<(), ForgeError> {
        self.repository.update_pull_request(number, update).await
    }

    async fn job_log_tail(&self, job_id: u64) -> Result<Option<String>, ForgeError> {
        self.repository.job_log_tail(job_id).await
    }

    async fn open_issues_with_label(&self, label: &str) -> Result<Vec<Issue>, ForgeError> {
        self.repository
            .issues(&[("state", "open"), ("labels", label)])
            .await
    }

    async fn labelled_issue(
        &self,
        number: u64,
        label: &str,
        after_event: u64,
    ) -> Result<Option<LabelledIssue>, ForgeError> {
        // The order of these requests matters. Every edit that the text has is among the edits that
        // are read after it.
        let url = self.repository.url(&format!("issues/{number}/events"), &[]);
        let events: Vec<EventJson> = self.repository.api.list(url).await?;
        let of_label = events.into_iter().filter(|event| {
            event
                .label
                .as_ref()
                .is_some_and(|its| is_same_label(&its.name, label))
        });
        let latest = of_label.max_by_key(|event| event.id);
        let Some(event) = latest.filter(|event| event.event == "labeled" && event.id > after_event)
        else {
            return Ok(None);
        };
        let issue = self.issue(number).await?;
        if !issue.has_label(label) {
            return Ok(None);
        }
        let labelled_at = event.created_at.0;
        let is_edited = self
            .edits(number)
            .await?
            .times()
            .any(|time| time >= labelled_at);
        Ok(Some(LabelledIssue {
            issue,
            event_id: event.id,
            labelled_by: user(event.actor),
            text: if is_edited {
                TextSinceLabel::Edited
            } else {
                TextSinceLabel::Unchanged
            },
        }))
    }

    async fn comments(&self, issue: u64) -> Result<Vec<Comment>, ForgeError> {
        let url = self.repository.comments_url(issue);
        let listed: Vec<CommentJson> = self.repository.api.list(url).await?;
        Ok(listed.into_iter().map(Comment::from).collect())
    }

    async fn find_pull_request(&self, branch: &str) -> Result<Option<PullRequest>, ForgeError> {
        let head = format!("{}:{branch}", self.repository.head_path.owner());
        let url = self
            .repository
            .url("pulls", &[("head", &head), ("state", "all")]);
        // The list has the newest first.
        let listed: Vec<PullRequestJson> = self.repository.api.first_pages(url, 1).await?;
        let of_branch = listed.into_iter().filter(|pull| pull.head.name == branch);
        Ok(of_branch
            .map(pull_request)
            .min_by_key(|pull| !pull.is_open()))
    }

    async fn open_pull_request(&self, new: &NewPullRequest<'_>) -> Result<PullRequest, ForgeError> {
        let RepositoryApi {
            path, head_path, ..
        } = &self.repository;
        let mut fields = self.repository.new_pull_request_fields(new);
        fields["draft"] = new.is_draft.into();
        // The owner alone does not identify a fork in the same organization.
        if head_path != path && head_path.owner() == path.owner() {
            fields["head_repo"] = head_path.as_str().into();
        }
        self.repository
            .open_pull_request(&fields)
            .await
            .map(pull_request)
    }

    async fn reviews_requesting_changes(&self, number: u64) -> Result<Vec<Review>, ForgeError> {
        let mut reviews = self.repository.reviews_requesting_changes(number).await?;
        if reviews.is_empty() {
            return Ok(reviews);
        }
        // Unlike the list of one review's comments, this list has the numbers of the lines.
        let url = self
            .repository
            .url(&format!("pulls/{number}/comments"), &[]);
        for comment in self.repository.api.list::<ReviewCommentJson>(url).await? {
            let is_its_review =
                |review: &&mut Review| Some(review.id) == comment.pull_request_review_id;
            if let Some(review) = reviews.iter_mut().find(is_its_review) {
                review.comments.push(comment.into());
            }
        }
        Ok(reviews)
    }

    async fn failed_checks(&self, commit: &str) -> Result<Vec<FailedCheck>, ForgeError> {
        let statuses = self.repository.failed_statuses(commit).await?.into_iter();
        let mut failed: Vec<_> = statuses.map(|status| status.into_failure(None)).collect();
        let path = format!("commits/{}/check-runs", path_segment(commit));
        let url = self.repository.url(&path, &[("filter", "latest")]);
        let api = &self.repository.api;
        match api.list_at::<CheckRunJson>(url, "/check_runs").await {
            // A fine-grained token cannot read the check runs of a private repository, but it can
            // read the jobs of GitHub Actions.
            Err(ForgeError::Refused {
                status: StatusCode::FORBIDDEN,
                ..
            }) => {
                let jobs = self.repository.jobs(commit).await?;
                failed.extend(jobs.into_iter().filter_map(job_failure));
            }
            runs => failed.extend(runs?.into_iter().filter_map(CheckRunJson::into_failure)),
        }
        Ok(failed)
    }
}

fn pull_request(json: PullRequestJson) -> PullRequest {
    let mergeability = match json.mergeable {
        Some(true) => Mergeability::Mergeable,
        Some(false) => Mergeability::Conflicting,
        None => Mergeability::Unknown,
    };
    json.into_pull_request(mergeability)
}
