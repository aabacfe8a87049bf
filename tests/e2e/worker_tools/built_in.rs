//! The plan's MCP servers, as the built-in agent uses them. Its model is the scripted provider.

use ropewalk_scripted_provider::{ScriptStep, ScriptedProvider};
use serde_json::json;

use super::{TOKEN, docs_server, project};
use crate::gateway::KEY;

fn plan(model: &ScriptedProvider, keys: &str) -> String {
    format!(
        "goal = 'Use the tools'
         agents.coder.provider = 'anthropic'
         agents.coder.model = 'm'
         agents.coder.base_url = '{}'
         agents.coder.api_key_env = 'PROVIDER_KEY'
         checks.any.run = 'true'
         packages = [{{ id = 'p', agent = 'coder', task = 'Work', writes = ['a'] }}]
         {keys}",
        model.url()
    )
}

fn model(calls: &[&str]) -> ScriptedProvider {
    let calls = calls.iter().map(|tool| ScriptStep::tool(tool, json!({})));
    ScriptedProvider::start(calls.chain([
        ScriptStep::tool("create", json!({"path": "a", "content": "good"})),
        ScriptStep::tool("finish", json!({"summary": "Done"})),
    ]))
}

fn last_request(model: &ScriptedProvider) -> String {
    model.billed().last().unwrap().body.to_string()
}

#[test]
fn the_model_is_offered_the_listed_tools_and_goes_on_after_a_failure() {
    let project = project().with_env("PROVIDER_KEY", KEY);
    let model = model(&["docs__die", "docs__token", "docs__erase"]);
    let keys = docs_server("['die', 'token']");
    project.run(&plan(&model, &keys)).exits(0);
    let offered = model.billed()[0].body["tools"].to_string();
    assert!(offered.contains("docs__token") && !offered.contains("docs__erase"));
    let sent = last_request(&model);
    for text in ["server_failed", "[redacted DOCS_TOKEN]", "not_allowed"] {
        assert!(sent.contains(text), "{text} in {sent}");
    }
    assert!(!sent.contains(TOKEN));
    project.ropewalk(&["log"]).prints("docs__token");
    project.assert_nothing_is_left();
}

#[test]
fn a_model_that_needs_plain_text_can_call_a_tool() {
    let project = project().with_env("PROVIDER_KEY", KEY);
    let replies = [
        "ACTION: docs__lookup {\"word\": \"rope\"}",
        "ACTION: create a\n```\ngood\n```",
        "ACTION: finish Done",
    ];
    let model = ScriptedProvider::start(replies.map(|text| ScriptStep::Text(text.into())));
    let keys = docs_server("['lookup']") + "agents.coder.actions = 'text'";
    project.run(&plan(&model, &keys)).exits(0);
    let sent = last_request(&model);
    assert!(sent.contains("ACTION: docs__lookup ARGUMENTS") && sent.contains("1: lookup rope"));
}

#[test]
fn a_call_that_a_crash_interrupted_is_not_made_again() {
    let project = project().with_env("PROVIDER_KEY", KEY);
    let model = model(&["docs__hang"]);
    let running = project.start(&plan(&model, &docs_server("['hang']")));
    project.wait_for_events(1, "action_authorized");
    running.signal("KILL");
    running.wait();
    project.ropewalk(&["resume"]).exits(0);
    assert!(last_request(&model).contains("may or may not have had its effect"));
    project.assert_nothing_is_left();
}
