//! Carries out the calls that a program makes at its MCP endpoint: limits, records, authorizes and
//! runs each of them.

use std::convert::Infallible;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use futures::StreamExt;
use parking_lot::Mutex;
use ropewalk_mcp::{ToolDescription, ToolReply, ToolRequest};
use ropewalk_topology::agent::{
    Action, AgentMode, Tool, ToolCall, ToolError, ToolErrorCode, authorize, redact_json,
};
use ropewalk_topology::{
    AgentOutcome, CheckId, Event, Isolation, PackageId, Run, Snapshot, Violation, text,
};
use ropewalk_worktrees::{CapturedChange, Worktree};
use scopeguard::ScopeGuard;
use tokio::sync::{mpsc, watch};

use super::call_limiter::CallLimiter;
use super::checkpoint;
use super::invocation::AgentInvocation;
use super::mcp_servers::{MAX_RESULT_BYTES, McpServers};
use super::shared_tools::{self, ToolFailure};
use crate::error::{Abort, Error};

/// The tools of Ropewalk's own that a worker's program is offered.
const WORKER_TOOLS: [Tool; 3] = [Tool::RunCheck, Tool::Ask, Tool::Abstain];
const MAX_CALLS_AT_ONCE: usize = 16;
const MAX_STORED_ARGUMENT_BYTES: usize = 16_000;
/// After `ask` or `abstain`, a program has this long to end its turn before it is stopped.
const CONCLUSION_GRACE: Duration = Duration::from_secs(5);
const STOP_NOW: &str = "Stop now: change nothing more, and end your turn.";

/// The tools of one launch of a program.
pub(super) struct EndpointTools<'a> {
    invocation: &'a AgentInvocation<'a>,
    worktree: &'a Worktree,
    /// This is `None` in a read-only role.
    package: Option<PackageId>,
    servers: McpServers<'a>,
    limiter: Mutex<CallLimiter>,
    started_calls: AtomicU32,
    ended_calls: AtomicU32,
    /// A check runs in the job slot that the agent holds, so only one may run at a time.
    checking: tokio::sync::Mutex<()>,
    /// The launch's outcome, once the program has called `ask` or `abstain`.
    conclusion: watch::Sender<Option<AgentOutcome>>,
}

/// Returns the tools that the endpoint of this launch lists.
pub(super) fn offered_tools(invocation: &AgentInvocation<'_>) -> Vec<ToolDescription> {
    let mode = AgentMode::of(invocation.package_to_write().as_ref());
    let own = WORKER_TOOLS.iter().filter(|_| mode == AgentMode::Write);
    let journal = &invocation.context.journal;
    let of_servers = journal.read(|run| run.offered_mcp_tools(invocation.agent, mode));
    let specs = own.map(|tool| tool.spec()).chain(of_servers);
    let descriptions = specs.map(|spec| ToolDescription {
        name: spec.name,
        description: spec.description,
        schema: spec.schema.as_object().cloned().unwrap_or_default(),
    });
    descriptions.collect()
}

impl<'a> EndpointTools<'a> {
    pub fn new(invocation: &'a AgentInvocation<'a>, worktree: &'a Worktree) -> Self {
        let package = invocation.package_to_write();
        let mode = AgentMode::of(package.as_ref());
        Self {
            invocation,
            worktree,
            package,
            servers: McpServers::new(invocation.context, invocation.role, invocation.agent, mode),
            limiter: Mutex::default(),
            started_calls: AtomicU32::new(0),
            ended_calls: AtomicU32::new(0),
            checking: tokio::sync::Mutex::new(()),
            conclusion: watch::Sender::new(None),
        }
    }

    /// Answers calls until this future is dropped, which stops the calls that are under way.
    ///
    /// A call goes on if its client stops waiting. So a client that has given up on a long check
    /// gets the result when it asks again.
    pub async fn serve(&self, requests: Option<mpsc::Receiver<ToolRequest>>) -> Infallible {
        if let Some(mut requests) = requests {
            futures::stream::poll_fn(|task| requests.poll_recv(task))
                .for_each_concurrent(MAX_CALLS_AT_ONCE, |request| self.answer(request))
                .await;
        }
        std::future::pending().await
    }

