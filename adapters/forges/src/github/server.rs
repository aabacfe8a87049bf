//! Decides whether a git remote is on the GitHub server that the token is for.
//!
//! A pull request sends the token, the goal and the evidence to that server's API. If the remote is
//! on any other server, nothing is sent.

use std::net::IpAddr;

use reqwest::Url;

use crate::error::ForgeError;
use crate::host::{Host, RemoteUrl};

pub(super) const PUBLIC_HOST: &str = "github.com";
pub(super) const PUBLIC_API_URL: &str = "https://api.github.com";

/// github.com or a GitHub Enterprise server.
#[derive(Debug, Clone)]
pub(super) struct Server {
    api_url: Url,
    /// The host of the server's repositories, if it cannot be derived from the API's host.
    git_host: Option<Host>,
}

impl Server {
    /// Takes the values of `GITHUB_API_URL` and `GITHUB_SERVER_URL`. Returns `None` if the first is
    /// not an HTTP URL.
    pub fn new(api_url: &str, server_url: Option<&str>) -> Option<Self> {
        let api_url = Url::parse(api_url).ok()?;
        if !matches!(api_url.scheme(), "http" | "https") {
            return None;
        }
        let is_enterprise = api_url.host_str() != Some("api.github.com");
        let git_host = if is_enterprise {
            server_url.and_then(Host::of_remote)
        } else {
            None
        };
        Some(Self { api_url, git_host })
    }

    /// Returns the server whose web pages are at `url`, with the usual address for its API.
    pub fn at(url: &str) -> Option<Self> {
        let host = Host::of_remote(url)?.name;
        if host == PUBLIC_HOST || host.ends_with(".ghe.com") {
            Self::new(&format!("https://api.{host}"), None)
        } else {
            Self::new(&format!("{}/api/v3", url.trim_end_matches('/')), Some(url))
        }
    }

    /// The URL of the REST API.
    pub fn api_url(&self) -> &Url {
        &self.api_url
    }

    /// The host name by which users know the server. It is `None` for an API on this machine, which
    /// is a proxy or a mock, so that its name says nothing about what it serves.
    pub fn main_host(&self) -> Option<&str> {
        let api_host = self.api_url.host_str().unwrap_or_default();
        let address = api_host.trim_matches(['[', ']']).parse::<IpAddr>();
        if api_host == "localhost" || address.is_ok_and(|address| address.is_loopback()) {
            return None;
        }
        // github.com and the servers under ghe.com have their API on the subdomain `api`. Other
        // servers have it on their own host, under `/api/v3`.
        Some(api_host.strip_prefix("api.").unwrap_or(api_host))
    }

    /// Whether a remote is one of this server's repositories. This function may block.
    pub fn serves(&self, remote: &RemoteUrl) -> bool {
        self.serves_remote(&remote.configured) || self.serves_remote(&remote.expanded)
    }

    /// Returns the error for a remote that this server does not serve.
    pub fn refuse(&self, remote: &RemoteUrl) -> ForgeError {
        ForgeError::OtherServer {
            remote: remote.configured.clone(),
            api: self.api_url.as_str().trim_end_matches('/').to_owned(),
        }
    }

    fn serves_remote(&self, remote: &str) -> bool {
        let Some(host) = Host::of_remote(remote) else {
            return self.serves_host(None);
        };
        self.serves_host(Some(&host.name))
            || host
                .resolve_ssh_alias()
                .is_some_and(|name| self.serves_host(Some(&name)))
    }

    /// A `host` of `None` stands for a remote on the local disk.
    fn serves_host(&self, host: Option<&str>) -> bool {
        let api_host = self.api_url.host_str().unwrap_or_default();
        let Some(main_host) = self.main_host() else {
            return true;
        };
        let Some(host) = host else { return false };
        let is_public_alias =
            main_host == PUBLIC_HOST && matches!(host, "ssh.github.com" | "www.github.com");
        let is_git_host = self
            .git_host
            .as_ref()
            .is_some_and(|git_host| git_host.name == host);
        host == main_host || host == api_host || is_public_alias || is_git_host
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ENTERPRISE_API_URL: &str = "https://code.example.com/api/v3";

    fn serves(api_url: &str, server_url: Option<&str>, remote: &str) -> bool {
        let host = Host::of_remote(remote).map(|host| host.name);
        Server::new(api_url, server_url)
            .unwrap()
            .serves_host(host.as_deref())
    }

    #[test]
    fn the_public_api_serves_only_remotes_on_github_com() {
        for remote in [
            "git@GitHub.com:acme/shop.git",
            "ssh://git@ssh.github.com:443/acme/shop",
        ] {
            assert!(serves(PUBLIC_API_URL, None, remote), "{remote}");
        }
        for remote in [
            "https://code.example.com/acme/shop",
            "git@code.example.com:acme/shop",
            "https://github.com.example.com/acme/shop",
            "https://github.com@example.com/acme/shop",
            "/srv/github.com:x/acme/shop",
        ] {
            for server_url in [None, Some("https://code.example.com")] {
                assert!(!serves(PUBLIC_API_URL, server_url, remote), "{remote}");
            }
        }
    }

    #[test]
    fn an_enterprise_api_serves_only_the_remotes_of_its_own_server() {
        assert!(serves(
            ENTERPRISE_API_URL,
            None,
            "git@code.example.com:acme/shop"
        ));
        assert!(!serves(
            ENTERPRISE_API_URL,
            None,
            "git@github.com:acme/shop"
        ));
        let server_url = Some("https://git.example.com");
        assert!(serves(
            ENTERPRISE_API_URL,
            server_url,
            "git@git.example.com:acme/shop"
        ));
        assert!(serves(
            "https://api.acme.ghe.com",
            None,
            "acme@acme.ghe.com:acme/shop"
        ));
    }

    #[test]
    fn an_api_on_this_machine_serves_any_remote() {
        assert!(serves("http://127.0.0.1:8080", None, "/srv/acme/shop"));
    }
}
