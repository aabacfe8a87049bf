//! Lists, finds and deletes runs without replaying their logs.

use std::path::{Path, PathBuf};

use ropewalk_topology::{CanaryObservation, Digest, RunId, Tenant};

use crate::Store;
use crate::error::StoreError;
use crate::live::DELETE_LIVE_STATE;
use crate::queue::{QueueState, RunEntry};
use crate::sql::{TransactionLock, Value, values};
use crate::summary::RunSummary;

/// Which runs to list.
#[derive(Debug, Clone, Copy)]
pub enum RunFilter<'a> {
    /// Every run in the store.
    All,
    /// The runs of the repository that has this git directory, which linked worktrees share.
    Repository(&'a Path),
    /// The runs that this tenant has submitted.
    Tenant(&'a Tenant),
}

/// The columns of `select_entries!`. The three from the queue are null unless the run is queued.
type EntryRow = (
    String,
    Option<String>,
    Option<String>,
    Option<i64>,
    Option<String>,
    i64,
);

/// Builds a statement that selects [`EntryRow`]s, from the text that follows `WHERE`.
macro_rules! select_entries {
    ($($rest:literal),*) => {
        concat!(
            "SELECT summary, job, lease, free_at_ms, reason, {now}
             FROM runs LEFT JOIN queue ON run = id WHERE ",
            $($rest),*
        )
    };
}

/// Builds a statement that selects up to `$3` of the runs that meet a condition, newest first. The
/// page starts after the run `$2`, which was created at `$1`.
macro_rules! select_page {
    ($condition:literal) => {
        select_entries!(
            $condition,
            " AND admitted_at_ms <= $1 AND (admitted_at_ms < $1 OR id < $2)
             ORDER BY admitted_at_ms DESC, id DESC LIMIT $3"
        )
    };
}

impl Store {
    /// Returns the summaries of the newest runs, of one repository or of all, newest first.
    pub async fn runs(
        &self,
        repository: Option<&Path>,
        limit: u32,
    ) -> Result<Vec<RunSummary>, StoreError> {
        let filter = repository.map_or(RunFilter::All, RunFilter::Repository);
        let entries = self.entries(filter, None, limit).await?;
        Ok(entries.into_iter().map(|entry| entry.summary).collect())
    }

    /// Returns the summaries of up to ten runs whose id starts with `prefix`.
    pub async fn runs_with_prefix(&self, prefix: &str) -> Result<Vec<RunSummary>, StoreError> {
        let entries = self.entries_with_prefix(None, prefix).await?;
        Ok(entries.into_iter().map(|entry| entry.summary).collect())
    }

    /// Returns a page of runs, newest first. `after` is the creation time and the id of the last
    /// run on the previous page.
    pub async fn entries(
        &self,
        filter: RunFilter<'_>,
        after: Option<(u64, &RunId)>,
        limit: u32,
    ) -> Result<Vec<RunEntry>, StoreError> {
        let (select, filter_value): (_, Value<'_>) = match filter {
            RunFilter::All => (select_page!("$4 = ''"), "".into()),
            RunFilter::Repository(path) => (select_page!("repository = $4"), path.into()),
            RunFilter::Tenant(tenant) => (select_page!("runs.tenant = $4"), tenant.as_str().into()),
        };
        let (after_ms, after_run) = match after {
            Some((created_at_ms, run)) => (created_at_ms, run.as_str()),
            None => (u64::MAX, ""),
        };
        let values = values![after_ms, after_run, limit, filter_value];
        let rows = self.database.rows(select, values).await?;
        rows.into_iter().map(parse_entry).collect()
    }

    /// Returns up to ten runs whose id starts with `prefix`, of one tenant or of all.
    pub async fn entries_with_prefix(
        &self,
        tenant: Option<&Tenant>,
        prefix: &str,
    ) -> Result<Vec<RunEntry>, StoreError> {
        if !prefix.chars().all(|c| c.is_ascii_hexdigit()) {
            return Ok(Vec::new());
        }
        // Ids are hexadecimal, so every id with this prefix sorts before the prefix plus "g".
        let select = select_entries!(
            "id >= $1 AND id < $2 AND ($3 = '' OR runs.tenant = $3) ORDER BY id LIMIT 10"
        );
        let tenant = tenant.map_or("", Tenant::as_str);
        let values = values![prefix, format!("{prefix}g"), tenant];
        let rows = self.database.rows(select, values).await?;
        rows.into_iter().map(parse_entry).collect()
    }

    /// Returns one run's entry, or [`StoreError::NoSuchRun`].
    pub async fn entry(&self, run: &RunId) -> Result<RunEntry, StoreError> {
        let select = select_entries!("id = $1");
        let row = self.database.row(select, values![run.as_str()]).await?;
        parse_entry(row.ok_or_else(|| StoreError::NoSuchRun(run.clone()))?)
    }

    /// Returns the path that a run is filed under. Unless the run is a trial, that is the git
    /// directory of its repository.
    pub async fn repository_of(&self, run: &RunId) -> Result<PathBuf, StoreError> {
        let select = "SELECT repository FROM runs WHERE id = $1";
        let row: Option<(String,)> = self.database.row(select, values![run.as_str()]).await?;
        let (path,) = row.ok_or_else(|| StoreError::NoSuchRun(run.clone()))?;
        Ok(path.into())
    }

    /// Returns the canary observations of a cohort's newest runs, newest first.
    pub async fn canary_observations(
        &self,
        cohort: Digest,
        limit: u32,
    ) -> Result<Vec<CanaryObservation>, StoreError> {
        let select =
            "SELECT exposure FROM runs WHERE cohort = $1 ORDER BY admitted_at_ms DESC LIMIT $2";
        let values = values![cohort.to_string(), limit];
        let rows: Vec<(String,)> = self.database.rows(select, values).await?;
        rows.iter()
            .map(|(observation,)| Ok(serde_json::from_str(observation)?))
            .collect()
    }

    /// Deletes everything that is stored about a run, unless the run is in the queue. Returns
    /// whether the run was deleted.
    pub async fn delete_run(&self, run: &RunId) -> Result<bool, StoreError> {
        const DELETE_RUN: &str =
            "DELETE FROM runs WHERE id = $1 AND NOT EXISTS (SELECT 1 FROM queue WHERE run = $1)";
        const DELETE_DEPENDENT_ROWS: [&str; 7] = [
            DELETE_LIVE_STATE,
            "DELETE FROM events WHERE run = $1",
            "DELETE FROM artifacts WHERE run = $1",
            "DELETE FROM parcels WHERE run = $1",
            "DELETE FROM requests WHERE run = $1",
            "DELETE FROM submissions WHERE run = $1",
            "DELETE FROM records WHERE key = $1
             AND kind IN ('delivery', 'delivery_branch', 'delivery_request', 'proposals')",
        ];
        let values = values![run.as_str()];
        let attempt = || async {
            let mut transaction = self.database.begin().await?;
            transaction.lock(TransactionLock::Enqueue).await?;
            let is_deleted = transaction.execute(DELETE_RUN, values).await?;
            if is_deleted {
                for delete in DELETE_DEPENDENT_ROWS {
                    transaction.execute(delete, values).await?;
                }
            }
            transaction.commit().await?;
            Ok(is_deleted)
        };
        self.database.with_retry(attempt).await
    }
}

pub(crate) fn parse_entry(row: EntryRow) -> Result<RunEntry, StoreError> {
    let (summary, job, lease, free_at_ms, reason, now_ms) = row;
    let queue_state = match (lease, free_at_ms, reason) {
        (Some(lease), Some(free_at_ms), Some(reason)) => {
            Some(QueueState::from_row(&lease, free_at_ms, reason, now_ms))
        }
        _ => None,
    };
    Ok(RunEntry {
        summary: serde_json::from_str(&summary)?,
        job: job.as_deref().map(serde_json::from_str).transpose()?,
        queue_state,
    })
}
