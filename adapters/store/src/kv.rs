//! A key-value store of small JSON records, for durable state that is not part of a run's log.
//!
//! A record is identified by its kind and its key. Each caller chooses kinds of its own.

use serde::Serialize;
use serde::de::DeserializeOwned;
use uuid::Uuid;

use crate::Store;
use crate::error::StoreError;
use crate::sql::{Connection, Value, values};

const UPSERT: &str = "INSERT INTO records VALUES ($1, $2, $3, $4)
                      ON CONFLICT (kind, key) DO UPDATE SET version = $3, body = $4";

/// Identifies one write of a record. A version never recurs, even if the record is removed and
/// created again.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RecordVersion(Uuid);

/// A record as it was read.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct VersionedRecord<T> {
    /// The record's content.
    pub value: T,
    /// Pass this to [`Store::compare_and_swap`] to write only if the record has not changed since.
    pub version: RecordVersion,
}

impl Store {
    /// Reads a record, or returns `None` if it does not exist.
    pub async fn get<T: DeserializeOwned>(
        &self,
        kind: &str,
        key: &str,
    ) -> Result<Option<VersionedRecord<T>>, StoreError> {
        let select = "SELECT version, body FROM records WHERE kind = $1 AND key = $2";
        let row: Option<(String, String)> = self.database.row(select, values![kind, key]).await?;
        let Some((version, body)) = row else {
            return Ok(None);
        };
        Ok(Some(VersionedRecord {
            value: serde_json::from_str(&body)?,
            version: RecordVersion(serde_json::from_value(version.into())?),
        }))
    }

    /// Returns the keys and values of all records of a kind. They are sorted by the bytes of their
    /// keys, whatever the database's collation is.
    pub async fn list<T: DeserializeOwned>(
        &self,
        kind: &str,
    ) -> Result<Vec<(String, T)>, StoreError> {
        let select = "SELECT key, body FROM records WHERE kind = $1";
        let mut rows: Vec<(String, String)> = self.database.rows(select, values![kind]).await?;
        rows.sort();
        rows.into_iter()
            .map(|(key, body)| Ok((key, serde_json::from_str(&body)?)))
            .collect()
    }

    /// Returns every kind that has at least one record, in no particular order.
    pub async fn kinds(&self) -> Result<Vec<String>, StoreError> {
        let select = "SELECT DISTINCT kind FROM records";
        let rows: Vec<(String,)> = self.database.rows(select, &[]).await?;
        Ok(rows.into_iter().map(|(kind,)| kind).collect())
    }

    /// Creates or replaces a record. The last writer wins.
    pub async fn put(
        &self,
        kind: &str,
        key: &str,
        value: &impl Serialize,
    ) -> Result<(), StoreError> {
        let row = new_row(kind, key, value)?;
        self.database.execute(UPSERT, &row).await?;
        Ok(())
    }

    /// Removes a record, and returns whether it existed.
    pub async fn remove(&self, kind: &str, key: &str) -> Result<bool, StoreError> {
        let delete = "DELETE FROM records WHERE kind = $1 AND key = $2";
        self.database.execute(delete, values![kind, key]).await
    }

    /// Writes a record only if it still has the `expected` version, and returns whether it wrote.
    /// If `expected` is `None`, the record must not exist.
    pub async fn compare_and_swap(
        &self,
        kind: &str,
        key: &str,
        expected: Option<RecordVersion>,
        value: &impl Serialize,
    ) -> Result<bool, StoreError> {
        let mut values = new_row(kind, key, value)?;
        let statement = match expected {
            None => "INSERT INTO records VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING",
            Some(RecordVersion(expected)) => {
                values.push(expected.to_string().into());
                "UPDATE records SET version = $3, body = $4
                 WHERE kind = $1 AND key = $2 AND version = $5"
            }
        };
        let attempt = || async {
            let mut transaction = self.database.begin().await?;
            let has_written = transaction.execute(statement, &values).await?;
            Ok((transaction, has_written))
        };
        // The commit is not retried. A second try would mistake the first for another writer's.
        let (transaction, has_written) = self.database.with_retry(attempt).await?;
        transaction.commit().await?;
        Ok(has_written)
    }
}

/// Like [`Store::get`], as part of a transaction.
pub(crate) async fn get<T: DeserializeOwned>(
    transaction: &mut Connection,
    kind: &str,
    key: &str,
) -> Result<Option<T>, StoreError> {
    let select = "SELECT body FROM records WHERE kind = $1 AND key = $2";
    let row: Option<(String,)> = transaction.row(select, values![kind, key]).await?;
    Ok(row.map(|(body,)| serde_json::from_str(&body)).transpose()?)
}

/// Like [`Store::put`], as part of a transaction.
pub(crate) async fn put(
    transaction: &mut Connection,
    kind: &str,
    key: &str,
    value: &impl Serialize,
) -> Result<(), StoreError> {
    let row = new_row(kind, key, value)?;
    transaction.execute(UPSERT, &row).await?;
    Ok(())
}

/// Returns the values of the table's four columns, with a new version.
fn new_row<'a>(
    kind: &'a str,
    key: &'a str,
    value: &impl Serialize,
) -> Result<Vec<Value<'a>>, StoreError> {
    let version = Uuid::new_v4().to_string();
    Ok(values![kind, key, version, serde_json::to_string(value)?].to_vec())
}
