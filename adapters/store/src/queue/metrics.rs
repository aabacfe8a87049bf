//! The queue's counters, which feed the metrics endpoint, the daily caps and the fair share.
//!
//! A counter is updated in the transaction that does what it counts, so nothing is counted twice.

use std::collections::{BTreeMap, BTreeSet};

use ropewalk_topology::{Event, EventRecord, Tenant, Usd, Verdict};

use super::NEVER;
use super::fair_share::TenantLoads;
use super::histogram::Histogram;
use crate::error::StoreError;
use crate::sql::{Connection, values};
use crate::summary::RunSummary;
use crate::{Store, mailbox};

const INCREMENT: &str = "INSERT INTO tallies VALUES ($1, $2, $3)
                         ON CONFLICT (name, subject) DO UPDATE SET total = tallies.total + $3";

/// Values by the metric's name and the tenant. Some are totals since the store was created, and the
/// others describe the queue at this moment.
pub type QueueMetrics = BTreeMap<(String, String), u64>;

impl Store {
    /// Counts a request that the operator's policy refused.
    pub async fn count_policy_violation(&self, tenant: &Tenant) -> Result<(), StoreError> {
        let values = values!["breaches", tenant.as_str(), 1_u32];
        self.database.execute(INCREMENT, values).await?;
        Ok(())
    }

    /// Reads the metrics of all tenants.
    pub async fn queue_metrics(&self) -> Result<QueueMetrics, StoreError> {
        let select = "
            SELECT name, subject, total FROM tallies WHERE name NOT LIKE 'spent on day %'
            UNION ALL SELECT 'spent today', subject, total FROM tallies
                WHERE name = 'spent on day ' || ({now} / 86400000)
            UNION ALL SELECT 'set aside', tenant, COUNT(*) FROM queue
                WHERE free_at_ms = $1 GROUP BY tenant
            UNION ALL SELECT 'running', tenant, COUNT(*) FROM queue
                WHERE lease <> '' AND free_at_ms > {now} GROUP BY tenant
            UNION ALL SELECT 'queued', tenant, COUNT(*) FROM queue
                WHERE free_at_ms < $1 AND (lease = '' OR free_at_ms <= {now}) GROUP BY tenant
            UNION ALL SELECT 'oldest ms', tenant, {now} - MIN(queued_at_ms) FROM queue
                WHERE free_at_ms < $1 AND (lease = '' OR free_at_ms <= {now}) GROUP BY tenant";
        let rows: Vec<(String, String, i64)> = self.database.rows(select, values![NEVER]).await?;
        Ok(rows
            .into_iter()
            .map(|(name, tenant, total)| ((name, tenant), total.max(0).cast_unsigned()))
            .collect())
    }
}

/// Reads what each tenant is using at the moment.
///
/// This is one statement, so that money which is moving from a run's remaining budget to the day's
/// spending is counted exactly once.
pub(super) async fn tenant_loads(transaction: &mut Connection) -> Result<TenantLoads, StoreError> {
    let select = "
        SELECT tenant, CAST(1 AS BIGINT), left_micros, CAST(0 AS BIGINT) FROM queue
            WHERE lease <> '' AND free_at_ms > {now}
        UNION ALL SELECT subject, 0, total, 0 FROM tallies
            WHERE name = 'spent on day ' || ({now} / 86400000)
        UNION ALL SELECT subject, 0, 0, total FROM tallies WHERE name = 'last started'";
    let rows: Vec<(String, i64, i64, i64)> = transaction.rows(select, &[]).await?;
    let mut loads = TenantLoads::new();
    for (tenant, running, micros, started_at_ms) in rows {
        let tenant = serde_json::from_value(tenant.into())?;
        let load = loads.entry(tenant).or_default();
        load.running += running as u32;
        load.committed += Usd::from_micros(micros.cast_unsigned());
        load.last_started_at_ms = load.last_started_at_ms.max(started_at_ms.cast_unsigned());
    }
    Ok(loads)
}

/// Records that one of the tenant's runs has just been leased.
pub(super) async fn record_start(
    transaction: &mut Connection,
    tenant: &str,
    is_takeover: bool,
) -> Result<(), StoreError> {
    let upsert = "INSERT INTO tallies VALUES ('last started', $1, {now})
                  ON CONFLICT (name, subject) DO UPDATE SET total = excluded.total";
    transaction.execute(upsert, values![tenant]).await?;
    if is_takeover {
        increment(transaction, "recoveries", tenant, 1).await?;
    }
    Ok(())
}

