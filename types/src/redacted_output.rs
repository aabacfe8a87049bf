//! Collects a command's output, redacting it as it arrives and limiting its size.

use std::collections::VecDeque;

use bstr::ByteSlice;

use crate::Secrets;

const HEAD_BYTES: usize = 128 * 1024;
const TAIL_BYTES: usize = 384 * 1024;
const GAP_START: &str = "\n[";
const GAP_END: &str = " bytes left out]\n";
/// [`RedactedOutput::last_line`] looks at this much of the end of the output.
const LAST_LINE_BYTES: usize = 400;

/// The redacted output of a command.
///
/// If the output is long, only its start and its end are kept, which is where commands say what
/// they are doing and why they failed.
#[derive(Debug)]
pub struct RedactedOutput {
    secrets: Secrets,
    /// Bytes that are not redacted yet, because they may be the start of a secret.
    pending: Vec<u8>,
    head: Vec<u8>,
    tail: VecDeque<u8>,
    omitted_bytes: u64,
}

impl RedactedOutput {
    /// Starts with no output. Each of `secrets` will be replaced with its name.
    pub fn new(secrets: Secrets) -> Self {
        Self {
            secrets,
            pending: Vec::new(),
            head: Vec::new(),
            tail: VecDeque::new(),
            omitted_bytes: 0,
        }
    }

    /// Appends output. A secret is found even if it is split between calls.
    pub fn push(&mut self, bytes: &[u8]) {
        self.pending.extend_from_slice(bytes);
        self.redact_pending(self.secrets.complete_prefix_len(&self.pending));
        self.redact_pending(self.secrets.partial_secret_start(&self.pending));
    }

    /// Releases the trailing bytes that were held back because they could be the start of a secret.
    /// Call this once the output has ended.
    pub fn flush(&mut self) {
        self.redact_pending(self.pending.len());
    }

    /// How many redacted bytes there have been, including those that were dropped.
    pub fn len(&self) -> u64 {
        (self.head.len() + self.tail.len()) as u64 + self.omitted_bytes
    }

    /// Whether there are no redacted bytes yet.
    pub fn is_empty(&self) -> bool {
        self.head.is_empty()
    }

    /// Returns the redacted bytes from `offset` on. If some of those were dropped, it returns only
    /// the bytes after the gap.
    pub fn since(&self, offset: u64) -> Vec<u8> {
        let mut wanted = usize::try_from(self.len().saturating_sub(offset)).unwrap_or(usize::MAX);
        if self.omitted_bytes > 0 {
            wanted = wanted.min(self.tail.len());
        }
        let (front, back) = self.tail.as_slices();
        let mut parts = [self.head.as_slice(), front, back];
        for part in parts.iter_mut().rev() {
            *part = &part[part.len().saturating_sub(wanted)..];
            wanted -= part.len();
        }
        parts.concat()
    }

    /// Returns the part of `stored`, which [`Self::finish`] or [`Self::so_far`] produced, that a
    /// reader of the first `offset` bytes has not seen.
    pub fn unseen_part(stored: &[u8], offset: u64) -> Vec<u8> {
        let offset = usize::try_from(offset).unwrap_or(usize::MAX);
        let after = |bytes: &[u8], start: usize| bytes.get(start..).unwrap_or_default().to_vec();
        let Some((omitted, tail)) = split_at_gap(stored).filter(|_| offset > HEAD_BYTES) else {
            return after(stored, offset);
        };
        match omitted.checked_sub(offset - HEAD_BYTES) {
            Some(missed @ 1..) => [Self::gap_line(missed as u64).as_bytes(), tail].concat(),
            _ => after(tail, offset - HEAD_BYTES - omitted),
        }
    }

    /// Returns the [`Self::len`] of the output that `stored` was produced from.
    pub fn original_len(stored: &[u8]) -> u64 {
        let with_gap =
            |(omitted, tail): (usize, &[u8])| omitted.saturating_add(HEAD_BYTES + tail.len());
        split_at_gap(stored).map_or(stored.len(), with_gap) as u64
    }

    /// Redacts a text that may be incomplete, and leaves out an end that could start a secret.
    pub fn redact_unfinished(secrets: &Secrets, bytes: &[u8]) -> Vec<u8> {
        let complete = secrets.complete_prefix_len(bytes);
        let end = complete + secrets.partial_secret_start(&bytes[complete..]);
        let mut redacted = Vec::new();
        secrets.redact_prefix(bytes, end, &mut redacted);
        redacted
    }

    /// The line that stands in for dropped bytes, with a line break before and after it.
    pub fn gap_line(omitted_bytes: u64) -> String {
        format!("{GAP_START}{omitted_bytes}{GAP_END}")
    }

    /// The last line of the output that has been redacted so far, for showing progress.
    pub fn last_line(&self) -> String {
        let mut end: Vec<u8> = self
            .head
            .iter()
            .chain(&self.tail)
            .rev()
            .take(LAST_LINE_BYTES)
            .copied()
            .collect();
        end.reverse();
        String::from_utf8_lossy(&end)
            .trim_end()
            .rsplit(['\n', '\r'])
            .next()
            .unwrap_or_default()
            .to_owned()
    }

    /// Returns what [`Self::finish`] would return now, except for any trailing bytes that could be
    /// the start of a secret.
    pub fn so_far(&self) -> Vec<u8> {
        let gap = match self.omitted_bytes {
            0 => String::new(),
            omitted_bytes => Self::gap_line(omitted_bytes),
        };
        let (front, back) = self.tail.as_slices();
        [&self.head, gap.as_bytes(), front, back].concat()
    }

    /// Returns the redacted output. If its middle was dropped, a line in its place says how much.
    pub fn finish(mut self) -> Vec<u8> {
        self.flush();
        self.so_far()
    }

