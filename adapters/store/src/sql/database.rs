//! The pool of connections, and retries while PostgreSQL is unavailable.

use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use sqlx::pool::{PoolConnection, PoolOptions};
use sqlx::postgres::PgConnectOptions;
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqliteSynchronous};
use sqlx::{ConnectOptions, PgConnection, PgPool, Pool, Postgres, SqlitePool};

use super::connection::{Connection, Row, STATEMENT_TIMEOUT, with_timeout};
use super::value::Value;
use crate::error::StoreError;

/// How long another process may keep SQLite locked before a statement fails.
const SQLITE_BUSY_TIMEOUT: Duration = Duration::from_secs(10);
/// Live output is rewritten all the time, so the write-ahead log always grows to this many pages,
/// which are 1 MiB.
const SQLITE_WAL_PAGES: &str = "256";
/// A call waits for SQLite's one connection for as long as that takes, but sqlx needs a limit.
const SQLITE_ACQUIRE_TIMEOUT: Duration = Duration::from_hours(24);

const POSTGRES_CONNECTIONS: u32 = 8;
const POSTGRES_CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long PostgreSQL may be unavailable, as during a restart, before a call fails.
const OUTAGE_TIMEOUT: Duration = Duration::from_secs(60);
const RETRY_DELAY: Duration = Duration::from_millis(200);

/// A pool of connections to one of the two databases. Connections are opened as they are needed.
#[derive(Clone)]
pub(crate) enum Database {
    Sqlite(SqlitePool),
    Postgres(PostgresPool),
}

/// sqlx's pool, together with what is known about the server.
#[derive(Clone)]
pub(crate) struct PostgresPool {
    pool: PgPool,
    /// This is false until the first connection has been opened, and during an outage.
    is_reachable: Arc<AtomicBool>,
}

/// A PostgreSQL connection outside the pool that holds an advisory lock until it is dropped.
pub(crate) struct SessionLock(PgConnection);

impl Database {
    pub fn sqlite(file: &Path) -> Self {
        let options = SqliteConnectOptions::new()
            .filename(file)
            .create_if_missing(true)
            .journal_mode(SqliteJournalMode::Wal)
            .synchronous(SqliteSynchronous::Full)
            .pragma("wal_autocheckpoint", SQLITE_WAL_PAGES)
            .busy_timeout(SQLITE_BUSY_TIMEOUT)
            .disable_statement_logging();
        Self::Sqlite(pool_options(1, SQLITE_ACQUIRE_TIMEOUT).connect_lazy_with(options))
    }

    pub fn postgres(url: &str) -> Result<Self, StoreError> {
        if !url.starts_with("postgres://") && !url.starts_with("postgresql://") {
            return Err(StoreError::InvalidUrl);
        }
        // The parser's error is dropped because it could quote the password.
        let options = PgConnectOptions::from_str(url)
            .map_err(|_| StoreError::InvalidUrl)?
            // PgBouncer refuses a connection that starts with a setting which it does not track.
            // The store has no floating-point columns, so it does not need this setting.
            .extra_float_digits(None)
            .application_name("ropewalk")
            .disable_statement_logging();
        let pool = pool_options(POSTGRES_CONNECTIONS, POSTGRES_CONNECT_TIMEOUT)
            .after_connect(|connection, _| Box::pin(limit_idle_transactions(connection)))
            .connect_lazy_with(options);
        Ok(Self::Postgres(PostgresPool {
            pool,
            is_reachable: Arc::default(),
        }))
    }

    /// Returns `None` for SQLite.
    pub fn postgres_options(&self) -> Option<Arc<PgConnectOptions>> {
        match self {
            Self::Sqlite(_) => None,
            Self::Postgres(postgres) => Some(postgres.pool.connect_options()),
        }
    }

    /// Repeats `attempt` while the database is unavailable. A failed attempt may have taken effect,
    /// so it must be safe to repeat.
    pub async fn with_retry<T, F>(&self, mut attempt: impl FnMut() -> F) -> Result<T, StoreError>
    where
        F: Future<Output = Result<T, StoreError>>,
    {
        let started = Instant::now();
        loop {
            match attempt().await {
                Err(StoreError::Unavailable(error)) if started.elapsed() < OUTAGE_TIMEOUT => {
                    tracing::debug!(%error, "waiting for the database");
                    if let Self::Postgres(postgres) = self {
                        postgres.mark_unreachable();
                    }
                }
                outcome => return outcome,
            }
            tokio::time::sleep(RETRY_DELAY).await;
        }
    }

