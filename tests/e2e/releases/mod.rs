//! Release bundles: evaluation, canaries and rollback. The agents are commands, or the built-in
//! agent with a scripted model.

mod bad_canary;
mod evaluation;
mod rollout;
mod starter_suite;
mod versions;

use serde_json::Value;

use crate::harness::{CommandOutput, Project};

const GOOD: &str = "echo 1 > a.txt";

/// Builds a plan with one package, which uses the bundle's agent.
fn plan(package: &str) -> String {
    format!(
        "goal = 'Write a'\nlimits.attempts = 1\nchecks.written.run = 'test -s a.txt'\n\
         packages = [{{ id = '{package}', task = 'Write a.txt', writes = ['a.txt'] }}]\n"
    )
}

/// Builds a bundle whose agent runs `command`.
fn bundle_running(command: &str) -> String {
    format!("agent = 'coder'\nagents.coder.command = '''{command}'''\n")
}

/// Builds a bundle whose agent behaves well on the held-out plan, and also runs `live` on any other
/// plan.
fn bundle_that_also_runs_live(live: &str) -> String {
    bundle_running(&format!(
        "{GOOD}; test $ROPEWALK_PACKAGE = held-out || {live}"
    ))
}

/// Makes a project with a suite of one plan.
fn project() -> Project {
    let project = Project::new(&[("README.md", "Hello\n")]);
    project.write("../held-out.toml", plan("held-out"));
    project.write("../suite.toml", "plans = ['held-out.toml']\ntrials = 2");
    project
}

impl Project {
    fn bundle(&self, arguments: &[&str]) -> CommandOutput {
        self.ropewalk(&[&["bundle"], arguments].concat())
    }

    #[track_caller]
    fn add_bundle(&self, name: &str, toml: &str) -> Value {
        let file = format!("../{name}.toml");
        self.write(&file, toml);
        self.bundle(&["add", &file, "--json"]).exits(0).json()["bundle"].clone()
    }

    fn evaluate(&self, name: &str) -> CommandOutput {
        self.bundle(&["admit", name, "--suite", "../suite.toml"])
    }

    /// Adds a bundle, evaluates it, and then runs the `bundle` subcommand in `step` on it. Returns
    /// the bundle's id.
    #[track_caller]
    fn release(&self, name: &str, toml: &str, step: &[&str]) -> Value {
        let id = self.add_bundle(name, toml);
        self.evaluate(name).exits(0);
        self.bundle(&[step, &[name]].concat()).exits(0);
        id
    }

    #[track_caller]
    fn bundle_state(&self, name: &str) -> Value {
        self.bundle(&["show", name, "--json"]).exits(0).json()["state"].clone()
    }

    fn bundle_of_a_new_run(&self) -> Value {
        self.run(&plan("live")).json()["bundle"].clone()
    }
}
