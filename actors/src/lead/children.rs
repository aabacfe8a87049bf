//! Starts the lead's children, and handles their exits.

use std::collections::HashSet;

use ractor::{ActorCell, ActorId};
use ropewalk_topology::{Event, LeadAction, PackageId, Role, Run};
use tokio::sync::oneshot;

use super::consultation::{self, Consultation};
use super::{LeadState, finalize};
use crate::actor::{ChildExit, spawn_child};
use crate::error::Error;
use crate::evaluator::{self, Evaluator, EvaluatorReply, EvidenceReader};
use crate::merge_gate::{self, MergeGate};
use crate::worker::{self, Worker};

/// How many times a package's worker is replaced after a panic.
const MAX_RESTARTS: u32 = 3;

/// A running child of the lead. Any number of workers run at once. Every other child runs alone,
/// because its decision must be based on a state that is not changing.
pub(super) enum Child {
    Worker(PackageId),
    Consultation,
    MergeGate,
    Evaluator(oneshot::Receiver<EvaluatorReply>),
}

impl LeadState {
    /// Starts a child for each step that the run's state allows.
    pub(super) async fn start_children(&mut self, myself: &ActorCell) -> Result<(), Error> {
        if !self.may_start_children() {
            return Ok(());
        }
        let busy = self.busy_packages();
        let abandoned = self.abandoned.keys().cloned().collect();
        let journal = &self.context.journal;
        for action in journal.read(|run| run.next_lead_actions(&busy, &abandoned)) {
            tracing::debug!(?action, "starting a child");
            match action {
                LeadAction::Work(package) => self.start_worker(myself, package).await?,
                LeadAction::Draft => {
                    let message = consultation::Message::DraftPlan;
                    self.start_consultation(myself, message).await?;
                }
                LeadAction::Route => {
                    let message = consultation::Message::RouteFeedback;
                    self.start_consultation(myself, message).await?;
                }
                LeadAction::Reopen(packages) => {
                    let event = Event::PackagesReopened { packages };
                    self.record_and_continue(myself, event).await?;
                }
                LeadAction::Drop(packages) => {
                    let event = Event::OptionalPackagesDropped { packages };
                    self.record_and_continue(myself, event).await?;
                }
                LeadAction::SendBack(blamed) => {
                    let event = Event::PackagesSentBack { blamed };
                    self.record_and_continue(myself, event).await?;
                }
                LeadAction::Manage => {
                    let message = consultation::Message::ChooseNextWork;
                    self.start_consultation(myself, message).await?;
                }
                LeadAction::Gate => self.start_merge_gate(myself).await?,
                LeadAction::Evaluate => self.start_evaluator(myself).await?,
            }
        }
        Ok(())
    }

    pub(super) async fn on_child_exit(
        &mut self,
        myself: &ActorCell,
        id: ActorId,
        exit: ChildExit,
    ) -> Result<(), Error> {
        let Some(child) = self.children.remove(&id) else {
            return Ok(());
        };
        match (child, exit) {
            (_, ChildExit::Failed(error)) => Err(error),
            (Child::Worker(package), ChildExit::Panicked(message)) => {
                self.on_worker_panic(package, &message)
            }
            (_, ChildExit::Panicked(message)) => Err(Error::bug(message)),
            (Child::Evaluator(reply), _) => {
                let reply = reply.await.map_err(Error::unexpected)?;
                self.on_evaluation(myself, reply).await
            }
            (_, ChildExit::Finished | ChildExit::Stopped) => Ok(()),
        }
    }

    /// The packages that have a running worker.
    pub(super) fn busy_packages(&self) -> HashSet<PackageId> {
        let packages = self.children.values().filter_map(|child| match child {
            Child::Worker(package) => Some(package.clone()),
            _ => None,
        });
        packages.collect()
    }

    /// Whether a child is running that must run alone.
    pub(super) fn has_exclusive_child(&self) -> bool {
        let mut children = self.children.values();
        children.any(|child| !matches!(child, Child::Worker(_)))
    }

