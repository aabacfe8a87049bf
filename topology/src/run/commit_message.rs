//! Chooses the message of the commit that holds a package's change.

use std::sync::LazyLock;

use regex::Regex;

use super::Run;
use crate::{PackageId, PathChange, text};

/// Marks the line of an agent's final message that proposes a subject.
pub(crate) const SUBJECT_PREFIX: &str = "COMMIT:";
/// The usual limit for a subject, which Ropewalk's own subjects keep to.
const MAX_SUBJECT_CHARS: usize = 72;
/// An agent's subject may be somewhat longer, because some projects write longer ones.
const MAX_PROPOSED_CHARS: usize = 100;

/// Text in a subject that git, a forge or a CI system would act on: it squashes the commit into
/// another, skips the checks, or closes an issue.
static DIRECTIVE: LazyLock<Regex> = LazyLock::new(|| {
    let alternatives = [
        r"^(fixup|squash|amend)!",
        r"\[(skip|no) [a-z]+\]|\[[a-z]+ skip\]|\*\*\*NO_CI\*\*\*|skip-checks:",
        r"\b(clos|fix|resolv)(e[sd]?|ing)?:?\s+(\S*#[0-9]|GH-[0-9]|https?:)",
    ];
    Regex::new(&format!("(?i){}", alternatives.join("|"))).expect("this expression is valid")
});

impl Run {
    /// Returns the commit message for a package's edits while its agent has not finished.
    pub fn commit_message(&self, id: &PackageId) -> String {
        self.final_commit_message(id, "", &[])
    }

    /// Returns the commit message for a package's finished change. It is the plan's `message`, or
    /// else the subject that the agent proposes in `answer`, or else a subject that is made from
    /// the task or the changed paths. `answer` must be redacted already.
    pub fn final_commit_message(
        &self,
        id: &PackageId,
        answer: &str,
        paths: &[PathChange],
    ) -> String {
        let state = self.package_state(id);
        // A revision's commit says what was revised, and not what the package first did.
        let request = match &state.inherited {
            Some(_) => state.steering.messages.last().map_or("", |last| &last.text),
            None => &self.plan().packages[id].task,
        };
        let message = self
            .planned_message(id)
            .map(str::to_owned)
            .or_else(|| proposed_subject(answer))
            .or_else(|| subject_from_task(request))
            .unwrap_or_else(|| subject_from_paths(id, paths));
        // Git finds trailers only in the last paragraph.
        let separator = if ends_with_trailers(&message) {
            "\n"
        } else {
            "\n\n"
        };
        format!("{message}{separator}Ropewalk-Run: {}\n", self.id())
    }

    /// Returns the commit message for a change that the user has finished by hand. In a revision,
    /// no task or feedback describes that change.
    pub fn user_commit_message(&self, id: &PackageId, paths: &[PathChange]) -> String {
        let state = self.package_state(id);
        if self.verified_result().is_ok() && state.has_passed() {
            return format!("{}\n", subject_from_paths(id, paths));
        }
        self.final_commit_message(id, "", paths)
    }

    /// Returns the plan's `message` for a package, unless an earlier run has used it already.
    pub(crate) fn planned_message(&self, id: &PackageId) -> Option<&str> {
        let message = self.plan().packages[id].message.as_deref();
        message.filter(|_| self.package_state(id).inherited.is_none())
    }
}

/// Returns the last subject that an answer proposes, if it is one short line of plain text.
fn proposed_subject(answer: &str) -> Option<String> {
    // Models often put the line, or only the subject, in bold or in a code span.
    let is_decoration = |c: char| c.is_whitespace() || c == '*';
    let line = answer.lines().rev().find_map(|line| {
        let line = unquoted(line.trim_matches(is_decoration));
        line.strip_prefix(SUBJECT_PREFIX)
    })?;
    let subject = unquoted(line.trim_matches(is_decoration)).trim();
    usable_subject(subject, MAX_PROPOSED_CHARS)
}

/// Returns the subject as printable text, unless it is empty, too long, or has a directive.
fn usable_subject(subject: &str, max_chars: usize) -> Option<String> {
    let is_short = (1..=max_chars).contains(&subject.chars().count());
    (is_short && !DIRECTIVE.is_match(subject)).then(|| text::escape_unprintable(subject))
}

