//! The events of the built-in agent. Texts are stored as artifacts, so that the events stay small.

use serde::{Deserialize, Serialize};

use super::{AgentSettings, ItemSource, ManifestItem, Termination, ToolErrorCode};
use crate::lessons::LessonId;
use crate::{Digest, PackageId, RepoPath, Snapshot, Violation};

/// A step of the built-in agent.
///
/// An action goes through proposal, validation, authorization and observation. A write also records
/// its intent and its effect, so that it is made only once even after a crash.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum AgentEvent {
    /// An attempt or a consultation began.
    #[serde(rename = "agent_briefed")]
    AgentPrompted(SessionPrompt),
    /// The input of the next call was chosen.
    ContextBuilt(ContextLayout),
    /// The model's reply was stored.
    ModelReplied {
        /// The [`ModelReply`](super::ModelReply), as JSON.
        reply: ArtifactRef,
        /// The number of actions in the reply.
        actions: usize,
    },
    /// The reply had no action, and the model was told so.
    AgentReminded {
        /// The text that the model is sent.
        reminder: ArtifactRef,
    },
    /// The next action of the reply was taken up.
    ActionProposed {
        /// The action's number, which counts from 1 in each session.
        key: u64,
        /// The tool and its subject, on one line.
        action: String,
        /// A digest of the call, by which repeats are detected.
        fingerprint: Digest,
    },
    /// The call's arguments fit its tool.
    ActionValidated {
        /// The action's number.
        key: u64,
    },
    /// The action is permitted.
    ActionAuthorized {
        /// The action's number.
        key: u64,
        /// The file that the action writes, with symlinks resolved.
        writes: Option<RepoPath>,
    },
    /// The action is not permitted.
    ActionDenied {
        /// The action's number.
        key: u64,
        /// The error that the model is given.
        code: ToolErrorCode,
        /// The forbidden path, if the action would have written one.
        violation: Option<Violation>,
    },
    /// A write's preconditions hold, and the write is about to be made.
    EffectIntended {
        /// The action's number.
        key: u64,
        /// The digest of the file's current content, or `None` if there is no file.
        before: Option<Digest>,
        /// The digest of the file's new content, or `None` if the file is deleted.
        after: Option<Digest>,
    },
    /// The write has been made.
    EffectApplied {
        /// The action's number.
        key: u64,
        /// All the files after the write.
        #[serde(flatten)]
        snapshot: Snapshot,
    },
    /// The action's result was stored for the model.
    ActionObserved(ToolObservation),
    /// The session ended for a reason other than an action.
    AgentConcluded {
        /// How the session ended.
        conclusion: AgentSessionEnd,
    },
}

/// A reference to an artifact, with its length, so that a context can be planned without reading
/// the artifact.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct ArtifactRef {
    /// The artifact's name in the store.
    pub digest: Digest,
    /// The artifact's length.
    pub bytes: usize,
}

/// What an attempt or a consultation starts with.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SessionPrompt {
    /// Distinguishes this attempt or consultation from the session's others.
    #[serde(rename = "errand")]
    pub task_id: Digest,
    /// The package whose allowlist applies, or `None` for a read-only session.
    pub package: Option<PackageId>,
    /// The agent's name, if its package has a list of agents.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    /// The name of the model that is called.
    pub model: String,
    /// The agent's limits and action format.
    pub settings: AgentSettings,
    /// The text of the prompt.
    #[serde(rename = "brief")]
    pub text: ArtifactRef,
    /// The lessons that the prompt contains.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub lessons: Vec<LessonId>,
    /// The files that the agent starts with.
    pub files: Snapshot,
    /// `Some` if the earlier turns stay in the context. It lists the files that have changed since
    /// those turns.
    pub carried: Option<Vec<RepoPath>>,
}

/// One call's manifest, recorded as its difference from the previous call's.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ContextLayout {
    /// The [`BUILDER_VERSION`](super::BUILDER_VERSION) that chose the items.
    pub builder: u32,
    /// How many items at the start are unchanged. A provider's cache can serve those.
    pub kept: usize,
    /// The items that follow the unchanged ones.
    pub items: Vec<ManifestItem>,
    /// The part of the history that the items cover.
    pub window: ContextWindow,
    /// An estimate of the input's size, which errs on the high side.
    pub estimated_tokens: usize,
    /// The digest of the input that the manifest renders to.
    pub input: Digest,
}

/// The part of a session's history that a model is shown.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ContextWindow {
    /// The first entry that is shown. Earlier entries are left out.
    pub first: usize,
    /// The first entry that is shown in full. Earlier results are folded to one line.
    pub first_whole: usize,
    /// A summary that stands in for what is left out.
    pub recap: Option<ArtifactRef>,
    /// How many entries there were when the history was last rewritten. Until the next time, those
    /// entries are sent as they were then, and later ones are appended.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub rewritten_at: usize,
}

/// The result of an action.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ToolObservation {
    /// The action's number.
    pub key: u64,
    /// Why the action was not carried out, if it was not.
    pub error: Option<ToolErrorCode>,
    /// The text that the model is sent.
    pub output: ArtifactRef,
    /// Where that text came from.
    pub source: ItemSource,
    /// A file that the model was told it may replace by replying with the new content alone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub offer: Option<RepoPath>,
    /// How the session ended, if this action ended it.
    pub conclusion: Option<AgentSessionEnd>,
}

/// How an attempt or a consultation of the built-in agent ended.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AgentSessionEnd {
    /// The model called `finish`.
    Finished {
        /// The artifact with the model's summary or answer.
        summary: Digest,
    },
    /// The model called `ask`.
    Asked(Question),
    /// The model gave up, or a termination rule applied.
    Stopped(Termination),
}

/// A question from an agent to the user.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Question {
    /// The question in the agent's words.
    pub text: String,
    /// Paths that the agent wants added to its allowlist.
    pub writes: Vec<RepoPath>,
}

impl ArtifactRef {
    /// Returns the reference that `text` has once it is stored.
    pub fn of(text: &str) -> Self {
        Self {
            digest: Digest::of(text),
            bytes: text.len(),
        }
    }
}

impl AgentEvent {
    /// Returns the artifact that a later context can include because of this step.
    pub fn context_artifact(&self) -> Option<Digest> {
        match self {
            Self::AgentPrompted(prompt) => Some(prompt.text.digest),
            Self::ContextBuilt(layout) => layout.window.recap.map(|recap| recap.digest),
            _ => self.artifact(),
        }
    }

    pub(crate) fn artifact(&self) -> Option<Digest> {
        match self {
            Self::ModelReplied { reply: text, .. }
            | Self::AgentReminded { reminder: text }
            | Self::ActionObserved(ToolObservation { output: text, .. }) => Some(text.digest),
            _ => None,
        }
    }
}
