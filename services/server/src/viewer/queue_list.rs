//! The document that lists the queue in the order of its turns.

use axum::extract::Query;
use ropewalk_runs::policy;
use ropewalk_store::{QueuePause, QueuePlace, RunEntry};
use serde::Serialize;

use super::document::EscapedJson;
use super::run_list::{ListQuery, MAX_LIMIT};
use crate::http::{CallerRunService, Problem};

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct QueueList {
    /// `None` unless the queue is paused.
    pause: Option<QueuePause>,
    /// The number of daemons that are taking runs.
    daemons: u64,
    /// How many runs those daemons can drive at once.
    slots: u64,
    runs: Vec<QueuedRun>,
    /// Whether the limit has left out any run.
    has_more: bool,
    /// The largest limit that the server accepts.
    max_limit: usize,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct QueuedRun {
    entry: RunEntry,
    state: &'static str,
    place: QueuePlace,
    /// How long ago the run entered the queue.
    queued_for_ms: u64,
}

pub async fn list_queue(
    CallerRunService(service): CallerRunService,
    Query(query): Query<ListQuery>,
) -> Result<EscapedJson, Problem> {
    let store = service.store();
    let policy = policy::current(store).await?;
    let daemons = store.active_daemons().await?;
    let mut items = store.list_queue(&policy, service.tenant_filter()).await?;
    let words = query.words();
    items.retain(|item| query.accepts_state(item.state().name()) && item.contains(&words));

    let has_more = items.len() > query.limit();
    let mut runs = Vec::new();
    for item in items.into_iter().take(query.limit()) {
        runs.push(QueuedRun {
            entry: item.entry()?,
            state: item.state().name(),
            place: item.place,
            queued_for_ms: item.queued_for_ms,
        });
    }
    Ok(EscapedJson::new(&QueueList {
        pause: store.queue_pause().await?,
        daemons: daemons.count,
        slots: daemons.slots,
        runs,
        has_more,
        max_limit: MAX_LIMIT,
    }))
}
