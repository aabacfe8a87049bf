//! Turns runs into text, JSON, Markdown and HTML for the command line and the server. Nothing here
//! prints.

mod agent_lists;
mod escape;
mod event_text;
mod failure_groups;
mod hidden_output;
pub mod html;
mod json;
mod listing;
pub mod markdown;
mod next_steps;
mod outline;
mod reasons;
mod summary;
mod time;
mod view;

pub use escape::{escape_control, escape_line, escape_lines, indented};
pub use event_text::{describe_event, is_shown_in_progress, log_line, pause_reason};
pub use hidden_output::HiddenOutput;
pub use json::{json_document, json_line};
pub use listing::{elapsed_ms, run_state, run_table};
pub use next_steps::{answers_to_questions, next_steps};
pub use outline::{overlap_reason, plan_outline};
pub use reasons::{evidence_lines, package_note, verdict_reasons};
pub use summary::{delivery_status, dropped_line, report_text, run_name, styled_status};
pub use time::{duration, timestamp};
pub use view::{RunView, Submitted};
