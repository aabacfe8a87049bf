//! Carries out one tool call of the built-in agent: validates it, authorizes it and runs it.
//!
//! Every step is a function of the log and of a commit. A call that a crash interrupted is
//! therefore simply run again, and only the steps that are missing from the log are recorded. The
//! exception is the call of an MCP server's tool.

use std::time::Instant;

use ropewalk_git::FinalSymlink;
use ropewalk_topology::agent::{
    Action, ActionDenied, ActionProgress, AgentEvent, AgentSessionEnd, ChecksBlockingFinish,
    Conversation, ItemSource, ModelReply, ToolCall, ToolErrorCode, ToolObservation, authorize,
    locate,
};
use ropewalk_topology::{CheckId, RepoPath, Snapshot, TranscriptEntry};

use super::task_context::TaskRunner;
use crate::agents::shared_tools::{self, ToolFailure};
use crate::error::{Abort, Error};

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
        if call.is_for_mcp_server() {
            return self.call_mcp_tool(key, call).await;
        }
        let action = Action::validate(call, self.conversation(Conversation::mode))?;
        self.record_once(
            ActionProgress::Validated,
            AgentEvent::ActionValidated { key },
        )?;
        let path = self.resolve_path(&action).await?;
        let decision = self.with_run(|run, conversation| {
            authorize(run, conversation.package(), &action, path.as_ref())
        });
        self.record_decision(key, path.clone().filter(|_| action.writes()), decision)?;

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

    /// Records whether the action is permitted. `writes` is the file that it would write.
    fn record_decision<T>(
        &self,
        key: u64,
        writes: Option<RepoPath>,
        decision: Result<T, ActionDenied>,
    ) -> ToolResult<T> {
        match decision {
            Ok(permitted) => {
                let authorized = AgentEvent::ActionAuthorized { key, writes };
                self.record_once(ActionProgress::Authorized, authorized)?;
                Ok(permitted)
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

    /// Calls a tool of an MCP server. Unlike the agent's other actions, such a call may not be safe
    /// to repeat after a crash.
    async fn call_mcp_tool(&self, key: u64, call: &ToolCall) -> ToolResult {
        let was_under_way = self.conversation(Conversation::progress) == ActionProgress::Authorized;
        self.record_once(
            ActionProgress::Validated,
            AgentEvent::ActionValidated { key },
        )?;
        let call = self
            .mcp_servers
            .authorize(call)
            .map_err(|error| ActionDenied {
                error,
                violation: None,
            });
        let call = self.record_decision(key, None, call)?;
        if was_under_way && !call.is_read_only {
            let message = "the call was interrupted, and may or may not have had its effect. Find \
                           that out before you repeat it.";
            return Err(ToolErrorCode::Interrupted.with_message(message).into());
        }
        self.limiter.lock().count(Instant::now())?;
        let source = ItemSource::McpServer(call.server.clone());
        let text = Box::pin(self.mcp_servers.call(call)).await?;
        Ok(ToolOutput::new(text, source))
    }

    async fn run_check(&self, check: CheckId) -> ToolResult {
        let files = self.files();
        // The context builder shortens a long result, and lets the model restore it.
        let mut text = shared_tools::run_check(self.invocation, &check, &files, usize::MAX).await?;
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
        let commit = self.files().commit;
        let question = shared_tools::question(self.context, &commit, question, writes).await?;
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
    let conclusion = AgentSessionEnd::Stopped(shared_tools::abstention(reason));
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
