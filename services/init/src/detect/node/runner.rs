//! Recognizes JavaScript test runners, and knows how to make each of them write a report.

use ropewalk_topology::shell::Command;

use super::manifest::Manifest;
use crate::detect::{JSON_REPORT, JUNIT_REPORT, set_names_pattern};

/// Sets `$files` to the test files that `$ROPEWALK_TESTS` names. Vitest and Jest accept any part of
/// a path, so only the end of each path is kept that has no special character.
const SET_FILES: &str = "\
    files=$(LC_ALL=C sed -E 's/::.*//; s,.*[^A-Za-z0-9_./-],,; s,^[-./]+,,' \"$ROPEWALK_TESTS\" | \
    sort -u)";

/// A program that runs JavaScript tests.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Runner {
    Vitest,
    /// Jest, which writes its own JSON report.
    Jest,
    /// Jest in a project that depends on the `jest-junit` reporter.
    JestWithJunit,
    /// `node --test`.
    Node,
    /// `bun test`.
    Bun,
    Mocha,
}

impl Runner {
    /// Returns the runner that a command of one of the manifest's scripts starts.
    pub fn started_by(command: &Command, manifest: &Manifest) -> Option<Self> {
        let is_jest = command.mentions("jest")
            || command.mentions("jest.js")
            || (command.mentions("react-scripts") && command.has_word("test"));
        if command.mentions("vitest") {
            Some(Self::Vitest)
        } else if is_jest && manifest.depends_on("jest-junit") {
            Some(Self::JestWithJunit)
        } else if is_jest {
            Some(Self::Jest)
        } else if command.has_word("--test") {
            Some(Self::Node)
        } else if command.words.windows(2).any(|pair| pair == ["bun", "test"]) {
            Some(Self::Bun)
        } else if command.mentions("mocha") {
            Some(Self::Mocha)
        } else {
            None
        }
    }

    /// Returns the name of the file that [`Self::with_report`] makes the runner write.
    pub fn report(self) -> &'static str {
        match self {
            Self::Jest => JSON_REPORT,
            _ => JUNIT_REPORT,
        }
    }

    /// Extends `command` so that it writes a report. Arguments that are added to `command` must
    /// reach this runner.
    pub fn with_report(self, command: &str) -> String {
        match self {
            Self::Vitest => format!(
                "{command} --reporter=default --reporter=junit --outputFile.junit={JUNIT_REPORT}"
            ),
            Self::Jest => format!("{command} --json --outputFile={JSON_REPORT}"),
            // The templates give the tests the same names as they have in Jest's own report.
            Self::JestWithJunit => format!(
                "JEST_JUNIT_OUTPUT_FILE={JUNIT_REPORT} JEST_JUNIT_CLASSNAME='{{filename}}' \
                 JEST_JUNIT_TITLE='{{classname}} {{title}}' {command} --reporters=default \
                 --reporters=jest-junit"
            ),
            // Node treats every argument after a file name as another file, so a variable is used.
            Self::Node => format!(
                "NODE_OPTIONS='--test-reporter=spec --test-reporter-destination=stdout \
                 --test-reporter=junit --test-reporter-destination={JUNIT_REPORT}' {}",
                command.trim_end_matches(" --")
            ),
            Self::Bun => format!("{command} --reporter=junit --reporter-outfile={JUNIT_REPORT}"),
            // Mocha has one reporter at a time, so the failures are printed from the report. With
            // `--bail`, a test that fails at base would hide all tests after it.
            Self::Mocha => format!(
                "{command} --no-bail --reporter=xunit --reporter-option=output={JUNIT_REPORT} ||\n\
                 {{ code=$?; grep -rh -A8 --include={JUNIT_REPORT} '<failure' . || true; \
                 exit $code; }}"
            ),
        }
    }

    /// Like [`Self::with_report`], but runs only the tests that `$ROPEWALK_TESTS` names. Returns
    /// `None` for a runner whose reports do not name each test's file.
    pub fn only(self, command: &str) -> Option<String> {
        if !matches!(self, Self::Vitest | Self::Jest | Self::JestWithJunit) {
            return None;
        }
        Some(format!(
            "{} &&\n{SET_FILES} &&\n{} --passWithNoTests --testNamePattern=\"$names\" $files",
            set_names_pattern("s/^[^:]*:://"),
            self.with_report(command)
        ))
    }
}
