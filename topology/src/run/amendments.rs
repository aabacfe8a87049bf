//! The changes that the user can make to a run: approvals, answers and new limits. Each of them
//! reopens a run that has finished.

use super::error::{TransitionError, require};
use super::{PackagePhase, PackageState, Run};
use crate::graph::{Edge, EdgeKind};
use crate::{
    ConflictMarker, Digest, Event, FailureReason, Limits, PackageId, RepoPath, Usd, Violation,
};

/// What it would mean to let a package write paths outside its allowlist.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Approval {
    /// The package that gains the paths.
    pub package: PackageId,
    /// The paths that would be added to the package's allowlist.
    pub paths: Vec<RepoPath>,
    /// The other packages that may write one of the paths.
    pub owners: Vec<PackageId>,
}

/// Why an approval or an answer cannot be given.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ApprovalError {
    /// No package is waiting, or the run is verified or cancelled.
    #[error("nothing in this run is waiting for an approval")]
    NothingWaits,
    /// Hosts can be granted only between two executions of a run.
    #[error("a host can be granted only after the run has finished")]
    NotFinished,
    /// An answer was given, but the chosen package, or every package, has no open question.
    #[error("no such package is waiting for an answer")]
    NothingAsked,
    /// An answer was given without saying which package it is for.
    #[error("several packages have asked a question, and an answer is for one")]
    SeveralAsked,
    /// The named package has no change that is waiting for approval.
    #[error("package {0} is not waiting for an approval")]
    NotWaiting(PackageId),
    /// The user approved a change or answered a question that is no longer the one that waits.
    #[error("package {0} has a newer change or question than the one that you saw")]
    Replaced(PackageId),
    /// The user approved a result that is not the one that waits.
    #[error("the result that you saw is no longer waiting for an approval")]
    ResultReplaced,
    /// The path is protected, or belongs to a package that writes a test.
    #[error("{0}, and no approval lifts that")]
    Forbidden(Violation),
    /// Another package that may write one of the paths has an attempt in progress.
    #[error("package {0} may write the same path, and is at work")]
    OwnerRunning(PackageId),
    #[error(
        "{path} would be open to both the test writer {writer} and {other}, which could rewrite \
         the test"
    )]
    /// The approval would let another package edit a test writer's file.
    ExposesTest {
        /// The path that both packages could write.
        path: RepoPath,
        /// The package that writes a test.
        writer: PackageId,
        /// The package that could change the test.
        other: PackageId,
    },
}

impl Run {
    /// Returns the limits that the run will have once these requests are in its log.
    pub fn limits_after(&self, requests: &[Event]) -> Limits {
        let mut limits = self.limits();
        for request in requests {
            if let Event::LimitsAmended {
                usd_micros,
                attempts,
            } = request
            {
                limits.usd = *usd_micros;
                limits.attempts = *attempts;
            }
        }
        limits
    }

    /// Works out what `approve` does for one package, or for every waiting package if `only` is
    /// `None`. Returns each approval with the event that records it. Unless `grants_writes` is set,
    /// a question is answered without granting the paths that it asks for.
    pub fn approval_requests(
        &self,
        only: Option<PackageId>,
        answer: Option<&str>,
        grants_writes: bool,
    ) -> Result<Vec<(Approval, Event)>, ApprovalError> {
        let asking = self
            .plan()
            .packages
            .keys()
            .filter(|id| self.question(id).is_some())
            .cloned();
        let packages: Vec<_> = match (only, answer) {
            (Some(only), _) => vec![only],
            (None, Some(_)) => asking.collect(),
            (None, None) => self.awaiting_approval().into_iter().chain(asking).collect(),
        };
        if answer.is_some() && packages.is_empty() {
            return Err(ApprovalError::NothingAsked);
        }
        if answer.is_some() && packages.len() > 1 {
            return Err(ApprovalError::SeveralAsked);
        }
        if packages.is_empty() || !self.is_amendable() {
            return Err(ApprovalError::NothingWaits);
        }
        packages
            .into_iter()
            .map(|package| self.approval_request(package, answer, grants_writes))
            .collect()
    }

