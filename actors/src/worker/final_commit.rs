//! Makes the commit of a finished attempt: formats the change, and gives it its message.

use std::sync::Arc;

use ropewalk_topology::{AgentOutcome, Attempt, CaptureResult, Change, PackagePhase, prompts};

use super::action_executor::PackageSession;
use super::attempt::Launch;
use crate::agents::AgentResult;
use crate::error::{Abort, Error};

/// How many commits are read for examples of the repository's style.
const EXAMPLE_COMMITS: usize = 12;

impl PackageSession {
    /// Returns the section of the prompt that asks the agent for a commit subject. It is empty if
    /// the agent is not asked.
    pub async fn subject_request(&self) -> Result<String, Error> {
        if !self.read(|run| run.asks_for_subject(&self.package)) {
            return Ok(String::new());
        }
        let base = self.context.base.commit.clone();
        let recent = self
            .context
            .git(move |git| git.recent_subjects(&base, EXAMPLE_COMMITS));
        Ok(prompts::subject_request(&recent.await?))
    }

    /// Formats and describes the change of an agent that has finished. Any other capture is
    /// returned as it is.
    pub async fn finish_capture(
        &self,
        capture: CaptureResult,
        result: &AgentResult,
    ) -> Result<CaptureResult, Abort> {
        let mut change = match capture {
            CaptureResult::Change(change)
                if result.outcome == AgentOutcome::Done && !change.paths.is_empty() =>
            {
                change
            }
            other => return Ok(other),
        };
        if let Some(formatted) = Box::pin(self.format(&change.snapshot.commit)).await? {
            let from_formatted = Attempt {
                start: change.start.clone(),
                worktree: formatted.commit,
            };
            change = match self.capture_snapshot(&from_formatted, None).await? {
                CaptureResult::Change(change) if !change.paths.is_empty() => change,
                // The formatter has undone all of the agent's edits.
                other => return Ok(other),
            };
        }
        let change = self.with_final_message(change, &result.answer).await?;
        Ok(CaptureResult::Change(change))
    }

    async fn with_final_message(
        &self,
        mut change: Arc<Change>,
        answer: &str,
    ) -> Result<Arc<Change>, Error> {
        let context = &self.context;
        // An agent that only corrects its earlier edits often does not repeat its proposal.
        let answer = context.redact(&format!("{}\n{answer}", self.answer_to_kept_edits()));
        let message =
            self.read(|run| run.final_commit_message(&self.package, &answer, &change.paths));
        let files = change.snapshot.commit.clone();
        let start = change.start.clone();
        let time = context.commit_time;
        let commit = context.git(move |git| git.commit_files_of(&files, &start, &message, time));
        Arc::make_mut(&mut change).snapshot = commit.await?;
        let name = self.launch_name(Launch::Current);
        context.journal.share_commit(&name, &change.snapshot.commit);
        Ok(change)
    }

    /// Returns the last words of the previous attempt, if this attempt started from its edits.
    fn answer_to_kept_edits(&self) -> String {
        let answer = self.read(|run| {
            let state = run.role_state(&self.role)?;
            match &state.phase {
                PackagePhase::Running(attempt) if attempt.worktree != attempt.start => {
                    state.summary.clone()
                }
                _ => None,
            }
        });
        answer.unwrap_or_default()
    }
}
