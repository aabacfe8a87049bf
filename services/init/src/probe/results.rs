//! The outcomes of trying a repository's setup commands and checks.

use std::collections::BTreeSet;

use ropewalk_topology::{CheckId, ImageReference, Service};
use serde::Serialize;

use crate::project::{CheckCandidate, CheckCommand, Project};

/// A failure keeps this many of the last lines of the command's output.
const MAX_OUTPUT_LINES: usize = 15;
const MAX_LINE_CHARS: usize = 300;

/// Which of the setup commands and checks work.
#[derive(Debug, Clone, Default)]
pub struct ProbeResults {
    /// The working setup steps as one command, exactly as it ran before the checks were tried.
    pub setup: Option<String>,
    /// The warmups of the projects whose setup works, as one command.
    pub warmup: Option<String>,
    /// The setup step of each project that needs one.
    pub steps: Vec<TriedSetup>,
    /// The installed servers that stand in for the containers of CI.
    pub services: Vec<TriedService>,
    /// The checks of all projects.
    pub checks: Vec<TriedCheck>,
    /// The formatters of the projects whose setup works.
    pub formatters: Vec<TriedFormatter>,
    /// The image that `devcontainer.json` names. Unless it has failed, everything else ran in it.
    pub image: Option<TriedImage>,
}

/// A service, and whether it starts.
#[derive(Debug, Clone, Serialize)]
pub struct TriedService {
    /// The service's definition.
    #[serde(flatten)]
    pub service: Service,
    /// Why the service does not start, or `None` if it does.
    pub failure: Option<CommandFailure>,
}

/// A formatter, and whether it can be used.
#[derive(Debug, Clone, Serialize)]
pub struct TriedFormatter {
    /// The shell command.
    pub run: String,
    /// Why the formatter cannot be used, or `None` if it can.
    pub failure: Option<CommandFailure>,
}

/// An image, and whether the project's commands work in it.
#[derive(Debug, Clone, Serialize)]
pub struct TriedImage {
    /// The image's name.
    pub name: ImageReference,
    /// Why the image cannot be used, or `None` if it can.
    pub failure: Option<CommandFailure>,
}

/// One project's part of the setup command, and whether it works.
#[derive(Debug, Clone, Serialize)]
pub struct TriedSetup {
    /// The project that this step sets up.
    #[serde(flatten)]
    pub project: Project,
    /// The command that worked, or the preferred command if none worked.
    pub run: String,
    /// Why the command failed, or `None` if it works.
    pub failure: Option<CommandFailure>,
}

/// A check, and whether it works.
#[derive(Debug, Clone, Serialize)]
pub struct TriedCheck {
    /// The name of the check's table in `ropewalk.toml`.
    pub id: CheckId,
    /// The way of running the check that was chosen.
    #[serde(flatten)]
    pub command: CheckCommand,
    /// The number of tests that passed, or `None` if the check wrote no usable JUnit report.
    pub tests_passed: Option<usize>,
    /// The tests that failed in every try. If there are any, the check gets `expect = "no-worse"`.
    pub failing_tests: Vec<String>,
    /// The tests that failed in only one of two tries. If there are any, the check gets `retries`.
    pub flaky_tests: Vec<String>,
    /// Why the check cannot be used, or `None` if it can.
    pub failure: Option<CommandFailure>,
    /// Why the check is used without a JUnit report, although its test runner can write one.
    pub junit_failure: Option<CommandFailure>,
    /// Why the check has no `only`, although its test runner can select tests.
    pub only_failure: Option<CommandFailure>,
    /// Whether the check runs tests, as opposed to a linter or a build.
    #[serde(skip)]
    pub runs_tests: bool,
    /// The directory that is checked.
    #[serde(skip)]
    pub(crate) directory: String,
    /// The extensions of the source files that the check covers, if they are known.
    #[serde(skip)]
    pub(crate) extensions: Option<&'static str>,
    /// Whether the report has a test that was skipped.
    #[serde(skip)]
    pub(crate) skips_tests: bool,
    /// Whether the check is off, and its parts are checks of their own, of which some work.
    #[serde(skip)]
    pub(crate) has_working_part: bool,
}

