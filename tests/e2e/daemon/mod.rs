//! Tests of the queue and of the daemons that take runs from it.

mod api;
mod databases;
mod memory;
mod metrics;
mod pause;
mod pull_requests;
mod queue;
mod rate_limit;
mod risk_classes;
mod soak;
mod submodules_and_lfs;
mod takeover;
mod tenants;

use crate::harness::Project;

/// Builds a plan with one package, which runs `command` and may write `a.txt`.
pub fn plan(command: &str) -> String {
    format!(
        "goal = 'Write a'\nlimits.attempts = 1\nchecks.ok.run = 'true'\n\
         packages = [{{ id = 'p', task = 't', writes = ['a.txt'], command = '''{command}''' }}]\n"
    )
}

pub const QUICK: &str = "echo 1 > a.txt";

/// `first` passes at once. `second` depends on `first`, and waits for the flag file.
const TWO_STEPS: &str = r#"
goal = "Two steps"
sandbox.reads = ["{flag}"]
checks.ok.run = "test -s first.txt"
packages = [
  { id = "first", task = "t", writes = ["first.txt"], command = "echo 1 > first.txt" },
  { id = "second", task = "t", needs = ["first"], writes = ["second.txt"],
    command = "until [ -s {flag} ]; do sleep 0.05; done; cp first.txt second.txt" },
]
"#;

impl Project {
    /// Submits a plan to the queue, and returns the run's id.
    #[track_caller]
    pub fn submit(&self, plan: &str, options: &[&str]) -> String {
        let submitted = self
            .ropewalk(&[&["submit", self.write_plan(plan), "--json"], options].concat())
            .exits(0);
        submitted.json()["run"].as_str().unwrap().to_owned()
    }

    /// Sets the queue's policy. `{root}` in `toml` stands for the path of the checkout.
    #[track_caller]
    pub fn set_policy(&self, toml: &str) {
        self.write(
            "../policy.toml",
            toml.replace("{root}", self.root().to_str().unwrap()),
        );
        self.ropewalk(&["policy", "set", "../policy.toml"]).exits(0);
    }

    /// Makes a bare clone of the repository, adds it as `origin`, and returns its path.
    pub fn add_origin(&self) -> String {
        let remote = self.sibling_path("acme/shop.git").display().to_string();
        self.sh(&format!(
            "git clone -q --bare . {remote} && git remote add origin {remote} && git fetch -q"
        ));
        remote
    }
}
