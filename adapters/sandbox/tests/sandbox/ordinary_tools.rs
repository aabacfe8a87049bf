//! What ordinary programs expect of a machine: temporary directories, a home, ports and terminals.

use std::io::{Read, Write};
use std::net::{TcpListener, UdpSocket};
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

use ropewalk_sandbox::{CommandInput, PseudoTerminal, Sandbox, Shell};
use ropewalk_types::{Exit, Isolation};
use tokio_util::sync::CancellationToken;

use crate::fixture::{CONFINED_TIERS, Fixture, cannot_run, read, write};

fn python(code: &str) -> String {
    format!("python3 - <<'END'\n{code}\nEND")
}

/// Returns a name that no file on the host has.
fn unused_name(fixture: &Fixture) -> String {
    let unique = fixture.root.file_name().unwrap().to_str().unwrap();
    format!("fixed-{}", unique.replace([',', ' '], ""))
}

#[tokio::test]
async fn tmp_and_shared_memory_are_usable_and_private() {
    for fixture in Fixture::for_tiers(CONFINED_TIERS) {
        let name = unused_name(&fixture);
        // Each pass fails if it finds what the previous one made.
        for dir in ["/tmp", "/dev/shm", "/tmp", "/dev/shm"] {
            let mut command = fixture.command(format!(
                "d={dir}/{name}; test ! -e $d; mkdir -p $d/a/b \"$TMPDIR/{name}-2/c\"
                 printf '#!/bin/sh\\necho ran\\n' > $d/a/run; chmod +x $d/a/run; touch $d/a/run
                 mv $d/a $d/z; ln -s $d/z link; ln $d/z/run $d/hard; mkfifo $d/fifo
                 ls {dir} | grep -x {name} >&2; $d/hard; link/run; cd $d/z; ./run; rm -r $d/z
                 echo \"$TMPDIR\""
            ));
            command.shell = Shell::Strict;
            let output = fixture.output(command).await;
            let temporary = output.strip_prefix("ran\nran\nran\n").unwrap().trim();
            assert!(temporary.len() <= 20, "{temporary}");
            assert!(temporary == "/tmp" || !Path::new(temporary).exists());
            assert!(!Path::new(dir).join(&name).exists());
        }
    }
}

#[tokio::test]
async fn a_script_in_tmp_finds_its_interpreter_there() {
    let script = r"ln -s /bin/echo /tmp/interpreter
        printf '#!/tmp/interpreter an option\n' > /tmp/script
        chmod +x /tmp/script; /tmp/script a b";
    for fixture in Fixture::for_tiers(CONFINED_TIERS) {
        let output = fixture.output(fixture.command(script)).await;
        assert_eq!(output, "an option /tmp/script a b\n");
    }
}

#[tokio::test]
async fn python_has_locks_unix_sockets_and_terminals() {
    let code = r#"
import multiprocessing, os, pty, socket
with multiprocessing.get_context("fork").Pool(2) as pool:
    assert pool.map(abs, [-1, -2]) == [1, 2]
for path in ["/tmp/s", os.environ["TMPDIR"] + "/" + "s" * 80]:
    server = socket.create_server(path, family=socket.AF_UNIX)
    socket.socket(socket.AF_UNIX).connect(path)
controller, subordinate = pty.openpty()
os.write(os.open(os.ttyname(subordinate), os.O_WRONLY), b"by name")
assert os.read(controller, 9) == b"by name"
assert pty.spawn(["sh", "-c", "test -t 0 && stty size > /dev/tty"]) == 0"#;
    for fixture in Fixture::for_tiers(CONFINED_TIERS) {
        fixture.output(fixture.command(python(code))).await;
    }
}

#[tokio::test]
async fn a_terminal_that_the_command_did_not_create_stays_closed() {
    let terminal = PseudoTerminal::open().unwrap();
    let name = rustix::termios::ttyname(&terminal.subordinate, Vec::new()).unwrap();
    let opens = format!("echo text > {}", name.to_str().unwrap());
    for fixture in Fixture::for_tiers(CONFINED_TIERS) {
        (fixture.assert_outcomes(fixture.command(""), &[], &[&opens])).await;
    }
}

