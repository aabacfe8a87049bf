//! Reads a run's [`WatchUpdate`]s from a daemon.

use std::collections::HashMap;
use std::ops::ControlFlow;

use reqwest::Url;
use ropewalk_actors::Error;
use ropewalk_topology::RunId;

use super::connection::{Connection, unreadable};
use super::events;
use crate::watch::{OutputUpdate, WatchCallback, WatchOptions, WatchUpdate};

pub(super) async fn read(
    connection: &Connection,
    run: &RunId,
    options: &WatchOptions,
    on_update: WatchCallback<'_>,
) -> Result<(), Error> {
    let full = options.full.to_string();
    let follow = options.follow.to_string();
    let after = options.after.map(|after| after.to_string());
    let query = query_string(&[
        ("package", options.package.as_deref()),
        ("full", Some(&full)),
        ("follow", Some(&follow)),
        ("after", after.as_deref()),
    ]);
    let mut output_ends = HashMap::new();
    let on_event = |id: Option<u64>, data: &str| {
        let mut update = serde_json::from_str(data).map_err(unreadable)?;
        match &mut update {
            WatchUpdate::Event(event) => event.position = id.unwrap_or_default(),
            WatchUpdate::Output(output) => {
                let known_end: &mut u64 = output_ends.entry(output.started_by).or_default();
                if output.end <= *known_end {
                    return Ok(ControlFlow::Continue(()));
                }
                drop_known_text(output, *known_end);
                *known_end = output.end;
            }
            WatchUpdate::CaughtUp | WatchUpdate::Edits(_) => {}
        }
        Ok(on_update(update))
    };
    events::read_stream(connection, &[run.as_str(), "transcript"], &query, on_event).await
}

/// After a reconnection, the daemon sends output again. This removes the part before `known_end`.
fn drop_known_text(output: &mut OutputUpdate, known_end: u64) {
    let new_bytes = usize::try_from(output.end - known_end).unwrap_or(usize::MAX);
    let text = &mut output.text;
    // Each invalid byte has become a longer character, so such a text cannot be cut by its length.
    if known_end > 0 && !text.contains(char::REPLACEMENT_CHARACTER) {
        text.drain(..text.floor_char_boundary(text.len().saturating_sub(new_bytes)));
    }
}

/// Encodes the parameters that have a value.
pub(super) fn query_string(parameters: &[(&str, Option<&str>)]) -> String {
    let given = parameters.iter();
    let pairs = given.filter_map(|(name, value)| Some((name, (*value)?)));
    let url = Url::parse_with_params("http://localhost", pairs).expect("the URL is valid");
    url.query().unwrap_or_default().to_owned()
}
