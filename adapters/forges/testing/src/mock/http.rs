//! The HTTP messages of the mocks, and the paging that GitHub and GitLab have in common.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

pub(super) struct Request {
    pub method: String,
    /// The path and the query, as they were sent.
    pub target: String,
    pub segments: Vec<String>,
    query: BTreeMap<String, String>,
    headers: BTreeMap<String, String>,
    pub body: Value,
}

impl Request {
    /// Returns `None` if the client was killed partway through the request.
    pub fn read(socket: &TcpStream) -> Option<Self> {
        socket.set_read_timeout(Some(Duration::from_secs(2))).ok()?;
        let mut reader = BufReader::new(socket);
        let lines = reader.by_ref().lines().map_while(Result::ok);
        let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
        let headers = head.iter().filter_map(|line| line.split_once(": "));
        let headers: BTreeMap<_, _> = headers
            .map(|(name, value)| (name.to_lowercase(), value.to_owned()))
            .collect();
        let length = headers
            .get("content-length")
            .map_or(Ok(0), |length| length.parse());
        let mut body = vec![0; length.ok()?];
        reader.read_exact(&mut body).ok()?;
        let [method, target, _] = head.first()?.split(' ').collect::<Vec<_>>()[..] else {
            return None;
        };
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let pairs = query.split('&').filter_map(|pair| pair.split_once('='));
        Some(Self {
            method: method.to_owned(),
            target: target.to_owned(),
            segments: path.split('/').skip(1).map(decode).collect(),
            query: pairs
                .map(|(name, value)| (decode(name), decode(&value.replace('+', " "))))
                .collect(),
            headers,
            body: serde_json::from_slice(&body).unwrap_or_default(),
        })
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(String::as_str)
    }

    pub fn parameter(&self, name: &str) -> Option<&str> {
        self.query.get(name).map(String::as_str)
    }

    /// Returns a text field of the body.
    pub fn field(&self, name: &str) -> Option<&str> {
        self.body[name].as_str()
    }

    /// Responds with the requested page of a list. With a `key`, the page is in an object.
    pub fn page(
        &self,
        link_origin: &str,
        default_size: usize,
        key: Option<&str>,
        items: Vec<Value>,
    ) -> Response {
        let number = |name| self.parameter(name)?.parse::<usize>().ok();
        let size = number("per_page").unwrap_or(default_size).clamp(1, 100);
        let page = number("page").unwrap_or(1).max(1);
        let total = items.len();
        let listed: Value = items
            .into_iter()
            .skip((page - 1) * size)
            .take(size)
            .collect();
        let response = Response::json(
            200,
            match key {
                Some(key) => json!({ "total_count": total, key: listed }),
                None => listed,
            },
        );
        if page * size >= total {
            return response;
        }
        let (path, query) = self.target.split_once('?').unwrap_or((&self.target, ""));
        let kept: Vec<_> = query
            .split('&')
            .filter(|pair| !pair.starts_with("page="))
            .collect();
        let link = |page| format!("<{link_origin}{path}?{}&page={page}>", kept.join("&"));
        let links = format!(
            r#"{}; rel="first", {}; rel="next""#,
            link(1),
            link(page + 1)
        );
        response.with_header("link", links)
    }
}

pub(super) struct Response {
    pub status: u16,
    headers: Vec<(String, String)>,
    pub body: String,
}

impl Response {
    pub fn text(status: u16, body: &str) -> Self {
        Self {
            status,
            headers: Vec::new(),
            body: body.to_owned(),
        }
    }

    pub fn json(status: u16, body: Value) -> Self {
        Self::text(status, &body.to_string()).with_header("content-type", "application/json")
    }

    pub fn error(status: u16, message: impl Into<Value>) -> Self {
        Self::json(status, json!({ "message": message.into() }))
    }

    pub fn with_header(mut self, name: &str, value: impl ToString) -> Self {
        self.headers.push((name.to_owned(), value.to_string()));
        self
    }

    pub fn write(&self, mut socket: &TcpStream) {
        let mut head = format!("HTTP/1.1 {} \r\n", self.status);
        for (name, value) in &self.headers {
            head.push_str(&format!("{name}: {value}\r\n"));
        }
        let length = self.body.len();
        let message = format!(
            "{head}connection: close\r\ncontent-length: {length}\r\n\r\n{}",
            self.body
        );
        // The client may have gone.
        _ = socket.write_all(message.as_bytes());
    }
}
