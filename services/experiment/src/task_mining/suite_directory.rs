//! Writes the files of a suite that is made from a repository's commits.

use std::path::{Path, PathBuf};
use std::{fs, io};

use ropewalk_actors::{Error, PlanLoader};
use ropewalk_git::Repository;
use ropewalk_topology::{Grants, text};
use serde_json::{Value, json};

use super::task::{MinedTask, TestCommand, shell_quote};

/// The directory of a mined suite. It is outside the checkout, so no worker can read it.
#[derive(Debug, Clone)]
pub(super) struct SuiteDirectory {
    /// An absolute path, because the plans refer to files in it.
    root: PathBuf,
}

impl SuiteDirectory {
    /// Creates the directory, or accepts it if it exists and is empty.
    pub fn create(loader: PlanLoader<'_>, path: &Path) -> Result<Self, Error> {
        let refuse = |problem: &str| {
            Error::refused(
                format!("{} {problem}", path.display()),
                "give --output a new or empty folder outside the checkout",
            )
        };
        let unusable = |error: io::Error| refuse(&format!("cannot be used: {error}"));
        let is_new = !path.exists();
        fs::create_dir_all(path).map_err(unusable)?;
        let root = path.canonicalize().map_err(unusable)?;

        // No grant lets a check read these directories, so the hidden tests cannot be in them.
        let unreadable = [
            loader.repository.root(),
            loader.repository.common_dir(),
            loader.store.state_dir(),
        ];
        let problem = if unreadable.iter().any(|parent| root.starts_with(parent)) {
            "is in the checkout or in Ropewalk's state, where no check can read hidden tests"
        } else if root.to_str().is_none() {
            "has a name that is not UTF-8, which a plan cannot hold"
        } else if fs::read_dir(&root).map_err(unusable)?.next().is_some() {
            "is not empty"
        } else {
            return Ok(Self { root });
        };
        if is_new {
            _ = fs::remove_dir(root);
        }
        Err(refuse(problem))
    }

    pub fn suite_file(&self) -> PathBuf {
        self.root.join("suite.toml")
    }

    pub fn controls_file(&self) -> PathBuf {
        self.root.join("controls.toml")
    }

    pub fn planner_file(&self) -> PathBuf {
        self.root.join("planner.toml")
    }

    /// Writes a task's hidden tests, the patch that solves it, and its plan.
    pub fn write_task(
        &self,
        repository: &Repository,
        task: &MinedTask,
        tests: &TestCommand,
    ) -> Result<(), Error> {
        let test_paths: Vec<_> = task.written_tests().cloned().collect();
        repository.write_files(&task.commit, &test_paths, &self.hidden_tests(task))?;
        let patch = repository.diff(&task.base, &task.commit)?;
        write(&self.patch_file(task), patch)?;
        write(
            &self.root.join(plan_path(task)),
            self.plan_toml(task, tests),
        )
    }

    /// Removes what [`Self::write_task`] wrote.
    pub fn remove_task(&self, task: &MinedTask) -> Result<(), Error> {
        let hidden_tests = self.hidden_tests(task);
        let plan = self.root.join(plan_path(task));
        let patch = self.patch_file(task);
        fs::remove_dir_all(&hidden_tests).map_err(|error| write_error(&hidden_tests, &error))?;
        _ = fs::remove_file(&plan);
        _ = fs::remove_file(&patch);
        // Remove the subdirectories too if they are empty. A search that finds no task then leaves
        // the directory empty, so it can be run again.
        for parent in [plan, patch, hidden_tests]
            .iter()
            .filter_map(|path| path.parent())
        {
            _ = fs::remove_dir(parent);
        }
        Ok(())
    }

    /// Writes the suite and the two ready-made experiments, which all list `tasks`.
    pub fn write_experiments(&self, tasks: &[MinedTask]) -> Result<(), Error> {
        write(&self.suite_file(), suite_toml(tasks))?;
        write(&self.planner_file(), planner_toml(tasks))?;
        write(&self.controls_file(), self.controls_toml(tasks))
    }

