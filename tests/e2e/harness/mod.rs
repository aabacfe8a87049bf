//! Helpers that all tests share. A test creates a [`Project`], runs commands in it, and makes
//! assertions about each [`CommandOutput`].

mod background;
mod daemon;
mod faults;
mod machine;
mod output;
mod postgres;
mod project;
mod recording_server;

pub use background::{BackgroundProcess, wait_until};
pub use daemon::{Daemon, OPERATOR_TOKEN, Response};
pub use faults::{CAN_USE_STRACE, at_each, role_of};
pub use machine::{CAN_MOUNT_SMALL_DISK, can_run, has_tier};
pub use output::CommandOutput;
pub use postgres::Postgres;
pub use project::Project;
pub use recording_server::RecordingServer;

/// The `PATH` of every command that a test runs. The caller's own `PATH` is never passed on.
pub const PATH: &str = "/usr/local/bin:/usr/bin:/bin";
