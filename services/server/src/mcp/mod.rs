//! The Model Context Protocol server, through which a user's interactive agent starts and follows
//! runs. `ropewalk mcp` serves it on standard input and output, and the daemon serves it over HTTP.
//!
//! It has no tool that grants, trusts, approves, resumes or merges. The indirect ways to those are
//! refused by the run service, in [`ropewalk_runs::LocalRunService::for_agent`].

mod arguments;
mod error;
mod paging;
mod results;
mod tools;
mod transports;

pub(crate) use self::transports::serve_http;
pub use self::transports::serve_stdio;

/// A skill file that teaches an agent when to split work, and how to write a plan.
pub const SKILL: &str = include_str!("SKILL.md");
