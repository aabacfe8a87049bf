//! Small files that the supervisor keeps beside a worktree, so that they survive a crash.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;

use super::Worktree;

impl Worktree {
    /// Saves bytes under `name` for whoever reopens the worktree. Commands cannot see them. If
    /// writing fails, the note keeps its old content, and the failure is only logged.
    ///
    /// Returns the note's file, through which more can be appended.
    pub fn save_note(&self, name: &str, bytes: &[u8]) -> Option<File> {
        let location = self.note_path(name);
        let unfinished = location.with_extension("part");
        let saved = File::create(&unfinished).and_then(|mut file| {
            file.write_all(bytes)?;
            fs::rename(&unfinished, &location)?;
            Ok(file)
        });
        saved
            .inspect_err(|error| tracing::warn!(%error, name, "a note could not be saved"))
            .ok()
    }

    /// Returns the bytes that [`Self::save_note`] saved under `name`, or nothing if there are none.
    pub fn note(&self, name: &str) -> Vec<u8> {
        fs::read(self.note_path(name)).unwrap_or_default()
    }

    fn note_path(&self, name: &str) -> PathBuf {
        self.0.work_dirs.own_dir.join(format!("note-{name}"))
    }
}
