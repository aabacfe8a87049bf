//! The host directory that is a command's `$TMPDIR`.

use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use ropewalk_types::Isolation;
use rustix::fs::StatVfsMountFlags;

use crate::error::IoContext;
use crate::file_tree;

/// The directory that programs use for temporary files when they ignore `$TMPDIR`.
pub const SYSTEM_TEMPORARY: &str = "/tmp";

/// The names of the directories that commands get in the host's `/tmp` start with this.
const PREFIX: &str = "ropewalk.";

/// A command's directory for temporary files.
pub struct TemporaryDir {
    pub path: PathBuf,
    /// Whether the directory is in the host's `/tmp`. Such a directory is removed when this value
    /// is dropped. Any other is removed by whoever removes [`crate::SandboxCommand::temporary`].
    pub is_in_system_dir: bool,
}

impl TemporaryDir {
    /// Creates the directory. `command_dir` is [`crate::SandboxCommand::temporary`].
    ///
    /// Without namespaces, a command sees the directory at its host path. That path has to be
    /// short, because the path of a Unix socket in it may have only 107 bytes. The host's `/tmp` is
    /// therefore used, unless it is read-only or forbids running programs.
    pub fn create(command_dir: &Path, isolation: Isolation) -> io::Result<Self> {
        if isolation != Isolation::Namespaces
            && let Ok(path) = create_in_system_dir()
        {
            return Ok(Self {
                path,
                is_in_system_dir: true,
            });
        }
        let path = command_dir.join("t");
        fs::create_dir(&path).failed_to(format_args!("create {}", path.display()))?;
        Ok(Self {
            path,
            is_in_system_dir: false,
        })
    }
}

impl Drop for TemporaryDir {
    fn drop(&mut self) {
        if self.is_in_system_dir {
            let _ = file_tree::remove(&self.path);
        }
    }
}

fn create_in_system_dir() -> io::Result<PathBuf> {
    let parent = fs::canonicalize(SYSTEM_TEMPORARY)?;
    let flags = rustix::fs::statvfs(&parent)?.f_flag;
    if flags.contains(StatVfsMountFlags::NOEXEC) {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    let dir = tempfile::Builder::new()
        .prefix(PREFIX)
        .permissions(fs::Permissions::from_mode(0o700))
        .tempdir_in(parent)?;
    Ok(dir.keep())
}

/// Whether `path` is named like the temporary directory of some command.
pub fn belongs_to_a_command(path: &Path) -> bool {
    let name = path.strip_prefix(SYSTEM_TEMPORARY);
    name.is_ok_and(|name| name.as_os_str().as_bytes().starts_with(PREFIX.as_bytes()))
}
