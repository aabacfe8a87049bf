//! Recognizes .NET solutions, and projects that belong to no solution.

use super::JUNIT_REPORT;
use crate::files::{DOTNET_PROJECTS, DOTNET_SOLUTIONS, Directory, has_extension};
use crate::machine::Machine;
use crate::project::{CheckCandidate, Project, Tool};

/// A project file that mentions one of these, in any letter case, has tests.
const TEST_PACKAGES: [&str; 5] = ["test.sdk", "xunit", "nunit", "mstest", "tunit"];

pub(super) fn detect(directory: &Directory, machine: &dyn Machine) -> Option<Project> {
    let solutions = files_with(directory, &DOTNET_SOLUTIONS);
    let is_in_solution = directory
        .ancestors()
        .any(|ancestor| !files_with(&ancestor, &DOTNET_SOLUTIONS).is_empty());
    if solutions.is_empty() && is_in_solution {
        return None;
    }
    // `dotnet` finds the file itself if there is only one.
    let target = match [solutions, files_with(directory, &DOTNET_PROJECTS)].concat()[..] {
        [] => return None,
        [_] => String::new(),
        [first, ..] => format!(" './{first}'"),
    };

    let project_files: String = directory
        .descendants()
        .filter(|(path, _)| has_extension(path, &DOTNET_PROJECTS))
        .map(|(_, text)| text.to_lowercase())
        .collect();
    // The test packages may also be named in a shared file, or deeper than `init` looks.
    let has_tests = TEST_PACKAGES
        .iter()
        .any(|package| project_files.contains(package))
        || directory
            .descendants()
            .any(|(path, text)| has_extension(path, &DOTNET_SOLUTIONS) && text.contains("Test"));
    let check = if has_tests {
        let command = format!("dotnet test{target} --no-restore");
        let mut test = CheckCandidate::tests("test", directory, &command);
        if project_files.contains("junitxml.testlogger") {
            let logger = format!("junit;LogFileName={{framework}}-{JUNIT_REPORT}");
            let with_junit = format!("{command} --logger '{logger}'");
            test.offer_junit(directory, &with_junit, &format!("**/*-{JUNIT_REPORT}"));
        }
        test
    } else {
        let command = format!("dotnet build{target} --no-restore");
        CheckCandidate::new("build", directory, &command)
    };
    let format = format!("dotnet format whitespace{target} --no-restore");
    let project = Project {
        setups: vec![directory.subshell_command(&format!("dotnet restore{target}"))],
        checks: vec![check],
        formatters: vec![directory.subshell_command(&format)],
        ..Project::new(Tool::Dotnet, directory)
    };
    Some(project.needing("dotnet", machine))
}

/// Returns the names in the directory that have one of the extensions and are safe to quote.
fn files_with<'a>(directory: &Directory<'a>, extensions: &[&str]) -> Vec<&'a str> {
    let is_plain = |c: char| c.is_alphanumeric() || "._-+ ".contains(c);
    directory
        .file_names()
        .filter(|name| has_extension(name, extensions) && name.chars().all(is_plain))
        .collect()
}
