//! The texts that belong to an event: prompts, outputs, diffs, and what an agent claims.

use ropewalk_actors::Error;
use ropewalk_git::Repository;
use ropewalk_render::escape_lines;
use ropewalk_store::Store;
use ropewalk_topology::agent::{
    AgentEvent, ItemSource, ManifestItem, ModelReply, RequestPart, TextTransform,
};
use ropewalk_topology::{
    Assessment, CaptureResult, CommitId, Digest, Event, EventRecord, Judgement, Run, text,
};
use serde::{Serialize, Serializer};
use tokio::task::block_in_place;

/// Of a longer text, only the start and the end are shown. A longer diff still names every file.
const MAX_TEXT_BYTES: usize = 512 << 10;

/// A text that the page shows with an event.
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Attachment {
    label: String,
    style: AttachmentStyle,
    #[serde(flatten)]
    content: Content,
}

/// How the page renders an attachment.
#[derive(Clone, Copy, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
enum AttachmentStyle {
    Prompt,
    Output,
    Diff,
    /// An agent's own words, which nothing has verified.
    Claim,
    /// A claim that is stored as a [`ModelReply`].
    Reply,
    Violation,
    /// An item that was added to a model's context since the previous call.
    Context,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
enum Content {
    Text(String),
    Key(#[cfg_attr(test, schemars(with = "String"))] TextKey),
}

/// Identifies a text that is loaded only when the page shows it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum TextKey {
    /// A command's output. This is the only kind of text whose colour codes are removed.
    Output(Digest),
    /// An artifact that is shown as it was stored.
    Exact(Digest),
    /// A stored [`ModelReply`].
    Reply(Digest),
    /// The diff from the first commit to the second.
    Diff(CommitId, CommitId),
}

/// The document that holds the text of a [`TextKey`].
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct LoadedText {
    pub text: String,
}

impl Attachment {
    fn new(label: &str, style: AttachmentStyle, content: Content) -> Self {
        Self {
            label: label.to_owned(),
            style,
            content,
        }
    }

    fn stored(label: &str, style: AttachmentStyle, digest: Digest) -> Self {
        let key = match style {
            AttachmentStyle::Output => TextKey::Output(digest),
            AttachmentStyle::Reply => TextKey::Reply(digest),
            _ => TextKey::Exact(digest),
        };
        Self::new(label, style, Content::Key(key))
    }

    fn output(digest: Digest) -> Self {
        Self::stored("Output", AttachmentStyle::Output, digest)
    }

    fn diff(from: &CommitId, to: &CommitId) -> Self {
        let key = TextKey::Diff(from.clone(), to.clone());
        Self::new("Diff", AttachmentStyle::Diff, Content::Key(key))
    }

    fn claim(text: &str) -> Self {
        Self::new(
            "Claim",
            AttachmentStyle::Claim,
            Content::Text(escape_lines(text)),
        )
    }

