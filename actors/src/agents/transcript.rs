//! Collects what an agent says and does during one launch. Every driver reports to a
//! [`Transcript`], which redacts the reports and limits their size.
//!
//! A report goes to two places. A short form becomes an event in the run's log. A longer, readable
//! form is added to the launch's output, which is stored when the agent ends.

use std::sync::Arc;

use parking_lot::Mutex;
use ropewalk_topology::{
    AgentOutcome, Edits, Event, RedactedOutput, Role, Secrets, TranscriptEntry, text,
};
use ropewalk_worktrees::Worktree;

use super::progress::ProgressWatch;
use crate::context::Context;
use crate::journal::Journal;
use crate::live_state::LiveOutput;

/// The most that the entries of one launch add to the log. Later entries go only to the output.
const MAX_LOGGED_BYTES: usize = 1 << 20;
/// About how much an event takes in the log besides its text.
const EVENT_OVERHEAD_BYTES: usize = 250;
const MAX_LOGGED_MESSAGE_BYTES: usize = 2000;
const MAX_LOGGED_RESULT_BYTES: usize = 400;
const MAX_OUTPUT_RESULT_BYTES: usize = 2000;
const MAX_TITLE_CHARS: usize = 300;
const MAX_NAME_CHARS: usize = 100;

/// The transcript of one launch of an agent. Clones share it. Texts are given to it unredacted.
#[derive(Clone)]
pub(crate) struct Transcript(Arc<Mutex<State>>);

/// The kinds of entry whose text can arrive in pieces.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum StreamedText {
    Message,
    Reasoning,
}

struct State {
    journal: Arc<Journal>,
    role: Role,
    secrets: Secrets,
    output: LiveOutput,
    is_at_line_start: bool,
    /// The entry whose pieces are arriving. It has a buffer of its own, so that a secret is found
    /// even if other output comes between its pieces.
    unfinished: Option<(StreamedText, RedactedOutput)>,
    logged_bytes: usize,
    progress: ProgressWatch,
}

impl Transcript {
    /// Starts the transcript of a launch whose start is in the log already.
    pub fn new(context: &Context, role: &Role) -> Self {
        Self(Arc::new(Mutex::new(State {
            journal: context.journal.clone(),
            role: role.clone(),
            secrets: context.worktrees.secrets().clone(),
            output: context.live_state.open(role, None, context.output_buffer()),
            is_at_line_start: true,
            unfinished: None,
            logged_bytes: 0,
            progress: ProgressWatch::default(),
        })))
    }

    /// Adds bytes to the output as they are. This is for text that a person can read, such as a
    /// command's output or a program's standard error, and not for the messages of a protocol.
    pub fn add_output(&self, bytes: &[u8]) {
        self.0.lock().add_output(bytes);
    }

    /// Reports a whole message, tool call or result.
    pub fn report(&self, entry: TranscriptEntry) {
        let mut state = self.0.lock();
        state.finish_streamed_text();
        state.progress.observe(&entry);
        let entry = state.redact(entry);
        match &entry {
            TranscriptEntry::ToolCall { title, .. } => state.output.set_action(Some(title.clone())),
            TranscriptEntry::ToolResult { .. } => {}
            _ => state.output.set_action(None),
        }
        state.add_line(&transcript_entry_text(&entry));
        state.record(entry);
    }

    /// Reports the next piece of a text. The piece shows in the output at once. The pieces become
    /// one entry when something else is reported, or when the launch ends.
    pub fn report_piece(&self, kind: StreamedText, piece: &str) {
        let mut state = self.0.lock();
        if !matches!(state.unfinished, Some((current, _)) if current == kind) {
            state.finish_streamed_text();
            state.add_line("");
            state.output.set_action(None);
            if kind == StreamedText::Reasoning {
                state.add_output(b"[thinking] ");
            }
        }
        let secrets = state.secrets.clone();
        let (_, buffer) = state
            .unfinished
            .get_or_insert_with(|| (kind, RedactedOutput::new(secrets)));
        let known = buffer.len();
        buffer.push(piece.as_bytes());
        let released = buffer.since(known);
        state.add_output(&released);
    }

    /// Like [`Self::report`], for an entry that is not to be added to the output.
    pub fn record(&self, entry: TranscriptEntry) {
        let mut state = self.0.lock();
        let entry = state.redact(entry);
        state.record(entry);
    }

    /// Lets readers see the agent's edits while it works. `read` may block.
    pub fn offer_edits(&self, read: impl FnMut() -> Option<Edits> + Send + 'static) {
        self.0.lock().output.offer_edits(read);
    }

    /// Calls `read` with the output so far.
    pub fn read_output<T>(&self, read: impl FnOnce(&RedactedOutput) -> T) -> T {
        self.0.lock().output.with_buffer(|output| read(output))
    }

