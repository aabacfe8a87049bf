//! The reducer, which applies one event to a run's state.
//!
//! The reducer checks only that a history is possible: that each event comes from the right
//! session, at the right time, and refers to things that exist. It takes decisions from the log as
//! they were recorded. The `policy` module checks the decisions in new events.

use super::error::{IllegalEvent, TransitionError, require};
use super::{Epoch, PackagePhase, PackageState, Run, StopReason};
use crate::event::Timing;
use crate::merge::{PackageConflict, RejectedPackage};
use crate::{CheckId, Digest, Event, EventRecord, Evidence, Isolation, PackageId, Role, TreeId};

impl Run {
    /// Creates a run from the first event of its log.
    pub fn from_first_event(first: &EventRecord) -> Result<Self, IllegalEvent> {
        let (Role::Lead, 1, Event::RunCreated(validated)) =
            (&first.session.role, first.seq, &first.event)
        else {
            return Err(IllegalEvent::new(first, TransitionError::BadFirstEvent));
        };
        let mut run = Self::new(first.session.run.clone(), validated.clone(), first.at_ms)
            .ok_or_else(|| IllegalEvent::new(first, TransitionError::InvalidPlan))?;
        if let Some(derivation) = &validated.derivation {
            run.inherit(derivation)
                .map_err(|why| IllegalEvent::new(first, why))?;
        }
        run.session_mut(&Role::Lead).last_seq = 1;
        Ok(run)
    }

