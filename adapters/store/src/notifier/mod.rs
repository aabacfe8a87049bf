//! Wakes the processes that wait for something in the store to change.
//!
//! A notification carries no data: the subscriber reads the store again to see what changed.
//! PostgreSQL delivers notifications with `LISTEN` and `NOTIFY`. SQLite has nothing of the kind, so
//! its subscribers listen on Unix sockets in the state directory.

mod postgres;
mod sockets;

use std::sync::Arc;
use std::time::Duration;

use ropewalk_topology::RunId;
use tokio::sync::Notify;
use tokio::task::JoinSet;

pub(crate) use self::postgres::SharedListener;
use self::sockets::{Socket, SocketDirectory};
use crate::Store;

/// The longest that a subscriber waits. A notification is lost if its sender is killed right after
/// committing, or if the connection to PostgreSQL breaks without being closed.
const LOST_NOTIFICATION_TIMEOUT: Duration = Duration::from_secs(5);

/// The longest that a subscriber waits if it could not create its sockets, as on a file system that
/// does not support them.
const NO_SOCKET_TIMEOUT: Duration = Duration::from_millis(50);

/// A part of the store whose changes can be waited for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum NotificationTopic {
    /// A run was queued, released by its daemon, or set aside.
    Queue,
    /// The queue was paused.
    Pause,
    /// A forge has sent a webhook.
    Webhook,
    /// A request was posted to the run's mailbox, or removed from it.
    Mailbox(RunId),
    /// Events were appended to the run's log.
    Log(RunId),
    /// The run's live output or edits have changed, or a request for edits was answered.
    Live(RunId),
    /// A reader has asked for the edits of the run's agents.
    EditsRequests(RunId),
}

impl NotificationTopic {
    /// The payload of a PostgreSQL notification, and the prefix of a socket's name. The queue's key
    /// is empty so that version 0.1, which has no other topic, can share the store.
    fn key(&self) -> String {
        match self {
            Self::Queue => String::new(),
            Self::Pause => "pause-".to_owned(),
            Self::Webhook => "webhook-".to_owned(),
            Self::Mailbox(run) => format!("mailbox-{run}-"),
            Self::Log(run) => format!("log-{run}-"),
            Self::Live(run) => format!("live-{run}-"),
            Self::EditsRequests(run) => format!("edits-{run}-"),
        }
    }
}

/// Receives the notifications of some [`NotificationTopic`]s, from this process and from others.
///
/// Subscribe first and read the store afterwards, so that no change can fall between the two.
pub struct Subscription {
    wake_up: Arc<Notify>,
    longest_wait: Duration,
    /// Dropping the set stops the tasks that receive the notifications.
    _receivers: JoinSet<()>,
    _sockets: Vec<Socket>,
}

impl Subscription {
    /// Waits until a topic may have changed since the last call. It also returns after a few
    /// seconds without a notification, in case one was lost.
    pub async fn changed(&mut self) {
        self.wait(LOST_NOTIFICATION_TIMEOUT).await;
    }

    /// Like [`Self::changed`], but returns after `timeout` at the latest.
    pub async fn wait(&mut self, timeout: Duration) {
        let timeout = timeout.min(self.longest_wait);
        _ = tokio::time::timeout(timeout, self.wake_up.notified()).await;
    }
}

impl Store {
    /// Starts to receive the notifications of `topics`. It must be called inside a Tokio runtime.
    pub fn subscribe(&self, topics: &[NotificationTopic]) -> Subscription {
        let keys: Vec<String> = topics.iter().map(NotificationTopic::key).collect();
        let wake_up = Arc::new(Notify::new());
        let mut receivers = JoinSet::new();
        let mut sockets = Vec::new();
        let mut longest_wait = Duration::MAX;
        if let Some(options) = self.database.postgres_options() {
            receivers.spawn(self.listener.forward(options, keys, wake_up.clone()));
        } else {
            match SocketDirectory::bind_all(&self.state_dir, &keys) {
                Ok(bound) => sockets = bound,
                Err(error) => {
                    tracing::debug!(%error, "cannot create a socket for notifications");
                    longest_wait = NO_SOCKET_TIMEOUT;
                }
            }
        }
        for socket in &sockets {
            receivers.spawn(socket.forward(wake_up.clone()));
        }
        Subscription {
            wake_up,
            longest_wait,
            _receivers: receivers,
            _sockets: sockets,
        }
    }

    /// Wakes the topic's subscribers. Call it after the change has been committed. A failure is
    /// ignored, because subscribers do not wait for ever.
    pub async fn notify(&self, topic: NotificationTopic) {
        if self.is_shared() {
            _ = postgres::notify(&self.database, &topic.key()).await;
        } else if let Ok(directory) = SocketDirectory::open(&self.state_dir) {
            directory.notify(&topic.key());
        }
    }
}
