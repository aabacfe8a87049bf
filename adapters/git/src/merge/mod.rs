//! Merges changes in memory, by applying one after another as `git cherry-pick` would.

mod conflict_markers;
mod lines;

use git2::ObjectType;
use ropewalk_types::{CommitId, RepoPath, Snapshot};

use crate::convert::Attributes;
use crate::error::Result;
use crate::merge_cache::{MergeStep, StepOutcome};
use crate::objects::{EditOutcome, EntryChange, TreeEdits, TreeEntry};
use crate::{CommitTime, Repository};

/// The outcome of [`Repository::merge_changes`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum MergeOutcome {
    /// Every change applied, and this is the last commit.
    Clean(Snapshot),
    /// A change conflicts with the base or with the changes before it.
    Conflict {
        /// The position of the first such change in the list, counted from 0.
        index: usize,
        /// The first conflicting path that was found.
        path: RepoPath,
    },
}

/// The attributes of the three trees of a three-way merge.
struct MergeAttributes<'a> {
    base: Attributes<'a>,
    ours: Attributes<'a>,
    theirs: Attributes<'a>,
}

impl MergeAttributes<'_> {
    /// Whether our side has given the path a new filter, which their content has not been through.
    fn filter_differs(&mut self, path: &RepoPath) -> Result<bool> {
        let ours = self.ours.conversion(path)?.filter;
        Ok(ours != self.base.conversion(path)?.filter
            && ours != self.theirs.conversion(path)?.filter)
    }

    /// Whether all three trees allow the file to be merged line by line.
    fn merges_as_text(&mut self, path: &RepoPath) -> Result<bool> {
        Ok(self.base.merges_as_text(path)?
            && self.ours.merges_as_text(path)?
            && self.theirs.merges_as_text(path)?)
    }
}

impl Repository {
    /// Applies `changes` to `base` in order, creating one commit for each, with the same message.
    ///
    /// Each change is a commit, and stands for the difference from its only parent. The same
    /// arguments always give the same commits.
    pub fn merge_changes(
        &self,
        base: &CommitId,
        changes: &[CommitId],
        time: CommitTime,
    ) -> Result<MergeOutcome> {
        let mut tip = base.clone();
        for (index, change) in changes.iter().enumerate() {
            let step = MergeStep {
                onto: tip.clone(),
                change: change.clone(),
                time,
            };
            let apply = || self.apply(&tip, change, time);
            match self.merge_cache.get_or_compute(step, apply)? {
                StepOutcome::Merged(next) => tip = next,
                StepOutcome::Conflict(path) => return Ok(MergeOutcome::Conflict { index, path }),
            }
        }
        self.snapshot(&tip).map(MergeOutcome::Clean)
    }

    /// Whether the difference between `from` and `to` conflicts with `onto`.
    pub fn conflicts_with(&self, onto: &CommitId, from: &CommitId, to: &CommitId) -> Result<bool> {
        let time = CommitTime { seconds: 0 };
        let change = self.add_commit(self.tree_of(to)?, from, "", time)?;
        let outcome = self.apply(onto, &change.commit, time)?;
        Ok(matches!(outcome, StepOutcome::Conflict(_)))
    }

