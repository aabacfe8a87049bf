//! The stored record of what was copied into a worktree's tree and home.
//!
//! The file holds the copies, followed by their checkpoints.

use std::collections::HashMap;
use std::fs::{self, OpenOptions};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use parking_lot::Mutex;
use ropewalk_sandbox::file_tree;
use serde::{Deserialize, Serialize};

use super::dir_copy::{Checkpoint, DirCopy, FileStamp};
use super::layer::LayerPart;

const COPY_INDEX: &str = "manifest";

/// The record of what was copied into the tree and the home.
#[derive(Default, Serialize, Deserialize)]
pub struct CopyIndex {
    pub tree: DirCopy,
    pub home: DirCopy,
    /// Where in the file the checkpoints start.
    #[serde(skip)]
    checkpoints_offset: u64,
}

impl CopyIndex {
    pub fn load(dir: &Path) -> io::Result<Self> {
        let bytes = match fs::read(dir.join(COPY_INDEX)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Self::default()),
            read => read?,
        };
        let (mut index, rest): (Self, _) =
            postcard::take_from_bytes(&bytes).map_err(io::Error::other)?;
        index.checkpoints_offset = (bytes.len() - rest.len()) as u64;
        // An index from an earlier version has no checkpoints.
        let checkpoints: Vec<Option<Checkpoint>> = postcard::from_bytes(rest).unwrap_or_default();
        index.set_checkpoints(checkpoints);
        Ok(index)
    }

    /// Saves the index of copies that have just been made in `dir`, and that a command is about to
    /// get.
    pub fn create(dir: &Path, tree: DirCopy, home: DirCopy) -> io::Result<Self> {
        let copies = postcard::to_stdvec(&(&tree, &home)).map_err(io::Error::other)?;
        let index = Self {
            tree,
            home,
            checkpoints_offset: copies.len() as u64,
        };
        let file = dir.join(COPY_INDEX);
        // Overwriting the file would make ext4 write it to the disk at once.
        file_tree::remove(&file)?;
        fs::write(&file, copies)?;
        index.save_checkpoints(dir)?;
        wait_for_later_ctime(&file)?;
        Ok(index)
    }

    /// Replaces the checkpoints of all directories. With none, the next update compares every file.
    pub fn set_checkpoints(&mut self, checkpoints: Vec<Option<Checkpoint>>) {
        let mut checkpoints = checkpoints.into_iter();
        self.tree.set_checkpoints(&mut checkpoints);
        self.home.set_checkpoints(&mut checkpoints);
    }

    /// Replaces the checkpoints in the file, if this index has one.
    pub fn save_checkpoints(&self, dir: &Path) -> io::Result<()> {
        if self.checkpoints_offset == 0 {
            return Ok(());
        }
        let mut checkpoints = Vec::new();
        self.tree.checkpoints(&mut checkpoints);
        self.home.checkpoints(&mut checkpoints);
        let bytes = postcard::to_stdvec(&checkpoints).map_err(io::Error::other)?;
        let file = OpenOptions::new().write(true).open(dir.join(COPY_INDEX))?;
        file.write_all_at(&bytes, self.checkpoints_offset)?;
        file.set_len(self.checkpoints_offset + bytes.len() as u64)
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

/// Waits until the file system's clock has advanced past the last change to `file`. Only then does
/// an edit get a later ctime than the copies that were made before.
fn wait_for_later_ctime(file: &Path) -> io::Result<()> {
    let changed = || {
        file.metadata()
            .map(|file| (file.ctime(), file.ctime_nsec()))
    };
    let saved = changed()?;
    let permissions = file.metadata()?.permissions();
    for _ in 0..2000 {
        fs::set_permissions(file, permissions.clone())?;
        if changed()? != saved {
            break;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    Ok(())
}

/// The indexes of the slots that this run has returned to their pools. An index has an entry for
/// every installed file, so reading it again for each use of a slot would be slow.
#[derive(Default)]
pub struct CopyIndexCache(Mutex<HashMap<PathBuf, (FileStamp, CopyIndex)>>);

impl CopyIndexCache {
    /// Keeps `index`, which must be what the file in `dir` holds.
    pub fn insert(&self, dir: &Path, index: CopyIndex) {
        if let Some(stamp) = Self::stamp(dir) {
            self.0.lock().insert(dir.to_owned(), (stamp, index));
        }
    }

    /// Returns the index of `dir`. It is read from the file if another run has used the directory
    /// since it was inserted.
    pub fn take_or_load(&self, dir: &Path) -> io::Result<CopyIndex> {
        let cached = self.0.lock().remove(dir);
        match cached {
            Some((stamp, index)) if Self::stamp(dir).as_ref() == Some(&stamp) => Ok(index),
            _ => CopyIndex::load(dir),
        }
    }

    fn stamp(dir: &Path) -> Option<FileStamp> {
        let metadata = dir.join(COPY_INDEX).metadata().ok()?;
        Some(FileStamp::of(&metadata))
    }
}
