//! `ropewalk experiment` compares settings on the same plans. With `--from-history`, it makes a
//! suite of such plans from the repository's commits.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::{Args, value_parser};
use ropewalk_actors::{Error, PlanLoader};
use ropewalk_experiment::{
    Experiment, ExperimentDraft, MAX_JOBS, MiningOutcome, SubmitTarget, TaskMiner, TrialEvent,
    TrialRunner,
};
use ropewalk_runs::environment::{current_repository, open_store};
use ropewalk_runs::{LocalRunService, RunService, remotes};
use ropewalk_server::viewer::{self, ExperimentRecorder};
use ropewalk_topology::{Tenant, Usd, text};
use serde_json::{Value, json};

use crate::args::{IsolationArgs, parse_usd, repeat_mode};
use crate::driver::SandboxProbe;
use crate::exit::{CommandResult, ExitStatus};
use crate::output::{self, Format, experiment as render};
use crate::signals::interrupt_on_signal;

#[derive(Debug, Args)]
pub struct ExperimentArgs {
    /// A TOML file with `plans`, `trials` and `[[arms]]`. Running it again goes on where it stopped
    #[arg(required_unless_present = "from_history")]
    file: Option<PathBuf>,
    #[command(flatten)]
    trials: TrialArgs,
    #[command(flatten)]
    isolation: IsolationArgs,
    #[command(flatten)]
    suite: SuiteArgs,
}

#[derive(Debug, Args)]
#[group(conflicts_with = "from_history")]
struct TrialArgs {
    /// Validate every arm on every plan and show the size of the job, without running anything
    #[arg(long)]
    dry_run: bool,
    /// Start afresh, even if this experiment has been run
    #[arg(long)]
    again: bool,
    /// Run this many trials at once. Default: 1, or with --submit as many as the daemons take
    #[arg(long, short, value_name = "N")]
    #[arg(value_parser = value_parser!(u16).range(1..=i64::from(MAX_JOBS)))]
    jobs: Option<u16>,
    /// Have the daemons run the trials, and wait for them
    #[arg(long)]
    submit: bool,
    /// The git remote, by URL or by name, that daemons without this checkout fetch the bases from
    #[arg(long, value_name = "URL", requires = "submit")]
    remote: Option<String>,
    /// The budget of all trials together, with what they have spent so far
    #[arg(long, value_parser = parse_usd)]
    usd: Option<Usd>,
    /// Give every trial of every arm this budget, in place of its own
    #[arg(long, value_name = "USD", value_parser = parse_usd)]
    equal_budget: Option<Usd>,
    /// Also write the results as one page with plots
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Also write a row for each arm
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,
    /// Also write a row for each trial
    #[arg(long, value_name = "FILE")]
    trials_csv: Option<PathBuf>,
}

#[derive(Debug, Args)]
#[group(conflicts_with = "file")]
#[command(next_help_heading = "Making a suite")]
struct SuiteArgs {
    /// Make plans of the commits whose tests fail on the parent and pass on the commit
    #[arg(long)]
    from_history: bool,
    /// Runs the tests; {tests} stands for the test files that a commit touched. Default: the
    /// project's checks
    #[arg(long, value_name = "COMMAND")]
    test: Option<String>,
    /// A new or empty folder outside the checkout. Default: <checkout>-suite
    #[arg(long, short, value_name = "FOLDER")]
    output: Option<PathBuf>,
    /// Stop at this many tasks
    #[arg(long, value_name = "COUNT", default_value_t = 20)]
    #[arg(value_parser = value_parser!(u16).range(1..=1000))]
    tasks: u16,
    /// Look at no more than this many commits, newest first
    #[arg(long, value_name = "COUNT", default_value_t = 500)]
    commits: u32,
}

pub async fn run(args: ExperimentArgs, format: Format) -> CommandResult {
    let probe = SandboxProbe::start(args.isolation);
    let repository = current_repository()?;
    let store = open_store().await?;
    let loader = PlanLoader {
        repository: &repository,
        store: &store,
    };
    match &args.file {
        Some(file) => run_trials(probe, loader, file, args.trials, format).await,
        None => make_suite(probe, loader, args.suite, format).await,
    }
}

