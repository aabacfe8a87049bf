//! Applies an image's layers to a directory, one after another.
//!
//! Paths are resolved as if the directory were `/`, so no symlink leads out of it. Every file
//! belongs to the user, who can read and write it. Devices, FIFOs, extended attributes and the
//! set-user-ID and set-group-ID bits are left out.

#[cfg(test)]
mod tests;

use std::cell::Cell;
use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use ropewalk_sandbox::file_tree::{self, children};
use ropewalk_sandbox::resolve_in_root;
use ropewalk_types::text;
use tar::{Archive, Entry, EntryType};
use tokio_util::sync::CancellationToken;

use crate::error::ImageError;

/// An entry `.wh.NAME` deletes `NAME` from the layers below.
const WHITEOUT_PREFIX: &[u8] = b".wh.";
/// An entry with this name deletes everything that the layers below have in its directory.
const OPAQUE_WHITEOUT: &[u8] = b".wh..wh..opq";
/// What an entry costs on the disk besides its content.
const ENTRY_BYTES: u64 = 4096;
/// The most that the headers of one entry may have. They are read into memory.
const MAX_HEADER_BYTES: u64 = 1 << 20;

/// Unpacks the layers of one image.
pub struct Unpacker<'a> {
    root: &'a Path,
    limit_bytes: u64,
    used_bytes: u64,
    stop: &'a CancellationToken,
    /// The host paths that the current layer has, and their parents. Its whiteouts spare these.
    in_this_layer: HashSet<PathBuf>,
    /// The host paths of the devices and FIFOs that were left out.
    skipped: HashSet<PathBuf>,
}

impl<'a> Unpacker<'a> {
    /// The layers may write `limit_bytes` in all to `root`, which must exist.
    pub fn new(root: &'a Path, limit_bytes: u64, stop: &'a CancellationToken) -> Self {
        Self {
            root,
            limit_bytes,
            used_bytes: 0,
            stop,
            in_this_layer: HashSet::new(),
            skipped: HashSet::new(),
        }
    }

    /// Applies an uncompressed layer on top of the earlier ones.
    pub fn apply_layer(&mut self, layer: impl Read) -> Result<(), ImageError> {
        self.in_this_layer.clear();
        let allowed_bytes = Cell::new(MAX_HEADER_BYTES);
        let mut archive = Archive::new(LimitedReader {
            inner: layer,
            allowed_bytes: &allowed_bytes,
        });
        for entry in archive.entries()? {
            let mut entry = entry?;
            if self.stop.is_cancelled() {
                return Err(ImageError::Stopped);
            }
            self.use_space(entry.size().saturating_add(ENTRY_BYTES))?;
            allowed_bytes.set(entry.size());
            self.apply_entry(&mut entry)?;
            io::copy(&mut entry, &mut io::sink())?;
            allowed_bytes.set(MAX_HEADER_BYTES);
        }
        Ok(())
    }

    fn use_space(&mut self, bytes: u64) -> Result<(), ImageError> {
        self.used_bytes = self.used_bytes.saturating_add(bytes);
        if self.used_bytes > self.limit_bytes {
            return Err(ImageError::TooLarge {
                limit_bytes: self.limit_bytes,
            });
        }
        Ok(())
    }

