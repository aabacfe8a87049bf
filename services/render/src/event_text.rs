//! Describes each event of a run in one line of text.

use ropewalk_topology::agent::{AgentEvent, AgentSessionEnd};
use ropewalk_topology::gate::{PackageConflict, RejectedPackage};
use ropewalk_topology::{
    Assessment, CallEnded, CallOutcome, CandidateComparison, CaptureResult, CheckStatus, Event,
    EventRecord, Evidence, Judgement, PackageId, RepoPath, Run, TranscriptEntry, TreeId, text,
};

use crate::escape::escape_line;
use crate::time::{duration, timestamp};

/// Formats a record as a line of `ropewalk log`: the time since the run was created, the role, and
/// a description of the event. The line is escaped and ends with a line feed.
pub fn log_line(run: &Run, record: &EventRecord) -> String {
    let elapsed = duration(record.at_ms.saturating_sub(run.created_at_ms()));
    format!(
        "{elapsed:>7}  {:<20} {}\n",
        record.role(),
        escape_line(describe_event(run, &record.event))
    )
}

/// Returns whether the progress output should have a line for this event.
pub fn is_shown_in_progress(event: &Event) -> bool {
    if let Event::Agent(step) = event {
        return matches!(
            step,
            AgentEvent::ActionProposed { .. } | AgentEvent::ActionDenied { .. }
        );
    }
    !matches!(
        event,
        Event::RunCreated(_)
            | Event::RunStarted { .. }
            | Event::UsageReported { .. }
            | Event::CostReported { .. }
            | Event::Transcript(_)
            | Event::McpToolsPinned { .. }
            | Event::McpCallEnded { error: None, .. }
            | Event::CallStarted(_)
            | Event::CallEnded(CallEnded { pause_ms: None, .. })
            | Event::ConsultationEnded { .. }
            | Event::AttemptEnded { .. }
            | Event::ConversationSaved(_)
            | Event::ChangeAccepted
            | Event::CheckStarted { .. }
            | Event::CheckStopped { .. }
            | Event::PublishStarted { .. }
            | Event::RunFinished
    )
}

/// Explains why a model call with this outcome has paused all of the run's model calls.
pub fn pause_reason(outcome: CallOutcome) -> String {
    match outcome {
        CallOutcome::Refused { status: 429 } => {
            "the provider's rate limit is reached (HTTP 429)".to_owned()
        }
        CallOutcome::Refused {
            status: status @ 400..,
        } => {
            format!("the provider is overloaded (HTTP {status})")
        }
        CallOutcome::NotSent => "the provider cannot be reached".to_owned(),
        _ => "the provider did not finish its reply".to_owned(),
    }
}

