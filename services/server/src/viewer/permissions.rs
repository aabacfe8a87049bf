//! Lists the criteria, limits and permissions of a run and of each of its packages.

use std::fmt::Display;

use ropewalk_topology::agent::{AgentMode, McpTool};
use ropewalk_topology::{
    AgentKind, Assignee, Check, Criterion, Expect, Grants, Package, PackageState, Run, Service,
    text,
};

/// A label and its value.
pub type LabeledValue = (String, String);

pub fn for_run(run: &Run) -> Vec<LabeledValue> {
    let plan = run.plan();
    let isolation = run.isolation().map(|isolation| isolation.to_string());
    let mut grants = describe_grants(&plan.sandbox);
    if grants.is_empty() {
        grants = "nothing".to_owned();
    }
    let mut facts = non_empty_facts([
        ("Limits", describe_limits(run)),
        ("Isolation", isolation.unwrap_or_default()),
        ("Protected", list_all(plan.protect.patterns())),
        ("Forbidden", list_all(plan.forbid.patterns())),
        ("Granted", grants),
        ("Image", list_all(&plan.worktree.image)),
        ("Setup", plan.worktree.setup.clone().unwrap_or_default()),
        ("Warmup", plan.worktree.warmup.clone().unwrap_or_default()),
        ("Setup reaches", list_all(&plan.worktree.network)),
        ("Carried", list_all(&plan.worktree.carry)),
        ("Formatter", plan.format.clone().unwrap_or_default()),
        ("Judge", list_all(plan.judge())),
    ]);
    for (name, agent) in plan.agents_in_use() {
        let driver = match &agent.driver {
            AgentKind::Command(command) => command.trim().to_owned(),
            AgentKind::Acp(command) => format!("ACP: {}", command.trim()),
            AgentKind::Preset(preset) => preset.to_string(),
            AgentKind::BuiltIn(_) => "built in".to_owned(),
        };
        let model = agent.model.clone().unwrap_or_default();
        let tools = plan.mcp_tools(agent, AgentMode::Write);
        let tools = list_all(tools.iter().map(McpTool::offered_name));
        let description = non_empty_lines([
            driver,
            model,
            describe_grants(&agent.sandbox),
            describe_services(&agent.services),
            tools,
        ]);
        facts.push((format!("Agent {name}"), description));
    }
    for (name, server) in &plan.mcp {
        let lines = [server.location().clone(), describe_grants(&server.sandbox)];
        facts.push((format!("MCP server {name}"), non_empty_lines(lines)));
    }
    for (name, service) in &plan.services {
        let command = service.run.as_deref().unwrap_or_default().trim();
        let lines = [list_all(&service.image), command.to_owned()];
        facts.push((format!("Service {name}"), non_empty_lines(lines)));
    }
    for (id, check) in &plan.checks {
        facts.push((format!("Check {id}"), describe_check(check)));
    }
    facts
}

/// Lists the plan's criteria, each with where its evidence is to come from.
pub fn criteria(run: &Run) -> Vec<LabeledValue> {
    let describe = |criterion: &Criterion| {
        let source = match criterion.checks.as_slice() {
            [] => "the judge".to_owned(),
            [check] => format!("the check {check}"),
            checks => format!("the checks {}", list_all(checks)),
        };
        let description = format!("{}\nEvidence: {source}", criterion.text);
        (criterion.id.clone(), description)
    };
    run.plan().criteria.iter().map(describe).collect()
}

pub fn for_package(package: &Package, state: &PackageState) -> Vec<LabeledValue> {
    let assignee = match &package.agent {
        Assignee::Named(_) => (
            "Agent",
            Vec::from_iter(package.agent_names()).join(", then "),
        ),
        Assignee::Command(command) => ("Command", command.trim().to_owned()),
    };
    non_empty_facts([
        assignee,
        ("Writes", list_all(package.writes.patterns())),
        ("Shares", list_all(package.shares.patterns())),
        ("Approved", list_all(&state.approved)),
        ("Checks", list_all(&package.checks)),
        ("Reviewer", package.reviewer.clone().unwrap_or_default()),
    ])
}

fn describe_limits(run: &Run) -> String {
    let limits = run.limits();
    format!(
        "{} in all, {} at once, {} each, {} an attempt",
        limits.usd,
        text::count(limits.jobs as usize, "job"),
        text::count(limits.attempts as usize, "attempt"),
        humantime::format_duration(limits.timeout()),
    )
}

fn describe_check(check: &Check) -> String {
    let mut options = Vec::new();
    if check.expect != Expect::Pass {
        options.push(check.expect.name().to_owned());
    }
    if let Some(writer) = &check.written_by {
        options.push(format!("written by {writer}"));
    }
    if check.hidden {
        options.push("hidden".to_owned());
    }
    non_empty_lines([
        check.run.trim().to_owned(),
        list_all(options),
        describe_grants(&check.sandbox),
        describe_services(&check.services),
    ])
}

fn describe_services(services: &[Service]) -> String {
    let names = services.iter().map(|service| &service.name);
    non_empty_lines(names.map(|name| format!("uses the service {name}")))
}

fn describe_grants(grants: &Grants) -> String {
    let facts = non_empty_facts([
        (
            "reads",
            list_all(grants.reads.iter().map(|path| path.display())),
        ),
        ("is passed", list_all(&grants.env)),
        ("reaches", list_all(&grants.network)),
    ]);
    non_empty_lines(facts.iter().map(|(verb, items)| format!("{verb} {items}")))
}

fn list_all(items: impl IntoIterator<Item = impl Display>) -> String {
    text::list(items, usize::MAX)
}

fn non_empty_lines(lines: impl IntoIterator<Item = String>) -> String {
    let lines: Vec<String> = lines.into_iter().filter(|line| !line.is_empty()).collect();
    lines.join("\n")
}

fn non_empty_facts<const N: usize>(facts: [(&str, String); N]) -> Vec<LabeledValue> {
    facts
        .into_iter()
        .filter(|(_, value)| !value.is_empty())
        .map(|(label, value)| (label.to_owned(), value))
        .collect()
}
