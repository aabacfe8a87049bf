//! The background tasks that wait for something outside the lead, and tell the lead by a message.
//! Two more tasks store the live state and the heartbeat.

use std::sync::Arc;
use std::time::Duration;

use ractor::ActorRef;
use ropewalk_store::{NotificationTopic, Store, StoreError};
use ropewalk_topology::RunId;
use tokio::task::JoinSet;
use tracing::Instrument;

use super::Message;
use super::heartbeat::store_heartbeats;
use super::requests::read_mailbox;
use crate::context::Context;
use crate::error::Error;
use crate::journal::Journal;

/// How long an event waits for a commit if no actor needs it to be durable sooner. The events of
/// that time share one commit.
const COMMIT_DELAY: Duration = Duration::from_millis(100);

/// Starts the tasks. They run until the returned set is dropped, or until the store fails.
pub(super) fn spawn(lead: &ActorRef<Message>, context: &Context, store: &Store) -> JoinSet<()> {
    let lead = lead.clone();
    let journal = context.journal.clone();
    let live_state = context.live_state.clone();
    let store = store.clone();
    let mut tasks = JoinSet::new();
    let live_store = store.clone();
    tasks.spawn(async move { live_state.publish(&live_store).await }.in_current_span());
    let heartbeat_journal = journal.clone();
    tasks.spawn(async move { store_heartbeats(&heartbeat_journal).await }.in_current_span());
    let listen = async move {
        let claim = journal.claim();
        let error = tokio::select! {
            Err(error) = forward_requests(&lead, &store, claim.run()) => error,
            Err(error) = commit_events(&lead, &journal) => error,
            () = claim.ended() => StoreError::LeaseEnded(claim.run().clone()).into(),
        };
        _ = lead.cast(Message::StoreFailed(error));
    };
    tasks.spawn(listen.in_current_span());
    tasks
}

/// Sends the lead the contents of the run's mailbox whenever they change.
async fn forward_requests(
    lead: &ActorRef<Message>,
    store: &Store,
    run: &RunId,
) -> Result<(), Error> {
    let mut mailbox = store.subscribe(&[NotificationTopic::Mailbox(run.clone())]);
    let mut last_sent = Vec::new();
    loop {
        let requests = read_mailbox(store, run).await?;
        if requests != last_sent {
            last_sent.clone_from(&requests);
            _ = lead.cast(Message::Requests(requests));
        }
        mailbox.changed().await;
    }
}

/// Commits shortly after an event has been recorded, and then tells the lead.
async fn commit_events(lead: &ActorRef<Message>, journal: &Arc<Journal>) -> Result<(), Error> {
    let mut changes = journal.subscribe();
    loop {
        // The first commit covers the events that were recorded before the lead started.
        tokio::time::sleep(COMMIT_DELAY).await;
        changes.mark_unchanged();
        journal.sync().await?;
        _ = lead.cast(Message::EventsCommitted);
        changes.changed().await.map_err(Error::unexpected)?;
    }
}
