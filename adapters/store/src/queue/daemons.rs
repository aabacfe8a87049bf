//! Keeps track of the daemons that are taking runs from the queue.
//!
//! This is only shown to users. Leases, and not these rows, decide which daemon may drive a run.

use std::time::Duration;

use crate::Store;
use crate::error::StoreError;
use crate::sql::values;

/// The daemons that are taking runs from the queue.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ActiveDaemons {
    /// The number of daemons.
    pub count: u64,
    /// How many runs they can drive at once, all together.
    pub slots: u64,
}

impl Store {
    /// Records that a daemon with this many slots is taking runs. The daemon stops counting after
    /// `duration`, unless it calls this again.
    pub async fn register_daemon(
        &self,
        id: &str,
        slots: u64,
        duration: Duration,
    ) -> Result<(), StoreError> {
        let upsert = "INSERT INTO daemons VALUES ($1, $2, {now} + $3)
                      ON CONFLICT (id) DO UPDATE SET expires_at_ms = excluded.expires_at_ms";
        let values = values![id, slots, duration.as_millis() as u64];
        self.database.execute(upsert, values).await?;
        Ok(())
    }

    /// Records that a daemon takes no more runs, and forgets the daemons that have died.
    pub async fn unregister_daemon(&self, id: &str) -> Result<(), StoreError> {
        let delete = "DELETE FROM daemons WHERE id = $1 OR expires_at_ms <= {now}";
        self.database.execute(delete, values![id]).await?;
        Ok(())
    }

    /// Counts the daemons that are taking runs, on all machines.
    pub async fn active_daemons(&self) -> Result<ActiveDaemons, StoreError> {
        let select = "SELECT slots FROM daemons WHERE expires_at_ms > {now}";
        let rows: Vec<(i64,)> = self.database.rows(select, &[]).await?;
        Ok(ActiveDaemons {
            count: rows.len() as u64,
            slots: rows.iter().map(|(slots,)| slots.cast_unsigned()).sum(),
        })
    }
}