    /// Redacts the first `end` pending bytes, and moves them to the head or the tail.
    fn redact_pending(&mut self, end: usize) {
        let mut redacted = Vec::new();
        let used = self
            .secrets
            .redact_prefix(&self.pending, end, &mut redacted);
        self.pending.drain(..used);

        let (head, tail) = redacted.split_at(redacted.len().min(HEAD_BYTES - self.head.len()));
        self.head.extend_from_slice(head);
        self.tail.extend(tail);
        let excess = self.tail.len().saturating_sub(TAIL_BYTES);
        self.tail.drain(..excess);
        self.omitted_bytes += excess as u64;
    }
}

/// Returns the number of dropped bytes and the bytes after them, if a stored output has a gap.
fn split_at_gap(stored: &[u8]) -> Option<(usize, &[u8])> {
    let marked = stored
        .get(HEAD_BYTES..)?
        .strip_prefix(GAP_START.as_bytes())?;
    let (count, tail) = marked.split_once_str(GAP_END)?;
    Some((count.to_str().ok()?.parse().ok()?, tail))
}

#[cfg(test)]
mod tests {
    use super::*;
    fn secrets() -> Secrets {
        Secrets::new([("API_KEY".to_owned(), "dummy-0123456789".to_owned())])
    }

    #[test]
    fn a_secret_is_redacted_wherever_the_stream_is_split() {
        let secrets = secrets();
        let output = b"a dummy-0123456789 b dummy-0123456789";
        for size in 1..output.len() {
            let mut redacted = RedactedOutput::new(secrets.clone());
            output.chunks(size).for_each(|chunk| redacted.push(chunk));
            assert_eq!(
                redacted.finish(),
                b"a [redacted API_KEY] b [redacted API_KEY]"
            );
        }
    }

    #[test]
    fn a_secret_is_redacted_wherever_color_codes_and_the_stream_split_it() {
        let secret = "dummy-0123456789";
        let secrets = secrets();
        let by_grep =
            (1..secret.len()).map(|at| format!("{}\x1b[m\x1b[K{}", &secret[..at], &secret[at..]));
        let by_letter = secret
            .chars()
            .map(String::from)
            .collect::<Vec<_>>()
            .join("\x1b(B\x1b[38;2;10;20;30m");
        for colored in by_grep.chain([by_letter, secret.to_owned()]) {
            let output = format!("a \x1b[31m{colored}\x1b[0m b \x1b[{secret}");
            assert_eq!(secrets.find(colored.as_bytes()), Some("API_KEY"));
            for size in 1..=output.len() {
                let mut redacted = RedactedOutput::new(secrets.clone());
                output
                    .as_bytes()
                    .chunks(size)
                    .for_each(|chunk| redacted.push(chunk));
                assert_eq!(
                    redacted.finish(),
                    b"a \x1b[31m[redacted API_KEY]\x1b[0m b \x1b[[redacted API_KEY]"
                );
            }
            for end in 0..colored.len() {
                let mut redacted = RedactedOutput::new(secrets.clone());
                redacted.push(format!("a {}", &colored[..end]).as_bytes());
                assert_eq!(redacted.so_far(), b"a ");
            }
        }
    }

    #[test]
    fn a_stream_of_only_color_codes_is_not_buffered_without_limit() {
        let mut redacted =
            RedactedOutput::new(Secrets::new([("KEY".to_owned(), "dummy".to_owned())]));
        redacted.push(b"d");
        (0..20).for_each(|_| redacted.push(&b"\x1b[m".repeat(500)));
        assert!(redacted.pending.len() < 1500);
    }

    #[test]
    fn unfinished_output_contains_no_part_of_a_secret() {
        let mut redacted = RedactedOutput::new(secrets());
        redacted.push(b"a dummy-01234");
        assert_eq!(redacted.so_far(), b"a ");
        redacted.push(b"56789 b");
        assert_eq!(redacted.so_far(), b"a [redacted API_KEY] b");
    }

    #[test]
    fn a_reader_gets_each_byte_once_or_is_told_how_many_it_missed() {
        let whole: Vec<u8> = (0..700_000_u32).map(|n| b'a' + (n % 23) as u8).collect();
        for length in [10, HEAD_BYTES + 5, HEAD_BYTES + TAIL_BYTES, whole.len()] {
            let whole = &whole[..length];
            let mut output = RedactedOutput::new(Secrets::default());
            whole.chunks(9999).for_each(|chunk| output.push(chunk));
            assert_eq!(output.len(), length as u64);
            let stored = output.so_far();
            assert_eq!(RedactedOutput::original_len(&stored), length as u64);
            for offset in [length.saturating_sub(TAIL_BYTES), length - 7, length] {
                assert!(output.since(offset as u64) == whole[offset..]);
                assert!(RedactedOutput::unseen_part(&stored, offset as u64) == whole[offset..]);
            }
            if length == 700_000 {
                let tail_start = length - TAIL_BYTES;
                let unseen = RedactedOutput::unseen_part(&stored, tail_start as u64 - 3);
                assert!(unseen == [b"\n[3 bytes left out]\n", &whole[tail_start..]].concat());
            }
        }
    }

    #[test]
    fn long_output_keeps_its_start_and_its_end() {
        let mut redacted = RedactedOutput::new(Secrets::default());
        redacted.push(b"start");
        (0..100).for_each(|_| redacted.push(&[b'.'; 65_536]));
        redacted.push(b"end");
        let kept = redacted.finish();
        assert!(kept.starts_with(b"start") && kept.ends_with(b"end"));
        assert!(kept.len() < HEAD_BYTES + TAIL_BYTES + 40);
    }
}
