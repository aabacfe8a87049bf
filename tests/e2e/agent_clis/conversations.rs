//! Which conversation each launch continues, and what it is sent. The CLIs here are fakes.

use serde_json::{Value, json};

use super::plan;
use crate::harness::{Project, wait_until};
use crate::presets::{RESULT, with_fake_claude, with_fake_cli};

/// The start of a fake Claude Code. It appends its prompt to the file `$session`, and fails as the
/// real one does if it is to resume a session whose file is missing.
const KEEPS_A_SESSION: &str = r#"
id=$(cat /proc/sys/kernel/random/uuid); resumed=
for argument; do case $argument in --resume=*) id=${argument#*=}; resumed=yes;; esac; done
mkdir -p ~/.claude/projects/p; session=~/.claude/projects/p/$id.jsonl
[ -z "$resumed" ] || [ -s $session ] || { echo "No conversation found" >&2; exit 1; }
echo "$prompt" >> $session
echo '{"type":"system","subtype":"init","session_id":"'$id'"}'
echo '{"type":"assistant","message":{"model":"m","content":[]}}'
"#;
const WHOLE_PROMPT: &str = "one part of a larger change";
const SECRET: &str = "made-up-\"secret\"-value";

fn with_sessions(script: &str) -> Project {
    with_fake_claude(&format!("{KEEPS_A_SESSION}{script}\n{RESULT}"))
}

/// Returns the prompts in a copy of a session's file.
fn prompts(project: &Project, report: &Value, path: &str) -> Vec<String> {
    let session = project.file_at(&report["commit"], path);
    let prompts = session.split("Your brief:\n").skip(1);
    prompts.map(str::to_owned).collect()
}

#[test]
fn a_retry_is_sent_only_the_failure_even_if_it_is_the_same_as_before() {
    let project = with_sessions("cp $session a; [ $ROPEWALK_ATTEMPT != 3 ] || touch b");
    let plan = plan("", "echo b is $((6 * 7)) short; [ ! -e a ] || [ -e b ]");
    let run = project.run(&format!("limits.attempts = 3{plan}")).exits(0);
    let prompts = prompts(&project, &run.json(), "a");
    assert!(prompts.len() == 3 && prompts[0].contains(WHOLE_PROMPT));
    for prompt in &prompts[1..] {
        let titles: Vec<_> = prompt
            .lines()
            .filter(|line| line.starts_with("# "))
            .collect();
        assert_eq!(titles, ["# Your last attempt"]);
        assert!(prompt.contains("b is 42 short") && prompt.contains("Continue from them"));
    }
}

#[test]
fn a_conversation_that_is_lost_or_cannot_be_loaded_costs_no_attempt() {
    let script = "[ -e a ] || { touch a; sleep 1000; }; cp $session b";
    let refuses = r#"case $* in *--resume*) exit 1;; esac"#;
    for (before, statement) in [
        (refuses, "SELECT 1"),
        ("", "DELETE FROM artifacts WHERE hex(content) LIKE '1F8B%'"),
    ] {
        let project = with_fake_claude(&format!("{before}{KEEPS_A_SESSION}{script}\n{RESULT}"));
        let run = project.start(&format!("limits.attempts = 1{}", plan("", "true")));
        wait_for_sleep(&project);
        run.signal("INT");
        run.wait().exits(130);
        assert_eq!(project.events_of_kind("conversation_saved").len(), 1);
        project.sql(statement);

        let resumed = project.ropewalk(&["resume", "--json"]).exits(0);
        let resumed = resumed.prints("could not continue its saved conversation");
        let prompts = prompts(&project, &resumed.json(), "b");
        assert!(prompts.len() == 1 && prompts[0].contains(WHOLE_PROMPT));
    }
}

/// Waits until the fake CLI sleeps, and the supervisor has read what it printed before that.
fn wait_for_sleep(project: &Project) {
    wait_until("the CLI to sleep", || {
        project.processes().contains(&"sleep 1000".to_owned())
            && !project
                .sh("find ../state -name note-conversation || true")
                .is_empty()
    });
}

#[test]
fn a_conversation_outlasts_a_usage_limit_and_is_stored_without_secrets() {
    let limit = json!({
        "type": "result", "subtype": "success", "is_error": true, "api_error_status": 429,
        "result": "You've hit your usage limit",
    });
    let rejected = json!({"type": "rate_limit_event", "rate_limit_info": {"status": "rejected"}});
    let project = with_sessions(&format!(
        r#"[ -e a ] || {{
            touch a; echo "$CLAUDE_CODE_OAUTH_TOKEN" >> $session
            python3 -c 'import json, os; print(json.dumps([os.environ["API_KEY"]]))' >> $session
            cat <<'END'; exit 1
{rejected}
{limit}
END
        }}; cp $session b"#
    ))
    .with_env("CLAUDE_CODE_OAUTH_TOKEN", "made-up-sign-in-token")
    .with_env("API_KEY", SECRET);
    let plan = plan("sandbox.env = ['API_KEY']", "true")
        .replace(r#"base_url = "http://provider.invalid""#, "login = true");
    project.run(&plan).exits(3).prints("usage limit");

    let report = project.ropewalk(&["resume", "--json"]).exits(0).json();
    let prompts = prompts(&project, &report, "b");
    let redacted = "[redacted CLAUDE_CODE_OAUTH_TOKEN]\n[\"[redacted API_KEY]\"]\n";
    assert!(prompts[0].ends_with(redacted), "{prompts:?}");
    assert!(prompts.len() == 2 && !prompts[1].contains(WHOLE_PROMPT));
}