    /// Writes a control experiment for a single task, and returns its path. The caller removes it.
    pub fn write_probe(&self, task: &MinedTask) -> Result<PathBuf, Error> {
        let path = self.root.join("probe.toml");
        write(&path, self.controls_toml(std::slice::from_ref(task)))?;
        Ok(path)
    }

    fn hidden_tests(&self, task: &MinedTask) -> PathBuf {
        self.root.join("hidden").join(&task.name)
    }

    fn patch_directory(&self) -> PathBuf {
        self.root.join("answers")
    }

    fn patch_file(&self, task: &MinedTask) -> PathBuf {
        self.patch_directory().join(format!("{}.patch", task.name))
    }

    fn plan_toml(&self, task: &MinedTask, tests: &TestCommand) -> String {
        let hidden_tests = self.hidden_tests(task);
        let command = task.check_command(&hidden_tests, tests);
        let grants = tests.grants.merged_with(&Grants {
            reads: vec![hidden_tests],
            ..Grants::default()
        });
        let plan = json!({
            "goal": task.goal,
            "base": task.base,
            "checks": {
                "history": {
                    "run": command,
                    "expect": "fail-to-pass",
                    "hidden": true,
                    "sandbox": grants,
                },
            },
            "packages": [{
                "id": task.name,
                "task": "Make the change that the goal describes.",
                "writes": ["**"],
                "checks": ["history"],
            }],
        });
        to_toml(&format!("From commit {}.", task.commit), &plan)
    }

    /// Returns an experiment whose first arm should verify every task, and whose second arm should
    /// verify none.
    fn controls_toml(&self, tasks: &[MinedTask]) -> String {
        let patches = self.patch_directory();
        let apply_patch = format!(
            "git apply {}/\"$ROPEWALK_PACKAGE\".patch",
            shell_quote(&patches.to_string_lossy())
        );
        let authors = json!({ "command": apply_patch, "sandbox": { "reads": [patches] } });
        let unfixed = json!({ "command": "echo 'Nothing was fixed.' > unfixed.txt" });
        let arm =
            |name: &str, agent| json!({ "name": name, "agent": name, "agents": { name: agent } });
        let experiment = json!({
            "plans": plan_paths(tasks),
            "trials": 1,
            "arms": [arm("authors", authors), arm("unfixed", unfixed)],
        });
        let comment = "Scripted arms that call no model. One applies each commit's own patch, and \
                       one fixes nothing.";
        to_toml(comment, &experiment)
    }
}

fn suite_toml(tasks: &[MinedTask]) -> String {
    let comment = format!(
        "{} from history. Add [[arms]] to compare agents; without them, the project's agent runs.",
        text::count(tasks.len(), "task")
    );
    to_toml(
        &comment,
        &json!({ "plans": plan_paths(tasks), "trials": 3 }),
    )
}

/// Returns an experiment that asks whether splitting a task is worth its cost.
fn planner_toml(tasks: &[MinedTask]) -> String {
    let experiment = json!({
        "plans": plan_paths(tasks),
        "trials": 3,
        "arms": [{ "name": "one-agent" }, { "name": "planner", "packages": [] }],
    });
    let comment = "The project's agent does each task alone, or the planner first splits it into \
                   packages.";
    to_toml(comment, &experiment)
}

/// Returns the path of the task's plan, relative to the suite's directory.
fn plan_path(task: &MinedTask) -> String {
    format!("plans/{}.toml", task.name)
}

fn plan_paths(tasks: &[MinedTask]) -> Vec<String> {
    tasks.iter().map(plan_path).collect()
}

fn to_toml(comment: &str, table: &Value) -> String {
    let body = toml::to_string_pretty(table).expect("a table without nulls is valid TOML");
    format!("# {comment}\n{body}")
}

/// Writes a file, and creates its directory if necessary.
fn write(path: &Path, content: impl AsRef<[u8]>) -> Result<(), Error> {
    fs::create_dir_all(path.with_file_name(""))
        .and_then(|()| fs::write(path, content))
        .map_err(|error| write_error(path, &error))
}

fn write_error(path: &Path, error: &io::Error) -> Error {
    Error::fault(
        format!("cannot write {}: {error}", path.display()),
        "check the disk and its permissions",
    )
}
