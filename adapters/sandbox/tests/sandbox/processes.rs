//! Input, output, and the end of a command and its descendants.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use ropewalk_sandbox::{CommandInput, Sandbox, SandboxDir};
use ropewalk_types::{Exit, Isolation};
use rustix::process::{Pid, Signal};
use tokio_util::sync::CancellationToken;

use crate::fixture::{ALL_TIERS, CONFINED_TIERS, Fixture, clean_command};

/// A script that starts a daemon and waits until it is running. The daemon ignores SIGTERM, and can
/// be recognized by `$ROOT` in its environment.
const DAEMON: &str =
    "mkfifo up; (setsid sh -c 'trap \"\" TERM; echo > up; sleep 600; :' &); read line < up";

fn has_survivors(root: &std::path::Path) -> bool {
    let mark = format!("ROOT={}\0", root.display());
    let mut environments = std::fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .flat_map(|entry| std::fs::read(entry.path().join("environ")));
    environments.any(|environment| String::from_utf8_lossy(&environment).contains(&mark))
}

async fn until_none_survives(root: &std::path::Path) {
    let gone = async {
        while has_survivors(root) {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), gone)
        .await
        .expect("a process survived");
}

#[tokio::test]
async fn input_output_and_exit_arrive_whole() {
    for fixture in Fixture::for_tiers(ALL_TIERS) {
        let mut command = fixture.command("cat; echo problem >&2; exit 3");
        command.stdin = CommandInput::Bytes(vec![b'x'; 3 << 20]);
        let output = fixture.run(command).await;
        assert_eq!(
            (output.result.exit, output.stdout.len(), &*output.stderr),
            (Exit::Code(3), 3 << 20, "problem\n")
        );

        let mut command = fixture.command("kill -9 $$");
        command.stdin = CommandInput::Bytes(vec![b'x'; 3 << 20]);
        assert_eq!(fixture.run(command).await.result.exit, Exit::Signal(9));
    }
}

#[tokio::test]
async fn a_command_reads_input_that_is_written_in_reply_to_its_output() {
    use std::io::Write;

    for fixture in Fixture::for_tiers(ALL_TIERS) {
        let (reader, mut writer) = std::io::pipe().unwrap();
        let mut command = fixture.command("echo question; read answer; exit $answer");
        command.stdin = CommandInput::Descriptor(reader.into());
        let reply = |_, _: &[u8]| _ = writer.write_all(b"7\n");
        let stop = CancellationToken::new();
        let result = fixture.sandbox().run(command, &stop, reply).await;
        assert_eq!(result.unwrap().exit, Exit::Code(7));
    }
}

#[tokio::test]
async fn a_failure_of_the_sandbox_is_an_error_and_not_an_exit() {
    for fixture in Fixture::for_tiers(ALL_TIERS) {
        let stop = CancellationToken::new();
        let mut command = fixture.command("true");
        command.worktree = SandboxDir::Writable(fixture.root.join("missing"));
        let error = fixture
            .sandbox()
            .run(command, &stop, |_, _| {})
            .await
            .unwrap_err();
        assert!(error.to_string().contains("No such file"), "{error}");
        assert!(!error.is_disk_full());
        for helper in [fixture.root.join("missing"), "/bin/true".into()] {
            let sandbox = Sandbox::with_environment(helper, fixture.tier, []);
            assert!(
                sandbox
                    .run(fixture.command("true"), &stop, |_, _| {})
                    .await
                    .is_err()
            );
        }
    }
}

#[tokio::test]
async fn a_daemon_is_dead_when_the_run_returns() {
    for fixture in Fixture::for_tiers(ALL_TIERS) {
        fixture.output(fixture.command(DAEMON)).await;
        assert!(!has_survivors(&fixture.root), "{}", fixture.tier);
    }
}

#[tokio::test]
async fn a_stop_sends_term_and_then_kills_what_ignores_it() {
    for fixture in Fixture::for_tiers(ALL_TIERS) {
        let command = fixture.command(format!(
            "{DAEMON}; trap 'echo bye; exit' TERM; sleep 600 & echo ready; wait"
        ));
        let stop = CancellationToken::new();
        let mut printed = Vec::new();
        let listen = |_, chunk: &[u8]| {
            printed.extend_from_slice(chunk);
            stop.cancel();
        };
        assert_eq!(
            fixture
                .sandbox()
                .run(command, &stop, listen)
                .await
                .unwrap()
                .exit,
            Exit::Stopped
        );
        assert_eq!(String::from_utf8_lossy(&printed), "ready\nbye\n");
        assert!(!has_survivors(&fixture.root), "{}", fixture.tier);
    }
}

#[tokio::test]
async fn a_command_runs_out_of_time_even_while_it_prints() {
    for fixture in Fixture::for_tiers(ALL_TIERS) {
        for timeout in [Duration::ZERO, Duration::from_millis(50)] {
            let mut command = fixture.command("yes");
            command.timeout = timeout;
            let result = fixture
                .sandbox()
                .run(command, &CancellationToken::new(), |_, _| {})
                .await
                .unwrap();
            assert_eq!(result.exit, Exit::TimedOut);
        }
    }
}

#[tokio::test]
async fn dropping_the_future_kills_everything() {
    for fixture in Fixture::for_tiers(ALL_TIERS) {
        let command = fixture.command(format!("{DAEMON}; echo ready; sleep 600"));
        let sandbox = fixture.sandbox();
        let ready = CancellationToken::new();
        let told = ready.clone();
        let task = tokio::spawn(async move {
            sandbox
                .run(command, &CancellationToken::new(), |_, _| told.cancel())
                .await
        });
        ready.cancelled().await;
        assert!(has_survivors(&fixture.root));
        task.abort();
        until_none_survives(&fixture.root).await;
    }
}

