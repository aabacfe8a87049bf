//! Measures the difference between two commits.

use bstr::ByteSlice;
use ropewalk_types::{ChangeSize, CommitId};

use crate::Repository;
use crate::error::Result;
use crate::lfs::lfs_object_id;
use crate::objects::Mode;
use crate::patch::hunks_between;

/// A line counts once for each part of this length, so that joining lines does not make a change
/// smaller.
const BYTES_PER_LINE: usize = 500;

impl Repository {
    /// Counts the changed lines between two commits, following renames, and lists what is not text.
    /// Only the files' content counts, so a change to `.gitattributes` has no effect.
    pub fn change_size(&self, from: &CommitId, to: &CommitId) -> Result<ChangeSize> {
        let mut size = ChangeSize::default();
        for file in self.file_diffs(from, to)? {
            let old = self.read_version(file.old)?;
            let new = self.read_version(file.new)?;
            let mut versions = file.old.iter().chain(&file.new);
            let is_regular_file = versions
                .all(|version| Mode::from_bits(version.mode()).is_some_and(|mode| mode.is_file()));
            if !is_regular_file || !is_text(&old) || !is_text(&new) {
                size.not_text.push(file.path);
            }
            if !file.is_binary {
                size.lines += count_changed_lines(&hunks_between(&old, &new)?);
            }
        }
        Ok(size)
    }
}

/// Git looks for a NUL only at the start of a file, but this looks at all of it.
fn is_text(content: &[u8]) -> bool {
    !content.contains(&0) && lfs_object_id(content).is_none()
}

fn count_changed_lines(hunks: &[u8]) -> usize {
    hunks
        .lines()
        .filter_map(|line| line.strip_prefix(b"+").or_else(|| line.strip_prefix(b"-")))
        .map(|text| text.len().div_ceil(BYTES_PER_LINE).max(1))
        .sum()
}
