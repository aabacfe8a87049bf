//! The stored record of what was copied into a worktree's tree and home.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;
use std::{fs, io};

use serde::{Deserialize, Serialize};

use super::dir_copy::{Checkpoint, DirCopy};
use super::layer::LayerPart;

const COPY_INDEX: &str = "manifest";

/// The record of what was copied into the tree and the home.
#[derive(Default, Serialize, Deserialize)]
pub struct CopyIndex {
    pub tree: DirCopy,
    pub home: DirCopy,
}

impl CopyIndex {
    pub fn load(dir: &Path) -> io::Result<Self> {
        let bytes = match fs::read(dir.join(COPY_INDEX)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Self::default()),
            read => read?,
        };
        let (mut index, rest): (Self, _) =
            postcard::take_from_bytes(&bytes).map_err(io::Error::other)?;
        // An index from an earlier version has no checkpoints.
        let checkpoints: Vec<Option<Checkpoint>> = postcard::from_bytes(rest).unwrap_or_default();
        index.set_checkpoints(checkpoints);
        Ok(index)
    }

    /// Replaces the checkpoints of all directories. With none, the next update compares every file.
    pub fn set_checkpoints(&mut self, checkpoints: Vec<Option<Checkpoint>>) {
        let mut checkpoints = checkpoints.into_iter();
        self.tree.set_checkpoints(&mut checkpoints);
        self.home.set_checkpoints(&mut checkpoints);
    }

    pub fn save(&self, dir: &Path) -> io::Result<()> {
        let mut checkpoints = Vec::new();
        self.tree.checkpoints(&mut checkpoints);
        self.home.checkpoints(&mut checkpoints);
        let bytes = postcard::to_stdvec(&(self, checkpoints)).map_err(io::Error::other)?;
        fs::write(dir.join(COPY_INDEX), bytes)
    }

    /// Saves the index of copies that have just been made, and that a command is about to get.
    pub fn save_before_command(&self, dir: &Path) -> io::Result<()> {
        self.save(dir)?;
        let file = dir.join(COPY_INDEX);
        // An edit gets a later ctime than the copies only after the file system's clock has
        // advanced, so this waits until it has.
        let changed = || {
            file.metadata()
                .map(|file| (file.ctime(), file.ctime_nsec()))
        };
        let saved = changed()?;
        let permissions = file.metadata()?.permissions();
        for _ in 0..2000 {
            fs::set_permissions(&file, permissions.clone())?;
            if changed()? != saved {
                break;
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(())
    }

    pub fn part(&self, part: LayerPart) -> &DirCopy {
        match part {
            LayerPart::Tree => &self.tree,
            LayerPart::Home => &self.home,
        }
    }

    pub fn part_mut(&mut self, part: LayerPart) -> &mut DirCopy {
        match part {
            LayerPart::Tree => &mut self.tree,
            LayerPart::Home => &mut self.home,
        }
    }

    /// Returns the approximate disk space that the copies take.
    pub fn bytes(&self) -> u64 {
        self.tree.bytes() + self.home.bytes()
    }
}
