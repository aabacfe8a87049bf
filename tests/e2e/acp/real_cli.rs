//! Real agents against the scripted provider, with the settings that `docs/acp.md` gives for them.
//!
//! These tests run only where loopback is the only network, so that no agent can reach a provider.
//! `ROPEWALK_TEST_CLIS` names the directory in which npm has installed the agents.

use ropewalk_scripted_provider::{
    BilledTokens, FINAL_REPLY, Request, ScriptStep, ScriptedProvider, StreamLatch,
};
use serde_json::json;

use crate::gateway::{KEY, assert_cost_matches_provider};
use crate::harness::{PATH, Project, can_run, wait_until};

const MANUAL: &str = include_str!("../../../docs/acp.md");

/// Returns the `[agents.NAME]` table from the manual, pointed at the scripted provider.
fn documented_settings(name: &str, upstream: &ScriptedProvider) -> String {
    let start = MANUAL.find(&format!("[agents.{name}]")).unwrap();
    let table = MANUAL[start..].split("```").next().unwrap();
    let is_kept = |line: &&str| !line.starts_with("base_url") && !line.starts_with("api_key_env");
    let lines: Vec<&str> = table.lines().filter(is_kept).collect();
    format!(
        "{}\nbase_url = '{}'\napi_key_env = 'PROVIDER_KEY'\nprice = {{ input = 10, output = 200 }}",
        lines.join("\n"),
        upstream.url()
    )
}

/// Returns the call of the agent's own shell tool that runs `command`.
fn shell(name: &str, command: &str) -> ScriptStep {
    let tool = match name {
        "opencode" => "bash",
        _ => "run_shell_command",
    };
    ScriptStep::tool(tool, json!({"command": command, "description": "Edit"}))
}

fn project(name: &str) -> Option<Project> {
    let programs = std::env::var("ROPEWALK_TEST_CLIS").unwrap_or("$ROPEWALK_TEST_CLIS".into());
    let programs = format!("{programs}/node_modules/.bin");
    let is_ready = format!("test -x '{programs}/{name}' && [ $(grep -c : /proc/net/dev) = 1 ]");
    can_run(&is_ready).then(|| {
        Project::new(&[("value.txt", "1\n")])
            .with_env("PATH", &format!("{programs}:{PATH}"))
            .with_env("PROVIDER_KEY", KEY)
    })
}

fn configure(project: &Project, name: &str, upstream: &ScriptedProvider) {
    let settings = format!(
        "agent = '{name}'\nlimits.timeout = '170s'\nchecks.raised.run = 'grep -q 3 value.txt'\n{}",
        documented_settings(name, upstream)
    );
    project.write("ropewalk.toml", settings);
    project.ropewalk(&["trust"]).exits(0);
}

fn next_step(name: &str, request: &Request) -> ScriptStep {
    let body = request.body.to_string();
    let is_side_request = request.body["tools"].as_array().is_none_or(Vec::is_empty);
    let text = if is_side_request {
        FINAL_REPLY
    } else if body.contains("You are the planner") {
        "```toml\npackages = [{ id = 'p', task = 'Raise it', writes = ['value.txt'] }]\n```"
    } else if body.contains("You are the judge") {
        "It is raised.\nVERDICT: accept"
    } else if request.tool_results() == 0 {
        return shell(name, "echo 3 | tee value.txt");
    } else {
        FINAL_REPLY
    };
    ScriptStep::Text(text.into())
}

fn plans_works_and_judges(name: &'static str) {
    let Some(project) = project(name) else { return };
    let upstream =
        ScriptedProvider::start_with(BilledTokens::default(), |request| next_step(name, request));
    configure(&project, name, &upstream);
    let run = project.ropewalk(&["run", "--json", "--goal", "Raise the value"]);
    let run = run.exits(0);
    assert_cost_matches_provider(&run, &upstream);
    assert_eq!(project.events_of_kind("judge_ruled").len(), 1);
    assert_eq!(project.files_at(&run.json()["commit"]), ["value.txt"]);
    project
        .ropewalk(&["doctor", "--agents"])
        .exits(0)
        .prints("answered");
    project.ropewalk(&["log"]).prints("echo 3 | tee value.txt");
    project.assert_nothing_is_left();
}

