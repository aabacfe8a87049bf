//! The operations on a repository's bundles that the engine and the command line use.

use std::collections::HashMap;

use ropewalk_git::Repository;
use ropewalk_store::{Store, now_ms};
use ropewalk_topology::{
    BundleId, CanaryAssignment, CanaryObservation, Digest, Run, ValidatedRun, Versions,
};

use crate::bundle::Bundle;
use crate::canary::MAX_CANARY_RUNS;
use crate::error::{ReleaseError, RolloutError};
use crate::report::ReleaseReport;
use crate::rollout::{BundleState, Rollout};
use crate::stored_rollout::{self, StoredRollout};

const BUNDLE_KIND: &str = "bundle";
const REPORT_KIND: &str = "memo";

/// The bundles of one repository.
#[derive(Debug, Clone, Copy)]
pub struct Releases<'a> {
    /// The store that holds the bundles.
    pub store: &'a Store,
    /// The repository whose runs get the bundles.
    pub repository: &'a Repository,
}

impl Releases<'_> {
    /// Stores a bundle under `name`. The caller must have checked that the bundle's settings are
    /// valid for the repository.
    pub async fn add(&self, bundle: &Bundle, name: &str) -> Result<BundleId, ReleaseError> {
        let id = bundle.id();
        // If a bundle with this id is already stored, it keeps its original text.
        self.store
            .compare_and_swap(BUNDLE_KIND, &id.to_string(), None, bundle)
            .await?;
        self.update_rollout(|rollout| {
            rollout.add(id, name, now_ms());
            Ok(id)
        })
        .await
    }

    /// Loads a bundle, and checks that its content matches its id.
    pub async fn bundle(&self, id: BundleId) -> Result<Bundle, ReleaseError> {
        match self
            .store
            .get::<Bundle>(BUNDLE_KIND, &id.to_string())
            .await?
        {
            Some(record) if record.value.id() == id => Ok(record.value),
            _ => Err(ReleaseError::DamagedBundle(id)),
        }
    }

    /// Loads the active bundle, or returns `None` if no bundle is active.
    pub async fn active(&self) -> Result<Option<Bundle>, ReleaseError> {
        let rollout = self.find_rollout().await?;
        self.optional_bundle(rollout.and_then(|rollout| rollout.active()))
            .await
    }

    /// Loads the latest report on a bundle, or returns `None` if it has not been evaluated.
    pub async fn report(
        &self,
        rollout: &Rollout,
        id: BundleId,
    ) -> Result<Option<ReleaseReport>, ReleaseError> {
        let record = self
            .store
            .get(REPORT_KIND, &report_key(rollout.id, id))
            .await?;
        Ok(record.map(|record| record.value))
    }

    /// Stores the report on a bundle, in place of any earlier one.
    pub async fn save_report(
        &self,
        rollout: &Rollout,
        report: &ReleaseReport,
    ) -> Result<(), ReleaseError> {
        let key = report_key(rollout.id, report.bundle);
        Ok(self.store.put(REPORT_KIND, &key, report).await?)
    }

    /// Loads the repository's rollout, after quarantining its canary if that is due. The rollout is
    /// empty if no bundle has been added.
    pub async fn rollout(&self) -> Result<Rollout, ReleaseError> {
        self.update_rollout(|rollout| Ok(rollout.clone())).await
    }

    /// Returns the latest runs that had the bundle, newest first.
    pub async fn observations(
        &self,
        rollout: &Rollout,
        id: BundleId,
    ) -> Result<Vec<CanaryObservation>, ReleaseError> {
        let cohort = CanaryAssignment::cohort(rollout.id, Some(id));
        Ok(self
            .store
            .canary_observations(cohort, MAX_CANARY_RUNS)
            .await?)
    }

    /// Applies `edit` to the repository's rollout atomically. `edit` is called again if another
    /// process changes the rollout meanwhile.
    pub async fn update_rollout<T>(
        &self,
        edit: impl Fn(&mut Rollout) -> Result<T, RolloutError>,
    ) -> Result<T, ReleaseError> {
        let keys = self.repository_keys()?;
        let rollouts = stored_rollout::list(self.store).await?;
        let id = match select_rollout(&rollouts, &keys) {
            Some(rollout) => rollout.id,
            None => keys[0],
        };
        stored_rollout::update(self.store, id, |rollout| {
            let before = rollout.clone();
            let output = edit(rollout)?;
            // Merely reading a rollout must not write to the store.
            if *rollout != before {
                rollout.add_repository_keys(&keys);
            }
            Ok(output)
        })
        .await
    }

    /// Chooses the bundle of a new run, and returns the run as `validate` gives it for that bundle.
    /// A run that fails validation is not counted toward the canary's share.
    pub async fn assign_bundle<E: From<ReleaseError>>(
        &self,
        validate: impl Fn(Option<&Bundle>) -> Result<ValidatedRun, E>,
    ) -> Result<ValidatedRun, E> {
        let Some(Rollout { id, .. }) = self.find_rollout().await? else {
            return validate(None);
        };
        // Validation is slow, so its results are kept for when a concurrent change forces a retry.
        let mut validated = HashMap::new();
        loop {
            let stored = StoredRollout::load(self.store, id).await?;
            let mut updated = stored.rollout.clone();
            let (bundle_id, assignment) = updated.assign_next_run();
            let mut run = match validated.remove(&bundle_id) {
                Some(run) => run,
                None => validate(self.optional_bundle(bundle_id).await?.as_ref())?,
            };
            if stored.try_replace(self.store, &updated).await? {
                run.canary_assignment = Some(assignment);
                return Ok(run);
            }
            validated.insert(bundle_id, run);
        }
    }

    /// Returns the keys that identify the repository, in order of preference. The first is for the
    /// URL of `origin`, if there is one, which other clones share. The last is for the local path.
    pub fn repository_keys(&self) -> Result<Vec<Digest>, ReleaseError> {
        let mut keys = Vec::new();
        if let Some(url) = self.repository.remote_url("origin")? {
            keys.push(Rollout::repository_key(&url));
        }
        keys.push(Rollout::repository_key(
            &self.repository.common_dir().to_string_lossy(),
        ));
        Ok(keys)
    }

    async fn optional_bundle(&self, id: Option<BundleId>) -> Result<Option<Bundle>, ReleaseError> {
        match id {
            Some(id) => Ok(Some(self.bundle(id).await?)),
            None => Ok(None),
        }
    }

    /// Every run calls this, so it costs only one query if nobody has ever added a bundle.
    async fn find_rollout(&self) -> Result<Option<Rollout>, ReleaseError> {
        let rollouts = stored_rollout::list(self.store).await?;
        if rollouts.is_empty() {
            return Ok(None);
        }
        Ok(select_rollout(&rollouts, &self.repository_keys()?).cloned())
    }
}

