//! A mock of three endpoints of GitHub's REST API: "List pull requests", "Create a pull request"
//! and "Update a pull request". The repository `OWNER/shop` is the bare git repository
//! `OWNER/shop.git` next to the project's checkout. The mock refuses a pull request that GitHub
//! would refuse, and a test can script it to fail.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard};

use serde_json::{Value, json};

use super::{PATH, Project};

pub const TOKEN: &str = "dummy-github-token";
const MAX_BODY_CHARS: usize = 65_536;

/// A way in which the mock mishandles one request.
#[derive(Debug, Clone, Copy)]
pub enum Fault {
    /// Responds with 502 and does nothing.
    Fail,
    /// Carries out the request, and closes the connection without responding.
    HangUp,
    /// Carries out the request and never responds.
    Stall,
    /// Responds with 403 and `retry-after: 1`, and does nothing.
    RateLimit,
    /// Redirects to the repository's numeric id, as GitHub does after a repository is renamed.
    Redirect,
}

#[derive(Default)]
pub struct State {
    pub pulls: Vec<Value>,
    /// The HTTP method of each request so far.
    pub methods: Vec<String>,
    /// The faults to inject, one for each of the next requests.
    pub faults: VecDeque<Fault>,
    /// Whether the account is on a plan without draft pull requests.
    pub has_no_drafts: bool,
    stalled: Vec<TcpStream>,
    /// The directory that holds a directory for each owner.
    root: PathBuf,
}

pub struct MockGitHub {
    pub url: String,
    state: Arc<Mutex<State>>,
}

impl MockGitHub {
    pub fn start(project: &Project, faults: &[Fault]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let state = Arc::new(Mutex::new(State {
            faults: faults.iter().copied().collect(),
            root: project.sibling_path(""),
            ..State::default()
        }));
        let mock = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            state: state.clone(),
        };
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                serve(socket, &state);
            }
        });
        mock
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}

/// Handles one request. Returns `None` if the client was killed partway through it.
fn serve(mut socket: TcpStream, state: &Mutex<State>) -> Option<()> {
    socket
        .set_read_timeout(Some(std::time::Duration::from_secs(2)))
        .ok()?;
    let mut reader = BufReader::new(&socket);
    let head: Vec<String> = reader
        .by_ref()
        .lines()
        .map_while(Result::ok)
        .take_while(|line| !line.is_empty())
        .collect();
    let header = |name: &str| {
        head.iter()
            .find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    };
    let mut body = vec![0; header("content-length").map_or(Ok(0), str::parse).ok()?];
    reader.read_exact(&mut body).ok()?;
    let [method, target, _] = head.first()?.split(' ').collect::<Vec<_>>()[..] else {
        return None;
    };
    let url = reqwest::Url::parse(&format!("http://mock{target}")).ok()?;

    let mut state = state.lock().unwrap();
    state.methods.push(method.to_owned());
    let fault = state.faults.pop_front();
    let path: Vec<&str> = url.path_segments()?.collect();
    let (status, response) = match (method, &path[..]) {
        _ if matches!(fault, Some(Fault::Fail)) => (502, json!({ "message": "Server Error" })),
        _ if matches!(fault, Some(Fault::RateLimit)) => (
            403,
            json!({ "message": "You have exceeded a secondary rate limit." }),
        ),
        _ if matches!(fault, Some(Fault::Redirect)) => {
            (307, json!({ "message": "Moved Permanently" }))
        }
        _ if header("user-agent").is_none() => (403, json!({ "message": "Request forbidden" })),
        _ if header("authorization") != Some(&format!("Bearer {TOKEN}")) => {
            (401, json!({ "message": "Bad credentials" }))
        }
        ("GET", ["repos", owner, "shop", "pulls"]) => (200, state.list(owner, &url)),
        ("POST", ["repos", owner, "shop", "pulls"]) => {
            state.create(owner, &serde_json::from_slice(&body).ok()?)
        }
        ("POST", ["repositories", "1", "pulls"]) => {
            state.create("acme", &serde_json::from_slice(&body).ok()?)
        }
        ("PATCH", ["repos", owner, "shop", "pulls", number]) => {
            state.update(owner, number, &serde_json::from_slice(&body).ok()?)
        }
        _ => (404, json!({ "message": "Not Found" })),
    };
    match fault {
        Some(Fault::HangUp) => {}
        Some(Fault::Stall) => state.stalled.push(socket),
        _ => {
            let extra_headers = match fault {
                Some(Fault::RateLimit) => "retry-after: 1\r\n",
                Some(Fault::Redirect) => "location: /repositories/1/pulls\r\n",
                _ => "",
            };
            let response = response.to_string();
            write!(
                socket,
                "HTTP/1.1 {status} \r\n{extra_headers}connection: close\r\ncontent-length: {}\r\n\
                 \r\n{response}",
                response.len()
            )
            .ok()?;
        }
    }
    Some(())
}

