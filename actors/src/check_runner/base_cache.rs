//! Lets a run reuse an earlier run's result of a check at the base.
//!
//! A result without failures is reused at once. Under `no-worse`, a failure at the base excuses the
//! same failure later, so such a result is reused only after two executions in a row have agreed on
//! every test. The store keeps one result for each repository, tenant and check.

use std::time::Duration;

use ropewalk_store::{Store, now_ms};
use ropewalk_topology::{
    CheckId, CheckStatus, CommitId, Digest, Evidence, Expect, Plan, RunId, TestResults, TreeId,
};
use serde::{Deserialize, Serialize};

use super::CheckRunner;
use crate::error::{Abort, Error};
use crate::journal::Journal;

/// The kind of the store's records.
const KIND: &str = "base-evidence";
/// A test can depend on the date, or on a host file that it may read, and no hash covers those.
const MAX_AGE: Duration = Duration::from_secs(24 * 3600);

#[derive(Serialize, Deserialize)]
struct CachedEvidence {
    run: RunId,
    /// A check can read git's history, so the commit has to match as well as the tree.
    base: CommitId,
    /// See [`settings_digest`].
    settings: Digest,
    stored_at_ms: u64,
    evidence: Evidence,
    /// Whether the execution before this one had the same inputs and the same result for each test.
    is_confirmed: bool,
}

impl CachedEvidence {
    fn agrees_with(&self, other: &Self) -> bool {
        self.base == other.base
            && self.settings == other.settings
            && self.evidence.input_hash == other.evidence.input_hash
            && self.evidence.outcome == other.evidence.outcome
            && self.evidence.tests == other.evidence.tests
    }

    /// Returns whether the result may stand in for an execution of the check, as `plan` defines it.
    fn is_reliable(&self, plan: &Plan) -> bool {
        let check = &plan.checks[&self.evidence.check];
        // A test may have failed because of a host file that has changed since.
        let reads_host_files = !plan.sandbox.reads.is_empty() || !check.sandbox.reads.is_empty();
        self.evidence.own_status() == CheckStatus::Green
            || (check.expect == Expect::NoWorse && self.is_confirmed && !reads_host_files)
    }
}

/// Hashes the settings that can change a check's result between runs, and that its input hash does
/// not cover. For example, a test may be skipped unless the plan lets it read some path.
fn settings_digest(plan: &Plan, check: &CheckId) -> Digest {
    let settings = (
        &plan.sandbox,
        &plan.worktree,
        plan.protection(),
        plan.limits.cpus,
        &plan.checks[check].item,
    );
    Digest::of(serde_json::to_vec(&settings).expect("a validated plan is valid JSON"))
}

impl CheckRunner<'_> {
    /// Returns an earlier run's evidence for these inputs, and the results of its tests. The caller
    /// records it as it would the evidence of an execution.
    pub(super) async fn cached_base_evidence(
        &self,
        check: &CheckId,
        tree: &TreeId,
        input_hash: Digest,
    ) -> Result<Option<(Evidence, Option<TestResults>)>, Abort> {
        let context = self.context;
        let journal = &context.journal;
        if !journal
            .read(|run| run.may_share_evidence(check, tree) && !run.has_executed(&input_hash))
        {
            return Ok(None);
        }
        journal.sync().await?;
        let store = journal.store();
        let key = record_key(journal, check).await?;
        // A record that cannot be read, or whose run has been cleaned up, is as good as none.
        let Ok(Some(record)) = store.get::<CachedEvidence>(KIND, &key).await else {
            return Ok(None);
        };
        let cached = record.value;
        let age = Duration::from_millis(now_ms().abs_diff(cached.stored_at_ms));
        if cached.evidence.input_hash != input_hash
            || cached.base != context.base.commit
            || cached.run == *journal.claim().run()
            || cached.settings != settings_digest(&context.plan(), check)
            || age > MAX_AGE
            || !cached.is_reliable(&context.plan())
        {
            return Ok(None);
        }
        let Some((output, report)) = read_artifacts(store, &cached.evidence).await else {
            return Ok(None);
        };
        let results = report.as_deref().map(serde_json::from_slice).transpose();
        let results = results.map_err(Error::unexpected)?;
        for artifact in report.into_iter().chain([output]) {
            journal.add_artifact(artifact);
        }
        let evidence = Evidence {
            duration_ms: 0,
            allows_old_failures: context.plan().checks[check].expect == Expect::NoWorse,
            reused_from: Some(cached.run),
            ..cached.evidence
        };
        Ok(Some((evidence, results)))
    }

    /// Offers an execution at the base to later runs, if the check has passed according to its
    /// `expect`. Any other result there shows that the stored one is out of date, and removes it.
    pub(super) fn update_base_cache(&self, evidence: &Evidence) {
        let context = self.context;
        let journal = context.journal.clone();
        let is_own =
            evidence.reused_from.is_none() && evidence.only.is_empty() && !evidence.is_advisory;
        if !is_own || !journal.read(|run| run.may_share_evidence(&evidence.check, &evidence.tree)) {
            return;
        }
        let is_green = evidence.status() == CheckStatus::Green;
        let mut cached = CachedEvidence {
            run: journal.claim().run().clone(),
            base: context.base.commit.clone(),
            settings: settings_digest(&context.plan(), &evidence.check),
            stored_at_ms: now_ms(),
            evidence: evidence.clone(),
            is_confirmed: false,
        };
        let update = async move {
            // The record refers to artifacts, which have to be stored first.
            journal.sync().await?;
            let key = record_key(&journal, &cached.evidence.check).await?;
            if is_green {
                if let Ok(Some(earlier)) = journal.store().get::<CachedEvidence>(KIND, &key).await {
                    cached.is_confirmed = cached.agrees_with(&earlier.value);
                }
                journal.store().put(KIND, &key, &cached).await?;
            } else {
                journal.store().remove(KIND, &key).await?;
            }
            Ok::<(), Error>(())
        };
        context.background_tasks.spawn(async move {
            if let Err(error) = update.await {
                tracing::warn!(%error, "a check's result at the base could not be kept");
            }
        });
    }
}

/// The run has to be in the store already.
async fn record_key(journal: &Journal, check: &CheckId) -> Result<String, Error> {
    let store = journal.store();
    let run = journal.claim().run();
    let tenant = store.entry(run).await?.job.map(|job| job.tenant);
    let repository = store.repository_of(run).await?;
    let key = Digest::of_parts([
        store.state_dir().as_os_str().as_encoded_bytes(),
        repository.as_os_str().as_encoded_bytes(),
        &serde_json::to_vec(&tenant).map_err(Error::unexpected)?,
        check.as_str().as_bytes(),
    ]);
    Ok(key.to_string())
}

/// Returns the check's output, and the results of its tests if it has a report.
async fn read_artifacts(store: &Store, evidence: &Evidence) -> Option<(Vec<u8>, Option<Vec<u8>>)> {
    let output = store.artifact(evidence.output).await.ok()?;
    let report = match evidence.tests.artifact() {
        Some(digest) => Some(store.artifact(digest).await.ok()?),
        None => None,
    };
    Some((output, report))
}
