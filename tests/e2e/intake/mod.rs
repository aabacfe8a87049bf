//! Labelled issues that become pull requests, and the follow-up on those. The agent is a script.

mod follow_up;
mod labels;
mod outages;
mod webhooks;
mod whole_flow;

use std::time::{Duration, Instant};

use ropewalk_test_forges::{BOT, MAINTAINER, MockForge, OUTSIDER, TestForge};

use crate::harness::{Daemon, Project};

const LABEL: &str = "ropewalk";
const READY: &str = "ready for review";
/// This is long enough for a busy machine. Its only purpose is to turn a hang into a failure.
const TIMEOUT: Duration = Duration::from_secs(180);

/// A repository on a forge, a maintainer's checkout of it, and the daemons that watch it.
struct Team<F> {
    daemons: Vec<Daemon>,
    project: Project,
    forge: F,
}

fn new_project() -> Project {
    let project = Project::new(&[("words", "first\n")]);
    let flag = project.sibling_path("flag");
    let settings = format!(
        "agent = 'scripted'\nlimits.attempts = 1\nlimits.usd = 2\nsandbox.reads = [{flag:?}]\n\
         checks.words.run = 'test -s words'\n\
         agents.scripted.command = '''\nflag={flag:?}\n{}'''\n",
        include_str!("agent.sh"),
    );
    project.commit(&[("ropewalk.toml", &settings)]);
    project
}

impl Team<MockForge> {
    /// Starts a mock of GitHub and one daemon. `keys` holds more keys of the tenant's policy.
    fn on_github(keys: &str) -> Self {
        let project = new_project();
        let github = MockForge::github(&project.sibling_path(""), &[]).with_empty_repository();
        let mut team = Self::new(project, github, keys);
        team.daemons.push(Daemon::start(&team.project, &[]));
        team
    }

    /// Returns once a poll that began after this call has dealt with every earlier issue. Issues
    /// are taken in the order of their numbers, so it waits for the refusal of a new one.
    #[track_caller]
    fn wait_for_a_whole_poll(&self) {
        let issue = self.forge.open_issue(OUTSIDER, "Not for a run", "");
        self.forge.add_label(OUTSIDER, issue, LABEL);
        self.wait_for_status(issue, "without write access");
    }
}

impl<F: TestForge> Team<F> {
    /// Pushes the project to the forge, and sets the policy. It starts no daemon.
    fn new(mut project: Project, forge: F, keys: &str) -> Self {
        for (name, value) in forge.environment() {
            project = project.with_env(name, &value);
        }
        let (remote, git_url) = (forge.remote_url(), forge.git_url());
        project.sh(&format!(
            "git config --global url.{git_url}.insteadOf {remote}
             git remote add origin {remote}; git push -q origin main"
        ));
        let team = Self {
            daemons: Vec::new(),
            project,
            forge,
        };
        team.set_policy(keys);
        team
    }

    fn set_policy(&self, keys: &str) {
        let poll = if keys.contains("intake.poll") {
            ""
        } else {
            "intake.poll = '300ms'"
        };
        self.set_tenant_policy(&format!("{poll}\n{keys}"));
    }

    /// Sets a policy that watches the repository only if `keys` says so.
    fn set_tenant_policy(&self, keys: &str) {
        self.project.set_policy(&format!(
            "[tenants.web]\nrepositories = [{:?}]\nreads = [{:?}]\nagents = ['command']\n\
             pull_requests = true\n{keys}",
            self.forge.remote_url(),
            self.project.sibling_path("flag"),
        ));
    }

    fn open_labelled_issue(&self, body: &str) -> u64 {
        let issue = self.forge.open_issue(MAINTAINER, "Add some words", body);
        self.forge.add_label(MAINTAINER, issue, LABEL);
        issue
    }

    fn label_again(&self, issue: u64) {
        self.forge.remove_label(MAINTAINER, issue, LABEL);
        self.forge.add_label(MAINTAINER, issue, LABEL);
    }

    /// Returns the text of the issue's status comment, and asserts that there is no second one.
    #[track_caller]
    fn status(&self, issue: u64) -> String {
        let mut comments = self.forge.comments(issue);
        comments.retain(|(author, _)| author == BOT);
        assert!(comments.len() <= 1, "{comments:#?}");
        comments.pop().unwrap_or_default().1
    }

    #[track_caller]
    fn wait_for_status(&self, issue: u64, text: &str) -> String {
        self.wait_until(issue, text, || self.status(issue).contains(text));
        self.status(issue)
    }

    /// Waits for a condition. If it gives up, it shows the issue's status and the daemons' logs.
    #[track_caller]
    fn wait_until(&self, issue: u64, what: &str, mut condition: impl FnMut() -> bool) {
        let start = Instant::now();
        while !condition() {
            if start.elapsed() > TIMEOUT {
                let logs = self.daemons.iter().map(|daemon| daemon.process.stderr());
                let logs: String = logs.collect();
                panic!(
                    "gave up waiting for {what}:\n{}\n{logs}",
                    self.status(issue)
                );
            }
            std::thread::sleep(Duration::from_millis(200));
        }
    }

    /// Waits until the pull request has had this many rounds, and no run is at work on it.
    #[track_caller]
    fn wait_for_rounds(&self, issue: u64, rounds: u32) {
        let count = format!("so far: {rounds} round");
        self.wait_until(issue, &count, || {
            let status = self.status(issue);
            status.contains(READY) && status.contains(&count)
        });
    }

    /// Returns the number and the branch of the pull request, which must be the only one.
    #[track_caller]
    fn pull_request(&self) -> (u64, String) {
        let mut pulls = self.forge.pull_requests();
        assert_eq!(pulls.len(), 1, "{pulls:?}");
        pulls.remove(0)
    }

    /// Fetches the pull request's branch, and returns its last commit.
    #[track_caller]
    fn head(&self) -> String {
        let (_, branch) = self.pull_request();
        let script = format!("git fetch -q origin {branch}; git rev-parse FETCH_HEAD");
        self.project.sh(&script)
    }

    #[track_caller]
    fn file_in_pull_request(&self, path: &str) -> String {
        self.project.file_at(&self.head().into(), path)
    }

    /// Commits a file on top of a branch of the forge, as a person, and returns the commit.
    #[track_caller]
    fn push(&self, branch: &str, path: &str, content: &str) -> String {
        let project = &self.project;
        project.sh(&format!(
            "git fetch -q origin {branch}; git checkout -q --detach FETCH_HEAD"
        ));
        project.commit(&[(path, content)]);
        project.sh(&format!(
            "git push -q origin HEAD:refs/heads/{branch}; git rev-parse HEAD"
        ))
    }

    fn run_count(&self) -> usize {
        self.project.run_ids().len()
    }
}