impl State {
    fn list(&mut self, owner: &str, url: &reqwest::Url) -> Value {
        self.follow_branches();
        let parameter = |name: &str| {
            url.query_pairs()
                .find(|(key, _)| key == name)
                .map(|(_, value)| value.into_owned())
        };
        let state = parameter("state").unwrap_or_else(|| "open".to_owned());
        let head = parameter("head");
        let is_wanted = |pull: &&Value| {
            pull["base"]["user"]["login"] == owner
                && (state == "all" || pull["state"] == state)
                && head
                    .as_ref()
                    .is_none_or(|head| pull["head"]["label"] == *head)
        };
        self.pulls
            .iter()
            .rev()
            .filter(is_wanted)
            .take(30)
            .cloned()
            .collect()
    }

    fn create(&mut self, owner: &str, sent: &Value) -> (u16, Value) {
        let text = |field: &str| sent[field].as_str().unwrap_or_default();
        let (head_owner, head) = text("head")
            .split_once(':')
            .unwrap_or((owner, text("head")));
        let label = format!("{head_owner}:{head}");
        let Some(base_commit) = self.tip(owner, text("base")) else {
            return invalid_field("base", "invalid");
        };
        let Some(head_commit) = self.tip(head_owner, head) else {
            return invalid_field("head", "invalid");
        };
        if text("title").is_empty() {
            return invalid_field("title", "missing_field");
        }
        let is_duplicate = |pull: &Value| pull["state"] == "open" && pull["head"]["label"] == label;
        let is_merged = ["merge-base", "--is-ancestor", &head_commit, &base_commit];
        let problem = if self.pulls.iter().any(is_duplicate) {
            Some(format!("A pull request already exists for {label}."))
        } else if self.git(owner, &is_merged).is_some() {
            Some(format!("No commits between {} and {head}", text("base")))
        } else if sent["draft"] == true && self.has_no_drafts {
            Some("Draft pull requests are not supported in this repository.".to_owned())
        } else {
            None
        };
        if let Some(refusal) = problem.map(refuse).or(refuse_long_body(sent)) {
            return refusal;
        }
        let number = self.pulls.len() + 1;
        let pull = json!({
            "number": number,
            "html_url": format!("https://github.invalid/{owner}/shop/pull/{number}"),
            "state": "open",
            "draft": sent["draft"] == true,
            "title": sent["title"],
            "body": sent["body"],
            "head": {
                "ref": head, "label": label, "sha": head_commit, "user": { "login": head_owner },
            },
            "base": { "ref": sent["base"], "user": { "login": owner } },
        });
        self.pulls.push(pull.clone());
        (201, pull)
    }

    fn update(&mut self, owner: &str, number: &str, sent: &Value) -> (u16, Value) {
        let base = sent["base"].as_str();
        if base.is_some_and(|base| self.tip(owner, base).is_none()) {
            return invalid_field("base", "invalid");
        }
        if let Some(refusal) = refuse_long_body(sent) {
            return refusal;
        }
        let is_wanted = |pull: &&mut Value| {
            pull["number"].as_u64() == number.parse().ok() && pull["base"]["user"]["login"] == owner
        };
        let Some(pull) = self.pulls.iter_mut().find(is_wanted) else {
            return (404, json!({ "message": "Not Found" }));
        };
        for field in ["title", "body"] {
            if let Some(value) = sent.get(field) {
                pull[field] = value.clone();
            }
        }
        if let Some(base) = base {
            pull["base"]["ref"] = base.into();
        }
        (200, pull.clone())
    }

    /// An open pull request holds whatever has been pushed to its branch.
    fn follow_branches(&mut self) {
        let mut pulls = std::mem::take(&mut self.pulls);
        for pull in pulls.iter_mut().filter(|pull| pull["state"] == "open") {
            let head = &mut pull["head"];
            let [owner, branch] =
                [&head["user"]["login"], &head["ref"]].map(|v| v.as_str().unwrap());
            head["sha"] = self.tip(owner, branch).into();
        }
        self.pulls = pulls;
    }

    fn tip(&self, owner: &str, branch: &str) -> Option<String> {
        self.git(
            owner,
            &["rev-parse", "--verify", &format!("refs/heads/{branch}")],
        )
    }

    /// Returns the output of a git command in `owner`'s repository, or `None` if it fails.
    fn git(&self, owner: &str, arguments: &[&str]) -> Option<String> {
        let mut git = Command::new("git");
        git.env_clear().env("PATH", PATH).args(arguments);
        git.env("GIT_DIR", self.root.join(owner).join("shop.git"));
        let output = git.output().unwrap();
        let text = String::from_utf8_lossy(&output.stdout).trim().to_owned();
        output.status.success().then_some(text)
    }
}

fn refuse_long_body(sent: &Value) -> Option<(u16, Value)> {
    let length = sent["body"].as_str()?.chars().count();
    let message = format!("body is too long (maximum is {MAX_BODY_CHARS} characters)");
    (length > MAX_BODY_CHARS).then(|| refuse(message))
}

fn refuse(message: String) -> (u16, Value) {
    validation_failed(json!({ "resource": "PullRequest", "code": "custom", "message": message }))
}

fn invalid_field(field: &str, code: &str) -> (u16, Value) {
    validation_failed(json!({ "resource": "PullRequest", "field": field, "code": code }))
}

fn validation_failed(error: Value) -> (u16, Value) {
    (
        422,
        json!({ "message": "Validation Failed", "errors": [error] }),
    )
}
