//! Replaces the placeholders in a statement with the SQL of one database.

use sqlx::{AssertSqlSafe, SqlSafeStr, SqlStr};

#[derive(Debug, Clone, Copy)]
pub(super) enum Dialect {
    Sqlite,
    Postgres,
}

/// Each placeholder, followed by its SQL in SQLite and its SQL in PostgreSQL.
const PLACEHOLDERS: [(&str, &str, &str); 10] = [
    // Leases are timed by the database's clock, so the machines' clocks do not have to agree.
    (
        "{now}",
        "CAST(unixepoch('subsec') * 1000 AS BIGINT)",
        "CAST(extract(epoch FROM statement_timestamp()) * 1000 AS BIGINT)",
    ),
    // SQLite has one writer at a time, so it needs no row locks.
    ("{lock}", "", "FOR UPDATE"),
    ("{skip locked}", "", "FOR UPDATE SKIP LOCKED"),
    // Some languages sort "aa" after "z", which would break a search by prefix.
    ("{bytewise}", "", "COLLATE \"C\""),
    ("{bytes}", "BLOB", "BYTEA"),
    (
        "{serial}",
        "INTEGER PRIMARY KEY AUTOINCREMENT",
        "BIGSERIAL PRIMARY KEY",
    ),
    ("{position}", "instr", "strpos"),
    // This is a table with one row for each element of a JSON array, in the column `value`.
    (
        "{elements of $1}",
        "json_each($1)",
        "json_array_elements(CAST($1 AS json))",
    ),
    ("{write}", "IMMEDIATE", "ISOLATION LEVEL READ COMMITTED"),
    ("{snapshot}", "", "ISOLATION LEVEL REPEATABLE READ"),
];

impl Dialect {
    /// The result is safe from injection, because the statement and the replacements are constants.
    pub fn translate(self, statement: &'static str) -> SqlStr {
        if !statement.contains('{') {
            return statement.into_sql_str();
        }
        let mut translated = statement.to_owned();
        for (placeholder, sqlite, postgres) in PLACEHOLDERS {
            let replacement = match self {
                Self::Sqlite => sqlite,
                Self::Postgres => postgres,
            };
            translated = translated.replace(placeholder, replacement);
        }
        AssertSqlSafe(translated).into_sql_str()
    }
}
