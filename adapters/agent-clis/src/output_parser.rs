//! Parses a CLI's standard output as it arrives. Each line of the output is one JSON event.

use std::mem;
use std::time::SystemTime;

use ropewalk_types::json::{MAX_VALUES, count_values};
use ropewalk_types::{Cost, TokenCounts, TranscriptEntry, Usd};
use serde_json::Value;

use crate::account_problem::AccountProblem;

/// A longer line is ignored. Only an event that holds a whole file or image comes near this size.
const MAX_LINE_BYTES: usize = 8 << 20;
/// The limit on an agent's final message. A planner's whole answer has to fit.
const MAX_ANSWER_BYTES: usize = 1 << 20;
/// How much of the end of standard error is kept.
const STDERR_TAIL_BYTES: usize = 4096;
/// The arguments that best describe a tool call, in order of preference.
const DESCRIPTIVE_ARGUMENTS: [&str; 9] = [
    "command",
    "file_path",
    "filePath",
    "pattern",
    "path",
    "dir_path",
    "description",
    "query",
    "skill",
];

/// Something that was learned from a CLI's output.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum OutputUpdate {
    /// A message or a tool call of the agent. It is not redacted.
    Entry(TranscriptEntry),
    /// The next piece of a message that is being streamed. It is not redacted.
    MessagePiece(String),
    /// A line of output that is not a JSON event, with its line break. It is not redacted.
    PlainText(Vec<u8>),
    /// What the CLI says it has spent since the last such update. It is never exact. The gateway's
    /// figure is better, so this is used only with `login = true`.
    Cost(Cost),
    /// The tokens of one request, which the CLI has not priced. A later `Cost` includes them.
    RequestTokens {
        /// The model that was called, if the CLI names it.
        model: Option<String>,
        /// The tokens that the request used.
        tokens: TokenCounts,
    },
    /// Like `RequestTokens`, but summed over many requests, so a price that depends on the size of
    /// one request does not apply.
    TotalTokens {
        /// The model that was called, if the CLI names it.
        model: Option<String>,
        /// The tokens that the requests used together.
        tokens: TokenCounts,
    },
    /// The model has replied, so the session with this id holds the prompt. This comes once.
    SessionStarted(String),
    /// The CLI's final result. A later result replaces an earlier one.
    Finished(CliResult),
}

/// What the CLI says about its own run. This proves nothing about the quality of the work.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum CliResult {
    /// The agent finished, with this last message.
    Success(String),
    /// The run failed, for this reason.
    Error(String),
    /// The run failed because of the CLI's account, with this message from the CLI.
    Blocked(AccountProblem, String),
}

/// Interprets one JSON event of a particular CLI, and reports what it means to the state.
pub type EventParser = Box<dyn FnMut(&Value, &mut ParserState) + Send>;

/// Turns the output of one run of a CLI into [`OutputUpdate`]s.
pub struct OutputParser {
    parse_event: EventParser,
    partial_line: Vec<u8>,
    stderr_tail: Vec<u8>,
    state: ParserState,
    has_malformed_event: bool,
}

impl OutputParser {
    pub(crate) fn new(parse_event: EventParser) -> Self {
        Self {
            parse_event,
            partial_line: Vec::new(),
            stderr_tail: Vec::new(),
            state: ParserState::default(),
            has_malformed_event: false,
        }
    }

    /// Takes the next bytes of standard output.
    pub fn push_stdout(&mut self, bytes: &[u8]) -> Vec<OutputUpdate> {
        for part in bytes.split_inclusive(|&byte| byte == b'\n') {
            // A line that is truncated here is no longer valid JSON, and so is ignored.
            let kept = part.len().min(MAX_LINE_BYTES - self.partial_line.len());
            self.partial_line.extend_from_slice(&part[..kept]);
            if part.ends_with(b"\n") {
                let line = mem::take(&mut self.partial_line);
                if count_values(&line) > MAX_VALUES {
                    self.has_malformed_event = true;
                    continue;
                }
                match serde_json::from_slice(&line) {
                    Ok(event) => (self.parse_event)(&event, &mut self.state),
                    // A broken event is not shown, because its escapes could hide a secret.
                    Err(_) if line.starts_with(b"{") || !line.ends_with(b"\n") => {
                        self.has_malformed_event = true;
                    }
                    Err(_) if line.trim_ascii().is_empty() => {}
                    Err(_) => self.state.updates.push(OutputUpdate::PlainText(line)),
                }
            }
        }
        mem::take(&mut self.state.updates)
    }

