//! Tests of the built-in agent. Its model is a script that is served on loopback in each provider's
//! protocol.

mod context;
mod memory;
mod permissions;
mod providers;
mod questions;
mod recovery;
mod roles;
mod second_chances;
mod steering;
mod termination;
mod tools;

use std::collections::HashMap;
use std::sync::Mutex;

use ropewalk_scripted_provider::{BilledTokens, Request, ScriptStep, ScriptedProvider};
use ropewalk_store::Store;
use ropewalk_topology::EventRecord;
use serde_json::{Value, json};

use crate::harness::Project;

const KEY: &str = "dummy-provider-key";
/// The cost of one call, given the scripted provider's default usage and the price in [`plan_for`].
const CALL_MICROS: u64 = 20_000;
const VALUE_IS_TWO: &str = "[checks.two]\nrun = 'grep -q 2 p.txt'\n";
const PACKAGE: &str = "[[packages]]\nid = 'p'\ntask = 'Set the value to 2'\nwrites = ['p.txt']\n";

fn project(files: &[(&str, &str)]) -> Project {
    Project::new(&[&[("p.txt", "value 1\n"), ("other.txt", "other 1\n")], files].concat())
        .with_env("TEST_KEY", KEY)
}

/// Builds a plan whose default agent calls `model`. `agent` holds extra keys for the agent's table.
/// `rest` holds the plan's other top-level keys, followed by its tables.
fn plan_for(model: &ScriptedProvider, agent: &str, rest: &str) -> String {
    let provider = if agent.contains("provider") {
        ""
    } else {
        "provider = 'anthropic'\nmodel = 'm'"
    };
    format!(
        "goal = 'The value is 2'\nagent = 'a'\nlimits.attempts = 1\n{rest}\n[agents.a]\n\
         {provider}\n{agent}\n\
         base_url = '{}'\napi_key_env = 'TEST_KEY'\nprice = {{ input = 10.0, output = 200.0 }}\n",
        model.url()
    )
}

fn plan(model: &ScriptedProvider) -> String {
    plan_for(model, "", &format!("{VALUE_IS_TWO}{PACKAGE}"))
}

fn inspect(path: &str) -> ScriptStep {
    ScriptStep::tool("inspect", json!({"path": path}))
}

fn edit(path: &str, old: &str, new: &str) -> ScriptStep {
    ScriptStep::tool("edit", json!({"path": path, "old": old, "new": new}))
}

fn create(path: &str, content: &str) -> ScriptStep {
    ScriptStep::tool("create", json!({"path": path, "content": content}))
}

fn delete(path: &str) -> ScriptStep {
    ScriptStep::tool("delete", json!({"path": path}))
}

fn run_check(id: &str) -> ScriptStep {
    ScriptStep::tool("run_check", json!({"id": id}))
}

fn finish() -> ScriptStep {
    ScriptStep::tool("finish", json!({"summary": "It is set."}))
}

/// The steps with which an agent makes the check `two` pass.
fn fix() -> Vec<ScriptStep> {
    vec![inspect("p.txt"), edit("p.txt", "1", "2"), finish()]
}

/// Starts a model that takes these steps and then makes the fix.
fn model_then_fix(steps: impl IntoIterator<Item = ScriptStep>) -> ScriptedProvider {
    ScriptedProvider::start(steps.into_iter().chain(fix()))
}

/// Starts a model that answers each request from the first script whose marker appears in the
/// request.
fn model_by_marker(scripts: Vec<(&'static str, Vec<ScriptStep>)>) -> ScriptedProvider {
    let positions = Mutex::new(HashMap::<&str, usize>::new());
    ScriptedProvider::start_with(BilledTokens::default(), move |request| {
        let (marker, steps) = scripts
            .iter()
            .find(|(marker, _)| sent(request).contains(marker))
            .expect("a script for this request");
        let mut positions = positions.lock().unwrap();
        let next = positions.entry(marker).or_default();
        *next += 1;
        steps
            .get(*next - 1)
            .cloned()
            .unwrap_or(ScriptStep::Text("Done.".into()))
    })
}

/// Returns the body of a request as text.
fn sent(request: &Request) -> String {
    request.body.to_string()
}

/// Returns the error code of each action in the log, or `ok` if the action succeeded.
fn outcomes(project: &Project) -> Vec<String> {
    let code = |event: &Value| event["error"].as_str().unwrap_or("ok").to_owned();
    project
        .events_of_kind("action_observed")
        .iter()
        .map(code)
        .collect()
}

/// Calls `work` with the project's store and the latest run's records.
fn with_store<T>(project: &Project, work: impl AsyncFnOnce(Store, Vec<EventRecord>) -> T) -> T {
    let records = project
        .events()
        .into_iter()
        .map(|event| serde_json::from_value(event).unwrap())
        .collect();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    runtime.block_on(async {
        work(
            Store::open(&project.sibling_path("state")).await.unwrap(),
            records,
        )
        .await
    })
}
