//! `ropewalk check` validates a plan and prints its graph. It does not run the plan's checks.

use std::path::PathBuf;

use clap::Args;
use console::style;
use ropewalk_actors::{PlanLoader, uncommitted_work_warning};
use ropewalk_render::plan_outline;
use ropewalk_runs::environment::{current_repository, open_store};
use ropewalk_topology::ValidatedRun;
use serde_json::json;

use crate::args::BaseArgs;
use crate::exit::{CommandResult, ExitStatus};
use crate::output::Format;

#[derive(Debug, Args)]
pub struct CheckArgs {
    plan: PathBuf,
    #[command(flatten)]
    base: BaseArgs,
}

pub async fn run(args: CheckArgs, format: Format) -> CommandResult {
    let repository = current_repository()?;
    let store = open_store().await?;
    let loader = PlanLoader {
        repository: &repository,
        store: &store,
    };
    let chosen = args.base.resolve(&repository)?;
    let ValidatedRun {
        plan,
        base,
        has_uncommitted_base,
        ..
    } = loader.preview(&args.plan, chosen.as_ref()).await?;
    let mut uncommitted = None;
    if !has_uncommitted_base {
        uncommitted = uncommitted_work_warning(&repository, &base.commit)?;
    }
    let json = || {
        json!({
            "goal": plan.goal,
            "base": base.commit,
            "limits": plan.limits,
            "packages": plan.outline(),
            "criteria": plan.criteria,
            "warnings": plan.warnings().iter().chain(&uncommitted).collect::<Vec<_>>(),
        })
    };
    let text = || match &uncommitted {
        Some(warning) => format!(
            "{}{} {warning}\n",
            plan_outline(&plan, &base),
            style("warning:").yellow()
        ),
        None => plan_outline(&plan, &base),
    };
    format.print(json, text)?;
    Ok(ExitStatus::Done)
}
