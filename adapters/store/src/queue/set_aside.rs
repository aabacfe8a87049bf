//! Remembers which runs have been set aside since a daemon last looked, so that their users can be
//! notified.

use super::RunEntry;
use crate::error::StoreError;
use crate::sql::Connection;
use crate::{Store, kv};

const KIND: &str = "newly_set_aside";

/// Call this in the transaction that sets the run aside.
pub(super) async fn remember(transaction: &mut Connection, run: &str) -> Result<(), StoreError> {
    kv::put(transaction, KIND, run, &()).await
}

impl Store {
    /// Returns the runs that have been set aside since the last call. If several daemons call this,
    /// only one of them gets each run. A run may have been resumed in the meantime.
    pub async fn take_newly_set_aside(&self) -> Result<Vec<RunEntry>, StoreError> {
        let mut entries = Vec::new();
        for (run, ()) in self.list(KIND).await? {
            if self.remove(KIND, &run).await? {
                entries.extend(self.entries_with_prefix(None, &run).await?);
            }
        }
        Ok(entries)
    }
}
