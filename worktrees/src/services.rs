//! Starts the services that a check or an agent lists, waits until they are ready, and ends them.
//!
//! Each service has a worktree and a sandbox of its own, so that its files never become part of an
//! agent's change. All that it shares with the command that uses it is a loopback interface.

use std::fmt;
use std::io::{self, PipeWriter, Write};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use ropewalk_sandbox::{
    ActiveInstant, CommandInput, OutputStream, Sandbox, SandboxError, SharedLoopback, Shell,
};
use ropewalk_types::{CommitId, Exit, Grants, Isolation, PathSet, RedactedOutput, Service};
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::blocking::run_blocking;
use crate::error::{Result, WorktreeError};
use crate::fs_util::unique_name;
use crate::images::ImageCache;
use crate::storage::dir_lock::{DirLock, LockMode};
use crate::worktree::{Worktree, WorktreeCommand};
use crate::worktrees::Worktrees;

/// The script that runs in a service's sandbox. It starts the service, and runs the `ready` command
/// once for each line of its input. It reports on its standard output, and sends everything that
/// the service prints to its standard error. It outlives a `run` command that starts a daemon.
const SCRIPT: &str = r#"set +e
{ (set -e; eval "$ROPEWALK_SERVICE_RUN") </dev/null >&2; echo "run $?"; } &
while read -r _; do
  ropewalk_answer=$( (set -e; eval "$ROPEWALK_SERVICE_READY") </dev/null 2>&1 )
  echo "ready $?"
done
[ -z "$ropewalk_answer" ] || printf '%s\n' "The ready command printed:" "$ropewalk_answer" >&2
"#;

/// Under root, a service runs as another user than the one who owns its worktree. Git refuses such
/// a repository unless it is marked as safe.
const GIT_VARIABLES: [(&str, &str); 3] = [
    ("GIT_CONFIG_COUNT", "1"),
    ("GIT_CONFIG_KEY_0", "safe.directory"),
    ("GIT_CONFIG_VALUE_0", "*"),
];

/// A service lasts as long as the command that uses it, which has its own timeout.
const NO_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 3600);
/// How long a service may take to become ready after its `run` command has exited with 0.
const DAEMON_TIMEOUT: Duration = Duration::from_secs(10);
/// PostgreSQL, like other servers, opens its port a moment before it answers. So a service without
/// a `ready` command also has to be silent for this long, or to have listened for ten times as
/// long.
const SILENCE: Duration = Duration::from_millis(150);
const SHORTEST_POLL: Duration = Duration::from_millis(10);
const LONGEST_POLL: Duration = Duration::from_millis(250);

/// Services that have become ready. Dropping this value ends them.
#[derive(Default)]
pub struct RunningServices {
    services: Vec<RunningService>,
}

/// A service that did not become ready, or that ended while it was needed.
#[derive(Debug, Clone)]
pub struct ServiceFailure {
    /// The service's name.
    pub service: String,
    /// What happened, in words that follow the name.
    pub cause: String,
    /// What the service printed, redacted and truncated.
    pub output: Vec<u8>,
}

impl fmt::Display for ServiceFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "service {} {}", self.service, self.cause)
    }
}

impl RunningServices {
    /// Ends the services. If one of them had already failed by itself, that may be why a command
    /// failed too, so this adds what the service printed to the command's `output`.
    pub fn end(self, output: &mut Vec<u8>) {
        for service in &self.services {
            if let Some(cause) = service.failed_exit() {
                let failure = service.failure(cause);
                output.extend(format!("\n[{failure} while it was in use; it printed:]\n").bytes());
                output.extend(failure.output);
            }
        }
    }
}

impl Worktrees {
    /// Starts `services` one after another on copies of `commit`, and waits until each is ready.
    /// After that, commands in `worktree` can reach them.
    pub async fn start_services(
        &self,
        worktree: &Worktree,
        commit: &CommitId,
        services: &[Service],
        stop: &CancellationToken,
    ) -> Result<std::result::Result<RunningServices, ServiceFailure>> {
        let mut running = RunningServices::default();
        if services.is_empty() {
            return Ok(Ok(running));
        }
        let host_lock = self.lock_host_ports(stop).await?;
        let sandbox = self.context.config.sandbox.clone();
        let dir = self.context.run_dir.temporary_path();
        let loopback = run_blocking(move || sandbox.create_loopback(&dir)).await?;
        for service in services {
            let failure = |cause: String, output| ServiceFailure {
                service: service.name.clone(),
                cause,
                output,
            };
            if let Some(port) = service.port.filter(|port| loopback.is_listening(*port)) {
                let cause = format!("cannot have port {port}, which another server is using");
                return Ok(Err(failure(cause, Vec::new())));
            }
            let (sandbox, script) = self.sandbox_and_script(service, stop).await?;
            let name = format!("service-{}", unique_name());
            let own_worktree = match self.create(&name, commit, &PathSet::default(), stop).await {
                Err(WorktreeError::Setup(setup)) => {
                    let cause = format!("has no worktree, as {setup}");
                    return Ok(Err(failure(cause, setup.output)));
                }
                created => created?,
            };
            own_worktree.never_reopen();
            own_worktree.change_sandbox(|_| sandbox.sharing(&loopback).avoiding_root());
            let grants = grants_for_services(&self.context.config.grants, services);
            let lock = host_lock.clone();
            let mut started = self.spawn(service, &script, own_worktree, grants, lock, stop)?;
            let timeout = Duration::from_millis(service.timeout_ms);
            let timeout = timeout.min(self.context.config.setup_timeout);
            if let Some(cause) = started.wait_until_ready(service, &loopback, timeout).await {
                return Ok(Err(started.give_up(cause, stop).await?));
            }
            running.services.push(started);
        }
        worktree.change_sandbox(|sandbox| sandbox.sharing(&loopback));
        Ok(Ok(running))
    }

