//! The live state of a run: the latest output and edits of its running agents and checks.
//!
//! This state is not part of the log. The run's supervisor replaces it as the work goes on, and
//! removes it when the work ends, because the log then has the whole output and the change. It is
//! kept in the key-value table, under kinds that contain the run's id.

use ropewalk_topology::{CheckId, Edits, PackageId, RunId, SessionId, TreeId};
use serde::{Deserialize, Serialize};

use crate::Store;
use crate::claim::RunClaim;
use crate::error::StoreError;
use crate::kv;
use crate::notifier::NotificationTopic;
use crate::sql::values;

/// Removes the live state of the run `$1`.
pub(crate) const DELETE_LIVE_STATE: &str =
    "DELETE FROM records WHERE kind IN ('live/' || $1, 'edit-requests/' || $1)";

/// The running agent or check that a [`LiveUpdate`] is about.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct LiveSource {
    /// The run, and the role that runs the agent or the check.
    pub session: SessionId,
    /// The check and the tree that it runs on, or `None` for the role's agent.
    pub check: Option<(CheckId, TreeId)>,
    /// The number that the session's next event had when the agent or the check began. It tells
    /// the updates of one launch from those of an earlier launch.
    pub next_seq: u64,
}

/// One record of a run's live state.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct LiveUpdate {
    /// What the record is about.
    pub source: LiveSource,
    /// What has happened.
    pub content: LiveContent,
}

/// What a [`LiveUpdate`] holds. Secrets are redacted in it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LiveContent {
    /// More output.
    Output(OutputChunk),
    /// All edits so far, which replace the earlier ones.
    Edits(Edits),
}

/// A part of the output of an agent or a check.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct OutputChunk {
    /// How many bytes of the output come before this part.
    pub start: u64,
    /// How many bytes of the output there are up to the end of this part.
    pub end: u64,
    /// The part's text. It need not end with a line break.
    pub text: String,
    /// One line about what the agent or the check is doing.
    pub action: String,
}

/// Identifies a [`LiveUpdate`] in its run. An update that is stored later has a greater key.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct LiveKey(String);

impl LiveKey {
    /// `epoch` must be greater for each supervisor of the run than for the one before it.
    pub fn new(epoch: u64, number: u64) -> Self {
        // Digits of a fixed width sort in the same way under every collation.
        Self(format!("{epoch:012}{number:012}"))
    }
}

/// Asks for the edits of running agents. A supervisor looks for edits only on request.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct EditsRequest {
    /// The package whose edits are wanted, or `None` for all packages.
    pub package: Option<PackageId>,
    /// Whether the reader is waiting for the answer, so that the edits are to be read at once.
    pub is_urgent: bool,
}

/// An [`EditsRequest`] that has not been answered.
#[derive(Debug)]
pub struct StoredEditsRequest {
    /// What the reader asked for.
    pub request: EditsRequest,
    version: String,
}

impl EditsRequest {
    /// Equal requests share one record, so that the number of records stays small.
    fn key(&self) -> String {
        let package = self.package.as_ref().map_or("", PackageId::as_str);
        format!("{}/{package}", self.is_urgent)
    }
}

/// The changes that one transaction makes to a run's live state.
#[derive(Debug, Default)]
pub struct LiveBatch {
    /// The new updates, in the order of their keys.
    pub added: Vec<(LiveKey, LiveUpdate)>,
    /// The updates that are out of date.
    pub removed: Vec<LiveKey>,
    /// The requests that the stored edits answer, once this batch is stored.
    pub answered: Vec<StoredEditsRequest>,
}

impl Store {
    /// Changes a run's live state, and wakes its readers. It fails if the claim has ended.
    pub async fn write_live(&self, claim: &RunClaim, batch: &LiveBatch) -> Result<(), StoreError> {
        if batch.added.is_empty() && batch.removed.is_empty() && batch.answered.is_empty() {
            return Ok(());
        }
        let updates = &updates_kind(claim.run());
        let requests = &requests_kind(claim.run());
        let attempt = || async {
            let mut transaction = self.database.begin().await?;
            claim.verify_in(&mut transaction).await?;
            for LiveKey(key) in &batch.removed {
                let delete = "DELETE FROM records WHERE kind = $1 AND key = $2";
                let values = values![updates.as_str(), key.as_str()];
                transaction.execute(delete, values).await?;
            }
            for (LiveKey(key), update) in &batch.added {
                kv::put(&mut transaction, updates, key, update).await?;
            }
            for StoredEditsRequest { request, version } in &batch.answered {
                // A request that was made again in the meantime has another version, and stays.
                let delete = "DELETE FROM records WHERE kind = $1 AND key = $2 AND version = $3";
                let values = values![requests.as_str(), request.key(), version.as_str()];
                transaction.execute(delete, values).await?;
            }
            transaction.commit().await
        };
        self.database.with_retry(attempt).await?;
        self.notify(NotificationTopic::Live(claim.run().clone()))
            .await;
        Ok(())
    }

    /// Removes all of a run's live state, including what an earlier supervisor has left.
    pub async fn clear_live(&self, claim: &RunClaim) -> Result<(), StoreError> {
        claim.check()?;
        let values = values![claim.run().as_str()];
        self.database.execute(DELETE_LIVE_STATE, values).await?;
        Ok(())
    }

    /// Returns the updates that come after `last_seen`, oldest first, and advances `last_seen`.
    /// The default key comes before all updates.
    pub async fn live_updates(
        &self,
        run: &RunId,
        last_seen: &mut LiveKey,
    ) -> Result<Vec<LiveUpdate>, StoreError> {
        let select = "SELECT key, body FROM records WHERE kind = $1 AND key > $2 ORDER BY key";
        let values = values![updates_kind(run), last_seen.0.clone()];
        let mut updates = Vec::new();
        for (key, body) in self
            .database
            .rows::<(String, String)>(select, values)
            .await?
        {
            updates.push(serde_json::from_str(&body)?);
            *last_seen = LiveKey(key);
        }
        Ok(updates)
    }

    /// Asks the run's supervisor to store the edits of its running agents.
    pub async fn request_edits(
        &self,
        run: &RunId,
        request: &EditsRequest,
    ) -> Result<(), StoreError> {
        self.put(&requests_kind(run), &request.key(), request)
            .await?;
        self.notify(NotificationTopic::EditsRequests(run.clone()))
            .await;
        Ok(())
    }

    /// Returns the requests for edits that have not been answered.
    pub async fn edits_requests(&self, run: &RunId) -> Result<Vec<StoredEditsRequest>, StoreError> {
        let select = "SELECT version, body FROM records WHERE kind = $1";
        let values = values![requests_kind(run)];
        let rows: Vec<(String, String)> = self.database.rows(select, values).await?;
        let parse = |(version, body): (String, String)| {
            let request = serde_json::from_str(&body)?;
            Ok(StoredEditsRequest { request, version })
        };
        rows.into_iter().map(parse).collect()
    }
}

fn updates_kind(run: &RunId) -> String {
    format!("live/{run}")
}

fn requests_kind(run: &RunId) -> String {
    format!("edit-requests/{run}")
}