    /// Like [`Connection::rows`], outside a transaction and with retries.
    pub async fn rows<T: Row>(
        &self,
        statement: &'static str,
        values: &[Value<'_>],
    ) -> Result<Vec<T>, StoreError> {
        self.with_retry(|| async {
            let mut connection = self.acquire().await?;
            let rows = connection.rows(statement, values).await?;
            connection.release().await;
            Ok(rows)
        })
        .await
    }

    /// Like [`Connection::row`], outside a transaction and with retries.
    pub async fn row<T: Row>(
        &self,
        statement: &'static str,
        values: &[Value<'_>],
    ) -> Result<Option<T>, StoreError> {
        Ok(self.rows(statement, values).await?.pop())
    }

    /// Like [`Connection::execute`], outside a transaction and with retries.
    pub async fn execute(
        &self,
        statement: &'static str,
        values: &[Value<'_>],
    ) -> Result<bool, StoreError> {
        self.with_retry(|| async {
            let mut connection = self.acquire().await?;
            let has_changed = connection.execute(statement, values).await?;
            connection.release().await;
            Ok(has_changed)
        })
        .await
    }

    /// Begins a transaction that writes.
    pub async fn begin(&self) -> Result<Connection, StoreError> {
        let mut connection = self.acquire().await?;
        connection.execute("BEGIN {write}", &[]).await?;
        Ok(connection)
    }

    /// Begins a transaction whose reads all see the database as it was at one moment.
    pub async fn begin_snapshot(&self) -> Result<Connection, StoreError> {
        let mut connection = self.acquire().await?;
        connection.execute("BEGIN {snapshot}", &[]).await?;
        Ok(connection)
    }

    /// Takes a connection from the pool, or opens one.
    pub async fn acquire(&self) -> Result<Connection, StoreError> {
        Ok(match self {
            Self::Sqlite(pool) => Connection::Sqlite(acquire_closing_on_drop(pool).await?),
            Self::Postgres(postgres) => Connection::Postgres(Box::pin(postgres.acquire()).await?),
        })
    }
}

impl PostgresPool {
    /// While the server is not known to be reachable, this fails promptly if the server refuses.
    ///
    /// sqlx's pool retries a refused connection with delays that grow to two seconds, which can
    /// cost a daemon its leases. When it times out, it hides the reason. So if the pool is slow, a
    /// connection outside the pool finds out whether something is wrong.
    async fn acquire(&self) -> sqlx::Result<PoolConnection<Postgres>> {
        if self.is_reachable.load(Ordering::Relaxed) {
            return acquire_closing_on_drop(&self.pool).await;
        }
        let diagnose = async {
            tokio::time::sleep(RETRY_DELAY).await;
            Box::pin(self.pool.connect_options().connect()).await
        };
        let connection = tokio::select! {
            connection = acquire_closing_on_drop(&self.pool) => connection?,
            Err(error) = diagnose => return Err(error),
        };
        self.is_reachable.store(true, Ordering::Relaxed);
        Ok(connection)
    }

    /// Also closes the idle connections. Whatever broke one connection has probably broken them.
    fn mark_unreachable(&self) {
        self.is_reachable.store(false, Ordering::Relaxed);
        while let Some(connection) = self.pool.try_acquire() {
            drop(connection.detach());
        }
    }
}

impl SessionLock {
    /// Opens a connection that holds no lock yet.
    pub async fn connect(options: &PgConnectOptions) -> Result<Self, StoreError> {
        let connection = with_timeout(POSTGRES_CONNECT_TIMEOUT, options.connect()).await?;
        Ok(Self(connection))
    }

    /// Takes the lock that is named by `key`. Returns false if another session holds it.
    pub async fn try_lock(&mut self, key: &str) -> Result<bool, StoreError> {
        let select = "SELECT pg_try_advisory_lock(hashtextextended($1, 0))";
        let query = sqlx::query_scalar(select).bind(key);
        with_timeout(STATEMENT_TIMEOUT, query.fetch_one(&mut self.0)).await
    }
}

/// Connections are kept for ever and are not tested before use. [`Database::with_retry`] replaces
/// a connection that turns out to be broken.
fn pool_options<D: sqlx::Database>(connections: u32, acquire_timeout: Duration) -> PoolOptions<D> {
    PoolOptions::new()
        .max_connections(connections)
        .acquire_timeout(acquire_timeout)
        .acquire_slow_threshold(acquire_timeout)
        .test_before_acquire(false)
        .max_lifetime(None)
        .idle_timeout(None)
}

async fn acquire_closing_on_drop<D: sqlx::Database>(
    pool: &Pool<D>,
) -> sqlx::Result<PoolConnection<D>> {
    // Unboxed, sqlx's deeply nested future would take callers past the compiler's depth limit.
    let mut connection = Box::pin(pool.acquire()).await?;
    connection.close_on_drop();
    Ok(connection)
}

/// A process that is paused inside a transaction must not keep its runs' rows locked.
async fn limit_idle_transactions(connection: &mut PgConnection) -> sqlx::Result<()> {
    let set = sqlx::query("SET idle_in_transaction_session_timeout = '5s'").persistent(false);
    set.execute(connection).await?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::io;
    use std::os::unix::net::UnixListener;

    use super::*;

    #[tokio::test]
    async fn a_retry_during_an_outage_learns_why_the_server_cannot_be_reached() {
        let directory = tempfile::tempdir().unwrap();
        // A socket that nobody listens on any more refuses every connection.
        drop(UnixListener::bind(directory.path().join(".s.PGSQL.5432")).unwrap());
        let host = directory.path().display();
        let database =
            Database::postgres(&format!("postgres:///db?host={host}&port=5432")).unwrap();
        let Database::Postgres(postgres) = &database else {
            unreachable!();
        };
        postgres.is_reachable.store(true, Ordering::Relaxed);

        // The first try finds its connection broken, and the second needs a new connection.
        let has_failed = AtomicBool::new(false);
        let attempt = || async {
            if !has_failed.swap(true, Ordering::Relaxed) {
                return Err(sqlx::Error::Io(io::ErrorKind::BrokenPipe.into()).into());
            }
            Ok(database.acquire().await.err())
        };
        let error = database.with_retry(attempt).await.unwrap().unwrap();
        assert!(error.to_string().contains("refused"), "{error}");
    }
}