    /// Rebuilds a run from its log, or from any prefix of its log.
    pub fn replay<'a>(
        records: impl IntoIterator<Item = &'a EventRecord>,
    ) -> Result<Self, IllegalEvent> {
        let mut records = records.into_iter();
        let first = records.next().ok_or(IllegalEvent {
            role: Role::Lead,
            seq: 1,
            why: TransitionError::EmptyLog,
        })?;
        let mut run = Self::from_first_event(first)?;
        for record in records {
            run.apply(record)?;
        }
        Ok(run)
    }

    /// Applies an event that is in the log already. Use [`Self::apply_new`] for an event that is
    /// about to be recorded.
    ///
    /// A rejected event leaves the state unchanged.
    pub fn apply(&mut self, record: &EventRecord) -> Result<(), IllegalEvent> {
        let role = &record.role();
        self.check_position(role, record)
            .and_then(|()| self.transition(role, &record.event, record.at_ms))
            .map_err(|why| IllegalEvent::new(record, why))?;

        self.session_mut(&record.session.role).last_seq = record.seq;
        if self.incident.is_none() {
            self.incident = record.event.incident();
        }
        self.lesson_tracker.observe(record);
        if let Some(epoch) = &mut self.epoch
            && let Some(at_ms) = record.supervisor_seen_at_ms()
        {
            epoch.last_at_ms = at_ms;
        }
        if let Event::AttemptStarted { .. } = record.event {
            self.session_mut(role).started_at_wall_ms = self.wall_ms();
        }
        Ok(())
    }

    /// Checks that the record is the next one of its session, and that the run is at a point where
    /// such an event can happen.
    fn check_position(&self, role: &Role, record: &EventRecord) -> Result<(), TransitionError> {
        require(
            record.session == self.session(role.clone()),
            TransitionError::WrongSession,
        )?;
        require(
            record.seq == self.next_seq(role),
            TransitionError::OutOfSequence,
        )?;
        self.require_known(role.package())?;
        match record.event.timing() {
            Timing::Start | Timing::UserRequest => {
                require(*role == Role::Lead, TransitionError::WrongRole)
            }
            _ if self.epoch.is_none() => Err(TransitionError::RunNotStarted),
            _ if self.verdict().is_some() => Err(TransitionError::RunFinished),
            Timing::WhileRunning => Ok(()),
            Timing::BeforeGateCloses => {
                require(self.closing.is_none(), TransitionError::GateClosed)
            }
            Timing::AfterGateCloses => require(self.closing.is_some(), TransitionError::GateOpen),
        }
    }

    /// Passes the event to its handler. There is no wildcard, so a new event has to be added here.
    fn transition(
        &mut self,
        role: &Role,
        event: &Event,
        at_ms: u64,
    ) -> Result<(), TransitionError> {
        let only = |expected: Role| require(*role == expected, TransitionError::WrongRole);
        match event {
            Event::RunCreated(_) => return Err(TransitionError::AlreadyCreated),
            Event::RunStarted {
                environment,
                isolation,
                versions,
            } => {
                self.start_epoch(*environment, *isolation, at_ms)?;
                self.versions.merge(versions);
            }
            Event::SupervisorLost { .. } => only(Role::Lead)?,
            Event::RunInterrupted => {
                only(Role::Lead)?;
                for state in &mut self.packages {
                    state.forget_interruptions();
                }
            }
            Event::RunCancelled => {
                require(self.evaluation().is_none(), TransitionError::VerdictGiven)?;
                self.stop_reason = Some(StopReason::Cancelled);
            }
            Event::RunHalted { cause, output } => {
                require(self.evaluation().is_none(), TransitionError::VerdictGiven)?;
                if *role == Role::MergeGate {
                    self.note_halt_by_gate();
                }
                self.stop_reason.get_or_insert(StopReason::Halted {
                    cause: cause.clone(),
                    output: *output,
                });
            }
            Event::SupervisorPaused { paused_ms } => {
                only(Role::Lead)?;
                if let Some(epoch) = &mut self.epoch {
                    epoch.started_at_ms = epoch.started_at_ms.saturating_add(*paused_ms);
                }
            }
            Event::WorkerPanicked { package, .. } => {
                only(Role::Lead)?;
                self.require_known([package])?;
            }
            Event::NoticeGiven { text } => {
                if !self.notices.contains(text) {
                    self.notices.push(text.clone());
                }
            }

            Event::LimitsAmended {
                usd_micros,
                attempts,
            } => self.amend_limits(*usd_micros, *attempts)?,
            Event::HostsGranted { hosts, checks } => self.grant_hosts(hosts, checks)?,
            Event::RiskApproved { tree } => self.approve_risk(tree)?,
            Event::ChecksReopened { checks } => self.reopen_checks(checks)?,
            Event::AllowlistAmended { package, paths, .. } => {
                self.amend_allowlist(package, paths)?
            }
            Event::QuestionAnswered {
                package,
                answer,
                paths,
                ..
            } => self.answer_question(package, answer, paths)?,
            Event::MessageSent(message) => self.add_message(message)?,
            Event::ChangeSubmitted { package, change } => self.submit_change(package, change)?,
            Event::PackageCancelled { package } => self.cancel_package(package)?,
            Event::PackagesDropped { packages } | Event::OptionalPackagesDropped { packages } => {
                only(Role::Lead)?;
                self.drop_packages(packages)?;
            }
            Event::PackagesReopened { packages } => {
                only(Role::Lead)?;
                self.reopen_packages(packages)?;
            }

            Event::McpToolsPinned { server, tools } => {
                only(Role::Lead)?;
                self.pin_tools(server, tools)?;
            }
            Event::Transcript(_) | Event::McpCallStarted { .. } | Event::McpCallEnded { .. } => {
                self.require_running(role)?
            }
            Event::CallStarted(call) => self.start_call(role, call)?,
            Event::CallEnded(call) => self.end_call(role, call)?,
            Event::UsageReported { cost, read_bytes } => {
                self.add_usage(role, *cost, *read_bytes)?
            }
            Event::CostReported { cost } => {
                self.require_running(role)?;
                self.add_cost(role, *cost);
            }
            Event::Agent(event) => self.apply_agent_event(role, event)?,
            Event::ConversationSaved(saved) => self.save_conversation(role, saved)?,
            Event::ConversationInherited { steps } => self.inherit_conversation(role, steps)?,
            Event::LessonsInjected { lessons } => self.inject_lessons(role, lessons)?,

            Event::ConsultationStarted { prompt, .. } => {
                self.set_consulting(role, true)?;
                self.session_mut(role).last_prompt = Some(*prompt);
            }
            Event::ConsultationEnded { .. } => self.set_consulting(role, false)?,
            Event::AnswerRefused { .. } => {
                self.set_consulting(role, false)?;
                self.session_mut(role).last_prompt = None;
            }
            Event::PlanDrafted { plan, .. } => {
                only(Role::Planner)?;
                self.apply_draft(plan)?;
            }
            Event::FeedbackRouted { packages } => {
                only(Role::Planner)?;
                self.route_feedback(packages)?;
            }
            Event::DirectiveGiven(directive) => {
                only(Role::Manager)?;
                self.apply_directive(directive)?;
            }

            Event::CheckStarted { check, tree } => {
                require(
                    self.plan().checks.contains_key(check),
                    TransitionError::UnknownCheck,
                )?;
                let running = &mut self.session_mut(role).running_checks;
                running.push((check.clone(), tree.clone()));
            }
            Event::CheckFinished(evidence) => self.add_evidence(role, evidence)?,
            Event::CheckStopped { check, tree } => self.end_check(role, check, tree)?,

            Event::AttemptStarted { .. }
            | Event::WritesRefused { .. }
            | Event::AttemptEnded { .. }
            | Event::ChangeAccepted
            | Event::AttemptVoided
            | Event::AttemptFailed { .. }
            | Event::PackageBlocked { .. }
            | Event::PackagePassed
            | Event::HandedOver(_)
            | Event::CandidatesOpened
            | Event::CandidatesCompared(_)
            | Event::CandidateChosen { .. }
            | Event::ReviewGiven(_)
            | Event::ReviewSettled { .. } => self.apply_package_event(role, event)?,

            Event::BisectionStepped { .. } => only(Role::MergeGate)?,
            Event::PackagesSentBack { blamed } if *role == Role::Lead => {
                self.send_objection_back(blamed)?;
            }
            Event::PackagesSentBack { blamed } => {
                only(Role::MergeGate)?;
                self.apply_blame(blamed)?;
            }
            Event::ConflictOrdered { conflict } => {
                only(Role::MergeGate)?;
                self.require_no_worker_running()?;
                self.require_known_parties(conflict)?;
                self.order_conflict(conflict)?;
            }
            Event::GateClosed { merged } => {
                only(Role::MergeGate)?;
                self.close_gate(merged.as_ref())?;
            }

            Event::JudgeRuled(judgement) => {
                only(Role::Judge)?;
                self.add_judgement(judgement)?;
            }
            Event::VerdictGiven(evaluation) => {
                only(Role::Evaluator)?;
                self.add_evaluation(evaluation)?;
            }
            Event::PublishStarted { branch, signed } => {
                only(Role::Lead)?;
                self.start_publishing(branch, signed.as_ref())?;
            }
            Event::RunFinished => {
                only(Role::Lead)?;
                self.finish()?;
            }
        }
        Ok(())
    }

    /// A supervisor starts or resumes the run. Whatever the previous one had in flight is lost.
    fn start_epoch(
        &mut self,
        environment: Digest,
        isolation: Isolation,
        at_ms: u64,
    ) -> Result<(), TransitionError> {
        require(self.is_resumable(), TransitionError::RunFinished)?;
        if let Some(StopReason::Halted { .. }) = self.stop_reason {
            self.stop_reason = None;
            self.closing = None;
        }
        self.settle_open_calls();
        for session in self.sessions.values_mut() {
            session.running_checks.clear();
        }
        self.has_just_drafted = false;
        self.earlier_ms = self.wall_ms();
        self.epoch = Some(Epoch {
            environment,
            started_at_ms: at_ms,
            last_at_ms: at_ms,
        });
        self.isolation = self.isolation.max(Some(isolation));
        Ok(())
    }

    /// Marks a read-only agent as running or as ended, provided that the run has a use for it.
    fn set_consulting(&mut self, role: &Role, is_running: bool) -> Result<(), TransitionError> {
        let is_needed = match role {
            Role::Planner => self.awaits_draft() || self.awaits_routing(),
            Role::Manager => self.plan().topology.rules().has_manager && self.closing.is_none(),
            // An approval can end a round of candidates while they are being compared.
            Role::Comparer(package) => {
                !is_running || self.package_state(package).phase == PackagePhase::Choosing
            }
            Role::Reviewer(package) => self.package_state(package).phase == PackagePhase::Reviewing,
            Role::Judge => self.merged().is_some() && self.evaluation().is_none(),
            _ => false,
        };
        require(is_needed, TransitionError::WrongRole)?;
        self.set_running(role, is_running);
        Ok(())
    }

    /// Applies an event of a worker, a candidate, a comparer, a reviewer or a reviser.
    fn apply_package_event(&mut self, role: &Role, event: &Event) -> Result<(), TransitionError> {
        let package = role.package().ok_or(TransitionError::WrongRole)?;
        let index = self.plan().index_of(package);
        if let Event::AttemptStarted { .. } | Event::CandidatesOpened | Event::PackagePassed = event
        {
            require(
                self.dependencies_passed(index),
                TransitionError::DependenciesNotPassed,
            )?;
        }
        if let Event::PackageBlocked { conflict } = event {
            self.require_known_parties(conflict)?;
        }

        let restarts = match event {
            Event::AttemptStarted { messages, .. } => self.restarts_within(role, *messages),
            _ => false,
        };

        let definition = &self.validated.plan.packages[index];
        let state = &mut self.packages[index];
        state.apply_from(role, event, definition)?;
        if restarts {
            state.forget_edits(role);
        }
        // Checks that were under way when the user stopped the package do not make it pass.
        if state.has_passed() && state.is_on_hold() {
            state.phase = PackagePhase::Proposed;
        }
        self.settle_conversations(package, event);
        self.track_listed_agent(role, package, event);

        match (event, &self.packages[index].phase) {
            (Event::AttemptStarted { .. }, _) => self.set_running(role, true),
            (Event::AttemptEnded { .. }, _) => self.set_running(role, false),
            (
                Event::AttemptFailed { .. } | Event::CandidateChosen { .. },
                PackagePhase::Waiting,
            ) => self.withdraw(&self.index_set([package])),
            (_, PackagePhase::Passed) => self.manager.is_up_to_date = false,
            _ => {}
        }
        Ok(())
    }

    fn apply_blame(&mut self, blamed: &[RejectedPackage]) -> Result<(), TransitionError> {
        require(self.closing.is_none(), TransitionError::GateClosed)?;
        self.require_no_worker_running()?;
        self.require_passed(blamed)?;
        self.track_interactions(blamed);
        self.send_back(blamed);
        Ok(())
    }

    pub(super) fn require_passed(&self, blamed: &[RejectedPackage]) -> Result<(), TransitionError> {
        self.require_known(blamed.iter().map(|blame| &blame.package))?;
        let all_passed = blamed
            .iter()
            .all(|blame| self.package_state(&blame.package).has_passed());
        require(all_passed, TransitionError::PackageNotPassed)?;
        let mut undone = blamed.iter().filter(|blame| blame.undoes_revision);
        let all_revised =
            undone.all(|blame| self.package_state(&blame.package).can_undo_revision());
        require(all_revised, TransitionError::NoRevision)
    }

    fn add_evidence(&mut self, role: &Role, evidence: &Evidence) -> Result<(), TransitionError> {
        let input_hash = self.input_hash_for(&evidence.check, &evidence.only, &evidence.tree);
        require(
            input_hash == Some(evidence.input_hash),
            TransitionError::WrongInputHash,
        )?;
        self.end_check(role, &evidence.check, &evidence.tree)?;

        if evidence.tree != self.base().tree {
            self.check_runs += 1;
        }
        let retries = self.plan().checks[&evidence.check].retries;
        let cache = if evidence.is_advisory {
            &mut self.advisory_evidence
        } else {
            &mut self.evidence
        };
        cache.add(evidence.clone(), retries);
        Ok(())
    }

    fn end_check(
        &mut self,
        role: &Role,
        check: &CheckId,
        tree: &TreeId,
    ) -> Result<(), TransitionError> {
        let session = self
            .sessions
            .get_mut(role)
            .ok_or(TransitionError::CheckNotStarted)?;
        let position = session
            .running_checks
            .iter()
            .position(|running| running.0 == *check && running.1 == *tree)
            .ok_or(TransitionError::CheckNotStarted)?;
        session.running_checks.remove(position);
        Ok(())
    }

    pub(super) fn require_no_worker_running(&self) -> Result<(), TransitionError> {
        let is_any_running = self.packages.iter().any(PackageState::is_active);
        require(!is_any_running, TransitionError::WorkerRunning)
    }

    fn require_known_parties(&self, conflict: &PackageConflict) -> Result<(), TransitionError> {
        self.require_known(conflict.earlier.iter().chain([&conflict.later]))
    }

    pub(super) fn require_known<'a>(
        &self,
        packages: impl IntoIterator<Item = &'a PackageId>,
    ) -> Result<(), TransitionError> {
        let mut packages = packages.into_iter();
        let are_known = packages.all(|id| self.plan().packages.contains_key(id));
        require(are_known, TransitionError::UnknownPackage)
    }
}
