//! The resources that the actors of one run share. The evaluator alone has no access to them.

mod earlier_runs;
mod lessons;
mod services;
mod slots;
mod worktrees;

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use dashmap::DashMap;
use ropewalk_agent_clis::UsageLimits;
use ropewalk_gateway::Gateway;
use ropewalk_git::{CommitTime, GitError, Repository};
use ropewalk_topology::{
    AgentOutcome, Digest, Event, Plan, RedactedOutput, Role, Run, Sample, Snapshot,
};
use ropewalk_worktrees::Worktrees;
use tokio::sync::{Mutex, OnceCell};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::Span;

use self::earlier_runs::EarlierSteps;
pub(crate) use self::lessons::LessonProvider;
pub(crate) use self::slots::Slots;
pub(crate) use self::worktrees::WorktreeOutcome;
use crate::error::{Abort, Error};
use crate::hidden_files::HiddenFiles;
use crate::journal::Journal;
use crate::live_state::LiveState;

/// The run halts once its agents have given up on a rate limit this many times for each slot.
const MAX_THROTTLED_PER_SLOT: u32 = 3;

pub(crate) struct Context {
    /// The commit that the run starts from.
    pub base: Snapshot,
    /// The time of every git commit that the run creates. See [`commit_time`].
    pub commit_time: CommitTime,
    pub journal: Arc<Journal>,
    pub live_state: Arc<LiveState>,
    pub repository: Repository,
    pub worktrees: Worktrees,
    pub hidden_files: HiddenFiles,
    pub gateway: Gateway,
    pub usage_limits: UsageLimits,
    /// Stops every agent and every check. It is a token and not a message, because it has to reach
    /// actors while they are waiting for a process inside a handler.
    pub stop: CancellationToken,
    /// Stops the preflight checks, once the run is ending and their warnings would come too late.
    pub stop_preflight: CancellationToken,
    /// Tasks outside the actors that must end before the run does.
    pub background_tasks: TaskTracker,
    /// One lock for each check's input hash and sample. Its holder is running that check, and any
    /// other actor that needs the same result waits for it.
    pub running_checks: DashMap<(Digest, Sample), Arc<Mutex<()>>>,
    /// Like `running_checks`, but taken before a slot, so that several actors that need the same
    /// result do not each hold a slot while they wait for it.
    pub requested_checks: DashMap<(Digest, Sample), Arc<Mutex<()>>>,
    /// Each MCP server's cell is set once this process has asked the server for its tools.
    pub asked_mcp_servers: DashMap<String, Arc<OnceCell<()>>>,
    /// The run's tracing span, which is the parent of its actors' spans.
    pub span: Span,
    lessons: LessonProvider,
    earlier_steps: EarlierSteps,
    slots: Slots,
    throttled_attempts: AtomicU32,
}

/// Every git commit of a run has the time at which the run was created. So the same merge always
/// produces the same commit.
pub fn commit_time(run: &Run) -> CommitTime {
    CommitTime {
        seconds: (run.created_at_ms() / 1000).cast_signed(),
    }
}

impl Context {
    /// Call this inside the run's tracing span.
    pub fn new(
        journal: Arc<Journal>,
        repository: Repository,
        worktrees: Worktrees,
        hidden_files: HiddenFiles,
        lessons: LessonProvider,
        slots: Slots,
        stop: CancellationToken,
    ) -> Self {
        Self {
            base: journal.read(|run| run.base().clone()),
            commit_time: journal.read(commit_time),
            gateway: journal.gateway().clone(),
            slots,
            live_state: LiveState::new(journal.clone()),
            journal,
            repository,
            worktrees,
            hidden_files,
            usage_limits: UsageLimits::default(),
            stop_preflight: stop.child_token(),
            stop,
            background_tasks: TaskTracker::new(),
            running_checks: DashMap::new(),
            requested_checks: DashMap::new(),
            asked_mcp_servers: DashMap::new(),
            span: Span::current(),
            lessons,
            earlier_steps: EarlierSteps::default(),
            throttled_attempts: AtomicU32::new(0),
        }
    }

    /// The current plan. A planner or a manager can add to the plan while the run is under way.
    pub fn plan(&self) -> Arc<Plan> {
        self.journal.read(|run| run.plan().clone())
    }

    /// Replaces the run's secrets in `text`.
    pub fn redact(&self, text: &str) -> String {
        self.worktrees.secrets().redact_text(text)
    }

    /// An empty buffer for a command's output, which redacts the run's secrets.
    pub fn output_buffer(&self) -> RedactedOutput {
        RedactedOutput::new(self.worktrees.secrets().clone())
    }

    /// Runs a git operation on a thread that may block.
    pub async fn git<T: Send + 'static>(
        &self,
        operation: impl FnOnce(&Repository) -> Result<T, GitError> + Send + 'static,
    ) -> Result<T, Error> {
        let repository = self.repository.clone();
        Ok(tokio::task::spawn_blocking(move || operation(&repository)).await??)
    }

    /// Counts an agent that gave up on a rate limit, and returns its outcome. Such an agent is
    /// launched again without using up an attempt, so the run halts if this keeps happening.
    pub fn count_throttled(&self, role: &Role) -> AgentOutcome {
        let earlier = self.throttled_attempts.fetch_add(1, Ordering::Relaxed);
        if earlier >= MAX_THROTTLED_PER_SLOT * self.plan().limits.jobs {
            let cause =
                "agents keep giving up on a rate limit or an overloaded provider; resume later";
            self.halt(role, cause.to_owned(), None);
        }
        AgentOutcome::Throttled
    }

    /// Records that the run cannot start any more work, unless it is halted or cancelled already.
    /// Returns the reason with which the caller should abort.
    pub fn halt(&self, role: &Role, cause: String, output: Option<Digest>) -> Abort {
        if self.journal.read(|run| run.stop_reason().is_some()) {
            return Abort::Stopped;
        }
        match self
            .journal
            .record(role, Event::RunHalted { cause, output })
        {
            Ok(()) => Abort::Stopped,
            Err(error) => Abort::Error(error),
        }
    }
}
