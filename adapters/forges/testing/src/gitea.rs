//! Starts a real Gitea server with the script `.ci/gitea`, and acts on it through its API.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::test_forge::{BOT, MAINTAINER, OUTSIDER, PATH, REPOSITORY, TestForge};

const INSTALLATION_VARIABLE: &str = "ROPEWALK_TEST_GITEA";
const ADMINISTRATOR: &str = "operator";
const PASSWORD: &str = "dummy-password";

/// A private repository on a real Gitea server. The server stops when its last clone is dropped.
#[derive(Clone)]
pub struct Gitea {
    /// The server's address.
    pub url: String,
    /// The token of [`BOT`], who is an administrator of the repository.
    pub token: String,
    repository: String,
    server: Arc<Server>,
}

struct Server {
    script: Child,
    administrator_token: String,
    directory: TempDir,
}

impl Drop for Server {
    fn drop(&mut self) {
        // This closes the script's input, which makes it stop the server.
        _ = self.script.wait();
    }
}

impl Gitea {
    /// Starts a server with an empty repository. If `ROPEWALK_TEST_GITEA` is not set, this reports
    /// a skip and returns `None`, or fails the test when `CI` is set.
    pub fn start() -> Option<Self> {
        let Some(installation) = std::env::var_os(INSTALLATION_VARIABLE) else {
            let reason =
                format!("{INSTALLATION_VARIABLE} does not name a folder from `.ci/gitea install`");
            assert!(std::env::var_os("CI").is_none(), "{reason}");
            // Unlike `eprintln!`, a direct write is shown even for a test that passes.
            _ = writeln!(std::io::stderr(), "skipped: {reason}");
            return None;
        };
        let directory = TempDir::new().unwrap();
        let address = TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap();
        let mut script = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../../.ci/gitea"))
            .env_clear()
            .env("PATH", PATH)
            .env(INSTALLATION_VARIABLE, installation)
            .arg("run")
            .arg(directory.path())
            .arg(address.port().to_string())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(File::create(directory.path().join("output")).unwrap())
            .spawn()
            .unwrap();
        let token = BufReader::new(script.stdout.take().unwrap()).lines().next();
        let administrator_token = token.and_then(Result::ok).unwrap_or_default();
        let mut gitea = Self {
            url: format!("http://{address}"),
            token: String::new(),
            repository: REPOSITORY.to_owned(),
            server: Arc::new(Server {
                script,
                administrator_token,
                directory,
            }),
        };
        gitea.wait_until_it_answers();
        gitea.call(ADMINISTRATOR, "POST /orgs", json!({ "username": "acme" }));
        for user in [BOT, MAINTAINER, OUTSIDER] {
            gitea.create_user(user);
        }
        gitea.create_repository();
        gitea.token = gitea.create_token(BOT);
        Some(gitea)
    }

    /// Sends a request such as `GET /user` to the API as `user`, and returns the response.
    pub fn call(&self, user: &str, request: &str, body: Value) -> Value {
        let authorization = format!("Authorization: token {}", self.server.administrator_token);
        let options = [
            "--header",
            &authorization,
            "--header",
            &format!("Sudo: {user}"),
        ];
        self.curl(&options, &request.replacen(' ', " /v1", 1), &body)
            .unwrap()
    }

    /// Like [`Self::call`], with a path below the repository, as in `POST hooks`.
    pub fn call_repository(&self, user: &str, request: &str, body: Value) -> Value {
        let request = request.replacen(' ', &format!(" /repos/{}/", self.repository), 1);
        self.call(user, &request, body)
    }

    /// Creates a token with the scopes that Ropewalk needs. Each user can have one.
    pub fn create_token(&self, user: &str) -> String {
        let scopes = [
            "write:repository",
            "write:issue",
            "read:user",
            "read:organization",
        ];
        let fields = json!({ "name": "test", "scopes": scopes });
        let options = ["--user", &format!("{user}:{PASSWORD}")];
        let created = self.curl(&options, &format!("POST /v1/users/{user}/tokens"), &fields);
        created.unwrap()["sha1"].as_str().unwrap().to_owned()
    }

    /// Makes a user an owner of the organization that has the repositories.
    pub fn make_owner(&self, user: &str) {
        let teams = self.call(ADMINISTRATOR, "GET /orgs/acme/teams", Value::Null);
        let request = format!("PUT /teams/{}/members/{user}", teams[0]["id"]);
        self.call(ADMINISTRATOR, &request, Value::Null);
    }