/// Describes an event. The text can quote untrusted input, and is not escaped.
pub fn describe_event(run: &Run, event: &Event) -> String {
    match event {
        Event::RunCreated(validated) => {
            format!(
                "validated {} on {:.10}",
                text::count(validated.plan.packages.len(), "package"),
                validated.base.commit
            )
        }
        Event::RunStarted { isolation, .. } => format!("started, with isolation: {isolation}"),
        Event::NoticeGiven { text } => format!("note: {text}"),
        Event::WorkerPanicked { package, message } => {
            format!("the worker of {package} panicked: {message}")
        }
        Event::RunInterrupted => "interrupted".to_owned(),
        Event::SupervisorLost { last_seen_at_ms } => format!(
            "the supervisor had exited without recording why; it was last seen at {}",
            timestamp(*last_seen_at_ms)
        ),
        Event::SupervisorPaused { paused_ms } => {
            format!(
                "was paused for {} s, which counts toward no timeout",
                paused_ms / 1000
            )
        }
        Event::RunCancelled => "cancelled by the user".to_owned(),
        Event::RunHalted { cause, .. } => format!("halted: {cause}"),
        Event::LimitsAmended {
            usd_micros,
            attempts,
        } => {
            format!(
                "the user set the limits to {usd_micros} and {}",
                text::count(*attempts as usize, "attempt")
            )
        }
        Event::HostsGranted { hosts, .. } => {
            format!(
                "the user let the run reach {}",
                text::list(hosts, usize::MAX)
            )
        }
        Event::RiskApproved { .. } => {
            "the operator approved the result, which exceeds its risk class".to_owned()
        }
        Event::ChecksReopened { checks } => {
            format!(
                "the user asked for these checks to run again: {}",
                text::list(checks, 10)
            )
        }
        Event::AllowlistAmended { package, paths, .. } if paths.is_empty() => {
            format!("the user accepted the conflict markers in the change of {package}")
        }
        Event::AllowlistAmended { package, paths, .. } => {
            format!("the user let {package} write {}", text::list(paths, 10))
        }
        Event::QuestionAnswered {
            package,
            answer,
            paths,
            ..
        } => describe_answer(package, answer, paths),
        Event::MessageSent(message) => {
            let restart = if message.restart {
                " to start again"
            } else {
                ""
            };
            format!(
                "the user told {}{restart}: {}",
                message.package, message.text
            )
        }
        Event::ChangeSubmitted { package, change } => {
            let paths = text::list(change.paths.iter().map(|changed| &changed.path), 5);
            format!("the user edited {package} by hand; its change is to {paths}")
        }
        Event::PackageCancelled { package } => format!("the user cancelled {package}"),
        Event::PackagesDropped { packages } => {
            format!("the user dropped {}", text::list(packages, 10))
        }
        Event::OptionalPackagesDropped { packages } => {
            format!("going on without the optional {}", text::list(packages, 10))
        }
        Event::PackagesReopened { packages } => {
            format!(
                "reopened {} at the user's request",
                text::list(packages, 10)
            )
        }
        Event::FeedbackRouted { packages } => {
            format!("gave the feedback to {}", text::list(packages, 10))
        }
        Event::ConversationInherited { .. } => {
            "continues its conversation from an earlier run".to_owned()
        }
        Event::PublishStarted { branch, signed } => match signed {
            Some(signed) => format!("publishing {branch}, signed as {:.10}", signed.commit),
            None => format!("publishing {branch}"),
        },
        Event::RunFinished => "finished".to_owned(),

        Event::AttemptStarted { start, agent, .. } => match agent {
            Some(agent) => format!("attempt started on {start:.10}, by {agent}"),
            None => format!("attempt started on {start:.10}"),
        },
        Event::UsageReported { cost, .. } | Event::CostReported { cost } => {
            format!(
                "reported {cost} for {} tokens in and {} out",
                cost.input_tokens, cost.output_tokens
            )
        }
        Event::AttemptEnded {
            outcome: ending,
            capture,
            ..
        } => format!("{ending}; {}", describe_capture(capture)),
        Event::WritesRefused { paths } => {
            format!("the sandbox refused writes to {}", text::list(paths, 5))
        }
        Event::ConversationSaved(_) => "saved the conversation for a later launch".to_owned(),
        Event::ChangeAccepted => "the change stays within its allowlist".to_owned(),
        Event::AttemptVoided => "attempt interrupted; it does not count".to_owned(),
        Event::AttemptFailed { failure, .. } if failure.question.is_some() => {
            format!(
                "waiting for `ropewalk approve {} --answer TEXT`; {}",
                run.id().short(),
                failure.detail
            )
        }
        Event::AttemptFailed { failure, .. } => format!("attempt failed: {}", failure.detail),
        Event::PackageBlocked { conflict } => {
            format!(
                "waiting for the gate: the changes to {} do not merge",
                conflict.path
            )
        }
        Event::PackagePassed => "passed".to_owned(),
        Event::HandedOver(handover) => {
            format!("took over from {} at {:.10}", handover.from, handover.state)
        }
        Event::CandidatesOpened => "candidates started".to_owned(),
        Event::CandidateChosen { number, results } => {
            let count = |status| results.iter().filter(|result| **result == status).count();
            let passed = count(Assessment::Pass);
            let failed = count(Assessment::Fail);
            let unknown = count(Assessment::Unknown);
            format!("chose candidate {number}; {passed} passed, {failed} failed, {unknown} unknown")
        }
        Event::ReviewSettled {
            failure: Some(failure),
            continues,
            ..
        } => {
            let next = if *continues { " and made again" } else { "" };
            format!("the revision is discarded{next}: {}", failure.detail)
        }
        Event::ReviewSettled { adopted: true, .. } => {
            "the revision replaces the original".to_owned()
        }
        Event::ReviewSettled { adopted: false, .. } => "the change is kept as it is".to_owned(),
        Event::CandidatesCompared(comparison) => describe_comparison(comparison),

        Event::ConsultationStarted { commit, .. } => format!("reading {commit:.10}"),
        Event::ConsultationEnded {
            outcome: ending, ..
        } => ending.to_string(),
        Event::AnswerRefused { reason: fault } => format!("answer refused: {fault}"),
        Event::PlanDrafted { plan, .. } => {
            format!("drafted {}", text::list(plan.packages.keys(), 10))
        }
        Event::DirectiveGiven(directive) if directive.called.is_empty() => {
            "called no package".to_owned()
        }
        Event::DirectiveGiven(directive) => format!("called {}", text::list(&directive.called, 10)),
        Event::ReviewGiven(opinion) | Event::JudgeRuled(Judgement { opinion, .. }) => {
            let decision = if opinion.accepts {
                "accepts"
            } else {
                "rejects"
            };
            match text::first_line(&opinion.reasons, 200) {
                reasons if reasons.is_empty() => decision.to_owned(),
                reasons => format!("{decision}: {reasons}"),
            }
        }

        Event::LessonsInjected { lessons } => {
            let ids = lessons.iter().map(|lesson| format!("{:.8}", lesson.id));
            format!(
                "served {}: {}",
                text::count(lessons.len(), "lesson"),
                text::list(ids, 5)
            )
        }

        Event::Transcript(entry) => describe_transcript_entry(entry),
        Event::McpToolsPinned { server, tools } => match tools[..] {
            [] => format!("the MCP server {server} offers no tool"),
            _ => {
                let names = text::list(tools.iter().map(|tool| &tool.name), 10);
                format!("the MCP server {server} offers {names}")
            }
        },
        Event::McpCallStarted { title, .. } => format!("calls {title}"),
        Event::McpCallEnded {
            tool,
            error,
            duration_ms,
            ..
        } => match error {
            None => format!("{tool} answered in {}", duration(*duration_ms)),
            Some(code) => format!("{tool} failed with {code} in {}", duration(*duration_ms)),
        },
        Event::CallStarted(call) => format!("calling {}", call.model),
        Event::CallEnded(call) => describe_call(call),

        Event::CheckStarted { check, tree } => {
            format!("check {check} started on {}", tree_name(run, tree))
        }
        Event::CheckFinished(evidence) => describe_evidence(run, evidence),
        Event::CheckStopped { check, tree } => format!(
            "check {check} was stopped on {}, because its result is not needed",
            tree_name(run, tree)
        ),

        Event::BisectionStepped {
            check,
            packages,
            last,
            status: colour,
        } => {
            let colour = match colour {
                CheckStatus::Green => "green",
                CheckStatus::Red => "red",
                CheckStatus::Unknown => "unknown",
            };
            let last = last
                .as_ref()
                .map(|last| format!(", up to {last}"))
                .unwrap_or_default();
            format!(
                "bisecting: {check} is {colour} with {}{last}",
                text::count(*packages, "package")
            )
        }
        Event::PackagesSentBack { blamed } => text::list(blamed.iter().map(describe_rejection), 10),
        Event::ConflictOrdered { conflict } => describe_conflict(conflict),
        Event::GateClosed { merged: None } => {
            "nothing passed, so there is nothing to merge".to_owned()
        }
        Event::GateClosed {
            merged: Some(merged),
        } => {
            format!(
                "merged {} as {:.10}",
                text::count(merged.packages.len(), "package"),
                merged.result.commit
            )
        }
        Event::Agent(event) => describe_agent_event(event),
        Event::VerdictGiven(evaluation) => format!("verdict: {}", evaluation.verdict),
    }
}

