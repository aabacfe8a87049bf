//! Lists a commit's submodules, and finds their content in the clones that exist already.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bstr::ByteSlice;
use git2::Oid;
use ropewalk_types::{CommitId, RepoPath};

use crate::Repository;
use crate::command::GitCommand;
use crate::error::{GitError, Result};
use crate::objects::Mode;
use crate::path::{RepoPathExt, is_unsafe_name};

const SUBMODULES_FILE: &str = ".gitmodules";

/// A submodule that a commit has.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Submodule {
    /// Where the submodule is in the commit.
    pub path: RepoPath,
    /// The commit that the submodule is pinned to.
    pub commit: CommitId,
    /// The URL as `.gitmodules` has it. It may be relative, and it has not been checked.
    pub url: String,
}

impl Repository {
    /// Lists the submodules that a recursive clone of `commit` would fetch, without nested ones.
    pub fn submodules_at(&self, commit: &CommitId) -> Result<Vec<Submodule>> {
        let tree = self.tree_of(commit)?;
        let settings = self.committed_settings(tree, SUBMODULES_FILE)?;
        let mut submodules = Vec::new();
        for (name, path) in paths_by_name(&settings) {
            let value = |key: &str| settings.get(&format!("submodule.{name}.{key}"));
            let path = RepoPath::from_bytes(path.to_vec());
            if value("update").is_none_or(|update| update != b"none")
                && let Some(url) = value("url")
                && let Some(entry) = self.objects.entry(tree, &path)?
                && entry.mode == Mode::Submodule
            {
                submodules.push(Submodule {
                    path,
                    commit: CommitId::from_hex(entry.id),
                    url: url.to_str_lossy().into_owned(),
                });
            }
        }
        Ok(submodules)
    }

    /// Returns a handle that reads the submodules at these paths from these clones. Nothing is
    /// written to the repository, so no other handle can read them.
    pub fn with_submodules(self, clones: BTreeMap<RepoPath, Self>) -> Self {
        for clone in clones.values() {
            clone.objects.set_read_only();
        }
        Self {
            given_submodules: Arc::new(clones),
            ..self
        }
    }

    /// Returns the repository of the submodule that `tree` has at `path`, and the tree of its
    /// `commit`.
    ///
    /// Returns `None` if the user has not cloned the submodule. Its directory then stays empty, as
    /// it would with git.
    pub(crate) fn submodule(
        &self,
        tree: Oid,
        path: &RepoPath,
        commit: Oid,
    ) -> Result<Option<(Self, Oid)>> {
        if let Some(clone) = self.given_submodules.get(path) {
            let tree = clone.tree_of(&CommitId::from_hex(commit))?;
            return Ok(Some((clone.clone(), tree)));
        }
        let checkout = path.to_host_path(self.root());
        let mut git_dirs = vec![checkout.join(".git")];
        if let Some(name) = self.submodule_name(tree, path)? {
            git_dirs.extend(self.module_dirs(&name));
        }
        git_dirs.retain(|git_dir| git_dir.exists());
        for git_dir in &git_dirs {
            let work_tree = if checkout.is_dir() {
                &checkout
            } else {
                git_dir
            };
            let clone = self.open_submodule(git_dir, work_tree)?;
            if clone.objects.contains(commit)? {
                let tree = clone.tree_of(&CommitId::from_hex(commit))?;
                return Ok(Some((clone, tree)));
            }
        }
        if git_dirs.is_empty() {
            return Ok(None);
        }
        Err(GitError::refused(
            format!("your clone of the submodule {path} lacks the commit {commit}"),
            "fetch it: git submodule update --init --recursive",
        ))
    }

    /// The places where git may keep the clone of the submodule called `name`.
    pub(crate) fn module_dirs(&self, name: &str) -> [PathBuf; 2] {
        [&self.dirs.git_dir, &self.dirs.common_dir]
            .map(|git_dir| git_dir.join("modules").join(name))
    }

    fn open_submodule(&self, git_dir: &Path, checkout: &Path) -> Result<Self> {
        if let Some(opened) = self.submodules.lock().get(git_dir) {
            return Ok(opened.clone());
        }
        let clone = Self::open(|| {
            GitCommand::in_dir(checkout)
                .env("GIT_DIR", git_dir)
                .env("GIT_WORK_TREE", ".")
        });
        let cause = format!("the submodule at {} cannot be read", checkout.display());
        let clone = clone
            .map_err(|error| error.into_refusal(&cause, "run `git submodule update --init`"))?;
        clone.objects.set_read_only();
        self.submodules
            .lock()
            .insert(git_dir.to_owned(), clone.clone());
        Ok(clone)
    }

    /// Looks up the name of the submodule at `path` in `.gitmodules`. The name becomes part of a
    /// path, so an unsafe name is treated as missing.
    fn submodule_name(&self, tree: Oid, path: &RepoPath) -> Result<Option<String>> {
        let settings = self.committed_settings(tree, SUBMODULES_FILE)?;
        let found = paths_by_name(&settings).find(|(_, listed)| *listed == path.as_bytes());
        let name = found.map(|(name, _)| name.to_owned());
        Ok(name.filter(|name| !name.split('/').any(|part| is_unsafe_name(part.as_bytes()))))
    }
}

/// Yields the name and the path of each submodule in the settings of a `.gitmodules` file.
fn paths_by_name(settings: &BTreeMap<String, Vec<u8>>) -> impl Iterator<Item = (&str, &[u8])> {
    settings.iter().filter_map(|(key, path)| {
        let name = key.strip_prefix("submodule.")?.strip_suffix(".path")?;
        Some((name, path.as_slice()))
    })
}
