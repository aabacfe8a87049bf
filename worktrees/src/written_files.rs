//! Reads the files that a command wrote in a worktree, such as test reports.

use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use ropewalk_sandbox::file_tree;
use ropewalk_types::{PathSet, RepoPath};

use crate::fs_util::{make_accessible, to_repo_path};
use crate::layers::layer::LayerPart;
use crate::layers::merged_dir::{MergedDir, MergedEntry};
use crate::work_dirs::WorkDirs;

/// A file's path and content.
pub type WrittenFile = (RepoPath, Vec<u8>);

/// Returns the regular files in `wanted` that differ from those that the worktree started with,
/// sorted by path. Symlinks are not followed, and neither are the directories that `is_skipped`
/// selects. Returns `None` if the files total more than `limit_bytes`.
pub fn read_written_files(
    work_dirs: &WorkDirs,
    part: LayerPart,
    wanted: &PathSet,
    is_skipped: fn(&RepoPath) -> bool,
    limit_bytes: u64,
) -> io::Result<Option<Vec<WrittenFile>>> {
    let root = work_dirs.dir(part);
    let mut found = Vec::new();
    let mut bytes_left = limit_bytes;
    let mut pending = vec![(PathBuf::new(), work_dirs.stack.merged(part))];
    while let Some((dir, merged)) = pending.pop() {
        let mut originals = merged.list()?;
        make_accessible(&root.join(&dir))?;
        for entry in fs::read_dir(root.join(&dir))? {
            let entry = entry?;
            let relative = dir.join(entry.file_name());
            let path = to_repo_path(&relative);
            let original = originals.remove(&entry.file_name());
            let kind = entry.file_type()?;
            if kind.is_dir() && wanted.may_match_under(&path) && !is_skipped(&path) {
                let merged = if let Some(MergedEntry::Dir(merged)) = original {
                    merged
                } else {
                    MergedDir(Vec::new())
                };
                pending.push((relative, merged));
            } else if kind.is_file()
                && wanted.contains(&path)
                && !is_copy_of(&entry.path(), original)?
            {
                let Ok(file) = file_tree::open_regular(&entry.path()) else {
                    continue;
                };
                let length = file.metadata()?.len();
                let Some(left) = bytes_left.checked_sub(length) else {
                    return Ok(None);
                };
                bytes_left = left;
                let mut content = Vec::new();
                file.take(length).read_to_end(&mut content)?;
                found.push((path, content));
            }
        }
    }
    found.sort_by(|(a, _), (b, _)| a.cmp(b));
    Ok(Some(found))
}

/// Whether `file` is an unchanged copy of `original`. A copy keeps the time and size of its
/// original, whether this crate or an overlay makes it.
fn is_copy_of(file: &Path, original: Option<MergedEntry>) -> io::Result<bool> {
    let Some(MergedEntry::File(original)) = original else {
        return Ok(false);
    };
    let now = file.symlink_metadata()?;
    let before = original.path.symlink_metadata()?;
    Ok(now.len() == before.len() && now.modified()? == before.modified()?)
}
