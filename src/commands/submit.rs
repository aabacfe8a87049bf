//! `ropewalk submit` queues a plan or a goal for a daemon.

use std::path::{Path, PathBuf};

use clap::Args;
use ropewalk_actors::{Error, PlanLoader, RunInput, read_settings_file};
use ropewalk_git::Repository;
use ropewalk_runs::environment::{current_repository, open_store};
use ropewalk_runs::{QueueStatus, RunService, SubmitOptions, SubmitRequest, remotes};
use ropewalk_topology::{SettingsFile, SettingsLayer};
use serde_json::json;

use crate::exit::{CommandResult, ExitStatus};
use crate::output::{self, Format};
use crate::service;

#[derive(Debug, Args)]
pub struct SubmitArgs {
    #[arg(required_unless_present = "goal", conflicts_with = "goal")]
    plan: Option<PathBuf>,
    /// Have the project's planner draft the plan
    #[arg(long)]
    goal: Option<String>,
    /// Work on this git remote, by URL or by name, and not on this checkout. It gets the verified
    /// branch
    #[arg(long, value_name = "URL")]
    remote: Option<String>,
    /// Submitting again with this key gives the same run
    #[arg(long)]
    key: Option<String>,
    /// Higher goes first among your own runs
    #[arg(long, default_value_t = 0, allow_negative_numbers = true)]
    priority: i16,
    /// Push the branch if it is verified, and open a pull request
    #[arg(long)]
    pull_request: bool,
    /// The branch that the pull request is for. Default: the repository's current one
    #[arg(long, value_name = "BRANCH", requires = "pull_request")]
    into: Option<String>,
    /// Accept the grants in the repository's ropewalk.toml, as it is now
    #[arg(long)]
    trust: bool,
}

pub async fn run(args: SubmitArgs, format: Format) -> CommandResult {
    let service = service::connect().await?;
    // The run works in this very checkout only if the daemons share this machine's store.
    let runs_in_checkout = args.remote.is_none() && service.local_store().is_ok();
    let (repository, checkout) = locate_repository(args.remote.as_deref(), runs_in_checkout)?;
    let input = match &args.plan {
        Some(path) => RunInput::Plan(read_plan(&*service, checkout.as_ref(), path).await?),
        None => RunInput::Goal(args.goal.unwrap_or_default()),
    };

    if !runs_in_checkout
        && let Some(checkout) = &checkout
        && let RunInput::Plan(plan) = &input
    {
        refuse_committed_hidden_checks(checkout, plan)?;
    }

    let request = SubmitRequest {
        repository,
        checkout: checkout.clone(),
        input,
        options: SubmitOptions {
            key: args.key,
            priority: args.priority,
            pull_request: args.pull_request,
            into: args.into,
            trust: args.trust,
            issue: None,
        },
    };
    let response = service.submit(request).await?;
    let action = if response.is_new {
        "Queued"
    } else {
        "This key has already made"
    };
    let short_id = response.run.short();
    format.print(
        || json!({ "run": response.run }),
        || format!("{action} run {short_id}\n  ropewalk wait {short_id}\n"),
    )?;
    // The run is queued whether or not the queue's state can be read.
    let status = service.queue_status(0).await;
    if response.is_new && status.is_ok_and(|status| status.pause.is_some()) {
        output::status(&format!("note: {}", QueueStatus::PAUSED));
    }
    if response.is_new
        && runs_in_checkout
        && checkout.is_some_and(|checkout| checkout.has_uncommitted_edits().unwrap_or(false))
    {
        output::status("note: your checkout has uncommitted edits, which are not in the base");
    }
    Ok(ExitStatus::Done)
}

/// Returns the path or the URL to submit, and the current checkout. With `--remote`, the command
/// also works outside a checkout.
fn locate_repository(
    remote: Option<&str>,
    runs_in_checkout: bool,
) -> Result<(String, Option<Repository>), Error> {
    if let Some(remote) = remote {
        let checkout = current_repository().ok();
        return Ok((remotes::resolve_name(remote, checkout.as_ref())?, checkout));
    }
    let checkout = current_repository()?;
    let origin = if runs_in_checkout {
        None
    } else {
        checkout.remote_url("origin")?
    };
    let repository = origin.unwrap_or_else(|| checkout.root().to_string_lossy().into_owned());
    Ok((repository, Some(checkout)))
}

/// Reads a plan file, and finds out whether the user has trusted it if it came with the checkout.
async fn read_plan(
    service: &dyn RunService,
    checkout: Option<&Repository>,
    path: &Path,
) -> Result<SettingsFile, Error> {
    let Some(repository) = checkout else {
        return read_settings_file(path);
    };
    // What the user trusts is in the local store, even when the run goes to a remote daemon.
    let store = match service.local_store() {
        Ok(store) => store.clone(),
        Err(_) => open_store().await?,
    };
    PlanLoader {
        repository,
        store: &store,
    }
    .read_file(path)
    .await
}

/// Agents can read a committed plan, so it cannot hold hidden checks. This has to be checked here,
/// because a process that validates the plan in another clone cannot tell which file it came from.
fn refuse_committed_hidden_checks(checkout: &Repository, plan: &SettingsFile) -> Result<(), Error> {
    let head = checkout.resolve("HEAD")?;
    if checkout.tracks(&head.commit, Path::new(&*plan.name))? {
        SettingsLayer::parse(plan.clone())?.refuse_hidden_checks()?;
    }
    Ok(())
}
