//! Ends a daemon's lease on a run, and decides whether and when the run is tried again.

use std::fs;
use std::time::Duration;

use super::{MAX_FAILURES, NEVER, set_aside};
use crate::Store;
use crate::claim::RunClaim;
use crate::error::StoreError;
use crate::notifier::NotificationTopic;
use crate::sql::{Connection, values};

/// The delay after a run's first failure. It doubles with each further failure.
const FIRST_RETRY_DELAY_MS: i64 = 1000;

/// Why a daemon gives up its lease on a run.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ReleaseReason {
    /// Nothing is left to do. The run leaves the queue, unless a request has arrived meanwhile.
    Done,
    /// The daemon is shutting down, and any daemon may continue the run at once.
    Interrupted,
    /// The run failed with this message. It is tried again after a delay, and is set aside if it
    /// keeps failing.
    Fault(String),
    /// Like `Fault`, with a delay that another party has asked for, such as a forge's rate limit.
    Postponed {
        /// Why the run has to wait.
        reason: String,
        /// How long the run has to wait.
        pause: Duration,
    },
    /// The run cannot continue, for this reason, until a user resumes it.
    SetAside(String),
}

impl Store {
    /// Ends the claim's lease. It does nothing if another daemon has taken the run over, or if the
    /// claim is not a lease.
    pub async fn release_lease(
        &self,
        claim: RunClaim,
        reason: &ReleaseReason,
    ) -> Result<(), StoreError> {
        let Some(lease) = claim.lease() else {
            return Ok(());
        };
        let attempt = || async {
            let mut transaction = self.database.begin().await?;
            release(&mut transaction, claim.run().as_str(), lease.id(), reason).await?;
            transaction.commit().await
        };
        self.database.with_retry(attempt).await?;
        _ = fs::remove_file(self.leases_dir().join(lease.id()));
        self.notify(NotificationTopic::Queue).await;
        Ok(())
    }
}

async fn release(
    transaction: &mut Connection,
    run: &str,
    lease_id: &str,
    reason: &ReleaseReason,
) -> Result<(), StoreError> {
    let select = "SELECT strikes, {now} FROM queue WHERE run = $1 AND lease = $2 {lock}";
    let row: Option<(i64, i64)> = transaction.row(select, values![run, lease_id]).await?;
    let Some((failures, now_ms)) = row else {
        return Ok(());
    };
    if *reason == ReleaseReason::Done {
        let delete = "DELETE FROM queue
                      WHERE run = $1 AND NOT EXISTS (SELECT 1 FROM requests WHERE run = $1)";
        if transaction.execute(delete, values![run]).await? {
            return Ok(());
        }
    }

    let may_retry = failures + 1 < MAX_FAILURES;
    let (failures, free_at_ms, message) = match reason {
        ReleaseReason::Done | ReleaseReason::Interrupted => (failures, 0, ""),
        ReleaseReason::Fault(cause) if may_retry => {
            let delay_ms = FIRST_RETRY_DELAY_MS << failures;
            (failures + 1, now_ms + delay_ms, cause.as_str())
        }
        ReleaseReason::Postponed { reason, pause } if may_retry => {
            let delay_ms = pause.as_millis() as i64;
            (failures + 1, now_ms + delay_ms, reason.as_str())
        }
        ReleaseReason::Fault(cause)
        | ReleaseReason::Postponed { reason: cause, .. }
        | ReleaseReason::SetAside(cause) => (failures, NEVER, cause.as_str()),
    };
    let update =
        "UPDATE queue SET lease = '', strikes = $2, free_at_ms = $3, reason = $4 WHERE run = $1";
    // PostgreSQL's text cannot hold a NUL character.
    let values = values![run, failures, free_at_ms, message.replace('\0', "")];
    transaction.execute(update, values).await?;
    if free_at_ms == NEVER {
        set_aside::remember(transaction, run).await?;
    }
    Ok(())
}
