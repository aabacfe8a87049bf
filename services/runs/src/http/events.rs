//! Reads a run's log from a daemon as server-sent events, and reconnects when the stream breaks.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use futures::StreamExt;
use http_body_util::BodyExt;
use reqwest::{Body, Method};
use ropewalk_actors::Error;
use ropewalk_topology::{EventRecord, RunId};
use sse_stream::SseStream;

use super::connection::{Connection, unreadable};

/// How long a daemon may be unreachable, as during an upgrade, before the client gives up.
const RECONNECT_TIMEOUT: Duration = Duration::from_secs(120);
const RECONNECT_INTERVAL: Duration = Duration::from_millis(500);

/// Where the stream of events ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum ReadUntil {
    /// At the last event that has been recorded so far.
    EndOfLog,
    /// When the run has left the queue or has been set aside.
    RunStops,
}

/// Passes each of a run's events to `on_record` exactly once and in order.
pub(super) async fn read(
    connection: &Connection,
    run: &RunId,
    until: ReadUntil,
    mut on_record: impl FnMut(EventRecord),
) -> Result<(), Error> {
    let query = format!("follow={}", until == ReadUntil::RunStops);
    let on_event = |_, data: &str| {
        on_record(serde_json::from_str(data).map_err(unreadable)?);
        Ok(ControlFlow::Continue(()))
    };
    read_stream(connection, &[run.as_str(), "events"], &query, on_event).await
}

/// Passes the id and the data of each server-sent event to `on_event`, until the stream ends or
/// `on_event` breaks. After a reconnection, the stream continues from the last id.
pub(super) async fn read_stream(
    connection: &Connection,
    path: &[&str],
    query: &str,
    mut on_event: impl FnMut(Option<u64>, &str) -> Result<ControlFlow<()>, Error>,
) -> Result<(), Error> {
    let mut last_id: Option<u64> = None;
    let mut last_contact = Instant::now();
    loop {
        let mut request = connection.request(Method::GET, path, Some(query));
        if let Some(id) = last_id {
            request = request.header("last-event-id", id);
        }
        match connection.send(request).await {
            Ok(response) => {
                // Keep-alive comments count as contact too, and they never come out of the parser.
                let body = Body::from(response).map_frame(|frame| {
                    last_contact = Instant::now();
                    frame
                });
                let mut events = SseStream::new(body);
                // An error in the stream means that the connection broke.
                while let Some(Ok(event)) = events.next().await {
                    if event.event.as_deref() == Some("end") {
                        return Ok(());
                    }
                    let Some(data) = event.data else { continue };
                    let id = event.id.and_then(|id| id.parse().ok());
                    if on_event(id, &data)?.is_break() {
                        return Ok(());
                    }
                    last_id = id.or(last_id);
                }
            }
            Err(error) if error.is_refusal() => return Err(error),
            Err(error) => tracing::debug!(%error, "the daemon is unavailable"),
        }
        if last_contact.elapsed() > RECONNECT_TIMEOUT {
            return Err(Error::fault(
                "the daemon has stopped answering",
                "the run is safe; wait for it again later",
            ));
        }
        tokio::time::sleep(RECONNECT_INTERVAL).await;
    }
}
