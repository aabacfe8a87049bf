//! Holds a run's current state, and writes its events to the store.
//!
//! An event changes the state at once, and reaches the store with the next commit, together with
//! all other pending events. Before an actor does something that a crash cannot undo, such as
//! starting an agent, it waits for [`Journal::sync`].

use std::collections::BTreeMap;
use std::mem;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use ropewalk_gateway::{Gateway, price_table_from_env};
use ropewalk_git::{GitError, Repository};
use ropewalk_store::{CommitPack, EventBatch, LogHead, RunClaim, RunSummary, Store, now_ms};
use ropewalk_topology::lessons::LessonProposals;
use ropewalk_topology::{CommitId, Digest, Event, EventRecord, Role, Run, ValidatedRun};
use tokio::sync::{Mutex as AsyncMutex, watch};

use crate::error::Error;
use crate::observers::{CommitListener, RunObserver, RunUpdate, RunWatcher};

pub(crate) struct Journal {
    state: Mutex<State>,
    /// Is marked as changed whenever an event is recorded.
    changes: watch::Sender<()>,
    /// This is locked for the length of a commit. Once a commit has failed, it holds the error, and
    /// nothing more is written.
    head: AsyncMutex<Result<LogHead, Error>>,
    claim: RunClaim,
    store: Store,
    /// `None` while only requests are recorded, or a run is cancelled whose repository is gone.
    repository: Option<Repository>,
    /// The log alone decides the budget, and the journal passes each change on to the gateway.
    gateway: Gateway,
    watcher: RunWatcher,
    commit_listeners: Mutex<Vec<CommitListener>>,
}

struct State {
    run: Run,
    /// What the next commit will store.
    pending: EventBatch,
    /// The git commits that the next commit will store as packs, by the names of the packs.
    pending_packs: BTreeMap<String, CommitId>,
}

/// The state that a [`Journal`] starts from.
pub(crate) struct LoadedLog {
    pub run: Run,
    head: LogHead,
    /// The records that are part of `run`, but are not in the store yet.
    unstored: Vec<EventRecord>,
    commit_listeners: Vec<CommitListener>,
}

impl LoadedLog {
    /// Begins the log of a new run.
    pub fn new(
        claim: &RunClaim,
        validated: ValidatedRun,
        observers: &[Box<dyn RunObserver>],
    ) -> Result<Self, Error> {
        let first = EventRecord::first(claim.run().clone(), validated, now_ms());
        let run = Run::from_first_event(&first)?;
        Ok(Self {
            commit_listeners: commit_listeners(observers, &run, &[]),
            run,
            head: LogHead::default(),
            unstored: vec![first],
        })
    }

    /// Reads and replays the log of a stored run.
    pub async fn replay(
        claim: &RunClaim,
        store: &Store,
        observers: &[Box<dyn RunObserver>],
    ) -> Result<Self, Error> {
        let (records, head) = store.log(claim.run()).await?;
        let run = Run::replay(&records)?;
        Ok(Self {
            commit_listeners: commit_listeners(observers, &run, &records),
            run,
            head,
            unstored: Vec::new(),
        })
    }
}

fn commit_listeners(
    observers: &[Box<dyn RunObserver>],
    run: &Run,
    stored: &[EventRecord],
) -> Vec<CommitListener> {
    observers
        .iter()
        .filter_map(|observer| observer.run_opened(run, stored))
        .collect()
}

impl Journal {
    pub fn new(
        log: LoadedLog,
        claim: RunClaim,
        store: Store,
        repository: Option<Repository>,
        watcher: RunWatcher,
    ) -> Arc<Self> {
        watcher(RunUpdate::Opened(&log.run));
        let gateway = Gateway::new(log.run.budget(), price_table_from_env());
        let state = State {
            run: log.run,
            pending: EventBatch {
                records: log.unstored,
                ..EventBatch::default()
            },
            pending_packs: BTreeMap::new(),
        };
        Arc::new(Self {
            state: Mutex::new(state),
            changes: watch::Sender::new(()),
            head: AsyncMutex::new(Ok(log.head)),
            claim,
            store,
            repository,
            gateway,
            watcher,
            commit_listeners: Mutex::new(log.commit_listeners),
        })
    }