#[test]
fn each_message_is_sent_once_and_a_revision_continues_the_conversation() {
    let project = with_sessions(
        r#"echo '{"type":"assistant","message":{"content":[{"type":"text","text":"Yes."}]}}'
        grep -q 'Second words' $session || sleep 1000; cp $session a"#,
    );
    let run = project.start(&plan("", "true"));
    for (launches, message) in [(1, "First words"), (2, "Second words")] {
        project.wait_for_events(launches, "transcript");
        project
            .ropewalk(&["tell", "--package", "only", message])
            .exits(0);
    }
    run.wait().exits(0);
    let revision = project.ropewalk(&["revise", "--json", "--package", "only", "Third words"]);
    let prompts = prompts(&project, &revision.exits(0).json(), "a");
    let texts = [WHOLE_PROMPT, "First words", "Second words", "Third words"];
    assert_eq!(prompts.len(), texts.len());
    for (prompt, expected) in prompts.iter().zip(texts) {
        let found: Vec<_> = texts
            .into_iter()
            .filter(|text| prompt.contains(text))
            .collect();
        assert_eq!(found, [expected], "{prompt}");
    }
}

#[test]
fn packages_share_a_conversation_only_under_single() {
    let project = with_sessions("cat ~/.claude/projects/*/* > $ROPEWALK_PACKAGE");
    for (topology, count) in [("single", 2), ("pipeline", 1)] {
        let plan = format!(
            r#"
            goal = "Write two files"
            topology = "{topology}"
            agent = "coder"
            agents.coder = {{ preset = "claude", base_url = "http://provider.invalid" }}
            checks.any.run = "true"
            packages = [
                {{ id = "a", task = "The same words", writes = ["a"] }},
                {{ id = "b", task = "The same words", writes = ["b"] }},
            ]"#
        );
        let prompts = prompts(&project, &project.run(&plan).exits(0).json(), "b");
        assert_eq!(prompts.len(), count, "{topology}");
        let last = &prompts[count - 1];
        assert!(last.contains(r#"package "b""#) && last.contains("The same words"));
        assert_eq!(last.contains("Write two files"), count == 1, "{last}");
    }
}

#[test]
fn a_reviser_continues_the_chosen_candidates_conversation_and_a_reviewer_gets_none() {
    let project = with_sessions(
        r#"if [ "$ROPEWALK_ROLE" = reviewer ]; then
            [ $(cat ~/.claude/projects/*/* | grep -c '^Your brief:$') = 1 ] || exit 1
            text='{"type":"text","text":"Add b.\nVERDICT: reject"}'
            printf '{"type":"assistant","message":{"content":[%s]}}\n' "$text"
        elif [ -e a ]; then
            cat ~/.claude/projects/*/* > b
        else
            echo "I am candidate $ROPEWALK_CANDIDATE" | tee a >> $session
        fi"#,
    );
    let plan = plan("", "! grep -qs 1 a");
    let hidden = "checks.unseen = { run = 'true never-shown', hidden = true }";
    let plan = format!("candidates = 2\nreviewer = 'coder'\n{hidden}{plan}");
    let prompts = prompts(&project, &project.run(&plan).exits(0).json(), "b");
    assert_eq!(prompts.len(), 2);
    assert!(prompts[0].ends_with("I am candidate 2\n") && prompts[1].contains("Add b."));
    assert!(!prompts.concat().contains("never-shown"));
}

#[test]
fn a_conversation_past_the_limit_is_not_saved_and_the_run_says_so() {
    let project = with_sessions("touch a; truncate --size 33M $session");
    let run = project.run(&plan("", "true")).exits(0);
    run.prints("was not saved: its files are larger than 32 MiB");
    assert_eq!(project.events_of_kind("conversation_saved").len(), 0);
}

#[test]
fn a_signed_in_codex_is_not_charged_again_for_its_earlier_launches() {
    let project = with_fake_cli(
        "codex",
        r#"mkdir -p ~/.codex/sessions/1; session=~/.codex/sessions/1/rollout-t.jsonl
        echo >> a; usage='{"input_tokens":'$(wc -l < a)'000,"output_tokens":'$(wc -l < a)'00}'
        echo '{"payload":{"info":{"total_token_usage":'$usage'}}}' >> $session
        echo '{"type":"thread.started","thread_id":"t"}'
        echo '{"type":"item.completed","item":{"type":"agent_message","text":"Done."}}'
        echo '{"type":"turn.completed","usage":'$usage'}'"#,
    );
    project.write("../home/.codex/auth.json", "{}");
    let plan = plan("", "[ ! -e a ] || [ $(wc -l < a) = 3 ]")
        .replace(r#"base_url = "http://provider.invalid""#, "login = true")
        .replace("claude", "codex");
    let run = project.run(&format!("limits.attempts = 3{plan}")).exits(0);
    let cost = &run.json()["cost"];
    assert_eq!([&cost["input_tokens"], &cost["output_tokens"]], [3000, 300]);
}
