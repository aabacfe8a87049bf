//! What a mock forge stores. Branches are read from real bare git repositories.

use std::collections::{BTreeMap, VecDeque};
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, UNIX_EPOCH};

use crate::test_forge::PATH;

/// A way in which a mock mishandles one request.
#[derive(Debug, Clone, Copy)]
pub enum Fault {
    /// Responds with 502 and does nothing.
    Fail,
    /// Carries out the request, and closes the connection without responding.
    HangUp,
    /// Carries out the request and never responds.
    Stall,
    /// Asks for a pause of one second, and does nothing.
    RateLimit,
    /// Redirects to the same path at the address that the mock's links have.
    Redirect,
    /// Responds with 40 MiB of white space, and does nothing.
    Oversized,
}

/// A pull request on a mock.
#[derive(Debug, Clone, Default)]
pub struct Pull {
    /// The repository that it is in.
    pub repository: String,
    /// Its number in that repository.
    pub number: u64,
    /// The address of its web page.
    pub url: String,
    /// Its title.
    pub title: String,
    /// Its description.
    pub body: String,
    /// The repository that has its branch.
    pub head_repository: String,
    /// The branch with the change.
    pub head: String,
    /// The last commit that the mock has seen on that branch.
    pub head_commit: String,
    /// The branch that it is for.
    pub base: String,
    /// Whether it is neither closed nor merged.
    pub is_open: bool,
    /// Whether it was merged.
    pub is_merged: bool,
    /// Whether it is a draft.
    pub is_draft: bool,
    /// The tips of the two branches when conflicts were last looked for.
    pub(super) checked_tips: Option<[String; 2]>,
}

#[derive(Default)]
pub(super) struct Issue {
    pub repository: String,
    pub number: u64,
    pub author: String,
    pub title: String,
    pub body: String,
    pub is_open: bool,
    pub labels: Vec<String>,
}

/// The repository and the number of an issue or a pull request. The GitLab mock numbers the two
/// separately, so the last field says whether it is a pull request.
pub(super) type Subject = (String, u64, bool);

/// Something that a user did to an issue or a pull request.
pub(super) struct Event {
    pub id: u64,
    pub subject: Subject,
    pub user: String,
    pub action: Action,
}

pub(super) enum Action {
    Comment(String),
    LineComment {
        review_id: u64,
        path: String,
        line: u64,
        body: String,
    },
    Label {
        name: String,
        is_added: bool,
    },
    EditTitle,
    EditBody,
    Close,
    RequestChanges(String),
    Approve,
}

/// A commit status, or a job of the forge's own CI if it has a log.
pub(super) struct Check {
    pub id: u64,
    pub repository: String,
    pub commit: String,
    pub name: String,
    pub has_passed: bool,
    pub description: String,
    pub log: Option<String>,
}

/// The state of a mock, which a test may read and change.
#[derive(Default)]
pub struct State {
    /// The pull requests of all repositories, oldest first.
    pub pulls: Vec<Pull>,
    /// The HTTP method of each request so far.
    pub methods: Vec<String>,
    /// The faults to inject, one for each of the next requests.
    pub faults: VecDeque<Fault>,
    /// Like `faults`, for the next requests that create a comment.
    pub comment_faults: VecDeque<Fault>,
    /// Whether the GitHub account is on a plan without draft pull requests.
    pub has_no_drafts: bool,
    /// Whether the GitHub token is a fine-grained one, which cannot read check runs.
    pub has_fine_grained_token: bool,
    /// How many requests the rate limit allows.
    pub rate_limit: u64,
    /// How many requests have counted against the rate limit.
    pub counted_requests: u64,
    /// The address in paging links and redirects, which is the mock's own at first.
    pub link_origin: String,
    /// The `Authorization` header of each request to the server that has GitHub's logs.
    pub log_server_authorizations: Vec<Option<String>>,

    pub(super) log_server: String,
    /// The directory that has each repository at `OWNER/NAME.git`.
    pub(super) root: PathBuf,
    /// Each login, and whether the user has write access.
    pub(super) users: Vec<(String, bool)>,
    /// The repositories that have been given an id.
    pub(super) repositories: Vec<String>,
    pub(super) issues: Vec<Issue>,
    pub(super) events: Vec<Event>,
    pub(super) checks: Vec<Check>,
}

/// The mock's clock advances by one second with each event, so an event's id gives its time.
pub(super) fn time_of(event_id: u64) -> String {
    let time = UNIX_EPOCH + Duration::from_secs(1_700_000_000 + event_id);
    humantime::format_rfc3339_seconds(time).to_string()
}

impl State {
    pub(super) fn user_id(&self, login: &str) -> usize {
        let index = self.users.iter().position(|(name, _)| name == login);
        1 + index.unwrap_or_else(|| panic!("there is no user {login}"))
    }