/// Removes a pair of backticks or quotation marks from around the whole text.
fn unquoted(text: &str) -> &str {
    let between = |mark: char| {
        let inner = text.strip_prefix(mark)?.strip_suffix(mark)?;
        (!inner.contains(mark)).then_some(inner)
    };
    between('`').or_else(|| between('"')).unwrap_or(text)
}

/// Returns the first sentence of a task, if it is short enough for a subject.
fn subject_from_task(task: &str) -> Option<String> {
    let paragraph = task.trim().split("\n\n").next()?;
    let words = paragraph.split_whitespace().collect::<Vec<_>>().join(" ");
    let is_sentence_end =
        |&(at, _): &(usize, &str)| words[at + 2..].starts_with(char::is_uppercase);
    let end = words.match_indices(". ").find(is_sentence_end);
    let sentence = &words[..end.map_or(words.len(), |(at, _)| at)];
    let subject = sentence
        .trim_start_matches(['#', ' '])
        .trim_end_matches(['.', ':']);
    usable_subject(subject, MAX_SUBJECT_CHARS)
}

/// Names as many of the changed paths as fit, or else the package.
fn subject_from_paths(id: &PackageId, paths: &[PathChange]) -> String {
    let listing = |count| text::list(paths.iter().map(|changed| &changed.path), count);
    let subjects = (1..=paths.len().min(3)).rev();
    subjects
        .map(|count| text::escape_unprintable(&format!("Update {}", listing(count))))
        .find(|subject| subject.chars().count() <= MAX_SUBJECT_CHARS)
        .unwrap_or_else(|| format!("Update {id}"))
}

/// Returns whether a message's body ends with lines such as `Signed-off-by: Name`.
fn ends_with_trailers(message: &str) -> bool {
    let is_key = |key: &str| key.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
    let is_trailer = |line: &str| line.split_once(": ").is_some_and(|(key, _)| is_key(key));
    let last_paragraph = message.rsplit_once("\n\n").map(|(_, last)| last);
    last_paragraph.is_some_and(|paragraph| paragraph.lines().all(is_trailer))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_proposed_subject_is_taken_without_its_decoration() {
        for answer in [
            "Done.\nCOMMIT: fix: use `new`",
            "COMMIT: first\n**COMMIT:** fix: use `new`\nLESSON: none",
            "COMMIT: \"fix: use `new`\"\r\n",
        ] {
            assert_eq!(proposed_subject(answer).unwrap(), "fix: use `new`");
        }
        assert_eq!(proposed_subject("`COMMIT: Add a`").unwrap(), "Add a");
        assert_eq!(
            proposed_subject("COMMIT: a\u{1b}[2Jb").unwrap(),
            "a\\u{1b}[2Jb"
        );
    }

    #[test]
    fn a_subject_that_is_long_or_that_a_tool_would_act_on_is_not_used() {
        for subject in [
            "",
            &"long ".repeat(30),
            "fixup! Add a",
            "Add a [skip ci]",
            "Add a [CI skip]",
            "Add a, closes #12",
            "Fixes: owner/name#1",
        ] {
            assert_eq!(proposed_subject(&format!("COMMIT: {subject}")), None);
            assert_eq!(subject_from_task(subject), None);
        }
        assert!(proposed_subject("COMMIT: Fix the cache (#12)").is_some());
    }

    #[test]
    fn a_task_gives_its_first_sentence_if_that_is_short() {
        for (task, subject) in [
            (
                "Port a.py to\nthe new API. Keep its tests.",
                "Port a.py to the new API",
            ),
            ("# Add a cache\n\nIt must be fast.", "Add a cache"),
            (
                "Use short names, e.g. for loops.",
                "Use short names, e.g. for loops",
            ),
        ] {
            assert_eq!(subject_from_task(task).unwrap(), subject);
        }
        assert_eq!(subject_from_task(&"word ".repeat(20)), None);
        assert_eq!(subject_from_task(" "), None);
    }
}
