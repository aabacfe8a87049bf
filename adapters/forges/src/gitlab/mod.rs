//! Implements [`Forge`] with GitLab's REST API.

mod json;
mod quick_actions;
mod reviews;

use std::collections::BTreeMap;

use async_trait::async_trait;
use reqwest::{Method, Url};
use serde::de::IgnoredAny;
use serde_json::json;

use self::json::{
    DiscussionJson, IssueJson, LabelEventJson, MemberJson, MergeRequestJson, NoteJson, ProjectJson,
    ReviewerJson, StatusJson,
};
use crate::error::{ForgeError, if_found};
use crate::forge::Forge;
use crate::http::{Api, path_segment};
use crate::json::user;
use crate::kind::ForgeKind;
use crate::model::{
    Comment, FailedCheck, Issue, LabelledIssue, NewPullRequest, PullRequest, PullRequestUpdate,
    Review, TextSinceLabel, User, is_same_label,
};
use crate::repository_path::RepositoryPath;

/// The access level of the role Developer, which is the lowest that may push.
const DEVELOPER: u32 = 30;

/// A client for one project on gitlab.com or on a self-managed GitLab.
pub(crate) struct GitLab {
    api: Api,
    path: RepositoryPath,
    /// The project that has the branches, which is a fork unless it is `path`.
    head_path: RepositoryPath,
}

impl GitLab {
    /// Makes a client for the server whose web pages are at `url`.
    pub fn new(
        http: reqwest::Client,
        url: &Url,
        token: String,
        path: RepositoryPath,
        head_path: RepositoryPath,
    ) -> Self {
        let api = Api::new(http, ForgeKind::GitLab, url, "/api/v4", token);
        Self {
            api,
            path,
            head_path,
        }
    }

    /// Returns the URL of one of the project's endpoints.
    fn url(&self, path: &str, query: &[(&str, &str)]) -> Url {
        self.api
            .url(&format!("{}/{path}", project_endpoint(&self.path)), query)
    }

    async fn project_id(&self, project: &RepositoryPath) -> Result<u64, ForgeError> {
        let url = self.api.url(&project_endpoint(project), &[]);
        Ok(self.api.get::<ProjectJson>(url).await?.id)
    }

    /// Returns all notes of a subject such as `issues/7`, oldest first. It reads the discussions,
    /// because the list of notes is documented to leave out the replies in threads.
    async fn notes(&self, subject: &str) -> Result<Vec<NoteJson>, ForgeError> {
        let url = self.url(&format!("{subject}/discussions"), &[]);
        let discussions: Vec<DiscussionJson> = self.api.list(url).await?;
        let mut notes: Vec<NoteJson> = discussions
            .into_iter()
            .flat_map(|discussion| discussion.notes)
            .collect();
        notes.sort_by_key(|note| note.id);
        Ok(notes)
    }
}

#[async_trait]
impl Forge for GitLab {
    fn kind(&self) -> ForgeKind {
        ForgeKind::GitLab
    }

    fn repository(&self) -> &str {
        self.path.as_str()
    }

    async fn current_user(&self) -> Result<User, ForgeError> {
        Ok(user(Some(self.api.get(self.api.url("/user", &[])).await?)))
    }

    async fn has_write_access(&self, user: &User) -> Result<bool, ForgeError> {
        if user.id <= 0 {
            return Ok(false);
        }
        // `all` includes those who are members through a group.
        let url = self.url(&format!("members/all/{}", user.id), &[]);
        let member: Option<MemberJson> = if_found(self.api.get(url).await)?;
        Ok(member
            .is_some_and(|member| member.access_level >= DEVELOPER && member.state == "active"))
    }

    async fn open_issues_with_label(&self, label: &str) -> Result<Vec<Issue>, ForgeError> {
        let url = self.url("issues", &[("state", "opened"), ("labels", label)]);
        let listed: Vec<IssueJson> = self.api.list(url).await?;
        // The names `Any` and `None` have a special meaning in the filter.
        Ok(listed
            .into_iter()
            .map(Issue::from)
            .filter(|issue| issue.has_label(label))
            .collect())
    }

    async fn issue(&self, number: u64) -> Result<Issue, ForgeError> {
        let url = self.url(&format!("issues/{number}"), &[]);
        Ok(self.api.get::<IssueJson>(url).await?.into())
    }

    async fn labelled_issue(
        &self,
        number: u64,
        label: &str,
        after_event: u64,
    ) -> Result<Option<LabelledIssue>, ForgeError> {
        // The order of these requests matters. Every edit that the text has is among the notes that
        // are read after it.
        let url = self.url(&format!("issues/{number}/resource_label_events"), &[]);
        let events: Vec<LabelEventJson> = self.api.list(url).await?;
        let of_label = events.into_iter().filter(|event| {
            event
                .label
                .as_ref()
                .is_some_and(|its| is_same_label(&its.name, label))
        });
        let latest = of_label.max_by_key(|event| event.id);
        let Some(event) = latest.filter(|event| event.action == "add" && event.id > after_event)
        else {
            return Ok(None);
        };
        let issue = self.issue(number).await?;
        if !issue.has_label(label) {
            return Ok(None);
        }
        let labelled_at = event.created_at.0;
        let notes = self.notes(&format!("issues/{number}")).await?;
        let is_edited = notes
            .iter()
            .any(|note| note.is_notice_of_edit() && note.created_at.0 >= labelled_at);
        Ok(Some(LabelledIssue {
            issue,
            event_id: event.id,
            labelled_by: user(event.user),
            text: if is_edited {
                TextSinceLabel::Edited
            } else {
                TextSinceLabel::Unchanged
            },
        }))
    }

