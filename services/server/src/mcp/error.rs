//! Turns an error into a tool's result, which the agent can read and act on.

use rmcp::model::{ContentBlock, IntoContents};
use ropewalk_actors::Error;
use ropewalk_render::escape_line;
use ropewalk_topology::text;

/// A cause can quote an argument of any length.
const MAX_MESSAGE_BYTES: usize = 6000;

/// Why a tool did not do what was asked.
pub struct ToolError(Error);

impl<E: Into<Error>> From<E> for ToolError {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl IntoContents for ToolError {
    fn into_contents(self) -> Vec<ContentBlock> {
        let mut message = match &self.0 {
            Error::Refused {
                cause,
                hint: Some(hint),
                ..
            }
            | Error::Fault {
                cause,
                hint: Some(hint),
                ..
            } => format!("{cause}; {hint}"),
            other => other.to_string(),
        };
        message = text::excerpt(&escape_line(message), MAX_MESSAGE_BYTES);
        // Hints are written for the user, so the agent has to be told that they do not address it.
        if message.contains("`ropewalk ") {
            message +=
                "\nA `ropewalk` command is for the user to run. Ask them, and do not run it.";
        }
        vec![ContentBlock::text(message)]
    }
}
