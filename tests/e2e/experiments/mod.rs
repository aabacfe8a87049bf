//! The `experiment` command: arms, trials, the budget, and stopping and resuming.

mod history;
mod isolation;
mod jobs;
mod submit;

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use serde_json::{Value, json};

use crate::harness::{BackgroundProcess, CommandOutput, Project, can_run, wait_until};

const SPEND: &str = r#"echo '{"usd": 0.1}' >> "$ROPEWALK_USAGE""#;
const TWO_ARMS: &str = "[[arms]]\nname = 'plain'\n[[arms]]\nname = 'once'\nlimits.attempts = 1\n";

/// Makes a project with a plan whose only agent reports a cost of ten cents and then runs `script`.
fn project(script: &str) -> Project {
    let project = Project::new(&[("README.md", "hello\n")]);
    project.write_plan(&format!(
        "goal = 'Write a'\nagent = 'coder'\nsandbox.reads = ['{{flag}}']\n\
         checks.ok.run = 'grep -qx 1 a'\n\
         agents.coder.command = '''{SPEND}\n{script}\n'''\n[[packages]]\nid = 'a'\n\
         writes = ['a']\nchecks = ['ok']\n"
    ));
    project
}

fn start(project: &Project, keys: &str, options: &[&str]) -> BackgroundProcess {
    project.write(
        "../experiment.toml",
        format!("plans = ['plan.toml']\n{keys}"),
    );
    project.spawn(&[&["experiment", "../experiment.toml"], options].concat())
}

fn experiment(project: &Project, keys: &str, options: &[&str]) -> CommandOutput {
    start(project, keys, options).wait()
}

/// Returns the value of `key` in each row, as a JSON array.
fn column(rows: &Value, key: &str) -> Value {
    rows.as_array()
        .unwrap()
        .iter()
        .map(|row| row[key].clone())
        .collect()
}

fn stored_runs(project: &Project) -> usize {
    let listing = project
        .ropewalk(&["list", "--all", "--json"])
        .exits(0)
        .stdout;
    listing.matches("\"run\"").count()
}

#[test]
fn an_ablation_shows_the_benefit_and_the_cost_of_a_retry() {
    let project = project("echo $((ROPEWALK_ATTEMPT - 1)) > a");
    let keys = format!("trials = 7\n{TWO_ARMS}");
    let results = experiment(&project, &keys, &["--json"])
        .exits(0)
        .prints("2 arms × 1 plan × 7 trials")
        .json();
    let arms = &results["arms"];
    assert_eq!(column(arms, "verified"), json!([7, 0]));
    assert_eq!(column(arms, "usd_micros"), json!([1_400_000, 700_000]));
    assert_eq!(
        column(arms, "usd_micros_per_verified"),
        json!([200_000, null])
    );
    assert_eq!(column(arms, "failures"), json!([{}, { "check_failed": 7 }]));
    assert_eq!(
        column(&results["runs"], "arm").as_array().unwrap()[..4],
        ["plain", "once", "once", "plain"]
    );

    let output = experiment(&project, &keys, &[])
        .exits(0)
        .prints("stored results");
    output
        .prints("plain beats once: 100 pts more often verified")
        .prints("It also spent more: $0.10 a trial");
    assert_eq!(stored_runs(&project), 14);
}

#[test]
fn in_the_example_the_dag_topology_shortens_the_critical_path_only_for_independent_work() {
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/topologies");
    let square = include_str!("../../../examples/topologies/repository/shapes/square.sh");
    let project = Project::new(&[("shapes/square.sh", square)]);
    let results = project
        .ropewalk(&[
            "experiment",
            &format!("{example}/experiment.toml"),
            "--json",
        ])
        .exits(0)
        .json();
    assert_eq!(column(&results["arms"], "verified"), json!([20, 20]));
    assert_eq!(
        column(&results["comparisons"], "plan"),
        json!([null, "independent.toml", "rename.toml"])
    );

    // The test compares the fraction of the work that is on the critical path, because that does
    // not depend on how busy the machine is.
    let critical_path_share = |arm: usize, plan: usize| {
        let ms = |key: &str| results["arms"][arm]["plans"][plan][key].as_f64().unwrap();
        ms("median_critical_path_ms") / ms("median_work_ms")
    };
    let dag_on_independent = critical_path_share(1, 0);
    let others = [
        critical_path_share(0, 0),
        critical_path_share(0, 1),
        critical_path_share(1, 1),
    ];
    assert!(
        others.iter().all(|share| dag_on_independent < *share),
        "{results:#}"
    );
}

