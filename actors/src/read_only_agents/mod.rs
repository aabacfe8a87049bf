//! The agents that only read the repository and answer a question: the planner, the manager,
//! reviewers, comparers and the judge. Any file that they write is discarded.

mod comparer;
mod instructions;
mod judge;
mod manager;
mod planner;
mod routing;

use ropewalk_topology::{
    Agent, AgentOutcome, CommitId, Digest, Event, Item, PathSet, Role, Run, prompts, text,
};
use ropewalk_worktrees::{ActiveInstant, Worktree};

pub(crate) use self::comparer::compare_candidates;
pub(crate) use self::judge::run_judge;
pub(crate) use self::manager::run_manager;
pub(crate) use self::planner::run_planner;
pub(crate) use self::routing::route_feedback;
use crate::agents::{
    self, AgentInvocation, AgentResult, AgentTask, Transcript, Workspace, driver_for,
};
use crate::context::Context;
use crate::error::{Abort, Error};

/// How often an agent is asked before the consultation fails.
const MAX_TRIES: u32 = 3;

/// An agent in one of the read-only roles.
pub(crate) struct ReadOnlyAgent<'a> {
    pub context: &'a Context,
    pub role: Role,
    /// The agent's name in the plan.
    pub agent: &'a str,
    /// The commit that the agent reads.
    pub commit: CommitId,
}

/// An agent's answer after it has been parsed and validated.
pub(crate) enum Answer<T> {
    Accepted(T),
    /// The answer cannot be used, for this reason. The reason is shown to the agent and the user.
    Rejected(String),
}

