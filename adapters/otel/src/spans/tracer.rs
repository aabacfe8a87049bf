//! Tracks which spans are open while a run's records are read.

use std::collections::BTreeMap;
use std::mem;

use ropewalk_topology::agent::AgentEvent;
use ropewalk_topology::{
    AgentOutcome, CallId, Cost, Event, EventRecord, IllegalEvent, Role, Run, TranscriptEntry,
};

use super::conventions::{self, INTERRUPTED};
use super::span::{ContentKind, ContentSource, Span, SpanId, variant_name};

/// Turns the records of one run into spans.
#[derive(Debug, Default)]
pub struct Tracer(Option<Trace>);

impl Tracer {
    /// Reads the next record of the log, and returns the spans that the record ends.
    ///
    /// Fails if the reducer rejects the record.
    pub fn read(&mut self, record: &EventRecord) -> Result<Vec<Span>, IllegalEvent> {
        let Some(trace) = &mut self.0 else {
            self.0 = Some(Trace::new(Run::from_first_event(record)?));
            return Ok(Vec::new());
        };
        trace.read(record)?;
        Ok(mem::take(&mut trace.ended))
    }
}

#[derive(Debug)]
struct Trace {
    run: Run,
    root: Option<SpanId>,
    /// The lead's span. It is `None` while the run is stopped.
    workflow: Option<Span>,
    /// A session can always become active again, so its span stays open as long as the workflow's.
    sessions: BTreeMap<Role, Span>,
    /// The span of each running agent, and what the agent has spent.
    invocations: BTreeMap<Role, (Span, Cost)>,
    /// The built-in agent's tool call that is under way.
    tools: BTreeMap<Role, Span>,
    /// The tool calls that other agents have reported and not finished, by their ids.
    reported_tools: BTreeMap<Role, BTreeMap<String, Span>>,
    calls: BTreeMap<CallId, Span>,
    /// When a supervisor last recorded an event.
    last_at_ms: u64,
    /// The spans that the current record has ended.
    ended: Vec<Span>,
}

impl Trace {
    fn new(run: Run) -> Self {
        Self {
            last_at_ms: run.created_at_ms(),
            run,
            root: None,
            workflow: None,
            sessions: BTreeMap::new(),
            invocations: BTreeMap::new(),
            tools: BTreeMap::new(),
            reported_tools: BTreeMap::new(),
            calls: BTreeMap::new(),
            ended: Vec::new(),
        }
    }

    fn read(&mut self, record: &EventRecord) -> Result<(), IllegalEvent> {
        if let Event::RunStarted { .. } = record.event {
            // Spans are still open here only after a crash.
            self.end_all(Some(INTERRUPTED));
        }
        self.run.apply(record)?;
        let Some(at_ms) = record.supervisor_seen_at_ms() else {
            return Ok(());
        };
        self.last_at_ms = at_ms;
        match record.event {
            Event::RunInterrupted | Event::SupervisorLost { .. } => self.end_all(Some(INTERRUPTED)),
            Event::RunFinished => self.end_all(None),
            // The run may stop here, if the user asked only for a draft.
            Event::PlanDrafted { .. } => self.end_all(None),
            // The lead's checks on the base can finish after a draft, so these events do not mean
            // that the run is continuing.
            Event::CheckStarted { .. } | Event::NoticeGiven { .. } => {}
            Event::CheckFinished(_)
                if self.workflow.is_none() && record.session.role == Role::Lead => {}
            _ => self.update_spans(record),
        }
        Ok(())
    }

    fn update_spans(&mut self, record: &EventRecord) {
        let role = &record.session.role;
        let at_ms = record.at_ms;
        let session = self.session(record, role);
        session.events.extend(conventions::span_events(record));
        let session = session.id;
        let invocation = self
            .invocations
            .get(role)
            .map_or(session, |(span, _)| span.id);
        match &record.event {
            Event::RunStarted { isolation, .. } => {
                let mut span = Span::begin("start", record, Some(session), "start".into());
                span.set("ropewalk.isolation", isolation);
                self.ended.push(span);
            }
            Event::AttemptStarted { prompt: brief, .. }
            | Event::ConsultationStarted { prompt: brief, .. } => {
                self.end_invocation(role, &AgentOutcome::Interrupted, None);
                let span = conventions::invocation(&self.run, record, session, *brief);
                self.invocations.insert(role.clone(), (span, Cost::ZERO));
            }
            Event::AttemptEnded {
                outcome: ending,
                summary,
                ..
            } => self.end_invocation(role, ending, summary.clone()),
            Event::ConsultationEnded {
                outcome: ending, ..
            } => self.end_invocation(role, ending, None),
            Event::CallStarted(call) => {
                self.calls.insert(
                    call.call,
                    conventions::call(&self.run, record, invocation, call),
                );
            }
            Event::CallEnded(call) => {
                self.charge(role, call.cost);
                if let Some(mut span) = self.calls.remove(&call.call) {
                    let error = conventions::finish_call(&mut span, call);
                    self.ended.push(span.end(at_ms, error));
                }
            }
            Event::UsageReported { cost, .. } | Event::CostReported { cost } => {
                self.charge(role, *cost)
            }
            Event::Agent(AgentEvent::ActionProposed { key, action, .. }) => {
                self.tools.insert(
                    role.clone(),
                    conventions::tool(record, invocation, *key, action),
                );
            }
            Event::Agent(AgentEvent::ActionObserved(observation)) => {
                if let Some(mut span) = self.tools.remove(role) {
                    let error = conventions::finish_tool(&mut span, observation);
                    self.ended.push(span.end(at_ms, error));
                }
            }
            Event::Transcript(entry) => self.add_transcript_entry(record, invocation, entry),
            Event::CheckFinished(evidence) => {
                let parent = self.tools.get(role).map_or(invocation, |tool| tool.id);
                self.ended
                    .push(conventions::check(&self.run, record, parent, evidence));
            }
            _ => {}
        }
    }

