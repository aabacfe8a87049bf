//! Handles one HTTP request from a worker: checks its token, validates it, and relays it.

use std::sync::Arc;

use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use hyper::body::{Body, Incoming};
use hyper::http::request::Parts;
use hyper::{Request, StatusCode};
use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tracing::Instrument;

use super::SessionState;
use super::call::MeteredCall;
use crate::reply::{self, ErrorResponse, Pipe, Reply};
use crate::request::{ModelRequest, Route, query_parameters};
use crate::upstream::UpstreamRequest;

/// This is the same as Anthropic's own limit.
pub const MAX_REQUEST_BYTES: usize = 32 << 20;

pub(crate) async fn handle_request(
    session: Arc<SessionState>,
    request: Request<Incoming>,
) -> Reply {
    let (head, body) = request.into_parts();
    if !presented_tokens(&head).any(|token| session.accepts_token(token)) {
        let message = "this is not the token of this attempt";
        return reply::error(StatusCode::UNAUTHORIZED, message);
    }
    // The body is read before anything else is refused. Otherwise the client would see a broken
    // pipe and not the reason.
    let Some((body, memory)) = read_body(&session, body).await else {
        let max_mib = MAX_REQUEST_BYTES >> 20;
        let message = format!("a request must arrive whole and be at most {max_mib} MiB");
        return reply::error(StatusCode::PAYLOAD_TOO_LARGE, &message);
    };
    let provider = session.upstream.provider;
    let Some(route) = Route::find(provider, &head.method, &head.uri) else {
        let message = format!("only {provider}'s model endpoints are relayed");
        return reply::error(StatusCode::NOT_FOUND, &message);
    };
    let model_request = route
        .metered
        .map(|protocol| ModelRequest::parse(protocol, route.model.as_deref(), body.clone()))
        .transpose();
    let model_request = match model_request {
        Ok(request) => request,
        Err(error) => return reply::error(StatusCode::BAD_REQUEST, &error.to_string()),
    };
    let upstream_request = UpstreamRequest::new(route, &head.headers);

    // This future is dropped if the worker disconnects. The call runs in a task of its own, so that
    // its cost is recorded even then.
    let (worker, reply) = oneshot::channel();
    let calls = session.calls.clone();
    let task = async move {
        let _active = session.activity.active.start();
        if let Some(request) = model_request {
            let span = tracing::info_span!("model_call", %provider, model = request.model);
            let call = MeteredCall::new(&session, upstream_request, request);
            call.run(worker).instrument(span).await;
        } else {
            let relaying = relay_unmetered(&session, upstream_request, body, worker);
            session.closed.run_until_cancelled(relaying).await;
        }
        drop(memory);
    };
    calls.spawn(task.in_current_span());
    reply
        .await
        .unwrap_or_else(|_| reply::error(StatusCode::GONE, "the attempt is over"))
}

/// Returns the values from every place in which one of the providers' clients puts a key.
fn presented_tokens(head: &Parts) -> impl Iterator<Item = &str> {
    let in_headers = ["x-api-key", "authorization", "x-goog-api-key"]
        .into_iter()
        .filter_map(|name| head.headers.get(name)?.to_str().ok())
        // This drops a scheme such as `Bearer`.
        .filter_map(|value| value.rsplit(' ').next());
    let in_query = query_parameters(&head.uri)
        .filter(|&(name, _)| name == "key")
        .map(|(_, token)| token);
    in_headers.chain(in_query)
}

/// Reads the body once the session's memory limit allows it. The permit stands for that memory.
/// Returns `None` if the body is too large or incomplete.
async fn read_body(
    session: &SessionState,
    body: Incoming,
) -> Option<(Bytes, OwnedSemaphorePermit)> {
    let limit = MAX_REQUEST_BYTES as u64;
    let max_bytes = body.size_hint().upper().unwrap_or(limit);
    if max_bytes > limit {
        return None;
    }
    let memory = session.request_memory.clone();
    let mut reserved = memory.acquire_many_owned(max_bytes as u32).await.ok()?;
    let body = Limited::new(body, max_bytes as usize).collect().await;
    let body = body.ok()?.to_bytes();
    let used = reserved.split(body.len())?;
    Some((body, used))
}

/// Relays a request that costs nothing, such as a count of tokens.
async fn relay_unmetered(
    session: &SessionState,
    request: UpstreamRequest,
    body: Bytes,
    worker: oneshot::Sender<Reply>,
) {
    let redactor = &session.upstream.redactor;
    match session.upstream.send(&request, body).await {
        Ok(response) if response.status().is_success() => {
            let (mut pipe, reply) = Pipe::open(&response, redactor);
            _ = worker.send(reply);
            let result = pipe.run(response, |_| {}).await;
            pipe.close(result);
        }
        Ok(response) => _ = worker.send(ErrorResponse::read(response, redactor).await.into_reply()),
        Err(error) => _ = worker.send(reply::error(StatusCode::BAD_GATEWAY, &error.to_string())),
    }
}
