//! Runs one attempt at a package, or recovers an attempt that a dead worker left open.

use ropewalk_topology::prompts::ConversationPlan;
use ropewalk_topology::{
    Agent, AgentOutcome, Attempt, CaptureResult, CommitId, Event, Item, PathSet, Role, text,
};
use ropewalk_worktrees::{ActiveInstant, SetupCause, Worktree};
use tracing::{Instrument, Span};

use super::action_executor::PackageSession;
use crate::agents::{
    self, AgentInvocation, AgentResult, AgentTask, Transcript, Workspace, driver_for,
};
use crate::context::WorktreeOutcome;
use crate::error::{Abort, Error};

/// The most of an agent's final answer that the log keeps as the attempt's summary.
const MAX_SUMMARY_BYTES: usize = 2000;

/// Which of a session's launches is meant. A launch counts from its `AttemptStarted` event.
#[derive(Clone, Copy)]
pub(super) enum Launch {
    Current,
    Next,
}

impl PackageSession {
    /// Launches the package's agent, and records what the agent changed.
    pub async fn make_attempt(&self) -> Result<(), Abort> {
        let span = self.attempt_span(Launch::Next);
        // Without boxing, the futures would be nested more deeply than the compiler allows.
        Box::pin(self.launch()).instrument(span).await
    }

    /// Finds out how far the attempt of a dead worker got, and ends or continues that attempt.
    pub async fn recover_attempt(&self, attempt: Attempt) -> Result<(), Abort> {
        let span = self.attempt_span(Launch::Current);
        Box::pin(self.recover(attempt)).instrument(span).await
    }

    /// The name of a launch's worktree, and of the pack in which its commit is shared.
    pub fn launch_name(&self, which: Launch) -> String {
        self.read(|run| {
            let index = run.plan().packages.get_index_of(&self.package);
            let position = index.unwrap_or_default() + 1;
            let round = run.package_state(&self.package).launches;
            let launches = run.role_state(&self.role).map_or(0, |work| work.launches);
            let launch = match which {
                Launch::Current => launches,
                Launch::Next => launches + 1,
            };
            match self.role {
                Role::Candidate(_, number) => {
                    format!("package-{position}-attempt-{round}-candidate-{number}-{launch}")
                }
                Role::Reviser(_) => match run.package_state(&self.package).revisions {
                    1 => format!("package-{position}-attempt-{round}-revision-{launch}"),
                    later => {
                        format!("package-{position}-attempt-{round}-revision-{later}-{launch}")
                    }
                },
                _ => format!("package-{position}-attempt-{launch}"),
            }
        })
    }

    fn attempt_span(&self, which: Launch) -> Span {
        tracing::debug_span!("attempt", name = %self.launch_name(which))
    }

    async fn launch(&self) -> Result<(), Abort> {
        let context = &*self.context;
        let agent = self.agent();
        context.wait_for_usage_limit(&agent).await?;
        context.pin_mcp_tools(&agent).await?;
        let Some(start) = self.merge_ancestors().await? else {
            return Ok(());
        };
        // A message that arrives from here on stops the attempt as soon as it has started.
        let (messages, discards_edits) = self.read(|run| {
            let messages = run.messages_for(&self.role).len();
            (messages, run.discards_edits(&self.role))
        });
        let with_earlier_edits = if agent.is_model_driven() && !discards_edits {
            self.reapply_earlier_edits(&start).await?
        } else {
            None
        };
        context.inject_lessons(&self.role).await?;
        let (prompt, conversation) = self.prompt(with_earlier_edits.is_some()).await?;
        let sent_prompt = match conversation
            .as_ref()
            .and_then(|plan| plan.continuation.as_ref())
        {
            Some(continuation) => context.redact(&continuation.prompt),
            None => prompt.clone(),
        };
        let attempt = Attempt {
            worktree: with_earlier_edits.unwrap_or_else(|| start.clone()),
            start,
        };
        let started = Event::AttemptStarted {
            start: attempt.start.clone(),
            worktree: attempt.worktree.clone(),
            messages,
            agent: self.read(|run| run.listed_agent(&self.package).map(str::to_owned)),
            prompt: context.journal.add_artifact(sent_prompt.into_bytes()),
        };

        tracing::debug!("waiting for a slot");
        let _slot = context.acquire_slot().await?;
        if driver_for(&agent).needs_worktree() {
            let worktree = self.create_attempt_worktree(&attempt.worktree).await?;
            let worktree = scopeguard::guard(worktree, Worktree::discard);
            let _services = context
                .start_agent_services(&self.role, &agent, &worktree, &attempt.worktree)
                .await?;
            if !self.is_launch_still_wanted() {
                return Ok(());
            }
            let worktree = scopeguard::ScopeGuard::into_inner(worktree);
            self.record(started)?;
            return self
                .run_in_worktree(&attempt, &prompt, conversation.as_ref(), worktree)
                .await;
        }

        if !self.is_launch_still_wanted() {
            return Ok(());
        }
        // This attempt may be continued much later, or on another machine.
        if attempt.worktree != context.base.commit {
            let name = self.launch_name(Launch::Next);
            context.journal.share_commit(&name, &attempt.worktree);
        }
        self.record(started)?;
        self.run_without_worktree(&attempt, &prompt).await
    }