/// Why a command failed.
#[derive(Debug, Clone, Serialize)]
pub struct CommandFailure {
    /// A phrase that completes the sentence "It ...", such as "exited with 1".
    pub reason: String,
    /// The end of the command's output. It may contain anything, so it never goes into the file.
    pub output: String,
}

impl ProbeResults {
    /// Whether any setup step or check failed.
    pub fn has_failure(&self) -> bool {
        self.steps.iter().any(|step| step.failure.is_some())
            || self.checks.iter().any(|check| check.failure.is_some())
    }

    /// Whether any check can be used.
    pub fn has_working_check(&self) -> bool {
        self.checks.iter().any(|check| check.failure.is_none())
    }

    /// Returns the service with this name, if it was started for a check.
    pub fn used_service(&self, name: &str) -> Option<&Service> {
        let checks = self.checks.iter();
        let mut services = checks.flat_map(|check| &check.command.services);
        services.find(|service| service.name == name)
    }

    /// Returns the number of checks that run tests and can be used.
    pub fn working_test_checks(&self) -> usize {
        let checks = self.checks.iter();
        checks
            .filter(|check| check.runs_tests && check.failure.is_none())
            .count()
    }
}

impl TriedService {
    /// Returns the services that start.
    pub(crate) fn working(all: &[Self]) -> Vec<Service> {
        let working = all.iter().filter(|tried| tried.failure.is_none());
        working.map(|tried| tried.service.clone()).collect()
    }
}

impl TriedSetup {
    /// Creates a step that is not known to fail.
    pub(crate) fn new(project: &Project, run: &str) -> Self {
        Self {
            project: project.clone(),
            run: run.to_owned(),
            failure: None,
        }
    }
}

impl TriedCheck {
    /// Creates a result that has no information about individual tests.
    pub(crate) fn new(
        candidate: &CheckCandidate,
        command: &CheckCommand,
        failure: Option<CommandFailure>,
    ) -> Self {
        Self {
            id: candidate.id.clone(),
            command: command.clone(),
            tests_passed: None,
            failing_tests: Vec::new(),
            flaky_tests: Vec::new(),
            failure,
            junit_failure: None,
            only_failure: None,
            runs_tests: candidate.runs_tests,
            directory: candidate.directory.clone(),
            extensions: None,
            skips_tests: false,
            has_working_part: false,
        }
    }

    /// Whether the check can be used, and no more of its tests fail than pass. If most of them
    /// fail, the cause is the environment, and the rest say little about a change.
    pub(crate) fn passes_most_tests(&self) -> bool {
        self.failure.is_none() && self.failing_tests.len() <= self.tests_passed.unwrap_or(0)
    }

    /// Tells failing tests from flaky ones, given the tests that failed in a second try.
    pub(super) fn add_second_try(&mut self, failed_again: Vec<String>) {
        let first: BTreeSet<String> = self.failing_tests.drain(..).collect();
        let second = BTreeSet::from_iter(failed_again);
        self.failing_tests = first.intersection(&second).cloned().collect();
        self.flaky_tests = first.symmetric_difference(&second).cloned().collect();
    }
}

impl CommandFailure {
    /// Keeps the last lines of `output` that are not blank, and shortens each of them.
    pub(crate) fn new(reason: impl Into<String>, output: &[u8]) -> Self {
        let output = String::from_utf8_lossy(output);
        let lines: Vec<_> = output
            .lines()
            .filter(|line| !line.trim().is_empty())
            .collect();
        let last_lines = &lines[lines.len().saturating_sub(MAX_OUTPUT_LINES)..];
        Self {
            reason: reason.into(),
            output: last_lines
                .iter()
                .map(|line| format!("{line:.MAX_LINE_CHARS$}\n"))
                .collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixture::{NODE_MANIFEST, only_project, strings};

    #[test]
    fn a_test_that_fails_in_one_of_two_tries_is_flaky() {
        let candidate = &only_project(&[("package.json", NODE_MANIFEST)], &[]).checks[0];
        let mut check = TriedCheck::new(candidate, &candidate.plain, None);
        check.failing_tests = strings(&["always", "first"]);
        check.add_second_try(strings(&["always", "second"]));
        assert_eq!(check.failing_tests, ["always"]);
        assert_eq!(check.flaky_tests, ["first", "second"]);
    }
}
