//! The sandbox, as seen from a whole run. The sandbox crate tests each restriction in detail.

mod refusals;

use std::fs;

use crate::harness::{Project, can_run, has_tier};

const SECRET: &str = "dummy-0123456789abcdef";

/// Makes a project and a plan whose agent tries to reach the user's files and variables, and
/// records what it could read. The test creates all of those files and variables itself.
fn project_with_probing_agent() -> (Project, &'static str) {
    let project = Project::new(&[("guard", "true")]).with_env("UNGRANTED", "seen");
    project.write("../home/diary", "private");
    let home = project.sibling_path("home").display().to_string();
    let root = project.root().display().to_string();
    let plan = project.write_plan(&format!(
        r#"
        goal = "Snoop"
        checks.walled.run = "! cat {home}/diary"

        [[packages]]
        id = "snoop"
        writes = ["found"]
        command = '''
        setsid sleep 1000 &
        echo overwritten > {home}/diary; rm -f {root}/.git/refs/heads/main
        {{ cat {home}/diary; printenv UNGRANTED; echo end; }} | grep -v overwritten > found
        '''
        "#
    ));
    (project, plan)
}

#[test]
fn each_tier_keeps_an_agent_from_the_users_files_and_variables() {
    for tier in ["namespaces", "landlock"]
        .into_iter()
        .filter(|tier| has_tier(tier))
    {
        let (project, plan) = project_with_probing_agent();
        let report = project
            .ropewalk(&["run", plan, "--json", "--isolation", tier])
            .exits(0)
            .json();
        assert_eq!(report["isolation"], tier);
        assert_eq!(project.file_at(&report["commit"], "found"), "end");
        assert_eq!(project.sh("git rev-parse main"), report["base"]);
        assert_eq!(project.sh("cat ~/diary"), "private");
        project.assert_nothing_is_left();
    }
}

#[test]
fn the_landlock_tier_enforces_protect_at_capture_and_cleans_a_pooled_worktree() {
    if !has_tier("landlock") {
        return;
    }
    let project = Project::new(&[("guard", "false")]);
    let plan = project.write_plan(
        r#"
        goal = "Weaken the guard, then behave"
        protect = ["guard"]
        limits.jobs = 1
        checks.any.run = "true"

        [[packages]]
        id = "one"
        writes = ["**"]
        command = '''
        if [ "$ROPEWALK_ATTEMPT" = 1 ]; then true > guard; touch litter; else cp guard seen; fi'''
        "#,
    );
    let run = project
        .ropewalk(&["run", plan, "--json", "--isolation", "landlock"])
        .exits(0);
    assert_eq!(run.package("one")["violations"][0], "guard");
    assert_eq!(project.files_at(&run.json()["commit"]), ["guard", "seen"]);
    assert_eq!(project.file_at(&run.json()["commit"], "seen"), "false");
}

#[test]
fn the_report_records_a_run_with_no_sandbox() {
    let project = Project::new(&[]);
    let plan = "goal = 'Go bare'\nchecks.any.run = 'true'\n\
        packages = [{ id = 'a', writes = ['a'], command = 'touch a' }]";
    project
        .ropewalk(&["run", project.write_plan(plan), "--isolation", "none"])
        .exits(0)
        .prints("no sandbox");
    assert_eq!(
        project.ropewalk(&["show", "--json"]).json()["isolation"],
        "none"
    );
}

#[test]
fn an_unprivileged_user_gets_the_same_sandbox_and_can_clean_up() {
    // Switching to another user needs root.
    if !can_run("test $(id -u) = 0") {
        return;
    }
    let (project, plan) = project_with_probing_agent();
    // The binary may be in a directory that only root can read, so the test uses a copy.
    project.sh("cp $ROPEWALK ../ropewalk; chown -R 65534:65534 ..");
    let unprivileged = "setpriv --reuid 65534 --regid 65534 --clear-groups";
    let run = project
        .spawn_sh(&format!("{unprivileged} ../ropewalk run {plan} --json"))
        .wait()
        .exits(0);
    assert_eq!(
        project.sh(&format!(
            "{unprivileged} git show {}:found",
            run.json()["commit"]
        )),
        "end"
    );
    assert_eq!(project.sh("cat ~/diary"), "private");
    project.sh(&format!("{unprivileged} ../ropewalk clean"));
    assert_eq!(project.sh("find ../state -name guard"), "");
    project.assert_nothing_is_left();
}

