//! The document that a run's screen loads first.

use std::collections::{HashMap, HashSet};

use ropewalk_actors::Error;
use ropewalk_render::{
    RunView, delivery_status, elapsed_ms, next_steps, overlap_reason, package_note, verdict_reasons,
};
use ropewalk_runs::{StoredRun, pending_requests};
use ropewalk_store::{QueueState, Store};
use ropewalk_timeline::{Activity, Timeline, TimelineSpan};
use ropewalk_topology::{
    Cost, Digest, EdgeKind, Event, EventRecord, ExperimentId, PackageId, Role, Run, TrialSlot, Usd,
};
use serde::Serialize;

use super::document::EscapedJson;
use super::index::LogIndex;
use super::permissions::{self, LabeledValue};
use super::requests::{self, Request, SentRequest};
use super::rows::{self, EventRow};

/// The plot of the total cost has no room for more points than this.
const MAX_PLOTTED_TOTALS: usize = 1000;

/// Everything that a run's screen shows before the user selects something.
///
/// Events, lanes and spans are referred to by their index, which starts at 0.
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Overview<'a> {
    report: RunView,
    /// See [`RunStatus::version`].
    version: Digest,
    state: String,
    admitted_at_ms: u64,
    /// The run's clock when this document was made.
    clock_ms: u64,
    budget_usd_micros: Usd,
    contract: &'a str,
    /// The id of each of the plan's criteria, and its statement with the source of its evidence.
    criteria: Vec<LabeledValue>,
    checkout: String,
    /// The experiment that the run is a trial of, and the trial's place in that experiment.
    trial: Option<(&'a ExperimentId, &'a TrialSlot)>,
    permissions: Vec<LabeledValue>,
    reasons: Vec<String>,
    earliest_failure: Option<EarliestFailure>,
    /// Commands to suggest, each with what it does.
    next_steps: Vec<(String, &'static str)>,
    requests: Vec<Request>,
    /// The hosts without which a check gave no answer, and which the user can grant.
    refused_hosts: Vec<String>,
    sent_requests: Vec<SentRequest>,
    /// Why the last thing that the user asked for on the page failed.
    action_failure: Option<String>,
    /// In the same order as the packages of `report`.
    packages: Vec<PackageView<'a>>,
    lanes: Vec<LaneSummary<'a>>,
    spans: Vec<SpanView<'a>>,
    /// The spans that are running or, if the run has stopped, that were cut off.
    unfinished_spans: Vec<usize>,
    /// See [`Timeline::lacks_orderly_stop`].
    lacks_orderly_stop: bool,
    resumptions: Vec<ResumptionView>,
    /// The cost of each model. `None` stands for the costs that agents reported themselves.
    models: Vec<(Option<&'a str>, Cost)>,
    /// The run's clock and its total cost at that time.
    totals: Vec<(u64, Usd)>,
    /// For each input hash that the verdict cites, the event that has the check's result.
    evidence: HashMap<Digest, usize>,
    /// The merge gate's bisection steps and decisions.
    gate_events: Vec<usize>,
    /// The events that stopped or resumed work, and the user's requests.
    control_events: Vec<usize>,
    /// The position of the first of `rows`. The page keeps the rows that it has before that.
    first_row: usize,
    /// The events that the page does not have yet, and those that have changed.
    rows: Vec<EventRow>,
}

/// The part of an overview that is not in the run's log.
pub struct RunStatus {
    /// The run's state, as `ropewalk list` names it.
    state: String,
    mailbox: Vec<Event>,
    action_failure: Option<String>,
}

/// See [`Resumption`](ropewalk_timeline::Resumption).
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct ResumptionView {
    event: usize,
    pause_ms: u64,
    /// Whether the stop before it cut off an attempt or a check.
    has_cut_off: bool,
}

/// See [`Timeline::earliest_failure`].
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct EarliestFailure {
    event: usize,
    output: Option<Digest>,
    is_recovered: bool,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct PackageView<'a> {
    task: &'a str,
    note: String,
    facts: Vec<LabeledValue>,
    needs: Vec<Dependency>,
    /// Whether a message to the package's agent could still have an effect.
    can_tell: bool,
    can_cancel: bool,
}

/// A package that another package has to wait for, and why.
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct Dependency {
    package: PackageId,
    kind: EdgeKind,
    explanation: String,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct LaneSummary<'a> {
    name: String,
    package: Option<&'a PackageId>,
    /// The number of events in the lane.
    events: usize,
    /// The cost of this role alone, without the roles below it.
    cost: Cost,
}

/// A [`TimelineSpan`], with what the page needs to draw it.
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct SpanView<'a> {
    lane: usize,
    name: String,
    check: Option<&'a str>,
    from_ms: u64,
    to_ms: Option<u64>,
    started: usize,
    ended: Option<usize>,
    decided: Option<usize>,
    cost: Cost,
    is_attempt: bool,
    is_critical: bool,
    is_chosen: bool,
}

