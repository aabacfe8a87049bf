//! Plans whose packages have `each`, and so become one package for each file or folder.

use serde_json::json;

use crate::harness::Project;

/// A migration that a script does. The check rejects a file that says `hard`.
const PORT: &str = r#"
    goal = "Use the new API"
    limits.attempts = 1

    [[packages]]
    id = "port"
    each = ["src/*.py"]
    containing = '^old\b'
    task = "Port {path}"
    check = '''
        if grep -q hard "$ROPEWALK_ITEM"; then echo "$ROPEWALK_ITEM:1: error: hard"; exit 1; fi'''
    command = '''
        echo '{"usd": 0.25}' >> "$ROPEWALK_USAGE"
        if grep -q refuse "$ROPEWALK_ITEM"; then echo "cannot parse $ROPEWALK_ITEM"; exit 3; fi
        sed -i s/old/new/ "$ROPEWALK_ITEM"'''
"#;

/// Creates a project with `count` files to port. `content` gives each one's text from its number.
fn project_with(count: usize, content: impl Fn(usize) -> &'static str) -> Project {
    let project = Project::new(&[("src/done.py", "new, not old\n")]);
    for number in 0..count {
        project.write(format!("src/m{number:02}.py"), content(number));
    }
    project.commit(&[]);
    project
}

fn changed_files(project: &Project, commit: &serde_json::Value) -> Vec<String> {
    let names = project.sh(&format!("git diff --name-only -z main {commit}"));
    names.split_terminator('\0').map(str::to_owned).collect()
}

