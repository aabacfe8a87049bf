//! `ropewalk merge` moves the current branch forward to a run's verified tree.

use clap::Args;
use ropewalk_actors::Error;
use ropewalk_render::{dropped_line, escape_line, json_document};
use ropewalk_runs::environment::current_repository;
use ropewalk_runs::{MergeResult, Merger};
use serde_json::{Value, json};

use crate::args::{IsolationArgs, RunSelector};
use crate::exit::{CommandResult, ExitStatus};
use crate::output::{self, Format};
use crate::{report, service};

#[derive(Debug, Args)]
pub struct MergeArgs {
    #[command(flatten)]
    selector: RunSelector,
    /// Make one commit with the verified tree, in place of the run's commits
    #[arg(long)]
    squash: bool,
    #[command(flatten)]
    isolation: IsolationArgs,
}

pub async fn run(args: MergeArgs, format: Format) -> CommandResult {
    let checkout = current_repository()?;
    let service = service::connect_with_driver(args.isolation).await?;
    let merger = Merger {
        service: &*service,
        checkout: &checkout,
        squash: args.squash,
        on_step: &output::status,
    };
    let (result, run) = merger.merge(&args.selector.find(&*service).await?).await?;

    let report = report::fetch(&*service, &run, format).await?;
    let id = run.short();
    if format == Format::Json {
        let mut json: Value = serde_json::from_str(&report.content).map_err(Error::bug)?;
        json["merge"] = json!(result);
        output::write(json_document(&json).as_bytes())?;
    } else {
        let outcome = match &result {
            MergeResult::Merged { branch, commit } => {
                format!(
                    "Merged run {id}: {} is at {commit:.10}.",
                    escape_line(branch)
                )
            }
            MergeResult::Applied => format!(
                "Applied run {id} to your checkout, beside your own work. Nothing is committed."
            ),
            MergeResult::AlreadyMerged => format!("Your checkout already has run {id}."),
            MergeResult::NotVerified => {
                format!(
                    "{}\nRun {id} is not verified, so nothing was merged.",
                    report.content
                )
            }
        };
        let dropped = match result {
            MergeResult::NotVerified => String::new(),
            _ => dropped_line(&service.log(&run).await?.run),
        };
        output::write(format!("{dropped}{outcome}\n").as_bytes())?;
    }
    Ok(match result {
        MergeResult::NotVerified if report.status.verdict.is_none() => ExitStatus::Interrupted,
        MergeResult::NotVerified => ExitStatus::Failed,
        _ => ExitStatus::Done,
    })
}
