//! Reads the history of a commit.

use ropewalk_types::{CommitId, RepoPath};

use crate::Repository;
use crate::error::Result;

/// A past commit that has exactly one parent.
#[derive(Debug, Clone)]
pub struct HistoryCommit {
    /// The commit itself.
    pub commit: CommitId,
    /// Its only parent.
    pub parent: CommitId,
    /// The whole commit message, without surrounding white space.
    pub message: String,
}

impl Repository {
    /// Lists the commits that are reachable from `tip`, newest first. Merge commits and root
    /// commits are left out.
    pub fn non_merge_commits(
        &self,
        tip: &CommitId,
        max_commits: u32,
    ) -> Result<Vec<HistoryCommit>> {
        let log = self.git().text(&[
            "log",
            "--format=%H%n%P%n%B",
            "--no-show-signature",
            "--encoding=UTF-8",
            "-z",
            "--min-parents=1",
            "--max-parents=1",
            &format!("--max-count={max_commits}"),
            tip.as_str(),
            "--",
        ])?;
        let parse = |entry: &str| {
            let mut parts = entry.splitn(3, '\n');
            Some(HistoryCommit {
                commit: CommitId::from_hex(parts.next()?),
                parent: CommitId::from_hex(parts.next()?),
                message: parts.next()?.trim().to_owned(),
            })
        };
        Ok(log.split_terminator('\0').filter_map(parse).collect())
    }

    /// Returns the subjects of up to `max_commits` commits, from `commit` along its first parents.
    /// The list ends early where the history of a shallow clone ends.
    pub fn recent_subjects(&self, commit: &CommitId, max_commits: usize) -> Result<Vec<String>> {
        let mut subjects = Vec::new();
        let mut next = Some(commit.clone());
        while subjects.len() < max_commits
            && let Some(commit) = next
            && self.has_commit(&commit)?
        {
            let message = self.message_of(&commit)?;
            subjects.push(message.lines().next().unwrap_or_default().to_owned());
            next = self.parent_of(&commit)?;
        }
        Ok(subjects)
    }

    /// Returns the paths that each of the latest commits changed, newest first, following first
    /// parents.
    ///
    /// The list ends early where the history of a shallow or partial clone ends, rather than
    /// fetching more.
    pub fn recent_changes(
        &self,
        commit: &CommitId,
        max_commits: usize,
    ) -> Result<Vec<Vec<RepoPath>>> {
        let mut recent = Vec::new();
        let mut commit = commit.clone();
        while recent.len() < max_commits
            && let Some(parent) = self.parent_of(&commit)?
            && self
                .objects
                .contains(self.objects.parse_id(parent.as_str())?)?
            && self.objects.contains(self.tree_of(&parent)?)?
        {
            match self.changes(&parent, &commit) {
                Ok(changes) => recent.push(changes.into_iter().map(|change| change.path).collect()),
                Err(error) if error.is_refusal() => break,
                Err(error) => return Err(error),
            }
            commit = parent;
        }
        Ok(recent)
    }
}
