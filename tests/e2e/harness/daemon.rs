//! Starts a daemon, and calls its HTTP API.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::Value;

use super::{BackgroundProcess, Project, wait_until};

/// The operator's token, which every daemon in these tests accepts.
pub const OPERATOR_TOKEN: &str = "dummy-operator-token-0123456789";

/// A running `ropewalk serve` process. Dropping it kills the process.
pub struct Daemon {
    pub process: BackgroundProcess,
    pub address: String,
}

/// An HTTP response.
pub struct Response {
    pub status: u16,
    pub body: String,
}

impl Daemon {
    pub fn start(project: &Project, options: &[&str]) -> Self {
        Self::with_state(project, "state", options)
    }

    /// Starts a daemon with its own state directory, as if it ran on another machine.
    pub fn with_state(project: &Project, state: &str, options: &[&str]) -> Self {
        let mut command = project.command(env!("CARGO_BIN_EXE_ropewalk"));
        command
            .env("ROPEWALK_HOME", project.sibling_path(state))
            .env("ROPEWALK_TOKEN", OPERATOR_TOKEN);
        let process = BackgroundProcess::start(
            command
                .args(["serve", "--listen", "127.0.0.1:0"])
                .args(options),
        );
        let address = || {
            let stderr = process.stderr();
            let (_, rest) = stderr.split_once("listening on http://")?;
            let (address, _) = rest.split_once('\n')?;
            Some(address.to_owned())
        };
        wait_until("the daemon to listen", || {
            address().is_some() || process.stderr().contains("error")
        });
        Self {
            address: address().unwrap_or_else(|| panic!("{}", process.stderr())),
            process,
        }
    }

    #[track_caller]
    pub fn wait_for_stderr(&self, text: &str) {
        wait_until(text, || self.process.stderr().contains(text));
    }

    /// Asserts that `/metrics` has these lines, each after the prefix `ropewalk_`, and returns it.
    #[track_caller]
    pub fn assert_has_metrics(&self, lines: &[&str]) -> String {
        let mut response = self.call(OPERATOR_TOKEN, "GET /metrics", "");
        for line in lines {
            response = response.assert_is(200, &format!("\nropewalk_{line}\n"));
        }
        response.body
    }

    /// Sends a request with a body. `request` is a method and a path, such as `GET /v1/runs`.
    pub fn call(&self, token: &str, request: &str, body: &str) -> Response {
        self.send(
            token,
            request,
            &format!("content-length: {}\r\n\r\n{body}", body.len()),
        )
    }

    /// Sends a request, where `rest` holds any further headers, the empty line and the body. The
    /// request uses HTTP/1.0, so that the response is not chunked.
    pub fn send(&self, token: &str, request: &str, rest: &str) -> Response {
        let mut response = String::new();
        self.open(token, request, rest)
            .read_to_string(&mut response)
            .unwrap();
        Response {
            status: response[9..12].parse().unwrap(),
            body: response.split_once("\r\n\r\n").unwrap().1.to_owned(),
        }
    }

    /// Sends a request like [`Self::send`], and returns the connection without reading from it.
    pub fn open(&self, token: &str, request: &str, rest: &str) -> TcpStream {
        let mut socket = TcpStream::connect(&self.address).unwrap();
        socket
            .set_read_timeout(Some(std::time::Duration::from_secs(180)))
            .unwrap();
        socket
            .write_all(
                format!("{request} HTTP/1.0\r\nauthorization: Bearer {token}\r\n{rest}").as_bytes(),
            )
            .unwrap();
        socket
    }
}

impl Response {
    /// Asserts that the response has this status, and that its body contains `text`.
    #[track_caller]
    pub fn assert_is(self, status: u16, text: &str) -> Self {
        assert!(
            self.status == status && self.body.contains(text),
            "expected {status} and {text:?}, but {} {}",
            self.status,
            self.body
        );
        self
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }
}
