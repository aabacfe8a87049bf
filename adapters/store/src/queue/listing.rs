//! Lists the queue in the order in which daemons are expected to take its runs.

use std::collections::{BTreeMap, HashMap, VecDeque};

use ropewalk_topology::{RunId, Tenant, Usd};
use schemars::JsonSchema;
use serde::Serialize;

use super::RunEntry;
use super::fair_share::{self, TenantLoads, WaitingRun};
use super::policy::QueuePolicy;
use super::{QueueState, metrics, urgency};
use crate::Store;
use crate::error::StoreError;
use crate::search_text::SearchWords;

/// Where a run stands in the queue. The variants are in the order in which the queue is listed.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum QueuePlace {
    /// A daemon is driving the run.
    Running,
    /// The run starts when its turn comes.
    Waiting {
        /// The run's turn among the runs that the caller may see, counted from 1.
        turn: usize,
    },
    /// The budget of this run, or of an earlier run of its tenant, does not fit under a daily cap.
    OverDailyCap,
    /// The run has failed or was postponed, and is tried again after a pause.
    Paused {
        /// How much of the pause is left.
        remaining_ms: u64,
        /// What went wrong.
        reason: String,
    },
    /// No daemon takes the run until a user resumes it.
    SetAside,
}

/// A run in the queue, with its place.
#[derive(Debug, Clone)]
pub struct QueueItem {
    /// Where the run stands.
    pub place: QueuePlace,
    /// How long ago the run entered the queue.
    pub queued_for_ms: u64,
    state: QueueState,
    search_text: String,
    /// The summary and the job as JSON. A long queue is not parsed beyond the part that is shown.
    summary: String,
    job: String,
}

impl QueueItem {
    /// The run's state in the queue.
    pub fn state(&self) -> &QueueState {
        &self.state
    }

    /// Whether a search for these words finds the run.
    pub fn contains(&self, words: &SearchWords) -> bool {
        words.are_in(&self.search_text)
    }

    /// Returns the run's summary and its job.
    pub fn entry(&self) -> Result<RunEntry, StoreError> {
        Ok(RunEntry {
            summary: serde_json::from_str(&self.summary)?,
            job: Some(serde_json::from_str(&self.job)?),
            queue_state: Some(self.state.clone()),
        })
    }
}

/// The columns of [`SELECT_QUEUE`].
type QueueRow = (
    String,
    String,
    String,
    i64,
    i64,
    i64,
    i64,
    String,
    i64,
    String,
    i64,
    String,
    String,
    String,
);

/// The order is the one in which a daemon takes the runs of one tenant and one checkout.
const SELECT_QUEUE: &str = "
    SELECT run, queue.tenant, checkout, urgent, priority, queued_at_ms, left_micros,
        lease, free_at_ms, reason, {now}, search_text, summary, job
    FROM queue JOIN runs ON id = run ORDER BY urgent DESC, priority DESC, queued_at_ms";

/// The runs that are free to start, by their tenant and their checkout.
type Partitions = BTreeMap<(Tenant, String), VecDeque<WaitingRun>>;

