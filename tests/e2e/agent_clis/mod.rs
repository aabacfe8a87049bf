//! What Ropewalk does for an agent CLI besides starting it: it keeps the CLI's conversation, gives
//! it the repository's own setup, and stops it.

mod conversations;
mod real_cli;
mod settings;
mod stopping;

/// Builds a plan with one package, whose agent is the `claude` preset with these extra keys. A fake
/// CLI makes no calls, so nothing needs to listen at its `base_url`.
fn plan(agent_keys: &str, check: &str) -> String {
    format!(
        r#"
        goal = "Write a file"
        agent = "coder"
        agents.coder = {{ preset = "claude", base_url = "http://provider.invalid", {agent_keys} }}
        checks.unit.run = "{check}"
        packages = [{{ id = "only", task = "Write it", writes = ["a", "b"], checks = ["unit"] }}]
        "#
    )
    .replace(",  }", " }")
}