#[tokio::test]
#[ignore = "run as a process of its own by other tests"]
#[expect(clippy::print_stdout, reason = "those tests read it")]
async fn supervising() {
    let _survive_interrupts =
        tokio::signal::unix::signal(tokio::signal::unix::SignalKind::interrupt()).unwrap();
    let [tier, root, script] = ["TIER", "MARK", "COMMAND"].map(|name| std::env::var(name).unwrap());
    let tier = ALL_TIERS
        .iter()
        .copied()
        .find(|known| known.to_string() == tier)
        .unwrap();
    let fixture = Fixture::for_tiers(&[tier]).next().unwrap();
    let mut command = fixture.command(script);
    command.variables.push(("ROOT".into(), root.into()));
    let relay = |_, chunk: &[u8]| print!("{}", String::from_utf8_lossy(chunk));
    println!(
        "{}",
        fixture
            .sandbox()
            .run(command, &CancellationToken::new(), relay)
            .await
            .unwrap()
            .exit
    );
}

/// Starts a supervisor in its own process group, and returns once its command has printed `ready`.
fn supervisor(fixture: &Fixture, script: &str) -> (Child, impl Iterator<Item = String> + use<>) {
    let mut child = clean_command(&std::env::current_exe().unwrap())
        .args([
            "--ignored",
            "--nocapture",
            "--exact",
            "processes::supervising",
        ])
        .envs([
            ("TIER", fixture.tier.to_string().as_str()),
            ("COMMAND", script),
        ])
        .envs([("MARK", &fixture.root), ("TMPDIR", &fixture.root)])
        .process_group(0)
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap())
        .lines()
        .map(Result::unwrap);
    assert!(lines.any(|line| line.ends_with("ready")));
    (child, lines)
}

#[tokio::test]
async fn nothing_survives_a_killed_supervisor() {
    for fixture in Fixture::for_tiers(ALL_TIERS) {
        let (mut child, _lines) = supervisor(&fixture, &format!("{DAEMON}; echo ready; sleep 600"));
        assert!(has_survivors(&fixture.root));
        rustix::process::kill_process_group(Pid::from_child(&child), Signal::KILL).unwrap();
        child.wait().unwrap();
        until_none_survives(&fixture.root).await;
    }
}

#[test]
fn an_interrupt_for_the_supervisors_group_does_not_reach_the_command() {
    for fixture in Fixture::for_tiers(ALL_TIERS) {
        let (mut child, lines) = supervisor(&fixture, "mkfifo go; echo ready; cat go");
        rustix::process::kill_process_group(Pid::from_child(&child), Signal::INT).unwrap();
        let mut release = Command::new("/usr/bin/timeout");
        release.env_clear().args([
            "60",
            "/bin/sh",
            "-c",
            "for go in */st:ate/*/go; do echo > \"$go\"; done",
        ]);
        assert!(
            release
                .current_dir(&fixture.root)
                .status()
                .unwrap()
                .success()
        );
        assert!(
            lines
                .collect::<Vec<_>>()
                .contains(&Exit::SUCCESS.to_string()),
            "{}",
            fixture.tier
        );
        child.wait().unwrap();
    }
}

#[tokio::test]
async fn a_command_inherits_no_descriptor_and_no_terminal() {
    let file = std::fs::File::open("/dev/null").unwrap();
    let _inheritable = rustix::io::dup(&file).unwrap();
    // `getsid` cannot be used. It returns 0 for a session whose leader is outside this PID
    // namespace, and rustix's `Pid` cannot hold 0.
    let stat = std::fs::read_to_string("/proc/self/stat").unwrap();
    let ours = stat.rsplit_once(") ").unwrap().1.split(' ').nth(3).unwrap();
    for fixture in Fixture::for_tiers(ALL_TIERS) {
        // Descriptor 3 is the one that `ls` opens to read the directory.
        assert_eq!(
            fixture.output(fixture.command("ls /proc/self/fd")).await,
            "0\n1\n2\n3\n"
        );
        let session = fixture
            .output(fixture.command("cut -d' ' -f6,7 /proc/self/stat"))
            .await;
        let is_new = fixture.tier == Isolation::Namespaces || session != format!("{ours} 0\n");
        assert!(
            is_new && session.ends_with(" 0\n") && !session.starts_with("0 "),
            "{session}"
        );
    }
}

#[tokio::test]
async fn a_command_can_signal_its_own_processes_and_no_others() {
    for fixture in Fixture::for_tiers(CONFINED_TIERS) {
        let mut bystander = Command::new("/bin/sleep")
            .arg("600")
            .env_clear()
            .process_group(0)
            .spawn()
            .unwrap();
        let id = bystander.id();
        let failing = [
            format!("kill {id}"),
            format!("kill -s TERM -- -{id}"),
            format!("prlimit -p {id} --cpu=0"),
        ];
        let succeeding = [
            "sleep 600 & kill $!",
            "timeout 0.01 sleep 600; test $? = 124",
        ];
        fixture
            .assert_outcomes(
                fixture.command(""),
                &succeeding,
                &failing.each_ref().map(String::as_str),
            )
            .await;
        assert!(bystander.try_wait().unwrap().is_none());
        bystander.kill().unwrap();
        bystander.wait().unwrap();
    }
}
