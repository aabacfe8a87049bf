//! Runs the probe that the search needs, and fills the other slots with probes that it may need
//! next. A probe that is no longer among those is stopped, by dropping its future.

use std::collections::HashMap;
use std::future::poll_fn;
use std::task::{Context, Poll};

use fixedbitset::FixedBitSet;
use futures::FutureExt;
use futures::future::BoxFuture;
use indexmap::IndexSet;

use super::probe::Probe;
use crate::gate::{GateEffects, GateResult, MergeGate};
use crate::{Evidence, Sample};

/// The packages to merge for a probe, and the sample that is wanted.
pub(super) type Request = (FixedBitSet, Sample);

/// The running probes hold slots, and make progress only inside [`Self::get`]. So the owner must
/// not wait for a check in any other way until it has dropped this value.
pub(super) struct Lookahead<'a, B: GateEffects> {
    gate: &'a MergeGate<'a, B>,
    probe: &'a Probe,
    /// How many probes may run at once.
    pub slots: usize,
    running: Vec<(Request, BoxFuture<'a, GateResult<Evidence, B>>)>,
    /// An error is kept here too, and counts only if the search asks for that probe.
    finished: HashMap<Request, GateResult<Evidence, B>>,
}

impl<'a, B: GateEffects> Lookahead<'a, B> {
    pub fn new(gate: &'a MergeGate<'a, B>, probe: &'a Probe) -> Self {
        let plan = gate.run.plan();
        let slots = if plan.is_exclusive(&plan.checks[&probe.check]) {
            1
        } else {
            gate.run.limits().checks_at_once() as usize
        };
        Self {
            gate,
            probe,
            slots,
            running: Vec::new(),
            finished: HashMap::new(),
        }
    }

    /// Returns the result of `needed`. `later` has the probes that may be needed after it, with
    /// the most likely first.
    pub async fn get(&mut self, needed: &Request, later: &[Request]) -> GateResult<Evidence, B> {
        poll_fn(|context| {
            while !self.finished.contains_key(needed) {
                self.fill_slots(needed, later);
                if !self.collect_one_result(context) {
                    return Poll::Pending;
                }
            }
            Poll::Ready(())
        })
        .await;
        match self.finished.get(needed) {
            Some(Ok(evidence)) => Ok(evidence.clone()),
            _ => self.finished.remove(needed).expect("the probe has ended"),
        }
    }

    fn fill_slots(&mut self, needed: &Request, later: &[Request]) {
        let requests = [needed].into_iter().chain(later);
        let mut wanted: IndexSet<&Request> = requests
            .filter(|request| !self.finished.contains_key(*request))
            .collect();
        wanted.truncate(self.slots);
        self.running
            .retain(|(request, _)| wanted.shift_remove(request));
        for request in wanted {
            let gate = self.gate;
            let probe = self.probe;
            let (packages, sample) = request.clone();
            let future = async move { gate.probe(probe, &packages, sample).await };
            self.running.push((request.clone(), future.boxed()));
        }
    }

    /// Polls the running probes until one has ended, and returns whether one has.
    fn collect_one_result(&mut self, context: &mut Context) -> bool {
        for position in 0..self.running.len() {
            if let Poll::Ready(result) = self.running[position].1.poll_unpin(context) {
                let (request, _) = self.running.remove(position);
                self.finished.insert(request, result);
                return true;
            }
        }
        false
    }
}
