//! The record of a conversation that an agent's program can load again and continue.

use serde::{Deserialize, Serialize};

use crate::{Agent, Digest, Usd};

/// A conversation that an agent CLI or an ACP agent kept in its own files.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SavedConversation {
    /// The [`Agent::conversation_format`] of the agent that had the conversation.
    pub format: Digest,
    /// The agent's name, if its package has a list of agents. No other agent of the list continues
    /// the conversation, even if it has the same format.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    /// The program's own id for the session.
    pub id: String,
    /// The artifact with the program's session files, from which secrets have been removed.
    pub files: Digest,
    /// A digest of each section of the whole prompt, as it was at the conversation's latest launch.
    /// The agent has been told these sections, so they are not sent again.
    pub sections: Vec<Digest>,
    /// What the agent has said that the whole session cost, if it reports a running total. That
    /// much has been charged already.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub charged: Usd,
}

impl Agent {
    /// Identifies the program, the provider and the model. One agent can continue another's
    /// conversation only if all of these are the same.
    pub fn conversation_format(&self) -> Digest {
        let provider = self.route.as_ref().map(|route| route.provider);
        let identity = (&self.driver, provider.or(self.login), &self.model);
        Digest::of(serde_json::to_vec(&identity).expect("an agent's settings can be serialized"))
    }
}
