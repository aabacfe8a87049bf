//! The name and the attributes of each kind of span.
//!
//! The `gen_ai.*` attributes follow OpenTelemetry's GenAI conventions. Each `finish_*` function
//! sets the attributes that are known only at the end, and returns the span's error, if any.

use ropewalk_topology::agent::{Tool, ToolObservation};
use ropewalk_topology::{
    Agent, CallEnded, CallOutcome, CallStarted, CheckOutcome, CheckStatus, Cost, Digest, Event,
    EventRecord, Evidence, Exit, PackageStatus, Provider, Role, Run, TestSummary, Verdict, text,
};
use serde_json::{Value, json};

use super::span::{ContentKind, ContentSource, Span, SpanEvent, SpanId, SpanKind, variant_name};

/// The error of a span whose end is missing from the log.
pub(super) const INTERRUPTED: &str = "interrupted";
const MAX_MODEL_CHARS: usize = 100;
const MAX_TOOL_NAME_BYTES: usize = 64;

fn operation(name: &str, subject: &str, record: &EventRecord, parent: Option<SpanId>) -> Span {
    let mut span = Span::begin(name, record, parent, format!("{name} {subject}"));
    span.set("gen_ai.operation.name", name);
    span.set("gen_ai.conversation.id", &record.session);
    span
}

pub(super) fn workflow(run: &Run, record: &EventRecord, parent: Option<SpanId>) -> Span {
    let mut span = operation("invoke_workflow", "ropewalk", record, parent);
    span.set("gen_ai.workflow.name", "ropewalk");
    span.set("gen_ai.conversation.id", run.id());
    span.set("ropewalk.base", &run.base().commit);
    span.set("ropewalk.topology", run.plan().topology);
    span.set("ropewalk.bundle", run.bundle());
    if let Some(trial) = run.trial() {
        span.set("ropewalk.experiment", &trial.experiment);
        span.set("ropewalk.arm", &trial.slot.arm);
    }
    span.content.push((
        ContentKind::Input,
        ContentSource::Inline(run.plan().goal.clone()),
    ));
    span
}

pub(super) fn finish_workflow(span: &mut Span, run: &Run) -> Option<String> {
    span.set_cost(run.cost());
    span.set("ropewalk.verdict", run.verdict());
    run.verdict()
        .filter(|verdict| *verdict != Verdict::Verified)
        .map(variant_name)
}

pub(super) fn session(record: &EventRecord, role: &Role, parent: SpanId) -> Span {
    let name = format!("session {role}");
    let mut span = Span::begin(&name, record, Some(parent), name.clone());
    span.set("ropewalk.package", role.package());
    span
}

pub(super) fn finish_session(
    span: &mut Span,
    cost: Cost,
    status: Option<PackageStatus>,
) -> Option<String> {
    span.set_cost(cost);
    span.set("ropewalk.package.state", status.map(PackageStatus::name));
    status?.reason().map(variant_name)
}

pub(super) fn invocation(run: &Run, record: &EventRecord, parent: SpanId, prompt: Digest) -> Span {
    let role = record.role();
    let agent = agent_of(run, &role);
    let name = agent.map_or("command", |(name, _)| name);
    let mut span = operation("invoke_agent", name, record, Some(parent));
    span.set("gen_ai.agent.name", name);
    span.set(
        "gen_ai.provider.name",
        agent
            .and_then(|(_, agent)| provider_of(agent))
            .map(provider_name),
    );
    span.set(
        "gen_ai.request.model",
        agent.and_then(|(_, agent)| agent.model.as_ref()),
    );
    span.set("ropewalk.package", role.package());
    span.content
        .push((ContentKind::Input, ContentSource::Artifact(prompt)));
    span
}

pub(super) fn set_usage(span: &mut Span, cost: Cost) {
    span.set_cost(cost);
    span.set("gen_ai.usage.input_tokens", cost.input_tokens);
    span.set("gen_ai.usage.output_tokens", cost.output_tokens);
}

pub(super) fn call(run: &Run, record: &EventRecord, parent: SpanId, call: &CallStarted) -> Span {
    let provider = agent_of(run, &record.role()).and_then(|(_, agent)| provider_of(agent));
    let name = if provider == Some(Provider::Gemini) {
        "generate_content"
    } else {
        "chat"
    };
    let model = text::first_line(&call.model, MAX_MODEL_CHARS);
    let mut span = operation(name, &model, record, Some(parent));
    span.kind = SpanKind::Client;
    span.set("gen_ai.provider.name", provider.map(provider_name));
    span.set("gen_ai.request.model", model);
    span.set_cost(call.cost_if_lost());
    span
}

pub(super) fn finish_call(span: &mut Span, call: &CallEnded) -> Option<String> {
    span.set_cost(call.cost);
    match call.outcome {
        CallOutcome::Answered => {
            span.set("gen_ai.usage.input_tokens", call.tokens.all_input());
            span.set(
                "gen_ai.usage.cache_read.input_tokens",
                call.tokens.cache_read,
            );
            span.set(
                "gen_ai.usage.cache_write.input_tokens",
                call.tokens.cache_write,
            );
            span.set("gen_ai.usage.output_tokens", call.tokens.all_output());
            span.set("gen_ai.usage.reasoning.output_tokens", call.tokens.thinking);
            None
        }
        CallOutcome::Refused {
            status: status @ 300..,
        } => Some(status.to_string()),
        outcome => Some(variant_name(outcome)),
    }
}

