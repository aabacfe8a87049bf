//! Runs three daemons that share no disk, while they are killed and paused at seeded random times
//! and PostgreSQL crashes. `$ROPEWALK_SOAK_JOBS` sets how many jobs they get.

use std::collections::BTreeSet;
use std::io::Write;
use std::time::{Duration, Instant};

use ropewalk_test_forges::{MOCK_TOKEN, MockForge};
use serde_json::{Value, json};

use crate::harness::{Daemon, OPERATOR_TOKEN, Postgres, Project, wait_until};

const OPTIONS: [&str; 4] = ["--runs", "3", "--lease", "5s"];
/// The daemons' state directories. The first daemon is never killed, so that the test can measure
/// its resource use over time.
const STATES: [&str; 3] = ["steady", "second", "third"];
const MAX_FAULTS: usize = 40;
const STALL_TIMEOUT: Duration = Duration::from_secs(180);

fn plan(job: usize) -> String {
    format!(
        "goal = 'Job {job}'\nchecks.ok.run = 'test -s first'\npackages = [\n\
         {{ id = 'first', task = 't', writes = ['first'], command = 'echo {job} > first' }},\n\
         {{ id = 'second', task = 't', needs = ['first'], writes = ['second'], \
         command = 'cp first second' }}]"
    )
}

/// Returns the sum of the metrics whose names start with `name`.
fn metric(daemon: &Daemon, name: &str) -> usize {
    let metrics = daemon
        .call(OPERATOR_TOKEN, "GET /metrics", "")
        .assert_is(200, "")
        .body;
    metrics
        .lines()
        .filter(|line| line.starts_with(name))
        .map(|line| line.rsplit(' ').next().unwrap().parse::<usize>().unwrap())
        .sum()
}

/// Returns the daemon's resident memory in KiB, and its number of open file descriptors.
fn resource_usage(daemon: &Daemon) -> (usize, usize) {
    let process = format!("/proc/{}", daemon.process.id());
    let status = std::fs::read_to_string(format!("{process}/status")).unwrap();
    let memory = status
        .split_once("RssAnon:")
        .unwrap()
        .1
        .split_whitespace()
        .next()
        .unwrap();
    (
        memory.parse().unwrap(),
        std::fs::read_dir(format!("{process}/fd")).unwrap().count(),
    )
}

