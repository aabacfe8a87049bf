//! Measures the web page on a large change and on a large run: `cargo bench --bench viewer`.
//!
//! It needs Chromium, and `npm ci` in `page/`. The large change has a thousand files. For the large
//! run, the benchmark runs a thousand scripted packages, and then inserts made-up model calls into
//! a copy of that run's log.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use ropewalk_store::{EventBatch, LogHead, RunSummary, Store};
use ropewalk_topology::{
    CallEnded, CallOutcome, CallStarted, Cost, Event, EventRecord, Run, RunId, TokenCounts, Usd,
};
use tempfile::TempDir;
use uuid::Uuid;

const PACKAGES: usize = 1000;
const CALLS_PER_ATTEMPT: usize = 48;
const ROPEWALK: &str = env!("CARGO_BIN_EXE_ropewalk");
const SCRIPTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/page/tests");

/// Commits 200 directories with five Rust files of 300 lines each.
const REVIEW_BASE: &str = r#"
for directory in $(seq -f 'module_%03g' 200); do
    mkdir $directory
    for file in a b c d e; do
        seq -f "pub fn ${file}_%g() -> &'static str { \"$directory\" }" 300 > $directory/$file.rs
    done
done
git add -A && git -c user.name=B -c user.email=b@example.com commit -qm Files
"#;

/// Changes thirty lines in each of those files, and renames one file in each directory.
const REVIEW_PLAN: &str = r#"
goal = "Change a thousand files"
checks.ok.run = "true"
[[packages]]
id = "port"
each = ["module_*/"]
task = "Port {path}"
command = 'cd "$ROPEWALK_ITEM"; sed -i "/_[0-9]*0(/s/pub fn/pub const fn/" *.rs; mv e.rs f.rs'
"#;

#[tokio::main]
async fn main() {
    measure_large_review().await;
    measure_large_log().await;
}

async fn measure_large_review() {
    let directory = TempDir::new().unwrap();
    let project = Project::create(directory.path());
    project.run("sh", &["-ec", REVIEW_BASE]);
    let store = project.run_plan(REVIEW_PLAN).await;
    let runs = store.runs(None, 1).await.unwrap();
    project.measure_pages("measure-review.js", &runs[0].run);
}

async fn measure_large_log() {
    let directory = TempDir::new().unwrap();
    let project = Project::create(directory.path());
    let store = project.run_plan(&plan()).await;
    let run = copy_run_with_calls(&store, &project.repository).await;
    project.measure_pages("measure.js", &run);
}

/// A repository with one empty commit, and a state directory of its own.
struct Project {
    repository: PathBuf,
    state: PathBuf,
}

impl Project {
    fn create(directory: &Path) -> Self {
        let project = Self {
            repository: directory.join("repository"),
            state: directory.join("state"),
        };
        fs::create_dir(&project.repository).unwrap();
        let script = "git init -q && \
                      git -c user.name=B -c user.email=b@example.com commit -qm Base --allow-empty";
        project.run("sh", &["-c", script]);
        project
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(&self.repository)
            .env("ROPEWALK_HOME", &self.state)
            .env_remove("ROPEWALK_DATABASE_URL")
            .env_remove("ROPEWALK_URL")
            .stdout(Stdio::piped());
        command
    }

    /// Runs a program, and panics if it fails.
    fn run(&self, program: &str, arguments: &[&str]) {
        let output = self.command(program).args(arguments).output().unwrap();
        assert!(output.status.success(), "{program} {arguments:?}");
    }

    /// Runs a plan, and opens the store that has its run.
    async fn run_plan(&self, plan: &str) -> Store {
        fs::write(self.repository.with_file_name("plan.toml"), plan).unwrap();
        self.run(ROPEWALK, &["run", "../plan.toml"]);
        Store::open(&self.state).await.unwrap()
    }

    /// Runs a script from `page/tests/` on a run's live page and on its saved page.
    fn measure_pages(&self, script: &str, run: &RunId) {
        let saved_page = self.repository.with_file_name("run.html");
        let saved_page = saved_page.to_str().unwrap();
        self.run(ROPEWALK, &["show", run.as_str(), "--html", saved_page]);

        let mut server = self.command(ROPEWALK).arg("ui").spawn().unwrap();
        let mut url = String::new();
        let mut server_output = BufReader::new(server.stdout.take().unwrap());
        server_output.read_line(&mut url).unwrap();
        let measurement = Command::new("node")
            .args([&format!("{SCRIPTS}/{script}"), run.as_str(), url.trim()])
            .arg(format!("file://{saved_page}"))
            .status();
        server.kill().unwrap();
        server.wait().unwrap();
        assert!(measurement.unwrap().success());
    }
}

/// Returns a plan whose packages form a tree, in which each package needs its parent.
fn plan() -> String {
    let mut plan = "goal = 'Scale'\nchecks.ok.run = 'true'\n".to_owned();
    for number in 0..PACKAGES {
        let needs = match number {
            0 => String::new(),
            _ => format!("'p{}'", (number - 1) / 3),
        };
        plan += &format!(
            "[[packages]]\n\
             id = 'p{number}'\n\
             needs = [{needs}]\n\
             writes = ['p{number}']\n\
             command = 'echo {number} | tee p{number}'\n"
        );
    }
    plan
}

/// Stores a copy of the only run, with model calls inserted after the start of each attempt.
async fn copy_run_with_calls(store: &Store, repository: &Path) -> RunId {
    let runs = store.runs(None, 1).await.unwrap();
    let (original, _) = store.log(&runs[0].run).await.unwrap();
    let Event::RunCreated(validated) = original[0].event.clone() else {
        panic!("a log starts with the validated run")
    };
    let first = EventRecord::first(RunId::random(), validated, original[0].at_ms);
    let mut run = Run::from_first_event(&first).unwrap();
    let mut records = vec![first];
    for record in &original[1..] {
        let mut events = vec![record.event.clone()];
        if matches!(record.event, Event::AttemptStarted { .. }) {
            events.extend((0..CALLS_PER_ATTEMPT).flat_map(|_| model_call()));
        }
        for event in events {
            let copy = run.next_record(&record.role(), event, record.at_ms);
            run.apply(&copy).unwrap();
            records.push(copy);
        }
    }

    let claim = store.claim(run.id()).await.unwrap().unwrap();
    let batch = EventBatch {
        records,
        ..EventBatch::default()
    };
    let summary = RunSummary::from(&run);
    store
        .append(&claim, repository, &LogHead::default(), &batch, &summary)
        .await
        .unwrap();
    run.id().clone()
}

/// Returns the two events of a made-up model call.
fn model_call() -> [Event; 2] {
    let call = Uuid::new_v4().into();
    let model = "made-up";
    let tokens = TokenCounts {
        input: 1000,
        output: 50,
        ..TokenCounts::default()
    };
    let cost = Cost {
        usd: Usd::from_micros(300),
        input_tokens: 1000,
        output_tokens: 50,
        exact: true,
    };
    [
        Event::CallStarted(CallStarted {
            call,
            model: model.to_owned(),
            worst_case: cost,
            estimate: None,
        }),
        Event::CallEnded(CallEnded {
            pause_ms: None,
            call,
            model: model.to_owned(),
            tokens,
            cost,
            latency_ms: 900,
            outcome: CallOutcome::Answered,
        }),
    ]
}
