//! The state machine that decides which bundle each of a repository's new runs gets.

mod history;
#[cfg(test)]
mod tests;

use indexmap::IndexMap;
use ropewalk_topology::{Assessment, BundleId, CanaryAssignment, CanaryObservation, Digest, text};
use serde::{Deserialize, Serialize};

pub use self::history::{BundleState, RollbackCounts, RolloutChange, RolloutStep};
use crate::canary::Canary;
use crate::error::RolloutError;
use crate::report::ReleaseReport;
use crate::statistics::OutcomeCounts;

/// While the active bundle has fewer finished runs than this, its pass rate on its suite is added
/// to the baseline that a canary is compared with.
const MIN_BASELINE_RUNS: usize = 10;
/// A suite is different work from the real runs, so it counts as only this many runs at any size.
const SUITE_WEIGHT: usize = 5;

/// One repository's bundles, which of them new runs get, and the history of that choice.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Rollout {
    /// The key that the repository had when its first bundle was added.
    pub(crate) id: Digest,
    /// Every key that the repository has had, on any machine.
    #[serde(rename = "repository")]
    repository_keys: Vec<Digest>,
    bundles: IndexMap<BundleId, BundleEntry>,
    /// A stack whose top is the active bundle. A rollback returns to the bundle below it.
    activated: Vec<BundleId>,
    canary: Option<Canary>,
    /// Entries are only ever appended.
    history: Vec<RolloutChange>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct BundleEntry {
    name: String,
    /// The result of the latest evaluation or quarantine. It is never `Canary` or `Active`.
    #[serde(rename = "stage")]
    qualification: BundleState,
    /// The bundle's trials in the latest suite that it took part in.
    #[serde(rename = "held_out")]
    suite_outcomes: OutcomeCounts,
}

/// The current status of one bundle, as `ropewalk bundle list` shows it.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct BundleListing<'a> {
    /// The bundle's id.
    pub bundle: BundleId,
    /// The name of the file that the bundle was added from, without its extension.
    pub name: &'a str,
    /// Where the bundle is in its release.
    pub state: BundleState,
    /// Why the bundle is rejected or quarantined, if it is.
    pub cause: Option<&'a str>,
    /// The canary's limits and progress, if this bundle is the canary.
    pub canary: Option<&'a Canary>,
}

impl Rollout {
    pub(crate) fn new(id: Digest) -> Self {
        Self {
            id,
            repository_keys: Vec::new(),
            bundles: IndexMap::new(),
            activated: Vec::new(),
            canary: None,
            history: Vec::new(),
        }
    }

    /// Returns the key that identifies a repository's URL or path. The protocol, the user name and
    /// a `.git` suffix do not affect it.
    pub fn repository_key(mut location: &str) -> Digest {
        if let Some((_protocol, rest)) = location.split_once("://") {
            location = rest;
        }
        if let Some((user, rest)) = location.split_once('@')
            && !user.contains('/')
        {
            location = rest;
        }
        location = location
            .trim_end_matches('/')
            .trim_end_matches(".git")
            .trim_end_matches('/');
        // An SSH address has a colon between the host and the path.
        Digest::of(location.replacen(':', "/", 1))
    }

    pub(crate) fn belongs_to(&self, repository_key: &Digest) -> bool {
        self.repository_keys.contains(repository_key)
    }

    pub(crate) fn add_repository_keys(&mut self, keys: &[Digest]) {
        self.repository_keys.retain(|key| !keys.contains(key));
        self.repository_keys.extend(keys);
    }

    /// Returns the bundle that new runs get unless they go to the canary.
    pub fn active(&self) -> Option<BundleId> {
        self.activated.last().copied()
    }

    /// Returns the canary. There is at most one at a time.
    pub fn canary(&self) -> Option<&Canary> {
        self.canary.as_ref()
    }

