//! Reads JUnit XML reports.

use std::collections::HashMap;
use std::fmt;

use quick_xml::Reader;
use quick_xml::events::{BytesStart, Event};

use super::{Test, TestResult, TestResults, json};
use crate::{RepoPath, text};

/// The size limit for all the report files of one check together.
pub const MAX_REPORT_BYTES: u64 = 256 << 20;
/// A suite's name is repeated for each of its tests, so a small report can expand to a great deal
/// of text.
const MAX_NAMES_BYTES: usize = 256 << 20;
const MAX_TESTS: usize = 2_000_000;
const MAX_DEPTH: usize = 1000;
/// The names that Jest and Vitest give their reports. They write one record for a test however
/// often they try it, so two records with the same name are two tests.
const ONE_RECORD_PER_TEST: [&str; 2] = ["jest tests", "vitest tests"];

/// Why a report was not accepted.
#[derive(Debug, thiserror::Error)]
pub struct JunitError {
    file: Option<RepoPath>,
    cause: String,
}

impl fmt::Display for JunitError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("its JUnit report")?;
        if let Some(file) = &self.file {
            write!(f, " {file}")?;
        }
        write!(f, " cannot be read: {}", self.cause)
    }
}

impl JunitError {
    fn because(cause: &str) -> Self {
        Self {
            file: None,
            cause: text::first_line(cause, 300),
        }
    }
}

impl From<quick_xml::Error> for JunitError {
    fn from(error: quick_xml::Error) -> Self {
        Self::because(&error.to_string())
    }
}

impl TestResults {
    /// Reads one report.
    pub fn parse(xml: &[u8]) -> Result<Self, JunitError> {
        let mut parser = Parser::default();
        parser.read(xml)?;
        Ok(parser.results)
    }

    /// Reads the files that a check's `junit` matched. Runners keep logs beside their reports, so
    /// if some of the files end in `.xml`, the others are ignored.
    pub fn parse_files(files: &[(RepoPath, Vec<u8>)]) -> Result<Self, JunitError> {
        let is_xml = |path: &RepoPath| path.as_bytes().to_ascii_lowercase().ends_with(b".xml");
        let has_xml = files.iter().any(|(path, _)| is_xml(path));
        let mut parser = Parser::default();
        for (path, xml) in files.iter().filter(|(path, _)| !has_xml || is_xml(path)) {
            parser.read(xml).map_err(|error| JunitError {
                file: Some(path.clone()),
                ..error
            })?;
        }
        Ok(parser.results)
    }
}

#[derive(Default)]
struct Parser {
    results: TestResults,
    record_count: usize,
    names_bytes: usize,
    /// The open `testsuite` elements. The first entry stands for the file itself.
    suites: Vec<Suite>,
    /// The open `testcase` element.
    case: Option<Case>,
    has_one_record_per_test: bool,
}

#[derive(Default)]
struct Suite {
    name: String,
    /// For each test so far, by name and place in the source, its position among the tests of that
    /// name.
    positions: HashMap<(String, String), usize>,
}

struct Case {
    name: String,
    /// The test's file and line, if the runner gives them.
    place: String,
    result: TestResult,
    /// Node's runner reports the failure of a `todo` test, and does not count it.
    is_todo: bool,
}

impl Parser {
    fn read(&mut self, xml: &[u8]) -> Result<(), JunitError> {
        let (text, _, _) = encoding_rs::UTF_8.decode(xml);
        self.suites = vec![Suite::default()];
        if json::is_json_report(&text) {
            return self.read_json(&text);
        }
        let mut reader = Reader::from_str(&text);
        reader.config_mut().expand_empty_elements = true;
        self.has_one_record_per_test = false;

        let refuse = |cause| Err(JunitError::because(cause));
        let mut depth = 0_usize;
        let mut is_xml = false;
        loop {
            self.check_size().map_err(JunitError::because)?;
            match reader.read_event()? {
                Event::Start(_) if depth == MAX_DEPTH => {
                    return refuse("it is nested over 1,000 deep");
                }
                Event::Start(tag) => {
                    depth += 1;
                    is_xml = true;
                    self.open(&tag)?;
                }
                Event::End(tag) => {
                    depth -= 1;
                    match (tag.local_name().as_ref(), &self.case) {
                        ("testsuite", _) => drop(self.suites.pop()),
                        ("testcase", Some(_)) => self.close_case(),
                        _ => {}
                    }
                }
                Event::Eof if !is_xml => return refuse("it is not XML"),
                Event::Eof if depth == 0 => return Ok(()),
                Event::Eof => return refuse("it ends in the middle"),
                _ => {}
            }
        }
    }

