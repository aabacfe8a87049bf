//! What saves time on checks: `only`, results at the base that later runs reuse, slots for checks,
//! and stopping a probe that is not needed.

use serde_json::{Value, json};

use crate::harness::{CommandOutput, Daemon, Project, has_tier};

/// A test runner that treats each file in `t` as a test, or only those that `$ROPEWALK_TESTS`
/// names. A test fails if it says "bad". One that says "crowded" fails only in the whole suite, and
/// one that says "lonely" fails only on its own.
const RUNNER: &str = r#"
if [ -n "$ROPEWALK_TESTS" ]; then cut -d : -f 3- "$ROPEWALK_TESTS"; word=lonely
else ls t; word=crowded; fi > "$TMPDIR/names"
code=0
echo '<testsuite>' > report.xml
while IFS= read -r name; do
    inner=''
    if grep -qx -e bad -e $word "t/$name"; then inner='<failure/>' code=1; fi
    echo "<testcase classname='C' name='$name'>$inner</testcase>" >> report.xml
done < "$TMPDIR/names"
echo '</testsuite>' >> report.xml
exit $code
"#;
/// A shell that interpreted this name would end with an error before it wrote a report.
const ODD_NAME: &str = "6 $(exit 9); `exit 9` \"*";
const SUITE: &str = "checks.suite = { run = 'sh run.sh', junit = 'report.xml' }";

fn project_with_tests() -> Project {
    let names = ["0", "1", "2", "3", "4", "5", ODD_NAME, "7"].map(|name| format!("t/{name}"));
    let mut files = Vec::from_iter(names.iter().map(|name| (name.as_str(), "good\n")));
    files.push(("run.sh", RUNNER));
    Project::new(&files)
}

/// Builds a plan in which package `p<n>` rewrites test `n`. On their first attempt, the culprits
/// write `word` there.
fn plan(only: &str, culprits: &str, word: &str) -> String {
    let packages: String = (0..8)
        .map(|n| format!("{{ id = 'p{n}', writes = ['t/{n}*'] }},"))
        .collect();
    format!(
        r#"
        goal = "Rewrite the tests"
        agent = "writer"
        packages = [{packages}]
        checks.suite = {{ run = "sh run.sh", junit = "report.xml", only = "{only}" }}
        agents.writer.command = '''
        case $ROPEWALK_PACKAGE.$ROPEWALK_ATTEMPT in {culprits}) word={word};; *) word=better;; esac
        echo $word | tee t/${{ROPEWALK_PACKAGE#p}}*
        '''
        "#
    )
}

fn retried(run: &CommandOutput) -> Vec<usize> {
    let attempts = run.package_fields("attempts");
    (0..attempts.len()).filter(|&n| attempts[n] != 1).collect()
}

/// Returns the latest run's results of the whole check, and then those of its `only` command.
fn results(project: &Project) -> (Vec<Value>, Vec<Value>) {
    let all = project.events_of_kind("check_finished").into_iter();
    all.partition(|evidence| evidence["only"].is_null())
}

fn has_reused(project: &Project) -> bool {
    let (whole, _) = results(project);
    whole.iter().any(|it| !it["reused_from"].is_null())
}

fn one_package(settings: &str) -> String {
    format!(
        "goal = 'Add a file'\n{settings}\n\
         packages = [{{ id = 'a', writes = ['a'], command = 'touch a' }}]"
    )
}

#[test]
fn with_only_the_whole_suite_runs_just_at_base_and_on_each_merge_of_all_packages() {
    let project = project_with_tests();
    let run = project.run(&plan("sh run.sh", "p1.1|p6.1", "bad")).exits(0);
    assert_eq!(retried(&run), [1, 6]);
    let (whole, partial) = results(&project);
    if has_tier("namespaces") {
        assert_eq!(whole.len(), 3);
    }
    assert_eq!(partial[0]["only"][1], format!("C::{ODD_NAME}"));
}

#[test]
fn the_whole_suite_finds_the_culprit_if_only_does_not_show_the_failure() {
    for (only, word) in [("sh run.sh", "crowded"), ("true", "bad"), ("false", "bad")] {
        let run = project_with_tests().run(&plan(only, "p5.1", word)).exits(0);
        assert_eq!(retried(&run), [5], "{only}");
    }
}

#[test]
fn a_test_that_fails_on_its_own_at_base_too_misleads_nobody() {
    let project = project_with_tests();
    project.commit(&[("t/5", "lonely\n")]);
    let run = project.run(&plan("sh run.sh", "p5.1", "bad")).exits(0);
    assert_eq!(retried(&run), [5]);
}

#[test]
fn a_retry_that_is_still_wrong_is_caught_by_the_whole_suite() {
    let run = project_with_tests().run(&plan("sh run.sh", "p2.?", "bad"));
    assert_eq!(run.exits(1).package("p2")["reason"], "check_failed");
}

