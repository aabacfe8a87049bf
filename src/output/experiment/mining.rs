//! The messages that are shown while a suite of tasks is mined from a repository's history.

use ropewalk_experiment::{MinedTask, MiningOutcome, TaskMiner};
use ropewalk_render::escape_line;
use ropewalk_topology::text;

/// Says whether one commit became a task, and if not, why it was dropped.
pub fn mining_outcome(outcome: &MiningOutcome) -> String {
    match outcome {
        MiningOutcome::Kept(task) => format!("{}  {}", task.name, commit_line(task)),
        MiningOutcome::Dropped {
            task,
            reason: why,
            run,
        } => {
            let mut reason = escape_line(why);
            if let Some(run) = run {
                reason += &format!(" (run {})", run.short());
            }
            format!("dropped   {}\n          {reason}", commit_line(task))
        }
    }
}

fn commit_line(task: &MinedTask) -> String {
    let goal = escape_line(text::first_line(&task.goal, 60));
    format!("{:.10} {goal}", task.commit)
}

/// Summarizes the mined suite, and shows the commands that run it.
pub fn suite_summary(miner: &TaskMiner, dropped: usize) -> String {
    match (miner.tasks().len(), dropped) {
        (0, 0) => {
            "No commit changed both test files and other files, so there is no suite.\n".to_owned()
        }
        (0, _) => format!(
            "{} dropped and none kept, so there is no suite. `ropewalk log RUN --full` has the \
             tests' output.\n",
            text::count(dropped, "commit")
        ),
        (kept, _) => format!(
            "{} kept, and {} dropped.\n  ropewalk experiment {}  # add your arms first\n  \
             ropewalk experiment {}  # the planner's split against one agent\n  \
             ropewalk experiment {}  # the authors' patches against no fix\n",
            text::count(kept, "task"),
            text::count(dropped, "commit"),
            escape_line(miner.suite_file().display()),
            escape_line(miner.planner_file().display()),
            escape_line(miner.controls_file().display()),
        ),
    }
}
