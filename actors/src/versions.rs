//! Finds the versions that a supervisor is about to use for a run, and compares them with those
//! that the run's bundle was evaluated with.

use std::env;

use ropewalk_agent_clis::for_preset;
use ropewalk_topology::{AgentKind, EVALUATOR_VERSION, Plan, Role, Run, Versions, text};
use ropewalk_worktrees::Worktrees;

use crate::error::Error;
use crate::journal::Journal;

/// Returns the versions on this machine. It runs no program.
pub(crate) fn current(plan: &Plan, worktrees: &Worktrees) -> Versions {
    let mut versions = Versions::default();
    versions.add("ropewalk", env!("CARGO_PKG_VERSION"));
    versions.add("evaluator", &EVALUATOR_VERSION.to_string());
    for image in plan.images() {
        versions.add(Versions::IMAGE, &image.to_string());
    }
    if plan.worktree.image.is_none() {
        let digest = worktrees.toolchains_digest().to_string();
        versions.add(Versions::TOOLCHAINS, &digest);
    }
    let search_path = env::var_os("PATH").unwrap_or_default();
    for (_, agent) in plan.agents_in_use() {
        if let Some(model) = &agent.model {
            versions.add(Versions::MODEL, model);
        }
        if let AgentKind::Preset(preset) = agent.driver
            && let Ok(installed) = for_preset(preset).find(&search_path)
        {
            versions.add(installed.cli.program(), &installed.version());
        }
    }
    versions
}

/// Records a notice if `versions` has any that the run's bundle was not evaluated with.
pub(crate) async fn compare_with_bundle(
    journal: &Journal,
    versions: &Versions,
) -> Result<(), Error> {
    let (Some(bundle), Some(assignment)) = (
        journal.read(Run::bundle),
        journal.read(Run::canary_assignment),
    ) else {
        return Ok(());
    };
    let pinned = ropewalk_release::pinned_versions(journal.store(), assignment, bundle).await?;
    let new = versions.without(&pinned);
    if pinned.is_empty() || new.is_empty() {
        return Ok(());
    }
    let notice = format!(
        "this run has {}, which bundle {} was not admitted with; `ropewalk bundle show` has its \
         versions",
        text::list(new.phrases(), 10),
        bundle.short(),
    );
    journal.record_notice(&Role::Lead, notice)
}
