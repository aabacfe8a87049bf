//! Works out which host paths a command's `reads` name, and which ones it would need as well.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use ropewalk_types::Isolation;

use super::Sandbox;
use crate::command::SandboxCommand;
use crate::os;
use crate::temporary_dir::belongs_to_a_command;

impl Sandbox {
    /// Returns the grants that would show a command those of `paths` that it cannot see. The paths
    /// are as the command would write them.
    pub(super) fn missing_read_grants(
        &self,
        paths: Vec<PathBuf>,
        command: &SandboxCommand,
    ) -> Vec<PathBuf> {
        if paths.is_empty() || self.isolation == Isolation::None {
            return Vec::new();
        }
        let hidden = self.hidden_paths(command);
        let visible = self.visible_paths_for(command, &hidden);
        let home = self.path_inside(command.home.host_path(), self.home_at(command));
        let is_grantable = |real: &Path| {
            let never_shown = hidden.iter().map(PathBuf::as_path);
            let mut never_shown = never_shown.chain(os::KERNEL_DIRS.iter().map(Path::new));
            // What an image lacks of a system is not for the host to supply.
            let is_system =
                self.image.is_some() && os::SYSTEM_DIRS.iter().any(|dir| real.starts_with(dir));
            !visible.covers(real)
                && !is_system
                && !belongs_to_a_command(real)
                && !never_shown.any(|dir| real.starts_with(dir) || dir.starts_with(real))
        };
        let grants = paths
            .into_iter()
            .map(|path| match path.strip_prefix(&home) {
                Ok(rest) => Path::new("~").join(rest),
                Err(_) => path,
            });
        let missing = grants.filter(|grant| {
            let real = self.granted_path(grant, command).map(fs::canonicalize);
            matches!(real, Some(Ok(real)) if is_grantable(&real))
        });
        Vec::from_iter(BTreeSet::from_iter(missing))
    }

    /// Returns the host path that an entry of `reads` names. A relative one starts at the checkout.
    pub(super) fn granted_path(&self, grant: &Path, command: &SandboxCommand) -> Option<PathBuf> {
        if let Ok(rest) = grant.strip_prefix("~") {
            return Some(self.environment.home.as_ref()?.join(rest));
        }
        let mut start = command.worktree_at.as_path();
        let mut rest = grant;
        while let Ok(after) = rest.strip_prefix("..") {
            start = start.parent()?;
            rest = after;
        }
        Some(start.join(rest))
    }
}
