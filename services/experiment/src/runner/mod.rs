//! Prepares an experiment and runs its trials.
//!
//! The runner stores no progress of its own. A trial's run id is derived from the experiment's id,
//! so a resumed experiment finds its earlier trials in the store and measures their logs again.

mod draft;
mod experiment;
mod plan_matrix;
mod queue;
mod trials;

use ropewalk_actors::Error;
use ropewalk_runs::StoredRun;
use ropewalk_store::Store;
use ropewalk_topology::RunId;

pub use self::draft::{ExistingExperimentAction, ExperimentDraft};
pub use self::experiment::{Experiment, TrialEvent};
pub use self::queue::SubmitTarget;
pub use self::trials::TrialRunner;

/// Returns a trial's run and its log, or `None` if the trial has not started.
pub(crate) async fn load_trial(store: &Store, run: &RunId) -> Result<Option<StoredRun>, Error> {
    if store.runs_with_prefix(run.as_str()).await?.is_empty() {
        return Ok(None);
    }
    Ok(Some(StoredRun::load(store, run).await?))
}
