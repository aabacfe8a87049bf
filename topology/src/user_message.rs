//! What the user says to a package's agent.

use serde::{Deserialize, Serialize};

use crate::PackageId;

/// The user's words for one package, from `tell` or `revise`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct UserMessage {
    /// Is unique within the run, so that a request that is delivered twice is recorded once.
    pub id: String,
    /// The package whose agent gets the text.
    pub package: PackageId,
    /// The user's words, with secrets redacted.
    pub text: String,
    /// Whether the agent's edits so far are discarded.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub restart: bool,
}
