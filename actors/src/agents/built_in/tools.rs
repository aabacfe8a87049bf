//! Carries out one tool call of the built-in agent: validates it, authorizes it and runs it.
//!
//! Every step is a function of the log and of a commit. A call that a crash interrupted is
//! therefore simply run again, and only the steps that are missing from the log are recorded.

use ropewalk_git::FinalSymlink;
use ropewalk_topology::agent::{
    Action, ActionDenied, ActionProgress, AgentEvent, AgentSessionEnd, ChecksBlockingFinish,
    Conversation, ItemSource, ModelReply, Question, Termination, ToolCall, ToolError,
    ToolErrorCode, ToolObservation, authorize, locate,
};
use ropewalk_topology::{CheckId, RepoPath, Snapshot, TranscriptEntry, text};

use super::task_context::TaskRunner;
use crate::check_runner::CheckRunner;
use crate::error::{Abort, Error};

/// The agent's question, or its reason to abstain, goes into the report up to this length.
const MAX_EXPLANATION_BYTES: usize = 4000;

/// The result of a tool call that succeeded.
pub(super) struct ToolOutput {
    /// What the model is shown.
    pub text: String,
    pub source: ItemSource,
    /// A file that the model may replace simply by replying with its new content.
    pub offer: Option<RepoPath>,
    /// This is set if the call ends the task.
    pub conclusion: Option<AgentSessionEnd>,
}

pub(super) enum ToolFailure {
    /// The model is told what was wrong with its call, and continues.
    Rejected(ToolError),
    /// The run is stopping, or Ropewalk itself has failed.
    Aborted(Abort),
}

pub(super) type ToolResult<T = ToolOutput> = Result<T, ToolFailure>;

