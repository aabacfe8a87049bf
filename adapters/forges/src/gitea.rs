//! Implements [`Forge`] with the API that Gitea and Forgejo share.

use async_trait::async_trait;
use reqwest::Url;
use serde::Deserialize;
use serde_json::Value;

use crate::error::ForgeError;
use crate::forge::Forge;
use crate::github_compatible::{CommentJson, PullRequestJson, RepositoryApi, StatusJson};
use crate::http::{Api, path_segment};
use crate::json::{LabelJson, Timestamp, UserJson, user};
use crate::kind::ForgeKind;
use crate::model::{
    Comment, FailedCheck, Issue, LabelledIssue, LineComment, Mergeability, NewPullRequest,
    PullRequest, PullRequestUpdate, Review, TextSinceLabel, User, is_same_label,
};
use crate::repository_path::RepositoryPath;

/// Gitea cannot list the pull requests of one branch. So the search for a closed one reads this
/// many pages of the most recently updated, which is 200 pull requests by default.
const CLOSED_PULL_REQUEST_PAGES: usize = 4;

/// A client for one repository on a Gitea or Forgejo server.
pub(crate) struct Gitea {
    repository: RepositoryApi,
}

impl Gitea {
    /// Makes a client for the server whose web pages are at `url`.
    pub fn new(
        http: reqwest::Client,
        url: &Url,
        token: String,
        path: RepositoryPath,
        head_path: RepositoryPath,
    ) -> Self {
        let api = Api::new(http, ForgeKind::Gitea, url, "/api/v1", token);
        Self {
            repository: RepositoryApi {
                api,
                path,
                head_path,
            },
        }
    }

    /// Returns the teams that have access to the repository.
    async fn teams(&self) -> Result<Vec<TeamJson>, ForgeError> {
        // This list has no pages. It is refused for a repository that belongs to no organization.
        let url = self.repository.url("teams", &[]);
        Ok(unless_refused(self.repository.api.get(url).await)?.unwrap_or_default())
    }