    /// Returns the agent's outcome once the reported tool calls show that it makes no progress.
    pub async fn wait_for_lack_of_progress(&self, worktree: &Worktree) -> AgentOutcome {
        let waiting = self.0.lock().progress.wait_for_stop(worktree);
        waiting.await
    }

    /// Ends the transcript, and returns the whole output.
    pub fn finish(&self) -> Vec<u8> {
        let mut state = self.0.lock();
        state.finish_streamed_text();
        state.output.with_buffer(|output| {
            output.flush();
            output.so_far()
        })
    }
}

impl State {
    fn add_output(&mut self, bytes: &[u8]) {
        if let Some(last) = bytes.last() {
            self.is_at_line_start = *last == b'\n';
            self.output.push(bytes);
        }
    }

    /// Ends the current line if there is one, and adds `text` unless it is empty.
    fn add_line(&mut self, text: &str) {
        if !self.is_at_line_start {
            self.add_output(b"\n");
        }
        if !text.is_empty() {
            self.add_output(format!("{text}\n").as_bytes());
        }
    }

    fn finish_streamed_text(&mut self) {
        let Some((kind, mut buffer)) = self.unfinished.take() else {
            return;
        };
        let known = buffer.len();
        buffer.flush();
        self.add_output(&buffer.since(known));
        self.add_line("");
        let text = String::from_utf8_lossy(&buffer.finish()).trim().to_owned();
        self.record(match kind {
            StreamedText::Message => TranscriptEntry::Message { text },
            StreamedText::Reasoning => TranscriptEntry::Reasoning { text },
        });
    }

    /// Redacts an entry's texts. This comes before any of them is cut, which could split a secret.
    fn redact(&self, mut entry: TranscriptEntry) -> TranscriptEntry {
        let redact = |text: &str| self.secrets.redact_text(text).trim_end().to_owned();
        let name = |name: &str| text::first_line(&redact(name), MAX_NAME_CHARS);
        match &mut entry {
            TranscriptEntry::Message { text }
            | TranscriptEntry::Reasoning { text }
            | TranscriptEntry::Notice { text } => *text = redact(text),
            TranscriptEntry::ToolCall { id, tool, title } => {
                let words = redact(title);
                let words: Vec<_> = words.split_whitespace().take(MAX_TITLE_CHARS).collect();
                *title = text::first_line(&words.join(" "), MAX_TITLE_CHARS);
                (*id, *tool) = (name(id), name(tool));
            }
            TranscriptEntry::ToolResult { id, text, .. } => (*id, *text) = (name(id), redact(text)),
        }
        entry
    }

    /// Adds the short form of a redacted entry to the log, unless the launch has used up its share.
    fn record(&mut self, mut entry: TranscriptEntry) {
        if self.logged_bytes > MAX_LOGGED_BYTES {
            return;
        }
        match &mut entry {
            TranscriptEntry::Message { text }
            | TranscriptEntry::Reasoning { text }
            | TranscriptEntry::Notice { text } => {
                if text.is_empty() {
                    return;
                }
                *text = text::excerpt(text, MAX_LOGGED_MESSAGE_BYTES);
            }
            TranscriptEntry::ToolResult { text, .. } => {
                *text = text::excerpt(text, MAX_LOGGED_RESULT_BYTES);
            }
            TranscriptEntry::ToolCall { .. } => {}
        }
        self.logged_bytes += entry.text().len() + EVENT_OVERHEAD_BYTES;
        if self.logged_bytes > MAX_LOGGED_BYTES {
            let text = "the transcript has reached its limit of 1 MiB; `ropewalk log --full` \
                        shows the agent's latest output";
            entry = TranscriptEntry::Notice { text: text.into() };
        }
        // The log refuses an entry only if it comes after the end of its launch.
        if let Err(error) = self
            .journal
            .record_quietly(&self.role, Event::Transcript(entry))
        {
            tracing::debug!(%error, "a transcript entry was dropped");
        }
        self.output.commit_soon();
    }
}

/// Returns the lines that a redacted entry adds to the output, without the last line break.
pub fn transcript_entry_text(entry: &TranscriptEntry) -> String {
    match entry {
        TranscriptEntry::Message { text } => text.clone(),
        TranscriptEntry::Reasoning { text } if text.is_empty() => String::new(),
        TranscriptEntry::Reasoning { text } => format!("[thinking] {text}"),
        TranscriptEntry::Notice { text } => format!("[note] {text}"),
        TranscriptEntry::ToolCall { title, .. } => format!("[tool] {title}"),
        TranscriptEntry::ToolResult { is_error, text, .. } => {
            let text = text::excerpt(text, MAX_OUTPUT_RESULT_BYTES);
            let lines = text.lines().chain(is_error.then_some("[failed]"));
            let lines: Vec<_> = lines.map(|line| format!("    {line}")).collect();
            lines.join("\n")
        }
    }
}
