//! Upgrades a store from format 1 to format 2.
//!
//! Format 2 adds the columns that runs are searched by, and the tables of running daemons and of
//! named leases. The new columns only repeat what the logs say, and no event is changed.

use ropewalk_topology::{EventRecord, Run, RunId, Verdict};

use crate::error::StoreError;
use crate::queue::QueuedJob;
use crate::search_text::{job_search_text, search_text};
use crate::sql::{Connection, values};
use crate::summary::{RunSummary, WaitsFor};

/// `verdict` is empty until the run has finished. `needs_user` is 1 while the run's summary has
/// `waits_for`, unless the user has dismissed the run. `starts_with` names the run that a queued run
/// is to be leased together with, until that run has been leased.
const NEW_COLUMNS: &str = "
    ALTER TABLE runs ADD COLUMN verdict TEXT NOT NULL DEFAULT '';
    ALTER TABLE runs ADD COLUMN is_trial BIGINT NOT NULL DEFAULT 0;
    ALTER TABLE runs ADD COLUMN needs_user BIGINT NOT NULL DEFAULT 0;
    ALTER TABLE runs ADD COLUMN search_text TEXT NOT NULL DEFAULT '';
    CREATE INDEX runs_needing_user ON runs (admitted_at_ms, id) WHERE needs_user = 1;
    ALTER TABLE queue ADD COLUMN starts_with TEXT NOT NULL DEFAULT '';
    CREATE INDEX queue_by_starts_with ON queue (starts_with) WHERE starts_with <> '';
    CREATE TABLE daemons (
        id TEXT PRIMARY KEY,
        slots BIGINT NOT NULL,
        expires_at_ms BIGINT NOT NULL
    );
    CREATE TABLE named_leases (
        name TEXT PRIMARY KEY,
        holder TEXT NOT NULL,
        expires_at_ms BIGINT NOT NULL
    )
";

/// The number of runs that one statement updates.
const BATCH_SIZE: u32 = 1000;

/// The caller must have begun a transaction, so that an interrupted upgrade changes nothing.
pub(super) async fn upgrade(transaction: &mut Connection) -> Result<(), StoreError> {
    for statement in NEW_COLUMNS.split(';') {
        transaction.execute(statement, &[]).await?;
    }
    let select = "SELECT id, summary, job FROM runs WHERE id > $1 ORDER BY id LIMIT $2";
    let mut last_id = String::new();
    loop {
        let rows: Vec<(String, String, Option<String>)> = transaction
            .rows(select, values![last_id.as_str(), BATCH_SIZE])
            .await?;
        let Some((id, ..)) = rows.last() else {
            return Ok(());
        };
        last_id = id.clone();
        fill_columns(transaction, rows).await?;
    }
}

/// Fills the new columns of some runs. Each row has a run's id, its summary and its job.
async fn fill_columns(
    transaction: &mut Connection,
    rows: Vec<(String, String, Option<String>)>,
) -> Result<(), StoreError> {
    let mut columns = Vec::new();
    for (id, summary, job) in rows {
        // One damaged row must not keep the other runs from opening.
        let Ok(summary) = serde_json::from_str::<RunSummary>(&summary) else {
            continue;
        };
        let mut text = search_text(&summary);
        if let Some(job) = job.and_then(|job| serde_json::from_str::<QueuedJob>(&job).ok()) {
            text += &job_search_text(&job.repository, &job.tenant);
        }
        let is_trial = u32::from(summary.trial.is_some());
        columns.push((id, summary.verdict_column(), is_trial, text));
        mark_if_waiting(transaction, summary).await?;
    }
    let update = "UPDATE runs SET verdict = item.value ->> 1,
                      is_trial = CAST(item.value ->> 2 AS BIGINT), search_text = item.value ->> 3
                  FROM {elements of $1} AS item WHERE runs.id = item.value ->> 0";
    let values = values![serde_json::to_string(&columns)?];
    transaction.execute(update, values).await?;
    Ok(())
}

/// Adds `waits_for` to the summary of a run that is waiting for its user.
async fn mark_if_waiting(
    transaction: &mut Connection,
    mut summary: RunSummary,
) -> Result<(), StoreError> {
    let has_ended = matches!(
        summary.verdict,
        Some(Verdict::Verified | Verdict::Cancelled)
    );
    if has_ended || summary.trial.is_some() {
        return Ok(());
    }
    let run = replay_if_it_has_asked(transaction, &summary.run).await?;
    summary.waits_for = run.as_ref().and_then(WaitsFor::of);
    if summary.waits_for.is_some() {
        let update = "UPDATE runs SET summary = $2, needs_user = 1 WHERE id = $1";
        let values = values![summary.run.as_str(), serde_json::to_string(&summary)?];
        transaction.execute(update, values).await?;
    }
    Ok(())
}

/// Returns `None` if the run has never had a failure that its user could resolve, which is much
/// quicker to find out than the run's state. It also returns `None` if the log is damaged.
async fn replay_if_it_has_asked(
    transaction: &mut Connection,
    run: &RunId,
) -> Result<Option<Run>, StoreError> {
    let select = r#"
        SELECT body FROM events WHERE run = $1 AND EXISTS (
            SELECT 1 FROM events WHERE run = $1 AND (
                body LIKE '%"reason":"unanswered"%'
                OR body LIKE '%"reason":"ownership_violation"%'
                OR body LIKE '%"reason":"conflict_markers"%'))
        ORDER BY position"#;
    let rows: Vec<(String,)> = transaction.rows(select, values![run.as_str()]).await?;
    let records: Option<Vec<EventRecord>> = rows
        .iter()
        .map(|(body,)| serde_json::from_str(body).ok())
        .collect();
    Ok(records.and_then(|records| Run::replay(&records).ok()))
}