/// `action` starts with the name of the tool. A name that is not a known tool is text from the
/// model, so it must not become an attribute.
pub(super) fn tool(record: &EventRecord, parent: SpanId, key: u64, action: &str) -> Span {
    let name = action
        .split(' ')
        .next()
        .and_then(Tool::named)
        .map_or("unknown", Tool::name);
    let mut span = tool_span(record, parent, name, action);
    span.set("ropewalk.action.key", key);
    span
}

fn tool_span(record: &EventRecord, parent: SpanId, name: &str, action: &str) -> Span {
    let mut span = operation("execute_tool", name, record, Some(parent));
    span.set("gen_ai.tool.name", name);
    span.set("gen_ai.tool.type", "function");
    span.content.push((
        ContentKind::Action,
        ContentSource::Inline(action.to_owned()),
    ));
    span
}

pub(super) fn finish_tool(span: &mut Span, observation: &ToolObservation) -> Option<String> {
    span.content.push((
        ContentKind::ToolResult,
        ContentSource::Artifact(observation.output.digest),
    ));
    observation.error.map(variant_name)
}

/// The span of a tool call that an agent's program has reported. A name that does not look like an
/// identifier is text from the model, so it must not become an attribute.
pub(super) fn reported_tool(record: &EventRecord, parent: SpanId, tool: &str, title: &str) -> Span {
    let is_identifier = (1..=MAX_TOOL_NAME_BYTES).contains(&tool.len())
        && tool
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
    let name = if is_identifier { tool } else { "unknown" };
    tool_span(record, parent, name, title)
}

pub(super) fn finish_reported_tool(
    span: &mut Span,
    is_error: bool,
    result: &str,
) -> Option<String> {
    let result = ContentSource::Inline(result.to_owned());
    span.content.push((ContentKind::ToolResult, result));
    is_error.then(|| "failed".to_owned())
}

/// The span of an agent's message or reasoning, which takes no time.
pub(super) fn message(name: &str, record: &EventRecord, parent: SpanId, text: &str) -> Span {
    let mut span = Span::begin(name, record, Some(parent), name.to_owned());
    let text = ContentSource::Inline(text.to_owned());
    span.content.push((ContentKind::Output, text));
    span
}

pub(super) fn check(run: &Run, record: &EventRecord, parent: SpanId, evidence: &Evidence) -> Span {
    let mut span = Span::begin(
        "check",
        record,
        Some(parent),
        format!("check {}", evidence.check),
    );
    span.started_at_ms = record.at_ms.saturating_sub(evidence.duration_ms);
    span.set("ropewalk.check", &evidence.check);
    span.set("ropewalk.check.tree", &evidence.tree);
    span.set("ropewalk.check.at_base", evidence.tree == run.base().tree);
    span.set("ropewalk.check.colour", evidence.status());
    if let CheckOutcome::Ran(Exit::Code(code)) = evidence.outcome {
        span.set("process.exit.code", code);
    }
    if let TestSummary::Counted {
        passed,
        failed,
        skipped,
        ..
    } = evidence.tests
    {
        span.set("ropewalk.tests.passed", passed);
        span.set("ropewalk.tests.failed", failed);
        span.set("ropewalk.tests.skipped", skipped);
    }
    let status = evidence.status();
    let error = (status != CheckStatus::Green).then(|| variant_name(status));
    span.end(record.at_ms, error)
}

/// Returns the span events for a record that changed the course of the run.
pub(super) fn span_events(record: &EventRecord) -> Vec<SpanEvent> {
    let event = |name: &str, details: &[(&str, Value)]| SpanEvent {
        name: format!("ropewalk.{name}"),
        at_ms: record.at_ms,
        attributes: details
            .iter()
            .map(|(key, value)| (format!("ropewalk.{key}"), value.clone()))
            .collect(),
    };
    match &record.event {
        Event::AttemptFailed { failure, .. } => {
            vec![event(
                "attempt_failed",
                &[("reason", json!(failure.reason))],
            )]
        }
        Event::BisectionStepped {
            check,
            packages,
            status: colour,
            ..
        } => {
            let details = [
                ("check", json!(check)),
                ("check.colour", json!(colour)),
                ("packages", json!(packages)),
            ];
            vec![event("bisection_stepped", &details)]
        }
        Event::PackagesSentBack { blamed } => blamed
            .iter()
            .map(|blame| event("sent_back", &[("package", json!(blame.package))]))
            .collect(),
        Event::ConflictOrdered { conflict } => {
            vec![event(
                "conflict_ordered",
                &[("package", json!(conflict.later))],
            )]
        }
        Event::RunHalted { .. } => vec![event("run_halted", &[])],
        _ => Vec::new(),
    }
}

/// Returns a role's agent and its name, or `None` for a package that has only a command.
fn agent_of<'a>(run: &'a Run, role: &Role) -> Option<(&'a String, &'a Agent)> {
    let plan = run.plan();
    let name = match role {
        Role::Planner => plan.planner()?,
        Role::Manager => plan.manager()?,
        Role::Judge | Role::Comparer(_) => plan.judge()?,
        Role::Reviewer(package) => plan.packages.get(package)?.reviewer.as_ref()?,
        _ => {
            let first = plan.packages.get(role.package()?)?.agent_names().next();
            run.listed_agent_in(role).or(first)?
        }
    };
    plan.agents.get_key_value(name)
}

fn provider_of(agent: &Agent) -> Option<Provider> {
    agent
        .route
        .as_ref()
        .map(|route| route.provider)
        .or(agent.login)
}

fn provider_name(provider: Provider) -> &'static str {
    match provider {
        Provider::Anthropic => "anthropic",
        Provider::OpenAi => "openai",
        Provider::Gemini => "gcp.gemini",
    }
}
