//! The review screen, which shows a run's merged change and lets the user act on it.

mod actions;
mod files;
mod routes;
mod saved;

#[cfg(test)]
pub use self::actions::{AvailableActions, StartedRun};
#[cfg(test)]
pub use self::files::{FileContent, Review};
pub use self::routes::routes;
pub use self::saved::saved_documents;
