//! Shows which command `init` is trying, and for how long.

use std::time::Duration;

use indicatif::{HumanDuration, ProgressBar};
use ropewalk_render::escape_line;

use crate::output;

/// Without a terminal, a step that takes longer than this is mentioned again.
const REMINDER_INTERVAL: Duration = Duration::from_secs(30);

/// A spinner on a terminal, and lines of text elsewhere.
pub struct Progress {
    /// It also holds the current step and its start time when it is hidden.
    spinner: ProgressBar,
}

impl Progress {
    pub fn new() -> Self {
        Self {
            spinner: output::live_bar("{spinner} {elapsed:>3} Trying {wide_msg}", None),
        }
    }

    /// Ends the current step, and starts the one that `label` describes.
    pub fn start_step(&self, label: &str) {
        self.end_step();
        let label = escape_line(label);
        if self.spinner.is_hidden() {
            output::status(&format!("Trying {label}"));
        } else {
            self.spinner.enable_steady_tick(Duration::from_millis(100));
        }
        self.spinner.reset_elapsed();
        self.spinner.set_message(label);
    }

    /// Waits for `work`, and then removes the spinner.
    pub async fn show_during<T>(&self, work: impl Future<Output = T>) -> T {
        let mut work = std::pin::pin!(work);
        loop {
            if let Ok(result) = tokio::time::timeout(REMINDER_INTERVAL, &mut work).await {
                self.end_step();
                self.spinner.finish_and_clear();
                return result;
            }
            let elapsed = self.spinner.elapsed();
            if self.spinner.is_hidden() && elapsed >= REMINDER_INTERVAL {
                let label = self.spinner.message();
                let elapsed = HumanDuration(elapsed);
                output::status(&format!("Still trying {label}, after {elapsed}"));
            }
        }
    }

    /// On a terminal, leaves a line about the step that the spinner has been showing.
    fn end_step(&self) {
        let label = self.spinner.message();
        if !self.spinner.is_hidden() && !label.is_empty() {
            let line = format!(
                "Tried {label} in {:#}",
                HumanDuration(self.spinner.elapsed())
            );
            self.spinner.suspend(|| output::status(&line));
        }
    }
}
