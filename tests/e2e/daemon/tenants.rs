//! Tenants, their tokens, and the policy that limits them.

use std::io::Read;

use serde_json::json;

use super::{QUICK, plan};
use crate::harness::{Daemon, OPERATOR_TOKEN, Project, RecordingServer, Response};

const POLICY: &str = r#"
[tenants.web]
repositories = ["{root}"]
agents = ["command", "codex"]
args = ["--allowed"]
forbid = ["deploy"]
env = ["CI"]

[tenants.data]
"#;

fn token(project: &Project, tenant: &str) -> String {
    project
        .ropewalk(&["token", "create", tenant])
        .exits(0)
        .stdout
        .trim()
        .to_owned()
}

fn submit(project: &Project, daemon: &Daemon, token: &str, plan: &str) -> Response {
    daemon.call(
        token,
        "POST /v1/runs",
        &json!({ "repository": project.root(), "plan": plan }).to_string(),
    )
}

fn set_up() -> (Project, Daemon, String) {
    let project = Project::new(&[("README", "")]);
    project.set_policy(POLICY);
    let daemon = Daemon::start(&project, &[]);
    let web = token(&project, "web");
    (project, daemon, web)
}

#[test]
fn a_tenant_has_only_its_own_runs_and_repositories() {
    let (project, daemon, web) = set_up();
    let data = token(&project, "data");
    let run = submit(&project, &daemon, &web, &plan(QUICK))
        .assert_is(201, "")
        .json()["run"]
        .as_str()
        .unwrap()
        .to_owned();
    submit(&project, &daemon, &data, &plan(QUICK)).assert_is(403, "tenants.data.repositories");
    for (method, path) in [
        ("GET", ""),
        ("GET", "/events"),
        ("GET", "/export"),
        ("POST", "/cancel"),
        ("POST", "/approve"),
        ("POST", "/resume"),
    ] {
        daemon
            .call(&data, &format!("{method} /v1/runs/{run}{path}"), "")
            .assert_is(404, "no such run");
    }
    daemon.call(&data, "GET /v1/runs", "").assert_is(200, "[]");
    daemon.call(&web, "GET /v1/runs", "").assert_is(200, &run);
    daemon
        .call(OPERATOR_TOKEN, "GET /v1/runs", "")
        .assert_is(200, &run);
    daemon
        .call(&web, "GET /metrics", "")
        .assert_is(403, "operator");
    project
        .ropewalk(&["token", "create", "nobody"])
        .exits(2)
        .prints("no tenant nobody");
}

#[test]
fn a_tenant_cannot_ask_for_more_than_the_policy_allows() {
    let (project, daemon, web) = set_up();
    let through_gateway =
        |extra| format!("agents.a = {{ command = 'true', provider = 'anthropic', {extra} }}");
    let requests = [
        ("limits.usd = 21".to_owned(), "usd"),
        ("limits.jobs = 5".to_owned(), "jobs"),
        ("limits.timeout = '1h'".to_owned(), "timeout"),
        ("sandbox.env = ['CI', 'HOME_KEY']".to_owned(), "env"),
        (
            format!(
                "checks.more = {{ run = 'true', sandbox.reads = [{:?}] }}",
                project.sibling_path("state")
            ),
            "reads",
        ),
        (
            format!(
                "agents.a = {{ command = 'true', sandbox.network = ['{}'] }}",
                daemon.address
            ),
            "network",
        ),
        ("worktree.setup = 'true'".to_owned(), "setups"),
        (
            "mcp.docs = { url = 'http://docs.invalid/mcp', tools = ['a'] }".to_owned(),
            "mcp",
        ),
        ("worktree.carry = ['.env']".to_owned(), "carry"),
        ("agents.a.preset = 'claude'".to_owned(), "agents"),
        (
            "agents.a = { preset = 'codex', args = ['--allowed', '--other'] }".to_owned(),
            "args",
        ),
        (
            "agents.a = { preset = 'codex', args = ['--allowed'], hooks = true }".to_owned(),
            "hooks",
        ),
        (
            through_gateway(format!("base_url = 'http://{}'", daemon.address)),
            "base_urls",
        ),
        (
            through_gateway("api_key_env = 'ROPEWALK_TOKEN'".to_owned()),
            "api_key_envs",
        ),
        (
            through_gateway("price = { input = 0.0, output = 0.0 }".to_owned()),
            "prices",
        ),
    ];
    for (request, key) in &requests {
        submit(
            &project,
            &daemon,
            &web,
            &format!("{request}\n{}", plan(QUICK)),
        )
        .assert_is(403, &format!("`tenants.web.{key}`"));
    }
    let refused = format!(
        "ropewalk_denials_total{{tenant=\"web\",of=\"request\"}} {}\n",
        requests.len()
    );
    daemon
        .call(OPERATOR_TOKEN, "GET /metrics", "")
        .assert_is(200, &refused);
}

