//! Signs commits as the user's git settings say.
//!
//! `git commit-tree` does the signing, so every format, program and key that git supports works.

use bstr::ByteSlice;
use ropewalk_types::{CommitId, Snapshot};

use crate::error::{GitError, Result};
use crate::objects::commit_headers;
use crate::{CommitTime, Repository};

impl Repository {
    /// Like [`Self::commit_files_of`], but the commit is signed if `commit.gpgSign` is set.
    pub fn create_signed_commit(
        &self,
        files: &CommitId,
        parent: &CommitId,
        message: &str,
        time: CommitTime,
    ) -> Result<Snapshot> {
        let unsigned = self.commit_files_of(files, parent, message, time)?;
        let signed = self.sign_commits(parent, &unsigned.commit)?;
        Ok(signed.unwrap_or(unsigned))
    }

    /// Makes a signed copy of each commit after `onto` up to `tip`, with the same tree, author,
    /// time and message, and returns the copy of `tip`. `onto` must be in the history of first
    /// parents of `tip`.
    ///
    /// Returns `None` if `commit.gpgSign` is not set, or if there is no such commit.
    pub fn sign_commits(&self, onto: &CommitId, tip: &CommitId) -> Result<Option<Snapshot>> {
        if !self.config.is_true("commit.gpgsign") || tip == onto {
            return Ok(None);
        }
        let mut unsigned = Vec::new();
        let mut commit = tip.clone();
        while commit != *onto {
            let parent = self.parent_of(&commit)?;
            unsigned.push(commit);
            commit = parent.ok_or_else(|| GitError::Corrupt(format!("the history of {tip}")))?;
        }
        // Git has to find the trees on disk.
        self.flush()?;
        let mut signed = onto.clone();
        for commit in unsigned.iter().rev() {
            signed = self.signed_copy(commit, &signed)?;
        }
        self.keep_commit(&signed)?;
        self.snapshot(&signed).map(Some)
    }

    fn signed_copy(&self, commit: &CommitId, parent: &CommitId) -> Result<CommitId> {
        let content = self.objects.read(self.objects.parse_id(commit.as_str())?)?;
        let (_headers, message) = content.split_once_str("\n\n").unwrap_or_default();
        let mut git = self
            .git()
            .setting("core.fsync=loose-object")
            .setting("i18n.commitEncoding=UTF-8")
            .input(message);
        for (header, role) in [("author ", "AUTHOR"), ("committer ", "COMMITTER")] {
            let line = commit_headers(&content, header).next().unwrap_or_default();
            let (name, email, date) = split_person(&line)
                .ok_or_else(|| GitError::Corrupt(format!("the commit {commit}")))?;
            git = git
                .env(&format!("GIT_{role}_NAME"), name)
                .env(&format!("GIT_{role}_EMAIL"), email)
                .env(&format!("GIT_{role}_DATE"), format!("@{date}"));
        }
        let tree = self.tree_of(commit)?.to_string();
        let signed = git.text(&["commit-tree", "--gpg-sign", "-p", parent.as_str(), &tree]);
        signed.map(CommitId::from_hex).map_err(|error| {
            error.into_refusal(
                "git's `commit.gpgSign` is set, but a commit cannot be signed",
                "unlock the key or correct `user.signingKey`, so that `git commit` can sign",
            )
        })
    }
}

/// Splits the value of an author or committer header into the name, the email address and the date.
fn split_person(line: &str) -> Option<(&str, &str, &str)> {
    let (name, rest) = line.split_once(" <")?;
    let (email, date) = rest.split_once("> ")?;
    Some((name, email, date))
}
