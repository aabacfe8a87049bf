//! Measures the daemon, its queue and its HTTP API.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Stdio};
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use std::{fs, thread};

use ropewalk_store::{DaemonCapacity, QueuePolicy, ReleaseReason, RunFilter, Store};
use ropewalk_topology::Tenant;
use serde_json::Value;
use sqlx::{AssertSqlSafe, Connection, PgConnection, SqliteConnection};
use tokio::runtime::Runtime;

use crate::project::{PLAN, Project, ROPEWALK};
use crate::{commands, measure, plans};

const RUNS: usize = 200;
const SAMPLES: usize = 30;
const STORED_RUNS: usize = 100_000;
/// This is the longest queue that the default policy allows.
const QUEUED_RUNS: usize = 10_000;
const TOKEN: &str = "made-up-token-for-the-benchmark-alone";

/// Takes every measurement of the daemon, first with an empty store and then with a large one.
pub fn measure_all() {
    let fixture = Fixture::new();
    if fixture.store.is_shared() {
        println!("  on PostgreSQL");
    } else {
        println!("  on SQLite");
    }
    let daemon = fixture.measure_throughput();
    fixture.measure_start_latency();
    daemon.measure_idle_cpu();

    fixture.insert_old_runs();
    println!("  with {STORED_RUNS} stored runs of ten tenants:");
    commands::time_quick_commands(&fixture.project, "ropewalk");
    fixture.measure_api(&daemon);
    drop(daemon);

    println!("  with {QUEUED_RUNS} of them queued:");
    fixture.measure_long_queue();
}

/// A project whose plan has one package, and direct access to the project's store.
struct Fixture {
    project: Project,
    store: Store,
    runtime: Runtime,
}

impl Fixture {
    fn new() -> Self {
        let project = Project::new(1);
        let package = "writes = ['started']\ncommand = 'date +%s%N > started'".to_owned();
        project.write_plan(&plans::plan_from_tables([package]));
        let state = project.path("state");
        fs::create_dir(&state).unwrap();
        let runtime = Runtime::new().unwrap();
        let store = match &project.database_url {
            Some(url) => runtime.block_on(Store::connect(&state, url)),
            None => runtime.block_on(Store::open(&state)),
        };
        Self {
            project,
            store: store.unwrap(),
            runtime,
        }
    }

    /// Fills the queue, starts the daemon, and times how long the daemon takes to empty the queue.
    /// Returns the daemon, which is still running.
    fn measure_throughput(&self) -> Daemon {
        measure::time("submit", RUNS, || self.project.ropewalk(&["submit", PLAN]));
        let run_counts = || self.runtime.block_on(self.store.queue_metrics()).unwrap();
        let is_busy = || {
            run_counts()
                .keys()
                .any(|(state, _tenant)| state == "queued" || state == "running")
        };
        let (seconds, daemon) = measure::timed(|| {
            let daemon = Daemon::start(&self.project, "state", &[]);
            while is_busy() {
                thread::sleep(Duration::from_millis(50));
            }
            daemon
        });
        let verified = run_counts()[&("verified".into(), "operator".into())];
        assert_eq!(verified, RUNS as u64);
        measure::print("one-package runs a second", "", [RUNS as f64 / seconds]);
        daemon
    }

    /// Measures from just before `ropewalk submit` starts until the worker reads the clock.
    fn measure_start_latency(&self) {
        let sample = |_| {
            let submitted = SystemTime::now();
            self.project.ropewalk(&["submit", PLAN]);
            let report = self.wait_for_latest_run();
            let nanos = self
                .project
                .sh(&format!("git show {}:started", report["commit"]));
            let started = UNIX_EPOCH + Duration::from_nanos(nanos.parse().unwrap());
            started.duration_since(submitted).unwrap().as_secs_f64()
        };
        measure::print_ms("from submit to a started worker", (0..SAMPLES).map(sample));
    }

    /// Returns the report of the latest run, once that run has finished.
    fn wait_for_latest_run(&self) -> Value {
        serde_json::from_str(&self.project.ropewalk(&["wait", "--json"])).unwrap()
    }

    /// Inserts copies of a real run's row, dated before the real runs. The copies have no events,
    /// because neither listing nor claiming runs reads any.
    fn insert_old_runs(&self) {
        self.execute_sql(&format!(
            "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {STORED_RUNS})
             INSERT INTO runs (id, repository, admitted_at_ms, summary, events, link, tenant, job)
             SELECT 'f' || i, repository, i, summary, events, link, 't' || (i % 10), job
             FROM n, (SELECT * FROM runs LIMIT 1) AS model"
        ));
    }

    fn measure_api(&self, daemon: &Daemon) {
        let report = self.wait_for_latest_run();
        let run = report["run"].as_str().unwrap();
        for route in [
            "/healthz",
            "/metrics",
            "/v1/runs",
            "/v1/runs/{run}",
            "/v1/runs/{run}/events",
            "/v1/runs/{run}/export",
        ] {
            let url = daemon.url.clone() + &route.replace("{run}", run);
            let seconds = (0..SAMPLES).map(|_| self.time_request(&url));
            measure::print_ms(&format!("GET {route}"), seconds);
        }
    }