impl Store {
    /// Lists the queued runs of one tenant or of all, sorted by their places.
    ///
    /// The turns are a forecast. They change if other runs are submitted, or if runs do not end in
    /// the order in which they started.
    pub async fn list_queue(
        &self,
        policy: &QueuePolicy,
        visible_tenant: Option<&Tenant>,
    ) -> Result<Vec<QueueItem>, StoreError> {
        let slots = self.active_daemons().await?.slots;
        let attempt = || async {
            let mut transaction = self.database.begin_snapshot().await?;
            let rows: Vec<QueueRow> = transaction.rows(SELECT_QUEUE, &[]).await?;
            let loads = metrics::tenant_loads(&mut transaction).await?;
            transaction.commit().await?;
            Ok((rows, loads))
        };
        let (rows, loads) = self.database.with_retry(attempt).await?;

        let mut items = Vec::new();
        let mut index_of = HashMap::new();
        let mut partitions = Partitions::new();
        let mut running = VecDeque::new();
        for row in rows {
            let (run, checkout, item) = parse_row(row)?;
            let is_visible = visible_tenant.is_none_or(|tenant| *tenant == run.tenant);
            if is_visible {
                index_of.insert(run.run.clone(), items.len());
            }
            match item.place {
                QueuePlace::Running => running.push_back(run.tenant),
                QueuePlace::OverDailyCap => {
                    let key = (run.tenant.clone(), checkout);
                    partitions.entry(key).or_default().push_back(run);
                }
                _ => {}
            }
            items.extend(is_visible.then_some(item));
        }
        let order = forecast_order(policy, partitions, loads, running, slots as usize);
        for (turn, &index) in (1..).zip(order.iter().filter_map(|run| index_of.get(run))) {
            items[index].place = QueuePlace::Waiting { turn };
        }
        items.sort_by(|left, right| left.place.cmp(&right.place));
        Ok(items)
    }
}

/// Returns a run, its checkout and its item. A run that is free to start gets the place
/// [`QueuePlace::OverDailyCap`], which it keeps unless the forecast gives it a turn.
fn parse_row(row: QueueRow) -> Result<(WaitingRun, String, QueueItem), StoreError> {
    let (
        run,
        tenant,
        checkout,
        urgent,
        priority,
        queued_at_ms,
        remaining_micros,
        lease,
        free_at_ms,
        reason,
        now_ms,
        search_text,
        summary,
        job,
    ) = row;
    let state = QueueState::from_row(&lease, free_at_ms, reason.clone(), now_ms);
    let place = match state {
        QueueState::Running => QueuePlace::Running,
        QueueState::SetAside { .. } => QueuePlace::SetAside,
        QueueState::Queued if free_at_ms > now_ms => QueuePlace::Paused {
            remaining_ms: (free_at_ms - now_ms).cast_unsigned(),
            reason,
        },
        QueueState::Queued => QueuePlace::OverDailyCap,
    };
    let run = WaitingRun {
        run: run.as_str().into(),
        tenant: serde_json::from_value(tenant.into())?,
        is_urgent: urgent > urgency::NEW,
        priority: priority as i16,
        queued_at_ms: queued_at_ms.cast_unsigned(),
        remaining_budget: Usd::from_micros(remaining_micros.cast_unsigned()),
    };
    let item = QueueItem {
        place,
        queued_for_ms: (now_ms - queued_at_ms).max(0).cast_unsigned(),
        state,
        search_text,
        summary,
        job,
    };
    Ok((run, checkout, item))
}

/// Repeats the daemons' choice of the next run until no run is left that could start.
///
/// `running` has the tenant of each run that is being driven. Once all `slots` are in use, the run
/// that started first is assumed to end first. With no daemon, the number of slots is unknown, and
/// no run is assumed to end.
fn forecast_order(
    policy: &QueuePolicy,
    mut partitions: Partitions,
    mut loads: TenantLoads,
    mut running: VecDeque<Tenant>,
    slots: usize,
) -> Vec<RunId> {
    let last_starts = loads.values().map(|load| load.last_started_at_ms);
    let mut clock_ms = last_starts.max().unwrap_or_default();
    let mut order = Vec::new();
    loop {
        while slots > 0
            && running.len() >= slots
            && let Some(tenant) = running.pop_front()
        {
            let load = loads.entry(tenant).or_default();
            load.running = load.running.saturating_sub(1);
        }
        let first_runs = partitions.values().filter_map(VecDeque::front);
        let Some(next) = fair_share::choose_next(policy, first_runs, &loads).cloned() else {
            return order;
        };
        partitions.retain(|_, runs| {
            runs.pop_front_if(|first| first.run == next.run);
            !runs.is_empty()
        });
        clock_ms += 1;
        let load = loads.entry(next.tenant.clone()).or_default();
        load.running += 1;
        load.last_started_at_ms = clock_ms;
        running.push_back(next.tenant);
        order.push(next.run);
    }
}
