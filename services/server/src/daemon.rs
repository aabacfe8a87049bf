//! The daemon's main loop, which takes runs from the queue and drives them.

use std::collections::HashSet;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use ropewalk_actors::{Error, RunUpdate, Supervisor, trial_isolation};
use ropewalk_intake::Intake;
use ropewalk_runs::{orphaned_worktrees, policy, retention};
use ropewalk_store::{
    DaemonCapacity, LeasedRun, NotificationTopic, QueueState, ReleaseReason, Store,
};
use ropewalk_topology::text;
use tokio::net::TcpListener;
use tokio::task::{self, JoinSet};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use crate::api;
use crate::leased_run::drive_leased_run;

/// The store sends no notification when a lease expires, a pause ends or a new day begins, so the
/// daemon also checks the queue this often.
const RECHECK_INTERVAL: Duration = Duration::from_secs(1);
const CLEANUP_INTERVAL: Duration = Duration::from_hours(6);
/// How often the daemon tells the store that it is taking runs, which the web page shows.
const REGISTRATION_INTERVAL: Duration = Duration::from_secs(5);
/// For how long the web page still counts a daemon that was killed.
const REGISTRATION_DURATION: Duration = Duration::from_secs(15);

/// A daemon's settings and the services that it uses.
#[derive(Clone)]
pub struct Daemon {
    /// The store that holds the queue.
    pub store: Store,
    /// Drives all of this daemon's runs.
    pub supervisor: Arc<Supervisor>,
    /// How many runs the daemon starts at once. It takes up to as many again that need to be taken
    /// over from another daemon or cancelled.
    pub max_runs: usize,
    /// How long the daemon may go without renewing a lease before others take over the run.
    pub lease: Duration,
    /// How long runs may continue after the daemon has been told to stop.
    pub drain_timeout: Duration,
    /// How many requests each token may send to this daemon in a minute.
    pub requests_per_minute: NonZeroU32,
    /// Writes one line for the operator.
    pub log: fn(&str),
}

/// The runs that this daemon is driving.
#[derive(Default)]
struct ActiveRuns {
    tasks: JoinSet<()>,
    /// The tasks whose runs may have crashed an earlier daemon.
    suspects: HashSet<task::Id>,
    interrupt: CancellationToken,
}

impl Daemon {
    /// Drives runs, polls the tenants' issues and answers the HTTP API until `stop` is cancelled.
    /// Runs that have not finished within the drain timeout then go back into the queue.
    pub async fn serve(self, listener: TcpListener, stop: CancellationToken) {
        let mut background = JoinSet::new();
        background.spawn(api::serve(
            listener,
            self.store.clone(),
            self.requests_per_minute,
        ));
        background.spawn(self.clone().clean_up_periodically());

        let mut active = ActiveRuns::default();
        let watching = stop.run_until_cancelled(self.watch_queue(&mut active));
        let intake = Intake {
            store: self.store.clone(),
            lease: self.lease,
            log: self.log,
        };
        tokio::join!(watching, self.stay_registered(&stop), intake.run(&stop));
        (self.log)("draining");
        let drained = tokio::time::timeout(self.drain_timeout, active.wait_for_all()).await;
        if drained.is_err() {
            active.interrupt.cancel();
            active.wait_for_all().await;
        }
    }

    /// Keeps this daemon among the store's active daemons until `stop` is cancelled. Errors are
    /// ignored, because [`Self::watch_queue`] reports a store that fails.
    async fn stay_registered(&self, stop: &CancellationToken) {
        let id = Uuid::new_v4().to_string();
        let slots = self.max_runs as u64;
        let renew = async {
            loop {
                let store = &self.store;
                _ = store
                    .register_daemon(&id, slots, REGISTRATION_DURATION)
                    .await;
                tokio::time::sleep(REGISTRATION_INTERVAL).await;
            }
        };
        stop.run_until_cancelled(renew).await;
        // The registration expires by itself, so a store that is down must not delay the stop.
        _ = tokio::time::timeout(RECHECK_INTERVAL, self.store.unregister_daemon(&id)).await;
    }

