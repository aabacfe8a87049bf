//! Makes a suite of tasks from a repository's commits, for `ropewalk experiment --from-history`.
//!
//! A commit becomes a task only if a trial that applies the commit's own patch is verified.

mod suite_directory;
mod task;

use std::fs;
use std::path::{Path, PathBuf};

use ropewalk_actors::{Error, PlanLoader, default_layers};
use ropewalk_git::HistoryCommit;
use ropewalk_topology::{Assessment, Grants, LayeredPlan, Run, RunId};

use self::suite_directory::SuiteDirectory;
pub use self::task::MinedTask;
use self::task::TestCommand;
use crate::runner::{ExistingExperimentAction, ExperimentDraft, TrialRunner, load_trial};

/// Goes through a repository's commits, newest first, and turns suitable ones into tasks.
pub struct TaskMiner<'a> {
    loader: PlanLoader<'a>,
    directory: SuiteDirectory,
    test_command: TestCommand,
    /// The commits that have not been examined yet, newest first.
    commits: std::vec::IntoIter<HistoryCommit>,
    tasks: Vec<MinedTask>,
}

/// What happened to a commit that changed both tests and other files.
#[derive(Debug, Clone)]
pub enum MiningOutcome {
    /// The task was added to the suite.
    Kept(MinedTask),
    /// The task was left out, because the commit's own patch was not verified.
    Dropped {
        /// The task that the commit would have made.
        task: MinedTask,
        /// The first problem that was found.
        reason: String,
        /// The trial of the commit's patch, or `None` if no trial started.
        run: Option<RunId>,
    },
}

impl<'a> TaskMiner<'a> {
    /// Prepares to examine up to `max_commits` commits, and to write the suite to `directory`,
    /// which must be new or empty. If `test_command` is `None`, the project's checks run the tests.
    pub async fn open(
        loader: PlanLoader<'a>,
        directory: &Path,
        test_command: Option<String>,
        max_commits: u32,
    ) -> Result<Self, Error> {
        let project_file = loader.read_project_file().await?;
        let active_bundle = loader.releases().active().await?;
        let defaults = default_layers(project_file, active_bundle.as_ref())?;
        let project = loader.validate_draft(LayeredPlan::for_goal(&defaults, "")?)?;
        let test_command = match test_command {
            Some(command) => TestCommand {
                command,
                grants: Grants::default(),
            },
            None => TestCommand::of_project(&project.plan).ok_or_else(|| {
                Error::refused(
                    "nothing says how to run this repository's tests",
                    "say how, as in --test 'pytest -q {tests}', or give ropewalk.toml a check",
                )
            })?,
        };
        let commits = loader
            .repository
            .non_merge_commits(&project.base.commit, max_commits)?;
        Ok(Self {
            loader,
            directory: SuiteDirectory::create(loader, directory)?,
            test_command,
            commits: commits.into_iter(),
            tasks: Vec::new(),
        })
    }

    /// Returns the tasks that have been kept so far.
    pub fn tasks(&self) -> &[MinedTask] {
        &self.tasks
    }

    /// Returns the path of the suite. The file exists once a task has been kept.
    pub fn suite_file(&self) -> PathBuf {
        self.directory.suite_file()
    }

    /// Returns the path of the experiment that compares the commits' own patches with no fix.
    pub fn controls_file(&self) -> PathBuf {
        self.directory.controls_file()
    }

    /// Returns the path of the experiment that compares the planner's packages with one agent.
    pub fn planner_file(&self) -> PathBuf {
        self.directory.planner_file()
    }

    /// Tries the next commit that might make a task. Returns `None` when no such commit is left, or
    /// when the runner is interrupted. The suite on disk is complete and usable after each call.
    pub async fn mine_next(
        &mut self,
        runner: &TrialRunner<'_>,
    ) -> Result<Option<MiningOutcome>, Error> {
        let Some(task) = self.next_candidate()? else {
            return Ok(None);
        };
        if runner.interrupt.is_cancelled() {
            return Ok(None);
        }
        self.directory
            .write_task(self.loader.repository, &task, &self.test_command)?;
        let probe_file = self.directory.write_probe(&task)?;
        let outcome = self.verify_task(runner, &probe_file, task.clone()).await;
        _ = fs::remove_file(probe_file);

        if matches!(outcome, Ok(MiningOutcome::Kept(_))) {
            self.tasks.push(task);
            self.directory.write_experiments(&self.tasks)?;
            return outcome.map(Some);
        }
        self.directory.remove_task(&task)?;
        let dropped = outcome?;
        // An interrupted trial says nothing about the commit, so it is not reported as dropped.
        if runner.interrupt.is_cancelled() {
            return Ok(None);
        }
        Ok(Some(dropped))
    }

    fn next_candidate(&mut self) -> Result<Option<MinedTask>, Error> {
        for candidate in &mut self.commits {
            let repository = self.loader.repository;
            let changes = repository.changes(&candidate.parent, &candidate.commit)?;
            if let Some(tests) = MinedTask::test_changes(&changes) {
                return Ok(Some(MinedTask {
                    name: format!("task-{:03}", self.tasks.len() + 1),
                    commit: candidate.commit,
                    base: candidate.parent,
                    goal: candidate.message,
                    tests,
                }));
            }
        }
        Ok(None)
    }

    /// Runs one trial that applies the commit's own patch. The hidden check is `fail-to-pass`, so a
    /// verified trial shows that the tests fail on the parent and pass on the commit.
    async fn verify_task(
        &self,
        runner: &TrialRunner<'_>,
        probe_file: &Path,
        task: MinedTask,
    ) -> Result<MiningOutcome, Error> {
        let mut draft = ExperimentDraft::read(self.loader, probe_file).await?;
        // The first arm is the one that applies the patch.
        draft.arms.truncate(1);
        let mut experiment = match draft
            .validate(self.loader, ExistingExperimentAction::Restart)
            .await
        {
            Ok(experiment) => experiment,
            Err(Error::Plan(error)) => {
                return Ok(MiningOutcome::Dropped {
                    task,
                    reason: error.cause,
                    run: None,
                });
            }
            Err(error) => return Err(error),
        };
        experiment.run(runner, |_, _| ()).await?;

        let run_id = match experiment.results().runs.pop() {
            Some(trial) if trial.is_verified() => return Ok(MiningOutcome::Kept(task)),
            trial => trial.map(|trial| trial.run),
        };
        let mut problem = None;
        if let Some(run_id) = &run_id
            && let Some(stored) = load_trial(self.loader.store, run_id).await?
        {
            problem = first_problem(&stored.run);
        }
        Ok(MiningOutcome::Dropped {
            task,
            reason: problem.unwrap_or_else(|| "its trial did not finish".to_owned()),
            run: run_id,
        })
    }
}

/// Returns why the run halted, or else why a package failed, or else what the evaluator found.
fn first_problem(run: &Run) -> Option<String> {
    let report = run.report();
    let package_failures = report
        .packages
        .into_iter()
        .filter_map(|package| package.detail);
    let findings = report
        .gates
        .into_iter()
        .flat_map(|gate| gate.findings)
        .filter(|finding| finding.status != Assessment::Pass)
        .map(|finding| finding.text);
    report
        .halted
        .or_else(|| package_failures.chain(findings).next())
}
