//! Tries a check, finds out which of its tests already fail or are flaky, and tries its `only`.

use ropewalk_actors::{Abort, Error};
use ropewalk_topology::{
    Check, CheckStatus, TestBaseline, TestResult, TestResults, TestRun, TestSummary,
};

use super::command_runner::CommandRunner;
use super::results::{CommandFailure, TriedCheck};
use crate::project::{CheckCandidate, CheckCommand};

/// In a smaller suite, a command that selects tests correctly may still run all of them.
const MIN_TESTS_TO_EXPECT_FEWER: usize = 10;

/// A run passes no longer name to `only`.
const MAX_NAME_BYTES: usize = 300;

/// Tries one check.
pub(super) struct CheckProbe<'a> {
    pub runner: &'a CommandRunner<'a>,
    pub candidate: &'a CheckCandidate,
    /// What the progress messages call the check.
    pub label: String,
}

impl CheckProbe<'_> {
    /// Tries the check with a JUnit report if it offers one, and falls back to the plain command.
    pub async fn run(&self) -> Result<TriedCheck, Abort> {
        let Some(junit_command) = &self.candidate.with_junit else {
            return self.try_plain().await;
        };
        let with_junit = self.try_with_junit(junit_command).await?;
        if with_junit.failure.is_none() {
            return Ok(with_junit);
        }
        let plain = self.try_plain().await?;
        if plain.failure.is_some() && with_junit.tests_passed.is_some() {
            // The report could be read, so the problem is in the tests and not in the reporter.
            return Ok(with_junit);
        }
        Ok(TriedCheck {
            junit_failure: with_junit.failure,
            ..plain
        })
    }

    async fn try_plain(&self) -> Result<TriedCheck, Abort> {
        let (tried, _) = self.run_once(&self.candidate.plain, "").await?;
        Ok(tried)
    }

    /// Runs the check, and runs it a second time if some of its tests failed.
    async fn try_with_junit(&self, command: &CheckCommand) -> Result<TriedCheck, Abort> {
        let (mut first, results) = self.run_once(command, ", with a report").await?;
        if !first.failing_tests.is_empty() {
            let remark = " again, to tell flaky tests from failing ones";
            let (second, _) = self.run_once(command, remark).await?;
            if second.failure.is_none() {
                first.add_second_try(second.failing_tests);
            }
        }
        if let Some(results) = results
            && first.failure.is_none()
            && command.only.is_some()
        {
            first.only_failure = self.try_only(&first, &results).await?;
        }
        if first.failure.is_some() || first.only_failure.is_some() {
            first.command.only = None;
        }
        Ok(first)
    }

    /// Judges the command by the same rules as a run. The check is usable if it passed, or if its
    /// failures can be allowed with `expect = "no-worse"`.
    async fn run_once(
        &self,
        command: &CheckCommand,
        remark: &str,
    ) -> Result<(TriedCheck, Option<TestResults>), Abort> {
        let mut tried = TriedCheck::new(self.candidate, command, None);
        let label = format!("{}{remark}", self.label);
        let finished = match self.runner.run(&label, &as_check(command)?, None).await {
            Ok(finished) => finished,
            Err(not_run) => {
                tried.failure = Some(not_run.into_failure()?);
                return Ok((tried, None));
            }
        };
        let execution = &finished.execution;
        if let TestSummary::Counted {
            passed, skipped, ..
        } = execution.tests
        {
            tried.skips_tests = skipped > 0;
            tried.tests_passed = Some(passed);
        }
        if let Some(results) = &execution.results {
            let exit = execution.exit;
            tried.failing_tests = allowable_failures(TestRun { exit, results });
        }
        if finished.evidence.status() != CheckStatus::Green && tried.failing_tests.is_empty() {
            tried.failure = Some(finished.failure());
        }
        Ok((tried, finished.execution.results))
    }

    /// Asks `only` for a test that passes, one that fails if there is one, and one that does not
    /// exist. Returns `None` if it gives the same results as the whole suite, with fewer tests.
    async fn try_only(
        &self,
        tried: &TriedCheck,
        all: &TestResults,
    ) -> Result<Option<CommandFailure>, Abort> {
        let is_usable = |name: &&str| {
            name.len() <= MAX_NAME_BYTES
                && !name.contains(char::is_control)
                && !tried.flaky_tests.iter().any(|flaky| flaky == name)
        };
        // The name with the most punctuation is the most likely one to be misread.
        let punctuation = |name: &&str| name.chars().filter(char::is_ascii_punctuation).count();
        let sample: Vec<(&str, TestResult)> = [TestResult::Passed, TestResult::Failed]
            .into_iter()
            .filter_map(|result| {
                let names = all.names(result).filter(is_usable);
                Some((names.max_by_key(punctuation)?, result))
            })
            .collect();
        let mut names = Vec::from_iter(sample.iter().map(|(name, _)| (*name).to_owned()));
        names.push("ropewalk::no such test".to_owned());

        let label = format!("{} on only a few tests", self.label);
        let check = as_check(&tried.command)?;
        let finished = match self.runner.run(&label, &check, Some(&names)).await {
            Ok(finished) => finished,
            Err(not_run) => return not_run.into_failure().map(Some),
        };
        let Some(results) = &finished.execution.results else {
            return Ok(Some(finished.failure()));
        };
        let ran =
            |results: &TestResults| results.iter().count() - results.count(TestResult::Skipped);
        let has_result = |wanted: &(&str, TestResult)| results.iter().any(|test| test == *wanted);
        let reason = if sample.is_empty() || !sample.iter().all(has_result) {
            "did not repeat the results of the tests that it was given"
        } else if ran(all) >= MIN_TESTS_TO_EXPECT_FEWER && ran(results) >= ran(all) {
            "ran the whole suite"
        } else {
            return Ok(None);
        };
        let output = &finished.execution.output;
        Ok(Some(CommandFailure::new(reason, output)))
    }
}

fn as_check(command: &CheckCommand) -> Result<Check, Error> {
    let junit = command.junit.as_ref().map(|path| path.to_string().parse());
    Ok(Check {
        run: command.run.clone(),
        junit: junit.transpose().map_err(Error::bug)?,
        only: command.only.clone(),
        services: command.services.clone(),
        ..Check::default()
    })
}

/// Returns the tests that failed, provided that the check is still useful with `no-worse`. For that
/// some tests must have passed, and the test runner must not have crashed.
fn allowable_failures(run: TestRun<'_>) -> Vec<String> {
    // A run is only worse than itself if its runner crashed.
    let baseline = TestBaseline {
        first: run,
        second: None,
        retired: &[],
    };
    let has_crashed = baseline.compare(run).is_worse();
    if has_crashed || run.results.count(TestResult::Passed) == 0 {
        return Vec::new();
    }
    run.results
        .names(TestResult::Failed)
        .map(str::to_owned)
        .collect()
}