    pub(super) fn record(&mut self, subject: Subject, user: &str, action: Action) -> &Event {
        let id = self.events.len() as u64 + 1;
        self.events.push(Event {
            id,
            subject,
            user: user.to_owned(),
            action,
        });
        self.events.last().unwrap()
    }

    pub(super) fn events_of(&self, subject: &Subject) -> impl DoubleEndedIterator<Item = &Event> {
        self.events
            .iter()
            .filter(move |event| event.subject == *subject)
    }

    pub(super) fn updated_at(&self, subject: &Subject) -> String {
        time_of(
            self.events_of(subject)
                .next_back()
                .map_or(0, |event| event.id),
        )
    }

    pub(super) fn issue_index(&self, repository: &str, number: u64) -> Option<usize> {
        self.issues
            .iter()
            .position(|issue| issue.repository == repository && issue.number == number)
    }

    pub(super) fn pull_index(&self, repository: &str, number: u64) -> Option<usize> {
        self.pulls
            .iter()
            .position(|pull| pull.repository == repository && pull.number == number)
    }

    /// Returns the issues with a state and labels that match a request's filters, newest first.
    pub(super) fn matching_issues(
        &self,
        repository: &str,
        is_open: Option<bool>,
        labels: Option<&str>,
    ) -> Vec<&Issue> {
        let is_wanted = |issue: &&Issue| {
            let mut wanted_labels = labels.into_iter().flat_map(|labels| labels.split(','));
            issue.repository == repository
                && is_open.is_none_or(|is_open| is_open == issue.is_open)
                && wanted_labels.all(|label| issue.labels.iter().any(|name| name == label))
        };
        self.issues.iter().rev().filter(is_wanted).collect()
    }

    /// Returns how many issues and how many pull requests a repository has.
    pub(super) fn counts(&self, repository: &str) -> (u64, u64) {
        let issues = self
            .issues
            .iter()
            .filter(|issue| issue.repository == repository);
        let pulls = self
            .pulls
            .iter()
            .filter(|pull| pull.repository == repository);
        (issues.count() as u64, pulls.count() as u64)
    }

    /// Returns the latest result of each check on a commit.
    pub(super) fn latest_checks(&self, repository: &str, commit: &str) -> Vec<&Check> {
        let checks = self
            .checks
            .iter()
            .filter(|check| check.repository == repository && check.commit == commit);
        let by_name: BTreeMap<_, _> = checks.map(|check| (&check.name, check)).collect();
        by_name.into_values().collect()
    }

    pub(super) fn job_log(&self, id: &str) -> Option<&str> {
        self.checks
            .iter()
            .find(|check| check.id.to_string() == id)?
            .log
            .as_deref()
    }

    /// An open pull request holds whatever has been pushed to its branch.
    pub(super) fn follow_branch(&mut self, index: usize) {
        let pull = &self.pulls[index];
        if pull.is_open
            && let Some(tip) = self.tip(&pull.head_repository, &pull.head)
        {
            self.pulls[index].head_commit = tip;
        }
    }

    /// Whether a pull request has no conflicts. Like the real services, the mock does not know this
    /// the first time that it is asked after a branch has moved.
    pub(super) fn is_mergeable(&mut self, index: usize) -> Option<bool> {
        self.follow_branch(index);
        let pull = self.pulls[index].clone();
        let tips = [self.tip(&pull.repository, &pull.base)?, pull.head_commit];
        if self.pulls[index]
            .checked_tips
            .replace(tips.clone())
            .as_ref()
            != Some(&tips)
        {
            return None;
        }
        let head_directory = self.git_directory(&pull.head_repository);
        self.git(
            &pull.repository,
            &["fetch", head_directory.to_str()?, &pull.head],
        );
        let merged = self.git(
            &pull.repository,
            &["merge-tree", "--write-tree", &tips[0], &tips[1]],
        );
        Some(merged.is_some())
    }

    pub(super) fn has_open_pull(&self, new: &Pull) -> bool {
        let branches =
            |pull: &Pull| [&pull.repository, &pull.head_repository, &pull.head].map(String::clone);
        self.pulls
            .iter()
            .any(|pull| pull.is_open && branches(pull) == branches(new))
    }

    pub(super) fn tip(&self, repository: &str, branch: &str) -> Option<String> {
        self.git(
            repository,
            &["rev-parse", "--verify", &format!("refs/heads/{branch}")],
        )
    }

    pub(super) fn git_directory(&self, repository: &str) -> PathBuf {
        self.root.join(format!("{repository}.git"))
    }

    /// Returns the output of a git command in a repository, or `None` if it fails.
    pub(super) fn git(&self, repository: &str, arguments: &[&str]) -> Option<String> {
        let mut git = Command::new("git");
        git.env_clear().env("PATH", PATH).args(arguments);
        let output = git
            .env("GIT_DIR", self.git_directory(repository))
            .output()
            .unwrap();
        let text = String::from_utf8_lossy(&output.stdout).trim().to_owned();
        output.status.success().then_some(text)
    }
}
