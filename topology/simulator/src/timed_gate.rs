//! Runs the merge gate against a simulated clock, so that checks overlap, wait for slots and can be
//! stopped. The caller scripts which tests fail for which packages.

use std::collections::{BTreeSet, HashMap};
use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll, Wake, Waker};

use futures::lock::Mutex as AsyncMutex;
use ropewalk_topology::gate::{self, GateEffects, MergeError};
use ropewalk_topology::{
    CheckId, CheckOutcome, CommitId, Digest, Event, Evidence, Exit, PackageId, RepoPath, Role, Run,
    Sample, Snapshot, TestComparison, TestList, TestSummary, TreeId,
};

/// The scripted test suite.
pub trait Suite: Sync {
    /// Returns the tests that fail on the merge of the packages at these positions in the plan. If
    /// `only` names any tests, just those are run.
    fn failures(&self, packages: &BTreeSet<usize>, only: &[String]) -> Vec<String>;

    /// Returns how many ticks an execution on these inputs takes.
    fn duration(&self, input_hash: Digest, only: &[String]) -> u64;
}

/// What the gate did.
pub struct GateOutcome {
    /// The event that the gate returned.
    pub decision: Event,
    /// The events that it recorded before that.
    pub events: Vec<Event>,
    /// How many ticks it took.
    pub ticks: u64,
}

/// Runs the gate once, on a run whose workers have all ended. Panics if the gate waits for ever.
pub fn run_gate(run: &Run, suite: &impl Suite) -> GateOutcome {
    let effects = TimedEffects {
        suite,
        world: Mutex::new(World {
            run: run.clone(),
            events: Vec::new(),
            trees: HashMap::from([(run.base().tree.clone(), BTreeSet::new())]),
            locks: HashMap::new(),
            now: 0,
            queue: Vec::new(),
            next_ticket: 0,
            wakers: Vec::new(),
        }),
    };
    let woken = Arc::new(WakeFlag::default());
    let waker = Waker::from(woken.clone());
    let mut decide = pin!(gate::decide(run, &effects));
    loop {
        if let Poll::Ready(Ok(decision)) = decide.as_mut().poll(&mut Context::from_waker(&waker)) {
            let world = effects.world();
            return GateOutcome {
                decision,
                events: world.events.clone(),
                ticks: world.now,
            };
        }
        if !woken.0.swap(false, Ordering::Relaxed) {
            let mut world = effects.world();
            let ends = world.queue.iter().filter_map(|(_, ends_at)| *ends_at);
            let next = ends.filter(|&ends_at| ends_at > world.now).min();
            world.now = next.expect("the gate waits although no check is running");
            world.wake_all();
        }
    }
}

#[derive(Default)]
struct WakeFlag(AtomicBool);

impl Wake for WakeFlag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::Relaxed);
    }
}

struct World {
    run: Run,
    events: Vec<Event>,
    /// The packages that were merged to make each tree.
    trees: HashMap<TreeId, BTreeSet<usize>>,
    /// Whoever holds the lock for an input hash is getting a result for it.
    locks: HashMap<Digest, Arc<AsyncMutex<()>>>,
    now: u64,
    /// The ticket of each check that wants a slot, and when it ends. Those at the front have one.
    queue: Vec<(u64, Option<u64>)>,
    next_ticket: u64,
    wakers: Vec<Waker>,
}

impl World {
    fn record(&mut self, event: Event) {
        let record = self.run.next_record(&Role::MergeGate, event.clone(), 0);
        self.run.apply_new(&record).unwrap();
        self.events.push(event);
    }

    fn wake_all(&mut self) {
        self.wakers.drain(..).for_each(Waker::wake);
    }
}

struct TimedEffects<'a, S> {
    suite: &'a S,
    world: Mutex<World>,
}

/// A check's place in the queue for slots. Dropping it frees the slot.
struct Ticket<'a> {
    world: &'a Mutex<World>,
    number: u64,
    /// The event to record if the check is dropped while it runs.
    if_dropped: Option<Event>,
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        let mut world = self.world.lock().unwrap();
        world.queue.retain(|(number, _)| *number != self.number);
        if let Some(event) = self.if_dropped.take() {
            world.record(event);
        }
        world.wake_all();
    }
}

