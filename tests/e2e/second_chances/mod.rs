//! Lists of agents, rounds of review, and the choice among candidates.

mod agent_lists;
mod candidates;
mod kills;
mod reviews;

use serde_json::Value;

use crate::harness::{CommandOutput, Project};

/// A suite whose tests `one` and `two` fail until the file `a` has those words. The word `extra`
/// adds a passing test, and the word `cut` removes the test `two`.
const NO_WORSE_SUITE: &str = r#"checks.suite = { expect = "no-worse", junit = "out.xml", run = """
    has() { grep -qsw $1 a; }
    { echo '<testsuite><testcase name="old"/>'
      for name in one $(has cut || echo two) $(! has extra || echo extra); do
        echo "<testcase name='$name'>$(has $name || echo '<failure/>')</testcase>"
      done
      echo '</testsuite>'; } > out.xml
    ! grep -q failure out.xml""" }"#;

fn project() -> Project {
    Project::new(&[
        ("README", ""),
        ("agent.py", include_str!("../acp/scripted_agent.py")),
    ])
}

/// Builds a plan from `body`, in which `{spend}` reports a cost of one dollar and `{wait}` waits
/// for the flag file.
fn plan(body: &str) -> String {
    let body = body
        .replace("{spend}", r#"echo "{\"usd\": 1}" >> "$ROPEWALK_USAGE""#)
        .replace("{wait}", "until [ -s {flag} ]; do sleep 0.05; done");
    format!("goal = 'Try again'\nsandbox.reads = ['{{flag}}']\n{body}")
}

/// Returns the content of the file `a` in a verified run's result.
fn result(project: &Project, run: &CommandOutput) -> String {
    project.file_at(&run.json()["commit"], "a")
}

fn dollars(owner: &Value) -> u64 {
    owner["cost"]["usd_micros"].as_u64().unwrap() / 1_000_000
}

/// Describes each agent in the report of package `a`: its name, its attempts and its cost.
fn agents(run: &CommandOutput) -> Vec<String> {
    let describe = |agent: &Value| {
        let name = agent["name"].as_str().unwrap();
        let result = if agent["succeeded"] == true {
            " succeeded"
        } else {
            ""
        };
        format!("{name} {} ${}{result}", agent["attempts"], dollars(agent))
    };
    let package = run.package("a");
    package["agents"]
        .as_array()
        .unwrap()
        .iter()
        .map(describe)
        .collect()
}
