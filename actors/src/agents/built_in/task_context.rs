//! The built-in agent's view of one task, and its access to the log and to stored texts.

use std::sync::Arc;

use parking_lot::Mutex;
use ropewalk_topology::agent::{
    ActionProgress, AgentEvent, AgentMode, AgentSessionEnd, AgentSettings, ArtifactRef,
    ArtifactTexts, Conversation,
};
use ropewalk_topology::{Digest, Event, Role, Run, Snapshot};
use tokio::sync::OnceCell;

use super::model_client::ModelClient;
use crate::agents::call_limiter::CallLimiter;
use crate::agents::driver::AgentTask;
use crate::agents::invocation::AgentInvocation;
use crate::agents::mcp_servers::McpServers;
use crate::context::Context;
use crate::error::Error;

/// Carries out one task. The main loop is in `agent_loop`, and the tools are in `tools` and
/// `file_tools`.
pub(super) struct TaskRunner<'a> {
    pub invocation: &'a AgentInvocation<'a>,
    pub context: &'a Context,
    pub role: &'a Role,
    pub settings: AgentSettings,
    pub task: AgentTask,
    /// This is opened for the first call, because a resumed task may need no further call.
    pub client: OnceCell<ModelClient>,
    /// A cache of the artifacts that the model's current context is made of.
    pub texts: Mutex<ArtifactTexts>,
    pub mcp_servers: McpServers<'a>,
    /// Limits the calls to `mcp_servers`.
    pub limiter: Mutex<CallLimiter>,
}

impl<'a> TaskRunner<'a> {
    pub fn new(
        invocation: &'a AgentInvocation<'a>,
        settings: AgentSettings,
        task: AgentTask,
    ) -> Self {
        let mode = AgentMode::of(task.package.as_ref());
        let AgentInvocation {
            context,
            role,
            agent,
            ..
        } = *invocation;
        Self {
            invocation,
            context,
            role,
            settings,
            task,
            client: OnceCell::new(),
            texts: Mutex::default(),
            mcp_servers: McpServers::new(context, role, agent, mode),
            limiter: Mutex::default(),
        }
    }

    /// Reads the run and this session's conversation. The conversation must have been started.
    pub fn with_run<T>(&self, read: impl FnOnce(&Run, &Conversation) -> T) -> T {
        self.context.journal.read(|run| {
            let conversation = run.conversation(self.role);
            read(
                run,
                conversation.expect("the conversation has been started"),
            )
        })
    }

    pub fn conversation<T>(&self, read: impl FnOnce(&Conversation) -> T) -> T {
        self.with_run(|_, conversation| read(conversation))
    }

    /// The files as they were after the last completed action.
    pub fn files(&self) -> Snapshot {
        self.conversation(|conversation| conversation.files().clone())
    }

    pub fn record(&self, event: AgentEvent) -> Result<(), Error> {
        self.context.journal.record(self.role, Event::Agent(event))
    }

    /// Records the event that takes the current action to `step`, unless the log already has it.
    pub fn record_once(&self, step: ActionProgress, event: AgentEvent) -> Result<(), Error> {
        if self.conversation(Conversation::progress) < step {
            self.record(event)?;
        }
        Ok(())
    }

    pub fn conclude(&self, conclusion: AgentSessionEnd) -> Result<(), Error> {
        self.record(AgentEvent::AgentConcluded { conclusion })
    }

    /// Redacts a text and stores it as an artifact. Every text that is sent to the model passes
    /// through here, so none holds a secret.
    pub fn store_text(&self, text: &str) -> ArtifactRef {
        let text = self.context.redact(text);
        let stored = ArtifactRef::of(&text);
        let previous = self
            .texts
            .lock()
            .insert(stored.digest, text.as_str().into());
        if previous.is_none() {
            self.context.journal.add_artifact(text.into_bytes());
        }
        stored
    }

    pub async fn load_text(&self, digest: Digest) -> Result<Arc<str>, Error> {
        if let Some(text) = self.texts.lock().get(&digest) {
            return Ok(text.clone());
        }
        let artifact = self.context.journal.artifact(digest).await?;
        Ok(String::from_utf8_lossy(&artifact).into())
    }
}
