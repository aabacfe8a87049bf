//! Derives a revision or a rebase from a verified run, and gives the new run its first state.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::error::{TransitionError, require};
use super::{PackagePhase, PackageState, Run};
use crate::derivation::{Derivation, EarlierRun, InheritedWork, Revision, RevisionRequest};
use crate::{
    AgentKind, Change, Cost, Expect, Failure, FailureReason, PackageId, Plan, RunId, Snapshot,
    UserMessage, ValidatedRun, Verdict, text,
};

/// The id of the message that carries a revision's feedback.
const FEEDBACK_ID: &str = "revision";

/// Why no run can be derived from a run.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum DerivationError {
    /// Only a verified run has a result to build on.
    #[error("run {} is not verified", .0.short())]
    NotVerified(RunId),
    /// A trial has no branch.
    #[error("run {} is a trial of an experiment", .0.short())]
    Trial(RunId),
    /// A dropped package can be tried again only together with the dropped packages that it needs.
    #[error("package {0} needs a package that stays dropped")]
    NeedsDropped(PackageId),
}

impl Run {
    /// Returns how this run continues an earlier one, if it does.
    pub fn derivation(&self) -> Option<&Derivation> {
        self.validated.derivation.as_deref()
    }

    /// Returns the chain of runs that led to this one, oldest first.
    pub fn earlier_runs(&self) -> &[EarlierRun] {
        self.derivation()
            .map_or(&[], |derivation| &derivation.earlier_runs)
    }

    /// Returns the run that this one revises or rebases.
    pub fn parent(&self) -> Option<&RunId> {
        self.earlier_runs().last().map(|earlier| &earlier.run)
    }

    /// Returns what this run and the runs that led to it have cost together.
    pub fn total_cost(&self) -> Cost {
        let earlier = self.earlier_runs().iter().map(|earlier| earlier.cost);
        earlier.chain([self.cost()]).sum()
    }

    /// Returns what the user asked to change, if this run is a revision.
    pub fn revision(&self) -> Option<&Revision> {
        self.derivation()?.revision.as_ref()
    }

    /// Returns whether this run applies an earlier run's changes to a new base.
    pub fn is_rebase(&self) -> bool {
        self.derivation().is_some() && self.revision().is_none()
    }

    /// Returns whether this run is a rebase that has so far needed neither an agent nor the user.
    pub fn is_clean_rebase(&self) -> bool {
        let is_untouched = |state: &PackageState| {
            state.launches == 0 && state.failure.is_none() && !state.steering.is_user_change
        };
        self.is_rebase() && self.packages.iter().all(is_untouched)
    }

    /// Returns whether the base is a snapshot of the user's uncommitted work.
    pub fn has_uncommitted_base(&self) -> bool {
        self.validated.has_uncommitted_base
    }

    /// Returns the commit that the packages' changes are merged onto. It is the base, except in a
    /// revision, where it is the earlier result.
    pub fn starting_point(&self) -> &Snapshot {
        self.revision()
            .map_or(self.base(), |revision| &revision.result)
    }

    /// Returns what the user asked of a package in the runs that led to this one, oldest first.
    pub(crate) fn earlier_messages(&self, id: &PackageId) -> &[String] {
        let work = self
            .derivation()
            .and_then(|earlier| earlier.packages.get(id));
        work.map_or(&[], |work| &work.messages)
    }

    /// Returns all that the user has asked of a package beyond its task, oldest first. Feedback
    /// that named no package is left out if this package has changed nothing for it.
    pub(crate) fn user_requests(&self, id: &PackageId) -> impl Iterator<Item = &str> {
        let state = self.package_state(id);
        let skips_feedback = self.unaddressed_feedback().is_some() && !state.has_own_change();
        let messages = state.steering.messages.iter();
        let messages =
            messages.filter(move |message| !(skips_feedback && message.id == FEEDBACK_ID));
        let earlier = self.earlier_messages(id).iter().map(String::as_str);
        earlier.chain(messages.map(|message| message.text.as_str()))
    }

    /// Returns the merged work of a verified run, from which other runs can be derived.
    pub fn verified_result(&self) -> Result<&Snapshot, DerivationError> {
        match self.merged() {
            _ if self.trial().is_some() => Err(DerivationError::Trial(self.id.clone())),
            Some(merged) if self.verdict() == Some(Verdict::Verified) => Ok(&merged.result),
            _ => Err(DerivationError::NotVerified(self.id.clone())),
        }
    }

    /// Checks that this run can be revised in these packages, some of which may have been dropped.
    pub fn check_revisable_in(&self, packages: &[PackageId]) -> Result<(), DerivationError> {
        self.verified_result()?;
        let mut stay_dropped = self.packages_where(PackageState::is_dropped);
        stay_dropped.difference_with(&self.index_set(packages));
        let blocked = self.with_packages_that_need(stay_dropped);
        let is_blocked = |id: &&PackageId| blocked.contains(self.plan().index_of(id));
        match packages.iter().find(is_blocked) {
            Some(id) => Err(DerivationError::NeedsDropped(id.clone())),
            None => Ok(()),
        }
    }

