//! The refs that a run leaves in the repository: one ref from which all of its commits are
//! reachable, and a branch if the run is verified.

use std::fs;
use std::sync::Arc;

use ropewalk_types::{CommitId, RunId};

use crate::Repository;
use crate::atomic_file::remove_abandoned_temporary_files;
use crate::error::{GitError, Result};
use crate::refs::{Ref, update_refs};

const RUN_REFS: &str = "refs/ropewalk";
/// Version 0.1 kept the base of a submitted run here, in a ref named after the commit.
const LEGACY_BASE_REFS: &str = "refs/ropewalk/bases/";

impl Repository {
    /// Returns a handle to the same repository for one run.
    ///
    /// Every object that is created through the handle is reachable from `refs/ropewalk/<run>/kept`
    /// as soon as it is on disk, so garbage collection never removes it.
    pub fn for_run(&self, run: &RunId) -> Result<Self> {
        let objects = Arc::new(self.objects.with_run_ref(self.run_ref(run.as_str())?));
        Ok(Self {
            objects,
            merge_cache: Arc::default(),
            ..self.clone()
        })
    }

    fn ref_named(&self, name: String) -> Result<Ref> {
        Ref::new(self.dirs.clone(), &self.config, name)
    }

    fn run_ref(&self, run: &str) -> Result<Ref> {
        self.ref_named(format!("{RUN_REFS}/{run}/kept"))
    }

    /// Whether the run's ref exists.
    pub fn has_run_ref(&self, run: &RunId) -> Result<bool> {
        Ok(self.run_ref(run.as_str())?.read()?.is_some())
    }

    /// Returns the commit from which all of a run's flushed commits are reachable.
    pub fn run_ref_tip(&self, run: &RunId) -> Result<CommitId> {
        let tip = self.run_ref(run.as_str())?.read()?;
        tip.map(CommitId::from_hex)
            .ok_or_else(|| GitError::Corrupt(format!("the ref of run {run}")))
    }

    /// Makes the next [`Self::flush`] keep a commit reachable from the run's ref. This is for
    /// commits that the run did not create, such as its base, and has an effect only on a result of
    /// [`Self::for_run`].
    pub fn keep_commit(&self, commit: &CommitId) -> Result<()> {
        self.objects.keep(self.objects.parse_id(commit.as_str())?);
        Ok(())
    }

    /// Writes all objects that have been created so far durably, and then moves the run's ref to
    /// keep them reachable.
    pub fn flush(&self) -> Result<()> {
        self.objects.write_pending()
    }

    /// Fails unless `commit` descends from `base`, and the repository has every object that it adds
    /// to `base`.
    pub fn require_complete(&self, commit: &CommitId, base: &CommitId) -> Result<()> {
        let objects = &self.objects;
        objects.require_complete(
            objects.parse_id(commit.as_str())?,
            objects.parse_id(base.as_str())?,
        )
    }

    /// Creates a branch durably, after checking that its history since `base` is complete.
    ///
    /// It succeeds if the branch already points at `commit`. An existing branch is never moved.
    pub fn create_branch(&self, name: &str, commit: &CommitId, base: &CommitId) -> Result<()> {
        let full_name = format!("refs/heads/{name}");
        let branch = self.ref_named(full_name.clone())?;
        self.flush()?;
        self.require_complete(commit, base)?;
        let name_conflict = |other: &str| {
            let other = other.trim_start_matches("refs/heads/");
            GitError::refused(
                format!("the branch {name} cannot be made, because there is a branch {other}"),
                format!("rename that one: git branch -m {other} <new name>"),
            )
        };
        // Git cannot have both `a` and `a/b`, so any branch with the same first component may
        // conflict.
        let first_component = name.split_once('/').map_or(name, |(first, _)| first);
        let is_under = |name: &str, dir: &str| {
            name.strip_prefix(dir)
                .is_some_and(|rest| rest.starts_with('/'))
        };
        for (other, target) in self.list_refs(&[&format!("refs/heads/{first_component}")])? {
            if other == full_name && target == *commit {
                return Ok(());
            }
            if other == full_name || is_under(&full_name, &other) || is_under(&other, &full_name) {
                return Err(name_conflict(&other));
            }
        }
        if !branch.prepare(commit.as_str())?.replace(None)? {
            return Err(name_conflict(&full_name));
        }
        branch.sync()
    }

