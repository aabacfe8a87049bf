//! `ropewalk log` prints a run's events, and can follow its agents and checks while they work.

use std::ops::ControlFlow;

use clap::Args;
use ropewalk_render::json_line;
use ropewalk_runs::{EventUpdate, RunLog, WatchOptions, WatchUpdate, find_package};

use crate::args::RunSelector;
use crate::exit::{CommandResult, ExitStatus};
use crate::output::{self, Format, LogText};
use crate::service;

#[derive(Debug, Args)]
pub struct LogArgs {
    #[command(flatten)]
    selector: RunSelector,
    /// Only this package's session
    #[arg(long, value_name = "ID")]
    package: Option<String>,
    /// Also print prompts, the output of agents and checks, and a running attempt's edits
    #[arg(long)]
    full: bool,
    /// Go on printing events, output and changed files until the run stops
    #[arg(long, short)]
    follow: bool,
}

pub async fn run(args: LogArgs, format: Format) -> CommandResult {
    let service = service::connect().await?;
    let id = args.selector.find(&*service).await?;
    let RunLog { run, records } = service.log(&id).await?;
    let package = find_package(&run, args.package.as_deref())?;
    let mut log_text = LogText::new(&run, args.full);
    let mut to_text = |update: WatchUpdate| match format {
        Format::Json => json_line(&update),
        Format::Text => log_text.format(&update),
    };

    if !args.full && !args.follow {
        let mut text = String::new();
        for (record, position) in records.into_iter().zip(1..) {
            if package.is_none() || record.role().package() == package.as_ref() {
                text += &to_text(WatchUpdate::Event(Box::new(EventUpdate {
                    position,
                    record,
                    artifact: None,
                })));
            }
        }
        output::write(text.as_bytes())?;
        return Ok(ExitStatus::Done);
    }

    drop(records);
    let options = WatchOptions {
        package: args.package,
        full: args.full,
        follow: args.follow,
        after: None,
    };
    let mut written = Ok(true);
    let mut print = |update| {
        written = output::write_if_open(to_text(update).as_bytes());
        match written {
            Ok(true) => ControlFlow::Continue(()),
            _ => ControlFlow::Break(()),
        }
    };
    service.watch(&id, options, &mut print).await?;
    written?;
    output::write(log_text.end_line().as_bytes())?;
    Ok(ExitStatus::Done)
}
