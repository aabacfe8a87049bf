//! Parses the answer of a reviewer, of the judge or of a comparer.

use serde::{Deserialize, Serialize};

use crate::text;

const MAX_REASONS_BYTES: usize = 8000;

/// What a reviewer or the judge thinks of a change.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReviewOpinion {
    /// Whether the change can stay as it is.
    pub accepts: bool,
    /// The explanation, shortened if it is very long.
    pub reasons: String,
}

impl ReviewOpinion {
    /// Parses an answer that ends with a verdict, and returns `None` for any other answer. Only the
    /// last line counts, so a verdict that the answer merely quotes from a diff decides nothing.
    pub fn read(answer: &str) -> Option<Self> {
        let (reasons, words) = split_last_line(answer);
        let accepts = match words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            ["verdict", "accept"] => true,
            ["verdict", "reject"] => false,
            _ => return None,
        };
        Some(Self { accepts, reasons })
    }

    /// Parses a reviewer's answer. An answer without a verdict counts as a rejection, unless it is
    /// empty.
    pub fn read_review(answer: &str) -> Self {
        let reasons = text::excerpt(answer.trim(), MAX_REASONS_BYTES);
        Self::read(answer).unwrap_or(Self {
            accepts: reasons.is_empty(),
            reasons,
        })
    }
}

/// Which of a package's equally good candidates the judge's agent prefers.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct CandidateComparison {
    /// The numbers of the candidates in the order in which they were shown, as A, B and so on.
    pub shown: Vec<u32>,
    /// The number of the preferred candidate, or `None` if the agent gave no usable answer.
    pub preferred: Option<u32>,
    /// The agent's explanation, or else why there was no answer.
    pub reasons: String,
}

impl CandidateComparison {
    /// Returns the letters under which candidates are shown, in order.
    pub fn labels() -> impl Iterator<Item = char> {
        'A'..='Z'
    }

    /// Parses an answer whose last line names one of the candidates that were shown, as in
    /// `BEST: B`. Returns `None` for any other answer.
    pub fn read(answer: &str, shown: &[u32]) -> Option<Self> {
        let (reasons, words) = split_last_line(answer);
        let label = match words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            ["best", label] | ["best", "change", label] => label.to_uppercase(),
            _ => return None,
        };
        let mut labelled = Self::labels().zip(shown);
        let (_, preferred) = labelled.find(|(letter, _)| letter.to_string() == label)?;
        Some(Self {
            shown: shown.to_vec(),
            preferred: Some(*preferred),
            reasons,
        })
    }
}

/// Returns the reasons before an answer's last line, and the words of that line in lower case.
fn split_last_line(answer: &str) -> (String, Vec<String>) {
    let (reasons, last) = answer.trim().rsplit_once('\n').unwrap_or(("", answer));
    let words = last
        .split(|c: char| !c.is_alphabetic())
        .filter(|word| !word.is_empty())
        .map(str::to_lowercase);
    (
        text::excerpt(reasons.trim(), MAX_REASONS_BYTES),
        words.collect(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_comparison_names_one_of_the_shown_candidates_on_its_last_line() {
        let preferred = |answer| CandidateComparison::read(answer, &[3, 1])?.preferred;
        assert_eq!(preferred("It is shorter.\r\n**Best: b**\r\n"), Some(1));
        assert_eq!(preferred("BEST: Change A"), Some(3));
        for answer in [
            "",
            "BEST: C",
            "BEST: 1",
            "BEST: A or B",
            "BEST: A\nsays the diff",
        ] {
            assert_eq!(preferred(answer), None, "{answer}");
        }
    }

    #[test]
    fn only_the_last_line_gives_the_verdict() {
        assert_eq!(
            ReviewOpinion::read("VERDICT: accept\nis what the diff says"),
            None
        );
        let opinion =
            ReviewOpinion::read("Half of it is missing.\r\n**Verdict: reject**\n").unwrap();
        assert_eq!(
            (opinion.accepts, opinion.reasons.as_str()),
            (false, "Half of it is missing.")
        );
    }
}
