//! Puts runs into the queue: new submissions, and earlier runs that a user has sent a request to.

use std::path::Path;

use ropewalk_topology::{Digest, Event, EventRecord, LimitsChange, Run, RunId, Tenant, Usd};

use super::job::QueuedJob;
use super::policy::QueuePolicy;
use super::{NEVER, fair_share, metrics, urgency};
use crate::error::StoreError;
use crate::log::{self, EventBatch, LogHead};
use crate::notifier::NotificationTopic;
use crate::search_text::job_search_text;
use crate::sql::{Connection, TransactionLock, values};
use crate::summary::RunSummary;
use crate::{Store, mailbox};

/// A new run for [`Store::enqueue`].
#[derive(Debug, Clone, Copy)]
pub struct Submission<'a> {
    /// The first record of the run's log, which holds the validated plan.
    pub first_record: &'a EventRecord,
    /// The run's state after that record.
    pub run: &'a Run,
    /// Who submitted the run, and with which options.
    pub job: &'a QueuedJob,
    /// The git directory that the run is filed under.
    pub repository: &'a Path,
    /// The submitter's idempotency key. Each key creates at most one run for its tenant.
    pub key: Option<&'a str>,
    /// A digest of what was submitted. A key may be sent again only with the same content.
    pub content: Digest,
}

/// What became of a [`Submission`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum EnqueueOutcome {
    /// The run was added to the queue.
    New,
    /// The same key and content have already created this run.
    Duplicate(RunId),
    /// The same key has already created this run, from different content.
    KeyConflict(RunId),
    /// The queue, or the tenant's part of it, is full.
    Full {
        /// The limit on queued runs that was reached.
        limit: u32,
    },
}

/// What became of the requests that were given to [`Store::requeue`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RequeueOutcome {
    /// The requests are in the mailbox, and the run is in the queue.
    Stored,
    /// Nothing was stored, because the run is running and its raised budget exceeds a daily cap.
    OverDailyCap,
}

impl Store {
    /// Stores a new run and queues it, unless its key was used before or the queue is full.
    pub async fn enqueue(
        &self,
        submission: Submission<'_>,
        policy: &QueuePolicy,
    ) -> Result<EnqueueOutcome, StoreError> {
        self.enqueue_together(&[submission], policy).await
    }

