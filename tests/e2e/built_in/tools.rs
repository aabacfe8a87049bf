//! The built-in agent's tools for reading files, editing them and running checks.

use super::*;

#[test]
fn the_agent_fixes_a_file_through_every_provider() {
    for (provider, name, path) in [
        ("anthropic", "m", "/v1/messages"),
        ("openai", "local-model", "/v1/chat/completions"),
        ("openai", "gpt-5", "/v1/responses"),
        ("gemini", "m", "/v1beta/models/m:streamGenerateContent"),
    ] {
        let project = project(&[]);
        let model = model_then_fix([ScriptStep::Text(String::new())]);
        let agent = format!("provider = '{provider}'\nmodel = '{name}'");
        let plan = plan_for(&model, &agent, &format!("{VALUE_IS_TWO}{PACKAGE}"));
        let report = project.run(&plan).exits(0).json();
        assert_eq!(project.file_at(&report["commit"], "p.txt"), "value 2");
        assert_eq!(report["cost"]["usd_micros"], 4 * CALL_MICROS);
        assert_eq!(report["cost"]["exact"], true);
        let calls = model.billed();
        assert!(
            calls
                .iter()
                .all(|call| call.path() == path && call.key() == Some(KEY)),
            "{path}"
        );
        assert!(
            sent(&calls[2]).contains("value 1") && sent(&calls[0]).contains("run_check"),
            "{path}"
        );
        assert_eq!(calls[3].tool_results(), 2, "{path}");
    }
}

#[test]
fn each_step_of_an_edit_is_an_event() {
    let project = project(&[]);
    project.run(&plan(&model_then_fix([]))).exits(0);
    let events = project.events();
    let kinds: Vec<_> = events
        .iter()
        .filter(|event| event["key"] == 2)
        .map(|event| &event["kind"])
        .collect();
    let steps = "action_proposed action_validated action_authorized effect_intended \
        effect_applied action_observed";
    assert_eq!(kinds, steps.split(' ').collect::<Vec<_>>());
    project
        .ropewalk(&["log", "--full"])
        .exits(0)
        .prints("edit p.txt")
        .prints("value 2");
}

#[test]
fn a_write_whose_precondition_fails_says_why_and_changes_nothing() {
    let project = project(&[
        ("src/a.txt", "same\nsame\n"),
        ("src/blob", "\0"),
        (".gitignore", "*.log\n"),
    ]);
    let steps = [
        (edit("src/a.txt", "same", "x"), "not_read"),
        (create("src/a.txt", "x"), "already_exists"),
        (inspect("src/a.txt"), "ok"),
        (edit("src/a.txt", "same", "x"), "ambiguous_match"),
        (edit("src/a.txt", "absent", "x"), "no_match"),
        (edit("src/b.txt", "a", "b"), "not_found"),
        (create("src/a.txt/below", "x"), "already_exists"),
        (delete("src"), "already_exists"),
        (inspect("src/blob"), "not_text"),
        (create("src/x.log", "x"), "cannot_store"),
        (
            create(&format!("src/{}", "n".repeat(300)), "x"),
            "cannot_store",
        ),
        (
            ScriptStep::tool("restore", json!({"artifact": "r999"})),
            "unknown_artifact",
        ),
    ];
    let model = model_then_fix(steps.iter().map(|(step, _)| step.clone()));
    let rest = format!(
        "{VALUE_IS_TWO}{}",
        PACKAGE.replace("'p.txt'", "'p.txt', 'src'")
    );
    let report = project.run(&plan_for(&model, "", &rest)).exits(0).json();
    assert_eq!(
        outcomes(&project)[..steps.len()],
        steps.map(|(_, code)| code)
    );
    assert_eq!(
        project.sh(&format!("git diff --name-only main {}", report["commit"])),
        "p.txt"
    );
    assert!(sent(&model.billed()[4]).contains("as at lines 1, 2"));
}

