//! The text by which a run is found, and the words that a user looks for in it.

use std::cmp::Reverse;

use ropewalk_topology::Tenant;

use crate::summary::RunSummary;

/// The words that a user searches for. A run matches if its id, goal, repository, tenant or trial
/// contains each of them, in either case.
#[derive(Debug, Clone, Default)]
pub struct SearchWords(
    /// The longest word comes first, because it is likely to exclude the most runs.
    Vec<String>,
);

impl SearchWords {
    /// Splits a text at white space. An empty text matches every run.
    pub fn new(text: &str) -> Self {
        let text = normalize(text);
        let mut words: Vec<String> = text.split_whitespace().map(str::to_owned).collect();
        words.sort_by_key(|word| Reverse(word.len()));
        Self(words)
    }

    /// Whether a value of the column `search_text` contains every word.
    pub(crate) fn are_in(&self, search_text: &str) -> bool {
        self.0.iter().all(|word| search_text.contains(word))
    }

    pub(crate) fn word(&self, index: usize) -> &str {
        self.0.get(index).map_or("", String::as_str)
    }
}

/// Returns the value of the column `search_text` for a run that was not submitted.
pub(crate) fn search_text(summary: &RunSummary) -> String {
    let mut text = format!("{} {} {}", summary.run, summary.goal, summary.checkout);
    if let Some(trial) = &summary.trial {
        text += &format!(" trial {} {}", trial.arm, trial.plan);
    }
    normalize(&text)
}

/// Returns what is appended to `search_text` for a submitted run.
pub(crate) fn job_search_text(repository: &str, tenant: &Tenant) -> String {
    normalize(&format!(" {repository} {tenant}"))
}

/// The case is changed here, because SQLite can change only that of ASCII letters. PostgreSQL's
/// text cannot hold a NUL character.
fn normalize(text: &str) -> String {
    text.to_lowercase().replace('\0', " ")
}
