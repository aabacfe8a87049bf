//! Applies the built-in agent's rule for a lack of progress to an agent that is a program, whose
//! tool calls are known only from its transcript.

use std::collections::HashMap;

use super::Termination;
use super::termination::LoopDetector;
use crate::{Digest, TranscriptEntry};

/// The monitor starts over when it has seen this many calls, so that its memory stays bounded.
const MAX_CALLS: u32 = 10_000;

/// Counts the tool calls that bring an agent no further. A call is a repeat if its title and its
/// result are those of an earlier call, and no file has changed in between. So an agent may poll a
/// command for as long as that command has something new to say.
#[derive(Debug, Default)]
pub struct ToolCallMonitor {
    detector: LoopDetector,
    /// A digest of the title of each call that has not ended, by the call's id.
    open_calls: HashMap<String, Digest>,
    calls: u32,
}

impl ToolCallMonitor {
    /// Takes the next entry of the agent's transcript.
    pub fn observe(&mut self, entry: &TranscriptEntry) {
        match entry {
            TranscriptEntry::ToolCall { id, title, .. } => {
                if self.calls == MAX_CALLS {
                    *self = Self::default();
                }
                self.calls += 1;
                self.open_calls.insert(id.clone(), Digest::of(title));
            }
            TranscriptEntry::ToolResult { id, is_error, text } => {
                let Some(title) = self.open_calls.remove(id) else {
                    return;
                };
                let call = Digest::of_parts([title, Digest::of(without_timings(text))]);
                self.detector.note_reply();
                self.detector.note_try(call, 0, 0);
                if !is_error {
                    self.detector.refused = 0;
                }
            }
            _ => {}
        }
    }

    /// Whether the caller should look at the agent's files now, because the latest calls count as
    /// progress only if they have changed some.
    pub fn needs_file_check(&self) -> bool {
        self.detector.is_repeating() || self.termination().is_some()
    }

    /// Forgets the earlier calls, which were made on other files.
    pub fn note_files_changed(&mut self) {
        self.detector = LoopDetector::default();
    }

    /// Returns why the agent has to stop, provided that its files have not changed.
    pub fn termination(&self) -> Option<Termination> {
        self.detector.lack_of_progress()
    }
}

/// Removes numbers such as `0.03` and `12ms`, in which two runs of the same test differ.
fn without_timings(text: &str) -> String {
    let is_in_word = |c: char| c.is_ascii_alphanumeric() || c == '.';
    let is_timing = |word: &str| {
        let word = word.trim_end_matches(|c: char| !c.is_ascii_alphanumeric());
        let number = word.trim_end_matches(['m', 's']);
        (number != word || number.contains('.')) && number.parse::<f64>().is_ok()
    };
    text.split_inclusive(|c| !is_in_word(c))
        .filter(|word| !is_timing(word))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns how many of the calls were made before the agent had to stop.
    fn calls_until_stop(call: impl Fn(usize) -> (String, String, bool)) -> Option<usize> {
        let mut monitor = ToolCallMonitor::default();
        (1..100).find(|&number| {
            let (title, text, is_error) = call(number);
            let id = number.to_string();
            monitor.observe(&TranscriptEntry::ToolCall {
                id: id.clone(),
                tool: "run".into(),
                title,
            });
            monitor.observe(&TranscriptEntry::ToolResult { id, is_error, text });
            monitor.termination().is_some()
        })
    }

    #[test]
    fn repeats_and_failures_stop_an_agent_and_new_results_do_not() {
        let same_test = |n| ("test".into(), format!("1 failed in 0.{n}s ({n}ms)"), true);
        assert_eq!(calls_until_stop(same_test), Some(6));
        let cycle = |n| (format!("read {}", n % 3), String::new(), false);
        assert_eq!(calls_until_stop(cycle), Some(8));
        let failures = |n| (format!("read {n}"), String::new(), true);
        assert_eq!(calls_until_stop(failures), Some(20));
        let polling = |n| ("tail log".into(), format!("built {n} of 200"), false);
        assert_eq!(calls_until_stop(polling), None);
    }
}
