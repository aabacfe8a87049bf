//! Makes clients and git commits for the tests.

use std::process::Command;
use std::time::Duration;

use ropewalk_forges::{ConnectOptions, Forge, ForgeError, NewPullRequest, ServerConfig, Variable};
use ropewalk_test_forges::{MockForge, TestForge};
use tempfile::TempDir;

/// Connects as a daemon whose environment has only `variables`. This sends no request.
pub fn connect_with(
    remotes: [&str; 2],
    servers: &[ServerConfig],
    variables: &[(&str, String)],
) -> Result<Box<dyn Forge>, ForgeError> {
    let variable = |name: &str| Some(variables.iter().find(|(key, _)| *key == name)?.1.clone());
    connect_reading(remotes, servers, &variable)
}

/// Like [`connect_with`], with a function that reads the environment.
#[allow(deprecated, reason = "the product uses ring too")]
pub fn connect_reading(
    [remote, push_remote]: [&str; 2],
    servers: &[ServerConfig],
    variable: Variable<'_>,
) -> Result<Box<dyn Forge>, ForgeError> {
    _ = rustls::crypto::ring::default_provider().install_default();
    let http = reqwest::Client::builder()
        .no_proxy()
        .tls_certs_only([])
        .redirect(reqwest::redirect::Policy::none());
    ropewalk_forges::connect(&ConnectOptions {
        remote: remote.into(),
        push_remote: push_remote.into(),
        servers,
        is_for_user: false,
        http: http.build().unwrap(),
        variable,
    })
}

pub fn connect(server: &dyn TestForge) -> Box<dyn Forge> {
    let remote = server.remote_url();
    connect_with([&remote, &remote], &[], &server.environment()).unwrap()
}

/// Starts a mock of GitHub and a mock of GitLab, each with an empty repository.
pub fn mocks() -> [(MockForge, TempDir); 2] {
    [MockForge::github, MockForge::gitlab].map(|start| {
        let root = TempDir::new().unwrap();
        (start(root.path(), &[]).with_empty_repository(), root)
    })
}

/// A clone of a forge's repository that has pushed the branch `main`.
pub struct Checkout(TempDir);

impl Checkout {
    pub fn new(server: &dyn TestForge) -> Self {
        let checkout = Self(TempDir::new().unwrap());
        checkout.sh(&format!(
            "git init -qb main; git config user.name User; git config user.email user@example.com
             git remote add origin {}; git commit -qm First --allow-empty; git push -q origin main",
            server.git_url()
        ));
        checkout
    }

    /// Pushes a commit on top of `main` that writes `a.txt`, and returns its id.
    pub fn push(&self, branch: &str, text: &str) -> String {
        self.sh(&format!(
            "git checkout -qB {branch} main; echo {text} > a.txt; git add a.txt; git commit -qm Write
             git push -qf origin {branch}; git rev-parse HEAD"
        ))
    }

    pub fn sh(&self, script: &str) -> String {
        let mut sh = Command::new("/bin/sh");
        sh.env_clear()
            .env("PATH", "/usr/local/bin:/usr/bin:/bin")
            .env("GIT_TERMINAL_PROMPT", "0")
            .current_dir(self.0.path());
        let output = sh.args(["-ec", script]).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap().trim().to_owned()
    }
}

pub fn new_pull_request(head: &str) -> NewPullRequest<'_> {
    NewPullRequest {
        title: "Write a",
        body: "It writes a.",
        head,
        base: "main",
        is_draft: false,
    }
}

/// Waits for something that a forge does in the background.
pub async fn eventually(what: &str, condition: impl AsyncFn() -> bool) {
    for _ in 0..600 {
        if condition().await {
            return;
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    panic!("this never happened: {what}");
}
