//! The worker: the actor that takes one package as far as it can go.
//!
//! A worker reads each of its actions from the log and keeps no progress of its own. So a worker
//! that replaces a dead one continues exactly where the other stopped.

mod action_executor;
mod attempt;
mod candidate;
mod capture;
mod final_commit;
mod formatting;
mod last_attempt;

use std::collections::HashSet;
use std::sync::Arc;

use ractor::{Actor, ActorCell, ActorId, ActorProcessingErr, ActorRef, SupervisionEvent};
use ropewalk_topology::{PackageId, Role};
use tokio::sync::oneshot;
use tracing::{Instrument, Span};

use self::action_executor::{PackageSession, Progress};
use self::candidate::Candidate;
use crate::actor::{ChildExit, spawn_child};
use crate::context::Context;
use crate::error::{Abort, Error};

/// What a worker can be told. It also hears of each candidate's end, as a supervision event.
pub(crate) enum Message {
    /// From the lead: work on the package until it has passed or cannot continue, and then stop.
    Work,
    /// From the worker itself, when its last candidate has ended: compare the candidates' results,
    /// and continue the work.
    CandidatesEnded,
}

pub(crate) struct Worker;

pub(crate) struct WorkerArgs {
    pub context: Arc<Context>,
    pub package: PackageId,
}

pub(crate) struct WorkerState {
    session: PackageSession,
    span: Span,
    running_candidates: HashSet<ActorId>,
    /// The most serious exit among the candidates that have ended.
    worst_exit: ChildExit,
}

impl Actor for Worker {
    type Msg = Message;
    type State = WorkerState;
    type Arguments = WorkerArgs;

    async fn pre_start(
        &self,
        _: ActorRef<Message>,
        WorkerArgs { context, package }: WorkerArgs,
    ) -> Result<WorkerState, ActorProcessingErr> {
        Ok(WorkerState {
            span: tracing::debug_span!(parent: &context.span, "worker", %package),
            session: PackageSession {
                context,
                role: Role::Worker(package.clone()),
                package,
            },
            running_candidates: HashSet::new(),
            worst_exit: ChildExit::Finished,
        })
    }

    async fn handle(
        &self,
        myself: ActorRef<Message>,
        message: Message,
        state: &mut WorkerState,
    ) -> Result<(), ActorProcessingErr> {
        if let Message::CandidatesEnded = message {
            // The worker ends as its worst candidate did, so that the lead can react to that.
            match std::mem::replace(&mut state.worst_exit, ChildExit::Finished) {
                ChildExit::Finished => {}
                exit => return exit.end(&myself),
            }
        }
        let span = state.span.clone();
        let result = state.work(&myself).instrument(span).await;
        if result.is_ok() && !state.running_candidates.is_empty() {
            return Ok(());
        }
        ChildExit::from(result).end(&myself)
    }

    /// Waits for every candidate, even if one has failed, so that no agent's end goes unrecorded.
    async fn handle_supervisor_evt(
        &self,
        myself: ActorRef<Message>,
        event: SupervisionEvent,
        state: &mut WorkerState,
    ) -> Result<(), ActorProcessingErr> {
        if let Some((candidate, exit)) = ChildExit::from_event(event)
            && state.running_candidates.remove(&candidate)
        {
            if severity(&exit) > severity(&state.worst_exit) {
                state.worst_exit = exit;
            }
            if state.running_candidates.is_empty() {
                myself.cast(Message::CandidatesEnded)?;
            }
        }
        Ok(())
    }
}

impl WorkerState {
    /// Works until nothing is left to do, or until it has started candidates.
    async fn work(&mut self, myself: &ActorCell) -> Result<(), Abort> {
        if let Progress::NeedsCandidates(roles) = self.session.advance().await? {
            for role in roles {
                self.start_candidate(myself, role).await?;
            }
        }
        Ok(())
    }

    async fn start_candidate(&mut self, myself: &ActorCell, role: Role) -> Result<(), Error> {
        let candidate = Candidate {
            span: tracing::debug_span!(parent: &self.span, "candidate", %role),
            session: PackageSession {
                role,
                ..self.session.clone()
            },
        };
        let (started, has_started) = oneshot::channel();
        let message = candidate::Message::Work { started };
        let id = spawn_child(myself, candidate, (), message).await?;
        self.running_candidates.insert(id);
        // If the candidate dies before it replies, its supervision event says why.
        _ = has_started.await;
        Ok(())
    }
}

fn severity(exit: &ChildExit) -> u8 {
    match exit {
        ChildExit::Finished => 0,
        ChildExit::Stopped => 1,
        ChildExit::Panicked(_) => 2,
        ChildExit::Failed(_) => 3,
    }
}
