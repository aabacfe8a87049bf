//! Activating a bundle, running it as a canary, and rolling it back.

use super::*;
use crate::harness::{Daemon, OPERATOR_TOKEN, Postgres};

#[test]
fn the_active_bundle_overrides_the_project_yields_to_the_plan_and_applies_to_one_repository() {
    let project = project();
    project.commit(&[(
        "ropewalk.toml",
        "contract = 'The project.'\nprompts.worker = 'Be brief.'",
    )]);
    let settings = format!(
        "contract = 'The bundle.'\nchecks.own.run = 'true'\n{}",
        bundle_running("cat > a.txt")
    );
    let id = project.release("stable", &settings, &["activate"]);

    let report = project.run(&plan("live")).exits(0).json();
    let prompt = project.file_at(&report["commit"], "a.txt");
    assert!(
        report["bundle"] == id && prompt.contains("The bundle.") && prompt.contains("Be brief."),
        "{prompt}"
    );
    let report = project
        .run(&format!("contract = 'The plan.'\n{}", plan("live")))
        .exits(0)
        .json();
    assert!(
        project
            .file_at(&report["commit"], "a.txt")
            .contains("The plan.")
    );
    project
        .run(&format!("checks.own.run = 'false'\n{}", plan("live")))
        .exits(2)
        .prints("already defined");
    assert_eq!(
        project.ropewalk(&["demo", "--json"]).exits(0).json()["bundle"],
        Value::Null
    );
}

#[test]
fn a_rollback_goes_back_one_step_at_a_time_and_an_active_run_keeps_its_bundle_through_resume() {
    let project = project();
    let flag = project.sibling_path("flag").display().to_string();
    let first = project.release("first", &bundle_running(GOOD), &["activate"]);
    let waiting = bundle_that_also_runs_live(&format!(
        "until [ -s {flag} ]; do sleep 0.05; done; echo 2 > a.txt"
    ));
    let second = project.release(
        "second",
        &format!("sandbox.reads = ['{flag}']\n{waiting}"),
        &["activate"],
    );
    let running_run = project.start(&plan("live"));
    project.wait_for_events(1, "attempt_started");
    running_run.press_ctrl_c();
    let run = running_run.wait().exits(130).json()["run"]
        .as_str()
        .unwrap()
        .to_owned();

    project.release(
        "third",
        &bundle_running("echo 3 > a.txt"),
        &["canary", "--share", "1"],
    );
    assert_eq!(
        project.bundle(&["rollback", "--json"]).exits(0).json()["bundle"],
        second
    );
    project
        .bundle(&["rollback"])
        .exits(0)
        .prints("(first)")
        .prints(&run[..8]);
    assert_eq!(project.bundle_of_a_new_run(), first);

    project.write_flag();
    let resumed = project
        .ropewalk(&["resume", &run, "--json"])
        .exits(0)
        .json();
    assert_eq!(resumed["bundle"], second);
    assert_eq!(project.file_at(&resumed["commit"], "a.txt"), "2");
    project
        .bundle(&["show", "second"])
        .prints("activated")
        .prints("rolled back");
    project.bundle(&["rollback"]).exits(0).prints("no bundle");
    project
        .bundle(&["rollback"])
        .exits(2)
        .prints("nothing to roll back");
    crate::harness::Daemon::start(&project, &[]).assert_has_metrics(&[
        r#"rollbacks_total{kind="manual"} 3"#,
        r#"rollbacks_total{kind="automatic"} 0"#,
    ]);
}

#[test]
fn an_incident_quarantines_a_canary_even_after_a_kill_until_fresh_trials_pass() {
    let project = project();
    let stable = project.release("stable", &bundle_running(GOOD), &["activate"]);
    let strays_then_hangs = bundle_that_also_runs_live(
        "{ test $ROPEWALK_ATTEMPT = 1 || sleep 600; echo x >> README.md; }",
    );
    project.release("canary", &strays_then_hangs, &["canary", "--share", "1"]);
    let run = project.start(&plan("live").replace("attempts = 1", "attempts = 2"));
    project.wait_for_events(2, "attempt_started");
    run.signal("KILL");

    assert_eq!(project.bundle_of_a_new_run(), stable);
    project
        .bundle(&["list"])
        .prints("quarantined")
        .prints("README.md");
    project
        .bundle(&["rollback"])
        .exits(0)
        .prints("New runs get bundle")
        .prints("(stable)");
    project
        .bundle(&["activate", "canary"])
        .exits(2)
        .prints("is quarantined");
    project.evaluate("canary").exits(2).prints("--again");
    let again = project.bundle(&["admit", "canary", "--suite", "../suite.toml", "--again"]);
    again.exits(0).prints("was turned down before");
    project
        .bundle(&["canary", "canary", "--share", "1"])
        .exits(0);
    assert_eq!(project.bundle_state("canary"), "canary");
}

