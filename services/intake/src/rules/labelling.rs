//! Decides whether a newly labelled issue may become a run.

use ropewalk_forges::{LabelledIssue, TextSinceLabel};

use crate::record::End;

/// The most that an issue's title and description may have together.
pub const MAX_ISSUE_BYTES: usize = 100_000;

/// Returns why the text of an issue that a maintainer has labelled cannot be used, if it cannot.
pub fn refusal_of_text(labelled: &LabelledIssue, author_can_write: bool) -> Option<End> {
    let issue = &labelled.issue;
    if issue.title.len() + issue.body.len() > MAX_ISSUE_BYTES {
        return Some(End::TooLarge);
    }
    match labelled.text {
        TextSinceLabel::Unchanged => None,
        TextSinceLabel::Edited => Some(End::EditedAfterLabel),
        // Everyone who can have edited such an issue could have labelled the new text too.
        TextSinceLabel::Unknown if author_can_write => None,
        TextSinceLabel::Unknown => Some(End::PossiblyEditedAfterLabel),
    }
}
