//! The built-in agent's tools: how they are offered, and the validation that turns a call into an
//! action.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value, json};

use super::ToolCall;
use crate::{PackageId, text};

/// A tool of the built-in agent.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tool {
    /// Shows a file, or lists a directory.
    Inspect,
    /// Finds matching lines.
    Search,
    /// Replaces one piece of text in a file.
    Edit,
    /// Writes a whole file.
    Create,
    /// Deletes a file.
    Delete,
    /// Runs a visible check on the current files.
    RunCheck,
    /// Shows an earlier result that was shortened or left out.
    Restore,
    /// Ends the attempt with a question for the user.
    Ask,
    /// Gives up the task.
    Abstain,
    /// Declares the task done.
    Finish,
}

/// Whether a session may change files.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AgentMode {
    /// The session changes files.
    Write,
    /// The session only reads, and gives an answer.
    ReadOnly,
}

/// A tool as it is described to a provider.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ToolSpec {
    /// The name by which the model calls the tool.
    pub name: String,
    /// What the model is told that the tool does.
    pub description: String,
    /// The JSON Schema of the arguments.
    pub schema: Value,
}

/// A call whose arguments fit its tool. Paths are still as the model typed them.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Action {
    /// Shows a file, or lists a directory.
    Inspect {
        /// The file or the directory.
        path: String,
        /// The first line or entry to show, counted from 1.
        #[serde(default, deserialize_with = "line_number")]
        start: Option<usize>,
        /// The last line or entry to show.
        #[serde(default, deserialize_with = "line_number")]
        end: Option<usize>,
    },
    /// Finds matching lines.
    Search {
        /// Plain text or a regular expression.
        query: String,
        /// A pattern that restricts which files are searched.
        glob: Option<String>,
    },
    /// Replaces one piece of text in a file.
    Edit {
        /// The file to edit.
        path: String,
        /// The text to replace, which has to occur exactly once.
        old: String,
        /// The replacement.
        new: String,
    },
    /// Writes a whole file.
    Create {
        /// The file to create or to overwrite.
        path: String,
        /// The file's new content.
        content: String,
    },
    /// Deletes a file.
    Delete {
        /// The file to delete.
        path: String,
    },
    /// Runs a visible check on the current files.
    RunCheck {
        /// The check's id in the plan.
        id: String,
    },
    /// Shows an earlier result that was shortened or left out.
    Restore {
        /// The name that the model was given in the result's place, such as `r12`.
        artifact: String,
    },
    /// Ends the attempt with a question for the user.
    Ask {
        /// The text that the user is shown.
        question: String,
        /// The paths that the agent wants added to its allowlist.
        #[serde(default, deserialize_with = "one_or_many")]
        writes: Vec<String>,
    },
    /// Gives up the task.
    Abstain {
        /// Why the task cannot be done.
        reason: String,
    },
    /// Declares the task done.
    Finish {
        /// A summary of the work, or a read-only agent's answer.
        summary: String,
    },
}

/// Why an action was not carried out. Models and scripts rely on these names.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToolErrorCode {
    /// No tool has that name.
    UnknownTool,
    /// The arguments do not fit the tool.
    BadArguments,
    /// A read-only session called a tool that it was not offered.
    ReadOnly,
    /// The path leads outside the repository's files.
    OutsideRepository,
    /// The package may not write the path.
    NotAllowed,
    /// No visible check has that id.
    UnknownCheck,
    /// No earlier result has that name.
    UnknownArtifact,
    /// The path does not exist.
    NotFound,
    /// The file is binary or too large.
    NotText,
    /// The model has to read the file before changing it.
    NotRead,
    /// The file has changed since the model read it.
    Stale,
    /// Something else is at the path already.
    AlreadyExists,
    /// The text to replace is not in the file.
    NoMatch,
    /// The text to replace occurs more than once.
    AmbiguousMatch,
    /// The write would change nothing.
    NoEffect,
    /// The write involves a secret.
    Secret,
    /// Git cannot store the result of the write.
    CannotStore,
    /// `finish` was called while a check fails or has not run.
    ChecksOpen,
    /// An MCP server answered that the call failed.
    ToolFailed,
    /// An MCP server did not start, did not answer in time, ended, or sent too much.
    ServerFailed,
    /// The agent has made too many calls.
    TooManyCalls,
    /// The agent ended, or was stopped, before the call had a result.
    Interrupted,
}

/// The error that a model is given in place of an action's result.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("error {code}: {message}")]
pub struct ToolError {
    /// The kind of error.
    pub code: ToolErrorCode,
    /// What went wrong, and what the model should do next.
    pub message: String,
}

impl ToolErrorCode {
    /// Creates an error with this code.
    pub fn with_message(self, message: impl Into<String>) -> ToolError {
        ToolError {
            code: self,
            message: message.into(),
        }
    }
}

