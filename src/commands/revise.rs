//! `ropewalk revise` has agents change a verified run's result, in a new run.

use clap::Args;
use ropewalk_runs::ReviseRequest;

use crate::args::{IsolationArgs, RunAndText};
use crate::exit::CommandResult;
use crate::output::Format;
use crate::{report, service};

#[derive(Debug, Args)]
pub struct ReviseArgs {
    #[command(flatten)]
    words: RunAndText,
    /// A package that must act on the text; can be repeated. Default: the planner chooses, or else
    /// every package is offered the text
    #[arg(long = "package", value_name = "ID")]
    packages: Vec<String>,
    #[command(flatten)]
    isolation: IsolationArgs,
}

pub async fn run(args: ReviseArgs, format: Format) -> CommandResult {
    let service = service::connect_with_driver(args.isolation).await?;
    let (parent, text) = args.words.find(&*service).await?;
    let request = ReviseRequest {
        text,
        packages: args.packages,
    };
    let revision = service.revise(&parent, request).await?;
    report::finish_request(&*service, &revision.run, revision.outcome, format).await
}
