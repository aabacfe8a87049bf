//! Stops an agent's program that makes tool calls but no progress.

use std::mem;
use std::sync::Arc;

use parking_lot::Mutex;
use ropewalk_topology::AgentOutcome;
use ropewalk_topology::TranscriptEntry;
use ropewalk_topology::agent::ToolCallMonitor;
use ropewalk_worktrees::Worktree;
use tokio::sync::watch;
use tokio::task::spawn_blocking;

/// Follows the tool calls of one launch.
#[derive(Default)]
pub(super) struct ProgressWatch(watch::Sender<ToolCallMonitor>);

impl ProgressWatch {
    /// Takes the next entry of the launch's transcript.
    pub fn observe(&self, entry: &TranscriptEntry) {
        self.0.send_if_modified(|monitor| {
            monitor.observe(entry);
            matches!(entry, TranscriptEntry::ToolResult { .. }) && monitor.needs_file_check()
        });
    }

    /// Returns a future that gives the agent's outcome once the agent has to be stopped. The
    /// worktree is read only after a call that looks like a repeat.
    pub fn wait_for_stop<'a>(
        &self,
        worktree: &'a Worktree,
    ) -> impl Future<Output = AgentOutcome> + use<'a> {
        let monitor = self.0.clone();
        let mut repeats = monitor.subscribe();
        async move {
            let read_fingerprint = Arc::new(Mutex::new(worktree.fingerprint_reader()));
            let mut known_fingerprint = 0;
            loop {
                // This cannot fail, because `monitor` is a sender.
                _ = repeats.changed().await;
                let termination = repeats.borrow_and_update().termination();
                let read = read_fingerprint.clone();
                let has_changed = match spawn_blocking(move || read.lock()()).await {
                    Ok(Some(new)) => mem::replace(&mut known_fingerprint, new) != new,
                    // Files that cannot be compared are no reason to stop the agent.
                    _ => true,
                };
                if has_changed {
                    monitor.send_if_modified(|monitor| {
                        monitor.note_files_changed();
                        false
                    });
                } else if let Some(termination) = termination {
                    return AgentOutcome::Stopped(termination);
                }
            }
        }
    }
}
