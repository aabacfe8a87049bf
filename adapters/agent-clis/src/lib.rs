//! How to start the coding agents that Ropewalk has presets for, and how to parse their output.
//!
//! Each CLI implements [`AgentCli`] in one file under `clis/`, and [`for_preset`] selects the
//! implementation. This crate starts no process and writes no file. It only describes what to run.

mod account_problem;
mod cli;
mod clis;
mod installed;
mod launch;
mod login;
mod output_parser;
mod repository_setup;
mod settings;
mod usage_limits;

pub use account_problem::AccountProblem;
pub use cli::AgentCli;
pub use clis::for_preset;
pub use installed::{InstalledCli, ProgramNotFound, installation_of, locate};
pub use launch::{AuthMode, Launch, LaunchOptions, McpConfig, Session};
pub use login::{Login, LoginFile, UnusableSignIn};
pub use output_parser::{CliResult, OutputParser, OutputUpdate};
pub use repository_setup::{RepositoryFiles, RepositorySetup};
pub use settings::{BaseUrlOverride, EnvLookup};
pub use usage_limits::UsageLimits;
