//! Stores the results of each experiment for the viewer, while it runs and when it stops.
//!
//! The viewer cannot compute the results itself, because an experiment's design is in files that
//! may have changed.

use std::time::Instant;

use ropewalk_actors::Error;
use ropewalk_experiment::{Experiment, ExperimentResults};
use ropewalk_store::{Store, now_ms};
use ropewalk_topology::{Cost, ExperimentId, RunId, TrialSlot, Verdict};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

/// The kinds under which summaries and pages are kept in the store.
pub const SUMMARY_KIND: &str = "experiment";
pub const PAGE_KIND: &str = "experiment-page";

/// The statistics of a large experiment are slow to compute. Before they are computed again, the
/// trials get this many times as long as the last computation took.
const PAUSE_PER_COMPUTING_TIME: u32 = 20;

/// What the list of experiments shows of one experiment.
#[derive(Clone, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ExperimentSummary {
    pub id: ExperimentId,
    title: String,
    arms: Vec<String>,
    /// The number of trials that have started.
    trials: usize,
    pub is_complete: bool,
    cost: Cost,
    #[serde(rename = "kept_at_ms")]
    pub saved_at_ms: u64,
    /// Version 0.1.0 did not store this.
    #[serde(default)]
    standings: Option<Standings>,
    /// The claim that the experiment's process holds, unless the experiment has stopped normally.
    #[serde(default)]
    pub claim: Option<RunId>,
}

/// How the arms compare on the trials that have finished.
#[derive(Clone, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct Standings {
    /// The number of trials in the whole experiment.
    planned_trials: usize,
    /// Each arm's name, its number of verified trials, and its number of finished trials.
    arms: Vec<(String, usize, usize)>,
    /// See [`ExperimentResults::winner`].
    winner: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct StoredPage {
    /// The page that `ropewalk experiment --html` writes.
    pub html: String,
    pub trials: Vec<(TrialSlot, RunId, Option<Verdict>)>,
}

/// Everything that is stored about one experiment.
#[derive(Clone)]
struct StoredExperiment {
    summary: ExperimentSummary,
    page: StoredPage,
}

impl StoredExperiment {
    fn new(title: &str, results: &ExperimentResults, html: String) -> Self {
        let trials = results
            .runs
            .iter()
            .map(|trial| (trial.slot.clone(), trial.run.clone(), trial.verdict))
            .collect();
        let arms = results
            .arms
            .iter()
            .map(|arm| (arm.name.clone(), arm.summary.verified, arm.summary.trials))
            .collect();
        let summary = ExperimentSummary {
            id: results.experiment.clone(),
            title: title.to_owned(),
            arms: results.design.arms.clone(),
            trials: results.runs.len(),
            is_complete: results.complete,
            cost: results.cost,
            saved_at_ms: now_ms(),
            standings: Some(Standings {
                planned_trials: results.design.run_count(),
                arms,
                winner: results.winner().map(str::to_owned),
            }),
            claim: None,
        };
        let page = StoredPage { html, trials };
        Self { summary, page }
    }

    fn add_starting_trial(&mut self, experiment: &Experiment, slot: &TrialSlot) {
        let trials = &mut self.page.trials;
        trials.retain(|(other, ..)| other != slot);
        trials.push((slot.clone(), experiment.id().run(slot), None));
        self.summary.trials = trials.len();
        self.summary.cost = experiment.spent();
        self.summary.saved_at_ms = now_ms();
        self.summary.claim = Some(experiment.claim_name().clone());
    }

    async fn save(&self, store: &Store) -> Result<(), Error> {
        let key = self.summary.id.to_string();
        // The page is stored first, so that every experiment in the list has one.
        store.put(PAGE_KIND, &key, &self.page).await?;
        store.put(SUMMARY_KIND, &key, &self.summary).await?;
        Ok(())
    }
}

/// Stores the results of an experiment that has stopped, replacing any earlier results of it.
///
/// `html` is the rendered page of results.
pub async fn save_experiment(
    store: &Store,
    title: &str,
    results: &ExperimentResults,
    html: String,
) -> Result<(), Error> {
    let experiment = StoredExperiment::new(title, results, html);
    experiment.save(store).await
}

/// Keeps the stored results of a running experiment up to date.
pub struct ExperimentRecorder {
    latest: watch::Sender<Option<StoredExperiment>>,
    /// The earliest time at which the statistics are computed again.
    next_computation: Instant,
}

impl ExperimentRecorder {
    /// Returns a recorder, and the future that stores what it records. That future ends after the
    /// recorder is dropped.
    pub fn new(store: &Store) -> (Self, impl Future<Output = ()>) {
        let (latest, mut receiver) = watch::channel(None::<StoredExperiment>);
        let saving = async move {
            while receiver.changed().await.is_ok() {
                let experiment = receiver.borrow_and_update().clone();
                if let Some(experiment) = experiment
                    && let Err(error) = experiment.save(store).await
                {
                    // If the store keeps failing, then so does the trial, which reports the error.
                    tracing::debug!(%error, "cannot store an experiment's progress");
                }
            }
        };
        let recorder = Self {
            latest,
            next_computation: Instant::now(),
        };
        (recorder, saving)
    }

    /// Records the results so far, and that the trial in `slot` is about to start. `render` makes
    /// the page of results from `title` and the results.
    pub fn record(
        &mut self,
        experiment: &Experiment,
        slot: &TrialSlot,
        title: &str,
        render: impl FnOnce(&str, &ExperimentResults) -> String,
    ) {
        let began = Instant::now();
        let mut recomputed = None;
        if began >= self.next_computation {
            let results = experiment.results();
            let html = render(title, &results);
            recomputed = Some(StoredExperiment::new(title, &results, html));
            self.next_computation = began + began.elapsed() * PAUSE_PER_COMPUTING_TIME;
        }
        self.latest.send_modify(|latest| {
            *latest = recomputed.or(latest.take());
            if let Some(stored) = latest {
                stored.add_starting_trial(experiment, slot);
            }
        });
    }
}
