//! A manifest lists what one call sends. Together with the artifacts that it names, it reproduces
//! that call's input exactly.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{ModelReply, ToolSpec};
use crate::lessons::LessonId;
use crate::{CheckId, Digest, RepoPath, text};

pub(super) const NOT_RUN: &str = "Not run: the attempt ended before it.";

/// The texts of artifacts, by digest.
pub type ArtifactTexts = HashMap<Digest, Arc<str>>;

/// The list of what one call sends.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct ContextManifest {
    /// The items, in the order of the request.
    pub items: Vec<ManifestItem>,
}

/// One text in a request.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ManifestItem {
    /// The item's place in the request.
    pub part: RequestPart,
    /// Where the text came from.
    pub source: ItemSource,
    /// The stored text, before any transform.
    pub artifact: Digest,
    /// The lessons that the text contains, if it is a prompt.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub lessons: Vec<LessonId>,
    /// The changes to make to the stored text, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub transforms: Vec<TextTransform>,
}

/// An item's place in a request.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RequestPart {
    /// The system prompt.
    Instructions,
    /// The tools' specifications, as JSON.
    Tools,
    /// A message in the user's role.
    Message,
    /// A reply of the model.
    Reply,
    /// The result of one of the model's calls.
    Result,
}

/// Where an item's text came from.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ItemSource {
    /// Ropewalk wrote the text.
    Ropewalk,
    /// The text is the session's prompt.
    #[serde(rename = "brief")]
    Prompt,
    /// The model wrote the text.
    Model,
    /// The text shows some or all lines of a file.
    File {
        /// The file's path.
        path: RepoPath,
        /// The digest of the whole file, whichever lines are shown.
        content: Digest,
        /// The first line of the file that the model has still not been shown.
        unseen_line: Option<usize>,
    },
    /// The text lists a directory.
    Folder,
    /// The text shows matching lines from these files.
    Search(Vec<RepoPath>),
    /// The text is the output of this check.
    Check(CheckId),
    /// The text is the answer of the MCP server with this name.
    McpServer(String),
}

/// A change to a stored text before it is sent.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TextTransform {
    /// Removes the lines from these files, which have changed.
    Without(Vec<RepoPath>),
    /// Shortens the text.
    Excerpt {
        /// The length to shorten it to.
        bytes: usize,
        /// The name with which the model can `restore` the whole text.
        name: String,
    },
    /// Replaces the text with a one-line note.
    Folded {
        /// The name with which the model can `restore` the text.
        name: String,
    },
    /// Replaces the view of this file with a note that the file has changed.
    Stale(RepoPath),
    /// Marks a reply that was given before the history was last rewritten.
    BeforeRewrite,
}

/// The complete input of one call, independent of any provider's format.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct ModelRequest {
    /// The system prompt.
    pub instructions: String,
    /// The tools that the model may call. This is empty when actions are plain text.
    pub tools: Vec<ToolSpec>,
    /// The conversation, oldest first.
    pub messages: Vec<Message>,
}

/// One message in a model's input.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub enum Message {
    /// Text in the user's role.
    User(String),
    /// An earlier reply of the model.
    Model(ModelReply),
    /// The result of one of the model's calls.
    Result {
        /// The id of the call.
        call: String,
        /// The name of the tool that was called.
        tool: String,
        /// The text of the result.
        output: String,
    },
}

impl ModelRequest {
    /// Hashes the input, so that the log can show that it was reproduced exactly.
    pub fn digest(&self) -> Digest {
        Digest::of(serde_json::to_vec(self).expect("it holds only strings and JSON"))
    }

    /// Appends to the last message if that is the user's too, because some chat templates insist
    /// that the two sides take turns.
    fn push_user_text(&mut self, text: String) {
        match self.messages.last_mut() {
            Some(Message::User(said)) => said.extend(["\n\n", &text]),
            _ => self.messages.push(Message::User(text)),
        }
    }
}

impl ContextManifest {
    /// Returns the artifacts that [`Self::render`] reads.
    pub fn artifacts(&self) -> impl Iterator<Item = Digest> {
        self.items
            .iter()
            .filter(|item| !item.is_replaced())
            .map(|item| item.artifact)
    }

    /// Builds the model's input. Returns `None` if an artifact is missing from `texts`, or is not
    /// what its item says.
    pub fn render(&self, texts: &ArtifactTexts) -> Option<ModelRequest> {
        let mut prompt = ModelRequest::default();
        let mut unanswered: VecDeque<(String, String)> = VecDeque::new();
        let result = |(call, tool), output| Message::Result { call, tool, output };
        for item in &self.items {
            let text = item.transformed(if item.is_replaced() {
                ""
            } else {
                texts.get(&item.artifact)?
            });
            if item.part != RequestPart::Result {
                prompt.messages.extend(
                    unanswered
                        .drain(..)
                        .map(|call| result(call, NOT_RUN.to_owned())),
                );
            }
            match item.part {
                RequestPart::Instructions => prompt.instructions = text,
                RequestPart::Tools => prompt.tools = serde_json::from_str(&text).ok()?,
                RequestPart::Reply => {
                    let mut reply: ModelReply = serde_json::from_str(&text).ok()?;
                    reply.is_before_rewrite =
                        item.transforms.contains(&TextTransform::BeforeRewrite);
                    unanswered.extend(
                        reply
                            .calls
                            .iter()
                            .map(|call| (call.id.clone(), call.tool.clone())),
                    );
                    prompt.messages.push(Message::Model(reply));
                }
                RequestPart::Result | RequestPart::Message => match unanswered.pop_front() {
                    Some(call) => prompt.messages.push(result(call, text)),
                    None => prompt.push_user_text(text),
                },
            }
        }
        Some(prompt)
    }
}

impl ManifestItem {
    fn is_replaced(&self) -> bool {
        matches!(
            self.transforms[..],
            [TextTransform::Folded { .. } | TextTransform::Stale(_)]
        )
    }

    pub(super) fn transformed(&self, artifact: &str) -> String {
        self.transforms
            .iter()
            .fold(artifact.to_owned(), |text, transform| {
                transform.apply(&text)
            })
    }
}

impl TextTransform {
    pub(super) fn apply(&self, whole: &str) -> String {
        match self {
            Self::Without(paths) => {
                let starts: Vec<_> = paths.iter().map(|path| format!("{path}:")).collect();
                let is_current = |line: &&str| !starts.iter().any(|start| line.starts_with(start));
                let current: String = whole.split_inclusive('\n').filter(is_current).collect();
                current + "[Lines from files that have changed since are left out.]"
            }
            Self::Excerpt { bytes, name } => {
                format!(
                    "{}\n[Shortened. To read it all, restore {name}]",
                    text::excerpt(whole, *bytes)
                )
            }
            Self::Folded { name } => {
                format!("[Left out to save room. To read it again, restore {name}]")
            }
            Self::Stale(path) => {
                format!("[This succeeded, and showed {path}, which has changed since.]")
            }
            Self::BeforeRewrite => whole.to_owned(),
        }
    }
}
