//! Reads a file in a directory that a running worker may be changing.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use ropewalk_types::RepoPath;
use rustix::fs::{Mode as Permissions, OFlags, open, openat, readlinkat};

use crate::objects::Mode;
use crate::path::RepoPathExt;

/// Reads up to `max_bytes` of the file at `path` under `top`, or the target if `mode` is a symlink.
///
/// No symlink is followed and no FIFO is waited for, even if the worker has put one in the place of
/// the file or of a directory above it. So nothing outside `top` is ever read.
pub(crate) fn read_beneath(
    top: &Path,
    path: &RepoPath,
    mode: Mode,
    max_bytes: u64,
) -> io::Result<Vec<u8>> {
    let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let none = Permissions::empty();
    let mut dir = open(top, flags | OFlags::DIRECTORY, none)?;
    for parent in path.parent_dirs() {
        dir = openat(&dir, parent.file_name(), flags | OFlags::DIRECTORY, none)?;
    }
    if mode == Mode::Symlink {
        return Ok(readlinkat(&dir, path.file_name(), Vec::new())?.into_bytes());
    }
    let file = File::from(openat(&dir, path.file_name(), flags, none)?);
    if !file.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut content = Vec::new();
    file.take(max_bytes).read_to_end(&mut content)?;
    Ok(content)
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_symlink_in_the_place_of_a_file_or_a_directory_is_not_followed() {
        let scratch = tempfile::tempdir().unwrap();
        let top = scratch.path().join("top");
        fs::create_dir_all(top.join("dir")).unwrap();
        fs::write(top.join("dir/file"), "inside").unwrap();
        fs::write(scratch.path().join("file"), "outside").unwrap();
        symlink("../file", top.join("link")).unwrap();
        symlink("..", top.join("up")).unwrap();
        let read = |path: &str, mode| read_beneath(&top, &RepoPath::from_bytes(path), mode, 4).ok();

        assert_eq!(read("dir/file", Mode::File).unwrap(), b"insi");
        assert_eq!(read("link", Mode::Symlink).unwrap(), b"../file");
        assert_eq!(read("link", Mode::File), None);
        assert_eq!(read("up/file", Mode::File), None);
    }
}