#[test]
fn an_arm_can_give_every_package_candidates_and_pays_for_them_all() {
    let project = project("echo $((ROPEWALK_CANDIDATE - 1)) > a");
    let keys = "trials = 1\n[[arms]]\nname = 'one'\n[[arms]]\nname = 'three'\ncandidates = 3";
    let arms = &experiment(&project, keys, &["--json"]).exits(0).json()["arms"];
    assert_eq!(column(arms, "verified"), json!([0, 1]));
    assert_eq!(arms[1]["attempts"], 3);
    assert_eq!(arms[1]["usd_micros"], 300_000);
}

#[test]
fn a_chosen_candidate_that_fails_a_hidden_check_shows_as_a_gap() {
    let project = project("echo $((ROPEWALK_CANDIDATE - 1)) > a");
    let keys = "trials = 1\n[[arms]]\nname = 'sound'\ncandidates = 2\n\
        [[arms]]\nname = 'misled'\ncandidates = 2\n\
        checks.secret = { run = '! grep -sx 1 a', hidden = true }";
    let arms = &experiment(&project, keys, &["--json"]).exits(0).json()["arms"];
    let counts = |chosen| json!({ "packages": 1, "any_passed": 1, "chosen_passed": chosen });
    assert_eq!(column(arms, "candidates"), json!([counts(1), counts(0)]));
    experiment(&project, keys, &[]).prints("the chosen one passed");
}

#[test]
fn a_tool_call_that_fails_is_counted() {
    let project = project(
        r#"echo 1 > a
        python3 -B client.py run_check '{"id": "ok"}'
        python3 -B client.py run_check '{"id": "missing"}'"#,
    );
    project.commit(&[("client.py", include_str!("../worker_tools/client.py"))]);
    let results = experiment(&project, "trials = 1", &["--json"]).exits(0);
    assert_eq!(results.json()["arms"][0]["tool_errors"], 1);
}

#[test]
fn each_call_through_the_gateway_is_a_turn() {
    if !can_run("command -v curl") {
        return;
    }
    let mock_provider = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = mock_provider.local_addr().unwrap();
    std::thread::spawn(move || {
        let body = r#"{"choices": [], "usage": {"prompt_tokens": 10, "completion_tokens": 5}}"#;
        for mut stream in mock_provider.incoming().flatten() {
            BufReader::new(&stream)
                .read_until(b'}', &mut Vec::new())
                .unwrap();
            let head = "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-type: application/json";
            write!(
                stream,
                "{head}\r\ncontent-length: {}\r\n\r\n{body}",
                body.len()
            )
            .unwrap();
        }
    });
    let call = "curl -sf -H \"Authorization: Bearer $OPENAI_API_KEY\" -d '{\"model\": \"m\"}' \
        $OPENAI_BASE_URL/chat/completions";
    let keys = format!(
        "trials = 1\n[[arms]]\nname = 'a'\n[arms.agents.coder]\nprovider = 'openai'\n\
         base_url = 'http://{address}'\n\
         command = '''{call} && {call} && echo 1 > a'''"
    );
    let arm = &experiment(&project(""), &keys, &["--json"]).exits(0).json()["arms"][0];
    assert_eq!(
        [&arm["verified"], &arm["turns"], &arm["input_tokens"]],
        [1, 2, 20]
    );
    assert_eq!(arm["versions"]["model"], json!(["m"]));
}

