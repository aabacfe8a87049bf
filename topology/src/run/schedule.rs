//! Decides what the lead and each worker do next. The actors only carry out these actions.

use std::collections::HashSet;

use super::package_state::FREE_INTERRUPTIONS;
use super::{Attempt, PackagePhase, PackageState, Run};
use crate::attempt::failure_before_checks;
use crate::merge::RejectedPackage;
use crate::{
    AgentOutcome, CaptureResult, CheckId, CheckStatus, Digest, Event, Failure, FailureReason,
    HandoffState, PackageId, RepoPath, Role, Sample, Snapshot, WriteDenial,
};

/// Something that the lead should start.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum LeadAction {
    /// Have the planner draft the packages.
    Draft,
    /// Have the planner choose the packages that get a revision's feedback.
    Route,
    /// Record that these packages are taken up again, for the user's message or change.
    Reopen(Vec<PackageId>),
    /// Record that the run goes on without these optional packages.
    Drop(Vec<PackageId>),
    /// Record that the judge's objection goes back to these packages.
    SendBack(Vec<RejectedPackage>),
    /// Give the manager a turn.
    Manage,
    /// Start a worker for this package.
    Work(PackageId),
    /// Run the merge gate.
    Gate,
    /// Run the evaluator, and finish the run.
    Evaluate,
}

/// The next action of a worker, or of one of its candidates or its reviser.
#[derive(Debug, Clone, PartialEq)]
pub enum WorkerAction {
    /// Start an attempt.
    Launch,
    /// An attempt was in progress when the last worker died. Find out what it left.
    Recover(Attempt),
    /// Record a decision that follows from the log alone.
    Record(Box<Event>),
    /// Run the package's checks on its change.
    RunChecks(PackageChecks),
    /// Start a round of candidates, provided that the package's ancestors can be merged.
    OpenCandidates,
    /// Let these sessions take their actions in parallel.
    Delegate(Vec<Role>),
    /// Collect the evidence on which alternative changes are compared.
    CollectEvidence {
        /// The alternative to check.
        tree: Snapshot,
        /// The checks to run on it.
        checks: Vec<CheckId>,
    },
    /// Ask the judge's agent which of these candidates is best. They are shown in this order.
    Compare(Vec<u32>),
    /// Ask the reviewer for its opinion.
    Review,
}

/// The checks that one package's change has to pass before it goes to the merge gate.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PackageChecks {
    /// The packages to merge: the package's ancestors, and then the package itself.
    pub packages: Vec<PackageId>,
    /// The checks to run on the merged tree.
    pub checks: Vec<CheckId>,
}

impl Run {
    /// Returns what the lead should start now. `busy` are the packages that have a live worker, and
    /// `abandoned` are the packages that must not get one.
    pub fn next_lead_actions(
        &self,
        busy: &HashSet<PackageId>,
        abandoned: &HashSet<PackageId>,
    ) -> Vec<LeadAction> {
        if self.verdict().is_some() {
            return Vec::new();
        }
        let reopened = self.packages_to_reopen(busy);
        if !reopened.is_empty() {
            return vec![LeadAction::Reopen(reopened)];
        }
        if self.closing.is_some() {
            return match self.packages_rejected_by_judge() {
                rejected if rejected.is_empty() => vec![LeadAction::Evaluate],
                rejected => vec![LeadAction::SendBack(rejected)],
            };
        }
        // Where checks have slots of their own, a worker that waits for its checks takes no job.
        let takes_job = |id: &&PackageId| {
            self.limits.checks.is_none() || self.package_state(id).phase != PackagePhase::Proposed
        };
        let taken_jobs = busy.iter().filter(takes_job).count();
        let free_jobs = (self.limits.jobs as usize).saturating_sub(taken_jobs);
        let ready = self
            .graph
            .by_urgency()
            .iter()
            .filter(|&&index| self.is_runnable(index));
        let idle = ready.map(|&index| self.plan().id_at(index));
        let idle = idle.filter(|id| !busy.contains(*id) && !abandoned.contains(*id));
        let actions: Vec<LeadAction> = idle
            .take(free_jobs)
            .cloned()
            .map(LeadAction::Work)
            .collect();
        // The other actions run only while no worker does, so that the result cannot depend on
        // which worker finished first.
        match self.stop_reason {
            _ if !actions.is_empty() || !busy.is_empty() => actions,
            None if self.awaits_draft() => vec![LeadAction::Draft],
            None if self.awaits_routing() => vec![LeadAction::Route],
            None if self.awaits_manager() && abandoned.is_empty() => vec![LeadAction::Manage],
            None if let failed @ [_, ..] = &self.failed_optional_packages()[..] => {
                vec![LeadAction::Drop(failed.to_vec())]
            }
            _ => vec![LeadAction::Gate],
        }
    }

