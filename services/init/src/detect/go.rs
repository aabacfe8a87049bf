//! Recognizes Go modules.

use super::{JSON_REPORT, JUNIT_REPORT, set_names_pattern};
use crate::files::Directory;
use crate::machine::Machine;
use crate::project::{CheckCandidate, Project, Tool};

/// Compiles the tests in order to fill the build cache, but runs none of them.
const WARMUP: &str = "(go test -run '^$' ./... || true)";

/// Prints the text inside the events of `go test -json`, without the lines about passing tests.
const PRINT_OUTPUT: &str =
    r#"sed -nE '/"Output":" *(=== |--- PASS)/d; s/\\t/ /g; s/.*"Output":"(.*)\\n".*/\1/p'"#;

/// A nested module is a project of its own, because `./...` does not descend into it.
pub(super) fn detect(directory: &Directory, machine: &dyn Machine) -> Option<Project> {
    if !directory.has("go.mod") {
        return None;
    }
    let mut checks = vec![test_check(directory, machine)];
    if directory.has_prefix(".golangci.") && machine.has_program("golangci-lint") {
        checks.push(CheckCandidate::new("lint", directory, "golangci-lint run"));
    } else if directory.ci_mentions("go vet") {
        checks.push(CheckCandidate::new("lint", directory, "go vet ./..."));
    }
    let project = Project {
        setups: vec![directory.subshell_command("go mod download")],
        warmup: Some(directory.subshell_command(WARMUP)),
        checks,
        formatters: vec![directory.subshell_command("go fmt ./...")],
        ..Project::new(Tool::Go, directory)
    };
    Some(project.needing("go", machine))
}

fn test_check(directory: &Directory, machine: &dyn Machine) -> CheckCandidate {
    let has_gotestsum = machine.has_program("gotestsum");
    let with_report = |arguments: &str| {
        if has_gotestsum {
            format!("gotestsum --junitfile {JUNIT_REPORT} -- {arguments}")
        } else {
            format!("go test -json {arguments} | tee {JSON_REPORT} | {PRINT_OUTPUT}")
        }
    };
    let report = if has_gotestsum {
        JUNIT_REPORT
    } else {
        JSON_REPORT
    };
    let mut test = CheckCandidate::tests("test", directory, "go test ./...");
    test.offer_junit(directory, &with_report("./..."), report);

    // A subtest is run through its top-level test.
    let set_names = set_names_pattern("s/^[^:]*:://; s,/.*,,");
    let run_names = with_report(r#"-run "^($names)\$" ./..."#);
    test.offer_only(directory, &format!("{set_names} &&\n{run_names}"));
    test
}
