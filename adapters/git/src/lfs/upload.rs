//! Uploads the LFS content of a branch. Git leaves that to the `pre-push` hook, and Ropewalk runs
//! no hooks.

use std::collections::BTreeSet;

use ropewalk_types::CommitId;

use super::lfs_object_id;
use crate::Repository;
use crate::error::{GitError, Result};
use crate::objects::{EntryChange, TreeEntry};

/// Older versions of Git LFS accept objects only as arguments, and a command line has a limited
/// length.
const OBJECTS_PER_PUSH: usize = 1000;

impl Repository {
    /// Uploads the LFS objects that the commits from `base` to `commit` add.
    pub(crate) fn push_lfs_objects(
        &self,
        url: &str,
        commit: &CommitId,
        base: &CommitId,
    ) -> Result<()> {
        let objects = self.new_lfs_objects(commit, base)?;
        // A named remote may have its own LFS server configured, so the name is preferred to the
        // URL.
        let mut remotes = self.config.section("remote");
        let remote = remotes
            .find(|(_, key, value)| *key == "url" && *value == url)
            .map_or(url, |(name, ..)| name);
        for group in objects.chunks(OBJECTS_PER_PUSH) {
            let mut arguments = vec!["lfs", "push", "--object-id", "--", remote];
            arguments.extend(group.iter().map(String::as_str));
            self.git().for_network().run(&arguments).map_err(|error| {
                let hint = "check that `git lfs push` works from this account without asking for \
                            anything";
                error.into_refusal("the branch's LFS objects cannot be pushed", hint)
            })?;
        }
        Ok(())
    }

    fn new_lfs_objects(&self, commit: &CommitId, base: &CommitId) -> Result<Vec<String>> {
        let mut added = BTreeSet::new();
        let mut commit = commit.clone();
        while commit != *base {
            let parent = self.parent_of(&commit)?;
            let parent = parent
                .ok_or_else(|| GitError::Corrupt(format!("the history of the commit {commit}")))?;
            let tree = self.tree_of(&commit)?;
            let mut attributes = self.attributes_of(tree);
            let mut in_commit = BTreeSet::new();
            let mut in_parent = BTreeSet::new();
            let changes = self.objects.diff_trees(self.tree_of(&parent)?, tree)?;
            for EntryChange { path, old, new } in changes {
                let filter = attributes.conversion(&path)?.filter;
                if filter.is_some_and(|filter| filter.is_lfs()) {
                    in_commit.extend(self.lfs_object(new)?);
                    in_parent.extend(self.lfs_object(old)?);
                }
            }
            // A file that was only moved needs no upload, and its content may never have been
            // downloaded.
            added.extend(in_commit.difference(&in_parent).cloned());
            commit = parent;
        }
        Ok(added.into_iter().collect())
    }

    /// Returns the SHA-256 that an LFS pointer file refers to, or `None` if the entry is not a
    /// pointer file.
    fn lfs_object(&self, entry: Option<TreeEntry>) -> Result<Option<String>> {
        let Some(entry) = entry.filter(|entry| entry.mode.is_file()) else {
            return Ok(None);
        };
        self.objects.with_content(entry.id, lfs_object_id)
    }
}
