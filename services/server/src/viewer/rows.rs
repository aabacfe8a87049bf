//! Summarizes each event as one short row of the page's event list.

use ropewalk_render::describe_event;
use ropewalk_runs::StoredRun;
use ropewalk_topology::agent::AgentEvent;
use ropewalk_topology::{
    AgentOutcome, CallOutcome, CheckStatus, Event, Evidence, Expect, Judgement, Run, Verdict,
};
use serde::Serialize;

use super::index::LogIndex;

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

/// Returns the rows of the events after the first `known_events`.
pub fn after(stored: &StoredRun, index: &LogIndex, known_events: usize) -> Vec<EventRow> {
    let resumptions = &index.timeline.resumptions;
    let mut rows = Vec::new();
    for (position, record) in stored.records.iter().enumerate().skip(known_events) {
        let mut severity = severity(&stored.run, &record.event);
        let mut description = describe_event(&stored.run, &record.event);
        if let Ok(found) =
            resumptions.binary_search_by_key(&position, |resumption| resumption.event)
        {
            let cause = if resumptions[found].is_after_crash {
                "a crash"
            } else {
                "a stop"
            };
            severity = Severity::Warning;
            description = format!("resumed after {cause}: {description}");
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

fn severity(run: &Run, event: &Event) -> Severity {
    let check_severity = |status| match status {
        CheckStatus::Green => Severity::Good,
        CheckStatus::Red => Severity::Bad,
        CheckStatus::Unknown => Severity::Warning,
    };
    match event {
        Event::CheckFinished(evidence) if is_expected_failure(run, evidence) => Severity::Plain,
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
fn is_expected_failure(run: &Run, evidence: &Evidence) -> bool {
    let check = run.plan().checks.get(&evidence.check);
    let is_fail_to_pass = check.is_some_and(|check| check.expect == Expect::FailToPass);
    let tree_without_fix = run
        .merged()
        .and_then(|merged| merged.before.get(&evidence.check));
    let lacks_fix = evidence.tree == run.base().tree || tree_without_fix == Some(&evidence.tree);
    evidence.ran_and_failed() && is_fail_to_pass && lacks_fix
}
