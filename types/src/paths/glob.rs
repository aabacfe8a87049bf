//! Compiles a pattern without braces to a nondeterministic finite automaton.
//!
//! Matching a path and searching for a path that two allowlists share both run this automaton, so
//! the two cannot disagree.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Token {
    Char(char),
    /// `?`, which matches one character other than a slash.
    QuestionMark,
    /// `*`, which matches any text without a slash.
    Star,
    /// `**`, which matches any text.
    DoubleStar,
    /// Allows skipping the `DoubleStar` and `/` that follow, so that `**/` also matches no
    /// directory at all.
    Optional,
}

/// Stands for each `*` and `?` that is a wildcard. No path can contain this character.
const WILDCARD: &str = "\0";

/// The state of the automaton: every token position that the text so far can lead to, in ascending
/// order.
pub(super) type Positions = Vec<u16>;

/// One compiled alternative of a [`Pattern`](super::Pattern), after its braces have been expanded.
#[derive(Debug, Clone, Eq)]
pub struct Glob {
    tokens: Vec<Token>,
    /// One item for each path component. A component with `**` is `None`, because it can match
    /// several.
    segments: Vec<Option<Segment>>,
    /// The text before the first wildcard, or all of the text if there is no wildcard.
    prefix: String,
    /// The text that every matching file's path ends with.
    suffix: String,
    /// The longest text that every matching path contains.
    required_text: String,
    is_literal: bool,
    /// Whether a match extends to everything under the matched path.
    covers_dir: bool,
}

/// The literal text at the start and at the end of one path component, including the slashes around
/// the component.
#[derive(Debug, Clone, PartialEq, Eq)]
struct Segment {
    start: Box<str>,
    end: Box<str>,
}

/// The other fields follow from the tokens. Comparing them too would be several times slower, and
/// validation compares globs for every pair of packages that share one.
impl PartialEq for Glob {
    fn eq(&self, other: &Self) -> bool {
        self.covers_dir == other.covers_dir && self.tokens == other.tokens
    }
}

impl Glob {
    /// Compiles `text`, which must use only forward slashes and have no empty components.
    pub(super) fn new(text: &str) -> Self {
        Self::joined(&[text], "")
    }

    /// Compiles the text that `parts` make with `literal` between them. Every character of
    /// `literal` matches only itself.
    pub(super) fn joined(parts: &[&str], literal: &str) -> Self {
        let mut tokens = Vec::new();
        let mut text = String::new();
        for (index, part) in parts.iter().enumerate() {
            if index > 0 {
                tokens.extend(literal.chars().map(Token::Char));
                text += literal;
            }
            push_tokens(&mut tokens, part);
            text += &part.replace(['*', '?'], WILDCARD);
        }
        let is_literal = !text.contains(WILDCARD);
        let prefix = text.split(WILDCARD).next().unwrap_or_default().to_owned();
        let suffix = text
            .rsplit(WILDCARD)
            .next()
            .unwrap_or_default()
            .trim_start_matches('/')
            .to_owned();
        let runs = text.split(WILDCARD).map(|run| run.trim_start_matches('/'));
        let required_text = runs
            .max_by_key(|run| run.len())
            .unwrap_or_default()
            .to_owned();
        Self {
            tokens,
            segments: text.split('/').map(Segment::new).collect(),
            prefix,
            suffix,
            required_text,
            is_literal,
            covers_dir: is_literal,
        }
    }

    /// Returns a glob that also matches everything under a directory that this one matches.
    pub(super) fn covering_dirs(&self) -> Self {
        Self {
            covers_dir: true,
            ..self.clone()
        }
    }

    /// The text before the first wildcard, which every matching path starts with.
    pub fn prefix(&self) -> &str {
        &self.prefix
    }

    /// The path that this glob names, or `None` if it has a wildcard.
    pub fn literal(&self) -> Option<&str> {
        self.is_literal.then_some(&self.prefix)
    }

    pub(super) fn matches(&self, path: &str) -> bool {
        let Some(rest) = path.strip_prefix(&self.prefix) else {
            return false;
        };
        if self.is_literal {
            return rest.is_empty() || rest.starts_with('/');
        }
        // These comparisons reject most paths, and are much faster than the automaton.
        if !self.covers_dir && !path.ends_with(&self.suffix) {
            return false;
        }
        path.contains(&self.required_text) && self.accepts(&self.state_after(path))
    }

    /// Whether some path that begins with `start` may match.
    pub(super) fn may_match_after(&self, start: &str) -> bool {
        !self.state_after(start).is_empty()
    }

    /// Whether every path that begins with `start` matches.
    pub(super) fn must_match_after(&self, start: &str) -> bool {
        use Token::{Char, DoubleStar, Optional, Star};
        self.state_after(start)
            .into_iter()
            .any(|at| match self.tokens.get(usize::from(at)..) {
                None | Some([DoubleStar] | [Optional, DoubleStar, Char('/'), Star]) => true,
                Some([Star]) => self.covers_dir,
                Some(_) => false,
            })
    }

