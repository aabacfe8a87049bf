//! Builds a command's file system from an empty root, and then detaches the host's file system.

use std::ffi::{CString, OsStr};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::{fs, io};

use rustix::fs::{FileType, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use rustix::mount::{MountFlags, UnmountFlags};

use super::mounts::{self, NOSUID_NODEV, UpperLayer, attach, read_only, tree_at, tree_of};
use super::{DEVICES, sys};
use crate::error::IoContext;
use crate::helper_protocol::{ImageLayers, MountSource, MountTable, OsText, ToolchainDir};

const DEVICE_LINKS: &[(&str, &str)] = &[
    ("fd", "/proc/self/fd"),
    ("stdin", "/proc/self/fd/0"),
    ("stdout", "/proc/self/fd/1"),
    ("stderr", "/proc/self/fd/2"),
    ("ptmx", "pts/ptmx"),
];

/// Builds the file system and makes it the root. Returns a handle on the tmpfs that the command can
/// write to.
pub fn enter(table: &MountTable, memory_bytes: u64) -> io::Result<OwnedFd> {
    mounts::prepare()?;
    let mut root = RootBuilder::new(&table.temporary, table.image.as_ref(), memory_bytes)?;
    root.add_devices().failed_to("set up /dev")?;
    mount_proc(&root.dir("/proc".as_ref())?)?;
    for (at, source) in &table.mounts {
        root.mount(at, source)
            .failed_to(format_args!("mount {}", at.display()))?;
    }
    for path in &table.protect {
        root.protect(path)
            .failed_to(format_args!("protect {}", path.display()))?;
    }
    root.pivot().failed_to("switch to the sandbox's root")
}

pub fn mount_proc(target: &OwnedFd) -> io::Result<()> {
    // The host's root user needs no capability to write to /proc/sys, so root gets it read-only.
    let mut flags = NOSUID_NODEV | MountFlags::NOEXEC;
    flags.set(MountFlags::RDONLY, rustix::process::geteuid().is_root());
    mounts::mount("proc", target, flags, c"")
}

/// Opens those of the layers that exist.
fn open_earlier_layers(earlier: &[ToolchainDir]) -> io::Result<Vec<OwnedFd>> {
    let mut layers = Vec::new();
    for ToolchainDir { home, inner } in earlier {
        let home = mounts::open(home)?;
        layers.extend(mounts::open_in(
            &home,
            inner,
            OFlags::DIRECTORY,
            ResolveFlags::NO_SYMLINKS,
        ));
    }
    Ok(layers)
}

fn create_upper_layer((dir, work): &(ToolchainDir, OsText)) -> io::Result<UpperLayer> {
    fs::create_dir(&**work)?;
    Ok(UpperLayer {
        files: mounts::ensure_dir_in(&mounts::open(&dir.home)?, &dir.inner)?,
        work: mounts::open(work)?,
    })
}

/// A root file system that is being built.
struct RootBuilder {
    top: OwnedFd,
    /// A tmpfs outside the new root, which holds overlay layers and empty files and directories.
    staging: OwnedFd,
    /// How many directories have been created in `staging`. Each is named by its number.
    staged_count: usize,
    /// These stay writable until the end, because mount points may have to be created in them.
    empty_mounts: Vec<OwnedFd>,
}

impl RootBuilder {
    fn new(temporary: &Path, image: Option<&ImageLayers>, memory_bytes: u64) -> io::Result<Self> {
        // Once the temporary directory's mount has been copied, nothing else needs its path, so the
        // staging tmpfs is mounted over it.
        let files = tree_at(temporary)?;
        mounts::mount(
            "tmpfs",
            &mounts::open(temporary)?,
            NOSUID_NODEV,
            &CString::new(format!("size={memory_bytes}"))?,
        )?;
        let staging = mounts::open(temporary)?;
        let under = mounts::create_dir(&staging, "root".as_ref())?;
        let mut empty_mounts = Vec::new();
        let top = if let Some(ImageLayers {
            dir,
            earlier,
            upper,
        }) = image
        {
            let mut lower = open_earlier_layers(earlier)?;
            lower.push(mounts::open(dir)?);
            mounts::overlay(&lower, Some(&create_upper_layer(upper)?), &under)
                .failed_to("mount the image")?;
            mounts::open(&temporary.join("root"))?
        } else {
            let top = tree_of(&under)?;
            attach(&top, &under)?;
            empty_mounts.push(top.try_clone()?);
            top
        };
        let mut root = Self {
            top,
            staging,
            staged_count: 0,
            empty_mounts,
        };
        // An image may have anything in its own `/dev`.
        root.cover_with_empty("/dev".as_ref())?;
        attach(&files, &root.dir("/tmp".as_ref())?)?;
        Ok(root)
    }

    fn add_devices(&mut self) -> io::Result<()> {
        let dev = self.dir("/dev".as_ref())?;
        for device in DEVICES
            .iter()
            .map(Path::new)
            .filter(|device| device.exists())
        {
            attach(&read_only(tree_at(device)?)?, &self.file(device)?)?;
        }
        for (name, target) in DEVICE_LINKS {
            rustix::fs::symlinkat(*target, &dev, *name)?;
        }
        let terminals = mounts::create_dir(&dev, "pts".as_ref())?;
        mounts::mount(
            "devpts",
            &terminals,
            MountFlags::NOSUID | MountFlags::NOEXEC,
            c"ptmxmode=0666",
        )?;
        attach(
            &tree_of(&self.new_staged_dir()?)?,
            &mounts::create_dir(&dev, "shm".as_ref())?,
        )
    }

    fn mount(&mut self, at: &Path, source: &MountSource) -> io::Result<()> {
        match source {
            MountSource::System => attach(&read_only(tree_at(at)?)?, &self.dir(at)?),
            MountSource::ReadOnlyNoSockets => self.mount_without_sockets(at),
            MountSource::Toolchain { earlier, kept } => {
                self.mount_toolchain(at, earlier, kept.as_ref())
            }
            MountSource::Symlink(target) => self.create_symlink(at, target),
            MountSource::Empty => self.cover_with_empty(at),
            MountSource::Writable(path) => attach(&tree_at(path)?, &self.dir(at)?),
            MountSource::File(path) => attach(&read_only(tree_at(path)?)?, &self.file(at)?),
            MountSource::ReadOnly(path) => attach(&read_only(tree_at(path)?)?, &self.dir(at)?),
            MountSource::Overlay { lower, upper, work } => {
                let lower = lower
                    .iter()
                    .map(|layer| mounts::open(layer))
                    .collect::<io::Result<Vec<_>>>()?;
                let upper = UpperLayer {
                    files: mounts::open(upper)?,
                    work: mounts::open(work)?,
                };
                mounts::overlay(&lower, Some(&upper), &self.dir(at)?)
            }
        }
    }

    /// Mounts a host path read-only, and disables its sockets and FIFOs. A read-only bind mount
    /// would leave them working, but through an overlay they connect to nothing.
    fn mount_without_sockets(&mut self, path: &Path) -> io::Result<()> {
        let Ok(metadata) = fs::metadata(path) else {
            return Ok(());
        };
        if metadata.is_file() {
            return attach(&read_only(tree_at(path)?)?, &self.file(path)?);
        } else if !metadata.is_dir() {
            return Ok(());
        }
        let target = self.dir(path)?;
        if mounts::overlay(
            &[mounts::open(path)?, self.new_staged_dir()?],
            None,
            &target,
        )
        .is_ok()
        {
            return Ok(());
        }
        // An overlay refuses some file systems, and any directory that contains a mount point. In
        // those cases each special file is hidden separately.
        attach(&read_only(tree_at(path)?)?, &target)?;
        self.cover_special_files(path)
    }

    fn cover_special_files(&mut self, dir: &Path) -> io::Result<()> {
        for entry in fs::read_dir(dir).into_iter().flatten().flatten() {
            match entry.file_type()? {
                kind if kind.is_dir() => self.cover_special_files(&entry.path())?,
                kind if kind.is_socket()
                    || kind.is_fifo()
                    || kind.is_block_device()
                    || kind.is_char_device() =>
                {
                    self.cover_with_empty(&entry.path())?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Mounts a toolchain's directory under a private writable layer, or read-only if that fails.
    fn mount_toolchain(
        &mut self,
        at: &Path,
        earlier: &[ToolchainDir],
        kept: Option<&(ToolchainDir, OsText)>,
    ) -> io::Result<()> {
        let Ok(installed) = mounts::open(at) else {
            return Ok(());
        };
        let mut lower = open_earlier_layers(earlier)?;
        lower.push(installed);
        let upper = match kept {
            Some(kept) => create_upper_layer(kept)?,
            None => UpperLayer {
                files: self.new_staged_dir()?,
                work: self.new_staged_dir()?,
            },
        };
        mounts::overlay(&lower, Some(&upper), &self.dir(at)?)
            .or_else(|_| self.mount_without_sockets(at))
    }

    fn create_symlink(&self, at: &Path, target: &Path) -> io::Result<()> {
        let (parent, name) = self.parent(at)?;
        match rustix::fs::symlinkat(target, parent, name) {
            Ok(()) | Err(Errno::EXIST) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    /// Covers a file or directory, if it exists, with an empty one.
    fn cover_with_empty(&mut self, at: &Path) -> io::Result<()> {
        let Some(target) = self.existing(at)? else {
            return Ok(());
        };
        if FileType::from_raw_mode(rustix::fs::fstat(&target)?.st_mode) == FileType::Directory {
            let tree = tree_of(&self.new_staged_dir()?)?;
            attach(&tree, &target)?;
            self.empty_mounts.push(tree);
            return Ok(());
        }
        let empty = rustix::fs::openat(
            &self.staging,
            "empty",
            OFlags::CREATE | OFlags::CLOEXEC,
            Mode::RUSR,
        )?;
        attach(&read_only(tree_of(&empty)?)?, &target)
    }

    /// Makes a path read-only, if it exists.
    fn protect(&self, path: &Path) -> io::Result<()> {
        match self.existing(path)? {
            Some(target) => attach(&read_only(tree_of(&target)?)?, &target),
            None => Ok(()),
        }
    }

    fn pivot(self) -> io::Result<OwnedFd> {
        for mount in &self.empty_mounts {
            sys::set_read_only(mount.as_fd(), false)?;
        }
        rustix::process::fchdir(&self.top)?;
        rustix::process::pivot_root(".", ".")?;
        rustix::mount::unmount(".", UnmountFlags::DETACH)?;
        Ok(self.staging)
    }

    fn new_staged_dir(&mut self) -> io::Result<OwnedFd> {
        self.staged_count += 1;
        Ok(mounts::create_dir(
            &self.staging,
            self.staged_count.to_string().as_ref(),
        )?)
    }

    /// Opens a path in the new root. Returns `None` if the command could not open it either.
    fn existing(&self, path: &Path) -> io::Result<Option<OwnedFd>> {
        match mounts::open_in(&self.top, path, OFlags::NOFOLLOW, ResolveFlags::empty()) {
            Ok(handle) => Ok(Some(handle)),
            Err(Errno::NOENT | Errno::NOTDIR | Errno::ACCESS | Errno::LOOP) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    fn dir(&self, path: &Path) -> io::Result<OwnedFd> {
        Ok(mounts::ensure_dir_in(&self.top, path)?)
    }

    /// Opens a file in the new root to mount something on, and creates it if it is missing.
    fn file(&self, path: &Path) -> io::Result<OwnedFd> {
        if let Some(handle) = self.existing(path)? {
            return Ok(handle);
        }
        let (parent, name) = self.parent(path)?;
        Ok(rustix::fs::openat(
            parent,
            name,
            OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC,
            Mode::RUSR,
        )?)
    }

    fn parent<'a>(&self, path: &'a Path) -> io::Result<(OwnedFd, &'a OsStr)> {
        let (parent, name) = path
            .parent()
            .zip(path.file_name())
            .ok_or(io::ErrorKind::InvalidInput)?;
        Ok((self.dir(parent)?, name))
    }
}
