//! Tests that drive a conversation event by event, with made-up replies and results.

use proptest::prelude::*;
use serde_json::json;

use super::*;
use crate::{CommitId, Digest, RepoPath, Snapshot, TreeId};

struct Harness {
    conversation: Conversation,
    texts: ArtifactTexts,
}

fn snapshot(name: u64) -> Snapshot {
    Snapshot {
        commit: CommitId::from_hex(name),
        tree: TreeId::from_hex(name),
    }
}

fn path(file: u8) -> RepoPath {
    RepoPath::from_bytes(format!("file-{file}"))
}

fn session_prompt(text: &str, package: Option<&str>, context_tokens: u32) -> SessionPrompt {
    SessionPrompt {
        agent: None,
        lessons: Vec::new(),
        task_id: Digest::of(text),
        package: package.map(Into::into),
        model: "m".into(),
        settings: AgentSettings {
            context_tokens,
            ..AgentSettings::default()
        },
        text: ArtifactRef::of(text),
        files: snapshot(0),
        carried: None,
    }
}

impl Harness {
    fn new(package: Option<&str>, context_tokens: u32) -> Self {
        let conversation = Conversation::new(&session_prompt("brief 0.", package, context_tokens));
        Self {
            conversation,
            texts: ArtifactTexts::from([(Digest::of("brief 0."), "brief 0.".into())]),
        }
    }

    fn store(&mut self, text: &str) -> ArtifactRef {
        self.texts.insert(Digest::of(text), text.into());
        ArtifactRef::of(text)
    }

    fn record(&mut self, events: impl IntoIterator<Item = AgentEvent>) {
        for event in events {
            self.conversation.apply(&event).unwrap();
        }
    }

    fn call(&mut self) -> (ModelRequest, ContextLayout) {
        let draft = self
            .conversation
            .draft(&[], || ChecksBlockingFinish {
                red: vec!["unit".into()],
                stale: vec![],
            })
            .unwrap();
        for text in &draft.written {
            self.store(text);
        }
        let prompt = draft.manifest.render(&self.texts).unwrap();
        let layout = self.conversation.layout(&draft, prompt.digest());
        self.record([AgentEvent::ContextBuilt(layout.clone())]);
        assert_eq!(*self.conversation.manifest(), draft.manifest);
        (prompt, layout)
    }

    fn reply(&mut self, text_bytes: usize, actions: usize) {
        let call = |id: usize| ToolCall {
            id: id.to_string(),
            tool: "inspect".into(),
            arguments: json!({}),
        };
        let reply = ModelReply {
            text: "x".repeat(text_bytes),
            calls: (0..actions).map(call).collect(),
            ..ModelReply::default()
        };
        let reply = self.store(&serde_json::to_string(&reply).unwrap());
        self.record([AgentEvent::ModelReplied { reply, actions }]);
    }

    /// The events of an action that shows a file, after writing it if `writes`.
    fn action(&mut self, file: u8, writes: bool, output: &str) -> Vec<AgentEvent> {
        let key = self.conversation.key();
        let output = self.store(output);
        let mut events = vec![
            AgentEvent::ActionProposed {
                key,
                action: "inspect".into(),
                fingerprint: output.digest,
            },
            AgentEvent::ActionValidated { key },
            AgentEvent::ActionAuthorized {
                key,
                writes: writes.then(|| path(file)),
            },
        ];
        if writes {
            events.push(AgentEvent::EffectIntended {
                key,
                before: None,
                after: Some(output.digest),
            });
            events.push(AgentEvent::EffectApplied {
                key,
                snapshot: snapshot(key),
            });
        }
        let source = ItemSource::File {
            path: path(file),
            content: output.digest,
            unseen_line: None,
        };
        events.push(AgentEvent::ActionObserved(ToolObservation {
            key,
            error: None,
            output,
            source,
            offer: None,
            conclusion: None,
        }));
        events
    }
}

fn about_to_write(package: Option<&str>) -> (Conversation, Vec<AgentEvent>) {
    let mut harness = Harness::new(package, 10_000);
    harness.call();
    harness.reply(0, 2);
    let events = harness.action(0, true, "written");
    (harness.conversation, events)
}

#[test]
fn no_step_of_a_write_can_be_skipped_or_taken_twice() {
    let (mut conversation, events) = about_to_write(Some("p"));
    for (due, event) in events.iter().enumerate() {
        for (_, other) in events.iter().enumerate().filter(|(index, _)| *index != due) {
            let before = conversation.clone();
            assert!(
                conversation.apply(other).is_err() && conversation == before,
                "{other:?} in place of {event:?}"
            );
        }
        conversation.apply(event).unwrap();
    }
    assert!(
        events
            .iter()
            .all(|again| conversation.apply(again).is_err())
    );
    assert_eq!(*conversation.files(), snapshot(1));
}

#[test]
fn a_denial_or_permission_to_read_allows_no_effect() {
    let denied = AgentEvent::ActionDenied {
        key: 1,
        code: ToolErrorCode::NotAllowed,
        violation: None,
    };
    for decision in [
        denied,
        AgentEvent::ActionAuthorized {
            key: 1,
            writes: None,
        },
    ] {
        let (mut conversation, events) = about_to_write(Some("p"));
        for event in events[..2].iter().chain([&decision]) {
            conversation.apply(event).unwrap();
        }
        assert!(
            events[2..5]
                .iter()
                .all(|event| conversation.apply(event).is_err())
        );
    }
}

