//! Connects the protocol's client to the standard input of an agent's program.

use std::io;

use ropewalk_acp::{AcpClient, AcpUpdate, TurnRequest};
use ropewalk_worktrees::CommandInput;
use tokio::io::AsyncWriteExt;
use tokio::sync::mpsc::{self, UnboundedSender};
use tokio_util::task::AbortOnDropHandle;

use crate::agents::process::input_pipe;
use crate::error::Error;

/// A client whose messages are written to the agent in the background. The agent's input is closed
/// when the turn ends, which tells the agent to exit.
pub(super) struct AgentConnection {
    client: AcpClient,
    /// The queue needs no limit of its own, because the client limits how much it sends.
    input: Option<UnboundedSender<Vec<u8>>>,
    _writer: AbortOnDropHandle<io::Result<()>>,
}

impl AgentConnection {
    /// Starts a turn, and returns the standard input with which the program has to be run.
    pub fn open(request: TurnRequest) -> Result<(Self, CommandInput), Error> {
        let (stdin, mut writer) = input_pipe()?;
        let (input, mut queued) = mpsc::unbounded_channel::<Vec<u8>>();
        // A write fails only if the program has exited, and its exit says more than that error.
        let writer = tokio::spawn(async move {
            while let Some(bytes) = queued.recv().await {
                writer.write_all(&bytes).await?;
            }
            Ok(())
        });
        let mut connection = Self {
            client: AcpClient::new(request),
            input: Some(input),
            _writer: AbortOnDropHandle::new(writer),
        };
        connection.send_queued();
        Ok((connection, stdin))
    }

    /// Reads the next bytes of the agent's standard output, and answers them.
    pub fn push_output(&mut self, bytes: &[u8]) -> Vec<AcpUpdate> {
        let updates = self.client.push_output(bytes);
        self.send_queued();
        if matches!(updates.last(), Some(AcpUpdate::Ended(_))) {
            self.input = None;
        }
        updates
    }

    /// Reads what is left of the output once the program has exited.
    pub fn finish_output(&mut self) -> Vec<AcpUpdate> {
        self.client.finish_output()
    }

    /// Sends `session/cancel`, and returns true, if the agent is working on the prompt.
    pub fn cancel(&mut self) -> bool {
        let is_working = self.client.cancel();
        self.send_queued();
        is_working
    }

    /// See [`AcpClient::pending_setup_request`].
    pub fn pending_setup_request(&self) -> Option<&'static str> {
        self.client.pending_setup_request()
    }

    /// Says how far the agent had got when its program exited, as the end of a sentence.
    pub fn unfinished_step(&self) -> String {
        match self.pending_setup_request() {
            Some(method) => format!("before it had answered `{method}`"),
            None => "before it had ended its turn".to_owned(),
        }
    }

    fn send_queued(&mut self) {
        let bytes = self.client.take_input();
        if let Some(input) = &self.input
            && !bytes.is_empty()
        {
            _ = input.send(bytes);
        }
    }
}
