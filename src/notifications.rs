//! Connects the runs of this process to the command in `$ROPEWALK_NOTIFY` and to the webhooks.

use std::sync::{Arc, OnceLock};

use ropewalk_notify::{Dispatcher, Notifier};
use ropewalk_sandbox::current_exe_path;
use ropewalk_store::Store;

use crate::output;

/// All the runs of a process share one dispatcher, and so one sender process.
static DISPATCHER: OnceLock<Arc<Dispatcher>> = OnceLock::new();

/// Returns the observer that sends a supervisor's notifications.
pub fn notifier(store: &Store) -> Notifier {
    let warn = |problem: &str| output::status(&format!("note: {problem}"));
    let start = || Arc::new(Dispatcher::start(store.clone(), current_exe_path(), warn));
    Notifier::new(DISPATCHER.get_or_init(start).clone())
}

/// Call this before the process exits, so that no notification is lost.
pub async fn flush() {
    if let Some(dispatcher) = DISPATCHER.get() {
        dispatcher.flush().await;
    }
}
