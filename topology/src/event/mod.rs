//! Everything that can happen in a run. The log of these events is the run's only state.
//!
//! To add an event, add a variant to [`Event`]. The compiler then names each match that needs a
//! decision about it: two in this file, and one in the reducer.

mod incident;
mod record;

use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use record::EventRecord;

use crate::agent::{AgentEvent, ToolErrorCode, ToolSpec};
use crate::lessons::{InjectedLesson, LessonId};
use crate::merge::{MergedResult, PackageConflict, RejectedPackage};
use crate::{
    AgentOutcome, Assessment, BundleId, CallEnded, CallStarted, CanaryAssignment,
    CandidateComparison, CaptureResult, Change, CheckId, CheckStatus, CommitId, Cost, Derivation,
    Digest, Evaluation, Evidence, Failure, FailureReason, Host, Isolation, Judgement,
    ManagerDirective, PackageId, Plan, RepoPath, ReviewOpinion, SavedConversation, Snapshot,
    TranscriptEntry, TreeId, Trial, Usd, UserMessage, Versions, Violation,
};

/// The version of the stored format. Raise it when an older Ropewalk could not read the log.
pub const EVENT_SCHEMA_VERSION: u32 = 1;

/// What passes from one session to the next under the `handoff` topology.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct HandoffState {
    /// The package that hands over.
    pub from: PackageId,
    /// The commit that holds that package's work.
    pub state: CommitId,
    /// The previous agent's own summary.
    pub summary: Option<String>,
    /// The first of the packages that have not passed, in merge order.
    pub open_packages: Vec<PackageId>,
    /// The visible checks that have not been seen to pass on `state`.
    pub open_checks: Vec<CheckId>,
}

/// What a run starts from. It is fixed when the run is created.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ValidatedRun {
    /// The validated plan. It has no packages if a planner is to draft them.
    pub plan: Arc<Plan>,
    /// The commit that the run's changes are made on.
    pub base: Snapshot,
    /// The root of the checkout that the run was started in.
    pub checkout: PathBuf,
    /// The run's place in an experiment, if it is a trial.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trial: Option<Arc<Trial>>,
    /// The release bundle whose settings are in `plan`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bundle: Option<BundleId>,
    /// The rollout in which the run's outcome counts, if any.
    #[serde(rename = "enrolment", default, skip_serializing_if = "Option::is_none")]
    pub canary_assignment: Option<CanaryAssignment>,
    /// The only lessons that the run may be given, as long as they stay approved. `None` allows
    /// every approved lesson.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memory: Option<Vec<LessonId>>,
    /// The packages that are tried first, after which the run halts with an estimate of its cost.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sample: Vec<PackageId>,
    /// What the run takes over from an earlier run, if it is a revision or a rebase.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub derivation: Option<Arc<Derivation>>,
    /// Whether `base` is a snapshot of the user's uncommitted work, which must never be committed
    /// to the user's branch.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub has_uncommitted_base: bool,
}

