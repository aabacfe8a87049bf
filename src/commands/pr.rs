//! `ropewalk pr` pushes a verified run's branch, and opens or updates its pull request.

use std::sync::Arc;

use clap::Args;
use ropewalk_actors::Error;
use ropewalk_render::escape_line;
use ropewalk_runs::RequestOutcome;
use ropewalk_store::PullRequestState;

use crate::args::{IsolationArgs, PullRequestArgs, RunSelector};
use crate::exit::{CommandResult, ExitStatus};
use crate::output::{self, Format};
use crate::{report, service};

#[derive(Debug, Args)]
pub struct PrArgs {
    #[command(flatten)]
    selector: RunSelector,
    #[command(flatten)]
    pull_request: PullRequestArgs,
}

pub async fn run(args: PrArgs, format: Format) -> CommandResult {
    let service = service::connect_with_driver(IsolationArgs::default()).await?;
    let run = args.selector.find(&*service).await?;
    let options = args.pull_request.into();
    if service.open_pull_request(&run, options).await? != RequestOutcome::Stopped {
        service.follow(&run, Arc::new(|_| {})).await?;
    }
    let report = report::fetch(&*service, &run, format).await?;
    report.status.require_not_set_aside()?;
    let Some(PullRequestState::Opened { url }) = &report.status.pull_request else {
        let hint = format!("`ropewalk show {}` says how far it got", run.short());
        return Err(Error::fault("no pull request was opened", hint));
    };
    match format {
        Format::Json => report::print(&report)?,
        Format::Text => output::write(format!("Pull request: {}\n", escape_line(url)).as_bytes())?,
    }
    Ok(ExitStatus::Done)
}
