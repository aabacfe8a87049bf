//! The trait that every kind of agent implements, and the types that it takes and returns.

use std::time::SystemTime;

use futures::future::BoxFuture;
use ropewalk_agent_clis::UsageLimits;
use ropewalk_topology::{AgentOutcome, CommitId, Exit, PackageId, PathSet, Plan, Snapshot};
use ropewalk_worktrees::Worktree;

use super::invocation::AgentInvocation;
use super::probe::ProbeResult;
use crate::error::{Abort, Error};
use crate::scratch_worktrees::ScratchWorktrees;

/// How one kind of agent is checked, run and recovered. A driver is bound to one agent of a plan.
pub(crate) trait AgentDriver: Send + Sync {
    /// Whether the agent is a program, which must be given a [`Workspace::Worktree`].
    ///
    /// Any other agent must be given a [`Workspace::Commit`]. Such an agent keeps its whole state
    /// in the log, so after an interruption it continues when it is run again with the same task.
    fn needs_worktree(&self) -> bool;

    /// Checks that this machine has the agent's program, and its key or sign-in.
    fn check(&self) -> Result<(), Error>;

    /// Runs the agent until it ends or has to be stopped. Callers use [`AgentInvocation::run`].
    fn run<'a>(
        &'a self,
        invocation: AgentInvocation<'a>,
        workspace: Workspace<'a>,
    ) -> BoxFuture<'a, Result<AgentResult, Abort>>;

    /// Makes one small real call with the agent's settings, outside any run.
    fn probe<'a>(
        &'a self,
        plan: &'a Plan,
        scratch: &'a ScratchWorktrees<'a>,
    ) -> BoxFuture<'a, Result<ProbeResult, Error>>;

    /// The outcome of a launch that ended with `exit` while its supervisor was dead.
    fn outcome_after_crash(&self, _exit: Exit) -> AgentOutcome {
        AgentOutcome::Interrupted
    }

    /// The files under the private home directory in which the agent keeps the session with this
    /// id. With `None`, no conversation is saved.
    fn conversation_files(&self, _id: &str) -> Option<PathSet> {
        None
    }

    /// When the agent may be launched again, if its sign-in has reached a usage limit.
    fn blocked_until(&self, _limits: &UsageLimits) -> Option<SystemTime> {
        None
    }

    /// The names and values of the secrets in the agent's sign-in, if it has one.
    fn sign_in_secrets(&self) -> Vec<(String, String)> {
        Vec::new()
    }
}

/// Where an agent reads and writes files.
pub(crate) enum Workspace<'a> {
    /// A sandboxed directory. The caller captures the agent's changes from it afterwards.
    Worktree(&'a Worktree),
    /// A git commit, which the agent edits by making new commits. No file of the host is touched.
    Commit(AgentTask),
}

impl<'a> Workspace<'a> {
    pub(super) fn into_worktree(self) -> Result<&'a Worktree, Error> {
        match self {
            Self::Worktree(worktree) => Ok(worktree),
            Self::Commit(_) => Err(Error::bug("a program was launched without a worktree")),
        }
    }

    pub(super) fn into_task(self) -> Result<AgentTask, Error> {
        match self {
            Self::Commit(task) => Ok(task),
            Self::Worktree(_) => Err(Error::bug("the built-in agent was given a worktree")),
        }
    }
}

/// One attempt or consultation of an agent that works on commits.
pub(crate) struct AgentTask {
    /// Distinguishes this task from the session's other tasks, and names the commit with its edits.
    pub name: String,
    /// The package whose allowlist limits the edits. It is `None` for a session that only reads.
    pub package: Option<PackageId>,
    /// The parent of the commit that holds the agent's edits.
    pub start: CommitId,
    /// The files that the agent sees at first. They may include the edits of an earlier attempt.
    pub files: CommitId,
}

/// What one launch of an agent produced.
pub(crate) struct AgentResult {
    pub outcome: AgentOutcome,
    /// The agent's final message, redacted.
    pub answer: String,
    /// Everything that the agent printed, redacted.
    pub output: Vec<u8>,
    /// The files as the agent left them, if it worked in a [`Workspace::Commit`].
    pub files: Option<Snapshot>,
}

impl AgentResult {
    /// The result of a launch whose worktree did not survive the death of its supervisor.
    pub fn lost() -> Self {
        let output = b"[the output was lost when the supervisor stopped]\n";
        Self::without_answer(AgentOutcome::Interrupted, output.to_vec())
    }

    pub(super) fn without_answer(outcome: AgentOutcome, output: Vec<u8>) -> Self {
        Self {
            outcome,
            answer: String::new(),
            output,
            files: None,
        }
    }
}
