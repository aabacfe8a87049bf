//! `run_check`, `ask` and `abstain`, which every kind of agent has. The caller has validated and
//! authorized the call.

use ropewalk_git::EntryKind;
use ropewalk_topology::agent::{Question, Termination, ToolError, ToolErrorCode};
use ropewalk_topology::{CheckId, CommitId, RepoPath, Snapshot, text};

use super::invocation::AgentInvocation;
use crate::check_runner::CheckRunner;
use crate::context::Context;
use crate::error::{Abort, Error};

/// The agent's question, or its reason to abstain, goes into the report up to this length.
const MAX_EXPLANATION_BYTES: usize = 4000;

/// Why a tool call has no result.
pub(super) enum ToolFailure {
    /// The agent is told what was wrong with its call, and continues.
    Rejected(ToolError),
    /// The run is stopping, or Ropewalk itself has failed.
    Aborted(Abort),
}

/// Runs a check on `files` in a fresh worktree, and returns what the agent is shown. An output that
/// is longer than `max_output_bytes` loses its middle.
pub(super) async fn run_check(
    invocation: &AgentInvocation<'_>,
    check: &CheckId,
    files: &Snapshot,
    max_output_bytes: usize,
) -> Result<String, Abort> {
    let AgentInvocation { context, role, .. } = invocation;
    let checks = CheckRunner { context, role };
    let evidence = checks.evidence_for_agent(check, files).await?;
    let output = context.journal.artifact(evidence.output).await?;
    let mut text = format!("The {evidence}.\n");
    if !output.is_empty() {
        let output = text::excerpt(&String::from_utf8_lossy(&output), max_output_bytes);
        text += &text::fenced("Its output", &output);
    }
    Ok(text)
}

/// Returns the question that `ask` puts to the user. An approval covers single files, so `writes`
/// may name neither a pattern nor a directory of `commit`.
pub(super) async fn question(
    context: &Context,
    commit: &CommitId,
    question: &str,
    writes: &[String],
) -> Result<Question, ToolFailure> {
    let mut paths = Vec::new();
    for requested in writes {
        let Ok(path) = requested.parse::<RepoPath>() else {
            continue;
        };
        let kind = {
            let commit = commit.clone();
            let path = path.clone();
            context.git(move |git| git.kind_at(&commit, &path)).await?
        };
        if kind == Some(EntryKind::Directory) || requested.ends_with('/') || requested.contains('*')
        {
            let message = format!(
                "{path} is a folder or a pattern. Ask again, and name each file in writes."
            );
            return Err(ToolErrorCode::BadArguments.with_message(message).into());
        }
        paths.push(path);
    }
    Ok(Question {
        text: text::excerpt(question.trim(), MAX_EXPLANATION_BYTES),
        writes: paths,
    })
}

/// Returns how a session ends whose agent has called `abstain`.
pub(super) fn abstention(reason: &str) -> Termination {
    let reason = text::excerpt(reason.trim(), MAX_EXPLANATION_BYTES);
    Termination::Abstained { reason }
}

impl From<ToolError> for ToolFailure {
    fn from(error: ToolError) -> Self {
        Self::Rejected(error)
    }
}

impl From<Abort> for ToolFailure {
    fn from(abort: Abort) -> Self {
        Self::Aborted(abort)
    }
}

impl From<Error> for ToolFailure {
    fn from(error: Error) -> Self {
        Self::Aborted(error.into())
    }
}
