//! Injects a fault at every event of a run that has a retry, a bisection and a published branch,
//! and then resumes the run.
//!
//! The binary under test has no test hooks. The faults come from an SQLite trigger, `strace` and a
//! small disk.

use std::collections::HashSet;

use serde_json::Value;

use crate::harness::{
    BackgroundProcess, CAN_MOUNT_SMALL_DISK, CAN_USE_STRACE, CommandOutput, Project,
    RecordingServer, at_each, can_run, role_of, wait_until,
};

const PRICE_MICROS: u64 = 10_000;
/// The attempts of a run with no injected fault. `shaky` fails once by itself, and the merge gate
/// rejects the first attempt of `culprit`.
const ATTEMPTS: [(&str, usize); 5] = [
    ("shaky", 1),
    ("shaky", 2),
    ("culprit", 1),
    ("culprit", 2),
    ("steady", 1),
];

/// A project to inject faults into, and a server that records what its agents really did.
struct CrashFixture {
    project: Project,
    recorder: RecordingServer,
    plan: &'static str,
}

impl CrashFixture {
    fn new() -> Self {
        let project = Project::new(&[("README", "")]);
        let recorder = RecordingServer::start();
        // `steady` takes a little longer than the others, so that more of the faults come while an
        // agent is running. No assertion depends on that.
        let plan = project.write_plan(&format!(
            r#"
            goal = "Survive"
            agent = "member"
            limits.jobs = 2
            checks.sound.run = "! grep -sx 1 culprit"
            packages = [
                {{ id = "shaky", writes = ["shaky"] }},
                {{ id = "culprit", writes = ["culprit"] }},
                {{ id = "steady", writes = ["steady"] }},
            ]

            [agents.member]
            sandbox.network = [{grant}]
            command = '''
            {launched} &&
                echo '{{"usd": 0.01}}' >> "$ROPEWALK_USAGE" && {billed} || exit
            sleep 1000 &
            echo $ROPEWALK_ATTEMPT > $ROPEWALK_PACKAGE
            case $ROPEWALK_PACKAGE$ROPEWALK_ATTEMPT in shaky1) exit 1;; steady1) sleep 0.15;; esac
            '''
            "#,
            grant = recorder.network_grant(),
            launched = recorder.send_command("launched $ROPEWALK_PACKAGE $ROPEWALK_ATTEMPT"),
            billed = recorder.send_command("billed"),
        ));
        Self {
            project,
            recorder,
            plan,
        }
    }

    fn run(&self) -> CommandOutput {
        self.project.ropewalk(&["run", self.plan, "--json"])
    }

    /// Resumes the run after a fault, and compares the outcome with what the agents told the
    /// recorder.
    ///
    /// `reached` holds the events that the supervisor is known to have reached, whether or not it
    /// stored them.
    fn assert_recovers(&self, reached: &[Value]) {
        let Self {
            project, recorder, ..
        } = self;
        project.assert_nothing_is_left();
        let stored = project.events();
        let has_events = !stored.is_empty();
        let is_finished = stored.iter().any(|event| event["kind"] == "run_finished");
        let resumed = if has_events {
            project.ropewalk(&["resume", "--json"])
        } else {
            self.run()
        }
        .exits(0);
        let report = resumed.json();

        let commit = &report["commit"];
        let branch = report["branch"].as_str().unwrap();
        assert_eq!(project.branches(), [branch]);
        assert_eq!(
            project.sh(&format!("git fsck --no-dangling; git rev-parse {branch}")),
            *commit
        );
        assert_eq!(
            project.files_at(commit),
            ["README", "culprit", "shaky", "steady"]
        );
        assert_eq!(project.sh(&format!("git grep -h . {commit}")), "2\n2\n1");

        for (package, number) in ATTEMPTS {
            let launches = recorder.count(&format!("launched {package} {number}"));
            let has_finished = reached
                .iter()
                .filter(|event| ends_attempt_of(event, package))
                .count()
                >= number;
            assert!(
                launches == 1 || launches == 2 && !has_finished,
                "{package} {number} ran {launches} times"
            );
        }
        // The two counts differ only if an agent was killed around the moment that it reported its
        // cost.
        let expected_cost =
            recorder.count("billed") * PRICE_MICROS..=recorder.count("launched") * PRICE_MICROS;
        assert!(
            expected_cost.contains(&report["cost"]["usd_micros"].as_u64().unwrap()),
            "{expected_cost:?} was expected, but {resumed}"
        );

        project.assert_nothing_is_left();
        // Resuming a finished run does no work, so its scratch directory stays until the next run
        // or `clean`.
        if is_finished {
            project.ropewalk(&["clean"]).exits(0);
        }
        assert_eq!(
            project.sh("find ../state/worktrees/runs -mindepth 1 -maxdepth 1 -type d"),
            "",
            "a worktree is left"
        );
    }
}

fn ends_attempt_of(event: &Value, package: &str) -> bool {
    event["kind"] == "attempt_ended"
        && event["ending"] != "interrupted"
        && role_of(event).ends_with(package)
}

/// Calls `inject_fault` with each event of a run that had no fault.
fn at_every_event(inject_fault: impl Fn(&Value) -> bool) {
    let fixture = CrashFixture::new();
    fixture.run().exits(0);
    let events = fixture.project.events();
    let kinds: HashSet<_> = events
        .iter()
        .map(|event| event["kind"].as_str().unwrap())
        .collect();
    assert!(
        ["attempt_failed", "bisection_stepped", "publish_started"]
            .iter()
            .all(|kind| kinds.contains(kind))
    );
    at_each(&events, inject_fault);
}

