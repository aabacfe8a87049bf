//! `ropewalk rebase` applies a verified run's changes to a newer commit, in a new run.

use clap::Args;
use ropewalk_runs::RebaseRequest;

use crate::args::{IsolationArgs, RunSelector};
use crate::exit::CommandResult;
use crate::output::Format;
use crate::{report, service};

#[derive(Debug, Args)]
pub struct RebaseArgs {
    #[command(flatten)]
    selector: RunSelector,
    /// The new base. Default: HEAD
    #[arg(long, value_name = "REV")]
    onto: Option<String>,
    #[command(flatten)]
    isolation: IsolationArgs,
}

pub async fn run(args: RebaseArgs, format: Format) -> CommandResult {
    let service = service::connect_with_driver(args.isolation).await?;
    let parent = args.selector.find(&*service).await?;
    let request = RebaseRequest {
        onto: args.onto,
        onto_uncommitted: false,
    };
    let rebase = service.rebase(&parent, request).await?;
    report::finish_request(&*service, &rebase.run, rebase.outcome, format).await
}
