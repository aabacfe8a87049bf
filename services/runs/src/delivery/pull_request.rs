//! The steps from a verified run to its pull request. They are safe to take again after a crash,
//! because the store records how far they got.

use ropewalk_actors::Error;
use ropewalk_forges::{NewPullRequest, PullRequest, PullRequestUpdate, ServerConfig};
use ropewalk_git::{RemoteAccess, Repository};
use ropewalk_store::{PullRequestBranch, PullRequestState, PullRequestTarget, RunClaim, Store};
use ropewalk_topology::{Run, text};
use tokio::task::block_in_place;

use super::branch::{BranchPusher, VerifiedBranch};
use super::description;
use super::error::DeliveryError;
use super::forge::ForgeClient;
use super::publisher::{PublishError, PullRequestPublisher};

const MAX_TITLE_CHARS: usize = 100;

/// The delivery of one claimed run as a pull request.
pub(super) struct PullRequestDelivery<'a> {
    pub store: &'a Store,
    pub claim: &'a RunClaim,
    pub repository: &'a Repository,
    pub run: &'a Run,
    pub access: RemoteAccess,
    /// The forges that the tenant's policy names.
    pub servers: &'a [ServerConfig],
    /// Whether the user has just named the target branch, so that an open pull request gets it.
    pub is_target_named: bool,
}

impl PullRequestDelivery<'_> {
    /// Updates the open pull request of `proposed`, or else opens one on `target`. Returns false if
    /// the delivery is to be cancelled, as when the user has asked for that in the meantime.
    pub async fn deliver(
        &self,
        proposed: Option<PullRequestBranch>,
        mut target: PullRequestTarget,
    ) -> Result<bool, DeliveryError> {
        let result = VerifiedBranch::of(self.run)?;
        let state = self.store.pull_request_state(self.run.id()).await?;
        if matches!(state, Some(PullRequestState::Opened { .. })) {
            return Ok(true);
        }
        if let Some(proposed) = &proposed {
            target.remote = proposed.target.remote.clone();
            target.fork = proposed.target.fork.clone();
        }
        let connect = || {
            block_in_place(|| {
                ForgeClient::connect(self.repository, &target, self.access, self.servers)
            })
        };

        // Once a pull request may exist, the branch belongs to its reviewers. They may have moved
        // the branch, or merged and deleted it, so the same result is not pushed again.
        if state.is_some() {
            let name = proposed.map_or(result.name, |proposed| proposed.name);
            return self.open(&connect()?, &target, &name, true).await;
        }

        // A daemon pushes a new branch even if it cannot use the forge.
        let needs_forge_first = proposed.is_some() || self.access == RemoteAccess::AsUser;
        let client = needs_forge_first.then(connect).transpose()?;
        let mut branch = PullRequestBranch {
            target: target.clone(),
            name: result.name.clone(),
            pushes: Vec::new(),
        };
        if let (Some(proposed), Some(client)) = (proposed, &client) {
            let found = self.publisher(client).find(&proposed.name).await;
            let found = found.map_err(|error| client.failure(error))?;
            match found {
                Some(existing) if existing.is_open() => {
                    return self
                        .update(client, &existing, proposed, target, &result)
                        .await;
                }
                // The pull request was closed after it had got this result.
                Some(closed) if closed.head_commit == result.commit.as_str() => {
                    return self.record_opened(closed.url).await;
                }
                // Closing the pull request of an issue ends the work on that issue.
                Some(_) if target.issue.is_some() => return Ok(false),
                // A closed pull request stays as it is, and this run gets a new one.
                Some(_) => {}
                None => (branch.name, branch.pushes) = (proposed.name, proposed.pushes),
            }
        }
        self.pusher().push(&mut branch, &result).await?;
        let client = match client {
            Some(client) => client,
            None => connect().map_err(DeliveryError::after_push)?,
        };
        self.open(&client, &target, &branch.name, false).await
    }

    async fn update(
        &self,
        client: &ForgeClient,
        existing: &PullRequest,
        proposed: PullRequestBranch,
        target: PullRequestTarget,
        result: &VerifiedBranch,
    ) -> Result<bool, DeliveryError> {
        let into = target.into.clone();
        // A target that a person has chosen on the forge stays, unless the user names another.
        let is_retargeted = self.is_target_named && into != existing.base;
        let update = PullRequestUpdate {
            body: &description::render(&self.run.report(), target.issue, &existing.body),
            base: is_retargeted.then_some(into.as_str()),
        };
        let mut branch = PullRequestBranch { target, ..proposed };
        self.pusher().push(&mut branch, result).await?;
        self.claim.check()?;
        let updated = client
            .forge
            .update_pull_request(existing.number, &update)
            .await;
        updated.map_err(|error| client.failure(error).after_push())?;
        self.record_opened(existing.url.clone()).await
    }

    /// `may_exist` says that an earlier try may have opened the pull request.
    async fn open(
        &self,
        client: &ForgeClient,
        target: &PullRequestTarget,
        branch: &str,
        may_exist: bool,
    ) -> Result<bool, DeliveryError> {
        let report = self.run.report();
        let pull_request = NewPullRequest {
            title: &text::first_line(&report.goal, MAX_TITLE_CHARS),
            body: &description::render(&report, target.issue, ""),
            head: branch,
            base: &target.into,
            is_draft: target.is_draft,
        };
        let state = match self
            .publisher(client)
            .open_once(&pull_request, may_exist)
            .await
        {
            Ok(PullRequestState::Cancelled { .. }) => return Ok(false),
            Ok(state) => state,
            Err(PublishError::Forge(error)) => return Err(client.failure(error).after_push()),
            Err(PublishError::Store(error)) => return Err(error.into()),
        };
        self.store
            .set_pull_request_state(self.claim, Some(&state))
            .await?;
        if let PullRequestState::Uncertain { cause } = state {
            return Err(DeliveryError::permanent(Error::fault(
                format!("it is uncertain whether {branch} has a pull request ({cause})"),
                format!(
                    "look on {}, and try again once it answers",
                    client.forge.kind().name()
                ),
            )));
        }
        Ok(true)
    }

    async fn record_opened(&self, url: String) -> Result<bool, DeliveryError> {
        let state = PullRequestState::Opened { url };
        self.store
            .set_pull_request_state(self.claim, Some(&state))
            .await?;
        Ok(true)
    }

    fn publisher<'a>(&'a self, client: &'a ForgeClient) -> PullRequestPublisher<'a> {
        PullRequestPublisher {
            store: self.store,
            claim: self.claim,
            forge: client.forge.as_ref(),
        }
    }

    fn pusher(&self) -> BranchPusher<'_> {
        BranchPusher {
            store: self.store,
            claim: self.claim,
            repository: self.repository,
            run: self.run,
            access: self.access,
        }
    }
}
