//! The merge gate: changes that pass alone and fail together, merges of shared files, and check
//! failures that no package caused.

use crate::harness::{CommandOutput, Project, RecordingServer, can_run, wait_until};

/// Builds a plan with packages `p1` to `p<count>`, each of which writes its own file. A culprit
/// writes "bad" there, unless its prompt has the check's output and its worktree has the other
/// packages' work.
fn plan_with_culprits(count: u32, culprits: &str, attempts: u32) -> String {
    let packages: String = (1..=count)
        .map(|n| format!("{{ id = 'p{n}', writes = ['p{n}'] }},"))
        .collect();
    format!(
        r#"
        goal = "Find the culprit"
        agent = "member"
        limits.attempts = {attempts}
        packages = [{packages}]
        checks.sound.run = "if grep -s bad p*; then echo something is rotten; false; fi"
        agents.member.command = '''
        word=good
        case $ROPEWALK_PACKAGE in
            {culprits}) grep -q rotten && [ -e p1 ] && [ -e p{count} ] || word=bad;;
        esac
        echo $word > $ROPEWALK_PACKAGE
        '''
        "#
    )
}

#[test]
fn a_passing_batch_costs_one_run_of_each_check() {
    assert_eq!(
        Project::new(&[])
            .run(&plan_with_culprits(8, "nobody", 1))
            .exits(0)
            .json()["check_runs"],
        1
    );
}

#[test]
fn one_culprit_among_32_is_found_and_repaired_within_13_check_runs() {
    let run = Project::new(&[])
        .run(&plan_with_culprits(32, "p19", 2))
        .exits(0);
    assert_eq!(
        run.package_fields("attempts"),
        (1..=32).map(|n| 1 + u32::from(n == 19)).collect::<Vec<_>>()
    );
    assert!(run.json()["check_runs"].as_u64().unwrap() <= 13, "{run}");
}

#[test]
fn several_culprits_are_each_found_and_the_other_work_is_kept() {
    let project = Project::new(&[]);
    let run = project.run(&plan_with_culprits(6, "p2|p5", 1)).exits(1);
    assert_eq!(
        project.files_at(&run.json()["partial"]),
        ["p1", "p3", "p4", "p6"]
    );
    assert_eq!(
        project
            .ropewalk(&["resume", "--attempts", "2", "--json"])
            .exits(0)
            .package_fields("attempts"),
        [1, 2, 1, 1, 2, 1]
    );
}

#[test]
fn when_two_changes_fail_only_together_the_later_is_redone_on_top_of_the_earlier() {
    let project = Project::new(&[
        ("lib.sh", "greet() { echo hi; }\n"),
        ("app.sh", ". ./lib.sh\n"),
    ]);
    let run = project.run(
        r#"
        goal = "Rename and call"
        checks.app.run = "sh -e app.sh"
        packages = [
            { id = "rename", writes = ["lib.sh"], checks = ["app"],
              command = "sed -i s/greet/hail/ lib.sh" },
            { id = "call", writes = ["app.sh"], checks = ["app"],
              command = "cut -d '(' -f 1 lib.sh >> app.sh" },
            { id = "notes", writes = ["notes"], needs = ["call"], command = "touch notes" },
        ]
        "#,
    );
    let run = run.exits(0);
    assert_eq!(run.package_fields("attempts"), [1, 2, 1]);
    assert_eq!(
        project.file_at(&run.json()["commit"], "app.sh"),
        ". ./lib.sh\nhail"
    );
}

fn one_package(check: &str) -> String {
    format!(
        "goal = 'Be blameless'\n{check}\npackages = [{{ id = 'a', writes = ['a'], \
         command = 'touch a' }}]"
    )
}

#[test]
fn a_check_that_fails_at_base_or_cannot_start_blames_no_package() {
    for (command, code, cause) in [
        ("false", 1, "fails at base too"),
        ("no-such-tool", 3, "could not start"),
    ] {
        let a = Project::new(&[]).run(&one_package(&format!("checks.odd.run = '{command}'")));
        let a = a.exits(code).prints(cause).package("a");
        assert!(a["state"] == "passed" && a["attempts"] == 1, "{a}");
    }
}

#[test]
fn a_flaky_check_blames_no_package() {
    if !can_run("bash -c true") {
        return;
    }
    let recorder = RecordingServer::start();
    let grant = recorder.network_grant();
    let count = recorder.send_command("ran");
    let check =
        format!("sandbox.network = [{grant}]\nchecks.moody.run = '''[ $({count}) != 1 ]'''");
    let run = Project::new(&[])
        .run(&one_package(&check))
        .exits(3)
        .prints("flaky");
    assert_eq!(run.package("a")["attempts"], 1);
}

