//! What `init` makes of formatters, CI files, images and a setup that fails in part.

use std::fs;

use super::{
    NODE, PLAN, active_settings, assert_tells_good_from_bad, generated_config, with_only_programs,
    with_programs,
};
use crate::harness::{Project, can_run};

#[test]
fn a_formatter_is_used_only_if_it_leaves_the_commit_as_it_is() {
    if !can_run("make --version") {
        return;
    }
    let makefile = "test:\n\ttrue\nformat:\n\tsed -i 's/ *$$//' value other\n";
    let project = Project::new(&[("Makefile", makefile), ("value", "1\n"), ("other", "a \n")]);
    project
        .ropewalk(&["init"])
        .exits(0)
        .prints("would rewrite files that are already committed: other");
    assert!(!active_settings(&project).contains("format"));

    project.sh("rm ropewalk.toml");
    project.commit(&[("other", "a\n")]);
    project.ropewalk(&["init"]).exits(0);
    assert!(active_settings(&project).contains("format = \"make format\""));
    assert!(active_settings(&project).contains("\nchecks = "));
}

#[test]
fn the_test_command_of_ci_becomes_the_check_of_a_project_that_init_does_not_know() {
    let workflow = "jobs: {test: {steps: [{run: sh run-tests.sh}, {run: sh slow-tests.sh}]}}";
    let project = Project::new(&[
        (".github/workflows/ci.yml", workflow),
        ("mix.exs", ""),
        ("run-tests.sh", "test $(cat value) -lt 3"),
        ("value", "1"),
    ]);
    project
        .ropewalk(&["init"])
        .exits(0)
        .prints("knows no commands for mix.exs");
    let all = generated_config(&project);
    let active = active_settings(&project);
    assert!(
        active.contains("[checks.ci]\nrun = \"sh run-tests.sh\""),
        "{all}"
    );
    assert!(
        !active.contains("slow-tests") && all.contains("slow-tests"),
        "{all}"
    );
    project.run(PLAN).exits(0);
    project.run(&PLAN.replace("echo 2", "echo 3")).exits(1);
}

#[test]
fn the_test_command_of_ci_is_tried_without_a_service_that_is_no_database() {
    let workflow = "
jobs:
  test:
    services: { mail: { image: 'localhost:1/mailpit' } }
    steps: [{ run: sh run-tests.sh }]
";
    let project = Project::new(&[
        (".github/workflows/ci.yml", workflow),
        ("run-tests.sh", "test $(cat value) -lt 3"),
        ("value", "1"),
    ]);
    project
        .ropewalk(&["init"])
        .exits(0)
        .prints("Your CI starts services for its tests: mail");
    assert_tells_good_from_bad(&project);
}

#[test]
fn an_image_of_ci_is_only_offered_and_is_valid_once_it_is_uncommented() {
    let workflow = "
jobs:
  test:
    services:
      db: { image: 'localhost:1/mysql:8', env: { MYSQL_DATABASE: shop } }
    steps:
      - run: sh run-tests.sh
";
    let project = Project::new(&[(".github/workflows/ci.yml", workflow), ("value", "1")]);
    project
        .ropewalk(&["init"])
        .exits(0)
        .prints("Your CI starts services for its tests: db");
    let all = generated_config(&project);
    assert!(!active_settings(&project).contains("services"), "{all}");
    assert!(all.contains("\n[checks.tests-do-not-run]"), "{all}");
    assert!(all.contains("# run = \"sh run-tests.sh\""), "{all}");

    let offer = all.split_once("# [services.db]").unwrap().1;
    let offer = offer.split("\n\n").next().unwrap().replace("# ", "");
    assert!(
        offer.contains("port = 3306\nenv.MYSQL_DATABASE = \"shop\""),
        "{all}"
    );
    project.write("ropewalk.toml", format!("[services.db]{offer}\n"));
    let plan = project.write_plan(PLAN);
    project.ropewalk(&["check", plan]).exits(0);
}

#[test]
fn an_image_that_cannot_be_used_is_commented_out_and_the_checks_are_tried_without_it() {
    let config = "// The folder does not exist.\n{\"image\": \"oci:missing\",}";
    let files = [
        NODE,
        (".devcontainer/devcontainer.json", config),
        ("value", "1"),
    ];
    let project = with_programs(Project::new(&files), &[("npm", "true")]);
    project
        .ropewalk(&["init"])
        .exits(0)
        .prints("off    image oci:missing: it cannot be used here");
    assert!(generated_config(&project).contains("# image = \"oci:missing\""));
    project.run(PLAN).exits(0);
}

#[test]
fn a_setup_that_works_is_not_repeated_for_each_one_that_fails() {
    let files = [
        NODE,
        ("a/Cargo.toml", ""),
        ("b/Cargo.toml", ""),
        ("c/Cargo.toml", ""),
        ("d/Shop.sln", ""),
        ("e/go.mod", ""),
    ];
    let project = Project::new(&files);
    let log = project.sibling_path("setups");
    let record = |name: &str| format!("case $1 in install|mod) echo {name} >> {log:?} ;; esac");
    let programs = [
        ("npm", &*record("npm")),
        ("go", &*record("go")),
        ("cargo", "echo no registry for $(basename $PWD); false"),
        ("dotnet", "false"),
    ];
    let project = with_programs(project, &programs);
    let arguments = ["init", "--json", "--isolation", "none"];
    let found = project.ropewalk(&arguments).exits(0).json();
    assert_eq!(
        found["setup"][2]["failure"]["output"],
        "no registry for b\n"
    );
    // Only the step that came before the failures runs again, in the command that is written.
    assert_eq!(fs::read_to_string(log).unwrap(), "npm\ngo\nnpm\n");
}

#[test]
fn a_setup_whose_program_is_missing_says_so() {
    let project = with_only_programs(&[("other", "true")]);
    project.commit(&[NODE, ("bun.lock", "")]);
    project
        .ropewalk(&["init"])
        .exits(0)
        .prints("setup of bun: it needs bun, which is not on PATH");
}

#[test]
fn the_next_command_names_what_a_run_still_lacks() {
    let next = |project: &Project| {
        let output = project.ropewalk(&["init", "--force"]).exits(0).stdout;
        output.lines().last().unwrap().to_owned()
    };
    let project = with_only_programs(&[("make", "true")]);
    assert_eq!(
        next(&project),
        "Next, once you have an agent: ropewalk init --force"
    );
    let project = project.with_env("GEMINI_API_KEY", "dummy-key");
    let run = "ropewalk run --goal \"...\"";
    assert_eq!(
        next(&project),
        format!("Next, once the file has a check: {run}")
    );
    project.commit(&[("Makefile", "test:\n")]);
    assert_eq!(next(&project), format!("Next: {run}"));
}
