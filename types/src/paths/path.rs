//! A path in a repository, and the validation of paths that users type.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use bstr::{BString, ByteSlice};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const MAX_INPUT_BYTES: usize = 4096;
/// An error quotes at most this much of the input.
const MAX_QUOTED_CHARS: usize = 200;

/// A path relative to the repository's root, with forward slashes, as git stores it.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(from = "SerializedPath", into = "SerializedPath")]
pub struct RepoPath(BString);

/// Why a path or pattern that a user typed is invalid.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("the path {input:?} {problem}")]
pub struct PathError {
    /// What the user typed, shortened if it is long.
    pub input: String,
    /// What is wrong, as the rest of a sentence that starts with the path.
    pub problem: &'static str,
    /// Advice on how to correct the path.
    pub hint: &'static str,
}

impl PathError {
    pub(super) fn new(input: &str, problem: &'static str, fix: &'static str) -> Self {
        Self {
            input: input.chars().take(MAX_QUOTED_CHARS).collect(),
            problem,
            hint: fix,
        }
    }
}

impl RepoPath {
    /// Yields this path and then each directory above it, except the root.
    pub fn ancestors(&self) -> impl Iterator<Item = Self> {
        let bytes = self.as_bytes();
        let ends = (1..=bytes.len())
            .rev()
            .filter(|&end| bytes.get(end).is_none_or(|&byte| byte == b'/'));
        ends.map(|end| Self::from_bytes(&bytes[..end]))
    }

    /// Wraps a path from git or the file system, without validating it. A backslash is an ordinary
    /// character here.
    pub fn from_bytes(bytes: impl Into<Vec<u8>>) -> Self {
        Self(BString::new(bytes.into()))
    }

    /// The exact bytes of the path, which need not be UTF-8.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// The path as text, with replacement characters for bytes that are not UTF-8.
    pub fn to_text(&self) -> Cow<'_, str> {
        self.0.to_str_lossy()
    }

    /// The last component of the path.
    pub fn file_name(&self) -> &[u8] {
        self.0
            .rsplit_once_str("/")
            .map_or(&self.0, |(_, name)| name)
    }

    /// Whether this path is `dir` or is somewhere under it.
    pub fn is_within(&self, dir: &Self) -> bool {
        self.0
            .strip_prefix(dir.as_bytes())
            .is_some_and(|rest| matches!(rest, [] | [b'/', ..]))
    }
}

impl FromStr for RepoPath {
    type Err = PathError;

    /// Parses a path that a user typed. `./a/b`, `a\b` and `a/b/` are all the same path.
    fn from_str(input: &str) -> Result<Self, PathError> {
        match parse_components(input)?.as_slice() {
            [] => Err(PathError::new(
                input,
                "names no file",
                "name a file or folder in the repository",
            )),
            names => Ok(Self::from_bytes(names.join("/"))),
        }
    }
}

/// Refuses a path or a pattern that is too long.
pub(super) fn require_length(input: &str) -> Result<(), PathError> {
    if input.len() > MAX_INPUT_BYTES {
        let problem = "is longer than 4,096 bytes";
        return Err(PathError::new(input, problem, "name a folder above it"));
    }
    Ok(())
}

/// Validates a path that a user typed, and splits it into components. The root has no components.
pub(super) fn parse_components(input: &str) -> Result<Vec<&str>, PathError> {
    let refuse = |problem, fix| Err(PathError::new(input, problem, fix));
    let relative = "write it relative to the repository's root";
    let names: Vec<&str> = input
        .split(['/', '\\'])
        .filter(|name| !matches!(*name, "" | "."))
        .collect();
    require_length(input)?;
    if input.trim().is_empty() {
        refuse("is empty", "remove it, or write \"**\" for every file")
    } else if input.chars().any(char::is_control) {
        refuse(
            "holds a control character",
            "in double quotes a backslash starts an escape; use \"/\"",
        )
    } else if matches!(
        input.as_bytes(),
        [b'/' | b'\\', ..] | [b'~', b'/', ..] | [_, b':', b'/' | b'\\', ..]
    ) {
        refuse("is absolute", relative)
    } else if names.contains(&"..") {
        refuse("uses \"..\"", relative)
    } else if names.iter().any(|name| name.eq_ignore_ascii_case(".git")) {
        refuse("is inside .git", "name only files that git can track")
    } else {
        Ok(names)
    }
}

impl fmt::Display for RepoPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Debug for RepoPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The serialized form of a path. Git allows paths that are not UTF-8, and JSON strings do not.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
#[schemars(inline)]
enum SerializedPath {
    Text(String),
    Bytes(Vec<u8>),
}

impl From<RepoPath> for SerializedPath {
    fn from(path: RepoPath) -> Self {
        match String::from_utf8(path.0.into()) {
            Ok(text) => Self::Text(text),
            Err(error) => Self::Bytes(error.into_bytes()),
        }
    }
}

impl From<SerializedPath> for RepoPath {
    fn from(stored: SerializedPath) -> Self {
        match stored {
            SerializedPath::Text(text) => Self::from_bytes(text),
            SerializedPath::Bytes(bytes) => Self::from_bytes(bytes),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_to_type_a_path_gives_the_same_path() {
        for input in ["a/b", "./a/b", "a\\b", "a/b/", "a//b", ".\\a\\.\\b"] {
            assert_eq!(input.parse(), Ok(RepoPath::from_bytes("a/b")), "{input}");
        }
    }

    #[test]
    fn paths_that_leave_the_tracked_tree_are_refused() {
        for input in [
            "/etc",
            "\\a",
            "C:\\a",
            "~/a",
            "a/../b",
            ".git/hooks",
            "a/.GIT",
            "",
            ".",
            "a\tb",
        ] {
            assert!(input.parse::<RepoPath>().is_err(), "{input}");
        }
    }

    #[test]
    fn a_path_that_is_not_utf8_round_trips_through_json() {
        let path = RepoPath::from_bytes(b"caf\xe9".as_slice());
        let json = serde_json::to_string(&path).unwrap();
        assert_eq!(serde_json::from_str::<RepoPath>(&json).unwrap(), path);
    }
}