#[test]
fn independent_checks_run_in_parallel() {
    let project = Project::new(&[]);
    let wait = "until [ -s {flag} ]; do sleep 0.05; done";
    let checks = format!(
        "sandbox.reads = ['{{flag}}']\nchecks.one.run = '{wait}'\nchecks.two.run = '{wait}'"
    );
    let run = project.start(&one_package(&checks));
    project.wait_for_events(2, "check_started");
    project.write_flag();
    assert_eq!(run.wait().exits(0).json()["check_runs"], 2);
}

/// Runs two packages with these commands, which both may change the directory `shared`.
fn run_sharing_packages(first: &str, second: &str) -> (Project, CommandOutput) {
    let project = Project::new(&[("shared/list", "1\n2\n3\n4\n5\n6\n")]);
    let run = project.run(&format!(
        r#"
        goal = "Share"
        limits.attempts = 1
        checks.any.run = "true"
        packages = [
            {{ id = "first", shares = ["shared"], command = "{first}" }},
            {{ id = "second", shares = ["shared"], command = "{second}" }},
        ]
        "#
    ));
    (project, run.exits(0))
}

#[test]
fn edits_to_different_lines_of_a_shared_file_are_merged() {
    let (project, run) =
        run_sharing_packages("sed -i s/1/one/ shared/list", "sed -i s/6/six/ shared/list");
    assert_eq!(
        project.file_at(&run.json()["commit"], "shared/list"),
        "one\n2\n3\n4\n5\nsix"
    );
    assert_eq!(run.package_fields("attempts"), [1, 1]);
}

#[test]
fn edits_to_the_same_lines_are_redone_in_order_without_using_an_attempt() {
    let (project, run) =
        run_sharing_packages("echo first >> shared/list", "echo second >> shared/list");
    assert!(
        project
            .file_at(&run.json()["commit"], "shared/list")
            .ends_with("6\nfirst\nsecond")
    );
    assert_eq!(run.package_fields("attempts"), [1, 2]);
}

#[test]
fn a_path_made_both_a_file_and_a_directory_is_redone_in_order() {
    let (project, run) = run_sharing_packages(
        "touch shared/x",
        "mkdir shared/x && touch shared/x/y || touch shared/y",
    );
    assert_eq!(
        project.files_at(&run.json()["commit"]),
        ["shared/list", "shared/x", "shared/y"]
    );
}

#[test]
fn two_packages_that_make_the_same_edit_are_merged_unless_it_changes_a_number() {
    let format = "sed -i 's/^/# /' shared/list";
    let (project, run) = run_sharing_packages(format, &format!("{format}; touch shared/more"));
    assert!(
        project
            .file_at(&run.json()["commit"], "shared/list")
            .starts_with("# 1\n# 2")
    );
    assert_eq!(run.package_fields("attempts"), [1, 1]);

    let count = "n=$(sed -n 6p shared/list); sed -i 6s/.*/$((n + 1))/ shared/list";
    let (project, run) = run_sharing_packages(count, count);
    assert!(
        project
            .file_at(&run.json()["commit"], "shared/list")
            .ends_with("5\n8")
    );
}

#[test]
fn conflict_markers_fail_an_attempt_until_they_are_approved() {
    let project = Project::new(&[("NEWS", "one\n")]);
    let run = project.run(
        r#"
        goal = "Leave markers"
        limits.attempts = 1
        checks.any.run = "true"
        packages = [{ id = "a", writes = ["NEWS"], command = "echo '<<<<<<< HEAD' >> NEWS" }]
        "#,
    );
    assert_eq!(
        run.exits(1)
            .prints("conflict markers at NEWS:2")
            .package("a")["reason"],
        "conflict_markers"
    );
    project
        .ropewalk(&["show"])
        .prints("accept the conflict markers");
    let approved = project
        .ropewalk(&["approve", "--yes", "--json"])
        .exits(0)
        .prints("+<<<<<<< HEAD");
    assert_eq!(approved.package_fields("attempts"), [1]);
}

#[test]
fn a_fragile_pipe_and_a_file_that_a_check_rewrites_are_reported() {
    let project = Project::new(&[("code", "ugly\n")]);
    let plan = one_package("checks.format.run = 'echo neat > code; cat code | grep -q neat'");
    project
        .ropewalk(&["check", project.write_plan(&plan)])
        .exits(0)
        .prints("warning: check format pipes into `grep -q`");
    let notices = project.run(&plan).exits(0).json()["notices"].to_string();
    assert!(
        notices.contains("pipes into `grep -q`") && notices.contains("not in the result: code"),
        "{notices}"
    );
}

