//! Delivers a run that a daemon has leased from the queue, or cancels its delivery.

use ropewalk_actors::Error;
use ropewalk_git::{RemoteAccess, Repository};
use ropewalk_store::{PullRequestState, QueuedJob, ReleaseReason, RunClaim, Store};
use ropewalk_topology::{Run, Verdict};
use tokio::task::block_in_place;

use super::branch::{VerifiedBranch, find_proposed};
use super::error::{DeliveryError, Retry};
use super::forge::forge_servers;
use super::publisher::is_cancel_requested;
use super::pull_request::PullRequestDelivery;

/// Delivers whatever has not been delivered of a finished run. It is safe to call this again after
/// a crash, because the store records how far the delivery got.
#[tracing::instrument(level = "debug", skip_all)]
pub async fn deliver(
    store: &Store,
    claim: &RunClaim,
    repository: &Repository,
    job: &QueuedJob,
    run: &Run,
) -> Result<ReleaseReason, Error> {
    let is_verified = run.verdict() == Some(Verdict::Verified) && run.branch().is_some();
    let Some(remote) = job.destination().filter(|_| is_verified) else {
        return Ok(ReleaseReason::Done);
    };
    let earlier = store.pull_request_state(run.id()).await?;
    if matches!(earlier, Some(PullRequestState::Cancelled { .. }))
        || is_cancel_requested(store, claim).await?
    {
        return cancel(store, claim).await;
    }
    let Some(target) = &job.pull_request else {
        // The user may have opened a pull request, whose branch belongs to its reviewers.
        if earlier.is_none() {
            let VerifiedBranch { name, commit, base } = VerifiedBranch::of(run)?;
            let remote = repository.remote(remote, RemoteAccess::Unattended);
            claim.check()?;
            block_in_place(|| remote.push(&name, &commit, &base, None))?;
        }
        return Ok(ReleaseReason::Done);
    };

    let policy = crate::policy::current(store).await?;
    let servers = policy
        .tenant_policy(&job.tenant)
        .map(forge_servers)
        .unwrap_or_default();
    let proposed = find_proposed(store, run).await?;
    let delivery = PullRequestDelivery {
        store,
        claim,
        repository,
        run,
        access: RemoteAccess::Unattended,
        servers: &servers,
        is_target_named: (proposed.as_ref())
            .is_some_and(|branch| branch.target.into != target.into),
    };
    let DeliveryError { error, retry } = match delivery.deliver(proposed, target.clone()).await {
        Ok(true) => return Ok(ReleaseReason::Done),
        Ok(false) => return cancel(store, claim).await,
        Err(error) => error,
    };
    match retry {
        Retry::Soon => Err(error),
        Retry::After(pause) => Ok(ReleaseReason::Postponed {
            reason: error.to_string(),
            pause,
        }),
        Retry::Never => Ok(ReleaseReason::SetAside(match error.hint() {
            Some(hint) => format!("{error}; {hint}"),
            None => error.to_string(),
        })),
    }
}

/// Cancels a verified run, which means that whatever has not been delivered yet never will be.
pub async fn cancel(store: &Store, claim: &RunClaim) -> Result<ReleaseReason, Error> {
    let job = store.entry(claim.run()).await?.job;
    let has_destination = job.is_some_and(|job| job.destination().is_some());
    let earlier = store.pull_request_state(claim.run()).await?;
    let is_settled = matches!(
        earlier,
        Some(PullRequestState::Opened { .. } | PullRequestState::Cancelled { .. })
    );
    if has_destination && !is_settled {
        let state = PullRequestState::Cancelled {
            may_exist: earlier.is_some(),
        };
        store.set_pull_request_state(claim, Some(&state)).await?;
    }
    // A verified run cannot act on any other request either, so its whole mailbox is emptied.
    for (request_id, _) in store.requests(claim.run()).await? {
        store.remove_request(request_id).await?;
    }
    Ok(ReleaseReason::Done)
}