#[tokio::test]
async fn derived_paths_lead_to_the_home_and_to_what_is_granted() {
    for fixture in Fixture::for_tiers(CONFINED_TIERS) {
        for path in ["data/sets/a", "dep/a", "other/a"] {
            write(fixture.home.join(path), "1");
        }
        let mut command = fixture.command("");
        command.grants.reads = vec!["~/data/sets".into(), "../dep".into()];
        // The password file cannot hold a path with a colon, which the usual directories have.
        command.home = ropewalk_sandbox::SandboxDir::Writable(fixture.dir("private-home"));
        let succeeding = [
            r#"test "$(getent passwd "$(id -u)" | cut -d: -f6)" = "$HOME""#,
            "cat ~/data/sets/a ../dep/a",
            r#"cat "$(realpath -e ~/data/sets/a)" "$PWD/../dep/a""#,
            "mkdir sub; ln -s ../../dep sub/dep; cat sub/dep/a; cd ../dep; cat a",
        ];
        let failing = [
            "cat ~/other/a",
            "cat ../other/a",
            "touch ../dep/b",
            "touch ~/data/sets/b",
        ];
        fixture
            .assert_outcomes(command, &succeeding, &failing)
            .await;
    }
}

#[tokio::test]
async fn a_directory_from_a_lower_layer_can_be_renamed() {
    for fixture in Fixture::for_tiers(&[Isolation::Namespaces]) {
        let lower = fixture.new_dir();
        write(lower.join("src/api/deep/a"), "1");
        write(lower.join("locked/a"), "2");
        write(lower.join("locked/protected"), "3");
        let mut command = fixture.command(python(
            "import os
time = os.stat('src/api/deep').st_mtime_ns
os.rename('src/api', 'parked')
assert os.listdir('src') == [] and open('parked/deep/a').read() == '1'
assert os.stat('parked/deep').st_mtime_ns == time
try:
    os.rename('locked', 'moved')
except OSError:
    print(sorted(os.listdir('.')), sorted(os.listdir('locked')))",
        ));
        command.worktree = fixture.overlay(&[&lower]);
        command.protect = vec![ropewalk_types::RepoPath::from_bytes(b"locked/protected")];
        let listed = fixture.output(command).await;
        assert_eq!(listed, "['locked', 'parked', 'src'] ['a', 'protected']\n");
        assert_eq!(read(lower.join("src/api/deep/a")), "1");
    }
}

#[tokio::test]
async fn a_fixed_port_is_the_commands_own_even_if_the_host_uses_it() {
    let host = TcpListener::bind("127.0.0.1:0").unwrap();
    host.set_nonblocking(true).unwrap();
    let port = host.local_addr().unwrap().port();
    let code = format!(
        "import socket
server = socket.create_server(('', {port}))
client = socket.create_connection(('localhost', {port}))
server.accept()
assert server.getsockname()[1] == client.getpeername()[1] == {port}"
    );
    for fixture in Fixture::for_tiers(CONFINED_TIERS) {
        let run = || fixture.run(fixture.command(python(&code)));
        for output in <[_; 3]>::from(tokio::join!(run(), run(), run())) {
            assert_eq!(output.result.exit, Exit::SUCCESS, "{output:?}");
            assert!(output.result.refused_hosts.is_empty(), "{output:?}");
        }
        assert!(host.accept().is_err());
    }
}