    /// Takes more runs whenever the queue changes or one of this daemon's runs ends.
    async fn watch_queue(&self, active: &mut ActiveRuns) {
        let mut changes = self.store.subscribe(&[NotificationTopic::Queue]);
        loop {
            if let Err(error) = self.take_runs(active).await {
                (self.log)(&format!("cannot take runs from the queue: {error}"));
            }
            tokio::select! {
                () = changes.wait(RECHECK_INTERVAL) => {}
                Some(ended) = active.tasks.join_next_with_id() => {
                    let id = match ended {
                        Ok((id, ())) => id,
                        Err(panic) => panic.id(),
                    };
                    active.suspects.remove(&id);
                }
            }
        }
    }

    /// Leases and starts as many runs as there is capacity for.
    async fn take_runs(&self, active: &mut ActiveRuns) -> Result<(), Error> {
        self.store.end_dead_leases().await?;
        let policy = policy::current(&self.store).await?;
        while active.tasks.len() < 2 * self.max_runs {
            let capacity = DaemonCapacity {
                has_free_slot: active.tasks.len() < self.max_runs,
                has_suspect: !active.suspects.is_empty(),
                lease_duration: self.lease,
            };
            let Some(mut first) = self.store.dequeue(&policy, capacity).await? else {
                break;
            };
            let companions = std::mem::take(&mut first.companions);
            for leased in [first].into_iter().chain(companions) {
                let is_suspect = leased.is_suspect;
                let task = active
                    .tasks
                    .spawn(self.clone().drive(leased, active.interrupt.clone()));
                if is_suspect {
                    active.suspects.insert(task.id());
                }
            }
        }
        self.report_set_aside_runs().await
    }

    async fn report_set_aside_runs(&self) -> Result<(), Error> {
        for entry in self.store.take_newly_set_aside().await? {
            if let Some(QueueState::SetAside { reason }) = entry.queue_state {
                let cause = format!("it was set aside, because {reason}");
                self.supervisor.report_fault(&entry.summary, &cause);
            }
        }
        Ok(())
    }

    /// Drives one run, and logs when it starts and how it ends.
    async fn drive(self, leased: LeasedRun, interrupt: CancellationToken) {
        let run = leased.claim.run().short().to_owned();
        let start = if leased.is_takeover {
            "taken over"
        } else {
            "taken"
        };
        (self.log)(&format!("run {run} {start}"));

        let watcher = Arc::new(|_: RunUpdate<'_>| {});
        let released = drive_leased_run(
            &self.store,
            &self.supervisor,
            leased.claim,
            watcher,
            interrupt,
        )
        .await;
        let end = match released {
            Ok(ReleaseReason::Done) => "done".to_owned(),
            Ok(ReleaseReason::Interrupted) => "returned to the queue or taken over".to_owned(),
            Ok(ReleaseReason::Fault(cause)) => format!("failed here: {cause}"),
            Ok(ReleaseReason::Postponed { reason, .. }) => format!("postponed: {reason}"),
            Ok(ReleaseReason::SetAside(reason)) => format!("set aside: {reason}"),
            Err(error) => format!("could not be returned to the queue: {error}"),
        };
        (self.log)(&format!("run {run} {end}"));
    }

    async fn clean_up_periodically(self) {
        loop {
            match self.clean_up().await {
                Ok(0) => {}
                Ok(pruned) => (self.log)(&format!("pruned {}", text::count(pruned, "run"))),
                Err(error) => (self.log)(&format!("cannot prune: {error}")),
            }
            tokio::time::sleep(CLEANUP_INTERVAL).await;
        }
    }

    /// Removes leftover worktrees and old runs, and returns how many runs it removed.
    async fn clean_up(&self) -> Result<usize, Error> {
        let sweep = orphaned_worktrees::start_sweep(&self.store).await?;
        sweep.await?;
        let state_dir = self.store.state_dir().to_owned();
        task::spawn_blocking(move || trial_isolation::clean(&state_dir)).await?;
        retention::prune_submitted_runs(&self.store).await
    }
}

impl ActiveRuns {
    async fn wait_for_all(&mut self) {
        while self.tasks.join_next().await.is_some() {}
    }
}
