//! Applies the changes to a plan that come from a planner's draft or a manager's directive.

use std::sync::Arc;

use super::error::{TransitionError, require};
use super::{PackagePhase, PackageState, Run};
use crate::plan::CallKind;
use crate::{Failure, FailureReason, ManagerDirective, PackageId, Plan, SettingsError};

/// How many turns a manager gets in one run.
const MAX_ROUNDS: u32 = 20;

/// What the run tracks about its manager.
#[derive(Debug, Clone, Default)]
pub(super) struct ManagerState {
    rounds: u32,
    /// Whether the manager has seen every result so far.
    pub is_up_to_date: bool,
}

impl Run {
    /// Returns whether a planner still has to draft the packages.
    pub fn awaits_draft(&self) -> bool {
        self.plan().packages.is_empty()
    }

    /// Returns how many more turns the manager gets.
    pub(crate) fn rounds_left(&self) -> u32 {
        MAX_ROUNDS.saturating_sub(self.manager.rounds)
    }

    pub(super) fn awaits_manager(&self) -> bool {
        self.plan().topology.rules().has_manager
            && !self.manager.is_up_to_date
            && self.rounds_left() > 0
            && !self.is_out_of_budget()
            && self.packages.iter().all(|state| state.blocked.is_none())
    }

    /// Returns whether a package may not start until the manager calls it. Each call is for one
    /// attempt, but redoing a change after a conflict needs no new call.
    pub(super) fn awaits_call(&self, state: &PackageState) -> bool {
        self.plan().topology.rules().has_manager && !state.is_called
    }

    /// Returns whether a package has an attempt left for the manager to call.
    pub(crate) fn is_callable(&self, package: &PackageId) -> bool {
        let state = self.package_state(package);
        !self.is_exhausted(self.plan().index_of(package))
            && !state.is_on_hold()
            && state.attempts_used + u32::from(state.phase != PackagePhase::Waiting)
                < self.limits.attempts
    }

    pub(super) fn apply_draft(&mut self, plan: &Arc<Plan>) -> Result<(), TransitionError> {
        require(
            self.awaits_draft() && !plan.packages.is_empty(),
            TransitionError::NoDraftAwaited,
        )?;
        self.replace_plan(plan)?;
        self.has_just_drafted = true;
        Ok(())
    }

    /// Returns whether the plan has just been drafted, and no work on it has started.
    pub fn is_only_drafted(&self) -> bool {
        self.has_just_drafted
            && self.stop_reason.is_none()
            && self.packages.iter().all(|state| state.launches == 0)
    }

    /// Parses a manager's answer, and validates it against the plan and the run's state.
    pub fn parse_directive(&self, answer: &str) -> Result<ManagerDirective, SettingsError> {
        self.plan().parse_directive(answer, |id, kind| {
            let state = self.package_state(id);
            let writes_test = self.plan().written_by(id).next().is_some();
            if kind == CallKind::Call && state.has_passed() {
                Some("has passed")
            } else if kind == CallKind::Redirect && writes_test && state.launches > 0 {
                // The manager has seen how the fix did, and could have the test fitted to the fix.
                Some("writes a test, so its task stays once it has started")
            } else if !self.is_callable(id) {
                Some("has no attempt left")
            } else {
                None
            }
        })
    }

    pub(super) fn apply_directive(
        &mut self,
        directive: &ManagerDirective,
    ) -> Result<(), TransitionError> {
        let ManagerDirective { plan, called } = directive;
        require(
            self.plan().topology.rules().has_manager,
            TransitionError::WrongRole,
        )?;
        self.require_no_worker_running()?;
        let packages = &plan.as_ref().unwrap_or(self.plan()).packages;
        require(
            called.iter().all(|id| packages.contains_key(id)),
            TransitionError::UnknownPackage,
        )?;
        if let Some(plan) = plan {
            self.replace_plan(plan)?;
        }

        for package in called {
            let index = self.plan().index_of(package);
            if self.packages[index].phase != PackagePhase::Waiting {
                let detail = "the manager has given you a new task";
                self.packages[index].requeue(Failure::new(FailureReason::Redirected, detail, None));
                self.withdraw(&self.index_set([package]));
            }
            self.packages[index].is_called = true;
        }
        self.manager.rounds += 1;
        // A call may start nothing, as when the package needs another that was not called. The
        // manager has to be told that too.
        self.manager.is_up_to_date = called.is_empty();
        Ok(())
    }

    /// Replaces the plan. A plan only ever gains packages, and never gains a grant or loses a
    /// check. Only a draft can add criteria.
    fn replace_plan(&mut self, plan: &Arc<Plan>) -> Result<(), TransitionError> {
        let old = self.plan();
        require(
            old.packages
                .keys()
                .eq(plan.packages.keys().take(old.packages.len())),
            TransitionError::PackageDropped,
        )?;
        require(
            old.checks
                .iter()
                .all(|(id, check)| plan.checks.get(id) == Some(check)),
            TransitionError::CheckDropped,
        )?;
        let keeps_criteria = if self.awaits_draft() {
            plan.criteria.starts_with(&old.criteria)
        } else {
            plan.criteria == old.criteria
        };
        require(keeps_criteria, TransitionError::CriteriaChanged)?;
        let permissions = |plan: &Plan| {
            (
                plan.sandbox.clone(),
                plan.worktree.clone(),
                plan.agents.clone(),
                plan.mcp.clone(),
                plan.limits,
                plan.risk_class.clone(),
            )
        };
        require(
            permissions(old) == permissions(plan),
            TransitionError::PermissionsChanged,
        )?;

        let added = self.graph.edges_added_by_run();
        self.graph = plan
            .graph()
            .and_then(|graph| graph.edited(|_| true, added))
            .ok_or(TransitionError::InvalidPlan)?
            .without(&self.packages_where(PackageState::is_dropped));
        self.packages
            .resize_with(plan.packages.len(), PackageState::default);
        self.validated.plan = plan.clone();
        Ok(())
    }
}
