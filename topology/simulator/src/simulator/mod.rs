//! Drives a run over the scripted world, as the actors do over the real one. A seed decides who
//! acts next, when the supervisor dies, when the user's requests arrive and what reviewers say.

mod effects;
mod judge;
mod worker;

use std::collections::{BTreeSet, HashSet, VecDeque};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use futures::FutureExt;
use ropewalk_topology::gate::{self, MergeConflict};
use ropewalk_topology::{
    Cost, Digest, EvaluatorObservations, Event, EventRecord, Isolation, LeadAction, LimitsChange,
    PackageId, Role, Run, Snapshot, Usd, UserMessage, ValidatedRun,
};

use self::effects::SimulatedEffects;
use crate::fake_environment::{Objects, Tree};
use crate::model_calls::Gateway;
use crate::plans::validate;

/// Far more actions than any plan here needs, so reaching this number means that the run is stuck
/// in a loop.
const MAX_ACTIONS: usize = 5_000;

/// What each attempt reports as its usage when there is no gateway.
pub const ATTEMPT_COST: Cost = Cost {
    usd: Usd::from_micros(1_001),
    input_tokens: 7,
    output_tokens: 3,
    exact: true,
};

/// One run in memory, with its whole history.
pub struct Simulator {
    /// The state after each event of the log.
    pub states: Vec<Run>,
    /// Every event so far.
    pub log: Vec<EventRecord>,
    /// The trees that the events refer to.
    pub objects: Objects,
    seed: u64,
    rolls: u64,
    crashes_left: u32,
    /// With a gateway the agents call a model. Without one they report their own usage.
    gateway: Option<Gateway>,
    requests: VecDeque<Request>,
}

/// What the user asks of a run.
#[derive(Debug, Clone, Copy)]
pub enum Request {
    /// Change the limits.
    Limits(LimitsChange),
    /// Cancel the run.
    Cancel,
    /// Send a message to the package at this position in the plan, which wraps around.
    Tell(usize),
    /// Cancel the package at this position in the plan, which wraps around.
    CancelPackage(usize),
}

/// The simulated death of the supervisor.
struct Crash;

/// Runs a plan to its verdict, with no crash.
pub fn simulate(plan: &str) -> Simulator {
    Simulator::new(plan, 0, 0).finish()
}

impl Simulator {
    /// Creates a run of a plan that is written without its goal. The supervisor dies at most
    /// `crashes` times.
    pub fn new(plan: &str, seed: u64, crashes: u32) -> Self {
        let mut objects = Objects::default();
        let plan = Arc::new(validate(plan));
        let base = objects.store(Tree::new());
        let validated = ValidatedRun {
            sample: Vec::new(),
            plan,
            base,
            checkout: "/project".into(),
            trial: None,
            bundle: None,
            canary_assignment: None,
            memory: None,
            derivation: None,
            has_uncommitted_base: false,
        };
        let first = EventRecord::first("0123456789".into(), validated, 0);
        let states = vec![Run::from_first_event(&first).unwrap()];
        Self {
            states,
            log: vec![first],
            objects,
            seed,
            rolls: 0,
            crashes_left: crashes,
            gateway: None,
            requests: VecDeque::new(),
        }
    }

    /// Puts every worker behind the gateway.
    pub fn with_gateway(self) -> Self {
        Self {
            gateway: Some(Gateway::new(self.run().budget())),
            ..self
        }
    }

    /// Has the user make these requests in order, some while workers run and the rest after the run
    /// has ended.
    pub fn with_requests(self, requests: &[Request]) -> Self {
        Self {
            requests: requests.iter().copied().collect(),
            ..self
        }
    }

    /// Returns the state after the last event.
    pub fn run(&self) -> &Run {
        self.states.last().unwrap()
    }

    /// Returns the merged work of the packages that passed, as `place=word` pairs.
    pub fn merged(&self) -> String {
        let tree = self
            .run()
            .merged()
            .into_iter()
            .flat_map(|merged| self.objects.tree(&merged.result.commit));
        tree.map(|(place, word)| format!("{place}={word}"))
            .collect::<Vec<_>>()
            .join(" ")
    }

    /// Returns how often each package was launched, in plan order.
    pub fn launches(&self) -> Vec<u32> {
        self.run()
            .report()
            .packages
            .iter()
            .map(|package| package.attempts)
            .collect()
    }

