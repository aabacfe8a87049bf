//! Clones and fetches from remote repositories.

use std::fs::{self, File};
use std::path::Path;

use ropewalk_types::CommitId;

use crate::Repository;
use crate::command::GitCommand;
use crate::error::{IoResultExt, Result};

pub(crate) const REMOTE_HINT: &str =
    "check that git reaches it from this account without asking for anything";

impl Repository {
    /// Opens the clone of `url` at `dir`, cloning first if `dir` does not exist. The clone has no
    /// files checked out. It uses Git LFS if that is installed.
    pub fn open_or_clone(url: &str, dir: &Path) -> Result<Self> {
        if !dir.exists() {
            clone_atomically(url, dir)?;
        }
        let clone = Self::discover(dir)?;
        clone.hide_committed_lfs_settings()?;
        if !clone.can_enable_lfs()? {
            return Ok(clone);
        }
        let _lock = clone.lock_clone()?;
        clone.enable_lfs()?;
        Self::discover(dir)
    }

    /// Waits until no other process changes this clone's branches or settings. Two such changes at
    /// once would fail on each other's lock files.
    fn lock_clone(&self) -> Result<File> {
        let path = self.common_dir().join("ropewalk-fetch");
        let lock = File::create(&path).with_path(&path)?;
        lock.lock().with_path(&path)?;
        Ok(lock)
    }

    /// Makes this clone's branches and tags match those of `url`, except for Ropewalk's own
    /// branches.
    pub fn mirror_refs(&self, url: &str) -> Result<()> {
        let refspecs = [
            "+refs/heads/*:refs/heads/*",
            "^refs/heads/ropewalk/*",
            "+refs/tags/*:refs/tags/*",
        ];
        let _lock = self.lock_clone()?;
        self.fetch(url, &["--prune", "--update-head-ok"], &refspecs)
    }

    /// Fetches one commit and keeps it reachable from the run's ref. It does nothing if the
    /// repository already has the commit.
    pub fn fetch_commit(&self, url: &str, commit: &CommitId) -> Result<()> {
        if self.has_commit(commit)? {
            return Ok(());
        }
        self.fetch(url, &[], &[commit.as_str()])?;
        self.keep_commit(commit)?;
        self.flush()
    }

    /// Fetches the commit that a submodule is pinned to, unless this clone has it already.
    pub fn fetch_pinned_commit(&self, url: &str, commit: &CommitId) -> Result<()> {
        // Some servers give out only what their branches and tags reach, so those come first.
        if !self.has_commit(commit)? {
            self.mirror_refs(url)?;
        }
        if !self.has_commit(commit)? {
            self.fetch(url, &[], &[commit.as_str()])?;
        }
        Ok(())
    }

    fn fetch(&self, url: &str, options: &[&str], refspecs: &[&str]) -> Result<()> {
        let fetch = [
            "fetch",
            "--quiet",
            "--no-tags",
            "--no-write-fetch-head",
            "--recurse-submodules=no",
        ];
        let arguments = [&fetch, options, &["--", url], refspecs].concat();
        run_remote(self.git(), &arguments, &format!("{url} cannot be fetched"))
    }

    /// Returns the URL of the remote with this name as it is written in the configuration, or
    /// `None` if there is no such remote.
    pub fn remote_url(&self, name: &str) -> Result<Option<String>> {
        self.config_value(&format!("remote.{name}.url"))
    }

    /// Returns the URL that git would use for `url` after applying the user's `insteadOf` settings.
    /// No remote is contacted.
    pub fn expanded_url(&self, url: &str) -> Result<String> {
        self.git().text(&["ls-remote", "--get-url", "--", url])
    }
}

/// Clones into a temporary directory and then renames it, so that `dir` never contains an
/// unfinished clone.
fn clone_atomically(url: &str, dir: &Path) -> Result<()> {
    let parent = dir.parent().unwrap_or(dir);
    fs::create_dir_all(parent).with_path(parent)?;
    let temporary = tempfile::tempdir_in(parent).with_path(parent)?;
    let git = || GitCommand::in_dir(temporary.path());
    let clone = [
        "clone",
        "--quiet",
        "--bare",
        "--no-local",
        "--",
        url,
        ".git",
    ];
    run_remote(git(), &clone, &format!("{url} cannot be cloned"))?;
    git().run(&["config", "--file", ".git/config", "core.bare", "false"])?;
    match fs::rename(temporary.path(), dir) {
        // Another process was faster, and its clone is just as good.
        Err(_) if dir.exists() => Ok(()),
        renamed => renamed.with_path(dir),
    }
}

/// Runs a command that contacts a remote. If git fails, the error is a refusal that starts with
/// `cause`.
fn run_remote(git: GitCommand, arguments: &[&str], cause: &str) -> Result<()> {
    match git.for_network().run(arguments) {
        Ok(_) => Ok(()),
        Err(error) => Err(error.into_refusal(cause, REMOTE_HINT)),
    }
}
