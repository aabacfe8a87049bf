//! `ropewalk resume` lets a stopped run continue, with new limits if the user gives any.

use clap::{Args, value_parser};
use ropewalk_runs::ResumeRequest;
use ropewalk_topology::Usd;

use crate::args::{IsolationArgs, RunSelector, parse_usd};
use crate::exit::CommandResult;
use crate::output::Format;
use crate::{report, service};

#[derive(Debug, Args)]
pub struct ResumeArgs {
    #[command(flatten)]
    selector: RunSelector,
    #[command(flatten)]
    isolation: IsolationArgs,
    /// The new budget for the whole run, with what it has spent so far
    #[arg(long, value_parser = parse_usd)]
    usd: Option<Usd>,
    /// The new number of attempts for each package, with those it has used
    #[arg(long, value_parser = value_parser!(u32).range(1..=1024))]
    attempts: Option<u32>,
    /// Go on without this package and those that need it; can be repeated
    #[arg(long, value_name = "ID")]
    drop: Vec<String>,
    /// Go on without every package that has failed
    #[arg(long)]
    drop_failed: bool,
}

pub async fn run(args: ResumeArgs, format: Format) -> CommandResult {
    let service = service::connect_with_driver(args.isolation).await?;
    let run = args.selector.find(&*service).await?;
    let request = ResumeRequest {
        usd_micros: args.usd,
        attempts: args.attempts,
        drop: args.drop,
        drop_failed: args.drop_failed,
    };
    let outcome = service.resume(&run, request).await?;
    report::finish_request(&*service, &run, outcome, format).await
}
