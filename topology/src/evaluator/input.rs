//! Everything that the evaluator is given.

use std::collections::HashSet;
use std::sync::Arc;

use indexmap::IndexSet;

use crate::evidence::CheckCache;
use crate::merge::MergedResult;
use crate::{
    CheckId, Digest, Evidence, Expect, Judgement, PackageId, PackageStatus, PathChange, Plan,
    RepoPath, Run, Sample, Snapshot, StopReason, TreeId,
};

/// The validated plan, the base, the result and the evidence. No field can hold a worker's words,
/// so no worker can influence the verdict by what it says.
#[derive(Debug, Clone)]
pub struct EvaluationInput {
    pub(super) plan: Arc<Plan>,
    pub(super) base: Snapshot,
    pub(super) merged: Option<MergedResult>,
    /// The packages, in plan order.
    pub(super) packages: Vec<PackageResult>,
    pub(super) evidence: CheckCache,
    pub(super) stop_reason: Option<StopReason>,
    /// `None` until the judge has given its opinion of the merged tree.
    pub(super) judgement: Option<Judgement>,
    /// Whether the operator has accepted the result although it exceeds the risk class.
    pub(super) is_risk_approved: bool,
    /// The last objection that the judge made to an earlier tree.
    last_objection: Option<Arc<str>>,
    /// What the user has asked of the packages beyond the plan.
    user_requests: IndexSet<String>,
    environment: Digest,
}

#[derive(Debug, Clone)]
pub(super) struct PackageResult {
    pub status: PackageStatus,
    pub is_dropped: bool,
    /// Every path that the package has changed, in this run and in those that it revises.
    pub paths: Vec<PathChange>,
    pub approved: Vec<RepoPath>,
}

impl Run {
    /// Collects the evaluator's input. Returns `None` until the gate has closed.
    pub fn evaluation_input(&self) -> Option<EvaluationInput> {
        let closing = self.closing.as_ref()?;
        let entries = self.packages.iter().zip(self.package_statuses());
        Some(EvaluationInput {
            plan: self.plan().clone(),
            base: self.base().clone(),
            merged: closing.merged.clone(),
            packages: entries
                .map(|(state, status)| PackageResult {
                    status,
                    is_dropped: state.is_dropped(),
                    paths: state.changed_paths().cloned().collect(),
                    approved: state.approved.clone(),
                })
                .collect(),
            evidence: self.evidence.clone(),
            stop_reason: self.stop_reason().cloned(),
            judgement: self.judgement().cloned(),
            is_risk_approved: self.is_risk_approved(),
            last_objection: self.objections.last().map(|last| last.text.clone()),
            user_requests: self
                .passed()
                .iter()
                .flat_map(|id| self.user_requests(id))
                .map(str::to_owned)
                .collect(),
            environment: closing.environment,
        })
    }
}

impl EvaluationInput {
    /// Returns the run's plan.
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// Returns the user's messages and feedback to the packages that have passed, each text once.
    pub(crate) fn user_requests(&self) -> impl Iterator<Item = &str> {
        self.user_requests.iter().map(String::as_str)
    }

    /// Returns the last objection that was sent back to packages.
    pub(crate) fn last_objection(&self) -> Option<&str> {
        self.last_objection.as_deref()
    }

    /// Returns each package that has passed, with the paths that it changed.
    pub(crate) fn changes_by_package(&self) -> impl Iterator<Item = (&PackageId, &[PathChange])> {
        let entries = self.plan.packages.keys().zip(&self.packages);
        entries
            .filter(|(_, entry)| entry.status == PackageStatus::Passed)
            .map(|(id, entry)| (id, &entry.paths[..]))
    }

    /// Returns the packages that the run goes on without.
    pub(crate) fn dropped_packages(&self) -> impl Iterator<Item = &PackageId> {
        let entries = self.plan.packages.keys().zip(&self.packages);
        entries
            .filter(|(_, entry)| entry.is_dropped)
            .map(|(id, _)| id)
    }

    /// Returns the input hashes of the hidden checks' evidence on the result.
    pub(crate) fn hidden_evidence(&self) -> HashSet<Digest> {
        let hidden = self.plan.checks.iter().filter(|(_, check)| check.hidden);
        hidden
            .filter_map(|(id, _)| Some(self.on_result(id)?.input_hash))
            .collect()
    }

    /// Returns the commit that the run started from.
    pub fn base(&self) -> &Snapshot {
        &self.base
    }

    /// Returns the merged work, or `None` if nothing was merged.
    pub fn result(&self) -> Option<&Snapshot> {
        self.merged.as_ref().map(|merged| &merged.result)
    }

    /// Returns the artifacts that hold the results of individual tests: at base, without each fix
    /// and on the result.
    pub fn test_reports(&self) -> HashSet<Digest> {
        let evidence = self.plan.checks.keys().flat_map(|check| {
            [
                self.at_base(check),
                self.again_at_base(check),
                self.before_fix(check),
                self.on_result(check),
            ]
        });
        evidence
            .flatten()
            .filter_map(|evidence| evidence.tests.artifact())
            .collect()
    }

    pub(super) fn is_cancelled(&self) -> bool {
        self.stop_reason == Some(StopReason::Cancelled)
    }

    /// Returns the `fail-to-pass` checks.
    pub(super) fn proofs(&self) -> impl Iterator<Item = &CheckId> {
        self.plan
            .checks
            .iter()
            .filter(|(_, check)| check.expect == Expect::FailToPass)
            .map(|(id, _)| id)
    }

    pub(super) fn at_base(&self, check: &CheckId) -> Option<&Evidence> {
        self.on(check, &self.base.tree, Sample::First)
    }

    pub(super) fn again_at_base(&self, check: &CheckId) -> Option<&Evidence> {
        self.on(check, &self.base.tree, Sample::Second)
    }

    pub(super) fn on_result(&self, check: &CheckId) -> Option<&Evidence> {
        self.on(check, &self.result()?.tree, Sample::First)
    }

    /// Returns whether a second sample on the result differs from the first.
    pub(super) fn disagrees_on_result(&self, check: &CheckId) -> bool {
        let second = self
            .result()
            .and_then(|result| self.on(check, &result.tree, Sample::Second));
        second
            .zip(self.on_result(check))
            .is_some_and(|(second, first)| second.status() != first.status())
    }

    pub(super) fn before_fix(&self, check: &CheckId) -> Option<&Evidence> {
        self.on(
            check,
            self.merged.as_ref()?.before.get(check)?,
            Sample::First,
        )
    }

    /// Looks evidence up by its input hash alone, so that evidence about any other inputs cannot
    /// count.
    fn on(&self, check: &CheckId, tree: &TreeId, sample: Sample) -> Option<&Evidence> {
        self.evidence.get(
            &Evidence::hash_inputs(tree, self.environment, check, &self.plan.checks[check]),
            sample,
        )
    }
}
