//! A test double that drives whole runs in memory, with scripted agents, checks and git.

pub mod fake_environment;
pub mod model_calls;
pub mod plans;
pub mod random_plans;
pub mod simulator;
pub mod timed_gate;

use proptest::test_runner::{Config, RngSeed};

/// Returns the settings for a property test that tries the same cases every time.
pub fn seeded(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}
