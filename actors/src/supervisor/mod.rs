//! The supervisor: the root actor, which gives each run a lead.
//!
//! The failure of one run never affects another. [`Supervisor`] is the handle through which other
//! crates use the actor.

mod assignment;
mod drive;
mod prune_protection;

use std::sync::Arc;

use ractor::{Actor, ActorProcessingErr, ActorRef, SupervisionEvent};
use ropewalk_store::{RunSummary, Store};
use ropewalk_worktrees::Sandbox;
use tokio::sync::Semaphore;

pub use self::assignment::{Assignment, StartMode};
use crate::actor::spawn_child;
use crate::error::Error;
use crate::lead::{self, Lead, LeadArgs};
use crate::observers::RunObserver;

/// What the supervisor can be told. It also hears of each lead's end, as a supervision event.
enum Message {
    /// From [`Supervisor::drive`]: start a lead for a run whose log and worktrees are open.
    StartRun(LeadArgs),
}

struct SupervisorActor;

impl Actor for SupervisorActor {
    type Msg = Message;
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<Message>, (): ()) -> Result<(), ActorProcessingErr> {
        Ok(())
    }

    async fn handle(
        &self,
        myself: ActorRef<Message>,
        message: Message,
        (): &mut (),
    ) -> Result<(), ActorProcessingErr> {
        let Message::StartRun(args) = message;
        spawn_child(&myself, Lead, args, lead::Message::Start).await?;
        Ok(())
    }

    /// A lead that dies is not restarted. Its reply channel closes, which tells the caller of
    /// [`Supervisor::drive`], and the run can be resumed from its log.
    async fn handle_supervisor_evt(
        &self,
        _: ActorRef<Message>,
        event: SupervisionEvent,
        (): &mut (),
    ) -> Result<(), ActorProcessingErr> {
        if let SupervisionEvent::ActorFailed(_, error) = event {
            tracing::error!(%error, "a lead failed");
        }
        Ok(())
    }
}

/// Drives runs, any number of them at once. Dropping it stops all of its actors.
pub struct Supervisor {
    actor: ActorRef<Message>,
    store: Store,
    sandbox: Sandbox,
    global_slots: Arc<Semaphore>,
    observers: Vec<Box<dyn RunObserver>>,
}

impl Supervisor {
    /// Starts a supervisor whose runs are recorded in `store` and run their commands in `sandbox`.
    pub async fn start(store: Store, sandbox: Sandbox) -> Result<Self, Error> {
        let spawned = Actor::spawn(None, SupervisorActor, ()).await;
        let (actor, _) = spawned.map_err(Error::unexpected)?;
        Ok(Self {
            actor,
            store,
            sandbox,
            global_slots: Arc::new(Semaphore::new(Semaphore::MAX_PERMITS)),
            observers: Vec::new(),
        })
    }

    /// Limits how many agents and checks may be running at once, across all of this supervisor's
    /// runs. Without this, only each run's own limit applies.
    #[must_use]
    pub fn with_slots(mut self, slots: usize) -> Self {
        self.global_slots = Arc::new(Semaphore::new(slots));
        self
    }

    /// Adds an observer of this supervisor's runs.
    #[must_use]
    pub fn with_observer(mut self, observer: impl RunObserver + 'static) -> Self {
        self.observers.push(Box::new(observer));
        self
    }

    /// Tells the observers that a fault has stopped a run until a user resumes it.
    ///
    /// [`Self::drive`] does this itself, except for a leased run. The queue tries such a run again,
    /// so the daemon calls this once the queue has set the run aside.
    pub fn report_fault(&self, summary: &RunSummary, cause: &str) {
        for observer in &self.observers {
            observer.run_stopped_by_fault(summary, cause);
        }
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        self.actor.stop(None);
    }
}
