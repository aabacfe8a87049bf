//! Reads the queue's status, and lets the operator pause and resume the queue.

use ropewalk_store::Store;

use super::LocalRunService;
use crate::error::ServiceError;
use crate::queue_status::QueueStatus;

impl LocalRunService {
    pub(super) async fn read_queue_status(&self, limit: u32) -> Result<QueueStatus, ServiceError> {
        let daemons = self.store.active_daemons().await?;
        let metrics = self.store.queue_metrics().await?;
        let is_visible = |tenant: &str| {
            self.tenant_filter()
                .is_none_or(|own| own.as_str() == tenant)
        };
        let count = |state: &str| {
            metrics
                .iter()
                .filter(|((name, tenant), _)| name == state && is_visible(tenant))
                .map(|(_, count)| count)
                .sum()
        };
        Ok(QueueStatus {
            pause: self.store.queue_pause().await?,
            daemons: daemons.count,
            slots: daemons.slots,
            queued: count("queued"),
            running: count("running"),
            set_aside: count("set aside"),
            runs: self.queue_page(None, limit).await?,
        })
    }

    /// Returns the store for a change that affects every tenant, which only the operator may make.
    pub(super) fn store_for_operator(&self) -> Result<&Store, ServiceError> {
        if !self.caller.is_operator() {
            return Err(ServiceError::OperatorOnly);
        }
        Ok(&self.store)
    }
}
