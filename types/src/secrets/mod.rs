//! Recognizes and redacts secrets, which must never reach the log or a commit.

mod credential_formats;
mod names;
mod urls;

use std::fmt;
use std::ops::Range;

use aho_corasick::{AhoCorasick, Match, MatchKind};

use crate::Digest;
use crate::ansi::{self, StrippedText};

/// A shorter value is not treated as a secret just because of its name.
const MIN_SECRET_CHARS: usize = 12;
const PLACEHOLDER_PREFIX: &str = "redacted-";
/// Limits how much of a stream that consists only of escape sequences is buffered. This is far more
/// than coloring each letter of a secret takes.
const MAX_COLORED_BYTES_PER_BYTE: usize = 256;

/// The secrets of one run, each with the name under which it was given.
#[derive(Clone, Default)]
pub struct Secrets {
    names: Vec<String>,
    values: Vec<String>,
    finder: Option<AhoCorasick>,
}

impl Secrets {
    /// Whether the name and the length of a variable or setting mark its whole value as a secret.
    pub fn is_secret(name: &str, value: &str) -> bool {
        value.chars().count() >= MIN_SECRET_CHARS && names::is_secret_name(name)
    }

    /// Returns the secrets in a variable as `(name, secret)` pairs: the whole value if it
    /// qualifies, and the passwords of any URLs in it.
    pub fn in_variable(name: &str, value: &str) -> Vec<(String, String)> {
        let mut secrets = Self::in_urls(value);
        if Self::is_secret(name, value) {
            secrets.insert(0, value.to_owned());
        }
        secrets
            .into_iter()
            .map(|secret| (name.to_owned(), secret))
            .collect()
    }

    /// The passwords of the URLs in `text`, both as they are written and percent-decoded.
    pub fn in_urls(text: &str) -> Vec<String> {
        urls::passwords(text)
    }

