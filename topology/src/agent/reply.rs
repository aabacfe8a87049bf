//! A model's reply, independent of any provider's format.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{ActionFormat, Tool, text_protocol};
use crate::{Digest, RepoPath, Secrets, text};

/// What a model answered in one call.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ModelReply {
    /// The text outside tool calls and reasoning.
    pub text: String,
    /// The provider's native tool calls.
    pub calls: Vec<ToolCall>,
    /// Reasoning as Ropewalk 0.1 stored it. Newer replies have `native` instead.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub thoughts: Vec<Value>,
    /// The reply in its provider's own format, without its calls' arguments, under the name of its
    /// protocol. It is null unless the reply has reasoning or signatures, which the provider wants
    /// back unchanged.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub native: Value,
    /// The file whose new content the model was invited to give.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub offer: Option<RepoPath>,
    /// Whether the reply reached `reply_tokens`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_cut_off: bool,
    /// Whether a secret was redacted from the reply, so that its writes would not be what the model
    /// meant.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_redacted: bool,
    /// Whether the messages before this reply differ from those that the model saw. This is set in
    /// a request, and never stored.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_before_rewrite: bool,
}

/// A call as the model made it. Nothing about it has been validated.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ToolCall {
    /// The provider's id for the call. It is empty for an action in plain text.
    pub id: String,
    /// The name of the tool, which may not exist.
    pub tool: String,
    /// The arguments, which may not fit the tool.
    pub arguments: Value,
}

impl ModelReply {
    /// Returns the reply's native calls, or else the action in its text if `format` is plain text.
    pub fn proposals(&self, format: ActionFormat) -> Vec<ToolCall> {
        match format {
            ActionFormat::Text if self.calls.is_empty() => {
                let whole_file = || {
                    text_protocol::read_whole_file(&self.text, self.offer.as_ref()?)
                        .filter(|_| !self.is_cut_off)
                };
                text_protocol::read(&self.text)
                    .or_else(whole_file)
                    .into_iter()
                    .collect()
            }
            _ => self.calls.clone(),
        }
    }

    /// Redacts secrets. This works on the strings themselves, because JSON's escapes would hide a
    /// secret.
    pub fn redacted(mut self, secrets: &Secrets) -> Self {
        let mut strings = vec![&mut self.text];
        let mut values: Vec<_> = self.thoughts.iter_mut().chain([&mut self.native]).collect();
        for ToolCall {
            id,
            tool,
            arguments,
        } in &mut self.calls
        {
            strings.extend([id, tool]);
            values.push(arguments);
        }
        self.is_redacted |= redact_all(secrets, strings, values);
        self
    }
}

impl ToolCall {
    /// Returns the tool and its subject on one short line.
    pub fn headline(&self) -> String {
        if self.is_for_mcp_server() {
            return text::first_line(&format!("{} {}", self.tool, self.arguments), 200);
        }
        let subject =
            Tool::named(&self.tool).and_then(|tool| self.arguments[tool.subject()].as_str());
        text::first_line(
            &format!("{} {}", self.tool, subject.unwrap_or_default()),
            100,
        )
    }

    /// Returns a digest that is equal for two calls which ask for the same thing.
    pub fn fingerprint(&self) -> Digest {
        Digest::of_parts([&self.tool, &self.arguments.to_string()])
    }
}

/// Redacts every string in a JSON value, and removes each field whose name holds a secret.
pub fn redact_json(secrets: &Secrets, value: &mut Value) {
    redact_all(secrets, Vec::new(), vec![value]);
}

/// Returns whether any string held a secret.
fn redact_all<'a>(
    secrets: &Secrets,
    mut strings: Vec<&'a mut String>,
    mut values: Vec<&'a mut Value>,
) -> bool {
    while let Some(value) = values.pop() {
        match value {
            Value::String(string) => strings.push(string),
            Value::Array(items) => values.extend(items),
            Value::Object(fields) => {
                fields.retain(|name, _| secrets.find(name.as_bytes()).is_none());
                values.extend(fields.values_mut());
            }
            _ => {}
        }
    }
    strings.retain(|string| secrets.find(string.as_bytes()).is_some());
    for string in &mut strings {
        **string = secrets.redact_text(string);
    }
    !strings.is_empty()
}
