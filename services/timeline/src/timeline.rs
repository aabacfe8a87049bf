//! Groups a run's events into spans: one for each attempt, consultation and check.

use std::collections::HashMap;
use std::fmt;

use ropewalk_topology::{
    AgentOutcome, CheckId, Cost, Event, EventRecord, PackageId, Role, Run, TreeId,
};

use crate::clock::{Clock, Resumption};
use crate::failures::{FailureTracker, TimelineFailure};
use crate::spending::Spending;

/// The history of one run, built one record at a time.
#[derive(Debug, Clone, Default)]
pub struct Timeline {
    /// One entry for each record, in the order of the log.
    pub events: Vec<EventTime>,
    /// The spans, in the order in which they started.
    pub spans: Vec<TimelineSpan>,
    /// Each time that the run was resumed, earliest first.
    pub resumptions: Vec<Resumption>,
    /// The run's cost by model and over time.
    pub spending: Spending,
    clock: Clock,
    failures: FailureTracker,
    /// The index of each role's latest attempt or consultation.
    latest_agent_spans: HashMap<Role, usize>,
    open_checks: HashMap<(Role, CheckId, TreeId), usize>,
    /// For each role, its latest span if the current supervisor ended that span as interrupted.
    interrupted_spans: HashMap<Role, usize>,
}

/// Where an event lies on the timeline.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct EventTime {
    /// The run's clock when the event was recorded. A later event can lower this, if it shows that
    /// the supervisor was suspended or had exited by then.
    pub clock_ms: u64,
    /// The index of the span that the event belongs to, if it belongs to one.
    pub span: Option<usize>,
}

/// A period during which an agent or a check ran.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TimelineSpan {
    /// The role that recorded the span's events.
    pub role: Role,
    /// What was running.
    pub activity: Activity,
    /// The run's clock when the span started.
    pub from_ms: u64,
    /// The run's clock when the span ended, or `None` while it is open. If the supervisor exits,
    /// the span ends at that time, even if its end is recorded later. The built-in agent's span
    /// opens again when the next supervisor continues its attempt.
    pub to_ms: Option<u64>,
    /// The position of the event that started the span.
    pub start_event: usize,
    /// The position of the event that ended the span, if the log has one.
    pub end_event: Option<usize>,
    /// The position of the last event that accepted or rejected the span's work.
    pub decision_event: Option<usize>,
    /// The cost of the span's model calls, and any cost that its agent reported.
    pub cost: Cost,
    /// Whether this is the attempt of a candidate that was chosen.
    pub is_chosen: bool,
}

/// What ran during a span.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Activity {
    /// An agent that works on a package. The number counts the role's launches, from 1.
    Attempt(u32),
    /// A read-only agent, such as the planner or a reviewer.
    Consultation,
    /// One run of a check.
    Check(CheckId),
}

impl fmt::Display for Activity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Attempt(number) => write!(f, "attempt {number}"),
            Self::Consultation => f.write_str("consultation"),
            Self::Check(check) => write!(f, "check {check}"),
        }
    }
}

impl Timeline {
    /// Builds the timeline of a whole log.
    pub fn from_records(records: &[EventRecord]) -> Self {
        let mut timeline = Self::default();
        for record in records {
            timeline.add(record);
        }
        timeline
    }

    /// Adds the next record of the log.
    pub fn add(&mut self, record: &EventRecord) {
        let position = self.events.len();
        let role = record.role();
        let mut resumption = self.clock.advance(position, record);
        let clock_ms = self.clock.time_of(record);
        self.lower_times_to(clock_ms);
        if let Some(resumption) = &mut resumption {
            resumption.cut_off = self.unfinished_spans();
        }
        let span = self.update_spans(&role, &record.event);
        for (charged_span, cost) in self.spending.add(&record.event, span, clock_ms) {
            self.spans[charged_span].cost += cost;
        }
        self.failures
            .add(position, &role, &record.event, resumption.as_ref());
        self.resumptions.extend(resumption);
        self.events.push(EventTime { clock_ms, span });
    }

    /// Returns whether the latest supervisor has recorded no stop. Unless it is still running, it
    /// has then crashed or been killed.
    pub fn lacks_orderly_stop(&self) -> bool {
        self.clock.lacks_orderly_stop()
    }

    /// Returns the indices of the spans that the latest supervisor has not finished: those that are
    /// open, and those that it interrupted when it was told to stop.
    pub fn unfinished_spans(&self) -> Vec<usize> {
        let is_unfinished = |&index: &usize| {
            let span = &self.spans[index];
            span.to_ms.is_none() || self.interrupted_spans.get(&span.role) == Some(&index)
        };
        (0..self.spans.len()).filter(is_unfinished).collect()
    }

    /// Returns the earliest failure that the run did not recover from, because that one explains
    /// the outcome. If the run recovered from every failure, returns the earliest of them.
    pub fn earliest_failure(&self, run: &Run) -> Option<TimelineFailure> {
        self.failures.earliest(run)
    }

