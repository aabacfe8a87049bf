//! Measures how long a run waits for its checks, in lengths of the test suite.
//!
//! There are 32 packages that take no time, and a suite of 32 tests that only sleeps. A culprit
//! breaks one test on its first attempt, and fixes it on its second.

use crate::measure;
use crate::project::{Project, file_path};

const PACKAGES: usize = 32;
const SUITE_SECONDS: f64 = 3.0;
const ONE: &[usize] = &[19];
const THREE: &[usize] = &[6, 16, 30];
const REPORT: &str = "junit = 'report.xml'";
const ONLY: &str = "junit = 'report.xml'\nonly = 'sh suite.sh $(cat \"$ROPEWALK_TESTS\")'";

/// Runs the tests that its arguments name. A test is a file, and fails if that has the word "bad".
const SUITE: &str = r#"
sleep "$(awk "BEGIN { print $# * $SECONDS_PER_TEST }")"
awk 'BEGIN { print "<testsuite>" }
     FNR == 1 { printf "%s<testcase name=\"%s\">", end, FILENAME; end = "</testcase>" }
     $0 == "bad" { printf "<failure/>"; failed = 1 }
     END { print end "</testsuite>"; exit failed }' "$@" > report.xml
"#;

/// Prints each case's wall time as a multiple of the suite's.
pub fn suite_lengths() {
    for (name, keys, culprits) in [
        ("1 culprit", "", ONE),
        ("3 culprits", "", THREE),
        ("1 culprit, with `only`", ONLY, ONE),
        ("3 culprits, with `only`", ONLY, THREE),
    ] {
        let seconds = project().run(&plan(keys, culprits, 4)).seconds;
        measure::print(name, "", [seconds / SUITE_SECONDS]);
    }
    let project = project();
    for name in ["a first run, with one job", "a second run on that base"] {
        let seconds = project.run(&plan(REPORT, &[], 1)).seconds;
        measure::print(name, "", [seconds / SUITE_SECONDS]);
    }
}

fn project() -> Project {
    let project = Project::new(PACKAGES);
    let per_test = SUITE_SECONDS / PACKAGES as f64;
    let script = format!("SECONDS_PER_TEST={per_test}{SUITE}");
    std::fs::write(project.path("repository/suite.sh"), script).unwrap();
    project.sh("git add suite.sh && git commit -qm 'Add the suite'");
    project
}

fn plan(check_keys: &str, culprits: &[usize], jobs: u32) -> String {
    let mut plan = format!(
        "goal = 'Benchmark'\nlimits.jobs = {jobs}\n\
         [checks.suite]\nrun = 'sh suite.sh part*/*/*'\n{check_keys}\n"
    );
    for index in 0..PACKAGES {
        let path = file_path(index);
        let word = if culprits.contains(&index) {
            "$([ $ROPEWALK_ATTEMPT = 1 ] && echo bad || echo fixed)"
        } else {
            "better"
        };
        plan += &format!(
            "[[packages]]\nid = 'p{index}'\nwrites = ['{path}']\ncommand = 'echo {word} > {path}'\n"
        );
    }
    plan
}
