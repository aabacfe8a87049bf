//! Tries the test commands of the CI files where `init`'s own commands do not run the tests.

use ropewalk_actors::Abort;

use super::environment::TestEnvironment;
use super::results::{ProbeResults, TriedCheck, TriedService};
use crate::ci::{CiCommand, CiService};
use crate::detect::JUNIT_REPORT;
use crate::files::{ProjectFiles, are_nested};
use crate::project::{CheckCandidate, Tool};
use crate::scan::ProjectScan;

/// Tries a command if no suite runs in, above or below its directory, or if the directory has
/// suites and none of them runs. Commands are not tried without their setup or their databases, for
/// which they might wait for minutes. Nor is a command that `init` has already tried as its own.
pub(super) async fn try_ci_commands(
    environment: &TestEnvironment<'_>,
    scan: &ProjectScan,
    results: &mut ProbeResults,
) -> Result<(), Abort> {
    let has_no_setup = results.setup.is_none() && !results.steps.is_empty();
    if has_no_setup {
        return Ok(());
    }
    let services = TriedService::working(&results.services);
    for command in &scan.ci.commands {
        let suites = || results.checks.iter().filter(|check| check.runs_tests);
        let beside = || suites().filter(|check| check.directory == command.directory);
        let mut around = suites().filter(|check| are_nested(&check.directory, &command.directory));
        let is_needed = !around.any(TriedCheck::passes_most_tests)
            || (beside().count() > 0 && !beside().any(TriedCheck::passes_most_tests));
        let was_tried = beside().any(|check| check.command.run.ends_with(&command.run));
        let missing = scan.ci.missing_services(&command.directory, &services);
        if !is_needed || was_tried || missing.into_iter().any(CiService::is_data_store) {
            continue;
        }
        let is_python = beside().any(|check| check.extensions == Tool::Pip.source_extensions());
        let candidate = as_candidate(command, is_python);
        let origin = format!(" from {}", command.file);
        let tried = environment.try_check_or_parts(&candidate, &origin).await?;
        results.checks.extend(tried);
    }
    Ok(())
}

/// A variable can ask pytest for a report, however deep in the project's scripts it is started.
fn as_candidate(command: &CiCommand, is_python: bool) -> CheckCandidate {
    let no_files = ProjectFiles::default();
    let root = no_files.directory("");
    let mut candidate = CheckCandidate {
        directory: command.directory.clone(),
        has_ci_commands: true,
        ..CheckCandidate::tests("ci", &root, &command.run)
    };
    if is_python {
        let export =
            format!("export PYTEST_ADDOPTS=\"--maxfail=0 --junitxml='$PWD/{JUNIT_REPORT}'\"");
        candidate.offer_junit(&root, &format!("{export}\n{}", command.run), JUNIT_REPORT);
    }
    candidate
}