    /// Describes a revision of this run. `changes` has all the work of each package that passed.
    /// A dropped package that the request names is tried again.
    pub fn revised(
        &self,
        changes: BTreeMap<PackageId, Arc<Change>>,
        request: RevisionRequest,
    ) -> Result<ValidatedRun, DerivationError> {
        self.check_revisable_in(request.packages())?;
        let mut derivation = self.derivation_with(changes);
        derivation
            .dropped
            .retain(|id| !request.packages().contains(id));
        derivation.revision = Some(Revision {
            result: self.verified_result()?.clone(),
            older_results: self
                .revision()
                .map(Revision::earlier_results)
                .unwrap_or_default(),
            request,
        });
        Ok(self.derive(self.plan_with_dropped_checks(), derivation))
    }

    /// Describes a rebase of this run onto `base`. `try_on_base` is called for each package in
    /// merge order, and notes whether its work conflicts with the base or is in it already.
    ///
    /// `has_earlier_result` says that the base has this run's result or one that it revised, and
    /// that `changes` has only what came after it.
    pub fn rebased<E>(
        &self,
        changes: BTreeMap<PackageId, Arc<Change>>,
        base: Snapshot,
        has_earlier_result: bool,
        mut try_on_base: impl FnMut(&mut InheritedWork) -> Result<(), E>,
    ) -> Result<ValidatedRun, E> {
        let mut derivation = self.derivation_with(changes);
        let mut conflicting = self.index_set([]);
        for &index in self.graph.order() {
            // A change that builds on a conflicting one can be tried only once that one is redone.
            if let Some(work) = derivation.packages.get_mut(self.plan().id_at(index))
                && self.graph.ancestors(index).is_disjoint(&conflicting)
            {
                try_on_base(work)?;
                conflicting.set(index, work.conflict.is_some());
            }
        }
        let mut plan = self.plan_with_dropped_checks();
        expect_fixed_tests_to_pass(&mut plan, &derivation.packages, has_earlier_result);
        Ok(ValidatedRun {
            base,
            has_uncommitted_base: false,
            ..self.derive(plan, derivation)
        })
    }

    fn derive(&self, mut plan: Plan, derivation: Derivation) -> ValidatedRun {
        plan.limits = self.limits;
        ValidatedRun {
            plan: Arc::new(plan),
            canary_assignment: None,
            sample: Vec::new(),
            derivation: Some(Arc::new(derivation)),
            ..self.validated.clone()
        }
    }

    fn derivation_with(&self, changes: BTreeMap<PackageId, Arc<Change>>) -> Derivation {
        let parent = EarlierRun {
            run: self.id.clone(),
            cost: self.cost(),
        };
        let packages = changes.into_iter().map(|(id, change)| {
            let work = InheritedWork {
                change,
                approved: self.package_state(&id).approved.clone(),
                messages: self.user_requests(&id).map(str::to_owned).collect(),
                answers: self.package_state(&id).answers.clone(),
                agent_position: self.agent_position(&id),
                conflict: None,
                is_in_base: false,
            };
            (id, work)
        });
        let conversations = BTreeMap::from_iter(self.saved_conversations.clone());
        let conversations = conversations
            .into_iter()
            .map(|(role, conversation)| (self.session(role), conversation));
        Derivation {
            earlier_runs: [self.earlier_runs(), &[parent]].concat(),
            revision: None,
            packages: packages.collect(),
            dropped: self.dropped(),
            edges: self.graph.edges_added_by_run().collect(),
            judgement: self.judgement().map(|judgement| judgement.opinion.clone()),
            is_risk_approved: self.is_risk_approved(),
            conversations: conversations.collect(),
        }
    }

    /// Gives a new run the state that it takes over from its parent.
    pub(super) fn inherit(&mut self, derivation: &Derivation) -> Result<(), TransitionError> {
        let count = self.packages.len();
        let edges = &derivation.edges;
        require(
            edges
                .iter()
                .all(|edge| edge.earlier.max(edge.later) < count),
            TransitionError::InvalidPlan,
        )?;
        let graph = self.graph.edited(|_| true, edges.iter().copied());
        self.graph = graph.ok_or(TransitionError::Cycle)?;
        self.drop_packages(&derivation.dropped)?;
        for (session, conversation) in derivation.conversations.iter().cloned() {
            self.saved_conversations.insert(session.role, conversation);
        }

        self.require_known(derivation.packages.keys())?;
        for (id, work) in &derivation.packages {
            self.inherit_work(id, work);
        }
        self.withdraw(&self.packages_where(|state| !state.has_passed() && !state.is_dropped()));
        self.manager.is_up_to_date = true;
        match derivation
            .revision
            .as_ref()
            .map(|revision| &revision.request)
        {
            Some(RevisionRequest::Feedback { packages, .. }) if !packages.is_empty() => {
                self.route_feedback(packages)
            }
            Some(RevisionRequest::Feedback { .. }) if !self.planner_routes_feedback() => {
                self.route_feedback(&self.ids(&self.packages_where(|state| !state.is_dropped())))
            }
            Some(RevisionRequest::Edit { package, change }) => self.submit_change(package, change),
            Some(RevisionRequest::Feedback { .. }) => Ok(()),
            None => {
                self.note_changes_in_base(derivation);
                Ok(())
            }
        }
    }

