//! Reads a run's log page by page while another process may be adding to it.

use std::time::Duration;

use ropewalk_store::{NotificationTopic, QueueState, RunEntry, Store, StoreError, Subscription};
use ropewalk_topology::{EventRecord, RunId};

const PAGE_RECORDS: u32 = 500;
/// The store reports every change to a queued run, so this only covers a lost notification.
const QUEUED_RECHECK_INTERVAL: Duration = Duration::from_secs(1);
/// The store cannot report that a process has stopped driving a run that was not submitted.
const CLAIM_RECHECK_INTERVAL: Duration = Duration::from_millis(100);

/// A position in a run's log, from which later events can be read.
pub struct LogReader {
    store: Store,
    run: RunId,
    position: u64,
    changes: Subscription,
    recheck_interval: Duration,
}

/// Consecutive events of a run's log.
#[derive(Debug)]
pub struct LogPage {
    /// The events, oldest first. This is empty if the reader has caught up with the log.
    pub records: Vec<EventRecord>,
    /// Whether the run has stopped and these are its last events until a person steps in.
    pub is_last: bool,
}

impl LogPage {
    /// Whether the page has no room for more events, so that the log may go on.
    pub(crate) fn is_full(&self) -> bool {
        self.records.len() == PAGE_RECORDS as usize
    }
}

/// Whether a process is driving the run, or a daemon is going to.
pub(crate) async fn is_active(store: &Store, entry: &RunEntry) -> Result<bool, StoreError> {
    if entry.job.is_none() {
        return store.is_claimed_anywhere(&entry.summary.run).await;
    }
    Ok(matches!(
        entry.queue_state,
        Some(QueueState::Queued | QueueState::Running)
    ))
}

impl LogReader {
    pub(crate) fn new(store: Store, run: RunId, position: u64) -> Self {
        Self::with_topics(store, run, position, [])
    }

    /// Like [`Self::new`], for a reader that also waits for changes to `topics`.
    pub(crate) fn with_topics(
        store: Store,
        run: RunId,
        position: u64,
        topics: impl IntoIterator<Item = NotificationTopic>,
    ) -> Self {
        let mut all_topics = vec![
            NotificationTopic::Log(run.clone()),
            NotificationTopic::Queue,
        ];
        all_topics.extend(topics);
        let changes = store.subscribe(&all_topics);
        Self {
            store,
            run,
            position,
            changes,
            recheck_interval: CLAIM_RECHECK_INTERVAL,
        }
    }

    /// How many events have been read or skipped.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// Reads the next events without waiting for any.
    pub async fn next_page(&mut self) -> Result<LogPage, StoreError> {
        // The entry is read first, so that the events of a run that has just stopped are not
        // missed.
        let entry = self.store.entry(&self.run).await?;
        if entry.job.is_some() {
            self.recheck_interval = QUEUED_RECHECK_INTERVAL;
        }
        let is_active = is_active(&self.store, &entry).await?;
        let records = self
            .store
            .records_after(&self.run, self.position, PAGE_RECORDS)
            .await?;
        self.position += records.len() as u64;
        let is_last = !is_active && records.len() < PAGE_RECORDS as usize;
        Ok(LogPage { records, is_last })
    }

    /// Waits until the run may have changed, and for a second at most.
    pub async fn wait_for_change(&mut self) {
        self.changes.wait(self.recheck_interval).await;
    }
}