#[test]
fn only_is_refused_without_a_report() {
    Project::new(&[])
        .run(&one_package(
            "checks.unit = { run = 'true', only = 'true' }",
        ))
        .exits(2)
        .prints("`only` needs a JUnit report");
}

#[test]
fn both_packages_of_an_interaction_are_named() {
    let plan = plan("true", "p2.1|p5.1", "half").replace(
        "run = \"sh run.sh\", junit = \"report.xml\", only = \"true\"",
        "run = '[ $(cat t/* | grep -c half) != 2 ]'",
    );
    let run = project_with_tests().run(&plan).exits(0);
    assert_eq!(retried(&run), [5]);
    let notices = run.json()["notices"].to_string();
    assert!(
        notices.contains("p2 and p5 each pass check suite alone"),
        "{notices}"
    );
}

#[test]
fn an_interaction_is_named_although_another_culprit_makes_the_guess_point_at_it() {
    // Together, the culprit p2 and the pair of p1 and p3 turn the same groups red as p3 would.
    let plan = plan("true", "p1.1|p2.1|p3.1", "$ROPEWALK_PACKAGE").replace(
        "run = \"sh run.sh\", junit = \"report.xml\", only = \"true\"",
        "run = '[ $(cat t/2) != p2 ] && [ $(cat t/1)$(cat t/3) != p1p3 ]'",
    );
    let run = project_with_tests().run(&plan).exits(0);
    assert_eq!(retried(&run), [2, 3]);
    let notices = run.json()["notices"].to_string();
    assert!(notices.contains("p1 and p3 each pass"), "{notices}");
}

#[test]
fn a_second_run_reuses_the_result_at_base_unless_an_input_differs() {
    let project = project_with_tests();
    let reuses = |settings: &str| {
        assert_eq!(
            project.run(&one_package(settings)).exits(0).json()["check_runs"],
            1
        );
        has_reused(&project)
    };
    assert!(!reuses(SUITE));
    assert!(reuses(SUITE));
    project.ropewalk(&["log"]).prints("on the base in run");
    assert!(!reuses(&format!("{SUITE}\nsandbox.reads = ['{{flag}}']")));
    assert!(!reuses(SUITE));
    assert!(!reuses(&format!("{SUITE}\nworktree.setup = 'true'")));
    assert!(!reuses(&SUITE.replace("sh run.sh", "sh ./run.sh")));
    assert!(!reuses(SUITE));
    project.commit(&[("README", "")]);
    assert!(!reuses(SUITE));
}

#[test]
fn a_result_at_base_is_not_reused_if_the_check_has_a_network() {
    let project = project_with_tests();
    let networked = format!("{SUITE}\nsandbox.network = ['registry.invalid']");
    for _ in 0..2 {
        project.run(&one_package(&networked)).exits(0);
        assert!(!has_reused(&project));
    }
}

#[test]
fn old_failures_are_reused_once_two_executions_agree_unless_the_check_reads_host_files() {
    let project = project_with_tests();
    project.commit(&[("t/0", "bad\n")]);
    let reuses = |settings: &str, code| {
        project.run(&one_package(settings)).exits(code);
        has_reused(&project)
    };
    let lenient = SUITE.replace(" }", ", expect = 'no-worse' }");
    assert_eq!(
        [0; 3].map(|code| reuses(&lenient, code)),
        [false, false, true]
    );

    // The reused result excuses no other failure.
    let breaking = format!(
        "goal = 'Break a test'\nlimits.attempts = 1\n{lenient}\n\
         packages = [{{ id = 'a', writes = ['t/1'], command = 'echo bad > t/1' }}]"
    );
    let run = project.run(&breaking).exits(1);
    assert_eq!(run.package("a")["reason"], "check_failed");
    assert!(has_reused(&project));

    assert!(!reuses(SUITE, 1));
    let reading = format!("{lenient}\nsandbox.reads = ['{{flag}}']");
    assert_eq!([0; 3].map(|code| reuses(&reading, code)), [false; 3]);
}

#[test]
fn no_package_is_blamed_because_a_reused_result_is_out_of_date() {
    let project = project_with_tests();
    let plan = r#"
        goal = "Add a file"
        sandbox.reads = ["{flag}"]
        checks.suite.run = "if [ -s {flag} ]; then echo bad > t/0; fi; sh run.sh"
        checks.suite.junit = "report.xml"
        checks.suite.expect = "no-worse"
        packages = [{ id = "a", writes = ["a"], checks = ["suite"], command = "touch a" }]
    "#;
    project.run(plan).exits(0);
    project.write_flag();
    assert_eq!(project.run(plan).exits(3).package("a")["attempts"], 1);
    assert!(has_reused(&project));
    project.ropewalk(&["resume"]).exits(0);
}

