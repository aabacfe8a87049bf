//! Removes the parts of an issue that a forge does not show, because the maintainer who added the
//! label cannot have read them. The rest stays as its author has typed it.

use std::collections::HashSet;

use pulldown_cmark::{CowStr, Event, LinkType, Options, Parser, Tag, TagEnd};
use ropewalk_topology::text;

/// Removes the characters that have no width, and the control characters.
pub fn without_invisible_characters(text: &str) -> String {
    let is_hidden = |c: char| text::is_invisible(c) || (c.is_control() && c != '\n' && c != '\t');
    text.replace(is_hidden, "")
}

/// Returns the Markdown without its comments, images, HTML attributes, link titles, link
/// definitions, unused footnotes, surplus table cells, and words after the start of a code fence.
pub fn visible_markdown(markdown: &str) -> String {
    let parse = || Parser::new_ext(markdown, Options::ENABLE_TABLES | Options::ENABLE_FOOTNOTES);
    let used_footnotes: HashSet<CowStr<'_>> = parse()
        .filter_map(|event| match event {
            Event::FootnoteReference(name) => Some(name),
            _ => None,
        })
        .collect();

    let mut kept = String::new();
    let mut position = 0;
    // The address of the link whose text is being read, and whether it has shown any text yet.
    let mut link = None;
    for (event, range) in parse().into_offset_iter() {
        if range.end <= position {
            continue;
        }
        let source = &markdown[range.clone()];
        let shown = match event {
            Event::Text(text) => text.into_string(),
            Event::Code(_) | Event::FootnoteReference(_) => source.to_owned(),
            Event::Start(Tag::HtmlBlock) | Event::InlineHtml(_) => visible_html(source),
            Event::Start(Tag::Image { .. }) => "[image]".to_owned(),
            Event::Start(Tag::FootnoteDefinition(name)) if !used_footnotes.contains(&name) => {
                String::new()
            }
            Event::Start(Tag::Link {
                link_type,
                dest_url,
                ..
            }) if !matches!(link_type, LinkType::Autolink | LinkType::Email) => {
                link = Some((dest_url, false));
                continue;
            }
            Event::End(TagEnd::Link) if let Some((address, has_text)) = link.take() => {
                // A browser shows the address of a link that can be pointed at.
                if has_text && !address.contains(char::is_whitespace) {
                    kept += &format!("]({address})");
                }
                position = range.end;
                continue;
            }
            _ => continue,
        };
        if let Some((_, has_text)) = &mut link {
            *has_text |= shown.contains(char::is_alphanumeric);
        }
        kept += &markup_only(&markdown[position.min(range.start)..range.start]);
        kept += &shown;
        position = range.end;
    }
    kept += &markup_only(&markdown[position..]);
    without_invisible_characters(&kept)
}

/// What lies between two pieces of shown text is markup, such as `- ` or `**`. Any words in it are
/// not shown, so a line that has some keeps only the markup at its start.
fn markup_only(between: &str) -> String {
    let is_markup = |c: char| " \t>-*+`~|".contains(c);
    let lines = between
        .split('\n')
        .map(|line| match line.find(|c| !is_markup(c)) {
            Some(end) if line.contains(char::is_alphabetic) => &line[..end],
            _ => line,
        });
    lines.collect::<Vec<_>>().join("\n")
}

/// Removes the comments, and all of each tag but its name.
fn visible_html(mut html: &str) -> String {
    let mut kept = String::new();
    while let Some((before, tag)) = html.split_once('<') {
        kept += before;
        if let Some(comment) = tag.strip_prefix("!--") {
            html = comment.split_once("-->").map_or("", |(_, after)| after);
        } else if tag.starts_with(|c: char| c.is_ascii_alphabetic() || "/!?".contains(c)) {
            let name = tag.split(|c: char| c.is_whitespace() || c == '>').next();
            kept += &format!("<{}>", name.unwrap_or_default());
            html = after_end_of_tag(tag);
        } else {
            kept.push('<');
            html = tag;
        }
    }
    kept + html
}

/// Returns what follows the first `>` that is not in an attribute's quotation marks.
fn after_end_of_tag(tag: &str) -> &str {
    let mut quote = None;
    for (index, c) in tag.char_indices() {
        match (quote, c) {
            (None, '>') => return &tag[index + 1..],
            (None, '"' | '\'') => quote = Some(c),
            (Some(open), _) if c == open => quote = None,
            _ => {}
        }
    }
    ""
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const HIDING: &[&str] = &[
        "a <!-- hidden --> b",
        "<!--\nhidden\n\nhidden\n-->",
        "<div>a<!-- hidden -->b<!-- hidden --></div>",
        "> <!-- hidden\n> hidden -->",
        "[//]: # (hidden)\n[//]: # (hidden)",
        "> [a]: hidden\n> 'hidden\n> hidden'\n> b",
        "- [hidden]: b\n  c",
        "![hidden](hidden.png \"hidden\")",
        "[a](b \"hidden\") [](hidden) [c](<hidden words>)",
        "a <b title='> hidden' hidden>c</b>",
        "<div\nhidden>a</div>",
        "<? hidden ?>",
        "```sh hidden\na\n```",
        "| a |\n|---|\n| b | hidden |",
        "[^a]: These words are hidden",
        "a&#xe0068;\u{e0069}\u{200b}",
    ];
    const SHOWN: &[&str] = &[
        "# Call `f(<!-- code -->)` in __init__.py, with *args and a Vec<String> where a < b",
        "1. one\n2. two\n   - é **three**\n\n> four\n\n---",
        "```\n<!-- code -->\n[a]: b\n\tc\n```",
        "See [the page](https://example.com/a) and <https://example.com/b>, or a[0].",
        "| a | b |\n|---|:-:|\n| c | d |",
        "<details>\n<summary>Log</summary>\n\nText\n</details>",
        "a[^1]\n\n[^1]: note",
    ];

    #[test]
    fn text_that_a_forge_shows_stays_as_it_was_typed() {
        for markdown in SHOWN {
            assert_eq!(visible_markdown(markdown), *markdown);
        }
        assert_eq!(visible_markdown("a\r\n\r\n- b\r\n"), "a\n\n- b\n");
        let with_definition = visible_markdown("[a][b]\n\n[b]: https://example.com");
        assert_eq!(with_definition.trim(), "[a](https://example.com)");
    }

    #[test]
    fn text_that_a_forge_hides_is_removed() {
        for markdown in HIDING {
            let kept = visible_markdown(&format!("before\n\n{markdown}\n\nafter"));
            let is_clean = !kept.contains("hidden") && kept.is_ascii();
            let has_rest = kept.starts_with("before\n") && kept.ends_with("after");
            assert!(is_clean && has_rest, "{markdown:?} became {kept:?}");
        }
        assert_eq!(visible_markdown("a\n\n<!-- hidden\n\nhidden"), "a\n\n");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn broken_markdown_leaves_no_invisible_character(
            pieces in prop::collection::vec(
                (prop::sample::select([HIDING, SHOWN].concat()), 0..40_usize, 0..40_usize),
                0..12,
            ),
        ) {
            let pieces = pieces.iter().flat_map(|&(text, skip, take)| text.chars().skip(skip).take(take));
            let kept = visible_markdown(&pieces.collect::<String>());
            prop_assert!(!kept.contains(text::is_invisible));
        }
    }
}