    /// Returns the packages that the gate or the judge sent back.
    pub fn blamed(&self) -> BTreeSet<&str> {
        let decisions = self.log.iter().filter_map(|record| match &record.event {
            Event::PackagesSentBack { blamed } => Some(blamed),
            _ => None,
        });
        decisions
            .flatten()
            .map(|blame| blame.package.as_str())
            .collect()
    }

    /// Returns the trees that a package's second and later attempts started from.
    pub fn retry_trees(&self, id: &str) -> Vec<&Tree> {
        let is_retry = |run: &Run| run.package_state(&id.into()).attempt_number() > 1;
        let events = self.log.iter().zip(&self.states);
        let own = events.filter(|(record, run)| {
            record.session.role == Role::Worker(id.into()) && is_retry(run)
        });
        own.filter_map(|(record, _)| match &record.event {
            Event::AttemptStarted { worktree, .. } => Some(self.objects.tree(worktree)),
            _ => None,
        })
        .collect()
    }

    /// Returns the record that `event` would have, without appending it.
    pub fn next_record(&self, role: Role, event: Event) -> EventRecord {
        self.run().next_record(&role, event, self.log.len() as u64)
    }

    /// Appends an event, and panics if the run rejects it.
    pub fn append(&mut self, role: Role, event: Event) {
        let record = self.next_record(role, event);
        let mut run = self.run().clone();
        run.apply_new(&record)
            .unwrap_or_else(|illegal| panic!("{illegal}: {:?}", record.event));
        if let Some(gateway) = &mut self.gateway {
            gateway.observe(&record.role(), &record.event, run.budget());
        }
        self.states.push(run);
        self.log.push(record);
    }

    /// Discards everything after the last matching event, as if the supervisor had died there.
    pub fn rewind_to(&mut self, is_wanted: impl Fn(&Event) -> bool) {
        let kept = self
            .log
            .iter()
            .rposition(|record| is_wanted(&record.event))
            .unwrap()
            + 1;
        self.log.truncate(kept);
        self.states.truncate(kept);
    }

    /// Drives the run to its verdict, resuming it after each crash and each request.
    pub fn finish(mut self) -> Self {
        loop {
            while let Err(Crash) = self.supervise() {
                *self.states.last_mut().unwrap() = Run::replay(&self.log).unwrap();
            }
            while self.run().verdict().is_some() {
                if !self.take_request() {
                    return self;
                }
            }
        }
    }

    /// Records the user's next request, unless it comes too late. Returns whether there was one.
    fn take_request(&mut self) -> bool {
        let Some(request) = self.requests.pop_front() else {
            return false;
        };
        let run = self.run();
        let package_at = |position| {
            run.plan()
                .id_at(position % run.plan().packages.len())
                .clone()
        };
        let event = match request {
            Request::Limits(change) => run.is_amendable().then(|| change.applied_to(run.limits())),
            Request::Cancel => {
                (run.evaluation().is_none() && !run.is_cancelled()).then_some(Event::RunCancelled)
            }
            Request::Tell(position) => {
                let message = UserMessage {
                    id: self.log.len().to_string(),
                    package: package_at(position),
                    text: "Mind the tabs".to_owned(),
                    restart: position % 2 == 1,
                };
                let is_in_time = run.check_steerable(&message.package).is_ok();
                is_in_time.then_some(Event::MessageSent(message))
            }
            Request::CancelPackage(position) => {
                let package = package_at(position);
                let is_in_time = run.check_cancellable(&package).is_ok();
                is_in_time.then_some(Event::PackageCancelled { package })
            }
        };
        if let Some(event) = event {
            self.append(Role::Lead, event);
        }
        true
    }