impl ReadOnlyAgent<'_> {
    /// Asks until `parse` accepts an answer or the tries run out. Each new try tells the agent what
    /// was wrong with its previous answer.
    pub async fn consult<T>(
        &self,
        prompt: &str,
        parse: impl Fn(&str) -> Result<Answer<T>, Error>,
    ) -> Result<Answer<T>, Abort> {
        let mut feedback = self.feedback_of_interrupted_try(prompt).await?;
        let mut reason = String::new();
        for _ in 0..MAX_TRIES {
            if self.context.journal.read(Run::is_out_of_budget) {
                return Ok(Answer::Rejected("the budget is spent".to_owned()));
            }
            let result = self.try_once(&format!("{prompt}{feedback}")).await?;
            reason = match result.outcome {
                AgentOutcome::Interrupted | AgentOutcome::Withdrawn => return Err(Abort::Stopped),
                AgentOutcome::Done => match parse(&result.answer)? {
                    Answer::Accepted(answer) => return Ok(Answer::Accepted(answer)),
                    Answer::Rejected(reason) => reason,
                },
                _ => describe_failure(&result),
            };
            self.record(Event::AnswerRefused {
                reason: reason.clone(),
            })?;
            feedback = prompts::retry_note(&result.answer, &reason);
        }
        Ok(Answer::Rejected(reason))
    }

    /// Recovers the feedback that was added to `prompt` in a try that a stop or a crash
    /// interrupted. The built-in agent continues such a try only if it is given exactly the same
    /// prompt.
    async fn feedback_of_interrupted_try(&self, prompt: &str) -> Result<String, Error> {
        let Self { context, role, .. } = self;
        let journal = &context.journal;
        let Some(digest) = journal.read(|run| run.conversation(role).and(run.last_prompt(role)))
        else {
            return Ok(String::new());
        };
        let last_prompt = journal.artifact(digest).await?;
        let last_prompt = String::from_utf8_lossy(&last_prompt);
        let feedback = last_prompt.strip_prefix(&context.redact(prompt));
        Ok(feedback.unwrap_or_default().to_owned())
    }

    /// Makes one try. A launch that ends in a wait for a usage limit is repeated within the try.
    async fn try_once(&self, prompt: &str) -> Result<AgentResult, Abort> {
        let context = self.context;
        let agent = &context.plan().agents[self.agent];
        loop {
            context.wait_for_usage_limit(agent).await?;
            let result = self.launch(agent, &context.redact(prompt)).await?;
            let blocked_until = driver_for(agent).blocked_until(&context.usage_limits);
            if result.outcome != AgentOutcome::Throttled || blocked_until.is_none() {
                return Ok(result);
            }
        }
    }

    /// Runs the agent once, and records the start and the end. `prompt` must already be redacted.
    async fn launch(&self, agent: &Agent, prompt: &str) -> Result<AgentResult, Abort> {
        let context = self.context;
        context.pin_mcp_tools(agent).await?;
        let commit = self.commit_with_base_instructions().await?;
        let _slot = context.acquire_slot().await?;
        let result = if driver_for(agent).needs_worktree() {
            let worktree = self.create_worktree(agent, &commit).await?;
            let worktree =
                scopeguard::guard(worktree, |worktree| context.discard_when_durable(worktree));
            let _services = context
                .start_agent_services(&self.role, agent, &worktree, &commit)
                .await?;
            self.record_start(&commit, prompt)?;
            context.journal.sync().await?;
            self.run(agent, prompt, Workspace::Worktree(&worktree))
                .await?
        } else {
            self.record_start(&commit, prompt)?;
            // The task is named after the prompt, so that the same question about the same commit
            // continues where it stopped.
            let task = AgentTask {
                name: Digest::of(prompt).to_string(),
                package: None,
                start: commit.clone(),
                files: commit,
            };
            self.run(agent, prompt, Workspace::Commit(task)).await?
        };
        self.record_end(result.outcome.clone(), result.output.clone())?;
        Ok(result)
    }

    async fn run(
        &self,
        agent: &Agent,
        prompt: &str,
        workspace: Workspace<'_>,
    ) -> Result<AgentResult, Abort> {
        let invocation = AgentInvocation {
            context: self.context,
            role: &self.role,
            agent,
            prompt,
            conversation: None,
            env: self.variables(),
            started: ActiveInstant::now(),
            transcript: Transcript::new(self.context, &self.role),
        };
        invocation.run(workspace).await
    }

    async fn commit_with_base_instructions(&self) -> Result<CommitId, Error> {
        let base = self.context.base.commit.clone();
        let commit = self.commit.clone();
        let time = self.context.commit_time;
        self.context
            .git(move |git| instructions::revert_to_base(git, &base, commit, time))
            .await
    }

    /// The worktree has what setup produced at the base. Running setup on a worker's manifests
    /// could fail, or could write instruction files.
    async fn create_worktree(&self, agent: &Agent, commit: &CommitId) -> Result<Worktree, Abort> {
        let Self { context, role, .. } = self;
        let name = role.to_string();
        let no_writes = PathSet::default();
        // An agent that was running when its supervisor died may have spent more than the log has.
        let was_running = context
            .journal
            .read(|run| run.usage_read_bytes(role).is_some());
        if was_running
            && let Some(leftover) = context.worktrees.reopen(&name, commit, &no_writes).await?
        {
            let recovered = agents::recover(context, role, agent, &leftover).await?;
            // The answer was lost, so the launch counts as interrupted however it exited.
            self.record_end(AgentOutcome::Interrupted, recovered.output)?;
            context.journal.sync().await?;
            leftover.discard();
        }
        context
            .worktree_on_base_setup(role, &name, commit, &no_writes)
            .await
    }

    /// The environment variables that tell a program which role it has.
    fn variables(&self) -> Vec<(String, String)> {
        let mut variables = Vec::new();
        if let Some(package) = self.role.package() {
            variables.push(("ROPEWALK_PACKAGE".to_owned(), package.to_string()));
            let plan = self.context.plan();
            let item = plan.packages[package].item.as_ref();
            variables.extend(item.map(|item| Item::variable(&item.path)));
        }
        // The name of a role that belongs to a package starts with that package and a slash.
        let full_name = self.role.to_string();
        let role = full_name.rsplit('/').next().unwrap_or_default();
        variables.push(("ROPEWALK_ROLE".to_owned(), role.to_owned()));
        variables
    }

    fn record_start(&self, commit: &CommitId, prompt: &str) -> Result<(), Error> {
        self.record(Event::ConsultationStarted {
            commit: commit.clone(),
            prompt: self.context.journal.add_artifact(prompt.into()),
        })
    }

    fn record_end(&self, outcome: AgentOutcome, output: Vec<u8>) -> Result<(), Error> {
        self.record(Event::ConsultationEnded {
            outcome,
            output: self.context.journal.add_artifact(output),
        })
    }

    fn record(&self, event: Event) -> Result<(), Error> {
        self.context.journal.record(&self.role, event)
    }
}

/// Says why a launch gave no answer. For a program that failed, this adds its last line of output.
fn describe_failure(result: &AgentResult) -> String {
    let outcome = &result.outcome;
    let output = String::from_utf8_lossy(&result.output);
    match (outcome, output.trim().lines().last()) {
        (AgentOutcome::Failed(_), Some(line)) => {
            format!("{outcome}: {}", text::first_line(line, 300))
        }
        _ => outcome.to_string(),
    }
}
