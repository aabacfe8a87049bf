//! Builds what goes back to a worker: the provider's response with the key redacted, or an error of
//! the gateway's own.

use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body_util::combinators::BoxBody;
use http_body_util::{Either, Full};
use hyper::body::{Body, Frame};
use hyper::header::{CONTENT_TYPE, HeaderMap, HeaderValue};
use hyper::{Response, StatusCode};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::key::Redactor;

/// How many chunks may be queued for a slow worker before the provider has to wait too.
const MAX_QUEUED_CHUNKS: usize = 8;
/// The longest answers, streamed with one event for each token, come to a third of this.
const MAX_REPLY_BYTES: usize = 128 << 20;
const MAX_ERROR_BYTES: usize = 64 * 1024;
/// The response headers that reach the worker. Other headers could name the user's account, or send
/// the worker to another address.
const FORWARDED_HEADERS: [&str; 6] = [
    "content-type",
    "request-id",
    "retry-after",
    "x-codex-turn-state",
    "x-request-id",
    "x-should-retry",
];

/// The gateway's HTTP response to a worker.
pub type Reply = Response<Either<Full<Bytes>, PipeBody>>;

/// Any response on an agent's port: a [`Reply`], or a response of its MCP endpoint.
pub type PortResponse = Response<Either<Either<Full<Bytes>, PipeBody>, BoxBody<Bytes, Infallible>>>;

pub fn for_port(reply: Reply) -> PortResponse {
    reply.map(Either::Left)
}

/// The provider's response could not be relayed to its end.
#[derive(Debug, thiserror::Error)]
#[error("the provider's reply broke off, or ran past 128 MiB")]
pub struct BrokenReply;

/// Builds an error of the gateway's own, in a form that the clients of all four protocols can read.
pub fn error(status: StatusCode, message: &str) -> Reply {
    let body = json!({"type": "error", "error": {
        "type": "gateway_error",
        "code": status.as_u16(),
        "message": format!("ropewalk: {message}"),
    }});
    let mut headers = HeaderMap::new();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    if status.is_client_error() {
        headers.insert("x-should-retry", HeaderValue::from_static("false"));
    }
    build_response(status, headers, Either::Left(body.to_string().into()))
}

fn build_response<B>(status: StatusCode, headers: HeaderMap, body: B) -> Response<B> {
    let mut reply = Response::new(body);
    *reply.status_mut() = status;
    *reply.headers_mut() = headers;
    reply
}

fn forwarded_headers(response: &reqwest::Response, redactor: &Redactor) -> HeaderMap {
    let mut headers = HeaderMap::new();
    for (name, value) in response.headers() {
        if FORWARDED_HEADERS.contains(&name.as_str()) {
            let redacted = redactor.redact(Bytes::copy_from_slice(value.as_bytes()));
            if let Ok(value) = HeaderValue::from_maybe_shared(redacted) {
                headers.append(name, value);
            }
        }
    }
    headers
}

/// A provider's response with an unsuccessful status, already redacted.
pub struct ErrorResponse {
    pub status: StatusCode,
    pub headers: HeaderMap,
    body: Bytes,
}

impl ErrorResponse {
    pub async fn read(mut response: reqwest::Response, redactor: &Redactor) -> Self {
        let mut body = Vec::new();
        let mut body_redactor = redactor.clone();
        while body.len() < MAX_ERROR_BYTES {
            match response.chunk().await {
                Ok(Some(chunk)) => body.extend(body_redactor.push(chunk)),
                Ok(None) => {
                    body.extend(body_redactor.finish());
                    break;
                }
                Err(_) => break,
            }
        }
        Self {
            status: response.status(),
            headers: forwarded_headers(&response, redactor),
            body: body.into(),
        }
    }

    /// Returns the body's `error` object, or null.
    pub fn error(&self) -> Value {
        let body: Value = serde_json::from_slice(&self.body).unwrap_or_default();
        // Gemini wraps the error of a stream in an array.
        body.get(0).unwrap_or(&body)["error"].clone()
    }

    pub fn into_reply(self) -> Reply {
        match self.status.as_u16() {
            300..=399 => error(
                StatusCode::BAD_REQUEST,
                "the provider redirected the call; set `base_url` to its new address",
            ),
            // The body may quote part of the key.
            401 | 403 => error(self.status, "the provider refused the key"),
            _ => build_response(self.status, self.headers, Either::Left(self.body.into())),
        }
    }
}

