//! A daemon's time-limited claim on a run, which a background task keeps renewing.
//!
//! Every transaction that writes for a leased run verifies the lease, so a daemon whose lease has
//! ended cannot change anything. Each lease also has a locked file. Through that file, another
//! daemon on the same machine sees at once that the holder has died.

use std::fs::{self, File, TryLockError};
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use ropewalk_topology::RunId;
use tokio::sync::watch;
use tokio::task::JoinSet;
use uuid::Uuid;

use crate::Store;
use crate::error::StoreError;
use crate::sql::{Database, values};

/// How many times a lease is renewed within its duration.
pub(crate) const RENEWALS_PER_DURATION: u32 = 5;

/// The period for which a lease was last granted or renewed.
///
/// It starts before the database is asked, so it ends here no later than it ends in the database.
/// It is measured by two clocks, because the monotonic clock stops while the machine sleeps, and
/// the system clock can be set back.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Period {
    monotonic_start: Instant,
    system_start: SystemTime,
    duration: Duration,
}

impl Period {
    pub fn starting_now(duration: Duration) -> Self {
        Self {
            monotonic_start: Instant::now(),
            system_start: SystemTime::now(),
            duration,
        }
    }

    pub fn remaining(self) -> Duration {
        let by_system_clock = self.system_start.elapsed().unwrap_or_default();
        let elapsed = self.monotonic_start.elapsed().max(by_system_clock);
        self.duration.saturating_sub(elapsed)
    }

    pub fn duration_ms(self) -> u64 {
        self.duration.as_millis() as u64
    }
}

/// A lease that the database has not granted yet.
pub(crate) struct PendingLease {
    database: Database,
    id: String,
    period: Period,
    file: File,
}

/// A lease that was granted. It is renewed until it is dropped.
pub(crate) struct Lease {
    id: String,
    /// Holds `None` once the lease has ended.
    period: watch::Receiver<Option<Period>>,
    _file: File,
    _renewal: JoinSet<()>,
}

impl PendingLease {
    /// Chooses the lease's id and locks its file.
    pub fn new(store: &Store, duration: Duration) -> Result<Self, StoreError> {
        fs::create_dir_all(store.leases_dir())?;
        loop {
            let id = Uuid::new_v4().simple().to_string();
            let file = File::create(store.leases_dir().join(&id))?;
            // Another daemon may have locked the new file first, taking it for a dead daemon's.
            if !matches!(file.try_lock(), Err(TryLockError::WouldBlock)) {
                return Ok(Self {
                    database: store.database.clone(),
                    id,
                    period: Period::starting_now(duration),
                    file,
                });
            }
        }
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    pub fn duration_ms(&self) -> u64 {
        self.period.duration_ms()
    }

    /// Starts to renew the lease. Call this once the grant has been committed.
    pub fn activate(self, run: &RunId) -> Lease {
        let (sender, receiver) = watch::channel(Some(self.period));
        let renewal = Renewal {
            database: self.database,
            run: run.clone(),
            lease_id: self.id.clone(),
            sender,
        };
        let mut task = JoinSet::new();
        task.spawn(renewal.run(self.period));
        Lease {
            id: self.id,
            period: receiver,
            _file: self.file,
            _renewal: task,
        }
    }
}

impl Lease {
    pub fn id(&self) -> &str {
        &self.id
    }

    pub fn has_ended(&self) -> bool {
        let period = *self.period.borrow();
        period.is_none_or(|period| period.remaining().is_zero())
    }

    /// Waits until the lease can no longer be renewed.
    pub async fn ended(&self) {
        _ = self.period.clone().wait_for(Option::is_none).await;
    }
}

/// The background task that renews one lease.
struct Renewal {
    database: Database,
    run: RunId,
    lease_id: String,
    sender: watch::Sender<Option<Period>>,
}

impl Renewal {
    async fn run(self, mut period: Period) {
        let update = "UPDATE queue SET free_at_ms = {now} + $3
                      WHERE run = $1 AND lease = $2 AND free_at_ms > {now}";
        let values = values![
            self.run.as_str(),
            self.lease_id.as_str(),
            period.duration_ms()
        ];
        let interval = period.duration / RENEWALS_PER_DURATION;
        while !period.remaining().is_zero() {
            tokio::time::sleep(period.remaining().min(interval)).await;
            let next_period = Period::starting_now(period.duration);
            let renewed = self.database.execute(update, values);
            match tokio::time::timeout(period.remaining(), renewed).await {
                Ok(Ok(true)) if !period.remaining().is_zero() => {
                    period = next_period;
                    self.sender.send_replace(Some(period));
                }
                Ok(Err(error)) => {
                    tracing::warn!(run = %self.run, %error, "the lease could not be renewed");
                }
                // The lease has expired, or another daemon has taken the run over.
                _ => break,
            }
        }
        self.sender.send_replace(None);
    }
}

impl Store {
    /// Ends the leases of dead processes that used this state directory, so that their runs can be
    /// taken over without waiting for the leases to expire.
    pub async fn end_dead_leases(&self) -> Result<(), StoreError> {
        let update = "UPDATE queue SET free_at_ms = 0 WHERE lease = $1 AND lease <> ''";
        let entries = fs::read_dir(self.leases_dir()).into_iter().flatten();
        for entry in entries.flatten() {
            if let Ok(file) = File::open(entry.path())
                && file.try_lock().is_ok()
            {
                let id = entry.file_name().to_string_lossy().into_owned();
                self.database.execute(update, values![id]).await?;
                _ = fs::remove_file(entry.path());
            }
        }
        Ok(())
    }

    pub(crate) fn leases_dir(&self) -> PathBuf {
        self.state_dir.join("leases")
    }
}
