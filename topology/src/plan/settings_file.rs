//! A settings file's text, and errors that point into it.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use toml::Spanned;
use toml_parser::lexer::TokenKind;

use crate::{Digest, text};

/// The size limit for a plan or a settings file.
pub const MAX_SOURCE_BYTES: usize = 32 << 20;
/// The parser uses about a hundred bytes for each token, however short the token is. This limit and
/// the next keep it within 512 MiB.
const MAX_TOKENS: usize = 2_500_000;
/// A bracket, a brace or a dot may start a table or a list, for which the parser uses up to six
/// hundred bytes.
const MAX_TABLES: usize = 200_000;
/// An error's cause is shortened to this, because it may quote a value of any length.
const MAX_CAUSE_BYTES: usize = 4000;

/// Who is responsible for a file's content, which decides whether the file may grant anything.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SettingsOrigin {
    /// The user wrote the file, or has trusted it.
    User,
    /// The file came with the repository, and the user has not trusted it.
    Repository,
    /// A planner or a manager wrote the text.
    Agent,
    /// The user's interactive agent sent the text through MCP.
    InteractiveAgent,
}

impl SettingsOrigin {
    /// What an interactive agent can do about something that only the user may put in a plan.
    pub const INTERACTIVE_AGENT_HINT: &str = "remove it, or save the plan as a file for the user \
        to read and to run with `ropewalk run FILE`";
}

/// The text of a plan or of another settings file.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SettingsFile {
    /// What error messages call the file.
    pub name: Arc<str>,
    /// The content, without a byte-order mark and with `\n` line endings.
    pub text: Arc<str>,
    /// Who is responsible for the content.
    pub origin: SettingsOrigin,
}

/// Why a settings file was refused, where the problem is and how to fix it.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub struct SettingsError {
    /// What is wrong.
    pub cause: String,
    /// What the user can do about it.
    pub fix: String,
    /// The file that has the problem.
    pub file: SettingsFile,
    /// The problem's byte range in the file's text. It is empty if the problem is with the whole
    /// file.
    pub span: Range<usize>,
}

impl SettingsFile {
    /// Reads a file however an editor saved it: with a byte-order mark, or with Windows line
    /// endings.
    pub fn new(name: &str, bytes: &[u8], origin: SettingsOrigin) -> Result<Self, SettingsError> {
        let with = |text: &str| Self {
            name: name.into(),
            text: text.replace("\r\n", "\n").into(),
            origin,
        };
        if bytes.len() > MAX_SOURCE_BYTES {
            return Err(with("").refuse(
                0..0,
                "the file is larger than 32 MiB",
                "split the work into several plans",
            ));
        }
        let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
        let source = with(&text);
        if let Some(cause) = exceeded_limit(&source.text) {
            return Err(source.refuse(0..0, cause, "split the work into several plans"));
        }
        match source
            .text
            .find(char::REPLACEMENT_CHARACTER)
            .filter(|_| malformed)
        {
            Some(at) => {
                Err(source.refuse(at..at, "the file is not valid UTF-8", "save it as UTF-8"))
            }
            None => Ok(source),
        }
    }

    /// Hashes the exact content, which is what `trust` accepts.
    pub fn digest(&self) -> Digest {
        Digest::of(&*self.text)
    }

    /// Hashes what the file says, ignoring its comments, its spacing and the order of its keys.
    pub fn normalized_digest(&self) -> Digest {
        let Ok(mut value) = toml::from_str::<serde_json::Value>(&self.text) else {
            return self.digest();
        };
        value.sort_all_objects();
        Digest::of(value.to_string())
    }

    /// Creates an error that points at `span` in this file.
    pub fn refuse(
        &self,
        span: Range<usize>,
        cause: impl ToString,
        fix: impl ToString,
    ) -> SettingsError {
        let cause = text::excerpt(&cause.to_string(), MAX_CAUSE_BYTES);
        SettingsError {
            cause,
            fix: fix.to_string(),
            file: self.clone(),
            span,
        }
    }

    /// Refuses the grant at `span`, unless the user wrote or has trusted this file.
    pub fn require_trusted(&self, grant: &str, span: Range<usize>) -> Result<(), SettingsError> {
        let (whose, fix) = match self.origin {
            SettingsOrigin::User => return Ok(()),
            SettingsOrigin::Repository => {
                let fix = format!(
                    "read the file, then run `ropewalk trust {}`",
                    self.name.replace("<plan>", "PLAN")
                );
                (
                    "a file that came with the repository, and you have not trusted its content",
                    fix,
                )
            }
            SettingsOrigin::Agent => (
                "a drafted plan, which can grant nothing",
                "remove it".to_owned(),
            ),
            SettingsOrigin::InteractiveAgent => (
                "a plan from an interactive agent, which can grant nothing",
                SettingsOrigin::INTERACTIVE_AGENT_HINT.to_owned(),
            ),
        };
        Err(self.refuse(span, format!("{grant} is a grant in {whose}"), fix))
    }

    /// Creates an error for a name that is not among the known ones, and suggests the closest.
    pub fn refuse_unknown<'a>(
        &self,
        name: &Spanned<String>,
        cause: String,
        known: impl IntoIterator<Item = &'a str>,
    ) -> SettingsError {
        let known: Vec<&str> = known.into_iter().collect();
        let typed = name.get_ref()[..name.get_ref().floor_char_boundary(200)].to_lowercase();
        let likeness = |other: &str| {
            if typed.len() > 2 * other.len() {
                return 0.0;
            }
            strsim::normalized_damerau_levenshtein(&typed, &other.to_lowercase())
        };
        let fix = match known
            .iter()
            .map(|other| (likeness(other), other))
            .max_by(|a, b| a.0.total_cmp(&b.0))
        {
            None => "define it, or remove the name".to_owned(),
            Some((0.6.., nearest)) => format!("did you mean {nearest:?}?"),
            Some(_) => format!("use one of: {}", text::list(&known, 30)),
        };
        self.refuse(name.span(), cause, fix)
    }
}

/// Describes the size limit that `text` exceeds, if any. This is checked before parsing, because a
/// few megabytes of short values take gigabytes once they are parsed.
fn exceeded_limit(text: &str) -> Option<&'static str> {
    let tokens = || toml_parser::Source::new(text).lex();
    let mut tables = tokens().filter(|token| {
        matches!(
            token.kind(),
            TokenKind::Dot | TokenKind::LeftCurlyBracket | TokenKind::LeftSquareBracket
        )
    });
    if text.len() > MAX_TOKENS && tokens().nth(MAX_TOKENS).is_some() {
        Some("the file has more than 2,500,000 keys, values and marks between them")
    } else if text.len() > MAX_TABLES && tables.nth(MAX_TABLES).is_some() {
        Some("the file has more than 200,000 tables, lists and dots in keys")
    } else {
        None
    }
}

impl fmt::Display for SettingsError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = self
            .file
            .text
            .bytes()
            .take(self.span.start)
            .filter(|&byte| byte == b'\n')
            .count()
            + 1;
        write!(f, "{}:{line}: {}; {}", self.file.name, self.cause, self.fix)
    }
}
