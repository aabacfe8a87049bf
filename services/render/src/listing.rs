//! The table that lists runs.

use std::time::{Duration, UNIX_EPOCH};

use indicatif::HumanDuration;
use ropewalk_store::{QueueState, RunEntry, RunSummary, now_ms};
use ropewalk_topology::{RunId, text};

use crate::escape::escape_line;
use crate::time::duration;

/// Formats one line for each run. `is_claimed` says whether a process is driving a run.
pub fn run_table(runs: &[RunEntry], is_claimed: impl Fn(&RunId) -> bool) -> String {
    if runs.is_empty() {
        return "No runs yet. `ropewalk demo` makes one.\n".to_owned();
    }
    runs.iter()
        .map(|entry| run_line(&entry.summary, &run_state(entry, &is_claimed)))
        .collect()
}

fn run_line(summary: &RunSummary, state: &str) -> String {
    let created_at = UNIX_EPOCH + Duration::from_millis(summary.created_at_ms);
    let age = format!(
        "{:#} ago",
        HumanDuration(created_at.elapsed().unwrap_or_default())
    );
    let mut goal = escape_line(text::first_line(&summary.goal, 60));
    if let (Some(parent), Some(total)) = (&summary.parent, summary.total_cost) {
        goal += &format!(" (after {}; {total} in all)", parent.short());
    }
    format!(
        "{}  {state:<12} {age:>8} {:>7} {:>8}  {goal}\n",
        summary.run.short(),
        duration(elapsed_ms(summary, state)),
        summary.cost
    )
}

/// Returns a run's wall time. While the run is running, this includes the time since its last
/// event. `run_state` is the result of [`run_state`].
pub fn elapsed_ms(summary: &RunSummary, state: &str) -> u64 {
    match summary.last_at_ms {
        Some(last_at_ms) if state == QueueState::Running.name() => {
            summary.wall_ms + now_ms().saturating_sub(last_at_ms)
        }
        _ => summary.wall_ms,
    }
}

/// Names a run's state: its state in the queue if it has one, otherwise its verdict, and otherwise
/// `running`, `drafted` or `interrupted`.
pub fn run_state(entry: &RunEntry, is_claimed: impl Fn(&RunId) -> bool) -> String {
    let summary = &entry.summary;
    match (&entry.queue_state, summary.verdict) {
        (Some(queue_state), _) => queue_state.name().to_owned(),
        (None, Some(verdict)) => verdict.to_string(),
        (None, None) if is_claimed(&summary.run) => "running".to_owned(),
        (None, None) if summary.drafted => "drafted".to_owned(),
        (None, None) => "interrupted".to_owned(),
    }
}