    /// Returns the duration of one request in seconds, as curl measures it.
    fn time_request(&self, url: &str) -> f64 {
        let authorization = format!("Authorization: Bearer {TOKEN}");
        let mut arguments = vec!["-sS", "--fail", "-H", &authorization];
        arguments.extend(["-o", "/dev/null", "-w", "%{time_total}", url]);
        self.project.output("curl", &arguments).parse().unwrap()
    }

    /// Queues some of the old runs, and times the store's operations on that queue.
    fn measure_long_queue(&self) {
        self.execute_sql(&format!(
            "INSERT INTO queue (run, tenant, checkout, priority, queued_at_ms, left_micros)
             SELECT id, tenant, '', admitted_at_ms % 3, admitted_at_ms, 1
             FROM runs WHERE admitted_at_ms <= {QUEUED_RUNS}"
        ));
        let Self { store, runtime, .. } = self;

        let tenant = Tenant::try_from("t3".to_owned()).unwrap();
        measure::time("list 50 of one tenant's", SAMPLES, || {
            let entries = runtime.block_on(store.entries(RunFilter::Tenant(&tenant), None, 50));
            assert_eq!(entries.unwrap().len(), 50);
        });

        let policy = QueuePolicy::default();
        let capacity = DaemonCapacity {
            has_free_slot: true,
            has_suspect: false,
            lease_duration: Duration::from_secs(60),
        };
        measure::time("claim a run and release it", SAMPLES, || {
            runtime.block_on(async {
                let leased = store.dequeue(&policy, capacity).await.unwrap().unwrap();
                store
                    .release_lease(leased.claim, &ReleaseReason::Done)
                    .await
                    .unwrap();
            });
        });

        measure::time("count them for the metrics", SAMPLES, || {
            runtime.block_on(store.queue_metrics()).unwrap()
        });
    }

    fn execute_sql(&self, sql: &str) {
        let statement = |sql: String| sqlx::raw_sql(AssertSqlSafe(sql));
        self.runtime.block_on(async {
            if let Some(url) = &self.project.database_url {
                let mut connection = PgConnection::connect(url).await.unwrap();
                // In real use, autovacuum would have analyzed the tables while the rows came in.
                let statement = statement(format!("{sql}; ANALYZE"));
                statement.execute(&mut connection).await.unwrap();
            } else {
                let url = format!(
                    "sqlite:{}",
                    self.project.path("state/ropewalk.db").display()
                );
                let mut connection = SqliteConnection::connect(&url).await.unwrap();
                statement(sql.to_owned())
                    .execute(&mut connection)
                    .await
                    .unwrap();
            }
        });
    }
}

/// A running `ropewalk serve`, which is killed when this value is dropped.
pub struct Daemon {
    process: Child,
    url: String,
}

impl Daemon {
    /// Starts a daemon whose state directory has the name `state`.
    pub fn start(project: &Project, state: &str, options: &[&str]) -> Self {
        let process = project
            .command(ROPEWALK)
            .args(["serve", "--listen", "127.0.0.1:0"])
            .args(options)
            .env("ROPEWALK_HOME", project.path(state))
            .env("ROPEWALK_TOKEN", TOKEN)
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        // The value is created first, so that a panic below still kills the process.
        let mut daemon = Self {
            process,
            url: String::new(),
        };
        let mut first_line = String::new();
        let mut stderr = BufReader::new(daemon.process.stderr.take().unwrap());
        stderr.read_line(&mut first_line).unwrap();
        daemon.url = first_line
            .split_whitespace()
            .find(|word| word.starts_with("http://"))
            .expect(&first_line)
            .to_owned();
        daemon
    }

    fn measure_idle_cpu(&self) {
        const DURATION: Duration = Duration::from_secs(5);
        let before = self.cpu_nanos_by_thread();
        thread::sleep(DURATION);
        let used_nanos: u64 = self
            .cpu_nanos_by_thread()
            .iter()
            .map(|(thread, nanos)| nanos - before.get(thread).unwrap_or(&0))
            .sum();
        let percent = 100.0 * used_nanos as f64 / DURATION.as_nanos() as f64;
        measure::print("CPU of an idle daemon", "%", [percent]);
    }

    fn cpu_nanos_by_thread(&self) -> HashMap<OsString, u64> {
        fs::read_dir(format!("/proc/{}/task", self.process.id()))
            .unwrap()
            .flatten()
            .filter_map(|thread| Some((thread.file_name(), read_cpu_nanos(&thread.path())?)))
            .collect()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

/// Returns the CPU time of the thread with this `/proc` directory, or `None` if it has exited.
fn read_cpu_nanos(thread: &Path) -> Option<u64> {
    let schedstat = fs::read_to_string(thread.join("schedstat")).ok()?;
    schedstat.split(' ').next()?.parse().ok()
}
