//! Works out where a path leads when some of its directories are redirected.

use std::collections::HashMap;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use rustix::fs::{CWD, Mode, ResolveFlags};
use rustix::io::Errno;
use rustix::process::Pid;

use super::{mounts, procfs};
use crate::helper_protocol::LandlockRules;
use crate::symlinks::MAX_LINKS;

/// The redirected paths of one command, each with the path that it leads to. A redirect behaves
/// like a bind mount. See [`crate::path_redirects`].
#[derive(Clone, Default)]
pub struct Redirects(HashMap<PathBuf, PathBuf>);

/// The symlinks that a system call follows in its path.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FollowSymlinks {
    All,
    AllButLast,
    /// This is for a path that is expected to have no symlink.
    None,
}

/// Where a walk along a path has ended.
struct Destination {
    path: PathBuf,
    /// Whether the kernel would have ended somewhere else.
    is_redirected: bool,
}

impl Redirects {
    /// Takes the redirects from `rules`. For a redirect inside one of the command's own
    /// directories, this creates the parents, so that a program can step through them.
    pub fn prepare(rules: &LandlockRules) -> Self {
        for (from, _) in &rules.redirects {
            for dir in &rules.write {
                if let Some(parent) = from.strip_prefix(&**dir).ok().and_then(Path::parent)
                    && !parent.as_os_str().is_empty()
                    && let Ok(dir) = mounts::open(dir)
                {
                    // An earlier command may have put a file in the way. The redirect still works
                    // for a whole path.
                    let _ = mounts::ensure_dir_in(&dir, parent);
                }
            }
        }
        let owned = rules.redirects.iter();
        Self(
            owned
                .map(|(from, to)| (from.to_path_buf(), to.to_path_buf()))
                .collect(),
        )
    }

    /// Like [`Self::apply`], for a path that `thread` has passed along with the descriptor `dir`.
    pub fn for_thread(
        &self,
        thread: Pid,
        dir: i32,
        path: &Path,
        follow: FollowSymlinks,
    ) -> io::Result<Option<PathBuf>> {
        if path.is_absolute() || path.as_os_str().is_empty() {
            return Ok(self.apply("/".as_ref(), path, follow));
        }
        let base = fs::read_link(procfs::descriptor_path(thread, dir))?;
        Ok(self.apply(&base, path, follow))
    }

    /// Returns the absolute path to use in place of `path`, or `None` if `path` is right as it is.
    /// A relative `path` starts from `base`, which must not contain a symlink.
    fn apply(&self, base: &Path, path: &Path, follow: FollowSymlinks) -> Option<PathBuf> {
        // Most paths have no symlink, which a single system call can confirm.
        let mut destination = self.walk(base, path, FollowSymlinks::None, 0);
        if has_parent_dir(path) || !is_direct(&destination.path) {
            destination = self.walk(base, path, follow, 0);
        }
        if path.as_os_str().as_bytes().ends_with(b"/") {
            destination.path.push("");
        }
        destination.is_redirected.then_some(destination.path)
    }

    fn walk(&self, base: &Path, path: &Path, follow: FollowSymlinks, depth: usize) -> Destination {
        // `named` is where the kernel would be after the same names.
        let mut named = base.to_owned();
        let mut real = base.to_owned();
        // `..` returns to the directory from which a redirect was entered.
        let mut parents = Vec::new();
        let mut must_redirect = false;
        let mut names = path.components();
        while let Some(name) = names.next() {
            match name {
                Component::CurDir => continue,
                Component::ParentDir => {
                    must_redirect |= named != real;
                    named.pop();
                    match parents.pop() {
                        Some(parent) => real = parent,
                        None => _ = real.pop(),
                    }
                    continue;
                }
                Component::Normal(_) => parents.push(real.clone()),
                Component::RootDir | Component::Prefix(_) => {}
            }
            named.push(name);
            real.push(name);
            if let Some(target) = self.0.get(&real) {
                real.clone_from(target);
            }
            let rest = names.as_path();
            let is_last = rest.as_os_str().is_empty();
            // The links in `/proc` mean something else to the helper than to the command.
            let is_followed = !real.starts_with("/proc")
                && depth < MAX_LINKS
                && match follow {
                    FollowSymlinks::All => true,
                    FollowSymlinks::AllButLast => !is_last,
                    FollowSymlinks::None => false,
                };
            if is_followed && let Ok(target) = fs::read_link(&real) {
                let dir = real.parent().unwrap_or(&real);
                let mut further = self.walk(dir, &target.join(rest), follow, depth + 1);
                // A program may look at the name that it was started by, so a last symlink is left
                // to the kernel where that gives the same result.
                if further.is_redirected || !is_last {
                    further.is_redirected |= must_redirect || named != real;
                    return further;
                }
            }
        }
        Destination {
            is_redirected: must_redirect || named != real,
            path: real,
        }
    }
}

fn has_parent_dir(path: &Path) -> bool {
    path.components().any(|name| name == Component::ParentDir)
}

/// Whether `path` contains neither a symlink nor `..`. This takes one system call, whereas
/// resolving the path takes many.
pub fn is_direct(path: &Path) -> bool {
    let resolve = ResolveFlags::NO_SYMLINKS;
    let open = || rustix::fs::openat2(CWD, path, mounts::PATH_ONLY, Mode::empty(), resolve);
    !has_parent_dir(path) && matches!(open(), Ok(_) | Err(Errno::NOENT | Errno::NOTDIR))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_redirect_behaves_like_a_bind_mount() {
        let dir = tempfile::tempdir().unwrap();
        let root = dir.path().canonicalize().unwrap();
        let at = |path: &str| root.join(path);
        for path in ["shared/kept", "private/d", "work"] {
            fs::create_dir_all(at(path)).unwrap();
        }
        symlink(at("shared/d"), at("work/link")).unwrap();
        symlink("d", at("private/alias")).unwrap();
        symlink("loop", at("work/loop")).unwrap();
        let redirects = Redirects(HashMap::from([
            (at("shared"), at("private")),
            (at("private/kept"), at("shared/kept")),
        ]));
        use FollowSymlinks::{All, AllButLast};
        for (path, follow, expected) in [
            ("shared", All, Some("private")),
            ("./shared//new", All, Some("private/new")),
            ("shared/kept/file", All, None),
            ("private/kept/file", All, Some("shared/kept/file")),
            ("shared-not/file", All, None),
            ("work/../shared/d", All, Some("private/d")),
            ("shared/../work", All, Some("work")),
            ("work/link", All, Some("private/d")),
            ("work/link", AllButLast, None),
            ("work/link/file", AllButLast, Some("private/d/file")),
            ("shared/alias", All, Some("private/alias")),
            ("shared/alias/file", All, Some("private/d/file")),
            ("work/loop", All, None),
        ] {
            let expected = expected.map(at);
            assert_eq!(
                redirects.apply(&root, path.as_ref(), follow),
                expected,
                "{path}"
            );
            assert_eq!(
                redirects.apply("/".as_ref(), &at(path), follow),
                expected,
                "{path}"
            );
        }
    }
}