    /// Corrects the times that are later than `clock_ms`. They included a time in which no
    /// supervisor was working, which the log reveals only afterwards.
    fn lower_times_to(&mut self, clock_ms: u64) {
        if self
            .events
            .last()
            .is_none_or(|last| last.clock_ms <= clock_ms)
        {
            return;
        }
        let event_times = self.events.iter_mut().map(|event| &mut event.clock_ms);
        let span_times = self
            .spans
            .iter_mut()
            .flat_map(|span| span.to_ms.iter_mut().chain([&mut span.from_ms]));
        let cost_times = self.spending.totals.iter_mut().map(|(time, _)| time);
        for time in event_times.chain(span_times).chain(cost_times) {
            *time = clock_ms.min(*time);
        }
    }

    /// Opens or closes the spans that the event affects, and returns the span that it belongs to.
    fn update_spans(&mut self, role: &Role, event: &Event) -> Option<usize> {
        let position = self.events.len();
        let latest = self.latest_agent_spans.get(role).copied();
        match event {
            Event::RunStarted { .. } | Event::RunFinished => {
                self.open_checks.clear();
                self.interrupted_spans.clear();
                for span in &mut self.spans {
                    span.to_ms.get_or_insert(self.clock.elapsed_ms);
                }
                None
            }
            Event::AttemptStarted { .. } => {
                let number = match latest.map(|span| &self.spans[span].activity) {
                    Some(Activity::Attempt(previous)) => previous + 1,
                    _ => 1,
                };
                Some(self.open_agent_span(role, Activity::Attempt(number)))
            }
            Event::ConsultationStarted { .. } => {
                Some(self.open_agent_span(role, Activity::Consultation))
            }
            Event::AttemptEnded { outcome, .. } | Event::ConsultationEnded { outcome, .. } => {
                let span = latest?;
                if *outcome == AgentOutcome::Interrupted && self.spans[span].to_ms.is_none() {
                    self.interrupted_spans.insert(role.clone(), span);
                }
                self.close(span);
                latest
            }
            Event::Agent(_) => {
                let span = latest.filter(|&span| self.spans[span].end_event.is_none())?;
                self.spans[span].to_ms = None;
                Some(span)
            }
            Event::CandidateChosen { number, .. } => {
                let candidate = Role::Candidate(role.package()?.clone(), *number);
                let span = *self.latest_agent_spans.get(&candidate)?;
                self.spans[span].is_chosen = true;
                None
            }
            Event::CheckStarted { check, tree } => {
                let span = self.open(role, Activity::Check(check.clone()));
                self.open_checks
                    .insert((role.clone(), check.clone(), tree.clone()), span);
                Some(span)
            }
            Event::CheckStopped { check, tree } => {
                let key = (role.clone(), check.clone(), tree.clone());
                let span = self.open_checks.remove(&key)?;
                self.close(span);
                Some(span)
            }
            Event::CheckFinished(evidence) => {
                let key = (role.clone(), evidence.check.clone(), evidence.tree.clone());
                let span = match self.open_checks.remove(&key) {
                    Some(span) => span,
                    None => self.open(role, Activity::Check(evidence.check.clone())),
                };
                // The check may have waited for a slot after its start was recorded.
                self.spans[span].from_ms =
                    self.clock.elapsed_ms.saturating_sub(evidence.duration_ms);
                self.close(span);
                Some(span)
            }
            Event::AttemptFailed { .. }
            | Event::AttemptVoided
            | Event::ChangeAccepted
            | Event::PackagePassed
            | Event::AnswerRefused { .. }
            | Event::PlanDrafted { .. }
            | Event::DirectiveGiven(_)
            | Event::ReviewGiven(_)
            | Event::CandidatesCompared(_)
            | Event::JudgeRuled { .. } => {
                self.spans[latest?].decision_event = Some(position);
                latest
            }
            Event::CallEnded(call) => self.spending.span_of(call.call),
            _ => {
                for package in packages_sent_back(event) {
                    let worker = Role::Worker(package.clone());
                    if let Some(&span) = self.latest_agent_spans.get(&worker) {
                        self.spans[span].decision_event = Some(position);
                    }
                }
                latest.filter(|&span| self.spans[span].end_event.is_none())
            }
        }
    }

    fn open_agent_span(&mut self, role: &Role, activity: Activity) -> usize {
        let span = self.open(role, activity);
        self.latest_agent_spans.insert(role.clone(), span);
        self.interrupted_spans.remove(role);
        span
    }

    fn open(&mut self, role: &Role, activity: Activity) -> usize {
        self.spans.push(TimelineSpan {
            role: role.clone(),
            activity,
            from_ms: self.clock.elapsed_ms,
            to_ms: None,
            start_event: self.events.len(),
            end_event: None,
            decision_event: None,
            cost: Cost::ZERO,
            is_chosen: false,
        });
        self.spans.len() - 1
    }

    fn close(&mut self, span: usize) {
        let span = &mut self.spans[span];
        span.to_ms.get_or_insert(self.clock.elapsed_ms);
        span.end_event = Some(self.events.len());
    }
}

/// Returns the packages that had passed and that this event sends back.
fn packages_sent_back(event: &Event) -> Vec<&PackageId> {
    match event {
        Event::PackagesSentBack { blamed } => blamed.iter().map(|blame| &blame.package).collect(),
        Event::ConflictOrdered { conflict } => vec![&conflict.later],
        _ => Vec::new(),
    }
}
