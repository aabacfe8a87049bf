//! What the client tells its caller during a turn.

use ropewalk_types::TranscriptEntry;

use crate::error::AcpError;

/// One thing that happened during a turn. None of the text is redacted.
#[derive(Debug, Clone, PartialEq)]
pub enum AcpUpdate {
    /// The agent has a session, and is about to get the prompt.
    SessionOpened {
        /// The agent's id for the session.
        id: String,
        /// Whether this is the earlier session that the request named.
        is_resumed: bool,
        /// Whether a later launch of the agent can be asked to continue the session.
        can_be_resumed: bool,
    },
    /// The agent offers no way to select the model that the request named.
    ModelNotOffered,
    /// The agent has been given the prompt.
    PromptSent,
    /// The next piece of a message to the user.
    MessageChunk(String),
    /// The next piece of the model's reasoning.
    ThoughtChunk(String),
    /// The agent has called a tool, or a tool has finished.
    Entry(TranscriptEntry),
    /// What the whole session has cost so far, in US dollars.
    SessionCost(f64),
    /// The turn is over, with the agent's last message if it finished. No update follows this one.
    Ended(Result<String, AcpError>),
}
