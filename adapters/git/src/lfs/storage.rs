//! Reads and writes the LFS objects that a repository has on this machine.

use std::fs;
use std::io::ErrorKind;
use std::path::PathBuf;

use ropewalk_types::{CommitId, Digest};

use super::{MAX_POINTER_BYTES, lfs_object_id};
use crate::Repository;
use crate::atomic_file::AtomicFile;
use crate::error::{IoResultExt, Result, if_present};
use crate::fs_util::create_parent;

impl Repository {
    /// Returns the content of each LFS object that `commit` adds to `base`, if this machine has it.
    /// `commit` must have been flushed.
    pub(crate) fn lfs_objects_since(
        &self,
        commit: &CommitId,
        base: &CommitId,
    ) -> Result<Vec<Vec<u8>>> {
        if !self.lfs_objects_dir().exists() {
            return Ok(Vec::new());
        }
        let small_objects = self.git().text(&[
            "rev-list",
            "--objects",
            "--no-object-names",
            &format!("--filter=blob:limit={MAX_POINTER_BYTES}"),
            commit.as_str(),
            &format!("^{base}"),
            "--",
        ])?;
        let mut contents = Vec::new();
        for object in small_objects.lines() {
            let object = self.objects.parse_id(object)?;
            if let Some(id) = self.objects.with_content(object, lfs_object_id)? {
                let path = self.lfs_object_path(&id);
                contents.extend(if_present(fs::read(&path)).with_path(&path)?);
            }
        }
        Ok(contents)
    }

    /// Stores an LFS object, unless it is there already.
    pub(crate) fn add_lfs_object(&self, content: &[u8]) -> Result<()> {
        let path = self.lfs_object_path(&Digest::of(content).to_string());
        if path.exists() {
            return Ok(());
        }
        create_parent(&path)?;
        let mut file = AtomicFile::write_durably(&self.lfs_objects_dir(), 0o644, content)?;
        match file.link(&path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
            linked => linked.with_path(&path),
        }
    }

    fn lfs_objects_dir(&self) -> PathBuf {
        let storage = self.config.get("lfs.storage").unwrap_or("lfs");
        self.common_dir().join(storage).join("objects")
    }

    /// `id` is a SHA-256 in hexadecimal.
    fn lfs_object_path(&self, id: &str) -> PathBuf {
        let dir = self.lfs_objects_dir();
        dir.join(&id[..2]).join(&id[2..4]).join(id)
    }
}
