//! The entries of a transcript: what an agent said and which tools it called, in one form for every
//! kind of agent.

use serde::{Deserialize, Serialize};

/// One message or tool call of an agent. It is the agent's own account, and proves nothing.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum TranscriptEntry {
    /// The agent said something.
    Message {
        /// The agent's words.
        text: String,
    },
    /// The agent showed the reasoning of its model.
    Reasoning {
        /// The reasoning, or the model's summary of it.
        text: String,
    },
    /// The agent called a tool.
    ToolCall {
        /// Pairs the call with its result.
        id: String,
        /// The tool's name or kind, such as `Bash` or `edit`.
        tool: String,
        /// What the call does, for a person to read, such as `Bash cargo test`.
        title: String,
    },
    /// A tool call ended.
    ToolResult {
        /// The id of the call.
        id: String,
        /// Whether the call failed.
        is_error: bool,
        /// What the tool returned.
        text: String,
    },
    /// The agent's program or Ropewalk made a remark, such as a warning that a request is retried.
    Notice {
        /// The remark.
        text: String,
    },
}

impl TranscriptEntry {
    /// Returns the entry's main text, which is the title in the case of a tool call.
    pub fn text(&self) -> &str {
        match self {
            Self::Message { text }
            | Self::Reasoning { text }
            | Self::ToolCall { title: text, .. }
            | Self::ToolResult { text, .. }
            | Self::Notice { text } => text,
        }
    }
}
