//! A time-limited claim on a job that only one daemon should do, such as polling a tenant's issues.

use std::time::Duration;

use tokio::sync::watch;

use crate::Store;
use crate::error::StoreError;
use crate::lease::{Period, RENEWALS_PER_DURATION};
use crate::sql::values;

/// A lease on a name. It lasts for as long as [`Self::renew_until_lost`] is awaited.
pub struct NamedLease {
    store: Store,
    name: String,
    holder: String,
    duration: Duration,
    period: watch::Sender<Period>,
}

impl NamedLease {
    /// Whether no other daemon can have the lease at this moment.
    pub fn is_held(&self) -> bool {
        !self.period.borrow().remaining().is_zero()
    }

    /// Keeps renewing the lease, and returns once it has run out.
    pub async fn renew_until_lost(&self) {
        let update = "UPDATE named_leases SET expires_at_ms = {now} + $3
                      WHERE name = $1 AND holder = $2 AND expires_at_ms > {now}";
        while self.is_held() {
            tokio::time::sleep(self.duration / RENEWALS_PER_DURATION).await;
            let next = Period::starting_now(self.duration);
            let values = values![self.name.as_str(), self.holder.as_str(), next.duration_ms()];
            let remaining = self.period.borrow().remaining();
            let renewal = self.store.database.execute(update, values);
            match tokio::time::timeout(remaining, renewal).await {
                Ok(Ok(true)) => _ = self.period.send_replace(next),
                Ok(Err(error)) => tracing::warn!(%error, "the lease could not be renewed"),
                Ok(Ok(false)) | Err(_) => return,
            }
        }
    }
}

impl Store {
    /// Takes the lease on `name`, or returns `None` if another holder has it.
    pub async fn acquire_named_lease(
        &self,
        name: &str,
        holder: &str,
        duration: Duration,
    ) -> Result<Option<NamedLease>, StoreError> {
        let upsert = "INSERT INTO named_leases VALUES ($1, $2, {now} + $3)
                      ON CONFLICT (name) DO UPDATE SET holder = $2, expires_at_ms = {now} + $3
                      WHERE named_leases.holder = $2 OR named_leases.expires_at_ms <= {now}";
        let period = Period::starting_now(duration);
        let values = values![name, holder, period.duration_ms()];
        let is_granted = self.database.execute(upsert, values).await?;
        Ok(is_granted.then(|| NamedLease {
            store: self.clone(),
            name: name.to_owned(),
            holder: holder.to_owned(),
            duration,
            period: watch::Sender::new(period),
        }))
    }

    /// Ends all of a holder's leases, so that other daemons need not wait for them to run out.
    pub async fn release_named_leases(&self, holder: &str) -> Result<(), StoreError> {
        let delete = "DELETE FROM named_leases WHERE holder = $1";
        self.database.execute(delete, values![holder]).await?;
        Ok(())
    }
}
