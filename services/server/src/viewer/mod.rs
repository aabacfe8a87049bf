//! The trace viewer, which shows runs in a browser.
//!
//! This module computes what the viewer shows, as JSON documents, and the script in `page/`
//! renders them. The live page fetches each document when it needs it. A saved page has the same
//! documents embedded in it.

mod actions;
mod attachments;
mod document;
mod drafts;
mod experiments;
mod index;
mod lanes;
mod live;
mod output_search;
mod overview;
mod page;
mod permissions;
mod queue_list;
mod requests;
mod review;
mod rows;
mod run_cache;
mod run_list;
mod same_origin;
mod server;
mod session;
#[cfg(test)]
mod typescript;

pub use actions::PageActions;
pub use experiments::{ExperimentRecorder, save_experiment};
pub use page::saved_page;
pub use server::Server;