fn kill_at(event: &Value, is_stored: bool) -> bool {
    let fixture = CrashFixture::new();
    let command = format!("run {}", fixture.plan);
    let reached = fixture.project.kill_at(event, is_stored, &command);
    reached
        .inspect(|reached| fixture.assert_recovers(reached))
        .is_some()
}

#[test]
fn a_kill_just_before_any_event_loses_nothing() {
    if can_run(CAN_USE_STRACE) {
        at_every_event(|event| kill_at(event, false));
    }
}

#[test]
fn a_kill_just_after_any_event_loses_nothing() {
    if can_run(CAN_USE_STRACE) {
        at_every_event(|event| kill_at(event, true));
    }
}

/// Makes a fixture in which `folder` is a small disk of its own, until the returned process is
/// dropped.
fn on_small_disk(directory: &str, size_kib: u64) -> (CrashFixture, BackgroundProcess) {
    let mut fixture = CrashFixture::new();
    let holder = fixture.project.mount_small_disk(directory, size_kib);
    (fixture, holder)
}

#[test]
fn a_disk_that_is_full_at_any_event_is_a_fault_and_loses_nothing() {
    if !can_run(CAN_MOUNT_SMALL_DISK) {
        return;
    }
    at_every_event(|event| {
        let (fixture, _disk) = on_small_disk("../state", 4 << 10);
        fixture.project.pad_transaction(event, 8 << 20);
        let run = fixture.run();
        if run.code == 0 {
            return false;
        }
        assert_eq!(
            run.exits(4)
                .prints("is full")
                .prints("help: free some space")
                .stdout,
            ""
        );
        fixture.project.sh("mount -o remount,size=64m ../state");
        fixture.project.sql("DROP TRIGGER inject_fault");
        fixture.assert_recovers(&fixture.project.events());
        true
    });
}

/// In this test, the write that fails may belong to the store, a checkout, git, an agent or a
/// check.
#[test]
#[expect(clippy::print_stderr, reason = "a failure has to name its crash point")]
fn a_disk_of_any_size_gives_a_fault_or_the_true_verdict() {
    if !can_run(CAN_MOUNT_SMALL_DISK) {
        return;
    }
    for (directory, step_kib) in [("../state", 20), (".git/objects", 4)] {
        for size_kib in (step_kib * 3..).step_by(step_kib) {
            eprintln!("{directory} has {size_kib} KiB");
            let (fixture, _disk) = on_small_disk(directory, size_kib as u64);
            let run = fixture.run();
            if run.code == 0 {
                assert!(size_kib > step_kib * 3, "the disk never filled up");
                break;
            }
            run.exits(4).prints("space");
            fixture
                .project
                .sh(&format!("mount -o remount,size=64m {directory}"));
            fixture.assert_recovers(&fixture.project.events());
        }
    }
}

#[test]
fn an_agent_or_a_check_is_not_blamed_for_a_full_disk() {
    if !can_run(CAN_MOUNT_SMALL_DISK) {
        return;
    }
    // Like a compiler, the command deletes its incomplete output, so Ropewalk's own writes still
    // succeed.
    let fill = "head -c 8M /dev/zero > $TMPDIR/large || { rm $TMPDIR/large; exit 1; }";
    for (command, check) in [(fill, "true"), ("true", fill)] {
        let (CrashFixture { project, .. }, _disk) = on_small_disk("../state", 4 << 10);
        let plan = format!(
            "goal = 'Need room'\nlimits.attempts = 1\nchecks.roomy.run = '{check}'
             packages = [{{ id = 'a', writes = ['a'], command = '{command} && touch a' }}]"
        );
        project.run(&plan).exits(4).prints("is full");
        project.sh("mount -o remount,size=64m ../state");
        project.ropewalk(&["resume"]).exits(0);
    }
}

#[test]
fn a_locked_store_is_a_fault_and_loses_nothing() {
    if !can_run("sqlite3 --version") {
        return;
    }
    let fixture = CrashFixture::new();
    let project = &fixture.project;
    // The run waits in setup, so that the store is locked before any of the run's work has begun.
    let waiting =
        "sandbox.reads = ['{flag}']\nworktree.setup = 'until [ -s {flag} ]; do sleep 0.05; done'";
    let run = project.start(&format!(
        "{waiting}\n{}",
        project.sh(&format!("cat {}", fixture.plan))
    ));
    project.wait_for_events(1, "run_started");
    let hold = "until [ -e ../unlock ]; do sleep 0.05; done";
    let holder = project.spawn_sh(&format!(
        "{{ echo '.timeout 60000\nBEGIN IMMEDIATE;\n\
         .shell echo locked'; {hold}; }} | sqlite3 ../state/ropewalk.db"
    ));
    wait_until("the lock", || holder.stdout().contains("locked"));
    project.write_flag();
    let run = run.wait();
    project.write("../unlock", "");
    holder.wait().exits(0);
    assert_eq!(
        run.exits(4)
            .prints("locked")
            .prints("ropewalk resume")
            .stdout,
        ""
    );
    fixture.assert_recovers(&project.events());
}
