//! Opens a pull request at most once, even if responses are lost or the process crashes.

use std::time::Duration;

use ropewalk_forges::{Forge, ForgeError, NewPullRequest, PullRequest};
use ropewalk_store::{PullRequestState, RunClaim, Store, StoreError};
use ropewalk_topology::Event;

use crate::stored_run::pending_requests;

const MAX_TRIES: u32 = 3;
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// Opens the pull request of one claimed run.
pub(super) struct PullRequestPublisher<'a> {
    pub store: &'a Store,
    pub claim: &'a RunClaim,
    pub forge: &'a dyn Forge,
}

/// Why no pull request was opened.
#[derive(Debug, thiserror::Error)]
pub(super) enum PublishError {
    #[error(transparent)]
    Forge(#[from] ForgeError),
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl PullRequestPublisher<'_> {
    /// Opens the pull request unless it exists, and returns the state for the caller to store.
    /// `may_exist` says that an earlier call may have sent a request.
    ///
    /// After the first request, another is sent only when the forge has just answered that there is
    /// no such pull request.
    pub async fn open_once(
        &self,
        pull_request: &NewPullRequest<'_>,
        mut may_exist: bool,
    ) -> Result<PullRequestState, PublishError> {
        let mut tries = 0;
        // An error to give up with, unless the pull request turns out to exist after all.
        let mut final_error = None;
        loop {
            if may_exist {
                match self.find(pull_request.head).await {
                    Ok(Some(found)) => return Ok(PullRequestState::Opened { url: found.url }),
                    Ok(None) => {}
                    Err(error @ ForgeError::RateLimited { .. }) => return Err(error.into()),
                    Err(error) => {
                        return Ok(PullRequestState::Uncertain {
                            cause: error.to_string(),
                        });
                    }
                }
            }
            if let Some(error) = final_error {
                // After a refusal it is certain that there is none, so the next try starts afresh.
                if matches!(error, ForgeError::Refused { .. }) {
                    self.store.set_pull_request_state(self.claim, None).await?;
                }
                return Err(PublishError::Forge(error));
            }
            if self.claim.is_lease() && is_cancel_requested(self.store, self.claim).await? {
                return Ok(PullRequestState::Cancelled { may_exist });
            }

            // The intent is stored before the request is sent, so that a process that takes over
            // looks for the pull request first.
            self.store
                .set_pull_request_state(self.claim, Some(&PullRequestState::Requested))
                .await?;
            self.claim.check()?;
            tries += 1;
            match self.forge.open_pull_request(pull_request).await {
                Ok(opened) => return Ok(PullRequestState::Opened { url: opened.url }),
                Err(ForgeError::NoAnswer { .. }) if tries < MAX_TRIES => {}
                Err(
                    error @ (ForgeError::NoAnswer { .. }
                    | ForgeError::Refused {
                        may_be_duplicate: true,
                        ..
                    }),
                ) => {
                    final_error = Some(error);
                }
                Err(error) => {
                    if !may_exist {
                        self.store.set_pull_request_state(self.claim, None).await?;
                    }
                    return Err(error.into());
                }
            }
            may_exist = true;
            tokio::time::sleep(RETRY_INTERVAL).await;
        }
    }

    /// Looks for the pull request from `branch`, and asks again if the forge gives no answer.
    pub async fn find(&self, branch: &str) -> Result<Option<PullRequest>, ForgeError> {
        for _ in 1..MAX_TRIES {
            match self.forge.find_pull_request(branch).await {
                Err(ForgeError::NoAnswer { .. }) => tokio::time::sleep(RETRY_INTERVAL).await,
                answer => return answer,
            }
        }
        self.forge.find_pull_request(branch).await
    }
}

/// Whether a request to cancel the run is waiting in its mailbox.
pub(super) async fn is_cancel_requested(
    store: &Store,
    claim: &RunClaim,
) -> Result<bool, StoreError> {
    let requests = pending_requests(store, claim.run()).await?;
    Ok(requests.contains(&Event::RunCancelled))
}
