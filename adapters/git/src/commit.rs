//! Resolves revisions, and reads and creates commits.

use bstr::ByteSlice;
use git2::{ObjectType, Oid};
use ropewalk_types::{CommitId, Snapshot, TreeId};

use crate::error::{GitError, Result};
use crate::objects::commit_headers;
use crate::signature::Identity;
use crate::{CommitTime, Repository};

/// No ref has a longer name, and a much longer argument could not be passed to git.
const MAX_REVISION_BYTES: usize = 8192;

impl Repository {
    /// Returns the commit that a branch, tag or other revision names. The error is a refusal if it
    /// names none.
    pub fn resolve(&self, revision: &str) -> Result<Snapshot> {
        let verify = |name: &str| {
            self.git().optional_text(&[
                "rev-parse",
                "--verify",
                "--quiet",
                "--end-of-options",
                name,
            ])
        };
        let found = if revision.contains('\0') || revision.len() > MAX_REVISION_BYTES {
            None
        } else if revision.starts_with(":/") {
            // This form searches commit messages, and would treat a suffix as part of the text to
            // find.
            verify(revision)?
        } else {
            verify(&format!("{revision}^{{commit}}"))?
        };
        match found {
            Some(commit) if self.objects.parse_id(&commit).is_ok() => {
                self.snapshot(&CommitId::from_hex(commit))
            }
            None if revision == "HEAD" => Err(GitError::refused(
                "the current branch has no commit yet",
                "commit the files to start from: git add -A && git commit",
            )),
            _ => Err(GitError::refused(
                format!("{revision:?} names no commit in this repository"),
                "name a branch, a tag or a commit; one from a remote may need `git fetch` first",
            )),
        }
    }

    /// Pairs a commit with its tree.
    pub fn snapshot(&self, commit: &CommitId) -> Result<Snapshot> {
        Ok(Snapshot {
            commit: commit.clone(),
            tree: TreeId::from_hex(self.tree_of(commit)?),
        })
    }

    /// Whether the commit is on disk or waiting for a flush. Nothing is fetched.
    pub fn has_commit(&self, commit: &CommitId) -> Result<bool> {
        let id = self.objects.parse_id(commit.as_str())?;
        Ok(self.objects.is_pending(id) || self.objects.is_stored(id)?)
    }

    /// Creates a child of `parent` that has exactly the files of the commit `files`.
    pub fn commit_files_of(
        &self,
        files: &CommitId,
        parent: &CommitId,
        message: &str,
        time: CommitTime,
    ) -> Result<Snapshot> {
        self.add_commit(self.tree_of(files)?, parent, message, time)
    }

    pub(crate) fn tree_of(&self, commit: &CommitId) -> Result<Oid> {
        match self.header(commit, "tree ")? {
            Some(tree) => self.objects.parse_id(&tree),
            None => Err(GitError::Corrupt(format!("the commit {commit}"))),
        }
    }

    /// Returns the commit's first parent, if it has one.
    pub(crate) fn parent_of(&self, commit: &CommitId) -> Result<Option<CommitId>> {
        Ok(self.header(commit, "parent ")?.map(CommitId::from_hex))
    }

    /// Returns the commit's whole message.
    pub fn message_of(&self, commit: &CommitId) -> Result<String> {
        let id = self.objects.parse_id(commit.as_str())?;
        self.objects.with_content(id, |content| {
            let (_headers, message) = content.split_once_str("\n\n").unwrap_or_default();
            message.to_str_lossy().into_owned()
        })
    }

    fn header(&self, commit: &CommitId, name: &str) -> Result<Option<String>> {
        let id = self.objects.parse_id(commit.as_str())?;
        self.objects
            .with_content(id, |content| commit_headers(content, name).next())
    }

    /// Creates a commit in memory, with the user as its author and committer.
    pub(crate) fn add_commit(
        &self,
        tree: Oid,
        parent: &CommitId,
        message: &str,
        time: CommitTime,
    ) -> Result<Snapshot> {
        let Identity { author, committer } = &*self.identity;
        let seconds = time.seconds;
        let message = message.replace('\0', "");
        let content = format!(
            "tree {tree}\nparent {parent}\nauthor {author} {seconds} +0000\n\
             committer {committer} {seconds} +0000\n\n{}\n",
            message.trim()
        );
        let commit = self.objects.add(ObjectType::Commit, content.into_bytes())?;
        Ok(Snapshot {
            commit: CommitId::from_hex(commit),
            tree: TreeId::from_hex(tree),
        })
    }
}
