//! Searches all stored runs, and finds the runs that are waiting for their user.

use ropewalk_topology::{RunId, Tenant, Verdict};

use crate::Store;
use crate::error::StoreError;
use crate::queue::RunEntry;
use crate::runs::parse_entry;
use crate::search_text::SearchWords;
use crate::sql::values;

/// The value of `$6` in `select_matches!` that accepts every verdict.
const ANY_VERDICT: &str = "any";

/// Selects runs by how far they have come.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum ProgressFilter {
    /// Every run.
    #[default]
    Any,
    /// The runs that have no verdict or are in the queue.
    Unfinished,
    /// The runs that have this verdict and have left the queue.
    Finished(Verdict),
}

/// The conditions that a run must meet to be found.
#[derive(Debug, Clone, Default)]
pub struct RunSearch<'a> {
    /// The tenant that submitted the run, or `None` for the runs of everyone.
    pub tenant: Option<&'a Tenant>,
    /// The words that the run must contain.
    pub words: SearchWords,
    /// How far the run must have come.
    pub progress: ProgressFilter,
    /// Whether the trials of experiments are found too.
    pub includes_trials: bool,
    /// If this is true, only the runs that need their user are found. Otherwise only the others
    /// are.
    pub needs_user: bool,
}

/// The condition under which a run needs its user. A request in the mailbox means that the user has
/// replied, and that the run has not recorded the reply yet.
macro_rules! needs_user {
    () => {
        "(needs_user = 1 AND id NOT IN (SELECT run FROM requests))"
    };
}

/// Builds a statement that selects up to `$3` runs, newest first, after the run `$2` that was
/// created at `$1`. The database looks for the two longest words, and the caller for the others.
macro_rules! select_matches {
    ($tenant:literal, $negation:literal) => {
        concat!(
            "SELECT summary, job, lease, free_at_ms, reason, {now}, search_text
             FROM runs LEFT JOIN queue ON run = id
             WHERE admitted_at_ms <= $1 AND (admitted_at_ms < $1 OR id < $2) AND is_trial <= $5
                 AND ($6 = 'any' OR $6 = CASE WHEN lease IS NULL THEN verdict ELSE '' END)
                 AND {position}(search_text, $7) > 0 AND {position}(search_text, $8) > 0 AND ",
            $tenant,
            " AND ",
            $negation,
            needs_user!(),
            " ORDER BY admitted_at_ms DESC, id DESC LIMIT $3"
        )
    };
}

/// The columns of a run's entry, followed by `search_text`.
type MatchRow = (
    String,
    Option<String>,
    Option<String>,
    Option<i64>,
    Option<String>,
    i64,
    String,
);

impl Store {
    /// Returns the newest `limit` runs that meet the conditions and that `keep` accepts, newest
    /// first.
    pub async fn search_runs(
        &self,
        search: &RunSearch<'_>,
        limit: usize,
        keep: impl Fn(&RunEntry) -> bool,
    ) -> Result<Vec<RunEntry>, StoreError> {
        let mut found = Vec::new();
        let mut after: Option<(u64, RunId)> = None;
        let mut page_size = limit;
        while found.len() < limit {
            let rows = self.matching_rows(search, after.take(), page_size).await?;
            let is_last_page = rows.len() < page_size;
            for (summary, job, lease, free_at_ms, reason, now_ms, text) in rows {
                let entry = parse_entry((summary, job, lease, free_at_ms, reason, now_ms))?;
                after = Some((entry.summary.created_at_ms, entry.summary.run.clone()));
                if search.words.are_in(&text) && keep(&entry) {
                    found.push(entry);
                }
            }
            if is_last_page {
                break;
            }
            page_size *= 2;
        }
        found.truncate(limit);
        Ok(found)
    }

    /// Counts the runs that need their user, of one tenant or of everyone.
    pub async fn count_runs_needing_user(
        &self,
        tenant: Option<&Tenant>,
    ) -> Result<u64, StoreError> {
        let select = concat!(
            "SELECT COUNT(*) FROM runs WHERE ($1 = '' OR tenant = $1) AND ",
            needs_user!()
        );
        let values = values![tenant.map_or("", Tenant::as_str)];
        let row: Option<(i64,)> = self.database.row(select, values).await?;
        Ok(row.unwrap_or_default().0.cast_unsigned())
    }

    /// Stops counting a run as one that needs its user, until the run records another event. The
    /// run itself does not change, so the user can still answer it.
    pub async fn dismiss_run(&self, run: &RunId) -> Result<(), StoreError> {
        let update = "UPDATE runs SET needs_user = 0 WHERE id = $1";
        self.database.execute(update, values![run.as_str()]).await?;
        Ok(())
    }

    async fn matching_rows(
        &self,
        search: &RunSearch<'_>,
        after: Option<(u64, RunId)>,
        limit: usize,
    ) -> Result<Vec<MatchRow>, StoreError> {
        // Each case has a statement of its own, so that the database can choose the right index.
        let select = match (search.tenant, search.needs_user) {
            (None, true) => select_matches!("$4 = ''", ""),
            (None, false) => select_matches!("$4 = ''", "NOT "),
            (Some(_), true) => select_matches!("runs.tenant = $4", ""),
            (Some(_), false) => select_matches!("runs.tenant = $4", "NOT "),
        };
        let verdict = match search.progress {
            ProgressFilter::Any => ANY_VERDICT.to_owned(),
            ProgressFilter::Unfinished => String::new(),
            ProgressFilter::Finished(verdict) => verdict.to_string(),
        };
        let (after_ms, after_run) = match &after {
            Some((created_at_ms, run)) => (*created_at_ms, run.as_str()),
            None => (u64::MAX, ""),
        };
        let values = values![
            after_ms,
            after_run,
            limit as u64,
            search.tenant.map_or("", Tenant::as_str),
            u32::from(search.includes_trials),
            verdict,
            search.words.word(0),
            search.words.word(1),
        ];
        self.database.rows(select, values).await
    }
}
