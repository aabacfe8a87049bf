//! Finds, opens and updates pull requests on forges, the services that host git repositories.
//! Nothing in this crate can merge a pull request.
//!
//! To add a forge, write a module that implements [`Forge`] and defines a [`ForgeKind`], and list
//! that constant in `FORGES` below.

mod error;
mod forge;
mod github;
mod host;

pub use error::ForgeError;
pub use forge::{
    ConnectOptions, Forge, ForgeKind, NewPullRequest, PullRequest, PullRequestUpdate, RemoteUrl,
};

use crate::host::Host;

/// Every supported forge. The first that recognizes a remote's host gets the remote. GitHub comes
/// last, because a GitHub Enterprise server can have any name.
const FORGES: &[ForgeKind] = &[github::KIND];

/// Returns the kind of forge that hosts a git remote, and checks that the remote names a repository
/// there. It sends no request.
pub fn for_remote(remote: &str) -> Result<&'static ForgeKind, ForgeError> {
    let host = Host::of_remote(remote);
    let Some(kind) = FORGES.iter().find(|kind| (kind.recognizes)(host.as_ref())) else {
        let names: Vec<_> = FORGES.iter().map(|kind| kind.name).collect();
        return Err(ForgeError::UnsupportedHost {
            host: host.map_or_else(|| remote.to_owned(), |host| host.name),
            supported: names.join(" or "),
        });
    };
    (kind.validate_remote)(remote)?;
    Ok(kind)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_remote_is_matched_to_a_forge_by_its_host() {
        for remote in [
            "git@github.com:acme/shop",
            "https://code.example.com/acme/shop",
        ] {
            assert_eq!(for_remote(remote).unwrap().name, "GitHub");
        }
        for remote in ["git@gitlab.com:acme/shop", "https://git.sr.ht/acme/shop"] {
            let found = for_remote(remote);
            assert!(
                matches!(found, Err(ForgeError::UnsupportedHost { .. })),
                "{remote}"
            );
        }
    }
}
