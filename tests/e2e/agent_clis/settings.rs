//! The keys `args` and `hooks`, and the notices about a repository's settings. The CLIs are fakes.

use serde_json::{Value, json};

use super::plan;
use crate::presets::{RESULT, with_fake_claude};

#[test]
fn args_reach_the_cli_as_they_are_and_a_secret_in_them_is_not_stored() {
    let secret = "made-up 'secret' $value";
    let project = with_fake_claude(&format!(
        r#"for last; do :; done; [ "$last" = "--key=$API_KEY" ] || exit 1
        printf '%s\n' "$@" | tail -n 3 | head -n 2 > a; {RESULT}"#
    ))
    .with_env("API_KEY", secret);
    let keys =
        format!(r#"args = ["--effort", "$(id) *", "--key={secret}"], sandbox.env = ["API_KEY"]"#);
    let report = project.run(&plan(&keys, "true")).exits(0).json();
    assert_eq!(project.file_at(&report["commit"], "a"), "--effort\n$(id) *");
    assert!(
        !Value::from(project.events())
            .to_string()
            .contains("made-up")
    );
}

#[test]
fn args_and_hooks_are_grants_that_only_a_preset_takes() {
    for (key, value) in [("args", "['--x']"), ("hooks", "true")] {
        let project = with_fake_claude(RESULT);
        let agent = format!("agents.coder = {{ command = 'true', {key} = {value} }}");
        let run = project.run(&format!("goal = 'Work'\n{agent}"));
        run.exits(2).prints("has `args` or `hooks` but no preset");

        let agent = agent.replace("command = 'true'", "preset = 'claude'");
        project.commit(&[("ropewalk.toml", &agent)]);
        let packages = "packages = [{ id = 'p', agent = 'coder', task = 'Work', writes = ['a'] }]";
        let run = project.run(&format!("goal = 'Work'\nchecks.c.run = 'true'\n{packages}"));
        run.exits(2).prints("ropewalk trust").prints(key);
    }
}

#[test]
fn only_the_hooks_are_taken_from_the_settings_and_a_judge_gets_none() {
    let hooks = json!({"Stop": [{"hooks": [{"type": "command", "command": "./lint"}]}]});
    let settings = json!({"env": {"HTTP_PROXY": "http://proxy.invalid"}, "hooks": hooks});
    let verdict = json!({"type": "text", "text": "VERDICT: accept"});
    let message = json!({"type": "assistant", "message": {"content": [verdict]}});
    let project = with_fake_claude(&format!(
        r#"cp ~/.claude/settings.json a
        [ "$ROPEWALK_ROLE" != judge ] || ! grep lint a || exit 1
        echo '{message}'
        {RESULT}"#
    ));
    project.commit(&[
        (".claude/settings.json", &settings.to_string()),
        (".mcp.json", "{}"),
    ]);
    for is_granted in [false, true] {
        let plan = plan(&format!("hooks = {is_granted}"), "true");
        let run = project
            .run(&format!("judge = 'coder'{plan}"))
            .exits(0)
            .prints(
                "claude ignores these settings of the repository: .claude/settings.json (env), \
             .mcp.json",
            );
        let says_so = run.to_string().contains("give the agent `hooks = true`");
        assert_eq!(says_so, !is_granted);
        assert_eq!(project.events_of_kind("judge_ruled").len(), 1);
        let hooks = if is_granted { hooks.clone() } else { json!({}) };
        assert_eq!(
            project.file_at(&run.json()["commit"], "a"),
            json!({"hooks": hooks, "disableAllHooks": !is_granted}).to_string()
        );
    }
}
