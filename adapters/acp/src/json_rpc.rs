//! Reads and writes JSON-RPC 2.0 messages, each of which is one line of UTF-8.

use ropewalk_types::json::{MAX_VALUES, count_values};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::error::AcpError;

/// The longest message. A tool call may hold a whole file twice, before and after an edit.
const MAX_LINE_BYTES: usize = 16 << 20;
/// How much of a malformed line an error keeps. The caller shortens it after it has redacted it.
const MAX_QUOTED_BYTES: usize = 16 << 10;
const METHOD_NOT_FOUND: i64 = -32601;

/// A message from the agent.
pub(crate) enum Message {
    Request {
        id: Value,
        method: String,
        params: Value,
    },
    Notification {
        method: String,
        params: Value,
    },
    Response {
        id: Value,
        result: Result<Value, ResponseError>,
    },
}

/// The error with which the agent answered a request.
pub(crate) struct ResponseError {
    pub code: i64,
    /// The error's message, followed by its data if it has any.
    pub message: String,
}

/// Collects bytes until they form a line.
#[derive(Default)]
pub(crate) struct LineBuffer(Vec<u8>);

impl LineBuffer {
    /// Takes bytes from the start of `input`, and returns a line if they complete one.
    pub fn next_line(&mut self, input: &mut &[u8]) -> Result<Option<Vec<u8>>, AcpError> {
        let end = input.iter().position(|&byte| byte == b'\n');
        let (taken, rest) = input.split_at(end.map_or(input.len(), |end| end + 1));
        *input = rest;
        if self.0.len() + taken.len() > MAX_LINE_BYTES {
            self.0 = Vec::new();
            return Err(AcpError::Flooded("a line of more than 16 MiB"));
        }
        self.0.extend_from_slice(taken);
        Ok(end.map(|_| std::mem::take(&mut self.0)))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// Parses one line. The error says what is wrong with it.
pub(crate) fn parse(line: &[u8]) -> Result<Message, String> {
    if count_values(line) > MAX_VALUES {
        return Err(format!("it has more than {MAX_VALUES} values"));
    }
    let Ok(Value::Object(mut fields)) = serde_json::from_slice(line) else {
        return Err("it is not a JSON object".into());
    };
    if fields.get("jsonrpc") != Some(&json!("2.0")) {
        return Err("it is not JSON-RPC 2.0".into());
    }
    let params = fields.remove("params").unwrap_or_default();
    match (fields.remove("method"), fields.remove("id")) {
        (Some(Value::String(method)), Some(id)) => Ok(Message::Request { id, method, params }),
        (Some(Value::String(method)), None) => Ok(Message::Notification { method, params }),
        (None, Some(id)) => {
            let error = fields.remove("error").filter(|error| !error.is_null());
            let result = match (error, fields.remove("result")) {
                (Some(error), _) => Err(response_error(&error)),
                (None, Some(result)) => Ok(result),
                (None, None) => return Err("it has neither a result nor an error".into()),
            };
            Ok(Message::Response { id, result })
        }
        _ => Err("it is neither a request nor a response".into()),
    }
}

fn response_error(error: &Value) -> ResponseError {
    let mut message = error["message"].as_str().unwrap_or_default().to_owned();
    if !error["data"].is_null() {
        message = format!("{message} {}", error["data"]);
    }
    ResponseError {
        code: error["code"].as_i64().unwrap_or_default(),
        message,
    }
}

/// Converts the parameters or the result of a message to the type that the protocol gives them.
pub(crate) fn typed<T: DeserializeOwned>(value: Value) -> Result<T, String> {
    serde_json::from_value(value).map_err(|error| error.to_string())
}

/// Returns the error for a line that has this problem.
pub(crate) fn malformed(line: &[u8], problem: String) -> AcpError {
    let start = &line[..line.len().min(MAX_QUOTED_BYTES)];
    let line = String::from_utf8_lossy(start).trim().to_owned();
    AcpError::Malformed { problem, line }
}

/// The messages that are waiting to be written to the agent.
#[derive(Default)]
pub(crate) struct Outbox {
    bytes: Vec<u8>,
    /// The size of all responses so far, which is under the agent's control.
    pub response_bytes: usize,
}

impl Outbox {
    pub fn request(&mut self, id: u64, method: &str, params: Value) {
        self.push(json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params}));
    }

    pub fn notify(&mut self, method: &str, params: impl Serialize) {
        self.push(json!({"jsonrpc": "2.0", "method": method, "params": params}));
    }

    pub fn respond(&mut self, id: Value, result: impl Serialize) {
        self.response_bytes += self.push(json!({"jsonrpc": "2.0", "id": id, "result": result}));
    }

    pub fn respond_method_not_found(&mut self, id: Value) {
        let error = json!({"code": METHOD_NOT_FOUND, "message": "Method not found"});
        self.response_bytes += self.push(json!({"jsonrpc": "2.0", "id": id, "error": error}));
    }

    pub fn take(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.bytes)
    }

    /// Returns the length of the line that was added.
    fn push(&mut self, message: Value) -> usize {
        let line = format!("{message}\n");
        self.bytes.extend(line.as_bytes());
        line.len()
    }
}