#[test]
fn a_file_name_is_never_read_as_shell_or_as_a_pattern() {
    let mut names = [
        "-n.py",
        "*.py",
        "?.py",
        "a b.py",
        "a.py",
        "back\\slash.py",
        "it's $(touch gone) `id`;.py",
        "line\nbreak.py",
        "{a,b}.py",
        "{path}.py",
        "żółw.py",
    ];
    names.sort_unstable();
    let project = Project::new(&names.map(|name| (name, "old\n")));
    let plan = PORT.replace("src/*.py", "*.py") + "message = 'Port {path}'";
    let report = project.run(&plan).exits(0).json();
    assert_eq!(changed_files(&project, &report["commit"]), names);
    let subjects = project.sh(&format!(
        "git log --reverse --format=%s main..{}",
        report["commit"]
    ));
    let expected = names.map(|name| format!("Port {}", name.replace('\n', "\\n")));
    assert_eq!(subjects, expected.join("\n"));
    // The stored plan is read back with the same allowlists.
    assert_eq!(
        project.ropewalk(&["show", "--json"]).exits(0).json(),
        report
    );

    // The package of `*.py` may write that one file, and not every file that the name would match.
    let strays = PORT
        .replace("src/*.py", "?.py")
        .replace(r#"s/old/new/ "$ROPEWALK_ITEM""#, "s/old/new/ a.py");
    let reasons = project.run(&strays).exits(1).package_fields("reason");
    let violation = json!("ownership_violation");
    assert_eq!(reasons, [violation.clone(), violation, json!(null)]);
}

#[test]
fn folders_are_items_and_a_package_that_needs_them_starts_after_all_of_them() {
    let project = Project::new(&[
        ("libs/a/deep/x", "old"),
        ("libs/b/x", "old"),
        ("libs/done/x", "new"),
        ("libs/frozen/x", "old"),
        ("libs/file", "old"),
    ]);
    let run = project.run(
        r#"
        goal = "Mark the libraries"
        forbid = ["libs/frozen"]

        [[packages]]
        id = "index"
        needs = ["mark"]
        writes = ["index"]
        command = "cat libs/*/mark > index"

        [[packages]]
        id = "mark"
        each = ["libs/*/"]
        containing = "old"
        command = 'echo "$ROPEWALK_ITEM" > "$ROPEWALK_ITEM/mark"'
        check = 'test -s "$ROPEWALK_ITEM/mark"'
        "#,
    );
    let run = run.exits(0);
    assert_eq!(
        run.package_fields("id"),
        ["index", "mark:libs:a", "mark:libs:b"]
    );
    assert_eq!(
        project.file_at(&run.json()["commit"], "index"),
        "libs/a\nlibs/b"
    );
    // Each check runs on its item's change and on the result, and not for the package `index`.
    assert_eq!(run.json()["check_runs"], 4);
}

#[test]
fn an_items_check_has_to_pass_on_the_final_tree() {
    let project = project_with(1, |_| "old\n");
    project.commit(&[("mode", "easy\n")]);
    let plan = PORT.replacen(
        r#"hard "$ROPEWALK_ITEM""#,
        r#"hard "$ROPEWALK_ITEM" mode"#,
        1,
    ) + "[[packages]]\nid = 'mode'\nwrites = ['mode']\ncommand = 'echo hard > mode'";
    let run = project.run(&plan).exits(1);
    assert_eq!(run.package("mode")["reason"], "check_failed");
    assert!(project.branches().is_empty());
}

#[test]
fn running_the_plan_again_picks_up_only_what_still_matches() {
    let project = project_with(3, |number| if number == 1 { "old hard\n" } else { "old\n" });
    let plan = format!("{PORT}optional = true");
    let first = project.run(&plan).exits(0).json();
    assert_eq!(first["dropped"], json!(["port:src:m01.py"]));
    project.sh(&format!("git merge -q {}", first["branch"]));

    project.commit(&[("src/m01.py", "old\n")]);
    let second = project.run(&plan).exits(0);
    assert_eq!(second.package_fields("id"), ["port:src:m01.py"]);
    project.sh(&format!("git merge -q {}", second.json()["branch"]));

    project.run(&plan).exits(2).prints("nothing is left to do");
    assert_eq!(project.run_ids().len(), 2);
    let with_more = plan
        + "\n[[packages]]\nid = 'last'\nneeds = ['port']\nwrites = ['last']\n\
                            command = 'touch last'\ncheck = 'test -e last'";
    let third = project.run(&with_more).exits(0);
    third.prints("package port has nothing to do");
}

#[test]
fn a_sample_estimates_the_rest_and_is_not_paid_for_twice() {
    let project = project_with(9, |_| "old\n");
    let plan = project.write_plan(&PORT.replace("limits.attempts = 1", "limits.usd = 1"));
    project
        .ropewalk(&["run", plan, "--sample", "3"])
        .exits(3)
        .prints("3 of 3 items passed. The remaining 6 items would cost about $1.50.")
        .prints("--usd 3");
    let sampled = project.ropewalk(&["show", "--json"]);
    assert_eq!(
        sampled.package_fields("attempts"),
        [0, 1, 0, 0, 1, 0, 0, 1, 0]
    );
    project.ropewalk(&["diff"]).exits(0).prints("src/m04.py");

    let finished = project
        .ropewalk(&["resume", "--usd", "3", "--json"])
        .exits(0);
    assert_eq!(finished.package_fields("attempts"), [1; 9]);
    assert_eq!(finished.json()["cost"]["usd_micros"], 2_250_000);
}

#[test]
fn resuming_a_killed_sample_finishes_only_the_sample() {
    let project = project_with(4, |_| "old\n");
    let waiting = PORT
        .replace("limits.attempts = 1", "sandbox.reads = ['{flag}']")
        .replace("sed -i", "until [ -s {flag} ]; do sleep 0.05; done; sed -i");
    let run = project.spawn(&["run", project.write_plan(&waiting), "--sample", "1"]);
    project.wait_for_events(1, "attempt_started");
    run.signal("KILL");
    run.wait().exits(137);
    project.write_flag();

    let resumed = project.ropewalk(&["resume", "--json"]).exits(3);
    let states = resumed.package_fields("state");
    assert_eq!(states, ["skipped", "skipped", "passed", "skipped"]);
    project.ropewalk(&["resume"]).exits(0);
}

#[test]
fn a_large_migration_groups_its_failures_and_prints_little() {
    let project = project_with(60, |number| match number % 12 {
        0 | 1 => "old hard\n",
        2 => "old refuse\n",
        _ => "old\n",
    });
    let plan = project.write_plan(&format!("{PORT}optional = true"));
    let outline = project
        .ropewalk(&["check", plan])
        .exits(0)
        .prints("60 items");
    assert!(outline.stdout.lines().count() < 15, "{outline}");

    let run = project
        .ropewalk(&["run", plan])
        .exits(0)
        .prints("10  its check exited with 1: {path}:1: error: hard\n        port:src:m00.py, ")
        .prints(" 5  the agent exited with 3: cannot parse {path}")
        .prints("45 of 60 packages passed");
    assert!(run.stdout.lines().count() < 30, "{run}");
    assert!(run.stderr.lines().count() < 60, "{run}");
}

#[test]
fn a_planner_can_write_a_migration() {
    let project = project_with(2, |_| "old\n");
    project.commit(&[(
        "ropewalk.toml",
        r#"
        agent = "worker"
        planner = "planner"
        judge = false
        agents.worker.command = 'sed -i s/old/new/ "$ROPEWALK_ITEM"'
        agents.planner.command = '''grep -q ROPEWALK_ITEM && cat <<'END'
[[packages]]
id = "port"
each = ["src/*.py"]
containing = "^old"
task = "Port {path}"
check = 'grep -qx new "$ROPEWALK_ITEM"'
END'''
        "#,
    )]);
    let run = project
        .ropewalk(&["run", "--goal", "Port", "--json"])
        .exits(0);
    let changed = changed_files(&project, &run.json()["commit"]);
    assert_eq!(changed, ["src/m00.py", "src/m01.py"]);
}

#[test]
fn mistakes_are_refused_before_anything_runs() {
    let project = project_with(1, |_| "old\n");
    for (from, to, message) in [
        (r"'^old\b'", "'old('", "not a valid regular expression"),
        (r#"["src/*.py"]"#, "[]", "`each` has no pattern"),
        (r#"["src/*.py"]"#, "['../*.py']", "uses \"..\""),
        (
            r#"each = ["src/*.py"]"#,
            "writes = ['a']",
            "`containing` needs `each`",
        ),
        (
            "limits.attempts = 1",
            "checks.new = { run = 'true', written_by = 'port' }",
            "cannot write check new",
        ),
    ] {
        project
            .run(&PORT.replace(from, to))
            .exits(2)
            .prints(message);
    }
    let plain = "goal = 'One'\npackages = [{ id = 'p', writes = ['p'], command = 'touch p' }]";
    let sample = ["run", project.write_plan(plain), "--sample", "1"];
    project
        .ropewalk(&sample)
        .exits(2)
        .prints("no package with `each`");
    assert!(project.run_ids().is_empty());

    let spliced = project.write_plan(&plain.replace("'touch p'", "'rm {path}', each = ['**']"));
    let warned = project.ropewalk(&["check", spliced]).exits(0);
    warned.prints("never filled in");
}

#[test]
fn an_optional_item_that_breaks_a_check_of_the_project_is_found_and_dropped() {
    let project = project_with(6, |number| if number == 4 { "old b\n" } else { "old\n" });
    let plan = format!("{PORT}optional = true\n[checks.all]\nrun = '! grep -r \"new b\" src'");
    let report = project.run(&plan).exits(0).json();
    assert_eq!(report["dropped"], json!(["port:src:m04.py"]));
    assert_eq!(changed_files(&project, &report["commit"]).len(), 5);
}