/// Something that happened in a run. A [`Digest`] in an event usually names an artifact in the
/// store, and a worker's events are about its own package.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Event {
    // Events of the lead.
    /// The plan was validated and the run was created. This is always the first event.
    #[serde(rename = "run_admitted")]
    RunCreated(ValidatedRun),
    /// A supervisor began to drive the run, or resumed it.
    RunStarted {
        /// A digest of what worktrees contain besides the tree. Evidence from another environment
        /// does not count.
        environment: Digest,
        /// The sandbox level that this supervisor uses.
        isolation: Isolation,
        /// The versions of the programs that this supervisor uses, and the plan's models.
        #[serde(default, skip_serializing_if = "Versions::is_empty")]
        versions: Versions,
    },
    /// The user should know something that does not affect the verdict.
    NoticeGiven {
        /// The message. A run reports each distinct message once.
        text: String,
    },
    /// An MCP server described its tools. Agents get these descriptions for the rest of the run.
    McpToolsPinned {
        /// The server's name in the plan.
        server: String,
        /// The listed tools that the server has, under the names by which they are offered.
        tools: Vec<ToolSpec>,
    },
    /// A worker's actor panicked.
    WorkerPanicked {
        /// The package that the worker was working on.
        package: PackageId,
        /// The panic's message.
        message: String,
    },
    /// The supervisor did not run for a while, after Ctrl-Z or while its machine was suspended.
    SupervisorPaused {
        /// The length of the pause, which does not count as the run's time.
        paused_ms: u64,
    },
    /// The previous supervisor exited without recording why, as after a crash or a kill. The next
    /// process that writes to the log records this, if that supervisor outlived its last event.
    SupervisorLost {
        /// When that supervisor was last known to be running, in milliseconds since the Unix epoch.
        last_seen_at_ms: u64,
    },
    /// The supervisor was told to stop. The run can be resumed.
    RunInterrupted,
    /// The user cancelled the run for good.
    RunCancelled,
    /// The user changed the run's limits.
    LimitsAmended {
        /// The new budget for the whole run.
        usd_micros: Usd,
        /// The new number of attempts for each package.
        attempts: u32,
    },
    /// The user asked for checks to be run again. No agent is launched for that.
    ChecksReopened {
        /// The checks whose evidence is discarded.
        checks: Vec<CheckId>,
    },
    /// The user let every command of the run reach more hosts.
    HostsGranted {
        /// The hosts that are added to `sandbox.network`.
        hosts: Vec<Host>,
        /// The checks whose evidence is discarded, because they were refused a host.
        checks: Vec<CheckId>,
    },
    /// The operator accepted a result that exceeds the plan's risk class.
    RiskApproved {
        /// The tree of that result. The approval holds for no other.
        tree: TreeId,
    },
    /// The user accepted a package's last change, including any conflict markers in it.
    AllowlistAmended {
        /// The package whose change is accepted.
        package: PackageId,
        /// The paths that are added to the package's allowlist.
        paths: Vec<RepoPath>,
        /// The [`Run::approval_digest`](crate::Run::approval_digest) of the change that the user
        /// saw. Older logs lack it.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        reviewed: Option<Digest>,
    },
    /// The user answered an agent's question.
    QuestionAnswered {
        /// The package whose agent asked.
        package: PackageId,
        /// The text that the next attempt's prompt includes. It is empty if the user approved
        /// without giving an answer.
        answer: String,
        /// The paths that the agent asked for and the user grants.
        paths: Vec<RepoPath>,
        /// The [`Run::approval_digest`](crate::Run::approval_digest) of the question that the user
        /// saw. Older logs lack it.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        reviewed: Option<Digest>,
    },
    /// The user said something to a package's agent.
    MessageSent(UserMessage),
    /// The user changed a package's files by hand.
    ChangeSubmitted {
        /// The package whose change is replaced.
        package: PackageId,
        /// The agent's earlier edits and the user's edits together.
        change: Arc<Change>,
    },
    /// The user stopped one package. The others continue.
    PackageCancelled {
        /// The package that fails because of this.
        package: PackageId,
    },
    /// The user let the run go on without these packages, and without those that need them.
    PackagesDropped {
        /// The packages that the user named.
        packages: Vec<PackageId>,
    },
    /// The run goes on without these `optional` packages, and without those that need them.
    OptionalPackagesDropped {
        /// The packages that failed.
        packages: Vec<PackageId>,
    },
    /// These packages are taken up again, because the user has sent a message or a change.
    PackagesReopened {
        /// The packages, in merge order.
        packages: Vec<PackageId>,
    },
    /// The lead is about to create the branch of a verified run.
    PublishStarted {
        /// The name of the branch.
        branch: String,
        /// The signed copy of the merged work, which has the same tree and takes its place.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        signed: Option<Snapshot>,
    },
    /// The verdict is final, unless the user amends the run.
    RunFinished,

    // Events of a worker.
    /// An agent is about to be launched on the package.
    AttemptStarted {
        /// The base, with the changes of the package's ancestors merged onto it.
        start: CommitId,
        /// The same as `start`, plus any earlier edits that the agent continues from.
        worktree: CommitId,
        /// The agent's prompt.
        #[serde(rename = "brief")]
        prompt: Digest,
        /// How many of the user's messages to the package are in the prompt.
        #[serde(default, skip_serializing_if = "crate::is_default")]
        messages: usize,
        /// The agent's name, if the package has a list of agents.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        agent: Option<String>,
    },
    /// The built-in agent continues its conversation from an earlier run.
    ConversationInherited {
        /// Every step of that conversation.
        steps: Vec<AgentEvent>,
    },
    /// The agent's output shows that the sandbox refused some of its writes.
    WritesRefused {
        /// The protected paths that the output names.
        paths: Vec<RepoPath>,
    },
    /// The agent's program has ended, and its conversation was stored for a later launch.
    ConversationSaved(SavedConversation),
    /// The agent ended, and its worktree was captured.
    AttemptEnded {
        /// How the agent ended.
        #[serde(rename = "ending")]
        outcome: AgentOutcome,
        /// What was found in the worktree.
        capture: CaptureResult,
        /// What the agent printed.
        output: Digest,
        /// The agent's final message. It is only a claim, and never reaches the evaluator.
        summary: Option<String>,
    },
    /// The change is within the allowlist, and goes on to its checks.
    ChangeAccepted,
    /// The attempt was interrupted through no fault of the agent, and does not count toward
    /// `limits.attempts`.
    AttemptVoided,
    /// The attempt failed, either before its checks or on one of them.
    AttemptFailed {
        /// Why the attempt failed.
        failure: Failure,
        /// The changed paths that the package may not write.
        violations: Vec<Violation>,
    },
    /// The changes that this package needs cannot be merged. The merge gate will put them in order.
    PackageBlocked {
        /// The packages whose changes conflict.
        conflict: PackageConflict,
    },
    /// The package's change passed its checks.
    PackagePassed,
    /// The package received the previous package's work, under the `handoff` topology.
    HandedOver(HandoffState),
    /// A round of candidates began for the package.
    CandidatesOpened,
    /// The round of candidates ended.
    CandidateChosen {
        /// The chosen candidate's number, which counts from 1.
        number: u32,
        /// Each candidate's result, in the order of their numbers.
        results: Vec<Assessment>,
    },
    /// A round of the review of the package's change ended.
    ReviewSettled {
        /// Whether the revision replaces the original.
        adopted: bool,
        /// Whether another round follows. An adopted revision is then reviewed in its turn, and
        /// a discarded revision is made again.
        #[serde(default, skip_serializing_if = "crate::is_default")]
        continues: bool,
        /// Why the revision was discarded, if it failed or its evidence was worse.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        failure: Option<Failure>,
    },

    // Events of a planner, a manager, a reviewer or a judge.
    /// A read-only agent is about to be asked a question.
    ConsultationStarted {
        /// The commit that the agent can read.
        commit: CommitId,
        /// The agent's prompt.
        #[serde(rename = "brief")]
        prompt: Digest,
    },
    /// The read-only agent ended.
    ConsultationEnded {
        /// How the agent ended.
        #[serde(rename = "ending")]
        outcome: AgentOutcome,
        /// What the agent printed.
        output: Digest,
    },
    /// The read-only agent's answer was not valid.
    AnswerRefused {
        /// What is wrong with the answer.
        #[serde(rename = "fault")]
        reason: String,
    },
    /// The planner's draft was validated.
    PlanDrafted {
        /// The run's plan with the draft applied to it.
        plan: Arc<Plan>,
        /// The draft as a plan file.
        file: Digest,
    },
    /// The planner decided which packages get a revision's feedback.
    FeedbackRouted {
        /// The packages, each of which may also change nothing.
        packages: Vec<PackageId>,
    },
    /// The manager decided which packages get an attempt next.
    DirectiveGiven(ManagerDirective),
    /// The reviewer gave its opinion of a package's change.
    ReviewGiven(ReviewOpinion),
    /// The comparison of a package's equally good candidates ended.
    CandidatesCompared(CandidateComparison),
    /// The judge gave its opinion of the merged work.
    JudgeRuled(Judgement),

    // Events of a planner or a worker, before its first prompt.
    /// Lessons from earlier runs were chosen for the session's prompts.
    #[serde(rename = "lessons_served")]
    LessonsInjected {
        /// The lessons, in the order in which the prompt lists them.
        lessons: Vec<InjectedLesson>,
    },

    // Events of any session that has an agent.
    /// The agent said something, or called a tool. Long texts are shortened.
    Transcript(TranscriptEntry),
    /// An agent that is a program called a tool at the gateway's MCP endpoint.
    McpCallStarted {
        /// The call's number, which counts from 1 in each launch.
        number: u32,
        /// The tool and its subject, on one line.
        title: String,
        /// The call's arguments, as JSON.
        arguments: Digest,
    },
    /// A call at the gateway's MCP endpoint was answered, or refused.
    McpCallEnded {
        /// The call's number.
        number: u32,
        /// The name of the tool.
        tool: String,
        /// Why the call did not succeed, if it did not.
        error: Option<ToolErrorCode>,
        /// The text that the agent was sent.
        output: Digest,
        /// How long the call took.
        duration_ms: u64,
    },
    /// The gateway is about to forward a call to a model.
    CallStarted(CallStarted),
    /// A call to a model ended, and its cost is known.
    CallEnded(CallEnded),
    /// A command agent added lines to its usage file.
    UsageReported {
        /// The sum of the new lines.
        cost: Cost,
        /// How much of the usage file has been counted, so that a resumed run counts each line
        /// once. It is 0 when the agent has overwritten the file.
        read_bytes: u64,
    },
    /// An agent CLI with its own sign-in reported what it has spent.
    CostReported {
        /// The amount that is added to the session's cost.
        cost: Cost,
    },

    // Events of any session.
    /// A check is about to be run.
    CheckStarted {
        /// The check's id in the plan.
        check: CheckId,
        /// The tree that the check runs on.
        tree: TreeId,
    },
    /// A check ended with this evidence.
    CheckFinished(Evidence),
    /// A check was stopped without a result, because the merge gate no longer needed one.
    CheckStopped {
        /// The check's id in the plan.
        check: CheckId,
        /// The tree that the check was running on.
        tree: TreeId,
    },
    /// Something that no package can fix keeps the run from continuing. The run can be resumed.
    RunHalted {
        /// An explanation for the user.
        cause: String,
        /// The output of the command that failed, if there was one.
        output: Option<Digest>,
    },

    // Events of the merge gate.
    /// The gate ran a check on a prefix of the packages, to find the one that broke the check.
    BisectionStepped {
        /// The check that is being bisected.
        check: CheckId,
        /// The number of packages in the prefix.
        packages: usize,
        /// The last package of the prefix, or `None` for the base.
        last: Option<PackageId>,
        /// The check's status on the prefix, compared with the base.
        #[serde(rename = "colour")]
        status: CheckStatus,
    },
    /// Packages that had passed have to be retried, because of a check on the merged work. The lead
    /// records this too, after the gate has closed, to send the judge's objection back.
    PackagesSentBack {
        /// Each package, with the reason.
        blamed: Vec<RejectedPackage>,
    },
    /// A package has to be redone on top of the packages that it conflicts with.
    ConflictOrdered {
        /// The packages whose changes conflict.
        conflict: PackageConflict,
    },
    /// The gate has finished, and the evaluator comes next.
    GateClosed {
        /// The merged work, or `None` if nothing was merged.
        #[serde(rename = "joined")]
        merged: Option<MergedResult>,
    },

    // Events of the evaluator.
    /// The evaluator reached its verdict.
    VerdictGiven(Evaluation),

    /// A step of the built-in agent, which has a `kind` of its own. Serde requires this variant to
    /// be the last.
    #[serde(untagged)]
    Agent(AgentEvent),
}