#[test]
fn line_endings_and_modes_survive_and_all_edits_make_one_commit() {
    let project = project(&[
        ("w/dos.txt", "\u{feff}a\r\nb\r\n"),
        ("w/run", "a\n"),
        ("w/old", "\0"),
        ("w/auto.bat", "a\nb\n"),
    ]);
    project.sh("chmod +x w/run && echo '*.bat text eol=crlf' > .gitattributes");
    project.commit(&[]);
    let change = |path| [inspect(path), edit(path, "a\n", "x\ny\n")];
    let others = [delete("w/old"), create("w/new/tool", "#!/bin/sh\n")];
    let model = model_then_fix(
        ["w/dos.txt", "w/run", "w/auto.bat"]
            .into_iter()
            .flat_map(change)
            .chain(others),
    );
    let rest = format!(
        "{VALUE_IS_TWO}{}",
        PACKAGE.replace("'p.txt'", "'p.txt', 'w'")
    );
    let finished = project.run(&plan_for(&model, "", &rest)).exits(0);
    let commit = &finished.package("p")["commit"];
    assert_eq!(project.file_at(commit, "w/dos.txt"), "\u{feff}x\r\ny\r\nb");
    assert_eq!(project.file_at(commit, "w/auto.bat"), "x\ny\nb");
    assert_eq!(
        project.sh(&format!(
            "git ls-tree -r --format='%(objectmode) %(path)' {commit} w; \
             git rev-list --count main..{commit}"
        )),
        "100644 w/auto.bat\n100644 w/dos.txt\n100755 w/new/tool\n100755 w/run\n1"
    );
}

#[test]
fn finish_is_refused_until_the_checks_pass_on_the_current_files() {
    let project = project(&[]);
    let model = ScriptedProvider::start([
        inspect("p.txt"),
        edit("p.txt", "1", "3"),
        run_check("two"),
        finish(),
        edit("p.txt", "3", "2"),
        finish(),
        run_check("two"),
        finish(),
    ]);
    let rest = format!("limits.jobs = 1\n{VALUE_IS_TWO}{PACKAGE}checks = ['two']");
    let report = project.run(&plan_for(&model, "", &rest)).exits(0).json();
    assert_eq!(
        outcomes(&project),
        [
            "ok",
            "ok",
            "ok",
            "checks_open",
            "ok",
            "checks_open",
            "ok",
            "ok"
        ]
    );
    assert!(
        sent(&model.billed()[4]).contains("cannot finish yet. Failing, so mend the cause: two")
    );
    assert!(sent(&model.billed()[6]).contains("cannot finish yet. Not yet run on these files"));
    // The agent's two runs of the check are no evidence, so the worker runs it once more.
    assert_eq!(report["check_runs"], 3);
}

#[test]
fn several_calls_in_one_reply_are_done_in_order() {
    let calls = [
        ("inspect", json!({"path": "p.txt"})),
        ("edit", json!({"path": "p.txt", "old": "1", "new": "2"})),
    ];
    let mut calls = calls
        .map(|(name, arguments)| (name, arguments.to_string()))
        .to_vec();
    calls.push(("edit", "{\"path\": \"p.t".to_owned()));
    let call = |(index, (name, arguments)): (usize, &(&str, String))| {
        let function = json!({"name": name, "arguments": arguments});
        json!({"index": index, "id": format!("c{index}"), "function": function})
    };
    let delta = json!({"tool_calls": calls.iter().enumerate().map(call).collect::<Vec<_>>()});
    let chunk = json!({"choices": [{"delta": delta, "finish_reason": "length"}]});
    let stream = ScriptStep::raw(
        200,
        &[("content-type", "text/event-stream")],
        format!("data: {chunk}\n\ndata: [DONE]\n\n"),
    );
    let project = project(&[]);
    let model = ScriptedProvider::start([stream, finish()]);
    let plan = plan_for(
        &model,
        "provider = 'openai'\nmodel = 'm'",
        &format!("{VALUE_IS_TWO}{PACKAGE}"),
    );
    project.run(&plan).exits(0);
    assert_eq!(outcomes(&project), ["ok", "ok", "bad_arguments", "ok"]);
    let last = model.requests().pop().unwrap();
    assert!(last.tool_results() == 3 && sent(&last).contains("cut off for its length"));
}

#[test]
fn plain_text_actions_go_through_the_same_checks() {
    let replies = [
        "Let me look.\nACTION: inspect other.txt",
        "ACTION: create other.txt\n```\nmine\n```",
        "ACTION: search value glob=*.txt",
        "ACTION: inspect p.txt",
        "ACTION: edit p.txt\n```\n1\n```\n```\n2\n```\nACTION: delete p.txt",
        "ACTION: finish It is set.",
    ];
    let project = project(&[]);
    let model = ScriptedProvider::start(replies.map(|reply| ScriptStep::Text(reply.into())));
    let agent = "provider = 'openai'\nmodel = 'm'\nactions = 'text'";
    let plan = plan_for(&model, agent, &format!("{VALUE_IS_TWO}{PACKAGE}"));
    let finished = project.run(&plan).exits(0);
    assert_eq!(finished.package("p")["violations"], json!(["other.txt"]));
    assert!(
        model
            .billed()
            .iter()
            .all(|call| call.body["tools"].is_null())
    );
    assert!(sent(&model.billed()[3]).contains("p.txt:1: value 1"));
}