    /// Gitea shows every team's members to the organization's owners. A team that it hides from the
    /// token counts as empty.
    async fn is_in_any_team(&self, user: &User, teams: &[TeamJson]) -> Result<bool, ForgeError> {
        let api = &self.repository.api;
        for team in teams {
            let path = format!("/teams/{}/members/{}", team.id, path_segment(&user.login));
            let member: Option<UserJson> = unless_refused(api.get(api.url(&path, &[])).await)?;
            if member.is_some_and(|member| member.id == user.id) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn is_collaborator(&self, user: &User) -> Result<bool, ForgeError> {
        let url = self.repository.url("collaborators", &[]);
        let listed: Vec<UserJson> = self.repository.api.list(url).await?;
        Ok(listed.iter().any(|listed| listed.id == user.id))
    }

    /// Returns the newest of the listed pull requests that is from `branch`.
    fn newest_from(&self, branch: &str, listed: Vec<PullRequestJson>) -> Option<PullRequest> {
        let RepositoryApi {
            path, head_path, ..
        } = &self.repository;
        let is_from_branch = |pull: &PullRequestJson| {
            let (Some(head), Some(base)) = (&pull.head.repo, &pull.base.repo) else {
                return false;
            };
            // Ids are compared where that is possible, because a repository may have been renamed.
            let is_from_repository = if head_path == path {
                head.id == base.id
            } else {
                head.full_name.eq_ignore_ascii_case(head_path.as_str())
            };
            // Unlike `ref`, the label keeps the name of a branch that has been deleted.
            is_from_repository && pull.head.label.as_deref() == Some(branch)
        };
        listed
            .into_iter()
            .filter(is_from_branch)
            .map(pull_request)
            .max_by_key(|pull| pull.number)
    }
}

#[async_trait]
impl Forge for Gitea {
    fn kind(&self) -> ForgeKind {
        ForgeKind::Gitea
    }

    fn repository(&self) -> &str {
        self.repository.path.as_str()
    }

    async fn current_user(&self) -> Result<User, ForgeError> {
        self.repository.current_user().await
    }

    async fn has_write_access(&self, user: &User) -> Result<bool, ForgeError> {
        let is_reported = self.repository.has_write_access(user).await?;
        // The reported permission does not show what a team may do with the code. Gitea 1.25 says
        // `read` for a team that may push. For a team from an earlier version that may write only
        // issues, it says `write`.
        let teams = self.teams().await?.into_iter();
        let (may_push, mut misreported): (Vec<_>, Vec<_>) = teams.partition(TeamJson::may_push);
        misreported.retain(|team| team.permission == "write");
        if is_reported && misreported.is_empty() || self.is_in_any_team(user, &may_push).await? {
            return Ok(true);
        }
        Ok(is_reported
            && self.is_collaborator(user).await?
            && !self.is_in_any_team(user, &misreported).await?)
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
        let query = [("state", "open"), ("type", "issues"), ("labels", label)];
        let mut issues = self.repository.issues(&query).await?;
        // Gitea returns every issue if the repository has no label of that name.
        issues.retain(|issue| issue.has_label(label));
        Ok(issues)
    }

    async fn labelled_issue(
        &self,
        number: u64,
        label: &str,
        after_event: u64,
    ) -> Result<Option<LabelledIssue>, ForgeError> {
        let url = self
            .repository
            .url(&format!("issues/{number}/timeline"), &[]);
        let events: Vec<EventJson> = self.repository.api.list(url).await?;
        let of_label = events.iter().filter(|event| {
            event
                .label
                .as_ref()
                .is_some_and(|its| is_same_label(&its.name, label))
        });
        // The body of a label's event is "1" for an addition, and empty for a removal.
        let Some(event) = of_label
            .max_by_key(|event| event.id)
            .filter(|event| event.body == "1" && event.id > after_event)
        else {
            return Ok(None);
        };
        // The issue is read last, so that its time of change covers the text that is returned.
        let json = self.repository.issue(number).await?;
        let updated_at = json.updated_at.0;
        let issue = Issue::from(json);
        if !issue.has_label(label) {
            return Ok(None);
        }
        let labelled_at = event.created_at.0;
        let text = if events
            .iter()
            .any(|later| later.id > event.id && later.kind == "change_title")
        {
            TextSinceLabel::Edited
        } else if updated_at > labelled_at {
            TextSinceLabel::Unknown
        } else {
            TextSinceLabel::Unchanged
        };
        Ok(Some(LabelledIssue {
            issue,
            event_id: event.id,
            labelled_by: user(event.user.clone()),
            text,
        }))
    }

    async fn comments(&self, issue: u64) -> Result<Vec<Comment>, ForgeError> {
        // This list has no pages.
        let url = self.repository.comments_url(issue);
        let listed: Vec<CommentJson> = self.repository.api.get(url).await?;
        Ok(listed.into_iter().map(Comment::from).collect())
    }

    async fn find_pull_request(&self, branch: &str) -> Result<Option<PullRequest>, ForgeError> {
        let api = &self.repository.api;
        let open = api
            .list(self.repository.url("pulls", &[("state", "open")]))
            .await?;
        if let Some(found) = self.newest_from(branch, open) {
            return Ok(Some(found));
        }
        let url = self
            .repository
            .url("pulls", &[("state", "closed"), ("sort", "recentupdate")]);
        let closed = api.first_pages(url, CLOSED_PULL_REQUEST_PAGES).await?;
        Ok(self.newest_from(branch, closed))
    }

    async fn open_pull_request(&self, new: &NewPullRequest<'_>) -> Result<PullRequest, ForgeError> {
        let mut fields = self.repository.new_pull_request_fields(new);
        if new.is_draft {
            fields["title"] = format!("WIP: {}", new.title).into();
        }
        self.repository
            .open_pull_request(&fields)
            .await
            .map(pull_request)
    }

    async fn reviews_requesting_changes(&self, number: u64) -> Result<Vec<Review>, ForgeError> {
        let mut reviews = self.repository.reviews_requesting_changes(number).await?;
        for review in &mut reviews {
            let path = format!("pulls/{number}/reviews/{}/comments", review.id);
            let mut listed: Vec<ReviewCommentJson> = self
                .repository
                .api
                .get(self.repository.url(&path, &[]))
                .await?;
            // A reply joins the review that it answers, whoever wrote it.
            listed.retain(|comment| {
                comment
                    .user
                    .as_ref()
                    .is_some_and(|user| user.id == review.author.id)
            });
            listed.sort_by_key(|comment| comment.id);
            review
                .comments
                .extend(listed.into_iter().map(|comment| LineComment {
                    path: comment.path,
                    line: (comment.position > 0).then_some(comment.position),
                    body: comment.body,
                }));
        }
        Ok(reviews)
    }

    async fn failed_checks(&self, commit: &str) -> Result<Vec<FailedCheck>, ForgeError> {
        let failed = self.repository.failed_statuses(commit).await?;
        // Gitea Actions reports each job as a status that links to the job's page.
        let job_page = |status: &StatusJson| {
            let url = status.target_url.clone();
            url.filter(|url| url.contains("/actions/runs/"))
        };
        let mut jobs = Vec::new();
        if failed.iter().any(|status| job_page(status).is_some()) {
            // Not every version can list runs, and 1.25 does so only for the repository's owners.
            // The failures are then reported without their logs.
            jobs = unless_refused(self.repository.jobs(commit).await)?.unwrap_or_default();
        }
        let checks = failed.into_iter().map(|status| {
            let job = job_page(&status).and_then(|page| {
                let is_its_page = |url: &String| url.ends_with(&page);
                jobs.iter().find(|job| job.html_url.iter().any(is_its_page))
            });
            status.into_failure(job.map(|job| job.id))
        });
        Ok(checks.collect())
    }
}

/// Turns a refusal into `None`. A rate limit or a missing answer stays an error.
fn unless_refused<T>(result: Result<T, ForgeError>) -> Result<Option<T>, ForgeError> {
    match result {
        Err(ForgeError::Refused { .. }) => Ok(None),
        other => other.map(Some),
    }
}

fn pull_request(json: PullRequestJson) -> PullRequest {
    // `mergeable` is also false for a draft, and while Gitea looks for conflicts. A branch that
    // contains the whole target branch cannot have any.
    let contains_target = json.merge_base.as_ref() == Some(&json.base.sha);
    let mergeability = if json.mergeable == Some(true) || contains_target {
        Mergeability::Mergeable
    } else if json.draft == Some(true) {
        Mergeability::Unknown
    } else {
        Mergeability::Conflicting
    };
    json.into_pull_request(mergeability)
}

#[derive(Deserialize)]
struct TeamJson {
    id: u64,
    permission: String,
    /// The team's permission for each part of a repository.
    #[serde(default)]
    units_map: Value,
}

impl TeamJson {
    fn may_push(&self) -> bool {
        let for_code = self.units_map["repo.code"].as_str();
        matches!(for_code, Some("write" | "admin" | "owner"))
    }
}

#[derive(Deserialize)]
struct EventJson {
    id: u64,
    #[serde(rename = "type")]
    kind: String,
    body: String,
    user: Option<UserJson>,
    label: Option<LabelJson>,
    created_at: Timestamp,
}

#[derive(Deserialize)]
struct ReviewCommentJson {
    id: u64,
    user: Option<UserJson>,
    path: String,
    /// The line in the new version of the file, or zero for a line of the old version.
    position: u64,
    body: String,
}
