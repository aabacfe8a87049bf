//! How the commands that start or steer a run end: they wait for the run if needed, print its
//! report, and turn its verdict into the exit code.

use std::time::Duration;

use ropewalk_actors::Error;
use ropewalk_render::{escape_line, plan_outline};
use ropewalk_runs::{
    LocalRunService, ReportOptions, RequestOutcome, ResumeRequest, RunReport, RunService, delivery,
};
use ropewalk_store::{QueueState, Store};
use ropewalk_topology::{Run, RunId};
use serde_json::json;

use crate::exit::{CommandResult, ExitStatus};
use crate::output::{self, Bell, Format, Progress};

/// A daemon that was started just before the wait gets this long to register.
const FIRST_QUEUE_CHECK_DELAY: Duration = Duration::from_secs(1);
const QUEUE_CHECK_INTERVAL: Duration = Duration::from_secs(3);

/// Fetches a run's report for a command whose exit code is not the run's verdict.
pub async fn fetch(
    service: &dyn RunService,
    run: &RunId,
    format: Format,
) -> Result<RunReport, Error> {
    let options = ReportOptions {
        as_json: format == Format::Json,
        check_quarantine: false,
    };
    Ok(service.report(run, options).await?)
}

/// Prints a report on standard output.
pub fn print(report: &RunReport) -> Result<(), Error> {
    output::write(report.content.as_bytes())?;
    if let Some(cause) = &report.quarantine {
        output::status(&format!(
            "note: this run's bundle is quarantined, so new runs do not get it: {}",
            escape_line(cause)
        ));
    }
    Ok(())
}

/// Ends a command that has driven a run itself, and therefore has the run's state.
pub async fn finish_driven(service: &LocalRunService, run: &Run, format: Format) -> CommandResult {
    let delivered = deliver_if_requested(service.store(), run).await;
    let status = print_final(&service.report_of(run, final_options(format)).await?)?;
    delivered.map(|()| status)
}

/// Shows a run's progress until it stops, and then ends the command with the run's verdict.
pub async fn follow_and_finish(
    service: &dyn RunService,
    run: &RunId,
    format: Format,
) -> CommandResult {
    let bell = Bell::start();
    let (progress, watcher) = Progress::start();
    let followed = tokio::select! {
        followed = progress.with_live_state(service, run, service.follow(run, watcher)) => followed,
        never = explain_waiting(service, run, &progress) => never,
    };
    progress.finish().await;
    bell.ring_if_wait_was_long();
    followed?;
    finish_stopped(service, run, format).await
}

/// Tells the user whenever a pause or the lack of a daemon begins to hold the run up. It never
/// returns. It ignores errors, because following the run reports them.
async fn explain_waiting<T>(service: &dyn RunService, run: &RunId, progress: &Progress) -> T {
    let mut shown = Vec::new();
    tokio::time::sleep(FIRST_QUEUE_CHECK_DELAY).await;
    loop {
        if let Ok(status) = service.queue_status(0).await {
            let reasons = status.reasons_for_waiting();
            shown.retain(|reason| reasons.contains(reason));
            // A report is expensive, so it is fetched only if there may be something new to say.
            if reasons.len() > shown.len()
                && let Ok(report) = fetch(service, run, Format::Json).await
            {
                if report.status.job.is_none() {
                    // The run was not submitted, so the queue can never hold it up.
                    return std::future::pending().await;
                }
                if report.status.queue == Some(QueueState::Queued) {
                    for reason in reasons.iter().filter(|reason| !shown.contains(reason)) {
                        progress.note(format!("note: {reason}"));
                    }
                    shown = reasons;
                }
            }
        }
        tokio::time::sleep(QUEUE_CHECK_INTERVAL).await;
    }
}

/// Ends a command that has asked a run to continue.
pub async fn finish_request(
    service: &dyn RunService,
    run: &RunId,
    outcome: RequestOutcome,
    format: Format,
) -> CommandResult {
    match outcome {
        RequestOutcome::Pending => follow_and_finish(service, run, format).await,
        RequestOutcome::Stopped => deliver_and_finish(service, run, format).await,
        RequestOutcome::Recorded => {
            print(&fetch(service, run, format).await?)?;
            Ok(ExitStatus::Done)
        }
        RequestOutcome::PlanDrafted => {
            let drafted = service.log(run).await?.run;
            review_and_run_draft(service, &drafted, false, format).await
        }
    }
}

/// Ends a command that has sent a request to one package. `done` says what the request does.
pub fn finish_steering(
    run: &RunId,
    outcome: RequestOutcome,
    done: &str,
    format: Format,
) -> CommandResult {
    let is_stopped = outcome == RequestOutcome::Stopped;
    let json = || json!({ "run": run, "is_stopped": is_stopped });
    let mut text = escape_line(done) + "\n";
    if is_stopped {
        text += &format!(
            "The run is stopped. `ropewalk resume {}` goes on.\n",
            run.short()
        );
    }
    format.print(json, || text)?;
    Ok(ExitStatus::Done)
}

/// Shows the plan that a planner has drafted, and runs it unless the user declines.
pub async fn review_and_run_draft(
    service: &dyn RunService,
    drafted: &Run,
    skip_prompt: bool,
    format: Format,
) -> CommandResult {
    output::status(&plan_outline(drafted.plan(), drafted.base()));
    if !skip_prompt && !output::confirm("Run this plan?").await {
        output::status(&how_to_run_draft(drafted));
        return Ok(ExitStatus::Failed);
    }
    // Only a local run is drafted first, and its service drives it to the end in this call.
    service
        .resume(drafted.id(), ResumeRequest::default())
        .await?;
    deliver_and_finish(service, drafted.id(), format).await
}

/// Tells the user what drafting cost, and how to run the drafted plan later.
pub fn how_to_run_draft(drafted: &Run) -> String {
    format!(
        "Drafting cost {}. `ropewalk resume {}` runs this plan as it is.",
        drafted.cost(),
        drafted.id().short()
    )
}

/// Ends a command that may have taken a local run to its verdict.
async fn deliver_and_finish(
    service: &dyn RunService,
    run: &RunId,
    format: Format,
) -> CommandResult {
    let delivered = match service.local_store() {
        Ok(store) => deliver_if_requested(store, &service.log(run).await?.run).await,
        Err(_) => Ok(()),
    };
    let status = finish_stopped(service, run, format).await?;
    delivered.map(|()| status)
}

/// Opens the pull request that `run --pull-request` asked for. A failure is reported as a fault,
/// because the exit code of a refusal says that nothing ran.
async fn deliver_if_requested(store: &Store, run: &Run) -> Result<(), Error> {
    let delivered = delivery::deliver_if_requested(store, run).await;
    delivered.map_err(|error| {
        let retry = format!("`ropewalk pr {}` tries again", run.id().short());
        let hint = match error.hint() {
            Some(hint) => format!("{hint}; {retry}"),
            None => retry,
        };
        let cause = format!("the run is verified, but its pull request failed: {error}");
        Error::fault(cause, hint).with_source(error)
    })
}

async fn finish_stopped(service: &dyn RunService, run: &RunId, format: Format) -> CommandResult {
    print_final(&service.report(run, final_options(format)).await?)
}

fn final_options(format: Format) -> ReportOptions {
    ReportOptions {
        as_json: format == Format::Json,
        check_quarantine: true,
    }
}

fn print_final(report: &RunReport) -> CommandResult {
    print(report)?;
    report.status.require_not_set_aside()?;
    Ok(ExitStatus::of_verdict(report.status.verdict))
}
