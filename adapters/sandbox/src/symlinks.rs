//! Resolves a path as the kernel does, and reports the symlinks that were followed.

use std::ffi::OsStr;
use std::fs;
use std::path::{Component, Path, PathBuf};

/// The number of symlinks that Linux follows in one path.
pub const MAX_LINKS: usize = 40;

pub struct ResolvedPath {
    /// The path without any symlink. If it does not exist, it ends with the first missing name.
    pub path: PathBuf,
    pub exists: bool,
    /// Each symlink on the way, and its target.
    pub links: Vec<(PathBuf, PathBuf)>,
}

impl ResolvedPath {
    /// Appends a final name, which is not followed even if it is a symlink.
    pub fn join(mut self, name: &OsStr) -> Self {
        self.path.push(name);
        self
    }
}

pub fn resolve(path: &Path) -> ResolvedPath {
    let mut resolved = ResolvedPath {
        path: PathBuf::new(),
        exists: false,
        links: Vec::new(),
    };
    let mut rest = path.to_owned();
    while resolved.links.len() <= MAX_LINKS {
        let mut names = rest.components();
        let Some(name) = names.next() else {
            resolved.exists = true;
            break;
        };
        let mut after = names.as_path().to_owned();
        match name {
            Component::CurDir => {}
            Component::ParentDir => {
                resolved.path.pop();
            }
            name => {
                resolved.path.push(name);
                match fs::read_link(&resolved.path) {
                    Ok(target) => {
                        after = target.join(after);
                        resolved.links.push((resolved.path.clone(), target));
                        resolved.path.pop();
                    }
                    // The path exists, and is not a symlink.
                    Err(error) if error.kind() == std::io::ErrorKind::InvalidInput => {}
                    Err(_) => break,
                }
            }
        }
        rest = after;
    }
    resolved
}

/// Returns the host path that `path` leads to if `root` is taken for `/`. The result is always
/// inside `root`, and has no symlink below it. It need not exist.
pub fn resolve_in_root(root: &Path, path: &Path) -> std::io::Result<PathBuf> {
    let mut resolved = root.to_owned();
    let mut rest = path.to_owned();
    let mut links = 0;
    while links <= MAX_LINKS {
        let mut names = rest.components();
        let Some(name) = names.next() else {
            return Ok(resolved);
        };
        let mut after = names.as_path().to_owned();
        match name {
            Component::RootDir => root.clone_into(&mut resolved),
            Component::ParentDir if resolved != root => _ = resolved.pop(),
            Component::Normal(name) => {
                resolved.push(name);
                if let Ok(target) = fs::read_link(&resolved) {
                    after = target.join(after);
                    resolved.pop();
                    links += 1;
                }
            }
            _ => {}
        }
        rest = after;
    }
    Err(rustix::io::Errno::LOOP.into())
}
