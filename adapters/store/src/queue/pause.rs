//! Pauses the queue for every daemon that shares the store.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::error::StoreError;
use crate::notifier::NotificationTopic;
use crate::sql::Connection;
use crate::{Store, kv, now_ms};

const KIND: &str = "queue";
const KEY: &str = "pause";

/// A pause of the whole queue. While it lasts, daemons take only the runs that are to be cancelled.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct QueuePause {
    /// When the pause began, in milliseconds since the Unix epoch.
    pub since_ms: u64,
    /// Whether the runs that were under way are interrupted too.
    pub interrupts_runs: bool,
}

impl Store {
    /// Pauses the queue. If it is paused already, this can add the interruption of runs, but never
    /// takes that back.
    pub async fn pause_queue(&self, interrupts_runs: bool) -> Result<(), StoreError> {
        loop {
            let earlier = self.get::<QueuePause>(KIND, KEY).await?;
            let version = earlier.as_ref().map(|earlier| earlier.version);
            let earlier = earlier.map(|earlier| earlier.value);
            let pause = QueuePause {
                since_ms: earlier.map_or_else(now_ms, |earlier| earlier.since_ms),
                interrupts_runs: interrupts_runs
                    || earlier.is_some_and(|earlier| earlier.interrupts_runs),
            };
            if self.compare_and_swap(KIND, KEY, version, &pause).await? {
                self.notify(NotificationTopic::Pause).await;
                return Ok(());
            }
        }
    }

    /// Ends the pause, if there is one.
    pub async fn resume_queue(&self) -> Result<(), StoreError> {
        self.remove(KIND, KEY).await?;
        self.notify(NotificationTopic::Queue).await;
        Ok(())
    }

    /// Returns the pause, or `None` if the queue is not paused.
    pub async fn queue_pause(&self) -> Result<Option<QueuePause>, StoreError> {
        Ok(self.get(KIND, KEY).await?.map(|record| record.value))
    }
}

/// Like [`Store::queue_pause`], as part of the transaction that leases a run.
pub(super) async fn is_paused(transaction: &mut Connection) -> Result<bool, StoreError> {
    let pause: Option<QueuePause> = kv::get(transaction, KIND, KEY).await?;
    Ok(pause.is_some())
}