    /// The gateway that enforces this run's budget.
    pub fn gateway(&self) -> &Gateway {
        &self.gateway
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    pub fn claim(&self) -> &RunClaim {
        &self.claim
    }

    /// Whether a daemon took the run from the queue.
    pub fn is_leased(&self) -> bool {
        self.claim.is_lease()
    }

    /// Calls `read` with the run's current state. The journal is locked meanwhile, so `read` must
    /// be quick and must not use the journal.
    pub fn read<T>(&self, read: impl FnOnce(&Run) -> T) -> T {
        read(&self.state.lock().run)
    }

    /// Adds an event to the session of `role`. It fails if the run's rules do not allow the event.
    pub fn record(&self, role: &Role, event: Event) -> Result<(), Error> {
        self.record_quietly(role, event)?;
        self.changes.send_replace(());
        Ok(())
    }

    /// Like [`Self::record`], for a frequent event that no actor waits for. It wakes no subscriber,
    /// so the caller has to see to it that [`Self::sync`] is called.
    pub fn record_quietly(&self, role: &Role, event: Event) -> Result<(), Error> {
        let State { run, pending, .. } = &mut *self.state.lock();
        let record = run.next_record(role, event, now_ms());
        let budget_before = run.budget();
        run.apply_new(&record)?;
        if run.budget() != budget_before {
            self.gateway.set_budget(run.budget());
        }
        tracing::debug!(%role, event = %kind_of(&record.event), "recorded");
        let record = pending.records.push_mut(record);
        (self.watcher)(RunUpdate::Recorded(record));
        Ok(())
    }

    /// Records a notice, which the run's report shows to the user.
    pub fn record_notice(&self, role: &Role, text: String) -> Result<(), Error> {
        self.record(role, Event::NoticeGiven { text })
    }

    /// Returns a receiver that is marked as changed whenever an event is recorded.
    pub fn subscribe(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    /// Waits until the run's state meets `condition`, which is tested again after every event.
    pub async fn wait_until(&self, condition: impl Fn(&Run) -> bool) {
        let mut changes = self.subscribe();
        while !self.read(&condition) {
            // This cannot fail, because `self` holds the sender.
            _ = changes.changed().await;
        }
    }

    /// Tells the watcher what a session's agent is doing. Nothing is stored.
    pub fn report_activity(&self, role: &Role, line: &str) {
        (self.watcher)(RunUpdate::Activity(role, line));
    }

    /// Adds an artifact and returns its digest. The artifact reaches the store no later than the
    /// first event that can refer to it.
    pub fn add_artifact(&self, content: Vec<u8>) -> Digest {
        let digest = Digest::of(&content);
        self.state.lock().pending.artifacts.push((digest, content));
        digest
    }

    /// Copies a git commit into the store, if another machine may have to take the run over. The
    /// copy reaches the store no later than the first event that can refer to the commit, and
    /// replaces any earlier copy with the same name.
    ///
    /// In this machine's repository, the run's ref keeps every commit anyway.
    pub fn share_commit(&self, name: &str, commit: &CommitId) {
        if self.is_leased() && self.store.is_shared() {
            let name = format!("{}/{name}", self.claim.run());
            self.state.lock().pending_packs.insert(name, commit.clone());
        }
    }

    /// Stores the lessons that the run proposes, together with its next events.
    pub fn add_lesson_proposals(&self, proposals: LessonProposals) {
        self.state.lock().pending.lesson_proposals = Some(proposals);
    }

    /// Reads an artifact, even one that has only just been added.
    pub async fn artifact(self: &Arc<Self>, digest: Digest) -> Result<Vec<u8>, Error> {
        self.sync().await?;
        Ok(self.store.artifact(digest).await?)
    }

    /// Waits until everything that has been recorded so far is durable. It fails if this process no
    /// longer has the claim on the run. Callers that arrive during one commit share the next one.
    pub async fn sync(self: &Arc<Self>) -> Result<(), Error> {
        // The commit has a task of its own, so that a cancelled caller cannot leave it half done.
        let journal = self.clone();
        let commit = tokio::spawn(async move {
            let mut head = journal.head.lock().await;
            *head = journal.commit(head.clone()?).await;
            head.clone()
        });
        commit.await??;
        Ok(self.claim.check()?)
    }

    /// Adds the time since the last event to the run's stored summary.
    pub async fn store_heartbeat(&self, since_last_event_ms: u64) -> Result<(), Error> {
        let (head, mut summary) = {
            let head = self.head.lock().await;
            let state = self.state.lock();
            // The summary must describe the stored log, and the next commit writes a new one anyway.
            if !state.pending.records.is_empty() {
                return Ok(());
            }
            (head.clone()?, RunSummary::from(&state.run))
        };
        summary.wall_ms += since_last_event_ms;
        summary.last_at_ms = summary.last_at_ms.map(|at_ms| at_ms + since_last_event_ms);
        Ok(self.store.update_summary(&head, &summary).await?)
    }

    async fn commit(&self, head: LogHead) -> Result<LogHead, Error> {
        let Some((mut batch, packs, summary)) = self.take_pending() else {
            return Ok(head);
        };
        self.claim.check()?;
        batch.commit_packs = self.flush_git_objects(packs).await?;
        let filed_under = self.filed_under();
        let head = self
            .store
            .append(&self.claim, &filed_under, &head, &batch, &summary)
            .await?;
        for listener in self.commit_listeners.lock().iter_mut() {
            listener(&batch.records, &summary);
        }
        Ok(head)
    }

    /// Takes what is waiting to be stored, together with the summary of the run at that moment.
    fn take_pending(&self) -> Option<(EventBatch, BTreeMap<String, CommitId>, RunSummary)> {
        let mut state = self.state.lock();
        if state.pending.records.is_empty() && state.pending.artifacts.is_empty() {
            return None;
        }
        let batch = mem::take(&mut state.pending);
        let packs = mem::take(&mut state.pending_packs);
        Some((batch, packs, RunSummary::from(&state.run)))
    }

    /// Makes git's objects durable before any stored event refers to them, and packs `commits`.
    async fn flush_git_objects(
        &self,
        commits: BTreeMap<String, CommitId>,
    ) -> Result<Vec<CommitPack>, Error> {
        let Some(repository) = self.repository.clone() else {
            return Ok(Vec::new());
        };
        let base = self.read(|run| run.base().commit.clone());
        let flush = move || -> Result<Vec<CommitPack>, GitError> {
            repository.flush()?;
            let mut packs = Vec::new();
            for (name, commit) in commits {
                let pack = repository.pack_since(&commit, &base)?;
                packs.push(CommitPack { name, commit, pack });
            }
            Ok(packs)
        };
        Ok(tokio::task::spawn_blocking(flush).await??)
    }

    /// The path by which the store finds the run. Only a run's first commit uses it, and a run
    /// always has a repository then.
    fn filed_under(&self) -> PathBuf {
        match &self.repository {
            Some(repository) if self.read(|run| run.trial().is_some()) => {
                trials_path(repository.common_dir())
            }
            Some(repository) => repository.common_dir().to_owned(),
            None => PathBuf::new(),
        }
    }
}

/// Returns the path that the trials of the repository with this git directory are filed under. They
/// are kept apart from its other runs, so that they neither flood `list` nor become the latest run.
pub fn trials_path(git_dir: &Path) -> PathBuf {
    git_dir.join("trials")
}

/// The event's `kind` as it is stored. The debug log leaves out the rest, which can be very long.
fn kind_of(event: &Event) -> String {
    let json = serde_json::to_value(event).unwrap_or_default();
    json["kind"].as_str().unwrap_or_default().to_owned()
}