    /// Returns the next action of a worker, a candidate or a reviser, or `None` if it has nothing
    /// to do for now.
    pub fn next_worker_action(&self, role: &Role) -> Option<WorkerAction> {
        let package = role.package()?;
        let state = self.role_state(role)?;
        let is_alternative = !matches!(role, Role::Worker(_));
        let may_start = if is_alternative {
            !self.is_stopped(self.package_state(package)) && state.failure.is_none()
        } else {
            self.is_runnable(self.plan().index_of(package))
        };
        match &state.phase {
            PackagePhase::Running(attempt) => Some(WorkerAction::Recover(attempt.clone())),
            PackagePhase::Ended { outcome, .. } if is_free_retry(state, outcome) => {
                Some(WorkerAction::Record(Event::AttemptVoided.into()))
            }
            PackagePhase::Ended {
                outcome,
                capture,
                output,
            } => {
                let event = self.accept_or_fail(package, outcome, capture, *output);
                Some(WorkerAction::Record(event.into()))
            }
            PackagePhase::Choosing => self.next_candidates_action(package),
            PackagePhase::Reviewing => self.next_review_action(package),
            _ if !may_start => None,
            PackagePhase::Waiting if is_alternative => {
                (!self.is_out_of_budget()).then_some(WorkerAction::Launch)
            }
            PackagePhase::Waiting => Some(match self.due_handover(package) {
                Some(handover) => WorkerAction::Record(Event::HandedOver(handover).into()),
                None if self.plan().packages[package].candidates > 1 => {
                    WorkerAction::OpenCandidates
                }
                None => WorkerAction::Launch,
            }),
            PackagePhase::Proposed => {
                let mut packages = self.ancestors(package);
                packages.push(package.clone());
                let mut checks = self.checks_for(package);
                if is_alternative {
                    checks = self.visible(checks);
                } else {
                    checks.retain(|check| !self.is_left_to_gate(check));
                }
                Some(WorkerAction::RunChecks(PackageChecks { packages, checks }))
            }
            PackagePhase::Passed => None,
        }
    }

    /// Decides whether an attempt that has ended goes on to its checks. This is where the allowlist
    /// is enforced on a captured change.
    fn accept_or_fail(
        &self,
        package: &PackageId,
        outcome: &AgentOutcome,
        capture: &CaptureResult,
        output: Digest,
    ) -> Event {
        let allowlist = self.allowlist(package);
        let violations = capture.violations(|path| {
            allowlist
                .denial(path)
                .or_else(|| self.other_writers_file(package, path))
        });
        match failure_before_checks(outcome, capture, &violations, output) {
            Some(failure) => Event::AttemptFailed {
                failure,
                violations,
            },
            None => Event::ChangeAccepted,
        }
    }

    /// Denies a path that an earlier test writer changed. Two test writers may take turns in one
    /// directory, but neither may change what the other wrote.
    fn other_writers_file(&self, package: &PackageId, path: &RepoPath) -> Option<WriteDenial> {
        let plan = self.plan();
        let wrote = |writer: &&PackageId| {
            let mut changed = self.package_state(writer).changed_paths();
            self.graph
                .ancestors(plan.index_of(package))
                .contains(plan.index_of(writer))
                && !plan.packages[*writer].shares.contains(path)
                && changed.any(|changed| changed.path == *path)
        };
        plan.checks
            .values()
            .filter_map(|check| check.written_by.as_ref())
            .find(wrote)
            .cloned()
            .map(WriteDenial::Reserved)
    }

