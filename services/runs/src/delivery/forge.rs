//! Makes the client for the forge that a pull request is to be on, and explains its errors.

use reqwest::Url;
use ropewalk_actors::Error;
use ropewalk_forges::{ConnectOptions, Forge, ForgeError, ForgeKind, RemoteUrl, ServerConfig};
use ropewalk_git::{RemoteAccess, Repository};
use ropewalk_store::{PullRequestTarget, TenantForgeKind, TenantPolicy};

use super::error::{DeliveryError, Retry};
use crate::http::http_client;
use crate::{environment, remotes};

const SERVER_HINT: &str = "set GITHUB_API_URL to the address of a GitHub Enterprise server's API, \
    or GITLAB_URL or GITEA_URL to the address of a server of that kind";

/// A client for the pull requests of one repository.
pub(super) struct ForgeClient {
    pub forge: Box<dyn Forge>,
}

impl ForgeClient {
    /// Finds the forge and a token for it. This sends no request, but it blocks.
    pub fn connect(
        repository: &Repository,
        target: &PullRequestTarget,
        access: RemoteAccess,
        servers: &[ServerConfig],
    ) -> Result<Self, DeliveryError> {
        let url = remotes::resolve_name(&target.remote, Some(repository))?;
        let remote = remote_url(repository, &url)?;
        let pushed_to = target.push_remote();
        let push_url = match repository.config_value(&format!("remote.{pushed_to}.pushurl"))? {
            Some(url) => url,
            None => remotes::resolve_name(pushed_to, Some(repository))?,
        };
        let options = ConnectOptions {
            remote,
            push_remote: remote_url(repository, &push_url)?,
            http: http_client()?,
            servers,
            variable: &environment::variable,
            is_for_user: access == RemoteAccess::AsUser,
        };
        match ropewalk_forges::connect(&options) {
            Ok(forge) => Ok(Self { forge }),
            // Another daemon may have a token, so the run goes back into the queue.
            Err(error @ ForgeError::MissingToken { .. }) => {
                let hint = "give the daemon a token that may write pull requests";
                Err(Error::fault(&error, hint).with_source(error).into())
            }
            Err(error) => {
                let hint = match &error {
                    ForgeError::NotSignedIn { hint, .. } => hint,
                    ForgeError::ForkOnOtherServer { .. } => {
                        "name the one remote to use with `--remote`"
                    }
                    ForgeError::UnsupportedHost { .. } | ForgeError::NoRepository { .. } => {
                        "choose a remote on a supported forge, or open the pull request by hand"
                    }
                    _ => SERVER_HINT,
                };
                let refusal = Error::refused(&error, hint);
                Err(DeliveryError::permanent(refusal.with_source(error)))
            }
        }
    }

    /// Converts the failure of a request.
    pub fn failure(&self, error: ForgeError) -> DeliveryError {
        let (hint, retry) = match &error {
            ForgeError::RateLimited { pause, .. } => ("try again then", Retry::After(*pause)),
            _ => (self.forge.kind().request_hint(), Retry::Soon),
        };
        DeliveryError {
            error: Error::fault(&error, hint).with_source(error),
            retry,
        }
    }
}

/// Returns the forges that a tenant's policy names.
pub fn forge_servers(policy: &TenantPolicy) -> Vec<ServerConfig> {
    let servers = policy.forges.iter().map(|forge| ServerConfig {
        kind: match forge.kind {
            TenantForgeKind::GitHub => ForgeKind::GitHub,
            TenantForgeKind::GitLab => ForgeKind::GitLab,
            TenantForgeKind::Gitea | TenantForgeKind::Forgejo => ForgeKind::Gitea,
        },
        url: forge.url.clone(),
        token_env: forge.token_env.clone(),
    });
    servers.collect()
}

fn remote_url(repository: &Repository, url: &str) -> Result<RemoteUrl, Error> {
    Ok(RemoteUrl {
        configured: without_credentials(url),
        expanded: without_credentials(&repository.expanded_url(url)?),
    })
}

/// The URL of a checkout's remote may hold a password or a token, which must not be shown.
fn without_credentials(url: &str) -> String {
    match Url::parse(url) {
        Ok(mut parsed) if remotes::has_credentials(&parsed) => {
            // These fail only for a URL without a host, which has no credentials.
            _ = parsed.set_password(None);
            _ = parsed.set_username("");
            parsed.into()
        }
        _ => url.to_owned(),
    }
}
