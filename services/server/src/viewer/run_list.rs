//! The document that lists runs, starting with those that need their user.

use axum::extract::{Path, Query};
use axum::http::StatusCode;
use ropewalk_render::{elapsed_ms, run_state};
use ropewalk_store::{ProgressFilter, RunEntry, RunSearch, SearchWords};
use serde::{Deserialize, Serialize};

use super::document::EscapedJson;
use crate::http::{CallerRunService, Problem};

const DEFAULT_LIMIT: usize = 100;
/// A browser cannot show more rows than this smoothly. A search finds the older runs.
pub const MAX_LIMIT: usize = 5000;

/// What the user has chosen to see in the list of runs or in the queue.
#[derive(Deserialize)]
pub struct ListQuery {
    #[serde(default)]
    search: String,
    /// The name of a state, as in [`run_state`].
    state: Option<String>,
    /// Whether the trials of experiments are listed too.
    #[serde(default)]
    trials: bool,
    limit: Option<usize>,
}

impl ListQuery {
    pub fn words(&self) -> SearchWords {
        SearchWords::new(&self.search)
    }

    pub fn limit(&self) -> usize {
        self.limit.unwrap_or(DEFAULT_LIMIT).min(MAX_LIMIT)
    }

    pub fn accepts_state(&self, state: &str) -> bool {
        self.state.as_ref().is_none_or(|wanted| wanted == state)
    }

    /// Returns the part of the condition on the state that the store can check.
    fn progress(&self) -> ProgressFilter {
        let Some(state) = self.state.as_deref() else {
            return ProgressFilter::Any;
        };
        serde_json::from_value(state.into())
            .map_or(ProgressFilter::Unfinished, ProgressFilter::Finished)
    }
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct RunList {
    /// The newest runs that need their user, followed by the newest of the other runs. The limit
    /// applies to each of the two groups.
    runs: Vec<ListedRun>,
    /// Whether the limit has left out any run.
    has_more: bool,
    /// The largest limit that the server accepts.
    max_limit: usize,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct ListedRun {
    entry: RunEntry,
    elapsed_ms: u64,
    state: String,
    needs_user: bool,
}

pub async fn list_runs(
    CallerRunService(service): CallerRunService,
    Query(query): Query<ListQuery>,
) -> Result<EscapedJson, Problem> {
    let store = service.store();
    let state_of = |entry: &RunEntry| run_state(entry, |run| store.is_claimed(run));
    let mut list = RunList {
        runs: Vec::new(),
        has_more: false,
        max_limit: MAX_LIMIT,
    };
    for needs_user in [true, false] {
        let search = RunSearch {
            tenant: service.tenant_filter(),
            words: query.words(),
            progress: query.progress(),
            includes_trials: query.trials,
            needs_user,
        };
        let has_state = |entry: &RunEntry| query.accepts_state(&state_of(entry));
        let limit = query.limit();
        let entries = store.search_runs(&search, limit + 1, has_state).await?;
        list.has_more |= entries.len() > limit;
        for entry in entries.into_iter().take(limit) {
            let state = state_of(&entry);
            list.runs.push(ListedRun {
                elapsed_ms: elapsed_ms(&entry.summary, &state),
                entry,
                state,
                needs_user,
            });
        }
    }
    Ok(EscapedJson::new(&list))
}

/// Moves a run out of the group that needs its user.
pub async fn dismiss(
    CallerRunService(service): CallerRunService,
    Path(run): Path<String>,
) -> Result<StatusCode, Problem> {
    let run = service.find_entry(&run).await?.summary.run;
    service.store().dismiss_run(&run).await?;
    Ok(StatusCode::NO_CONTENT)
}
