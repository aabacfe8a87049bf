//! Rings the terminal's bell for a user who has probably turned to something else.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use ropewalk_notify::{Notification, NotificationSink};
use ropewalk_runs::environment::variable;

use super::status;

const VARIABLE: &str = "ROPEWALK_BELL";
const DEFAULT_DELAY: Duration = Duration::from_secs(30);

/// A bell that rings only once the user has been waiting for a long time.
pub struct Bell {
    started_at: Instant,
    /// `None` if the bell is turned off, or if standard error is not a terminal.
    delay: Option<Duration>,
}

impl Bell {
    /// Starts to measure how long the user waits.
    pub fn start() -> Self {
        Self {
            started_at: Instant::now(),
            delay: io::stderr().is_terminal().then(configured_delay).flatten(),
        }
    }

    pub fn ring_if_wait_was_long(&self) {
        if self.is_wait_long() {
            ring();
        }
    }

    fn is_wait_long(&self) -> bool {
        self.delay
            .is_some_and(|delay| self.started_at.elapsed() >= delay)
    }
}

impl NotificationSink for Bell {
    fn send(&self, _: Notification) {
        if self.is_wait_long() {
            // A terminal that the user has stopped with Ctrl-S blocks every write.
            tokio::task::spawn_blocking(ring);
        }
    }
}

fn ring() {
    _ = io::stderr().write_all(b"\x07");
}

fn configured_delay() -> Option<Duration> {
    match variable(VARIABLE).as_deref() {
        None => Some(DEFAULT_DELAY),
        Some("off") => None,
        Some(text) => Some(humantime::parse_duration(text).unwrap_or_else(|_| {
            status(&format!(
                "note: {VARIABLE} is ignored, because it is neither `off` nor a time such as `2m`"
            ));
            DEFAULT_DELAY
        })),
    }
}
