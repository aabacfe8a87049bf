//! Decides when one repository is polled, and which of its issues are looked at.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ropewalk_store::RunEntry;
use ropewalk_topology::Digest;
use tokio::sync::{Semaphore, watch};
use tokio::time::Instant;

use crate::error::PollError;
use crate::issue_sync::{IssueSync, Trigger};
use crate::record::IssueRecord;
use crate::repository::WatchedRepository;
use crate::webhooks::{LatestWebhooks, repository_key};

/// Forges ask their clients not to send many requests at once.
const MAX_CONCURRENT_POLLS: usize = 4;
/// After a poll, a webhook waits this long for the list and for each issue that was read. So no
/// flood of webhooks can use up a rate limit.
const WEBHOOK_DELAY_PER_READ: Duration = Duration::from_secs(1);

/// Limits the requests that one tenant's polls send to one kind of forge.
pub(crate) struct Throttle {
    slots: Semaphore,
    /// The end of the pause that the forge's rate limit has asked for.
    paused_until: Mutex<Instant>,
}

impl Default for Throttle {
    fn default() -> Self {
        Self {
            slots: Semaphore::new(MAX_CONCURRENT_POLLS),
            paused_until: Mutex::new(Instant::now()),
        }
    }
}

impl Throttle {
    fn paused_until(&self) -> Instant {
        *self.paused_until.lock().expect("no holder can panic")
    }

    fn pause_for(&self, pause: Duration) {
        *self.paused_until.lock().expect("no holder can panic") = Instant::now() + pause;
    }
}

/// Polls one repository for as long as its task lives.
pub(crate) struct RepositoryPoller {
    repository: WatchedRepository,
    throttle: Arc<Throttle>,
    /// The last seen entry of each issue's run that is in the queue.
    active_runs: BTreeMap<u64, RunEntry>,
    /// The last error of each issue, and under `None` that of the repository. It is logged once.
    problems: BTreeMap<Option<u64>, String>,
}

impl RepositoryPoller {
    pub fn new(repository: WatchedRepository, throttle: Arc<Throttle>) -> Self {
        Self {
            repository,
            throttle,
            active_runs: BTreeMap::new(),
            problems: BTreeMap::new(),
        }
    }

    /// `wake_ups` changes whenever a webhook may have arrived or a run may have changed.
    pub async fn run(mut self, mut wake_ups: watch::Receiver<LatestWebhooks>) {
        let key = repository_key(self.repository.forge.repository());
        let throttle = self.throttle.clone();
        let mut next_poll = Instant::now();
        let mut earliest_poll = next_poll;
        let mut seen_webhook: Option<Digest> = None;
        loop {
            let webhook = wake_ups.borrow_and_update().get(&key).copied();
            if webhook != seen_webhook {
                seen_webhook = webhook;
                next_poll = next_poll.min(earliest_poll);
            }
            let is_due = next_poll <= Instant::now();
            let changed = self.issues_with_changed_runs().await;
            if is_due || !changed.is_empty() {
                let _slot = throttle.slots.acquire().await;
                tokio::time::sleep_until(throttle.paused_until()).await;
                if is_due {
                    let reads = 1 + self.poll().await as u32;
                    next_poll = Instant::now() + self.repository.settings.poll_interval;
                    earliest_poll = Instant::now() + WEBHOOK_DELAY_PER_READ * reads;
                } else {
                    self.sync_issues(changed).await;
                }
            }
            if let Ok(Err(_)) = tokio::time::timeout_at(next_poll, wake_ups.changed()).await {
                return;
            }
        }
    }

    /// Brings every labelled issue and every unsettled record up to date, and returns their number.
    async fn poll(&mut self) -> usize {
        let listed = self.list_issues().await;
        let issues = self.report(None, listed).unwrap_or_default();
        let count = issues.len();
        self.sync_issues(issues).await;
        count
    }

    async fn list_issues(&self) -> Result<BTreeMap<u64, Trigger>, PollError> {
        let repository = &self.repository;
        let label = &repository.settings.label;
        let listed = repository.forge.open_issues_with_label(label).await?;
        let kind = repository.record_kind();
        let records = repository.store().list::<IssueRecord>(&kind).await?;
        let unsettled = records.iter().filter(|(_, record)| !record.is_settled);
        let mut issues: BTreeMap<u64, Trigger> = unsettled
            .filter_map(|(number, _)| Some((number.parse().ok()?, Trigger::NotListed)))
            .collect();
        issues.extend(listed.iter().map(|issue| (issue.number, Trigger::Listed)));
        Ok(issues)
    }

    /// One issue's failure does not keep the others from their turn.
    async fn sync_issues(&mut self, issues: BTreeMap<u64, Trigger>) {
        for (number, trigger) in issues {
            if self.throttle.paused_until() > Instant::now() {
                return;
            }
            self.active_runs.remove(&number);
            let synced = IssueSync::run(&self.repository, number, trigger).await;
            if let Some(Some(entry)) = self.report(Some(number), synced) {
                self.active_runs.insert(number, entry);
            }
        }
    }

    /// This reads only the store. An entry that cannot be read is left for the next poll.
    async fn issues_with_changed_runs(&self) -> BTreeMap<u64, Trigger> {
        let mut changed = BTreeMap::new();
        for (&number, seen) in &self.active_runs {
            if let Ok(entry) = self.repository.store().entry(&seen.summary.run).await
                && (entry.queue_state != seen.queue_state
                    || entry.summary.waits_for != seen.summary.waits_for
                    || entry.summary.last_at_ms != seen.summary.last_at_ms
                        && entry.queue_state.is_none())
            {
                changed.insert(number, Trigger::RunChanged);
            }
        }
        changed
    }

    /// Logs an error unless it is the same as last time, and obeys a rate limit.
    fn report<T>(&mut self, issue: Option<u64>, result: Result<T, PollError>) -> Option<T> {
        let name = self.repository.forge.repository();
        let subject = match issue {
            Some(number) => format!("issue {name}#{number}"),
            None => format!("repository {name}"),
        };
        let error = match result {
            Ok(value) => {
                if self.problems.remove(&issue).is_some() {
                    (self.repository.log)(&format!("{subject} is polled again"));
                }
                return Some(value);
            }
            Err(error) => error,
        };
        if let Some(pause) = error.rate_limit_pause() {
            self.throttle.pause_for(pause);
        }
        let problem = error.to_string();
        if self.problems.get(&issue) != Some(&problem) {
            (self.repository.log)(&format!("{subject} cannot be polled: {problem}"));
            self.problems.insert(issue, problem);
        }
        None
    }
}
