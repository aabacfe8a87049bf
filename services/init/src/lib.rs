//! Works out the contents of a new `ropewalk.toml`, for `ropewalk init`.
//!
//! 1. [`ProjectScan`] looks at a repository's files, and finds its projects, the commands that
//!    might set them up and test them, and the registries that their dependencies come from.
//! 2. [`SetupProbe`] tries those commands in a sandboxed worktree.
//! 3. [`UntestedCode`] finds the code whose tests did not run.
//! 4. [`ProposedSettings`] writes the commands that worked as TOML.
//!
//! The repository's files are untrusted. They select among the commands that are written in this
//! crate, and the only text of theirs that gets into a setup command is a plain name, such as a
//! directory's. A test command from a CI file can become a check, which runs with no network, as
//! the project's own test script does.

mod ci;
mod detect;
mod devcontainer;
mod files;
#[cfg(test)]
mod fixture;
mod machine;
mod probe;
mod project;
mod proposed_settings;
mod registries;
mod scan;
mod untested;

pub use ci::{CiCommand, CiFindings, CiService};
pub use files::ProjectFiles;
pub use machine::{AgentAccess, FoundAgent, Machine};
pub use probe::{
    CommandFailure, ProbeResults, SetupProbe, TriedCheck, TriedFormatter, TriedImage, TriedService,
    TriedSetup,
};
pub use project::{CheckCommand, Project, Tool};
pub use proposed_settings::ProposedSettings;
pub use registries::Registries;
pub use scan::ProjectScan;
pub use untested::UntestedCode;