    /// Like [`Self::enqueue`], for runs that one daemon is to start at the same moment. Either all
    /// of them are stored, or none is.
    pub async fn enqueue_together(
        &self,
        submissions: &[Submission<'_>],
        policy: &QueuePolicy,
    ) -> Result<EnqueueOutcome, StoreError> {
        let attempt = || async {
            let mut transaction = self.database.begin().await?;
            transaction.lock(TransactionLock::Enqueue).await?;
            for submission in submissions {
                if let Some(outcome) = try_insert(&mut transaction, *submission, policy).await? {
                    transaction.roll_back().await?;
                    return Ok(outcome);
                }
            }
            for companion in submissions.iter().skip(1) {
                let update = "UPDATE queue SET starts_with = $2 WHERE run = $1";
                let first = submissions[0].run.id();
                let values = values![companion.run.id().as_str(), first.as_str()];
                transaction.execute(update, values).await?;
            }
            transaction.commit().await?;
            Ok(EnqueueOutcome::New)
        };
        let outcome = self.database.with_retry(attempt).await?;
        if outcome == EnqueueOutcome::New {
            self.notify(NotificationTopic::Queue).await;
        }
        Ok(outcome)
    }

    /// Returns what [`Self::enqueue`] would answer for this key, or `None` if the key is unused.
    pub async fn find_submission(
        &self,
        tenant: &Tenant,
        key: &str,
        content: Digest,
    ) -> Result<Option<EnqueueOutcome>, StoreError> {
        let attempt = || async {
            let mut transaction = self.database.begin_snapshot().await?;
            let earlier = find_submission(&mut transaction, tenant, key, content).await?;
            transaction.commit().await?;
            Ok(earlier)
        };
        self.database.with_retry(attempt).await
    }

    /// Returns the run that was submitted with this key, whatever its content was.
    pub async fn run_with_key(
        &self,
        tenant: &Tenant,
        key: &str,
    ) -> Result<Option<RunId>, StoreError> {
        let select = "SELECT run FROM submissions WHERE tenant = $1 AND key = $2";
        let values = values![tenant.as_str(), key];
        let row: Option<(String,)> = self.database.row(select, values).await?;
        Ok(row.map(|(run,)| run.as_str().into()))
    }

    /// Posts requests to a submitted run, and makes sure that a daemon will handle them. A run that
    /// has finished or was set aside is queued again.
    pub async fn requeue(
        &self,
        run: &Run,
        job: &QueuedJob,
        requests: &[Event],
        policy: &QueuePolicy,
    ) -> Result<RequeueOutcome, StoreError> {
        self.requeue_with_limits(run, job, requests, None, policy)
            .await
    }

    /// Like [`Self::requeue`], and also posts a change of limits after the requests. The change is
    /// applied on top of all earlier changes.
    pub async fn requeue_with_limits(
        &self,
        run: &Run,
        job: &QueuedJob,
        requests: &[Event],
        change: Option<LimitsChange>,
        policy: &QueuePolicy,
    ) -> Result<RequeueOutcome, StoreError> {
        let attempt = || async {
            let mut transaction = self.database.begin().await?;
            let outcome = requeue(&mut transaction, run, job, requests, change, policy).await?;
            match outcome {
                RequeueOutcome::Stored => transaction.commit().await?,
                RequeueOutcome::OverDailyCap => transaction.roll_back().await?,
            }
            Ok(outcome)
        };
        let outcome = self.database.with_retry(attempt).await?;
        self.notify(NotificationTopic::Queue).await;
        self.notify(NotificationTopic::Mailbox(run.id().clone()))
            .await;
        Ok(outcome)
    }
}

/// Stores and queues a run. If there is a reason not to, this returns the outcome to report.
async fn try_insert(
    transaction: &mut Connection,
    submission: Submission<'_>,
    policy: &QueuePolicy,
) -> Result<Option<EnqueueOutcome>, StoreError> {
    let Submission { run, job, .. } = submission;
    // A submission without a key gets one, which makes a retry harmless. It cannot collide with a
    // user's key, because those contain no line breaks.
    let key = match submission.key {
        Some(key) => key.to_owned(),
        None => format!("\n{}", run.id()),
    };
    let earlier = find_submission(transaction, &job.tenant, &key, submission.content).await?;
    if let Some(earlier) = earlier {
        // An earlier try of this very call may have committed without learning so.
        let is_own = earlier == EnqueueOutcome::Duplicate(run.id().clone());
        return Ok(Some(if is_own { EnqueueOutcome::New } else { earlier }));
    }
    if let Some(limit) = reached_limit(transaction, &job.tenant, policy).await? {
        return Ok(Some(EnqueueOutcome::Full { limit }));
    }
    insert_submission(transaction, submission, &key).await?;
    upsert_queue_row(transaction, run, job, run.limits().usd).await?;
    Ok(None)
}

/// Writes the run's first record, its job and its idempotency key.
async fn insert_submission(
    transaction: &mut Connection,
    submission: Submission<'_>,
    key: &str,
) -> Result<(), StoreError> {
    let batch = EventBatch {
        records: vec![submission.first_record.clone()],
        ..EventBatch::default()
    };
    let summary = RunSummary::from(submission.run);
    let head = LogHead::default();
    log::write(transaction, submission.repository, &head, &batch, &summary).await?;

    let run = summary.run.as_str();
    let tenant = submission.job.tenant.as_str();
    let update = "UPDATE runs SET tenant = $2, job = $3, search_text = search_text || $4
                  WHERE id = $1";
    let job = serde_json::to_string(submission.job)?;
    let search_text = job_search_text(&submission.job.repository, &submission.job.tenant);
    let values = values![run, tenant, job, search_text];
    transaction.execute(update, values).await?;

    let insert = "INSERT INTO submissions VALUES ($1, $2, $3, $4)";
    let values = values![run, tenant, key, submission.content.to_string()];
    transaction.execute(insert, values).await?;
    Ok(())
}

/// The caller must roll back if this returns [`RequeueOutcome::OverDailyCap`].
async fn requeue(
    transaction: &mut Connection,
    run: &Run,
    job: &QueuedJob,
    requests: &[Event],
    change: Option<LimitsChange>,
    policy: &QueuePolicy,
) -> Result<RequeueOutcome, StoreError> {
    transaction.lock(TransactionLock::Enqueue).await?;
    transaction.lock(TransactionLock::DailyCap).await?;
    let reserved = lock_reserved_budget(transaction, run.id()).await?;

    let limits_before = mailbox::latest_limits(transaction, run).await?;
    let amendment = change.map(|change| change.applied_to(limits_before));
    for request in requests.iter().chain(&amendment) {
        mailbox::insert(transaction, run.id(), request).await?;
    }

    let pending = mailbox::pending_requests(transaction, run.id()).await?;
    let is_cancelled = run.is_cancelled() || pending.contains(&Event::RunCancelled);
    let may_spend = !is_cancelled && (run.is_resumable() || !pending.is_empty());
    let budget = if may_spend {
        mailbox::latest_limits(transaction, run).await?.usd
    } else {
        Usd::ZERO
    };
    let mut remaining = budget.saturating_sub(run.cost().usd);
    if let Some(reserved) = reserved {
        // The daily caps are normally checked when a run is leased. This run is leased already, so
        // a raise of its budget has to fit under the caps now.
        if budget > limits_before.usd {
            let raise = remaining.saturating_sub(reserved);
            let loads = metrics::tenant_loads(transaction).await?;
            if !fair_share::fits_daily_caps(policy, &job.tenant, raise, &loads) {
                return Ok(RequeueOutcome::OverDailyCap);
            }
        }
        remaining = remaining.max(reserved);
    }

    upsert_queue_row(transaction, run, job, remaining).await?;
    if is_cancelled {
        let update = "UPDATE queue SET urgent = $2, strikes = 0, left_micros = 0,
                          free_at_ms = CASE WHEN lease = '' THEN {now} ELSE free_at_ms END
                      WHERE run = $1";
        let values = values![run.id().as_str(), urgency::CANCELLED];
        transaction.execute(update, values).await?;
    }
    Ok(RequeueOutcome::Stored)
}

/// Returns the budget that is reserved for a run, or `None` if no daemon holds a lease on it.
///
/// This locks the run's row. So a daemon that is releasing the run either sees the requests of this
/// transaction, or has released the run already.
async fn lock_reserved_budget(
    transaction: &mut Connection,
    run: &RunId,
) -> Result<Option<Usd>, StoreError> {
    let values = values![run.as_str()];
    let select = "SELECT id FROM runs WHERE id = $1";
    let stored: Option<(String,)> = transaction.row(select, values).await?;
    if stored.is_none() {
        return Err(StoreError::NoSuchRun(run.clone()));
    }
    let select = "SELECT CASE WHEN lease <> '' AND free_at_ms > {now} THEN left_micros END
                  FROM queue WHERE run = $1 {lock}";
    let row: Option<(Option<i64>,)> = transaction.row(select, values).await?;
    let micros = row.and_then(|(micros,)| micros);
    Ok(micros.map(|micros| Usd::from_micros(micros.cast_unsigned())))
}

/// Adds the run to the queue. If the run is there already and is not leased, it becomes free at
/// once, and its failures are forgotten.
async fn upsert_queue_row(
    transaction: &mut Connection,
    run: &Run,
    job: &QueuedJob,
    remaining_budget: Usd,
) -> Result<(), StoreError> {
    let upsert = "
        INSERT INTO queue (run, tenant, checkout, priority, queued_at_ms, left_micros)
        VALUES ($1, $2, $3, $4, {now}, $5)
        ON CONFLICT (run) DO UPDATE SET
            left_micros = $5,
            free_at_ms = CASE WHEN queue.lease = '' THEN 0 ELSE queue.free_at_ms END,
            strikes = CASE WHEN queue.lease = '' THEN 0 ELSE queue.strikes END";
    let checkout = match job.remote {
        Some(_) => Path::new(""),
        None => run.checkout(),
    };
    let values = values![
        run.id().as_str(),
        job.tenant.as_str(),
        checkout,
        i64::from(job.priority),
        remaining_budget.micros(),
    ];
    transaction.execute(upsert, values).await?;
    Ok(())
}

/// Returns the limit on queued runs that forbids one more run of this tenant, if there is one. Runs
/// that were set aside do not count.
async fn reached_limit(
    transaction: &mut Connection,
    tenant: &Tenant,
    policy: &QueuePolicy,
) -> Result<Option<u32>, StoreError> {
    let select = "SELECT COUNT(*) FROM queue WHERE free_at_ms < $1";
    let row = transaction.row(select, values![NEVER]).await?;
    let (total,): (i64,) = row.unwrap_or_default();
    if total >= policy.max_queued.into() {
        return Ok(Some(policy.max_queued));
    }

    let Some(tenant_policy) = policy.tenant_policy(tenant) else {
        return Ok(None);
    };
    let select = "SELECT COUNT(*) FROM queue WHERE tenant = $1 AND free_at_ms < $2";
    let values = values![tenant.as_str(), NEVER];
    let (of_tenant,): (i64,) = transaction.row(select, values).await?.unwrap_or_default();
    let limit = tenant_policy.max_queued;
    Ok((of_tenant >= limit.into()).then_some(limit))
}

async fn find_submission(
    transaction: &mut Connection,
    tenant: &Tenant,
    key: &str,
    content: Digest,
) -> Result<Option<EnqueueOutcome>, StoreError> {
    let select = "SELECT run, content FROM submissions WHERE tenant = $1 AND key = $2";
    let values = values![tenant.as_str(), key];
    let row: Option<(String, String)> = transaction.row(select, values).await?;
    Ok(row.map(|(run, stored_content)| {
        if stored_content == content.to_string() {
            EnqueueOutcome::Duplicate(run.as_str().into())
        } else {
            EnqueueOutcome::KeyConflict(run.as_str().into())
        }
    }))
}