    fn violation(violation: impl ToString) -> Self {
        let content = Content::Text(violation.to_string());
        Self::new("Violation", AttachmentStyle::Violation, content)
    }
}

/// Returns the key of every text that these records refer to.
pub fn text_keys(run: &Run, records: &[EventRecord]) -> impl Iterator<Item = TextKey> {
    records
        .iter()
        .flat_map(|record| for_event(run, &record.event))
        .filter_map(|attachment| match attachment.content {
            Content::Key(key) => Some(key),
            Content::Text(_) => None,
        })
}

/// Returns an event's attachments, in the order in which the page shows them.
pub fn for_event(run: &Run, event: &Event) -> Vec<Attachment> {
    let artifact = |label, style| {
        let attachment = event
            .artifact()
            .map(|digest| Attachment::stored(label, style, digest));
        Vec::from_iter(attachment)
    };
    match event {
        Event::AttemptStarted { .. } | Event::ConsultationStarted { .. } => {
            artifact("Prompt", AttachmentStyle::Prompt)
        }
        Event::AttemptEnded {
            capture, summary, ..
        } => {
            let mut attachments = Vec::from_iter(summary.as_deref().map(Attachment::claim));
            attachments.extend(artifact("Output", AttachmentStyle::Output));
            if let Some(change) = capture.change() {
                attachments.push(Attachment::diff(&change.start, &change.snapshot.commit));
            }
            if let CaptureResult::Submodule { patch, .. } = capture {
                let label = "Diff inside submodules";
                attachments.push(Attachment::stored(label, AttachmentStyle::Diff, *patch));
            }
            attachments
        }
        Event::AttemptFailed {
            failure,
            violations,
        } => {
            let mut attachments: Vec<_> = violations.iter().map(Attachment::violation).collect();
            if let Some(output) = failure.output {
                let label = "Why it failed";
                attachments.push(Attachment::stored(label, AttachmentStyle::Output, output));
            }
            attachments
        }
        Event::WritesRefused { paths } => paths.iter().map(Attachment::violation).collect(),
        Event::PackagesSentBack { blamed } => blamed
            .iter()
            .filter_map(|blame| blame.failure.output)
            .map(Attachment::output)
            .collect(),
        Event::VerdictGiven(evaluation) => evaluation
            .gates
            .iter()
            .flat_map(|gate| &gate.findings)
            .filter(|finding| finding.status != Assessment::Pass)
            .filter_map(|finding| finding.output)
            .map(Attachment::output)
            .collect(),
        Event::GateClosed {
            merged: Some(merged),
        } => vec![Attachment::diff(&run.base().commit, &merged.result.commit)],
        Event::HandedOver(handover) => {
            Vec::from_iter(handover.summary.as_deref().map(Attachment::claim))
        }
        Event::ReviewGiven(opinion) | Event::JudgeRuled(Judgement { opinion, .. }) => {
            vec![Attachment::claim(&opinion.reasons)]
        }
        Event::CandidatesCompared(comparison) => vec![Attachment::claim(&comparison.reasons)],
        Event::PlanDrafted { .. } => artifact("Draft", AttachmentStyle::Claim),
        Event::Agent(AgentEvent::ModelReplied { .. }) => artifact("Reply", AttachmentStyle::Reply),
        Event::Agent(AgentEvent::ActionDenied { violation, .. }) => {
            violation.iter().map(Attachment::violation).collect()
        }
        Event::Agent(AgentEvent::ContextBuilt(layout)) => {
            layout.items.iter().map(context_item).collect()
        }
        _ => artifact("Output", AttachmentStyle::Output),
    }
}

/// Labels an item of a model's context with where it came from and how it was changed.
fn context_item(item: &ManifestItem) -> Attachment {
    let mut label = match (&item.part, &item.source) {
        (RequestPart::Instructions, _) => "Instructions".to_owned(),
        (RequestPart::Tools, _) => "Tools".to_owned(),
        (_, ItemSource::Ropewalk) => "From Ropewalk".to_owned(),
        (_, ItemSource::Prompt) if item.lessons.is_empty() => "The prompt".to_owned(),
        (_, ItemSource::Prompt) => format!(
            "The prompt, with {}",
            text::count(item.lessons.len(), "lesson")
        ),
        (_, ItemSource::Model) => "The model's reply".to_owned(),
        (_, ItemSource::File { path, .. }) => format!("File {path}"),
        (_, ItemSource::Folder) => "A directory".to_owned(),
        (_, ItemSource::Search(paths)) => format!("Lines from {}", text::list(paths, 3)),
        (_, ItemSource::Check(check)) => format!("Check {check}"),
        (_, ItemSource::McpServer(server)) => format!("MCP server {server}"),
    };
    for transform in &item.transforms {
        label += match transform {
            TextTransform::Without(_) => ", sent without lines that have changed",
            TextTransform::Excerpt { .. } => ", sent shortened",
            TextTransform::Folded { .. } => ", folded to a line",
            TextTransform::Stale(_) => ", left out as stale",
            TextTransform::BeforeRewrite => ", from before the last compaction",
        };
    }
    Attachment::stored(&label, AttachmentStyle::Context, item.artifact)
}

impl TextKey {
    /// Returns the key as it appears in documents and URLs.
    pub fn name(&self) -> String {
        match self {
            Self::Output(digest) => digest.to_string(),
            Self::Exact(digest) => format!("exact-{digest}"),
            Self::Reply(digest) => format!("reply-{digest}"),
            Self::Diff(from, to) => format!("{from}-{to}"),
        }
    }

    /// Loads the text. `open_repository` is called only for a diff.
    pub async fn load(
        &self,
        store: &Store,
        open_repository: impl FnOnce() -> Result<Repository, Error>,
    ) -> Result<LoadedText, Error> {
        let bytes = match self {
            Self::Output(digest) | Self::Exact(digest) | Self::Reply(digest) => {
                store.artifact(*digest).await?
            }
            Self::Diff(from, to) => {
                let repository = open_repository()?;
                let text = block_in_place(|| repository.readable_diff(from, to, MAX_TEXT_BYTES))?;
                return Ok(LoadedText { text });
            }
        };
        let stored = String::from_utf8_lossy(&bytes);
        let text = match self {
            Self::Output(_) => escape_lines(&stored),
            Self::Reply(_) => match serde_json::from_str(&stored) {
                Ok(reply) => reply_text(reply),
                Err(_) => stored.into_owned(),
            },
            Self::Exact(_) | Self::Diff(..) => stored.into_owned(),
        };
        Ok(LoadedText {
            text: text::excerpt(&text, MAX_TEXT_BYTES),
        })
    }
}

impl Serialize for TextKey {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.name())
    }
}

/// Formats a model's reply as its text, followed by a paragraph for each tool call.
fn reply_text(reply: ModelReply) -> String {
    let mut paragraphs = Vec::new();
    if !reply.text.is_empty() {
        paragraphs.push(reply.text);
    }
    for call in &reply.calls {
        paragraphs.push(format!("{} {:#}", call.tool, call.arguments));
    }
    paragraphs.join("\n\n")
}
