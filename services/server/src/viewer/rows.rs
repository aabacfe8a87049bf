//! Summarizes each event as one short row of the page's event list.

use ropewalk_render::{describe_event, duration};
use ropewalk_runs::StoredRun;
use ropewalk_timeline::{Resumption, Timeline};
use ropewalk_topology::agent::AgentEvent;
use ropewalk_topology::{
    AgentOutcome, CallOutcome, CheckStatus, Event, EventRecord, Evidence, Expect, Judgement, Role,
    Run, Verdict, text,
};
use serde::Serialize;

use super::index::LogIndex;

/// The most attempts and checks that the row of a resumption names.
const MAX_CUT_OFF_LISTED: usize = 8;

/// An event's time on the run's clock, its lane, its span, its category, its severity and its
/// description. This is serialized as an array, because a long log has very many rows.
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct EventRow(u64, usize, Option<usize>, EventCategory, Severity, String);

/// The page keeps these categories apart, because an event of one never implies an event of
/// another. For example, a proposal does not mean that anything changed.
#[derive(Clone, Copy, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
enum EventCategory {
    /// Something that a model said or asked to do.
    Proposal,
    /// Something that Ropewalk allowed, denied, accepted or rejected.
    Decision,
    /// A change to files or branches.
    Effect,
    /// The observed result of a check or an action.
    Evidence,
    /// A call to a model, or its cost.
    Call,
    /// A request from the user.
    User,
    /// Any other event.
    Progress,
}

/// Determines the colour of an event on the page.
#[derive(Clone, Copy, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
enum Severity {
    Good,
    Bad,
    Warning,
    Plain,
}

/// Returns the position of the first row that a page with `known_events` rows has to be sent.
///
/// A few events change the rows before them. The gate's result shows which failures of a proof were
/// intended, and the others show that some time did not count.
pub fn first_outdated(records: &[EventRecord], known_events: usize) -> usize {
    let changes_earlier_rows = |record: &EventRecord| {
        matches!(
            record.event,
            Event::GateClosed { .. }
                | Event::RunStarted { .. }
                | Event::SupervisorLost { .. }
                | Event::SupervisorPaused { .. }
        )
    };
    match records.get(known_events..) {
        Some(new_records) if !new_records.iter().any(changes_earlier_rows) => known_events,
        _ => 0,
    }
}

/// Returns the rows of the events from the position `first` on.
pub fn starting_at(stored: &StoredRun, index: &LogIndex, first: usize) -> Vec<EventRow> {
    let resumptions = &index.timeline.resumptions;
    let mut rows = Vec::new();
    for (position, record) in stored.records.iter().enumerate().skip(first) {
        let mut severity = severity(&stored.run, record);
        let mut description = describe_event(&stored.run, &record.event);
        if let Ok(found) =
            resumptions.binary_search_by_key(&position, |resumption| resumption.event)
        {
            severity = Severity::Warning;
            description = describe_resumption(&index.timeline, &resumptions[found]);
        }
        let time = index.timeline.events[position];
        let lane = index.lane_of[&record.role()];
        rows.push(EventRow(
            time.clock_ms,
            lane,
            time.span,
            category(&record.event),
            severity,
            description,
        ));
    }
    rows
}

fn describe_resumption(timeline: &Timeline, resumption: &Resumption) -> String {
    let cause = if resumption.is_after_crash {
        "a crash"
    } else {
        "a stop"
    };
    if resumption.cut_off.is_empty() {
        return format!("resumed after {cause}");
    }
    let stopped_ms = timeline.events[resumption.event].clock_ms;
    let cut_off = resumption.cut_off.iter().map(|&span| {
        let span = &timeline.spans[span];
        let owner = match &span.role {
            Role::Worker(package) => format!("package {package}"),
            Role::Candidate(package, number) => format!("candidate {number} of package {package}"),
            Role::Comparer(package) => format!("the comparer of package {package}"),
            Role::Reviewer(package) => format!("the reviewer of package {package}"),
            Role::Reviser(package) => format!("the reviser of package {package}"),
            role => format!("the {role}"),
        };
        let elapsed = duration(stopped_ms.saturating_sub(span.from_ms));
        format!("{} of {owner} after {elapsed}", span.activity)
    });
    format!(
        "resumed after {cause}, which had cut off {}",
        text::list(cut_off, MAX_CUT_OFF_LISTED)
    )
}

