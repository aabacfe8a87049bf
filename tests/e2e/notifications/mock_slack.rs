//! A mock of a Slack incoming webhook, written from Slack's documentation.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc;
use std::time::Duration;

use serde_json::Value;

/// The secret part of the webhook's URL.
pub const SECRET_PATH: &str = "/services/T000/B000/made-up-secret-path";

/// Accepts requests, and leaves each unanswered until the test says how to answer it.
pub struct MockSlack {
    pub url: String,
    connections: mpsc::Receiver<TcpStream>,
}

pub struct Post {
    headers: Vec<(String, String)>,
    pub body: String,
    socket: TcpStream,
}

impl MockSlack {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}{SECRET_PATH}", listener.local_addr().unwrap());
        let (sender, connections) = mpsc::channel();
        std::thread::spawn(move || {
            listener
                .incoming()
                .flatten()
                .try_for_each(|s| sender.send(s))
        });
        Self { url, connections }
    }

    /// Waits for the next request, and fails the test if Slack would refuse it.
    pub fn next_post(&self) -> Post {
        let socket = self.connections.recv_timeout(Duration::from_secs(180));
        let socket = socket.expect("a request to the webhook");
        let mut reader = BufReader::new(socket.try_clone().unwrap());
        let mut lines = reader.by_ref().lines().map(Result::unwrap);
        assert_eq!(lines.next(), Some(format!("POST {SECRET_PATH} HTTP/1.1")));
        let headers = lines.map_while(|line| {
            let (name, value) = line.split_once(": ")?;
            Some((name.to_lowercase(), value.to_owned()))
        });
        let mut post = Post {
            headers: headers.collect(),
            body: String::new(),
            socket,
        };
        let length = post.header("content-length").parse().unwrap();
        reader.take(length).read_to_string(&mut post.body).unwrap();

        assert_eq!(post.header("content-type"), "application/json");
        let message = post.json();
        assert!(!message["text"].as_str().unwrap().is_empty());
        assert!(message["metadata"]["event_type"].is_string());
        let payload = message["metadata"]["event_payload"].as_object().unwrap();
        let is_plain = |value: &Value| value.is_string() || value.is_number();
        assert!(payload.values().all(is_plain), "{message}");
        post
    }

    pub fn has_unread_post(&self) -> bool {
        self.connections.try_recv().is_ok()
    }
}

impl Post {
    pub fn header(&self, name: &str) -> &str {
        let found = self.headers.iter().find(|(given, _)| given == name);
        &found.unwrap_or_else(|| panic!("no header {name}")).1
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }

    /// Answers with this status. The body repeats the secret path, as some servers' errors do.
    pub fn answer(&mut self, status: u16) {
        let length = SECRET_PATH.len();
        _ = write!(
            self.socket,
            "HTTP/1.1 {status} Status\r\nconnection: close\r\nretry-after: 1\r\n\
             content-length: {length}\r\n\r\n{SECRET_PATH}"
        );
    }
}
