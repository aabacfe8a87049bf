//! Looks for problems that the user should hear about early, and records them as notices. It
//! also pins the tools of the plan's MCP servers.
//!
//! This runs in the background beside the first workers. If it fails, the run is not affected.

use std::sync::Arc;

use ropewalk_git::{GitError, Repository};
use ropewalk_topology::gate::GateEffects as _;
use ropewalk_topology::{CheckStatus, CommitId, Expect, Role, Run, Sample};
use tracing::Instrument;

use crate::check_runner::CheckRunner;
use crate::context::Context;

/// Starts the background tasks. Some warnings are given only when a run starts for the first time.
pub(crate) fn start(context: &Arc<Context>, is_new_run: bool) {
    // The user has had these warnings with the run that this one is derived from.
    if context.journal.read(|run| run.parent().is_some()) {
        return;
    }
    let span = tracing::debug_span!("preflight");
    if is_new_run {
        let shared = context.clone();
        let task = async move {
            record_plan_warnings(&shared);
            warn_of_uncommitted_edits(&shared).await;
        };
        context
            .background_tasks
            .spawn(task.instrument(span.clone()));
    }
    let plan = context.plan();
    for (_, agent) in plan.agents_in_use() {
        if !agent.mcp.is_empty() {
            let shared = context.clone();
            let agent = agent.clone();
            // If this fails, the agent's first launch tries again and reports the error.
            let task = async move {
                let pin = shared.pin_mcp_tools(&agent);
                shared.stop_preflight.run_until_cancelled(pin).await;
            };
            context
                .background_tasks
                .spawn(task.instrument(span.clone()));
        }
    }
    let pays_for_models = plan
        .agents_in_use()
        .any(|(_, agent)| agent.is_model_driven() || agent.route.is_some());
    if pays_for_models {
        let shared = context.clone();
        let task = async move {
            let warn = warn_of_broken_checks(&shared);
            shared.stop_preflight.run_until_cancelled(warn).await;
        };
        context.background_tasks.spawn(task.instrument(span));
    }
}

/// Records those warnings about the plan that the run does not have yet. There can be new ones
/// after a planner has added checks.
pub(crate) fn record_plan_warnings(context: &Context) {
    for warning in context.plan().warnings() {
        if !context.journal.read(|run| run.notices().contains(&warning)) {
            warn(context, warning);
        }
    }
}

/// This reads the whole checkout, which is why the first worker does not wait for it.
async fn warn_of_uncommitted_edits(context: &Context) {
    let base = context.base.commit.clone();
    if !context.journal.read(Run::has_uncommitted_base)
        && let Ok(Some(text)) = context
            .git(move |git| uncommitted_work_warning(git, &base))
            .await
    {
        warn(context, text);
    }
}

/// Returns a warning if the checkout has uncommitted work, which a run from `base` would not see.
pub fn uncommitted_work_warning(
    git: &Repository,
    base: &CommitId,
) -> Result<Option<String>, GitError> {
    Ok(git.has_uncommitted_edits()?.then(|| {
        format!(
            "your checkout has uncommitted edits, which are not in the base ({base:.10}); \
             `ropewalk run --dirty` starts from them"
        )
    }))
}

/// Runs the checks at the base. Otherwise a check that is broken there would be noticed only after
/// money has been spent on models.
async fn warn_of_broken_checks(context: &Context) {
    let plan = context.plan();
    let runner = CheckRunner {
        context,
        role: &Role::Lead,
    };
    for (id, check) in plan.distinct_checks() {
        if check.written_by.is_some() || check.expect == Expect::FailToPass {
            continue;
        }
        let Ok(evidence) = runner.evidence(id, &context.base, Sample::First).await else {
            return;
        };
        if evidence.did_not_start() {
            let text = format!("at base, {evidence}, so it may be unable to start");
            warn(context, text);
        } else if evidence.status() == CheckStatus::Red && plan.fixers(id).next().is_none() {
            let text = format!("at base, {evidence}, and no package lists it");
            warn(context, text);
        }
    }
}

/// A warning that cannot be recorded, because the run has just ended, is not needed.
fn warn(context: &Context, text: String) {
    _ = context.journal.record_notice(&Role::Lead, text);
}