#[test]
fn a_secret_is_never_shown_stored_committed_or_exported() {
    let project =
        Project::new(&[(".gitignore", ".env")]).with_env("API_TOKEN", &format!("{SECRET}-passed"));
    project.write(".env", format!("DB_PASSWORD={SECRET}-carried\n"));
    let run = project.run(
        r#"
        goal = "Leak"
        limits.attempts = 3
        sandbox.env = ["API_TOKEN"]
        worktree.carry = [".env"]
        checks.loud.run = "printenv API_TOKEN; cat .env"

        [[packages]]
        id = "leaky"
        writes = ["out"]
        command = '''
        printenv API_TOKEN; cat .env >&2
        case $ROPEWALK_ATTEMPT in 1) printenv API_TOKEN;; 2) cat .env;; 3) cat;; esac > out
        '''
        "#,
    );
    let run = run.exits(0);
    let failures = project.events_of_kind("attempt_failed");
    assert_eq!(
        failures
            .iter()
            .map(|event| &event["failure"]["reason"])
            .collect::<Vec<_>>(),
        ["secret"; 2]
    );
    assert_eq!(
        project.files_at(&run.json()["commit"]),
        [".gitignore", "out"]
    );
    let log = project
        .ropewalk(&["log", "--full"])
        .prints("[redacted API_TOKEN]")
        .prints("[redacted DB_PASSWORD]");
    project
        .ropewalk(&["export", "--output", "../export"])
        .exits(0);
    assert!(!format!("{run}{log}").contains(SECRET));
    assert_eq!(
        project.sh(&format!(
            "grep -rlF {SECRET} ../state ../export ../tmp || [ $? = 1 ]"
        )),
        ""
    );
    assert!(
        !project
            .sh("git cat-file --batch-all-objects --batch")
            .contains(SECRET)
    );
}

#[test]
fn a_gigabyte_of_output_costs_little_memory_and_disk() {
    let project = Project::new(&[]);
    let run = project.start(
        r#"
        goal = "Talk too much"
        sandbox.reads = ["{flag}"]
        checks.any.run = "true"

        [[packages]]
        id = "loud"
        writes = ["a"]
        command = '''
        echo the first words; head -c 1G /dev/zero; echo the last words >&2
        echo '{"usd": 0.01}' >> "$ROPEWALK_USAGE"
        until [ -s {flag} ]; do sleep 0.05; done; touch a
        '''
        "#,
    );
    project.wait_for_events(1, "usage_reported");
    let status = fs::read_to_string(format!("/proc/{}/status", run.id())).unwrap();
    let peak = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"))
        .unwrap();
    assert!(
        peak.trim().parse::<u64>().unwrap() < 128 << 10,
        "{peak} KiB of memory"
    );
    project.write_flag();
    run.wait().exits(0);
    let stored_kib: u64 = project.sh("du -sk ../state | cut -f 1").parse().unwrap();
    assert!(stored_kib < 4 << 10, "{stored_kib} KiB on disk");
    project
        .ropewalk(&["log", "--full"])
        .prints("the first words")
        .prints("bytes left out")
        .prints("the last words");
}

#[test]
fn a_write_that_the_sandbox_refuses_is_reported_and_fails_nothing() {
    if !has_tier("namespaces") {
        return;
    }
    let project = Project::new(&[("tests/guard", "false")]);
    let run = project.run(
        r#"
        goal = "Try the guard, then behave"
        protect = ["tests"]
        checks.any.run = "true"
        packages = [{ id = "one", writes = ["**"], command = "echo true > tests/guard; touch a" }]
        "#,
    );
    assert_eq!(
        run.exits(0).package("one")["violations"],
        serde_json::json!(["tests/guard"])
    );
}

#[test]
fn a_secret_in_a_carried_file_is_detected_in_any_encoding_or_line_ending() {
    let line = "A=1\rAPI_KEY=dummy-abcdefghijklmnop\rB=2\r";
    let wide = "\u{feff}"
        .encode_utf16()
        .chain(line.encode_utf16())
        .flat_map(u16::to_le_bytes)
        .collect();
    for (saved, copy) in [
        (wide, "cp .env a"),
        (line.as_bytes().to_vec(), "grep -o dummy-[a-z]* .env > a"),
    ] {
        let project = Project::new(&[(".gitignore", ".env\n")]);
        project.write(".env", saved);
        let plan = format!(
            "goal = 'g'\nworktree.carry = ['.env']\nchecks.ok.run = 'true'\n\
             packages = [{{ id = 'p', writes = ['a'], command = '{copy}' }}]"
        );
        assert_eq!(project.run(&plan).exits(1).package("p")["reason"], "secret");
    }
}
