//! The tools that workers get through the gateway. The agents and the MCP servers are scripts.

mod built_in;
mod own_tools;
mod servers;

use crate::harness::{CommandOutput, Project, has_tier};

pub const SERVER: &str = include_str!("server.py");
const TOKEN: &str = "made-up-docs-token";
/// Defines the shell function `call`, which prints the answer of the agent's MCP endpoint.
const CALL: &str = r#"call() { python3 -B client.py "$@"; }"#;

fn project() -> Project {
    let client = include_str!("client.py");
    Project::new(&[("server.py", SERVER), ("client.py", client)]).with_env("DOCS_TOKEN", TOKEN)
}

/// Builds a plan whose one package runs `script`. `keys` holds more top-level keys.
fn plan(script: &str, keys: &str) -> String {
    format!(
        "goal = 'Use the tools'
         agents.coder.command = '''{CALL}\n{script}'''
         checks.good.run = 'echo it is $(cat a); grep -qx good a'
         packages = [{{ id = 'p', agent = 'coder', task = 'Work', writes = ['a', 'answers'] }}]
         {keys}"
    )
}

/// Returns the keys that give the agent `coder` these tools of the scripted server.
fn docs_server(tools: &str) -> String {
    format!(
        "agents.coder.mcp = ['docs']
         mcp.docs.command = 'exec python3 server.py'
         mcp.docs.sandbox.env = ['DOCS_TOKEN', 'DOCS_EDITION']
         mcp.docs.tools = {tools}\n"
    )
}

/// Runs an agent that makes its check pass and then runs `script`, and returns the lines that the
/// script printed.
fn answers(
    project: &Project,
    tier: &str,
    script: &str,
    keys: &str,
) -> (Vec<String>, CommandOutput) {
    let script = format!("echo good > a; {{\n{script}\n}} > answers");
    let plan = project.write_plan(&plan(&script, &format!("limits.attempts = 1\n{keys}")));
    let run = project.ropewalk(&["run", plan, "--json", "--isolation", tier]);
    let run = run.exits(0);
    let answers = project.file_at(&run.json()["commit"], "answers");
    (answers.lines().map(str::to_owned).collect(), run)
}

fn tiers() -> impl Iterator<Item = &'static str> {
    ["namespaces", "landlock"]
        .into_iter()
        .filter(|tier| has_tier(tier))
}

#[track_caller]
fn assert_contain(answers: &[String], expected: &[&str]) {
    assert_eq!(answers.len(), expected.len(), "{answers:#?}");
    for (answer, expected) in answers.iter().zip(expected) {
        assert!(answer.contains(expected), "{expected:?} in {answer:.500?}");
    }
}
