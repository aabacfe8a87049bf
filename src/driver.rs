//! Drives runs in this process, and shows their progress on the terminal.

use std::sync::Mutex;

use async_trait::async_trait;
use ropewalk_actors::{Assignment, Error, Supervisor};
use ropewalk_otel::telemetry;
use ropewalk_runs::{LocalRunService, RunDriver, environment, orphaned_worktrees};
use ropewalk_sandbox::Sandbox;
use ropewalk_store::{ReleaseReason, RunClaim, Store};
use ropewalk_topology::{Run, RunId, Tenant};
use tokio::task::JoinHandle;

use crate::args::IsolationArgs;
use crate::output::{self, Progress};
use crate::signals::interrupt_on_signal;

/// A background task that finds out which sandbox this machine supports. A command starts it early,
/// so that it runs while the command opens the store and validates its input.
pub struct SandboxProbe(JoinHandle<Result<Sandbox, Error>>);

impl SandboxProbe {
    pub fn start(isolation: IsolationArgs) -> Self {
        Self(tokio::task::spawn_blocking(move || {
            ropewalk_actors::sandbox(isolation.requested(), &environment::state_dir()?)
        }))
    }

    /// Waits for the probe's result.
    pub async fn into_sandbox(self) -> Result<Sandbox, Error> {
        self.0.await?
    }

    /// Starts a supervisor that uses the sandbox, and that exports traces if the environment asks
    /// for them.
    pub async fn into_supervisor(self, store: &Store) -> Result<Supervisor, Error> {
        let supervisor = Supervisor::start(store.clone(), self.into_sandbox().await?).await?;
        let host = telemetry::TelemetryEnvironment {
            program: ropewalk_sandbox::current_exe_path,
            variable: environment::variable,
            warn: output::status,
        };
        Ok(supervisor.with_commit_listeners(telemetry::trace_runs(store, host)))
    }
}

/// The command line's [`RunDriver`]. It shows progress on standard error, and a signal interrupts
/// its runs.
pub struct TerminalDriver {
    isolation: IsolationArgs,
    /// The first run uses this probe, and each later run starts its own.
    first_probe: Mutex<Option<SandboxProbe>>,
}

impl TerminalDriver {
    /// Makes a driver, and starts to probe the sandbox for its first run.
    pub fn start(isolation: IsolationArgs) -> Self {
        Self {
            isolation,
            first_probe: Mutex::new(Some(SandboxProbe::start(isolation))),
        }
    }

    /// Makes a driver that may never be needed, so it does not probe the sandbox until it is.
    pub fn on_demand(isolation: IsolationArgs) -> Self {
        Self {
            isolation,
            first_probe: Mutex::new(None),
        }
    }

    async fn start_supervisor(&self, store: &Store) -> Result<Supervisor, Error> {
        let first_probe = self
            .first_probe
            .lock()
            .expect("taking a value cannot panic")
            .take();
        let probe = first_probe.unwrap_or_else(|| SandboxProbe::start(self.isolation));
        probe.into_supervisor(store).await
    }
}

#[async_trait]
impl RunDriver for TerminalDriver {
    async fn drive(&self, store: &Store, assignment: Assignment) -> Result<Run, Error> {
        let run = assignment.claim.run().clone();
        let interrupt = interrupt_on_signal()?;
        let sweep = orphaned_worktrees::start_sweep(store).await?;
        let supervisor = self.start_supervisor(store).await?;
        let (progress, watcher) = Progress::start();
        let driving = supervisor.drive(Assignment {
            watcher,
            interrupt,
            ..assignment
        });
        let service = LocalRunService::new(store.clone(), Tenant::operator());
        let outcome = progress.with_live_state(&service, &run, driving).await;
        progress.finish().await;
        sweep.await?;
        match outcome {
            // A fault can come before the run's first event is stored, and then there is nothing to
            // resume.
            Err(error) if !error.is_refusal() && store.entry(&run).await.is_ok() => {
                Err(suggest_resuming(error, &run))
            }
            other => other,
        }
    }

    async fn drive_leased(&self, store: &Store, claim: RunClaim) -> Result<ReleaseReason, Error> {
        let supervisor = self.start_supervisor(store).await?;
        let interrupt = interrupt_on_signal()?;
        let (progress, watcher) = Progress::start();
        let run = claim.run().clone();
        let driving =
            ropewalk_server::drive_leased_run(store, &supervisor, claim, watcher, interrupt);
        let service = LocalRunService::new(store.clone(), Tenant::operator());
        let outcome = progress.with_live_state(&service, &run, driving).await;
        progress.finish().await;
        outcome
    }

    async fn cancel_without_repository(
        &self,
        store: &Store,
        claim: RunClaim,
        cause: &Error,
    ) -> Result<Run, Error> {
        let supervisor = self.start_supervisor(store).await?;
        supervisor.cancel_without_repository(claim, cause).await
    }
}

fn suggest_resuming(error: Error, run: &RunId) -> Error {
    let suggestion = format!("`ropewalk resume {}` goes on from here", run.short());
    let hint = match error.hint() {
        Some(hint) => format!("{hint}; {suggestion}"),
        None => suggestion,
    };
    error.with_hint(hint)
}
