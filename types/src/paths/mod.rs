//! Paths in a repository, and the patterns that describe sets of paths.

mod dependency_files;
mod expansion_limits;
mod glob;
mod path;
mod pattern;
mod search;
mod test_files;

pub use dependency_files::MANIFESTS_AND_LOCKFILES;
pub use expansion_limits::ExpansionBudget;
pub use glob::Glob;
pub use path::{PathError, RepoPath};
pub use pattern::{PathSet, Pattern};
pub use search::{SearchResult, find_path};
