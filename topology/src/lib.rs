//! The rules of one Ropewalk run.
//!
//! The modules form four layers, and each layer uses only those before it:
//!
//! First come the plan and the data that events carry: `graph`, `plan`, `junit`, `evidence`,
//! `lessons`, `agent`, `attempt`, `merge`, `review`, `judgement`, `verdict`, `bundle` and `trial`.
//!
//! Second comes [`Event`], which lists everything that can happen in a run.
//!
//! Third comes [`Run`], the state that the reducer builds from events, which also says what to do
//! next.
//!
//! Last comes the code that reads a run: [`prompts`], the merge [`gate`], the evaluator and the
//! [`Report`].
//!
//! Nothing here reads a clock, a disk or a repository, so any run can be replayed from its log.

pub mod agent;
mod attempt;
mod bundle;
mod derivation;
mod evaluator;
mod event;
mod evidence;
pub mod gate;
mod graph;
mod graph_outline;
mod judgement;
mod junit;
pub mod lessons;
mod merge;
mod plan;
pub mod prompts;
mod refused_writes;
mod report;
mod review;
mod run;
mod saved_conversation;
mod trial;
mod usage_file;
mod user_message;
mod verdict;
mod versions;

// Plans, events and reports are made of these types, so their users need no second dependency.
pub use ropewalk_types::*;

pub use attempt::{AgentOutcome, CaptureResult, Change, Failure, FailureReason};
pub use bundle::{BundleId, CanaryAssignment, CanaryObservation};
pub use derivation::{Derivation, EarlierRun, InheritedWork, Revision, RevisionRequest};
pub use evaluator::{EVALUATOR_VERSION, EvaluationInput, EvaluatorObservations, Verified};
pub use event::{EVENT_SCHEMA_VERSION, Event, EventRecord, HandoffState, ValidatedRun};
pub use evidence::{
    CheckOutcome, CheckOverlap, CheckStatus, Evidence, RefusedAccess, Sample, TestSummary,
    says_test_is_missing,
};
pub use graph::{Edge, EdgeKind, Graph};
pub use graph_outline::{Dependency, OutlineEntry};
pub use judgement::{CriterionAnswer, Judgement, JudgementError};
pub use junit::{
    JunitError, MAX_REPORT_BYTES, TestBaseline, TestComparison, TestList, TestResult, TestResults,
    TestRun,
};
pub use plan::{
    Agent, AgentKind, Allowlist, Assignee, BaseCommit, Check, ContentFilter, Criterion, Expect,
    Item, JudgeSetting, LayeredPlan, Limits, MAX_SOURCE_BYTES, ManagerDirective, McpServer,
    McpTransport, Overlap, Package, Plan, PromptPart, PromptSettings, RiskClass, SettingsError,
    SettingsFile, SettingsLayer, SettingsOrigin, Topology, Violation, WriteDenial, plan_schema,
};
pub use prompts::{ConflictDiffs, LastAttempt};
pub use report::{AgentReport, CandidatesReport, CheckReport, PackageReport, Report, TestCounts};
pub use review::{CandidateComparison, ReviewOpinion};
pub use run::{
    Approval, ApprovalError, Attempt, CostEstimate, DerivationError, IllegalEvent, LeadAction,
    LimitsChange, PackagePhase, PackageState, PackageStatus, ReviewProgress, Run, SampleError,
    SessionOutcome, Steering, SteeringError, StopReason, TransitionError, WorkerAction,
};
pub use saved_conversation::SavedConversation;
pub use trial::{ExperimentId, ResolvedBases, Trial, TrialSlot};
pub use usage_file::{UsageTotal, read_usage};
pub use user_message::UserMessage;
pub use verdict::{
    Assessment, CriterionResult, Evaluation, EvaluatorGate, EvaluatorGateResult, Finding, Verdict,
};
pub use versions::Versions;

/// Used with `skip_serializing_if`, so that adding a field does not change the stored form of
/// records that do not use the field.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
