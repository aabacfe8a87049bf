//! The documents that list experiments and show one experiment.
//!
//! Experiments are run from the command line, so they all belong to the operator.

mod stored;

use std::cmp::Reverse;
use std::collections::HashSet;

use axum::extract::Path;
use ropewalk_render::run_state;
use ropewalk_runs::LocalRunService;
use ropewalk_store::{Store, StoreError};
use ropewalk_topology::{RunId, TrialSlot};
use serde::Serialize;

pub use self::stored::{ExperimentRecorder, save_experiment};
use self::stored::{ExperimentSummary, PAGE_KIND, SUMMARY_KIND, StoredPage};
use super::document::EscapedJson;
use crate::http::{CallerRunService, Problem};

/// One row in the list of experiments.
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ListedExperiment {
    summary: ExperimentSummary,
    /// `running`, `complete` or `unfinished`.
    state: &'static str,
}

/// An experiment's results, and the run of each of its trials.
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ExperimentPage {
    experiment: ListedExperiment,
    /// The page that `ropewalk experiment --html` writes.
    html: String,
    /// Each trial that has started, with its run and the name of that run's state.
    trials: Vec<(TrialSlot, RunId, String)>,
}

pub async fn list_experiments(
    CallerRunService(service): CallerRunService,
) -> Result<EscapedJson, Problem> {
    Ok(EscapedJson::new(&list(&service).await?))
}

pub async fn get_experiment(
    CallerRunService(service): CallerRunService,
    Path(id): Path<String>,
) -> Result<EscapedJson, Problem> {
    let not_found = || Problem::new(404, "there is no such experiment", "look at the list");
    let store = service.store();
    let mut experiments = list(&service).await?.into_iter();
    let experiment = experiments.find(|listed| listed.summary.id.to_string() == id);
    let experiment = experiment.ok_or_else(not_found)?;
    let page = store.get::<StoredPage>(PAGE_KIND, &id).await?;
    let page = page.ok_or_else(not_found)?.value;

    let mut trials = Vec::new();
    for (slot, run, verdict) in page.trials {
        let state = match verdict {
            Some(verdict) => Some(verdict.to_string()),
            None => current_state(store, &run).await?,
        };
        trials.extend(state.map(|state| (slot, run, state)));
    }
    Ok(EscapedJson::new(&ExperimentPage {
        experiment,
        html: page.html,
        trials,
    }))
}

/// Returns the experiments that the caller may see, newest first.
async fn list(service: &LocalRunService) -> Result<Vec<ListedExperiment>, StoreError> {
    if !service.caller().is_operator() {
        return Ok(Vec::new());
    }
    let store = service.store();
    let mut summaries = store.list::<ExperimentSummary>(SUMMARY_KIND).await?;
    summaries.sort_by_key(|(_, summary)| Reverse(summary.saved_at_ms));

    // The repetitions of one experiment file share a claim, which only the newest can be holding.
    let mut seen_claims = HashSet::new();
    let mut experiments = Vec::new();
    for (_, summary) in summaries {
        let state = match &summary.claim {
            Some(claim)
                if seen_claims.insert(claim.clone())
                    && store.is_claimed_anywhere(claim).await? =>
            {
                "running"
            }
            _ if summary.is_complete => "complete",
            _ => "unfinished",
        };
        experiments.push(ListedExperiment { summary, state });
    }
    Ok(experiments)
}

/// Returns `None` if the trial has not stored its first event yet.
async fn current_state(store: &Store, run: &RunId) -> Result<Option<String>, StoreError> {
    let entry = match store.entry(run).await {
        Err(StoreError::NoSuchRun(_)) => return Ok(None),
        other => other?,
    };
    let is_claimed = store.is_claimed_anywhere(run).await?;
    Ok(Some(run_state(&entry, |_| is_claimed)))
}
