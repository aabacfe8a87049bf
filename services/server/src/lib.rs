//! Ropewalk's two servers: the daemon, which drives queued runs and answers the HTTP API, and the
//! web page that shows runs.

mod api;
mod daemon;
mod http;
mod leased_run;
pub mod tokens;
pub mod viewer;

pub use api::openapi;
pub use daemon::Daemon;
pub use leased_run::drive_leased_run;