impl TaskRunner<'_> {
    /// Runs one call from `reply`, and records what the model will be shown.
    pub async fn run_tool_call(&self, call: &ToolCall, reply: &ModelReply) -> Result<(), Abort> {
        let key = self.conversation(Conversation::key);
        self.context
            .journal
            .report_activity(self.role, &call.headline());
        let proposed = AgentEvent::ActionProposed {
            key,
            action: call.headline(),
            fingerprint: call.fingerprint(),
        };
        let transcript = &self.invocation.transcript;
        if self.conversation(Conversation::progress) < ActionProgress::Proposed {
            self.record(proposed)?;
            transcript.record(TranscriptEntry::ToolCall {
                id: key.to_string(),
                tool: call.tool.clone(),
                title: call.headline(),
            });
        }
        let (output, error) = match self.execute(key, call, reply).await {
            Ok(output) => (output, None),
            Err(ToolFailure::Rejected(error)) => {
                let explanation = self.settings.explain(&error, call, reply);
                let output = ToolOutput::new(explanation, ItemSource::Ropewalk);
                (output, Some(error.code))
            }
            Err(ToolFailure::Aborted(abort)) => return Err(abort),
        };
        tracing::debug!(key, ?error, "a tool call has ended");
        let result = TranscriptEntry::ToolResult {
            id: key.to_string(),
            is_error: error.is_some(),
            text: output.text.clone(),
        };
        self.record(AgentEvent::ActionObserved(ToolObservation {
            key,
            error,
            output: self.store_text(&output.text),
            source: output.source,
            offer: output.offer,
            conclusion: output.conclusion,
        }))?;
        transcript.record(result);
        Ok(())
    }

    async fn execute(&self, key: u64, call: &ToolCall, reply: &ModelReply) -> ToolResult {
        let action = Action::validate(call, self.conversation(Conversation::mode))?;
        self.record_once(
            ActionProgress::Validated,
            AgentEvent::ActionValidated { key },
        )?;
        let path = self.resolve_path(&action).await?;
        self.authorize(key, &action, path.as_ref())?;

        match (action, path) {
            (Action::Inspect { start, end, .. }, Some(path)) => {
                self.inspect(path, start, end).await
            }
            (Action::Search { query, glob }, _) => self.search(&query, glob).await,
            (Action::RunCheck { id }, _) => self.run_check(id.as_str().into()).await,
            (Action::Restore { artifact }, _) => self.restore(&artifact).await,
            (Action::Finish { summary }, _) => self.finish(&summary),
            (Action::Ask { question, writes }, _) => self.ask(&question, &writes).await,
            (Action::Abstain { reason }, _) => Ok(abstain(&reason)),
            _ if reply.is_redacted => Err(ToolErrorCode::Secret
                .with_message(
                    "your reply held a secret, so nothing in it is written. Leave it out.",
                )
                .into()),
            (write, Some(path)) => self.write(key, &write, path).await,
            (_, None) => Err(Error::bug("an action was authorized without its path").into()),
        }
    }

    /// Resolves the symlinks in the action's path. Deleting a symlink removes the link itself, and
    /// every other action follows it.
    async fn resolve_path(&self, action: &Action) -> Result<Option<RepoPath>, Error> {
        let Some(path) = action.path().and_then(locate) else {
            return Ok(None);
        };
        let last_link = match action {
            Action::Delete { .. } => FinalSymlink::NoFollow,
            _ => FinalSymlink::Follow,
        };
        let commit = self.files().commit;
        self.context
            .git(move |git| git.resolve_symlinks(&commit, &path, last_link))
            .await
    }

    /// Checks the action against the session's permissions, and records the decision.
    fn authorize(&self, key: u64, action: &Action, path: Option<&RepoPath>) -> ToolResult<()> {
        match self.with_run(|run, conversation| authorize(run, conversation, action, path)) {
            Ok(()) => {
                let writes = path.filter(|_| action.writes()).cloned();
                let authorized = AgentEvent::ActionAuthorized { key, writes };
                Ok(self.record_once(ActionProgress::Authorized, authorized)?)
            }
            Err(ActionDenied { error, violation }) => {
                let denied = AgentEvent::ActionDenied {
                    key,
                    code: error.code,
                    violation,
                };
                self.record_once(ActionProgress::Denied, denied)?;
                Err(error.into())
            }
        }
    }

    /// The result becomes evidence of the run, so neither the package's own checks nor the merge
    /// gate have to run the check again.
    async fn run_check(&self, check: CheckId) -> ToolResult {
        let files = self.files();
        let checks = CheckRunner {
            context: self.context,
            role: self.role,
        };
        let evidence = checks.evidence_for_agent(&check, &files).await?;
        let output = self.context.journal.artifact(evidence.output).await?;
        let mut text = format!("The {evidence}.\n");
        if !output.is_empty() {
            text += &text::fenced("Its output", &String::from_utf8_lossy(&output));
        }
        text += &self.pending_checks_text(&files);
        Ok(ToolOutput::new(text, ItemSource::Check(check)))
    }

    /// Shows again an earlier output that was removed from the context to save space.
    async fn restore(&self, name: &str) -> ToolResult {
        let restorable = self.conversation(|conversation| conversation.restorable(name))?;
        let whole = self.load_text(restorable.item.artifact).await?;
        let text = restorable.view(&whole)?;
        Ok(ToolOutput::new(text, restorable.item.source))
    }

    fn finish(&self, summary: &str) -> ToolResult {
        let files = self.files();
        if !self.pending_checks(&files).is_empty() {
            let pending = self.pending_checks_text(&files);
            let message = format!("you cannot finish yet. {pending}");
            return Err(ToolErrorCode::ChecksOpen.with_message(message).into());
        }
        let summary = self.store_text(summary).digest;
        let conclusion = AgentSessionEnd::Finished { summary };
        Ok(ToolOutput::concluding("Finished.", conclusion))
    }

    async fn ask(&self, question: &str, writes: &[String]) -> ToolResult {
        let question = Question {
            text: text::excerpt(question.trim(), MAX_EXPLANATION_BYTES),
            writes: self.validate_requested_writes(writes).await?,
        };
        Ok(ToolOutput::concluding(
            "Asked. The answer will be in your next brief.",
            AgentSessionEnd::Asked(question),
        ))
    }

    /// Tells the model which checks still have to pass on `files`.
    pub fn pending_checks_text(&self, files: &Snapshot) -> String {
        self.settings
            .open_checks_text(&self.pending_checks(files), &self.example_path())
    }

    /// A path for the examples that the model is shown: the first path that the allowlist names, or
    /// else the root.
    pub fn example_path(&self) -> String {
        let first = self.context.journal.read(|run| {
            let package = &run.plan().packages[self.task.package.as_ref()?];
            package.writes.literals().next()
        });
        first.map_or(".".to_owned(), |path| path.to_string())
    }

    fn pending_checks(&self, files: &Snapshot) -> ChecksBlockingFinish {
        self.with_run(|run, conversation| run.open_checks(conversation, &files.tree))
    }
}

fn abstain(reason: &str) -> ToolOutput {
    let reason = text::excerpt(reason.trim(), MAX_EXPLANATION_BYTES);
    let conclusion = AgentSessionEnd::Stopped(Termination::Abstained { reason });
    ToolOutput::concluding("Your reason is kept.", conclusion)
}

impl ToolOutput {
    pub fn new(text: String, source: ItemSource) -> Self {
        Self {
            text,
            source,
            offer: None,
            conclusion: None,
        }
    }

    fn concluding(text: &str, conclusion: AgentSessionEnd) -> Self {
        Self {
            conclusion: Some(conclusion),
            ..Self::new(text.to_owned(), ItemSource::Ropewalk)
        }
    }
}

impl From<ToolError> for ToolFailure {
    fn from(error: ToolError) -> Self {
        Self::Rejected(error)
    }
}

impl From<Abort> for ToolFailure {
    fn from(abort: Abort) -> Self {
        Self::Aborted(abort)
    }
}

impl From<Error> for ToolFailure {
    fn from(error: Error) -> Self {
        Self::Aborted(error.into())
    }
}
