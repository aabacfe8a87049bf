//! The permissions and worktree settings that a plan gives to sandboxed commands.

use std::fmt;
use std::net::Ipv6Addr;
use std::num::NonZeroU16;
use std::path::PathBuf;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{ImageReference, PathSet, RepoPath};

/// The `sandbox` table of a plan: what a command may use beyond its worktree.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grants {
    /// Host paths that are visible, read-only, at the same path. Each is absolute or starts with
    /// `~`.
    pub reads: Vec<PathBuf>,
    /// The names of the variables that are passed through from the supervisor's environment.
    pub env: Vec<String>,
    /// The hosts that a command may connect to.
    pub network: Vec<Host>,
}

impl Grants {
    /// Returns everything that either `self` or `more` grants.
    pub fn merged_with(&self, more: &Self) -> Self {
        Self {
            reads: [self.reads.as_slice(), &more.reads].concat(),
            env: [self.env.as_slice(), &more.env].concat(),
            network: [self.network.as_slice(), &more.network].concat(),
        }
    }
}

/// The `worktree` table of a plan: what every worktree contains besides tracked files.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct WorktreeSpec {
    /// The image whose file system commands run in, instead of the host's. It is pinned to a digest
    /// before a run starts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<ImageReference>,
    /// The shell command that prepares a worktree, usually by installing dependencies.
    pub setup: Option<String>,
    /// A command that fills build caches. It runs after setup at the base commit, and editing a
    /// source file does not make it run again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub warmup: Option<String>,
    /// Setup runs again when these files change, whether or not setup was seen to read them.
    pub inputs: Option<PathSet>,
    /// Untracked paths that are copied from the user's checkout.
    pub carry: Vec<RepoPath>,
    /// Hosts that setup may reach after a worker has changed its inputs.
    pub network: Vec<Host>,
}

/// A host that a command may connect to, such as `example.com`, `*.example.com` or
/// `localhost:5432`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Host {
    /// The name or address, in lower case and without the brackets of an IPv6 address.
    pub name: String,
    /// `None` allows every port.
    pub port: Option<u16>,
}

impl Host {
    /// Returns a grant that allows every host. A plan cannot express this grant.
    pub fn any() -> Self {
        Self {
            name: "*".to_owned(),
            port: None,
        }
    }

    /// Whether a grant of this host lets a command reach `name` on `port`.
    pub fn allows(&self, name: &str, port: u16) -> bool {
        let name_matches = match self.name.strip_prefix('*') {
            Some(suffix) => name.ends_with(suffix),
            None => self.name == name,
        };
        name_matches && self.port.is_none_or(|granted| granted == port)
    }
}

/// Text that cannot be parsed as a [`Host`].
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a host")]
pub struct HostError(String);

impl FromStr for Host {
    type Err = HostError;

    fn from_str(input: &str) -> Result<Self, HostError> {
        parse_host(input.trim()).ok_or_else(|| HostError(input.to_owned()))
    }
}

fn parse_host(text: &str) -> Option<Host> {
    let (name, port) = match text.rsplit_once(':') {
        // The last colon of `[::1]` is part of the address.
        Some((name, port)) if !port.ends_with(']') => {
            (name, Some(port.parse::<NonZeroU16>().ok()?.get()))
        }
        _ => (text, None),
    };
    let bracketed = name
        .strip_prefix('[')
        .and_then(|rest| rest.strip_suffix(']'));
    let name = match bracketed {
        Some(address) => address.parse::<Ipv6Addr>().ok()?.to_string(),
        None if is_domain_pattern(name) => name.to_lowercase(),
        None => return None,
    };
    Some(Host { name, port })
}

/// Whether `name` is a domain name or an IPv4 address, optionally preceded by `*.`.
fn is_domain_pattern(name: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_');
    let domain = name.strip_prefix("*.").unwrap_or(name);
    domain
        .split('.')
        .all(|label| !label.is_empty() && label.chars().all(is_allowed))
}

impl TryFrom<String> for Host {
    type Error = HostError;

    fn try_from(input: String) -> Result<Self, HostError> {
        input.parse()
    }
}

impl From<Host> for String {
    fn from(host: Host) -> Self {
        host.to_string()
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.name.contains(':') {
            write!(f, "[{}]", self.name)?;
        } else {
            f.write_str(&self.name)?;
        }
        if let Some(port) = self.port {
            write!(f, ":{port}")?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_is_a_name_with_an_optional_port() {
        for input in [
            "example.com",
            "*.example.com",
            "localhost:5432",
            "[::1]:80",
            "[::1]",
        ] {
            assert_eq!(input.parse::<Host>().unwrap().to_string(), input);
        }
        for input in [
            "https://example.com",
            "example.com/a",
            "*",
            "a:0",
            "a:99999",
            "",
            "::1",
        ] {
            assert!(input.parse::<Host>().is_err(), "{input}");
        }
    }
}
