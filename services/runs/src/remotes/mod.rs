//! Opens the repository that a submitted run names, and keeps this machine's clones of remotes.

mod submodules;
mod urls;

use std::path::{Path, PathBuf};

use reqwest::Url;
use ropewalk_actors::Error;
use ropewalk_git::Repository;
use ropewalk_store::Store;
use ropewalk_topology::{CommitId, Digest};

pub(crate) use self::submodules::SubmoduleFetcher;

/// The longest accepted name of a repository or a branch.
pub(crate) const MAX_NAME_BYTES: usize = 1000;

/// A checkout on this machine, or this machine's clone of a remote.
pub struct OpenedRepository {
    /// The checkout or the clone.
    pub repository: Repository,
    /// The remote's URL, or `None` for a checkout.
    pub remote: Option<String>,
}

/// Returns the URL of the checkout's remote with this name, such as `origin`. Any other text is
/// taken to be a URL or a path already.
pub fn resolve_name(name_or_url: &str, checkout: Option<&Repository>) -> Result<String, Error> {
    if let Some(checkout) = checkout
        && let Some(url) = checkout.remote_url(name_or_url)?
    {
        return Ok(url);
    }
    Ok(name_or_url.to_owned())
}

/// Opens the checkout at an absolute path, or fetches a remote by its URL. This function blocks.
pub fn open(store: &Store, path_or_url: &str) -> Result<OpenedRepository, Error> {
    let path = Path::new(path_or_url);
    if path.is_absolute() && path.join(".git").exists() {
        return Ok(OpenedRepository {
            repository: Repository::discover(path)?,
            remote: None,
        });
    }
    validate_url(path_or_url)?;
    let repository = open_clone(store, path_or_url)?;
    repository.mirror_refs(path_or_url)?;
    Ok(OpenedRepository {
        repository,
        remote: Some(path_or_url.to_owned()),
    })
}

/// Opens this machine's clone of a remote, and clones it first if needed. This function blocks.
pub(crate) fn open_clone(store: &Store, url: &str) -> Result<Repository, Error> {
    Ok(Repository::open_or_clone(url, &clone_dir(store, url))?)
}

/// Returns the directory for this machine's clone of a remote, which may not exist yet.
pub(crate) fn clone_dir(store: &Store, url: &str) -> PathBuf {
    let name = format!("{:.16}", Digest::of(url));
    store.state_dir().join("remotes").join(name)
}

/// Refuses a commit whose LFS content is kept anywhere but with the remote at `url`. A clone ignores
/// `.lfsconfig`, so it would download from the wrong server and upload to it.
pub(crate) fn check_lfs_server(
    clone: &Repository,
    url: &str,
    commit: &CommitId,
) -> Result<(), Error> {
    let servers = clone.lfs_servers_at(commit)?;
    if servers
        .iter()
        .all(|server| urls::is_lfs_server_of(server, url))
    {
        return Ok(());
    }
    Err(Error::refused(
        format!("the .lfsconfig of {url} names another LFS server, which a daemon does not use"),
        "submit a checkout, or set `lfs.url` for that remote in the daemon's git configuration",
    ))
}

/// Accepts a git URL without credentials, or an absolute path.
pub(crate) fn validate_url(url: &str) -> Result<(), Error> {
    validate_line("repository", url, MAX_NAME_BYTES)?;
    if Url::parse(url).is_ok_and(|url| has_credentials(&url)) {
        return Err(Error::refused(
            "the remote's URL has credentials in it, which would be stored and shown",
            "leave them out, and give the daemon's git a credential helper",
        ));
    }
    // The form `helper::address` would make git run a helper program.
    let is_url = url.contains(':') && !url.contains("::");
    if !is_url && !url.starts_with('/') {
        return Err(Error::refused(
            format!("{url:?} is not a repository"),
            "give a git URL or an absolute path",
        ));
    }
    Ok(())
}

pub(crate) fn has_credentials(url: &Url) -> bool {
    // Over HTTP, the user name is often a token.
    let has_http_user = url.scheme().starts_with("http") && !url.username().is_empty();
    url.password().is_some() || has_http_user
}

/// Accepts one line of 1 to `max_bytes` bytes. The error calls the text `what`.
pub(crate) fn validate_line(what: &str, text: &str, max_bytes: usize) -> Result<(), Error> {
    if text.is_empty() || text.len() > max_bytes || text.contains(char::is_control) {
        return Err(Error::refused(
            format!("the {what} cannot be used"),
            format!("give one line of 1 to {max_bytes} bytes"),
        ));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_remote_is_a_url_without_credentials_or_an_absolute_path() {
        for url in [
            "/srv/shop",
            "git@example.com:shop",
            "ssh://git@example.com/shop",
        ] {
            assert!(validate_url(url).is_ok(), "{url}");
        }
        for url in [
            "",
            "shop",
            "ext::sh",
            "https://token@example.com/shop",
            "/srv/a\nb",
        ] {
            assert!(validate_url(url).is_err(), "{url}");
        }
    }
}