#[test]
fn neither_an_approval_nor_an_amendment_bypasses_the_policy() {
    let (project, daemon, web) = set_up();
    let reaching = plan("mkdir deploy; echo 1 > deploy/x").replace("'a.txt'", "'**'");
    let run = submit(&project, &daemon, &web, &reaching).json()["run"]
        .as_str()
        .unwrap()
        .to_owned();
    project.ropewalk(&["wait", &run]).exits(1);
    daemon
        .call(&web, &format!("POST /v1/runs/{run}/approve"), "")
        .assert_is(409, "");
    daemon
        .call(
            &web,
            &format!("POST /v1/runs/{run}/resume"),
            r#"{"usd_micros": 21000000}"#,
        )
        .assert_is(403, "budget");

    project.set_policy("tenants.web.repositories = ['{root}']");
    daemon
        .call(
            &web,
            &format!("POST /v1/runs/{run}/resume"),
            r#"{"attempts": 2}"#,
        )
        .assert_is(403, "command");
}

#[test]
fn a_run_that_a_newer_policy_forbids_is_set_aside_and_can_be_cancelled() {
    let project = Project::new(&[("README", "")]);
    project.submit(&plan(QUICK), &[]);
    project.set_policy("daily_usd = 1");
    let _daemon = Daemon::start(&project, &[]);
    project
        .ropewalk(&["wait"])
        .exits(4)
        .prints("does not allow a budget of $20.00");
    project.ropewalk(&["cancel"]).exits(0);

    project.write("../policy.toml", "[tenants.web]\nbudget = 1");
    project
        .ropewalk(&["policy", "set", "../policy.toml"])
        .exits(2)
        .prints("policy.toml:2")
        .prints("unknown key");
    project
        .ropewalk(&["policy", "show"])
        .prints("daily_usd = 1");
}

#[test]
fn resuming_a_tenants_run_applies_the_current_policy_on_repositories_and_paths() {
    let (project, daemon, web) = set_up();
    let run = submit(&project, &daemon, &web, &plan("false")).json()["run"]
        .as_str()
        .unwrap()
        .to_owned();
    project.ropewalk(&["wait", &run]).exits(1);
    drop(daemon);
    for (old, new, cause) in [
        ("{root}", "/elsewhere", "the repository"),
        ("deploy", "a.txt", "`forbid` grew"),
    ] {
        project.set_policy(&POLICY.replace(old, new));
        project
            .ropewalk(&["resume", &run, "--attempts", "2"])
            .exits(2)
            .prints(cause);
    }
}

#[test]
fn a_run_that_is_set_aside_for_its_budget_resumes_with_a_smaller_one() {
    let project = Project::new(&[("README", "")]);
    project.submit(&plan(QUICK), &[]);
    project.set_policy("daily_usd = 1");
    let _daemon = Daemon::start(&project, &[]);
    project.ropewalk(&["wait"]).exits(4);
    project.ropewalk(&["resume", "--usd", "1"]).exits(0);
}

#[test]
fn grants_in_a_remotes_project_file_wait_for_trust() {
    let project = Project::new(&[("ropewalk.toml", "sandbox.env = ['CI']")]);
    let remote = project.add_origin();
    let submit = [
        "submit",
        project.write_plan(&plan(QUICK)),
        "--remote",
        &remote,
    ];
    project.ropewalk(&submit).exits(2).prints("--trust");
    project
        .ropewalk(&[&submit[..], &["--trust"]].concat())
        .exits(0);
    project.ropewalk(&submit).exits(0);
    project.commit(&[("ropewalk.toml", "sandbox.env = ['CI', 'MORE']")]);
    project.sh("git push -q origin main");
    project.ropewalk(&submit).exits(2);
}

#[test]
fn a_token_is_not_stored_and_stops_working_when_it_is_revoked() {
    let (project, daemon, web) = set_up();
    project.sh(&format!("! grep -rqF {web} ../state/ropewalk.db*"));
    let run = submit(&project, &daemon, &web, &plan("sleep 600")).json()["run"]
        .as_str()
        .unwrap()
        .to_owned();
    let mut stream = daemon.open(&web, &format!("GET /v1/runs/{run}/events"), "\r\n");
    stream.read_exact(&mut [0; 200]).unwrap();

    let id = project.ropewalk(&["token", "list", "--json"]).json()[0]["id"]
        .as_str()
        .unwrap()
        .to_owned();
    project.ropewalk(&["token", "revoke", &id]).exits(0);
    daemon
        .call(&web, "GET /v1/runs", "")
        .assert_is(401, "revoked");
    stream.read_to_end(&mut Vec::new()).unwrap();
}

#[test]
fn a_tenant_can_approve_only_a_host_that_its_policy_lists() {
    let (project, daemon, web) = set_up();
    let server = RecordingServer::start();
    let check = format!("ok.run = {:?}", server.send_command("hello"));
    let plan = plan(QUICK).replace("ok.run = 'true'", &check);
    let submitted = submit(&project, &daemon, &web, &plan).assert_is(201, "");
    let run = submitted.json()["run"].as_str().unwrap().to_owned();
    project.ropewalk(&["wait", &run]).exits(3);

    let approve = || daemon.call(&web, &format!("POST /v1/runs/{run}/approve"), "{}");
    approve().assert_is(403, "`tenants.web.network`");
    let listed = format!("network = [{}]\nenv =", server.network_grant());
    project.set_policy(&POLICY.replace("env =", &listed));
    approve().assert_is(202, "");
    project.ropewalk(&["wait", &run]).exits(0);
    assert_eq!(server.count("hello"), 1);
}
