//! Explains why the TOML parser refused a file, and how to correct the file.

use toml::Spanned;

use super::{SettingsError, SettingsFile};
use crate::text;

/// The fix to suggest for each type that serde expected.
const WRONG_TYPES: [(&str, &str); 7] = [
    (
        "expected a sequence",
        "write a list, as in `writes = [\"src\"]`; packages start with [[packages]]",
    ),
    (
        "expected a string",
        "write text in quotes, as in `timeout = \"30m\"`",
    ),
    ("expected i64", "write a whole number, without quotes"),
    ("expected u32", "write a whole number, without quotes"),
    ("expected f64", "write a number, without quotes"),
    ("expected a boolean", "write true or false, without quotes"),
    (
        "expected struct",
        "write a table, as in `checks.unit = { run = \"make test\" }`",
    ),
];

impl SettingsFile {
    /// Turns the parser's error into one that suggests a fix. This has to read the error's text,
    /// where serde puts the names that it expected in backticks.
    pub fn explain(&self, error: &toml::de::Error) -> SettingsError {
        self.explain_part(error, 0)
    }

    /// Like [`Self::explain`], for an error in a part of the file that starts at `offset`.
    pub(super) fn explain_part(&self, error: &toml::de::Error, offset: usize) -> SettingsError {
        let span = error.span().unwrap_or(0..0);
        let span = span.start + offset..span.end + offset;
        let message = error.message();
        let mut names = message.split('`').skip(1).step_by(2);
        let kind = [("unknown field", "key"), ("unknown variant", "value")];
        let fix = match (
            kind.iter().find(|(start, _)| message.starts_with(start)),
            names.next(),
        ) {
            (Some((_, kind)), Some(name)) => {
                let cause = format!("unknown {kind} {name:?}");
                return self.refuse_unknown(&Spanned::new(span, name.to_owned()), cause, names);
            }
            (None, Some(key)) if message.starts_with("missing field") => {
                let fix = format!("add `{key} = ...` to this table");
                return self.refuse(span, format!("the key {key:?} is missing"), fix);
            }
            _ if let Some((_, fix)) = WRONG_TYPES
                .iter()
                .find(|(wanted, _)| message.contains(wanted)) =>
            {
                fix
            }
            _ if message.contains("escape") => {
                "put text with backslashes in single quotes, or use \"/\" in paths"
            }
            _ if message.contains("duplicate") => "keep one of them",
            _ if let Some(error) = self.paste_error(span.start) => return error,
            _ => "correct the TOML here",
        };
        self.refuse(span, message, fix)
    }

    /// Finds what an editor, a web page or a chat has left on the line where the syntax breaks.
    fn paste_error(&self, at: usize) -> Option<SettingsError> {
        let start = self
            .text
            .get(..at)?
            .rfind('\n')
            .map_or(0, |newline| newline + 1);
        let line = self.text[start..].split('\n').next()?;
        let whole_line = start..start + line.len();
        if ["```", "~~~"]
            .iter()
            .any(|fence| line.trim_start().starts_with(fence))
        {
            return Some(self.refuse(
                whole_line,
                "this is a Markdown fence",
                "keep only what the fences enclose",
            ));
        } else if line.starts_with("<<<<<<<") {
            return Some(self.refuse(whole_line, "this is a conflict marker", "finish the merge"));
        }
        // A comment or a closed string may contain any character.
        let is_prose = |token: &&str| {
            token.starts_with('#')
                || token.len() > 1
                    && ['"', '\'']
                        .iter()
                        .any(|&quote| token.starts_with(quote) && token.ends_with(quote))
        };
        let tokens = toml_parser::Source::new(&self.text)
            .lex()
            .map(|token| token.span());
        let tokens = tokens.skip_while(|span| span.start() < start);
        tokens
            .take_while(|span| span.start() < whole_line.end)
            .find_map(|span| {
                let token =
                    Some(&self.text[span.start()..span.end()]).filter(|token| !is_prose(token))?;
                let (offset, (cause, fix)) = token
                    .char_indices()
                    .find_map(|(offset, found)| Some((offset, stray_character(found)?)))?;
                let at = span.start() + offset;
                Some(self.refuse(at..self.text.ceil_char_boundary(at + 1), cause, fix))
            })
    }
}

/// Returns the cause and the fix for a character that does not belong in TOML's syntax.
fn stray_character(character: char) -> Option<(&'static str, &'static str)> {
    Some(match character {
        '\r' => (
            "a line ends with a carriage return alone",
            "save the file with LF or CRLF line ends",
        ),
        '\0' => (
            "the file has NUL characters, as UTF-16 does",
            "save it as UTF-8",
        ),
        '\u{a0}' | '\u{202f}' => (
            "this is a no-break space",
            "replace it with an ordinary space",
        ),
        '“' | '”' | '„' | '‘' | '’' => {
            ("this is a curly quote", "replace it with \" or '")
        }
        _ if character.is_whitespace() && !character.is_ascii()
            || text::is_invisible(character) =>
        {
            ("this is an invisible character", "type the line again")
        }
        _ => return None,
    })
}
