//! The live view of a run: the output and the edits of running agents, and the controls that steer
//! them. The scenes are in `page/tests/scenes/live.js`.

use ropewalk_scripted_provider::{ScriptStep, ScriptedProvider, StreamLatch};
use serde_json::json;

use super::browser::{MARKUP, has_browser, run_scenario};
use super::{Ui, built_in_plan};
use crate::harness::{Project, wait_until};

/// `talker` prints and edits, does so again once the flag is written, and finishes only when its
/// prompt has the user's message. Its colour code arrives in two parts. `sleeper` never finishes.
const TWO_AGENTS: &str = r#"
goal = "Two agents"
limits.jobs = 4
sandbox = { reads = ["{flag}"], env = ["SOME_TOKEN"] }
checks.ok.run = "true"
[[packages]]
id = "talker"
writes = ["notes"]
command = '''
if grep 'Use tabs' >/dev/null; then echo tabs >> notes; exit; fi
seq -f 'early line %g' 100
echo "$SOME_TOKEN" '{markup}'
echo '{markup}' > notes
echo first edit >> notes
printf 'half\033[3'
until [ -s {flag} ]; do sleep 0.05; done
printf '1m red\033[0m\n'
echo second edit >> notes
sleep 1000'''
[[packages]]
id = "sleeper"
writes = ["other"]
command = "echo going to sleep; sleep 1000"
"#;

#[test]
fn running_agents_can_be_watched_told_and_stopped() {
    if !has_browser() {
        return;
    }
    let project = Project::new(&[]).with_env("SOME_TOKEN", "dummy-secret-value");
    let run = project.start(&TWO_AGENTS.replace("{markup}", MARKUP));
    project.wait_for_events(2, "attempt_started");
    run_scenario(&project, "watchAndSteer", &[&Ui::start(&project).url]);
    let report = run.wait().exits(1);
    assert_eq!(report.package("talker")["state"], "passed");
    assert_eq!(report.package("sleeper")["reason"], "cancelled");
    let messages = project.events_of_kind("message_sent");
    assert_eq!(messages.len(), 1);
    assert_eq!(messages[0]["text"], "Use tabs\neverywhere");
}

/// Runs an agent whose model makes `edit`, stalls until the user's message interrupts it, and then
/// takes `last_steps`. The page has to show the edit before that.
fn assert_model_can_be_watched_and_told(
    project: &Project,
    plan: impl Fn(&ScriptedProvider) -> String,
    edit: Vec<ScriptStep>,
    last_steps: Vec<ScriptStep>,
) {
    let latch = StreamLatch::default();
    let calls_before_message = edit.len() + 1;
    let stall = vec![ScriptStep::Stall(latch.clone())];
    let model = ScriptedProvider::start([edit, stall, last_steps].concat());
    let run = project.start(&plan(&model));
    wait_until("the stalled call", || {
        model.requests().len() >= calls_before_message
    });
    run_scenario(project, "watchModel", &[&Ui::start(project).url]);
    latch.open();
    run.wait().exits(0);
    let last_request = model.requests().pop().unwrap();
    assert!(last_request.body.to_string().contains("Keep it short"));
}

#[test]
fn the_built_in_agent_can_be_watched_and_told() {
    if !has_browser() {
        return;
    }
    let project = Project::new(&[("value", "color\n")]).with_env("TEST_KEY", "dummy-provider-key");
    let edit = json!({"path": "value", "old": "color", "new": "colour"});
    assert_model_can_be_watched_and_told(
        &project,
        built_in_plan,
        vec![
            ScriptStep::tool("inspect", json!({"path": "value"})),
            ScriptStep::tool("edit", edit),
        ],
        vec![
            ScriptStep::tool("run_check", json!({"id": "ok"})),
            ScriptStep::tool("finish", json!({"summary": "It is spelt."})),
        ],
    );
}

mod real_cli {
    use ropewalk_scripted_provider::{FINAL_REPLY, ScriptStep};
    use serde_json::json;

    use super::{assert_model_can_be_watched_and_told, has_browser};
    use crate::gateway::{KEY, route};
    use crate::presets::with_real_cli;

    const COMMAND: &str = "cat value; echo colour > value";

    fn assert_cli_can_be_watched(preset: &str, provider: &str, model: &str, edit: ScriptStep) {
        let Some(project) =
            with_real_cli(preset, &[("value", "color\n")]).filter(|_| has_browser())
        else {
            return;
        };
        let plan = |upstream: &_| {
            format!(
                "goal = 'Spell it'\nagent = 'coder'\nchecks.ok.run = 'true'\nlimits.usd = 100\n\
                 agents.coder = {{ preset = '{preset}', model = '{model}', {} }}\n\
                 packages = [{{ id = 'p', task = 'Spell it', writes = ['value'] }}]",
                route(provider, upstream)
            )
        };
        let project = project.with_env("PROVIDER_KEY", KEY);
        let done = ScriptStep::Text(FINAL_REPLY.into());
        assert_model_can_be_watched_and_told(&project, plan, vec![edit], vec![done]);
    }

    #[test]
    fn claude_code_can_be_watched_and_told() {
        let edit = ScriptStep::tool("Bash", json!({"command": COMMAND}));
        assert_cli_can_be_watched("claude", "anthropic", "claude-sonnet-4-5", edit);
    }

    #[test]
    fn codex_can_be_watched_and_told() {
        let edit = ScriptStep::tool("exec_command", json!({"cmd": COMMAND}));
        assert_cli_can_be_watched("codex", "openai", "local-model", edit);
    }
}
