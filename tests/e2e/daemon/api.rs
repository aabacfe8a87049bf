//! The daemon's HTTP API, and the command line as a client of it.

use serde_json::json;

use super::{QUICK, TWO_STEPS, plan};
use crate::harness::{Daemon, OPERATOR_TOKEN, Project};

#[test]
fn every_documented_route_exists_and_all_but_health_require_a_token_or_a_signature() {
    let project = Project::new(&[("README", "")]);
    let daemon = Daemon::start(&project, &[]);
    let document = daemon
        .call("", "GET /openapi.json", "")
        .assert_is(200, "bearer")
        .json();
    assert_eq!(project.ropewalk(&["serve", "--openapi"]).json(), document);
    assert_eq!(document["paths"].as_object().unwrap().len(), 20);
    for (path, methods) in document["paths"].as_object().unwrap() {
        for method in methods.as_object().unwrap().keys() {
            let target = path.replace("{run}", "abc").replace("{tenant}", "web");
            let request = format!("{} {target}", method.to_uppercase());
            daemon
                .call("wrong", &request, "")
                .assert_is(if path == "/healthz" { 200 } else { 401 }, "");
        }
    }
}

#[test]
fn a_bad_request_is_rejected_with_its_cause_and_queues_nothing() {
    let project = Project::new(&[("README", "")]);
    let daemon = Daemon::start(&project, &[]);
    let root = project.root();
    let good = plan(QUICK);
    for (body, status, cause) in [
        ("{".to_owned(), 400, "EOF"),
        ("[".repeat(10_000), 400, "cannot be read"),
        (
            json!({ "repository": root, "plan": good, "prio": 1 }).to_string(),
            400,
            "unknown field `prio`",
        ),
        (
            json!({ "repository": root }).to_string(),
            400,
            "either `plan` or `goal`",
        ),
        (
            json!({ "repository": root, "plan": "goal = 1" }).to_string(),
            422,
            "<plan>:1",
        ),
        (
            json!({ "repository": root, "goal": " " }).to_string(),
            422,
            "goal is empty",
        ),
        (
            json!({ "repository": root, "plan": good, "key": "a\0b" }).to_string(),
            422,
            "key",
        ),
        (
            json!({ "repository": "--help", "plan": good }).to_string(),
            422,
            "not a repository",
        ),
        (
            json!({ "repository": project.sibling_path("none"), "plan": good }).to_string(),
            422,
            "cannot be cloned",
        ),
        (
            json!({ "repository": format!("http://u:p@{}/r", daemon.address), "plan": good })
                .to_string(),
            422,
            "credentials",
        ),
    ] {
        daemon
            .call(OPERATOR_TOKEN, "POST /v1/runs", &body)
            .assert_is(status, cause);
    }
    daemon
        .send(
            OPERATOR_TOKEN,
            "POST /v1/runs",
            "content-length: 999999999\r\n\r\n",
        )
        .assert_is(413, "4 MiB");
    daemon
        .call(OPERATOR_TOKEN, "GET /v1/runs?limit=x", "")
        .assert_is(400, "\"error\":\"Failed to deserialize query");
    daemon
        .call(OPERATOR_TOKEN, "GET /v1/runs/%00", "")
        .assert_is(404, "no such run");
    daemon
        .call(OPERATOR_TOKEN, "DELETE /v1/runs", "")
        .assert_is(405, "\"error\"");
    daemon
        .call(OPERATOR_TOKEN, "GET /v1/runs", "")
        .assert_is(200, "{\"runs\":[]}");

    project.set_policy("max_queued = 0");
    daemon
        .call(
            OPERATOR_TOKEN,
            "POST /v1/runs",
            &json!({ "repository": root, "plan": good }).to_string(),
        )
        .assert_is(429, "full");
}