    fn approval_request(
        &self,
        package: PackageId,
        answer: Option<&str>,
        grants_writes: bool,
    ) -> Result<(Approval, Event), ApprovalError> {
        let reviewed = Some(self.approval_digest(&package));
        if let Some(question) = self.question(&package) {
            let wanted: &[RepoPath] = if grants_writes { &question.writes } else { &[] };
            let approval = self.approval_of(&package, wanted)?;
            let event = Event::QuestionAnswered {
                package,
                answer: answer.unwrap_or_default().to_owned(),
                paths: approval.paths.clone(),
                reviewed,
            };
            return Ok((approval, event));
        }
        if answer.is_some() {
            return Err(ApprovalError::NothingAsked);
        }
        let approval = self.approval(&package)?;
        let event = Event::AllowlistAmended {
            package,
            paths: approval.paths.clone(),
            reviewed,
        };
        Ok((approval, event))
    }

    /// Identifies the change or the question that a package is waiting with. Each new attempt, and
    /// each change made by hand, gives another digest, even if it has the same paths or words.
    pub fn approval_digest(&self, package: &PackageId) -> Digest {
        let state = self.package_state(package);
        let change = state.change.as_ref();
        Digest::of_parts([
            package.as_str(),
            &state.launches.to_string(),
            change.map_or("", |change| change.snapshot.tree.as_str()),
            self.question(package).map_or("", |question| &question.text),
        ])
    }

    /// Checks that the package is still waiting with what the user saw. `reviewed` is the
    /// [`Self::approval_digest`] of that.
    pub fn check_reviewed(
        &self,
        package: &PackageId,
        reviewed: Digest,
    ) -> Result<(), ApprovalError> {
        if self.approval_digest(package) != reviewed {
            return Err(ApprovalError::Replaced(package.clone()));
        }
        Ok(())
    }

