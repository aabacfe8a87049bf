//! The ids of git objects, and descriptions of what trees contain and how they differ.

use std::fmt;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::RepoPath;
use crate::ids::string_id;

string_id! {
    /// The full SHA-1 or SHA-256 id of a commit.
    CommitId
}

string_id! {
    /// The full SHA-1 or SHA-256 id of a tree.
    TreeId
}

impl CommitId {
    /// Wraps a full hexadecimal id as git printed it, without validating it.
    pub fn from_hex(hex: impl fmt::Display) -> Self {
        Self(hex.to_string().into())
    }
}

impl TreeId {
    /// Wraps a full hexadecimal id as git printed it, without validating it.
    pub fn from_hex(hex: impl fmt::Display) -> Self {
        Self(hex.to_string().into())
    }
}

/// A commit together with its tree.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Snapshot {
    /// The commit, which branches and worktrees need.
    pub commit: CommitId,
    /// The commit's tree. Check results belong to the tree, so they carry over to any other commit
    /// with the same files.
    pub tree: TreeId,
}

/// One file that differs between two trees. A rename is a deletion and an addition.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PathChange {
    /// The file's path from the root of the repository.
    pub path: RepoPath,
    /// How the file differs.
    pub kind: ChangeKind,
}

/// How large a change is, and which of its paths a person cannot review as text.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ChangeSize {
    /// The added lines plus the removed lines. A very long line counts more than once.
    pub lines: usize,
    /// The changed paths that are binary files, LFS files, symlinks or submodules.
    pub not_text: Vec<RepoPath>,
}

/// How a file differs between two trees.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[expect(
    missing_docs,
    reason = "comments would turn the schema's `enum` into a `oneOf`"
)]
pub enum ChangeKind {
    Added,
    Modified,
    Deleted,
}

/// A line that `git diff --check` would report as a leftover conflict marker.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ConflictMarker {
    /// The file that contains the marker.
    pub path: RepoPath,
    /// The line number, counted from 1.
    pub line: u32,
}

impl fmt::Display for ConflictMarker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.path, self.line)
    }
}

/// What a commit contains at one path.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PathContent {
    /// A directory. Its id is left out, because otherwise every change below the directory would
    /// invalidate what was learned about it.
    #[serde(rename = "folder")]
    Directory,
    /// A file, symlink or submodule, with its object id.
    File(String),
}
