//! Limits how many agents and checks run at once.

use std::sync::Arc;

use ropewalk_topology::Limits;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::Context;
use crate::error::Abort;

pub(super) struct Slots {
    /// Limits this run's agents to `limits.jobs`, and its checks too unless they have their own.
    jobs: Semaphore,
    /// Limits this run's checks to `limits.checks`, if that is set.
    checks: Option<Semaphore>,
    /// Limits the agents and checks of all the supervisor's runs together.
    global: Arc<Semaphore>,
}

/// The permission to run one agent or one check. Dropping it frees the slot.
pub(crate) struct Slot<'a> {
    _of_run: SemaphorePermit<'a>,
    _global: Option<SemaphorePermit<'a>>,
}

impl Slots {
    pub fn new(limits: Limits, global: Arc<Semaphore>) -> Self {
        Self {
            jobs: Semaphore::new(limits.jobs as usize),
            checks: limits.checks.map(|count| Semaphore::new(count as usize)),
            global,
        }
    }
}

impl Context {
    /// Waits for a free slot in which to run an agent. Fails if the run stops first.
    pub async fn acquire_slot(&self) -> Result<Slot<'_>, Abort> {
        let Slots { jobs, global, .. } = &self.slots;
        self.unless_stopped(async {
            Some(Slot {
                _of_run: jobs.acquire().await.ok()?,
                _global: Some(global.acquire().await.ok()?),
            })
        })
        .await
    }

    /// Waits for a free slot in which to run a check. Fails if the run stops first.
    pub async fn acquire_check_slot(&self) -> Result<Slot<'_>, Abort> {
        let Slots { checks, global, .. } = &self.slots;
        let Some(checks) = checks else {
            return self.acquire_slot().await;
        };
        let slot = |of_run, global| Slot {
            _of_run: of_run,
            _global: Some(global),
        };
        // An agent keeps its global slot while it waits to run a check. So this must never hold
        // one of the two permits while it waits for the other.
        self.unless_stopped(async {
            loop {
                let of_run = checks.acquire().await.ok()?;
                if let Ok(global) = global.try_acquire() {
                    return Some(slot(of_run, global));
                }
                drop(of_run);
                let global = global.acquire().await.ok()?;
                if let Ok(of_run) = checks.try_acquire() {
                    return Some(slot(of_run, global));
                }
            }
        })
        .await
    }

    /// Waits only for `limits.checks`, and returns `None` at once if that is not set. This is for
    /// a check that does not count as a job, such as one that a running agent has asked for.
    pub async fn acquire_slot_if_checks_are_limited(&self) -> Result<Option<Slot<'_>>, Abort> {
        let Some(checks) = &self.slots.checks else {
            return Ok(None);
        };
        let acquire = async {
            Some(Slot {
                _of_run: checks.acquire().await.ok()?,
                _global: None,
            })
        };
        self.unless_stopped(acquire).await.map(Some)
    }

    async fn unless_stopped<T>(
        &self,
        acquire: impl Future<Output = Option<T>>,
    ) -> Result<T, Abort> {
        let slot = self.stop.run_until_cancelled(acquire).await;
        slot.flatten().ok_or(Abort::Stopped)
    }
}
