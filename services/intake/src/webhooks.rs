//! Takes a forge's webhook on any daemon, and passes it to the daemon that polls for the tenant.
//!
//! A webhook is only a reason to poll. No fact is taken from it, so a webhook that is lost, late or
//! repeated changes nothing but the time of a poll.

use std::collections::{BTreeMap, VecDeque};

use reqwest::header::HeaderMap;
use ropewalk_actors::Error;
use ropewalk_forges::verify_webhook;
pub use ropewalk_forges::{MAX_WEBHOOK_BYTES, WebhookError};
use ropewalk_runs::{environment, policy};
use ropewalk_store::{NotificationTopic, Store, StoreError};
use ropewalk_topology::{Digest, Tenant};

/// How many of a repository's webhooks are remembered, so that a repeated one can be refused.
const REMEMBERED_WEBHOOKS: usize = 200;

/// The digest of the latest webhook of each repository, by [`repository_key`].
pub(crate) type LatestWebhooks = BTreeMap<String, Digest>;

/// Why a webhook was not taken.
#[derive(Debug, thiserror::Error)]
pub enum ReceiveError {
    /// It is forged, unreadable or too large. A tenant that does not exist, or that has no secret,
    /// gives the same error as a wrong signature.
    #[error(transparent)]
    Invalid(#[from] WebhookError),
    /// The same body has been received before.
    #[error("this webhook has been received before")]
    Repeated,
    /// The store has failed.
    #[error(transparent)]
    Store(#[from] Error),
}

/// Verifies a webhook for a tenant, and has the repository that it is about polled soon.
pub async fn receive(
    store: &Store,
    tenant: &str,
    headers: &HeaderMap,
    body: &[u8],
) -> Result<(), ReceiveError> {
    let tenant = Tenant::try_from(tenant.to_owned()).map_err(|_| WebhookError::BadSignature)?;
    let policy = policy::current(store).await?;
    let secret = policy.tenant_policy(&tenant).and_then(|policy| {
        environment::variable(policy.intake.as_ref()?.webhook_secret_env.as_ref()?)
    });
    let webhook = verify_webhook(&secret.unwrap_or_default(), headers, body)?;
    let Some(repository) = webhook.repository else {
        return Ok(());
    };
    // The signature does not cover the delivery's id, so only the body identifies a webhook.
    let key = repository_key(&repository);
    let recorded = record_if_new(store, &tenant, &key, Digest::of(body)).await;
    if !recorded.map_err(Error::from)? {
        return Err(ReceiveError::Repeated);
    }
    store.notify(NotificationTopic::Webhook).await;
    Ok(())
}

/// Returns false if the digest is among the repository's recent ones.
async fn record_if_new(
    store: &Store,
    tenant: &Tenant,
    key: &str,
    digest: Digest,
) -> Result<bool, StoreError> {
    let kind = format!("recent_webhooks {tenant}");
    loop {
        let stored = store.get::<VecDeque<Digest>>(&kind, key).await?;
        let version = stored.as_ref().map(|stored| stored.version);
        let mut recent = stored.map(|stored| stored.value).unwrap_or_default();
        if recent.contains(&digest) {
            return Ok(false);
        }
        recent.push_front(digest);
        recent.truncate(REMEMBERED_WEBHOOKS);
        if store.compare_and_swap(&kind, key, version, &recent).await? {
            store.put(&latest_kind(tenant), key, &digest).await?;
            return Ok(true);
        }
    }
}

pub(crate) async fn latest(store: &Store, tenant: &Tenant) -> Result<LatestWebhooks, StoreError> {
    let listed = store.list(&latest_kind(tenant)).await?;
    Ok(listed.into_iter().collect())
}

fn latest_kind(tenant: &Tenant) -> String {
    format!("latest_webhook {tenant}")
}

/// Turns a path such as `acme/shop` into a key that is short and ignores case, as the forges do.
pub(crate) fn repository_key(path: &str) -> String {
    Digest::of(path.to_lowercase()).to_string()
}
