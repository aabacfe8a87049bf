//! `ropewalk tell` gives the user's words to a package's agent.

use clap::Args;
use ropewalk_runs::TellRequest;

use crate::args::{IsolationArgs, RunAndText};
use crate::exit::CommandResult;
use crate::output::Format;
use crate::{report, service};

#[derive(Debug, Args)]
pub struct TellArgs {
    #[command(flatten)]
    words: RunAndText,
    /// The package whose agent gets the text
    #[arg(long, value_name = "ID")]
    package: String,
    /// Discard the agent's edits so far
    #[arg(long)]
    restart: bool,
}

pub async fn run(args: TellArgs, format: Format) -> CommandResult {
    let service = service::connect_with_driver(IsolationArgs::default()).await?;
    let (run, text) = args.words.find(&*service).await?;
    let done = format!("Package {} gets your message.", args.package);
    let request = TellRequest {
        package: args.package,
        text,
        restart: args.restart,
    };
    let outcome = service.tell(&run, request).await?;
    report::finish_steering(&run, outcome, &done, format)
}
