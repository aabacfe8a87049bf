//! Reads and pushes single branches of a remote, without fetching into any of the user's refs.

use ropewalk_types::CommitId;

use crate::Repository;
use crate::command::GitCommand;
use crate::error::Result;
use crate::remote::REMOTE_HINT;

/// On whose behalf git contacts a remote.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RemoteAccess {
    /// Nobody is watching, so git asks for nothing and runs no hook.
    Unattended,
    /// Git behaves as if the user had typed the command. It runs the `pre-push` hook, and it may
    /// ask for a password on the terminal.
    AsUser,
}

/// A remote of one repository. Every method contacts the remote, and blocks.
pub struct Remote<'a> {
    repository: &'a Repository,
    name_or_url: &'a str,
    access: RemoteAccess,
}

impl Repository {
    /// Returns the remote that has this name, such as `origin`, or that is at this URL.
    pub fn remote<'a>(&'a self, name_or_url: &'a str, access: RemoteAccess) -> Remote<'a> {
        Remote {
            repository: self,
            name_or_url,
            access,
        }
    }

    /// Returns the names of the repository's remotes.
    pub fn remote_names(&self) -> Result<Vec<String>> {
        let names = self.git().text(&["remote"])?;
        Ok(names.lines().map(str::to_owned).collect())
    }

    /// Returns one value of git's configuration, such as `remote.pushDefault`.
    pub fn config_value(&self, key: &str) -> Result<Option<String>> {
        self.git().optional_text(&["config", "--get", "--", key])
    }
}

impl Remote<'_> {
    /// Returns the branch that the remote's `HEAD` names.
    pub fn default_branch(&self) -> Result<Option<String>> {
        let listing = self.list(self.name_or_url, "HEAD")?;
        let branch = listing.lines().find_map(|line| {
            line.strip_prefix("ref: refs/heads/")?
                .strip_suffix("\tHEAD")
        });
        Ok(branch.map(str::to_owned))
    }

    /// Whether the remote has this branch, with `commit` in its history.
    pub fn branch_contains(&self, branch: &str, commit: &CommitId) -> Result<bool> {
        let Some(tip) = self.tip(self.name_or_url, branch)? else {
            return Ok(false);
        };
        if !self.repository.has_commit(&tip)? {
            let arguments = [
                "fetch",
                "--quiet",
                "--no-tags",
                "--no-write-fetch-head",
                "--no-auto-gc",
                "--recurse-submodules=no",
                "--refmap=",
                "--",
                self.name_or_url,
                &format!("refs/heads/{branch}"),
            ];
            let cause = format!("{branch} cannot be fetched from {}", self.name_or_url);
            let fetched = self.git().run(&arguments);
            fetched.map_err(|error| error.into_refusal(&cause, self.hint()))?;
        }
        self.repository.ref_contains(tip.as_str(), commit)
    }

    /// Returns the commit of a branch in the repository that pushes go to, which a `pushurl` can
    /// make another one than the one that is fetched from.
    pub fn pushed_tip(&self, branch: &str) -> Result<Option<CommitId>> {
        let arguments = ["remote", "get-url", "--push", "--", self.name_or_url];
        let url = self.repository.git().optional_text(&arguments)?;
        self.tip(url.as_deref().unwrap_or(self.name_or_url), branch)
    }

    /// Sets a branch to `commit`, after uploading the LFS objects that it adds to `base`.
    ///
    /// The push is refused unless the branch is at `expected` or already at `commit`. With no
    /// `expected`, the branch must not exist. The error has the words of any hook that refused.
    pub fn push(
        &self,
        branch: &str,
        commit: &CommitId,
        base: &CommitId,
        expected: Option<&CommitId>,
    ) -> Result<()> {
        self.repository
            .push_lfs_objects(self.name_or_url, commit, base)?;
        let expected = expected.map_or("", CommitId::as_str);
        let arguments = [
            "push",
            "--quiet",
            "--no-follow-tags",
            "--recurse-submodules=no",
            &format!("--force-with-lease=refs/heads/{branch}:{expected}"),
            "--",
            self.name_or_url,
            &format!("{commit}:refs/heads/{branch}"),
        ];
        let hint = match self.access {
            RemoteAccess::Unattended => REMOTE_HINT,
            RemoteAccess::AsUser => "put right what git or its hook objects to",
        };
        let pushed = self.git().run(&arguments).map(drop);
        pushed.map_err(|error| error.into_refusal(&format!("{branch} cannot be pushed"), hint))
    }

    fn tip(&self, url: &str, branch: &str) -> Result<Option<CommitId>> {
        let full_name = format!("refs/heads/{branch}");
        let listing = self.list(url, &full_name)?;
        // Git also lists the refs whose names only end in the pattern.
        let mut refs = listing.lines().filter_map(|line| line.split_once('\t'));
        let found = refs.find(|(id, name)| *name == full_name && !id.starts_with("ref:"));
        Ok(found.map(|(id, _)| CommitId::from_hex(id)))
    }

    fn list(&self, url: &str, pattern: &str) -> Result<String> {
        let listing = self
            .git()
            .text(&["ls-remote", "--symref", "--", url, pattern]);
        let cause = format!("{} cannot be reached", self.name_or_url);
        listing.map_err(|error| error.into_refusal(&cause, self.hint()))
    }

    fn hint(&self) -> &'static str {
        match self.access {
            RemoteAccess::Unattended => REMOTE_HINT,
            RemoteAccess::AsUser => "check that `git fetch` works for that remote",
        }
    }

    fn git(&self) -> GitCommand {
        match self.access {
            RemoteAccess::Unattended => self.repository.git().for_network(),
            RemoteAccess::AsUser => GitCommand::as_user(self.repository.root()),
        }
    }
}