    fn read_json(&mut self, text: &str) -> Result<(), JunitError> {
        self.has_one_record_per_test = true;
        let mut add = |name, result| {
            self.open_case(name, String::new(), result);
            self.close_case();
            self.check_size().map_err(str::to_owned)
        };
        json::read(text, &mut add).map_err(|cause| JunitError::because(&cause))
    }

    fn check_size(&self) -> Result<(), &'static str> {
        if self.record_count > MAX_TESTS {
            Err("it has more than 2,000,000 tests")
        } else if self.names_bytes > MAX_NAMES_BYTES {
            Err("its tests' names come to over 256 MiB")
        } else {
            Ok(())
        }
    }

    fn open(&mut self, tag: &BytesStart) -> Result<(), JunitError> {
        match (tag.local_name().as_ref(), &mut self.case) {
            ("testsuites", _) => {
                self.has_one_record_per_test =
                    ONE_RECORD_PER_TEST.contains(&attribute(tag, "name")?.as_str());
            }
            ("testsuite", _) => self.suites.push(Suite {
                name: attribute(tag, "name")?,
                ..Suite::default()
            }),
            ("testcase", _) => {
                let place = format!("{}:{}", attribute(tag, "file")?, attribute(tag, "line")?);
                // Node's runner gives all tests this class, and also writes one record for each
                // test.
                let is_pytest = self.suites.iter().any(|suite| suite.name == "pytest");
                self.has_one_record_per_test |=
                    attribute(tag, "classname")? == "test" && !is_pytest;
                self.open_case(self.test_name(tag)?, place, stated_result(tag)?);
            }
            ("failure" | "error", Some(case)) if !case.is_todo => case.result = TestResult::Failed,
            // Some runners put a failure of a suite's setup outside any test.
            ("failure" | "error", None) => {
                self.open_case(self.suite_path(), String::new(), TestResult::Failed);
                self.close_case();
            }
            ("flakyFailure" | "flakyError", Some(case)) => {
                case.result = case.result.max(TestResult::Flaky)
            }
            ("skipped", Some(case)) => {
                case.is_todo = attribute(tag, "type")? == "todo";
                case.result = case.result.max(TestResult::Skipped);
            }
            _ => {}
        }
        Ok(())
    }

    fn open_case(&mut self, name: String, place: String, result: TestResult) {
        self.record_count += 1;
        self.names_bytes += name.len();
        self.case = Some(Case {
            name,
            place,
            result,
            is_todo: false,
        });
    }

    fn close_case(&mut self) {
        let Some((case, suite)) = self.case.take().zip(self.suites.last_mut()) else {
            return;
        };
        let tests = self.results.0.entry(case.name.clone()).or_default();
        let position = *suite
            .positions
            .entry((case.name, case.place))
            .or_insert(tests.len());
        match tests.get_mut(position) {
            Some(earlier) if !self.has_one_record_per_test => earlier.add_try(case.result),
            _ => tests.push(Test::Once(case.result)),
        }
    }

    fn test_name(&self, case: &BytesStart) -> Result<String, JunitError> {
        let class = attribute(case, "classname")?;
        let name = attribute(case, "name")?;
        // Node's runner gives all tests one class, and tells them apart by their suites.
        let scope = if matches!(class.as_str(), "" | "test") {
            self.suite_path()
        } else {
            class
        };
        Ok(if scope.is_empty() || scope == name {
            name
        } else {
            format!("{scope}::{name}")
        })
    }

    fn suite_path(&self) -> String {
        self.suites
            .iter()
            .skip(1)
            .map(|suite| suite.name.as_str())
            .collect::<Vec<_>>()
            .join("::")
    }
}

/// Reads the attributes with which CTest and GoogleTest mark a test as switched off.
fn stated_result(case: &BytesStart) -> Result<TestResult, quick_xml::Error> {
    let result = |key| {
        attribute(case, key).map(|word| match word.to_lowercase().as_str() {
            "disabled" | "ignored" | "notrun" | "skipped" | "suppressed" => TestResult::Skipped,
            _ => TestResult::Passed,
        })
    };
    Ok(result("status")?.max(result("result")?))
}

fn attribute(tag: &BytesStart, key: &str) -> Result<String, quick_xml::Error> {
    let found = tag.try_get_attribute(key)?;
    Ok(found
        .map(|found| found.normalized_value(quick_xml::XmlVersion::Implicit1_0))
        .transpose()?
        .unwrap_or_default()
        .into_owned())
}
