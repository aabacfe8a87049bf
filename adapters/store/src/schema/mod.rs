//! Creates the tables, and upgrades them from earlier versions of their format.

mod format_2;

use crate::error::StoreError;
use crate::sql::{Connection, TransactionLock};

/// The version of the tables and of the events in them. A change that would break an existing store
/// must raise the version and add a migration. This is a macro so that `concat!` can use it.
macro_rules! format_version {
    () => {
        2
    };
}
const FORMAT_VERSION: i64 = format_version!();

/// The tables of format 1. A new store starts with these, and is then upgraded like an old one.
///
/// The names of tables and columns are part of the format, so some differ from those in the code:
///
/// | In SQL | In the code |
/// |---|---|
/// | `parcels` | commit packs |
/// | `records` | the key-value store |
/// | `tallies` | the queue's counters |
/// | `runs.admitted_at_ms` | when the run was created |
/// | `runs.exposure` | the canary observation |
/// | `requests.ticket` | the request's id |
/// | `queue.left_micros` | the remaining budget, in millionths of a dollar |
/// | `queue.strikes` | the number of consecutive failures |
const TABLES: &str = "
    CREATE TABLE runs (
        id TEXT {bytewise} PRIMARY KEY,
        repository TEXT NOT NULL,
        admitted_at_ms BIGINT NOT NULL,
        summary TEXT NOT NULL,
        events BIGINT NOT NULL,
        link TEXT NOT NULL,
        tenant TEXT,
        job TEXT,
        cohort TEXT,
        exposure TEXT
    );
    CREATE INDEX runs_by_cohort ON runs (cohort, admitted_at_ms, id) WHERE cohort IS NOT NULL;
    CREATE INDEX runs_by_repository ON runs (repository, admitted_at_ms, id);
    CREATE INDEX runs_by_time ON runs (admitted_at_ms, id);
    CREATE INDEX runs_by_tenant ON runs (tenant, admitted_at_ms, id) WHERE tenant IS NOT NULL;
    CREATE TABLE events (
        run TEXT NOT NULL,
        position BIGINT NOT NULL,
        body TEXT NOT NULL,
        link TEXT NOT NULL,
        PRIMARY KEY (run, position)
    );
    CREATE TABLE artifacts (
        digest TEXT NOT NULL,
        run TEXT NOT NULL,
        content {bytes} NOT NULL,
        PRIMARY KEY (digest, run)
    );
    CREATE INDEX artifacts_by_run ON artifacts (run);
    CREATE TABLE parcels (
        run TEXT NOT NULL,
        name TEXT NOT NULL,
        part BIGINT NOT NULL,
        tip TEXT NOT NULL,
        pack {bytes} NOT NULL,
        PRIMARY KEY (run, name, part)
    );
    CREATE TABLE requests (ticket {serial}, run TEXT NOT NULL, body TEXT NOT NULL);
    CREATE TABLE trusted (
        repository TEXT NOT NULL,
        digest TEXT NOT NULL,
        PRIMARY KEY (repository, digest)
    );
    CREATE TABLE records (
        kind TEXT NOT NULL,
        key TEXT NOT NULL,
        version TEXT NOT NULL,
        body TEXT NOT NULL,
        PRIMARY KEY (kind, key)
    );
    CREATE TABLE submissions (
        run TEXT PRIMARY KEY,
        tenant TEXT NOT NULL,
        key TEXT NOT NULL,
        content TEXT NOT NULL,
        UNIQUE (tenant, key)
    );
    CREATE TABLE queue (
        run TEXT {bytewise} PRIMARY KEY,
        tenant TEXT NOT NULL,
        checkout TEXT NOT NULL,
        priority BIGINT NOT NULL,
        queued_at_ms BIGINT NOT NULL,
        left_micros BIGINT NOT NULL,
        urgent BIGINT NOT NULL DEFAULT 0,
        lease TEXT NOT NULL DEFAULT '',
        free_at_ms BIGINT NOT NULL DEFAULT 0,
        strikes BIGINT NOT NULL DEFAULT 0,
        reason TEXT NOT NULL DEFAULT ''
    );
    CREATE INDEX queue_in_order
        ON queue (tenant, checkout, urgent DESC, priority DESC, queued_at_ms);
    CREATE INDEX queue_leases ON queue (lease) WHERE lease <> '';
    CREATE TABLE tallies (
        name TEXT NOT NULL,
        subject TEXT NOT NULL,
        total BIGINT NOT NULL,
        PRIMARY KEY (name, subject)
    )
";

/// Creates the tables if the database is new, and upgrades them if they are old. Fails if the format
/// is newer than this program.
pub(crate) async fn prepare(connection: &mut Connection) -> Result<(), StoreError> {
    match stored_version(connection).await? {
        FORMAT_VERSION => Ok(()),
        ..FORMAT_VERSION => upgrade(connection).await,
        found => Err(StoreError::NewerFormat {
            found,
            supported: FORMAT_VERSION,
        }),
    }
}

/// Returns 0 for a database that has no tables yet.
async fn stored_version(connection: &mut Connection) -> Result<i64, StoreError> {
    let select = if connection.is_postgres() {
        let find_table =
            "SELECT 1 FROM pg_tables WHERE tablename = 'format' AND schemaname = current_schema()";
        if !connection.execute(find_table, &[]).await? {
            return Ok(0);
        }
        "SELECT version FROM format"
    } else {
        "PRAGMA user_version"
    };
    let row = connection.row(select, &[]).await?;
    Ok(row.map_or(0, |(version,)| version))
}

/// Brings the tables to the current format in one transaction.
async fn upgrade(connection: &mut Connection) -> Result<(), StoreError> {
    if connection.is_postgres() {
        require_unicode(connection).await?;
    }
    connection.execute("BEGIN {write}", &[]).await?;
    connection.lock(TransactionLock::Schema).await?;
    // Another process may have done the work while this one waited for the lock.
    let version = stored_version(connection).await?;
    if version < 1 {
        create_tables(connection).await?;
    }
    if version < 2 {
        format_2::upgrade(connection).await?;
    }
    if version < FORMAT_VERSION {
        let set_version = if connection.is_postgres() {
            concat!("UPDATE format SET version = ", format_version!())
        } else {
            concat!("PRAGMA user_version = ", format_version!())
        };
        connection.execute(set_version, &[]).await?;
    }
    connection.execute("COMMIT", &[]).await?;
    Ok(())
}

async fn create_tables(transaction: &mut Connection) -> Result<(), StoreError> {
    for statement in TABLES.split(';') {
        transaction.execute(statement, &[]).await?;
    }
    if transaction.is_postgres() {
        let create = "CREATE TABLE format AS SELECT CAST(1 AS BIGINT) AS version";
        transaction.execute(create, &[]).await?;
    }
    Ok(())
}

/// With another encoding, PostgreSQL would refuse some event in the middle of a run. `SQL_ASCII`
/// is accepted because it stores bytes unchanged.
async fn require_unicode(connection: &mut Connection) -> Result<(), StoreError> {
    let is_other_encoding =
        "SELECT 1 WHERE current_setting('server_encoding') NOT IN ('UTF8', 'SQL_ASCII')";
    if connection.execute(is_other_encoding, &[]).await? {
        return Err(StoreError::NotUnicode);
    }
    Ok(())
}