    /// Whether the program is waiting for a call.
    pub fn is_busy(&self) -> bool {
        self.started_calls.load(Ordering::Relaxed) > self.ended_calls.load(Ordering::Relaxed)
    }

    /// The outcome of a program that has called `ask` or `abstain`, however it has ended.
    pub fn conclusion(&self) -> Option<AgentOutcome> {
        self.conclusion.borrow().clone()
    }

    /// Waits until the program has to be stopped because it goes on after its conclusion.
    pub async fn wait_for_overdue_end(&self) -> AgentOutcome {
        // This cannot fail, because `self` holds the sender.
        _ = self.conclusion.subscribe().wait_for(Option::is_some).await;
        tokio::time::sleep(CONCLUSION_GRACE).await;
        self.conclusion().expect("it is never taken back")
    }

    async fn answer(&self, request: ToolRequest) {
        let context = self.invocation.context;
        let mut call = ToolCall {
            id: String::new(),
            tool: text::first_line(&context.redact(&request.tool), 100),
            arguments: request.arguments,
        };
        redact_json(context.worktrees.secrets(), &mut call.arguments);
        let (was_refusing, counted) = {
            let mut limiter = self.limiter.lock();
            (limiter.is_refusing(), limiter.count(Instant::now()))
        };
        let result = match counted {
            // Only the first of a series of refusals is recorded, so that it cannot fill the log.
            Err(refusal) if was_refusing => Err(refusal),
            counted => self.run_and_record(&call, counted).await,
        };
        _ = request.reply.send(reply_for(&result));
    }

    async fn run_and_record(
        &self,
        call: &ToolCall,
        counted: Result<(), ToolError>,
    ) -> Result<String, ToolError> {
        let AgentInvocation { context, role, .. } = self.invocation;
        let journal = &context.journal;
        let number = self.started_calls.fetch_add(1, Ordering::Relaxed) + 1;
        let started = Instant::now();
        let record_end = |result: &Result<String, ToolError>| {
            self.ended_calls.fetch_add(1, Ordering::Relaxed);
            let ended = Event::McpCallEnded {
                number,
                tool: call.tool.clone(),
                error: result.as_ref().err().map(|error| error.code),
                output: journal.add_artifact(reply_for(result).text.into_bytes()),
                duration_ms: started.elapsed().as_millis() as u64,
            };
            // This fails only if the start could not be recorded either.
            _ = journal.record(role, ended);
        };
        let unfinished = scopeguard::guard((), |()| record_end(&Err(interrupted())));
        let running = async {
            let arguments = text::excerpt(&call.arguments.to_string(), MAX_STORED_ARGUMENT_BYTES);
            let started = Event::McpCallStarted {
                number,
                title: call.headline(),
                arguments: journal.add_artifact(arguments.into_bytes()),
            };
            journal.record(role, started)?;
            counted?;
            Box::pin(self.execute(call)).await
        };
        let result = running.await.map_err(|failure| match failure {
            ToolFailure::Rejected(error) => error,
            ToolFailure::Aborted(Abort::Stopped) => interrupted(),
            // If the cause lasts, the checks after the attempt will meet it and end the run.
            ToolFailure::Aborted(Abort::Error(error)) => {
                let message = context.redact(&format!("Ropewalk could not do that: {error}"));
                ToolErrorCode::Interrupted.with_message(message)
            }
        });
        ScopeGuard::into_inner(unfinished);
        record_end(&result);
        result
    }

