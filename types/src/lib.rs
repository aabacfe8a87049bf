//! The small value types that all of Ropewalk's crates share: paths, ids, digests, money and
//! secrets.
//!
//! Nothing here does I/O or depends on the rules of a run, so an adapter can use these types
//! without depending on `ropewalk-topology`.

pub mod ansi;
mod budget;
mod cost;
mod digest;
mod edits;
mod git_objects;
mod grants;
mod ids;
mod image;
pub mod json;
mod model;
pub mod paths;
mod process;
mod redacted_output;
mod route;
mod secrets;
mod service;
pub mod shell;
mod tenant;
pub mod text;
mod transcript;

pub use budget::{Budget, BudgetLedger, CallDecision};
pub use cost::{AmountError, Cost, Usd};
pub use digest::Digest;
pub use edits::{EditedFile, Edits};
pub use git_objects::{
    ChangeKind, ChangeSize, CommitId, ConflictMarker, PathChange, PathContent, Snapshot, TreeId,
};
pub use grants::{Grants, Host, HostError, WorktreeSpec};
pub use ids::{CheckId, PackageId, Role, RunId, SessionId, SessionIdError};
pub use image::{ImageReference, ImageReferenceError};
pub use model::{
    AgentPreset, CallEnded, CallId, CallOutcome, CallStarted, Price, Provider, TokenCounts,
};
pub use paths::{PathError, PathSet, Pattern, RepoPath};
pub use process::{Exit, Isolation};
pub use redacted_output::RedactedOutput;
pub use route::{HeaderTemplate, ProviderRoute};
pub use secrets::Secrets;
pub use service::Service;
pub use tenant::{Tenant, TenantError};
pub use transcript::TranscriptEntry;

/// Settings for property tests that try the same cases on every run and write no files.
#[cfg(test)]
fn proptest_config() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};

    Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}
