//! Chooses which of the review's documents a saved page holds.

use ropewalk_actors::Error;
use ropewalk_runs::StoredRun;
use serde_json::{Value, json};
use tokio::task::block_in_place;

use super::files::{FileCategory, FileContent, LoadedReview, Review};

/// A browser holds a saved page in memory, so further files are only listed once the diffs add up
/// to this.
const MAX_HUNKS_BYTES: usize = 48 << 20;
/// The same limit for images, and for the texts from which unchanged lines are unfolded.
const MAX_EXTRA_BYTES: usize = 16 << 20;

/// Returns the review's documents, each with the path that the live viewer has for it under the
/// run. If the commits cannot be read, the only document is the error.
pub fn saved_documents(stored: &StoredRun) -> Vec<(String, Value)> {
    let only = |document| vec![("review".to_owned(), document)];
    let documents = LoadedReview::load(stored).and_then(|loaded| match loaded {
        Some(loaded) => block_in_place(|| documents_of(&loaded)),
        None => Ok(only(json!(Review::default()))),
    });
    documents.unwrap_or_else(|error| only(json!({ "error": error.to_string() })))
}

fn documents_of(loaded: &LoadedReview) -> Result<Vec<(String, Value)>, Error> {
    let mut files = Vec::new();
    for comparison in &loaded.review.comparisons {
        let (from, to) = (&comparison.from, &comparison.to);
        let numbered = comparison.files.iter().enumerate();
        files.extend(numbered.map(|(index, file)| (format!("review/{from}/{to}/{index}"), file)));
    }
    // If something has to be left out, it is a lock file or a very large change.
    files.sort_by_key(|(_, file)| {
        (
            file.category != FileCategory::Source,
            file.added + file.removed,
        )
    });

    let mut documents = vec![("review".to_owned(), json!(loaded.review))];
    let mut hunks_bytes = 0;
    let mut extra_bytes = 0;
    for (path, file) in files {
        if hunks_bytes >= MAX_HUNKS_BYTES {
            break;
        }
        let mut content = loaded.content(file)?;
        let FileContent {
            hunks,
            old_text,
            old_image,
            new_image,
        } = &mut content;
        hunks_bytes += hunks.as_ref().map_or(0, String::len);
        for extra in [old_text, old_image, new_image] {
            extra.take_if(|text| extra_bytes + text.len() > MAX_EXTRA_BYTES);
            extra_bytes += extra.as_ref().map_or(0, String::len);
        }
        documents.push((path, json!(content)));
    }
    Ok(documents)
}
