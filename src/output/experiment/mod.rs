//! Formats an experiment's results for the terminal, as CSV and as an HTML page.

mod csv;
mod findings;
mod measures;
mod mining;
mod page;
mod plots;
mod progress;
mod tables;
mod terminal;

pub use csv::{arms_csv, trials_csv};
pub use mining::{mining_outcome, suite_summary};
pub use page::{interim_page, page};
pub use progress::{Progress, introduction};
pub use terminal::terminal;
