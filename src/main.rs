//! The `ropewalk` command: it parses arguments, calls the services and prints their results. No
//! other crate prints anything.

mod args;
mod background;
mod commands;
mod driver;
mod exit;
mod listen;
mod logging;
mod notifications;
mod output;
mod report;
mod service;
mod signals;

use std::process::ExitCode;

use clap::Parser;
use ropewalk_actors::Error;
use ropewalk_otel::telemetry;
use tokio::runtime::Runtime;

use crate::commands::Cli;
use crate::exit::{CommandResult, ExitStatus};

fn main() -> ExitCode {
    // Ropewalk starts its own program again for these three jobs. In such a process, the call does
    // the job and never returns.
    ropewalk_sandbox::run_helper_if_asked();
    telemetry::run_exporter_if_requested();
    ropewalk_notify::run_sender_if_requested();

    ropewalk_sandbox::return_freed_memory();
    logging::init();
    let run_command = || match background::requested_task() {
        Some(task) => run(background::run(task)),
        None => run(commands::dispatch(Cli::parse())),
    };
    let code = match std::panic::catch_unwind(run_command) {
        Ok(result) => result.unwrap_or_else(|error| output::error(&error)),
        // The panic hook has already printed the message.
        Err(_) => ExitStatus::Fault,
    };
    code.into()
}

fn run(command: impl Future<Output = CommandResult>) -> CommandResult {
    let runtime = Runtime::new().map_err(|error| {
        Error::fault(&error, "check this machine's limits on threads and files").with_source(error)
    })?;
    let result = runtime.block_on(command);
    runtime.block_on(async { tokio::join!(telemetry::flush(), notifications::flush()) });
    // A thread that still waits for the answer to a prompt must not keep the process alive.
    runtime.shutdown_background();
    result
}