/// Updates the counters and the run's row in the queue for new records of a leased run. `spent` is
/// what those records have added to the run's cost.
pub(crate) async fn account_for(
    transaction: &mut Connection,
    tenant: &str,
    records: &[EventRecord],
    summary: &RunSummary,
    spent: Usd,
) -> Result<(), StoreError> {
    let run = summary.run.as_str();
    let events = || records.iter().map(|record| &record.event);
    if spent > Usd::ZERO {
        record_spending(transaction, run, tenant, spent).await?;
    }
    if let Some(logged_budget) = events().filter_map(amended_budget).next_back() {
        // The reservation follows the log, but also covers a raise that is still in the mailbox.
        let pending = mailbox::pending_requests(transaction, &summary.run).await?;
        let pending_budgets = pending.iter().filter_map(amended_budget);
        let budget = pending_budgets.fold(logged_budget, Usd::max);
        set_remaining_budget(transaction, run, budget.saturating_sub(summary.cost.usd)).await?;
    }
    if events().any(|event| *event == Event::PackagePassed) {
        let update = "UPDATE queue SET strikes = 0 WHERE run = $1 AND strikes > 0";
        transaction.execute(update, values![run]).await?;
    }
    let denied_writes = events().map(count_denied_writes).sum();
    increment(transaction, "denials", tenant, denied_writes).await?;
    // One request of a user can cause several events of one kind, such as one for each package.
    let interventions: BTreeSet<&str> = events().filter_map(intervention_counter).collect();
    for counter in interventions {
        increment(transaction, counter, tenant, 1).await?;
    }

    if let Some(verdict) = summary.verdict
        && events().any(|event| *event == Event::RunFinished)
    {
        increment(transaction, &verdict.to_string(), tenant, 1).await?;
        if verdict == Verdict::Verified {
            increment(transaction, "verified ms", tenant, summary.wall_ms).await?;
            record_verified_run(transaction, tenant, summary).await?;
            // Only the delivery of the branch is left, and a daily cap must not delay that.
            set_remaining_budget(transaction, run, Usd::ZERO).await?;
        }
    }
    Ok(())
}

/// Counts a pull request of which the forge could not say whether it exists.
pub(crate) async fn count_uncertain_delivery(
    transaction: &mut Connection,
    tenant: &str,
) -> Result<(), StoreError> {
    increment(transaction, "uncertain deliveries", tenant, 1).await
}

async fn record_verified_run(
    transaction: &mut Connection,
    tenant: &str,
    summary: &RunSummary,
) -> Result<(), StoreError> {
    let verified_at_ms = summary.last_at_ms.unwrap_or_default();
    let elapsed_ms = verified_at_ms.saturating_sub(summary.created_at_ms);
    let time = Histogram::TIME_TO_VERIFIED.increments(elapsed_ms);
    let cost = Histogram::COST_TO_VERIFIED.increments(summary.cost.usd.micros());
    for (counter, amount) in time.into_iter().chain(cost) {
        increment(transaction, &counter, tenant, amount).await?;
    }
    Ok(())
}

/// Moves money from the run's remaining budget to the tenant's spending.
async fn record_spending(
    transaction: &mut Connection,
    run: &str,
    tenant: &str,
    spent: Usd,
) -> Result<(), StoreError> {
    let micros = spent.micros();
    let update = "UPDATE queue
                  SET left_micros = CASE WHEN left_micros > $2 THEN left_micros - $2 ELSE 0 END
                  WHERE run = $1";
    transaction.execute(update, values![run, micros]).await?;
    let upsert = "INSERT INTO tallies VALUES ('spent on day ' || ({now} / 86400000), $1, $2)
                  ON CONFLICT (name, subject) DO UPDATE SET total = tallies.total + $2";
    transaction.execute(upsert, values![tenant, micros]).await?;
    increment(transaction, "spent", tenant, micros).await
}

async fn set_remaining_budget(
    transaction: &mut Connection,
    run: &str,
    remaining: Usd,
) -> Result<(), StoreError> {
    let update = "UPDATE queue SET left_micros = $2 WHERE run = $1";
    let values = values![run, remaining.micros()];
    transaction.execute(update, values).await?;
    Ok(())
}

async fn increment(
    transaction: &mut Connection,
    counter: &str,
    tenant: &str,
    amount: u64,
) -> Result<(), StoreError> {
    if amount > 0 {
        let values = values![counter, tenant, amount];
        transaction.execute(INCREMENT, values).await?;
    }
    Ok(())
}

fn amended_budget(event: &Event) -> Option<Usd> {
    match event {
        Event::LimitsAmended { usd_micros, .. } => Some(*usd_micros),
        _ => None,
    }
}

/// Returns the counter for an event by which a person has stepped into a run.
fn intervention_counter(event: &Event) -> Option<&'static str> {
    Some(match event {
        Event::QuestionAnswered { .. } => "answers",
        Event::AllowlistAmended { .. }
        | Event::HostsGranted { .. }
        | Event::RiskApproved { .. } => "approvals",
        Event::MessageSent(_) => "messages",
        Event::ChangeSubmitted { .. } => "edits",
        Event::LimitsAmended { .. } => "limit changes",
        Event::ChecksReopened { .. } => "rechecks",
        Event::PackagesDropped { .. } => "drops",
        Event::RunCancelled | Event::PackageCancelled { .. } => "cancellations",
        _ => return None,
    })
}

fn count_denied_writes(event: &Event) -> u64 {
    match event {
        Event::AttemptFailed { violations, .. } => violations.len() as u64,
        _ => 0,
    }
}