#[test]
fn a_key_that_a_later_arm_lacks_is_refused_before_the_first_arm_spends() {
    let project = project("echo 1 > a");
    let keys = "[[arms]]\nname = 'a'\n[[arms]]\nname = 'b'\n\
        agents.coder = { command = 'true', provider = 'openai' }";
    experiment(&project, keys, &[])
        .exits(2)
        .prints("OPENAI_API_KEY is not set");
    assert_eq!(stored_runs(&project), 0);
}

#[test]
fn trials_get_no_branch_and_are_not_the_repositorys_runs() {
    let project = project("echo 1 > a");
    let results = experiment(&project, "trials = 1", &["--json"])
        .exits(0)
        .json();
    assert_eq!(project.branches(), [""; 0]);
    project
        .ropewalk(&["show"])
        .exits(2)
        .prints("has had no run");
    let report = project
        .ropewalk(&[
            "show",
            results["runs"][0]["run"].as_str().unwrap(),
            "--json",
        ])
        .json();
    assert_eq!(project.file_at(&report["commit"], "a"), "1");
    assert_eq!(report["branch"], Value::Null);
}

#[test]
fn too_few_trials_give_no_clear_difference() {
    let project = project("echo $((ROPEWALK_ATTEMPT - 1)) > a");
    let keys = format!("trials = 1\n{TWO_ARMS}");
    let needed = "a clear difference needs at least 7 trials of each arm";
    experiment(&project, &keys, &["--dry-run"]).prints(needed);
    experiment(&project, &keys, &["--html", "../page"])
        .exits(0)
        .prints("once and plain: no clear difference");
    assert!(project.sh("cat ../page").contains(needed));
}

#[test]
fn a_killed_experiment_resumes_from_its_own_base_and_repeats_no_trial() {
    let project =
        project("test -z \"$WAITS\" || until [ -s {flag} ]; do sleep 0.05; done; echo 1 > a");
    let project = project.with_env("WAITS", "yes");
    let keys =
        "trials = 2\n[[arms]]\nname = 'quick'\n[[arms]]\nname = 'slow'\nsandbox.env = ['WAITS']";
    let base = project.sh("git rev-parse HEAD");
    let running = start(&project, keys, &[]);
    wait_until("the second trial", || stored_runs(&project) == 2);
    experiment(&project, keys, &[])
        .exits(2)
        .prints("another process is running this experiment");
    running.signal("KILL");
    running.wait().exits(137);

    project.commit(&[("later", "")]);
    project.write_flag();
    let results = experiment(&project, keys, &["--json"])
        .exits(0)
        .prints("HEAD has moved")
        .json();
    assert_eq!(column(&results["arms"], "verified"), json!([2, 2]));
    assert_eq!(column(&results["runs"], "resumptions"), json!([0, 1, 0, 0]));
    assert_eq!(stored_runs(&project), 4);
    assert_eq!(results["arms"][0]["usd_micros"], 200_000);
    let last = results["runs"][3]["run"].as_str().unwrap();
    assert_eq!(
        project.ropewalk(&["show", last, "--json"]).json()["base"],
        base
    );
    project.assert_nothing_is_left();
}

#[test]
fn an_interrupted_trial_is_not_a_failure() {
    let project = project("until [ -s {flag} ]; do sleep 0.05; done; echo 1 > a");
    let running = start(&project, "trials = 2", &["--json"]);
    wait_until("the first trial", || stored_runs(&project) == 1);
    running.press_ctrl_c();
    let results = running.wait().exits(130).json();
    assert_eq!(results["complete"], false);
    assert_eq!(results["arms"][0]["trials"], 0);
}

