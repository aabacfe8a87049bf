//! Makes the client for the forge that a pull request is to be on, and explains its errors.

use reqwest::Url;
use ropewalk_actors::Error;
use ropewalk_forges::{ConnectOptions, Forge, ForgeError, ForgeKind, RemoteUrl};
use ropewalk_git::{RemoteAccess, Repository};
use ropewalk_store::PullRequestTarget;

use super::error::{DeliveryError, Retry};
use crate::http::http_client;
use crate::{environment, remotes};

/// A client for the pull requests of one repository.
pub(super) struct ForgeClient {
    pub kind: &'static ForgeKind,
    pub forge: Box<dyn Forge>,
}

impl ForgeClient {
    /// Finds the forge and a token for it. This sends no request, but it blocks.
    pub fn connect(
        repository: &Repository,
        target: &PullRequestTarget,
        access: RemoteAccess,
    ) -> Result<Self, DeliveryError> {
        let url = remotes::resolve_name(&target.remote, Some(repository))?;
        let remote = remote_url(repository, &url)?;
        let pushed_to = target.push_remote();
        let push_url = match repository.config_value(&format!("remote.{pushed_to}.pushurl"))? {
            Some(url) => url,
            None => remotes::resolve_name(pushed_to, Some(repository))?,
        };
        let kind = ropewalk_forges::for_remote(&remote.configured).map_err(|error| {
            let hint = "choose a remote on a supported forge, or open the pull request by hand";
            DeliveryError::permanent(Error::refused(&error, hint).with_source(error))
        })?;
        let options = ConnectOptions {
            remote,
            push_remote: remote_url(repository, &push_url)?,
            http: http_client()?,
            variable: environment::variable,
            is_for_user: access == RemoteAccess::AsUser,
        };
        match kind.connect(options) {
            Ok(forge) => Ok(Self { kind, forge }),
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
                    _ => kind.server_hint,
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
            _ => (self.kind.request_hint, Retry::Soon),
        };
        DeliveryError {
            error: Error::fault(&error, hint).with_source(error),
            retry,
        }
    }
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