impl<S: Suite> TimedEffects<'_, S> {
    fn world(&self) -> MutexGuard<'_, World> {
        self.world.lock().unwrap()
    }

    async fn wait_for<T>(&self, condition: impl Fn(&mut World) -> Option<T>) -> T {
        poll_fn(|context| {
            let mut world = self.world();
            condition(&mut world).map_or_else(
                || {
                    world.wakers.push(context.waker().clone());
                    Poll::Pending
                },
                Poll::Ready,
            )
        })
        .await
    }

    fn take_ticket(&self) -> Ticket<'_> {
        let mut world = self.world();
        world.next_ticket += 1;
        let number = world.next_ticket;
        world.queue.push((number, None));
        Ticket {
            world: &self.world,
            number,
            if_dropped: None,
        }
    }

    async fn execute(&self, check: &CheckId, only: &[String], tree: &TreeId, input_hash: Digest) {
        let mut ticket = self.take_ticket();
        let number = ticket.number;
        let duration = self.suite.duration(input_hash, only);
        let take_slot = |world: &mut World| {
            let slots = world.run.limits().checks_at_once() as usize;
            let mut with_slots = world.queue.iter_mut().take(slots);
            let (_, ends_at) = with_slots.find(|(other, _)| *other == number)?;
            Some(*ends_at.insert(world.now + duration))
        };
        let ends_at = self.wait_for(take_slot).await;
        self.world().record(Event::CheckStarted {
            check: check.clone(),
            tree: tree.clone(),
        });
        ticket.if_dropped = Some(Event::CheckStopped {
            check: check.clone(),
            tree: tree.clone(),
        });
        self.wait_for(|world| (world.now >= ends_at).then_some(()))
            .await;
        ticket.if_dropped = None;

        let mut world = self.world();
        let names = self.suite.failures(&world.trees[tree], only);
        let exit = Exit::Code((!names.is_empty()).into());
        let comparison = TestComparison {
            new_failures: TestList {
                count: names.len(),
                names,
            },
            ..TestComparison::default()
        };
        let has_report = world.run.plan().checks[check].junit.is_some();
        world.record(Event::CheckFinished(Evidence {
            comparison: has_report.then(|| comparison.into()),
            only: only.to_vec(),
            ..Evidence::new(
                check.clone(),
                tree.clone(),
                input_hash,
                CheckOutcome::Ran(exit),
                TestSummary::NotAsked,
                Digest::of(""),
            )
        }));
    }
}

impl<S: Suite> GateEffects for TimedEffects<'_, S> {
    type Error = std::convert::Infallible;

    async fn merge(&self, packages: &[PackageId]) -> Result<Snapshot, MergeError<Self::Error>> {
        let mut world = self.world();
        if packages.is_empty() {
            return Ok(world.run.base().clone());
        }
        let plan = world.run.plan();
        let positions: BTreeSet<usize> = packages.iter().map(|id| plan.index_of(id)).collect();
        let name = Digest::of(format!("{positions:?}"));
        world.trees.insert(TreeId::from_hex(name), positions);
        Ok(Snapshot {
            commit: CommitId::from_hex(name),
            tree: TreeId::from_hex(name),
        })
    }

    async fn base_with(&self, _: &Snapshot, _: Vec<RepoPath>) -> Result<Snapshot, Self::Error> {
        unreachable!("no scripted suite is a proof")
    }

    async fn evidence_for(
        &self,
        check: &CheckId,
        only: &[String],
        Snapshot { tree, .. }: &Snapshot,
        sample: Sample,
    ) -> Result<Evidence, Self::Error> {
        let input_hash = self.world().run.input_hash_for(check, only, tree).unwrap();
        let recorded = || {
            let world = self.world();
            world.run.evidence_with_hash(&input_hash, sample).cloned()
        };
        let lock = self.world().locks.entry(input_hash).or_default().clone();
        loop {
            if let Some(evidence) = recorded() {
                return Ok(evidence);
            }
            let _guard = lock.lock().await;
            if recorded().is_none() {
                self.execute(check, only, tree, input_hash).await;
            }
        }
    }

    fn record(&self, event: Event) -> Result<(), Self::Error> {
        self.world().record(event);
        Ok(())
    }
}
