//! Ropewalk's actors, which carry out what `ropewalk-topology` decides and record what happens.
//!
//! ```text
//! Supervisor
//! └── Lead                 one for each run
//!     ├── Worker           one for each package that is being worked on
//!     │   └── Candidate    one for each competing attempt or revision
//!     ├── Consultation     the planner, the manager or the judge
//!     ├── MergeGate
//!     └── Evaluator
//! ```
//!
//! Each actor's messages are listed at the top of its file. Messages say when to act. The run's log
//! says what has happened, so an actor that replaces a dead one needs nothing but the log.
//!
//! This program runs a plan as `ropewalk run` does:
//!
//! ```no_run
#![doc = include_str!("../examples/run_plan.rs")]
//! ```

mod actor;
mod agents;
mod changes;
mod check_executor;
mod check_runner;
mod context;
mod error;
mod evaluator;
mod hidden_files;
mod images;
mod journal;
mod lead;
mod live_state;
mod machine_setup;
mod merge_gate;
mod observers;
mod plan_loader;
mod preflight;
mod read_only_agents;
mod redact_input;
mod scratch_worktrees;
mod shell;
mod supervisor;
pub mod trial_isolation;
mod versions;
mod worker;
mod worktree_config;

pub use ropewalk_git::Repository;
pub use ropewalk_store::Store;
pub use ropewalk_worktrees::run_helper_if_asked;

pub use crate::agents::{ProbeResult, check_agents, default_model, transcript_entry_text};
pub use crate::changes::ChangeBuilder;
pub use crate::check_executor::{CheckExecution, CheckExecutor};
pub use crate::context::commit_time;
pub use crate::error::{Abort, Error};
pub use crate::hidden_files::store_hidden_files;
pub use crate::images::pin_images;
pub use crate::journal::trials_path;
pub use crate::lead::record_requests;
pub use crate::live_state::EDITS_REQUEST_LIFETIME;
pub use crate::machine_setup::{sandbox, state_folder};
pub use crate::observers::{CommitListener, RunObserver, RunUpdate, RunWatcher};
pub use crate::plan_loader::{
    ChosenBase, GitBaseCommit, PROJECT_FILE, PlanLoader, RunInput, default_layers,
    read_settings_file, read_up_to,
};
pub use crate::preflight::uncommitted_work_warning;
pub use crate::redact_input::redact_answer;
pub use crate::scratch_worktrees::{ScratchError, ScratchWorktrees};
pub use crate::shell::{PackageShell, ShellEdits, ShellTarget};
pub use crate::supervisor::{Assignment, StartMode, Supervisor};
