//! Lists the paths that lead somewhere else for a command in the Landlock tier.
//!
//! That tier cannot mount anything, so the helper changes these paths in the command's system
//! calls. A redirect grants nothing, because Landlock checks the path that it leads to.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::command::{Mount, SandboxCommand, SandboxDir};
use crate::etc_files::ReplacedFile;
use crate::helper_protocol::OsText;
use crate::temporary_dir::SYSTEM_TEMPORARY;
use crate::visible_paths::VisiblePaths;

const SYSTEM_SHARED_MEMORY: &str = "/dev/shm";

/// Returns the host directory that is the command's `/dev/shm`.
pub fn shared_memory_dir(command: &SandboxCommand) -> PathBuf {
    command.temporary.join("shm")
}

/// What the redirects of one command depend on.
pub struct RedirectSources<'a> {
    pub command: &'a SandboxCommand,
    /// The command's `$TMPDIR`.
    pub temporary_files: &'a Path,
    pub replaced_files: &'a [ReplacedFile],
    pub visible: &'a VisiblePaths,
    pub hidden: &'a [PathBuf],
    /// The host paths that are visible because of the command's `reads`.
    pub granted: Vec<PathBuf>,
    pub user_home: Option<&'a Path>,
}

impl RedirectSources<'_> {
    /// Returns each redirected path with the path that it leads to.
    pub fn redirects(&self) -> Vec<(OsText, OsText)> {
        let mut redirects = BTreeMap::new();
        for file in self.replaced_files {
            redirects.insert(file.at.to_owned(), file.source.clone());
        }
        for (system_dir, private_dir) in [
            (SYSTEM_TEMPORARY, self.temporary_files),
            (SYSTEM_SHARED_MEMORY, &shared_memory_dir(self.command)),
        ] {
            redirects.insert(system_dir.into(), private_dir.to_owned());
            redirects.extend(shown_in(
                private_dir,
                system_dir.as_ref(),
                self.host_paths(),
            ));
        }
        if let Some(user_home) = self.user_home {
            let granted = self.granted.iter().map(PathBuf::as_path);
            redirects.extend(shown_in(self.command.home.host_path(), user_home, granted));
        }
        redirects.extend(self.granted.iter().filter_map(|path| self.sibling(path)));
        for Mount { dir, at } in &self.command.mounts {
            if at == dir.host_path() {
                continue;
            }
            redirects.insert(at.clone(), dir.host_path().to_owned());
            // A path in `/tmp` has been redirected once already when the command gets to its end.
            if let Ok(rest) = at.strip_prefix(SYSTEM_TEMPORARY) {
                redirects.insert(self.temporary_files.join(rest), dir.host_path().to_owned());
            }
        }
        redirects
            .iter()
            .map(|(from, to)| (OsText::new(from), OsText::new(to)))
            .collect()
    }

    /// Returns the host paths that have to stay where they are, even if they are inside `/tmp`.
    fn host_paths(&self) -> impl Iterator<Item = &Path> {
        let others = (self.visible.exposed.keys())
            .chain(self.visible.links.keys())
            .chain(self.hidden);
        let own = self.command.dirs().map(SandboxDir::host_path);
        own.chain(self.command.writable_dirs())
            .chain([self.temporary_files])
            .chain(others.map(PathBuf::as_path))
    }

    /// Returns the redirect that makes a relative path such as `../dep` lead from the worktree to
    /// `granted`, as it does from the user's checkout.
    fn sibling(&self, granted: &Path) -> Option<(PathBuf, PathBuf)> {
        let checkout_parents = self.command.worktree_at.ancestors();
        let worktree_parents = self.command.worktree.host_path().ancestors();
        let (checkout_parent, worktree_parent) = checkout_parents
            .zip(worktree_parents)
            .find(|(parent, _)| granted.starts_with(parent))?;
        let name = granted.strip_prefix(checkout_parent).ok()?.iter().next()?;
        let from = worktree_parent.join(name);
        // Only a name in the state directory that the command does not need is free to use.
        let is_free = checkout_parent != self.command.worktree_at
            && self.hidden.iter().any(|dir| from.starts_with(dir))
            && !self.host_paths().any(|path| path.starts_with(&from));
        is_free.then(|| (from, checkout_parent.join(name)))
    }
}

/// Returns the redirects that show those of `paths` that are in `host_dir` at the same places in
/// `private_dir`.
fn shown_in<'a>(
    private_dir: &Path,
    host_dir: &Path,
    paths: impl Iterator<Item = &'a Path>,
) -> Vec<(PathBuf, PathBuf)> {
    let mut inside: Vec<&Path> = paths
        .filter_map(|path| path.strip_prefix(host_dir).ok())
        .filter(|rest| !rest.as_os_str().is_empty())
        .collect();
    inside.sort();
    inside.dedup_by(|path, earlier| path.starts_with(*earlier));
    inside
        .into_iter()
        .map(|rest| (private_dir.join(rest), host_dir.join(rest)))
        .collect()
}
