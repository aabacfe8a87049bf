//! Stops an agent's program that makes tool calls but no progress.

use ropewalk_topology::AgentOutcome;
use ropewalk_topology::TranscriptEntry;
use ropewalk_topology::agent::ToolCallMonitor;
use ropewalk_worktrees::{CapturedChange, CommitTime, Worktree};
use tokio::sync::watch;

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
            let mut known_tree = None;
            loop {
                // This cannot fail, because `monitor` is a sender.
                _ = repeats.changed().await;
                let termination = repeats.borrow_and_update().termination();
                let captured = worktree.capture("Work in progress", CommitTime { seconds: 0 });
                let has_changed = match captured.await {
                    Ok(CapturedChange::Unchanged) => known_tree.take().is_some(),
                    Ok(CapturedChange::Changed { snapshot, .. }) => {
                        known_tree.replace(snapshot.tree) != known_tree
                    }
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