    /// Creates a user whose only access comes from a team that may write these parts of the
    /// repository, such as `repo.code`. Returns the user's id.
    ///
    /// With `is_old_team`, the team is stored as earlier versions of Gitea did, which gave it the
    /// lowest permission of its parts as its own. No request to this version can do that.
    pub fn add_team_member(&self, user: &str, parts: &[&str], is_old_team: bool) -> i64 {
        self.create_user(user);
        let units: Value = parts.iter().map(|&part| (part, "write")).collect();
        let fields = json!({ "name": user, "units_map": units });
        let team = self.call(ADMINISTRATOR, "POST /orgs/acme/teams", fields);
        if is_old_team {
            let update = format!("UPDATE team SET authorize = 2 WHERE id = {}", team["id"]);
            let database = self.server.directory.path().join("data/gitea.db");
            let mut sqlite = Command::new("sqlite3");
            sqlite.env_clear().env("PATH", PATH);
            sqlite
                .args(["-cmd", ".timeout 60000"])
                .arg(database)
                .arg(update);
            assert!(sqlite.status().unwrap().success());
        }
        let request = format!("PUT /teams/{}/members/{user}", team["id"]);
        self.call(ADMINISTRATOR, &request, Value::Null);
        self.call_repository(ADMINISTRATOR, &format!("PUT teams/{user}"), Value::Null);
        self.call(user, "GET /user", Value::Null)["id"]
            .as_i64()
            .unwrap()
    }

    /// Acts as a scripted runner of Gitea Actions. It waits for a job with `runs-on: scripted`, runs
    /// none of its steps, and reports that it failed with this line in its log.
    pub fn fail_next_job(&self, log_line: &str) {
        let request = |method: &str| format!("POST /actions/runner.v1.RunnerService/{method}");
        let registration = self.call_repository(
            ADMINISTRATOR,
            "POST actions/runners/registration-token",
            Value::Null,
        );
        let fields =
            json!({ "name": "scripted", "token": registration["token"], "labels": ["scripted"] });
        let registered = self.curl(&[], &request("Register"), &fields).unwrap();
        let [uuid, token] = ["uuid", "token"]
            .map(|name| format!("x-runner-{name}: {}", text(&registered["runner"][name])));
        let options = ["--header", uuid.as_str(), "--header", token.as_str()];
        let call =
            |method: &str, fields: Value| self.curl(&options, &request(method), &fields).unwrap();

        let mut ids = (0..600).map(|_| {
            sleep(Duration::from_millis(100));
            call("FetchTask", json!({}))["task"]["id"].clone()
        });
        let id = ids.find(|id| !id.is_null()).expect("a job was queued");
        let now = humantime::format_rfc3339(SystemTime::now()).to_string();
        let rows = json!([{ "time": now, "content": log_line }]);
        call(
            "UpdateLog",
            json!({ "taskId": id, "rows": rows, "noMore": true }),
        );
        let state = json!({ "id": id, "result": "RESULT_FAILURE", "stoppedAt": now });
        call("UpdateTask", json!({ "state": state }));
    }

    /// Sends a request whose path is below `/api`.
    fn curl(&self, options: &[&str], request: &str, body: &Value) -> Result<Value, String> {
        let (method, path) = request.split_once(' ').unwrap();
        let mut curl = Command::new("curl");
        curl.env_clear().env("PATH", PATH).args(options);
        curl.args([
            "--silent",
            "--show-error",
            "--fail-with-body",
            "--max-time",
            "60",
            "--request",
            method,
        ]);
        if !body.is_null() {
            curl.args([
                "--header",
                "Content-Type: application/json",
                "--data-raw",
                &body.to_string(),
            ]);
        }
        let output = curl
            .arg(format!("{}/api{path}", self.url))
            .output()
            .unwrap();
        if !output.status.success() {
            let texts = [output.stderr, output.stdout].concat();
            return Err(format!("{request}: {}", String::from_utf8_lossy(&texts)));
        }
        Ok(serde_json::from_slice(&output.stdout).unwrap_or_default())
    }

    fn wait_until_it_answers(&self) {
        for _ in 0..1200 {
            if self.server.administrator_token.is_empty() {
                break;
            }
            if self.curl(&[], "GET /v1/version", &Value::Null).is_ok() {
                return;
            }
            sleep(Duration::from_millis(100));
        }
        let output = fs::read_to_string(self.server.directory.path().join("output"));
        panic!("Gitea did not start: {}", output.unwrap());
    }

    fn create_user(&self, user: &str) {
        let email = format!("{user}@example.com");
        let fields = json!({ "username": user, "email": email, "password": PASSWORD, "must_change_password": false });
        self.call(ADMINISTRATOR, "POST /admin/users", fields);
    }

    fn create_repository(&self) {
        let (owner, name) = self.repository.split_once('/').unwrap();
        let fields = json!({ "name": name, "private": true, "default_branch": "main" });
        self.call(ADMINISTRATOR, &format!("POST /orgs/{owner}/repos"), fields);
        for (user, permission) in [(BOT, "admin"), (MAINTAINER, "write"), (OUTSIDER, "read")] {
            self.set_permission(user, permission);
        }
    }

    fn set_permission(&self, user: &str, permission: &str) {
        let request = format!("PUT collaborators/{user}");
        self.call_repository(ADMINISTRATOR, &request, json!({ "permission": permission }));
    }

