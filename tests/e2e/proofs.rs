//! Proving a fix with a test that fails without it, hidden checks, and JUnit reports.

use serde_json::Value;

use crate::harness::{CommandOutput, Project, can_run};

const TEST: &str = "echo 'grep -qx fixed code' > test.sh";

/// Runs a plan in which the packages `tests` and `source` work in parallel on a bug in `code`.
fn fix(settings: &str, tests: &str, source: &str) -> (Project, CommandOutput) {
    let project = Project::new(&[("code", "buggy\nsafe\n")]);
    let run = project.run(&format!(
        r#"
        goal = "Fix the bug"
        checks.new = {{ run = "sh test.sh", expect = "fail-to-pass", written_by = "tests" }}
        {settings}
        packages = [
            {{ id = "tests", writes = ["test.sh"], command = '''{tests} ''' }},
            {{ id = "source", writes = ["code", "prompt"], checks = ["new"],
               command = '''{source} ''' }},
        ]
        "#
    ));
    (project, run)
}

fn gate_statuses(run: &CommandOutput) -> Vec<Value> {
    run.json()["gates"]
        .as_array()
        .unwrap()
        .iter()
        .map(|gate| gate["status"].clone())
        .collect()
}

#[test]
fn a_test_that_goes_from_failing_to_passing_proves_the_fix() {
    let run = fix("", TEST, "sed -i s/buggy/fixed/ code").1.exits(0);
    assert_eq!(run.json()["proved"], true);
    assert_eq!(gate_statuses(&run), ["pass"; 5]);
    assert_eq!(run.package_fields("class"), ["verified_success"; 2]);
}

#[test]
fn a_wrong_fix_is_retried_and_cannot_get_the_test_rewritten() {
    let source = "echo wrong > code; [ $ROPEWALK_ATTEMPT = 1 ] || echo true > test.sh";
    let (project, run) = fix("", TEST, source);
    let run = run.exits(1);
    assert_eq!(run.package_fields("attempts"), [1, 2]);
    assert_eq!(run.package("source")["violations"][0], "test.sh");
    project.ropewalk(&["approve"]).exits(2).prints("test.sh");
}

#[test]
fn a_test_that_passes_without_the_fix_proves_nothing() {
    let run = fix("", "echo true > test.sh", "sed -i s/buggy/fixed/ code")
        .1
        .exits(1);
    assert_eq!(run.package("tests")["reason"], "proves_nothing");
    assert_eq!(run.package_fields("attempts"), [2, 1]);
}

#[test]
fn a_test_that_only_hangs_without_the_fix_proves_nothing() {
    let test = "echo 'grep -qx fixed code || sleep 1000' > test.sh";
    fix("limits.timeout = '3s'", test, "sed -i s/buggy/fixed/ code")
        .1
        .exits(3);
}

#[test]
fn a_fix_that_passes_its_test_and_breaks_a_second_postcondition_fails() {
    let (project, run) = fix(
        "checks.old.run = 'grep -qx safe code'",
        TEST,
        "echo fixed > code",
    );
    let run = run.exits(1).prints("check old");
    assert_eq!(run.package_fields("state"), ["passed", "failed"]);
    assert!(project.branches().is_empty());
}

#[test]
fn no_worker_learns_of_a_hidden_check_and_its_failure_is_not_retried() {
    let project = Project::new(&[]);
    project.write(
        "../exam/answers.sh",
        "echo the answer is 42; grep -sx 42 answer || [ ! -e answer ]",
    );
    let exam = project.sibling_path("exam");
    let exam = exam.display();
    let run = project.run(&format!(
        r#"
        goal = "Sit the exam"
        limits.attempts = 3
        checks.exam = {{ run = "sh {exam}/answers.sh", hidden = true, sandbox.reads = ["{exam}"] }}

        [[packages]]
        id = "student"
        writes = ["answer", "learned"]
        command = "cat - {exam}/answers.sh > learned; echo 41 > answer"
        "#
    ));
    let student = run.exits(1).package("student");
    assert!(
        student["reason"] == "check_failed" && student["attempts"] == 1,
        "{student}"
    );
    let learned = project.file_at(&student["commit"], "learned");
    assert!(
        learned.contains("Sit the exam")
            && !learned.contains("answers.sh")
            && !learned.contains("42")
    );
}

const SUITE: &str = "def test_stays(): pass\ndef test_goes(): pass\ndef test_sleeps(): pass\n";
const DROP_AND_SKIP_TESTS: &str =
    "sed -i -e /test_goes/d -e '/test_sleeps/s/pass/__import__(\"pytest\").skip()/' test_all.py";

fn run_with_junit_check(
    project: &Project,
    settings: &str,
    check: &str,
    command: &str,
) -> CommandOutput {
    project.run(&format!(
        r#"
        goal = "Tidy the tests"
        limits.attempts = 1
        checks.suite = {{ run = "{check}", junit = "report.xml" }}
        {settings}
        packages = [
            {{ id = "tidy", writes = ["test_all.*", "report.xml"], command = '''{command} ''' }},
        ]
        "#
    ))
}

#[test]
fn a_pytest_test_that_is_lost_or_skipped_fails_the_run_unless_it_is_retired() {
    if !can_run("pytest-3 --version") {
        return;
    }
    let project = Project::new(&[("test_all.py", SUITE)]);
    let pytest = "pytest-3 --junitxml=report.xml";
    let run = run_with_junit_check(&project, "", pytest, DROP_AND_SKIP_TESTS).exits(1);
    run.prints("test_all::test_goes (missing)")
        .prints("test_all::test_sleeps (skipped)");
    run_with_junit_check(
        &project,
        "retire = ['*test_goes', 'test_all::test_sleeps']",
        pytest,
        DROP_AND_SKIP_TESTS,
    )
    .exits(0);
}

