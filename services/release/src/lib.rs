//! Release bundles decide which settings a repository's new runs get.
//!
//! A [`Bundle`] is an immutable set of settings and lessons. It *qualifies* for release by passing
//! a suite (`ropewalk bundle admit`), and can then be tried as a [`Canary`], activated and rolled
//! back. A [`Rollout`] holds that state for one repository, and [`Releases`] keeps it in the store.
//!
//! The engine depends on this crate, so every run gets the active bundle however it was started.
//! Running a suite needs the engine, so that part is in `ropewalk-experiment`.

mod bundle;
mod canary;
mod compatibility;
mod error;
mod releases;
mod report;
mod rollout;
mod statistics;
mod stored_rollout;

pub use bundle::Bundle;
pub use canary::{Canary, MAX_CANARY_RUNS};
pub use compatibility::Compatibility;
pub use error::{ReleaseError, RolloutError};
pub use releases::{Releases, pinned_versions, quarantine_cause, review_canary_after};
pub use report::{BundleMetrics, Recommendation, ReleaseReport, ReleaseRequirement};
pub use rollout::{
    BundleListing, BundleState, RollbackCounts, Rollout, RolloutChange, RolloutStep,
};
pub use statistics::{OutcomeCounts, sign_test_p};
pub use stored_rollout::count_rollbacks;
