//! Describes the queue.

use ropewalk_render::{run_table, timestamp};
use ropewalk_runs::QueueStatus;
use ropewalk_topology::text;

/// Returns what `ropewalk queue` prints.
pub fn status_text(status: &QueueStatus) -> String {
    let mut lines = Vec::new();
    match status.pause {
        None => lines.push("The queue is not paused.".to_owned()),
        Some(pause) => {
            let since = timestamp(pause.since_ms);
            lines.push(format!(
                "The queue is paused, since {since}. `ropewalk queue resume` lets the daemons go on."
            ));
            if pause.interrupts_runs {
                let line = "Runs that were under way are interrupted. \
                            `ropewalk diff RUN --package ID` shows an agent's edits.";
                lines.push(line.to_owned());
            }
        }
    }
    lines.push(match status.daemons {
        0 => "No daemon is running. `ropewalk serve` starts one.".to_owned(),
        daemons => format!(
            "{} can drive {} at once.",
            text::count(daemons as usize, "daemon"),
            text::count(status.slots as usize, "run")
        ),
    });
    lines.push(format!(
        "Runs: {} running, {} queued, {} set aside.",
        status.running, status.queued, status.set_aside
    ));

    let mut text = lines.join("\n") + "\n";
    if !status.runs.is_empty() {
        // Every one of these runs has a state in the queue, so its claim is never asked about.
        text += &format!("\n{}", run_table(&status.runs, |_| false));
    }
    let total = status.running + status.queued + status.set_aside;
    if let more @ 1.. = total.saturating_sub(status.runs.len() as u64) {
        text += &format!("and {more} more, which `ropewalk ui` lists\n");
    }
    text
}