    /// The kinds of well-known credential that `new` seems to contain and `old` does not, such as
    /// "a GitHub token".
    pub fn added_credentials(old: &[u8], new: &[u8]) -> Vec<&'static str> {
        credential_formats::added_credentials(old, new)
    }

    /// Creates a set from `(name, value)` pairs that are known to be secrets. Empty values are
    /// ignored.
    pub fn new(named: impl IntoIterator<Item = (String, String)>) -> Self {
        let (names, values): (Vec<_>, Vec<_>) = named
            .into_iter()
            .filter(|(_, value)| !value.is_empty())
            .unzip();
        let finder = (!values.is_empty()).then(|| {
            let built = AhoCorasick::builder()
                .match_kind(MatchKind::LeftmostLongest)
                .build(&values);
            built.expect("secrets are far smaller than the automaton's limit of gigabytes")
        });
        Self {
            names,
            values,
            finder,
        }
    }

    /// Whether there is nothing to redact.
    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    /// Returns these secrets without those whose value `is_allowed` accepts.
    pub fn without(&self, is_allowed: impl Fn(&str) -> bool) -> Self {
        let named = self
            .names
            .iter()
            .zip(&self.values)
            .filter(|(_, value)| !is_allowed(value));
        Self::new(named.map(|(name, value)| (name.clone(), value.clone())))
    }

    /// Returns the name of the first secret in `bytes`, even if escape sequences split the secret.
    pub fn find(&self, bytes: &[u8]) -> Option<&str> {
        let finder = self.finder.as_ref()?;
        let found = finder.find(bytes).or_else(|| {
            let stripped = ansi::strip_bytes(bytes);
            if stripped.len() < bytes.len() {
                finder.find(&*stripped)
            } else {
                None
            }
        })?;
        Some(&self.names[found.pattern()])
    }

    /// Replaces each secret with `[redacted NAME]`.
    pub fn redact(&self, bytes: &[u8]) -> Vec<u8> {
        let mut redacted = Vec::with_capacity(bytes.len());
        self.redact_prefix(bytes, bytes.len(), &mut redacted);
        redacted
    }

    /// Replaces each secret with a placeholder that [`Self::restore_placeholders`] can turn back,
    /// so that a command can be stored and still be run later.
    pub fn insert_placeholders(&self, command: &str) -> String {
        let Some(finder) = &self.finder else {
            return command.to_owned();
        };
        let placeholders: Vec<_> = self.values.iter().map(|value| placeholder(value)).collect();
        finder.replace_all(command, &placeholders)
    }

    /// Replaces the placeholders that [`Self::insert_placeholders`] inserted with the secrets'
    /// values.
    pub fn restore_placeholders(&self, command: &str) -> String {
        let mut restored = command.to_owned();
        if command.contains(PLACEHOLDER_PREFIX) {
            for value in &self.values {
                restored = restored.replace(&placeholder(value), value);
            }
        }
        restored
    }

    /// Like [`Self::redact`], but for text.
    pub fn redact_text(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.redact(text.as_bytes())).into_owned()
    }

    /// Returns the offset from which the end of a stream could be the start of a secret that later
    /// bytes complete.
    pub(crate) fn partial_secret_start(&self, bytes: &[u8]) -> usize {
        let start_in = |bytes: &[u8]| {
            let could_start_secret = |start: &usize| {
                let mut values = self.values.iter();
                values.any(|value| value.as_bytes().starts_with(&bytes[*start..]))
            };
            let start = (0..bytes.len()).find(could_start_secret);
            start.unwrap_or(bytes.len())
        };
        let stripped = StrippedText::new(ansi::trim_partial_sequence(bytes));
        // The first letter of a secret can look like the end of an escape sequence.
        start_in(bytes).min(stripped.original_offset(start_in(&stripped.bytes)))
    }

    /// Returns how much of a stream can be redacted already, because any secret that starts in that
    /// part has arrived completely.
    pub(crate) fn complete_prefix_len(&self, bytes: &[u8]) -> usize {
        let Some(longest) = self.values.iter().map(String::len).max() else {
            return bytes.len();
        };
        let stripped = StrippedText::new(ansi::trim_partial_sequence(bytes));
        let complete = stripped.bytes.len().checked_sub(longest);
        let complete = complete.map_or(0, |offset| stripped.original_offset(offset));
        let max_buffered = longest * MAX_COLORED_BYTES_PER_BYTE;
        complete.max(bytes.len().saturating_sub(max_buffered))
    }

    /// Appends `bytes[..end]` to `redacted`, with its secrets replaced. If a secret extends past
    /// `end`, all of that secret is consumed. Returns the number of bytes consumed.
    pub(crate) fn redact_prefix(&self, bytes: &[u8], end: usize, redacted: &mut Vec<u8>) -> usize {
        let mut done = 0;
        for (range, name) in self.find_all(bytes) {
            if range.start >= end {
                break;
            }
            if range.start >= done {
                redacted.extend(&bytes[done..range.start]);
                redacted.extend(format!("[redacted {name}]").bytes());
            }
            done = done.max(range.end);
        }
        let end = end.max(done);
        redacted.extend_from_slice(&bytes[done..end]);
        end
    }

    /// Returns the range and name of each secret in `bytes`, ordered by start. The ranges may
    /// overlap.
    ///
    /// The bytes are searched both with and without their escape sequences, because the first
    /// letter of a secret can look like the end of a sequence.
    fn find_all(&self, bytes: &[u8]) -> Vec<(Range<usize>, &str)> {
        let Some(finder) = &self.finder else {
            return Vec::new();
        };
        let name = |found: Match| self.names[found.pattern()].as_str();
        let mut matches: Vec<_> = finder
            .find_iter(bytes)
            .map(|found| (found.range(), name(found)))
            .collect();
        let stripped = StrippedText::new(bytes);
        if stripped.had_sequences() {
            for found in finder.find_iter(&*stripped.bytes) {
                matches.push((stripped.original_range(found.range()), name(found)));
            }
            matches.sort_by_key(|(range, _)| range.start);
        }
        matches
    }
}

fn placeholder(value: &str) -> String {
    format!("{PLACEHOLDER_PREFIX}{:.16}", Digest::of(value))
}

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Secrets").field(&self.names).finish()
    }
}
