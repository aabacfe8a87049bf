//! Turns a notification into a message that Slack's incoming webhooks accept.

use serde_json::{Value, json};

use crate::notification::Notification;

/// Returns the message. Other receivers find the whole notification in its metadata.
///
/// A goal or a question can contain anything, so every way in which Slack interprets text is turned
/// off: formatting, mentions, links and the previews of links.
pub(crate) fn message(notification: &Notification) -> Value {
    json!({
        "text": escape(&notification.message),
        "mrkdwn": false,
        "parse": "none",
        "link_names": false,
        "unfurl_links": false,
        "unfurl_media": false,
        "metadata": {
            "event_type": "ropewalk_notification",
            "event_payload": notification,
        },
    })
}

/// Escapes the three characters with which Slack writes mentions and links, as in `<!channel>`.
fn escape(text: &str) -> String {
    text.replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn slack_shows_the_original_text_and_finds_no_markup(
            text in "(<!channel>|&lt;|&amp;|[<>&;|a ]){0,12}"
        ) {
            let escaped = escape(&text);
            prop_assert!(!escaped.contains(['<', '>']));
            let shown = escaped.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&");
            prop_assert_eq!(shown, text);
        }
    }
}
