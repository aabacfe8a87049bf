//! Limits how many tool calls one launch of an agent may make.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use ropewalk_topology::agent::{ToolError, ToolErrorCode};

const MAX_CALLS: u32 = 5000;
const MAX_CALLS_PER_MINUTE: usize = 300;
const MINUTE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct CallLimiter {
    /// When the calls of the last minute were made, oldest first.
    recent: VecDeque<Instant>,
    calls: u32,
    is_refusing: bool,
}

impl CallLimiter {
    /// Counts a call that is made at `now`, unless it is one too many.
    pub fn count(&mut self, now: Instant) -> Result<(), ToolError> {
        let expired = self.recent.partition_point(|time| *time + MINUTE <= now);
        self.recent.drain(..expired);
        self.is_refusing = true;
        let message = if self.calls == MAX_CALLS {
            format!("you have made {MAX_CALLS} calls, which is the limit. Go on without them.")
        } else if self.recent.len() == MAX_CALLS_PER_MINUTE {
            format!("you have made {MAX_CALLS_PER_MINUTE} calls in a minute. Wait before the next.")
        } else {
            self.recent.push_back(now);
            self.calls += 1;
            self.is_refusing = false;
            return Ok(());
        };
        Err(ToolErrorCode::TooManyCalls.with_message(message))
    }

    /// Whether the latest call was refused.
    pub fn is_refusing(&self) -> bool {
        self.is_refusing
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_are_allowed_again_after_a_minute_until_the_total_is_reached() {
        let mut limiter = CallLimiter::default();
        let start = Instant::now();
        let allowed_in = |minute| {
            let calls = (0..1000).map(|_| limiter.count(start + MINUTE * minute));
            calls.filter(Result::is_ok).count()
        };
        let allowed: Vec<_> = (0..20).map(allowed_in).collect();
        assert_eq!(allowed[..16], [300; 16]);
        assert_eq!(allowed[16..], [200, 0, 0, 0]);
    }
}
