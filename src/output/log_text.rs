//! Turns a run's events, live output and live edits into the text of `ropewalk log`.

use std::collections::{HashMap, HashSet};

use ropewalk_render::{escape_line, indented, log_line};
use ropewalk_runs::{EditsUpdate, EventUpdate, OutputUpdate, WatchUpdate};
use ropewalk_topology::agent::{AgentEvent, ModelReply};
use ropewalk_topology::{EditedFile, Event, Role, Run, TranscriptEntry, text};

/// The most lines of one message that the plain log prints.
const MAX_MESSAGE_LINES: usize = 12;
const MAX_FILES_LISTED: usize = 8;

/// Formats the updates of one run, in the order in which they arrive.
pub struct LogText<'a> {
    run: &'a Run,
    is_full: bool,
    /// Whether agents' output is being printed as it arrives.
    is_following: bool,
    /// The roles whose current agent is the built-in one.
    built_in_roles: HashSet<Role>,
    /// The files of each running attempt, as they were last printed.
    printed_edits: HashMap<Role, Vec<EditedFile>>,
    /// Identifies the output whose last line has been printed without a line break.
    unfinished_line: Option<u64>,
}

impl<'a> LogText<'a> {
    pub fn new(run: &'a Run, is_full: bool) -> Self {
        Self {
            run,
            is_full,
            is_following: false,
            built_in_roles: HashSet::new(),
            printed_edits: HashMap::new(),
            unfinished_line: None,
        }
    }

    /// Returns the escaped text for the next update, which may be nothing.
    pub fn format(&mut self, update: &WatchUpdate) -> String {
        let lines = match update {
            WatchUpdate::Output(output) => return self.output(output),
            WatchUpdate::Event(event) => self.event(event),
            WatchUpdate::Edits(edits) => self.edits(edits),
            WatchUpdate::CaughtUp => {
                self.is_following = true;
                String::new()
            }
        };
        if lines.is_empty() {
            return lines;
        }
        self.end_line().to_owned() + &lines
    }

    /// Returns a line break if the last line lacks one.
    pub fn end_line(&mut self) -> &'static str {
        self.unfinished_line.take().map_or("", |_| "\n")
    }

    fn event(&mut self, update: &EventUpdate) -> String {
        let role = update.record.role();
        let event = &update.record.event;
        match event {
            Event::AttemptStarted { .. } | Event::ConsultationStarted { .. } => {
                self.built_in_roles.remove(&role);
                self.printed_edits.remove(&role);
            }
            Event::Agent(_) => _ = self.built_in_roles.insert(role.clone()),
            _ => {}
        }
        if !self.is_shown(&role, event) {
            return String::new();
        }
        let details = match (event, &update.artifact) {
            (Event::Agent(AgentEvent::ModelReplied { .. }), Some(json)) => readable_reply(json),
            (Event::Transcript(TranscriptEntry::Message { text }), _) if !self.is_full => {
                later_lines(text)
            }
            (_, artifact) => artifact.clone().unwrap_or_default(),
        };
        log_line(self.run, &update.record) + &indented(&details)
    }

    /// Leaves out the events that would repeat other lines, and the bookkeeping that would bury the
    /// transcript. `--json` has every event.
    fn is_shown(&self, role: &Role, event: &Event) -> bool {
        match event {
            // The built-in agent's own events describe its tool calls in more detail.
            Event::Transcript(entry) if self.built_in_roles.contains(role) => {
                !self.is_full && matches!(entry, TranscriptEntry::Message { .. })
            }
            // The output of any other agent has the same entries, at greater length.
            Event::Transcript(_) if self.is_following => false,
            Event::Transcript(TranscriptEntry::ToolResult { is_error, .. }) => *is_error,
            Event::Agent(
                AgentEvent::ContextBuilt(_)
                | AgentEvent::ActionValidated { .. }
                | AgentEvent::ActionAuthorized { .. }
                | AgentEvent::EffectIntended { .. },
            ) => self.is_full,
            _ => true,
        }
    }

    /// Each line names its source, because the output of several agents and checks is mixed.
    fn output(&mut self, output: &OutputUpdate) -> String {
        let source = Some(output.started_by);
        let check = output.check.as_ref().map(|check| format!("{check} "));
        let prefix = line_start(&output.session.role) + &check.unwrap_or_default() + "│ ";
        let mut printed = String::new();
        for line in output.text.split_inclusive('\n') {
            if self.unfinished_line != source {
                printed += self.end_line();
                printed += &escape_line(&prefix);
            }
            printed += &escape_line(line.trim_end_matches(['\n', '\r']));
            self.unfinished_line = source;
            if line.ends_with('\n') {
                printed += self.end_line();
            }
        }
        printed
    }

    /// Describes the files that differ from when the attempt's edits were last printed.
    fn edits(&mut self, update: &EditsUpdate) -> String {
        let role = &update.session.role;
        let edits = &update.edits;
        let earlier = self.printed_edits.insert(role.clone(), edits.files.clone());
        let earlier = earlier.unwrap_or_default();
        let changed = edits.files.iter().filter(|file| !earlier.contains(file));
        let mut summary = format!("{} changed so far", text::count(edits.file_count, "file"));
        let described = changed
            .clone()
            .map(|file| format!("{} +{} -{}", file.path, file.added, file.removed));
        let list = text::list(described, MAX_FILES_LISTED);
        if !list.is_empty() {
            summary += &format!(": {list}");
        }
        let mut lines = escape_line(line_start(role) + &summary) + "\n";
        if self.is_full {
            lines.extend(changed.map(|file| indented(&file.patch)));
        }
        lines
    }
}

/// The columns that [`log_line`] starts with, for a line that has no time.
fn line_start(role: &Role) -> String {
    format!("{:7}  {role:<20} ", "")
}

/// Returns the first few of the lines of a message that its event's own line leaves out.
fn later_lines(message: &str) -> String {
    let mut lines = message.trim().lines().skip(1);
    let mut shown: Vec<_> = lines.by_ref().take(MAX_MESSAGE_LINES - 1).collect();
    shown.extend(lines.next().map(|_| "…"));
    shown.join("\n")
}

/// Turns the stored JSON of a model's reply into its text, followed by its calls' arguments.
fn readable_reply(json: &str) -> String {
    let Ok(reply) = serde_json::from_str::<ModelReply>(json) else {
        return json.to_owned();
    };
    let mut lines = vec![reply.text];
    for call in reply.calls {
        lines.push(format!("[tool] {}", call.tool));
        match call.arguments.as_object() {
            Some(arguments) => lines.extend(arguments.iter().map(|(name, value)| {
                let text = value.as_str().map_or(value.to_string(), str::to_owned);
                format!(
                    "    {name}: {}",
                    text.trim_end().replace('\n', "\n        ")
                )
            })),
            None => lines.push(format!("    {}", call.arguments)),
        }
    }
    lines.join("\n").trim_start().to_owned()
}