    fn add_transcript_entry(
        &mut self,
        record: &EventRecord,
        parent: SpanId,
        entry: &TranscriptEntry,
    ) {
        let role = &record.session.role;
        let open_tools = self.reported_tools.entry(role.clone()).or_default();
        let ended = match entry {
            TranscriptEntry::Message { text } => {
                Some(conventions::message("message", record, parent, text))
            }
            TranscriptEntry::Reasoning { text } => {
                Some(conventions::message("reasoning", record, parent, text))
            }
            // The built-in agent's call has a span already, which its own events describe.
            TranscriptEntry::ToolCall { .. } if self.tools.contains_key(role) => None,
            TranscriptEntry::ToolCall { id, tool, title } => {
                let span = conventions::reported_tool(record, parent, tool, title);
                let with_same_id = open_tools.insert(id.clone(), span);
                with_same_id.map(|span| span.end(record.at_ms, None))
            }
            TranscriptEntry::ToolResult { id, is_error, text } => {
                open_tools.remove(id).map(|mut span| {
                    let error = conventions::finish_reported_tool(&mut span, *is_error, text);
                    span.end(record.at_ms, error)
                })
            }
            TranscriptEntry::Notice { .. } => None,
        };
        self.ended.extend(ended);
    }

    /// Returns the span of a role's session. Starts that span and its ancestors if necessary, and
    /// extends them to this record.
    fn session(&mut self, record: &EventRecord, role: &Role) -> &mut Span {
        let span = match role {
            Role::Lead => {
                let workflow = || conventions::workflow(&self.run, record, self.root);
                let workflow = self.workflow.get_or_insert_with(workflow);
                self.root.get_or_insert(workflow.id);
                workflow
            }
            _ => {
                let worker = role
                    .package()
                    .cloned()
                    .map(Role::Worker)
                    .filter(|worker| worker != role);
                let parent = self.session(record, &worker.unwrap_or(Role::Lead)).id;
                self.sessions
                    .entry(role.clone())
                    .or_insert_with(|| conventions::session(record, role, parent))
            }
        };
        // A check's span is created when the check ends, so it can start before its session's span.
        if let Event::CheckFinished(evidence) = &record.event {
            span.started_at_ms = span
                .started_at_ms
                .min(record.at_ms.saturating_sub(evidence.duration_ms));
        }
        span.ended_at_ms = span.ended_at_ms.max(record.at_ms);
        span
    }

    fn charge(&mut self, role: &Role, cost: Cost) {
        if let Some((_, spent)) = self.invocations.get_mut(role) {
            *spent += cost;
        }
    }

    fn end_invocation(&mut self, role: &Role, outcome: &AgentOutcome, summary: Option<String>) {
        let at_ms = self
            .sessions
            .get(role)
            .map_or(self.last_at_ms, |session| session.ended_at_ms);
        if let Some(tool) = self.tools.remove(role) {
            self.ended.push(tool.end(at_ms, Some(INTERRUPTED.into())));
        }
        // An agent need not report the results of its calls.
        let error = (*outcome != AgentOutcome::Done).then(|| INTERRUPTED.to_owned());
        let reported = self.reported_tools.remove(role).unwrap_or_default();
        let reported = reported
            .into_values()
            .map(|tool| tool.end(at_ms, error.clone()));
        self.ended.extend(reported);
        let Some((mut span, spent)) = self.invocations.remove(role) else {
            return;
        };
        conventions::set_usage(&mut span, spent);
        if let Some(summary) = summary {
            span.content
                .push((ContentKind::Output, ContentSource::Inline(summary)));
        }
        let error = (*outcome != AgentOutcome::Done).then(|| variant_name(outcome));
        self.ended.push(span.end(at_ms, error));
    }

    /// Ends every open span. The workflow's span gets `error`, unless the verdict is an error too.
    fn end_all(&mut self, error: Option<&str>) {
        let Some(mut workflow) = self.workflow.take() else {
            return;
        };
        let at_ms = self.last_at_ms;
        for call in mem::take(&mut self.calls).into_values() {
            self.ended.push(call.end(at_ms, Some(INTERRUPTED.into())));
        }
        let roles: Vec<Role> = self.sessions.keys().cloned().collect();
        for role in roles {
            self.end_invocation(&role, &AgentOutcome::Interrupted, None);
        }
        let run = &self.run;
        let statuses = run.package_statuses();
        for (role, mut span) in mem::take(&mut self.sessions) {
            let status = match &role {
                Role::Worker(package) => Some(statuses[run.plan().index_of(package)]),
                _ => None,
            };
            span.error = conventions::finish_session(&mut span, session_cost(run, &role), status);
            self.ended.push(span);
        }
        let error = conventions::finish_workflow(&mut workflow, run).or(error.map(str::to_owned));
        self.ended.push(workflow.end(at_ms, error));
    }
}

fn session_cost(run: &Run, role: &Role) -> Cost {
    if *role != Role::SharedWorker {
        return run.cost_of(role);
    }
    // This session works on every package, and its costs are recorded under those packages.
    let packages = run.plan().packages.keys();
    packages
        .map(|id| run.cost_of(&Role::Worker(id.clone())))
        .sum()
}
