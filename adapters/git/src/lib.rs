//! Ropewalk's access to git repositories.
//!
//! Start with [`Repository::discover`]. Every call blocks, so async code should make its calls on a
//! blocking thread.
//!
//! Objects are read with libgit2 and created in memory until [`Repository::flush`], so the work for
//! one package starts no process and scans no whole tree. The `git` command is used wherever the
//! user's configuration decides the result: finding the repository, resolving revisions, running
//! filters, fetching for partial clones, and writing patches.

// Building blocks, which do not depend on `Repository`.
mod atomic_file;
mod command;
mod config;
mod error;
mod fs_util;
mod index;
mod merge_cache;
mod objects;
mod parallel;
mod path;
mod read_beneath;
mod refs;
mod signature;

// The `Repository` handle, which combines the building blocks.
mod repository;

// Operations. Each module adds methods to `Repository`.
mod capture;
mod change_size;
mod commit;
mod committed_settings;
mod convert;
mod fast_forward;
mod file_diff;
mod history;
mod isolated_odb;
mod lfs;
mod merge;
mod notable_additions;
mod pack_transfer;
mod patch;
mod remote;
mod remote_branches;
mod run_refs;
mod signing;
mod submodule;
mod tree_query;
mod uncommitted;
mod user_checkout;
mod worktree;

pub use capture::{CaptureRequest, CapturedChange, EditPreview, FileEdit};
pub use error::{GitError, Result};
pub use fast_forward::MergeLock;
pub use file_diff::{FileDiff, FileVersion};
pub use history::HistoryCommit;
pub use merge::MergeOutcome;
pub use notable_additions::NotableAdditions;
pub use patch::diff_texts;
pub use remote_branches::{Remote, RemoteAccess};
pub use repository::Repository;
pub use signature::CommitTime;
pub use submodule::Submodule;
pub use tree_query::{EntryKind, FinalSymlink};
pub use uncommitted::UncommittedWork;
pub use worktree::{CheckoutChange, CheckoutDiff, CheckoutRecord};
