//! A generated repository, with a home directory and a state directory of its own.

use std::path::PathBuf;
use std::process::{Command, Output, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

use ropewalk_topology::Digest;
use serde_json::Value;
use tempfile::TempDir;

use crate::measure::timed;

pub const ROPEWALK: &str = env!("CARGO_BIN_EXE_ropewalk");
/// The path of the plan, relative to the repository.
pub const PLAN: &str = "../plan.toml";
const LINES_PER_FILE: usize = 50;
const MEMORY_POLL_INTERVAL: Duration = Duration::from_millis(10);

/// A temporary directory that holds `repository`, `state` and `plan.toml`.
pub struct Project {
    directory: TempDir,
    /// The URL of the PostgreSQL database, or `None` for SQLite.
    pub database_url: Option<String>,
}

/// The measurements of a run that was verified.
pub struct RunMeasurement {
    pub seconds: f64,
    /// The highest resident memory of the `ropewalk` process.
    pub peak_mb: f64,
    /// The id of the git tree that the run produced.
    pub tree: String,
}

/// Returns the path of a generated file. Each directory has twenty files or twenty subdirectories.
pub fn file_path(file: usize) -> String {
    format!("part{}/folder{}/file{file}.txt", file / 400, file / 20)
}

impl Project {
    /// Creates a packed repository with this many files, each unique and about 3 KB in size.
    pub fn new(files: usize) -> Self {
        let project = Self {
            directory: TempDir::new().unwrap(),
            database_url: env::var("ROPEWALK_DATABASE_URL").ok(),
        };
        let config = "[user]\nname = Benchmark\nemail = benchmark@example.com\n[gc]\nauto = 0\n";
        fs::write(project.path(".gitconfig"), config).unwrap();
        for file in 0..files {
            let path = project.path("repository").join(file_path(file));
            let content: String = (0..LINES_PER_FILE)
                .map(|line| format!("{}\n", Digest::of(format!("{file} {line}"))))
                .collect();
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, content).unwrap();
        }
        project.sh("git init -q && git add --all && git commit -qm Base");
        project.sh("git repack -adq --window=0");
        project
    }

    /// Returns the absolute form of a path in the temporary directory.
    pub fn path(&self, relative: &str) -> PathBuf {
        self.directory.path().join(relative)
    }

    pub fn write_plan(&self, plan: &str) {
        fs::write(self.path("plan.toml"), plan).unwrap();
    }

    /// Flushes the disk and then times `work`, so that `work` does not pay for earlier writes.
    pub fn sync_and_time<T>(&self, work: impl FnOnce() -> T) -> (f64, T) {
        self.sh("sync --file-system .");
        timed(work)
    }

    /// Runs a plan, and panics unless the run is verified.
    pub fn run(&self, plan: &str) -> RunMeasurement {
        self.write_plan(plan);
        let mut command = self.command(ROPEWALK);
        command
            .args(["run", PLAN, "--json"])
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let (seconds, (memory_monitor, output)) = self.sync_and_time(|| {
            let child = command.spawn().unwrap();
            let pid = child.id();
            let memory_monitor = thread::spawn(move || watch_peak_mb(pid));
            (memory_monitor, child.wait_with_output().unwrap())
        });
        let report: Value = serde_json::from_str(&successful_stdout(output)).unwrap();
        RunMeasurement {
            seconds,
            peak_mb: memory_monitor.join().unwrap(),
            tree: self.sh(&format!("git rev-parse {}^{{tree}}", report["commit"])),
        }
    }

    pub fn ropewalk(&self, arguments: &[&str]) -> String {
        self.output(ROPEWALK, arguments)
    }

    pub fn sh(&self, script: &str) -> String {
        self.output("sh", &["-c", script])
    }

    /// Runs a program and returns its trimmed standard output. It panics if the program fails.
    pub fn output(&self, program: &str, arguments: &[&str]) -> String {
        successful_stdout(self.command(program).args(arguments).output().unwrap())
    }

    /// Prepares a command that runs in the repository, and that sees none of the user's settings.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(self.path("repository"))
            .stdin(Stdio::null())
            .env_clear()
            .env("PATH", "/usr/local/bin:/usr/bin:/bin")
            .env("GIT_CONFIG_NOSYSTEM", "1")
            .env("HOME", self.directory.path())
            .env("ROPEWALK_HOME", self.path("state"))
            .env("PROVIDER_KEY", "made-up-provider-key");
        if let Some(url) = &self.database_url {
            command.env("ROPEWALK_DATABASE_URL", url);
        }
        command
    }
}

fn successful_stdout(output: Output) -> String {
    let stdout = String::from_utf8_lossy(&output.stdout);
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{stdout:.2000}\n{stderr}");
    stdout.trim().to_owned()
}

/// Polls the kernel's record of a process's peak memory until the process exits. Returns NaN if the
/// process exits before the first poll.
fn watch_peak_mb(pid: u32) -> f64 {
    let mut peak_mb = f64::NAN;
    loop {
        thread::sleep(MEMORY_POLL_INTERVAL);
        let Some(kib) = read_peak_kib(pid) else {
            return peak_mb;
        };
        peak_mb = kib * 1024.0 / 1e6;
    }
}

/// Returns the highest resident memory that a running process has had.
pub fn read_peak_kib(pid: u32) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let (_, rest) = status.split_once("VmHWM:")?;
    rest.split_whitespace().next()?.parse().ok()
}