    /// Whether an event has been ignored because it was not valid JSON or was too large.
    pub fn has_malformed_event(&self) -> bool {
        self.has_malformed_event
    }

    /// Takes the next bytes of standard error. A CLI that cannot sign in may say so only there.
    pub fn push_stderr(&mut self, bytes: &[u8]) {
        self.stderr_tail.extend_from_slice(bytes);
        let excess = self.stderr_tail.len().saturating_sub(STDERR_TAIL_BYTES);
        self.stderr_tail.drain(..excess);
    }

    /// Parses a last line that has no line break. If the CLI gave no result, this also searches
    /// standard error for a problem with the account.
    pub fn finish(mut self) -> Vec<OutputUpdate> {
        let mut updates = self.push_stdout(b"\n");
        if self.state.has_result {
            return updates;
        }
        for line in String::from_utf8_lossy(&self.stderr_tail).lines() {
            if let Some(problem) = AccountProblem::parse(line, None, SystemTime::now()) {
                let result = CliResult::Blocked(problem, line.to_owned());
                updates.push(OutputUpdate::Finished(result));
                break;
            }
        }
        updates
    }
}

/// The part of parsing that all CLIs share. Each CLI's [`EventParser`] calls these methods.
#[derive(Default)]
pub struct ParserState {
    updates: Vec<OutputUpdate>,
    /// What the agent has said since it last called a tool.
    message: String,
    /// Whether the agent has said nothing since it last called a tool.
    is_after_tool_call: bool,
    reported_cost: Cost,
    /// A usage limit that the CLI has announced separately, before its result.
    pub(crate) usage_limit: Option<AccountProblem>,
    has_result: bool,
    /// The id of the CLI's session, once the CLI has printed it.
    pub(crate) session_id: String,
    has_replied: bool,
}

impl ParserState {
    fn entry(&mut self, entry: TranscriptEntry) {
        self.updates.push(OutputUpdate::Entry(entry));
    }

    /// Notes that the model has begun a reply. A message that the CLI makes up is not one.
    pub(crate) fn model_replied(&mut self) {
        if !mem::replace(&mut self.has_replied, true) {
            let id = self.session_id.clone();
            self.updates.push(OutputUpdate::SessionStarted(id));
        }
    }

    /// Reports a remark of the CLI itself, such as a warning.
    pub(crate) fn notice(&mut self, text: &str) {
        self.entry(TranscriptEntry::Notice { text: text.into() });
    }

    pub(crate) fn reasoning(&mut self, text: &str) {
        self.entry(TranscriptEntry::Reasoning { text: text.into() });
    }

    /// Reports a call whose title is the tool's name and its most descriptive argument.
    pub(crate) fn tool_call(&mut self, id: &Value, name: &str, arguments: &Value) {
        self.message.clear();
        self.is_after_tool_call = true;
        let subject = DESCRIPTIVE_ARGUMENTS
            .iter()
            .find_map(|&argument| arguments[argument].as_str());
        self.entry(TranscriptEntry::ToolCall {
            id: text(id).to_owned(),
            tool: name.to_owned(),
            title: format!("{name} {}", subject.unwrap_or_default()),
        });
    }

    /// `content` is a string, or a list of blocks of which those with a `text` count.
    pub(crate) fn tool_result(&mut self, id: &Value, is_error: bool, content: &Value) {
        let blocks = content.as_array().into_iter().flatten();
        let texts = blocks.filter_map(|block| block["text"].as_str());
        let texts: Vec<_> = texts.chain(content.as_str()).collect();
        self.entry(TranscriptEntry::ToolResult {
            id: text(id).to_owned(),
            is_error,
            text: texts.join("\n"),
        });
    }