/// Runs the trials that have not finished yet, and prints and saves the results of all trials.
async fn run_trials(
    probe: SandboxProbe,
    loader: PlanLoader<'_>,
    file: &Path,
    args: TrialArgs,
    format: Format,
) -> CommandResult {
    let mut draft = ExperimentDraft::read(loader, file).await?;
    draft.budget = args.usd;
    draft.equal_budget = args.equal_budget;
    draft.jobs = args.jobs;
    draft.submit_to = match &args.remote {
        Some(remote) => {
            let url = remotes::resolve_name(remote, Some(loader.repository))?;
            Some(SubmitTarget::Remote(url))
        }
        None => args.submit.then_some(SubmitTarget::Checkout),
    };
    let mut experiment = draft.validate(loader, repeat_mode(args.again)).await?;
    if args.dry_run {
        format.print(
            || size_json(&experiment),
            || render::introduction(&experiment),
        )?;
        return Ok(ExitStatus::Done);
    }

    output::status(&render::introduction(&experiment));
    let title = file.file_name().unwrap_or_default().to_string_lossy();
    let mut is_interrupted = false;
    if experiment.finished_count() < experiment.design().run_count() {
        let service = LocalRunService::new(loader.store.clone(), Tenant::operator());
        if args.submit
            && let Ok(status) = service.queue_status(0).await
        {
            let notes = status.reasons_for_waiting();
            notes.into_iter().for_each(output::status);
        }
        let supervisor = probe.into_supervisor(loader.store).await?;
        let interrupt = interrupt_on_signal()?;
        let progress = render::Progress::start(&experiment);
        let runner = TrialRunner {
            supervisor: &supervisor,
            interrupt: &interrupt,
            watcher: progress.watcher(),
        };
        let (mut recorder, saving) = ExperimentRecorder::new(loader.store);
        let title = &title;
        let running = experiment.run(&runner, move |experiment, event| {
            progress.show_event(experiment, event);
            if let TrialEvent::Starting(slot) = event {
                recorder.record(experiment, slot, title, render::interim_page);
            }
        });
        tokio::join!(running, saving).0?;
        is_interrupted = interrupt.is_cancelled();
    }

    let results = experiment.results();
    format.print(|| &results, || render::terminal(&results))?;
    let page = render::page(&title, &results);
    viewer::save_experiment(loader.store, &title, &results, page.clone()).await?;
    if let Some(path) = &args.html {
        save(path, &page)?;
    }
    if let Some(path) = &args.csv {
        save(path, &render::arms_csv(&results))?;
    }
    if let Some(path) = &args.trials_csv {
        save(path, &render::trials_csv(&results))?;
    }
    if results.complete {
        Ok(ExitStatus::Done)
    } else if is_interrupted {
        Ok(ExitStatus::Interrupted)
    } else {
        Ok(ExitStatus::Inconclusive)
    }
}

fn size_json(experiment: &Experiment) -> Value {
    json!({
        "runs": experiment.design().run_count(),
        "min_trials": experiment.design().min_trials(),
        "jobs": experiment.jobs(),
        "finished": experiment.finished_count(),
        "budget_usd_micros": experiment.budget(),
        "worst_case_usd_micros": experiment.worst_case_cost(),
        "notices": experiment.notices(),
    })
}

fn save(path: &Path, content: &str) -> Result<(), Error> {
    fs::write(path, content).map_err(|error| {
        Error::fault(
            format!("cannot write {}: {error}", path.display()),
            "run the command again with another path; no trial is repeated unless you pass --again",
        )
        .with_source(error)
    })
}

/// Turns recent commits into plans until there are enough, and prints what happens to each commit.
async fn make_suite(
    probe: SandboxProbe,
    loader: PlanLoader<'_>,
    args: SuiteArgs,
    format: Format,
) -> CommandResult {
    let dir = args.output.unwrap_or_else(|| {
        let mut path = loader.repository.root().as_os_str().to_owned();
        path.push("-suite");
        path.into()
    });
    let max_tasks = usize::from(args.tasks);
    let mut miner = TaskMiner::open(loader, &dir, args.test, args.commits).await?;
    output::status(&format!(
        "Looking for {} among the last {} commits. Each is proved by running its tests before and \
         after it.",
        text::count(max_tasks, "task"),
        args.commits,
    ));
    let supervisor = probe.into_supervisor(loader.store).await?;
    let interrupt = interrupt_on_signal()?;
    let runner = TrialRunner {
        supervisor: &supervisor,
        interrupt: &interrupt,
        watcher: Arc::new(|_| ()),
    };
    let mut dropped = Vec::new();
    while miner.tasks().len() < max_tasks
        && let Some(outcome) = miner.mine_next(&runner).await?
    {
        output::status(&render::mining_outcome(&outcome));
        if let MiningOutcome::Dropped {
            task,
            reason: why,
            run,
        } = outcome
        {
            dropped.push(json!({ "commit": task.commit, "why": why, "run": run }));
        }
    }

    let has_tasks = !miner.tasks().is_empty();
    let suite = has_tasks.then(|| miner.suite_file());
    let json = || json!({ "suite": suite, "tasks": miner.tasks(), "dropped": dropped });
    format.print(json, || render::suite_summary(&miner, dropped.len()))?;
    if interrupt.is_cancelled() {
        Ok(ExitStatus::Interrupted)
    } else if has_tasks {
        Ok(ExitStatus::Done)
    } else {
        Ok(ExitStatus::Failed)
    }
}