    /// Without isolation, services use the host's own ports. Only one check or agent on the machine
    /// can then have services at a time.
    async fn lock_host_ports(&self, stop: &CancellationToken) -> Result<Option<Arc<DirLock>>> {
        if self.context.config.sandbox.isolation() != Isolation::None {
            return Ok(None);
        }
        let dir = self.context.run_dir.root().join("service-ports");
        let stop = stop.clone();
        let lock = run_blocking(move || DirLock::take(&dir, LockMode::Exclusive, &stop)).await?;
        Ok(Some(Arc::new(lock)))
    }

    /// Returns the sandbox that a service runs in, and the shell command that starts it.
    async fn sandbox_and_script(
        &self,
        service: &Service,
        stop: &CancellationToken,
    ) -> Result<(Sandbox, String)> {
        let config = &self.context.config;
        let Some(name) = &service.image else {
            return Ok((
                config.sandbox.clone(),
                service.run.clone().unwrap_or_default(),
            ));
        };
        config.sandbox.require_image_support()?;
        let cache = ImageCache {
            stop: stop.clone(),
            ..ImageCache::new(&config.state_dir, config.repository.root())
        };
        let image = cache.open(name).await?;
        let sandbox = image.sandbox(config.sandbox.clone(), name)?;
        let script = service
            .run
            .clone()
            .unwrap_or_else(|| image.default_script());
        let mut images = self.images.lock();
        if images
            .iter()
            .all(|held| held.entry.dir() != image.entry.dir())
        {
            images.push(image);
        }
        Ok((sandbox, script))
    }

    /// Runs the service in a task, which discards its worktree once all its processes have ended.
    fn spawn(
        &self,
        service: &Service,
        script: &str,
        worktree: Worktree,
        grants: Grants,
        host_lock: Option<Arc<DirLock>>,
        stop: &CancellationToken,
    ) -> Result<RunningService> {
        let secrets = self.secrets();
        let own_variables = [
            ("ROPEWALK_SERVICE_RUN", script),
            (
                "ROPEWALK_SERVICE_READY",
                service.ready.as_deref().unwrap_or_default(),
            ),
        ];
        let variables = service
            .env
            .iter()
            .map(|(name, value)| (name.as_str(), value.as_str()));
        let env = GIT_VARIABLES
            .into_iter()
            .chain(variables)
            .chain(own_variables)
            .map(|(name, value)| (name.to_owned(), secrets.restore_placeholders(value)))
            .collect();
        let (input, requests) = io::pipe().map_err(SandboxError::from)?;
        let state = Arc::new(Mutex::new(ServiceState {
            output: RedactedOutput::new(secrets.clone()),
            last_output: Instant::now(),
            partial_report: Vec::new(),
            exit: None,
            ready_code: None,
        }));
        let stop = stop.child_token();
        let stop_guard = stop.clone().drop_guard();
        let shared = state.clone();
        let task = self.service_tasks.spawn(async move {
            let command = WorktreeCommand {
                script: SCRIPT,
                shell: Shell::Strict,
                stdin: CommandInput::Descriptor(input.into()),
                env,
                grants: &grants,
                timeout: NO_TIMEOUT,
                stop: &stop,
                output: &mut |stream, bytes| shared.lock().take_output(stream, bytes),
                home_files: Vec::new(),
                service: None,
            };
            let exit = worktree.run(command).await;
            worktree.discard();
            drop(host_lock);
            if let Ok(exit) = exit {
                let mut state = shared.lock();
                state.exit = state
                    .exit
                    .filter(|own| *own != Exit::SUCCESS)
                    .or(Some(exit));
            }
            exit.map(drop)
        });
        Ok(RunningService {
            name: service.name.clone(),
            state,
            requests: Some(requests),
            stop: Some(stop_guard),
            task,
        })
    }
}

/// Returns `grants` without the ports of this machine that one of `services` may listen on.
/// Otherwise the user's own server would answer on that port, and be taken for the service.
fn grants_for_services(grants: &Grants, services: &[Service]) -> Grants {
    let may_be_served = |port: u16| {
        let mut ports = services.iter().map(|service| service.port);
        ports.any(|own| own.is_none_or(|own| own == port))
    };
    let mut grants = grants.clone();
    grants.network.retain(|host| {
        let is_local =
            host.name == "localhost" || host.name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        !(is_local && host.port.is_some_and(may_be_served))
    });
    grants
}

