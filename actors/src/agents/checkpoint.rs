//! Saves a running agent's output and spending beside its worktree, and recovers them after the
//! supervisor has died.

use std::fs::File;
use std::io::Write;

use ropewalk_topology::{Agent, AgentOutcome, Cost, Event, RedactedOutput, Role};
use ropewalk_worktrees::Worktree;

use super::driver::AgentResult;
use super::usage_file::UsageFile;
use super::{driver_for, saved_conversation};
use crate::context::Context;
use crate::error::Error;

const OUTPUT_NOTE: &str = "output";
const CONCLUSION_NOTE: &str = "conclusion";
const ESTIMATE_NOTE: &str = "estimate";

/// After this much has been appended, the output is saved afresh, without its middle.
const MAX_APPENDED_BYTES: u64 = 256 << 10;

/// Keeps a copy of a running agent's output. A save usually writes only the bytes that are new.
pub(super) struct OutputCheckpoint<'a> {
    worktree: &'a Worktree,
    file: Option<File>,
    /// The length of the output when it was last saved whole.
    replaced_at: u64,
    saved_bytes: u64,
}

impl<'a> OutputCheckpoint<'a> {
    pub fn new(worktree: &'a Worktree) -> Self {
        Self {
            worktree,
            file: None,
            replaced_at: 0,
            saved_bytes: 0,
        }
    }

    pub fn save(&mut self, output: &RedactedOutput) {
        if output.len() == self.saved_bytes {
            return;
        }
        let is_appended = output.len() - self.replaced_at <= MAX_APPENDED_BYTES
            && (self.file.as_mut())
                .is_some_and(|file| file.write_all(&output.since(self.saved_bytes)).is_ok());
        if !is_appended {
            self.file = self.worktree.save_note(OUTPUT_NOTE, &output.so_far());
            self.replaced_at = output.len();
        }
        self.saved_bytes = output.len();
    }
}

/// Saves the cost to charge if the supervisor dies now. `None` means that the log is up to date.
pub(super) fn save_estimate(worktree: &Worktree, estimate: Option<Cost>) {
    let json = serde_json::to_vec(&estimate).unwrap_or_default();
    worktree.save_note(ESTIMATE_NOTE, &json);
}

/// Saves the outcome of an agent that has called `ask` or `abstain`, and is still running.
pub(super) fn save_conclusion(worktree: &Worktree, outcome: &AgentOutcome) {
    let json = serde_json::to_vec(outcome).unwrap_or_default();
    worktree.save_note(CONCLUSION_NOTE, &json);
}

/// Returns the result of an agent that was running in `worktree` when its supervisor died, and
/// records the spending that the log does not have yet.
pub(crate) async fn recover(
    context: &Context,
    role: &Role,
    agent: &Agent,
    worktree: &Worktree,
) -> Result<AgentResult, Error> {
    UsageFile::resume(context, role, worktree)?.finish()?;
    if let Ok(cost) = serde_json::from_slice(&worktree.note(ESTIMATE_NOTE)) {
        context.journal.record(role, Event::CostReported { cost })?;
        context.journal.sync().await?;
        save_estimate(worktree, None);
    }
    saved_conversation::save(context, role, agent, worktree).await?;
    let mut output = worktree.note(OUTPUT_NOTE);
    let outcome = match worktree.last_exit() {
        Some(exit) => driver_for(agent).outcome_after_crash(exit),
        None => {
            output.extend(b"\n[the supervisor died here]\n");
            AgentOutcome::Interrupted
        }
    };
    let outcome = serde_json::from_slice(&worktree.note(CONCLUSION_NOTE)).unwrap_or(outcome);
    Ok(AgentResult::without_answer(outcome, output))
}