/// The part of a run in which an event can be recorded.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Timing {
    /// The event creates, starts or resumes the run.
    Start,
    /// The user asked for the event, so it can be recorded while no supervisor drives the run.
    UserRequest,
    /// The event can happen from the run's start until the run finishes.
    WhileRunning,
    /// The event can happen from the run's start until the merge gate closes.
    BeforeGateCloses,
    /// The event can happen from the closing of the merge gate until the run finishes.
    AfterGateCloses,
}

impl Event {
    /// Returns the stored text that goes with this event, such as a prompt or a command's output.
    pub fn artifact(&self) -> Option<Digest> {
        match self {
            Self::AttemptStarted { prompt, .. } | Self::ConsultationStarted { prompt, .. } => {
                Some(*prompt)
            }
            Self::AttemptEnded { output, .. }
            | Self::ConsultationEnded { output, .. }
            | Self::CheckFinished(Evidence { output, .. }) => Some(*output),
            Self::PlanDrafted { file, .. } => Some(*file),
            Self::McpCallStarted { arguments, .. } => Some(*arguments),
            Self::McpCallEnded { output, .. } => Some(*output),
            Self::RunHalted { output, .. } => *output,
            Self::Agent(event) => event.artifact(),
            // The output of any other failure belongs to the attempt or the check that produced it.
            Self::AttemptFailed { failure, .. } => failure
                .output
                .filter(|_| failure.reason == FailureReason::SetupFailed),
            Self::RunCreated(_)
            | Self::RunStarted { .. }
            | Self::NoticeGiven { .. }
            | Self::McpToolsPinned { .. }
            | Self::WorkerPanicked { .. }
            | Self::SupervisorPaused { .. }
            | Self::SupervisorLost { .. }
            | Self::RunInterrupted
            | Self::RunCancelled
            | Self::LimitsAmended { .. }
            | Self::ChecksReopened { .. }
            | Self::HostsGranted { .. }
            | Self::RiskApproved { .. }
            | Self::AllowlistAmended { .. }
            | Self::QuestionAnswered { .. }
            | Self::MessageSent(_)
            | Self::ChangeSubmitted { .. }
            | Self::PackageCancelled { .. }
            | Self::PackagesDropped { .. }
            | Self::OptionalPackagesDropped { .. }
            | Self::PackagesReopened { .. }
            | Self::ConversationInherited { .. }
            | Self::FeedbackRouted { .. }
            | Self::PublishStarted { .. }
            | Self::RunFinished
            | Self::WritesRefused { .. }
            | Self::ConversationSaved(_)
            | Self::ChangeAccepted
            | Self::AttemptVoided
            | Self::PackageBlocked { .. }
            | Self::PackagePassed
            | Self::HandedOver(_)
            | Self::CandidatesOpened
            | Self::CandidateChosen { .. }
            | Self::ReviewSettled { .. }
            | Self::AnswerRefused { .. }
            | Self::DirectiveGiven(_)
            | Self::ReviewGiven(_)
            | Self::CandidatesCompared(_)
            | Self::JudgeRuled { .. }
            | Self::LessonsInjected { .. }
            | Self::Transcript(_)
            | Self::CallStarted(_)
            | Self::CallEnded(_)
            | Self::UsageReported { .. }
            | Self::CostReported { .. }
            | Self::CheckStarted { .. }
            | Self::CheckStopped { .. }
            | Self::BisectionStepped { .. }
            | Self::PackagesSentBack { .. }
            | Self::ConflictOrdered { .. }
            | Self::GateClosed { .. }
            | Self::VerdictGiven(_) => None,
        }
    }

