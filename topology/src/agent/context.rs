//! The context builder, which chooses the part of a session's history that the next call sends.
//!
//! Between two compactions, a context only grows at its end. A provider's cache then serves all but
//! the last turn, and reasoning that is signed over the earlier messages stays valid. A compaction
//! frees at least a third of the available space, and also drops the views of files that have
//! changed.

use std::fmt::Write;

use super::conversation::Entry;
use super::event::ContextWindow;
use super::manifest::NOT_RUN;
use super::{
    ActionFormat, ArtifactRef, BUILDER_VERSION, BYTES_PER_TOKEN, ChecksBlockingFinish,
    ContextLayout, ContextManifest, Conversation, ItemSource, ManifestItem, RequestPart,
    Termination, TextTransform, ToolError, ToolErrorCode, ToolSpec,
};
use crate::{Digest, RepoPath, text};

/// An allowance for what a provider wraps around each message.
const FRAME_BYTES: usize = 24;
/// An upper bound on the note that an excerpt adds.
const NOTE_BYTES: usize = 100;
const RECAP_BYTES: usize = 1200;
/// The least space for turns that makes a call worthwhile.
const MIN_SPACE_BYTES: usize = 1500;

/// A context whose items have been chosen, and that has yet to be rendered.
#[derive(Debug)]
pub struct ContextDraft {
    /// The items that the call will send.
    pub manifest: ContextManifest,
    /// The texts that the builder wrote itself, which the caller has to store as artifacts.
    pub written: Vec<String>,
    window: ContextWindow,
    bytes: usize,
}

impl Conversation {
    /// Chooses the items for the next call, or fails if the prompt alone does not fit.
    /// `open_checks` is called only for a compaction. The time that this takes grows with the
    /// window, not with the history.
    pub fn draft(
        &self,
        mcp_tools: &[ToolSpec],
        open_checks: impl FnOnce() -> ChecksBlockingFinish,
    ) -> Result<ContextDraft, Termination> {
        let settings = &self.prompt.settings;
        let mode = self.mode();
        let mut preamble = vec![(
            RequestPart::Instructions,
            settings.instructions(mode, mcp_tools),
        )];
        if settings.actions == ActionFormat::Tools {
            let mut specs: Vec<_> = mode.tools().iter().map(|tool| tool.spec()).collect();
            specs.extend_from_slice(mcp_tools);
            preamble.push((
                RequestPart::Tools,
                serde_json::to_string(&specs).expect("they are JSON"),
            ));
        }
        let pinned = preamble
            .iter()
            .map(|(_, text)| text.len())
            .chain([self.prompt.text.bytes, RECAP_BYTES]);
        let pinned_bytes: usize = pinned.map(|bytes| bytes + FRAME_BYTES).sum();
        let space =
            (settings.context_tokens as usize * BYTES_PER_TOKEN).saturating_sub(pinned_bytes);
        if space < MIN_SPACE_BYTES {
            return Err(Termination::PromptTooLong {
                needed_tokens: (pinned_bytes + MIN_SPACE_BYTES).div_ceil(BYTES_PER_TOKEN),
            });
        }

        let preamble_items: Vec<ManifestItem> = preamble
            .iter()
            .map(|(part, text)| own_item(*part, ArtifactRef::of(text)))
            .collect();
        let items_in = |window| {
            preamble_items
                .iter()
                .cloned()
                .chain(self.items_in(window))
                .collect::<Vec<_>>()
        };
        let mut written: Vec<String> = preamble.into_iter().map(|(_, text)| text).collect();
        let mut window = self.window;
        // A new prompt can displace the last one, and another version of Ropewalk may have built
        // the last context.
        if !items_in(window).starts_with(&self.manifest.items) {
            window.rewritten_at = self.entries.len();
        }
        if self.bytes_in(window) > space {
            window = self.compacted(space);
            window.recap = Some(ArtifactRef::of(
                written.push_mut(self.recap(&open_checks())),
            ));
        }
        Ok(ContextDraft {
            manifest: ContextManifest {
                items: items_in(window),
            },
            written,
            window,
            bytes: pinned_bytes + self.bytes_in(window),
        })
    }

    /// Returns the prompt, the recap and the entries that the window shows.
    fn items_in(&self, window: ContextWindow) -> Vec<ManifestItem> {
        let item = |at: usize| {
            self.item(
                at,
                self.transforms(at, at < window.first_whole, window.rewritten_at),
            )
        };
        let prompt_leads = self.prompt_at <= window.first;
        let mut items = Vec::new();
        if prompt_leads {
            items.push(item(self.prompt_at));
        }
        if let Some(recap) = window.recap {
            items.push(own_item(RequestPart::Message, recap));
        }
        items.extend(
            (window.first..self.entries.len())
                .filter(|at| !prompt_leads || *at != self.prompt_at)
                .map(item),
        );
        items
    }

