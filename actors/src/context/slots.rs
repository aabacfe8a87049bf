//! Limits how many agents and checks run at once.
//!
//! Permits are always taken in the order of the fields of [`Slots`], so that nobody can deadlock.

use std::sync::Arc;

use ropewalk_topology::Limits;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::Context;
use crate::error::Abort;

pub(crate) struct Slots {
    /// Limits this run's agents to `limits.jobs`, and its checks too unless they have their own.
    jobs: Semaphore,
    /// Lets only `limits.checks` checks go on to the semaphores below. Otherwise a long line of
    /// waiting checks would hold all the permits that agents and other runs need too.
    next_checks: Option<Semaphore>,
    /// Limits the agents and checks of a tenant's run together.
    tenant: Option<Semaphore>,
    /// Limits the agents and checks of all the supervisor's runs together.
    global: Arc<Semaphore>,
    /// Limits this run's checks to `limits.checks`, if that is set. It comes last, because an agent
    /// keeps its own slot while it waits for a check.
    checks: Option<Semaphore>,
}

/// The permission to run one agent or one check. Dropping it frees the slot.
pub(crate) struct Slot<'a> {
    _permits: Vec<SemaphorePermit<'a>>,
}

impl Slots {
    /// A tenant's policy has one number, which bounds both `limits.jobs` and `limits.checks`. So a
    /// tenant's run gets the greater of the two in all, and not their sum.
    pub fn new(limits: Limits, is_tenants_run: bool, global: Arc<Semaphore>) -> Self {
        let semaphore = |count: u32| Semaphore::new(count as usize);
        Self {
            jobs: semaphore(limits.jobs),
            next_checks: limits.checks.map(semaphore),
            tenant: is_tenants_run.then(|| semaphore(limits.jobs.max(limits.checks_at_once()))),
            global,
            checks: limits.checks.map(semaphore),
        }
    }

    async fn for_agent(&self) -> Slot<'_> {
        acquire_in_order([Some(&self.jobs), self.tenant.as_ref(), Some(&*self.global)]).await
    }

    async fn for_check(&self) -> Slot<'_> {
        acquire_in_order([
            Some(self.next_checks.as_ref().unwrap_or(&self.jobs)),
            self.tenant.as_ref(),
            Some(&*self.global),
            self.checks.as_ref(),
        ])
        .await
    }

    async fn for_check_that_is_no_job(&self) -> Slot<'_> {
        acquire_in_order([self.checks.as_ref()]).await
    }
}

async fn acquire_in_order<const N: usize>(semaphores: [Option<&Semaphore>; N]) -> Slot<'_> {
    let mut permits = Vec::new();
    for semaphore in semaphores.iter().flatten() {
        permits.push(semaphore.acquire().await.expect("nobody closes it"));
    }
    Slot { _permits: permits }
}

impl Context {
    /// Waits for a free slot in which to run an agent. Fails if the run stops first.
    pub async fn acquire_slot(&self) -> Result<Slot<'_>, Abort> {
        self.unless_stopped(self.slots.for_agent()).await
    }

    /// Waits for a free slot in which to run a check. Fails if the run stops first.
    pub async fn acquire_check_slot(&self) -> Result<Slot<'_>, Abort> {
        self.unless_stopped(self.slots.for_check()).await
    }

    /// Waits only for `limits.checks`, and returns `None` at once if that is not set. This is for
    /// a check that does not count as a job, such as one that a running agent has asked for.
    pub async fn acquire_slot_if_checks_are_limited(&self) -> Result<Option<Slot<'_>>, Abort> {
        if self.slots.checks.is_none() {
            return Ok(None);
        }
        let acquire = self.slots.for_check_that_is_no_job();
        self.unless_stopped(acquire).await.map(Some)
    }

    async fn unless_stopped<T>(&self, acquire: impl Future<Output = T>) -> Result<T, Abort> {
        let slot = self.stop.run_until_cancelled(acquire).await;
        slot.ok_or(Abort::Stopped)
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    fn slots(is_tenants_run: bool, workers: usize) -> Slots {
        let limits = Limits {
            jobs: 2,
            checks: Some(1),
            ..Limits::default()
        };
        Slots::new(limits, is_tenants_run, Arc::new(Semaphore::new(workers)))
    }

    #[test]
    fn every_waiting_check_gets_its_turn_with_one_worker() {
        let slots = slots(false, 1);
        let agent = slots.for_agent().now_or_never().unwrap();
        let mut waiting = Vec::from_iter((0..2).map(|_| slots.for_check().boxed()));
        assert!(waiting.iter_mut().all(|it| it.now_or_never().is_none()));
        // The agent's own check does not have to wait for those that wait for the agent's slot.
        let agents_check = slots.for_check_that_is_no_job().now_or_never().unwrap();
        waiting.extend((0..2).map(|_| slots.for_check().boxed()));
        assert!(waiting.iter_mut().all(|it| it.now_or_never().is_none()));
        drop((agents_check, agent));
        for check in waiting {
            assert!(check.now_or_never().is_some());
        }
    }

    #[test]
    fn waiting_checks_leave_the_other_workers_to_agents() {
        let slots = slots(false, 2);
        let _running = slots.for_check().now_or_never().unwrap();
        let mut waiting = slots.for_check().boxed();
        assert!((&mut waiting).now_or_never().is_none());
        assert!(slots.for_agent().now_or_never().is_some());
    }

    #[test]
    fn checks_add_to_the_jobs_except_in_a_tenants_run() {
        for is_tenants_run in [false, true] {
            let slots = slots(is_tenants_run, 8);
            let _agents = [(); 2].map(|()| slots.for_agent().now_or_never().unwrap());
            assert_eq!(slots.for_check().now_or_never().is_none(), is_tenants_run);
        }
    }
}
