//! The lead: the actor that drives one run.
//!
//! After each message, and whenever a child ends, the lead asks the run's state what can happen
//! next, and starts a child for each step. When no child is left and nothing can start, the lead
//! replies with the run's state and stops.

mod cancellation;
mod children;
mod consultation;
mod finalize;
mod heartbeat;
mod listeners;
mod pauses;
mod requests;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use ractor::{Actor, ActorCell, ActorId, ActorProcessingErr, ActorRef, SupervisionEvent};
use ropewalk_store::{RequestId, Store};
use ropewalk_topology::{PackageId, Role, Run};
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tracing::Instrument;

pub(crate) use self::cancellation::end_cancelled_run;
use self::children::Child;
use self::pauses::PauseDetector;
use self::requests::Request;
pub(crate) use self::requests::record_all_requests;
pub use self::requests::record_requests;
use crate::actor::ChildExit;
use crate::context::Context;
use crate::error::Error;

/// What the lead can be told. It also hears of each child's end, as a supervision event.
pub(crate) enum Message {
    /// From the supervisor: start to drive the run from its current state.
    Start,
    /// From users, by way of the store: these requests are in the run's mailbox, oldest first. A
    /// request can cancel the run, approve a write, answer a question or change the limits.
    Requests(Vec<Request>),
    /// New events have become durable, and may allow more work to start.
    EventsCommitted,
    /// The store cannot be read or written, or the lease on the run has ended.
    StoreFailed(Error),
}

pub(crate) struct Lead;

pub(crate) struct LeadArgs {
    pub context: Arc<Context>,
    pub store: Store,
    /// Whether to stop as soon as a planner has drafted the packages.
    pub stop_after_draft: bool,
    /// Receives the run's state when the lead stops.
    pub reply: oneshot::Sender<Result<Run, Error>>,
}

pub(crate) struct LeadState {
    context: Arc<Context>,
    store: Store,
    stop_after_draft: bool,
    /// `None` once the lead has replied and is stopping.
    reply: Option<oneshot::Sender<Result<Run, Error>>>,
    children: HashMap<ActorId, Child>,
    /// The tasks that turn changes in the store and in the journal into messages.
    listeners: JoinSet<()>,
    /// The requests that have arrived and cannot be recorded yet.
    pending_requests: Vec<Request>,
    /// A list of requests can be older than the removal of one of them from the mailbox.
    handled_requests: HashSet<RequestId>,
    worker_panics: HashMap<PackageId, u32>,
    /// The packages whose workers kept panicking. The other packages continue, and then the run
    /// ends with one of these errors.
    abandoned: HashMap<PackageId, Error>,
    /// The first error. Once it is set, the lead only waits for its children to stop.
    error: Option<Error>,
    pauses: PauseDetector,
}

impl Actor for Lead {
    type Msg = Message;
    type State = LeadState;
    type Arguments = LeadArgs;

    async fn pre_start(
        &self,
        _: ActorRef<Message>,
        args: LeadArgs,
    ) -> Result<LeadState, ActorProcessingErr> {
        Ok(LeadState {
            context: args.context,
            store: args.store,
            stop_after_draft: args.stop_after_draft,
            reply: Some(args.reply),
            children: HashMap::new(),
            listeners: JoinSet::new(),
            pending_requests: Vec::new(),
            handled_requests: HashSet::new(),
            worker_panics: HashMap::new(),
            abandoned: HashMap::new(),
            error: None,
            pauses: PauseDetector::new(),
        })
    }

    async fn handle(
        &self,
        myself: ActorRef<Message>,
        message: Message,
        state: &mut LeadState,
    ) -> Result<(), ActorProcessingErr> {
        let span = state.context.span.clone();
        let handle = async {
            match message {
                Message::Start => {
                    state.listeners = listeners::spawn(&myself, &state.context, &state.store);
                }
                Message::Requests(mut requests) => {
                    requests.retain(|request| !state.handled_requests.contains(&request.id));
                    state.pending_requests = requests;
                }
                Message::EventsCommitted => {}
                Message::StoreFailed(error) => state.fail(error),
            }
            state.record_pause();
            state.advance(&myself).await;
        };
        handle.instrument(span).await;
        Ok(())
    }

    async fn handle_supervisor_evt(
        &self,
        myself: ActorRef<Message>,
        event: SupervisionEvent,
        state: &mut LeadState,
    ) -> Result<(), ActorProcessingErr> {
        let Some((child, exit)) = ChildExit::from_event(event) else {
            return Ok(());
        };
        let span = state.context.span.clone();
        let handle = async {
            state.record_pause();
            if let Err(error) = state.on_child_exit(&myself, child, exit).await {
                state.fail(error);
            }
            state.advance(&myself).await;
        };
        handle.instrument(span).await;
        Ok(())
    }
}

impl LeadState {
    /// Starts whatever can start. If no child is running after that, it replies and stops the lead.
    async fn advance(&mut self, myself: &ActorCell) {
        if self.reply.is_none() {
            return;
        }
        if let Err(error) = self.schedule(myself).await {
            self.fail(error);
        }
        if self.children.is_empty()
            && let Some(reply) = self.reply.take()
        {
            self.listeners.shutdown().await;
            if let Err(error) = self.store.clear_live(self.context.journal.claim()).await {
                tracing::debug!(%error, "the run's live state could not be removed");
            }
            _ = reply.send(finalize::shut_down(&self.context, self.error.take()).await);
            myself.stop(None);
        }
    }

    async fn schedule(&mut self, myself: &ActorCell) -> Result<(), Error> {
        // An approval that has waited for the last worker must come before the merge gate.
        if !self.context.journal.read(Run::is_gate_closed) && !self.context.stop.is_cancelled() {
            self.record_pending_requests().await?;
        }
        self.stop_if_cancelled();
        // Now children start first. Otherwise a request that has been waiting for the merge gate
        // would be tried before the evaluator has started, and be dropped as too late.
        self.start_children(myself).await?;
        if !self.children.is_empty() && self.record_pending_requests().await? {
            self.stop_if_cancelled();
            self.start_children(myself).await?;
        }
        Ok(())
    }

    fn stop_if_cancelled(&self) {
        if self.context.journal.read(Run::is_cancelled) {
            self.context.stop.cancel();
        }
    }

    /// Stops all work. The run ends with the first error once every child has stopped.
    fn fail(&mut self, error: Error) {
        tracing::debug!(%error, "stopping the run because of an error");
        self.error.get_or_insert(error);
        self.context.stop.cancel();
    }

    /// Records for how long this process was suspended since the lead last acted, if it was.
    fn record_pause(&mut self) {
        let journal = &self.context.journal;
        if let Some(pause) = self.pauses.take_pause()
            && journal.read(Run::verdict).is_none()
            && let Err(error) = journal.record(&Role::Lead, pause)
        {
            self.fail(error);
        }
    }
}

impl Drop for LeadState {
    /// However the lead ends, even by a panic, the processes that its children started must stop.
    fn drop(&mut self) {
        self.context.stop.cancel();
    }
}
