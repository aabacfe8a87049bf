//! The error for a run that the policy does not allow, and the checks that produce it.

use std::fmt::{Debug, Display};

/// Something that a run asks for and that the operator's policy does not allow.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("the operator's policy does not allow {what}")]
pub struct PolicyViolation {
    what: String,
    /// The key in the policy file that would have to change, such as `tenants.web.network`.
    pub key: String,
}

impl PolicyViolation {
    pub(super) fn new(key: &str, what: impl Into<String>) -> Self {
        Self {
            what: what.into(),
            key: key.to_owned(),
        }
    }

    /// Prefixes the key with the TOML table that holds it.
    pub(super) fn in_table(self, table: &str) -> Self {
        Self {
            key: format!("{table}.{}", self.key),
            ..self
        }
    }
}

/// Fails on the first requested value that is not allowed. `noun` introduces it in the message.
pub(super) fn require_listed<'a, T: PartialEq + Debug + 'a>(
    key: &str,
    noun: &str,
    requested: impl IntoIterator<Item = &'a T>,
    allowed: &[T],
) -> Result<(), PolicyViolation> {
    match requested.into_iter().find(|value| !allowed.contains(value)) {
        Some(value) => Err(PolicyViolation::new(key, format!("{noun} {value:?}"))),
        None => Ok(()),
    }
}

/// Fails if the requested value exceeds the limit. `noun` introduces the value in the message.
pub(super) fn require_at_most<T: PartialOrd + Display>(
    key: &str,
    noun: &str,
    requested: T,
    limit: T,
) -> Result<(), PolicyViolation> {
    if requested > limit {
        let what = format!("{noun} of {requested}; the most is {limit}");
        return Err(PolicyViolation::new(key, what));
    }
    Ok(())
}

/// Compares two locations of repositories word for word, apart from slashes at their ends.
pub(super) fn is_same_repository(one: &str, other: &str) -> bool {
    one.trim_end_matches('/') == other.trim_end_matches('/')
}

/// Fails unless the location of a repository is among the allowed ones.
pub(super) fn require_repository<'a>(
    key: &str,
    requested: &str,
    mut allowed: impl Iterator<Item = &'a String>,
) -> Result<(), PolicyViolation> {
    if allowed.any(|one| is_same_repository(one, requested)) {
        return Ok(());
    }
    let what = format!("the repository {requested:?}");
    Err(PolicyViolation::new(key, what))
}