    /// Returns what has happened to one bundle, oldest first.
    pub fn history(&self, bundle: BundleId) -> impl DoubleEndedIterator<Item = &RolloutChange> {
        self.history
            .iter()
            .filter(move |change| change.bundle == bundle)
    }

    /// Returns the status of every bundle, in the order in which they were added.
    pub fn listings(&self) -> impl Iterator<Item = BundleListing<'_>> {
        self.bundles.keys().map(|bundle| self.listing(*bundle))
    }

    /// Returns the status of one bundle. It panics if the bundle was not added to this rollout.
    pub fn listing(&self, bundle: BundleId) -> BundleListing<'_> {
        let entry = &self.bundles[&bundle];
        let canary = self.canary().filter(|canary| canary.bundle == bundle);
        let state = if canary.is_some() {
            BundleState::Canary
        } else if self.active() == Some(bundle) {
            BundleState::Active
        } else {
            entry.qualification
        };
        let cause = match entry.qualification {
            BundleState::Rejected | BundleState::Quarantined => {
                let mut newest_first = self.history(bundle).rev();
                newest_first.find_map(|change| change.step.cause())
            }
            _ => None,
        };
        BundleListing {
            bundle,
            name: &entry.name,
            state,
            cause,
            canary,
        }
    }

    /// Finds the newest bundle with the given name, or else the one whose id starts with `query`.
    pub fn find(&self, query: &str) -> Result<BundleId, RolloutError> {
        let name = query.trim_end_matches(".toml");
        if let Some((newest, _)) = self.bundles.iter().rfind(|(_, entry)| entry.name == name) {
            return Ok(*newest);
        }
        let prefix = query.to_lowercase();
        let matches: Vec<BundleId> = self
            .bundles
            .keys()
            .copied()
            .filter(|id| id.to_string().starts_with(&prefix))
            .collect();
        match matches[..] {
            [only] if !query.is_empty() => Ok(only),
            [] | [_] => Err(RolloutError::new(
                format!("this repository has no bundle {query:?}"),
                "`ropewalk bundle list` has them",
            )),
            _ => {
                let ids = text::list(matches.iter().map(|id| id.short()), 5);
                let cause = format!("{query:?} could be any of {ids}");
                Err(RolloutError::new(cause, "give more of the id"))
            }
        }
    }

    /// Adds a bundle. Adding the same bundle again changes nothing.
    pub(crate) fn add(&mut self, bundle: BundleId, name: &str, at_ms: u64) {
        if self.bundles.contains_key(&bundle) {
            return;
        }
        let entry = BundleEntry {
            name: name.to_owned(),
            qualification: BundleState::Added,
            suite_outcomes: OutcomeCounts::default(),
        };
        self.bundles.insert(bundle, entry);
        self.record(bundle, RolloutStep::Added, at_ms);
    }

    /// Qualifies or rejects a bundle according to its report. A rejection or a quarantine is lifted
    /// only if the report's trials started after it.
    pub fn apply_report(
        &mut self,
        report: &ReleaseReport,
        trials_started_at_ms: u64,
        at_ms: u64,
    ) -> Result<(), RolloutError> {
        let bundle = report.bundle;
        let was_blocked_since = self
            .history(bundle)
            .any(|change| change.step.blocks_release() && change.at_ms >= trials_started_at_ms);
        let (state, step) = match report.decision {
            Assessment::Pass if was_blocked_since => return self.require_qualified(bundle),
            Assessment::Pass => (BundleState::Qualified, RolloutStep::Qualified),
            Assessment::Fail => {
                let cause = report.objections();
                (BundleState::Rejected, RolloutStep::Rejected { cause })
            }
            Assessment::Unknown => return Ok(()),
        };
        for metrics in &report.metrics {
            self.bundles[&metrics.bundle].suite_outcomes = metrics.trials;
        }
        self.bundles[&bundle].qualification = state;
        self.record(bundle, step, at_ms);
        if state == BundleState::Rejected && self.listing(bundle).canary.is_some() {
            self.end_canary(at_ms);
        }
        Ok(())
    }

    /// Fails unless the bundle has passed a suite and has not been rejected or quarantined since.
    pub fn require_qualified(&self, bundle: BundleId) -> Result<(), RolloutError> {
        let id = bundle.short();
        let command = format!("ropewalk bundle admit {id} --suite FILE");
        let cause = self.listing(bundle).cause.unwrap_or_default();
        let retry =
            format!("fix it and add it again, or evaluate it again with `{command} --again`");
        match self.bundles[&bundle].qualification {
            BundleState::Qualified | BundleState::Canary | BundleState::Active => Ok(()),
            BundleState::Added => Err(RolloutError::new(
                format!("bundle {id} has not been admitted"),
                format!("run `{command}`"),
            )),
            BundleState::Rejected => Err(RolloutError::new(
                format!("bundle {id} was rejected: {cause}"),
                retry,
            )),
            BundleState::Quarantined => Err(RolloutError::new(
                format!("bundle {id} is quarantined: {cause}"),
                retry,
            )),
        }
    }

    /// Makes a qualified bundle the active one. This ends any canary, because the bundle that the
    /// canary was compared with stops being active.
    pub fn activate(&mut self, bundle: BundleId, at_ms: u64) -> Result<(), RolloutError> {
        self.require_qualified(bundle)?;
        if self.active() != Some(bundle) {
            self.end_canary(at_ms);
            self.activated.retain(|earlier| *earlier != bundle);
            self.activated.push(bundle);
            self.record(bundle, RolloutStep::Activated, at_ms);
        }
        Ok(())
    }

    /// Makes a qualified bundle the canary. If it is already the canary, it gets the new limits and
    /// keeps the runs that it has had.
    pub fn start_canary(
        &mut self,
        bundle: BundleId,
        share: f64,
        max_runs: u32,
        at_ms: u64,
    ) -> Result<(), RolloutError> {
        self.require_qualified(bundle)?;
        if self.active() == Some(bundle) {
            return Err(RolloutError::new(
                format!("bundle {} is the active one", bundle.short()),
                "it gets every run already",
            ));
        }
        match &mut self.canary {
            Some(canary) if canary.bundle != bundle => {
                return Err(RolloutError::new(
                    format!("bundle {} is the canary", canary.bundle.short()),
                    "activate it, or end it with `ropewalk bundle rollback`",
                ));
            }
            Some(canary) => {
                canary.share = share;
                canary.max_runs = max_runs;
            }
            None => self.canary = Some(Canary::new(bundle, self.history.len(), share, max_runs)),
        }
        self.record(
            bundle,
            RolloutStep::CanaryStarted { share, max_runs },
            at_ms,
        );
        Ok(())
    }

    /// Withdraws the canary, or else the active bundle, and returns the withdrawn bundle.
    ///
    /// Right after a quarantine, this only confirms the quarantine. A user who reacts to an
    /// incident may not know about it, and must not withdraw the active bundle as well.
    pub fn roll_back(&mut self, at_ms: u64) -> Result<BundleId, RolloutError> {
        let canary = self.canary().map(|canary| canary.bundle);
        let Some(bundle) = just_quarantined(&self.history).or(canary).or(self.active()) else {
            return Err(RolloutError::new(
                "no bundle is active or a canary",
                "there is nothing to roll back",
            ));
        };
        self.withdraw(bundle);
        self.record(bundle, RolloutStep::RolledBack, at_ms);
        Ok(bundle)
    }

    /// Adds this rollout's withdrawals to `counts`. A rollback that only confirms a quarantine has
    /// withdrawn nothing, and is left out.
    pub(crate) fn count_rollbacks(&self, counts: &mut RollbackCounts) {
        for (index, change) in self.history.iter().enumerate() {
            match change.step {
                RolloutStep::Quarantined { .. } => counts.automatic += 1,
                RolloutStep::RolledBack if just_quarantined(&self.history[..index]).is_none() => {
                    counts.manual += 1;
                }
                _ => {}
            }
        }
    }

    /// Chooses the bundle of a new run. This changes the rollout only if it has a canary that is
    /// not full, because the canary counts the run.
    pub(crate) fn assign_next_run(&mut self) -> (Option<BundleId>, CanaryAssignment) {
        let mut assignment = CanaryAssignment {
            rollout: self.id,
            canary: None,
        };
        if let Some(canary) = &mut self.canary
            && canary.offer_run()
        {
            assignment.canary = Some(canary.number);
            return (Some(canary.bundle), assignment);
        }
        (self.active(), assignment)
    }

    /// Quarantines the canary if one of its runs had an incident, or if its runs fail significantly
    /// more often than the active bundle's.
    pub(crate) fn review_canary(
        &mut self,
        canary_runs: &[CanaryObservation],
        baseline_runs: &[CanaryObservation],
        at_ms: u64,
    ) {
        let Some(canary) = self.canary() else { return };
        let mut baseline = OutcomeCounts::of(baseline_runs.iter());
        if baseline.total() < MIN_BASELINE_RUNS {
            // With no active bundle, the canary is held to its own pass rate on the suite.
            let reference = self.active().unwrap_or(canary.bundle);
            baseline = baseline
                + self.bundles[&reference]
                    .suite_outcomes
                    .scaled_to(SUITE_WEIGHT);
        }
        if let Some(cause) = canary.quarantine_cause(canary_runs, baseline) {
            self.quarantine(canary.bundle, cause, at_ms);
        }
    }

    /// Quarantines a bundle for an incident in a run that it got as a canary, even if the bundle
    /// has since been rolled back or activated.
    pub(crate) fn review_incident(&mut self, observation: &CanaryObservation, at_ms: u64) {
        if let Some(bundle) = observation.bundle
            && let Some(canary_number) = observation.canary_assignment.canary
            && let Some(cause) = observation.describe_incident()
        {
            let mut since_canary_started = self.history.iter().skip(canary_number);
            let is_already_handled = since_canary_started
                .any(|change| change.bundle == bundle && change.step.blocks_release());
            if !is_already_handled {
                self.quarantine(bundle, cause, at_ms);
            }
        }
    }

    fn quarantine(&mut self, bundle: BundleId, cause: String, at_ms: u64) {
        self.bundles[&bundle].qualification = BundleState::Quarantined;
        self.withdraw(bundle);
        self.record(bundle, RolloutStep::Quarantined { cause }, at_ms);
    }

    /// Stops giving the bundle to new runs. If it was active, the latest earlier bundle that is
    /// still qualified becomes active.
    fn withdraw(&mut self, bundle: BundleId) {
        self.canary.take_if(|canary| canary.bundle == bundle);
        if self.active() == Some(bundle) {
            self.activated.retain(|other| {
                *other != bundle && self.bundles[other].qualification == BundleState::Qualified
            });
        }
    }

    fn end_canary(&mut self, at_ms: u64) {
        if let Some(canary) = self.canary.take() {
            self.record(canary.bundle, RolloutStep::CanaryEnded, at_ms);
        }
    }

    fn record(&mut self, bundle: BundleId, step: RolloutStep, at_ms: u64) {
        self.history.push(RolloutChange {
            at_ms,
            bundle,
            step,
        });
    }
}

/// Returns the quarantined bundle, if a quarantine was the last step to change what runs get.
fn just_quarantined(history: &[RolloutChange]) -> Option<BundleId> {
    for change in history.iter().rev() {
        match change.step {
            RolloutStep::Quarantined { .. } => return Some(change.bundle),
            RolloutStep::Activated
            | RolloutStep::CanaryStarted { .. }
            | RolloutStep::RolledBack => return None,
            RolloutStep::Added
            | RolloutStep::Qualified
            | RolloutStep::Rejected { .. }
            | RolloutStep::CanaryEnded => {}
        }
    }
    None
}
