//! The exclusive right to drive a run.
//!
//! A command that drives its own run holds a lock, which ends with the process, however the process
//! ends. A daemon holds a lease, which also ends when the daemon stops renewing it.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use parking_lot::Mutex;
use ropewalk_topology::RunId;
use same_file::Handle;
use sqlx::postgres::PgConnectOptions;

use crate::Store;
use crate::error::StoreError;
use crate::lease::Lease;
use crate::sql::{Connection, SessionLock, values};

/// A lock is tried several times, because [`Store::is_claimed`] holds it for a moment, and a killed
/// process holds it until the process is gone.
const LOCK_TRIES: usize = 10;
const LOCK_RETRY_DELAY: Duration = Duration::from_millis(10);

/// Proof that no other process is driving the run. The claim ends when its last clone is dropped.
#[derive(Clone)]
pub struct RunClaim {
    run: RunId,
    kind: Arc<ClaimKind>,
}

enum ClaimKind {
    /// Holds `None` once the locks have been released.
    Lock(Mutex<Option<Locks>>),
    Lease(Lease),
}

struct Locks {
    /// Excludes the other processes on this machine.
    _file: FileLock,
    /// Excludes other machines, if the store is shared. A restart of the database loses this lock,
    /// but the log still accepts the events of only one writer.
    _session: Option<SessionLock>,
}

struct FileLock {
    path: PathBuf,
    _handle: Handle,
}

impl Drop for FileLock {
    fn drop(&mut self) {
        // A file that stays behind does no harm, because closing the file ends its lock.
        _ = fs::remove_file(&self.path);
    }
}

impl RunClaim {
    pub(crate) fn leased(run: RunId, lease: Lease) -> Self {
        Self {
            run,
            kind: Arc::new(ClaimKind::Lease(lease)),
        }
    }

    /// The run that is claimed.
    pub fn run(&self) -> &RunId {
        &self.run
    }

    /// Whether a daemon took the run from the queue.
    pub fn is_lease(&self) -> bool {
        self.lease().is_some()
    }

    /// Fails if the lease has ended. Call this right before an action that cannot be undone.
    ///
    /// It does not ask the database. It may fail a little too early, but never too late.
    pub fn check(&self) -> Result<(), StoreError> {
        if self.lease().is_some_and(Lease::has_ended) {
            return Err(StoreError::LeaseEnded(self.run.clone()));
        }
        Ok(())
    }

    /// Releases a lock at once, even if other clones of the claim still exist. This does not affect
    /// a lease, which is ended by [`Store::release_lease`].
    pub fn release_lock(&self) {
        if let ClaimKind::Lock(locks) = &*self.kind {
            *locks.lock() = None;
        }
    }

    /// Waits until the lease has expired or was taken over. For a lock, it waits for ever.
    pub async fn ended(&self) {
        match self.lease() {
            Some(lease) => lease.ended().await,
            None => std::future::pending().await,
        }
    }

    pub(crate) fn lease(&self) -> Option<&Lease> {
        match &*self.kind {
            ClaimKind::Lease(lease) => Some(lease),
            ClaimKind::Lock(_) => None,
        }
    }

    /// Fails if the database says that the lease has ended. Otherwise no other daemon can take the
    /// run over until the transaction ends. Returns the tenant if the run is leased.
    pub(crate) async fn verify_in(
        &self,
        transaction: &mut Connection,
    ) -> Result<Option<String>, StoreError> {
        let Some(lease) = self.lease() else {
            return Ok(None);
        };
        let select =
            "SELECT tenant FROM queue WHERE run = $1 AND lease = $2 AND free_at_ms > {now} {lock}";
        let values = values![self.run.as_str(), lease.id()];
        match transaction.row(select, values).await? {
            Some((tenant,)) => Ok(Some(tenant)),
            None => Err(StoreError::LeaseEnded(self.run.clone())),
        }
    }
}

impl fmt::Debug for RunClaim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RunClaim").field(&self.run).finish()
    }
}

impl Store {
    /// Locks a run for this process. Returns `None` if another process has claimed the run, or if
    /// the run is in the queue.
    pub async fn claim(&self, run: &RunId) -> Result<Option<RunClaim>, StoreError> {
        let select = "SELECT run FROM queue WHERE run = $1";
        let queued: Option<(String,)> = self.database.row(select, values![run.as_str()]).await?;
        if queued.is_some() {
            return Ok(None);
        }
        fs::create_dir_all(self.claims_dir())?;
        let Some(file) = lock_file(&self.claims_dir().join(run.as_str())).await? else {
            return Ok(None);
        };
        let mut session = None;
        if let Some(options) = self.database.postgres_options() {
            session = lock_session(&options, run).await?;
            if session.is_none() {
                return Ok(None);
            }
        }
        let locks = Locks {
            _file: file,
            _session: session,
        };
        Ok(Some(RunClaim {
            run: run.clone(),
            kind: Arc::new(ClaimKind::Lock(Mutex::new(Some(locks)))),
        }))
    }

    /// Whether a command on this machine is driving the run. A [`RunEntry`](crate::RunEntry) says
    /// whether a daemon is.
    pub fn is_claimed(&self, run: &RunId) -> bool {
        let file = File::open(self.claims_dir().join(run.as_str()));
        file.is_ok_and(|file| file.try_lock_shared().is_err())
    }

    /// Like [`Self::is_claimed`], but also sees a command on another machine that shares the store.
    pub async fn is_claimed_anywhere(&self, run: &RunId) -> Result<bool, StoreError> {
        if self.is_claimed(run) || !self.is_shared() {
            return Ok(self.is_claimed(run));
        }
        // PostgreSQL lists an advisory lock by the two halves of its key.
        let select = "SELECT 1 FROM pg_locks
            WHERE locktype = 'advisory' AND objsubid = 1 AND granted
            AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
            AND (classid::bigint << 32 | objid::bigint) = hashtextextended($1, 0)";
        self.database.execute(select, values![run.as_str()]).await
    }

    fn claims_dir(&self) -> PathBuf {
        self.state_dir.join("claims")
    }
}

/// Returns `None` if another process holds the lock.
async fn lock_file(path: &Path) -> io::Result<Option<FileLock>> {
    for _ in 0..LOCK_TRIES {
        let file = File::create(path)?;
        match file.try_lock() {
            Ok(()) => {
                // The previous holder may have removed the file after this process opened it.
                let handle = Handle::from_file(file)?;
                if Handle::from_path(path).is_ok_and(|current| current == handle) {
                    return Ok(Some(FileLock {
                        path: path.to_owned(),
                        _handle: handle,
                    }));
                }
            }
            Err(TryLockError::WouldBlock) => tokio::time::sleep(LOCK_RETRY_DELAY).await,
            Err(TryLockError::Error(error)) => return Err(error),
        }
    }
    Ok(None)
}

/// Returns `None` if another session holds the lock.
async fn lock_session(
    options: &PgConnectOptions,
    run: &RunId,
) -> Result<Option<SessionLock>, StoreError> {
    let mut session = SessionLock::connect(options).await?;
    for _ in 0..LOCK_TRIES {
        if session.try_lock(run.as_str()).await? {
            return Ok(Some(session));
        }
        tokio::time::sleep(LOCK_RETRY_DELAY).await;
    }
    Ok(None)
}
