//! Mocks of GitHub and GitLab, written from their API documents. They have paging, conditional
//! requests and a rate limit, they refuse bad requests, and a test can script them to fail.

mod github;
mod gitlab;
mod http;
mod server;
mod state;

use std::net::TcpListener;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};

pub use self::server::MOCK_TOKEN;
use self::server::Service;
use self::state::{Action, Check, Issue, Subject};
pub use self::state::{Fault, Pull, State};
use crate::test_forge::{BOT, MAINTAINER, OUTSIDER, REPOSITORY, TestForge};

/// A mock of GitHub or GitLab on loopback. The repository `OWNER/NAME` exists if there is a bare
/// git repository `OWNER/NAME.git` in the directory that the mock was started with.
#[derive(Clone)]
pub struct MockForge {
    /// The server's address.
    pub url: String,
    service: Service,
    repository: String,
    state: Arc<Mutex<State>>,
}

impl MockForge {
    /// Starts a mock of GitHub, which mishandles its first requests as `faults` says.
    pub fn github(root: &Path, faults: &[Fault]) -> Self {
        Self::start(Service::GitHub, root, faults)
    }

    /// Starts a mock of GitLab, which mishandles its first requests as `faults` says.
    pub fn gitlab(root: &Path, faults: &[Fault]) -> Self {
        Self::start(Service::GitLab, root, faults)
    }

    fn start(service: Service, root: &Path, faults: &[Fault]) -> Self {
        let [api, logs] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [url, log_server] =
            [&api, &logs].map(|listener| format!("http://{}", listener.local_addr().unwrap()));
        let users = [(BOT, true), (MAINTAINER, true), (OUTSIDER, false)];
        let state = Arc::new(Mutex::new(State {
            faults: faults.iter().copied().collect(),
            rate_limit: 5000,
            link_origin: url.clone(),
            log_server,
            root: root.to_owned(),
            users: users
                .map(|(login, can_write)| (login.to_owned(), can_write))
                .into(),
            ..State::default()
        }));
        let [for_api, for_logs] = [state.clone(), state.clone()];
        std::thread::spawn(move || server::serve_api(service, api, &for_api));
        std::thread::spawn(move || server::serve_logs(logs, &for_logs));
        Self {
            url,
            service,
            repository: REPOSITORY.to_owned(),
            state,
        }
    }

    /// Creates the repository, empty. A test may instead clone into [`TestForge::git_url`].
    pub fn with_empty_repository(self) -> Self {
        std::fs::create_dir_all(self.git_url()).unwrap();
        let arguments = ["init", "--bare", "--initial-branch=main"];
        self.state().git(&self.repository, &arguments).unwrap();
        self
    }

    /// Locks the state. The mock answers no request until the guard is dropped.
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// Records a failed job of the forge's own CI.
    pub fn fail_job(&self, commit: &str, name: &str, log: &str) {
        self.set_status(commit, name, false, "");
        self.state().checks.last_mut().unwrap().log = Some(log.to_owned());
    }

    fn subject(&self, number: u64, is_pull: bool) -> Subject {
        (self.repository.clone(), number, is_pull)
    }

    fn change_issue(
        &self,
        user: &str,
        number: u64,
        action: Action,
        change: impl FnOnce(&mut Issue),
    ) {
        let mut state = self.state();
        let index = state.issue_index(&self.repository, number).unwrap();
        change(&mut state.issues[index]);
        state.record(self.subject(number, false), user, action);
    }
}

impl TestForge for MockForge {
    fn environment(&self) -> Vec<(&'static str, String)> {
        let (url, token) = match self.service {
            Service::GitHub => ("GITHUB_API_URL", "GITHUB_TOKEN"),
            Service::GitLab => ("GITLAB_URL", "GITLAB_TOKEN"),
        };
        vec![(url, self.url.clone()), (token, MOCK_TOKEN.to_owned())]
    }

    fn remote_url(&self) -> String {
        format!("{}/{}.git", self.url, self.repository)
    }

    fn git_url(&self) -> String {
        self.state()
            .git_directory(&self.repository)
            .display()
            .to_string()
    }

