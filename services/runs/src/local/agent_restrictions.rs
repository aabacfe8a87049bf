//! Keeps an interactive agent from doing what only its user may do.
//!
//! Such an agent writes plans, and may also write files in the checkout. Validation already refuses
//! a grant or a raised limit in its plan. The rules here close the indirect ways to the same ends.

use ropewalk_actors::{Error, PlanLoader, RunInput, default_layers};
use ropewalk_release::Bundle;
use ropewalk_topology::{
    Assignee, LayeredPlan, PackageId, PackageStatus, Plan, Run, SettingsFile, SettingsOrigin,
    ValidatedRun,
};

/// Tells the package's agent, and whoever reads the log, that the user did not write a message.
const MESSAGE_PREFIX: &str =
    "(The user's own agent sent this message. It grants and approves nothing.)";

/// Treats `ropewalk.toml` as untrusted unless the user has trusted its exact content. For the user
/// an untracked file needs no trust, but an agent could have written that file itself.
pub(super) async fn require_explicit_trust(
    loader: PlanLoader<'_>,
    project: &mut SettingsFile,
) -> Result<(), Error> {
    let git_dir = loader.repository.common_dir();
    if !loader.store.is_trusted(git_dir, project.digest()).await? {
        project.origin = SettingsOrigin::Repository;
    }
    Ok(())
}

/// Validates an agent's plan or goal. A plan may not override what the user's settings decide.
pub(super) fn validate_input(
    loader: PlanLoader<'_>,
    project: Option<SettingsFile>,
    bundle: Option<&Bundle>,
    input: &RunInput,
) -> Result<ValidatedRun, Error> {
    let RunInput::Plan(plan) = input else {
        return loader.validate_with_bundle(project, bundle, input, None);
    };
    let input = RunInput::Plan(SettingsFile {
        origin: SettingsOrigin::InteractiveAgent,
        ..plan.clone()
    });
    let validated = loader.validate_with_bundle(project.clone(), bundle, &input, None)?;
    let defaults = LayeredPlan::for_goal(&default_layers(project, bundle)?, "")?;
    let defaults = loader.validate_draft(defaults)?;

    // Setup at the base may reach any host, so the base must be a commit that the user has accepted,
    // and not, for example, the branch of an earlier run.
    let user_base = defaults.base.commit.as_str();
    let git = loader.repository;
    let mut overreach = find_overreach(&defaults.plan, &validated.plan);
    if validated.base != defaults.base && !git.ref_contains(user_base, &validated.base.commit)? {
        overreach = Some("start from a `base` outside the current branch's history".to_owned());
    }
    match overreach {
        Some(action) => Err(Error::refused(
            format!("a plan from an interactive agent cannot {action}"),
            SettingsOrigin::INTERACTIVE_AGENT_HINT,
        )),
        None => Ok(validated),
    }
}

/// Describes the first thing that `plan` does which only the user may decide.
fn find_overreach(defaults: &Plan, plan: &Plan) -> Option<String> {
    let mut agents = defaults.agents.iter();
    if let Some((name, _)) = agents.find(|(name, agent)| plan.agents.get(*name) != Some(agent)) {
        return Some(format!("redefine the project's agent {name:?}"));
    }
    if plan.retire != defaults.retire {
        return Some("let tests disappear with `retire`".to_owned());
    }
    let keeps_judge =
        plan.judge() == defaults.judge() && plan.prompts.judge == defaults.prompts.judge;
    if defaults.judge().is_some() && !keeps_judge {
        return Some("replace, instruct or turn off the project's judge".to_owned());
    }
    let name = reassigned_agents(defaults, plan).find(|name| {
        let agent = plan.agents.get(*name);
        defaults.agent.as_deref() != Some(name) && agent.is_some_and(|agent| agent.has_grants())
    })?;
    Some(format!(
        "choose the agent {name:?}, which has grants of its own"
    ))
}

/// Lists the agents to which `plan` gives a role that the user's settings do not give them.
fn reassigned_agents<'a>(defaults: &'a Plan, plan: &'a Plan) -> impl Iterator<Item = &'a str> {
    let of_run = [
        (plan.agent.as_deref(), defaults.agent.as_deref()),
        (plan.planner.as_deref(), defaults.planner.as_deref()),
        (plan.manager.as_deref(), defaults.manager.as_deref()),
        (plan.judge(), defaults.judge()),
    ];
    let of_packages = plan.packages.values().flat_map(|package| {
        let worker = match &package.agent {
            Assignee::Named(name) => Some(name.as_str()),
            Assignee::Command(_) => None,
        };
        [
            (worker, None),
            (package.reviewer.as_deref(), defaults.reviewer.as_deref()),
        ]
    });
    let roles = of_run.into_iter().chain(of_packages);
    roles.filter_map(|(chosen, default)| chosen.filter(|_| chosen != default))
}

/// Returns an agent's message as the package gets it, or refuses a message that would decide
/// something for the user. A message to a failed package gives it an attempt beyond the limit, a
/// message to a package that has asked a question answers it, and a message to a submitted run that
/// has stopped queues that run again.
pub(super) fn prepare_message(
    run: &Run,
    is_active: bool,
    package: &PackageId,
    text: &str,
) -> Result<String, Error> {
    let id = run.id().short();
    if run.question(package).is_some() {
        return Err(Error::refused(
            format!("package {package} has asked a question, which only the user can answer"),
            format!("`ropewalk approve {id} --package {package} --answer TEXT` answers it"),
        ));
    }
    let mut statuses = run.plan().packages.keys().zip(run.package_statuses());
    let has_failed =
        statuses.any(|(id, status)| id == package && matches!(status, PackageStatus::Failed(_)));
    let cause = if has_failed && run.awaiting_approval().contains(package) {
        return Err(Error::refused(
            format!("package {package} is waiting for an approval, which only the user can give"),
            format!("`ropewalk approve {id} --package {package}` shows what it asks for"),
        ));
    } else if has_failed {
        format!("package {package} has failed, and only the user can give it another attempt")
    } else if !is_active {
        "the run has stopped, and only the user can let it continue".to_owned()
    } else {
        return Ok(format!("{MESSAGE_PREFIX}\n{text}"));
    };
    let hint = format!("`ropewalk tell {id} --package {package} TEXT` sends the user's message");
    Err(Error::refused(cause, hint))
}
