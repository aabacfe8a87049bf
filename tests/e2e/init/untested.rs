//! A test suite that `init` cannot get to run keeps changes to its code from being verified.

use super::{NODE, OFFLINE, PLAN, active_settings, generated_config, with_programs};
use crate::harness::{Project, can_run};

#[test]
fn linters_alone_verify_nothing_until_the_user_deletes_the_check_that_says_so() {
    if !can_run("make --version") {
        return;
    }
    let makefile = "test:\n\tfalse\nlint:\n\ttrue\n";
    let project = Project::new(&[
        (".gitlab-ci.yml", "unit: {script: make test}"),
        ("Makefile", makefile),
        ("value", "1"),
    ]);
    project
        .ropewalk(&["init"])
        .exits(0)
        .prints("works  check lint")
        .prints("The tests of check test do not run, so no run can be verified");
    project
        .ropewalk(&["run", project.write_plan(PLAN)])
        .exits(3)
        .prints("inconclusive")
        .prints("could not run the tests");

    let settings = generated_config(&project);
    let decided = settings.split_once("[checks.tests-do-not-run]").unwrap().0;
    project.write("ropewalk.toml", decided);
    project.run(PLAN).exits(0);
}

#[test]
fn only_the_project_whose_tests_run_can_be_changed() {
    let files = [
        ("api/go.mod", ""),
        ("api/value.go", "1"),
        ("web/package.json", NODE.1),
        ("web/value.css", "1"),
        ("jobs/mix.exs", ""),
        ("jobs/value.ex", "1"),
    ];
    let programs = [("npm", "test $1 = install"), ("go", "true")];
    let project = with_programs(Project::new(&files), &programs);
    project.ropewalk(&["init"]).exits(0);
    let change = |path| {
        project.run(
            &PLAN
                .replace("\"value\"]", &format!("\"{path}\"]"))
                .replace("> value", &format!("> {path}")),
        )
    };
    change("api/value.go").exits(0);
    change("web/value.css").exits(1);
    change("jobs/value.ex").exits(1);
}

#[test]
fn a_suite_in_which_most_tests_fail_does_not_count_as_running() {
    if !can_run("npm --version && node --test-reporter=junit -e 0") {
        return;
    }
    let tests = "const test = require('node:test'); test('trivial', () => {});
        for (const name of 'ab') test(name, () => { throw 'no database' })";
    let project = Project::new(&[NODE, OFFLINE, ("value", "1"), ("value.test.js", tests)]);
    project.ropewalk(&["init"]).exits(0);
    assert!(active_settings(&project).contains("no-worse"));
    project.run(PLAN).exits(3);
}