    async fn recover(&self, attempt: Attempt) -> Result<(), Abort> {
        tracing::debug!("recovering an attempt that was left open");
        let context = &*self.context;
        let agent = self.agent();
        if !driver_for(&agent).needs_worktree() {
            // A stopping run gives out no slots, and the agent needs none just to report its end.
            let _slot = context.acquire_slot().await.ok();
            let (prompt, _) = self.prompt(attempt.worktree != attempt.start).await?;
            return self.run_without_worktree(&attempt, &prompt).await;
        }
        let name = self.launch_name(Launch::Current);
        let reopened = context
            .worktrees
            .reopen(&name, &attempt.worktree, &self.writable_paths())
            .await?;
        let Some(worktree) = reopened else {
            return self.record_end(AgentResult::lost(), CaptureResult::Nothing);
        };
        let result = agents::recover(context, &self.role, &agent, &worktree).await?;
        self.capture_and_end(&attempt, worktree, result).await
    }

    /// The run can stop or halt while a launch is waiting for a slot or for setup.
    fn is_launch_still_wanted(&self) -> bool {
        !self.context.stop.is_cancelled()
            && self.read(|run| run.next_worker_action(&self.role).is_some())
    }

    /// If earlier edits to a manifest break setup, the agent still needs a worktree in which to fix
    /// them. It then gets the files that setup produced at the base.
    async fn create_attempt_worktree(&self, commit: &CommitId) -> Result<Worktree, Abort> {
        let Self { context, role, .. } = self;
        let name = self.launch_name(Launch::Next);
        let writable = self.writable_paths();
        let created = context.create_worktree(role, &name, commit, &writable);
        match created.await? {
            WorktreeOutcome::Ready(worktree) => Ok(worktree),
            WorktreeOutcome::SetupFailed(failure) => {
                if matches!(failure.cause, SetupCause::HostRefused(_)) {
                    return Err(context.halt_for_setup(role, failure));
                }
                context
                    .worktree_on_base_setup(role, &name, commit, &writable)
                    .await
            }
        }
    }

    /// Runs an agent that is a process. The start of the attempt is durable before the process
    /// starts, so that a crash cannot leave an agent that the log does not know about.
    async fn run_in_worktree(
        &self,
        attempt: &Attempt,
        prompt: &str,
        conversation: Option<&ConversationPlan>,
        worktree: Worktree,
    ) -> Result<(), Abort> {
        self.context.journal.sync().await?;
        let invocation = AgentInvocation {
            context: &self.context,
            role: &self.role,
            agent: &self.agent(),
            prompt,
            conversation,
            env: self.agent_variables(),
            started: ActiveInstant::now(),
            transcript: Transcript::new(&self.context, &self.role),
        };
        let edits = worktree.edit_reader(attempt.start.clone());
        invocation.transcript.offer_edits(edits);
        let result = invocation.run(Workspace::Worktree(&worktree)).await?;
        self.capture_and_end(attempt, worktree, result).await
    }

