//! Chooses the next run in the queue, and leases it to a daemon.

use std::path::Path;
use std::time::Duration;

use ropewalk_topology::{RunId, Tenant, Usd};

use super::fair_share::{self, WaitingRun};
use super::policy::QueuePolicy;
use super::{MAX_FAILURES, NEVER, metrics, pause, set_aside, urgency};
use crate::Store;
use crate::claim::RunClaim;
use crate::error::StoreError;
use crate::lease::PendingLease;
use crate::notifier::NotificationTopic;
use crate::sql::{Connection, TransactionLock, values};

/// After this many failures in a row, a run is suspected of killing daemons. A daemon drives only
/// one suspect at a time, so that the runs which merely died beside it are not set aside too.
const SUSPECT_FAILURES: i64 = 2;

/// For how long a cancelled run is reserved for the machines that have its checkout. Only they can
/// merge the work that has passed.
const CHECKOUT_OWNER_HEAD_START_MS: i64 = 3000;

/// Which runs a daemon can take at the moment.
#[derive(Debug, Clone, Copy)]
pub struct DaemonCapacity {
    /// If this is false, the daemon takes only runs that have started before or are cancelled.
    pub has_free_slot: bool,
    /// Whether the daemon is already driving a run that is suspected of killing daemons.
    pub has_suspect: bool,
    /// For how long a lease lasts if the daemon stops renewing it.
    pub lease_duration: Duration,
}

/// A run that a daemon has taken from the queue.
#[derive(Debug)]
pub struct LeasedRun {
    /// The lease, which is renewed until the claim is dropped.
    pub claim: RunClaim,
    /// Whether the run has failed so often that it is suspected of killing daemons.
    pub is_suspect: bool,
    /// Whether the run's previous daemon died or stopped renewing its lease.
    pub is_takeover: bool,
    /// The runs that were [queued together](Store::enqueue_together) with this one. The same daemon
    /// has leased them, even if it has no free slots for them.
    pub companions: Vec<LeasedRun>,
}

/// A lease that takes effect when its transaction is committed.
struct Grant {
    run: RunId,
    lease: PendingLease,
    failures: i64,
    is_takeover: bool,
}

impl Grant {
    fn activate(self) -> LeasedRun {
        LeasedRun {
            claim: RunClaim::leased(self.run.clone(), self.lease.activate(&self.run)),
            is_suspect: self.failures >= SUSPECT_FAILURES,
            is_takeover: self.is_takeover,
            companions: Vec::new(),
        }
    }
}

/// The queued runs of one tenant that need the same checkout.
struct Partition {
    tenant: Tenant,
    /// This is empty for the runs that name a remote, which any machine can drive.
    checkout: String,
}

/// The result of one try to lease a run.
enum LeaseOutcome {
    Leased(LeasedRun),
    /// The chosen run was set aside or was not free, but another run may be available.
    Skipped,
    NothingToStart,
}

impl Store {
    /// Leases the run that should start next, or returns `None` if no run may start.
    ///
    /// A run that needs a checkout is left to the machines that have one at that path, unless the
    /// run is cancelled and none of those machines has taken it. While the queue is paused, only
    /// cancelled runs are leased.
    pub async fn dequeue(
        &self,
        policy: &QueuePolicy,
        capacity: DaemonCapacity,
    ) -> Result<Option<LeasedRun>, StoreError> {
        let partitions = self.partitions().await?;
        if partitions.is_empty() {
            return Ok(None);
        }
        loop {
            let attempt = || self.lease_next(&partitions, policy, capacity);
            match self.database.with_retry(attempt).await? {
                LeaseOutcome::Leased(run) => return Ok(Some(run)),
                LeaseOutcome::Skipped => self.notify(NotificationTopic::Queue).await,
                LeaseOutcome::NothingToStart => return Ok(None),
            }
        }
    }

    /// Leases a particular run, whatever its place in the queue. Returns `None` if it is not free,
    /// or if the queue is paused and the run is not cancelled.
    pub async fn lease_run(
        &self,
        run: &RunId,
        duration: Duration,
    ) -> Result<Option<LeasedRun>, StoreError> {
        let attempt = || async {
            let mut transaction = self.database.begin().await?;
            if pause::is_paused(&mut transaction).await?
                && !is_cancelled(&mut transaction, run).await?
            {
                transaction.roll_back().await?;
                return Ok(None);
            }
            let lease = PendingLease::new(self, duration)?;
            let granted = grant(&mut transaction, run, lease).await?;
            if granted.is_some() {
                detach_companions(&mut transaction, run).await?;
            }
            transaction.commit().await?;
            Ok(granted.map(Grant::activate))
        };
        self.database.with_retry(attempt).await
    }

