//! Plays the agent's side of the protocol against the client, one message at a time.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use ropewalk_acp::{AcpClient, AcpError, AcpUpdate, EarlierSession, TurnRequest};
use ropewalk_types::TranscriptEntry;
use serde_json::{Value, json};

/// A client, and the request that it sent last.
struct Exchange {
    client: AcpClient,
    sent: Value,
}

impl Exchange {
    fn start(request: TurnRequest) -> Self {
        let mut client = AcpClient::new(request);
        let sent = serde_json::from_slice(&client.take_input()).unwrap();
        Self { client, sent }
    }

    /// Starts a turn, and takes it up to the prompt.
    fn prompted() -> Self {
        let mut exchange = Self::start(request());
        exchange.answer("initialize", json!({"protocolVersion": 1}));
        exchange.answer("session/new", json!({"sessionId": "s"}));
        exchange
    }

    fn send(&mut self, mut message: Value) -> Vec<AcpUpdate> {
        message["jsonrpc"] = "2.0".into();
        let updates = self.client.push_output(format!("{message}\n").as_bytes());
        if let Ok(sent) = serde_json::from_slice(&self.client.take_input()) {
            self.sent = sent;
        }
        updates
    }

    #[track_caller]
    fn answer(&mut self, method: &str, result: Value) -> Vec<AcpUpdate> {
        assert_eq!(self.sent["method"], method);
        self.send(json!({"id": self.sent["id"], "result": result}))
    }

    #[track_caller]
    fn refuse(&mut self, method: &str, code: i32) -> Vec<AcpUpdate> {
        assert_eq!(self.sent["method"], method);
        self.send(json!({"id": self.sent["id"], "error": {"code": code, "message": "No"}}))
    }

    fn update(&mut self, update: Value) -> Vec<AcpUpdate> {
        self.send(notification(update))
    }

    fn prompt_text(&self) -> &Value {
        &self.sent["params"]["prompt"][0]["text"]
    }
}

fn request() -> TurnRequest {
    TurnRequest {
        working_dir: "/work".into(),
        prompt: "The whole prompt".into(),
        ..TurnRequest::default()
    }
}

fn continuing() -> TurnRequest {
    let earlier = EarlierSession {
        id: "old".into(),
        prompt: "Go on".into(),
    };
    TurnRequest {
        earlier: Some(earlier),
        ..request()
    }
}

fn notification(update: Value) -> Value {
    let params = json!({"sessionId": "s", "update": update});
    json!({"jsonrpc": "2.0", "method": "session/update", "params": params})
}

