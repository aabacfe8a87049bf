//! Builds Markdown in which text from a plan, an agent or a repository cannot act as markup.

use ropewalk_topology::text;

use crate::escape::{escape_line, escape_lines};

/// Together with [`MAX_CHARS`], this keeps a pull request's body under GitHub's 65,536 characters.
const MAX_ROWS: usize = 40;
const MAX_CHARS: usize = 200;

/// Formats a heading and a bulleted list. Returns an empty string if there are no rows.
pub fn section(title: &str, rows: impl IntoIterator<Item = String>) -> String {
    let mut rows: Vec<String> = rows.into_iter().collect();
    if rows.len() > MAX_ROWS {
        let more = rows.split_off(MAX_ROWS).len();
        rows.push(format!("and {more} more"));
    }
    if rows.is_empty() {
        String::new()
    } else {
        format!("\n### {title}\n\n- {}\n", rows.join("\n- "))
    }
}

/// Puts the first line of `text` in a code span, where it cannot mention a user, close an issue or
/// load an image.
pub fn code(text: impl ToString) -> String {
    let line = escape_line(text::first_line(&text.to_string(), MAX_CHARS));
    format!("` {} `", line.replace('`', "'"))
}

/// Puts `text` in a code block that it cannot close, where it is as harmless as in [`code`].
pub fn code_block(text: &str) -> String {
    text::code_fence(&escape_lines(text))
}

/// Escapes Markdown's special characters in one of Ropewalk's own sentences, which may quote a
/// path or a name. Use [`code`] for any other untrusted text.
pub fn escaped(text: impl ToString) -> String {
    let mut escaped = String::new();
    for c in escape_line(text).chars() {
        if r"\`*_[]<>&~".contains(c) {
            escaped.push('\\');
        }
        escaped.push(c);
    }
    escaped
}
