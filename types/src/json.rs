//! Measures a JSON message from an agent's program before it is parsed.

/// The most values in one message. A parsed value takes far more memory than its text.
pub const MAX_VALUES: usize = 100_000;

/// Estimates the number of values in JSON text, by counting the separators outside its strings.
pub fn count_values(json: &[u8]) -> usize {
    let mut count = 0;
    let mut is_in_string = false;
    let mut bytes = json.iter();
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            b'"' => is_in_string = !is_in_string,
            b',' | b'[' | b'{' if !is_in_string => count += 1,
            _ => {}
        }
    }
    count
}
