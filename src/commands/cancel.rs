//! `ropewalk cancel` stops a run for good. It returns once the run's workers have stopped and the
//! work that passed has been merged.

use std::sync::Arc;

use clap::Args;
use ropewalk_runs::RequestOutcome;

use crate::args::{IsolationArgs, RunSelector};
use crate::exit::{CommandResult, ExitStatus};
use crate::output::Format;
use crate::{report, service};

#[derive(Debug, Args)]
pub struct CancelArgs {
    #[command(flatten)]
    selector: RunSelector,
    #[command(flatten)]
    isolation: IsolationArgs,
    /// Stop only this package, and let the others go on
    #[arg(long, value_name = "ID")]
    package: Option<String>,
}

pub async fn run(args: CancelArgs, format: Format) -> CommandResult {
    let service = service::connect_with_driver(args.isolation).await?;
    let run = args.selector.find(&*service).await?;
    if let Some(package) = &args.package {
        let outcome = service.cancel_package(&run, package).await?;
        let done = format!("Package {package} is cancelled.");
        return report::finish_steering(&run, outcome, &done, format);
    }
    let is_pending = service.cancel(&run).await? == RequestOutcome::Pending;
    if is_pending {
        service.follow(&run, Arc::new(|_| {})).await?;
    }
    // The run may have reached another verdict before the request arrived.
    let report = report::fetch(&*service, &run, format).await?;
    let cancelled = report.status.require_cancelled();
    if is_pending {
        // A remote daemon's report is printed even if the cancellation failed, since it says why.
        report::print(&report)?;
        report.status.require_not_set_aside()?;
    } else if cancelled.is_ok() {
        report::print(&report)?;
    }
    cancelled?;
    Ok(ExitStatus::Done)
}