    /// Whether `commit` already has the whole difference between `from` and `to`, so that
    /// `git cherry-pick` would find nothing to do.
    pub fn contains_change(
        &self,
        commit: &CommitId,
        from: &CommitId,
        to: &CommitId,
    ) -> Result<bool> {
        let objects = &self.objects;
        let tree = self.tree_of(commit)?;
        for EntryChange { path, old, new } in
            objects.diff_trees(self.tree_of(from)?, self.tree_of(to)?)?
        {
            let is_contained = match (old, objects.leaf(tree, &path)?, new) {
                (_, current, _) if current == new => true,
                (Some(old), Some(current), Some(new))
                    if old.id != current.id
                        && old.mode.is_file()
                        && new.mode.is_file()
                        && current.mode == new.mode =>
                {
                    let [old, current, new] =
                        [old, current, new].map(|entry| objects.read(entry.id));
                    lines::has_edits(&old?, &current?, &new?)?
                }
                _ => false,
            };
            if !is_contained {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Creates a child of `onto` in which `paths` are exactly as they are in `source`.
    ///
    /// A path that `source` does not have is deleted. A picked file replaces any file or directory
    /// that is in its way.
    pub fn pick_paths(
        &self,
        onto: &CommitId,
        source: &CommitId,
        paths: &[RepoPath],
        message: &str,
        time: CommitTime,
    ) -> Result<Snapshot> {
        let onto_tree = self.tree_of(onto)?;
        let source_tree = self.tree_of(source)?;
        let mut edits = TreeEdits::new();
        for path in paths {
            let picked = self.objects.leaf(source_tree, path)?;
            if let Some((at, existing)) = self.objects.deepest_entry(onto_tree, path)? {
                let is_leaf_at_path = at == *path && existing.as_dir().is_none();
                if picked.is_some() || is_leaf_at_path {
                    for (replaced, _) in self.objects.leaves(onto_tree, &at)? {
                        edits.entry(replaced).or_insert(None);
                    }
                }
            }
            if picked.is_some() {
                edits.insert(path.clone(), picked);
            }
        }
        let tree = self.objects.edit(onto_tree, &edits)?.expect_tree();
        self.add_commit(tree, onto, message, time)
    }

    /// Applies one change with a three-way merge, in which `onto` is ours and `change` is theirs.
    fn apply(&self, onto: &CommitId, change: &CommitId, time: CommitTime) -> Result<StepOutcome> {
        let ours = self.tree_of(onto)?;
        let theirs = self.tree_of(change)?;
        let base = match self.parent_of(change)? {
            Some(parent) => self.tree_of(&parent)?,
            None => self.objects.add_tree(Vec::new())?,
        };
        let mut attributes = MergeAttributes {
            base: self.attributes_of(base),
            ours: self.attributes_of(ours),
            theirs: self.attributes_of(theirs),
        };
        let mut edits = TreeEdits::new();
        for EntryChange { path, old, new } in self.objects.diff_trees(base, theirs)? {
            // A directory at this path is not a conflict yet, because this change may be what
            // empties it.
            let current = self.objects.leaf(ours, &path)?;
            if new.is_some() && attributes.filter_differs(&path)? {
                return Ok(StepOutcome::Conflict(path));
            }
            let merged = match (current, new) {
                _ if current == old => new,
                // Both sides delete the file. A directory may have replaced it, and has to stay.
                (None, None) => continue,
                (Some(current), Some(new)) => {
                    match self.merge_entries(&path, old, current, new, &mut attributes)? {
                        Some(merged) => Some(merged),
                        None => return Ok(StepOutcome::Conflict(path)),
                    }
                }
                // One side deletes the file, and the other side changes it.
                (Some(_), None) | (None, Some(_)) => return Ok(StepOutcome::Conflict(path)),
            };
            edits.insert(path, merged);
        }
        match self.objects.edit(ours, &edits)? {
            EditOutcome::Tree(tree) => {
                let snapshot = self.add_commit(tree, onto, &self.message_of(change)?, time)?;
                Ok(StepOutcome::Merged(snapshot.commit))
            }
            EditOutcome::FileDirConflict(path) => Ok(StepOutcome::Conflict(path)),
        }
    }

    /// Merges a file that both sides changed, or that both added if there is no `base`. Returns
    /// `None` for a conflict.
    fn merge_entries(
        &self,
        path: &RepoPath,
        base: Option<TreeEntry>,
        ours: TreeEntry,
        theirs: TreeEntry,
        attributes: &mut MergeAttributes<'_>,
    ) -> Result<Option<TreeEntry>> {
        let are_files = base
            .iter()
            .chain([&ours, &theirs])
            .all(|entry| entry.mode.is_file());
        if !are_files {
            return Ok((ours == theirs).then_some(ours));
        }
        let mode = match base {
            Some(base) if ours.mode == base.mode => theirs.mode,
            None if ours.mode != theirs.mode => return Ok(None),
            _ => ours.mode,
        };
        match base {
            Some(base) if ours.id == base.id => return Ok(Some(TreeEntry { mode, ..theirs })),
            Some(base) if theirs.id == base.id => return Ok(Some(TreeEntry { mode, ..ours })),
            _ => {}
        }

        let merges_as_text = attributes.merges_as_text(path)?;
        let base_content = self.objects.read_or_empty(base)?;
        let our_content = self.objects.read(ours.id)?;
        if ours.id == theirs.id {
            let is_text = !lines::is_binary(&our_content)
                && attributes.ours.conversion(path)?.filter.is_none();
            let is_conflict =
                is_text && lines::both_change_a_number(&base_content, &our_content, &our_content)?;
            return Ok((!is_conflict).then_some(TreeEntry { mode, ..ours }));
        }
        if !merges_as_text {
            return Ok(None);
        }
        let is_union = attributes.ours.merges_as_union(path)?;
        let their_content = self.objects.read(theirs.id)?;
        let Some(merged) = lines::merge(&base_content, &our_content, &their_content, is_union)?
        else {
            return Ok(None);
        };
        let id = self.objects.add(ObjectType::Blob, merged)?;
        Ok(Some(TreeEntry { mode, id }))
    }
}
