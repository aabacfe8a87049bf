//! Reads and stores the edits of running agents, for as long as somebody asks for them.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use ropewalk_store::{
    EditsRequest, LiveBatch, LiveContent, LiveKey, LiveUpdate, NotificationTopic,
};
use ropewalk_topology::{Digest, Edits, PackageId};
use rustix::time::{ClockId, clock_gettime};

use super::{LiveState, Source, Writer};

/// How long a request keeps edits up to date. A reader that follows a run asks again before then.
pub const EDITS_REQUEST_LIFETIME: Duration = Duration::from_secs(10);
/// The usual time between two looks at an agent's files, and the time before the first look.
const READ_INTERVAL: Duration = Duration::from_millis(500);
/// The pause after a look is at least this many times the processor time that the look took.
const PAUSE_FACTOR: u32 = 20;

/// The edits that the store has for one source.
struct PublishedEdits {
    source: Weak<Source>,
    key: LiveKey,
    digest: Digest,
}

pub(super) async fn publish(state: &LiveState, writer: &Writer<'_>) {
    // A run whose agents never edit, or that ends at once, does not even subscribe.
    state.has_new_editor.notified().await;
    tokio::time::sleep(READ_INTERVAL / 5).await;
    let run = state.journal.claim().run();
    let topic = NotificationTopic::EditsRequests(run.clone());
    let mut subscription = writer.store.subscribe(&[topic]);
    let mut wanted_until: HashMap<Option<PackageId>, Instant> = HashMap::new();
    let mut next_read = Instant::now();
    let mut published = Vec::new();
    loop {
        let answered = writer.store.edits_requests(run).await.unwrap_or_default();
        let requests: Vec<&EditsRequest> = answered.iter().map(|stored| &stored.request).collect();
        let now = Instant::now();
        wanted_until.retain(|_, until| *until > now);
        for request in &requests {
            wanted_until.insert(request.package.clone(), now + EDITS_REQUEST_LIFETIME);
        }

        let is_due = now >= next_read;
        let is_wanted = |source: &Arc<Source>| {
            let covers = |package: &Option<PackageId>| {
                package.is_none() || package.as_ref() == source.id.session.role.package()
            };
            let mut urgent = requests.iter().filter(|request| request.is_urgent);
            urgent.any(|request| covers(&request.package))
                || (is_due
                    && source.started.elapsed() >= READ_INTERVAL / 2
                    && wanted_until.keys().any(covers))
        };
        let editors = state.editors.lock().clone();
        let sources = editors.iter().filter_map(Weak::upgrade).filter(is_wanted);
        let (found, cpu_time) = read_all(sources.collect()).await;
        if is_due {
            next_read = Instant::now() + READ_INTERVAL.max(cpu_time * PAUSE_FACTOR);
        }

        let batch = LiveBatch {
            answered,
            ..LiveBatch::default()
        };
        store_changes(writer, &mut published, found, batch).await;
        if wanted_until.is_empty() {
            subscription.changed().await;
        } else {
            let pause = next_read.saturating_duration_since(Instant::now());
            subscription.wait(pause).await;
        }
    }
}

/// Returns the edits of each source that could be read, and the processor time that this took.
async fn read_all(sources: Vec<Arc<Source>>) -> (Vec<(Weak<Source>, Edits)>, Duration) {
    // Only weak references are kept meanwhile, so that it is known afterwards which have ended.
    let readers: Vec<_> = sources
        .into_iter()
        .filter_map(|source| Some((Arc::downgrade(&source), source.edit_reader.get()?.clone())))
        .collect();
    if readers.is_empty() {
        return Default::default();
    }
    let cpu_time = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default();
    let read = move || {
        let began = cpu_time();
        let found = readers
            .into_iter()
            .filter_map(|(source, read)| Some((source, read.lock()()?)))
            .collect();
        (found, cpu_time().saturating_sub(began))
    };
    tokio::task::spawn_blocking(read).await.unwrap_or_default()
}

/// Stores the edits that differ from the stored ones, and removes those of sources that have ended.
async fn store_changes(
    writer: &Writer<'_>,
    published: &mut Vec<PublishedEdits>,
    found: Vec<(Weak<Source>, Edits)>,
    mut batch: LiveBatch,
) {
    let mut updates = Vec::new();
    let mut owners = Vec::new();
    for (source, edits) in found {
        // The worktree of a source that has ended may hold the files of another attempt by now.
        let Some(id) = source.upgrade().map(|source| source.id.clone()) else {
            continue;
        };
        let digest = Digest::of(edits.patch());
        let is_unchanged = match published.iter().find(|old| old.source.ptr_eq(&source)) {
            Some(old) => old.digest == digest,
            None => edits.file_count == 0,
        };
        if !is_unchanged {
            owners.push((source, digest));
            updates.push(LiveUpdate {
                source: id,
                content: LiveContent::Edits(edits),
            });
        }
    }
    let outdated = published.extract_if(.., |old| {
        old.source.strong_count() == 0 || owners.iter().any(|(new, _)| new.ptr_eq(&old.source))
    });
    batch.removed.extend(outdated.map(|old| old.key));
    if updates.is_empty() && batch.removed.is_empty() && batch.answered.is_empty() {
        return;
    }
    let keys = writer.write(updates, batch).await;
    for ((source, digest), key) in owners.into_iter().zip(keys) {
        published.push(PublishedEdits {
            source,
            key,
            digest,
        });
    }
}
