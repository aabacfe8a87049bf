//! Formats one scripted reply in each protocol. Text is streamed one word at a time.

use serde_json::{Value, json};

use crate::http::Request;
use crate::script::BilledTokens;

#[derive(Clone, Copy)]
pub enum Protocol {
    Messages,
    Responses,
    ChatCompletions,
    Gemini,
}

#[derive(Clone, Copy)]
pub enum Content<'a> {
    Text(&'a str),
    Tool(&'a str, &'a Value),
}

/// A reply as one JSON value, and as a stream of events.
pub struct Reply {
    pub whole: Value,
    pub events: Vec<Value>,
}

impl Protocol {
    pub fn for_path(path: &str) -> Option<Self> {
        let endings = [
            ("/messages", Self::Messages),
            ("/responses", Self::Responses),
            ("/chat/completions", Self::ChatCompletions),
            (":generateContent", Self::Gemini),
            (":streamGenerateContent", Self::Gemini),
        ];
        endings
            .into_iter()
            .find_map(|(ending, protocol)| path.ends_with(ending).then_some(protocol))
    }

    pub fn reply(
        self,
        request: &Request,
        number: usize,
        content: Content,
        bill: BilledTokens,
    ) -> Reply {
        match self {
            Self::Messages => messages(&request.body, number, content, bill),
            Self::Responses => responses(&request.body, number, content, bill),
            Self::ChatCompletions => chat_completions(&request.body, number, content, bill),
            Self::Gemini => gemini(content, bill),
        }
    }
}

/// The reply of an endpoint that bills nothing.
pub fn free_reply(path: &str) -> Option<Value> {
    match path.rsplit(['/', ':']).next()? {
        "count_tokens" | "input_tokens" => Some(json!({"input_tokens": 1000})),
        "countTokens" => Some(json!({"totalTokens": 1000})),
        "models" => Some(json!({"data": [], "models": []})),
        _ => None,
    }
}

/// Formats a server-sent event. A string, such as `[DONE]`, is sent without quotes.
pub fn format_event(event: &Value) -> String {
    match event["type"].as_str() {
        None if let Some(mark) = event.as_str() => format!("data: {mark}\n\n"),
        Some(name) => format!("event: {name}\ndata: {event}\n\n"),
        None => format!("data: {event}\n\n"),
    }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split_inclusive(' ')
}

fn messages(request_body: &Value, number: usize, content: Content, bill: BilledTokens) -> Reply {
    let tool = |name, input: &Value| {
        let id = format!("toolu_{number}");
        json!({"type": "tool_use", "id": id, "name": name, "input": input})
    };
    let (block, opening, deltas, stop): (_, _, Vec<_>, _) = match content {
        Content::Text(text) => (
            json!({"type": "text", "text": text}),
            json!({"type": "text", "text": ""}),
            words(text)
                .map(|word| json!({"type": "text_delta", "text": word}))
                .collect(),
            "end_turn",
        ),
        Content::Tool(name, arguments) => (
            tool(name, arguments),
            tool(name, &json!({})),
            vec![json!({"type": "input_json_delta", "partial_json": arguments.to_string()})],
            "tool_use",
        ),
    };
    let output = json!({
        "output_tokens": bill.output + bill.thinking,
        "output_tokens_details": {"thinking_tokens": bill.thinking},
    });
    let usage = json!({
        "input_tokens": bill.input,
        "cache_read_input_tokens": bill.cached,
        "output_tokens": 1,
    });
    let start = json!({
        "id": format!("msg_{number}"),
        "type": "message",
        "role": "assistant",
        "model": request_body["model"],
        "content": [],
        "stop_reason": null,
        "usage": usage,
    });
    let mut whole = start.clone();
    whole["content"] = json!([block]);
    whole["stop_reason"] = json!(stop);
    whole["usage"]
        .as_object_mut()
        .unwrap()
        .extend(output.as_object().unwrap().clone());

    let mut events = vec![
        json!({"type": "message_start", "message": start}),
        json!({"type": "content_block_start", "index": 0, "content_block": opening}),
    ];
    events.extend(
        deltas
            .iter()
            .map(|delta| json!({"type": "content_block_delta", "index": 0, "delta": delta})),
    );
    events.extend([
        json!({"type": "content_block_stop", "index": 0}),
        json!({"type": "message_delta", "delta": {"stop_reason": stop}, "usage": output}),
        json!({"type": "message_stop"}),
    ]);
    Reply { whole, events }
}

fn openai_usage(input_name: &str, output_name: &str, bill: BilledTokens) -> Value {
    let input = bill.input + bill.cached;
    let output = bill.output + bill.thinking;
    json!({
        input_name: input, format!("{input_name}_details"): {"cached_tokens": bill.cached},
        output_name: output, format!("{output_name}_details"): {"reasoning_tokens": bill.thinking},
        "total_tokens": input + output,
    })
}