/// The first attempt fails its check. In the second, the model's reply never ends, so the turn has
/// to be cancelled. The third launch must still send the model the first attempt's tool call.
fn is_cancelled_and_continues_its_session(name: &'static str) {
    let Some(project) = project(name) else { return };
    let latch = StreamLatch::default();
    let stalled = latch.clone();
    let is_continued = |request: &Request| request.body.to_string().contains("Make it three");
    let is_retry = |request: &Request| request.body.to_string().contains("Your last attempt");
    let upstream = ScriptedProvider::start_with(BilledTokens::default(), move |request| {
        let has_tools = request.body["tools"]
            .as_array()
            .is_some_and(|tools| !tools.is_empty());
        let has_called_twice = request.body.to_string().contains("echo 3");
        match (is_continued(request), request.tool_results()) {
            _ if !has_tools || has_called_twice => ScriptStep::Text(FINAL_REPLY.into()),
            (true, _) => shell(name, "echo 3 | tee value.txt"),
            (false, 0) => shell(name, "echo 2 | tee value.txt"),
            _ if is_retry(request) => ScriptStep::Stall(stalled.clone()),
            _ => ScriptStep::Text(FINAL_REPLY.into()),
        }
    });
    configure(&project, name, &upstream);
    let run = project.start(
        "goal = 'Raise'\nlimits.attempts = 2
         packages = [{ id = 'p', task = 'Raise it', writes = ['value.txt'], checks = ['raised'] }]",
    );
    wait_until("the second attempt", || {
        upstream.requests().iter().any(is_retry)
    });
    project
        .ropewalk(&["tell", "--package", "p", "Make it three"])
        .exits(0);
    let run = run.wait().exits(0);
    latch.open();
    let requests = upstream.requests();
    let mut continued = requests.iter().filter(|request| is_continued(request));
    let has_history = continued.any(|request| request.body.to_string().contains("echo 2 | tee"));
    assert!(has_history, "{}", project.ropewalk(&["log", "--full"]));
    assert!(!run.stderr.contains("could not continue"), "{run}");
    project.assert_nothing_is_left();
}

#[test]
fn each_agent_calls_run_check() {
    for (name, tool) in [
        ("gemini", "mcp_ropewalk_run_check"),
        ("opencode", "ropewalk_run_check"),
        ("qwen", "mcp__ropewalk__run_check"),
    ] {
        let Some(project) = project(name) else { return };
        let upstream = ScriptedProvider::start_with(BilledTokens::default(), move |request| {
            let has_tools = request.body["tools"].to_string().contains("command");
            match request.tool_results() {
                0 if has_tools => shell(name, "echo 3 | tee value.txt"),
                1 if has_tools => ScriptStep::tool(tool, json!({"id": "raised"})),
                _ => ScriptStep::Text(FINAL_REPLY.into()),
            }
        });
        configure(&project, name, &upstream);
        let packages = "packages = [{ id = 'p', task = 'Raise it', writes = ['value.txt'] }]";
        project.run(&format!("goal = 'Raise'\n{packages}")).exits(0);
        let has_result = |request: &Request| request.body.to_string().contains("raised passed");
        let log = project.ropewalk(&["log", "--full"]);
        assert!(upstream.requests().iter().any(has_result), "{name}: {log}");
    }
}

#[test]
fn gemini_is_cancelled_and_continues_its_session() {
    is_cancelled_and_continues_its_session("gemini");
}

#[test]
fn opencode_is_cancelled_and_continues_its_session() {
    is_cancelled_and_continues_its_session("opencode");
}

#[test]
fn qwen_is_cancelled_and_continues_its_session() {
    is_cancelled_and_continues_its_session("qwen");
}

#[test]
fn gemini_plans_works_and_judges() {
    plans_works_and_judges("gemini");
}

#[test]
fn opencode_plans_works_and_judges() {
    plans_works_and_judges("opencode");
}

#[test]
fn qwen_plans_works_and_judges() {
    plans_works_and_judges("qwen");
}
