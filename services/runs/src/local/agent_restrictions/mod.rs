//! Keeps an interactive agent from doing what only its user may do.
//!
//! Such an agent writes plans, and may also write files in the checkout. Validation already refuses
//! a grant or a raised limit in its plan. The rules here close the indirect ways to the same ends.

mod comparison;
mod existing_runs;

use std::sync::Arc;

use ropewalk_actors::{Error, PlanLoader, RunInput, default_layers};
use ropewalk_release::Bundle;
use ropewalk_topology::{LayeredPlan, SettingsFile, SettingsOrigin, ValidatedRun};

use self::comparison::{find_grant, find_override};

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
    let mut validated = loader.validate_with_bundle(project.clone(), bundle, &input, None)?;
    let defaults = validate_defaults(loader, project, bundle)?;

    let mut refused = find_override(&defaults.plan, &validated.plan)
        .or_else(|| find_grant(&defaults.plan, &validated.plan));
    // Setup at the base may reach any host, so the base must be a commit that the user has accepted,
    // and not, for example, the branch of an earlier run.
    let user_base = defaults.base.commit.as_str();
    let git = loader.repository;
    if validated.base != defaults.base && !git.ref_contains(user_base, &validated.base.commit)? {
        refused = Some("a `base` outside the current branch's history".to_owned());
    }
    if let Some(setting) = refused {
        return Err(Error::refused(
            format!("a plan from an interactive agent cannot have {setting}"),
            SettingsOrigin::INTERACTIVE_AGENT_HINT,
        ));
    }
    Arc::make_mut(&mut validated.plan).keep_contract(&defaults.plan.contract);
    Ok(validated)
}

/// Returns the run that the user's settings would make without any plan.
fn validate_defaults(
    loader: PlanLoader<'_>,
    project: Option<SettingsFile>,
    bundle: Option<&Bundle>,
) -> Result<ValidatedRun, Error> {
    let layers = default_layers(project, bundle)?;
    loader.validate_draft(LayeredPlan::for_goal(&layers, "")?)
}