    /// Reads every page of a list. `path` ends with `?` or `&`.
    fn list(&self, path: &str) -> Vec<Value> {
        let pages = (1..).map(|page| {
            self.call_repository(MAINTAINER, &format!("GET {path}page={page}"), Value::Null)
        });
        let pages =
            pages.map_while(|page| page.as_array().filter(|items| !items.is_empty()).cloned());
        pages.flatten().collect()
    }

    /// Returns the id of a label, after creating the label if needed.
    fn label_id(&self, name: &str) -> Value {
        let existing = self
            .list("labels?")
            .into_iter()
            .find(|label| label["name"] == name);
        let create = || {
            self.call_repository(
                MAINTAINER,
                "POST labels",
                json!({ "name": name, "color": "#00aabb" }),
            )
        };
        existing.unwrap_or_else(create)["id"].clone()
    }
}

fn text(value: &Value) -> String {
    value.as_str().unwrap().to_owned()
}

impl TestForge for Gitea {
    fn environment(&self) -> Vec<(&'static str, String)> {
        vec![
            ("GITEA_URL", self.url.clone()),
            ("GITEA_TOKEN", self.token.clone()),
        ]
    }

    fn remote_url(&self) -> String {
        format!("{}/{}.git", self.url, self.repository)
    }

    fn git_url(&self) -> String {
        self.remote_url()
            .replace("://", &format!("://{MAINTAINER}:{PASSWORD}@"))
    }

    fn add_repository(&self, name: &str) -> Box<dyn TestForge> {
        let other = Self {
            repository: format!("acme/{name}"),
            ..self.clone()
        };
        other.create_repository();
        Box::new(other)
    }

    fn add_user(&self, user: &str, can_write: bool) {
        self.create_user(user);
        self.set_permission(user, if can_write { "write" } else { "read" });
    }

    fn open_issue(&self, user: &str, title: &str, body: &str) -> u64 {
        let opened =
            self.call_repository(user, "POST issues", json!({ "title": title, "body": body }));
        opened["number"].as_u64().unwrap()
    }

    fn edit_issue(&self, user: &str, issue: u64, title: Option<&str>, body: Option<&str>) {
        // Gitea keeps times in whole seconds.
        sleep(Duration::from_secs(1));
        self.call_repository(
            user,
            &format!("PATCH issues/{issue}"),
            json!({ "title": title, "body": body }),
        );
    }

    fn close_issue(&self, issue: u64) {
        self.call_repository(
            MAINTAINER,
            &format!("PATCH issues/{issue}"),
            json!({ "state": "closed" }),
        );
    }

    fn add_label(&self, user: &str, issue: u64, label: &str) {
        let fields = json!({ "labels": [self.label_id(label)] });
        self.call_repository(user, &format!("POST issues/{issue}/labels"), fields);
    }

    fn remove_label(&self, user: &str, issue: u64, label: &str) {
        let request = format!("DELETE issues/{issue}/labels/{}", self.label_id(label));
        self.call_repository(user, &request, Value::Null);
    }

    fn comment(&self, user: &str, issue: u64, body: &str) {
        self.call_repository(
            user,
            &format!("POST issues/{issue}/comments"),
            json!({ "body": body }),
        );
    }

    fn comments(&self, issue: u64) -> Vec<(String, String)> {
        let listed = self.call_repository(
            MAINTAINER,
            &format!("GET issues/{issue}/comments"),
            Value::Null,
        );
        let comments = listed.as_array().unwrap().iter();
        comments
            .map(|comment| (text(&comment["user"]["login"]), text(&comment["body"])))
            .collect()
    }

    fn pull_requests(&self) -> Vec<(u64, String)> {
        let listed = self.list("pulls?state=all&").into_iter();
        let mut pulls: Vec<_> = listed
            .map(|pull| {
                (
                    pull["number"].as_u64().unwrap(),
                    text(&pull["head"]["label"]),
                )
            })
            .collect();
        pulls.sort();
        pulls
    }

    fn close_pull_request(&self, pull: u64) {
        self.call_repository(
            MAINTAINER,
            &format!("PATCH pulls/{pull}"),
            json!({ "state": "closed" }),
        );
    }

    fn request_changes(&self, user: &str, pull: u64, body: &str, lines: &[(&str, u64, &str)]) {
        let comments: Value = lines
            .iter()
            .map(|(path, line, body)| json!({ "path": path, "new_position": line, "body": body }))
            .collect();
        let fields = json!({ "event": "REQUEST_CHANGES", "body": body, "comments": comments });
        self.call_repository(user, &format!("POST pulls/{pull}/reviews"), fields);
    }

    fn approve(&self, user: &str, pull: u64) {
        self.call_repository(
            user,
            &format!("POST pulls/{pull}/reviews"),
            json!({ "event": "APPROVED" }),
        );
    }

    fn set_status(&self, commit: &str, name: &str, has_passed: bool, description: &str) {
        let state = if has_passed { "success" } else { "failure" };
        let fields = json!({ "state": state, "context": name, "description": description });
        self.call_repository(MAINTAINER, &format!("POST statuses/{commit}"), fields);
    }
}
