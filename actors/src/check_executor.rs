//! Runs one check's command in a worktree, and reads its JUnit report.

use std::time::Duration;

use ropewalk_topology::{
    Check, Digest, Exit, Grants, Item, MAX_REPORT_BYTES, PathSet, Pattern, RedactedOutput, Secrets,
    TestResults, TestSummary,
};
use ropewalk_worktrees::{CommandInput, Shell, Worktree, WorktreeCommand};
use tokio_util::sync::CancellationToken;

use crate::error::{Abort, Error};

/// Without this variable, jest-junit leaves a test file that fails to load out of its report. That
/// failure could then hide behind a failure that the base has too.
const JEST_REPORT_LOAD_ERRORS: &str = "JEST_JUNIT_REPORT_TEST_SUITE_ERRORS";
/// The variable that gives an `only` command the path of the file with its tests' names.
const TESTS_FILE: &str = "ROPEWALK_TESTS";

/// Runs a check's command. It needs no run, so `ropewalk init` can try checks with it too.
pub struct CheckExecutor<'a> {
    /// What the plan grants to every command. Each check adds its own grants.
    pub grants: &'a Grants,
    /// How long the command may run.
    pub timeout: Duration,
    /// The values to redact from the command's output and from its report.
    pub secrets: &'a Secrets,
    /// Cancelling this token stops the command.
    pub stop: &'a CancellationToken,
    /// Stores the JSON of the test results as an artifact, and returns its digest.
    pub store_artifact: &'a (dyn Fn(Vec<u8>) -> Digest + Sync),
}

/// What one execution of a check has shown.
pub struct CheckExecution {
    /// How the command ended.
    pub exit: Exit,
    /// The counts of tests from the report, or why there are none.
    pub tests: TestSummary,
    /// Each test's result, if the report could be read.
    pub results: Option<TestResults>,
    /// What the command printed, redacted.
    pub output: Vec<u8>,
}

impl CheckExecutor<'_> {
    /// Runs the check once. A check that fails is not an error, but one that is stopped is.
    pub async fn run(&self, check: &Check, worktree: &Worktree) -> Result<CheckExecution, Abort> {
        self.run_observed(check, &[], worktree, true, &|_| {}).await
    }

    /// Runs the check's `only` command on these tests. The names reach the command in a file, so no
    /// shell ever interprets them.
    pub async fn run_only(
        &self,
        check: &Check,
        tests: &[String],
        worktree: &Worktree,
    ) -> Result<CheckExecution, Abort> {
        self.run_observed(check, tests, worktree, true, &|_| {})
            .await
    }

    /// Runs the whole check, or only `tests` if there are any. `on_output` gets the output as it
    /// arrives, and has to redact it. Unless `is_protected` is set, the command may replace its
    /// worktree's copies of protected files.
    pub(crate) async fn run_observed(
        &self,
        check: &Check,
        tests: &[String],
        worktree: &Worktree,
        is_protected: bool,
        on_output: &(dyn Fn(&[u8]) + Sync),
    ) -> Result<CheckExecution, Abort> {
        let mut script = &check.run;
        let mut env = Vec::from_iter(check.item.as_ref().map(Item::variable));
        if !tests.is_empty() {
            let only = check.only.as_ref();
            script = only.ok_or_else(|| Error::bug("the check has no `only` command"))?;
            let lines: String = tests.iter().flat_map(|test| [test, "\n"]).collect();
            let path = worktree.share_file("tests", lines.into_bytes()).await?;
            env.push((TESTS_FILE.to_owned(), path.to_string_lossy().into_owned()));
        }
        if check.junit.is_some() {
            env.push((JEST_REPORT_LOAD_ERRORS.to_owned(), "true".to_owned()));
        }
        let mut output = RedactedOutput::new(self.secrets.clone());
        let command = WorktreeCommand {
            script,
            shell: Shell::Strict,
            stdin: CommandInput::default(),
            env,
            grants: &self.grants.merged_with(&check.sandbox),
            timeout: self.timeout,
            stop: self.stop,
            output: &mut |_, bytes| {
                output.push(bytes);
                on_output(bytes);
            },
            home_files: Vec::new(),
            service: None,
        };
        let exit = if is_protected {
            worktree.run(command).await?
        } else {
            worktree.run_unprotected(command).await?
        };
        if exit == Exit::Stopped {
            return Err(Abort::Stopped);
        }
        let (tests, results) = match &check.junit {
            Some(pattern) => self.read_report(pattern, worktree).await?,
            None => (TestSummary::NotAsked, None),
        };
        Ok(CheckExecution {
            exit,
            tests,
            results,
            output: output.finish(),
        })
    }

    async fn read_report(
        &self,
        pattern: &Pattern,
        worktree: &Worktree,
    ) -> Result<(TestSummary, Option<TestResults>), Error> {
        let unreadable = |reason: String| Ok((TestSummary::Unreadable(reason), None));
        let paths = PathSet::from_iter([pattern.clone()]).covering_dirs();
        let Some(mut files) = worktree.written_files(&paths, MAX_REPORT_BYTES).await? else {
            return unreadable(format!("its report at {pattern} is larger than 256 MiB"));
        };
        if files.is_empty() {
            return unreadable(format!("it wrote no report at {pattern}"));
        }
        for (_, content) in &mut files {
            // A test's name may contain a file's absolute path, which must be the same in every
            // worktree so that the test can be compared with the base.
            let text = worktree.with_checkout_path(&String::from_utf8_lossy(content));
            *content = self.secrets.redact(text.as_bytes());
        }
        match TestResults::parse_files(&files) {
            Ok(results) => {
                let json = serde_json::to_vec(&results).map_err(Error::unexpected)?;
                let artifact = (self.store_artifact)(json);
                Ok((TestSummary::counted(&results, artifact), Some(results)))
            }
            Err(error) => unreadable(self.secrets.redact_text(&error.to_string())),
        }
    }
}