/// The worker's end of a [`Pipe`].
///
/// The data and the error travel in one queue. `http_body_util::Channel` polls two queues in turn,
/// and so can end a body while some of its data is still queued.
pub struct PipeBody(mpsc::Receiver<Result<Frame<Bytes>, BrokenReply>>);

impl Body for PipeBody {
    type Data = Bytes;
    type Error = BrokenReply;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BrokenReply>>> {
        self.0.poll_recv(context)
    }
}

/// Streams the body of a successful response to the worker, and redacts it on the way.
pub struct Pipe {
    sender: mpsc::Sender<Result<Frame<Bytes>, BrokenReply>>,
    /// A place in the queue for the error, so that closing never waits for a slow worker.
    error_slot: mpsc::OwnedPermit<Result<Frame<Bytes>, BrokenReply>>,
    redactor: Redactor,
}

impl Pipe {
    /// Returns the pipe, and the reply whose body comes out of it.
    pub fn open(response: &reqwest::Response, redactor: &Redactor) -> (Self, Reply) {
        let (pipe, body) = Self::new(redactor.clone());
        let headers = forwarded_headers(response, redactor);
        (
            pipe,
            build_response(response.status(), headers, Either::Right(body)),
        )
    }

    fn new(redactor: Redactor) -> (Self, PipeBody) {
        let (sender, receiver) = mpsc::channel(MAX_QUEUED_CHUNKS + 1);
        let error_slot = sender.clone().try_reserve_owned();
        let pipe = Self {
            sender,
            error_slot: error_slot.expect("a new queue has space"),
            redactor,
        };
        (pipe, PipeBody(receiver))
    }

    /// Forwards the body, and shows each redacted chunk to `inspect`. This reads to the end even if
    /// the worker has disconnected, because the usage comes last.
    pub async fn run(
        &mut self,
        mut response: reqwest::Response,
        mut inspect: impl FnMut(&[u8]),
    ) -> Result<(), BrokenReply> {
        let mut bytes_left = MAX_REPLY_BYTES;
        while let Some(chunk) = response.chunk().await.map_err(|_| BrokenReply)? {
            bytes_left = bytes_left.checked_sub(chunk.len()).ok_or(BrokenReply)?;
            let chunk = self.redactor.push(chunk);
            inspect(&chunk);
            self.send(chunk).await;
        }
        let rest = self.redactor.clone().finish();
        inspect(&rest);
        self.send(rest).await;
        Ok(())
    }

    async fn send(&self, chunk: Bytes) {
        _ = self.sender.send(Ok(Frame::data(chunk))).await;
    }

    /// Ends the body. After an error the worker's connection is broken, so that an incomplete reply
    /// does not look complete.
    pub fn close(self, result: Result<(), BrokenReply>) {
        if let Err(error) = result {
            self.error_slot.send(Err(error));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::task::Waker;
    use std::thread;

    use futures::FutureExt;

    use super::*;

    /// Polls without pause, so that polls overlap with what another thread does to the pipe.
    /// Returns the number of chunks, and whether the body ended in an error.
    fn drain(mut body: PipeBody) -> (usize, bool) {
        let mut chunks = 0;
        loop {
            match Pin::new(&mut body).poll_frame(&mut Context::from_waker(Waker::noop())) {
                Poll::Pending => {}
                Poll::Ready(Some(Ok(_))) => chunks += 1,
                Poll::Ready(end) => return (chunks, end.is_some()),
            }
        }
    }

    #[test]
    fn every_queued_chunk_arrives_before_the_end_or_the_error() {
        for is_broken in [false, true].repeat(100) {
            let (pipe, body) = Pipe::new(Redactor::new([]));
            let worker = thread::spawn(move || drain(body));
            for _ in 0..MAX_QUEUED_CHUNKS {
                pipe.send("chunk".into()).now_or_never().unwrap();
            }
            pipe.close(if is_broken { Err(BrokenReply) } else { Ok(()) });
            assert_eq!(worker.join().unwrap(), (MAX_QUEUED_CHUNKS, is_broken));
        }
    }
}
