//! Traces, as an OpenTelemetry collector receives them.

mod collector;

use std::collections::HashSet;
use std::net::TcpListener;

use opentelemetry_proto::tonic::trace::v1::Span;
use opentelemetry_proto::tonic::trace::v1::span::SpanKind;
use opentelemetry_proto::tonic::trace::v1::status::StatusCode;
use ropewalk_scripted_provider::{ScriptStep, ScriptedProvider};
use serde_json::{Value, json};

use self::collector::{Collector, attribute};
use crate::harness::{Project, wait_until};

const ENDPOINT: &str = "OTEL_EXPORTER_OTLP_ENDPOINT";
const SECRET: &str = "dummy-secret-0123456789";

/// The agent waits for the flag file, and fails if it can see the collector's settings.
const PLAN: &str = r#"
goal = "Write a file"
sandbox.reads = ["{flag}"]
checks.there.run = "test -f a"

[[packages]]
id = "a"
writes = ["a"]
command = "until [ -s {flag} ]; do sleep 0.05; done; ! env | grep OTEL_ && touch a"
"#;

fn traced_by(collector: &Collector) -> Project {
    Project::new(&[("p.txt", "CONTENT-of-file 1\n")]).with_env(ENDPOINT, &collector.url)
}

/// Runs the built-in agent and returns the report. Every text from the user or the model contains
/// `CONTENT`, so that a test can search the spans for it.
fn run_built_in_agent(project: Project) -> Value {
    let model = ScriptedProvider::start([
        ScriptStep::tool("CONTENT-of-name", json!({})),
        ScriptStep::tool("inspect", json!({"path": "p.txt"})),
        ScriptStep::tool("edit", json!({"path": "p.txt", "old": "1", "new": "2"})),
        ScriptStep::tool("run_check", json!({"id": "two"})),
        ScriptStep::tool("finish", json!({"summary": "CONTENT-of-summary"})),
    ]);
    let plan = format!(
        "goal = 'CONTENT-of-goal'\nagent = 'coder'\nsandbox.env = ['A_TOKEN']\n\
         checks.two.run = 'echo CONTENT-of-output $A_TOKEN; grep -q 2 p.txt'\n\
         checks.held = {{ run = 'echo HIDDEN', hidden = true }}\n\
         packages = [{{ id = 'p', task = 'CONTENT-of-task', writes = ['p.txt'] }}]\n\
         [agents.coder]\nprovider = 'anthropic'\nmodel = 'm'\nbase_url = '{}'\n\
         api_key_env = 'TEST_KEY'\n\
         price = {{ input = 10.0, output = 200.0 }}\n",
        model.url()
    );
    project
        .with_env("TEST_KEY", "dummy-key")
        .with_env("A_TOKEN", SECRET)
        .run(&plan)
        .exits(0)
        .json()
}

#[track_caller]
fn named<'a>(spans: &'a [Span], name: &str) -> &'a Span {
    spans
        .iter()
        .find(|span| span.name == name)
        .unwrap_or_else(|| panic!("no {name} in {:?}", paths(spans)))
}

/// Returns each span's name, preceded by the names of its ancestors. Panics if an ancestor is
/// missing.
fn paths(spans: &[Span]) -> Vec<String> {
    fn path(span: &Span, spans: &[Span]) -> String {
        if span.parent_span_id.is_empty() {
            return span.name.clone();
        }
        let parent = spans
            .iter()
            .find(|parent| parent.span_id == span.parent_span_id);
        format!("{} > {}", path(parent.expect("a parent"), spans), span.name)
    }
    spans.iter().map(|span| path(span, spans)).collect()
}

#[track_caller]
fn assert_one_trace(spans: &[Span], run: &Value) {
    let hex = |bytes: &[u8]| {
        bytes
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .collect::<String>()
    };
    assert!(
        spans
            .iter()
            .all(|span| hex(&span.trace_id) == *run && span.span_id.len() == 8)
    );
    assert!(
        spans
            .iter()
            .all(|span| span.start_time_unix_nano <= span.end_time_unix_nano)
    );
    assert_eq!(
        spans
            .iter()
            .map(|span| &span.span_id)
            .collect::<HashSet<_>>()
            .len(),
        spans.len()
    );
    assert_eq!(
        paths(spans)
            .iter()
            .filter(|path| !path.contains('>'))
            .count(),
        1
    );
}

