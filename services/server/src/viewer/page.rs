//! The viewer's HTML page. It is empty for `ropewalk ui`, and has a run's documents embedded in it
//! for `ropewalk show --html`.

use std::collections::HashSet;

use maud::{Markup, PreEscaped, html};
use ropewalk_actors::Error;
use ropewalk_render::html::document;
use ropewalk_runs::StoredRun;
use ropewalk_store::Store;
use serde::Serialize;
use serde_json::json;
use uuid::Uuid;

use super::attachments::{self, TextKey};
use super::document::EscapedJson;
use super::index::LogIndex;
use super::lanes::LaneDetails;
use super::overview::{Overview, RunStatus};
use super::review;

/// A browser holds a saved page in memory, so texts are left out once they add up to this.
const MAX_SAVED_TEXT_BYTES: usize = 64 << 20;

/// Returns the page that fetches its documents from the server.
pub fn live_page() -> String {
    page("'self'", html! {}, html! {})
}

/// Returns a page that shows one run and works offline.
///
/// The id of each embedded document is the path that the live viewer has for it under the run.
pub async fn saved_page(store: &Store, stored: &StoredRun) -> Result<String, Error> {
    let mut index = LogIndex::default();
    index.update(&stored.records);
    let status = RunStatus::load(store, stored, None).await?;
    let overview = embed(
        "overview",
        &Overview::load(store, stored, &index, status, 0).await?,
    );

    let mut details = String::new();
    for (number, lane) in index.lanes.iter().enumerate() {
        details += &embed(&format!("lanes/{number}"), &LaneDetails::new(stored, lane)).0;
    }
    for (id, document) in review::saved_documents(stored) {
        details += &embed(&id, &document).0;
    }
    details += &embed_texts(store, stored, &index).await;
    Ok(page("'none'", overview, PreEscaped(details)))
}

async fn embed_texts(store: &Store, stored: &StoredRun, index: &LogIndex) -> String {
    // The output that explains the failure comes first, so that it is never left out.
    let failure = index.timeline.earliest_failure(&stored.run);
    let failure_output = failure
        .and_then(|failure| failure.output)
        .map(TextKey::Output);
    let keys = failure_output
        .into_iter()
        .chain(attachments::text_keys(&stored.run, &stored.records));

    let repository = stored.repository_for_reading();
    let mut embedded = HashSet::new();
    let mut text_bytes = 0;
    let mut html = String::new();
    for key in keys {
        if text_bytes >= MAX_SAVED_TEXT_BYTES {
            break;
        }
        if !embedded.insert(key.clone()) {
            continue;
        }
        let id = format!("texts/{}", key.name());
        let element = match key.load(store, || repository.clone()).await {
            Ok(loaded) => {
                text_bytes += loaded.text.len();
                embed(&id, &loaded)
            }
            Err(error) => embed(&id, &json!({ "error": error.to_string() })),
        };
        html += &element.0;
    }
    html
}

/// Puts a document in a script element.
fn embed(id: &str, value: &impl Serialize) -> Markup {
    // Only `<` can end a script element. In JSON it occurs only in strings, where it can be
    // escaped.
    let json = EscapedJson::new(value).0.replace('<', "\\u003c");
    html! { script type="application/json" id=(id) { (PreEscaped(json)) } }
}

/// The script comes between `overview` and `details`, so that a large `details` does not delay the
/// first screen. `connect_src` is the value of that Content Security Policy directive.
fn page(connect_src: &str, overview: Markup, details: Markup) -> String {
    let nonce = Uuid::new_v4().simple().to_string();
    let policy = format!(
        "default-src 'none'; script-src 'nonce-{nonce}'; style-src 'unsafe-inline'; img-src data:; \
         connect-src {connect_src}; base-uri 'none'; form-action 'none'"
    );
    let head = html! {
        title { "Ropewalk" }
        link rel="icon" href="data:,";
        style { (PreEscaped(include_str!("built/page.css"))) }
    };
    let body = html! {
        div #page {
            noscript { "This page needs JavaScript. `ropewalk log --full` has the same in text." }
        }
        (overview)
        script nonce=(nonce) { (PreEscaped(include_str!("built/page.js"))) }
        (details)
    };
    document(&policy, head, body)
}
