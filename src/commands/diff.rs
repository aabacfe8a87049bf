//! `ropewalk diff` prints what a run or a package changed, or how the prompts of two runs differ.

use std::collections::BTreeMap;

use clap::Args;
use ropewalk_actors::Error;
use ropewalk_git::diff_texts;
use ropewalk_render::{json_line, run_name};
use ropewalk_runs::{RunDiff, StoredRun, find_package};
use ropewalk_store::Store;
use ropewalk_topology::{Digest, Event, EventRecord, PackageId};
use serde_json::json;

use crate::args::RunSelector;
use crate::exit::{CommandResult, ExitStatus};
use crate::output::{self, Format};
use crate::service;

#[derive(Debug, Args)]
pub struct DiffArgs {
    #[command(flatten)]
    selector: RunSelector,
    /// This package's edits so far if it is running, or else its last change, passed or not
    #[arg(long, value_name = "ID")]
    package: Option<String>,
    /// Print how its packages' first prompts differ from those in this other run
    #[arg(long = "briefs", value_name = "RUN")]
    compare_prompts_with: Option<String>,
}

pub async fn run(args: DiffArgs, format: Format) -> CommandResult {
    let service = service::connect().await?;
    let id = args.selector.find(&*service).await?;
    let Some(prefix) = args.compare_prompts_with else {
        print_change(&service.diff(&id, args.package.as_deref()).await?, format)?;
        return Ok(ExitStatus::Done);
    };
    let store = service.local_store()?;
    let stored = StoredRun::load(store, &id).await?;
    let package = find_package(&stored.run, args.package.as_deref())?;
    let other = StoredRun::load(store, &service.find(Some(&prefix)).await?).await?;
    print_prompt_diff(store, &other, &stored, package, format).await?;
    Ok(ExitStatus::Done)
}

fn print_change(diff: &RunDiff, format: Format) -> Result<(), Error> {
    if format == Format::Json {
        return output::write(json_line(diff).as_bytes());
    }
    if let Some(session) = &diff.running {
        let role = &session.role;
        output::status(&format!(
            "note: {role} has not finished; these are its edits so far"
        ));
    }
    output::write_exact(&diff.patch)
}

/// Compares the first prompt of each package that both runs started, or only that of `package`.
async fn print_prompt_diff(
    store: &Store,
    old: &StoredRun,
    new: &StoredRun,
    package: Option<PackageId>,
    format: Format,
) -> Result<(), Error> {
    let old_prompts = first_prompts(&old.records);
    let mut new_prompts = first_prompts(&new.records);
    new_prompts.retain(|id, _| {
        old_prompts.contains_key(id) && package.as_ref().is_none_or(|package| package == id)
    });
    if new_prompts.is_empty() {
        return Err(Error::refused(
            "no package has a prompt in both runs",
            "compare two runs of one plan",
        ));
    }
    let mut patch = Vec::new();
    for (id, new_prompt) in new_prompts {
        let old_label = format!("{id} in {}", run_name(&old.run));
        let new_label = format!("{id} in {}", run_name(&new.run));
        let old_text = store.artifact(old_prompts[&id]).await?;
        let new_text = store.artifact(new_prompt).await?;
        patch.extend(diff_texts(
            (&old_label, &old_text),
            (&new_label, &new_text),
        )?);
    }
    match format {
        Format::Text => output::write_exact(&patch),
        Format::Json => {
            let json = json!({ "patch": String::from_utf8_lossy(&patch) });
            output::write(json_line(&json).as_bytes())
        }
    }
}

fn first_prompts(records: &[EventRecord]) -> BTreeMap<PackageId, Digest> {
    let mut prompts = BTreeMap::new();
    for record in records {
        if let Event::AttemptStarted { prompt, .. } = record.event
            && let Some(package) = record.role().package()
        {
            prompts.entry(package.clone()).or_insert(prompt);
        }
    }
    prompts
}