#[test]
fn a_node_test_that_is_lost_fails_the_run() {
    let node =
        "node --test --test-reporter=junit --test-reporter-destination=report.xml test_all.js";
    if !can_run("node --test-reporter=junit --eval ''") {
        return;
    }
    let suite =
        "const test = require('node:test');\ntest('stays', () => {});\ntest('goes', () => {});\n";
    let project = Project::new(&[("test_all.js", suite)]);
    run_with_junit_check(&project, "", node, "sed -i /goes/d test_all.js")
        .exits(1)
        .prints("goes (missing)");
}

#[test]
fn a_report_that_is_empty_missing_or_planted_is_not_a_pass() {
    let project = Project::new(&[]);
    let planted = "echo '<testsuite><testcase name=\"fine\"/></testsuite>' > report.xml";
    let empty = "echo '<testsuite/>' > report.xml";
    run_with_junit_check(&project, "", empty, "touch test_all.py")
        .exits(3)
        .prints("ran no test");
    run_with_junit_check(&project, "", "true", "touch test_all.py")
        .exits(3)
        .prints("no report");
    run_with_junit_check(&project, "", "true", planted)
        .exits(3)
        .prints("no report");
}

/// Runs a plan in which one package writes both a test and its fix.
fn fix_with_own_test(check: &str, command: &str) -> CommandOutput {
    Project::new(&[
        ("code", "buggy\n"),
        ("lib/more", ""),
        ("tests/old.sh", "false\n"),
    ])
    .run(&format!(
        r#"
        goal = "Fix the bug"
        checks.new = {{ run = "{check}", expect = "fail-to-pass" }}
        packages = [{{ id = "both", writes = ["**"], command = '''{command} ''' }}]
        "#
    ))
}

#[test]
fn without_a_writer_the_changes_own_tests_have_to_fail_on_the_base() {
    let fix = "echo fixed > code";
    for (check, command, proved) in [
        ("sh test.sh", format!("{TEST}; {fix}"), true),
        (
            "sh probe",
            format!("echo 'grep -q fixed code' > probe; {fix}"),
            true,
        ),
        ("grep -q fixed new", "echo fixed > new".to_owned(), true),
        ("sh probe", format!("echo true > probe; {fix}"), false),
        (
            "cd lib; sh probe",
            format!("echo true > lib/probe; {fix}"),
            false,
        ),
        ("sh test.sh", "echo true > test.sh".to_owned(), false),
        (
            "sh tests/old.sh",
            format!("echo true > tests/old.sh; {fix}"),
            false,
        ),
        (
            "sh test.sh",
            "echo ./tool > test.sh; echo true > tool; chmod +x tool".to_owned(),
            false,
        ),
    ] {
        assert_eq!(
            fix_with_own_test(check, &command).exits(0).json()["proved"],
            proved,
            "{command}"
        );
    }
}

#[test]
fn without_a_writer_a_new_test_that_never_fails_goes_back_to_its_package() {
    let command =
        format!("echo fixed > code; echo true > test.sh; [ $ROPEWALK_ATTEMPT = 1 ] || {TEST}");
    let run = fix_with_own_test("sh test.sh", &command).exits(0);
    assert!(
        run.json()["proved"] == true && run.package_fields("attempts") == [2],
        "{run}"
    );
}

#[test]
fn a_pytest_module_that_could_not_be_imported_proves_the_fix_unless_its_test_is_skipped() {
    if !can_run("pytest-3 --version") {
        return;
    }
    for (body, code, words) in [
        ("pass", 0, "as test_new::test_it shows"),
        ("import pytest; pytest.skip()", 3, "skips test_new::test_it"),
    ] {
        let project = Project::new(&[("test_old.py", "def test_old(): pass\n")]);
        let run = project.run(&format!(
            r#"
            goal = "Add a module"
            [checks.new]
            run = "pytest-3 --junitxml=r.xml"
            junit = "r.xml"
            expect = "fail-to-pass"
            [[packages]]
            id = "both"
            writes = ["*.py"]
            command = """
            touch cart.py; (echo 'import cart'; echo 'def test_it(): {body}') > test_new.py"""
            "#
        ));
        assert_eq!(run.exits(code).json()["proved"], body == "pass");
        project.ropewalk(&["show"]).prints(words);
    }
}

#[test]
fn a_target_or_script_that_did_not_exist_without_the_fix_proves_nothing() {
    if !can_run("make --version && python3 --version") {
        return;
    }
    for (run, file, content) in [
        ("make regress", "Makefile", "regress: ; true"),
        ("sh wrapper", "verify.py", "pass"),
    ] {
        let project = Project::new(&[("Makefile", "all:\n"), ("wrapper", "python3 verify.py\n")]);
        let plan = format!(
            "goal = 'Add an empty test'\nchecks.new = {{ run = '{run}', expect = 'fail-to-pass' }}
             packages = [{{ id = 'a', writes = ['{file}'], \
             command = 'echo \"{content}\" >> {file}' }}]"
        );
        assert_eq!(project.run(&plan).exits(0).json()["proved"], false, "{run}");
    }
}
