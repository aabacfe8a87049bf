//! What follows a first verdict: dropping packages, revising, rebasing and merging.

mod dropping;
mod kills;
mod merge;
mod rebase;
mod remote;
mod revise;
mod uncommitted;

use serde_json::Value;

use crate::harness::Project;

const HEAD: &str =
    "goal = 'Follow up'\nlimits.attempts = 2\nchecks.sound.run = '! grep -qs bad *.txt'\n";
/// Appends the user's last message to its package's file, or else the word `first`.
const APPEND: &str = "{ sed -n 's/^Message [0-9]*: //p' | tail -1 | grep . || echo first; } >> $ROPEWALK_PACKAGE.txt";

/// Returns a package that may write the text file with its own name.
fn package(id: &str, command: &str, more: &str) -> String {
    format!("[[packages]]\nid = '{id}'\nwrites = ['{id}.txt']\ncommand = '''{command}'''\n{more}\n")
}

/// Returns a plan in which `a` appends to a file that exists, and `b` to a new one.
fn two_packages() -> String {
    format!(
        "{HEAD}{}{}",
        package("a", APPEND, ""),
        package("b", APPEND, "")
    )
}

fn project() -> Project {
    Project::new(&[("a.txt", "top\n")])
}

/// Returns a project with a verified run of [`two_packages`], and that run's report.
fn verified() -> (Project, Value) {
    let project = project();
    let report = project.run(&two_packages()).exits(0).json();
    (project, report)
}

impl Project {
    /// Runs a command that must end with a verified run, and returns its report.
    #[track_caller]
    fn verifies(&self, arguments: &[&str]) -> Value {
        self.ropewalk(&[arguments, &["--json"]].concat())
            .exits(0)
            .json()
    }

    fn head(&self) -> String {
        self.sh("git rev-parse HEAD")
    }
}

/// Returns how often each package of a report was launched.
fn launches(report: &Value) -> Vec<u64> {
    let packages = report["packages"].as_array().unwrap().iter();
    packages
        .map(|package| package["attempts"].as_u64().unwrap())
        .collect()
}
