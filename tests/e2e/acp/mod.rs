//! Agents that speak the Agent Client Protocol. The tests in this file use a scripted agent, which
//! can misbehave in ways that the real ones in `real_cli` do not.

mod real_cli;

use ropewalk_scripted_provider::{ScriptStep, ScriptedProvider};
use serde_json::json;

use crate::gateway::{CALL, KEY, assert_cost_matches_provider, route};
use crate::harness::{CommandOutput, Project, wait_until};

const ONE_PACKAGE: &str = r#"
    goal = "Greet"
    agent = "coder"
    checks.greets.run = "grep -q hello a.txt"
    packages = [{ id = "p", task = "Write a greeting", writes = ["a.txt"] }]
"#;

fn project() -> Project {
    Project::new(&[("agent.py", include_str!("scripted_agent.py"))])
}

/// Returns the settings of an agent that runs this Python code on each prompt.
fn agent(name: &str, code: &str) -> String {
    format!("agents.{name}.acp = '''exec python3 agent.py \"{code}\"'''\n")
}

fn one_attempt(project: &Project, code: &str) -> CommandOutput {
    let agent = agent("coder", code);
    project.run(&format!("limits.attempts = 1\n{agent}{ONE_PACKAGE}"))
}

fn full_log(project: &Project) -> String {
    project.ropewalk(&["log", "--full"]).exits(0).stdout
}

#[test]
fn an_agent_does_its_work_and_its_transcript_is_readable() {
    let project = project();
    let code = "say('I will ', 'greet.'); write('a.txt', 'hello'); update('a_later_kind')";
    let run = one_attempt(&project, code).exits(0);
    assert_eq!(project.file_at(&run.json()["commit"], "a.txt"), "hello");
    let log = project.ropewalk(&["log"]).exits(0);
    log.prints("I will greet.").prints("Write a.txt");
    assert!(!full_log(&project).contains("jsonrpc"));
    project.assert_nothing_is_left();
}

#[test]
fn a_turn_that_is_cut_off_or_breaks_the_protocol_fails_with_the_cause() {
    for (code, cause) in [
        (
            "reason = 'max_tokens'",
            "cut off with the stop reason `max_tokens`",
        ),
        (
            "reason = 'cancelled'",
            "cut off with the stop reason `cancelled`",
        ),
        ("sys.exit()", "exited with 0 before it had ended its turn"),
        (
            "print('Hi', flush=True); time.sleep(999)",
            "(it is not a JSON object): Hi",
        ),
        (
            "send(id=99, result=dict())",
            "it answers a request that was not sent",
        ),
        (
            "any(print('x' * 9999, end='') for _ in iter(int, 1))",
            "a line of more than 16 MiB",
        ),
        (
            "any(say('x' * 9999) for _ in iter(int, 1))",
            "a message of more than 4 MiB",
        ),
        (
            "any(send(id='x' * 9999, method='m') for _ in iter(int, 1))",
            "with requests",
        ),
    ] {
        let project = project();
        one_attempt(&project, &format!("write('a.txt', 'hello'); {code}")).exits(1);
        project.ropewalk(&["show"]).prints(cause);
        project.assert_nothing_is_left();
    }
}

#[test]
fn a_secret_is_redacted_even_if_it_is_split_between_chunks() {
    let project = project().with_env("MY_TOKEN", "a-made-up-secret-value");
    let code = "t = env['MY_TOKEN']; say(t[:9], t[9:]); print(t, flush=True)";
    let agent = agent("coder", code);
    let run = project.run(&format!("sandbox.env = ['MY_TOKEN']\n{agent}{ONE_PACKAGE}"));
    let shown = format!("{}{}", run.exits(1), full_log(&project));
    assert!(
        shown.contains("MY_TOKEN") && !shown.contains("a-made-up"),
        "{shown}"
    );
}

#[test]
fn a_secret_in_a_structured_tool_result_is_redacted() {
    let project = project().with_env("MY_TOKEN", "a-made-up\"secret\\value");
    let code = "update('tool_call', toolCallId='t', title='Show it', status='completed', \
        rawOutput=dict(stdout=[env['MY_TOKEN']])); write('a.txt', 'hello')";
    let agent = agent("coder", code);
    project
        .run(&format!("sandbox.env = ['MY_TOKEN']\n{agent}{ONE_PACKAGE}"))
        .exits(0);
    let log = full_log(&project);
    assert!(
        log.contains("stdout: [redacted MY_TOKEN]") && !log.contains("a-made-up"),
        "{log}"
    );
}

