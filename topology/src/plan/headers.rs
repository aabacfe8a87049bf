//! Reads the `headers` of an agent or of an MCP server.

use std::collections::BTreeMap;

use indexmap::IndexMap;

use super::toml_file::Text;
use super::{SettingsError, SettingsFile};
use crate::HeaderTemplate;

/// The gateway sets these headers itself. Another value could send a request elsewhere, or keep the
/// gateway from measuring a reply's cost.
const RESERVED: [&str; 9] = [
    "accept-encoding",
    "connection",
    "content-encoding",
    "content-length",
    "content-type",
    "host",
    "te",
    "transfer-encoding",
    "upgrade",
];
/// These headers hold keys. A plan is stored and shown, so their values have to come from
/// variables.
const CREDENTIALS: [&str; 5] = [
    "api-key",
    "authorization",
    "proxy-authorization",
    "x-api-key",
    "x-goog-api-key",
];

impl SettingsFile {
    pub(super) fn headers(
        &self,
        table: &IndexMap<Text, Text>,
    ) -> Result<BTreeMap<String, HeaderTemplate>, SettingsError> {
        let is_word = |text: &str, marks: &str| {
            !text.is_empty()
                && text
                    .chars()
                    .all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
        };
        let mut headers = BTreeMap::new();
        for (typed_name, typed_value) in table {
            let name = typed_name.get_ref().to_ascii_lowercase();
            let value = HeaderTemplate::new(typed_value.get_ref().clone());
            let refuse = |cause: String, fix: &str| Err(self.refuse(typed_name.span(), cause, fix));
            if !is_word(&name, "-_.") {
                return refuse(
                    "this is not a header's name".into(),
                    "use letters, digits and hyphens",
                );
            }
            if RESERVED.contains(&name.as_str()) {
                return refuse(
                    format!("the gateway sets the header `{name}` itself"),
                    "remove it",
                );
            }
            if !typed_value
                .get_ref()
                .chars()
                .all(|c| c == ' ' || c.is_ascii_graphic())
            {
                return refuse(
                    format!("the header `{name}` has a character that HTTP forbids"),
                    "use printable ASCII",
                );
            }
            if !value.variables().all(|variable| is_word(variable, "_")) {
                return refuse(
                    format!("the header `{name}` has a `${{` that names no variable"),
                    "write it as in \"${NAME}\"",
                );
            }
            if CREDENTIALS.contains(&name.as_str()) && value.variables().next().is_none() {
                return refuse(
                    format!("the header `{name}` holds a key, which would be stored with the plan"),
                    "take the value from a variable, as in \"Bearer ${NAME}\", or give an agent \
                     `api_key_env`",
                );
            }
            if headers.insert(name.clone(), value).is_some() {
                return refuse(
                    format!("the header `{name}` is given twice"),
                    "keep one of them",
                );
            }
        }
        Ok(headers)
    }
}
