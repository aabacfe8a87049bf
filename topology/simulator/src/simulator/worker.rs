//! Plays the workers and their agents.

use std::collections::HashSet;
use std::sync::Arc;

use futures::FutureExt;
use ropewalk_topology::gate::{GateEffects, MergeError};
use ropewalk_topology::{
    AgentKind, AgentOutcome, Attempt, CandidateComparison, CaptureResult, Change, Digest, Event,
    ReviewOpinion, Role, Sample, Snapshot, WorkerAction,
};

use super::effects::SimulatedEffects;
use super::{ATTEMPT_COST, Crash, Simulator};
use crate::fake_environment::run_agent;
use crate::model_calls::AgentCallStep;

impl Simulator {
    /// Takes one action of a worker, or of one of its candidates or its reviser.
    pub(super) fn work(
        &mut self,
        role: Role,
        next: WorkerAction,
        launched: &mut HashSet<Role>,
    ) -> Result<(), Crash> {
        let run = self.run().clone();
        let id = role.package().unwrap().clone();
        let blocked = |packages, conflict| Event::PackageBlocked {
            conflict: run.conflict(packages, conflict),
        };
        let ancestors = run.ancestors(&id);
        let event = match &next {
            WorkerAction::Launch => match self.merge(&role, &ancestors) {
                Ok(Snapshot { commit, .. }) => {
                    launched.insert(role.clone());
                    Event::AttemptStarted {
                        start: commit.clone(),
                        worktree: commit,
                        prompt: Digest::of(""),
                        messages: run.messages_for(&role).len(),
                        agent: run.listed_agent(&id).map(str::to_owned),
                    }
                }
                Err(conflict) => blocked(&ancestors, conflict),
            },
            WorkerAction::Recover(attempt) => {
                match self.agent_event(&role, attempt, launched.contains(&role)) {
                    Some(event) => event,
                    None => return Ok(()),
                }
            }
            WorkerAction::Record(decision) => (**decision).clone(),
            WorkerAction::RunChecks(checks) => {
                let effects = SimulatedEffects::new(self, role.clone());
                let decision = checks.decide(run.plan(), run.base(), &effects);
                match decision.now_or_never().unwrap() {
                    Ok(event) => event,
                    Err(MergeError::Conflict(conflict)) => blocked(&checks.packages, conflict),
                    Err(MergeError::Other(crash)) => return Err(crash),
                }
            }
            WorkerAction::OpenCandidates => match self.merge(&role, &ancestors) {
                Ok(_) => Event::CandidatesOpened,
                Err(conflict) => blocked(&ancestors, conflict),
            },
            WorkerAction::Delegate(alternatives) => {
                let alternative = alternatives[self.roll(alternatives.len())].clone();
                let next = run
                    .next_worker_action(&alternative)
                    .expect("only a session that can move is delegated to");
                return self.work(alternative, next, launched);
            }
            WorkerAction::CollectEvidence { tree, checks } => {
                let effects = SimulatedEffects::new(self, role);
                let measure = |check| {
                    effects
                        .evidence(check, tree, Sample::First)
                        .now_or_never()
                        .unwrap()
                        .map(drop)
                };
                return checks.iter().try_for_each(measure);
            }
            WorkerAction::Compare(shown) => {
                // The comparer may prefer any candidate, even one that it was not shown, or fail.
                let number = self.roll(run.package_state(&id).candidates.len() + 1) as u32;
                let comparison = CandidateComparison {
                    shown: shown.clone(),
                    preferred: (number > 0).then_some(number),
                    reasons: "Because".to_owned(),
                };
                return self.record(Role::Comparer(id), Event::CandidatesCompared(comparison));
            }
            WorkerAction::Review => {
                let opinion = ReviewOpinion {
                    accepts: self.roll(2) == 0,
                    reasons: "Because".to_owned(),
                };
                return self.record(Role::Reviewer(id), Event::ReviewGiven(opinion));
            }
        };
        self.record(role, event)
    }

    /// Returns what a running agent does next, or `None` while the gateway holds its call. An agent
    /// that is not alive was launched by a supervisor that has died.
    fn agent_event(&mut self, role: &Role, attempt: &Attempt, is_alive: bool) -> Option<Event> {
        let number = self.log.len();
        let is_cancelled = self.run().is_cancelled();
        let has_reported = self.run().usage_read_bytes(role) != Some(0);
        let steered = self.run().steering_outcome(role);
        let stopped = match &mut self.gateway {
            _ if is_cancelled => Some(AgentOutcome::Withdrawn),
            None if steered.is_some() => steered,
            None if !has_reported => {
                return Some(Event::UsageReported {
                    cost: ATTEMPT_COST,
                    read_bytes: 1,
                });
            }
            None => (!is_alive && self.roll(2) == 0).then_some(AgentOutcome::Interrupted),
            Some(_) if !is_alive => Some(AgentOutcome::Interrupted),
            Some(gateway) => match gateway.turn_of(role, number) {
                AgentCallStep::Record(event) => return Some(*event),
                AgentCallStep::Held => return None,
                AgentCallStep::Refused => Some(AgentOutcome::OutOfBudget),
                AgentCallStep::Finished => None,
            },
        };
        Some(self.end_attempt(role, attempt, stopped))
    }

    /// Runs the agent's script and captures the result. `stopped` is the outcome if something other
    /// than the script ended the attempt.
    fn end_attempt(
        &mut self,
        role: &Role,
        attempt: &Attempt,
        stopped: Option<AgentOutcome>,
    ) -> Event {
        let id = role.package().unwrap();
        let AgentKind::Command(command) = self.run().agent_for(id).driver else {
            unreachable!()
        };
        // Each further candidate, and each revision, follows a later part of the script.
        let attempts_ahead = match role {
            Role::Candidate(_, number) => number - 1,
            Role::Reviser(_) => self.run().package_state(id).review_progress.round,
            _ => 0,
        };
        let mut tree = self.objects.tree(&attempt.worktree).clone();
        let exit = run_agent(
            &command,
            self.run().package_state(id).attempt_number() + attempts_ahead,
            &mut tree,
        );
        let snapshot = self.objects.store(tree);
        let capture = match self.objects.changes(&attempt.start, &snapshot.commit) {
            paths if paths.is_empty() => CaptureResult::Nothing,
            paths => CaptureResult::Change(Arc::new(Change {
                start: attempt.start.clone(),
                snapshot,
                paths,
                conflict_markers: Vec::new(),
            })),
        };
        let outcome = stopped.unwrap_or(AgentOutcome::of(exit));
        Event::AttemptEnded {
            outcome,
            capture,
            output: Digest::of(""),
            summary: None,
        }
    }
}
