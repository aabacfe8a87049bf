//! The path patterns that users write in plans, and sets of such patterns.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::glob::Glob;
use super::path::{PathError, RepoPath, parse_components, require_length};

const MAX_EXPANSIONS: usize = 1024;

/// One entry of a list of paths in a plan, such as `writes` or `protect`.
///
/// `*` and `?` match within one path component, `**` matches across components, and `{a,b}` matches
/// either alternative. A pattern without wildcards also matches everything under the path that it
/// names.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "StoredPattern", into = "StoredPattern")]
pub struct Pattern {
    input: String,
    globs: Vec<Glob>,
    /// What the pattern was made from, if parsing `input` would give a different pattern.
    filled: Option<Box<FilledPattern>>,
}

/// A pattern with `{path}` in it, and the path that takes its place as plain text.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
struct FilledPattern {
    template: String,
    path: String,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum StoredPattern {
    Text(String),
    Filled(Box<FilledPattern>),
}

impl Pattern {
    /// The text that [`Self::with_path`] replaces.
    pub const PLACEHOLDER: &str = "{path}";

    /// Returns this pattern with `path` in place of each `{path}`. Every character of `path`
    /// matches only itself, even one such as `*` or `{` that has a meaning in a pattern.
    pub fn with_path(&self, path: &str) -> Result<Self, PathError> {
        let input = self.input.replace(Self::PLACEHOLDER, path);
        require_length(&input)?;
        let compile = |text: &str| {
            let parts: Vec<&str> = text.split(Self::PLACEHOLDER).collect();
            Glob::joined(&parts, path)
        };
        let globs = compile_alternatives(&self.input, compile)?;
        if let Ok(parsed) = input.parse::<Self>()
            && parsed.globs == globs
        {
            return Ok(parsed);
        }
        let filled = FilledPattern {
            template: self.input.clone(),
            path: path.to_owned(),
        };
        Ok(Self {
            input,
            globs,
            filled: Some(Box::new(filled)),
        })
    }

    /// Whether the two patterns differ only in how they are written, as `./src` and `src/` do.
    pub fn is_equivalent_to(&self, other: &Self) -> bool {
        self.globs == other.globs
    }

    /// Whether any alternative of this pattern matches `path`.
    pub fn matches(&self, path: &RepoPath) -> bool {
        let path = path.to_text();
        self.globs.iter().any(|glob| glob.matches(&path))
    }
}

impl FromStr for Pattern {
    type Err = PathError;

    fn from_str(input: &str) -> Result<Self, PathError> {
        Ok(Self {
            input: input.to_owned(),
            globs: compile_alternatives(input, Glob::new)?,
            filled: None,
        })
    }
}

/// Validates a pattern, and compiles each of the texts that its braces expand to.
fn compile_alternatives(
    input: &str,
    compile: impl Fn(&str) -> Glob,
) -> Result<Vec<Glob>, PathError> {
    parse_components(input)?;
    let compile = |expansion: &String| match parse_components(expansion) {
        Ok(names) if names.is_empty() => Ok(compile("**")),
        Ok(names) => Ok(compile(&names.join("/"))),
        Err(error) => Err(PathError::new(input, error.problem, error.hint)),
    };
    expand_braces(input)?.iter().map(compile).collect()
}

/// Expands every `{a,b}`. Braces without a comma are ordinary characters, as in a shell.
pub(super) fn expand_braces(input: &str) -> Result<Vec<String>, PathError> {
    let mut pending = vec![input.to_owned()];
    let mut done = Vec::new();
    while let Some(text) = pending.pop() {
        match first_brace_group(&text) {
            None => done.push(text),
            Some(delimiters) => {
                let before = &text[..delimiters[0]];
                let after = &text[delimiters[delimiters.len() - 1] + 1..];
                for pair in delimiters.windows(2).rev() {
                    let alternative = &text[pair[0] + 1..pair[1]];
                    pending.push(format!("{before}{alternative}{after}"));
                }
            }
        }
        if pending.len() + done.len() > MAX_EXPANSIONS {
            return Err(PathError::new(
                input,
                "spells out more than 1,024 choices",
                "use a wildcard",
            ));
        }
    }
    Ok(done)
}

/// Returns the offsets of the braces and commas of the first outermost group that has a comma.
///
/// Expanding an inner group first would repeat the outer group's other alternatives once for each
/// inner alternative.
fn first_brace_group(text: &str) -> Option<Vec<usize>> {
    let mut open: Vec<Vec<usize>> = Vec::new();
    let mut found = Vec::new();
    for (offset, mark) in text.match_indices(['{', ',', '}']) {
        if mark == "{" {
            open.push(Vec::new());
        }
        if let Some(group) = open.last_mut() {
            group.push(offset);
        }
        if mark == "}"
            && let Some(group) = open.pop().filter(|group| group.len() > 2)
        {
            found.push(group);
        }
    }
    found.into_iter().min()
}

impl TryFrom<StoredPattern> for Pattern {
    type Error = PathError;

