//! A run's state, which one reducer builds from events for live runs, `resume` and `show` alike.

mod agent_list;
mod alternatives;
mod amendments;
mod candidates;
mod commit_message;
mod completion;
mod conversations;
mod derived;
mod dropping;
mod error;
mod evidence;
mod host_grants;
mod injected_lessons;
mod lesson_proposals;
mod mcp_tools;
mod notes;
mod objections;
mod package_state;
mod plan_changes;
mod policy;
mod recheck;
mod reducer;
mod retries;
mod reviews;
mod risk_approval;
mod sample;
mod saved_conversations;
mod schedule;
mod sessions;
mod status;
mod steering;

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use fixedbitset::FixedBitSet;

pub use amendments::{Approval, ApprovalError, LimitsChange};
pub(crate) use commit_message::SUBJECT_PREFIX;
pub use derived::DerivationError;
pub use error::{IllegalEvent, TransitionError};
pub use package_state::{Attempt, PackagePhase, PackageState};
pub use reviews::ReviewProgress;
pub use sample::{CostEstimate, SampleError};
pub use schedule::{LeadAction, PackageChecks, WorkerAction};
pub use status::{PackageStatus, SessionOutcome};
pub use steering::{Steering, SteeringError};

use self::completion::Closing;
use self::lesson_proposals::LessonTracker;
use self::objections::Objection;
use self::package_state::candidate_index;
use self::plan_changes::ManagerState;
use self::sample::OpenSample;
use self::sessions::Session;
use crate::agent::{Conversation, ToolSpec};
use crate::evidence::CheckCache;
use crate::graph::Graph;
use crate::lessons::LessonId;
use crate::{
    Allowlist, BundleId, CanaryAssignment, CanaryObservation, Cost, Digest, Isolation, Judgement,
    Limits, PackageId, Plan, Role, RunId, SavedConversation, Snapshot, TreeId, Trial, ValidatedRun,
    Versions,
};

/// The state of a run after some prefix of its log.
#[derive(Debug, Clone)]
pub struct Run {
    id: RunId,
    validated: ValidatedRun,
    created_at_ms: u64,
    /// The plan's limits, as the user has amended them.
    limits: Limits,
    pub(crate) graph: Graph,
    /// The state of each package, in plan order.
    pub(crate) packages: Vec<PackageState>,
    pub(crate) evidence: CheckCache,
    /// The results that agents asked for with `run_check`. No verdict rests on them.
    advisory_evidence: CheckCache,
    /// The tools of each MCP server that has described them, by the server's name.
    pinned_tools: HashMap<String, Vec<ToolSpec>>,
    check_runs: u64,
    sessions: HashMap<Role, Session>,
    conversations: HashMap<Role, Conversation>,
    /// The latest conversation of each session whose agent is a program.
    saved_conversations: HashMap<Role, SavedConversation>,
    cost: Cost,
    /// The latest epoch, or `None` until a supervisor has started the run.
    epoch: Option<Epoch>,
    /// The time that earlier epochs took.
    earlier_ms: u64,
    /// The weakest sandbox level of any epoch.
    isolation: Option<Isolation>,
    versions: Versions,
    notices: Vec<String>,
    incident: Option<String>,
    stop_reason: Option<StopReason>,
    /// `None` unless only the packages of the run's sample may start.
    sample: Option<OpenSample>,
    manager: ManagerState,
    /// Whether the plan was drafted in the latest epoch.
    has_just_drafted: bool,
    /// Whether a revision's feedback has been given to packages.
    is_feedback_routed: bool,
    /// The judge's opinions by tree, so that resuming a run cannot get a rejection reconsidered.
    judgements: HashMap<TreeId, Judgement>,
    /// The judge's objections that were sent back, oldest first.
    pub(crate) objections: Vec<Objection>,
    /// The latest result that the operator has accepted although it exceeds the risk class.
    approved_tree: Option<TreeId>,
    pub(crate) closing: Option<Closing>,
    lesson_tracker: LessonTracker,
}

/// The period during which one supervisor process drives the run.
#[derive(Debug, Clone, Copy)]
struct Epoch {
    environment: Digest,
    started_at_ms: u64,
    last_at_ms: u64,
}

/// Why no more work is started.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum StopReason {
    /// The user cancelled the run, which cannot be undone.
    Cancelled,
    /// Something that no package can fix went wrong. The run can be resumed.
    Halted {
        /// An explanation for the user.
        cause: String,
        /// The output of the command that failed, if there was one.
        output: Option<Digest>,
    },
}

