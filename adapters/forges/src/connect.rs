//! Chooses the forge for a remote by its host, and finds the token that belongs to that server.

use reqwest::Url;

use crate::error::ForgeError;
use crate::forge::Forge;
use crate::gitea::Gitea;
use crate::github::GitHub;
use crate::gitlab::GitLab;
use crate::host::{Host, RemoteUrl};
use crate::kind::ForgeKind;
use crate::options::{ConnectOptions, ServerConfig, Variable};
use crate::repository_path::RepositoryPath;

const PUBLIC_GITLAB_URL: &str = "https://gitlab.com";
/// A host that has one of these words in its name runs a forge that is not supported.
const UNSUPPORTED_WORDS: [&str; 3] = ["bitbucket", "sourcehut", "visualstudio"];
const UNSUPPORTED_DOMAINS: [&str; 2] = ["dev.azure.com", "sr.ht"];

/// Makes a client for a remote. It sends no request, but it may block while it reads the user's SSH
/// settings or sign-in.
pub fn connect(options: &ConnectOptions<'_>) -> Result<Box<dyn Forge>, ForgeError> {
    let from_environment = servers_in_environment(options.variable);
    let mut invalid_url = None;
    for server in options.servers.iter().chain(&from_environment) {
        match parse_server_url(server) {
            Ok(url) => {
                if let Some(remote) = served_url(&url, &options.remote) {
                    return connect_to(server, &url, remote, options);
                }
            }
            Err(error) => invalid_url = Some(error),
        }
    }
    // A mistake in the address of one server does not keep the others from being used.
    connect_by_name(options).map_err(|error| invalid_url.unwrap_or(error))
}

/// Checks, from its name alone, that a remote may be a repository on a supported forge.
pub fn validate_remote(remote: &str) -> Result<(), ForgeError> {
    RepositoryPath::of_remote(kind_by_name(remote)?, remote, "").map(drop)
}

/// Handles a remote that is on none of the configured servers. Only GitHub has other tokens.
fn connect_by_name(options: &ConnectOptions<'_>) -> Result<Box<dyn Forge>, ForgeError> {
    let remote = &options.remote.configured;
    let prefix = match kind_by_name(remote)? {
        ForgeKind::GitHub => return Ok(Box::new(GitHub::from_environment(options)?)),
        ForgeKind::GitLab => "GITLAB",
        ForgeKind::Gitea => "GITEA",
    };
    let host = Host::of_remote(remote)
        .map(|host| host.name)
        .unwrap_or_default();
    Err(ForgeError::NotSignedIn {
        hint: format!(
            "set {prefix}_URL to that server's address, such as https://{host}, and set {prefix}_TOKEN"
        ),
        host,
    })
}

fn connect_to(
    server: &ServerConfig,
    url: &Url,
    remote: &str,
    options: &ConnectOptions<'_>,
) -> Result<Box<dyn Forge>, ForgeError> {
    let Some(push_remote) = served_url(url, &options.push_remote) else {
        return Err(ForgeError::ForkOnOtherServer {
            fork: options.push_remote.configured.clone(),
            remote: options.remote.configured.clone(),
        });
    };
    let repository = RepositoryPath::of_remote(server.kind, remote, url.path())?;
    let head = RepositoryPath::of_remote(server.kind, push_remote, url.path())?;
    let Some(token) = (options.variable)(&server.token_env) else {
        let variable = server.token_env.clone();
        return Err(if options.is_for_user {
            ForgeError::NotSignedIn {
                host: url.authority().to_owned(),
                hint: format!("set {variable}"),
            }
        } else {
            ForgeError::MissingToken { variable }
        });
    };
    let http = options.http.clone();
    Ok(match server.kind {
        ForgeKind::GitHub => Box::new(GitHub::at(http, url, token, repository, head)?),
        ForgeKind::GitLab => Box::new(GitLab::new(http, url, token, repository, head)),
        ForgeKind::Gitea => Box::new(Gitea::new(http, url, token, repository, head)),
    })
}

/// Each token belongs to the one server that the variable next to it names.
fn servers_in_environment(variable: Variable<'_>) -> Vec<ServerConfig> {
    // GitLab's own program, `glab`, takes the server of `GITLAB_TOKEN` from the last three.
    let gitlab_url = ["GITLAB_URL", "GITLAB_HOST", "GITLAB_URI", "GL_HOST"]
        .into_iter()
        .find_map(variable);
    let servers = [
        (ForgeKind::Gitea, variable("GITEA_URL"), "GITEA_TOKEN"),
        (ForgeKind::Gitea, variable("FORGEJO_URL"), "FORGEJO_TOKEN"),
        (
            ForgeKind::GitLab,
            gitlab_url.or(Some(PUBLIC_GITLAB_URL.to_owned())),
            "GITLAB_TOKEN",
        ),
    ];
    let configured = servers.into_iter().filter_map(|(kind, url, token_env)| {
        Some(ServerConfig {
            kind,
            url: url?,
            token_env: token_env.to_owned(),
        })
    });
    configured.collect()
}

/// Parses the address of a server. A host name alone stands for HTTPS.
fn parse_server_url(server: &ServerConfig) -> Result<Url, ForgeError> {
    let scheme = if server.url.contains("://") {
        ""
    } else {
        "https://"
    };
    let url = Url::parse(&format!("{scheme}{}", server.url)).ok();
    url.filter(|url| matches!(url.scheme(), "http" | "https"))
        .ok_or_else(|| ForgeError::InvalidApiUrl {
            forge: server.kind.name(),
            url: server.url.clone(),
        })
}

/// Returns the form of the remote's URL that is on the server, if there is one.
fn served_url<'a>(server: &Url, remote: &'a RemoteUrl) -> Option<&'a str> {
    let is_served = |remote: &&str| {
        let Some(host) = Host::of_remote(remote) else {
            return false;
        };
        let is_server = |name: &str| server.host_str() == Some(name);
        match Url::parse(remote) {
            // One machine may run several forges, on different ports or below different paths.
            Ok(url) if url.scheme().starts_with("http") => {
                let prefix = format!("{}/", server.path().trim_end_matches('/'));
                is_server(&host.name)
                    && url.port() == server.port()
                    && url.path().starts_with(&prefix)
            }
            _ => {
                is_server(&host.name)
                    || host
                        .resolve_ssh_alias()
                        .is_some_and(|name| is_server(&name))
            }
        }
    };
    [remote.configured.as_str(), remote.expanded.as_str()]
        .into_iter()
        .find(is_served)
}

/// Any host may be a GitHub Enterprise server, unless its name shows that it runs another forge.
fn kind_by_name(remote: &str) -> Result<ForgeKind, ForgeError> {
    let Some(host) = Host::of_remote(remote).filter(|host| !host.has_word("github")) else {
        return Ok(ForgeKind::GitHub);
    };
    let has_any = |words: &[&str]| words.iter().any(|word| host.has_word(word));
    if host.has_word("gitlab") {
        Ok(ForgeKind::GitLab)
    } else if has_any(&["gitea", "forgejo", "codeberg"]) {
        Ok(ForgeKind::Gitea)
    } else if has_any(&UNSUPPORTED_WORDS)
        || UNSUPPORTED_DOMAINS
            .iter()
            .any(|domain| host.is_in_domain(domain))
    {
        Err(ForgeError::UnsupportedHost { host: host.name })
    } else {
        Ok(ForgeKind::GitHub)
    }
}
