//! What the merge gate records in events.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{CheckId, Failure, PackageId, RepoPath, Snapshot, TreeId};

/// The packages whose changes conflict, and the package that has to be redone.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PackageConflict {
    /// The packages that changed the path and come earlier in the merge order.
    pub earlier: Vec<PackageId>,
    /// The package to redo on top of the earlier ones.
    pub later: PackageId,
    /// The path at which the changes conflict.
    pub path: RepoPath,
}

/// The merged work that the gate hands to the evaluator.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct MergedResult {
    /// The packages that passed, in merge order.
    pub packages: Vec<PackageId>,
    /// The base with one commit for each package on top of it.
    pub result: Snapshot,
    /// For each `fail-to-pass` check, the tree that has the check's test but not its fix.
    pub before: BTreeMap<CheckId, TreeId>,
}

/// A package that the gate sends back for another attempt.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RejectedPackage {
    /// The package to retry.
    pub package: PackageId,
    /// The failure that counts against the package.
    pub failure: Failure,
    /// Whether the package returns to the change that it had before its review. That change is then
    /// checked in place of another attempt.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub undoes_revision: bool,
}

impl RejectedPackage {
    /// Sends a package back for another attempt.
    pub fn new(package: PackageId, failure: Failure) -> Self {
        Self {
            package,
            failure,
            undoes_revision: false,
        }
    }
}