impl Run {
    fn new(id: RunId, validated: ValidatedRun, created_at_ms: u64) -> Option<Self> {
        Some(Self {
            id,
            created_at_ms,
            limits: validated.plan.limits,
            graph: validated.plan.graph()?,
            packages: vec![PackageState::default(); validated.plan.packages.len()],
            lesson_tracker: LessonTracker::new(&validated.plan),
            sample: OpenSample::new(&validated.plan, &validated.sample),
            validated,
            evidence: CheckCache::default(),
            advisory_evidence: CheckCache::default(),
            pinned_tools: HashMap::new(),
            check_runs: 0,
            sessions: HashMap::new(),
            conversations: HashMap::new(),
            saved_conversations: HashMap::new(),
            cost: Cost::ZERO,
            epoch: None,
            earlier_ms: 0,
            isolation: None,
            versions: Versions::default(),
            notices: Vec::new(),
            incident: None,
            stop_reason: None,
            manager: ManagerState::default(),
            has_just_drafted: false,
            is_feedback_routed: false,
            judgements: HashMap::new(),
            objections: Vec::new(),
            approved_tree: None,
            closing: None,
        })
    }

    /// Returns the run's id.
    pub fn id(&self) -> &RunId {
        &self.id
    }

    /// Returns the current plan, including what a planner or a manager has added.
    pub fn plan(&self) -> &Arc<Plan> {
        &self.validated.plan
    }

    /// Returns the commit that the run's changes are made on.
    pub fn base(&self) -> &Snapshot {
        &self.validated.base
    }

    /// Returns the root of the checkout that the run was started in.
    pub fn checkout(&self) -> &Path {
        &self.validated.checkout
    }

    /// Returns the run's place in an experiment, if it is a trial.
    pub fn trial(&self) -> Option<&Trial> {
        self.validated.trial.as_deref()
    }

    /// Returns the release bundle whose settings the run uses, if any.
    pub fn bundle(&self) -> Option<BundleId> {
        self.validated.bundle
    }

    /// Returns the rollout in which the run's outcome counts, if any.
    pub fn canary_assignment(&self) -> Option<CanaryAssignment> {
        self.validated.canary_assignment
    }

    /// Describes the run's first violation of ownership, protection or a secret, even if that
    /// violation was prevented or corrected.
    pub fn incident(&self) -> Option<&str> {
        self.incident.as_deref()
    }

    /// Returns the only lessons that the run may be given, or `None` if it may be given any
    /// approved lesson.
    pub fn memory(&self) -> Option<&[LessonId]> {
        self.validated.memory.as_deref()
    }

    /// Returns when the run was created, in milliseconds since the Unix epoch.
    pub fn created_at_ms(&self) -> u64 {
        self.created_at_ms
    }

    /// Returns the plan's limits, with the user's amendments.
    pub fn limits(&self) -> Limits {
        self.limits
    }

    /// Returns a package's state. Panics if the plan has no such package.
    pub fn package_state(&self, package: &PackageId) -> &PackageState {
        &self.packages[self.plan().index_of(package)]
    }

    /// Returns the state of a worker, a candidate or a reviser, and `None` for any other role.
    pub fn role_state(&self, role: &Role) -> Option<&PackageState> {
        let state = &self.packages[self.plan().packages.get_index_of(role.package()?)?];
        match role {
            Role::Worker(_) => Some(state),
            Role::Candidate(_, number) => state.candidates.get(candidate_index(*number)),
            Role::Reviser(_) => state.revision.as_deref(),
            _ => None,
        }
    }

    /// Returns whether a package may pass without a change of its own. That is so if it was only
    /// offered a revision's feedback, or if a shared session changed its files while it worked on
    /// an earlier package. It is also so if the judge objects to a package whose work is all in an
    /// earlier run, because the objection may turn out to concern another package.
    pub fn may_change_nothing(&self, id: &PackageId) -> bool {
        let is_objection_to_earlier_work = self.derivation().is_some()
            && self.objection_to(id).is_some()
            && !self.package_state(id).has_own_change();
        if self.unaddressed_feedback().is_some() || is_objection_to_earlier_work {
            return true;
        }
        let plan = self.plan();
        let writes = &plan.packages[id].writes;
        let did_its_work = |ancestor: &PackageId| {
            let own = &plan.packages[ancestor].writes;
            self.package_state(ancestor)
                .changed_paths()
                .any(|changed| writes.contains(&changed.path) && !own.contains(&changed.path))
        };
        plan.topology.rules().shares_session && self.ancestors(id).iter().any(did_its_work)
    }