    /// Returns an owner of the approval's paths that has an attempt in progress. The approval can be
    /// requested at any time, but it cannot be recorded until there is no such owner.
    pub fn running_owner<'a>(&self, approval: &'a Approval) -> Option<&'a PackageId> {
        let mut owners = approval.owners.iter();
        owners.find(|owner| self.package_state(owner).is_active())
    }

    /// Checks that an approval can be recorded now.
    pub(super) fn check_approval_applies(
        &self,
        approval: &Approval,
        reviewed: Option<Digest>,
    ) -> Result<(), ApprovalError> {
        if let Some(reviewed) = reviewed {
            self.check_reviewed(&approval.package, reviewed)?;
        }
        match self.running_owner(approval) {
            Some(owner) => Err(ApprovalError::OwnerRunning(owner.clone())),
            None => Ok(()),
        }
    }

    /// Returns the packages whose last change the user could approve, in merge order.
    pub fn awaiting_approval(&self) -> Vec<PackageId> {
        self.ids(&self.packages_where(PackageState::awaits_approval))
    }

    /// Returns the conflict markers that approving a package's last change would accept.
    pub fn markers_awaiting_approval(&self, package: &PackageId) -> &[ConflictMarker] {
        match &self.package_state(package).change {
            Some(change) if self.question(package).is_none() => &change.conflict_markers,
            _ => &[],
        }
    }

    /// Works out what approving a package's last change would grant.
    pub fn approval(&self, package: &PackageId) -> Result<Approval, ApprovalError> {
        if !self.awaiting_approval().contains(package) {
            return Err(ApprovalError::NotWaiting(package.clone()));
        }
        let changed = self.package_state(package).changed_paths();
        self.approval_of(package, changed.map(|changed| &changed.path))
    }

    /// Works out what it would mean to let a package write these paths, which it has written or
    /// asked for.
    pub fn approval_of<'a>(
        &self,
        package: &PackageId,
        wanted: impl IntoIterator<Item = &'a RepoPath>,
    ) -> Result<Approval, ApprovalError> {
        let allowlist = self.allowlist(package);
        let mut paths = Vec::new();
        for path in wanted {
            match allowlist.denial(path) {
                None => {}
                Some(denial) if denial.can_be_approved() => paths.push(path.clone()),
                Some(denial) => {
                    return Err(ApprovalError::Forbidden(Violation {
                        path: path.clone(),
                        denial,
                    }));
                }
            }
        }
        let owners = self.owners(package, &paths);
        for owner in &owners {
            self.check_tests_stay_private(package, owner, &paths)?;
        }
        Ok(Approval {
            package: package.clone(),
            paths,
            owners,
        })
    }

    /// Refuses to open a path to both a test writer and another package. A path that a test writer
    /// gains is protected like the paths in its `writes`.
    fn check_tests_stay_private(
        &self,
        package: &PackageId,
        owner: &PackageId,
        paths: &[RepoPath],
    ) -> Result<(), ApprovalError> {
        let allowlist = self.allowlist(owner);
        let shares = &self.plan().packages[owner].shares;
        let Some(path) = paths
            .iter()
            .find(|path| allowlist.allows(path) && !shares.contains(path))
        else {
            return Ok(());
        };
        for (writer, other) in [(package, owner), (owner, package)] {
            if self.plan().written_by(writer).next().is_some() {
                return Err(ApprovalError::ExposesTest {
                    path: path.clone(),
                    writer: writer.clone(),
                    other: other.clone(),
                });
            }
        }
        Ok(())
    }

    /// Returns the other packages that may write one of the paths.
    fn owners(&self, package: &PackageId, paths: &[RepoPath]) -> Vec<PackageId> {
        let owns = |other: &PackageId| {
            let allowlist = self.allowlist(other);
            other != package && paths.iter().any(|path| allowlist.allows(path))
        };
        self.plan()
            .packages
            .keys()
            .filter(|other| owns(other))
            .cloned()
            .collect()
    }

    /// Approves a package's last change, which then goes on to its checks.
    pub(super) fn amend_allowlist(
        &mut self,
        package: &PackageId,
        paths: &[RepoPath],
    ) -> Result<(), TransitionError> {
        self.require_known([package])?;
        let state = self.package_state(package);
        require(state.awaits_approval(), TransitionError::NothingToApprove)?;
        // In an older log, the request may be for an earlier change that had more paths.
        let changed = state.changed_paths().map(|changed| &changed.path);
        let granted: Vec<_> = changed
            .filter(|path| paths.contains(path))
            .cloned()
            .collect();
        self.grant(package, &granted)?;
        let index = self.plan().index_of(package);
        self.packages[index].undo_failure();
        Ok(())
    }

    /// Adds paths to a package's allowlist, and orders the package against every other package that
    /// may write one of them. An owner that has passed comes first, and any other owner comes
    /// after.
    pub(super) fn grant(
        &mut self,
        package: &PackageId,
        paths: &[RepoPath],
    ) -> Result<(), TransitionError> {
        self.reopen()?;
        let index = self.plan().index_of(package);
        let mut paths = paths.to_vec();
        paths.retain(|path| !self.packages[index].approved.contains(path));
        for owner in self.index_set(&self.owners(package, &paths)).ones() {
            let (earlier, later) = if self.packages[owner].has_passed() {
                (owner, index)
            } else {
                (index, owner)
            };
            let edge = Edge {
                earlier,
                later,
                kind: EdgeKind::Approval,
            };
            // A cycle means that the two packages are already ordered the other way round.
            if let Some(graph) = self.graph.edited(|_| true, [edge]) {
                self.graph = graph;
            }
        }
        self.withdraw(&self.index_set([package]));
        let state = &mut self.packages[index];
        state.violations.retain(|path| !paths.contains(path));
        state.approved.extend(paths);
        Ok(())
    }

    pub(super) fn amend_limits(&mut self, usd: Usd, attempts: u32) -> Result<(), TransitionError> {
        self.reopen()?;
        self.limits.usd = usd;
        self.limits.attempts = attempts;
        Ok(())
    }

    /// Returns whether an amendment could still change the outcome.
    pub fn is_amendable(&self) -> bool {
        !self.is_cancelled() && !self.is_verified()
    }

    pub(super) fn reopen(&mut self) -> Result<(), TransitionError> {
        require(self.is_amendable(), TransitionError::NotAmendable)?;
        self.closing = None;
        self.manager.is_up_to_date = false;
        Ok(())
    }
}

impl PackageState {
    /// Returns whether the last change is complete, and failed for a reason that the user can
    /// accept.
    fn awaits_approval(&self) -> bool {
        let reason = self.failure.as_ref().map(|failure| failure.reason);
        self.phase == PackagePhase::Waiting
            && self.is_change_complete
            && matches!(
                reason,
                Some(FailureReason::OwnershipViolation | FailureReason::ConflictMarkers)
            )
    }
}

/// A user's request for new limits. A limit that is `None` stays as it is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct LimitsChange {
    /// The new budget for the whole run.
    pub usd: Option<Usd>,
    /// The new number of attempts for each package.
    pub attempts: Option<u32>,
}

impl LimitsChange {
    /// Returns the event that makes this change to `limits`, which must already include every
    /// earlier request.
    pub fn applied_to(self, limits: Limits) -> Event {
        Event::LimitsAmended {
            usd_micros: self.usd.unwrap_or(limits.usd),
            attempts: self.attempts.unwrap_or(limits.attempts),
        }
    }
}
