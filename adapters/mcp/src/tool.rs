//! A tool and its result, and their conversions from and to the protocol's types.

use rmcp::model::{CallToolResult, ContentBlock, Implementation, ResourceContents, Tool};
use serde_json::{Map, Value};

/// What a model is told about a tool.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ToolDescription {
    /// The name by which the tool is called.
    pub name: String,
    /// What the tool does.
    pub description: String,
    /// The JSON Schema of the arguments.
    pub schema: Map<String, Value>,
}

/// The result of calling a tool.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ToolReply {
    /// The result, or the reason why there is none.
    pub text: String,
    /// Whether the call failed.
    pub is_error: bool,
}

/// How Ropewalk introduces itself to the other side.
pub(crate) fn own_identity() -> Implementation {
    Implementation::new("ropewalk", env!("CARGO_PKG_VERSION"))
}

impl From<Tool> for ToolDescription {
    fn from(tool: Tool) -> Self {
        Self {
            name: tool.name.into_owned(),
            description: tool.description.unwrap_or_default().into_owned(),
            schema: as_plain_object(tool.input_schema.as_ref().clone()),
        }
    }
}

/// Providers reject a whole request if the top level of one schema is not an object with
/// properties, or if it has alternatives. The properties of alternatives therefore become optional
/// properties of the object. The server still validates each call against its own schema.
fn as_plain_object(mut schema: Map<String, Value>) -> Map<String, Value> {
    let properties_of = |value: Option<&Value>| value?.as_object().cloned();
    let mut properties = properties_of(schema.get("properties")).unwrap_or_default();
    for keyword in ["allOf", "anyOf", "oneOf"] {
        let Some(Value::Array(alternatives)) = schema.remove(keyword) else {
            continue;
        };
        let others = alternatives.iter();
        let others = others.filter_map(|alternative| properties_of(alternative.get("properties")));
        for (name, property) in others.flatten() {
            // If alternatives disagree about a property, it may have any value.
            let known = properties.entry(name).or_insert(property.clone());
            if *known != property {
                *known = Map::new().into();
            }
        }
    }
    schema.insert("type".into(), "object".into());
    schema.insert("properties".into(), properties.into());
    schema
}

impl From<ToolDescription> for Tool {
    fn from(tool: ToolDescription) -> Self {
        Self::new(tool.name, tool.description, tool.schema)
    }
}

impl From<CallToolResult> for ToolReply {
    fn from(result: CallToolResult) -> Self {
        let mut parts: Vec<String> = result.content.into_iter().map(text_of).collect();
        // A server that has a structured result should repeat it as text, but need not.
        if parts.is_empty() {
            parts.extend(result.structured_content.map(|value| value.to_string()));
        }
        Self {
            text: parts.join("\n"),
            is_error: result.is_error == Some(true),
        }
    }
}

impl From<ToolReply> for CallToolResult {
    fn from(reply: ToolReply) -> Self {
        let content = vec![ContentBlock::text(reply.text)];
        if reply.is_error {
            Self::error(content)
        } else {
            Self::success(content)
        }
    }
}

/// Anything that is not text is left out, because it could not be searched for secrets.
fn text_of(block: ContentBlock) -> String {
    const NOT_TEXT: &str = "[A part that is not text was left out.]";
    match block {
        ContentBlock::Text(content) => content.text,
        ContentBlock::Resource(embedded) => match embedded.resource {
            ResourceContents::TextResourceContents { uri, text, .. } => format!("{uri}:\n{text}"),
            _ => NOT_TEXT.to_owned(),
        },
        ContentBlock::ResourceLink(link) => link.uri,
        _ => NOT_TEXT.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn reply_to(result: Value) -> ToolReply {
        let result: CallToolResult = serde_json::from_value(result).unwrap();
        result.into()
    }

    #[test]
    fn a_schema_becomes_an_object_without_alternatives() {
        let plain =
            |schema: Value| Value::from(as_plain_object(schema.as_object().unwrap().clone()));
        assert_eq!(
            plain(json!({})),
            json!({"type": "object", "properties": {}})
        );
        let either = json!({"oneOf": [
            {"properties": {"by": {"const": "id"}, "id": {"type": "integer"}}, "required": ["id"]},
            {"properties": {"by": {"const": "name"}, "name": {"type": "string"}}},
        ]});
        let merged = json!({"by": {}, "id": {"type": "integer"}, "name": {"type": "string"}});
        assert_eq!(
            plain(either),
            json!({"type": "object", "properties": merged})
        );
    }

    #[test]
    fn a_result_becomes_text() {
        let mixed = reply_to(json!({"isError": true, "content": [
            {"type": "text", "text": "one"},
            {"type": "image", "data": "AAAA", "mimeType": "image/png"},
            {"type": "resource", "resource": {"uri": "doc://a", "text": "two"}},
        ]}));
        let text = "one\n[A part that is not text was left out.]\ndoc://a:\ntwo";
        assert_eq!((mixed.text.as_str(), mixed.is_error), (text, true));
        let structured = reply_to(json!({"content": [], "structuredContent": {"n": 1}}));
        assert_eq!(structured.text, r#"{"n":1}"#);
    }
}
