//! The progress of the pull request that is opened for a verified run.

use ropewalk_topology::{CommitId, RunId};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::claim::RunClaim;
use crate::error::StoreError;
use crate::queue::{PullRequestTarget, QueuedJob, count_uncertain_delivery};
use crate::sql::values;
use crate::{Store, kv};

const KIND: &str = "delivery";
const BRANCH_KIND: &str = "delivery_branch";
const REQUEST_KIND: &str = "delivery_request";

/// How far the opening of a pull request has got. Each step is stored before the next is taken, so
/// a process that takes the run over does not open a second pull request.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "state", rename_all = "snake_case")]
pub enum PullRequestState {
    /// A request to open the pull request may have been sent.
    #[serde(rename = "asked")]
    Requested,
    /// The pull request exists.
    Opened {
        /// The address of its web page.
        url: String,
    },
    /// The pull request may exist, and the forge cannot be asked. A person has to resolve this.
    Uncertain {
        /// Why the forge cannot be asked.
        cause: String,
    },
    /// The user cancelled the run after it was verified, so nothing more is pushed or sent.
    Cancelled {
        /// Whether a request to open the pull request had been sent, and its answer was lost.
        may_exist: bool,
    },
}

/// The remote branch of a pull request, which a run shares with its revisions and rebases.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PullRequestBranch {
    /// Where the pull request is.
    pub target: PullRequestTarget,
    /// The branch's name on the remote.
    pub name: String,
    /// The results that Ropewalk has pushed to the branch, or was about to push.
    pub pushes: Vec<PushedResult>,
}

/// One run's result on the branch of a pull request.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PushedResult {
    /// The run that verified the commit.
    pub run: RunId,
    /// The commit that the branch was set to.
    pub commit: CommitId,
    /// The run's base, if the target branch lacked it. It then has commits that a person added to
    /// the pull request, which a later push must keep.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unmerged_base: Option<CommitId>,
}

impl Store {
    /// Records that a run which is not in the queue is to get a pull request once it is verified.
    pub async fn request_pull_request(
        &self,
        run: &RunId,
        target: &PullRequestTarget,
    ) -> Result<(), StoreError> {
        self.put(REQUEST_KIND, run.as_str(), target).await
    }

    /// Returns what [`Self::request_pull_request`] has recorded.
    pub async fn requested_pull_request(
        &self,
        run: &RunId,
    ) -> Result<Option<PullRequestTarget>, StoreError> {
        let record = self.get(REQUEST_KIND, run.as_str()).await?;
        Ok(record.map(|record| record.value))
    }

    /// Replaces a submitted run's job with one that asks for a pull request. This takes back an
    /// earlier cancellation of the run's delivery.
    pub async fn add_pull_request_to_job(
        &self,
        run: &RunId,
        job: &QueuedJob,
    ) -> Result<(), StoreError> {
        let state = self.pull_request_state(run).await?;
        let json = serde_json::to_string(job)?;
        let attempt = || async {
            let mut transaction = self.database.begin().await?;
            let update = "UPDATE runs SET job = $2 WHERE id = $1";
            let values = values![run.as_str(), json.as_str()];
            transaction.execute(update, values).await?;
            if let Some(PullRequestState::Cancelled { may_exist }) = state {
                let state = may_exist.then_some(PullRequestState::Requested);
                kv::put(&mut transaction, KIND, run.as_str(), &state).await?;
            }
            transaction.commit().await
        };
        self.database.with_retry(attempt).await
    }

    /// Returns the branch that this run, or a run that is derived from it, was last pushed to.
    pub async fn pull_request_branch(
        &self,
        run: &RunId,
    ) -> Result<Option<PullRequestBranch>, StoreError> {
        let record = self.get(BRANCH_KIND, run.as_str()).await?;
        Ok(record.map(|record| record.value))
    }

    /// Stores the branch for each of `runs` that still exists. It fails if the claim has ended.
    pub async fn set_pull_request_branch(
        &self,
        claim: &RunClaim,
        runs: &[RunId],
        branch: &PullRequestBranch,
    ) -> Result<(), StoreError> {
        let attempt = || async {
            let mut transaction = self.database.begin().await?;
            claim.verify_in(&mut transaction).await?;
            for run in runs {
                let select = "SELECT id FROM runs WHERE id = $1";
                let row: Option<(String,)> = transaction.row(select, values![run.as_str()]).await?;
                if row.is_some() {
                    kv::put(&mut transaction, BRANCH_KIND, run.as_str(), branch).await?;
                }
            }
            transaction.commit().await
        };
        self.database.with_retry(attempt).await
    }

    /// Returns the state of a run's pull request, or `None` if none has been requested.
    pub async fn pull_request_state(
        &self,
        run: &RunId,
    ) -> Result<Option<PullRequestState>, StoreError> {
        let record = self.get(KIND, run.as_str()).await?;
        Ok(record.and_then(|record| record.value))
    }

    /// Stores the state of a run's pull request. It fails if the claim has ended.
    pub async fn set_pull_request_state(
        &self,
        claim: &RunClaim,
        state: Option<&PullRequestState>,
    ) -> Result<(), StoreError> {
        let attempt = || async {
            let mut transaction = self.database.begin().await?;
            let run = claim.run().as_str();
            if let Some(tenant) = claim.verify_in(&mut transaction).await?
                && let Some(PullRequestState::Uncertain { .. }) = state
            {
                let earlier = kv::get(&mut transaction, KIND, run).await?;
                if !matches!(earlier, Some(Some(PullRequestState::Uncertain { .. }))) {
                    count_uncertain_delivery(&mut transaction, &tenant).await?;
                }
            }
            kv::put(&mut transaction, KIND, run, &state).await?;
            transaction.commit().await
        };
        self.database.with_retry(attempt).await
    }
}
