//! The handlers that show a run while its agents work: its transcript and its diff.

use axum::Json;
use axum::extract::{Path, Query};
use axum::http::HeaderMap;
use axum::http::header::{ACCEPT, CONTENT_TYPE};
use axum::response::sse::Event;
use axum::response::{IntoResponse, Response};
use ropewalk_actors::Error;
use ropewalk_render::json_line;
use ropewalk_runs::{RunService, WatchOptions, WatchReader, WatchUpdate};
use serde::Deserialize;
use utoipa::IntoParams;

use crate::http::sse::{self, EventSource};
use crate::http::{CallerRunService, Problem};

const PATCH_MEDIA_TYPE: &str = "text/x-diff";

#[derive(Debug, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct TranscriptQuery {
    /// Only this package's events, output and edits.
    package: Option<String>,
    /// With true, an event has the prompt or the output that it refers to as `artifact`.
    full: Option<bool>,
    /// With false, the stream ends at the present.
    follow: Option<bool>,
    /// How many events of the log to skip. `Last-Event-ID` wins over this.
    after: Option<u64>,
}

#[derive(Debug, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct DiffQuery {
    /// The package whose edits or last change to give. Default: the run's merged result.
    package: Option<String>,
}

/// Streams a run's records together with the output and the edits of running agents and checks, and
/// then an event named `end`.
#[utoipa::path(
    get,
    path = "/v1/runs/{run}/transcript",
    params(("run" = String, Path), TranscriptQuery, ("Last-Event-ID" = Option<u64>, Header)),
    responses(
        (
            status = 200,
            description = "Each `data` is a line of `ropewalk log --follow --json`",
            content_type = "text/event-stream",
        ),
        (status = "4XX", description = "Refused", body = Problem),
    ),
)]
pub async fn transcript(
    CallerRunService(service): CallerRunService,
    Path(prefix): Path<String>,
    Query(query): Query<TranscriptQuery>,
    headers: HeaderMap,
) -> Result<impl IntoResponse, Problem> {
    let options = WatchOptions {
        package: query.package,
        full: query.full.unwrap_or(false),
        follow: query.follow.unwrap_or(true),
        after: sse::last_event_id(&headers)?.or(query.after),
    };
    let reader = service.watch_reader(&prefix, options).await?;
    Ok(sse::respond(service.store().clone(), headers, reader))
}

impl EventSource for WatchReader {
    async fn next_batch(&mut self) -> Result<Option<Vec<Event>>, Error> {
        let to_event = |update: &WatchUpdate| {
            let event = match update {
                WatchUpdate::Event(event) => Event::default().id(event.position.to_string()),
                _ => Event::default(),
            };
            event.data(json_line(update).trim_end())
        };
        let batch = WatchReader::next_batch(self).await?;
        Ok(batch.map(|updates| updates.iter().map(to_event).collect()))
    }
}

/// Gives what a run or a package has changed, as `ropewalk diff` prints it. For a package whose
/// agent is running, these are its edits so far.
#[utoipa::path(
    get,
    path = "/v1/runs/{run}/diff",
    params(("run" = String, Path), DiffQuery),
    responses(
        (
            status = 200,
            description = "`base`, `commit`, `paths` and `patch`, and `running` while the agent \
                           works; or the patch alone",
            content((Object = "application/json"), (String = "text/x-diff")),
        ),
        (status = "4XX", description = "Refused; 422 if there is no change", body = Problem),
    ),
)]
pub async fn diff(
    CallerRunService(service): CallerRunService,
    Path(prefix): Path<String>,
    Query(query): Query<DiffQuery>,
    headers: HeaderMap,
) -> Result<Response, Problem> {
    let run = service.find(Some(&prefix)).await?;
    let diff = service.diff(&run, query.package.as_deref()).await?;
    if headers
        .get(ACCEPT)
        .is_some_and(|value| value == PATCH_MEDIA_TYPE)
    {
        return Ok(([(CONTENT_TYPE, PATCH_MEDIA_TYPE)], diff.patch).into_response());
    }
    Ok(Json(diff).into_response())
}