#[test]
fn a_trial_that_the_shared_budget_stops_continues_when_the_budget_is_raised() {
    let project = project("echo $((ROPEWALK_ATTEMPT - 1)) > a");
    let keys = "trials = 3\nusd = 0.25";
    let short = experiment(&project, keys, &["--json"]).exits(3).json();
    assert_eq!(
        column(&short["runs"], "state"),
        json!(["finished", "unfinished"])
    );
    assert_eq!(short["arms"][0]["trials"], 1);
    assert_eq!(short["cost"]["usd_micros"], 300_000);
    experiment(&project, keys, &[])
        .exits(3)
        .prints("a higher --usd");

    let arm = &experiment(&project, keys, &["--json", "--usd", "5"])
        .exits(0)
        .json()["arms"][0];
    assert_eq!(arm["verified"], 3);
    assert_eq!(arm["interventions"], 0);
    assert_eq!(stored_runs(&project), 3);
}

#[test]
fn a_halted_trial_reports_the_cause_and_continues_once_it_is_fixed() {
    let project = project("echo 1 > a");
    let keys = "trials = 1\n[[arms]]\nname = 'built'\nworktree.setup = 'test -s {flag}'";
    let keys = keys.replace("{flag}", project.sibling_path("flag").to_str().unwrap());
    experiment(&project, &keys, &[])
        .exits(3)
        .prints("1 trial halted")
        .prints("setup at base");
    project.write_flag();
    let results = experiment(&project, &keys, &["--json"]).exits(0).json();
    assert_eq!(results["arms"][0]["verified"], 1);
    assert_eq!(stored_runs(&project), 1);
}

#[test]
fn at_an_equal_budget_a_trial_that_needs_more_fails() {
    let project = project("echo $((ROPEWALK_ATTEMPT - 1)) > a");
    let results = experiment(
        &project,
        "trials = 1\nusd = 1",
        &["--json", "--equal-budget", "0.1"],
    )
    .exits(0)
    .json();
    assert_eq!(results["arms"][0]["failures"], json!({ "budget": 1 }));
}

#[test]
fn more_trials_extend_an_experiment_and_a_changed_plan_or_the_again_flag_starts_a_new_one() {
    let project = project("echo 1 > a");
    let id = |keys: &str, options: &[&str]| {
        experiment(&project, keys, &[&["--json"], options].concat())
            .exits(0)
            .json()["experiment"]
            .clone()
    };
    let first = id("trials = 1", &[]);
    assert_eq!(id("trials = 2 # more", &[]), first);
    assert_eq!(stored_runs(&project), 2);
    let second = id("trials = 1", &["--again"]);
    assert_eq!(id("trials = 1", &[]), second);
    assert_eq!(stored_runs(&project), 3);
    project.sh("sed -i 's/Write a/Write it/' ../plan.toml");
    assert!(![first, second].contains(&id("trials = 1", &[])));
}

#[test]
fn a_violation_is_counted_even_when_a_retry_verifies_the_trial() {
    let project = project("echo 1 > a; test $ROPEWALK_ATTEMPT = 2 || echo x >> README.md");
    let arm = &experiment(&project, "trials = 1", &["--json"])
        .exits(0)
        .json()["arms"][0];
    assert_eq!(
        [&arm["verified"], &arm["violations"], &arm["denials"]],
        [1, 1, 1]
    );
    experiment(&project, "trials = 1", &[])
        .prints("README.md is outside the allowlist")
        .prints("1 violation");
}

#[test]
fn a_bad_arm_is_refused_at_its_line_before_anything_runs() {
    let project = project("echo 1 > a");
    project.write("ropewalk.toml", "checks.own.run = 'true'");
    for (key, cause) in [
        ("limits.job = 1", "did you mean \"jobs\""),
        ("agent = 'codr'", "did you mean \"coder\""),
        ("protect = ['missing']", "matches nothing"),
        ("checks.own.run = 'false'", "already defined"),
    ] {
        let keys = format!("[[arms]]\nname = 'good'\n[[arms]]\nname = 'bad'\n{key}");
        experiment(&project, &keys, &[])
            .exits(2)
            .prints("experiment.toml:6:")
            .prints(cause);
    }
    experiment(&project, "[[arms]]\nname = 'a'\n[[arms]]\nname = 'a'", &[])
        .exits(2)
        .prints("comes twice");
    experiment(&project, "trials = 0", &[])
        .exits(2)
        .prints("out of range");
    experiment(&project, TWO_ARMS, &["--dry-run"])
        .exits(0)
        .prints("20 runs");
    project.sh("rm ../plan.toml");
    experiment(&project, "", &[])
        .exits(2)
        .prints("experiment.toml:1:")
        .prints("cannot read");
    assert_eq!(stored_runs(&project), 0);
}