#[test]
fn a_read_only_session_cannot_be_given_permission_to_write() {
    let (mut conversation, events) = about_to_write(None);
    assert_eq!(
        events
            .iter()
            .position(|event| conversation.apply(event).is_err()),
        Some(2)
    );
}

#[test]
fn compactions_are_rare_and_keep_the_prefix_unchanged_between_them() {
    let mut harness = Harness::new(Some("p"), 10_000);
    let mut compactions = 0;
    let mut longest = 0;
    for turn in 0..400 {
        let items = harness.conversation.manifest().items.len();
        let window = harness.conversation.window;
        let (_, layout) = harness.call();
        compactions += usize::from(layout.window != window);
        assert!(layout.window != window || layout.kept == items);
        longest = longest.max(harness.conversation.manifest().items.len());
        harness.reply(20, 1);
        let events = harness.action(0, turn % 2 == 0, &format!("{turn} {}", "x".repeat(500)));
        harness.record(events);
    }
    assert!(
        (1..40).contains(&compactions) && longest < 200,
        "{compactions} compactions, {longest} items"
    );
}

#[test]
fn reading_in_circles_is_stopped_even_where_each_result_pushes_the_others_out() {
    for (files, most_turns) in [(1, 6), (10, 35)] {
        let mut harness = Harness::new(Some("p"), 4000);
        let mut turns = 0;
        while harness.conversation.termination().is_none() {
            harness.call();
            harness.reply(0, 1);
            let events = harness.action(
                turns % files,
                false,
                &(turns % files).to_string().repeat(3000),
            );
            harness.record(events);
            turns += 1;
        }
        assert_eq!(
            (harness.conversation.termination(), turns),
            (Some(Termination::Repeating), most_turns)
        );
    }
}

/// A reply's length, and for each action its file, whether it writes, and the length of its result.
type Turn = (usize, Vec<(u8, bool, usize)>);

fn turn() -> impl Strategy<Value = Turn> {
    let bytes = || prop_oneof![8 => 0..600usize, 1 => 0..20_000usize];
    (
        bytes(),
        prop::collection::vec((0..3u8, any::<bool>(), bytes()), 1..5),
    )
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 24,
        rng_seed: prop::test_runner::RngSeed::Fixed(6),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn every_context_fits_has_its_prompt_and_only_grows_between_rewrites(
        turns in prop::collection::vec((turn(), prop::bool::weighted(0.1)), 1..40),
        budget in 2000..9000u32,
    ) {
        check_contexts(turns, budget);
    }
}

/// Returns all the text of a request, and asserts that every call in it has a result.
fn text_of(request: &ModelRequest) -> String {
    let mut text = request.instructions.clone() + &serde_json::to_string(&request.tools).unwrap();
    let mut open_calls = 0;
    assert!(matches!(request.messages[0], Message::User(_)));
    for message in &request.messages {
        assert_eq!(open_calls > 0, matches!(message, Message::Result { .. }));
        match message {
            Message::User(said) => text += said,
            Message::Model(reply) => {
                text += &reply.text;
                open_calls = reply.calls.len();
            }
            Message::Result { output, .. } => {
                text += output;
                open_calls -= 1;
            }
        }
    }
    assert_eq!(open_calls, 0);
    text
}

/// Plays the turns, each with whether its attempt is interrupted, and checks every request.
fn check_contexts(turns: Vec<(Turn, bool)>, budget: u32) {
    let mut harness = Harness::new(Some("p"), budget);
    let mut prompt = "brief 0.".to_owned();
    let mut versions = [0; 3];
    let mut last_messages = Vec::new();
    let mut last_window = ContextWindow::default();
    for (number, ((reply_bytes, actions), is_interrupted)) in (1..).zip(turns) {
        let (request, layout) = harness.call();
        let text = text_of(&request);
        assert!(text.contains(&prompt));
        assert!(text.len() <= layout.estimated_tokens * BYTES_PER_TOKEN);
        assert!(layout.estimated_tokens <= budget as usize);
        assert_eq!(
            text.contains("the cause: unit."),
            layout.window.recap.is_some()
        );
        if layout.window == last_window {
            assert!(request.messages.starts_with(&last_messages));
        } else {
            for (file, version) in versions.iter().enumerate() {
                let current = text.matches(&format!("<{file} v{version}>")).count();
                assert_eq!(text.matches(&format!("<{file} v")).count(), current);
            }
            for message in &request.messages {
                if let Message::Model(reply) = message {
                    assert!(reply.is_before_rewrite);
                }
            }
        }
        last_messages = request.messages;
        last_window = layout.window;

        harness.reply(reply_bytes, actions.len());
        for (file, writes, bytes) in actions.into_iter().skip(usize::from(is_interrupted)) {
            versions[file as usize] += usize::from(writes);
            let version = versions[file as usize];
            let output = format!("<{file} v{version}>{}", "x".repeat(bytes));
            let events = harness.action(file, writes, &output);
            harness.record(events);
        }
        if is_interrupted {
            prompt = format!("brief {number}.");
            versions[0] += 1;
            harness.store(&prompt);
            let next = SessionPrompt {
                carried: Some(vec![path(0)]),
                ..session_prompt(&prompt, Some("p"), budget)
            };
            harness.record([AgentEvent::AgentPrompted(next)]);
        }
    }
}
