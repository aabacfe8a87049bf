//! Copies the output and the edits of running agents and checks to the store, where other processes
//! and machines can read them.
//!
//! Each agent or check has a [`LiveOutput`], which only collects in memory. One task for each run
//! stores what is new. That task sleeps while nothing is printed and nobody asks for edits.

mod edits;
mod output;

use std::sync::{Arc, OnceLock, Weak};
use std::time::Instant;

use parking_lot::Mutex;
use ropewalk_store::{LiveBatch, LiveKey, LiveSource, LiveUpdate, Store};
use ropewalk_topology::{CheckId, Edits, RedactedOutput, Role, SessionId, TreeId};
use tokio::sync::{Mutex as AsyncMutex, Notify};

pub use self::edits::EDITS_REQUEST_LIFETIME;
use crate::journal::Journal;

/// Returns an agent's edits so far, or `None` if they cannot be read at the moment. It may block.
type EditReader = Box<dyn FnMut() -> Option<Edits> + Send>;

/// The running agents and checks of one run.
pub(crate) struct LiveState {
    journal: Arc<Journal>,
    /// The sources that [`output::publish`] has not taken over yet.
    new_outputs: Mutex<Vec<Weak<Source>>>,
    /// The sources that have an [`EditReader`].
    editors: Mutex<Vec<Weak<Source>>>,
    /// Is notified when a source has new output or events, or has ended.
    has_news: Notify,
    has_new_editor: Notify,
}

/// The output of one running agent or check. Its live state is removed when it is dropped.
pub(crate) struct LiveOutput {
    state: Arc<LiveState>,
    source: Arc<Source>,
}

struct Source {
    id: LiveSource,
    started: Instant,
    output: Mutex<RedactedOutput>,
    /// What an agent is doing. If this is `None`, the last line of the output stands in for it.
    action: Mutex<Option<String>>,
    edit_reader: OnceLock<Arc<Mutex<EditReader>>>,
}

impl LiveState {
    pub fn new(journal: Arc<Journal>) -> Arc<Self> {
        Arc::new(Self {
            journal,
            new_outputs: Mutex::default(),
            editors: Mutex::default(),
            has_news: Notify::new(),
            has_new_editor: Notify::new(),
        })
    }

    /// Starts to publish the output of a role's agent, or of a check on a tree. The event that
    /// starts the agent or the check must have been recorded.
    pub fn open(
        self: &Arc<Self>,
        role: &Role,
        check: Option<(CheckId, TreeId)>,
        buffer: RedactedOutput,
    ) -> LiveOutput {
        let id = self.journal.read(|run| LiveSource {
            session: SessionId {
                run: run.id().clone(),
                role: role.clone(),
            },
            check,
            next_seq: run.next_seq(role),
        });
        let source = Arc::new(Source {
            id,
            started: Instant::now(),
            output: Mutex::new(buffer),
            action: Mutex::default(),
            edit_reader: OnceLock::new(),
        });
        add_source(&self.new_outputs, &source);
        LiveOutput {
            state: self.clone(),
            source,
        }
    }

    /// Keeps the store up to date. This never returns.
    pub async fn publish(&self, store: &Store) {
        let writer = Writer {
            store,
            journal: &self.journal,
            // Each supervisor begins with an event of the lead, so this number has grown.
            epoch: self.journal.read(|run| run.next_seq(&Role::Lead)),
            last_number: AsyncMutex::new(0),
        };
        tokio::join!(
            output::publish(self, &writer),
            edits::publish(self, &writer)
        );
    }
}

fn add_source(sources: &Mutex<Vec<Weak<Source>>>, source: &Arc<Source>) {
    let mut sources = sources.lock();
    sources.retain(|source| source.strong_count() > 0);
    sources.push(Arc::downgrade(source));
}

impl LiveOutput {
    /// Appends output that has not been redacted.
    pub fn push(&self, bytes: &[u8]) {
        self.source.output.lock().push(bytes);
        self.state.has_news.notify_one();
    }

    /// Sets the redacted line that says what the agent is doing. With `None`, that line is the last
    /// line of the output.
    pub fn set_action(&self, action: Option<String>) {
        *self.source.action.lock() = action;
    }

    /// Lets readers see the agent's edits. `read` is called on a blocking thread, and only while
    /// somebody asks for the edits.
    pub fn offer_edits(&self, read: impl FnMut() -> Option<Edits> + Send + 'static) {
        let reader: EditReader = Box::new(read);
        if self.source.edit_reader.set(Arc::new(reader.into())).is_ok() {
            add_source(&self.state.editors, &self.source);
            self.state.has_new_editor.notify_one();
        }
    }

    /// Makes sure that the events which were recorded quietly reach the store soon.
    pub fn commit_soon(&self) {
        self.state.has_news.notify_one();
    }

    /// Calls `access` with the output so far.
    pub fn with_buffer<T>(&self, access: impl FnOnce(&mut RedactedOutput) -> T) -> T {
        access(&mut self.source.output.lock())
    }
}

impl Drop for LiveOutput {
    fn drop(&mut self) {
        if !self.source.output.lock().is_empty() {
            self.state.has_news.notify_one();
        }
    }
}

/// Stores updates one batch at a time, so that they become visible in the order of their keys.
struct Writer<'a> {
    store: &'a Store,
    journal: &'a Arc<Journal>,
    epoch: u64,
    last_number: AsyncMutex<u64>,
}

impl Writer<'_> {
    /// Stores `updates` together with `batch`, and returns their keys. A failure is only logged,
    /// because a run does not depend on being watched.
    async fn write(&self, updates: Vec<LiveUpdate>, mut batch: LiveBatch) -> Vec<LiveKey> {
        // A reader must find the event that started a source before it finds the source's updates.
        if self.journal.sync().await.is_err() {
            return Vec::new();
        }
        let mut last_number = self.last_number.lock().await;
        for update in updates {
            *last_number += 1;
            let key = LiveKey::new(self.epoch, *last_number);
            batch.added.push((key, update));
        }
        if let Err(error) = self.store.write_live(self.journal.claim(), &batch).await {
            tracing::warn!(%error, "the live output and edits could not be stored");
        }
        batch.added.into_iter().map(|(key, _)| key).collect()
    }
}
