//! What the streams of server-sent events of the API and of the web page have in common.

use std::time::{Duration, Instant};

use axum::http::HeaderMap;
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures::{TryStreamExt, stream};
use ropewalk_actors::Error;
use ropewalk_store::Store;

use super::{Problem, bearer_token};
use crate::tokens;

/// An open stream checks its token this often, so that revoking the token ends the stream.
const TOKEN_CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// Produces the events of one open stream.
pub trait EventSource: Send + 'static {
    /// Returns the next events, or `None` after the last. If there are none yet, it waits for about
    /// a second at most and returns an empty batch. An error breaks the connection.
    fn next_batch(&mut self) -> impl Future<Output = Result<Option<Vec<Event>>, Error>> + Send;
}

/// Streams the source's events and then an event named `end`, for as long as the token in the
/// request's `headers` stays valid.
pub fn respond(store: Store, headers: HeaderMap, source: impl EventSource) -> Response {
    let secret = bearer_token(&headers).unwrap_or_default().to_owned();
    stream_events(source, Some((store, secret)))
}

/// Like [`respond`], for a caller whose token cannot be revoked.
pub fn respond_without_token_checks(source: impl EventSource) -> Response {
    stream_events(source, None)
}

fn stream_events(source: impl EventSource, token: Option<(Store, String)>) -> Response {
    let state = Some((source, token, Instant::now()));
    let batches = stream::try_unfold(state, |state| async move {
        let Some((mut source, token, mut token_checked_at)) = state else {
            return Ok(None);
        };
        if let Some((store, secret)) = &token
            && token_checked_at.elapsed() > TOKEN_CHECK_INTERVAL
        {
            if tokens::tenant_of(store, secret).await?.is_none() {
                return Err(Error::refused("the token is revoked", "connect again"));
            }
            token_checked_at = Instant::now();
        }
        let (batch, state) = match source.next_batch().await? {
            Some(batch) => (batch, Some((source, token, token_checked_at))),
            None => (vec![Event::default().event("end").data("{}")], None),
        };
        let batch = stream::iter(batch.into_iter().map(Ok::<Event, Error>));
        Ok::<_, Error>(Some((batch, state)))
    });
    Sse::new(batches.try_flatten())
        .keep_alive(KeepAlive::default())
        .into_response()
}

/// Returns the position at which a client that has reconnected wants to continue.
pub fn last_event_id(headers: &HeaderMap) -> Result<Option<u64>, Problem> {
    let Some(value) = headers.get("last-event-id") else {
        return Ok(None);
    };
    match value.to_str().unwrap_or_default().parse() {
        Ok(id) => Ok(Some(id)),
        Err(_) => Err(Problem::new(
            400,
            "Last-Event-ID is not a number",
            "send the id of the last event",
        )),
    }
}
