//! The web viewer: the `ui` command, and the page that `show --html` saves.

mod access;
mod browser;
mod drafts;
mod lists;
mod live;
mod outcomes;
mod requests;
mod review;
mod run_page;
mod server;

use std::io::{Read, Write};
use std::net::TcpStream;

use ropewalk_scripted_provider::ScriptedProvider;

use crate::harness::{BackgroundProcess, Project, wait_until};

/// A plan whose only package writes a file outside its allowlist.
pub const VIOLATING_PLAN: &str = "goal = 'Stray'\nlimits.attempts = 1\nchecks.ok.run = 'true'\n\
    packages = [{ id = 'p', writes = ['mine'], command = 'echo 1 > mine; echo 2 > stray' }]";

/// Builds a plan whose only package, `p`, has the built-in agent edit `value`. Its key is `TEST_KEY`.
fn built_in_plan(model: &ScriptedProvider) -> String {
    format!(
        "goal = 'Spell it'\nagent = 'small'\nchecks.ok.run = 'true'\n\
         packages = [{{ id = 'p', task = 'Spell it', writes = ['value'], checks = ['ok'] }}]\n\
         [agents.small]\nprovider = 'anthropic'\nmodel = 'm'\nbase_url = '{}'\n\
         api_key_env = 'TEST_KEY'\n\
         price = {{ input = 10.0, output = 200.0 }}",
        model.url()
    )
}

/// A running `ropewalk ui` process.
pub struct Ui {
    process: BackgroundProcess,
    url: String,
}

impl Ui {
    pub fn start(project: &Project) -> Self {
        let process = project.spawn(&["ui"]);
        wait_until("the viewer's address", || {
            process.stdout().ends_with('\n') || process.stderr().contains("error")
        });
        Self {
            url: process.stdout().trim().to_owned(),
            process,
        }
    }

    fn token(&self) -> &str {
        self.url.split_once("#token=").unwrap().1
    }

    /// Sends a request, and returns the status and the body. `request` is a method and a path.
    fn call(&self, token: &str, request: &str) -> (u16, String) {
        self.send(
            request,
            &format!("host: {}\r\nauthorization: Bearer {token}", self.address()),
        )
    }

    /// Sends a request with a JSON body as the operator, and returns the status and the body.
    pub fn call_as_operator(&self, request: &str, body: &str) -> (u16, String) {
        self.call_with_body(self.token(), request, body)
    }

    fn call_with_body(&self, token: &str, request: &str, body: &str) -> (u16, String) {
        let headers = format!(
            "host: {}\r\nauthorization: Bearer {token}\r\ncontent-length: {}",
            self.address(),
            body.len()
        );
        self.send_with_body(request, &headers, body)
    }

    fn address(&self) -> &str {
        self.url.split('/').nth(2).unwrap()
    }

    fn send(&self, request: &str, headers: &str) -> (u16, String) {
        self.send_with_body(request, headers, "")
    }

    fn send_with_body(&self, request: &str, headers: &str, body: &str) -> (u16, String) {
        let mut socket = TcpStream::connect(self.address()).unwrap();
        socket
            .write_all(format!("{request} HTTP/1.0\r\n{headers}\r\n\r\n{body}").as_bytes())
            .unwrap();
        let mut response = String::new();
        socket.read_to_string(&mut response).unwrap();
        (
            response[9..12].parse().unwrap(),
            response.split_once("\r\n\r\n").unwrap().1.to_owned(),
        )
    }
}