#[test]
fn a_sign_in_is_left_out_of_a_saved_conversation() {
    let code = "path = SESSIONS + '/oauth_creds.json'; was_kept = os.path.exists(path); \
        write(path, 'a-made-up-sign-in'); \
        write('a.txt', 'hello' if len(history) == 2 and not was_kept else 'no')";
    let agent = agent("coder", code);
    let plan = ONE_PACKAGE.replace("writes =", "checks = ['greets'], writes =");
    project()
        .run(&format!("limits.attempts = 2\n{agent}{plan}"))
        .exits(0);
}

#[test]
fn looking_for_progress_leaves_the_files_of_a_running_agent_as_they_are() {
    let project = project();
    let code = "write('a.txt', 'hello'); os.chmod('a.txt', 0); \
        [(update('tool_call', toolCallId=str(n), title='Look again', status='completed'), \
        time.sleep(0.2), os.stat('a.txt').st_mode & 0o777 and sys.exit()) for n in range(500)]";
    one_attempt(&project, code).exits(1);
    project.ropewalk(&["show"]).prints("no progress");
}

#[test]
fn repeated_calls_that_change_a_binary_file_are_progress() {
    let code = "[(write('a.txt', 'hello' + chr(0) * n), time.sleep(0.05)) for n in range(1, 15)]";
    one_attempt(&project(), code).exits(0);
}

#[test]
fn an_agent_can_take_every_role() {
    let project = project();
    project.write(
        "roles.py",
        r#"
role = env.get("ROPEWALK_ROLE", "worker")
say("This is not the answer.")
write("a.txt", "hello")
say({
    "worker": "Done.",
    "planner": '```toml\npackages = [{ id = "p", task = "Greet", writes = ["a.txt"] }]\n```',
    "manager": 'call = ["p"]' if "20 turns left" in prompt else "```toml\n```",
    "reviewer": "VERDICT: accept",
    "judge": "VERDICT: accept",
}[role])
"#,
    );
    project.commit(&[]);
    let agent = agent("coder", "exec(open('roles.py').read())");
    let consulted = || {
        let events = project.events_of_kind("consultation_ended");
        assert!(project.events_of_kind("answer_refused").is_empty());
        events.len()
    };

    let settings = "candidates = 2\nreviewer = 'coder'\njudge = 'coder'";
    project
        .run(&format!("{settings}\n{agent}{ONE_PACKAGE}"))
        .exits(0);
    assert_eq!(consulted(), 2);
    let settings = "topology = 'manager'\nmanager = 'coder'";
    project
        .run(&format!("{settings}\n{agent}{ONE_PACKAGE}"))
        .exits(0);
    assert!(consulted() >= 1);

    let settings = "agent = 'coder'\nchecks.greets.run = 'grep -q hello a.txt'";
    project.write("ropewalk.toml", format!("{settings}\n{agent}"));
    project.ropewalk(&["run", "--goal", "Greet"]).exits(0);
    assert_eq!(consulted(), 2);
}

#[test]
fn an_agent_with_a_provider_is_metered_by_the_gateway_and_not_by_its_own_account() {
    let upstream = ScriptedProvider::start([ScriptStep::Text("OK".into())]);
    let project = project().with_env("PROVIDER_KEY", KEY);
    project.commit(&[("call.sh", CALL)]);
    let code = "subprocess.run(['sh', 'call.sh'], check=True, capture_output=True); \
                update('usage_update', used=1, size=9, cost=dict(amount=3, currency='USD')); \
                write('a.txt', 'hello')";
    let settings = format!(
        "agents.coder = {{ acp = '''python3 agent.py \"{code}\"''', model = 'm-2', {} }}\n",
        route("anthropic", &upstream)
    );
    let run = project.run(&format!("{settings}{ONE_PACKAGE}")).exits(0);
    assert_eq!(upstream.billed().len(), 1);
    assert_cost_matches_provider(&run, &upstream);
    run.prints("does not offer the model m-2");

    project.write("ropewalk.toml", settings);
    project.ropewalk(&["trust"]).exits(0);
    let doctor = project.ropewalk(&["doctor", "--agents"]);
    doctor.exits(0).prints("coder: m answered, for $0.02");
}

