//! Gives the merge gate and the workers their merges and check results from the scripted world.

use std::sync::{Mutex, MutexGuard};

use ropewalk_topology::gate::{GateEffects, MergeError};
use ropewalk_topology::{
    CheckId, CheckOutcome, Digest, Event, Evidence, PackageId, RepoPath, Role, Sample, Snapshot,
    TestSummary,
};

use super::{Crash, Simulator};
use crate::fake_environment::run_check;

pub(super) struct SimulatedEffects<'a> {
    simulator: Mutex<&'a mut Simulator>,
    role: Role,
}

impl<'a> SimulatedEffects<'a> {
    pub fn new(simulator: &'a mut Simulator, role: Role) -> Self {
        Self {
            simulator: Mutex::new(simulator),
            role,
        }
    }

    fn simulator(&self) -> MutexGuard<'_, &'a mut Simulator> {
        self.simulator.lock().unwrap()
    }
}

impl GateEffects for SimulatedEffects<'_> {
    type Error = Crash;

    async fn merge(&self, packages: &[PackageId]) -> Result<Snapshot, MergeError<Crash>> {
        self.simulator()
            .merge(&self.role, packages)
            .map_err(MergeError::Conflict)
    }

    async fn base_with(&self, source: &Snapshot, paths: Vec<RepoPath>) -> Result<Snapshot, Crash> {
        Ok(self.simulator().objects.pick(&source.commit, &paths))
    }

    async fn evidence_for(
        &self,
        check: &CheckId,
        only: &[String],
        on: &Snapshot,
        sample: Sample,
    ) -> Result<Evidence, Crash> {
        assert!(only.is_empty(), "no scripted check writes a report");
        let mut simulator = self.simulator();
        loop {
            let run = simulator.run();
            if let Some(known) = run.evidence(check, &on.tree, sample) {
                return Ok(known.clone());
            }
            let input_hash = run.input_hash(check, &on.tree).unwrap();
            let tree = simulator.objects.tree(&on.commit);
            let exit = run_check(
                &run.plan().checks[check].run,
                tree,
                !run.has_executed(&input_hash),
            );
            let outcome = CheckOutcome::Ran(exit);
            let evidence = Evidence::new(
                check.clone(),
                on.tree.clone(),
                input_hash,
                outcome,
                TestSummary::NotAsked,
                Digest::of(""),
            );
            let started = Event::CheckStarted {
                check: check.clone(),
                tree: on.tree.clone(),
            };
            simulator.record(self.role.clone(), started)?;
            simulator.record(
                self.role.clone(),
                Event::CheckFinished(Evidence {
                    duration_ms: 1,
                    ..evidence
                }),
            )?;
        }
    }

    fn record(&self, event: Event) -> Result<(), Crash> {
        self.simulator().record(self.role.clone(), event)
    }
}