    async fn lease_next(
        &self,
        partitions: &[Partition],
        policy: &QueuePolicy,
        capacity: DaemonCapacity,
    ) -> Result<LeaseOutcome, StoreError> {
        let mut transaction = self.database.begin().await?;
        let has_daily_cap = |partition: &Partition| policy.has_daily_cap(&partition.tenant);
        if partitions.iter().any(has_daily_cap) {
            transaction.lock(TransactionLock::DailyCap).await?;
        }
        let is_paused = pause::is_paused(&mut transaction).await?;
        let mut waiting = Vec::new();
        for partition in partitions {
            let has_checkout = self.has_checkout(&partition.checkout);
            let first = first_waiting(
                &mut transaction,
                partition,
                has_checkout,
                is_paused,
                capacity,
            );
            waiting.extend(first.await?);
        }
        let mut next = None;
        if !waiting.is_empty() {
            let loads = metrics::tenant_loads(&mut transaction).await?;
            next = fair_share::choose_next(policy, &waiting, &loads);
        }
        let Some(next) = next else {
            transaction.roll_back().await?;
            return Ok(LeaseOutcome::NothingToStart);
        };
        let lease = PendingLease::new(self, capacity.lease_duration)?;
        let waiting_companions = detach_companions(&mut transaction, &next.run).await?;
        let Some(granted) = grant(&mut transaction, &next.run, lease).await? else {
            transaction.commit().await?;
            return Ok(LeaseOutcome::Skipped);
        };
        let mut companions = Vec::new();
        for (run, budget) in waiting_companions {
            // A companion that does not fit under a daily cap waits for a turn of its own.
            let loads = metrics::tenant_loads(&mut transaction).await?;
            if !is_paused && fair_share::fits_daily_caps(policy, &next.tenant, budget, &loads) {
                let lease = PendingLease::new(self, capacity.lease_duration)?;
                companions.extend(grant(&mut transaction, &run, lease).await?);
            }
        }
        transaction.commit().await?;
        Ok(LeaseOutcome::Leased(LeasedRun {
            companions: companions.into_iter().map(Grant::activate).collect(),
            ..granted.activate()
        }))
    }

    fn has_checkout(&self, checkout: &str) -> bool {
        !self.is_shared() || checkout.is_empty() || Path::new(checkout).join(".git").exists()
    }

    /// Lists the partitions by stepping through the index, so the time that this takes does not
    /// depend on how many runs each partition has.
    async fn partitions(&self) -> Result<Vec<Partition>, StoreError> {
        let next_tenant = "SELECT tenant, checkout FROM queue WHERE tenant > $1
                           ORDER BY tenant, checkout LIMIT 1";
        let next_checkout = "SELECT tenant, checkout FROM queue WHERE tenant = $1 AND checkout > $2
                             ORDER BY checkout LIMIT 1";
        let database = &self.database;
        let mut partitions = Vec::new();
        let mut row: Option<(String, String)> = database.row(next_tenant, values![""]).await?;
        while let Some((tenant, checkout)) = row {
            row = database
                .row(next_checkout, values![tenant.as_str(), checkout.as_str()])
                .await?;
            if row.is_none() {
                row = database.row(next_tenant, values![tenant.as_str()]).await?;
            }
            partitions.push(Partition {
                tenant: serde_json::from_value(tenant.into())?,
                checkout,
            });
        }
        Ok(partitions)
    }
}

async fn is_cancelled(transaction: &mut Connection, run: &RunId) -> Result<bool, StoreError> {
    let select = "SELECT urgent FROM queue WHERE run = $1";
    let row: Option<(i64,)> = transaction.row(select, values![run.as_str()]).await?;
    Ok(row == Some((urgency::CANCELLED,)))
}