    fn inherit_work(&mut self, id: &PackageId, work: &InheritedWork) {
        let is_revision = self.revision().is_some();
        let has_reviewer = self.plan().packages[id].reviewer.is_some();
        let index = self.plan().index_of(id);
        let state = &mut self.packages[index];
        state.approved = work.approved.clone();
        state.answers = work.answers.clone();
        state.agent_failures = work.agent_position;
        state.phase = PackagePhase::Passed;
        state.is_called = true;
        state.is_change_complete = true;
        // The change has had its review.
        state.revised = has_reviewer.then_some(false);
        if is_revision {
            state.inherited = Some(work.change.clone());
        } else if !work.is_in_base {
            state.change = Some(work.change.clone());
        }
        if let Some(path) = &work.conflict {
            let detail = format!(
                "the change to {path} met a change in the new base, and must be made again on top \
                 of it"
            );
            state.requeue(Failure::new(FailureReason::Conflict, detail, None));
        }
    }

    fn note_changes_in_base(&mut self, derivation: &Derivation) {
        let in_base = derivation
            .packages
            .iter()
            .filter(|(_, work)| work.is_in_base);
        let in_base = text::list(in_base.map(|(id, _)| id), 20);
        if !in_base.is_empty() {
            let notice =
                format!("the new base already has these changes, so they are dropped: {in_base}");
            self.notices.push(notice);
        }
    }

    /// Returns the feedback of a revision that names no package.
    pub fn unaddressed_feedback(&self) -> Option<&str> {
        match &self.revision()?.request {
            RevisionRequest::Feedback { text, packages } if packages.is_empty() => Some(text),
            _ => None,
        }
    }

    /// Returns whether the planner still has to say which packages the feedback is for.
    pub(super) fn awaits_routing(&self) -> bool {
        self.unaddressed_feedback().is_some() && !self.is_feedback_routed
    }

    /// A plain command that is only the default agent does packages, and cannot answer a question.
    fn planner_routes_feedback(&self) -> bool {
        let plan = self.plan();
        let can_answer = |name: &str| {
            let agent = &plan.agents[name];
            !matches!(agent.driver, AgentKind::Command(_)) || agent.route.is_some()
        };
        let has_planner = plan.planner.is_some() || plan.planner().is_some_and(can_answer);
        has_planner && plan.packages.len() - self.dropped().len() > 1
    }

    /// Gives the revision's feedback to these packages, as a message from the user.
    pub(super) fn route_feedback(&mut self, packages: &[PackageId]) -> Result<(), TransitionError> {
        let request = self.revision().map(|revision| revision.request.clone());
        let Some(RevisionRequest::Feedback { text, .. }) = request else {
            return Err(TransitionError::WrongRole);
        };
        require(!self.is_feedback_routed, TransitionError::DuplicateRequest)?;
        self.require_known(packages)?;
        for index in self.index_set(packages).ones() {
            let message = UserMessage {
                id: FEEDBACK_ID.to_owned(),
                package: self.plan().id_at(index).clone(),
                text: text.clone(),
                restart: false,
            };
            let state = &mut self.packages[index];
            state.steering.messages.push(message);
            state.is_called = true;
        }
        self.is_feedback_routed = true;
        Ok(())
    }
}

/// A test cannot fail without its fix once the base has that fix, so its check only has to pass.
fn expect_fixed_tests_to_pass(
    plan: &mut Plan,
    work: &BTreeMap<PackageId, InheritedWork>,
    has_every_fix: bool,
) {
    let is_in_base = |id: &PackageId| work.get(id).is_some_and(|work| work.is_in_base);
    for index in 0..plan.checks.len() {
        let (id, check) = plan.checks.get_index(index).expect("the index is in range");
        if check.expect != Expect::FailToPass {
            continue;
        }
        let mut fixers: Vec<&PackageId> = plan.fixers(id).collect();
        if fixers.is_empty() {
            fixers.extend(
                work.keys()
                    .filter(|id| check.written_by.as_ref() != Some(id)),
            );
        }
        if has_every_fix || fixers.into_iter().any(is_in_base) {
            plan.checks[index].expect = Expect::Pass;
        }
    }
}
