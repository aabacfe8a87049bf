//! The questions that validation asks about a plan's base commit.

use super::{SettingsError, SettingsFile};
use crate::{PathSet, RepoPath};

/// Says whether a file with this content is wanted.
pub type ContentFilter<'a> = &'a dyn Fn(&[u8]) -> bool;

/// What validation needs to know about the base commit.
pub trait BaseCommit {
    /// The error of a lookup, which also has to carry a refusal of the plan.
    type Error: From<SettingsError>;

    /// Returns whether any file of the base matches `paths`.
    fn has_any(&self, paths: &PathSet) -> Result<bool, Self::Error>;

    /// Returns the regular files of the base that match `paths`, and whose content passes `filter`
    /// if there is one.
    fn files(
        &self,
        paths: &PathSet,
        filter: Option<ContentFilter>,
    ) -> Result<Vec<RepoPath>, Self::Error>;

    /// Returns whether the base tracks this settings file, so that workers can read it.
    fn tracks(&self, file: &SettingsFile) -> Result<bool, Self::Error>;
}