#[tokio::test]
async fn a_udp_socket_can_be_bound_but_reaches_nothing_on_the_host() {
    let host = UdpSocket::bind("127.0.0.1:0").unwrap();
    host.set_nonblocking(true).unwrap();
    let code = format!(
        "import contextlib, socket
s = socket.socket(type=socket.SOCK_DGRAM)
s.bind(('', 0))
with contextlib.suppress(OSError):
    s.sendto(b'x', ('127.0.0.1', {}))",
        host.local_addr().unwrap().port()
    );
    for fixture in Fixture::for_tiers(CONFINED_TIERS) {
        fixture.output(fixture.command(python(&code))).await;
        assert!(host.recv(&mut [0]).is_err(), "{}", fixture.tier);
    }
}

/// Starts a mock of the user's own proxy, which plays a web server for `granted.test:80` and
/// refuses any other request. Returns its URL.
fn mock_upstream_proxy() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let read_head = |stream: &mut std::net::TcpStream| {
        let mut head = Vec::new();
        let mut byte = [0];
        while !head.ends_with(b"\r\n\r\n") && stream.read_exact(&mut byte).is_ok() {
            head.extend(byte);
        }
        head
    };
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            if read_head(&mut stream).starts_with(b"CONNECT granted.test:80 ") {
                stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
                read_head(&mut stream);
                let response = b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nhello";
                stream.write_all(response).unwrap();
            }
        }
    });
    url
}

#[tokio::test]
async fn programs_installed_here_reach_a_granted_host_without_using_the_proxy_variables() {
    let java = r#"echo 'class M { public static void main(String[] a) throws Exception {
        new java.net.URL("http://granted.test/").openStream().transferTo(System.out); } }' > M.java
        java -XX:TieredStopAtLevel=1 M.java"#;
    let node = r#"node -e 'fetch("http://granted.test/").then(r => r.text()).then(console.log)'"#;
    for (program, script) in [("java", java), ("node", node)] {
        let mut dirs = std::env::split_paths(crate::fixture::PATH);
        if !dirs.any(|dir| dir.join(program).exists()) {
            cannot_run(&format!("{program} is not installed"));
            continue;
        }
        for mut fixture in Fixture::for_tiers(CONFINED_TIERS) {
            fixture.set("HTTPS_PROXY", mock_upstream_proxy());
            let mut command = fixture.command(script);
            command.grants.network = vec!["granted.test".parse().unwrap()];
            assert_eq!(fixture.output(command).await.trim(), "hello");
        }
    }
}

#[tokio::test]
async fn refused_hosts_ports_and_paths_are_named_as_grants() {
    let host = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = host.local_addr().unwrap().port();
    let connects = python(&format!(
        "import contextlib, socket
for address in [('refused.test', 443), ('localhost', {port})]:
    with contextlib.suppress(OSError):
        socket.create_connection(address)"
    ));
    for fixture in Fixture::for_tiers(CONFINED_TIERS) {
        write(fixture.home.join("data/a"), "1");
        write(fixture.root.join("outside"), "1");
        let reads = r#"cat ../data/a "$ROOT/outside" "$ROOT/missing" /etc/missing"#;
        let result = (fixture
            .run(fixture.command(format!("{connects}\n{reads}")))
            .await)
            .result;
        assert_eq!(
            result.refused_hosts,
            [&format!("localhost:{port}"), "refused.test"]
        );
        let expected = [fixture.root.join("outside"), PathBuf::from("../data/a")];
        assert_eq!(result.refused_paths, expected, "{}", fixture.tier);
    }
}

#[tokio::test]
async fn a_command_cannot_leave_the_cpus_that_it_is_limited_to() {
    let code = "import os
os.sched_setaffinity(0, range(os.cpu_count()))
exit(len(os.sched_getaffinity(0)))";
    for fixture in Fixture::for_tiers(CONFINED_TIERS) {
        let sandbox: Sandbox = fixture.sandbox().with_cpu_limit(NonZeroU32::new(1));
        let mut command = fixture.command("python3");
        command.stdin = CommandInput::Bytes(code.into());
        let stop = CancellationToken::new();
        let result = sandbox.run(command, &stop, |_, _| {}).await.unwrap();
        assert_eq!(result.exit, Exit::Code(1));
    }
}
