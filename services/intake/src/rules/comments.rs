//! Tells Ropewalk's status comments from the comments of people.

use ropewalk_forges::{Comment, User};
use ropewalk_topology::Tenant;

const MARKER_START: &str = "<!-- ropewalk-status ";

/// Returns the first line of a status comment, which the forges do not show.
pub fn marker(tenant: &Tenant, label_event: u64) -> String {
    format!("{MARKER_START}{tenant} {label_event} -->")
}

/// Returns the tenant and the label event of a status comment. Anyone can copy a marker, so only
/// the comments of Ropewalk's own account count.
fn parse_marker<'a>(comment: &'a Comment, account: &User) -> Option<(&'a str, u64)> {
    let fields = comment.body.strip_prefix(MARKER_START)?;
    let (tenant, rest) = fields.split_once(' ')?;
    let (label_event, _) = rest.split_once(' ')?;
    (comment.author.id == account.id).then_some((tenant, label_event.parse().ok()?))
}

/// Returns the id of a tenant's status comment.
pub fn find_status_comment(comments: &[Comment], account: &User, tenant: &Tenant) -> Option<u64> {
    let is_its_own = |comment: &&Comment| {
        parse_marker(comment, account).is_some_and(|(name, _)| name == tenant.as_str())
    };
    comments.iter().find(is_its_own).map(|comment| comment.id)
}

/// Whether a status comment shows that this addition of the label has been acted on.
pub fn has_status_for(comments: &[Comment], account: &User, label_event: u64) -> bool {
    let mut markers = comments.iter().filter_map(|c| parse_marker(c, account));
    markers.any(|(_, event)| event == label_event)
}

/// Whether a comment answers a question that was shown after the comment `after_comment`, provided
/// that its author has write access. A person may share Ropewalk's account.
pub fn may_be_answer(comment: &Comment, after_comment: u64) -> bool {
    comment.id > after_comment
        && !comment.body.starts_with(MARKER_START)
        && !comment.body.trim().is_empty()
}
