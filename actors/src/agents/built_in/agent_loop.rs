//! The built-in agent's main loop, which calls the model and carries out the actions in its reply.

use std::time::Duration;

use ropewalk_git::EditPreview;
use ropewalk_llm::LlmError;
use ropewalk_topology::agent::{
    AgentEvent, AgentMode, AgentSessionEnd, ArtifactTexts, Conversation, ConversationPhase,
    ModelReply, ModelRequest, SessionPrompt, Termination,
};
use ropewalk_topology::{AgentOutcome, Digest, RepoPath, Run, TranscriptEntry};
use tokio::time::{sleep, timeout};

use super::model_client::ModelClient;
use super::task_context::TaskRunner;
use crate::agents::driver::AgentResult;
use crate::agents::invocation::USAGE_GRACE;
use crate::context::Context;
use crate::error::{Abort, Error};

/// How often a call is tried after server errors and broken replies. The gateway itself waits out
/// rate limits.
const MAX_TRIES: u32 = 5;
/// The pause before the second try. It doubles with each further try.
const FIRST_RETRY_DELAY: Duration = Duration::from_millis(500);

impl TaskRunner<'_> {
    /// Starts the task, or continues it from where the log ends.
    pub async fn run(self) -> Result<AgentResult, Abort> {
        self.inherit_conversation().await?;
        self.start_conversation().await?;
        self.offer_edits();
        let (mut outcome, answer) = match self.run_loop().await {
            // A check was stopped, or a failed setup has halted the run.
            Err(Abort::Stopped) => {
                let outcome = self.interruption().unwrap_or(AgentOutcome::Withdrawn);
                (outcome, String::new())
            }
            result => result?,
        };
        let files = self.conversation(|conversation| {
            let files = conversation.applied().unwrap_or(conversation.files());
            files.clone()
        });
        if let Some(client) = self.client.into_inner() {
            outcome = client.close(self.invocation, outcome).await;
        }
        Ok(AgentResult {
            outcome,
            output: answer.clone().into_bytes(),
            answer,
            files: Some(files),
        })
    }

    /// Lets readers see how the agent's latest commit differs from the start of its attempt.
    fn offer_edits(&self) {
        if self.task.package.is_none() {
            return;
        }
        let Context {
            repository,
            worktrees,
            journal,
            ..
        } = self.context;
        let secrets = worktrees.secrets().clone();
        let start = self.task.start.clone();
        let mut preview = EditPreview::new(repository.clone(), secrets, start);
        let journal = journal.clone();
        let role = self.role.clone();
        self.invocation.transcript.offer_edits(move || {
            let files = journal.read(|run| Some(run.conversation(&role)?.files().clone()))?;
            preview.of_commit(&files.commit).ok()
        });
    }

    /// Returns the outcome, and the agent's summary if it finished.
    async fn run_loop(&self) -> Result<(AgentOutcome, String), Abort> {
        let mut failed_tries = 0;
        loop {
            let phase = self.conversation(|conversation| conversation.phase().clone());
            if let ConversationPhase::Concluded(conclusion) = phase {
                return Ok(self.outcome_of(conclusion).await?);
            }
            if let Some(outcome) = self.interruption() {
                return Ok((outcome, String::new()));
            }
            if let ConversationPhase::Acting { reply, done, .. } = phase {
                let acting = self.act_on_reply(reply, done);
                if let Some(result) = self.unless_interrupted(acting).await {
                    result?;
                }
            } else if let Some(termination) = self.conversation(Conversation::termination) {
                self.conclude(AgentSessionEnd::Stopped(termination))?;
            } else if self.is_out_of_budget() {
                return Ok((AgentOutcome::OutOfBudget, String::new()));
            } else {
                self.take_model_turn(&mut failed_tries).await?;
            }
        }
    }

    async fn outcome_of(
        &self,
        conclusion: AgentSessionEnd,
    ) -> Result<(AgentOutcome, String), Error> {
        Ok(match conclusion {
            AgentSessionEnd::Finished { summary } => {
                let summary = self.load_text(summary).await?;
                (AgentOutcome::Done, summary.to_string())
            }
            AgentSessionEnd::Asked(question) => (AgentOutcome::Asked(question), String::new()),
            AgentSessionEnd::Stopped(reason) => (AgentOutcome::Stopped(reason), String::new()),
        })
    }

    /// Records the opening prompt. This does nothing if the task has already been started.
    async fn start_conversation(&self) -> Result<(), Error> {
        let journal = &self.context.journal;
        // An inherited conversation can end with a task that has the same name and the same files.
        let parent = journal.read(|run| run.parent().map(ToString::to_string));
        let name = parent.unwrap_or_default() + &self.task.name;
        let task_id = Digest::of_parts([&name, self.task.files.as_str()]);
        let current_task = journal.read(|run| Some(run.conversation(self.role)?.prompt().task_id));
        if current_task == Some(task_id) {
            return Ok(());
        }
        let example_path = self.example_path();
        let opening = self
            .settings
            .first_message(self.invocation.prompt, &example_path);
        let commit = self.task.files.clone();
        let mut prompt = SessionPrompt {
            task_id,
            package: self.task.package.clone(),
            agent: journal.read(|run| run.listed_agent_in(self.role).map(str::to_owned)),
            model: self.invocation.agent.model.clone().unwrap_or_default(),
            settings: self.settings,
            text: self.store_text(&opening),
            lessons: journal.read(|run| {
                let lessons = run.lessons(self.role).iter();
                lessons.map(|lesson| lesson.id).collect()
            }),
            files: self.context.git(move |git| git.snapshot(&commit)).await?,
            carried: None,
        };
        if let Some(changed) = self.changes_since_previous_task(&prompt).await? {
            prompt.text = self.store_text(&(self.settings.changed_files_note(&changed) + &opening));
            prompt.carried = Some(changed);
        }
        self.record(AgentEvent::AgentPrompted(prompt))
    }

    /// If the previous task's conversation carries over to this task, returns the files that differ
    /// from what the model saw last.
    async fn changes_since_previous_task(
        &self,
        prompt: &SessionPrompt,
    ) -> Result<Option<Vec<RepoPath>>, Error> {
        let previous = self.context.journal.read(|run| {
            run.conversation(self.role)
                .filter(|conversation| conversation.carries_over_to(prompt))
                .map(|conversation| conversation.files().commit.clone())
        });
        let Some(previous) = previous else {
            return Ok(None);
        };
        let current = self.task.files.clone();
        let changes = self
            .context
            .git(move |git| git.changes(&previous, &current));
        let paths = changes.await?.into_iter().map(|change| change.path);
        Ok(Some(paths.collect()))
    }

    /// Calls the model once, and records its reply or deals with the failure. `failed_tries` counts
    /// the transient failures in a row.
    async fn take_model_turn(&self, failed_tries: &mut u32) -> Result<(), Abort> {
        let client = self
            .client
            .get_or_try_init(|| ModelClient::open(self.invocation, self.settings))
            .await?;
        let Some(prompt) = self.build_context().await? else {
            return Ok(());
        };
        let journal = &self.context.journal;
        journal.report_activity(self.role, "waiting for the model");

        let deferral = client.defer_call_records();
        match self.send(client, &prompt).await {
            Ok(reply) => {
                self.record_reply(reply)?;
                drop(deferral);
                *failed_tries = 0;
                Ok(journal.sync().await?)
            }
            Err(error) => {
                drop(deferral);
                self.handle_failed_call(error, failed_tries).await
            }
        }
    }

    async fn send(
        &self,
        client: &ModelClient,
        prompt: &ModelRequest,
    ) -> Result<ModelReply, LlmError> {
        let mut call = Box::pin(client.send(prompt));
        if let Some(result) = self.unless_interrupted(&mut call).await {
            return result;
        }
        // The call is paid for either way, so a reply that is almost here is worth a short wait.
        let result = timeout(USAGE_GRACE, call).await;
        result.unwrap_or_else(|_| Err(LlmError::Transient("it was cut off".into())))
    }

    fn record_reply(&self, reply: ModelReply) -> Result<(), Error> {
        let reply = ModelReply {
            offer: self.conversation(|conversation| conversation.offer().cloned()),
            ..reply.redacted(self.context.worktrees.secrets())
        };
        let actions = reply.proposals(self.settings.actions).len();
        let message = TranscriptEntry::Message {
            text: reply.text.clone(),
        };
        let reply = self.store_text(&serde_json::to_string(&reply).map_err(Error::bug)?);
        self.record(AgentEvent::ModelReplied { reply, actions })?;
        self.invocation.transcript.record(message);
        Ok(())
    }

    async fn handle_failed_call(
        &self,
        error: LlmError,
        failed_tries: &mut u32,
    ) -> Result<(), Abort> {
        // In these cases the gateway refused the call, and the main loop will end the task.
        if self.is_out_of_budget() || self.interruption().is_some() {
            return Ok(());
        }
        let termination = match error {
            LlmError::Rejected(cause) => Termination::RequestRejected {
                cause: self.context.redact(&cause),
            },
            LlmError::Refused(cause) => Termination::ModelRefused {
                cause: self.context.redact(&cause),
            },
            LlmError::Transient(_) if *failed_tries + 1 < MAX_TRIES => {
                let delay = FIRST_RETRY_DELAY * (1 << *failed_tries);
                tracing::debug!(?delay, "the model call failed, and will be retried");
                self.unless_interrupted(sleep(delay)).await;
                *failed_tries += 1;
                return Ok(());
            }
            LlmError::Transient(cause) => {
                let cause = self.context.redact(&format!(
                    "the provider failed {MAX_TRIES} times in a row: {cause}; resume later"
                ));
                return Err(self.context.halt(self.role, cause, None));
            }
        };
        Ok(self.conclude(AgentSessionEnd::Stopped(termination))?)
    }

    /// Assembles and records the model's next input. If no input fits the context budget, this
    /// concludes the task and returns `None`.
    async fn build_context(&self) -> Result<Option<ModelRequest>, Error> {
        let draft = self.with_run(|run, conversation| {
            let mcp_tools = run.offered_mcp_tools(self.invocation.agent, conversation.mode());
            let open_checks = || run.open_checks(conversation, &conversation.files().tree);
            conversation.draft(&mcp_tools, open_checks)
        });
        let draft = match draft {
            Ok(draft) => draft,
            Err(termination) => {
                self.conclude(AgentSessionEnd::Stopped(termination))?;
                return Ok(None);
            }
        };
        for text in &draft.written {
            self.store_text(text);
        }
        let mut texts = ArtifactTexts::new();
        for digest in draft.manifest.artifacts() {
            texts.insert(digest, self.load_text(digest).await?);
        }
        let prompt = draft.manifest.render(&texts);
        let prompt = prompt.ok_or_else(|| Error::bug("a manifest does not render"))?;
        *self.texts.lock() = texts;
        let input = prompt.digest();
        let layout = self.conversation(|conversation| conversation.layout(&draft, input));
        self.record(AgentEvent::ContextBuilt(layout))?;
        Ok(Some(prompt))
    }

    /// Carries out the actions of a stored reply, except for the first `done` of them.
    async fn act_on_reply(&self, reply: Digest, done: usize) -> Result<(), Abort> {
        let json = self.load_text(reply).await?;
        let reply: ModelReply = serde_json::from_str(&json).map_err(Error::bug)?;
        let calls = reply.proposals(self.settings.actions);
        if calls.is_empty() {
            return Ok(self.handle_reply_without_actions(&reply)?);
        }
        for call in calls.iter().skip(done) {
            // An action can conclude the task, or make the rest of the reply pointless.
            let is_acting = self.conversation(|conversation| {
                matches!(conversation.phase(), ConversationPhase::Acting { .. })
            });
            if is_acting {
                self.run_tool_call(call, &reply).await?;
            }
        }
        Ok(())
    }

    /// Plain text is the answer of a read-only agent. Any other agent is reminded to use a tool.
    fn handle_reply_without_actions(&self, reply: &ModelReply) -> Result<(), Error> {
        let is_read_only = self.conversation(Conversation::mode) == AgentMode::ReadOnly;
        if is_read_only && !reply.is_cut_off && !reply.text.trim().is_empty() {
            let summary = self.store_text(&reply.text).digest;
            return self.conclude(AgentSessionEnd::Finished { summary });
        }
        let reminder = self.store_text(&self.settings.reminder(reply));
        self.record(AgentEvent::AgentReminded { reminder })
    }

    /// Returns the outcome if the agent has to stop at once.
    fn interruption(&self) -> Option<AgentOutcome> {
        let session = self.client.get().map(ModelClient::session);
        self.invocation.stop_reason(session).filter(interrupts)
    }

    fn is_out_of_budget(&self) -> bool {
        let session = self.client.get().map(ModelClient::session);
        self.context.journal.read(Run::is_out_of_budget)
            || session.is_some_and(|session| session.status().over_budget)
    }

    /// Returns `None` if the agent has to stop before `work` is complete.
    async fn unless_interrupted<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let session = self.client.get().map(ModelClient::session);
        tokio::select! {
            biased;
            result = work => Some(result),
            _ = self.invocation.wait_for_stop(session, interrupts) => None,
        }
    }
}

/// A spent budget does not interrupt the agent, so that it can act on a reply that has been paid
/// for.
fn interrupts(stop_reason: &AgentOutcome) -> bool {
    *stop_reason != AgentOutcome::OutOfBudget
}
