//! Finds the paths that a failed command has complained about in its output.

use std::collections::VecDeque;
use std::path::PathBuf;

/// How much of the end of the output is searched.
const KEPT_BYTES: usize = 64 << 10;

/// How many paths are returned at most.
const MAX_PATHS: usize = 64;

/// Programs use these words, in any case, for a file that they cannot find or read.
const COMPLAINTS: &[&str] = &[
    "no such file",
    "permission denied",
    "not found",
    "does not exist",
    "cannot find",
    "cannot open",
    "can't open",
    "failed to read",
    "enoent",
    "eacces",
    "nosuchfile",
    "accessdenied",
];

/// Most machines have these directories, so their existence says nothing about a failure. A web
/// application's tests print the same words as routes, as in "Not Found: /media/".
const STANDARD_DIRS: &[&str] = &[
    "/boot", "/home", "/media", "/mnt", "/opt", "/root", "/run", "/srv", "/tmp", "/var",
];

/// The end of a command's output.
#[derive(Default)]
pub struct OutputTail(VecDeque<u8>);

impl OutputTail {
    pub fn push(&mut self, bytes: &[u8]) {
        self.0.extend(bytes);
        self.0.drain(..self.0.len().saturating_sub(KEPT_BYTES));
    }

    /// Returns the absolute paths, and those that start with `../`, on the lines that complain
    /// about a file. The last ones come first.
    pub fn paths_in_complaints(mut self) -> Vec<PathBuf> {
        let text = String::from_utf8_lossy(self.0.make_contiguous());
        let is_complaint = |line: &&str| {
            let line = line.to_lowercase();
            COMPLAINTS.iter().any(|words| line.contains(words))
        };
        let words = text.lines().rev().filter(is_complaint).flat_map(|line| {
            // A path that has spaces is found whole only if it is in quotes or between colons.
            let phrases = line.split(['\'', '"', '`', '‘', '’', ':']).map(str::trim);
            phrases.flat_map(|phrase| phrase.split([' ', ',', '(', ')']).chain([phrase]))
        });
        words
            .filter(|word| word.starts_with('/') || word.starts_with("../"))
            .filter(|word| !STANDARD_DIRS.contains(&word.trim_end_matches('/')))
            .take(MAX_PATHS)
            .map(PathBuf::from)
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_found_in_the_usual_error_messages_and_in_no_other_line() {
        for (line, path) in [
            ("cat: /opt/a b: No such file or directory", Some("/opt/a b")),
            ("PermissionError: Permission denied: '../d'", Some("../d")),
            ("Error: ENOENT: open \"/opt/x\"", Some("/opt/x")),
            ("Exception: /opt/x (Permission denied)", Some("/opt/x")),
            ("reading /opt/x", None),
            ("Not Found: /media/", None),
            ("settings.toml was not found in /tmp", None),
            ("cat: src/a: No such file or directory", None),
        ] {
            let mut tail = OutputTail::default();
            tail.push(line.as_bytes());
            let paths = tail.paths_in_complaints();
            match path {
                Some(path) => assert!(paths.contains(&path.into()), "{line}: {paths:?}"),
                None => assert!(paths.is_empty(), "{line}: {paths:?}"),
            }
        }
    }
}