    fn apply_entry(&mut self, entry: &mut Entry<impl Read>) -> Result<(), ImageError> {
        let kind = entry.header().entry_type();
        if kind == EntryType::XGlobalHeader {
            return Ok(());
        }
        let name_in_layer = entry.path()?.into_owned();
        let Some((dir, name)) = self.locate(&name_in_layer)? else {
            return Ok(());
        };
        if name.as_bytes() == OPAQUE_WHITEOUT {
            return children(&dir).try_for_each(|child| self.delete_from_lower_layers(&child));
        }
        if let Some(deleted) = name.as_bytes().strip_prefix(WHITEOUT_PREFIX) {
            if matches!(deleted, b"" | b"." | b"..") {
                return Err(leads_outside(&name_in_layer));
            }
            return self.delete_from_lower_layers(&dir.join(OsStr::from_bytes(deleted)));
        }

        let path = dir.join(name);
        self.create_parents(&dir)?;
        self.in_this_layer.insert(path.clone());
        let mode = entry.header().mode()? & 0o777;
        if !(kind.is_dir() && is_real_dir(&path)) {
            file_tree::remove(&path)?;
        }
        let link_target = || {
            let target = entry
                .link_name()?
                .ok_or_else(|| io::Error::other("a link has no target"))?;
            io::Result::Ok(target.into_owned())
        };
        match kind {
            EntryType::Directory => {
                fs::create_dir_all(&path)?;
                fs::set_permissions(&path, Permissions::from_mode(mode | 0o700))?;
            }
            EntryType::Symlink => symlink(link_target()?, &path)?,
            EntryType::Link => self.create_hard_link(&link_target()?, &path)?,
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                let mut file = File::create_new(&path)?;
                if io::copy(entry, &mut file)? != entry.size() {
                    return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
                }
                file.set_permissions(Permissions::from_mode(mode | 0o600))?;
                // Python uses a compiled module only if its source has the time that it recorded.
                let seconds = entry.header().mtime().unwrap_or(0).min(u32::MAX.into());
                file.set_modified(UNIX_EPOCH + Duration::from_secs(seconds))?;
            }
            _ => _ = self.skipped.insert(path),
        }
        Ok(())
    }

    /// Splits a path of the layer into its directory on the host, which passes through no symlink,
    /// and its last name. Returns `None` for the root itself.
    fn locate<'p>(&self, path: &'p Path) -> Result<Option<(PathBuf, &'p OsStr)>, ImageError> {
        if path.components().any(|name| name == Component::ParentDir) {
            return Err(leads_outside(path));
        }
        let Some((parent, name)) = path.parent().zip(path.file_name()) else {
            return Ok(None);
        };
        Ok(Some((resolve_in_root(self.root, parent)?, name)))
    }

    /// A layer need not have entries for the directories that contain its files.
    fn create_parents(&mut self, dir: &Path) -> Result<(), ImageError> {
        let root = self.root;
        let unknown = dir
            .ancestors()
            .take_while(|dir| *dir != root && !self.in_this_layer.contains(*dir));
        let unknown: Vec<&Path> = unknown.collect();
        self.use_space(unknown.len() as u64 * ENTRY_BYTES)?;
        self.in_this_layer
            .extend(unknown.into_iter().map(Path::to_owned));
        Ok(fs::create_dir_all(dir)?)
    }

    /// If the target is a symlink, this links to the symlink itself and does not follow it.
    fn create_hard_link(&self, target: &Path, path: &Path) -> Result<(), ImageError> {
        let (dir, name) = self.locate(target)?.ok_or_else(|| leads_outside(target))?;
        let target = dir.join(name);
        match fs::hard_link(&target, path) {
            Err(_) if self.skipped.contains(&target) => Ok(()),
            linked => Ok(linked?),
        }
    }

    fn delete_from_lower_layers(&self, path: &Path) -> Result<(), ImageError> {
        if !self.in_this_layer.contains(path) {
            file_tree::remove(path)?;
        } else if is_real_dir(path) {
            children(path).try_for_each(|child| self.delete_from_lower_layers(&child))?;
        }
        Ok(())
    }
}

fn is_real_dir(path: &Path) -> bool {
    path.symlink_metadata()
        .is_ok_and(|metadata| metadata.is_dir())
}

fn leads_outside(path: &Path) -> ImageError {
    let path = text::excerpt(&path.to_string_lossy(), 200);
    ImageError::Invalid(format!(
        "a layer has the path {path:?}, which could lead outside the image"
    ))
}

/// A reader that fails once it has returned the bytes that its owner has allowed.
struct LimitedReader<'a, R> {
    inner: R,
    allowed_bytes: &'a Cell<u64>,
}

impl<R: Read> Read for LimitedReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        let left = self.allowed_bytes.get().checked_sub(count as u64);
        self.allowed_bytes
            .set(left.ok_or_else(|| io::Error::other("a file's header is larger than 1 MiB"))?);
        Ok(count)
    }
}