    /// Returns the checks that an attempt has to pass: the package's own, its ancestors' and the
    /// check that sent the package back. An ancestor's check of its item is included only if the
    /// package has changed that item, and is otherwise left to the gate.
    pub(crate) fn checks_for(&self, package: &PackageId) -> Vec<CheckId> {
        let plan = self.plan();
        let index = plan.index_of(package);
        let tree = self.graph.ancestors(index).ones().chain([index]);
        let sent_back_by = self.packages[index]
            .failure
            .as_ref()
            .and_then(|failure| failure.must_pass.as_ref());
        let listed: HashSet<&CheckId> = tree
            .flat_map(|index| &plan.packages[index].checks)
            .chain(sent_back_by)
            .chain(self.checks_of_revised_result())
            .collect();
        // Otherwise a package that needs many items would run the check of every one of them.
        let is_concerned = |id: &CheckId| {
            let check = &plan.checks[id];
            let mut changed = self.packages[index].changed_paths();
            check.item.as_ref().is_none_or(|item| {
                check.owner.as_ref() == Some(package)
                    || sent_back_by == Some(id)
                    || changed.any(|changed| changed.path.is_within(item))
            })
        };
        let mut checks: Vec<CheckId> = listed
            .into_iter()
            .filter(|id| plan.checks.contains_key(*id))
            .filter(|id| is_concerned(id) && self.applies_to(id, package))
            .cloned()
            .collect();
        checks.sort_by_key(|id| plan.checks.get_index_of(id));
        checks
    }

    /// Returns the checks that every package of a revision has to keep green. A check that other
    /// packages list may be red at base, and the gate would then blame those packages for it.
    fn checks_of_revised_result(&self) -> impl Iterator<Item = &CheckId> {
        let plan = self.plan();
        let packages = self
            .revision()
            .into_iter()
            .flat_map(|_| plan.packages.values());
        packages
            .flat_map(|package| &package.checks)
            .filter(|id| plan.checks[*id].owner.is_none() && !plan.checks[*id].hidden)
    }

    /// Returns whether a retry skips the check that sent it back, because no package lists it and
    /// it has an `only` command. The gate then runs the suite once for all retries, and can tell
    /// cheaply which of them is still wrong.
    fn is_left_to_gate(&self, check: &CheckId) -> bool {
        let plan = self.plan();
        plan.checks[check].only.is_some() && plan.fixers(check).next().is_none()
    }

    /// Returns whether a check can be expected to pass on a package's tree. A new test is left to
    /// the gate until the tree contains both the test and all of its fix.
    pub(super) fn applies_to(&self, check: &CheckId, package: &PackageId) -> bool {
        let plan = self.plan();
        let ancestors = self.graph.ancestors(plan.index_of(package));
        let holds = |id: &PackageId| id == package || ancestors.contains(plan.index_of(id));
        plan.checks[check].written_by.as_ref().is_none_or(|writer| {
            writer != package
                && holds(writer)
                && plan.fixers(check).next().is_some()
                && plan.fixers(check).all(holds)
        })
    }

    /// Returns how many agents can be running before any package ends.
    pub fn agents_at_once(&self) -> u32 {
        let moving = self
            .plan()
            .packages
            .values()
            .enumerate()
            .filter(|(index, _)| self.is_runnable(*index));
        moving
            .map(|(_, package)| package.candidates)
            .sum::<u32>()
            .min(self.limits.jobs)
    }

    /// Returns the packages that have passed, in merge order.
    pub fn passed(&self) -> Vec<PackageId> {
        self.ids(&self.packages_where(PackageState::has_passed))
    }

    /// Returns the handover that a package still needs. Under `handoff`, a package starts only
    /// after it has received its predecessor's current work.
    fn due_handover(&self, package: &PackageId) -> Option<HandoffState> {
        let plan = self.plan();
        if !plan.topology.rules().has_handovers {
            return None;
        }
        let from = self.ancestors(package).pop()?;
        let summary = self.package_state(&from).summary.clone();
        let change = self.package_state(&from).change.as_ref()?;
        let is_open = |check: &&CheckId| {
            let evidence = self.evidence(check, &change.snapshot.tree, Sample::First);
            !plan.checks[*check].hidden
                && evidence.is_none_or(|evidence| evidence.status() != CheckStatus::Green)
        };
        let is_new = self
            .package_state(package)
            .handover
            .as_ref()
            .is_none_or(|last| last.state != change.snapshot.commit);
        is_new.then(|| HandoffState {
            state: change.snapshot.commit.clone(),
            open_packages: self
                .ids(&self.packages_where(|state| !state.has_passed()))
                .into_iter()
                .take(50)
                .collect(),
            open_checks: plan.checks.keys().filter(is_open).cloned().collect(),
            from,
            summary,
        })
    }