impl fmt::Display for ToolErrorCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl AgentMode {
    /// Returns the mode of a session that works on this package, or that only reads.
    pub fn of(package: Option<&PackageId>) -> Self {
        package.map_or(Self::ReadOnly, |_| Self::Write)
    }

    /// Returns the tools that a session in this mode is offered.
    pub fn tools(self) -> &'static [Tool] {
        use Tool::*;
        match self {
            Self::Write => &[
                Inspect, Search, Edit, Create, Delete, RunCheck, Restore, Ask, Abstain, Finish,
            ],
            Self::ReadOnly => &[Inspect, Search, Restore, Abstain, Finish],
        }
    }

    pub(super) fn tool_names(self) -> String {
        text::list(self.tools().iter().map(|tool| tool.name()), usize::MAX)
    }
}

impl Tool {
    /// Looks a tool up by the name that models use.
    pub fn named(name: &str) -> Option<Self> {
        AgentMode::Write
            .tools()
            .iter()
            .copied()
            .find(|tool| tool.name() == name)
    }

    /// Returns the name that models use.
    pub fn name(self) -> &'static str {
        self.declaration().0
    }

    /// Returns the name of the first argument, which says what a call is about.
    pub(super) fn subject(self) -> &'static str {
        self.declaration().1[0]
    }

    /// Returns the name, the arguments (`?` marks an optional one) and the description.
    fn declaration(self) -> (&'static str, &'static [&'static str], &'static str) {
        match self {
            Self::Inspect => (
                "inspect",
                &["path", "start?", "end?"],
                "Show a file, or its lines from start to end (counted from 1), or list a folder. \
                 \".\" is the root.",
            ),
            Self::Search => (
                "search",
                &["query", "glob?"],
                "Find lines that hold a text or match a regular expression, in the files that \
                 match glob (such as \"src/**/*.py\").",
            ),
            Self::Edit => (
                "edit",
                &["path", "old", "new"],
                "Replace the one place where the exact text old occurs with new. Inspect the \
                 file first.",
            ),
            Self::Create => (
                "create",
                &["path", "content"],
                "Write a new file, or replace all of a file that you have inspected.",
            ),
            Self::Delete => ("delete", &["path"], "Delete a file."),
            Self::RunCheck => (
                "run_check",
                &["id"],
                "Run one of the brief's checks on the files as they are now.",
            ),
            Self::Restore => (
                "restore",
                &["artifact"],
                "Show a result that was shortened, by the name given in its place.",
            ),
            Self::Ask => (
                "ask",
                &["question", "writes?"],
                "Stop and ask the user what you cannot find out. List in writes any files that \
                 you need leave to change.",
            ),
            Self::Abstain => (
                "abstain",
                &["reason"],
                "Give the task up, because it cannot be done as asked.",
            ),
            Self::Finish => (
                "finish",
                &["summary"],
                "Say that the task is done, with your summary or answer.",
            ),
        }
    }

    /// Returns the tool's name, description and schema.
    pub fn spec(self) -> ToolSpec {
        let (name, arguments, description) = self.declaration();
        let property = |argument: &&str| {
            let schema = match *argument {
                "start?" | "end?" => json!({"type": "integer"}),
                "writes?" => json!({"type": "array", "items": {"type": "string"}}),
                _ => json!({"type": "string"}),
            };
            (argument.trim_end_matches('?').to_owned(), schema)
        };
        let properties: Map<_, _> = arguments.iter().map(property).collect();
        let required: Vec<_> = arguments
            .iter()
            .filter(|argument| !argument.ends_with('?'))
            .collect();
        let schema = json!({"type": "object", "properties": properties, "required": required});
        ToolSpec {
            name: name.to_owned(),
            description: description.to_owned(),
            schema,
        }
    }
}

impl Action {
    /// Checks a call's arguments against its tool. A tool that was not offered still validates, so
    /// that calling it is recorded as a denial.
    pub fn validate(call: &ToolCall, mode: AgentMode) -> Result<Self, ToolError> {
        let Some(tool) = Tool::named(&call.tool) else {
            let name = text::first_line(&call.tool, 40);
            let tools = mode.tool_names();
            return Err(ToolErrorCode::UnknownTool.with_message(format!(
                "there is no {name:?}, and no shell. Use one of {tools}."
            )));
        };
        let bad_arguments = |problem: &str| {
            let (name, arguments, _) = tool.declaration();
            ToolErrorCode::BadArguments.with_message(format!(
                "{problem}. Call {name} again with {}.",
                arguments.join(", ")
            ))
        };
        if !call.arguments.is_object() {
            return Err(bad_arguments("the arguments are not a whole JSON object"));
        }
        let action = serde_json::from_value(json!({tool.name(): call.arguments}))
            .map_err(|error| bad_arguments(&text::first_line(&error.to_string(), 200)))?;
        match &action {
            Self::Edit { old, .. } if old.is_empty() => Err(bad_arguments("old is empty")),
            Self::Search { query, .. } if query.is_empty() => {
                Err(bad_arguments("the query is empty"))
            }
            Self::Ask { question: said, .. } | Self::Abstain { reason: said }
                if said.trim().is_empty() =>
            {
                Err(bad_arguments("the user needs more than that"))
            }
            Self::Inspect {
                start: Some(start),
                end: Some(end),
                ..
            } if end < start => Err(bad_arguments("end comes before start")),
            _ => Ok(action),
        }
    }

