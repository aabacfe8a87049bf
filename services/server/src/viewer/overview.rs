//! The document that a run's screen loads first.

use std::collections::{HashMap, HashSet};

use ropewalk_actors::Error;
use ropewalk_render::{
    RunView, delivery_status, next_steps, overlap_reason, package_note, verdict_reasons,
};
use ropewalk_runs::StoredRun;
use ropewalk_store::{QueueState, Store, now_ms};
use ropewalk_timeline::{Activity, Timeline};
use ropewalk_topology::{Cost, Digest, EdgeKind, Event, EventRecord, PackageId, Role, Run, Usd};
use serde::Serialize;

use super::actions::{self, Request};
use super::index::LogIndex;
use super::permissions::{self, LabeledValue};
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
    state: String,
    admitted_at_ms: u64,
    last_at_ms: Option<u64>,
    /// When this document was made. The clock of a saved page stops at this time.
    read_at_ms: u64,
    budget_usd_micros: Usd,
    contract: &'a str,
    checkout: String,
    #[serde(rename = "authority")]
    permissions: Vec<LabeledValue>,
    reasons: Vec<String>,
    #[serde(rename = "setback")]
    earliest_failure: Option<EarliestFailure>,
    /// Commands to suggest, each with what it does.
    next_steps: Vec<(String, &'static str)>,
    requests: Vec<Request>,
    /// In the same order as the packages of `report`.
    packages: Vec<PackageView<'a>>,
    lanes: Vec<LaneSummary<'a>>,
    spans: Vec<SpanView<'a>>,
    /// Each event that resumed the run, and the length of the pause before it in milliseconds.
    resumptions: Vec<(usize, u64)>,
    /// The cost of each model. `None` stands for the costs that agents reported themselves.
    models: Vec<(Option<&'a str>, Cost)>,
    /// The run's clock and its total cost at that time.
    totals: Vec<(u64, Usd)>,
    /// For each input hash that the verdict cites, the event that has the check's result.
    evidence: HashMap<Digest, usize>,
    /// The merge gate's bisection steps and decisions.
    #[serde(rename = "rulings")]
    gate_events: Vec<usize>,
    /// The events that stopped or resumed work, and the user's requests.
    #[serde(rename = "turns")]
    control_events: Vec<usize>,
    /// The events that the page does not have yet.
    rows: Vec<EventRow>,
}

/// See [`Timeline::earliest_failure`].
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct EarliestFailure {
    event: usize,
    output: Option<Digest>,
    #[serde(rename = "is_mended")]
    is_recovered: bool,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct PackageView<'a> {
    task: &'a str,
    note: String,
    facts: Vec<LabeledValue>,
    needs: Vec<Dependency>,
}

/// A package that another package has to wait for, and why.
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct Dependency {
    package: PackageId,
    #[serde(rename = "why")]
    kind: EdgeKind,
    #[serde(rename = "words")]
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

/// A [`TimelineSpan`](ropewalk_timeline::TimelineSpan), with what the page needs to draw it.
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
    #[serde(rename = "ruled")]
    decided: Option<usize>,
    cost: Cost,
    is_critical: bool,
}

/// Names a run's state, as `ropewalk list` does.
pub fn state(store: &Store, stored: &StoredRun) -> String {
    ropewalk_render::run_state(&stored.entry, |run| store.is_claimed(run))
}

impl<'a> Overview<'a> {
    /// Builds the overview for a page that already has the first `known_events` events.
    pub async fn load(
        store: &Store,
        stored: &'a StoredRun,
        index: &'a LogIndex,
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
            .map(|resumption| (resumption.event, resumption.pause_ms));
        let models = timeline
            .spending
            .by_model
            .iter()
            .map(|(model, cost)| (model.as_deref(), *cost));
        Ok(Self {
            report,
            state: state(store, stored),
            admitted_at_ms: run.created_at_ms(),
            last_at_ms: timeline.last_at_ms(),
            read_at_ms: now_ms(),
            budget_usd_micros: run.limits().usd,
            contract: &run.plan().contract,
            checkout: run.checkout().display().to_string(),
            permissions: permissions::for_run(run),
            reasons,
            earliest_failure,
            next_steps: next_steps(run, stored.entry.queue_state.as_ref().or(running)),
            requests: actions::pending_approvals(run),
            packages: packages(run),
            lanes: lanes(index),
            spans: spans(run, index),
            resumptions: resumptions.collect(),
            models: models.collect(),
            totals: plotted_totals(timeline),
            evidence: evidence_events(run, &stored.records),
            gate_events: gate_events(index, &stored.records),
            control_events: control_events(timeline, &stored.records),
            rows: rows::after(stored, index, known_events),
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

fn spans<'a>(run: &Run, index: &'a LogIndex) -> Vec<SpanView<'a>> {
    let critical_path: HashSet<usize> = index.timeline.critical_path(run).into_iter().collect();
    let mut spans = Vec::new();
    for (span_index, span) in index.timeline.spans.iter().enumerate() {
        let (name, check) = match &span.activity {
            Activity::Attempt(number) => (format!("attempt {number}"), None),
            Activity::Consultation => ("consultation".to_owned(), None),
            Activity::Check(check) => (format!("check {check}"), Some(check.as_str())),
        };
        spans.push(SpanView {
            lane: index.lane_of[&span.role],
            name,
            check,
            from_ms: span.from_ms,
            to_ms: span.to_ms,
            started: span.start_event,
            ended: span.end_event,
            decided: span.decision_event,
            cost: span.cost,
            is_critical: critical_path.contains(&span_index),
        });
    }
    spans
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
        .flat_map(|evaluation| &evaluation.gates)
        .flat_map(|gate| &gate.findings)
        .flat_map(|finding| &finding.evidence)
        .collect();
    let mut events = HashMap::new();
    for (position, record) in records.iter().enumerate() {
        if let Event::CheckFinished(evidence) = &record.event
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
