//! Streams a run's log as server-sent events. Each event's id is its position in the log, so that a
//! client can reconnect and continue where it stopped.

use axum::extract::{Path, Query};
use axum::http::HeaderMap;
use axum::response::IntoResponse;
use axum::response::sse::Event;
use ropewalk_actors::Error;
use ropewalk_render::json_line;
use ropewalk_runs::LogReader;
use serde::Deserialize;
use utoipa::IntoParams;

use crate::http::sse::{self, EventSource};
use crate::http::{CallerRunService, Problem};

#[derive(Debug, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct EventsQuery {
    /// How many records to skip. `Last-Event-ID` wins over this.
    after: Option<u64>,
    /// With false, the stream ends at the present end of the log.
    follow: Option<bool>,
}

/// Streams a run's records, and then an event named `end` once no daemon has anything left to do.
#[utoipa::path(
    get,
    path = "/v1/runs/{run}/events",
    params(("run" = String, Path), EventsQuery, ("Last-Event-ID" = Option<u64>, Header)),
    responses(
        (
            status = 200,
            description = "Each `data` is a line of `ropewalk log --json`",
            content_type = "text/event-stream",
        ),
        (status = "4XX", description = "Refused", body = Problem),
    ),
)]
pub async fn events(
    CallerRunService(service): CallerRunService,
    Path(prefix): Path<String>,
    Query(query): Query<EventsQuery>,
    headers: HeaderMap,
) -> Result<impl IntoResponse, Problem> {
    let skip = sse::last_event_id(&headers)?.or(query.after).unwrap_or(0);
    let source = LogEvents {
        log: service.read_log(&prefix, skip).await?,
        follow: query.follow.unwrap_or(true),
        has_ended: false,
    };
    Ok(sse::respond(service.store().clone(), headers, source))
}

/// The state of one open stream.
struct LogEvents {
    log: LogReader,
    /// Whether to wait for more events at the end of the log.
    follow: bool,
    has_ended: bool,
}

impl EventSource for LogEvents {
    async fn next_batch(&mut self) -> Result<Option<Vec<Event>>, Error> {
        if self.has_ended {
            return Ok(None);
        }
        let first_id = self.log.position().saturating_add(1);
        let page = self.log.next_page().await?;
        let mut batch = Vec::new();
        for (record, id) in page.records.iter().zip(first_id..) {
            batch.push(
                Event::default()
                    .id(id.to_string())
                    .data(json_line(record).trim_end()),
            );
        }
        let has_caught_up = page.records.is_empty();
        self.has_ended = page.is_last || (has_caught_up && !self.follow);
        if has_caught_up && !self.has_ended {
            self.log.wait_for_change().await;
        }
        Ok(Some(batch))
    }
}