    async fn execute(&self, call: &ToolCall) -> Result<String, ToolFailure> {
        let context = self.invocation.context;
        if self.conclusion().is_some() {
            let message = format!("your attempt is over. {STOP_NOW}");
            return Err(ToolErrorCode::Interrupted.with_message(message).into());
        }
        if call.is_for_mcp_server() {
            return self.servers.call(self.servers.authorize(call)?).await;
        }
        let is_own = Tool::named(&call.tool).is_some_and(|tool| WORKER_TOOLS.contains(&tool));
        let Some(package) = self.package.as_ref().filter(|_| is_own) else {
            let offered = offered_tools(self.invocation).into_iter();
            let names = text::list(offered.map(|tool| tool.name), 50);
            let message = format!("you have no tool {:?}. Use one of {names}.", call.tool);
            return Err(ToolErrorCode::UnknownTool.with_message(message).into());
        };
        let action = Action::validate(call, AgentMode::Write)?;
        let decide = |run: &Run| authorize(run, Some(package), &action, None);
        context
            .journal
            .read(decide)
            .map_err(|denied| denied.error)?;
        match action {
            Action::RunCheck { id } => self.run_check(package, id.as_str().into()).await,
            Action::Ask { question, writes } => {
                let commit = self.worktree.commit();
                let question = shared_tools::question(context, commit, &question, &writes).await?;
                self.conclude(AgentOutcome::Asked(question));
                Ok(format!(
                    "Asked. The answer will be in your next brief. {STOP_NOW}"
                ))
            }
            Action::Abstain { reason } => {
                self.conclude(AgentOutcome::Stopped(shared_tools::abstention(&reason)));
                Ok(format!("Your reason is kept. {STOP_NOW}"))
            }
            _ => Err(Error::bug("a program was allowed a tool of the built-in agent").into()),
        }
    }

    fn conclude(&self, outcome: AgentOutcome) {
        checkpoint::save_conclusion(self.worktree, &outcome);
        self.conclusion.send_replace(Some(outcome));
    }

    async fn run_check(&self, package: &PackageId, check: CheckId) -> Result<String, ToolFailure> {
        let AgentInvocation { context, agent, .. } = self.invocation;
        // Without a sandbox, the agent's services hold the machine's ports until the agent ends. A
        // check that waits for those ports could hold the very slot or lock that this check needs.
        if !agent.services.is_empty()
            && context.journal.read(Run::isolation) == Some(Isolation::None)
            && (context.plan().checks.values()).any(|check| !check.services.is_empty())
        {
            let message = "no check can run beside your services, because this run has no sandbox. \
                           Run the check's command yourself.";
            return Err(ToolErrorCode::NotAllowed.with_message(message).into());
        }
        let _only_check = self.checking.lock().await;
        let files = self.current_files(package).await?;
        Ok(shared_tools::run_check(self.invocation, &check, &files, MAX_RESULT_BYTES).await?)
    }

    /// Commits the worktree as it is now. A change that would fail the attempt before its checks is
    /// refused, so that no check runs on files that the package may not write.
    async fn current_files(&self, package: &PackageId) -> Result<Snapshot, ToolFailure> {
        let context = self.invocation.context;
        let message = "The files of a running agent\n";
        let capturing = self
            .worktree
            .capture_while_running(message, context.commit_time);
        let (code, problem) = match capturing.await.map_err(Error::from)? {
            CapturedChange::Unchanged => {
                let commit = self.worktree.commit().clone();
                return Ok(context.git(move |git| git.snapshot(&commit)).await?);
            }
            CapturedChange::Changed { snapshot, changes } => {
                let violations: Vec<_> = context.journal.read(|run| {
                    let allowlist = run.allowlist(package);
                    let paths = changes.into_iter().map(|change| change.path);
                    let violation = |path| {
                        let denial = allowlist.denial(&path)?;
                        Some(Violation { path, denial })
                    };
                    paths.filter_map(violation).collect()
                });
                if violations.is_empty() {
                    return Ok(snapshot);
                }
                (ToolErrorCode::NotAllowed, text::list(violations, 20))
            }
            CapturedChange::Secret { name, path } => {
                let problem = format!("{path} holds the secret {name}");
                (ToolErrorCode::Secret, problem)
            }
            CapturedChange::InSubmodule { paths, .. } => {
                let problem = format!("a submodule has changed: {}", text::list(paths, 20));
                (ToolErrorCode::CannotStore, problem)
            }
            CapturedChange::Refused { cause, .. } => (ToolErrorCode::CannotStore, cause),
        };
        let message = format!(
            "{problem}. That would fail your attempt, so the check was not run. Put it right, and \
             call run_check again."
        );
        Err(code.with_message(message).into())
    }
}

fn interrupted() -> ToolError {
    ToolErrorCode::Interrupted.with_message("the call was stopped before it had a result.")
}

fn reply_for(result: &Result<String, ToolError>) -> ToolReply {
    ToolReply {
        text: result.clone().unwrap_or_else(|error| error.to_string()),
        is_error: result.is_err(),
    }
}
