//! Puts a review together from a reviewer's notes, because GitLab's API has no such object.

use super::json::NoteJson;
use crate::model::{LineComment, Review, User};

/// Returns the latest request for changes by a reviewer. It has the unresolved comments that the
/// reviewer wrote since the request before it. `notes` has the oldest first.
pub(super) fn latest_review(author: User, notes: &[NoteJson]) -> Option<Review> {
    let own = || {
        notes.iter().filter(|note| {
            note.author
                .as_ref()
                .is_some_and(|user| user.id == author.id)
        })
    };
    let mut requests = own()
        .rev()
        .filter(|note| note.system && note.body.starts_with("requested changes"));
    let id = requests.next()?.id;
    let previous_id = requests.next().map_or(0, |note| note.id);

    let mut summaries = Vec::new();
    let mut comments = Vec::new();
    for note in own().filter(|note| {
        note.id > previous_id && note.is_public_comment() && note.resolved != Some(true)
    }) {
        match &note.position {
            Some(position) => comments.push(LineComment {
                path: position.new_path.clone().unwrap_or_default(),
                line: position.new_line,
                body: note.body.clone(),
            }),
            None => summaries.push(note.body.as_str()),
        }
    }
    Some(Review {
        id,
        body: summaries.join("\n\n"),
        comments,
        author,
    })
}