    pub(super) fn tool(&self) -> Tool {
        match self {
            Self::Inspect { .. } => Tool::Inspect,
            Self::Search { .. } => Tool::Search,
            Self::Edit { .. } => Tool::Edit,
            Self::Create { .. } => Tool::Create,
            Self::Delete { .. } => Tool::Delete,
            Self::RunCheck { .. } => Tool::RunCheck,
            Self::Restore { .. } => Tool::Restore,
            Self::Ask { .. } => Tool::Ask,
            Self::Abstain { .. } => Tool::Abstain,
            Self::Finish { .. } => Tool::Finish,
        }
    }

    /// Returns the path that the action reads or writes.
    pub fn path(&self) -> Option<&str> {
        match self {
            Self::Inspect { path, .. }
            | Self::Edit { path, .. }
            | Self::Create { path, .. }
            | Self::Delete { path } => Some(path),
            _ => None,
        }
    }

    /// Returns whether the action changes a file.
    pub fn writes(&self) -> bool {
        matches!(
            self,
            Self::Edit { .. } | Self::Create { .. } | Self::Delete { .. }
        )
    }
}

/// Reads a line number leniently. Models also quote numbers, and write 0 or -1 for "no limit".
fn line_number<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<usize>, D::Error> {
    let number = match Value::deserialize(deserializer)? {
        Value::Null => Some(0.0),
        Value::String(typed) => typed.trim().parse().ok(),
        other => other.as_f64(),
    };
    let number: f64 =
        number.ok_or_else(|| serde::de::Error::custom("start and end are line numbers"))?;
    Ok((number >= 1.0).then_some(number as usize))
}

fn one_or_many<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    match Value::deserialize(deserializer)? {
        Value::Null => Ok(Vec::new()),
        Value::String(one) => Ok(vec![one]),
        many => serde_json::from_value(many).map_err(serde::de::Error::custom),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn validate(tool: &str, arguments: Value) -> Result<Action, ToolErrorCode> {
        let call = ToolCall {
            id: "1".into(),
            tool: tool.into(),
            arguments,
        };
        Action::validate(&call, AgentMode::Write).map_err(|error| error.code)
    }

    #[test]
    fn every_tool_takes_the_arguments_that_its_schema_offers() {
        for tool in AgentMode::Write.tools() {
            let example = |(name, schema): (&String, &Value)| match schema["type"].as_str() {
                Some("integer") => (name.clone(), json!(1)),
                Some("array") => (name.clone(), json!(["a"])),
                _ => (name.clone(), json!("a")),
            };
            let spec = tool.spec();
            let all: Map<_, _> = spec.schema["properties"]
                .as_object()
                .unwrap()
                .iter()
                .map(example)
                .collect();
            assert_eq!(
                validate(&spec.name, all.clone().into()).unwrap().tool(),
                *tool
            );
            for name in all.keys() {
                let mut less = all.clone();
                less.remove(name);
                let is_required = spec.schema["required"]
                    .as_array()
                    .unwrap()
                    .contains(&json!(name));
                assert_eq!(
                    validate(&spec.name, less.into()).is_err(),
                    is_required,
                    "{} {name}",
                    spec.name
                );
            }
        }
    }

    #[test]
    fn a_call_that_does_not_fit_is_told_apart_from_an_unknown_tool() {
        assert_eq!(
            validate("bash", json!({"command": "ls"})),
            Err(ToolErrorCode::UnknownTool)
        );
        for arguments in [
            json!("{\"path\": \"a"),
            json!({"path": "a", "old": "", "new": "b"}),
            json!({"path": 1, "old": "a", "new": "b"}),
            json!({"path": "a", "old": "a", "new": "b", "replace_all": true}),
        ] {
            assert_eq!(
                validate("edit", arguments),
                Err(ToolErrorCode::BadArguments)
            );
        }
    }

    #[test]
    fn line_numbers_are_taken_as_models_write_them() {
        let action = validate("inspect", json!({"path": "a", "start": "3", "end": -1}));
        assert_eq!(
            action,
            Ok(Action::Inspect {
                path: "a".into(),
                start: Some(3),
                end: None
            })
        );
    }
}
