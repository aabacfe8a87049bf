//! Turns the updates about each tool call into one report of the call and one of its result.

use std::collections::VecDeque;

use agent_client_protocol_schema::v1::{
    ContentBlock, ToolCallContent, ToolCallStatus, ToolCallUpdate,
};
use ropewalk_types::TranscriptEntry;
use serde_json::{Value, json};

use crate::update::AcpUpdate;

/// How many unfinished calls are remembered. Beyond that, the oldest is forgotten.
const MAX_OPEN_CALLS: usize = 256;
/// The longest id or title that is remembered.
const MAX_REMEMBERED_BYTES: usize = 16 << 10;
/// The names under which tools take the argument that best describes a call.
const MAIN_ARGUMENTS: [&str; 5] = ["command", "filePath", "file_path", "path", "pattern"];

/// The tool calls that have started and not finished.
#[derive(Default)]
pub(crate) struct ToolCalls(VecDeque<OpenCall>);

#[derive(Default)]
struct OpenCall {
    id: String,
    tool: String,
    title: String,
    is_reported: bool,
}

impl ToolCalls {
    /// Applies one update. It may be the first that names its call, because some agents ask for
    /// permission before they announce a call.
    pub fn apply(&mut self, update: ToolCallUpdate, updates: &mut Vec<AcpUpdate>) {
        let id = shortened(&update.tool_call_id.0);
        let fields = update.fields;
        let position = self.0.iter().position(|call| call.id == id);
        let known = position.and_then(|position| self.0.remove(position));
        let mut call = known.unwrap_or_default();
        call.id = id;
        if let Some(name) = &fields.name {
            call.tool = shortened(name);
        } else if call.tool.is_empty() {
            let kind = json!(fields.kind.unwrap_or_default());
            call.tool = kind.as_str().unwrap_or_default().to_owned();
        }
        if let Some(title) = &fields.title {
            call.title = shortened(title);
        }

        let status = fields.status.unwrap_or_default();
        let input = fields.raw_input.unwrap_or_default();
        // An agent may announce a call while the model is still writing the call's arguments.
        let awaits_arguments = status == ToolCallStatus::Pending
            && input.is_object()
            && main_argument(&input).is_none()
            && is_bare_name(&call.title);
        if !call.is_reported && !awaits_arguments {
            call.is_reported = true;
            updates.push(AcpUpdate::Entry(TranscriptEntry::ToolCall {
                id: call.id.clone(),
                tool: call.tool.clone(),
                title: describe(&call, &input),
            }));
        }

        if matches!(status, ToolCallStatus::Completed | ToolCallStatus::Failed) {
            updates.push(AcpUpdate::Entry(TranscriptEntry::ToolResult {
                id: call.id,
                is_error: status == ToolCallStatus::Failed,
                text: output_text(fields.content.unwrap_or_default(), fields.raw_output),
            }));
            return;
        }
        if self.0.len() == MAX_OPEN_CALLS {
            self.0.pop_front();
        }
        self.0.push_back(call);
    }
}

/// Returns the call's title. A title that is only the tool's name gets the main argument too.
fn describe(call: &OpenCall, input: &Value) -> String {
    let title = match call.title.as_str() {
        "" => &call.tool,
        title => title,
    };
    match main_argument(input) {
        Some(argument) if is_bare_name(title) && title != argument => {
            format!("{title} {argument}")
        }
        _ => title.to_owned(),
    }
}

fn main_argument(input: &Value) -> Option<&str> {
    MAIN_ARGUMENTS.iter().find_map(|name| input[name].as_str())
}

fn is_bare_name(title: &str) -> bool {
    !title.contains(' ')
}

fn shortened(text: &str) -> String {
    text[..text.floor_char_boundary(MAX_REMEMBERED_BYTES)].to_owned()
}

/// Returns what the agent wants the user to see of a result, or else what the tool returned.
fn output_text(content: Vec<ToolCallContent>, raw_output: Option<Value>) -> String {
    let parts = content.into_iter().filter_map(|part| match part {
        ToolCallContent::Content(part) => match part.content {
            ContentBlock::Text(text) => Some(text.text),
            _ => None,
        },
        ToolCallContent::Diff(diff) => Some(format!("changed {}", diff.path.display())),
        _ => None,
    });
    let parts: Vec<String> = parts.collect();
    match raw_output {
        Some(output) if parts.is_empty() => plain_text(output),
        _ => parts.join("\n"),
    }
}

/// Writes a value without JSON's escapes, which would keep a secret in it from being redacted.
fn plain_text(value: Value) -> String {
    let lines: Vec<_> = match value {
        Value::Null => return String::new(),
        Value::String(text) => return text,
        Value::Array(items) => items.into_iter().map(plain_text).collect(),
        Value::Object(fields) => fields
            .into_iter()
            .map(|(name, value)| format!("{name}: {}", plain_text(value)))
            .collect(),
        other => return other.to_string(),
    };
    lines.join("\n")
}
