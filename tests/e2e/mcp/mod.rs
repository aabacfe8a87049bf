//! `ropewalk mcp` and the daemon's `/mcp`, through which an interactive agent works with runs.

mod client;
mod daemon;
mod real_cli;
mod restrictions;
mod runs;

use crate::harness::Project;

const QUICK: &str = "echo 2 > value";

/// Returns a plan whose only package runs `command`. `keys` go above the plan's first table.
fn plan(keys: &str, command: &str) -> String {
    format!(
        "goal = 'Raise the value'\n{keys}\nchecks.filled.run = 'test -s value'\n\
         [[packages]]\nid = 'p'\nwrites = ['value']\ncommand = '''{command}'''\n"
    )
}

/// Makes a project with a `ropewalk.toml` that the user has trusted. Each package gets one attempt,
/// and each command may read the flag file.
fn project(settings: &str) -> Project {
    let project = Project::new(&[("value", "1\n")]);
    let flag = project.sibling_path("flag");
    let settings = format!("limits.attempts = 1\nsandbox.reads = [{flag:?}]\n{settings}");
    project.commit(&[("ropewalk.toml", &settings)]);
    project.ropewalk(&["trust"]).exits(0);
    project
}

/// Returns a command that waits for [`Project::write_flag`], and then raises the value.
fn after_flag(project: &Project) -> String {
    let flag = project.sibling_path("flag");
    format!("until [ -s {flag:?} ]; do sleep 0.05; done; {QUICK}")
}
