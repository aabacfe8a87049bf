//! The rules of the built-in agent: its tools, what it may do, what it is shown and when it must
//! stop. Other agents share its rules for `run_check`, `ask`, `abstain` and MCP servers' tools.
//!
//! A [`Conversation`] is the state of one session. The reducer maintains it, so a session can
//! continue from any event.

mod context;
mod conversation;
mod edit;
mod event;
mod instructions;
mod manifest;
mod mcp_tools;
mod pagination;
mod permissions;
mod reply;
mod termination;
#[cfg(test)]
mod tests;
mod text_protocol;
mod tool_call_monitor;
mod tools;

pub use context::{ContextDraft, RequestedResultPart};
pub use conversation::{
    ActionProgress, Conversation, ConversationError, ConversationPhase, SeenFileContent,
};
pub use edit::{check_unchanged, overwrite, replace};
pub use event::{
    AgentEvent, AgentSessionEnd, ArtifactRef, ContextLayout, ContextWindow, Question,
    SessionPrompt, ToolObservation,
};
pub use manifest::{
    ArtifactTexts, ContextManifest, ItemSource, ManifestItem, Message, ModelRequest, RequestPart,
    TextTransform,
};
pub use mcp_tools::McpTool;
pub use pagination::{
    Page, SearchHits, TextSearch, as_text, view_directory, view_edited, view_file,
};
pub use permissions::{ActionDenied, ChecksBlockingFinish, RunPermissions, authorize, locate};
pub use reply::{ModelReply, ToolCall, redact_json};
pub use termination::Termination;
pub use tool_call_monitor::ToolCallMonitor;
pub use tools::{Action, AgentMode, Tool, ToolError, ToolErrorCode, ToolSpec};

pub use crate::plan::{ActionFormat, AgentSettings};

/// The version of the context builder. Raise it when the same log would give a model a different
/// input.
pub const BUILDER_VERSION: u32 = 2;

/// This overestimates the tokens of code and English, and is about right for Chinese.
const BYTES_PER_TOKEN: usize = 3;

impl AgentSettings {
    /// Returns the size above which a tool's result is shown as an excerpt.
    pub fn result_bytes(&self) -> usize {
        (self.context_tokens as usize * BYTES_PER_TOKEN / 8).clamp(1000, 32_000)
    }

    /// Returns how much of a file fits in one result, along with its heading.
    pub fn page_bytes(&self) -> usize {
        self.result_bytes() - 400
    }
}
