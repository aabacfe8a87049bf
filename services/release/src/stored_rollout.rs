//! Loads and saves a rollout.
//!
//! A rollout is a single record in the store, and every change to it is a compare-and-swap. That
//! lets any number of daemons and commands agree on it.

use ropewalk_store::{RecordVersion, Store, now_ms};
use ropewalk_topology::{CanaryAssignment, Digest};

use crate::canary::MAX_CANARY_RUNS;
use crate::error::{ReleaseError, RolloutError};
use crate::rollout::{RollbackCounts, Rollout};

const ROLLOUT_KIND: &str = "rollout";
/// A canary is compared with this many of the active bundle's latest runs.
const BASELINE_RUNS: u32 = 200;

/// A rollout as it was loaded from the store.
pub(crate) struct StoredRollout {
    pub rollout: Rollout,
    /// The version of the record, or `None` if the rollout has never been saved.
    version: Option<RecordVersion>,
}

impl StoredRollout {
    /// Loads a rollout, and first quarantines its canary if the canary's runs call for that.
    ///
    /// A run's outcome is stored together with its events, and the rule is applied here before each
    /// new run gets a bundle. So no crash can separate an incident from its quarantine.
    pub async fn load(store: &Store, id: Digest) -> Result<Self, ReleaseError> {
        loop {
            let Some(record) = store.get::<Rollout>(ROLLOUT_KIND, &id.to_string()).await? else {
                return Ok(Self {
                    rollout: Rollout::new(id),
                    version: None,
                });
            };
            let stored = Self {
                rollout: record.value,
                version: Some(record.version),
            };
            let Some(canary) = stored.rollout.canary() else {
                return Ok(stored);
            };
            let canary_cohort = CanaryAssignment::cohort(id, Some(canary.bundle));
            let baseline_cohort = CanaryAssignment::cohort(id, stored.rollout.active());
            let canary_runs = store
                .canary_observations(canary_cohort, MAX_CANARY_RUNS)
                .await?;
            let baseline_runs = store
                .canary_observations(baseline_cohort, BASELINE_RUNS)
                .await?;

            let mut reviewed = stored.rollout.clone();
            reviewed.review_canary(&canary_runs, &baseline_runs, now_ms());
            if reviewed.canary().is_some() {
                return Ok(stored);
            }
            // Whether this process or another one changed the record, it is loaded again.
            stored.try_replace(store, &reviewed).await?;
        }
    }

    /// Saves `updated` in place of this rollout. Returns `false` if another process has changed the
    /// record since it was loaded. If nothing differs, it succeeds without writing.
    pub async fn try_replace(
        &self,
        store: &Store,
        updated: &Rollout,
    ) -> Result<bool, ReleaseError> {
        if *updated == self.rollout {
            return Ok(true);
        }
        let key = updated.id.to_string();
        Ok(store
            .compare_and_swap(ROLLOUT_KIND, &key, self.version, updated)
            .await?)
    }
}

/// Applies `edit` to the stored rollout, and starts over if another process changes it meanwhile.
pub(crate) async fn update<T>(
    store: &Store,
    id: Digest,
    edit: impl Fn(&mut Rollout) -> Result<T, RolloutError>,
) -> Result<T, ReleaseError> {
    loop {
        let stored = StoredRollout::load(store, id).await?;
        let mut updated = stored.rollout.clone();
        let output = edit(&mut updated)?;
        if stored.try_replace(store, &updated).await? {
            return Ok(output);
        }
    }
}

/// Returns the rollouts of all repositories, without reviewing their canaries.
pub(crate) async fn list(store: &Store) -> Result<Vec<Rollout>, ReleaseError> {
    let records = store.list::<Rollout>(ROLLOUT_KIND).await?;
    Ok(records.into_iter().map(|(_, rollout)| rollout).collect())
}

/// Counts the bundles that have been withdrawn, in all repositories.
pub async fn count_rollbacks(store: &Store) -> Result<RollbackCounts, ReleaseError> {
    let mut counts = RollbackCounts::default();
    for rollout in list(store).await? {
        rollout.count_rollbacks(&mut counts);
    }
    Ok(counts)
}
