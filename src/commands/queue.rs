//! `ropewalk queue` shows, pauses and resumes the queue.

use std::time::{Duration, Instant};

use clap::{Args, Subcommand};
use ropewalk_actors::Error;
use ropewalk_runs::{PauseRequest, RunService};
use ropewalk_topology::text;

use crate::exit::{CommandResult, ExitStatus};
use crate::output::{self, Format};
use crate::service;

const MAX_LISTED_RUNS: u32 = 20;
/// How long `pause --now` waits for the daemons. This is longer than the default lease, so that it
/// covers a daemon that has died.
const STOP_TIMEOUT: Duration = Duration::from_secs(60);
const STOP_POLL_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Debug, Args)]
pub struct QueueArgs {
    #[command(subcommand)]
    command: Option<QueueCommand>,
}

#[derive(Debug, Subcommand)]
enum QueueCommand {
    /// Stop every daemon from starting runs
    Pause {
        /// Also interrupt the runs that are under way. Their agents lose their model at once, their
        /// edits are kept, and they lose no attempt
        #[arg(long)]
        now: bool,
    },
    /// Let the daemons start runs again
    Resume,
}

pub async fn run(args: QueueArgs, format: Format) -> CommandResult {
    let service = service::connect().await?;
    match args.command {
        Some(QueueCommand::Pause { now }) => {
            service.pause_queue(PauseRequest { now }).await?;
            if now {
                wait_until_no_run_is_driven(&*service).await?;
            }
        }
        Some(QueueCommand::Resume) => service.resume_queue().await?,
        None => {}
    }
    let status = service.queue_status(MAX_LISTED_RUNS).await?;
    format.print(|| &status, || output::queue::status_text(&status))?;
    Ok(ExitStatus::Done)
}

async fn wait_until_no_run_is_driven(service: &dyn RunService) -> Result<(), Error> {
    let started = Instant::now();
    loop {
        let status = service.queue_status(0).await?;
        if status.running == 0 {
            return Ok(());
        }
        if status.pause.is_none() {
            return Err(Error::fault(
                "someone resumed the queue before its runs had stopped",
                "pause it again",
            ));
        }
        if started.elapsed() > STOP_TIMEOUT {
            let runs = text::count(status.running as usize, "run");
            return Err(Error::fault(
                format!("the queue is paused, but daemons are still driving {runs}"),
                "`ropewalk queue` shows which; a run that is pushing its branch finishes that first",
            ));
        }
        tokio::time::sleep(STOP_POLL_INTERVAL).await;
    }
}
