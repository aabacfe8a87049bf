//! Building a suite of tasks from a repository's history, with `experiment --from-history`.

use serde_json::json;

use super::column;
use crate::harness::Project;

/// Makes a repository with four commits after the first. Only `Double` has a test that fails before
/// the commit and passes after it.
fn project_with_history() -> Project {
    let project = Project::new(&[("lib.sh", "echo $1\n"), ("tests/old_test.sh", "true\n")]);
    let commit = |files: &[(&str, &str)], message: &str| {
        project.commit(files);
        project.sh(&format!(
            "git -c user.name=User -c user.email=user@example.com commit -q --amend -m '{message}'"
        ));
    };
    project.sh("git rm -q tests/old_test.sh");
    commit(
        &[
            ("lib.sh", "echo $(($1 * 2))\n"),
            ("tests/it's a_test.sh", "test $(sh lib.sh 2) = 4\n"),
        ],
        "Double",
    );
    commit(
        &[("NOTES", "1"), ("tests/vacuous_test.sh", "true\n")],
        "Proves nothing",
    );
    commit(
        &[("NOTES", "2"), ("tests/broken_test.sh", "false\n")],
        "Still red",
    );
    commit(&[("NOTES", "3")], "Has no test");
    project
}

const RUN_TESTS: &str = "for test in {tests}; do sh \"$test\" || exit; done";

#[test]
fn history_yields_only_tasks_that_pass_with_the_original_patch_and_fail_without_it() {
    let project = project_with_history();
    let made = project
        .ropewalk(&[
            "experiment",
            "--from-history",
            "--test",
            RUN_TESTS,
            "--json",
        ])
        .exits(0);
    let made = made.prints("passes without the fix").json();
    assert_eq!(column(&made["tasks"], "goal"), json!(["Double"]));
    assert_eq!(made["dropped"].as_array().unwrap().len(), 2);
    assert_eq!(project.sh("git status --porcelain --ignored"), "");

    let controls = project
        .ropewalk(&["experiment", "../repository-suite/controls.toml", "--json"])
        .exits(0)
        .json();
    assert_eq!(column(&controls["arms"], "verified"), json!([1, 0]));
    assert_eq!(
        controls["arms"][1]["failures"],
        json!({ "check_failed": 1 })
    );
}

#[test]
fn without_a_test_command_the_projects_checks_judge_the_tasks() {
    let project = project_with_history();
    project.write(
        "ropewalk.toml",
        "checks.all.run = 'for test in tests/*; do sh \"$test\" || exit; done # all'",
    );
    let made = project
        .ropewalk(&["experiment", "--from-history", "--json"])
        .exits(0)
        .json();
    assert_eq!(column(&made["tasks"], "goal"), json!(["Double"]));
}

#[test]
fn a_worker_can_neither_read_nor_replace_a_suites_hidden_tests() {
    let project = project_with_history();
    project
        .ropewalk(&[
            "experiment",
            "--from-history",
            "--test",
            RUN_TESTS,
            "-o",
            "../suite",
        ])
        .exits(0);
    let suite = project.sibling_path("suite");
    let script = format!(
        "! grep _test && ! ls {0}/hidden/* && ! ls {0}/answers/* && \
         ln -s /dev/null \"tests/it's a_test.sh\"",
        suite.display()
    );
    project.write(
        "ropewalk.toml",
        format!("agent = 'a'\nagents.a.command = '''{script}'''"),
    );
    let results = project
        .ropewalk(&["experiment", "../suite/suite.toml", "--json"])
        .exits(0)
        .json();
    assert_eq!(results["arms"][0]["failures"], json!({ "check_failed": 3 }));
}

#[test]
fn a_suite_is_refused_without_a_test_command_or_a_directory_of_its_own() {
    let project = project_with_history();
    let make =
        |options: &[&str]| project.ropewalk(&[&["experiment", "--from-history"], options].concat());
    make(&[]).exits(2).prints("--test");
    make(&["--test", "true", "-o", "suite"])
        .exits(2)
        .prints("is in the checkout");
    make(&["--test", "true", "-o", ".."])
        .exits(2)
        .prints("is not empty");
    make(&["--test", "false", "--commits", "2"])
        .exits(1)
        .prints("none kept");
    assert_eq!(
        project.sh("ls; ls ../repository-suite"),
        "NOTES\nlib.sh\ntests"
    );
}

/// A scripted planner that protects the old tests and splits the task in two, and a scripted worker.
const PLANNING_AGENTS: &str = r#"
agent = "coder"
planner = "planner"
agents.coder.command = """
case $ROPEWALK_PACKAGE in
  notes) echo doubled > NOTES ;;
  *) echo 'echo $(($1 * 2))' > lib.sh ;;
esac"""
agents.planner.command = """
! grep -e 'cp -RP' -e hidden/ || exit
echo '{"usd": 0.1}' >> "$ROPEWALK_USAGE"
echo 'protect = ["tests/**"]'
echo 'packages = [{ id = "code", task = "t", writes = ["lib.sh"] },'
echo '  { id = "notes", task = "t", writes = ["NOTES"] }]'"""
"#;

#[test]
fn the_planners_split_is_compared_with_one_agent_on_the_same_hidden_tests() {
    let project = project_with_history();
    project.write("ropewalk.toml", PLANNING_AGENTS);
    project
        .ropewalk(&["experiment", "--from-history", "--test", RUN_TESTS])
        .exits(0)
        .prints("planner.toml");
    project.sh("sed -i 's/trials = 3/trials = 1/' ../repository-suite/planner.toml");
    let compare = |usd| {
        let file = "../repository-suite/planner.toml";
        project.ropewalk(&["experiment", file, "--json", "--usd", usd])
    };
    // The budget ends after the draft, so the trial resumes with the planner's protection in force.
    compare("0.1").exits(3);
    let arms = &compare("1").exits(0).json()["arms"];
    assert_eq!(column(arms, "name"), json!(["one-agent", "planner"]));
    assert_eq!(column(arms, "verified"), json!([1, 1]));
    assert_eq!(column(arms, "attempts"), json!([1, 2]));
    assert_eq!(column(arms, "usd_micros"), json!([0, 100_000]));
}