#[test]
fn only_a_run_counts_toward_a_canarys_limit_and_a_key_finds_its_run_after_a_release() {
    let project = project();
    let stable = project.release("stable", &bundle_running(GOOD), &["activate"]);
    let submit = || project.submit(&plan("live"), &["--key", "k"]);
    let submitted = submit();
    let canary = project.release(
        "canary",
        &bundle_running("echo 2 > a.txt"),
        &["canary", "--share=1", "--max-runs=1"],
    );
    assert_eq!(submit(), submitted);
    project
        .ropewalk(&["check", project.write_plan(&plan("live"))])
        .exits(0);
    project.run("goal = 'No packages'").exits(2);
    assert_eq!(
        [project.bundle_of_a_new_run(), project.bundle_of_a_new_run()],
        [canary, stable]
    );
    project.bundle(&["activate", "canary"]).exits(0);
    assert_eq!(submit(), submitted);
}

#[test]
fn daemons_that_share_only_a_database_share_one_canary_limit_and_one_quarantine() {
    let Some(postgres) = Postgres::start() else {
        return;
    };
    let project = project().with_env("ROPEWALK_DATABASE_URL", &postgres.url);
    let remote = project.add_origin();
    let stable = project.release("stable", &bundle_running(GOOD), &["activate"]);
    let strays = bundle_that_also_runs_live("test $ROPEWALK_PACKAGE = live || echo x >> README.md");
    let canary = project.release("canary", &strays, &["canary", "--share=1", "--max-runs=3"]);
    let daemons = ["one", "two"].map(|state| Daemon::with_state(&project, state, &[]));
    let bundle_through = |daemon: &Daemon, package: &str| {
        let request =
            serde_json::json!({ "repository": remote, "plan": plan(package) }).to_string();
        let run = daemon
            .call(OPERATOR_TOKEN, "POST /v1/runs", &request)
            .json()["run"]
            .clone();
        project
            .ropewalk(&["wait", run.as_str().unwrap(), "--json"])
            .json()["bundle"]
            .clone()
    };

    let bundles = std::thread::scope(|scope| {
        let threads = daemons
            .iter()
            .cycle()
            .take(8)
            .map(|daemon| scope.spawn(|| bundle_through(daemon, "live")));
        Vec::from_iter(threads)
            .into_iter()
            .map(|thread| thread.join().unwrap())
            .collect::<Vec<_>>()
    });
    assert_eq!(
        [&canary, &stable].map(|id| bundles.iter().filter(|bundle| *bundle == id).count()),
        [3, 5]
    );

    project
        .bundle(&["canary", "canary", "--share=1", "--max-runs=9"])
        .exits(0);
    assert_eq!(
        [
            bundle_through(&daemons[0], "stray"),
            bundle_through(&daemons[1], "live")
        ],
        [canary, stable]
    );
}

#[test]
fn a_bundle_serves_only_the_lessons_that_were_approved_when_it_was_added() {
    let project = project();
    let add_lesson = |lesson| project.ropewalk(&["memory", "add", lesson]).exits(0);
    add_lesson("Tabs are eight wide.");
    let first = project.release("first", &bundle_running("cat > a.txt"), &["activate"]);
    add_lesson("Lines end with a full stop.");
    let prompt = project.file_at(
        &project.run(&plan("live")).exits(0).json()["commit"],
        "a.txt",
    );
    assert!(
        prompt.contains("eight wide") && !prompt.contains("full stop"),
        "{prompt}"
    );
    assert_ne!(
        project.add_bundle("second", &bundle_running("cat > a.txt")),
        first
    );
}

#[test]
fn an_incident_in_a_canarys_run_quarantines_the_bundle_even_after_it_was_activated() {
    let project = project();
    let stable = project.release("stable", &bundle_running(GOOD), &["activate"]);
    project.release(
        "canary",
        &bundle_that_also_runs_live("echo x >> README.md"),
        &["canary", "--share=1"],
    );
    let queued = project.submit(&plan("live"), &[]);
    project.bundle(&["activate", "canary"]).exits(0);
    project
        .bundle(&["list"])
        .prints(&format!("unfinished: {}", &queued[..8]));
    project
        .ropewalk(&["resume", &queued])
        .exits(1)
        .prints("this run's bundle is quarantined");
    assert_eq!(project.bundle_of_a_new_run(), stable);
}
