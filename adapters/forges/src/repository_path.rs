//! Reads which repository on a forge a git remote stands for.

use reqwest::Url;

use crate::error::ForgeError;
use crate::kind::ForgeKind;

/// The path of a repository on its forge, such as `acme/shop`. On GitLab it may have subgroups.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct RepositoryPath(String);

impl RepositoryPath {
    /// Parses a remote in any of the forms that git accepts. `server_path` is the path below which
    /// the forge serves its web pages, which is usually empty.
    pub fn of_remote(kind: ForgeKind, remote: &str, server_path: &str) -> Result<Self, ForgeError> {
        let path = match remote.split_once("://") {
            Some((_, rest)) => rest.split_once('/').map_or("", |(_, path)| path),
            None => remote.rsplit(':').next().unwrap_or_default(),
        };
        let path = path.trim_matches('/');
        let mut path = path.strip_suffix(".git").unwrap_or(path);
        if Url::parse(remote).is_ok_and(|url| url.scheme().starts_with("http")) {
            let prefix = format!("{}/", server_path.trim_matches('/'));
            path = path.strip_prefix(&prefix).unwrap_or(path);
        }
        let mut parts: Vec<&str> = path.split('/').collect();
        if kind != ForgeKind::GitLab {
            parts.drain(..parts.len().saturating_sub(2));
        }
        if parts.len() < 2 || !parts.iter().all(|part| is_valid_name(part)) {
            return Err(ForgeError::NoRepository {
                forge: kind.name(),
                remote: remote.to_owned(),
            });
        }
        Ok(Self(parts.join("/")))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The user or the organization that has the repository.
    pub fn owner(&self) -> &str {
        self.0.rsplit_once('/').map_or("", |(owner, _)| owner)
    }

    /// The last part of the path.
    pub fn name(&self) -> &str {
        self.0.rsplit_once('/').map_or("", |(_, name)| name)
    }
}

/// The name goes into the API's URL, so it must not be `..` or hold characters that need escaping.
fn is_valid_name(name: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.');
    !name.trim_matches('.').is_empty() && name.chars().all(is_allowed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_a_remote_gives_the_same_path() {
        for remote in [
            "https://github.com/acme/shop.js/",
            "git@github.com:acme/shop.js.git",
            "ssh://git@host:22/acme/shop.js",
            "/srv/git/acme/shop.js",
        ] {
            let path = RepositoryPath::of_remote(ForgeKind::GitHub, remote, "");
            assert_eq!(path.unwrap().as_str(), "acme/shop.js");
        }
        for remote in [
            "shop",
            "https://host/shop",
            "https://host/../shop",
            "https://host/acme/shop?x=1",
        ] {
            let path = RepositoryPath::of_remote(ForgeKind::GitHub, remote, "");
            assert!(path.is_err(), "{remote}");
        }
    }

    #[test]
    fn a_gitlab_path_keeps_its_subgroups_and_loses_the_path_of_the_server() {
        for remote in [
            "https://host/code/acme/web/shop.git",
            "git@host:acme/web/shop.git",
        ] {
            let path = RepositoryPath::of_remote(ForgeKind::GitLab, remote, "/code/");
            assert_eq!(path.unwrap().as_str(), "acme/web/shop");
        }
    }
}
