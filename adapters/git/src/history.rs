//! Reads the history of a commit.

use ropewalk_types::{CommitId, RepoPath};

use crate::Repository;
use crate::error::Result;
use crate::objects::commit_headers;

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

    /// Returns the subjects among the latest `max_commits` commits of one line of history, which
    /// ends early in a shallow clone. At a merge commit, whose subject says nothing about how
    /// people write theirs, it follows the branch that was merged.
    pub fn recent_subjects(&self, commit: &CommitId, max_commits: usize) -> Result<Vec<String>> {
        let mut subjects = Vec::new();
        let mut next = Some(commit.clone());
        for _ in 0..max_commits {
            let commit = match next {
                Some(commit) if self.has_commit(&commit)? => commit,
                _ => break,
            };
            let id = self.objects.parse_id(commit.as_str())?;
            let mut parents: Vec<String> = self
                .objects
                .with_content(id, |content| commit_headers(content, "parent ").collect())?;
            if parents.len() <= 1 {
                let message = self.message_of(&commit)?;
                subjects.push(message.lines().next().unwrap_or_default().to_owned());
            }
            next = parents.pop().map(CommitId::from_hex);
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
