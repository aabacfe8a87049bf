//! Runs statements on one connection from the pool.

use std::io;
use std::time::Duration;

use sqlx::pool::PoolConnection;
use sqlx::postgres::PgRow;
use sqlx::sqlite::SqliteRow;
use sqlx::{FromRow, Postgres, Sqlite};

use super::dialect::Dialect;
use super::value::{Value, values};
use crate::error::StoreError;

/// How long PostgreSQL may take to answer a statement.
pub(super) const STATEMENT_TIMEOUT: Duration = Duration::from_secs(60);

/// A connection from the pool.
///
/// It returns to the pool only through [`Self::release`], [`Self::commit`] or [`Self::roll_back`].
/// If it is dropped, because a statement failed or its future was cancelled, it is closed. That
/// rolls its transaction back, even if the server has stopped answering.
pub(crate) enum Connection {
    Sqlite(PoolConnection<Sqlite>),
    Postgres(PoolConnection<Postgres>),
}

/// A lock that one transaction holds at a time, across all processes and machines.
#[derive(Debug, Clone, Copy)]
pub(crate) enum TransactionLock {
    /// Held while the tables are created or upgraded.
    Schema,
    /// Held while a run enters the queue, has its limits changed or is deleted. It makes the
    /// queue's limits exact, and ensures that an idempotency key is used only once.
    Enqueue,
    /// Held while a budget is reserved, so that two runs cannot reserve the same part of a cap.
    DailyCap,
}

/// A tuple that the rows of both databases can be decoded into.
pub(crate) trait Row:
    for<'r> FromRow<'r, SqliteRow> + for<'r> FromRow<'r, PgRow> + Send + Unpin
{
}

impl<T: for<'r> FromRow<'r, SqliteRow> + for<'r> FromRow<'r, PgRow> + Send + Unpin> Row for T {}

/// Binds `$values` to `$query`. This is a macro because sqlx's kinds of query share no trait.
macro_rules! bind {
    ($query:expr, $values:expr) => {
        $values.iter().fold($query, |query, value| match value {
            Value::Text(text) => query.bind(&**text),
            Value::Integer(number) => query.bind(*number),
            Value::Bytes(bytes) => query.bind(*bytes),
        })
    };
}

impl Connection {
    /// Runs a statement and returns all of its rows.
    pub async fn rows<T: Row>(
        &mut self,
        statement: &'static str,
        values: &[Value<'_>],
    ) -> Result<Vec<T>, StoreError> {
        match self {
            Self::Sqlite(connection) => {
                let query = bind!(sqlx::query_as(Dialect::Sqlite.translate(statement)), values);
                Ok(query.fetch_all(&mut **connection).await?)
            }
            Self::Postgres(connection) => {
                let query = bind!(
                    sqlx::query_as(Dialect::Postgres.translate(statement)),
                    values
                );
                with_timeout(STATEMENT_TIMEOUT, query.fetch_all(&mut **connection)).await
            }
        }
    }

    /// Runs a statement that yields at most one row.
    pub async fn row<T: Row>(
        &mut self,
        statement: &'static str,
        values: &[Value<'_>],
    ) -> Result<Option<T>, StoreError> {
        Ok(self.rows(statement, values).await?.pop())
    }

    /// Runs a statement and returns whether it changed any row. PostgreSQL also counts the rows
    /// that a `SELECT` yields.
    pub async fn execute(
        &mut self,
        statement: &'static str,
        values: &[Value<'_>],
    ) -> Result<bool, StoreError> {
        let rows_affected = match self {
            Self::Sqlite(connection) => {
                let query = bind!(sqlx::query(Dialect::Sqlite.translate(statement)), values);
                query.execute(&mut **connection).await?.rows_affected()
            }
            Self::Postgres(connection) => {
                let query = bind!(sqlx::query(Dialect::Postgres.translate(statement)), values);
                let result = with_timeout(STATEMENT_TIMEOUT, query.execute(&mut **connection));
                result.await?.rows_affected()
            }
        };
        Ok(rows_affected > 0)
    }

    pub fn is_postgres(&self) -> bool {
        matches!(self, Self::Postgres(_))
    }

    /// Waits for the lock, and holds it until the transaction ends. In SQLite this does nothing,
    /// because a write transaction already excludes all others.
    pub async fn lock(&mut self, lock: TransactionLock) -> Result<(), StoreError> {
        // Daemons of different versions can share a database, so these keys must not change.
        let key = match lock {
            TransactionLock::Schema => "schema",
            TransactionLock::Enqueue => "entering",
            TransactionLock::DailyCap => "daily cap",
        };
        if self.is_postgres() {
            let select = "SELECT pg_advisory_xact_lock(hashtextextended($1, 0))";
            self.execute(select, values![key]).await?;
        }
        Ok(())
    }

    /// Commits the transaction, and returns the connection to the pool.
    pub async fn commit(mut self) -> Result<(), StoreError> {
        self.execute("COMMIT", &[]).await?;
        self.release().await;
        Ok(())
    }

    /// Rolls the transaction back, and returns the connection to the pool.
    pub async fn roll_back(mut self) -> Result<(), StoreError> {
        self.execute("ROLLBACK", &[]).await?;
        self.release().await;
        Ok(())
    }

    /// Returns a connection that is not in a transaction to the pool.
    ///
    /// sqlx would do this in a background task. The next statement would then find no idle
    /// connection and open another, which takes longer than most commands need in all.
    pub async fn release(self) {
        match self {
            Self::Sqlite(mut connection) => Box::pin(connection.return_to_pool()).await,
            Self::Postgres(mut connection) => {
                _ = tokio::time::timeout(STATEMENT_TIMEOUT, Box::pin(connection.return_to_pool()))
                    .await;
            }
        }
    }
}

/// Limits a call to PostgreSQL. A server that vanishes from the network does not close its
/// connections, so without a limit the call would never return.
pub(super) async fn with_timeout<T>(
    timeout: Duration,
    call: impl Future<Output = sqlx::Result<T>>,
) -> Result<T, StoreError> {
    match tokio::time::timeout(timeout, call).await {
        Ok(result) => Ok(result?),
        Err(_) => Err(sqlx::Error::Io(io::ErrorKind::TimedOut.into()).into()),
    }
}