    /// Returns whether a worker for this package would have something to do.
    pub(super) fn is_runnable(&self, index: usize) -> bool {
        let state = &self.packages[index];
        let is_clear = || {
            !self.is_stopped(state) && state.blocked.is_none() && self.dependencies_passed(index)
        };
        match state.phase {
            PackagePhase::Running(_) | PackagePhase::Ended { .. } => true,
            PackagePhase::Choosing => self
                .next_candidates_action(self.plan().id_at(index))
                .is_some(),
            PackagePhase::Reviewing => state.is_active() || !self.is_stopped(state),
            PackagePhase::Waiting => {
                !self.is_out_of_budget()
                    && !self.is_outside_sample(index)
                    && !self.awaits_call(state)
                    && !self.is_exhausted(index)
                    && is_clear()
            }
            PackagePhase::Proposed => is_clear(),
            PackagePhase::Passed => false,
        }
    }

    /// Returns whether no new work on a package may start, whatever its own progress is.
    pub(super) fn is_stopped(&self, state: &PackageState) -> bool {
        self.stop_reason.is_some() || state.is_on_hold()
    }

    /// Returns whether all of a package's dependencies have passed. Looking at the direct ones is
    /// enough, because no package stays passed once one of its dependencies is withdrawn.
    pub(super) fn dependencies_passed(&self, index: usize) -> bool {
        self.graph
            .needs(index)
            .all(|need| self.packages[need].has_passed())
    }

    /// Returns whether raising `limits.attempts` would let any package continue.
    pub fn lacks_attempts(&self) -> bool {
        (0..self.packages.len()).any(|index| {
            self.is_exhausted(index)
                && self.earns_retry(index)
                && !self.packages[index].is_on_hold()
        })
    }

    /// Returns whether a package is cancelled, or has failed and may not try again.
    pub(super) fn has_failed(&self, index: usize) -> bool {
        self.packages[index].steering.is_cancelled || self.is_exhausted(index)
    }

    /// Returns whether a package has failed and may not try again.
    pub(super) fn is_exhausted(&self, index: usize) -> bool {
        let PackageState {
            phase: PackagePhase::Waiting,
            failure: Some(_),
            attempts_used,
            ..
        } = &self.packages[index]
        else {
            return false;
        };
        *attempts_used >= self.limits.attempts || !self.earns_retry(index)
    }

    /// Returns whether the package's last failure allows another attempt, whatever the limit is.
    /// An agent does not replace what the user made by hand, unless that conflicts. If an agent
    /// has given up, only the next agent of a list tries again.
    pub(super) fn earns_retry(&self, index: usize) -> bool {
        let id = self.plan().id_at(index);
        let is_user_change = self.packages[index].steering.is_user_change;
        let is_final = |failure: &Failure| {
            failure.hidden
                || (is_user_change && failure.reason != FailureReason::Conflict)
                || failure.question.is_some()
                || (failure.reason == FailureReason::Abstained && !self.has_moved_to_next_agent(id))
        };
        !self.packages[index].failure.as_ref().is_some_and(is_final)
            && !self.contains_fix_for(id, self.graph.ancestors(index))
    }
}

/// Returns whether an attempt that ended this way is repeated without counting toward the limit.
fn is_free_retry(state: &PackageState, outcome: &AgentOutcome) -> bool {
    match outcome {
        AgentOutcome::Interrupted => state.interruptions < FREE_INTERRUPTIONS,
        AgentOutcome::OutOfBudget
        | AgentOutcome::Withdrawn
        | AgentOutcome::Steered
        | AgentOutcome::Throttled => true,
        _ => false,
    }
}
