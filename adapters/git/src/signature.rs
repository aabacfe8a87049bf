//! The name, email address and time that Ropewalk writes into commits.

use std::env;
use std::time::UNIX_EPOCH;

use crate::config::Config;

/// The name that is used if the user has configured none, and for Ropewalk's bookkeeping commits.
pub(crate) const FALLBACK_NAME: &str = "Ropewalk";
pub(crate) const FALLBACK_EMAIL: &str = "ropewalk@localhost";

/// The time of a commit. All commits of a run have the same time, so that repeating a merge gives
/// the same commit.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct CommitTime {
    /// Seconds since the Unix epoch.
    pub seconds: i64,
}

impl CommitTime {
    /// The current time, for a commit that is not part of a run.
    pub fn now() -> Self {
        let since_epoch = UNIX_EPOCH.elapsed().unwrap_or_default();
        Self {
            seconds: since_epoch.as_secs().cast_signed(),
        }
    }
}

/// The author and the committer of new commits, each written as `Name <address>`.
pub(crate) struct Identity {
    pub author: String,
    pub committer: String,
}

impl Identity {
    /// Reads the identity that `git commit` would use from the environment and the configuration.
    pub fn of_user(config: &Config) -> Self {
        let person = |role| {
            let name = identity_value(config, role, "name");
            let email = identity_value(config, role, "email");
            format!(
                "{} <{}>",
                name.as_deref().unwrap_or(FALLBACK_NAME),
                email.as_deref().unwrap_or(FALLBACK_EMAIL)
            )
        };
        Self {
            author: person("author"),
            committer: person("committer"),
        }
    }
}

/// Returns the name or email address of the author or committer, without the characters that would
/// corrupt a commit's header.
fn identity_value(config: &Config, role: &str, key: &str) -> Option<String> {
    let configured = |section: &str| config.get(&format!("{section}.{key}")).map(str::to_owned);
    let value = env::var(format!("GIT_{role}_{key}").to_uppercase())
        .ok()
        .or_else(|| configured(role))
        .or_else(|| configured("user"))?;
    let value = value.replace(['<', '>', '\n'], "").trim().to_owned();
    (!value.is_empty()).then_some(value)
}