impl RunStatus {
    pub async fn load(
        store: &Store,
        stored: &StoredRun,
        action_failure: Option<String>,
    ) -> Result<Self, Error> {
        Ok(Self {
            state: ropewalk_render::run_state(&stored.entry, |run| store.is_claimed(run)),
            mailbox: pending_requests(store, stored.run.id()).await?,
            action_failure,
        })
    }

    /// Returns a digest that changes whenever the overview has to be sent again.
    pub fn version(&self, stored: &StoredRun) -> Digest {
        let log_len = stored.records.len();
        let parts = (log_len, &self.state, &self.mailbox, &self.action_failure);
        Digest::of(EscapedJson::new(&parts).0)
    }
}

impl<'a> Overview<'a> {
    /// Builds the overview for a page that already has the first `known_events` events.
    pub async fn load(
        store: &Store,
        stored: &'a StoredRun,
        index: &'a LogIndex,
        status: RunStatus,
        known_events: usize,
    ) -> Result<Self, Error> {
        let run = &stored.run;
        let timeline = &index.timeline;
        let report = RunView::load(store, run).await?;
        let is_running = run.verdict().is_none() && store.is_claimed(run.id());
        let running = is_running.then_some(&QueueState::Running);
        let mut reasons = verdict_reasons(run);
        reasons.extend(delivery_status(&report));
        let earliest_failure = timeline
            .earliest_failure(run)
            .map(|failure| EarliestFailure {
                event: failure.event,
                output: failure.output,
                is_recovered: failure.is_recovered,
            });
        let resumptions = timeline
            .resumptions
            .iter()
            .map(|resumption| ResumptionView {
                event: resumption.event,
                pause_ms: resumption.pause_ms,
                has_cut_off: !resumption.cut_off.is_empty(),
            });
        let sent_requests = status
            .mailbox
            .iter()
            .map(|event| SentRequest::new(run, event));
        let refused_hosts = run.hosts_awaiting_approval();
        let first_row = rows::first_outdated(&stored.records, known_events);
        let models = timeline
            .spending
            .by_model
            .iter()
            .map(|(model, cost)| (model.as_deref(), *cost));
        Ok(Self {
            version: status.version(stored),
            clock_ms: elapsed_ms(&stored.entry.summary, &status.state).max(report.report.wall_ms),
            report,
            state: status.state,
            admitted_at_ms: run.created_at_ms(),
            budget_usd_micros: run.limits().usd,
            contract: &run.plan().contract,
            criteria: permissions::criteria(run),
            checkout: run.checkout().display().to_string(),
            trial: run.trial().map(|trial| (&trial.experiment, &trial.slot)),
            permissions: permissions::for_run(run),
            reasons,
            earliest_failure,
            next_steps: next_steps(run, stored.entry.queue_state.as_ref().or(running)),
            requests: requests::pending_approvals(run),
            refused_hosts: refused_hosts.iter().map(ToString::to_string).collect(),
            sent_requests: sent_requests.collect(),
            action_failure: status.action_failure,
            packages: packages(run),
            lanes: lanes(index),
            spans: spans(stored, index),
            unfinished_spans: timeline.unfinished_spans(),
            lacks_orderly_stop: timeline.lacks_orderly_stop(),
            resumptions: resumptions.collect(),
            models: models.collect(),
            totals: plotted_totals(timeline),
            evidence: evidence_events(run, &stored.records),
            gate_events: gate_events(index, &stored.records),
            control_events: control_events(timeline, &stored.records),
            first_row,
            rows: rows::starting_at(stored, index, first_row),
        })
    }
}

fn packages(run: &Run) -> Vec<PackageView<'_>> {
    run.plan()
        .packages
        .iter()
        .zip(run.package_statuses())
        .zip(run.needs())
        .map(|(((id, package), status), needs)| PackageView {
            task: &package.task,
            note: package_note(run, id, status),
            facts: permissions::for_package(package, run.package_state(id)),
            needs: needs.into_iter().map(dependency).collect(),
            can_tell: run.check_steerable(id).is_ok(),
            can_cancel: run.check_cancellable(id).is_ok() && status.reason().is_none(),
        })
        .collect()
}