    /// Returns what the log records about a draft. `input` is the digest of the rendered request.
    pub fn layout(&self, draft: &ContextDraft, input: Digest) -> ContextLayout {
        let items = &draft.manifest.items;
        let kept = items
            .iter()
            .zip(&self.manifest.items)
            .take_while(|(new, old)| new == old)
            .count();
        ContextLayout {
            builder: BUILDER_VERSION,
            kept,
            items: items[kept..].to_vec(),
            window: draft.window,
            estimated_tokens: draft.bytes.div_ceil(BYTES_PER_TOKEN),
            input,
        }
    }

    /// Keeps the newest entries whole, folds each result before them to one line, and leaves out
    /// the rest.
    fn compacted(&self, space: usize) -> ContextWindow {
        let last_turn = self
            .entries
            .iter()
            .rposition(|entry| entry.part == RequestPart::Reply)
            .unwrap_or_default();
        let mut first = self.entries.len();
        let mut used = 0;
        let mut reach_back =
            |floor: usize, is_folded: bool, for_last_turn: usize, for_others: usize| {
                while first > floor {
                    let bytes = self.bytes(first - 1, is_folded, self.entries.len());
                    let limit = if first > last_turn {
                        for_last_turn
                    } else {
                        for_others
                    };
                    if used + bytes > limit {
                        break;
                    }
                    first -= 1;
                    used += bytes;
                }
                first
            };
        let first_whole = reach_back(self.window.first_whole, false, space * 3 / 4, space / 2);
        let mut first = reach_back(self.window.first, true, space, space * 2 / 3);
        // A result cannot be sent without its call.
        first += self.entries[first..]
            .iter()
            .take_while(|entry| entry.part == RequestPart::Result)
            .count();
        ContextWindow {
            first,
            first_whole: first_whole.max(first),
            recap: None,
            rewritten_at: self.entries.len(),
        }
    }

    /// Writes the summary that stands in for the turns which a compaction leaves out.
    fn recap(&self, open_checks: &ChecksBlockingFinish) -> String {
        let mut recap = format!(
            "Older turns are left out or shortened. After your turn {}:\n",
            self.loop_detector.turns
        );
        _ = writeln!(recap, "{open_checks}");
        if !self.written.is_empty() {
            _ = writeln!(
                recap,
                "You had changed: {}",
                text::first_line(&text::list(&self.written, 30), 400)
            );
        }
        _ = write!(
            recap,
            "Your last actions were: {}",
            text::list(&self.recent, usize::MAX)
        );
        recap.truncate(recap.floor_char_boundary(RECAP_BYTES));
        recap
    }

    fn bytes_in(&self, window: ContextWindow) -> usize {
        (window.first..self.entries.len())
            .map(|at| self.bytes(at, at < window.first_whole, window.rewritten_at))
            .sum()
    }

    /// Returns an upper bound on an entry's size in a request. The prompt is counted elsewhere.
    fn bytes(&self, at: usize, is_folded: bool, rewritten_at: usize) -> usize {
        let Entry { text, calls, .. } = &self.entries[at];
        let transformed = |bytes: usize, transform: &TextTransform| match transform {
            TextTransform::Without(_) => bytes + NOTE_BYTES,
            TextTransform::Excerpt { bytes, .. } => bytes + NOTE_BYTES,
            TextTransform::Folded { .. } | TextTransform::Stale(_) => transform.apply("").len(),
            TextTransform::BeforeRewrite => bytes,
        };
        let bytes = self
            .transforms(at, is_folded, rewritten_at)
            .iter()
            .fold(text.bytes, transformed);
        if at == self.prompt_at {
            0
        } else {
            FRAME_BYTES + bytes + calls * (FRAME_BYTES + NOT_RUN.len())
        }
    }

    fn item(&self, at: usize, transforms: Vec<TextTransform>) -> ManifestItem {
        let Entry {
            part, source, text, ..
        } = &self.entries[at];
        ManifestItem {
            part: *part,
            source: source.clone(),
            artifact: text.digest,
            lessons: if *source == ItemSource::Prompt {
                self.prompt.lessons.clone()
            } else {
                vec![]
            },
            transforms,
        }
    }