    /// Plays one supervisor, until the run finishes or the supervisor dies.
    fn supervise(&mut self) -> Result<(), Crash> {
        let started = Event::RunStarted {
            environment: Digest::of("setup"),
            isolation: Isolation::None,
            versions: Default::default(),
        };
        self.gateway = self
            .gateway
            .as_ref()
            .map(|_| Gateway::new(self.run().budget()));
        self.record(Role::Lead, started)?;
        let mut busy: Vec<PackageId> = Vec::new();
        // The attempts that this supervisor launched. It has to recover any other.
        let mut launched = HashSet::new();
        for _ in 0..MAX_ACTIONS {
            if !self.requests.is_empty() && self.roll(25) == 0 {
                self.take_request();
            }
            for step in self
                .run()
                .next_lead_actions(&busy.iter().cloned().collect(), &HashSet::new())
            {
                match step {
                    LeadAction::Work(id) => busy.push(id),
                    LeadAction::Manage => self.manage()?,
                    LeadAction::Gate => self.gate()?,
                    LeadAction::Evaluate if self.awaits_judge() => self.judge()?,
                    LeadAction::Evaluate => return self.evaluate(),
                    LeadAction::SendBack(blamed) => {
                        self.record(Role::Lead, Event::PackagesSentBack { blamed })?
                    }
                    LeadAction::Reopen(packages) => {
                        self.record(Role::Lead, Event::PackagesReopened { packages })?
                    }
                    LeadAction::Drop(packages) => {
                        self.record(Role::Lead, Event::OptionalPackagesDropped { packages })?
                    }
                    LeadAction::Draft | LeadAction::Route => {
                        unreachable!("no planner is simulated")
                    }
                }
            }
            if !busy.is_empty() {
                let turn = self.roll(busy.len());
                let role = Role::Worker(busy[turn].clone());
                match self.run().next_worker_action(&role) {
                    None => drop(busy.remove(turn)),
                    Some(next) => self.work(role, next, &mut launched)?,
                }
            }
        }
        panic!("the run does not end")
    }

    /// The manager calls every package that has not passed and may be called.
    fn manage(&mut self) -> Result<(), Crash> {
        let run = self.run();
        let directive = |ids: &[&str]| run.parse_directive(&format!("call = {ids:?}"));
        let passed = run.passed();
        let open = run
            .plan()
            .packages
            .keys()
            .filter(|id| !passed.contains(id))
            .map(PackageId::as_str);
        let called: Vec<_> = open.filter(|id| directive(&[id]).is_ok()).collect();
        self.record(
            Role::Manager,
            Event::DirectiveGiven(directive(&called).unwrap()),
        )
    }

    fn gate(&mut self) -> Result<(), Crash> {
        let run = self.run().clone();
        let effects = SimulatedEffects::new(self, Role::MergeGate);
        let decision = gate::decide(&run, &effects).now_or_never().unwrap()?;
        self.record(Role::MergeGate, decision)
    }

    /// Returns what the evaluator would read from the repository.
    pub fn observe(&self) -> EvaluatorObservations {
        let base = &self.run().base().commit;
        let merged = self.run().merged();
        let changes = merged.map(|merged| self.objects.changes(base, &merged.result.commit));
        EvaluatorObservations {
            changes: changes.unwrap_or_default(),
            ..EvaluatorObservations::default()
        }
    }

    fn evaluate(&mut self) -> Result<(), Crash> {
        let (evaluation, verified) = self
            .run()
            .evaluation_input()
            .unwrap()
            .evaluate(&self.observe());
        if self.run().evaluation().is_none() {
            self.record(Role::Evaluator, Event::VerdictGiven(evaluation))?;
        }
        if verified.is_some() && self.run().branch().is_none() {
            self.record(
                Role::Lead,
                Event::PublishStarted {
                    signed: None,
                    branch: self.run().branch_name(),
                },
            )?;
        }
        self.record(Role::Lead, Event::RunFinished)
    }

    /// Merges the packages' changes. A candidate or a reviser uses its own change in place of its
    /// package's.
    fn merge(&mut self, role: &Role, packages: &[PackageId]) -> Result<Snapshot, MergeConflict> {
        let run = self.states.last().unwrap();
        let work = |id| {
            run.role_state(role)
                .filter(|_| role.package() == Some(id))
                .unwrap_or(run.package_state(id))
        };
        self.objects.merge(
            packages
                .iter()
                .map(|id| work(id).change.as_deref().unwrap()),
        )
    }

    fn record(&mut self, role: Role, event: Event) -> Result<(), Crash> {
        if self.crashes_left > 0 && self.roll(12) == 0 {
            self.crashes_left -= 1;
            return Err(Crash);
        }
        self.append(role, event);
        Ok(())
    }

    fn roll(&mut self, sides: usize) -> usize {
        self.rolls += 1;
        BuildHasherDefault::<DefaultHasher>::new().hash_one((self.seed, self.rolls)) as usize
            % sides
    }
}
