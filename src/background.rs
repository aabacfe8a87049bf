//! Lets a server start runs that outlive it, and drives such a run in the process that it starts.

use std::io;
use std::sync::Arc;

use ropewalk_actors::Error;
use ropewalk_runs::{BackgroundProcess, BackgroundTask, Driver};
use ropewalk_sandbox::current_exe_path;

use crate::args::IsolationArgs;
use crate::driver::TerminalDriver;
use crate::exit::{CommandResult, ExitStatus};

/// Returns what a run service needs to drive each run in a process of its own.
pub fn process(isolation: IsolationArgs) -> BackgroundProcess {
    BackgroundProcess {
        program: current_exe_path(),
        isolation: isolation.requested(),
    }
}

/// Returns this process's task, if it was started to drive a run in the background.
pub fn requested_task() -> Option<io::Result<BackgroundTask>> {
    BackgroundTask::read_if_requested(current_exe_path())
}

/// Carries out the task that [`requested_task`] returned.
pub async fn run(task: io::Result<BackgroundTask>) -> CommandResult {
    let task = task.map_err(Error::bug)?;
    let driver = TerminalDriver::on_demand(task.isolation().into());
    task.perform(Driver::ThisProcess(Arc::new(driver))).await;
    Ok(ExitStatus::Done)
}
