//! Keeps GitLab from taking text for commands.
//!
//! GitLab runs a line such as `/merge` or `/approve` in a comment or a description as a quick
//! action, with the rights of the token. Such text may come from an issue or from an agent.

/// Puts a backslash before each slash that starts a line. Markdown shows `\/` as `/`.
pub(super) fn escape(text: &str) -> String {
    // GitLab removes carriage returns before it looks for commands.
    let text = text.replace('\r', "");
    let lines = text.split_inclusive('\n').map(|line| {
        let (indent, rest) = line.split_at(line.len() - line.trim_start().len());
        let backslash = if rest.starts_with('/') { "\\" } else { "" };
        format!("{indent}{backslash}{rest}")
    });
    lines.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_slash_that_starts_a_line_is_escaped_and_only_once() {
        let escaped = escape(" /merge\nsee a/b\n\r/approve\n");
        assert_eq!(escaped, " \\/merge\nsee a/b\n\\/approve\n");
        assert_eq!(escape(&escaped), escaped);
    }
}
