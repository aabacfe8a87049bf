//! Reads what the repository has set up for a CLI, and tells the user what is not used.

use ropewalk_agent_clis::{RepositoryFiles, RepositorySetup};
use ropewalk_git::{EntryKind, FinalSymlink, Repository};
use ropewalk_topology::{CommitId, RepoPath, Role, text};

use super::CliAgent;
use crate::agents::invocation::AgentInvocation;
use crate::error::Error;

/// A larger settings file is treated as one that cannot be parsed.
const MAX_FILE_BYTES: usize = 1 << 20;
/// The most entries that are listed in one directory.
const MAX_ENTRIES: usize = 500;
const MAX_LISTED: usize = 10;

impl CliAgent<'_> {
    /// The settings are read at the run's base, so that no agent can change them for another.
    pub(super) async fn repository_setup(
        &self,
        invocation: &AgentInvocation<'_>,
    ) -> Result<RepositorySetup, Error> {
        let AgentInvocation { context, role, .. } = invocation;
        let cli = self.cli;
        let commit = context.base.commit.clone();
        // A hook may run a script that a worker has edited, and could then tell the agent that
        // judges the work what to say.
        let judges_work = matches!(
            role,
            Role::Reviewer(_) | Role::Comparer(_) | Role::Judge | Role::Manager
        );
        let runs_hooks = self.agent.hooks && !judges_work;
        let reading = context
            .git(move |git| Ok(cli.repository_setup(&CommitFiles { git, commit }, runs_hooks)));
        let setup = reading.await?;

        let program = cli.program();
        let mut notices = Vec::new();
        if !setup.ignored.is_empty() {
            let ignored = text::list(&setup.ignored, MAX_LISTED);
            notices.push(format!(
                "{program} ignores these settings of the repository: {ignored}"
            ));
        }
        if !setup.ignored_hooks.is_empty() && !self.agent.hooks {
            notices.push(format!(
                "{program} ignores the repository's hooks in {}; give the agent `hooks = true` to \
                 run them",
                text::list(&setup.ignored_hooks, MAX_LISTED)
            ));
        }
        for notice in notices.iter().map(|notice| context.redact(notice)) {
            if !context.journal.read(|run| run.notices().contains(&notice)) {
                context.journal.record_notice(role, notice)?;
            }
        }
        Ok(setup)
    }
}

/// The files of one commit. A file that git cannot read counts as missing, because the same failure
/// has already kept the worktree from being made.
struct CommitFiles<'a> {
    git: &'a Repository,
    commit: CommitId,
}

impl CommitFiles<'_> {
    fn resolve(&self, path: &str) -> Option<(RepoPath, EntryKind)> {
        let Self { git, commit } = self;
        let path = RepoPath::from_bytes(path);
        let path = git
            .resolve_symlinks(commit, &path, FinalSymlink::Follow)
            .ok()??;
        let kind = git.kind_at(commit, &path).ok()??;
        Some((path, kind))
    }
}

impl RepositoryFiles for CommitFiles<'_> {
    fn exists(&self, path: &str) -> bool {
        self.resolve(path).is_some()
    }

    fn read(&self, path: &str) -> Option<String> {
        let content = self
            .git
            .read_file(&self.commit, &self.resolve(path)?.0)
            .ok()??;
        let content = String::from_utf8(content).ok();
        Some(
            content
                .filter(|text| text.len() <= MAX_FILE_BYTES)
                .unwrap_or_default(),
        )
    }

    fn list(&self, directory: &str) -> Vec<String> {
        let Some((directory, EntryKind::Directory)) = self.resolve(directory) else {
            return Vec::new();
        };
        let entries = self.git.children(&self.commit, Some(&directory));
        let entries = entries.into_iter().flatten().take(MAX_ENTRIES);
        entries
            .filter_map(|(path, _)| String::from_utf8(path.file_name().to_vec()).ok())
            .collect()
    }
}