    pub(super) fn is_evaluating(&self) -> bool {
        let mut children = self.children.values();
        children.any(|child| matches!(child, Child::Evaluator(_)))
    }

    fn may_start_children(&self) -> bool {
        let journal = &self.context.journal;
        // A cancelled run is stopped too, but the merge gate still merges the work that has passed.
        let is_interrupted = self.context.stop.is_cancelled() && !journal.read(Run::is_cancelled);
        let has_wanted_draft = self.stop_after_draft && !journal.read(Run::awaits_draft);
        self.error.is_none() && !self.has_exclusive_child() && !is_interrupted && !has_wanted_draft
    }

    /// Records a step that needs no child, and starts whatever that step allows.
    async fn record_and_continue(&mut self, myself: &ActorCell, event: Event) -> Result<(), Error> {
        self.context.journal.record(&Role::Lead, event)?;
        Box::pin(self.start_children(myself)).await
    }

    async fn start_worker(&mut self, myself: &ActorCell, package: PackageId) -> Result<(), Error> {
        let args = worker::WorkerArgs {
            context: self.context.clone(),
            package: package.clone(),
        };
        let id = spawn_child(myself, Worker, args, worker::Message::Work).await?;
        self.children.insert(id, Child::Worker(package));
        Ok(())
    }

    async fn start_consultation(
        &mut self,
        myself: &ActorCell,
        message: consultation::Message,
    ) -> Result<(), Error> {
        let id = spawn_child(myself, Consultation, self.context.clone(), message).await?;
        self.children.insert(id, Child::Consultation);
        Ok(())
    }

    async fn start_merge_gate(&mut self, myself: &ActorCell) -> Result<(), Error> {
        // A package was abandoned because of a bug, so the run must end without a verdict.
        if let Some(error) = self.abandoned.values().next() {
            return Err(error.clone());
        }
        let message = merge_gate::Message::MergeAndCheck;
        let id = spawn_child(myself, MergeGate, self.context.clone(), message).await?;
        self.children.insert(id, Child::MergeGate);
        Ok(())
    }

    async fn start_evaluator(&mut self, myself: &ActorCell) -> Result<(), Error> {
        let context = &self.context;
        // The evaluator reads the test reports from the store.
        context.journal.sync().await?;
        let Some(input) = context.journal.read(Run::evaluation_input) else {
            return Err(Error::bug("the merge gate has not closed"));
        };
        let evaluator = Evaluator {
            reader: EvidenceReader::new(context.repository.clone(), self.store.clone()),
            span: tracing::debug_span!(parent: &context.span, "evaluator"),
        };
        let (reply, receiver) = oneshot::channel();
        let message = evaluator::Message::Evaluate { input, reply };
        let id = spawn_child(myself, evaluator, (), message).await?;
        self.children.insert(id, Child::Evaluator(receiver));
        Ok(())
    }

    /// Finishes the run, unless the judge's opinion is still missing. In that case the judge is
    /// asked, and the evaluator runs again afterwards.
    async fn on_evaluation(
        &mut self,
        myself: &ActorCell,
        reply: EvaluatorReply,
    ) -> Result<(), Error> {
        if let Some(input) = self.context.journal.read(Run::evaluation_input)
            && input.awaits_judge(&reply.evaluation)
        {
            let message = consultation::Message::JudgeResult {
                input: Box::new(input),
                evaluation: reply.evaluation,
            };
            return self.start_consultation(myself, message).await;
        }
        finalize::finish(&self.context, reply).await
    }

    /// Records the panic. The package is no longer busy, so it gets a new worker at the next step,
    /// unless it has had too many.
    fn on_worker_panic(&mut self, package: PackageId, message: &str) -> Result<(), Error> {
        let message = self.context.redact(message);
        let panics = self.worker_panics.entry(package.clone()).or_default();
        *panics += 1;
        if *panics > MAX_RESTARTS {
            let cause = format!("the worker of {package} keeps panicking: {message}");
            self.abandoned.insert(package.clone(), Error::bug(cause));
        }
        let event = Event::WorkerPanicked { package, message };
        self.context.journal.record(&Role::Lead, event)
    }
}
