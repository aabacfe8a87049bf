//! Finds the credentials that the plan gives to its MCP servers.

use std::env;

use ropewalk_gateway::Environment;
use ropewalk_topology::{Grants, Plan, Secrets};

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
        let of_headers = server.headers().flat_map(|(_, value)| value.variables());
        for name in of_headers.chain(server.sandbox.env.iter().map(String::as_str)) {
            let value = env::var(name).unwrap_or_default();
            let found = credentials_in(name, &value);
            secrets.extend(found.map(|secret| (name.to_owned(), secret.to_owned())));
        }
    }
    secrets
}

/// Returns the variable's whole value if that is a credential, and each token that follows `Bearer`
/// or `Basic` in it. Many servers take a whole header, or a JSON object of headers, in one variable.
fn credentials_in<'a>(name: &str, value: &'a str) -> impl Iterator<Item = &'a str> {
    // As under any other name, a short value does not count.
    let is_long = |value: &&str| Secrets::is_secret("SECRET", value);
    let last_word = name.rsplit('_').next().unwrap_or_default().to_uppercase();
    let is_credential = (CREDENTIAL_WORDS.contains(&last_word.as_str()) && is_long(&value))
        || !Secrets::added_credentials(b"", value.as_bytes()).is_empty();
    let after_schemes = ["Bearer ", "Basic "]
        .into_iter()
        .flat_map(|scheme| value.split(scheme).skip(1));
    let is_outside_token = |c: char| !c.is_ascii_alphanumeric() && !"-._~+/=".contains(c);
    let tokens = after_schemes.filter_map(move |rest| rest.split(is_outside_token).next());
    tokens.filter(is_long).chain(is_credential.then_some(value))
}

/// Returns the name of a secret that would be on the command line of a server with these grants of
/// its own. The secret is either typed into `command`, or is in a variable that `command` expands.
pub(super) fn secret_on_command_line<'a>(
    command: &str,
    grants: &Grants,
    secrets: &'a Secrets,
) -> Option<&'a str> {
    let expanded = grants.env.iter().filter(|name| is_argument(command, name));
    let values = expanded.filter_map(|name| env::var(name).ok());
    let mut texts = values.chain([secrets.restore_placeholders(command)]);
    texts.find_map(|text| secrets.find(text.as_bytes()))
}

/// Whether a shell command expands a variable anywhere but at the start of another variable's
/// value, as in `KEY=$TOKEN server`.
fn is_argument(command: &str, variable: &str) -> bool {
    let is_in_name = |c: char| c.is_ascii_alphanumeric() || c == '_';
    command.match_indices('$').any(|(position, _)| {
        let after = command[position + 1..].trim_start_matches('{');
        let word = command[..position].rsplit(char::is_whitespace).next();
        let assigned = word.and_then(|word| word.trim_end_matches('"').strip_suffix('='));
        after.split(|c| !is_in_name(c)).next() == Some(variable)
            && !assigned.is_some_and(|name| name.chars().all(is_in_name))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const LONG: &str = "a-made-up-value";

    #[test]
    fn a_credential_is_known_by_the_last_word_of_its_name_or_by_its_format() {
        let is_credential = |name, value: &str| credentials_in(name, value).eq([value]);
        assert!(is_credential("DB_PASS", LONG) && is_credential("docs_auth", LONG));
        assert!(is_credential("GH", &format!("ghp_{}", "a1B2c3".repeat(6))));
        assert!(!is_credential("AUTH_URL", LONG) && !is_credential("BYPASS", LONG));
        assert!(!is_credential("DOCS_AUTH", "none"));
    }

    #[test]
    fn a_variable_is_an_argument_unless_it_is_only_assigned_to_another() {
        for command in ["s $T", "s --key=${T}", "s -H \"Bearer $T\"", "K=$T s $T"] {
            assert!(is_argument(command, "T"), "{command}");
        }
        for command in [
            "s T",
            "s $TMPDIR",
            "K=$T s",
            "cd x; K=\"${T}\" exec s",
            "s $",
        ] {
            assert!(!is_argument(command, "T"), "{command}");
        }
    }

    #[test]
    fn the_token_in_a_header_is_a_credential_under_any_name() {
        let json = format!(r#"{{"Authorization": "Bearer {LONG}", "Version": "2025-09-03"}}"#);
        for value in [format!("Basic {LONG}"), json] {
            assert_eq!(Vec::from_iter(credentials_in("HEADERS", &value)), [LONG]);
        }
        assert_eq!(
            credentials_in("EDITION", "Basic edition of the docs").count(),
            0
        );
    }
}
