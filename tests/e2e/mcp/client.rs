//! A small MCP client that is written by hand, so that the tests do not depend on the server's
//! library.

use std::io::{BufRead, BufReader, Lines, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdout, Stdio};

use serde_json::{Value, json};

use crate::harness::{Daemon, Project, Response};

/// Calls tools over some transport.
pub trait Client {
    /// Sends a JSON-RPC request, and returns the whole response.
    fn send(&mut self, request: Value) -> Value;

    fn request(&mut self, method: &str, params: Value) -> Value {
        self.send(request(method, params))
    }

    /// Calls a tool that must succeed, and returns its structured result.
    #[track_caller]
    fn call(&mut self, tool: &str, arguments: Value) -> Value {
        let response = self.request("tools/call", json!({"name": tool, "arguments": arguments}));
        let result = &response["result"];
        assert_eq!(result["isError"], false, "{response}");
        // A client that ignores structured results gets the same as text.
        let text = result["content"][0]["text"].as_str().unwrap();
        let structured = result["structuredContent"].clone();
        assert_eq!(serde_json::from_str::<Value>(text).unwrap(), structured);
        structured
    }

    /// Asserts that a tool refuses a call, with a message that has each of `expected`.
    #[track_caller]
    fn assert_refuses(&mut self, tool: &str, arguments: Value, expected: &[&str]) {
        let response = self.request("tools/call", json!({"name": tool, "arguments": arguments}));
        assert_eq!(response["result"]["isError"], true, "{response}");
        let message = response["result"]["content"][0]["text"].as_str().unwrap();
        for text in expected {
            assert!(message.contains(text), "expected {text:?} in: {message}");
        }
    }

    /// Starts a run, and returns its id.
    #[track_caller]
    fn start(&mut self, arguments: Value) -> String {
        let started = self.call("start_run", arguments);
        started["run"].as_str().unwrap().to_owned()
    }

    /// Waits for a run that must end with `verdict`, and returns its state.
    #[track_caller]
    fn wait_for(&mut self, run: &str, verdict: &str) -> Value {
        let state = self.call("wait_run", json!({"run": run, "timeout_seconds": 170}));
        assert_eq!(state["verdict"], verdict, "{state}");
        assert_eq!(state["is_active"], false, "{state}");
        state
    }
}

pub fn request(method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
}

/// A running `ropewalk mcp`, in a process group of its own. Dropping it closes its input.
pub struct StdioClient {
    server: Child,
    responses: Lines<BufReader<ChildStdout>>,
}

impl StdioClient {
    pub fn connect(project: &Project) -> Self {
        Self::connect_in(project, ".")
    }

    /// Starts the server in a directory, which is given relative to the checkout.
    pub fn connect_in(project: &Project, directory: &str) -> Self {
        let mut server = project
            .command(env!("CARGO_BIN_EXE_ropewalk"))
            .arg("mcp")
            .current_dir(project.root().join(directory))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .process_group(0)
            .spawn()
            .unwrap();
        let responses = BufReader::new(server.stdout.take().unwrap()).lines();
        let mut client = Self { server, responses };
        let hello = json!({
            "protocolVersion": "2025-11-25",
            "capabilities": {},
            "clientInfo": {"name": "test", "version": "1"},
        });
        let response = client.request("initialize", hello);
        assert_eq!(response["result"]["serverInfo"]["name"], "ropewalk");
        client.write(&json!({"jsonrpc": "2.0", "method": "notifications/initialized"}));
        client
    }

    /// The id of the server's process, and of its process group.
    pub fn id(&self) -> u32 {
        self.server.id()
    }

    fn write(&mut self, message: &Value) {
        let input = self.server.stdin.as_mut().unwrap();
        input.write_all(format!("{message}\n").as_bytes()).unwrap();
    }
}

impl Client for StdioClient {
    fn send(&mut self, request: Value) -> Value {
        self.write(&request);
        let line = self.responses.next().expect("the server has ended");
        serde_json::from_str(&line.unwrap()).unwrap()
    }
}

impl Drop for StdioClient {
    fn drop(&mut self) {
        // Waiting closes the server's input, which has to end the server.
        _ = self.server.wait();
    }
}

/// Calls a daemon's `/mcp` with one token.
pub struct HttpClient<'a> {
    pub daemon: &'a Daemon,
    pub token: String,
}

impl HttpClient<'_> {
    /// Posts a message with further `headers`, each of which ends with a line break.
    pub fn post(&self, headers: &str, message: &Value) -> Response {
        let body = message.to_string();
        let rest = format!(
            "host: ropewalk.example\r\ncontent-type: application/json\r\n\
             accept: application/json, text/event-stream\r\nmcp-protocol-version: 2025-11-25\r\n\
             {headers}content-length: {}\r\n\r\n{body}",
            body.len()
        );
        self.daemon.send(&self.token, "POST /mcp", &rest)
    }
}

impl Client for HttpClient<'_> {
    fn send(&mut self, request: Value) -> Value {
        self.post("", &request).assert_is(200, "").json()
    }
}
