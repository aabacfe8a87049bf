//! The parts of the host that a command may read.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::file_tree::children;
use crate::symlinks::resolve;
use crate::{os, temporary_dir};

/// How a host path is exposed to a command.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MountKind {
    /// A read-only directory of the operating system.
    System,
    /// A granted path, or one that contains programs. It is read-only, and its sockets are
    /// disabled.
    ReadOnlyNoSockets,
    /// A directory that its tools write to, with the variable that names it.
    Toolchain(&'static str),
}

/// The host paths that a command may read. None of them passes through a symlink.
#[derive(Debug, Clone, Default)]
pub struct VisiblePaths {
    /// Each path covers everything under it.
    pub exposed: BTreeMap<PathBuf, MountKind>,
    /// The symlinks through which the exposed paths were named, with their targets.
    pub links: BTreeMap<PathBuf, PathBuf>,
    /// Paths inside exposed directories that must stay unreadable.
    pub secrets: BTreeSet<PathBuf>,
}

impl VisiblePaths {
    /// Returns the system directories, which every command may read.
    pub fn of_system() -> Self {
        let mut visible = Self::default();
        for dir in os::SYSTEM_DIRS {
            visible.expose(Path::new(dir), MountKind::System);
        }
        // For any user but root, the files' own permissions keep them private.
        if rustix::process::geteuid().is_root() {
            for dir in os::SETTINGS_DIRS {
                visible.find_private_files(Path::new(dir));
            }
        }
        visible
    }

    /// Adds the files under `dir` that are not world-readable to the secrets.
    fn find_private_files(&mut self, dir: &Path) {
        for entry in fs::read_dir(dir).into_iter().flatten().flatten() {
            if entry.file_type().is_ok_and(|kind| kind.is_symlink()) {
                continue;
            }
            match entry.metadata() {
                Ok(metadata) if metadata.mode() & 0o004 == 0 => {
                    self.secrets.insert(entry.path());
                }
                Ok(metadata) if metadata.is_dir() => self.find_private_files(&entry.path()),
                _ => {}
            }
        }
    }

    /// Makes `path` visible, if it exists.
    pub fn expose(&mut self, path: &Path, mount_kind: MountKind) {
        let Some(real) = self.follow(path) else {
            return;
        };
        if matches!(mount_kind, MountKind::Toolchain(_)) || !self.covers(&real) {
            self.exposed.retain(|inner, kind| {
                matches!(kind, MountKind::Toolchain(_)) || !inner.starts_with(&real)
            });
            self.exposed.insert(real, mount_kind);
        }
    }

    /// Exposes a path that the user has granted by name, even if it is a secret.
    ///
    /// `private` lists the directories of which each command has its own writable version. If the
    /// grant covers one of them, the host's entries are exposed one by one, so that it stays
    /// writable.
    pub fn grant(&mut self, path: &Path, private: &[PathBuf]) {
        let Some(real) = self.follow(path) else {
            return;
        };
        self.secrets.remove(&real);
        if !private.iter().any(|dir| dir.starts_with(&real)) {
            self.expose(&real, MountKind::ReadOnlyNoSockets);
            return;
        }
        for child in children(&real)
            .filter(|child| !os::KERNEL_DIRS.iter().any(|own| child == Path::new(own)))
            .filter(|child| !temporary_dir::belongs_to_a_command(child))
        {
            match fs::read_link(&child) {
                Ok(target) => {
                    self.links.insert(child, target);
                }
                Err(_) if self.secrets.contains(&child) => {}
                Err(_) => self.grant(&child, private),
            }
        }
    }

    /// Whether `path` is inside an exposed path.
    pub fn covers(&self, path: &Path) -> bool {
        path.ancestors().any(|dir| self.exposed.contains_key(dir))
    }

    /// Stops exposing the paths inside `hidden`. Exposed directories that contain `hidden` stay.
    pub fn hide(&mut self, hidden: &Path) {
        self.exposed.retain(|path, _| !path.starts_with(hidden));
        self.links.retain(|path, _| !path.starts_with(hidden));
    }

    /// Resolves `path`, and records each symlink on the way so that the same name works inside the
    /// sandbox. Returns `None` if the path does not exist.
    pub fn follow(&mut self, path: &Path) -> Option<PathBuf> {
        let resolved = resolve(path);
        if !resolved.exists {
            return None;
        }
        self.links.extend(resolved.links);
        Some(resolved.path)
    }
}