    fn try_from(stored: StoredPattern) -> Result<Self, PathError> {
        match stored {
            StoredPattern::Text(input) => input.parse(),
            StoredPattern::Filled(filled) => {
                filled.template.parse::<Self>()?.with_path(&filled.path)
            }
        }
    }
}

impl From<Pattern> for StoredPattern {
    fn from(pattern: Pattern) -> Self {
        pattern
            .filled
            .map_or(Self::Text(pattern.input), Self::Filled)
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.input.fmt(f)
    }
}

/// The set of paths that match any of several patterns.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct PathSet(Vec<Pattern>);

impl PathSet {
    /// Parses each entry as a [`Pattern`], and fails at the first invalid one.
    pub fn parse<'a>(entries: impl IntoIterator<Item = &'a str>) -> Result<Self, PathError> {
        entries.into_iter().map(str::parse).collect()
    }

    /// The patterns, in the order in which they were given.
    pub fn patterns(&self) -> &[Pattern] {
        &self.0
    }

    /// Whether there are no patterns.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether any pattern matches `path`.
    pub fn contains(&self, path: &RepoPath) -> bool {
        let path = path.to_text();
        self.globs().any(|glob| glob.matches(&path))
    }

    /// Whether a pattern matches this path itself, rather than a directory above it.
    pub fn matches_exactly(&self, path: &RepoPath) -> bool {
        let path = path.to_text();
        self.globs().any(|glob| match glob.literal() {
            Some(literal) => literal == path,
            None => glob.matches(&path),
        })
    }

    /// Whether a pattern names exactly this path, rather than matching it through a wildcard or a
    /// directory above it.
    pub fn has_literal(&self, path: &RepoPath) -> bool {
        self.globs()
            .filter_map(Glob::literal)
            .any(|literal| literal.as_bytes() == path.as_bytes())
    }

    /// The paths that are named without a wildcard, after braces have been expanded.
    pub fn literals(&self) -> impl Iterator<Item = RepoPath> {
        self.globs()
            .filter_map(Glob::literal)
            .map(RepoPath::from_bytes)
    }

    /// Whether a path under `dir` may be in the set. If not, a tree walk can skip the directory.
    pub fn may_match_under(&self, dir: &RepoPath) -> bool {
        let inside = format!("{}/", dir.to_text());
        self.globs().any(|glob| glob.may_match_after(&inside))
    }

    /// Whether every possible path under `dir` is in the set.
    pub fn covers_dir(&self, dir: &RepoPath) -> bool {
        let inside = format!("{}/", dir.to_text());
        self.globs().any(|glob| glob.must_match_after(&inside))
    }

