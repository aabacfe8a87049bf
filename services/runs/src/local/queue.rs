//! Reads the queue's status, and lets the operator pause and resume the queue.

use ropewalk_store::{QueueItem, Store};

use super::LocalRunService;
use crate::error::ServiceError;
use crate::policy;
use crate::queue_status::QueueStatus;

impl LocalRunService {
    pub(super) async fn read_queue_status(&self, limit: u32) -> Result<QueueStatus, ServiceError> {
        let daemons = self.store.active_daemons().await?;
        let policy = policy::current(&self.store).await?;
        let items = self.store.list_queue(&policy, self.tenant_filter()).await?;
        let count = |state: &str| {
            let in_state = items.iter().filter(|item| item.state().name() == state);
            in_state.count() as u64
        };
        let listed = items.iter().take(limit as usize);
        Ok(QueueStatus {
            pause: self.store.queue_pause().await?,
            daemons: daemons.count,
            slots: daemons.slots,
            queued: count("queued"),
            running: count("running"),
            set_aside: count("set aside"),
            runs: listed.map(QueueItem::entry).collect::<Result<_, _>>()?,
        })
    }

    /// Returns the store for a change that affects every tenant, which only the operator may make.
    pub(super) fn store_for_operator(&self) -> Result<&Store, ServiceError> {
        if !self.caller.is_operator() {
            let what = "do that, because it affects every tenant";
            return Err(ServiceError::OperatorOnly(what));
        }
        Ok(&self.store)
    }
}