    /// A quick test for a path that matches both globs. `false` is certain, but `true` is not.
    pub fn may_overlap(&self, other: &Self) -> bool {
        if self.is_literal && other.is_literal {
            return self.matches(&other.prefix) || other.matches(&self.prefix);
        }
        let prefixes_agree = starts_agree(&self.prefix, &other.prefix);
        let suffixes_agree = ends_agree(&self.suffix, &other.suffix);
        let may_end_anyhow = self.covers_dir || other.covers_dir;
        let from_start = self.segments.iter().zip(&other.segments);
        let from_end = self.segments.iter().rev().zip(other.segments.iter().rev());
        prefixes_agree
            && (suffixes_agree || may_end_anyhow)
            && Segment::may_all_overlap(from_start)
            && (may_end_anyhow || Segment::may_all_overlap(from_end))
    }

    /// The state before any character has been read.
    pub(super) fn start(&self) -> Positions {
        self.epsilon_closure(vec![0])
    }

    /// The state after reading the character `next` in the state `from`.
    pub(super) fn step(&self, from: &Positions, next: char) -> Positions {
        let end = self.end();
        let moved = from
            .iter()
            .filter_map(|&at| match self.tokens.get(usize::from(at)) {
                Some(Token::Char(wanted)) => (*wanted == next).then_some(at + 1),
                Some(Token::QuestionMark) => (next != '/').then_some(at + 1),
                Some(Token::Star) => (next != '/').then_some(at),
                Some(Token::DoubleStar) => Some(at),
                Some(Token::Optional) => None,
                // The position one past the end means "somewhere under a matched directory".
                None => (at > end || self.covers_dir && next == '/').then_some(end + 1),
            });
        self.epsilon_closure(moved.collect())
    }

    pub(super) fn accepts(&self, at: &Positions) -> bool {
        at.last().is_some_and(|&last| last >= self.end())
    }

    /// The characters that this glob expects literally in the state `at`. It treats all other
    /// characters alike.
    pub(super) fn expected_chars(&self, at: &Positions) -> impl Iterator<Item = char> {
        at.iter()
            .filter_map(|&at| match self.tokens.get(usize::from(at)) {
                Some(Token::Char(wanted)) => Some(*wanted),
                _ => None,
            })
    }

    /// The state after reading all of `text`.
    fn state_after(&self, text: &str) -> Positions {
        text.chars()
            .fold(self.start(), |at, next| self.step(&at, next))
    }

    fn end(&self) -> u16 {
        // A pattern is at most 4,096 bytes long, so this cannot overflow.
        self.tokens.len() as u16
    }

    /// Adds the positions that can be reached without reading a character.
    fn epsilon_closure(&self, mut pending: Positions) -> Positions {
        let mut reached = Positions::new();
        while let Some(at) = pending.pop() {
            let Err(slot) = reached.binary_search(&at) else {
                continue;
            };
            reached.insert(slot, at);
            match self.tokens.get(usize::from(at)) {
                Some(Token::Star | Token::DoubleStar) => pending.push(at + 1),
                Some(Token::Optional) => pending.extend([at + 1, at + 3]),
                _ => {}
            }
        }
        reached
    }
}

impl Segment {
    /// Returns `None` for a component with two wildcards in a row, which may be `**`.
    fn new(text: &str) -> Option<Self> {
        if text.contains(&WILDCARD.repeat(2)) {
            return None;
        }
        let with_slashes = format!("/{text}/");
        Some(Self {
            start: with_slashes.split(WILDCARD).next()?.into(),
            end: with_slashes.rsplit(WILDCARD).next()?.into(),
        })
    }

    /// Compares the segments of two globs pairwise. It stops at the first `**`, after which a pair
    /// need not stand for the same component of a path.
    fn may_all_overlap<'a>(
        pairs: impl Iterator<Item = (&'a Option<Self>, &'a Option<Self>)>,
    ) -> bool {
        pairs
            .map_while(|(a, b)| a.as_ref().zip(b.as_ref()))
            .all(|(a, b)| a.may_overlap(b))
    }

    fn may_overlap(&self, other: &Self) -> bool {
        starts_agree(&self.start, &other.start) && ends_agree(&self.end, &other.end)
    }
}

/// Adds the tokens of `text`, in which `*` and `?` are wildcards.
fn push_tokens(tokens: &mut Vec<Token>, text: &str) {
    let mut rest = text;
    while let Some(first) = rest.chars().next() {
        let stars = rest.len() - rest.trim_start_matches('*').len();
        rest = &rest[stars.max(first.len_utf8())..];
        match (first, stars) {
            ('?', _) => tokens.push(Token::QuestionMark),
            (_, 0) => tokens.push(Token::Char(first)),
            (_, 1) => tokens.push(Token::Star),
            _ if rest.starts_with('/')
                && matches!(tokens.last(), None | Some(Token::Char('/'))) =>
            {
                tokens.extend([Token::Optional, Token::DoubleStar]);
            }
            _ => tokens.push(Token::DoubleStar),
        }
    }
}

/// Returns whether one text starts with the other.
///
/// This runs for every pair of packages, often with an empty text. `str::starts_with` calls
/// `memcmp`, which is very slow for an empty `String` on some processors.
fn starts_agree(a: &str, b: &str) -> bool {
    a.bytes().zip(b.bytes()).all(|(a, b)| a == b)
}

/// Returns whether one text ends with the other.
fn ends_agree(a: &str, b: &str) -> bool {
    a.bytes().rev().zip(b.bytes().rev()).all(|(a, b)| a == b)
}
