//! One connection to an MCP server, on which every request has a time limit.

use std::time::Duration;

use ropewalk_gateway::Environment;
use ropewalk_mcp::{McpClient, ToolDescription, ToolReply};
use ropewalk_topology::{Isolation, McpTransport, Role, Run, text};
use serde_json::{Map, Value};

use super::credentials::secret_on_command_line;
use super::process::ServerProcess;
use crate::context::Context;
use crate::error::Abort;

const MAX_CAUSE_CHARS: usize = 300;
/// How long a command whose connection has broken gets to exit, because its exit says more.
const EXIT_WAIT: Duration = Duration::from_secs(2);

/// Dropping a connection ends the server, if it is a command.
pub(super) struct Connection {
    client: McpClient,
    watchdog: Watchdog,
}

/// Why a server gave no answer.
pub(super) enum ServerError {
    Failed(ServerFailure),
    /// The run is stopping, or Ropewalk itself has failed.
    Aborted(Abort),
}

pub(super) struct ServerFailure {
    /// What happened, in words that follow the server's name. It is not redacted.
    cause: String,
    /// The connection's own error. It is not redacted.
    error: Option<String>,
    /// The last line that a command printed on its standard error.
    last_line: Option<String>,
}

/// Gives up on a request if the server takes too long or sends too much.
struct Watchdog {
    timeout: Duration,
    process: Option<ServerProcess>,
}

impl Connection {
    /// Starts the plan's server with this name if it is a command, and connects to it.
    pub async fn open(context: &Context, role: &Role, name: &str) -> Result<Self, ServerError> {
        let plan = context.plan();
        let server = &plan.mcp[name];
        let mut watchdog = Watchdog {
            timeout: server.timeout(plan.limits),
            process: None,
        };
        let client = match &server.transport {
            McpTransport::Command(command) => {
                let secrets = context.worktrees.secrets();
                if context.journal.read(Run::isolation) == Some(Isolation::Landlock)
                    && let Some(name) = secret_on_command_line(command, &server.sandbox, secrets)
                {
                    return Err(ServerError::Failed(ServerFailure::would_reveal(name)));
                }
                let grants = plan.sandbox.merged_with(&server.sandbox);
                let starting = ServerProcess::start(context, role, command, grants);
                let (process, output, input) =
                    Box::pin(starting).await.map_err(ServerError::Aborted)?;
                watchdog.process = Some(process);
                let connecting = McpClient::over_pipes(output, input);
                watchdog.request(connecting).await?
            }
            McpTransport::Http { url, .. } => {
                let url = context.worktrees.secrets().restore_placeholders(url);
                let connecting = async {
                    let headers = Environment::PROCESS.mcp_headers(server.headers());
                    let headers = headers.map_err(|error| error.to_string())?;
                    context.gateway.connect_to_mcp_server(&url, headers).await
                };
                watchdog.request(connecting).await?
            }
        };
        Ok(Self { client, watchdog })
    }

    /// Whether the server has ended since its last answer.
    pub fn is_closed(&self) -> bool {
        self.client.is_closed()
    }

    pub async fn tools(&self) -> Result<Vec<ToolDescription>, ServerError> {
        self.watchdog.request(self.client.tools()).await
    }

    pub async fn call(
        &self,
        tool: &str,
        arguments: Map<String, Value>,
    ) -> Result<ToolReply, ServerError> {
        let calling = self.client.call(tool, arguments);
        self.watchdog.request(calling).await
    }
}

impl Watchdog {
    async fn request<T, E: ToString>(
        &self,
        request: impl Future<Output = Result<T, E>>,
    ) -> Result<T, ServerError> {
        let process = self.process.as_ref();
        process.inspect(|process| process.allow_more_output());
        let flood = async {
            match process {
                Some(process) => process.wait_for_flood().await,
                None => std::future::pending().await,
            }
        };
        let (cause, error) = tokio::select! {
            biased;
            cause = flood => (cause, None),
            result = Box::pin(request) => match result {
                Ok(answer) => return Ok(answer),
                Err(error) => match self.exit().await {
                    Some(cause) => (cause, None),
                    None => ("failed".to_owned(), Some(error.to_string())),
                },
            },
            () = tokio::time::sleep(self.timeout) => {
                let timeout = humantime::format_duration(self.timeout);
                (format!("did not answer within {timeout}"), None)
            }
        };
        Err(ServerError::Failed(ServerFailure {
            cause,
            error,
            last_line: process.and_then(ServerProcess::last_error_line),
        }))
    }

    async fn exit(&self) -> Option<String> {
        let exit = self.process.as_ref()?.wait_for_exit();
        tokio::time::timeout(EXIT_WAIT, exit).await.ok()
    }
}

impl ServerFailure {
    fn would_reveal(secret_name: &str) -> Self {
        Self {
            cause: format!(
                "was not started, because under Landlock agents could read {secret_name} on its \
                 command line (have the server read it from a variable)"
            ),
            error: None,
            last_line: None,
        }
    }

    /// An agent is not shown the server's standard error, which is not meant for it. Nor is it shown
    /// the connection's error, which can quote a URL that has a key in its path or its query.
    pub fn for_agent(&self, context: &Context, server: &str) -> String {
        let cause = text::first_line(&context.redact(&self.cause), MAX_CAUSE_CHARS);
        format!("the MCP server {server} {cause}")
    }

    pub fn for_user(&self, context: &Context, server: &str) -> String {
        let mut cause = self.for_agent(context, server);
        if let Some(error) = &self.error {
            cause += ": ";
            cause += &text::first_line(&context.redact(error), MAX_CAUSE_CHARS);
        }
        match &self.last_line {
            Some(line) => format!(
                "{cause} (it last printed: {})",
                text::first_line(line, MAX_CAUSE_CHARS)
            ),
            None => cause,
        }
    }
}
