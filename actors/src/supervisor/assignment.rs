//! Describes one run for the supervisor to drive.

use std::path::Path;
use std::sync::Arc;

use ropewalk_git::Repository;
use ropewalk_store::{RunClaim, Store};
use ropewalk_topology::{RunId, ValidatedRun};
use tokio_util::sync::CancellationToken;

use crate::error::Error;
use crate::observers::RunWatcher;
use crate::plan_loader::{ChosenBase, PlanLoader};

/// A claimed run, with everything that [`Supervisor::drive`](crate::Supervisor::drive) needs.
pub struct Assignment {
    /// The exclusive right to drive the run.
    pub claim: RunClaim,
    /// Whether the run is new or stored, and how far to drive it.
    pub start: StartMode,
    /// The repository that the run works on.
    pub repository: Repository,
    /// Is told about each event as it is recorded.
    pub watcher: RunWatcher,
    /// Cancelling this token stops the run in such a way that it can be resumed.
    pub interrupt: CancellationToken,
    /// Notices about the repository, which are recorded once the run has started.
    pub notices: Vec<String>,
}

/// Where a run starts from, and how far it is driven.
pub enum StartMode {
    /// Start a new run from a validated plan.
    New(ValidatedRun),
    /// Like `New`, but stop as soon as a planner has drafted the packages.
    Draft(ValidatedRun),
    /// Continue the claimed run from its stored log.
    Stored,
    /// Like `Stored`, but stop as soon as a planner has drafted the packages.
    StoredDraft,
}

impl StartMode {
    pub(super) fn is_new(&self) -> bool {
        matches!(self, Self::New(_) | Self::Draft(_))
    }

    pub(super) fn stops_after_draft(&self) -> bool {
        matches!(self, Self::Draft(_) | Self::StoredDraft)
    }
}

impl Assignment {
    /// Creates an assignment whose watcher does nothing, with a new `interrupt` token.
    pub fn new(claim: RunClaim, start: StartMode, repository: Repository) -> Self {
        Self {
            claim,
            start,
            repository,
            watcher: Arc::new(|_| {}),
            interrupt: CancellationToken::new(),
            notices: Vec::new(),
        }
    }

    /// Reads and validates a plan file, and claims a new run for it.
    pub async fn admit(store: &Store, repository: Repository, plan: &Path) -> Result<Self, Error> {
        Self::for_plan(store, repository, plan, None).await
    }

    /// Like [`Self::admit`], with a base that overrides the plan's.
    pub async fn for_plan(
        store: &Store,
        repository: Repository,
        plan: &Path,
        base: Option<&ChosenBase>,
    ) -> Result<Self, Error> {
        let loader = PlanLoader {
            repository: &repository,
            store,
        };
        let validated = loader.load_plan(plan, base).await?;
        let Some(claim) = store.claim(&RunId::random()).await? else {
            return Err(Error::bug("the id of a new run is already in use"));
        };
        Ok(Self::new(claim, StartMode::New(validated), repository))
    }

    /// Makes a new run try only `size` items of each package with `each`, and then halt with an
    /// estimate of what the others will cost.
    pub fn with_sample(mut self, size: usize) -> Result<Self, Error> {
        let StartMode::New(validated) = &mut self.start else {
            return Err(Error::bug("only a new run can take a sample"));
        };
        let sample = validated.plan.choose_sample(size);
        validated.sample =
            sample.map_err(|error| Error::refused(error, "run it without `--sample`"))?;
        Ok(self)
    }
}
