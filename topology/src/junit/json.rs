//! Reads the JSON reports of `go test -json` and `jest --json`. These two runners cannot write
//! JUnit XML without an extra package.

use std::collections::{BTreeSet, HashSet};

use serde::Deserialize;

use super::TestResult;

/// Takes a test's name and result. It fails if the report has become too large.
pub(super) type AddTest<'a> = dyn FnMut(String, TestResult) -> Result<(), String> + 'a;

/// Before Go 1.24, a package that does not build gets a line of plain text that starts with this.
const GO_BUILD_FAILURE: &str = "FAIL\t";

/// One line of the output of `go test -json`.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct GoEvent {
    action: String,
    #[serde(default)]
    package: String,
    test: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct JestReport {
    test_results: Vec<JestFile>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct JestFile {
    /// The file's absolute path.
    name: String,
    status: String,
    assertion_results: Vec<JestTest>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct JestTest {
    full_name: String,
    status: String,
    /// How often Jest tried the test.
    invocations: Option<u32>,
}

/// Whether the text starts like one of the reports that [`read`] understands.
pub(super) fn is_json_report(text: &str) -> bool {
    text.starts_with('{') || text.starts_with(GO_BUILD_FAILURE)
}

/// Calls `add` for each test in the report. An error is a phrase that says what is wrong with it.
pub(super) fn read(text: &str, add: &mut AddTest) -> Result<(), String> {
    let first_line = text.lines().next().unwrap_or_default();
    if text.starts_with(GO_BUILD_FAILURE) || serde_json::from_str::<GoEvent>(first_line).is_ok() {
        read_go(text, add)
    } else {
        read_jest(text, add)
    }
}

/// Names each test `package::Test`. A package that fails although none of its tests does, for
/// example because it does not build, counts as a failing test with the package's name.
fn read_go(text: &str, add: &mut AddTest) -> Result<(), String> {
    let mut running = BTreeSet::new();
    let mut packages_with_failing_tests = HashSet::new();
    let mut failed_packages = BTreeSet::new();
    for line in text.lines() {
        if let Some(rest) = line.strip_prefix(GO_BUILD_FAILURE) {
            failed_packages.extend(rest.split_whitespace().next().map(str::to_owned));
        }
        if !line.starts_with('{') {
            continue;
        }
        let event: GoEvent = serde_json::from_str(line)
            .map_err(|error| format!("a line is not an event of `go test -json`: {error}"))?;
        let Some(test) = event.test else {
            if event.action == "fail" {
                failed_packages.insert(event.package);
            }
            continue;
        };
        let key = (event.package, test);
        let result = match event.action.as_str() {
            "run" => {
                running.insert(key);
                continue;
            }
            "pass" => TestResult::Passed,
            "skip" => TestResult::Skipped,
            "fail" => TestResult::Failed,
            _ => continue,
        };
        running.remove(&key);
        let (package, test) = key;
        add(format!("{package}::{test}"), result)?;
        if result == TestResult::Failed {
            packages_with_failing_tests.insert(package);
        }
    }
    // A test never ends if it times out or exits the process. A benchmark has no end event either,
    // but then its package passes.
    for (package, test) in running {
        if failed_packages.contains(&package) {
            add(format!("{package}::{test}"), TestResult::Failed)?;
            packages_with_failing_tests.insert(package);
        }
    }
    failed_packages
        .into_iter()
        .filter(|package| !packages_with_failing_tests.contains(package))
        .try_for_each(|package| add(package, TestResult::Failed))
}

/// Names each test `file::full name`, without the file's directory, which differs between machines.
/// A file that fails although none of its tests does counts as a failing test with the file's name.
fn read_jest(text: &str, add: &mut AddTest) -> Result<(), String> {
    let report: JestReport = serde_json::from_str(text).map_err(|error| {
        format!("it is not XML, and not the JSON of Jest or `go test`: {error}")
    })?;
    for file in report.test_results {
        let file_name = file.name.rsplit('/').next().unwrap_or_default();
        let mut has_failing_test = false;
        for test in file.assertion_results {
            let result = match test.status.as_str() {
                "passed" if test.invocations > Some(1) => TestResult::Flaky,
                "passed" => TestResult::Passed,
                "failed" => TestResult::Failed,
                _ => TestResult::Skipped,
            };
            has_failing_test |= result == TestResult::Failed;
            add(format!("{file_name}::{}", test.full_name), result)?;
        }
        if file.status == "failed" && !has_failing_test {
            add(file_name.to_owned(), TestResult::Failed)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use crate::junit::TestResult::{Failed, Flaky, Passed, Skipped};
    use crate::junit::TestResults;

    const GO: &str = r#"{"Action":"start","Package":"m/a"}
{"Action":"run","Package":"m/a","Test":"TestGood"}
{"Action":"output","Package":"m/a","Test":"TestGood","Output":"--- FAIL: TestFake\n"}
{"Action":"pass","Package":"m/a","Test":"TestGood"}
{"Action":"skip","Package":"m/a","Test":"TestLater"}
{"Action":"fail","Package":"m/a","Test":"TestBad/with_a_case"}
{"Action":"fail","Package":"m/a"}
{"Action":"run","Package":"m/exits","Test":"TestExit"}
{"Action":"fail","Package":"m/exits"}
{"ImportPath":"m/new [m/new.test]","Action":"build-fail"}
{"Action":"fail","Package":"m/new"}
FAIL	m/old [build failed]
"#;

    const JEST: &str = r#"{"success": false, "testResults": [
        {"name": "/shop/cart.test.js", "status": "failed", "assertionResults": [
            {"fullName": "cart adds", "status": "passed", "invocations": 1},
            {"fullName": "cart adds", "status": "failed"},
            {"fullName": "retried", "status": "passed", "invocations": 2},
            {"fullName": "some day", "status": "todo"}]},
        {"name": "/shop/unloadable.test.js", "status": "failed", "assertionResults": []}]}"#;

    #[test]
    fn a_go_report_counts_tests_that_never_end_and_packages_that_do_not_build_as_failures() {
        let results = TestResults::parse(GO.as_bytes()).unwrap();
        let expected = [
            ("m/a::TestBad/with_a_case", Failed),
            ("m/a::TestGood", Passed),
            ("m/a::TestLater", Skipped),
            ("m/exits::TestExit", Failed),
            ("m/new", Failed),
            ("m/old", Failed),
        ];
        assert_eq!(results.iter().collect::<Vec<_>>(), expected);
    }

    #[test]
    fn a_jest_report_keeps_tests_of_one_name_apart_and_counts_a_file_that_does_not_load() {
        let results = TestResults::parse(JEST.as_bytes()).unwrap();
        let expected = [
            ("cart.test.js::cart adds", Passed),
            ("cart.test.js::cart adds", Failed),
            ("cart.test.js::retried", Flaky),
            ("cart.test.js::some day", Skipped),
            ("unloadable.test.js", Failed),
        ];
        assert_eq!(results.iter().collect::<Vec<_>>(), expected);
    }

    #[test]
    fn a_report_that_is_cut_off_or_is_other_json_is_refused() {
        for text in [&GO[..50], &JEST[..150], "{}", r#"{"tests": 3}"#] {
            assert!(TestResults::parse(text.as_bytes()).is_err(), "{text}");
        }
    }
}