    /// Returns a package's allowlist, including the paths that the user has approved.
    pub fn allowlist(&self, package: &PackageId) -> Allowlist<'_> {
        Allowlist::new(self.plan(), package, &self.package_state(package).approved)
    }

    /// Returns the packages whose changes this package starts from, in merge order.
    pub fn ancestors(&self, package: &PackageId) -> Vec<PackageId> {
        self.ids(self.graph.ancestors(self.plan().index_of(package)))
    }

    /// Returns whether any other package cannot do without this one.
    pub fn has_dependents(&self, package: &PackageId) -> bool {
        self.graph
            .with_dependents(&self.index_set([package]))
            .count_ones(..)
            > 1
    }

    /// Returns how often checks were executed, not counting executions at base.
    pub fn check_runs(&self) -> u64 {
        self.check_runs
    }

    /// Returns how long supervisors have driven this run. Time without a supervisor does not count.
    pub fn wall_ms(&self) -> u64 {
        self.earlier_ms
            + self.epoch.map_or(0, |epoch| {
                epoch.last_at_ms.saturating_sub(epoch.started_at_ms)
            })
    }

    /// Returns the moment up to which [`Self::wall_ms`] counts, in milliseconds since the Unix
    /// epoch.
    pub fn last_at_ms(&self) -> Option<u64> {
        self.epoch.map(|epoch| epoch.last_at_ms)
    }

    /// Returns the weakest sandbox level that the run has used, or `None` until it has started.
    pub fn isolation(&self) -> Option<Isolation> {
        self.isolation
    }

    /// Returns every version that the run has used so far, including the models that it has called.
    pub fn versions(&self) -> &Versions {
        &self.versions
    }

    /// Returns each distinct notice, oldest first.
    pub fn notices(&self) -> &[String] {
        &self.notices
    }

    /// Returns why the run starts no more work, if it was cancelled or halted.
    pub fn stop_reason(&self) -> Option<&StopReason> {
        self.stop_reason.as_ref()
    }

    /// Returns whether the user has cancelled the run, even if it has not finished yet.
    pub fn is_cancelled(&self) -> bool {
        self.stop_reason == Some(StopReason::Cancelled)
    }

    /// Returns whether a supervisor has anything left to do.
    pub fn is_resumable(&self) -> bool {
        self.verdict().is_none() || matches!(self.stop_reason, Some(StopReason::Halted { .. }))
    }

    /// Returns the name for the run's branch, which is `ropewalk/<words of the goal>-<short run
    /// id>`.
    pub fn branch_name(&self) -> String {
        let first_line = self.plan().goal.lines().next();
        let goal = first_line.unwrap_or_default().to_lowercase();
        let words = goal
            .split(|c: char| !c.is_alphanumeric())
            .filter(|word| !word.is_empty());
        let mut name = String::new();
        for word in words {
            if !name.is_empty() && name.len() + word.len() > 40 {
                break;
            }
            name += &word[..word.floor_char_boundary(40)];
            name.push('-');
        }
        format!("ropewalk/{name}{}", self.id.short())
    }

    /// Returns the current dependency graph.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// Converts a set of package indexes to ids, in merge order.
    pub(crate) fn ids(&self, packages: &FixedBitSet) -> Vec<PackageId> {
        self.graph
            .in_order(packages)
            .into_iter()
            .map(|index| self.plan().id_at(index).clone())
            .collect()
    }

    /// Converts package ids to a set of indexes.
    pub(crate) fn index_set<'a>(
        &self,
        packages: impl IntoIterator<Item = &'a PackageId>,
    ) -> FixedBitSet {
        let mut set = FixedBitSet::with_capacity(self.packages.len());
        set.extend(packages.into_iter().map(|id| self.plan().index_of(id)));
        set
    }

    pub(crate) fn packages_where(&self, wanted: impl Fn(&PackageState) -> bool) -> FixedBitSet {
        self.packages
            .iter()
            .enumerate()
            .filter(|(_, state)| wanted(state))
            .map(|(index, _)| index)
            .collect()
    }
}

impl CanaryObservation {
    /// Summarizes a run for its rollout. Returns `None` if the run is not part of a rollout.
    pub fn of(run: &Run) -> Option<Self> {
        Some(Self {
            canary_assignment: run.canary_assignment()?,
            run: run.id().clone(),
            bundle: run.bundle(),
            verdict: run.verdict(),
            incident: run.incident().map(str::to_owned),
        })
    }
}
