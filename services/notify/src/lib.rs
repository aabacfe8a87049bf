//! Tells the user when a run has finished, has halted or needs them.
//!
//! A [`Notifier`] observes runs, and passes each [`Notification`] to a [`NotificationSink`]. The
//! [`Dispatcher`] is the sink for the command in `$ROPEWALK_NOTIFY` and for the tenants' webhooks.
//! It leaves the sending to a separate process, so a slow receiver delays neither a run nor the
//! exit of the command that drove the run.

mod command;
mod dispatcher;
mod error;
mod notification;
mod notifier;
mod receiver;
mod sender_process;
mod slack;
mod webhook;

pub use dispatcher::Dispatcher;
pub use error::SendError;
pub use notification::{Notification, NotificationEvent};
pub use notifier::{NotificationSink, Notifier};
pub use receiver::Receiver;
pub use sender_process::run_sender_if_requested;