    /// Whether the ref with this full name exists and has `commit` in its history.
    pub fn ref_contains(&self, name: &str, commit: &CommitId) -> Result<bool> {
        let arguments = ["merge-base", "--is-ancestor", commit.as_str(), name];
        Ok(self.git().optional_text(&arguments)?.is_some())
    }

    /// Whether `commit` is in the history of `HEAD`, of a tag, or of a branch that Ropewalk did not
    /// make.
    pub fn is_in_users_history(&self, commit: &CommitId) -> Result<bool> {
        let first_other_commit = self.git().text(&[
            "rev-list",
            "--max-count=1",
            commit.as_str(),
            "--not",
            "--exclude=ropewalk/*",
            "--branches",
            "--exclude=*/ropewalk/*",
            "--remotes",
            "--tags",
            "HEAD",
            "--",
        ])?;
        Ok(first_other_commit.is_empty())
    }

    /// Deletes every ref under `refs/ropewalk/<run>/` for each of these runs. It deletes no branch.
    pub fn delete_run_refs(&self, runs: &[RunId]) -> Result<()> {
        if runs.is_empty() {
            return Ok(());
        }
        for run in runs {
            self.run_ref(run.as_str())?.remove_stale_lock();
        }
        let dirs: Vec<_> = runs
            .iter()
            .map(|run| format!("{RUN_REFS}/{run}/"))
            .collect();
        let refs = self.list_refs(&dirs.iter().map(String::as_str).collect::<Vec<_>>())?;
        self.delete_refs(refs.into_iter().map(|(name, _)| name))
    }

    /// Returns the commits that version 0.1 kept a ref to, because they were the bases of submitted
    /// runs.
    pub fn legacy_base_commits(&self) -> Result<Vec<CommitId>> {
        Ok(self
            .list_refs(&[LEGACY_BASE_REFS])?
            .into_iter()
            .map(|(_, commit)| commit)
            .collect())
    }

    /// Deletes the refs that keep these commits, which come from [`Self::legacy_base_commits`].
    pub fn delete_legacy_base_refs(&self, bases: &[CommitId]) -> Result<()> {
        self.delete_refs(bases.iter().map(|base| format!("{LEGACY_BASE_REFS}{base}")))
    }

    /// Removes the files that a Ropewalk process left in the repository when it was killed during a
    /// write. The files of live processes are left alone.
    pub fn remove_leftovers(&self) {
        self.objects.pack_dir().remove_leftovers();
        remove_abandoned_temporary_files(&self.common_dir().join("refs"));
    }

    /// Removes the locks on runs' refs whose owners have died. This visits every run whose ref is
    /// not packed.
    pub fn remove_stale_ref_locks(&self) {
        let entries = fs::read_dir(self.common_dir().join(RUN_REFS));
        for entry in entries.into_iter().flatten().flatten() {
            if let Ok(run_ref) = self.run_ref(&entry.file_name().to_string_lossy()) {
                run_ref.remove_stale_lock();
            }
        }
    }

    fn delete_refs(&self, names: impl Iterator<Item = String>) -> Result<()> {
        let commands: String = names.map(|name| format!("delete {name}\n")).collect();
        if commands.is_empty() {
            Ok(())
        } else {
            update_refs(&self.dirs, &commands)
        }
    }

    /// Returns the full name and the commit of each ref at or under one of `prefixes`.
    fn list_refs(&self, prefixes: &[&str]) -> Result<Vec<(String, CommitId)>> {
        let arguments = [
            &["for-each-ref", "--format=%(objectname) %(refname)"],
            prefixes,
        ]
        .concat();
        let listing = self.git().text(&arguments)?;
        let rows = listing.lines().filter_map(|line| line.split_once(' '));
        Ok(rows
            .map(|(commit, name)| (name.to_owned(), CommitId::from_hex(commit)))
            .collect())
    }
}