#[test]
fn an_experiment_that_came_with_the_repository_grants_nothing_until_it_is_trusted() {
    let project = project("echo 1 > a");
    for grant in ["usd = 500", "[[arms]]\nname = 'a'\nsandbox.env = ['HOME']"] {
        project.commit(&[(
            "experiment.toml",
            &format!("plans = ['../plan.toml']\n{grant}"),
        )]);
        let dry_run = || project.ropewalk(&["experiment", "experiment.toml", "--dry-run"]);
        dry_run().exits(2).prints("ropewalk trust experiment.toml");
        project.ropewalk(&["trust", "experiment.toml"]).exits(0);
        dry_run().exits(0);
    }
}

#[test]
fn names_are_escaped_in_the_html_and_csv_output() {
    let project = project("echo 1 > a");
    project.sh("cp ../plan.toml '../=<script>.toml'");
    project.write(
        "../odd.toml",
        "\u{feff}plans = ['=<script>.toml']\r\ntrials = 1\r\n",
    );
    let outputs = [
        "--html",
        "../page",
        "--csv",
        "../arms",
        "--trials-csv",
        "../trials",
    ];
    project
        .ropewalk(&[&["experiment", "../odd.toml"], &outputs[..]].concat())
        .exits(0);
    let [page, arms, trials] = ["page", "arms", "trials"]
        .map(|name| fs::read_to_string(project.sibling_path(name)).unwrap());
    assert!(
        page.contains("=&lt;script&gt;.toml") && !page.contains("<script") && !page.contains("://"),
        "{page}"
    );
    assert!(arms.contains("\n\"plain\",1,1,1,0.2065"), "{arms}");
    assert!(
        trials.contains("\n\"plain\",\"'=<script>.toml\",1,"),
        "{trials}"
    );
}

#[test]
fn an_equal_budget_limits_each_trial_and_not_their_total() {
    let project = project("echo 1 > a");
    let results = experiment(
        &project,
        "trials = 3",
        &["--json", "--equal-budget", "0.15"],
    )
    .exits(0)
    .json();
    assert_eq!(results["arms"][0]["verified"], 3);
}

#[test]
fn clean_removes_an_experiments_copy_of_the_base_only_after_the_experiment_has_died() {
    let project = project("sleep 1000");
    let running = start(&project, "trials = 1", &[]);
    wait_until("the first trial", || stored_runs(&project) == 1);
    let copies_after_clean =
        || project.sh("$ROPEWALK clean > /dev/null; ls ../state/sealed | wc -l");
    assert_eq!(copies_after_clean(), "1");
    running.signal("KILL");
    running.wait().exits(137);
    wait_until("the copy to be removed", || copies_after_clean() == "0");
}

#[test]
fn one_plan_under_two_paths_is_refused() {
    let project = Project::new(&[]);
    project.write(
        "../plans/p.toml",
        "goal = 'g'\npackages = [{ id = 'p', writes = ['a'], command = 'touch a' }]",
    );
    for other in ["plans//p.toml/", "plans/../plans/p.toml"] {
        project.write(
            "../twice.toml",
            format!("plans = ['plans/p.toml', '{other}']"),
        );
        project
            .ropewalk(&["experiment", "../twice.toml"])
            .exits(2)
            .prints("comes twice");
    }
}