    /// Returns a set in which a directory that a wildcard matches includes everything under it.
    /// This is how `protect` and `forbid` are interpreted.
    pub fn covering_dirs(&self) -> Self {
        let widen = |pattern: &Pattern| Pattern {
            input: pattern.input.clone(),
            globs: pattern.globs.iter().map(Glob::covering_dirs).collect(),
            filled: pattern.filled.clone(),
        };
        self.0.iter().map(widen).collect()
    }

    /// The compiled alternatives of all patterns.
    pub fn globs(&self) -> impl Iterator<Item = &Glob> {
        self.0.iter().flat_map(|pattern| &pattern.globs)
    }
}

impl FromIterator<Pattern> for PathSet {
    fn from_iter<I: IntoIterator<Item = Pattern>>(patterns: I) -> Self {
        Self(patterns.into_iter().collect())
    }
}

impl Extend<Pattern> for PathSet {
    fn extend<I: IntoIterator<Item = Pattern>>(&mut self, patterns: I) {
        self.0.extend(patterns);
    }
}

impl fmt::Display for PathSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0
            .iter()
            .map(|pattern| pattern.input.as_str())
            .collect::<Vec<_>>()
            .join(", ")
            .fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn set(pattern: &str) -> PathSet {
        PathSet::parse([pattern]).unwrap()
    }

    fn path(text: &str) -> RepoPath {
        RepoPath::from_bytes(text)
    }

    #[test]
    fn patterns_match_as_documented() {
        for (pattern, inside, outside) in [
            ("src", "src/a/b.rs", "src2/a.rs"),
            ("src/*.py", "src/.a.py", "src/a/b.py"),
            ("src/*", "src/a", "src/a/b"),
            ("a?c", "aéc", "a/c"),
            ("**/new.*", "new.py", "renew.py"),
            ("a/**/b", "a/b", "a/xb"),
            ("a/**/b", "a/x/y/b", "a/x/b/c"),
            ("src/**.rs", "src/a/b.rs", "src/a/b.py"),
            ("./src/{a,b{1,2}}.py", "src/b2.py", "src/b.py"),
            ("{docs,src}", "docs/a.md", "docs,src"),
            ("app/[id]/{slug}", "app/[id]/{slug}", "app/i/slug"),
            (".\\**\\*.sh", "t/u.sh", "t/u.shx"),
        ] {
            assert!(
                set(pattern).contains(&path(inside)),
                "{pattern} should match {inside}"
            );
            assert!(
                !set(pattern).contains(&path(outside)),
                "{pattern} should not match {outside}"
            );
        }
    }

    #[test]
    fn protection_covers_a_dir_that_a_wildcard_matches() {
        assert!(!set("**/tests").contains(&path("a/tests/b.py")));
        assert!(
            set("**/tests")
                .covering_dirs()
                .contains(&path("a/tests/b.py"))
        );
    }

    #[test]
    fn a_set_tells_which_dirs_it_may_match_under_and_which_it_covers() {
        assert!(set("src/*/a.rs").may_match_under(&path("src/x")));
        assert!(!set("src/*/a.rs").may_match_under(&path("src/x/y")));
        assert!(set("src/**").covers_dir(&path("src")) && set("src").covers_dir(&path("src/x")));
        assert!(
            !set("src/**/*.rs").covers_dir(&path("src")) && !set("src/*").covers_dir(&path("src"))
        );
    }

    #[test]
    fn nested_braces_expand_without_duplicates() {
        let dirs: Vec<_> = (0..20).map(|number| format!("f{number}/{{a,b}}")).collect();
        assert_eq!(
            set(&format!("{{{}}}", dirs.join(","))).literals().count(),
            40
        );
    }

    #[test]
    fn braces_cannot_hide_an_invalid_path_or_expand_without_limit() {
        for input in [
            "{a,..}/b",
            "{/etc,a}",
            ".{git,x}/config",
            &"{a,b}".repeat(40),
        ] {
            assert!(input.parse::<Pattern>().is_err(), "{input}");
        }
    }
}
