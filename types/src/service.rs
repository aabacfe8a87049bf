//! The definition of a server that checks and agents can use.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::ImageReference;

/// A server that is started afresh for each check or agent that lists it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Service {
    /// The service's name in the plan.
    pub name: String,
    /// The shell command, or `None` for the command of the service's own image.
    pub run: Option<String>,
    /// A TCP port that accepts connections once the service is ready.
    pub port: Option<u16>,
    /// A shell command that exits with 0 once the service is ready.
    pub ready: Option<String>,
    /// The image that the service runs in, instead of the worktrees' own.
    pub image: Option<ImageReference>,
    /// Environment variables for `run` and `ready`.
    pub env: BTreeMap<String, String>,
    /// How long the service may take to become ready.
    pub timeout_ms: u64,
}