    fn add_repository(&self, name: &str) -> Box<dyn TestForge> {
        let other = Self {
            repository: format!("acme/{name}"),
            ..self.clone()
        };
        Box::new(other.with_empty_repository())
    }

    fn add_user(&self, user: &str, can_write: bool) {
        self.state().users.push((user.to_owned(), can_write));
    }

    fn open_issue(&self, user: &str, title: &str, body: &str) -> u64 {
        let mut state = self.state();
        let (issues, pulls) = state.counts(&self.repository);
        let number = 1
            + issues
            + if self.service == Service::GitHub {
                pulls
            } else {
                0
            };
        state.issues.push(Issue {
            repository: self.repository.clone(),
            number,
            author: user.to_owned(),
            title: title.to_owned(),
            body: body.to_owned(),
            is_open: true,
            labels: Vec::new(),
        });
        number
    }

    fn edit_issue(&self, user: &str, issue: u64, title: Option<&str>, body: Option<&str>) {
        if let Some(title) = title {
            self.change_issue(user, issue, Action::EditTitle, |issue| {
                issue.title = title.to_owned()
            });
        }
        if let Some(body) = body {
            self.change_issue(user, issue, Action::EditBody, |issue| {
                issue.body = body.to_owned()
            });
        }
    }

    fn close_issue(&self, issue: u64) {
        self.change_issue(MAINTAINER, issue, Action::Close, |issue| {
            issue.is_open = false
        });
    }

    fn add_label(&self, user: &str, issue: u64, label: &str) {
        let action = Action::Label {
            name: label.to_owned(),
            is_added: true,
        };
        self.change_issue(user, issue, action, |issue| {
            issue.labels.push(label.to_owned())
        });
    }

    fn remove_label(&self, user: &str, issue: u64, label: &str) {
        let action = Action::Label {
            name: label.to_owned(),
            is_added: false,
        };
        self.change_issue(user, issue, action, |issue| {
            issue.labels.retain(|name| name != label)
        });
    }

    fn comment(&self, user: &str, issue: u64, body: &str) {
        self.change_issue(user, issue, Action::Comment(body.to_owned()), |_| {});
    }

    fn comments(&self, issue: u64) -> Vec<(String, String)> {
        let (state, subject) = (self.state(), self.subject(issue, false));
        let comments = state
            .events_of(&subject)
            .filter_map(|event| match &event.action {
                Action::Comment(body) => Some((event.user.clone(), body.clone())),
                _ => None,
            });
        comments.collect()
    }

    fn pull_requests(&self) -> Vec<(u64, String)> {
        let state = self.state();
        let pulls = state
            .pulls
            .iter()
            .filter(|pull| pull.repository == self.repository);
        pulls.map(|pull| (pull.number, pull.head.clone())).collect()
    }

    fn close_pull_request(&self, pull: u64) {
        let mut state = self.state();
        let index = state.pull_index(&self.repository, pull).unwrap();
        state.follow_branch(index);
        state.pulls[index].is_open = false;
    }

    fn request_changes(&self, user: &str, pull: u64, body: &str, lines: &[(&str, u64, &str)]) {
        let (mut state, subject) = (self.state(), self.subject(pull, true));
        // GitLab posts the summary of a review as an ordinary comment.
        if self.service == Service::GitLab {
            state.record(subject.clone(), user, Action::Comment(body.to_owned()));
        }
        // The review is recorded after its comments.
        let review_id = (state.events.len() + lines.len() + 1) as u64;
        for &(path, line, body) in lines {
            let action = Action::LineComment {
                review_id,
                path: path.to_owned(),
                line,
                body: body.to_owned(),
            };
            state.record(subject.clone(), user, action);
        }
        state.record(subject, user, Action::RequestChanges(body.to_owned()));
    }

    fn approve(&self, user: &str, pull: u64) {
        self.state()
            .record(self.subject(pull, true), user, Action::Approve);
    }

    fn set_status(&self, commit: &str, name: &str, has_passed: bool, description: &str) {
        let mut state = self.state();
        let id = state.checks.len() as u64 + 1;
        state.checks.push(Check {
            id,
            repository: self.repository.clone(),
            commit: commit.to_owned(),
            name: name.to_owned(),
            has_passed,
            description: description.to_owned(),
            log: None,
        });
    }
}
