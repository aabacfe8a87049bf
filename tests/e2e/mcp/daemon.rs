//! The same tools over streamable HTTP.

use serde_json::json;

use super::client::{Client, HttpClient, StdioClient, request};
use super::{QUICK, plan};
use crate::harness::{Daemon, OPERATOR_TOKEN, Project, wait_until};
use crate::notifications::expect_events;

fn tenant<'a>(project: &Project, daemon: &'a Daemon, name: &str) -> HttpClient<'a> {
    let created = project.ropewalk(&["token", "create", name]).exits(0);
    let token = created.stdout.trim().to_owned();
    HttpClient { daemon, token }
}

fn project() -> Project {
    let project = Project::new(&[("value", "1\n")]);
    let root = project.root();
    let policy = format!(
        "[tenants.web]\nrepositories = [{root:?}]\nagents = ['command']\nforbid = ['deploy']\n[tenants.data]"
    );
    project.write("../policy.toml", policy);
    project.sh("$ROPEWALK policy set ../policy.toml");
    project
}

#[test]
fn a_tenants_agent_has_the_same_tools_and_only_its_own_runs() {
    let project = project();
    let daemon = Daemon::start(&project, &[]);
    let mut web = tenant(&project, &daemon, "web");
    let mut data = tenant(&project, &daemon, "data");
    assert_eq!(
        web.request("tools/list", json!({})),
        StdioClient::connect(&project).request("tools/list", json!({}))
    );

    let plan = plan("", "echo more >> value");
    web.assert_refuses("start_run", json!({"plan": plan}), &["needs `repository`"]);
    let arguments = json!({"plan": plan, "repository": project.root()});
    for tool in ["check_plan", "start_run"] {
        data.assert_refuses(tool, arguments.clone(), &["tenants.data.repositories"]);
    }
    assert_eq!(
        web.call("check_plan", arguments.clone())["package_count"],
        1
    );
    let run = web.start(arguments);
    web.wait_for(&run, "verified");
    let diff = web.call("get_diff", json!({"run": run}));
    assert!(diff["text"].as_str().unwrap().contains("+more"));
    let revision = web.call("revise_run", json!({"run": run, "text": "Once more"}));
    web.wait_for(revision["run"].as_str().unwrap(), "verified");

    assert_eq!(web.call("list_runs", json!({}))["runs"][1]["run"], run);
    assert_eq!(data.call("list_runs", json!({}))["runs"], json!([]));
    for (tool, arguments) in [
        ("wait_run", json!({"run": run})),
        ("get_report", json!({"run": run})),
        ("get_diff", json!({"run": run})),
        ("cancel_run", json!({"run": run})),
        ("revise_run", json!({"run": run, "text": "Mine"})),
        (
            "tell_package",
            json!({"run": run, "package": "p", "text": "Mine"}),
        ),
    ] {
        data.assert_refuses(tool, arguments, &["no run starts"]);
    }
}

#[test]
fn every_request_needs_a_valid_token_and_no_foreign_origin() {
    let project = project();
    let daemon = Daemon::start(&project, &[]);
    let mut web = tenant(&project, &daemon, "web");
    let ping = request("ping", json!({}));
    web.post("", &ping).assert_is(200, "result");
    // A script's request often has no `accept` header.
    let body = ping.to_string();
    let rest = format!(
        "host: localhost\r\ncontent-type: application/json\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    );
    daemon
        .send(&web.token, "POST /mcp", &rest)
        .assert_is(200, "result");
    web.post("origin: https://example.com\r\n", &ping)
        .assert_is(403, "Origin");
    daemon.call(&web.token, "GET /mcp", "").assert_is(405, "");
    daemon.call(&web.token, "POST /mcp", "{").assert_is(400, "");

    let tokens = project.ropewalk(&["token", "list", "--json"]).json();
    let id = tokens[0]["id"].as_str().unwrap();
    project.ropewalk(&["token", "revoke", id]).exits(0);
    web.post("", &ping).assert_is(401, "revoked");
    web.token.clear();
    web.post("", &ping).assert_is(401, "token");
}

#[test]
fn even_the_operators_agent_can_grant_nothing_and_cannot_queue_a_failed_run_again() {
    let project = project();
    let daemon = Daemon::start(&project, &[]);
    let mut operator = HttpClient {
        daemon: &daemon,
        token: OPERATOR_TOKEN.to_owned(),
    };
    let arguments = |plan| json!({"plan": plan, "repository": project.root()});
    let granting = arguments(plan("sandbox.env = ['HOME']", QUICK));
    operator.assert_refuses("start_run", granting, &["is a grant"]);

    let run = operator.start(arguments(plan("", "false")));
    operator.wait_for(&run, "failed");
    let message = json!({"run": run, "package": "p", "text": "Again"});
    operator.assert_refuses("tell_package", message, &["another attempt"]);

    project.write("ropewalk.toml", "sandbox.env = ['HOME']");
    operator.assert_refuses("start_run", arguments(plan("", QUICK)), &["ropewalk trust"]);
}

#[test]
fn a_tenants_agent_gets_the_grants_of_a_project_file_once_the_tenant_has_trusted_it() {
    let project = project();
    let daemon = Daemon::start(&project, &[]);
    let mut web = tenant(&project, &daemon, "web");
    project.write("ropewalk.toml", "worktree.inputs = ['value']");
    let arguments = json!({"plan": plan("", QUICK), "repository": project.root()});
    web.assert_refuses("check_plan", arguments.clone(), &["submit --trust"]);

    let mut submission = arguments.clone();
    submission["trust"] = json!(true);
    let submitted = daemon.call(&web.token, "POST /v1/runs", &submission.to_string());
    submitted.assert_is(201, "run");
    web.call("check_plan", arguments);
}

#[test]
fn an_agent_is_told_of_a_pause_and_its_run_sends_a_notification() {
    let project = project().with_env("ROPEWALK_NOTIFY", "cat >> ../told");
    project.ropewalk(&["queue", "pause"]).exits(0);
    let daemon = Daemon::start(&project, &[]);
    let mut web = tenant(&project, &daemon, "web");
    let run = web.start(json!({"plan": plan("", QUICK), "repository": project.root()}));
    let state = web.call("wait_run", json!({"run": run, "timeout_seconds": 1}));
    assert_eq!(state["packages"][0]["attempts"], 0);
    let reason = state["reasons_for_waiting"][0].as_str().unwrap();
    assert!(reason.starts_with("the queue is paused"), "{state}");

    project.ropewalk(&["queue", "resume"]).exits(0);
    assert_eq!(
        web.wait_for(&run, "verified")["reasons_for_waiting"],
        json!([])
    );
    let told = &expect_events(&project, &["finished"])[0];
    assert_eq!([&told["run"], &told["tenant"]], [run.as_str(), "web"]);
}

#[test]
fn the_tools_have_the_rate_limit_of_their_token() {
    let project = project();
    let daemon = Daemon::start(&project, &["--requests-per-minute", "1"]);
    let mut web = tenant(&project, &daemon, "web");
    web.call("list_runs", json!({}));
    // The token regains a request after a minute, which a busy machine can take between two calls.
    wait_until("the tools to refuse the token", || {
        web.post("", &request("ping", json!({}))).status == 429
    });
    tenant(&project, &daemon, "data").call("list_runs", json!({}));
}
