//! Runs an MCP server's command in a sandbox of its own, on a copy of the base.

use std::io::{self, Cursor};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use ropewalk_mcp::McpClient;
use ropewalk_topology::{Grants, PathSet, RedactedOutput, Role};
use ropewalk_worktrees::{OutputStream, Shell, WorktreeCommand};
use tokio::io::AsyncRead;
use tokio::net::unix::pipe;
use tokio::sync::{mpsc, watch};
use tokio_util::io::StreamReader;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::agents::process::{NO_TIMEOUT, input_pipe};
use crate::context::Context;
use crate::error::Abort;

/// The most that a server may print on its standard error between the starts of two requests.
const MAX_ERROR_OUTPUT_BYTES: usize = 64 << 20;

/// A running server. Dropping this stops it, and then removes its worktree.
pub(super) struct ServerProcess {
    output: Arc<Output>,
    /// How the command ended, once it has.
    exit: watch::Receiver<Option<String>>,
    _stop: DropGuard,
}

/// What the server has printed.
struct Output {
    /// The bytes on the standard output and on the standard error since the latest request began.
    counts: Mutex<(usize, usize)>,
    errors: Mutex<RedactedOutput>,
    /// Is cancelled once the server has printed too much.
    flooded: CancellationToken,
}

impl ServerProcess {
    /// Starts `command`, and returns it with its standard output and its standard input.
    pub async fn start(
        context: &Context,
        role: &Role,
        command: &str,
        grants: Grants,
    ) -> Result<(Self, impl AsyncRead + Send + Unpin + use<>, pipe::Sender), Abort> {
        static STARTED: AtomicU64 = AtomicU64::new(0);
        let (stdin, input) = input_pipe()?;
        let name = format!("mcp-{}", STARTED.fetch_add(1, Ordering::Relaxed));
        let worktree = context
            .worktree_on_base_setup(role, &name, &context.base.commit, &PathSet::default())
            .await?;
        worktree.never_reopen();

        // The channel needs no limit of its own, because `Output` limits what is sent to it.
        let (sender, mut chunks) = mpsc::unbounded_channel();
        let (exited, exit) = watch::channel(None);
        let stop = context.stop.child_token();
        let output = Arc::new(Output {
            counts: Mutex::default(),
            errors: Mutex::new(context.output_buffer()),
            flooded: CancellationToken::new(),
        });
        let process = Self {
            output: output.clone(),
            exit,
            _stop: stop.clone().drop_guard(),
        };
        let script = command.to_owned();
        context.background_tasks.spawn(async move {
            let mut on_output = |stream, bytes: &[u8]| {
                if !output.count(stream, bytes.len()) {
                    stop.cancel();
                } else if stream == OutputStream::Stdout {
                    _ = sender.send(io::Result::Ok(Cursor::new(bytes.to_vec())));
                } else {
                    output.errors.lock().push(bytes);
                }
            };
            let command = WorktreeCommand {
                script: &script,
                shell: Shell::Posix,
                stdin,
                env: Vec::new(),
                grants: &grants,
                timeout: NO_TIMEOUT,
                stop: &stop,
                output: &mut on_output,
                home_files: Vec::new(),
                service: None,
            };
            let ending = match worktree.run(command).await {
                Ok(exit) => exit.to_string(),
                Err(error) => format!("could not be run: {error}"),
            };
            output.errors.lock().flush();
            exited.send_replace(Some(ending));
            worktree.discard();
        });
        let chunks = futures::stream::poll_fn(move |task| chunks.poll_recv(task));
        Ok((process, StreamReader::new(chunks), input))
    }

    /// Starts counting the server's output afresh, for a new request.
    pub fn allow_more_output(&self) {
        *self.output.counts.lock() = (0, 0);
    }

    /// Waits until the server has printed too much, and says so.
    pub async fn wait_for_flood(&self) -> String {
        self.output.flooded.cancelled().await;
        format!(
            "was stopped, because it sent more than {} MiB, or printed more than {} MiB of errors",
            McpClient::MAX_ANSWER_BYTES >> 20,
            MAX_ERROR_OUTPUT_BYTES >> 20
        )
    }

    /// Waits until the command has ended, and says how it did.
    pub async fn wait_for_exit(&self) -> String {
        let mut exit = self.exit.clone();
        _ = exit.wait_for(Option::is_some).await;
        let ending = exit.borrow().clone();
        ending.unwrap_or_else(|| "ended".to_owned())
    }

    /// The last line on the server's standard error, redacted.
    pub fn last_error_line(&self) -> Option<String> {
        let errors = self.output.errors.lock().so_far();
        let errors = String::from_utf8_lossy(&errors);
        errors.trim().lines().last().map(str::to_owned)
    }
}

impl Output {
    /// Counts more output, and returns whether the server is still within its limits.
    fn count(&self, stream: OutputStream, bytes: usize) -> bool {
        let (stdout, stderr) = &mut *self.counts.lock();
        match stream {
            OutputStream::Stdout => *stdout += bytes,
            OutputStream::Stderr => *stderr += bytes,
        }
        if *stdout > McpClient::MAX_ANSWER_BYTES || *stderr > MAX_ERROR_OUTPUT_BYTES {
            self.flooded.cancel();
        }
        !self.flooded.is_cancelled()
    }
}
