//! Experiments run the same plans in several ways and compare the results.
//!
//! Each way of running the plans is an *arm*, and one run of one arm on one plan is a *trial*. An
//! experiment file without arms is a *suite*.
//!
//! [`ExperimentDraft`] reads an experiment file and validates it, which gives an [`Experiment`].
//! Running the experiment gives [`ExperimentResults`]. Two more features are built on those steps:
//! [`BundleEvaluation`] decides whether a release bundle passes a suite, and [`TaskMiner`] makes a
//! suite from a repository's commits.

mod bundle_evaluation;
mod design;
mod file;
mod results;
mod runner;
mod schedule;
mod statistics;
mod task_mining;

pub use bundle_evaluation::BundleEvaluation;
pub use design::{ExperimentDesign, MAX_JOBS, ResamplingUnit};
pub use file::{ExperimentFile, grants_in};
pub use results::{
    ArmComparison, ArmResult, CandidateCounts, Difference, EqualBudgetEstimate, ExperimentResults,
    PlanResult, TrialMetrics, TrialState, TrialSummary,
};
pub use runner::{
    ExistingExperimentAction, Experiment, ExperimentDraft, SubmitTarget, TrialEvent, TrialRunner,
};
pub use statistics::ConfidenceInterval;
pub use task_mining::{MinedTask, MiningOutcome, TaskMiner};
