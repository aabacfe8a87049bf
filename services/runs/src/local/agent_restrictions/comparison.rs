//! Compares a plan with `defaults`, which is the plan that the project's settings make alone.
//!
//! Each function returns a phrase that completes a sentence such as "the plan has ...".

use ropewalk_topology::{Agent, Check, Grants, Limits, Package, Plan, PromptPart};

/// Describes the first grant of `plan` that the project's settings do not give in the same way.
pub(super) fn find_grant(defaults: &Plan, plan: &Plan) -> Option<String> {
    let defaults = &with_digests_of(plan, defaults.clone());
    if plan.sandbox != defaults.sandbox {
        return Some("`sandbox` settings that differ from the project's".to_owned());
    }
    if plan.worktree != defaults.worktree {
        return Some("`worktree` settings that differ from the project's".to_owned());
    }
    let is_known = |image| defaults.images().any(|known| known == image);
    if let Some(image) = plan.images().find(|image| !is_known(*image)) {
        return Some(format!("an image of its own, {}", image.name()));
    }
    for (id, check) in &plan.checks {
        let is_same = |known: &Check| known.run == check.run && known.sandbox == check.sandbox;
        if check.sandbox != Grants::default() && !defaults.checks.get(id).is_some_and(is_same) {
            return Some(format!("grants for the check {id}"));
        }
    }
    // An agent lists its servers by name, so an unchanged agent can still have another server.
    for (name, server) in &plan.mcp {
        if defaults.mcp.get(name) != Some(server) {
            return Some(format!("its own definition of the MCP server {name:?}"));
        }
    }
    for (name, agent) in &plan.agents {
        let is_granted = agent.has_grants() || has_own_route(agent);
        if is_granted && defaults.agents.get(name) != Some(agent) {
            return Some(format!("grants for the agent {name:?}"));
        }
    }
    let has_grants = |name: &&str| plan.agents.get(*name).is_some_and(Agent::has_grants);
    let name = reassigned_agents(defaults, plan).find(has_grants)?;
    Some(format!(
        "work for the agent {name:?}, which has grants of its own"
    ))
}

/// Describes the first setting with which `plan` overrides how the project's results are judged.
pub(super) fn find_override(defaults: &Plan, plan: &Plan) -> Option<String> {
    let mut agents = defaults.agents.iter();
    if let Some((name, _)) = agents.find(|(name, agent)| plan.agents.get(*name) != Some(agent)) {
        return Some(format!(
            "another definition of the project's agent {name:?}"
        ));
    }
    if plan.retire != defaults.retire {
        return Some("`retire`, which lets tests disappear".to_owned());
    }
    let omits_contract = |plan: &Plan| {
        let mut omitted = plan.prompts.omit.iter().flatten();
        omitted.any(|part| *part == PromptPart::Contract)
    };
    if !defaults.contract.is_empty() && omits_contract(plan) && !omits_contract(defaults) {
        return Some("`prompts.omit` that leaves out the project's contract".to_owned());
    }
    find_judge_override(defaults, plan)
}

/// Describes how `plan` takes a decision away from the judge that the user has chosen, or gives the
/// user's own criteria to a judge that the user has not defined.
fn find_judge_override(defaults: &Plan, plan: &Plan) -> Option<String> {
    let keeps_prompt = plan.prompts.judge == defaults.prompts.judge;
    if defaults.judge().is_some() {
        return (plan.judge() != defaults.judge() || !keeps_prompt)
            .then(|| "settings that replace, instruct or turn off the project's judge".to_owned());
    }
    let criterion = &defaults.criteria_for_judge().next()?.id;
    let is_users_agent = defaults.agents.contains_key(plan.judge()?);
    (!is_users_agent || !keeps_prompt).then(|| {
        format!(
            "its own judge, or its own `prompts.judge`, for the project's criterion {criterion}"
        )
    })
}

/// Describes the first of `limits` that is higher than the project's.
pub(super) fn find_raised_limit(defaults: Limits, limits: Limits) -> Option<String> {
    let cpus = |limits: Limits| limits.cpus.unwrap_or(u32::MAX);
    let comparisons = [
        ("usd", limits.usd > defaults.usd),
        ("attempts", limits.attempts > defaults.attempts),
        ("timeout", limits.timeout_ms > defaults.timeout_ms),
        ("wait", limits.wait_ms > defaults.wait_ms),
        ("jobs", limits.jobs > defaults.jobs),
        (
            "checks",
            limits.checks_at_once() > defaults.checks_at_once(),
        ),
        ("cpus", cpus(limits) > cpus(defaults)),
    ];
    let (key, _) = comparisons.into_iter().find(|(_, is_raised)| *is_raised)?;
    Some(format!("a higher `limits.{key}` than the project's"))
}

/// A run's images are pinned to digests, and those in the project's settings need not be.
fn with_digests_of(plan: &Plan, mut defaults: Plan) -> Plan {
    let unpinned = defaults.images().filter(|image| image.digest().is_none());
    for image in Vec::from_iter(unpinned.cloned()) {
        if let Some(pinned) = plan.images().find(|other| other.name() == image.name()) {
            defaults.replace_image(&image, pinned);
        }
    }
    defaults
}

/// Returns whether the agent's settings choose where its calls go, or what they cost.
fn has_own_route(agent: &Agent) -> bool {
    agent.route.as_ref().is_some_and(|route| {
        route.base_url.is_some()
            || route.api_key_env.is_some()
            || route.price.is_some()
            || !route.headers.is_empty()
    })
}

/// Lists the agents to which `plan` gives a role that the project's settings do not give them. The
/// project's default agents may take any role.
fn reassigned_agents<'a>(defaults: &'a Plan, plan: &'a Plan) -> impl Iterator<Item = &'a str> {
    let reviewer = defaults.reviewer.as_deref();
    let of_run = [
        (plan.planner.as_deref(), defaults.planner.as_deref()),
        (plan.manager.as_deref(), defaults.manager.as_deref()),
        // The planner judges a drafted plan if the project names no judge.
        (plan.judge(), defaults.judge().or(defaults.planner())),
        // A package that a manager adds later gets this reviewer.
        (plan.reviewer.as_deref(), reviewer),
    ];
    let packages = plan.packages.values();
    let of_packages = packages.map(move |package| (package.reviewer.as_deref(), reviewer));
    let in_other_roles = of_run
        .into_iter()
        .chain(of_packages)
        .filter_map(|(chosen, default)| chosen.filter(|_| chosen != default));
    let workers = plan.packages.values().flat_map(Package::agent_names);
    plan.default_agents()
        .chain(workers)
        .chain(in_other_roles)
        .filter(|name| !defaults.default_agents().any(|default| default == *name))
}