    /// Runs the built-in agent, which edits commits directly. Its whole state is in the log, so a
    /// stop leaves the attempt open, and a resumed run continues it.
    async fn run_without_worktree(&self, attempt: &Attempt, prompt: &str) -> Result<(), Abort> {
        let task = AgentTask {
            name: self.launch_name(Launch::Current),
            package: Some(self.package.clone()),
            start: attempt.start.clone(),
            files: attempt.worktree.clone(),
        };
        let invocation = AgentInvocation {
            context: &self.context,
            role: &self.role,
            agent: &self.agent(),
            prompt,
            conversation: None,
            env: Vec::new(),
            started: ActiveInstant::ago(self.read(|run| run.running_time(&self.role))),
            transcript: Transcript::new(&self.context, &self.role),
        };
        let mut result = invocation.run(Workspace::Commit(task)).await?;
        if result.outcome == AgentOutcome::Interrupted {
            return Err(Abort::Stopped);
        }
        let capture = self.capture_snapshot(attempt, result.files.take()).await?;
        let capture = self.finish_capture(capture, &result).await?;
        self.record_end(result, capture)
    }

    async fn capture_and_end(
        &self,
        attempt: &Attempt,
        worktree: Worktree,
        result: AgentResult,
    ) -> Result<(), Abort> {
        let capture = self.capture_worktree(attempt, &worktree).await?;
        let capture = self.finish_capture(capture, &result).await?;
        self.record_end(result, capture)?;
        self.context.discard_when_durable(worktree);
        Ok(())
    }

    fn record_end(&self, result: AgentResult, capture: CaptureResult) -> Result<(), Abort> {
        tracing::debug!(outcome = ?result.outcome, "the agent has ended");
        let paths = self.read(|run| run.refused_writes(&result.output));
        if !paths.is_empty() {
            self.record(Event::WritesRefused { paths })?;
        }
        let summary = text::excerpt(result.answer.trim(), MAX_SUMMARY_BYTES);
        self.record(Event::AttemptEnded {
            outcome: result.outcome,
            capture,
            output: self.context.journal.add_artifact(result.output),
            summary: (!summary.is_empty()).then_some(summary),
        })
    }

    /// Returns the whole prompt, and which conversation the agent continues if it is a program that
    /// can have one. `edits_kept` says whether it starts from the edits of an earlier attempt.
    async fn prompt(&self, edits_kept: bool) -> Result<(String, Option<ConversationPlan>), Error> {
        let last_attempt = self.last_attempt(edits_kept).await?;
        let Self { role, package, .. } = self;
        let agent = self.agent();
        let format = (agent.is_model_driven() && driver_for(&agent).needs_worktree())
            .then(|| agent.conversation_format());
        let (prompt, conversation) = self.read(|run| {
            let plan = |format| run.conversation_plan(role, package, &last_attempt, format);
            (
                run.worker_prompt(role, package, &last_attempt),
                format.map(plan),
            )
        });
        let prompt = prompt + &self.subject_request().await?;
        Ok((self.context.redact(&prompt), conversation))
    }

    /// The environment variables that tell an agent which attempt it is making.
    pub fn agent_variables(&self) -> Vec<(String, String)> {
        let mut attempt = self.read(|run| run.package_state(&self.package).attempt_number());
        if matches!(self.role, Role::Reviser(_)) {
            attempt += self.read(|run| run.package_state(&self.package).review_progress.round);
        }
        let candidate = match self.role {
            Role::Candidate(_, number) => number,
            _ => 1,
        };
        let mut variables = vec![
            ("ROPEWALK_PACKAGE".to_owned(), self.package.to_string()),
            ("ROPEWALK_ATTEMPT".to_owned(), attempt.to_string()),
            ("ROPEWALK_CANDIDATE".to_owned(), candidate.to_string()),
        ];
        let plan = self.context.plan();
        let item = plan.packages[&self.package].item.as_ref();
        variables.extend(item.map(|item| Item::variable(&item.path)));
        variables
    }

    /// The agent that makes the current or the next attempt.
    pub fn agent(&self) -> Agent {
        self.read(|run| run.agent_for(&self.package))
    }

    fn writable_paths(&self) -> PathSet {
        self.read(|run| run.allowlist(&self.package).writable())
    }
}