fn dependency(need: ropewalk_topology::Dependency) -> Dependency {
    let explanation = match need.kind {
        EdgeKind::Stated => "because the plan says so".to_owned(),
        EdgeKind::Overlap => overlap_reason(need.path.as_ref()),
        EdgeKind::Topology => "because the topology takes one package at a time".to_owned(),
        EdgeKind::Approval => "because an approval lets both write one path".to_owned(),
        EdgeKind::Conflict => "because their changes conflicted".to_owned(),
        EdgeKind::Repair => "because the gate sent it back to be redone on that work".to_owned(),
    };
    Dependency {
        package: need.package,
        kind: need.kind,
        explanation,
    }
}

fn lanes(index: &LogIndex) -> Vec<LaneSummary<'_>> {
    let mut lanes = Vec::new();
    for lane in &index.lanes {
        lanes.push(LaneSummary {
            name: lane.role.to_string(),
            package: lane.role.package(),
            events: lane.positions.len(),
            cost: Cost::ZERO,
        });
    }
    for span in &index.timeline.spans {
        lanes[index.lane_of[&span.role]].cost += span.cost;
    }
    lanes
}

fn spans<'a>(stored: &StoredRun, index: &'a LogIndex) -> Vec<SpanView<'a>> {
    let critical_path: HashSet<usize> = index
        .timeline
        .critical_path(&stored.run)
        .into_iter()
        .collect();
    let mut spans = Vec::new();
    for (span_index, span) in index.timeline.spans.iter().enumerate() {
        let check = match &span.activity {
            Activity::Check(check) => Some(check.as_str()),
            Activity::Attempt(_) | Activity::Consultation => None,
        };
        spans.push(SpanView {
            lane: index.lane_of[&span.role],
            name: span_name(span, &stored.records[span.start_event].event),
            check,
            from_ms: span.from_ms,
            to_ms: span.to_ms,
            started: span.start_event,
            ended: span.end_event,
            decided: span.decision_event,
            cost: span.cost,
            is_attempt: matches!(span.activity, Activity::Attempt(_)),
            is_critical: critical_path.contains(&span_index),
            is_chosen: span.is_chosen,
        });
    }
    spans
}

fn span_name(span: &TimelineSpan, first_event: &Event) -> String {
    match (first_event, &span.role) {
        (
            Event::AttemptStarted {
                agent: Some(agent), ..
            },
            _,
        ) => format!("{} by {agent}", span.activity),
        (Event::ConsultationStarted { .. }, Role::Reviewer(_)) => "review".to_owned(),
        (Event::ConsultationStarted { .. }, Role::Comparer(_)) => "comparison".to_owned(),
        _ => span.activity.to_string(),
    }
}

/// Samples the running totals evenly. The last total is always included.
fn plotted_totals(timeline: &Timeline) -> Vec<(u64, Usd)> {
    let totals = &timeline.spending.totals;
    totals
        .chunks(totals.len() / MAX_PLOTTED_TOTALS + 1)
        .filter_map(|chunk| chunk.last().copied())
        .collect()
}

fn evidence_events(run: &Run, records: &[EventRecord]) -> HashMap<Digest, usize> {
    let cited: HashSet<&Digest> = run
        .evaluation()
        .into_iter()
        .flat_map(|evaluation| {
            let of_gates = evaluation.gates.iter().flat_map(|gate| &gate.findings);
            let criteria = evaluation.criteria.iter();
            of_gates.chain(criteria.flat_map(|criterion| &criterion.evidence))
        })
        .flat_map(|finding| &finding.evidence)
        .collect();
    let mut events = HashMap::new();
    for (position, record) in records.iter().enumerate() {
        if let Event::CheckFinished(evidence) = &record.event
            && !evidence.is_advisory
            && cited.contains(&evidence.input_hash)
        {
            // If a check ran several times on the same input, the verdict uses the first result.
            events.entry(evidence.input_hash).or_insert(position);
        }
    }
    events
}

fn gate_events(index: &LogIndex, records: &[EventRecord]) -> Vec<usize> {
    let Some(&lane) = index.lane_of.get(&Role::MergeGate) else {
        return Vec::new();
    };
    index.lanes[lane]
        .positions
        .iter()
        .copied()
        .filter(|&position| index.timeline.events[position].span.is_none())
        .filter(|&position| !matches!(records[position].event, Event::NoticeGiven { .. }))
        .collect()
}

fn control_events(timeline: &Timeline, records: &[EventRecord]) -> Vec<usize> {
    let mut positions: Vec<usize> = timeline
        .resumptions
        .iter()
        .map(|resumption| resumption.event)
        .collect();
    for (position, record) in records.iter().enumerate() {
        let stops_work = matches!(
            record.event,
            Event::RunInterrupted
                | Event::SupervisorLost { .. }
                | Event::RunHalted { .. }
                | Event::WorkerPanicked { .. }
                | Event::AttemptVoided
        );
        if stops_work || record.event.is_user_request() {
            positions.push(position);
        }
    }
    positions.sort_unstable();
    positions
}