/// Returns the rollout that belongs to the earliest of `keys` that has one.
fn select_rollout<'a>(rollouts: &'a [Rollout], keys: &[Digest]) -> Option<&'a Rollout> {
    keys.iter()
        .find_map(|key| rollouts.iter().find(|rollout| rollout.belongs_to(key)))
}

fn report_key(rollout: Digest, bundle: BundleId) -> String {
    format!("{rollout} {bundle}")
}

/// Returns the versions that a run's bundle was last evaluated with. They are empty if Ropewalk 0.1
/// evaluated it.
pub async fn pinned_versions(
    store: &Store,
    assignment: CanaryAssignment,
    bundle: BundleId,
) -> Result<Versions, ReleaseError> {
    let key = report_key(assignment.rollout, bundle);
    let report = store.get::<ReleaseReport>(REPORT_KIND, &key).await?;
    Ok(report.map(|it| it.value.versions).unwrap_or_default())
}

/// Reviews the canary when one of its runs stops. An error is only logged.
///
/// This applies a quarantine at once, without waiting for the next run. It also catches an incident
/// in a run whose canary has meanwhile been activated or rolled back.
pub async fn review_canary_after(store: &Store, run: &Run) {
    let Some(observation) = CanaryObservation::of(run) else {
        return;
    };
    if observation.canary_assignment.canary.is_none() {
        return;
    }
    let review = |rollout: &mut Rollout| {
        rollout.review_incident(&observation, now_ms());
        Ok(())
    };
    if let Err(error) =
        stored_rollout::update(store, observation.canary_assignment.rollout, review).await
    {
        tracing::warn!(%error, "a canary was not reviewed");
    }
}

/// If the run had a canary's bundle and that bundle is quarantined, returns the reason.
pub async fn quarantine_cause(store: &Store, run: &Run) -> Result<Option<String>, ReleaseError> {
    let (Some(assignment), Some(bundle)) = (run.canary_assignment(), run.bundle()) else {
        return Ok(None);
    };
    if assignment.canary.is_none() {
        return Ok(None);
    }
    let stored = StoredRollout::load(store, assignment.rollout).await?;
    let listing = stored.rollout.listing(bundle);
    if listing.state != BundleState::Quarantined {
        return Ok(None);
    }
    Ok(listing.cause.map(str::to_owned))
}
