//! Searches what a run's agents and checks have printed.

use std::collections::HashMap;
use std::slice;

use ropewalk_actors::Error;
use ropewalk_render::escape_line;
use ropewalk_runs::StoredRun;
use ropewalk_store::Store;
use ropewalk_topology::{Digest, Event, ansi};
use serde::{Deserialize, Serialize};

use super::attachments::{self, TextKey};

const MAX_WORDS: usize = 16;
/// How much of a line is quoted on each side of a word.
const CONTEXT_BYTES: usize = 60;

#[derive(Deserialize)]
pub struct SearchQuery {
    /// Words with spaces between them. Their case does not matter.
    words: String,
    /// The number of events that the page has searched already.
    #[serde(default)]
    after: usize,
}

/// An event whose output has at least one of the words. The page decides whether the event matches,
/// because the other words may be in its description.
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct OutputMatch {
    event: usize,
    /// For each word that was found, the text around its first occurrence.
    excerpts: Vec<String>,
}

/// A search whose texts have been listed, so that it no longer needs the run.
pub struct OutputSearch {
    words: Vec<String>,
    outputs: Vec<(usize, Digest)>,
    matches: Vec<OutputMatch>,
}

impl OutputSearch {
    /// Searches the transcript, which is in the events, and lists the stored outputs.
    pub fn new(stored: &StoredRun, query: &SearchQuery) -> Self {
        let words = query.words.split_whitespace().take(MAX_WORDS);
        let mut search = Self {
            words: words.map(str::to_lowercase).collect(),
            outputs: Vec::new(),
            matches: Vec::new(),
        };
        for (position, record) in stored.records.iter().enumerate().skip(query.after) {
            if let Event::Transcript(entry) = &record.event {
                search.add(position, excerpts(entry.text(), &search.words));
            }
            for key in attachments::text_keys(&stored.run, slice::from_ref(record)) {
                if let TextKey::Output(digest) = key {
                    search.outputs.push((position, digest));
                }
            }
        }
        search
    }

    /// Searches the stored outputs, and returns all matches.
    pub async fn finish(mut self, store: &Store) -> Result<Vec<OutputMatch>, Error> {
        let mut searched: HashMap<Digest, Vec<String>> = HashMap::new();
        for (position, digest) in std::mem::take(&mut self.outputs) {
            let found = match searched.get(&digest) {
                Some(found) => found.clone(),
                None => {
                    let output = store.artifact(digest).await?;
                    excerpts(&String::from_utf8_lossy(&output), &self.words)
                }
            };
            searched.insert(digest, found.clone());
            self.add(position, found);
        }
        Ok(self.matches)
    }

    fn add(&mut self, event: usize, excerpts: Vec<String>) {
        if !excerpts.is_empty() {
            self.matches.push(OutputMatch { event, excerpts });
        }
    }
}

/// Quotes the first occurrence of each of the lowercase `words` that is in `text`.
fn excerpts(text: &str, words: &[String]) -> Vec<String> {
    let text = ansi::strip(text);
    let lowercase = text.to_lowercase();
    let excerpt = |word: &String| {
        let found = lowercase.find(word)?;
        let line_start = lowercase[..found].rfind('\n').map_or(0, |end| end + 1);
        let line_end = lowercase[found..]
            .find('\n')
            .map_or(lowercase.len(), |end| found + end);
        let start = lowercase.ceil_char_boundary(found.saturating_sub(CONTEXT_BYTES));
        let end = lowercase.floor_char_boundary(found + word.len() + CONTEXT_BYTES);
        let range = start.max(line_start)..end.min(line_end);
        // A few letters have a lowercase form of another length, which moves the offsets.
        let original = text.get(range.clone());
        let original = original.filter(|original| original.to_lowercase().contains(word));
        Some(escape_line(original.unwrap_or(&lowercase[range]).trim()))
    };
    words.iter().filter_map(excerpt).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_word_is_quoted_with_its_line_whatever_its_case_and_colour() {
        let words = ["needle", "absent", "last"].map(str::to_owned);
        let text = "first\nA \x1b[31mNee\x1b[0mdle here\r\nLast";
        assert_eq!(excerpts(text, &words), ["A Needle here", "Last"]);
        let long_line = "İ".repeat(500) + "NEEDLE" + &"é".repeat(500);
        let found = excerpts(&long_line, &words);
        assert!(
            found[0].contains("needle") && found[0].len() < 130,
            "{found:?}"
        );
    }
}