    /// Reports a whole message from the agent, which replaces the previous one as its answer.
    pub(crate) fn message(&mut self, message: &str) {
        self.message.clear();
        self.extend_answer(message);
        self.entry(TranscriptEntry::Message {
            text: message.into(),
        });
    }

    /// Reports the next piece of a message that is being streamed.
    pub(crate) fn message_delta(&mut self, piece: &str) {
        self.extend_answer(piece);
        self.updates.push(OutputUpdate::MessagePiece(piece.into()));
    }

    fn extend_answer(&mut self, piece: &str) {
        self.is_after_tool_call = false;
        let kept = piece.floor_char_boundary(MAX_ANSWER_BYTES - self.message.len());
        self.message.push_str(&piece[..kept]);
    }

    /// Reports spending in addition to what was reported before.
    pub(crate) fn cost(&mut self, cost: Cost) {
        self.reported_cost += cost;
        self.updates.push(OutputUpdate::Cost(cost));
    }

    /// Reports the spending of the whole run so far.
    pub(crate) fn total_cost(&mut self, total: Cost) {
        let before = self.reported_cost;
        self.cost(Cost {
            usd: total.usd.saturating_sub(before.usd),
            input_tokens: total.input_tokens.saturating_sub(before.input_tokens),
            output_tokens: total.output_tokens.saturating_sub(before.output_tokens),
            exact: false,
        });
    }

    pub(crate) fn request_tokens(&mut self, model: Option<&str>, tokens: TokenCounts) {
        self.updates.push(OutputUpdate::RequestTokens {
            model: model.map(str::to_owned),
            tokens,
        });
    }

    pub(crate) fn total_tokens(&mut self, model: Option<&str>, tokens: TokenCounts) {
        self.updates.push(OutputUpdate::TotalTokens {
            model: model.map(str::to_owned),
            tokens,
        });
    }

    /// Handles the CLI's claim of success. `stop_reason` is why the model's last turn ended, if the
    /// CLI says. A run whose model was cut short counts as failed.
    pub(crate) fn succeeded(&mut self, stop_reason: Option<&str>) {
        match stop_reason.or(self.is_after_tool_call.then_some("tool_use")) {
            Some("tool_use") => self.failed(
                "its last turn was a tool call, so it had not finished",
                None,
            ),
            Some(
                reason @ ("content-filter" | "length" | "max_tokens" | "pause_turn" | "refusal"),
            ) => self.failed(&format!("the model stopped early: {reason}"), None),
            _ => self.finish(CliResult::Success(self.message.clone())),
        }
    }

    /// Handles a failure. `status` is the HTTP status of the call that failed, if the CLI gives it.
    pub(crate) fn failed(&mut self, reason: &str, status: Option<u64>) {
        self.notice(reason);
        let reason = reason[..reason.floor_char_boundary(MAX_ANSWER_BYTES)].to_owned();
        let may_be_limit = status == Some(429) || (status.is_none() && reason.contains("limit"));
        let announced = self.usage_limit.filter(|_| may_be_limit);
        match announced.or_else(|| AccountProblem::parse(&reason, status, SystemTime::now())) {
            Some(problem) => self.finish(CliResult::Blocked(problem, reason)),
            None => self.finish(CliResult::Error(reason)),
        }
    }

    fn finish(&mut self, result: CliResult) {
        self.has_result = true;
        self.updates.push(OutputUpdate::Finished(result));
    }
}

/// Returns a JSON string, or the empty string for any other value.
pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Returns a JSON count, or zero for any other value.
pub(crate) fn count(value: &Value) -> u64 {
    value.as_u64().unwrap_or_default()
}

/// Builds a cost from a CLI's dollars and its counts of tokens. A missing value counts as zero.
pub(crate) fn parse_cost(dollars: &Value, input: &[&Value], output: &[&Value]) -> Cost {
    let sum = |counts: &[&Value]| {
        let counts = counts.iter().copied().map(count);
        counts.fold(0, u64::saturating_add)
    };
    let usd = dollars
        .as_f64()
        .and_then(|dollars| Usd::from_dollars(dollars).ok())
        .unwrap_or_default();
    Cost {
        usd,
        input_tokens: sum(input),
        output_tokens: sum(output),
        exact: false,
    }
}
