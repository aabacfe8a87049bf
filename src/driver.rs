//! Drives runs in this process, and shows their progress on the terminal.

use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use ropewalk_actors::{Assignment, CommitListener, Error, RunObserver, Supervisor};
use ropewalk_notify::Notifier;
use ropewalk_otel::telemetry;
use ropewalk_runs::{LocalRunService, RunDriver, environment, orphaned_worktrees};
use ropewalk_sandbox::Sandbox;
use ropewalk_store::{ReleaseReason, RunClaim, Store};
use ropewalk_topology::{EventRecord, Run, RunId, Tenant};
use tokio::task::JoinHandle;

use crate::args::IsolationArgs;
use crate::notifications;
use crate::output::{self, Bell, Progress};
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

    /// Starts a supervisor that uses the sandbox and sends notifications. It also exports traces if
    /// the environment asks for them.
    pub async fn into_supervisor(self, store: &Store) -> Result<Supervisor, Error> {
        let supervisor = Supervisor::start(store.clone(), self.into_sandbox().await?).await?;
        let supervisor = supervisor.with_observer(notifications::notifier(store));
        let host = telemetry::TelemetryEnvironment {
            program: ropewalk_sandbox::current_exe_path,
            variable: environment::variable,
            warn: output::status,
        };
        Ok(match telemetry::trace_runs(store, host) {
            Some(hook) => supervisor.with_observer(TraceObserver(hook)),
            None => supervisor,
        })
    }
}

/// Passes each run's records to the exporter of traces, which does not depend on the engine.
struct TraceObserver(Box<telemetry::TraceHook>);

impl RunObserver for TraceObserver {
    fn run_opened(&self, _: &Run, stored: &[EventRecord]) -> Option<CommitListener> {
        let mut trace = (self.0)(stored);
        Some(Box::new(move |records, _| trace(records)))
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
        let bell = Notifier::new(Arc::new(Bell::start()));
        Ok(probe.into_supervisor(store).await?.with_observer(bell))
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
