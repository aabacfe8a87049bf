//! Converts another program's SQLite database to JSON text and back, so that the text can be
//! redacted before it is stored. The database is not trusted.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{AssertSqlSafe, ConnectOptions, Connection, SqliteConnection};

/// A damaged database could otherwise keep a query running forever.
const TIME_LIMIT: Duration = Duration::from_secs(20);
/// The most memory that the rows may take. A small file can have far larger rows, because a
/// column's default value is stored only once.
const MAX_ROWS_MIB: i64 = 128;
/// About how much memory a value takes besides its text.
const VALUE_OVERHEAD_BYTES: usize = size_of::<Value>();
/// The only statements that a dump may contain. None of them can touch another file.
const SCHEMA_STATEMENTS: [&str; 3] = ["CREATE TABLE ", "CREATE INDEX ", "CREATE UNIQUE INDEX "];

/// Why a database could not be dumped or restored.
#[derive(Debug, thiserror::Error)]
pub enum SqliteDumpError {
    /// SQLite refused the file or a statement.
    #[error(transparent)]
    Sqlite(#[from] sqlx::Error),
    /// The text is not a dump.
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    /// The schema has a view, a trigger or a virtual table.
    #[error("the database has more than ordinary tables and indexes")]
    UnsupportedSchema,
    /// The rows would take too much memory.
    #[error("the database's rows are larger than {MAX_ROWS_MIB} MiB")]
    TooLarge,
}

#[derive(Serialize, Deserialize)]
struct Dump {
    schema: Vec<String>,
    /// The rows of each table.
    tables: BTreeMap<String, Vec<Vec<Value>>>,
}

/// Returns the schema and the rows of the database at `path`, including what is only in its
/// write-ahead log. It fails if any value is a blob.
pub async fn dump_sqlite(path: &Path) -> Result<String, SqliteDumpError> {
    let mut connection = open(path).await?;
    let objects: Vec<(String, String, String)> = sqlx::query_as(
        "SELECT type, name, sql FROM sqlite_schema \
         WHERE sql NOT NULL AND name NOT GLOB 'sqlite_*' ORDER BY type DESC, rowid",
    )
    .fetch_all(&mut connection)
    .await?;
    let schema: Vec<_> = objects.iter().map(|(.., sql)| sql.clone()).collect();
    check_schema(&schema)?;

    let mut tables = BTreeMap::new();
    let mut bytes_left = MAX_ROWS_MIB << 20;
    for (_, table, _) in objects.into_iter().filter(|(kind, ..)| kind == "table") {
        let columns: Vec<String> = sqlx::query_scalar("SELECT name FROM pragma_table_info($1)")
            .bind(&table)
            .fetch_all(&mut connection)
            .await?;
        let columns: Vec<_> = columns.iter().map(|name| quote(name)).collect();
        let measure = format!(
            "SELECT coalesce(sum(length(CAST(json_array({}) AS BLOB)) + {}), 0) FROM {}",
            columns.join(", "),
            columns.len() * VALUE_OVERHEAD_BYTES,
            quote(&table)
        );
        let bytes: i64 = sqlx::query_scalar(AssertSqlSafe(measure))
            .fetch_one(&mut connection)
            .await?;
        bytes_left -= bytes;
        if bytes_left < 0 {
            return Err(SqliteDumpError::TooLarge);
        }
        let select = format!(
            "SELECT json_group_array(json_array({})) FROM {}",
            columns.join(", "),
            quote(&table)
        );
        let rows: String = sqlx::query_scalar(AssertSqlSafe(select))
            .fetch_one(&mut connection)
            .await?;
        tables.insert(table, serde_json::from_str(&rows)?);
    }
    connection.close().await?;
    Ok(serde_json::to_string(&Dump { schema, tables })?)
}

/// Creates a database at `path` from the text that [`dump_sqlite`] returned.
pub async fn restore_sqlite(dump: &str, path: &Path) -> Result<(), SqliteDumpError> {
    let Dump { schema, tables } = serde_json::from_str(dump)?;
    check_schema(&schema)?;
    let mut connection = open(path).await?;
    for statement in schema {
        sqlx::query(AssertSqlSafe(statement))
            .execute(&mut connection)
            .await?;
    }
    for (table, rows) in tables {
        let Some(first) = rows.first() else { continue };
        let cells: Vec<_> = (0..first.len()).map(|n| format!("value ->> {n}")).collect();
        let insert = format!(
            "INSERT INTO {} SELECT {} FROM json_each($1)",
            quote(&table),
            cells.join(", ")
        );
        sqlx::query(AssertSqlSafe(insert))
            .bind(serde_json::to_string(&rows)?)
            .execute(&mut connection)
            .await?;
    }
    Ok(connection.close().await?)
}

async fn open(path: &Path) -> Result<SqliteConnection, sqlx::Error> {
    let mut connection = SqliteConnectOptions::new()
        .filename(path)
        .create_if_missing(true)
        .foreign_keys(false)
        .pragma("trusted_schema", "OFF")
        .pragma("cell_size_check", "ON")
        .pragma("synchronous", "OFF")
        .disable_statement_logging()
        .connect()
        .await?;
    let deadline = Instant::now() + TIME_LIMIT;
    connection
        .lock_handle()
        .await?
        .set_progress_handler(10_000, move || Instant::now() < deadline);
    Ok(connection)
}

fn check_schema(statements: &[String]) -> Result<(), SqliteDumpError> {
    let is_plain = |sql: &String| {
        !sql.contains(';') && SCHEMA_STATEMENTS.iter().any(|start| sql.starts_with(start))
    };
    if statements.iter().all(is_plain) {
        Ok(())
    } else {
        Err(SqliteDumpError::UnsupportedSchema)
    }
}

fn quote(identifier: &str) -> String {
    format!("\"{}\"", identifier.replace('"', "\"\""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_restored_database_has_the_same_rows_and_a_view_is_refused() {
        let directory = tempfile::tempdir().unwrap();
        let [original, copy] = ["original", "copy"].map(|name| directory.path().join(name));
        let mut writer = open(&original).await.unwrap();
        let statements = r#"PRAGMA journal_mode = WAL;
            CREATE TABLE "a""b" (id text PRIMARY KEY, number, data text);
            CREATE INDEX by_number ON "a""b" (number);
            CREATE TABLE empty (id);
            INSERT INTO "a""b" VALUES ('1', 1.5, '{"k": "é"}'), ('2', 9007199254740993, NULL);"#;
        sqlx::raw_sql(statements)
            .execute(&mut writer)
            .await
            .unwrap();

        let dump = dump_sqlite(&original).await.unwrap();
        let rows = r#"[["1",1.5,"{\"k\": \"é\"}"],["2",9007199254740993,null]]"#;
        assert!(dump.contains(rows), "{dump}");
        restore_sqlite(&dump, &copy).await.unwrap();
        assert_eq!(dump_sqlite(&copy).await.unwrap(), dump);

        let view = sqlx::raw_sql("CREATE VIEW v AS SELECT 1");
        view.execute(&mut writer).await.unwrap();
        let refused = dump_sqlite(&original).await;
        assert!(matches!(refused, Err(SqliteDumpError::UnsupportedSchema)));
    }

    #[tokio::test]
    async fn a_small_file_with_huge_rows_is_refused() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("database");
        let mut writer = open(&path).await.unwrap();
        let statements = format!(
            "CREATE TABLE t (id);
             WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 1400)
             INSERT INTO t SELECT i FROM n;
             ALTER TABLE t ADD COLUMN padding DEFAULT '{}';",
            "x".repeat(100_000)
        );
        let created = sqlx::raw_sql(AssertSqlSafe(statements)).execute(&mut writer);
        created.await.unwrap();
        assert!(path.metadata().unwrap().len() < 1 << 20);
        let refused = dump_sqlite(&path).await;
        assert!(matches!(refused, Err(SqliteDumpError::TooLarge)));
    }
}