fn category(event: &Event) -> EventCategory {
    use AgentEvent::*;
    match event {
        _ if event.is_user_request() => EventCategory::User,
        Event::Agent(ModelReplied { .. } | ActionProposed { .. })
        | Event::Transcript(_)
        | Event::PlanDrafted { .. }
        | Event::DirectiveGiven(_)
        | Event::ReviewGiven(_)
        | Event::CandidatesCompared(_)
        | Event::JudgeRuled { .. } => EventCategory::Proposal,
        Event::Agent(ActionValidated { .. } | ActionAuthorized { .. } | ActionDenied { .. })
        | Event::RunCreated(_)
        | Event::WritesRefused { .. }
        | Event::ChangeAccepted
        | Event::AttemptVoided
        | Event::AttemptFailed { .. }
        | Event::PackagePassed
        | Event::CandidateChosen { .. }
        | Event::ReviewSettled { .. }
        | Event::AnswerRefused { .. }
        | Event::PackagesSentBack { .. }
        | Event::ConflictOrdered { .. }
        | Event::VerdictGiven(_) => EventCategory::Decision,
        Event::Agent(EffectIntended { .. } | EffectApplied { .. })
        | Event::AttemptEnded { .. }
        | Event::GateClosed { .. }
        | Event::PublishStarted { .. } => EventCategory::Effect,
        Event::Agent(ActionObserved(_))
        | Event::CheckFinished(_)
        | Event::BisectionStepped { .. } => EventCategory::Evidence,
        Event::Agent(ContextBuilt(_))
        | Event::CallStarted(_)
        | Event::CallEnded(_)
        | Event::UsageReported { .. }
        | Event::CostReported { .. } => EventCategory::Call,
        _ => EventCategory::Progress,
    }
}

fn severity(run: &Run, record: &EventRecord) -> Severity {
    let check_severity = |status| match status {
        CheckStatus::Green => Severity::Good,
        CheckStatus::Red => Severity::Bad,
        CheckStatus::Unknown => Severity::Warning,
    };
    match &record.event {
        Event::CheckFinished(evidence) if is_intended_failure(run, &record.role(), evidence) => {
            Severity::Plain
        }
        Event::CheckFinished(evidence) => check_severity(evidence.status()),
        Event::BisectionStepped { status: colour, .. } => check_severity(*colour),
        Event::VerdictGiven(evaluation) => match evaluation.verdict {
            Verdict::Verified => Severity::Good,
            Verdict::Failed => Severity::Bad,
            Verdict::Inconclusive | Verdict::Cancelled => Severity::Warning,
        },
        Event::PackagePassed => Severity::Good,
        Event::AttemptFailed { failure, .. } if failure.question.is_some() => Severity::Warning,
        Event::AttemptFailed { .. }
        | Event::PackagesSentBack { .. }
        | Event::RunHalted { .. }
        | Event::WorkerPanicked { .. }
        | Event::AnswerRefused { .. }
        | Event::WritesRefused { .. }
        | Event::Agent(AgentEvent::ActionDenied { .. }) => Severity::Bad,
        Event::AttemptVoided
        | Event::RunInterrupted
        | Event::SupervisorLost { .. }
        | Event::PackageCancelled { .. }
        | Event::RunCancelled
        | Event::NoticeGiven { .. }
        | Event::PackageBlocked { .. }
        | Event::ConflictOrdered { .. } => Severity::Warning,
        Event::AttemptEnded {
            outcome: ending, ..
        }
        | Event::ConsultationEnded {
            outcome: ending, ..
        } if *ending != AgentOutcome::Done => Severity::Warning,
        Event::ReviewGiven(opinion) | Event::JudgeRuled(Judgement { opinion, .. })
            if !opinion.accepts =>
        {
            Severity::Warning
        }
        Event::CallEnded(call) if call.outcome != CallOutcome::Answered => Severity::Warning,
        _ => Severity::Plain,
    }
}

/// Returns whether this is a `fail-to-pass` check that failed on a tree without its fix.
///
/// The log says which tree lacked the fix only once the gate has closed. Until then none of the
/// gate's failures of such a check counts as trouble. If one was, the gate sends a package back.
fn is_intended_failure(run: &Run, role: &Role, evidence: &Evidence) -> bool {
    let Some(check) = run.plan().checks.get(&evidence.check) else {
        return false;
    };
    let has_fix = run.merged().is_some_and(|merged| {
        merged.result.tree == evidence.tree
            && merged.before.get(&evidence.check) != Some(&evidence.tree)
    });
    let lacks_fix = evidence.tree == run.base().tree
        || (*role == Role::MergeGate && !has_fix)
        || (role.package().is_some() && role.package() == check.written_by.as_ref());
    evidence.ran_and_failed() && check.expect == Expect::FailToPass && lacks_fix
}
