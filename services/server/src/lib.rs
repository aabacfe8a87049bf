//! Ropewalk's servers: the daemon, which drives queued runs and answers the HTTP API, the web page
//! that shows runs, and the MCP server for a user's interactive agent.

mod api;
mod daemon;
mod http;
mod leased_run;
pub mod mcp;
pub mod tokens;
pub mod viewer;

pub use api::openapi;
pub use daemon::Daemon;
pub use http::DEFAULT_REQUESTS_PER_MINUTE;
pub use leased_run::drive_leased_run;
