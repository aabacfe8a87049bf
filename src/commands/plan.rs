//! `ropewalk plan` has an agent draft a plan for a goal, and prints the plan.
//!
//! Drafting is the first step of a run, so its cost counts toward that run's budget.

use clap::Args;
use ropewalk_actors::{Assignment, Error, PlanLoader, StartMode};
use ropewalk_render::{json_document, plan_outline};
use ropewalk_runs::environment::current_repository;
use ropewalk_runs::{RunDriver, RunService, claim_run};
use ropewalk_store::Store;
use ropewalk_topology::{Event, Run, RunId};
use serde_json::json;

use crate::args::{BaseArgs, IsolationArgs};
use crate::driver::TerminalDriver;
use crate::exit::{CommandResult, ExitStatus};
use crate::output::{self, Format};
use crate::{report, service};

#[derive(Debug, Args)]
pub struct PlanArgs {
    goal: String,
    #[command(flatten)]
    base: BaseArgs,
    #[command(flatten)]
    isolation: IsolationArgs,
}

pub async fn run(args: PlanArgs, format: Format) -> CommandResult {
    let service = service::open_local().await?;
    let driver = TerminalDriver::start(args.isolation);
    let run = draft(service.store(), &driver, &args.goal, &args.base).await?;

    let records = service.log(run.id()).await?.records;
    let drafted = records
        .iter()
        .find(|record| matches!(record.event, Event::PlanDrafted { .. }));
    let Some(digest) = drafted.and_then(|record| record.event.artifact()) else {
        // The planner produced no plan, and the report says why.
        return report::finish_driven(&service, &run, format).await;
    };
    let plan_file = service.store().artifact(digest).await?;
    match format {
        Format::Text => output::write_exact(&plan_file)?,
        Format::Json => {
            let json = json!({
                "run": run.id(),
                "plan": String::from_utf8_lossy(&plan_file),
                "packages": run.plan().outline(),
                "cost": run.cost(),
            });
            output::write(json_document(&json).as_bytes())?;
        }
    }
    output::status(&plan_outline(run.plan(), run.base()));
    output::status(&report::how_to_run_draft(&run));
    Ok(ExitStatus::Done)
}

/// Starts a run for a goal, and stops it once the planner has drafted its plan or has failed.
pub(super) async fn draft(
    store: &Store,
    driver: &TerminalDriver,
    goal: &str,
    base: &BaseArgs,
) -> Result<Run, Error> {
    let repository = current_repository()?;
    let loader = PlanLoader {
        repository: &repository,
        store,
    };
    let validated = loader
        .load_goal(goal, base.resolve(&repository)?.as_ref())
        .await?;
    let claim = claim_run(store, &RunId::random()).await?;
    let assignment = Assignment::new(claim, StartMode::Draft(validated), repository);
    driver.drive(store, assignment).await
}
