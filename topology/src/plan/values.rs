//! Reads single values, and refuses a bad value with its position.

use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use toml::Spanned;

use super::toml_file::{SandboxTable, Text};
use super::{SettingsError, SettingsFile};
use crate::{Grants, Host, PathError, Usd};

impl SettingsFile {
    pub(super) fn path<T: FromStr<Err = PathError>>(
        &self,
        typed: &Text,
    ) -> Result<T, SettingsError> {
        typed
            .get_ref()
            .parse()
            .map_err(|error: PathError| self.refuse(typed.span(), &error, error.hint))
    }

    pub(super) fn paths<T, C>(&self, typed: &[Text]) -> Result<C, SettingsError>
    where
        T: FromStr<Err = PathError>,
        C: FromIterator<T>,
    {
        typed.iter().map(|typed| self.path(typed)).collect()
    }

    pub(super) fn hosts(&self, typed: &[Text]) -> Result<Vec<Host>, SettingsError> {
        let fix =
            "write a name with no scheme or path, such as \"example.com\" or \"localhost:5432\"";
        typed
            .iter()
            .map(|host| {
                host.get_ref()
                    .parse()
                    .map_err(|error| self.refuse(host.span(), error, fix))
            })
            .collect()
    }

    /// Reads an amount of money, or refuses it with its position in this file.
    pub fn dollars(&self, amount: &Spanned<f64>) -> Result<Usd, SettingsError> {
        Usd::from_dollars(*amount.get_ref())
            .map_err(|error| self.refuse(amount.span(), error, "write dollars, as in 2.5"))
    }

    pub(super) fn time_of_up_to_a_day(&self, typed: &Text) -> Result<Duration, SettingsError> {
        match humantime::parse_duration(typed.get_ref()) {
            Ok(time) if time.as_millis() > 0 && time <= Duration::from_secs(24 * 3600) => Ok(time),
            _ => Err(self.refuse(
                typed.span(),
                format!("{:?} is not a time of up to a day", typed.get_ref()),
                "write it as in \"90s\" or \"5m\"",
            )),
        }
    }

    /// Validates a shell command.
    pub fn command(&self, command: &Text) -> Result<String, SettingsError> {
        // Linux takes at most 128 KiB in one argument.
        let problem = match command.get_ref() {
            text if text.trim().is_empty() => "is empty",
            text if text.contains('\0') => "holds a NUL character",
            text if text.len() > 100_000 => "is longer than 100,000 bytes",
            text => return Ok(text.clone()),
        };
        Err(self.refuse(
            command.span(),
            format!("the command {problem}"),
            "write a shell command, or call a script",
        ))
    }

    /// Validates an id, which becomes part of a session's name and of a git ref.
    pub fn id<'a>(&self, id: &'a Text) -> Result<&'a str, SettingsError> {
        let text = id.get_ref();
        let is_allowed = |c: char| c.is_alphanumeric() || "-_.:".contains(c);
        if text.chars().all(is_allowed)
            && (1..=100).contains(&text.len())
            && !text.starts_with(['.', '-'])
        {
            return Ok(text);
        }
        let fix = "use up to 100 letters, digits, \"-\", \"_\", \".\" and \":\", starting with a \
             letter or digit";
        Err(self.refuse(id.span(), format!("{text:?} cannot be an id"), fix))
    }

    pub(super) fn variable(&self, name: &Text) -> Result<String, SettingsError> {
        let text = name.get_ref();
        if text.is_empty() || !text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
            let cause = "this is not a variable's name";
            return Err(self.refuse(name.span(), cause, "give the name, not the value"));
        }
        Ok(text.clone())
    }

    /// Overrides `grants` with a `sandbox` table, key by key.
    pub(super) fn sandbox(
        &self,
        table: &SandboxTable,
        mut grants: Grants,
    ) -> Result<Grants, SettingsError> {
        let is_outside = |text: &str| {
            ["/", "~/", "../"]
                .iter()
                .any(|start| text.starts_with(start))
        };
        let host_path = |path: &Text| match path.get_ref() {
            text if is_outside(text) && !text.contains('\0') => Ok(PathBuf::from(text)),
            text => {
                let fix = "start it with \"/\", \"~/\" or \"../\"; tracked files need no grant";
                Err(self.refuse(
                    path.span(),
                    format!("{text:?} is not an absolute path"),
                    fix,
                ))
            }
        };
        if let Some(reads) = &table.reads {
            grants.reads = reads.iter().map(host_path).collect::<Result<_, _>>()?;
        }
        if let Some(env) = &table.env {
            grants.env = env
                .iter()
                .map(|name| self.variable(name))
                .collect::<Result<_, _>>()?;
        }
        if let Some(network) = &table.network {
            grants.network = self.hosts(network)?;
        }
        Ok(grants)
    }
}
