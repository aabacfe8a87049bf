//! Reads the user's own sign-in to a CLI, for an agent with `login = true`.

use std::path::PathBuf;
use std::{env, fs};

use ropewalk_agent_clis::{AgentCli, AuthMode};
use ropewalk_gateway::Environment;
use ropewalk_topology::{Host, Provider, Secrets, Usd};
use serde_json::Value;

use super::refuse_if_redirected;
use crate::error::Error;

/// A copy of the user's sign-in. It is given to the CLI unchanged, and never goes to the gateway.
pub(super) struct SignIn {
    pub provider: Provider,
    /// The files' contents, by their paths under the private home directory.
    pub files: Vec<(PathBuf, Vec<u8>)>,
    pub variables: Vec<(String, String)>,
    /// The hosts that the CLI must be allowed to reach.
    pub hosts: Vec<Host>,
}

impl SignIn {
    /// Fails if the user is not signed in, or if the sign-in would bypass the user's own proxy.
    pub fn load(cli: &'static dyn AgentCli, provider: Provider) -> Result<Self, Error> {
        let program = cli.program();
        if let Some(variable) = Environment::PROCESS.redirection(provider) {
            let cause = format!(
                "{variable} is set, but with `login = true` {program} calls its vendor directly"
            );
            let hint = format!(
                "remove `login` so that the agent goes through the gateway, or unset {variable}"
            );
            return Err(Error::refused(cause, hint));
        }
        let hint = "remove `login`, and give the agent that server's `base_url` and `api_key_env`";
        refuse_if_redirected(cli, provider, hint)?;

        let home = env::home_dir().unwrap_or_default();
        let login = cli.login(provider, &home, &|name| env::var_os(name));
        let files: Vec<_> = login
            .files
            .into_iter()
            .filter_map(|file| Some((file.in_home, fs::read(file.on_host).ok()?)))
            .collect();
        let mut variables = read_variables(login.variables);
        if files.is_empty() && variables.is_empty() {
            let cause = format!("{program} is not signed in");
            return Err(Error::refused(cause, cli.sign_in_hint()));
        }
        for (_, content) in &files {
            cli.check_sign_in(provider, content)
                .map_err(|error| Error::refused(error.cause, error.hint))?;
        }
        variables.extend(read_variables(login.settings));
        Ok(Self {
            provider,
            files,
            variables,
            hosts: login.hosts,
        })
    }

    /// `cap` is the most that the CLI may spend, if it is able to enforce a cap.
    pub fn auth_mode(&self, cap: Usd) -> AuthMode<'static> {
        let provider = self.provider;
        AuthMode::Login { provider, cap }
    }

    /// Returns the names and values of the variables and JSON fields that look like secrets.
    pub fn secrets(self, cli: &dyn AgentCli) -> Vec<(String, String)> {
        let mut found = self.variables;
        let mut pending: Vec<Value> = self
            .files
            .iter()
            .filter_map(|(_, json)| serde_json::from_slice(json).ok())
            .collect();
        while let Some(value) = pending.pop() {
            let Value::Object(fields) = value else {
                continue;
            };
            for (name, value) in fields {
                match value {
                    Value::String(text) => found.push((cli.secret_name(name), text)),
                    nested => pending.push(nested),
                }
            }
        }
        found.retain(|(name, value)| Secrets::is_secret(name, value));
        found
    }
}

/// Returns those of the named variables that are set, with their values.
fn read_variables(names: &[&str]) -> Vec<(String, String)> {
    names
        .iter()
        .filter_map(|&name| Some((name.to_owned(), env::var(name).ok()?)))
        .collect()
}