fn chunk(text: &str) -> Value {
    json!({"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}})
}

#[test]
fn an_earlier_session_is_continued_in_the_way_that_the_agent_offers() {
    for (capabilities, method) in [
        (json!({"loadSession": true}), "session/load"),
        (
            json!({"sessionCapabilities": {"resume": {}}}),
            "session/resume",
        ),
    ] {
        let initialized = json!({"protocolVersion": 1, "agentCapabilities": capabilities});
        let mut exchange = Exchange::start(continuing());
        exchange.answer("initialize", initialized.clone());
        assert_eq!(exchange.sent["params"]["sessionId"], "old");
        assert_eq!(exchange.update(chunk("A replay")), []);
        exchange.answer(method, Value::Null);
        assert_eq!(exchange.prompt_text(), "Go on");

        let mut exchange = Exchange::start(continuing());
        exchange.answer("initialize", initialized);
        exchange.refuse(method, -32002);
        exchange.answer("session/new", json!({"sessionId": "s"}));
        assert_eq!(exchange.prompt_text(), "The whole prompt");
    }
    let mut exchange = Exchange::start(continuing());
    exchange.answer("initialize", json!({"protocolVersion": 1}));
    exchange.answer("session/new", json!({"sessionId": "s"}));
    assert_eq!(exchange.prompt_text(), "The whole prompt");
}

#[test]
fn an_api_key_is_the_only_way_to_authenticate_and_is_tried_once() {
    let methods = json!([{"id": "web", "name": "Log in"}, {"id": "key", "name": "Use an API key"}]);
    let mut exchange = Exchange::start(request());
    exchange.answer(
        "initialize",
        json!({"protocolVersion": 1, "authMethods": methods}),
    );
    exchange.refuse("session/new", -32000);
    assert_eq!(exchange.sent["params"]["methodId"], "key");
    exchange.answer("authenticate", json!({}));
    let error = AcpError::NotAuthenticated("No".into());
    assert_eq!(
        exchange.refuse("session/new", -32000),
        [AcpUpdate::Ended(Err(error))]
    );
}

#[test]
fn another_version_of_the_protocol_is_refused() {
    let updates = Exchange::start(request()).answer("initialize", json!({"protocolVersion": 2}));
    assert_eq!(
        updates,
        [AcpUpdate::Ended(Err(AcpError::UnsupportedVersion(2)))]
    );
}

#[test]
fn the_model_is_selected_under_its_own_provider() {
    let mut exchange = Exchange::start(TurnRequest {
        model: Some("m".into()),
        provider: Some("openai".into()),
        ..request()
    });
    exchange.answer("initialize", json!({"protocolVersion": 1}));
    let option = json!({
        "id": "llm", "name": "Model", "category": "model", "type": "select", "currentValue": "x",
        "options": [{"value": "other/m", "name": "M"}, {"value": "openai/m", "name": "M"}],
    });
    exchange.answer(
        "session/new",
        json!({"sessionId": "s", "configOptions": [option]}),
    );
    let expected = json!({"sessionId": "s", "configId": "llm", "value": "openai/m"});
    assert_eq!(exchange.sent["params"], expected);
    exchange.answer("session/set_config_option", json!({}));
    assert_eq!(exchange.prompt_text(), "The whole prompt");
}

#[test]
fn nothing_is_permitted_after_a_cancellation_and_no_other_request_is_served() {
    let mut exchange = Exchange::prompted();
    exchange.send(json!({"id": 7, "method": "fs/read_text_file", "params": {"path": "/a"}}));
    assert_eq!(exchange.sent["error"]["code"], -32601);

    assert!(exchange.client.cancel());
    let cancel: Value = serde_json::from_slice(&exchange.client.take_input()).unwrap();
    assert_eq!(cancel["method"], "session/cancel");
    let options = json!([{"optionId": "yes", "name": "Yes", "kind": "allow_once"}]);
    let params = json!({"sessionId": "s", "toolCall": {"toolCallId": "t"}, "options": options});
    exchange.send(json!({"id": 8, "method": "session/request_permission", "params": params}));
    assert_eq!(
        exchange.sent["result"],
        json!({"outcome": {"outcome": "cancelled"}})
    );
}

#[test]
fn a_tool_call_is_reported_once_when_its_arguments_are_known() {
    let mut exchange = Exchange::prompted();
    let update = |status: &str, input: Value| {
        json!({
            "sessionUpdate": "tool_call_update", "toolCallId": "t", "title": "bash",
            "kind": "execute", "status": status, "rawInput": input, "rawOutput": "no such file",
        })
    };
    assert_eq!(exchange.update(update("pending", json!({}))), []);
    let call = TranscriptEntry::ToolCall {
        id: "t".into(),
        tool: "execute".into(),
        title: "bash cat a".into(),
    };
    let running = update("in_progress", json!({"command": "cat a"}));
    assert_eq!(exchange.update(running.clone()), [AcpUpdate::Entry(call)]);
    assert_eq!(exchange.update(running), []);
    let result = TranscriptEntry::ToolResult {
        id: "t".into(),
        is_error: true,
        text: "no such file".into(),
    };
    assert_eq!(
        exchange.update(update("failed", Value::Null)),
        [AcpUpdate::Entry(result)]
    );
}

#[test]
fn a_message_that_would_take_far_more_memory_than_its_text_is_refused() {
    let mut exchange = Exchange::prompted();
    let commas = exchange.update(chunk(&"\",".repeat(200_000)));
    assert!(matches!(commas[..], [AcpUpdate::MessageChunk(_)]));
    let values = exchange.send(json!({"method": "other", "params": vec![0; 200_000]}));
    assert!(matches!(
        values[..],
        [AcpUpdate::Ended(Err(AcpError::Malformed { .. }))]
    ));
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_answer_does_not_depend_on_how_the_output_is_split(
        pieces in prop::collection::vec("[a-zé\"\\\\][ a-z€\n]{0,9}", 1..6),
        size in 1_usize..200,
    ) {
        let mut exchange = Exchange::prompted();
        let call = json!({"sessionUpdate": "tool_call", "toolCallId": "t", "title": "Read"});
        let updates = [chunk("Not the answer"), call].into_iter();
        let updates = updates.chain(pieces.iter().map(|piece| chunk(piece)));
        let mut output: String = updates.map(|update| format!("{}\r\n", notification(update))).collect();
        let result = json!({"stopReason": "end_turn"});
        output += &json!({"jsonrpc": "2.0", "id": exchange.sent["id"], "result": result}).to_string();
        for bytes in output.as_bytes().chunks(size) {
            exchange.client.push_output(bytes);
        }
        prop_assert_eq!(exchange.client.finish_output(), [AcpUpdate::Ended(Ok(pieces.concat()))]);
    }
}