fn responses(request_body: &Value, number: usize, content: Content, bill: BilledTokens) -> Reply {
    let id = format!("item_{number}");
    let (item, text) = match content {
        Content::Text(text) => {
            let parts = json!([{"type": "output_text", "text": text, "annotations": []}]);
            (
                json!({
                    "type": "message",
                    "id": id,
                    "role": "assistant",
                    "status": "completed",
                    "content": parts,
                }),
                text,
            )
        }
        Content::Tool(name, arguments) => {
            let mut call = json!({
                "type": "function_call",
                "id": id,
                "call_id": format!("call_{number}"),
                "name": name,
                "arguments": arguments.to_string(),
                "status": "completed",
            });
            if let Some((namespace, name)) = name.split_once('/') {
                call["namespace"] = json!(namespace);
                call["name"] = json!(name);
            }
            (call, "")
        }
    };
    let start = json!({
        "id": format!("resp_{number}"),
        "object": "response",
        "created_at": 1,
        "model": request_body["model"],
        "status": "in_progress",
        "output": [],
        "usage": null,
    });
    let mut whole = start.clone();
    whole["status"] = json!("completed");
    whole["output"] = json!([item]);
    whole["usage"] = openai_usage("input_tokens", "output_tokens", bill);

    let mut events = vec![
        json!({"type": "response.created", "response": start}),
        json!({"type": "response.output_item.added", "output_index": 0, "item": item}),
    ];
    events.extend(
        words(text).map(
            |word| json!({"type": "response.output_text.delta", "item_id": id, "delta": word}),
        ),
    );
    events.extend([
        json!({"type": "response.output_item.done", "output_index": 0, "item": item}),
        json!({"type": "response.completed", "response": whole}),
    ]);
    Reply { whole, events }
}

fn chat_completions(
    request_body: &Value,
    number: usize,
    content: Content,
    bill: BilledTokens,
) -> Reply {
    let (message, deltas, stop): (_, Vec<_>, _) = match content {
        Content::Text(text) => {
            let message = |text| json!({"role": "assistant", "content": text});
            (message(text), words(text).map(message).collect(), "stop")
        }
        Content::Tool(name, arguments) => {
            let function = json!({"name": name, "arguments": arguments.to_string()});
            let call = json!({
                "index": 0,
                "id": format!("call_{number}"),
                "type": "function",
                "function": function,
            });
            let message = json!({"role": "assistant", "content": null, "tool_calls": [call]});
            (message.clone(), vec![message], "tool_calls")
        }
    };
    let usage = openai_usage("prompt_tokens", "completion_tokens", bill);
    let part = |object: &str, choices: Value, usage: &Value| {
        json!({
            "id": format!("chat_{number}"),
            "object": object,
            "created": 1,
            "model": request_body["model"],
            "choices": choices,
            "usage": usage,
        })
    };
    let chunk = |choices, usage: &Value| part("chat.completion.chunk", choices, usage);
    let mut events: Vec<_> = deltas
        .iter()
        .map(|delta| chunk(json!([{"index": 0, "delta": delta}]), &Value::Null))
        .collect();
    events.push(chunk(
        json!([{"index": 0, "delta": {}, "finish_reason": stop}]),
        &Value::Null,
    ));
    if request_body["stream_options"]["include_usage"] == true {
        events.push(chunk(json!([]), &usage));
    }
    events.push("[DONE]".into());
    let whole = part(
        "chat.completion",
        json!([{"index": 0, "message": message, "finish_reason": stop}]),
        &usage,
    );
    Reply { whole, events }
}

fn gemini(content: Content, bill: BilledTokens) -> Reply {
    let prompt = bill.input + bill.cached;
    let partial_event = |part: Value| {
        json!({
            "candidates": [{"content": {"role": "model", "parts": [part]}}],
            "usageMetadata": {"promptTokenCount": prompt},
        })
    };
    let last_event = |part: Value| {
        let mut event = partial_event(part);
        event["candidates"][0]["finishReason"] = json!("STOP");
        event["usageMetadata"] = json!({
            "promptTokenCount": prompt,
            "cachedContentTokenCount": bill.cached,
            "candidatesTokenCount": bill.output,
            "thoughtsTokenCount": bill.thinking,
            "totalTokenCount": prompt + bill.output + bill.thinking,
        });
        event
    };
    let (whole, events): (_, Vec<_>) = match content {
        Content::Text(text) => {
            let events = words(text).map(|word| partial_event(json!({"text": word})));
            (
                last_event(json!({"text": text})),
                events.chain([last_event(json!({"text": ""}))]).collect(),
            )
        }
        Content::Tool(name, arguments) => {
            let whole = last_event(json!({"functionCall": {"name": name, "args": arguments}}));
            (whole.clone(), vec![whole])
        }
    };
    Reply { whole, events }
}