#[test]
fn an_agent_that_reports_its_own_cost_is_cancelled_when_the_budget_is_spent() {
    let project = project();
    let code = "[update('usage_update', used=1, size=9, cost=dict(amount=n, currency='USD')) \
                for n in (1, 3)]; reason = wait_for_cancel()";
    let agent = agent("coder", code);
    let run = project
        .run(&format!("limits.usd = 2\n{agent}{ONE_PACKAGE}"))
        .exits(1);
    assert_eq!(run.json()["cost"]["usd_micros"], 3_000_000);
    assert_eq!(run.package("p")["reason"], "budget");
    assert!(full_log(&project).contains("I was cancelled"));
}

#[test]
fn the_doctor_says_why_a_command_is_not_an_agent() {
    let project = project();
    let settings = format!(
        "agents.missing.acp = 'no-such-agent'\nagents.chatty.acp = 'echo Welcome; sleep 999'\n{}",
        agent("good", "say('OK')")
    );
    project.write("ropewalk.toml", settings);
    let doctor = project.ropewalk(&["doctor", "--agents", "--json"]).exits(1);
    let agents = &doctor.json()["agents"];
    assert_eq!(agents[2], json!({ "name": "good", "status": "ok" }));
    doctor
        .prints("exited with 127 before it had answered `initialize`")
        .prints("no-such-agent: not found")
        .prints("malformed protocol message");
    project.assert_nothing_is_left();
}

#[test]
fn an_interrupted_agent_is_asked_to_cancel_and_is_stopped_if_it_does_not() {
    for (code, expected) in [
        ("reason = wait_for_cancel()", "I was cancelled"),
        ("time.sleep(999)", "it ignored `session/cancel`"),
    ] {
        let project = project();
        let agent = agent("coder", &format!("write('a.txt', 'hello'); {code}"));
        let run = project.start(&format!("{agent}{ONE_PACKAGE}"));
        wait_until("the edit", || full_log_has(&project, "tool: Write a.txt"));
        run.press_ctrl_c();
        run.wait().exits(130);
        assert!(full_log_has(&project, expected), "{}", full_log(&project));
        project.assert_nothing_is_left();
    }
}

#[test]
fn a_second_attempt_continues_the_session_and_is_charged_only_for_what_it_adds() {
    for (forget, prompts) in [("", "2"), ("yes", "1")] {
        let project = project();
        // With `forget`, the agent's files lack the session, so it refuses to load it.
        let code = format!(
            "update('usage_update', used=1, size=9, cost=dict(amount=len(history), currency='USD')); \
             is_last = env['ROPEWALK_ATTEMPT'] == '2'; \
             write('a.txt', 'hello ' * is_last + str(len(history))); \
             write('prompt.txt', prompt); \
             '{forget}' and os.rename(SESSIONS + '/' + session, SESSIONS + '/lost')"
        );
        let plan = ONE_PACKAGE.replace(
            r#"["a.txt"]"#,
            r#"["a.txt", "prompt.txt"], checks = ["greets"]"#,
        );
        let run = project
            .run(&format!("{}{plan}", agent("coder", &code)))
            .exits(0);
        let commit = &run.json()["commit"];
        assert_eq!(project.file_at(commit, "a.txt"), format!("hello {prompts}"));
        let has_task = project
            .file_at(commit, "prompt.txt")
            .contains("Write a greeting");
        assert_eq!(has_task, prompts == "1");
        assert_eq!(run.json()["cost"]["usd_micros"], 2_000_000);
        assert!(!full_log(&project).contains("This is a replay"));
    }
}

#[test]
fn a_message_cancels_the_turn_and_an_agent_that_ignores_that_fails_its_attempt() {
    for (wait, is_ignored) in [("wait_for_cancel()", false), ("time.sleep(999)", true)] {
        let project = project();
        let code = format!(
            "write('a.txt', 'hello %d' % len(history)); \
             reason = 'end_turn' if 'Use tabs' in prompt else {wait}"
        );
        let agent = agent("coder", &code);
        let run = project.start(&format!("limits.attempts = 1\n{agent}{ONE_PACKAGE}"));
        wait_until("the edit", || full_log_has(&project, "tool: Write a.txt"));
        project
            .ropewalk(&["tell", "--package", "p", "Use tabs"])
            .exits(0);
        // The message reopens a package that has failed, so the run is verified in both cases.
        let run = run.wait().exits(0);
        assert_eq!(project.file_at(&run.json()["commit"], "a.txt"), "hello 2");
        let failure = "attempt failed: the agent gave no result: it ignored `session/cancel`";
        assert_eq!(run.stderr.contains(failure), is_ignored, "{run}");
    }
}

fn full_log_has(project: &Project, text: &str) -> bool {
    project.ropewalk(&["log", "--full"]).stdout.contains(text)
}
