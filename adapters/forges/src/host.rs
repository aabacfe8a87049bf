//! Finds the server that a git remote is on.

use std::process::{Command, Stdio};

use reqwest::Url;

/// The URL of a git remote, without credentials.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RemoteUrl {
    /// The URL as the user wrote it.
    pub configured: String,
    /// The same URL after git has applied the user's `insteadOf` settings.
    pub expanded: String,
}

impl From<&str> for RemoteUrl {
    /// Takes a URL that no `insteadOf` setting applies to.
    fn from(url: &str) -> Self {
        Self {
            configured: url.to_owned(),
            expanded: url.to_owned(),
        }
    }
}

/// The server that a git remote is on.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Host {
    /// The host name in lower case, without a port.
    pub name: String,
    /// Whether git connects over SSH, in which case the name may be an alias.
    uses_ssh: bool,
}

impl Host {
    /// Parses a URL or git's `user@host:path` form. A remote on the local disk has no host.
    pub fn of_remote(remote: &str) -> Option<Self> {
        if remote.contains("://") {
            let url = Url::parse(remote).ok()?;
            let name = url.host_str().filter(|name| !name.is_empty())?;
            return Some(Self {
                name: name.to_lowercase(),
                uses_ssh: url.scheme().contains("ssh"),
            });
        }
        let (login, _) = remote.split_once(':')?;
        // Git takes the remote for a path if a slash comes before the first colon.
        if login.contains('/') {
            return None;
        }
        Some(Self {
            name: login.rsplit('@').next()?.to_lowercase(),
            uses_ssh: true,
        })
    }

    /// Whether `word` is one of the parts that dots and hyphens divide the name into.
    pub fn has_word(&self, word: &str) -> bool {
        self.name.split(['.', '-']).any(|part| part == word)
    }

    /// Whether the host is `domain` or one of its subdomains.
    pub fn is_in_domain(&self, domain: &str) -> bool {
        self.name == domain || self.name.ends_with(&format!(".{domain}"))
    }

    /// Returns the host name that the user's SSH settings put in place of this one, or `None` if
    /// the remote does not use SSH. This function blocks.
    pub fn resolve_ssh_alias(&self) -> Option<String> {
        if !self.uses_ssh {
            return None;
        }
        // `ssh -G` prints the settings that apply to a host without connecting to it.
        let output = Command::new("ssh")
            .args(["-G", "--", &self.name])
            .stdin(Stdio::null())
            .output()
            .ok()?;
        let settings = String::from_utf8(output.stdout).ok()?;
        let name = settings
            .lines()
            .find_map(|line| line.strip_prefix("hostname "))?;
        Some(name.to_lowercase())
    }
}