fn describe_answer(package: &PackageId, answer: &str, paths: &[RepoPath]) -> String {
    match (text::list(paths, 10).as_str(), answer) {
        ("", "") => format!("the user approved what {package} asked, with no answer"),
        ("", answer) => format!("the user answered {package}: {answer}"),
        (paths, "") => format!("the user let {package} write {paths}, with no answer"),
        (paths, answer) => format!("the user let {package} write {paths}, and answered: {answer}"),
    }
}

fn describe_transcript_entry(entry: &TranscriptEntry) -> String {
    let label = match entry {
        TranscriptEntry::Message { .. } => "said",
        TranscriptEntry::Reasoning { .. } => "thought",
        TranscriptEntry::ToolCall { .. } => "tool",
        TranscriptEntry::ToolResult { is_error: true, .. } => "the tool failed",
        TranscriptEntry::ToolResult { .. } => "the tool ended",
        TranscriptEntry::Notice { .. } => "note",
    };
    match entry.text().trim().lines().next() {
        Some(line) => format!("{label}: {line}"),
        None => label.to_owned(),
    }
}

fn describe_call(call: &CallEnded) -> String {
    let CallEnded {
        model,
        cost,
        latency_ms,
        ..
    } = call;
    if let Some(pause_ms) = call.pause_ms {
        return format!(
            "{}, so all calls wait {}",
            pause_reason(call.outcome),
            duration(pause_ms)
        );
    }
    match call.outcome {
        CallOutcome::Answered => format!(
            "{model} took {} tokens and gave {} in {latency_ms} ms, for {cost}",
            call.tokens.all_input(),
            call.tokens.all_output()
        ),
        CallOutcome::UsageMissing => {
            format!("{model} did not report its token usage, so the call costs {cost}")
        }
        CallOutcome::Refused { status } => {
            format!("the call to {model} was refused with status {status}")
        }
        CallOutcome::NotSent => format!("the call to {model} did not reach its provider"),
    }
}

