//! The summary that is stored with each run, so that runs can be listed without replaying logs.

use ropewalk_topology::{CanaryObservation, Cost, Run, RunId, TrialSlot, Verdict, text};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const MAX_GOAL_LENGTH: usize = 200;

/// What a list shows of a run. It is rewritten from the run's state with every batch of events.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RunSummary {
    /// The run's id.
    pub run: RunId,
    /// The beginning of the plan's goal.
    pub goal: String,
    /// `None` until the run has finished.
    pub verdict: Option<Verdict>,
    /// Whether a planner has drafted the plan, and the plan has not been run yet.
    #[serde(default)]
    pub drafted: bool,
    /// When the run was created, in milliseconds since the Unix epoch.
    #[serde(rename = "admitted_at_ms")]
    pub created_at_ms: u64,
    /// For how many milliseconds a supervisor has been driving the run. While the run records no
    /// event, its supervisor still advances this, so it can be ahead of the log.
    pub wall_ms: u64,
    /// The moment up to which `wall_ms` counts, in milliseconds since the Unix epoch.
    pub last_at_ms: Option<u64>,
    /// The path of the checkout that the run was started in.
    #[serde(default)]
    pub checkout: String,
    /// The run's place in an experiment, if the run is a trial.
    pub trial: Option<TrialSlot>,
    /// What the run's model calls have cost so far.
    pub cost: Cost,
    /// The run that this one revises or rebases, if any.
    #[serde(default)]
    pub parent: Option<RunId>,
    /// What this run and the runs that led to it have cost, or `None` if it has no parent.
    #[serde(default)]
    pub total_cost: Option<Cost>,
    /// What the run contributes to a release's canary. It is stored in a column of its own, and is
    /// read only through [`Store::canary_observations`](crate::Store::exposures).
    #[serde(skip)]
    pub canary_observation: Option<CanaryObservation>,
}

impl From<&Run> for RunSummary {
    fn from(run: &Run) -> Self {
        Self {
            run: run.id().clone(),
            goal: text::first_line(&run.plan().goal, MAX_GOAL_LENGTH),
            verdict: run.verdict(),
            drafted: run.is_only_drafted(),
            created_at_ms: run.created_at_ms(),
            wall_ms: run.wall_ms(),
            last_at_ms: run.last_at_ms(),
            checkout: run.checkout().display().to_string(),
            trial: run.trial().map(|trial| trial.slot.clone()),
            cost: run.cost(),
            parent: run.parent().cloned(),
            total_cost: run.parent().map(|_| run.total_cost()),
            canary_observation: CanaryObservation::of(run),
        }
    }
}
