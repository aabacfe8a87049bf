//! Private worktrees of any commit, whose cost depends on the size of the change and not on the
//! size of the repository.
//!
//! A worktree starts from a *stack* of immutable *layers*: a checkout, the differences between
//! commits, the files that the plan carries over from the user's checkout, and the output of the
//! plan's setup. In the namespace tier the stack is mounted as an overlay. In the other tiers it is
//! copied into a *slot*, which is a directory from a pool that only needs updating between uses.
//!
//! Layers that later runs can reuse are stored in the *layer cache*. Everything else is in the
//! run's own directory. [`Worktrees`] is the entry point.

mod blocking;
mod carry;
mod cleanup_thread;
mod commit_diff_layer;
mod config;
mod error;
mod fs_util;
mod full_disk;
mod images;
mod layers;
mod manifests;
mod pattern_coverage;
mod prepared_base;
mod run_context;
mod secrets;
mod services;
mod setup;
mod slots;
mod storage;
mod work_dirs;
mod worktree;
mod worktrees;
mod written_files;

pub use ropewalk_git::{CapturedChange, CommitTime};
pub use ropewalk_sandbox::disk_usage::size_bytes;
pub use ropewalk_sandbox::{
    ActiveInstant, CommandInput, CommandResult, FeatureCheck, LoopbackService, MissingFeature,
    OutputStream, PseudoTerminal, Sandbox, SandboxError, SandboxSupport, Shell, current_exe_path,
    probe, run_helper_if_asked, trim_heap,
};

pub use crate::carry::carried_secrets;
pub use crate::config::WorktreeConfig;
pub use crate::error::{SetupCause, SetupFailure, WorktreeError};
pub use crate::full_disk::free_space_if_full;
pub use crate::images::{CachedImage, ImageCache};
pub use crate::secrets::scanner::decrypted_secrets;
pub use crate::services::{RunningServices, ServiceFailure};
pub use crate::storage::garbage_collection::{dead_run_ids, remove_dead_runs, remove_unused_files};
pub use crate::worktree::{Worktree, WorktreeCommand};
pub use crate::worktrees::Worktrees;
pub use crate::written_files::WrittenFile;
