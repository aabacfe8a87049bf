//! `ropewalk run` runs a plan in this process. With `--goal`, an agent drafts the plan first.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::Args;
use ropewalk_actors::{Assignment, Error, StartMode};
use ropewalk_runs::environment::current_repository;
use ropewalk_runs::{PullRequestOptions, RunDriver, delivery};

use super::plan::draft;
use crate::args::{BaseArgs, IsolationArgs, PullRequestArgs};
use crate::driver::TerminalDriver;
use crate::exit::CommandResult;
use crate::output::Format;
use crate::{report, service};

#[derive(Debug, Args)]
pub struct RunArgs {
    #[arg(required_unless_present = "goal")]
    plan: Option<PathBuf>,
    /// What should change, in a sentence
    #[arg(long, conflicts_with = "plan")]
    goal: Option<String>,
    /// Do not ask on a terminal before running a drafted plan
    #[arg(long, short)]
    yes: bool,
    /// Try N items of each package with `each`, and stop with an estimate of the rest's cost
    #[arg(long, value_name = "N", conflicts_with = "goal")]
    sample: Option<NonZeroUsize>,
    #[command(flatten)]
    base: BaseArgs,
    /// Push the branch if it is verified, and open a pull request
    #[arg(long, conflicts_with = "dirty")]
    pull_request: bool,
    #[command(flatten)]
    target: PullRequestArgs,
    #[command(flatten)]
    isolation: IsolationArgs,
}

impl RunArgs {
    /// Returns how to open the pull request, if the user wants one.
    fn pull_request(&self) -> Result<Option<PullRequestOptions>, Error> {
        let options = PullRequestOptions::from(self.target.clone());
        if !self.pull_request && options != PullRequestOptions::default() {
            return Err(Error::refused(
                "`--draft`, `--into`, `--remote` and `--fork` describe a pull request",
                "add `--pull-request`",
            ));
        }
        Ok(self.pull_request.then_some(options))
    }
}

pub async fn run(args: RunArgs, format: Format) -> CommandResult {
    let driver = TerminalDriver::start(args.isolation);
    match &args.plan {
        Some(plan) => run_plan(plan, &args, driver, format).await,
        None => run_goal(&args, driver, format).await,
    }
}

async fn run_plan(
    plan: &Path,
    args: &RunArgs,
    driver: TerminalDriver,
    format: Format,
) -> CommandResult {
    let repository = current_repository()?;
    let service = service::open_local().await?;
    let base = args.base.resolve(&repository)?;
    let mut assignment =
        Assignment::for_plan(service.store(), repository, plan, base.as_ref()).await?;
    if let Some(size) = args.sample {
        assignment = assignment.with_sample(size.get())?;
    }
    if let (Some(options), StartMode::New(new)) = (args.pull_request()?, &assignment.start) {
        let run = assignment.claim.run();
        let repository = &assignment.repository;
        delivery::request_pull_request(
            service.store(),
            repository,
            run,
            &new.base.commit,
            &options,
        )
        .await?;
    }
    let run = driver.drive(service.store(), assignment).await?;
    report::finish_driven(&service, &run, format).await
}

async fn run_goal(args: &RunArgs, driver: TerminalDriver, format: Format) -> CommandResult {
    let service = service::open_local().await?;
    let goal = args.goal.as_deref().unwrap_or_default();
    let pull_request = args.pull_request()?;
    if let Some(options) = &pull_request {
        delivery::require_forge_access(&current_repository()?, options)?;
    }
    let run = draft(service.store(), &driver, goal, &args.base).await?;
    if let Some(options) = &pull_request {
        let repository = current_repository()?;
        let base = &run.base().commit;
        delivery::request_pull_request(service.store(), &repository, run.id(), base, options)
            .await?;
    }
    if run.awaits_draft() {
        // The planner produced no plan, and the report says why.
        return report::finish_driven(&service, &run, format).await;
    }
    let service = service.with_driver(Arc::new(driver));
    report::review_and_run_draft(&service, &run, args.yes, format).await
}