    fn transforms(&self, at: usize, is_folded: bool, rewritten_at: usize) -> Vec<TextTransform> {
        let Entry { part, text, .. } = &self.entries[at];
        let name = || format!("r{at}");
        let most_bytes = self.prompt.settings.result_bytes();
        match self.staleness(at, rewritten_at) {
            _ if *part == RequestPart::Reply && at < rewritten_at => {
                vec![TextTransform::BeforeRewrite]
            }
            _ if *part != RequestPart::Result => vec![],
            _ if is_folded && text.bytes > NOTE_BYTES => {
                vec![TextTransform::Folded { name: name() }]
            }
            Some(stale @ TextTransform::Stale(_)) => vec![stale],
            without => {
                let excerpt = (text.bytes > most_bytes).then(|| TextTransform::Excerpt {
                    bytes: most_bytes,
                    name: name(),
                });
                without.into_iter().chain(excerpt).collect()
            }
        }
    }

    /// Returns the transform that hides the files which changed after the entry `at` and before the
    /// entry `until`.
    fn staleness(&self, at: usize, until: usize) -> Option<TextTransform> {
        let has_changed = |path: &&RepoPath| {
            let changes = self.changed_at.get(*path).map_or(&[][..], Vec::as_slice);
            changes
                .get(changes.partition_point(|changed| *changed <= at))
                .is_some_and(|next| *next < until)
        };
        match &self.entries[at].source {
            ItemSource::File { path, .. } => {
                has_changed(&path).then(|| TextTransform::Stale(path.clone()))
            }
            ItemSource::Search(paths) => {
                let changed: Vec<_> = paths.iter().filter(has_changed).cloned().collect();
                (!changed.is_empty()).then_some(TextTransform::Without(changed))
            }
            _ => None,
        }
    }

    /// Finds an earlier result by a name such as `r12`, or `r12.3` for its third part. Only this
    /// session's own results have such names.
    pub fn restorable(&self, name: &str) -> Result<RequestedResultPart, ToolError> {
        let (result, part) = name.trim().split_once('.').unwrap_or((name.trim(), "1"));
        let at = result.strip_prefix('r').and_then(|at| at.parse().ok());
        let at = at.filter(|at: &usize| {
            self.entries
                .get(*at)
                .is_some_and(|entry| entry.part == RequestPart::Result)
        });
        let (Some(at), Ok(part @ 1..)) = (at, part.parse()) else {
            return Err(ToolErrorCode::UnknownArtifact
                .with_message("no result has that name. Use a name that you were given."));
        };
        let transforms = match self.staleness(at, self.entries.len()) {
            Some(TextTransform::Stale(path)) => {
                return Err(ToolErrorCode::Stale
                    .with_message(format!("{path} has changed since then. Inspect it again.")));
            }
            without => without.into_iter().collect(),
        };
        let page_bytes = self.prompt.settings.page_bytes();
        Ok(RequestedResultPart {
            item: self.item(at, transforms),
            at,
            part,
            page_bytes,
        })
    }
}

/// Creates an item whose text Ropewalk wrote.
fn own_item(part: RequestPart, text: ArtifactRef) -> ManifestItem {
    ManifestItem {
        part,
        source: ItemSource::Ropewalk,
        artifact: text.digest,
        lessons: vec![],
        transforms: vec![],
    }
}

/// One part of an earlier result, which the model has asked to see again.
#[derive(Debug)]
pub struct RequestedResultPart {
    /// The earlier result. The caller loads its artifact and passes the text to [`Self::view`].
    pub item: ManifestItem,
    at: usize,
    part: usize,
    page_bytes: usize,
}

impl RequestedResultPart {
    /// Returns the requested part of the result's text, or an error if there is no such part.
    pub fn view(&self, artifact: &str) -> Result<String, ToolError> {
        let Self {
            item,
            at,
            part,
            page_bytes,
        } = self;
        let whole = item.transformed(artifact);
        let mut rest = whole.as_str();
        let mut pages = Vec::new();
        while !rest.is_empty() {
            let most = rest.floor_char_boundary(*page_bytes);
            let line_end = rest[..most]
                .rfind('\n')
                .filter(|end| most < rest.len() && *end > most / 2);
            let (page, remainder) = rest.split_at(line_end.map_or(most, |end| end + 1));
            pages.push(page);
            rest = remainder;
        }
        let Some(page) = pages.get(part - 1) else {
            return Err(ToolErrorCode::UnknownArtifact
                .with_message(format!("r{at} ends with part {}.", pages.len())));
        };
        let next = if *part < pages.len() {
            format!("For more, restore r{at}.{}", part + 1)
        } else {
            String::new()
        };
        Ok(text::fenced(&format!("r{at}, part {part} of {}", pages.len()), page) + &next)
    }
}
