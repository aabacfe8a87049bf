//! Lets a command in the namespace tier rename a directory from a lower layer of an overlay.
//!
//! An overlay in a user namespace refuses that with `EXDEV`, although it can rename files and new
//! directories. So the broker first moves the content into a new directory of the same name.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, RenameFlags, StatxFlags};
use rustix::io::Errno;

use super::suspended_call::{Reply, SuspendedCall};
use super::traced_calls::path_arguments;

/// Handles a call that renames something.
pub fn rename(call: &SuspendedCall) -> Result<Reply, Errno> {
    // The command's own call reports any problem with its arguments.
    let Some([from, to]) = directory_and_destination(call) else {
        return Ok(Reply::Proceed);
    };
    let flags = match call.number() {
        libc::SYS_renameat2 => RenameFlags::from_bits_retain(call.arguments()[4] as u32),
        _ => RenameFlags::empty(),
    };
    let rename = || rustix::fs::renameat_with(CWD, &from, CWD, &to, flags);
    match rename() {
        Err(Errno::XDEV) if mount_of_parent(&from)? == mount_of_parent(&to)? => {
            recreate_in_upper_layer(&from)
                .map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::XDEV))?;
            rename()?;
        }
        result => result?,
    }
    Ok(Reply::DONE)
}

/// Returns the two paths of the call as the helper can use them, if the first is a directory.
fn directory_and_destination(call: &SuspendedCall) -> Option<[PathBuf; 2]> {
    let arguments = call.arguments();
    let mut paths = path_arguments(call.number()).map(|argument| {
        let path = call.read_path(arguments[argument.path?]).ok()?;
        let is_named = !path.as_os_str().is_empty();
        is_named.then(|| call.path_for_helper(argument.dir_in(&arguments), &path))
    });
    let from = paths.next()??;
    let is_dir = from.symlink_metadata().ok()?.is_dir();
    if !is_dir {
        return None;
    }
    Some([from, paths.next()??])
}

fn mount_of_parent(path: &Path) -> Result<u64, Errno> {
    let parent = path.parent().ok_or(Errno::XDEV)?;
    Ok(rustix::fs::statx(CWD, parent, AtFlags::empty(), StatxFlags::MNT_ID)?.stx_mnt_id)
}

/// Replaces `dir` with a new directory that has the same content.
fn recreate_in_upper_layer(dir: &Path) -> io::Result<()> {
    let parent = dir.parent().ok_or(Errno::XDEV)?;
    let new = tempfile::tempdir_in(parent)?.keep();
    if let Err(error) = move_content(dir, &new) {
        // This happens if the disk is full, or if the directory contains a protected path.
        let _ = move_content(&new, dir).and_then(|()| fs::remove_dir(&new));
        return Err(error);
    }
    fs::rename(new, dir)
}

/// Moves everything in `from` to `to`, and gives `to` the mode and time that `from` had.
fn move_content(from: &Path, to: &Path) -> io::Result<()> {
    let metadata = from.metadata()?;
    if metadata.permissions().mode() & 0o700 != 0o700 {
        fs::set_permissions(from, fs::Permissions::from_mode(0o700))?;
    }
    for entry in fs::read_dir(from)?.collect::<io::Result<Vec<_>>>()? {
        let target = to.join(entry.file_name());
        if entry.file_type()?.is_dir() {
            fs::create_dir_all(&target)?;
            move_content(&entry.path(), &target)?;
            fs::remove_dir(entry.path())?;
        } else {
            fs::rename(entry.path(), target)?;
        }
    }
    File::open(to)?.set_modified(metadata.modified()?)?;
    fs::set_permissions(to, metadata.permissions())
}