#[test]
fn no_job_is_lost_or_published_twice() {
    let jobs: usize = std::env::var("ROPEWALK_SOAK_JOBS").map_or(24, |jobs| jobs.parse().unwrap());
    let Some(postgres) = Postgres::start() else {
        return;
    };
    let project = Project::new(&[("README", "")]);
    let github = MockForge::github(&project.sibling_path(""), &[]);
    let project = project
        .with_env("ROPEWALK_DATABASE_URL", &postgres.url)
        .with_env("GITHUB_API_URL", &github.url)
        .with_env("GITHUB_TOKEN", MOCK_TOKEN);
    let remote = project.add_origin();
    let mut daemons = STATES.map(|state| Daemon::with_state(&project, state, &OPTIONS));
    let idle = resource_usage(&daemons[0]);

    let steps = (jobs / 4).clamp(2, MAX_FAULTS);
    let mut seed = 8_u64;
    let mut kills = 0;
    let mut pauses = 0;
    let mut usages = Vec::new();
    for step in 0..steps {
        for job in jobs * step / steps..jobs * (step + 1) / steps {
            let request = json!({
                "repository": remote,
                "plan": plan(job),
                "key": job.to_string(),
                "pull_request": true,
            });
            daemons[0]
                .call(OPERATOR_TOKEN, "POST /v1/runs", &request.to_string())
                .assert_is(201, "");
        }
        seed = seed
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1_442_695_040_888_963_407);
        let target = 1 + (seed >> 63) as usize;
        let is_kill = (seed >> 62) & 1 == 0;
        if is_kill {
            kills += 1;
        } else {
            pauses += 1;
        }
        daemons[target]
            .process
            .signal(if is_kill { "KILL" } else { "STOP" });
        if step == steps / 2 {
            postgres.crash();
        }
        if is_kill {
            daemons[target] = Daemon::with_state(&project, STATES[target], &OPTIONS);
        } else {
            // The length of the pause is the fault being injected. Half of the pauses outlast the
            // lease.
            std::thread::sleep(Duration::from_millis((seed >> 32) % 10_000));
            daemons[target].process.signal("CONT");
        }
        usages.push(resource_usage(&daemons[0]));
        drain(&daemons[0], jobs / steps);
    }
    drain(&daemons[0], 0);

    let pulls = github.state().pulls.clone();
    let proposed: BTreeSet<&str> = pulls.iter().map(|pull| pull.head.as_str()).collect();
    let pushed = project.sh(&format!(
        "git -C {remote} for-each-ref --format='%(refname:short) %(objectname)' refs/heads/ropewalk"
    ));
    assert_eq!(
        [pulls.len(), proposed.len(), pushed.lines().count()],
        [jobs; 3]
    );
    let runs = project
        .ropewalk(&["list", "--all", "--json", "--limit", "1000000"])
        .json();
    assert_eq!(runs.as_array().unwrap().len(), jobs);
    for run in runs
        .as_array()
        .unwrap()
        .iter()
        .map(|entry| entry["run"].as_str().unwrap())
    {
        let report = daemons[0]
            .call(OPERATOR_TOKEN, &format!("GET /v1/runs/{run}"), "")
            .assert_is(200, "\"opened\"")
            .json();
        assert!(pushed.contains(&format!(
            "{} {}",
            report["branch"].as_str().unwrap(),
            report["commit"].as_str().unwrap()
        )));
        assert_nothing_was_redone(
            &daemons[0]
                .call(OPERATOR_TOKEN, &format!("GET /v1/runs/{run}/events"), "")
                .body,
        );
    }

    // Up to eight connections to the database stay open.
    wait_until("descriptors to be closed", || {
        resource_usage(&daemons[0]).1 <= idle.1 + 12
    });
    let warm = usages[steps / 4].0;
    let last = resource_usage(&daemons[0]);
    assert!(last.0 < warm * 3 / 2 + 16_000, "{usages:?}");
    let takeovers = metric(&daemons[0], "ropewalk_recoveries_total");
    _ = writeln!(
        std::io::stderr(),
        "soak: {jobs} jobs, {kills} kills, {pauses} pauses, {takeovers} takeovers; (KiB, \
         descriptors): {idle:?} {usages:?} {last:?}"
    );
    for daemon in daemons {
        daemon.process.signal("TERM");
        daemon.process.wait().exits(0);
    }
    project.assert_nothing_is_left();
}

/// Waits until at most `left` runs are in the queue. Fails if the queue stops getting shorter.
fn drain(daemon: &Daemon, left: usize) {
    let mut fewest = usize::MAX;
    let mut since = Instant::now();
    while fewest > left {
        let queued = metric(daemon, "ropewalk_queue_runs");
        if queued < fewest {
            fewest = queued;
            since = Instant::now();
        }
        assert!(
            since.elapsed() < STALL_TIMEOUT,
            "the queue is stuck:\n{}",
            daemon.process.stderr()
        );
        std::thread::sleep(Duration::from_millis(100));
    }
}

fn assert_nothing_was_redone(stream: &str) {
    let records = stream
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line.strip_prefix("data: ")?).ok());
    let mut passed = Vec::new();
    for record in records {
        match record["kind"].as_str() {
            Some("package_passed") => passed.push(record["session"].clone()),
            Some("attempt_started") => assert!(!passed.contains(&record["session"]), "{stream}"),
            _ => {}
        }
    }
    assert_eq!(passed.len(), 2, "{stream}");
}