fn describe_conflict(conflict: &PackageConflict) -> String {
    let PackageConflict {
        earlier,
        later,
        path,
    } = conflict;
    if earlier.is_empty() {
        return format!("{later} is redone, because its change to {path} no longer applies");
    }
    let earlier = text::list(earlier, 5);
    format!("{later} is redone after {earlier}, because their changes to {path} conflict")
}

fn describe_agent_event(event: &AgentEvent) -> String {
    match event {
        AgentEvent::AgentPrompted(prompt) => {
            let context = if prompt.carried.is_some() {
                ", which keeps its context"
            } else {
                ""
            };
            format!("prompted {}{context}", prompt.model)
        }
        AgentEvent::ContextBuilt(layout) => format!(
            "built a context of about {} tokens; {} of its {} are as before",
            layout.estimated_tokens,
            layout.kept,
            text::count(layout.kept + layout.items.len(), "item")
        ),
        AgentEvent::ModelReplied { actions, .. } => {
            format!("the model proposes {}", text::count(*actions, "action"))
        }
        AgentEvent::AgentReminded { .. } => "reminded to act".to_owned(),
        AgentEvent::ActionProposed { key, action, .. } => format!("action {key}: {action}"),
        AgentEvent::ActionValidated { key } => format!("action {key} is valid"),
        AgentEvent::ActionAuthorized { key, writes: None } => format!("action {key} is allowed"),
        AgentEvent::ActionAuthorized {
            key,
            writes: Some(path),
        } => format!("action {key} may write {path}"),
        AgentEvent::ActionDenied {
            key,
            violation: Some(violation),
            ..
        } => {
            format!("action {key} denied: {violation}")
        }
        AgentEvent::ActionDenied { key, code, .. } => format!("action {key} denied: {code}"),
        AgentEvent::EffectIntended { key, .. } => format!("action {key} meets its preconditions"),
        AgentEvent::EffectApplied { key, snapshot } => {
            format!("action {key} made {:.10}", snapshot.commit)
        }
        AgentEvent::ActionObserved(observed) => match observed.error {
            None => format!("action {} is done", observed.key),
            Some(code) => format!("action {} was not done: {code}", observed.key),
        },
        AgentEvent::AgentConcluded {
            conclusion: AgentSessionEnd::Stopped(stop),
        } => stop.to_string(),
        AgentEvent::AgentConcluded { .. } => "the reply is its answer".to_owned(),
    }
}

fn describe_evidence(run: &Run, evidence: &Evidence) -> String {
    let tree = tree_name(run, &evidence.tree);
    let time = duration(evidence.duration_ms);
    match (&evidence.reused_from, evidence.only.len()) {
        (Some(earlier), _) => format!("{evidence} on {tree} in run {}", earlier.short()),
        (None, 0) if evidence.is_advisory => {
            format!("{evidence} on {tree} in {time}, for the agent only")
        }
        (None, 0) => format!("{evidence} on {tree} in {time}"),
        (None, count) => format!(
            "{evidence} on {tree} in {time}, with only {}",
            text::count(count, "test")
        ),
    }
}

fn tree_name(run: &Run, tree: &TreeId) -> String {
    if *tree == run.base().tree {
        "the base".to_owned()
    } else {
        format!("tree {tree:.10}")
    }
}

fn describe_rejection(blame: &RejectedPackage) -> String {
    let detail = &blame.failure.detail;
    if blame.undoes_revision {
        format!("undid the revision of {}: {detail}", blame.package)
    } else {
        format!("sent {} back: {detail}", blame.package)
    }
}

fn describe_comparison(comparison: &CandidateComparison) -> String {
    let reasons = text::first_line(&comparison.reasons, 200);
    let Some(preferred) = comparison.preferred else {
        return format!("prefers no candidate: {reasons}");
    };
    let labelled = CandidateComparison::labels().zip(&comparison.shown);
    let labels = labelled.map(|(label, number)| format!("{label} is {number}"));
    format!(
        "prefers candidate {preferred} ({}): {reasons}",
        text::list(labels, 10)
    )
}

fn describe_capture(capture: &CaptureResult) -> String {
    match capture {
        CaptureResult::Nothing => "no change".to_owned(),
        CaptureResult::Change(change) => {
            let paths = text::list(change.paths.iter().map(|changed| &changed.path), 5);
            format!("captured {paths} as {:.10}", change.snapshot.commit)
        }
        CaptureResult::Secret { name, path } => {
            format!("{path} held the secret {name}, so nothing was kept")
        }
        CaptureResult::Submodule { paths, .. } => {
            format!("kept {} as a patch", text::list(paths, 5))
        }
        CaptureResult::Refused { cause } => cause.clone(),
    }
}