    /// Returns whether the user asked for this event. Such an event may be recorded while no
    /// supervisor drives the run.
    pub fn is_user_request(&self) -> bool {
        self.timing() == Timing::UserRequest
    }

    /// Returns the part of a run in which the reducer accepts this event.
    pub(crate) fn timing(&self) -> Timing {
        match self {
            Self::RunCreated(_) | Self::RunStarted { .. } => Timing::Start,

            Self::RunCancelled
            | Self::LimitsAmended { .. }
            | Self::ChecksReopened { .. }
            | Self::HostsGranted { .. }
            | Self::RiskApproved { .. }
            | Self::AllowlistAmended { .. }
            | Self::MessageSent(_)
            | Self::ChangeSubmitted { .. }
            | Self::PackageCancelled { .. }
            | Self::PackagesDropped { .. }
            | Self::QuestionAnswered { .. } => Timing::UserRequest,

            Self::RunInterrupted
            | Self::PackagesReopened { .. }
            | Self::PackagesSentBack { .. }
            | Self::RunHalted { .. }
            | Self::SupervisorPaused { .. }
            | Self::SupervisorLost { .. }
            | Self::WorkerPanicked { .. }
            | Self::NoticeGiven { .. }
            | Self::McpToolsPinned { .. }
            | Self::McpCallStarted { .. }
            | Self::McpCallEnded { .. }
            | Self::Transcript(_)
            | Self::CallStarted(_)
            | Self::CallEnded(_)
            | Self::UsageReported { .. }
            | Self::CostReported { .. }
            | Self::ConsultationStarted { .. }
            | Self::ConsultationEnded { .. }
            | Self::AnswerRefused { .. }
            | Self::Agent(_) => Timing::WhileRunning,

            Self::PlanDrafted { .. }
            | Self::FeedbackRouted { .. }
            | Self::OptionalPackagesDropped { .. }
            | Self::ConversationInherited { .. }
            | Self::DirectiveGiven(_)
            | Self::LessonsInjected { .. }
            | Self::AttemptStarted { .. }
            | Self::WritesRefused { .. }
            | Self::ConversationSaved(_)
            | Self::AttemptEnded { .. }
            | Self::ChangeAccepted
            | Self::AttemptVoided
            | Self::AttemptFailed { .. }
            | Self::PackageBlocked { .. }
            | Self::PackagePassed
            | Self::HandedOver(_)
            | Self::CandidatesOpened
            | Self::CandidatesCompared(_)
            | Self::CandidateChosen { .. }
            | Self::ReviewGiven(_)
            | Self::ReviewSettled { .. }
            | Self::CheckStarted { .. }
            | Self::CheckFinished(_)
            | Self::CheckStopped { .. }
            | Self::BisectionStepped { .. }
            | Self::ConflictOrdered { .. }
            | Self::GateClosed { .. } => Timing::BeforeGateCloses,

            Self::JudgeRuled { .. }
            | Self::VerdictGiven(_)
            | Self::PublishStarted { .. }
            | Self::RunFinished => Timing::AfterGateCloses,
        }
    }
}
