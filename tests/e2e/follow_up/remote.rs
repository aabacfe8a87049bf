//! The same commands against a daemon, whose API they call.

use super::{APPEND, HEAD, launches, package, project, two_packages};
use crate::harness::{Daemon, OPERATOR_TOKEN, Postgres};

#[test]
fn each_command_works_through_the_api_of_a_daemon() {
    let project = project();
    let daemon = Daemon::start(&project, &[]);
    let project = project
        .with_env("ROPEWALK_URL", &format!("http://{}", daemon.address))
        .with_env("ROPEWALK_TOKEN", OPERATOR_TOKEN);
    let listener = package("b", "grep ^Message > b.txt || sleep 1000", "");
    let packages = package("a", APPEND, "") + &listener + &package("stuck", "sleep 1000", "");
    project
        .ropewalk(&["submit", project.write_plan(&format!("{HEAD}{packages}"))])
        .exits(0);
    project.wait_for_events(3, "attempt_started");
    project
        .ropewalk(&["tell", "--package", "b", "Hello"])
        .exits(0);
    project.ropewalk(&["cancel", "--package", "stuck"]).exits(0);
    project.ropewalk(&["wait"]).exits(1);
    project
        .ropewalk(&["rebase"])
        .exits(2)
        .prints("is not verified");
    project.verifies(&["resume", "--drop", "stuck"]);

    assert_eq!(
        launches(&project.verifies(&["revise", "--package", "b", "Again"])),
        [0, 1, 0]
    );
    project.commit(&[("a.txt", "top\nuser\n")]);
    assert_eq!(launches(&project.verifies(&["merge"])), [1, 0, 0]);
    assert_eq!(
        project.sh("cat a.txt b.txt"),
        "top\nuser\nfirst\nMessage 1: Again"
    );
}

#[test]
fn a_daemon_on_another_machine_can_take_a_derived_run() {
    let Some(postgres) = Postgres::start() else {
        return;
    };
    let project = project().with_env("ROPEWALK_DATABASE_URL", &postgres.url);
    project
        .sh("git clone -q --bare . ../remote.git; git remote add origin file://$PWD/../remote.git");
    let plan = project.write_plan(&two_packages());
    let first_machine = Daemon::with_state(&project, "first", &[]);
    project
        .ropewalk(&["submit", plan, "--remote", "origin"])
        .exits(0);
    project.ropewalk(&["wait"]).exits(0);
    drop(first_machine);

    let _second_machine = Daemon::with_state(&project, "second", &[]);
    project.verifies(&["revise", "--package", "b", "Again"]);
    project.commit(&[("a.txt", "top\nuser\n")]);
    project.sh("git push -q origin main");
    assert_eq!(launches(&project.verifies(&["merge"])), [1, 0]);
    assert_eq!(
        project.sh("cat a.txt b.txt"),
        "top\nuser\nfirst\nfirst\nAgain"
    );
}