#[test]
fn the_event_stream_resumes_from_any_id_and_ends_with_the_run() {
    let project = Project::new(&[("README", "")]);
    let daemon = Daemon::start(&project, &[]);
    let events = format!("GET /v1/runs/{}/events", project.submit(&plan(QUICK), &[]));
    let data = |body: &str| -> Vec<serde_json::Value> {
        let records = body.split_once("event: end").unwrap().0;
        records
            .lines()
            .filter_map(|line| serde_json::from_str(line.strip_prefix("data: ")?).ok())
            .collect()
    };
    let whole = data(&daemon.call(OPERATOR_TOKEN, &events, "").body);
    assert_eq!(whole, project.events());
    assert_eq!(
        data(
            &daemon
                .send(OPERATOR_TOKEN, &events, "last-event-id: 3\r\n\r\n")
                .assert_is(200, "id: 4\n")
                .body
        ),
        whole[3..]
    );
    let metrics = daemon.call(OPERATOR_TOKEN, "GET /metrics", "");
    metrics
        .assert_is(200, "ropewalk_verified_ratio{tenant=\"operator\"} 1\n")
        .assert_is(200, "ropewalk_seconds_per_verified_run{");
}

#[test]
fn the_command_line_works_against_a_remote_daemon() {
    let project = Project::new(&[("README", "")]);
    let remote = project.add_origin();
    let daemon = Daemon::with_state(&project, "theirs", &[]);
    let project = project
        .with_env("ROPEWALK_URL", &format!("http://{}", daemon.address))
        .with_env("ROPEWALK_TOKEN", OPERATOR_TOKEN);

    let run = project.submit(&plan("echo 1 | tee a.txt stray.txt"), &[]);
    assert_eq!(
        project
            .ropewalk(&["wait", &run[..6], "--json"])
            .exits(1)
            .package("p")["violations"][0],
        "stray.txt"
    );
    project
        .ropewalk(&["approve"])
        .exits(0)
        .prints("stray.txt")
        .prints("verified");
    project.ropewalk(&["list"]).prints("verified");
    project.ropewalk(&["log"]).prints("attempt started");
    project.ropewalk(&["export", "-o", "../out"]).exits(0);
    project.sh(
        "git -c user.name=U -c user.email=u@example.com am ../out/patches/*.patch && \
            test -s stray.txt",
    );
    let report = project.ropewalk(&["show", "--json"]).json();
    assert_eq!(
        project.sh(&format!("git -C {remote} rev-parse {}", report["branch"])),
        report["commit"]
    );

    project.submit(TWO_STEPS, &[]);
    project.wait_for_events(2, "attempt_started");
    project.ropewalk(&["cancel"]).exits(0).prints("cancelled");
    project
        .ropewalk(&["cancel", &run])
        .exits(2)
        .prints("finished already");
    drop(daemon);
    project
        .ropewalk(&["list"])
        .exits(4)
        .prints("cannot reach the daemon");
}

#[test]
fn a_remote_daemon_does_not_let_a_tracked_plan_raise_a_limit_or_hide_a_check() {
    let project = Project::new(&[
        (
            "expensive.toml",
            &format!("limits.usd = 5000\n{}", plan(QUICK)),
        ),
        (
            "hiding.toml",
            &format!(
                "checks.secret = {{ run = 'true', hidden = true }}\n{}",
                plan(QUICK)
            ),
        ),
    ]);
    project.add_origin();
    let daemon = Daemon::with_state(&project, "elsewhere", &[]);
    let project = project
        .with_env("ROPEWALK_URL", &format!("http://{}", daemon.address))
        .with_env("ROPEWALK_TOKEN", OPERATOR_TOKEN);
    project
        .ropewalk(&["submit", "hiding.toml"])
        .exits(2)
        .prints("every worker can read this file");
    project
        .ropewalk(&["submit", "expensive.toml"])
        .exits(2)
        .prints("a raised limit");
    project.ropewalk(&["trust", "expensive.toml"]).exits(0);
    project.ropewalk(&["submit", "expensive.toml"]).exits(0);
    project
        .ropewalk(&["log", "--package", "typo"])
        .exits(2)
        .prints("no package");
}