#[test]
fn a_result_that_is_the_base_tree_is_never_verified_by_a_reused_result() {
    let project = project_with_tests();
    let plan = r#"
        goal = "Undo"
        sandbox.reads = ["{flag}"]
        checks.calm.run = "[ ! -s {flag} ]"
        packages = [
            { id = "add", writes = ["a"], command = "touch a" },
            { id = "remove", needs = ["add"], writes = ["a"], command = "rm a" },
        ]
    "#;
    project.run(plan).exits(0);
    project.write_flag();
    project.run(plan).exits(3);
    assert!(has_reused(&project));
    project.run(plan).exits(1);
}

#[test]
fn neither_a_trial_nor_another_tenant_reuses_a_result() {
    let project = project_with_tests();
    let plan = one_package(SUITE);
    project.run(&plan).exits(0);
    let reuses = |run: &str| {
        let log = project.ropewalk(&["log", run, "--json"]).exits(0);
        log.stdout.contains("reused_from")
    };
    project.write("../experiment.toml", "plans = ['plan.toml']\ntrials = 2");
    project
        .ropewalk(&["experiment", "../experiment.toml"])
        .exits(0);
    let runs = project.run_ids();
    assert!(runs.len() == 3 && !runs.iter().any(|run| reuses(run)));

    let daemon = Daemon::start(&project, &[]);
    let reuses_as = |tenant| {
        let token = project.ropewalk(&["token", "create", tenant]).exits(0);
        let body = json!({ "repository": project.root(), "plan": plan }).to_string();
        let created = daemon.call(token.stdout.trim(), "POST /v1/runs", &body);
        let run = created.assert_is(201, "").json()["run"].clone();
        let run = run.as_str().unwrap();
        project.ropewalk(&["wait", run]).exits(0);
        reuses(run)
    };
    let rules = format!(
        "repositories = [{:?}]\nagents = ['command']",
        project.root()
    );
    project.write(
        "../policy.toml",
        format!("[tenants.web]\n{rules}\n[tenants.data]\n{rules}"),
    );
    project
        .ropewalk(&["policy", "set", "../policy.toml"])
        .exits(0);
    assert_eq!(["web", "data", "web"].map(reuses_as), [false, false, true]);
}

#[test]
fn checks_with_their_own_slots_take_turns_and_hold_up_no_agent() {
    let project = Project::new(&[]);
    let package = |id| {
        format!("{{ id = '{id}', writes = ['{id}'], checks = ['slow'], command = 'touch {id}' }},")
    };
    let run = project.start(&format!(
        r#"
        goal = "Wait for the check"
        limits = {{ jobs = 2, checks = 1 }}
        sandbox.reads = ["{{flag}}"]
        checks.slow.run = "until [ -s {{flag}} ]; do sleep 0.05; done"
        packages = [{}]
        "#,
        ["a", "b", "c", "d", "e"].map(package).concat()
    ));
    project.wait_for_events(5, "change_accepted");
    project.wait_for_events(1, "check_started");
    project.write_flag();
    run.wait().exits(0);
    let mut running = 0;
    for event in project.events() {
        running += i32::from(event["kind"] == "check_started");
        running -= i32::from(event["kind"] == "check_finished");
        assert!(running <= 1);
    }
}

#[test]
fn a_probe_that_is_no_longer_needed_is_stopped() {
    for tier in ["namespaces", "landlock"] {
        if has_tier(tier) {
            stop_a_probe(tier);
        }
    }
}

fn stop_a_probe(tier: &str) {
    // Bisection looks ahead at the first package alone. That probe never ends by itself, and the
    // result for two packages, which waits for the flag, makes it needless.
    let project = Project::new(&[]);
    let plan = project.write_plan(
        r#"
        goal = "Stop a probe"
        limits.attempts = 1
        sandbox.reads = ["{flag}"]
        checks.c.run = '''
        if [ -e a ] && [ ! -e b ]; then sleep 1000; fi
        if [ -e b ] && [ ! -e c ]; then until [ -s {flag} ]; do sleep 0.05; done; fi
        [ ! -e d ]
        '''
        packages = [
            { id = "a", writes = ["a"], command = "touch a" },
            { id = "b", writes = ["b"], command = "touch b" },
            { id = "c", writes = ["c"], command = "touch c" },
            { id = "d", writes = ["d"], command = "touch d" },
        ]
        "#,
    );
    let run = project.spawn(&["run", plan, "--json", "--isolation", tier]);
    project.wait_for_events(5, "check_started");
    project.write_flag();
    assert_eq!(run.wait().exits(1).package("d")["reason"], "check_failed");
    assert_eq!(project.events_of_kind("check_stopped").len(), 1);
    project.assert_nothing_is_left();
}
