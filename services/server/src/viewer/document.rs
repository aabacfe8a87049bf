//! Serializes JSON for the page.

use std::io::{self, Write};

use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use ropewalk_render::escape_control;
use serde::Serialize;
use serde_json::ser::{CharEscape, CompactFormatter, Formatter, Serializer};

/// JSON in which every string has gone through [`escape_control`], so that the page can show any
/// of the strings as it is.
pub struct EscapedJson(pub String);

impl EscapedJson {
    pub fn new(value: &impl Serialize) -> Self {
        let mut json = Serializer::with_formatter(Vec::new(), EscapingFormatter);
        value
            .serialize(&mut json)
            .expect("Ropewalk's own values are valid JSON");
        Self(String::from_utf8(json.into_inner()).expect("JSON is UTF-8"))
    }
}

impl IntoResponse for EscapedJson {
    fn into_response(self) -> Response {
        ([(CONTENT_TYPE, "application/json")], self.0).into_response()
    }
}

/// A JSON formatter that replaces control characters with visible symbols.
struct EscapingFormatter;

impl Formatter for EscapingFormatter {
    fn write_string_fragment<W: Write + ?Sized>(
        &mut self,
        json: &mut W,
        text: &str,
    ) -> io::Result<()> {
        json.write_all(escape_control(text).as_bytes())
    }

    fn write_char_escape<W: Write + ?Sized>(
        &mut self,
        json: &mut W,
        escape: CharEscape,
    ) -> io::Result<()> {
        let control = match escape {
            CharEscape::Backspace => '\u{8}',
            CharEscape::FormFeed => '\u{c}',
            CharEscape::CarriageReturn => '\r',
            CharEscape::AsciiControl(byte) => char::from(byte),
            harmless => return CompactFormatter.write_char_escape(json, harmless),
        };
        self.write_string_fragment(json, control.encode_utf8(&mut [0; 4]))
    }
}
