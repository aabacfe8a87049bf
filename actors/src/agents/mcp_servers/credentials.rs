//! Finds the credentials that the plan gives to its MCP servers.

use std::env;

use ropewalk_gateway::Environment;
use ropewalk_topology::{Plan, Secrets};

use crate::error::Error;

/// A server's variable whose name ends in one of these words holds a credential, as `DB_PASS` does.
/// Other commands' variables need a plainer name, such as `DB_PASSWORD`, to count as secrets.
const CREDENTIAL_WORDS: [&str; 8] = [
    "AUTH",
    "AUTHORIZATION",
    "COOKIE",
    "CREDENTIAL",
    "JWT",
    "PASS",
    "PASSWD",
    "PAT",
];

/// Checks that every variable in the headers of the servers that the plan's agents use is set.
pub(in crate::agents) fn check_headers(plan: &Plan) -> Result<(), Error> {
    for name in plan.agents_in_use().flat_map(|(_, agent)| &agent.mcp) {
        if let Err(error) = Environment::PROCESS.mcp_headers(plan.mcp[name].headers()) {
            let cause = format!("MCP server {name}: {error}");
            return Err(Error::refused(cause, error.hint()));
        }
    }
    Ok(())
}

/// Returns the names and values of the servers' credentials that the usual rule for secrets misses.
pub(in crate::agents) fn server_secrets(plan: &Plan) -> Vec<(String, String)> {
    let mut secrets = Vec::new();
    for server in plan.mcp.values() {
        let headers = Environment::PROCESS.mcp_headers(server.headers());
        secrets.extend(headers.unwrap_or_default().secrets);
        for name in &server.sandbox.env {
            if let Ok(value) = env::var(name)
                && is_credential(name, &value)
            {
                secrets.push((name.clone(), value));
            }
        }
    }
    secrets
}

fn is_credential(name: &str, value: &str) -> bool {
    let last_word = name.rsplit('_').next().unwrap_or_default().to_uppercase();
    // As under any other name, a short value does not count.
    (CREDENTIAL_WORDS.contains(&last_word.as_str()) && Secrets::is_secret("SECRET", value))
        || !Secrets::added_credentials(b"", value.as_bytes()).is_empty()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_credential_is_known_by_the_last_word_of_its_name_or_by_its_format() {
        let long = "a-made-up-value";
        assert!(is_credential("DB_PASS", long) && is_credential("docs_auth", long));
        assert!(is_credential("GH", &format!("ghp_{}", "a1B2c3".repeat(6))));
        assert!(!is_credential("AUTH_URL", long) && !is_credential("BYPASS", long));
        assert!(!is_credential("DOCS_AUTH", "none"));
    }
}