/// Finds and locks the first run of a partition that this daemon may take.
async fn first_waiting(
    transaction: &mut Connection,
    partition: &Partition,
    has_checkout: bool,
    is_paused: bool,
    capacity: DaemonCapacity,
) -> Result<Option<WaitingRun>, StoreError> {
    // An expired lease counts as one more failure. A run that is to start with another has no turn
    // of its own, unless it has been cancelled.
    let select = "
        SELECT run, urgent, priority, queued_at_ms, left_micros FROM queue
        WHERE tenant = $1 AND checkout = $2 AND urgent >= $3 AND free_at_ms <= {now} - $5
            AND (starts_with = '' OR urgent > 0)
            AND strikes + CASE WHEN lease = '' THEN 0 ELSE 1 END < $4
        ORDER BY urgent DESC, priority DESC, queued_at_ms LIMIT 1 {skip locked}";
    let min_urgency = if is_paused || !has_checkout {
        urgency::CANCELLED
    } else if capacity.has_free_slot {
        urgency::NEW
    } else {
        urgency::STARTED
    };
    let failure_limit = if capacity.has_suspect {
        SUSPECT_FAILURES
    } else {
        i64::MAX
    };
    let delay_ms = if has_checkout {
        0
    } else {
        CHECKOUT_OWNER_HEAD_START_MS
    };
    let values = values![
        partition.tenant.as_str(),
        partition.checkout.as_str(),
        min_urgency,
        failure_limit,
        delay_ms,
    ];
    let row: Option<(String, i64, i64, i64, i64)> = transaction.row(select, values).await?;
    let Some((run, urgent, priority, queued_at_ms, remaining_micros)) = row else {
        return Ok(None);
    };
    Ok(Some(WaitingRun {
        run: run.as_str().into(),
        tenant: partition.tenant.clone(),
        is_urgent: urgent > urgency::NEW,
        priority: priority as i16,
        queued_at_ms: queued_at_ms.cast_unsigned(),
        remaining_budget: Usd::from_micros(remaining_micros.cast_unsigned()),
    }))
}

/// Lets the runs that were waiting to start with `run` be leased. Returns each of them with its
/// remaining budget.
async fn detach_companions(
    transaction: &mut Connection,
    run: &RunId,
) -> Result<Vec<(RunId, Usd)>, StoreError> {
    // The second condition lets the database use the partial index.
    let update = "UPDATE queue SET starts_with = '' WHERE starts_with = $1 AND starts_with <> ''
                  RETURNING run, left_micros";
    let rows: Vec<(String, i64)> = transaction.rows(update, values![run.as_str()]).await?;
    let parse = |(run, micros): (String, i64)| {
        (
            run.as_str().into(),
            Usd::from_micros(micros.cast_unsigned()),
        )
    };
    Ok(rows.into_iter().map(parse).collect())
}

/// Gives the run the lease. Returns `None` if the run is not free, or if it is set aside because
/// the expiry of its previous lease was one failure too many.
async fn grant(
    transaction: &mut Connection,
    run: &RunId,
    lease: PendingLease,
) -> Result<Option<Grant>, StoreError> {
    let select = "SELECT tenant, lease, strikes FROM queue
                  WHERE run = $1 AND free_at_ms <= {now} {skip locked}";
    let row: Option<(String, String, i64)> = transaction.row(select, values![run.as_str()]).await?;
    let Some((tenant, previous_lease, failures)) = row else {
        return Ok(None);
    };
    let is_takeover = !previous_lease.is_empty();
    let failures = failures + i64::from(is_takeover);
    if failures >= MAX_FAILURES {
        let reason = format!(
            "its daemon died or stopped responding, and it has now stopped {failures} daemons in a \
             row"
        );
        let update = "UPDATE queue SET lease = '', free_at_ms = $2, reason = $3 WHERE run = $1";
        let values = values![run.as_str(), NEVER, reason];
        transaction.execute(update, values).await?;
        set_aside::remember(transaction, run.as_str()).await?;
        return Ok(None);
    }

    let update = "UPDATE queue SET lease = $2, free_at_ms = {now} + $3, strikes = $4,
                      urgent = CASE WHEN urgent < $5 THEN $5 ELSE urgent END
                  WHERE run = $1";
    let values = values![
        run.as_str(),
        lease.id(),
        lease.duration_ms(),
        failures,
        urgency::STARTED,
    ];
    transaction.execute(update, values).await?;
    metrics::record_start(transaction, &tenant, is_takeover).await?;
    Ok(Some(Grant {
        run: run.clone(),
        lease,
        failures,
        is_takeover,
    }))
}