/// The supervisor's side of one service. Dropping it ends the service.
struct RunningService {
    name: String,
    state: Arc<Mutex<ServiceState>>,
    /// Sends the service SIGTERM, and later SIGKILL, when it is dropped.
    stop: Option<DropGuard>,
    /// The input of [`SCRIPT`].
    requests: Option<PipeWriter>,
    task: JoinHandle<Result<()>>,
}

/// What [`SCRIPT`] has printed and reported so far.
struct ServiceState {
    output: RedactedOutput,
    last_output: Instant,
    /// The start of a line of the standard output, whose end has not arrived yet.
    partial_report: Vec<u8>,
    /// How the `run` command ended, or else why the whole sandbox did.
    exit: Option<Exit>,
    /// The exit code of the `ready` command, until it has been looked at.
    ready_code: Option<i32>,
}

impl ServiceState {
    fn take_output(&mut self, stream: OutputStream, bytes: &[u8]) {
        const MAX_REPORT_BYTES: usize = 32;
        if stream == OutputStream::Stderr {
            self.output.push(bytes);
            self.last_output = Instant::now();
            return;
        }
        for &byte in bytes {
            if byte == b'\n' {
                let report = std::mem::take(&mut self.partial_report);
                match String::from_utf8_lossy(&report).split_once(' ') {
                    Some(("run", code)) => self.exit = code.parse().ok().map(Exit::Code),
                    Some(("ready", code)) => self.ready_code = code.parse().ok(),
                    _ => {}
                }
            } else if self.partial_report.len() < MAX_REPORT_BYTES {
                self.partial_report.push(byte);
            }
        }
    }
}

impl RunningService {
    /// Returns `None` once the service is ready, or else the reason why it never will be.
    async fn wait_until_ready(
        &mut self,
        service: &Service,
        loopback: &SharedLoopback,
        timeout: Duration,
    ) -> Option<String> {
        let started = ActiveInstant::now();
        let mut listening_since = None;
        let mut exited_at = None;
        let mut is_probing = false;
        loop {
            tokio::time::sleep((started.elapsed() / 20).clamp(SHORTEST_POLL, LONGEST_POLL)).await;
            if let Some(cause) = self.failed_exit() {
                return Some(format!("{cause} before it was ready"));
            }
            if listening_since.is_none()
                && service.port.is_none_or(|port| loopback.is_listening(port))
            {
                listening_since = Some(Instant::now());
            }
            let mut state = self.state.lock();
            match (listening_since, &service.ready) {
                (None, _) => {}
                (Some(since), None) => {
                    if state.last_output.elapsed() >= SILENCE || since.elapsed() >= 10 * SILENCE {
                        return None;
                    }
                }
                (Some(_), Some(_)) => match state.ready_code.take() {
                    Some(0) => return None,
                    Some(_) => is_probing = false,
                    None if is_probing => {}
                    // If the script has ended, the next round notices that.
                    None => {
                        is_probing = self
                            .requests
                            .as_mut()
                            .is_some_and(|pipe| pipe.write_all(b"\n").is_ok());
                    }
                },
            }
            let missing = || match service.port {
                Some(port) if listening_since.is_none() => format!("open port {port}"),
                _ => "pass its `ready` command".to_owned(),
            };
            let is_settling = listening_since.is_some() && service.ready.is_none();
            if state.exit.is_some()
                && !is_settling
                && exited_at.get_or_insert_with(ActiveInstant::now).elapsed() > DAEMON_TIMEOUT
            {
                return Some(format!("exited with 0, and did not {}", missing()));
            }
            if started.elapsed() > timeout && !is_settling {
                let seconds = timeout.as_secs_f64();
                return Some(format!("did not {} within {seconds} s", missing()));
            }
        }
    }

    /// Describes how the service ended, unless it is running or has only left a daemon behind.
    fn failed_exit(&self) -> Option<String> {
        let has_ended = self.task.is_finished();
        match self.state.lock().exit {
            Some(exit) if exit != Exit::SUCCESS || has_ended => Some(exit.to_string()),
            None if has_ended => Some("ended".to_owned()),
            _ => None,
        }
    }

    /// Ends a service that is not ready, and waits for the rest of its output.
    async fn give_up(mut self, cause: String, stop: &CancellationToken) -> Result<ServiceFailure> {
        // At the end of its input the script prints the last answer of the `ready` command, and
        // exits. It has to be stopped only if that command hangs.
        self.requests = None;
        let ended = match tokio::time::timeout(Duration::from_secs(1), &mut self.task).await {
            Ok(ended) => ended,
            Err(_) => {
                self.stop = None;
                (&mut self.task).await
            }
        };
        ended.map_err(|error| SandboxError::from(io::Error::other(error)))??;
        if stop.is_cancelled() {
            return Err(WorktreeError::Stopped);
        }
        Ok(self.failure(cause))
    }

    fn failure(&self, cause: String) -> ServiceFailure {
        ServiceFailure {
            service: self.name.clone(),
            cause,
            output: self.state.lock().output.so_far(),
        }
    }
}