#[test]
fn a_bare_code_block_replaces_only_a_writable_file_that_was_just_shown_in_full() {
    let block = "```\nvalue 2\n```";
    let replies = [
        "ACTION: inspect other.txt",
        block,
        "ACTION: inspect p.txt lines 1-1",
        block,
        "ACTION: inspect p.txt",
        block,
        "ACTION: finish",
    ];
    let project = project(&[]);
    let model = ScriptedProvider::start(replies.map(|reply| ScriptStep::Text(reply.into())));
    let plan = plan_for(
        &model,
        "actions = 'text'",
        &format!("{VALUE_IS_TWO}{PACKAGE}"),
    );
    project.run(&plan).exits(0);
    assert_eq!(project.events_of_kind("agent_reminded").len(), 2);
    assert_eq!(project.events_of_kind("effect_applied").len(), 1);
}

#[test]
fn built_in_settings_are_rejected_on_other_agents_and_when_out_of_range() {
    let project = project(&[]);
    let model = model_then_fix([]);
    for (agent, fault) in [
        ("command = 'true'\nturns = 3", "built-in agent"),
        ("context_tokens = 10", "2000"),
    ] {
        let plan = plan_for(&model, agent, &format!("{VALUE_IS_TWO}{PACKAGE}"));
        project.run(&plan).exits(2).prints(fault);
    }
}

#[test]
fn a_file_is_replaced_only_once_all_of_it_has_been_seen() {
    let lines = |start: u32, end: u32| {
        ScriptStep::tool(
            "inspect",
            json!({"path": "p.txt", "start": start, "end": end}),
        )
    };
    let replace = || create("p.txt", "value 2\n");
    let model = ScriptedProvider::start([
        lines(1, 1),
        replace(),
        lines(3, 3),
        replace(),
        lines(2, 3),
        replace(),
        finish(),
    ]);
    let project = project(&[("p.txt", "one\nthree\nfour\n")]);
    project.run(&plan(&model)).exits(0);
    assert_eq!(
        outcomes(&project)[..6],
        ["ok", "not_read", "ok", "not_read", "ok", "ok"]
    );
}

#[test]
fn an_invalid_path_is_refused_without_counting_as_a_violation() {
    let model = model_then_fix([
        create(".", "x"),
        create("value 2\nand more", "x"),
        delete(""),
        create("../up", "x"),
    ]);
    let finished = project(&[]).run(&plan(&model)).exits(0);
    assert_eq!(finished.package("p")["violations"], json!(["../up"]));
}

#[test]
fn a_submodule_can_be_read_and_not_changed() {
    let project = project(&[]);
    project.sh(
        "git init -q ../inner; cd ../inner; echo nested > f; git add f; \
        git -c user.name=U -c user.email=u@example.com commit -qm f",
    );
    project.sh("git -c protocol.file.allow=always submodule add -q ../inner inner");
    project.commit(&[]);
    let model = model_then_fix([
        inspect("inner/f"),
        edit("inner/f", "nested", "x"),
        create("inner/new", "x"),
        delete("inner"),
    ]);
    let rest = format!(
        "{VALUE_IS_TWO}{}",
        PACKAGE.replace("'p.txt'", "'p.txt', 'inner'")
    );
    let report = project.run(&plan_for(&model, "", &rest)).exits(0).json();
    assert!(sent(&model.billed()[1]).contains("nested"));
    assert_eq!(
        outcomes(&project)[..4],
        ["ok", "cannot_store", "cannot_store", "cannot_store"]
    );
    assert_eq!(
        project.sh(&format!("git diff --name-only main {}", report["commit"])),
        "p.txt"
    );
}

#[test]
fn an_agent_runs_its_check_in_the_job_slot_that_it_already_holds() {
    let project = project(&[]);
    let model = ScriptedProvider::start([
        inspect("p.txt"),
        edit("p.txt", "1", "2"),
        run_check("two"),
        finish(),
    ]);
    let other =
        "checks = ['two']\n[[packages]]\nid = 'other'\nwrites = ['o']\ncommand = 'date > o'";
    let plan = plan_for(
        &model,
        "",
        &format!("limits.jobs = 1\n{VALUE_IS_TWO}{PACKAGE}{other}"),
    );
    project.run(&plan).exits(0);
    let kinds = project
        .events()
        .into_iter()
        .map(|event| event["kind"].as_str().unwrap().to_owned());
    let attempts: Vec<_> = kinds.filter(|kind| kind.starts_with("attempt_")).collect();
    assert_eq!(attempts, ["attempt_started", "attempt_ended"].repeat(2));
}
