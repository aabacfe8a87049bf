//! Everything that the command line prints. Results go to standard output, and all other messages
//! go to standard error.

mod bell;
mod errors;
pub mod experiment;
mod item_progress;
mod live;
mod log_text;
pub mod memory;
mod numbers;
mod progress;
mod progress_table;
pub mod queue;
pub mod release;

use std::io::{self, IsTerminal, Write};

use ropewalk_actors::Error;
use ropewalk_render::{escape_control, escape_lines, json_document};
use serde::Serialize;

pub use bell::Bell;
pub use errors::error;
pub use live::live_bar;
pub use log_text::LogText;
pub use progress::Progress;

/// Whether a command prints its result for a person or for a program.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Text,
    Json,
}

impl Format {
    /// Prints a result in this format. `text` must escape any untrusted text that it quotes.
    pub fn print<T: Serialize>(
        self,
        json: impl FnOnce() -> T,
        text: impl FnOnce() -> String,
    ) -> Result<(), Error> {
        let output = match self {
            Self::Text => text(),
            Self::Json => json_document(&json()),
        };
        write(output.as_bytes())
    }
}

/// Writes to standard output. It is not an error if the reader has closed the pipe, as `head` does.
pub fn write(bytes: &[u8]) -> Result<(), Error> {
    write_if_open(bytes).map(drop)
}

/// Like [`write()`], and returns whether standard output still has a reader.
pub fn write_if_open(bytes: &[u8]) -> Result<bool, Error> {
    let mut stdout = io::stdout();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        Err(error) => Err(Error::fault(
            format!("cannot write the result: {error}"),
            "check where standard output goes",
        )),
    }
}

/// Writes untrusted bytes to standard output. A file or a pipe gets them unchanged, and a terminal
/// gets them with their control characters escaped.
pub fn write_exact(bytes: &[u8]) -> Result<(), Error> {
    if io::stdout().is_terminal() {
        write(escape_control(&String::from_utf8_lossy(bytes)).as_bytes())
    } else {
        write(bytes)
    }
}

/// Prints a message on standard error, without its colour codes and with its control characters
/// escaped. Errors are ignored, so that a closed standard error cannot stop a run.
pub fn status(text: &str) {
    status_exact(&escape_lines(text));
}

/// Like [`status`], but shows colour codes in escaped form instead of removing them. Use this for
/// text that the user must review in full, such as a diff.
pub fn status_exact(text: &str) {
    _ = io::stderr().write_all(format!("{}\n", escape_control(text)).as_bytes());
}

/// Returns whether a user at a terminal can see a question and answer it.
pub fn can_ask() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

/// Asks a yes-or-no question. Without a terminal there is nobody to ask, so running the command
/// counts as a yes.
pub async fn confirm(question: &str) -> bool {
    if !can_ask() {
        return true;
    }
    _ = write!(io::stderr(), "{question} [y/N] ");
    let read_line = tokio::task::spawn_blocking(|| io::stdin().lines().next());
    let Ok(Some(Ok(answer))) = read_line.await else {
        return false;
    };
    matches!(answer.trim().to_lowercase().as_str(), "y" | "yes")
}
