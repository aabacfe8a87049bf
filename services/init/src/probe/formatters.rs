//! Tries a formatter, which may be used only if it leaves the commit as it is.

use ropewalk_actors::Abort;
use ropewalk_topology::{Check, Exit, text};

use super::command_runner::CommandRunner;
use super::results::{CommandFailure, TriedFormatter};

/// A formatter that rewrites the untouched commit would mix its own edits into every change.
pub(super) async fn try_formatter(
    runner: &CommandRunner<'_>,
    command: &str,
) -> Result<TriedFormatter, Abort> {
    let check = Check {
        run: command.to_owned(),
        ..Check::default()
    };
    let label = format!("formatter {command}");
    let failure = match runner.run(&label, &check, None).await {
        Err(not_run) => Some(not_run.into_failure()?),
        Ok(ran) if !ran.changed_files.is_empty() => {
            let files = text::list(&ran.changed_files, 3);
            let reason = format!("would rewrite files that are already committed: {files}");
            Some(CommandFailure::new(reason, b""))
        }
        Ok(ran) if ran.execution.exit != Exit::SUCCESS => Some(ran.failure()),
        Ok(_) => None,
    };
    Ok(TriedFormatter {
        run: command.to_owned(),
        failure,
    })
}