    async fn comments(&self, issue: u64) -> Result<Vec<Comment>, ForgeError> {
        let notes = self.notes(&format!("issues/{issue}")).await?.into_iter();
        let comments = notes.filter(NoteJson::is_public_comment);
        Ok(comments.map(Comment::from).collect())
    }

    async fn create_comment(&self, issue: u64, body: &str) -> Result<Comment, ForgeError> {
        let url = self.url(&format!("issues/{issue}/notes"), &[]);
        let fields = json!({ "body": quick_actions::escape(body) });
        Ok(self
            .api
            .write::<NoteJson>(Method::POST, url, &fields)
            .await?
            .into())
    }

    async fn edit_comment(&self, issue: u64, id: u64, body: &str) -> Result<(), ForgeError> {
        let url = self.url(&format!("issues/{issue}/notes/{id}"), &[]);
        let fields = json!({ "body": quick_actions::escape(body) });
        let _: IgnoredAny = self.api.write(Method::PUT, url, &fields).await?;
        Ok(())
    }

    async fn find_pull_request(&self, branch: &str) -> Result<Option<PullRequest>, ForgeError> {
        let fork_id = if self.head_path == self.path {
            None
        } else {
            Some(self.project_id(&self.head_path).await?)
        };
        let url = self.url(
            "merge_requests",
            &[("source_branch", branch), ("state", "all")],
        );
        // The list has the newest first. It includes other people's forks with such a branch.
        let listed: Vec<MergeRequestJson> = self.api.list(url).await?;
        let own = listed.into_iter().filter(|request| {
            request.source_project_id == fork_id.or(Some(request.target_project_id))
        });
        Ok(own
            .map(PullRequest::from)
            .min_by_key(|pull| !pull.is_open()))
    }

    async fn pull_request(&self, number: u64) -> Result<PullRequest, ForgeError> {
        let url = self.url(&format!("merge_requests/{number}"), &[]);
        Ok(self.api.get::<MergeRequestJson>(url).await?.into())
    }

    async fn open_pull_request(&self, new: &NewPullRequest<'_>) -> Result<PullRequest, ForgeError> {
        let prefix = if new.is_draft { "Draft: " } else { "" };
        let mut fields = json!({
            "title": format!("{prefix}{}", new.title),
            "description": quick_actions::escape(new.body),
            "source_branch": new.head,
            "target_branch": new.base,
        });
        if self.head_path != self.path {
            fields["target_project_id"] = self.project_id(&self.path).await?.into();
        }
        // The request goes to the project that has the branch.
        let url = self.api.url(
            &format!("{}/merge_requests", project_endpoint(&self.head_path)),
            &[],
        );
        Ok(self
            .api
            .write::<MergeRequestJson>(Method::POST, url, &fields)
            .await?
            .into())
    }

    async fn update_pull_request(
        &self,
        number: u64,
        update: &PullRequestUpdate<'_>,
    ) -> Result<(), ForgeError> {
        let mut fields = json!({ "description": quick_actions::escape(update.body) });
        if let Some(base) = update.base {
            fields["target_branch"] = base.into();
        }
        let url = self.url(&format!("merge_requests/{number}"), &[]);
        let _: IgnoredAny = self.api.write(Method::PUT, url, &fields).await?;
        Ok(())
    }

    async fn reviews_requesting_changes(&self, number: u64) -> Result<Vec<Review>, ForgeError> {
        let url = self.url(&format!("merge_requests/{number}/reviewers"), &[]);
        let mut reviewers: Vec<ReviewerJson> = self.api.list(url).await?;
        reviewers.retain(|reviewer| reviewer.state == "requested_changes");
        if reviewers.is_empty() {
            return Ok(Vec::new());
        }
        let notes = self.notes(&format!("merge_requests/{number}")).await?;
        let authors = reviewers
            .into_iter()
            .map(|reviewer| user(Some(reviewer.user)));
        let mut reviews: Vec<Review> = authors
            .filter_map(|author| reviews::latest_review(author, &notes))
            .collect();
        reviews.sort_by_key(|review| review.id);
        Ok(reviews)
    }

    async fn failed_checks(&self, commit: &str) -> Result<Vec<FailedCheck>, ForgeError> {
        let url = self.url(
            &format!("repository/commits/{}/statuses", path_segment(commit)),
            &[],
        );
        let mut statuses: Vec<StatusJson> = self.api.list(url).await?;
        // A commit may have several pipelines with the same jobs, and the newest counts.
        statuses.sort_by_key(|status| status.id);
        let latest: BTreeMap<String, StatusJson> = statuses
            .into_iter()
            .map(|status| (status.name.clone(), status))
            .collect();
        let failed = latest
            .into_values()
            .filter(|status| status.status == "failed" && status.allow_failure != Some(true));
        let checks = failed.map(|status| FailedCheck {
            name: status.name,
            description: status.description.unwrap_or_default(),
            // A job has the id of its status. The list does not say which statuses are jobs, so
            // those of other services turn out to have no log.
            job_id: Some(status.id),
        });
        Ok(checks.collect())
    }

    async fn job_log_tail(&self, job_id: u64) -> Result<Option<String>, ForgeError> {
        self.api
            .log_tail(self.url(&format!("jobs/{job_id}/trace"), &[]))
            .await
    }
}

fn project_endpoint(project: &RepositoryPath) -> String {
    format!("/projects/{}", path_segment(project.as_str()))
}