#[test]
fn a_run_arrives_as_nested_spans_with_its_cost_and_without_message_content() {
    let collector = Collector::start();
    let report = run_built_in_agent(traced_by(&collector));
    let spans = collector.spans_after(1);
    assert_one_trace(&spans, &report["run"]);
    let head = collector.requests().remove(0).head;
    assert!(
        head.starts_with("post /v1/traces ") && head.contains("type: application/x-protobuf"),
        "{head}"
    );
    for path in [
        "session worker/p > invoke_agent coder > chat m",
        "session worker/p > invoke_agent coder > execute_tool edit",
        "session worker/p > invoke_agent coder > execute_tool run_check > check two",
        "session gate > check held",
    ] {
        let paths = paths(&spans);
        assert!(
            paths.contains(&format!("invoke_workflow ropewalk > {path}")),
            "no {path} in {paths:#?}"
        );
    }

    let call = named(&spans, "chat m");
    assert_eq!(call.kind(), SpanKind::Client);
    for (key, value) in [
        ("gen_ai.operation.name", json!("chat")),
        ("gen_ai.provider.name", json!("anthropic")),
        ("gen_ai.request.model", json!("m")),
        (
            "gen_ai.conversation.id",
            report["packages"][0]["session"].clone(),
        ),
        ("gen_ai.usage.input_tokens", json!(1000)),
        ("gen_ai.usage.output_tokens", json!(50)),
    ] {
        assert_eq!(attribute(&call.attributes, key), value, "{key}");
    }
    for name in [
        "chat m",
        "invoke_agent coder",
        "session worker/p",
        "invoke_workflow ropewalk",
    ] {
        let cost = |span: &Span| {
            attribute(&span.attributes, "ropewalk.cost.usd_micros")
                .as_u64()
                .unwrap()
        };
        let sum: u64 = spans
            .iter()
            .filter(|span| span.name == name)
            .map(cost)
            .sum();
        assert_eq!(sum, report["cost"]["usd_micros"], "{name}");
    }
    let unknown = named(&spans, "execute_tool unknown");
    assert_eq!(unknown.status.as_ref().unwrap().code(), StatusCode::Error);
    assert_eq!(attribute(&unknown.attributes, "error.type"), "unknown_tool");
    let root = named(&spans, "invoke_workflow ropewalk");
    assert_eq!(attribute(&root.attributes, "ropewalk.verdict"), "verified");
    assert!(!format!("{spans:?}").contains("CONTENT"));
}

#[test]
fn content_is_sent_when_asked_for_but_never_a_secret_or_a_hidden_check() {
    let collector = Collector::start();
    let capture = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT";
    run_built_in_agent(traced_by(&collector).with_env(capture, "true"));
    let spans = collector.spans_after(1);
    let text = |name, key| {
        attribute(&named(&spans, name).attributes, key)
            .as_str()
            .unwrap()
            .to_owned()
    };
    let message = |key| {
        let messages: Value = serde_json::from_str(&text("invoke_agent coder", key)).unwrap();
        messages[0]["parts"][0]["content"]
            .as_str()
            .unwrap()
            .to_owned()
    };
    assert!(message("gen_ai.input.messages").contains("CONTENT-of-task"));
    assert!(message("gen_ai.output.messages").contains("CONTENT-of-summary"));
    assert!(
        text("execute_tool run_check", "gen_ai.tool.call.result").contains("[redacted A_TOKEN]")
    );
    assert!(
        [SECRET, "HIDDEN"]
            .iter()
            .all(|text| !format!("{spans:?}").contains(text))
    );
}

#[test]
fn the_messages_and_tool_calls_that_a_program_reports_become_spans() {
    let plan = r#"
        goal = "Greet"
        agent = "coder"
        checks.ok.run = "true"
        packages = [{ id = "p", task = "Greet", writes = ["a.txt"] }]
        agents.coder.acp = """exec python3 agent.py "say('CONTENT-of-', 'message'); \
            write('a.txt', 'hello'); update('tool_call', toolCallId='t', title='CONTENT-of-call', \
            name='execute', status='failed', rawOutput='CONTENT-of-result')" """
    "#;
    for has_content in [false, true] {
        let collector = Collector::start();
        let capture = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT";
        let project = Project::new(&[("agent.py", include_str!("../acp/scripted_agent.py"))])
            .with_env(ENDPOINT, &collector.url)
            .with_env(capture, if has_content { "true" } else { "false" });
        let report = project.run(plan).exits(0).json();
        let spans = collector.spans_after(1);
        assert_one_trace(&spans, &report["run"]);
        let agent = named(&spans, "invoke_agent coder");
        for name in ["message", "execute_tool edit", "execute_tool execute"] {
            assert_eq!(named(&spans, name).parent_span_id, agent.span_id, "{name}");
        }
        let failed = named(&spans, "execute_tool execute");
        assert_eq!(attribute(&failed.attributes, "error.type"), "failed");
        for (span, text) in [
            (named(&spans, "message"), "CONTENT-of-message"),
            (failed, "CONTENT-of-call"),
            (failed, "CONTENT-of-result"),
        ] {
            assert_eq!(format!("{span:?}").contains(text), has_content, "{text}");
        }
    }
}

