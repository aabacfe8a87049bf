//! Limits a worker's git to one base commit, hiding earlier and later commits and the work of other
//! runs.
//!
//! A worker's git normally uses all of the user's objects as an alternate. In an isolated
//! repository the alternate is a copy of the base commit alone, and the worker's own git directory
//! contains what its commit adds to the base.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::Path;
use std::sync::Arc;

use ropewalk_types::CommitId;

use crate::Repository;
use crate::error::{IoResultExt, Result};
use crate::objects::blob_ids;
use crate::path::root;
use crate::repository::IsolatedOdb;

impl Repository {
    /// Returns a handle to the same repository whose worktrees see no history other than `base` and
    /// what they add to it.
    ///
    /// The objects of `base` are copied into `dir`, where a later call reuses them.
    pub fn isolated_at(&self, base: &CommitId, dir: &Path) -> Result<Self> {
        let objects = dir.join(base.as_str());
        // Of the runs that start at the same time, one makes the copy while the others wait.
        fs::create_dir_all(dir).with_path(dir)?;
        let lock_path = objects.with_extension("lock");
        let lock = File::create(&lock_path).with_path(&lock_path)?;
        lock.lock().with_path(&lock_path)?;
        if !objects.exists() {
            let leaves = self.objects.leaves(self.tree_of(base)?, &root())?;
            self.objects.fetch_missing(blob_ids(&leaves))?;
            let unfinished = objects.with_extension("part");
            self.copy_objects(base, &format!("{base}\n"), &unfinished)?;
            fs::rename(&unfinished, &objects).with_path(&objects)?;
        }
        let odb = IsolatedOdb {
            base: base.clone(),
            objects,
        };
        Ok(Self {
            isolated_odb: Some(Arc::new(odb)),
            ..self.clone()
        })
    }

    /// Writes the objects that `commit` adds to `base` into a worker's git directory, and marks
    /// `base` as the start of its history.
    pub(crate) fn write_isolated_history(
        &self,
        base: &CommitId,
        commit: &CommitId,
        git_dir: &Path,
    ) -> Result<()> {
        if commit != base {
            let revisions = format!("{commit}\n^{base}\n");
            self.copy_objects(base, &revisions, &git_dir.join("objects"))?;
        }
        let shallow = git_dir.join("shallow");
        fs::write(&shallow, format!("{base}\n")).with_path(&shallow)
    }

    /// Packs the objects that are reachable from `revisions` into an object directory, treating
    /// `base` as if it had no parent.
    fn copy_objects(&self, base: &CommitId, revisions: &str, objects: &Path) -> Result<()> {
        let packs = objects.join("pack");
        fs::create_dir_all(&packs).with_path(&packs)?;
        // Git writes a pack in its own object directory and then renames it, which fails across
        // file systems. So the destination is made git's object directory.
        let git = self.git_writing_to(objects);
        let prefix = packs.join("pack");
        let arguments = ["pack-objects", "--revs", "--quiet", "--window=0"].map(OsStr::new);
        git.input(format!("--shallow {base}\n{revisions}"))
            .run(&[&arguments[..], &[prefix.as_os_str()]].concat())?;
        Ok(())
    }
}
