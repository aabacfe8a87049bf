//! Recognizes the projects in a directory. There is one submodule for each ecosystem.

mod cargo;
mod cmake;
mod dotnet;
mod go;
mod jvm;
mod make;
mod node;
mod pre_commit;
mod python;
mod ruby;
#[cfg(test)]
mod tests;

pub(crate) use self::pre_commit::detect as pre_commit_hooks;
use crate::files::Directory;
use crate::machine::Machine;
use crate::project::Project;

/// The file in a project's directory that a test runner writes its report to. Checks run in
/// throwaway worktrees, so the file never ends up in the user's checkout.
pub(crate) const JUNIT_REPORT: &str = "ropewalk-junit.xml";
/// Like [`JUNIT_REPORT`], for Go and Jest, whose own reports are JSON.
const JSON_REPORT: &str = "ropewalk-tests.json";

/// Returns the projects whose manifests are directly in `directory`.
pub(crate) fn projects_in(directory: &Directory, machine: &dyn Machine) -> Vec<Project> {
    let detectors = [
        cargo::detect,
        node::detect,
        python::detect,
        go::detect,
        jvm::detect,
        ruby::detect,
        dotnet::detect,
        cmake::detect,
    ];
    let mut projects: Vec<Project> = detectors
        .iter()
        .filter_map(|detect| detect(directory, machine))
        .collect();
    let is_only_tool = projects.is_empty();
    projects.extend(make::detect(directory, is_only_tool));
    projects
}

/// Returns a shell command that sets `$names` to a regular expression for the tests in
/// `$ROPEWALK_TESTS`, for runners that can select tests in no other way.
///
/// Only the letters and digits of a name are kept, and `\W*` stands for whatever is between them.
/// No character of a name can therefore act as an operator, in the expression or in a shell. The
/// `sed` commands in `shorten` first cut off what the runner does not match against.
fn set_names_pattern(shorten: &str) -> String {
    let script = format!(r"{shorten}; s/[^A-Za-z0-9_]+/\\W*/g");
    format!(r#"names=$(LC_ALL=C sed -E '{script}' "$ROPEWALK_TESTS" | paste -sd '|' -)"#)
}
