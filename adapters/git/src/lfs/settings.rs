//! Sets up Git LFS in a clone of a remote, so that it uses that remote's server and no other.

use std::fs;
use std::path::Path;

use bstr::ByteSlice;
use ropewalk_types::CommitId;

use crate::Repository;
use crate::error::{IoResultExt, Result, if_present};

const SETTINGS_FILE: &str = ".lfsconfig";
const FILTER_COMMAND_KEY: &str = "filter.lfs.process";

impl Repository {
    /// Lists the LFS servers that the commit's `.lfsconfig` names. The list is empty if git's own
    /// configuration names a server, because that takes precedence.
    pub fn lfs_servers_at(&self, commit: &CommitId) -> Result<Vec<String>> {
        if self.config.get("lfs.url").is_some() {
            return Ok(Vec::new());
        }
        let settings = self.committed_settings(self.tree_of(commit)?, SETTINGS_FILE)?;
        let keys = ["lfs.url", "lfs.pushurl", "remote.origin.lfsurl"];
        let urls = keys.into_iter().filter_map(|key| settings.get(key));
        Ok(urls.map(|url| url.to_str_lossy().into_owned()).collect())
    }

    /// Git LFS reads the committed `.lfsconfig` only if the checkout has no such file. That file
    /// could send it to any server or folder, so a clone of a remote gets an empty one.
    pub(crate) fn hide_committed_lfs_settings(&self) -> Result<()> {
        let path = self.root().join(SETTINGS_FILE);
        if !path.exists() {
            fs::write(&path, "").with_path(&path)?;
        }
        Ok(())
    }

    /// Copies the checkout's `.lfsconfig`, if it has one, to a directory that Git LFS is to run in.
    pub(crate) fn copy_lfs_settings_to(&self, dir: &Path) -> Result<()> {
        let path = self.root().join(SETTINGS_FILE);
        if_present(fs::copy(&path, dir.join(SETTINGS_FILE))).with_path(&path)?;
        Ok(())
    }

    /// Whether Git LFS is installed, and git's configuration does not have its filter yet.
    pub(crate) fn can_enable_lfs(&self) -> Result<bool> {
        if self.config.get(FILTER_COMMAND_KEY).is_some() {
            return Ok(false);
        }
        Ok(self.git().optional_text(&["lfs", "version"])?.is_some())
    }

    /// Adds the LFS filter to this repository's configuration. The command is written last, so that
    /// an interrupted call is repeated.
    pub(crate) fn enable_lfs(&self) -> Result<()> {
        for (key, value) in [
            ("filter.lfs.required", "true"),
            (FILTER_COMMAND_KEY, "git-lfs filter-process"),
        ] {
            self.git().run(&["config", "--local", key, value])?;
        }
        Ok(())
    }
}