#[test]
fn the_standard_variables_set_the_path_the_headers_the_encoding_and_the_resource() {
    let collector = Collector::start();
    let project = Project::new(&[])
        .with_env(
            "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT",
            &format!("{}/mine\r", collector.url),
        )
        .with_env("OTEL_EXPORTER_OTLP_TRACES_HEADERS", "")
        .with_env(
            "OTEL_EXPORTER_OTLP_HEADERS",
            "authorization=Bearer%20dummy,team=a",
        )
        .with_env("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json")
        .with_env("OTEL_SERVICE_NAME", "agents")
        .with_env(
            "OTEL_RESOURCE_ATTRIBUTES",
            "service.name=other,host.name=here",
        );
    project.write_flag();
    let report = project.run(PLAN).exits(0).json();
    assert_one_trace(&collector.spans_after(1), &report["run"]);
    let request = collector.requests().remove(0);
    for part in [
        "post /mine ",
        "authorization: bearer dummy",
        "team: a",
        "content-type: application/json",
    ] {
        assert!(request.head.contains(part), "{}", request.head);
    }
    let resource = &request.export.resource_spans[0]
        .resource
        .as_ref()
        .unwrap()
        .attributes;
    assert_eq!(
        ["service.name", "host.name"].map(|key| attribute(resource, key)),
        ["agents", "here"]
    );
    project.assert_nothing_is_left();
}

#[test]
fn a_resumed_run_continues_its_trace_and_sends_no_span_twice() {
    for signal in ["INT", "KILL"] {
        let collector = Collector::start();
        let project = traced_by(&collector);
        let run = project.start(PLAN);
        project.wait_for_events(1, "attempt_started");
        wait_until("the first span", || !collector.requests().is_empty());
        run.signal(signal);
        run.wait();
        project.assert_nothing_is_left();
        project.write_flag();
        let report = project.ropewalk(&["resume", "--json"]).exits(0).json();
        let spans = collector.spans_after(2);
        assert_one_trace(&spans, &report["run"]);
        let agents = spans
            .iter()
            .filter(|span| span.name == "invoke_agent command");
        let errors: Vec<_> = agents
            .map(|span| attribute(&span.attributes, "error.type"))
            .collect();
        assert_eq!(errors, [json!("interrupted"), Value::Null], "{signal}");
    }
}

#[test]
fn each_trial_of_an_experiment_and_each_run_of_a_daemon_is_a_trace() {
    let collector = Collector::start();
    let project = traced_by(&collector);
    project.write_flag();
    let plan = project.write_plan(PLAN);
    let arms = "arms = [{ name = 'plain' }, { name = 'once', limits.attempts = 1 }]";
    project.write(
        "../experiment.toml",
        format!("plans = ['plan.toml']\ntrials = 1\n{arms}"),
    );
    project
        .ropewalk(&["experiment", "../experiment.toml"])
        .exits(0);
    let spans = collector.spans_after(2);
    let arms: HashSet<_> = spans
        .iter()
        .map(|span| attribute(&span.attributes, "ropewalk.arm"))
        .collect();
    assert_eq!(arms, [json!("plain"), json!("once"), Value::Null].into());

    let submitted = project
        .ropewalk(&["submit", plan, "--json"])
        .exits(0)
        .json();
    let _daemon = project.spawn(&["serve", "--listen", "127.0.0.1:0"]);
    assert_one_trace(&collector.spans_after(3)[spans.len()..], &submitted["run"]);
}

#[test]
fn a_run_ends_without_an_answer_from_the_collector_which_still_gets_the_whole_trace() {
    let collector = Collector::start();
    let silence = collector.status.write().unwrap();
    let project = traced_by(&collector).with_env("OTEL_EXPORTER_OTLP_TIMEOUT", "3600000");
    project.write_flag();
    // `cat` ends only when no process holds the pipe, which shows that the exporter does not keep
    // it open.
    let report = project
        .spawn_sh(&format!(
            "$ROPEWALK run --json {} 2>&1 | cat",
            project.write_plan(PLAN)
        ))
        .wait();
    report.exits(0).prints(r#""verdict": "verified""#);
    drop(silence);
    assert!(
        paths(&collector.spans_after(1))
            .iter()
            .any(|path| path.ends_with("check there"))
    );
    project.assert_nothing_is_left();
}

#[test]
fn a_broken_or_misconfigured_collector_causes_one_note_and_does_not_affect_the_run() {
    let hanging = Collector::start();
    let refusing = Collector::start();
    let _silence = hanging.status.write().unwrap();
    *refusing.status.write().unwrap() = 401;
    let closing = TcpListener::bind("127.0.0.1:0").unwrap();
    let closing_url = format!("http://{}", closing.local_addr().unwrap());
    std::thread::spawn(move || closing.incoming().for_each(drop));
    for (project, cause) in [
        (
            traced_by(&hanging).with_env("OTEL_EXPORTER_OTLP_TIMEOUT", "50"),
            "network error",
        ),
        (traced_by(&refusing), "status code: 401"),
        (
            Project::new(&[]).with_env(ENDPOINT, &closing_url),
            "network error",
        ),
        (Project::new(&[]).with_env(ENDPOINT, "not a URL"), ENDPOINT),
        (
            traced_by(&refusing).with_env("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc"),
            "use http/protobuf",
        ),
    ] {
        let run = project.start(PLAN);
        wait_until(cause, || run.stderr().contains(cause));
        project.write_flag();
        assert_eq!(
            run.wait()
                .exits(0)
                .stderr
                .matches("OpenTelemetry collector")
                .count(),
            1
        );
        project.assert_nothing_is_left();
    }
}
