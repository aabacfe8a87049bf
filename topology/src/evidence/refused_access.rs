//! What the sandbox refused a check, and whether that explains the check's failure.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::text;

/// Programs use these words, in any case, when they cannot reach a host.
const NETWORK_ERRORS: &[&str] = &[
    "name resolution",
    "could not resolve",
    "couldn't resolve",
    "network is unreachable",
    "connection refused",
    "could not connect",
    "failed to connect",
    "tunnel connection failed",
    "403: forbidden",
    "eai_again",
    "econnrefused",
    "enetunreach",
];

/// The hosts and paths that a check tried to use, and was not granted.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RefusedAccess {
    /// Each host is written as `sandbox.network` would name it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hosts: Vec<String>,
    /// Each path is written as `sandbox.reads` would name it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub paths: Vec<String>,
    /// The loopback ports on which the check reached its own server or one of its services. These
    /// were not refused, and they show which ports the check needs no grant for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub own_ports: Vec<u16>,
    /// Whether the check is taken to have failed because of these refusals. It then says nothing
    /// about the change.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub explains_failure: bool,
}

impl RefusedAccess {
    /// Returns whether nothing was refused.
    pub fn is_empty(&self) -> bool {
        self.hosts.is_empty() && self.paths.is_empty()
    }

    /// Returns whether a failed check's `output` points to one of the refusals, or is empty. Many
    /// tools try to reach a host for updates or telemetry, and go on quietly when they cannot.
    pub fn is_reported_in(&self, output: &[u8]) -> bool {
        // A path is known to be refused only because the output complained about it.
        if self.hosts.is_empty() || !self.paths.is_empty() {
            return !self.paths.is_empty();
        }
        let output = String::from_utf8_lossy(output).to_lowercase();
        let mut signs =
            (self.hosts.iter().map(String::as_str)).chain(NETWORK_ERRORS.iter().copied());
        output.trim().is_empty() || signs.any(|sign| output.contains(sign))
    }

    /// Removes the loopback ports on which the check had a server of its own `at_base`. If that
    /// server is missing, the change has broken it. A grant would let the check pass against the
    /// user's own server on that port.
    pub fn remove_ports_served_in(&mut self, at_base: &Self) {
        for port in &at_base.own_ports {
            let served = format!("localhost:{port}");
            self.hosts.retain(|host| *host != served);
        }
    }

    /// Returns whether anything was refused here that was not refused in `other`.
    pub fn has_more_than(&self, other: &Self) -> bool {
        self.hosts.iter().any(|host| !other.hosts.contains(host))
            || self.paths.iter().any(|path| !other.paths.contains(path))
    }
}

impl fmt::Display for RefusedAccess {
    /// Names each refused thing, with the key that would grant it.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [(&self.hosts, "network"), (&self.paths, "reads")]
            .into_iter()
            .filter(|(names, _)| !names.is_empty())
            .map(|(names, key)| {
                format!("{}, which `sandbox.{key}` can grant", text::list(names, 10))
            });
        write!(
            f,
            "the sandbox refused {}",
            Vec::from_iter(parts).join(", and ")
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refused_host_is_not_suspected_of_a_failure_that_has_another_message() {
        let refused = RefusedAccess {
            hosts: vec!["api.test".to_owned()],
            ..RefusedAccess::default()
        };
        for output in [
            "",
            "cannot get API.test",
            "Temporary failure in name resolution",
        ] {
            assert!(refused.is_reported_in(output.as_bytes()), "{output}");
            assert!(!RefusedAccess::default().is_reported_in(output.as_bytes()));
        }
        assert!(!refused.is_reported_in(b"assertion failed: 1 == 2"));
    }
}
