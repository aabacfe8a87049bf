//! Runs the plan's `format` command on a package's change.
//!
//! The formatter gets a worktree of its own. So it works the same for every kind of agent, and its
//! edits are never mistaken for the agent's.

use ropewalk_git::CapturedChange;
use ropewalk_topology::{CommitId, Exit, RepoPath, Snapshot, text};
use ropewalk_worktrees::{CommandInput, Shell, Worktree, WorktreeCommand};

use super::action_executor::PackageSession;
use super::attempt::Launch;
use crate::context::WorktreeOutcome;
use crate::error::Abort;

/// How every notice about the formatter begins.
const NOTICE_PREFIX: &str = "`format` failed";
/// A formatter that is broken fails for every package, so only the first failures are reported.
const MAX_NOTICES: usize = 3;

impl PackageSession {
    /// Returns a child of `files` with the formatter's edits to the paths that the package may
    /// change. Returns `None` if there is no formatter, or no such edit.
    ///
    /// A formatter that fails does not fail the attempt, because the cause may lie in any file of
    /// the repository. The change then stays as the agent wrote it, and the checks decide.
    pub async fn format(&self, files: &CommitId) -> Result<Option<Snapshot>, Abort> {
        let Some(script) = self.context.plan().format.clone() else {
            return Ok(None);
        };
        match self.format_in_new_worktree(&script, files).await {
            // The attempt of a cancelled or halted run has to end. If the run was only interrupted,
            // the attempt stays open, and is formatted when the run is resumed.
            Err(Abort::Stopped) if self.read(|run| run.stop_reason().is_some()) => Ok(None),
            outcome => outcome,
        }
    }

    async fn format_in_new_worktree(
        &self,
        script: &str,
        files: &CommitId,
    ) -> Result<Option<Snapshot>, Abort> {
        let Self { context, role, .. } = self;
        let name = format!("format-{}", self.launch_name(Launch::Current));
        let writable = self.read(|run| run.allowlist(&self.package).writable());
        let worktree = match context
            .create_worktree(role, &name, files, &writable)
            .await?
        {
            WorktreeOutcome::Ready(worktree) => scopeguard::guard(worktree, Worktree::discard),
            WorktreeOutcome::SetupFailed(failure) => return self.give_up(&failure.to_string()),
        };
        let (mut exit, mut output) = self.run_formatter(script, &worktree).await?;
        // Some tools, such as pre-commit, exit with 1 to say that they have corrected a file.
        if exit == Exit::Code(1) {
            (exit, output) = self.run_formatter(script, &worktree).await?;
        }
        if exit != Exit::SUCCESS {
            let last_line = output.trim().lines().last();
            let detail = last_line.map(|line| format!(": {}", text::first_line(line, 200)));
            return self.give_up(&format!("it {exit}{}", detail.unwrap_or_default()));
        }
        match worktree.capture("Format", context.commit_time).await? {
            CapturedChange::Changed { snapshot, .. }
            | CapturedChange::InSubmodule {
                rest: Some(snapshot),
                ..
            } => self.keep_allowed_edits(files, snapshot.commit).await,
            CapturedChange::Unchanged | CapturedChange::InSubmodule { .. } => Ok(None),
            CapturedChange::Secret { name, path } => {
                self.give_up(&format!("it wrote the secret {name} to {path}"))
            }
            CapturedChange::Refused { cause, .. } => self.give_up(&cause),
        }
    }

    /// Returns how the formatter ended, and its redacted output.
    async fn run_formatter(
        &self,
        script: &str,
        worktree: &Worktree,
    ) -> Result<(Exit, String), Abort> {
        let context = &self.context;
        let plan = context.plan();
        let mut output = context.output_buffer();
        let command = WorktreeCommand {
            script,
            shell: Shell::Strict,
            stdin: CommandInput::default(),
            env: self.agent_variables(),
            grants: &plan.sandbox,
            timeout: plan.limits.timeout(),
            stop: &context.stop,
            output: &mut |_, bytes| output.push(bytes),
            home_files: Vec::new(),
            service: None,
        };
        // A formatter would fail on a read-only file, and its edits there are dropped anyway.
        match worktree.run_unprotected(command).await? {
            Exit::Stopped => Err(Abort::Stopped),
            exit => Ok((exit, String::from_utf8_lossy(&output.finish()).into_owned())),
        }
    }

    async fn keep_allowed_edits(
        &self,
        files: &CommitId,
        formatted: CommitId,
    ) -> Result<Option<Snapshot>, Abort> {
        let context = &self.context;
        let from = files.clone();
        let to = formatted.clone();
        let changes = context.git(move |git| git.changes(&from, &to)).await?;
        let allowed: Vec<RepoPath> = self.read(|run| {
            let allowlist = run.allowlist(&self.package);
            let paths = changes.into_iter().map(|changed| changed.path);
            paths.filter(|path| allowlist.allows(path)).collect()
        });
        if allowed.is_empty() {
            return Ok(None);
        }
        let files = files.clone();
        let time = context.commit_time;
        let picked =
            context.git(move |git| git.pick_paths(&files, &formatted, &allowed, "Format", time));
        Ok(Some(picked.await?))
    }

    /// Tells the user why this change is not formatted.
    fn give_up(&self, cause: &str) -> Result<Option<Snapshot>, Abort> {
        let earlier = self.read(|run| {
            let notices = run.notices().iter();
            notices
                .filter(|text| text.starts_with(NOTICE_PREFIX))
                .count()
        });
        let text = if earlier < MAX_NOTICES {
            let package = &self.package;
            format!("{NOTICE_PREFIX} for {package}, so its change is not formatted: {cause}")
        } else {
            format!("{NOTICE_PREFIX} for more packages, which are not named here")
        };
        if earlier <= MAX_NOTICES {
            let journal = &self.context.journal;
            journal.record_notice(&self.role, self.context.redact(&text))?;
        }
        Ok(None)
    }
}
