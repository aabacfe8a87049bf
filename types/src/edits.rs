//! The edits that an agent has made so far, for showing while it still works.

use serde::{Deserialize, Serialize};

use crate::{ChangeKind, RepoPath};

/// How a running agent's files differ from the commit that its attempt started on. Secrets are
/// redacted. This is only for display, and nothing is decided by it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Edits {
    /// The number of changed files, including those that `files` leaves out.
    pub file_count: usize,
    /// The first changed files, in path order.
    pub files: Vec<EditedFile>,
}

/// One file of [`Edits`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct EditedFile {
    /// The file's path from the root of the repository.
    pub path: RepoPath,
    /// How the file differs.
    pub kind: ChangeKind,
    /// The number of lines that `patch` adds.
    pub added: usize,
    /// The number of lines that `patch` removes.
    pub removed: usize,
    /// The file's part of a unified diff. If the content is not shown, a line says why.
    pub patch: String,
}

impl Edits {
    /// Returns the unified diff of all files.
    pub fn patch(&self) -> String {
        let mut patch: String = self.files.iter().map(|file| &*file.patch).collect();
        if let more @ 1.. = self.file_count.saturating_sub(self.files.len()) {
            patch += &format!("{more} more files are not shown\n");
        }
        patch
    }
}
