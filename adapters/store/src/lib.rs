//! Ropewalk's durable state, in SQLite or PostgreSQL: each run's event log, artifacts and mailbox,
//! the queue that daemons take runs from, and small records such as the files that users trust.
//!
//! Everything is reached through [`Store`]. Each module adds the methods for its own tables.

mod append;
mod claim;
mod error;
mod kv;
mod lease;
mod lesson_proposals;
mod live;
mod log;
mod mailbox;
mod named_lease;
mod notifier;
mod pull_request;
mod queue;
mod runs;
mod schema;
mod search;
mod search_text;
mod sql;
mod sqlite_dump;
mod summary;
mod trust;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};
use std::{fmt, io};

pub use crate::claim::RunClaim;
pub use crate::error::StoreError;
pub use crate::kv::{RecordVersion, VersionedRecord};
pub use crate::live::{
    EditsRequest, LiveBatch, LiveContent, LiveKey, LiveSource, LiveUpdate, OutputChunk,
    StoredEditsRequest,
};
pub use crate::log::{CommitPack, EventBatch, LogHead};
pub use crate::mailbox::RequestId;
pub use crate::named_lease::NamedLease;
use crate::notifier::SharedListener;
pub use crate::notifier::{NotificationTopic, Subscription};
pub use crate::pull_request::{PullRequestBranch, PullRequestState, PushedResult};
pub use crate::queue::{
    ActiveDaemons, DaemonCapacity, EnqueueOutcome, Histogram, IntakeSettings, LeasedRun,
    PolicyViolation, PullRequestTarget, QueueItem, QueueMetrics, QueuePause, QueuePlace,
    QueuePolicy, QueueState, QueuedJob, ReleaseReason, RequeueOutcome, RunEntry, Submission,
    TenantForge, TenantForgeKind, TenantPolicy, WebhookSettings,
};
pub use crate::runs::RunFilter;
pub use crate::search::{ProgressFilter, RunSearch};
pub use crate::search_text::SearchWords;
use crate::sql::Database;
pub use crate::sqlite_dump::{SqliteDumpError, dump_sqlite, restore_sqlite};
pub use crate::summary::{RunSummary, WaitsFor};

/// A handle to the database and the state directory. Clones share one pool of connections.
#[derive(Clone)]
pub struct Store {
    state_dir: PathBuf,
    database: Database,
    listener: SharedListener,
}

impl Store {
    /// Opens the SQLite store in an existing directory, and creates its tables on first use.
    pub async fn open(state_dir: &Path) -> Result<Self, StoreError> {
        // SQLite does not wait for other processes while it switches a new database to WAL mode.
        let _lock = lock_state_dir(state_dir).await?;
        Self::new(state_dir, Database::sqlite(&state_dir.join("ropewalk.db"))).await
    }

    /// Opens the store in a PostgreSQL database, and creates its tables on first use. `state_dir`
    /// holds what only this machine needs, such as lock files.
    pub async fn connect(state_dir: &Path, url: &str) -> Result<Self, StoreError> {
        Self::new(state_dir, Database::postgres(url)?).await
    }

    async fn new(state_dir: &Path, database: Database) -> Result<Self, StoreError> {
        let mut connection = database.acquire().await?;
        schema::prepare(&mut connection).await?;
        connection.release().await;
        Ok(Self {
            state_dir: state_dir.to_owned(),
            database,
            listener: SharedListener::default(),
        })
    }

    /// The state directory on this machine.
    pub fn state_dir(&self) -> &Path {
        &self.state_dir
    }

    /// The suffix of the directories that this store's runs create in the state directory. It tells
    /// them apart when a SQLite store and a PostgreSQL store use the same state directory in turn.
    pub fn directory_suffix(&self) -> &'static str {
        if self.is_shared() {
            ".postgres"
        } else {
            ".sqlite"
        }
    }

    /// Whether other machines may be using this store, which is the case with PostgreSQL.
    pub fn is_shared(&self) -> bool {
        matches!(self.database, Database::Postgres(_))
    }
}

impl fmt::Debug for Store {
    /// Leaves the database out, because its options contain the password.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Store").field(&self.state_dir).finish()
    }
}

/// Waits for an exclusive lock, which is held until the returned file is dropped.
async fn lock_state_dir(state_dir: &Path) -> io::Result<File> {
    let file = File::create(state_dir.join("ropewalk.lock"))?;
    tokio::task::spawn_blocking(move || file.lock().map(|()| file)).await?
}

/// The milliseconds since the Unix epoch, by this machine's clock.
pub fn now_ms() -> u64 {
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap_or_default()
        .as_millis() as u64
}
