//! Parses a large plan one package at a time.
//!
//! The TOML parser holds every token and every value of its input at once, which takes about thirty
//! times the input's size. Most of a large plan is its `[[packages]]` tables, and they do not refer
//! to each other, so each can be parsed and freed on its own.

use std::ops::Range;

use serde::Deserialize;
use toml::Spanned;
use toml::de::{DeTable, DeValue, ValueDeserializer};
use toml_parser::lexer::TokenKind;

use super::toml_file::{File, PackageTable, parse};
use super::{SettingsError, SettingsFile};

/// A smaller file is parsed whole.
const LARGE_BYTES: usize = 256 << 10;
const HEADER: &str = "[[packages]]";

/// Parses a plan or a settings file. The result is the same as if the file were parsed whole.
pub(super) fn parse_file(source: &SettingsFile) -> Result<File, SettingsError> {
    if source.text.len() < LARGE_BYTES {
        return parse(source);
    }
    parse_in_parts(source)
}

fn parse_in_parts(source: &SettingsFile) -> Result<File, SettingsError> {
    let tables = package_tables(&source.text).unwrap_or_default();
    // The first package stays, so that the parser notices any other key that is named `packages`.
    let later_tables = tables.get(1..).unwrap_or_default();
    // Spaces take the place of the others, so that every position in the file stays the same.
    let mut rest = String::with_capacity(source.text.len());
    for table in later_tables {
        rest += &source.text[rest.len()..table.start];
        rest += &" ".repeat(table.len());
    }
    rest += &source.text[rest.len()..];
    let mut file: File = toml::from_str(&rest).map_err(|error| source.explain(&error))?;
    drop(rest);
    for table in later_tables {
        file.packages.push(parse_package(source, table.clone())?);
    }
    Ok(file)
}

/// Returns the place of each `[[packages]]` table, from its header to the next header. Returns
/// `None` if a header may refer to the packages in another way, such as `[packages.x]`.
fn package_tables(text: &str) -> Option<Vec<Range<usize>>> {
    let mut header_starts = Vec::new();
    let mut depth = 0_usize;
    let mut is_line_start = true;
    for token in toml_parser::Source::new(text).lex() {
        let kind = token.kind();
        if kind == TokenKind::LeftSquareBracket && depth == 0 && is_line_start {
            header_starts.push(token.span().start());
        }
        match kind {
            TokenKind::LeftSquareBracket | TokenKind::LeftCurlyBracket => depth += 1,
            TokenKind::RightSquareBracket | TokenKind::RightCurlyBracket => {
                depth = depth.checked_sub(1)?;
            }
            _ => {}
        }
        is_line_start =
            kind == TokenKind::Newline || (is_line_start && kind == TokenKind::Whitespace);
    }

    let ends = header_starts.iter().skip(1).copied().chain([text.len()]);
    let mut tables = Vec::new();
    for (&start, end) in header_starts.iter().zip(ends) {
        let header = text[start..end].lines().next()?;
        if header.starts_with(HEADER) {
            tables.push(start..end);
        } else if header.contains("packages") || header.contains('\\') {
            return None;
        }
    }
    Some(tables)
}

fn parse_package(
    source: &SettingsFile,
    table: Range<usize>,
) -> Result<PackageTable, SettingsError> {
    let offset = table.start;
    let document =
        DeTable::parse(&source.text[table]).map_err(|error| source.explain_part(&error, offset))?;
    let list = document.into_inner().remove("packages");
    let package = match list.map(Spanned::into_inner) {
        Some(DeValue::Array(list)) => list.into_iter().next(),
        _ => None,
    };
    let package = package.expect("the text starts with a package's header");
    PackageTable::deserialize(ValueDeserializer::from(shift_value(package, offset)))
        .map_err(|error| source.explain(&error))
}

/// Moves the positions of a value, and of everything in it, by `offset` bytes.
fn shift_value(value: Spanned<DeValue<'_>>, offset: usize) -> Spanned<DeValue<'_>> {
    let shift = |span: Range<usize>| span.start + offset..span.end + offset;
    let span = shift(value.span());
    let shifted = match value.into_inner() {
        DeValue::Array(items) => {
            let items = items.into_iter().map(|item| shift_value(item, offset));
            DeValue::Array(items.collect())
        }
        DeValue::Table(table) => {
            let entries = table.into_iter().map(|(key, value)| {
                let key = Spanned::new(shift(key.span()), key.into_inner());
                (key, shift_value(value, offset))
            });
            DeValue::Table(entries.collect())
        }
        other => other,
    };
    Spanned::new(span, shifted)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::SettingsOrigin;

    const PLAN: &str = r#"goal = "Split"
[[packages]]
id = "a"
task = """
[[packages]]
id = "inside a string"
"""
  [[packages]] # The second.
id = "b"
needs = [
  "a",
]
[checks.unit]
run = "true"
[[packages]]
id = "c"
writes = ["é", 'x']
"#;

    /// The debug form of a file has the position of every value.
    fn assert_same_as_whole(text: &str) {
        let source = SettingsFile::new("plan.toml", text.as_bytes(), SettingsOrigin::User).unwrap();
        let whole: Result<File, _> = parse(&source);
        assert_eq!(
            format!("{:?}", parse_in_parts(&source)),
            format!("{whole:?}")
        );
    }

    #[test]
    fn parsing_in_parts_gives_the_same_values_and_positions() {
        assert_eq!(package_tables(PLAN).unwrap().len(), 3);
        assert_same_as_whole(PLAN);
        assert_same_as_whole(&PLAN.replace("  [[packages]]", "[[ packages ]]"));
        assert_same_as_whole(&PLAN.replace("  [[packages]]", "[[\"p\\u0061ckages\"]]"));
    }

    #[test]
    fn parsing_in_parts_gives_the_same_errors() {
        for (right, wrong) in [
            ("id = \"c\"", "id = c"),
            ("id = \"c\"", "id = “c”"),
            ("id = \"c\"", "di = \"c\""),
            ("id = \"c\"", ""),
            ("id = \"c\"", "id = \"c\"\nid = \"d\""),
            ("'x']", "7]"),
            ("'x']", "'x']]"),
            ("# The second.", "x"),
            ("[checks.unit]", "[packages.unit]"),
            ("goal = \"Split\"", "packages = []"),
        ] {
            assert_same_as_whole(&PLAN.replace(right, wrong));
        }
    }
}