/// Returns the settings of a check that fails its first `failures` executions, as during an outage.
fn check_with_outage(recorder: &RecordingServer, failures: u32) -> String {
    let count = recorder.send_command("ran");
    format!(
        "sandbox.network = [{}]\nchecks.moody.run = '''[ $({count}) -gt {failures} ]'''\n",
        recorder.network_grant()
    )
}

#[test]
fn retries_get_past_a_flaky_check_and_the_report_says_so() {
    let project = Project::new(&[]);
    let run = project
        .run(&one_package(
            &(check_with_outage(&RecordingServer::start(), 2) + "checks.moody.retries = 2"),
        ))
        .exits(0);
    assert_eq!(run.json()["checks"][0]["flaky"], true);
    project.ropewalk(&["show"]).prints("Check moody: flaky");
}

#[test]
fn resume_runs_a_check_again_after_an_outage_and_launches_no_agent() {
    for (failures, listed, code) in [(1, "", 3), (2, "", 1), (1, "'moody'", 3), (2, "'moody'", 1)] {
        let project = Project::new(&[]);
        let plan = one_package(
            &(check_with_outage(&RecordingServer::start(), failures) + "limits.attempts = 1"),
        );
        project
            .run(&plan.replace("id = 'a',", &format!("id = 'a', checks = [{listed}],")))
            .exits(code);
        project.ropewalk(&["show"]).prints("run the checks again");
        assert_eq!(
            project
                .ropewalk(&["resume", "--json"])
                .exits(0)
                .package_fields("attempts"),
            [1]
        );
    }
}

/// Builds a plan whose four packages list a check that fails if another execution of it starts or
/// ends while it runs.
///
/// The check blocks until the flag file is written, so that a test can make executions overlap. It
/// then runs a little longer, which gives later executions a chance to overlap as well.
fn plan_with_overlap_detector(recorder: &RecordingServer, settings: &str) -> String {
    let package = |id| {
        format!("{{ id = '{id}', writes = ['{id}'], checks = ['db'], command = 'touch {id}' }},")
    };
    format!(
        r#"
        goal = "Share a database"
        limits.attempts = 1
        packages = [{packages}]
        sandbox = {{ reads = ["{{flag}}"], network = [{grant}] }}
        checks.db.run = '''
        first=$({count})
        until [ -s {{flag}} ]; do sleep 0.05; done; sleep 0.3
        [ $({count}) = $((first + 1)) ]
        '''
        {settings}
        "#,
        packages = ["a", "b", "c", "d"].map(package).concat(),
        grant = recorder.network_grant(),
        count = recorder.send_command("ran"),
    )
}

#[test]
fn exclusive_checks_take_turns_within_a_run_and_between_runs() {
    let project = Project::new(&[]);
    let recorder = RecordingServer::start();
    let plan = project.write_plan(&plan_with_overlap_detector(&recorder, ""));
    let runs = [(); 2].map(|()| project.spawn(&["run", plan, "--json"]));

    // The first execution stays blocked until all eight packages are ready for their check.
    wait_until("both runs", || project.run_ids().len() == 2);
    for run in project.run_ids() {
        project.wait_for_events_in(&run, 4, "change_accepted");
    }
    wait_until("the first execution", || recorder.count("ran") >= 1);
    assert_eq!(recorder.count("ran"), 1);
    project.write_flag();
    for run in runs {
        assert_eq!(run.wait().exits(0).json()["check_runs"], 5);
    }
}

#[test]
fn a_check_that_fails_in_parallel_is_repeated_alone_before_a_package_is_blamed() {
    let project = Project::new(&[]);
    let recorder = RecordingServer::start();
    let run = project.start(&plan_with_overlap_detector(
        &recorder,
        "checks.db.exclusive = false",
    ));
    wait_until("two executions at once", || recorder.count("ran") >= 2);
    project.write_flag();
    let run = run.wait().exits(0);
    assert_eq!(run.package_fields("attempts"), [1; 4]);
    assert_eq!(run.json()["checks"][0]["flaky"], false);
}

#[test]
fn with_no_sandbox_checks_that_compete_for_a_resource_blame_no_package() {
    let project = Project::new(&[]);
    let resource = project.sibling_path("port");
    // Each check holds the resource for a while, so that two checks that ran together would
    // collide.
    let hold = format!("mkdir {0}; sleep 0.3; rmdir {0}", resource.display());
    let plan = one_package(&format!(
        "limits.attempts = 1\nchecks.one.run = '{hold}'\nchecks.two.run = '{hold}'"
    ));
    let plan = project.write_plan(&plan.replace("id = 'a',", "id = 'a', checks = ['one', 'two'],"));
    project
        .ropewalk(&["run", plan, "--isolation", "none"])
        .exits(0);
}
